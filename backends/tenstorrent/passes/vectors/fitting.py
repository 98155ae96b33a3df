"""Finds the numbers that a narrow float holds as they are, so that rounding them to it changes nothing."""

from collections.abc import Sequence

import ml_dtypes
from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr
from tilelang.ir.numbers import convert, numpy_dtype

from ...ir.calls import sfpu, sfpu_steps, wrapped_folds
from ...ir.calls.lane_moves import only_moves
from ...ir.calls.row import DeviceCall
from ...ir.values import format_of
from .graph import Node, graph_of
from .short_values import picks_elements

SELECTS = (sfpu.WHERE, sfpu.SELECT, sfpu.SELECT_BITS)
_CHOICES = {
    *(rows[operator] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for operator in ("max", "min")),
    *(sfpu.FILL, sfpu.RELU, sfpu.FUNCTIONS["abs"]),
    *(row for row, kind in wrapped_folds.OF_FLOATS.items() if kind != "sum"),
}
_ROUNDINGS: dict[DeviceCall | None, str] = {
    **{form: dtype for dtype, row in sfpu.ROUND_TO.items() for form in (row, sfpu.WITH_NAN[row])},
    **{row: dtype for dtype, row in sfpu_steps.ROUND_TO.items()},
}
# The steps that set every bit of a float, with its dtype.
MAKING_BITS: dict[DeviceCall | None, str] = {
    row: dtype for rows in (sfpu_steps.FROM_BITS, sfpu_steps.ROUND_TO) for dtype, row in rows.items()
}


def rounded_to(row: DeviceCall | None) -> str | None:
    """The dtype that a call rounds to, if that is all it does."""
    return _ROUNDINGS.get(row)


class Fitting:
    """`values` has those that fit, by dtype. A sum does not, as it may reach its reader in DST with all its bits."""

    def __init__(self, ops: Sequence[tile.TileOp], graphs: Sequence[Node | None] | None = None) -> None:
        pairs = zip(ops, map(graph_of, ops) if graphs is None else graphs, strict=True)
        writes = [(op, root) for op, root in pairs if op.result is not None]
        small = {nodes.dtype_of(op.result) for op, _ in writes}.intersection(sfpu_steps.ROUND_TO)
        self.values: dict[str, set[Buffer]] = {
            dtype: {op.result for op, _ in writes} for dtype in (*sfpu.ROUND_TO, *small)
        }
        for dtype, found in self.values.items():
            while wider := {
                op.result for op, root in writes if op.result in found and not self._stays(op, root, dtype)
            }:
                found -= wider

    def _stays(self, op: tile.TileOp, root: Node | None, dtype: str) -> bool:
        is_narrow = dtype == "bfloat16" and format_of(op.result).is_narrow
        if root is not None:
            return is_narrow or self.fits(root, dtype)
        if isinstance(op, tile.Load):
            return is_narrow or nodes.dtype_of(op.result) == dtype
        return picks_elements(op) and self.values[dtype].issuperset(op.operands)

    def fits(self, node: Node, dtype: str) -> bool:
        if node.is_read:
            return node.sources[0] in self.values.get(dtype, ())
        if node.row in SELECTS:
            return all(self.fits(side, dtype) for side in node.operands[1:])
        if only_moves(node.row):
            return all(self.fits(operand, dtype) for operand in node.operands)
        if made := MAKING_BITS.get(node.row) or _ROUNDINGS.get(node.row):
            return _holds(dtype, made)
        is_choice = node.row in _CHOICES and all(_is_number_of(dtype, argument) for argument in node.arguments)
        return is_choice and all(self.fits(operand, dtype) for operand in node.operands)

    def is_idle_rounding(self, node: Node) -> bool:
        return node.row in _ROUNDINGS and self.fits(node.operands[0], _ROUNDINGS[node.row])


def _holds(dtype: str, other: str) -> bool:
    own, theirs = (ml_dtypes.finfo(numpy_dtype(name)) for name in (dtype, other))
    return dtype == other or bool(theirs.bits < own.bits and theirs.nexp <= own.nexp)


def _is_number_of(dtype: str, scalar: Expr) -> bool:
    if not isinstance(scalar, tirx.FloatImm):
        return False
    number = convert(scalar.value, "float32").item()
    return bool(convert(number, dtype).item() == number)
