"""Finds out whether blocks that each sum over their own part of an axis, and add the results atomically, can be one.

They can if each such *partial sum* reaches only atomic additions, and only through steps that are linear in it. The
sum of the blocks' results is then the result of the longer sum.
"""

from collections.abc import Collection, Sequence

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr
from tilelang.ir.scalar_ops import as_choice

from ..common.totals import is_identity
from ..common.windows import Transfer


def atomic_ends(
    ops: Sequence[tile.TileOp], contractions: Collection[tile.Gemm], along: Collection[Buffer]
) -> list[tile.Store] | None:
    """The stores that the `contractions` reach, or None if one is not such a sum. Values `along` the axis are not."""
    partial: set[Buffer] = {op.result for op in contractions}
    while more := {op.result for op in ops if op.result is not None and not partial.isdisjoint(op.operands)} - partial:
        partial |= more
    zeros = {op.result for op in ops if isinstance(op, tile.Map) and is_identity(op.expr, "sum")}

    def is_linear(op: tile.TileOp) -> bool:
        if isinstance(op, tile.Map):
            # A longer sum may overflow float16. A gemm's guard sees that, and so would the tensor's own sum.
            readers = [each for each in ops if op.result in set(each.operands)]
            may_narrow = all(isinstance(each, tile.Gemm | tile.Store) for each in readers)
            return _is_linear(op.expr, partial, may_narrow)
        if isinstance(op, tile.Gemm):
            most = 0 if op in contractions else 1
            is_wide = nodes.dtype_of(op.result) == "float32"
            is_addend_linear = op.addend is None or op.addend in partial
            return is_wide and is_addend_linear and (op.a in partial) + (op.b in partial) == most
        if isinstance(op, tile.Carry):
            return op.source in partial or op.source in zeros
        return isinstance(op, tile.Reduce) and op.kind == "sum" and nodes.dtype_of(op.result) == "float32"

    ends = [op for op in ops if isinstance(op, tile.Store) and op.source in partial]
    tensors = {op.window.source for op in ends}
    accesses = (op for op in ops if isinstance(op, Transfer) and op.window.source in tensors)
    if not partial.isdisjoint(along) or not all(op in ends and op.combine == "sum" for op in accesses):
        return None
    return ends if all(is_linear(op) for op in ops if op.result in partial) else None


def _is_linear(expr: Expr, partial: set[Buffer], may_narrow: bool) -> bool:
    """With no constant term."""

    def is_fixed(part: Expr) -> bool:
        return not nodes.mentions(part, partial)

    def holds(part: Expr) -> bool:
        return _is_linear(part, partial, False)

    if is_fixed(expr):
        return is_identity(expr, "sum")
    if nodes.dtype_of(expr) not in ("float32", "bfloat16") and not (may_narrow and nodes.dtype_of(expr) == "float16"):
        return False
    if isinstance(expr, nodes.Load):
        return is_fixed(expr.indices)
    if isinstance(expr, tirx.Cast):
        return holds(expr.value)
    if isinstance(expr, tirx.Add | tirx.Sub):
        return holds(expr.a) and holds(expr.b)
    if isinstance(expr, tirx.Mul | tirx.Div) and is_fixed(expr.b):
        return holds(expr.a)
    if isinstance(expr, tirx.Mul):
        return is_fixed(expr.a) and holds(expr.b)
    if choice := as_choice(expr):
        return is_fixed(choice[0]) and all(_is_linear(side, partial, may_narrow) for side in choice[1:])
    return False
