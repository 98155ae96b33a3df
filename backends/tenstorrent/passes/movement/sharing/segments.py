"""Builds the code by which a core finds the *segments* of its line: the neighbours whose blocks have equal keys.

Each core makes the fetches of all the line's blocks itself, so they all find the same segments.
"""

from collections.abc import Callable, Collection, Sequence

from tvm import tirx

from tilelang.ir import accesses, nodes
from tilelang.ir.nodes import Expr, Span, Stmt, Var

from ...common.scalar_steps import leading_to
from ..routes import Cuts
from ..transfers.counters import Counter
from .subgrids import Spread


def find_cuts(
    body: Stmt, keys: Sequence[Var], line: Spread, block_at: Callable[[Expr], list[Stmt]], span: Span | None
) -> list[Stmt]:
    """`block_at` binds the indices that the block's `body` has at a place in the line."""
    other, cuts = nodes.var("other"), Counter(f"{line.along}_cuts")
    last = [nodes.buffer(f"last_{key.name}", (1,), nodes.dtype_of(key), nodes.VARIABLE) for key in keys]
    steps = leading_to([*block_at(other), *nodes.statements(body)], keys)
    for key, before in zip(keys, last, strict=True):
        word = nodes.load(key, [0]) if nodes.is_buffer(key) else key
        cut = tirx.Select(tirx.NE(word, nodes.load(before, [0])), nodes.const(1) << other, nodes.const(0))
        steps.append(cuts.set(cuts.value | cut, span))
        steps.append(nodes.store(before, [0], word, span))
    loop = with_own_variables(nodes.loop(other, line.cores, nodes.seq(steps), span=span))
    declarations = [cuts.declaration, *map(tirx.AllocBuffer, last), cuts.set(nodes.const(0), span)]
    return [*declarations, loop, Cuts(line.along, cuts.value, span).to_stmt()]


def with_own_variables(body: Stmt) -> Stmt:
    """A copy of `body` that defines no variable of the original's a second time."""
    defined: Collection[Var] = [
        stmt.var if isinstance(stmt, tirx.Bind) else stmt.loop_var for stmt in nodes.find(body, (tirx.Bind, tirx.For))
    ]
    new = {old: nodes.var(old.name, nodes.dtype_of(old)) for old in defined}
    for old in filter(accesses.is_variable, accesses.allocated(body)):
        new[old] = nodes.buffer(old.name, old.shape, nodes.dtype_of(old), nodes.VARIABLE)
    return nodes.substitute(body, new)
