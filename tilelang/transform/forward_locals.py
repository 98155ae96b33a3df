"""Reads a thread's own run of elements where it lies, and not from the local array that it was copied to.

`for v in T.vectorized(8): own[v] = x[thread * 8 + v]` suits a GPU's registers. In tiles, each `v` would be a gather.
Without the array, the loop that uses those elements shows that all threads together cover a rectangle.

Needs kernel IR with threads.
"""

from collections import Counter

from tvm import tirx

from ..ir import accesses, nodes, threads
from ..ir.definitions import is_long
from ..ir.nodes import Expr, Load, Stmt, Var


def with_locals_forwarded(body: Stmt) -> Stmt:
    """Of a launch."""
    varying = threads.varying_values(body)

    def forwarded(part: Stmt) -> Stmt:
        done, pending = list[Stmt](), nodes.statements(part)
        while pending:
            stmt, *pending = pending
            for store, value in _runs(stmt, varying):
                if (rest := _reading_in_place(stmt, store, value, pending, mentions)) is not None:
                    stmt, pending = _without(stmt, store), rest
            done.append(nodes.with_bodies(stmt, [forwarded(inner) for inner in nodes.bodies(stmt)]))
        return nodes.seq(done)

    mentions = _mentions(body)
    return forwarded(body)


def _mentions(root: Stmt) -> Counter[Var]:
    """How many statements use each local array."""
    found: Counter[Var] = Counter()
    for stmt in (stmt for stmt in nodes.statements(root) if not isinstance(stmt, tirx.AllocBuffer)):
        own = nodes.header(stmt) if nodes.bodies(stmt) else stmt
        found.update({each for each in nodes.find(own, Var) if nodes.is_buffer(each)})
        for inner in nodes.bodies(stmt):
            found += _mentions(inner)
    return found


def _runs(loop: Stmt, varying: set[Var]) -> list[tuple[Stmt, Expr]]:
    """The stores by which a loop fills a whole local array from such runs, each with its value written out."""
    if not isinstance(loop, tirx.For) or accesses.is_parallel(loop) or threads.uses_threads(loop):
        return []
    inner, step = nodes.statements(loop.body), loop.loop_var
    if not all(isinstance(stmt, tirx.Bind | tirx.BufferStore) for stmt in inner):
        return []
    names: dict[Var, Expr] = {}
    found = []
    for stmt in inner:
        if is_long(value := nodes.substitute(stmt.value, names)) and isinstance(stmt, tirx.Bind):
            return []
        if isinstance(stmt, tirx.Bind):
            names[stmt.var] = value
            continue
        is_whole = nodes.static_shape(stmt.buffer) == (nodes.as_int(loop.extent),) if _is_local(stmt.buffer) else False
        positions = [index for position in nodes.indices_in(value) for index in position]
        is_run = any(nodes.mentions(index, [step]) and nodes.mentions(index, varying) for index in positions)
        if is_whole and is_run and step.same_as(stmt.indices[0]):
            found.append((stmt, value))
    return found


def _is_local(buffer: Var) -> bool:
    return nodes.scope_of(buffer) == nodes.LOCAL


def _reading_in_place(
    loop: Stmt, store: Stmt, value: Expr, later: list[Stmt], mentions: Counter[Var]
) -> list[Stmt] | None:
    """The `later` statements, if they alone read the array, and `value` stays the same until they have."""
    array = store.buffer
    last = max((n for n, stmt in enumerate(later) if nodes.mentions(stmt, [array])), default=-1)
    readers = nodes.seq(later[: last + 1])
    if _mentions(readers)[array] != mentions[array] - 1 or array in set(accesses.written(readers)):
        return None
    if nodes.mentions(value, [*accesses.written(loop), *accesses.written(readers)]):
        return None

    def read(load: Load) -> Expr:
        if not load.source.same_as(array):
            return load
        return nodes.substitute(value, {loop.loop_var: nodes.cast(load.indices[0], nodes.dtype_of(loop.loop_var))})

    rewritten = [nodes.rewrite(stmt, Load, read) for stmt in later]
    return None if nodes.mentions(rewritten, [array]) else rewritten


def _without(loop: Stmt, store: Stmt) -> Stmt:
    kept = [stmt for stmt in nodes.statements(loop.body) if not stmt.same_as(store)]
    has_store = any(isinstance(stmt, tirx.BufferStore) for stmt in kept)
    return nodes.with_bodies(loop, [nodes.seq(kept)]) if has_store else nodes.seq([])
