"""The scalar path: a map that only moves elements, to places that no tile operation can take them.

The writer's RISC-V core copies them one at a time. That is exact and takes any index that does not depend on
data, but it is far slower than tile work, so the report names each line that needs it.
"""

from collections.abc import Callable

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Span

_GATHER = "tt.gather"
MOVE_ELEMENT = "tt.move_element"  # a step of scheduled IR: (source element, result element)
nodes.register_op(_GATHER, has_effects=False)
nodes.register_op(MOVE_ELEMENT)


def gather(result: Buffer, element: Callable[..., nodes.Load], span: Span | None) -> tile.Map:
    return tile.Map.of(result, lambda *index: nodes.call(_GATHER, [element(*index)], nodes.dtype_of(result)), span)


def gathered(op: tile.TileOp | None) -> Expr | None:
    """The element that a gather reads; None for any other op."""
    return op.expr.args[0] if isinstance(op, tile.Map) and nodes.op_name(op.expr) == _GATHER else None
