"""Adds a mask of indices to a gemm's result, where its author made the mask the gemm's starting value.

The gemm then starts from nothing, and a tile that the mask does not cut has no work but its products. Needs tile IR.
"""

import math
import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import as_choice, if_then_else
from tilelang.transform.remove_dead_ops import without_dead_ops

from ..common.kinds import launch_pass
from .simplify_masks import is_of_indices


@launch_pass
def mask_after_gemms(func: PrimFunc, _mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(func.body))
    reads = Counter(operand for op in ops for operand in op.operands)
    addends = {op.addend for op in ops if isinstance(op, tile.Gemm) and reads[op.addend] == 1}
    masks = {op.result: op for op in ops if isinstance(op, tile.Map) and op.result in addends and _terms(op.expr)}
    if not masks:
        return func
    owed: dict[Buffer, tile.Map] = {}  # the masks that have passed a gemm on their way to the last of a series

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if not isinstance(op, tile.Gemm) or (mask := masks.get(op.addend) or owed.get(op.addend)) is None:
            yield op
            return
        gemm = replace(op, addend=None if op.addend in masks else op.addend)
        if op.result in addends:
            owed[op.result] = mask
            yield gemm
            return
        products = tile.like(op.result)
        yield replace(gemm, result=products)
        yield tile.Map.of(op.result, partial(_masked, products, mask), mask.span)

    return without_dead_ops(nodes.with_body(func, tile.rewrite_ops(func.body, expand)))


def _masked(products: Buffer, mask: tile.Map, *index: Expr) -> Expr:
    return reduce(operator.add, _terms(mask.at(index)), nodes.load(products, index))


def _terms(mask: Expr) -> list[Expr]:
    """Choices by indices between 0 and another constant, whose sum it is. None, if it is no such sum."""
    if (choice := as_choice(mask)) is None or not is_of_indices(choice[0]):
        return []
    condition, *sides = choice
    constants = [side.value for side in sides if isinstance(side, tirx.FloatImm)]
    if len(constants) == 2:
        return [mask] if 0 in constants else []
    if constants != [-math.inf]:
        return []
    (inner,) = (side for side in sides if not isinstance(side, tirx.FloatImm))
    outer = [nodes.const(0, nodes.dtype_of(mask)) if side is inner else side for side in sides]
    return [*terms, if_then_else(condition, *outer)] if (terms := _terms(inner)) else []
