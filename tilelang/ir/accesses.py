"""Which buffers a statement allocates and writes, and whether a loop's iterations can see one another."""

from tvm import tirx

from . import nodes
from .definitions import Definitions
from .nodes import Buffer, Expr, Load, Stmt
from .ops import OPS, AtomicUpdate, Use
from .scalar_ops import if_then_else


def allocated(root: Stmt) -> list[Buffer]:
    return [stmt.buffer for stmt in nodes.find(root, tirx.AllocBuffer)]


def written(root: Stmt) -> list[Buffer]:
    """The buffers that stores, atomic updates and tile ops under `root` may change, each once."""
    found = [store.buffer for store in nodes.find(root, tirx.BufferStore)]
    found += [update.target.source for update in AtomicUpdate.all_in(root)]
    for call in nodes.find(root, nodes.Call):
        if op := OPS.get(nodes.op_name(call) or ""):
            uses = zip(op.operands.values(), call.args, strict=True)
            found += [part.source for use, part in uses if use in (Use.WRITE, Use.UPDATE)]
    return list(dict.fromkeys(found))


def is_variable(source: Buffer) -> bool:
    return nodes.scope_of(source) == nodes.VARIABLE


def is_parallel(stmt: Stmt) -> bool:
    return isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL


def as_one_store(branch: Stmt) -> Stmt | None:
    """A branch whose arms each store to the same element, as one store of a choice."""
    first, second = nodes.bodies(branch)
    if not (isinstance(first, tirx.BufferStore) and isinstance(second, tirx.BufferStore)):
        return None
    if not (first.buffer.same_as(second.buffer) and nodes.equal(first.indices, second.indices)):
        return None
    value = if_then_else(branch.condition, first.value, second.value)
    return nodes.store(first.buffer, first.indices, value, branch.span)


def private_variables(loop: Stmt) -> list[Buffer]:
    """The variables of which each iteration of a parallel loop has its own copy."""
    return [target for target in written(loop.body) if is_variable(target)]


def has_independent_iterations(loop: Stmt) -> bool:
    """Whether it is certain that no iteration of a parallel loop sees what another one stores."""
    definitions, targets = Definitions(loop.body), written(loop.body)
    changing = [*targets, *(inner.loop_var for inner in nodes.find(loop.body, tirx.For))]

    def separates(indices: tuple[Expr, ...]) -> bool:
        first, *others = map(definitions.expand, indices)
        if nodes.mentions(first, changing) or not all(nodes.equal(first, other) for other in others):
            return False
        following = nodes.substitute(first, {loop.loop_var: loop.loop_var + 1})
        return bool(nodes.as_int(nodes.Analyzer().simplify(following - first)))

    indices: dict[Buffer, list[list[Expr]]] = {target: [] for target in targets if not is_variable(target)}
    for access in nodes.find(loop.body, (Load, tirx.BufferStore)):
        source = nodes.buffer_of(access)
        if source in indices:
            indices[source].append(access.indices)
    return all(len(each) == 1 or any(map(separates, zip(*each, strict=True))) for each in indices.values())
