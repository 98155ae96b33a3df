"""Finds the float16 values that the FPU may read as they are stored, although it takes their subnormals for zero.

Each number is then off by less than 2**-14. That is lost in the last bit of an exponential. It is lost in the FPU's own
error in a sum of products too, once the host's scan has found the subnormals a small part of each row and column.
"""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from tvm import tirx

from tilelang.ir import tile
from tilelang.ir.nodes import Buffer

from ...ir.calls import sfpu
from ...ir.values import Tolerance, type_of
from ..vectors.graph import ADDITIONS, PRODUCTS, Node

_LEAST_NORMAL, _HALF_OF_LAST_BIT = 2.0**-14, 2.0**-12
_MOST = 2.0**-10  # a greater error counts as unbounded, so that one which a loop carries stops growing
_EXPONENTIALS = {sfpu.FUNCTIONS["exp"]: 1.0, sfpu.FUNCTIONS["exp2"]: math.log(2)}  # with the slopes of their logarithms
_EXTREMES = {sfpu.RELU, *(rows[name] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for name in ("max", "min"))}


class _Role(IntEnum):
    """What a number can still be in a sum that hides its error. Each can also be those before it."""

    NOTHING = 0
    TERM = 1
    FACTOR = 2


class _Error(NamedTuple):
    size: float
    role: _Role

    def joined(self, other: "_Error") -> "_Error":
        return _Error(max(self.size, other.size), min(self.role, other.role))


_HARMFUL = _Error(math.inf, _Role.NOTHING)


def bears_flushing(loaded: Buffer, ops: Sequence[tile.TileOp], graphs: Sequence[Node | None]) -> bool:
    """Whether the error is hidden on each of its ways to a store."""
    errors = {loaded: _Error(_LEAST_NORMAL, _Role.FACTOR)}
    while True:
        before = dict(errors)
        for op, root in zip(ops, graphs, strict=True):
            if errors.keys().isdisjoint(op.operands) or (error := _of_op(op, root, errors)) is None:
                continue
            if error == _HARMFUL:
                return False
            if error.size > _MOST:
                error = error._replace(size=math.inf)
            errors[op.result] = errors.get(op.result, error).joined(error)
        if errors == before:
            return True


def _of_op(op: tile.TileOp, root: Node | None, errors: dict[Buffer, _Error]) -> _Error | None:
    if root is not None:
        found: dict[Node, _Error | None] = {}
        for node in root.walk():
            given = [*(found[operand] for operand in node.operands), *map(errors.get, node.sources)]
            found[node] = _of_call(node, own) if (own := [error for error in given if error]) else None
        return found[root]
    if isinstance(op, tile.Gemm):
        are_factors = all(errors[value].role is _Role.FACTOR for value in (op.a, op.b) if value in errors)
        return None if are_factors and op.addend not in errors else _HARMFUL
    if isinstance(op, tile.Reduce) and op.kind == "sum":
        is_hidden = errors[op.source].role >= _Role.TERM and type_of(op.result).tolerance >= Tolerance.SUMS
        return None if is_hidden else _HARMFUL
    return _Error(errors[op.source].size, _Role.NOTHING) if isinstance(op, tile.Reduce) else _HARMFUL


def _of_call(node: Node, errors: list[_Error]) -> _Error | None:
    size, role = max(error.size for error in errors), min(error.role for error in errors)
    if node.is_read or node.row in sfpu.ROUND_TO.values():
        return errors[0]
    if node.row is sfpu.ON_SCALAR["mul"]:
        (scale,) = node.arguments
        return _Error(size * abs(scale.value) if isinstance(scale, tirx.FloatImm) and scale.value else math.inf, role)
    if node.row in PRODUCTS and role is _Role.FACTOR:
        return _Error(math.inf, _Role.TERM)
    if node.row in ADDITIONS:
        return _Error(sum(error.size for error in errors), min(role, _Role.TERM))
    if node.row in _EXTREMES:
        return _Error(size, _Role.NOTHING)
    is_hidden = node.row in _EXPONENTIALS and size * _EXPONENTIALS[node.row] <= _HALF_OF_LAST_BIT
    return None if is_hidden and node.tolerance >= Tolerance.FLOAT16 else _HARMFUL
