"""Lays weights out in *panels* for a processor with caches.

A block of a product reads a few columns from every row of its weights. A panel holds those columns in one run of
memory, which streams at two or three times the speed of many short rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...ir.nodes import is_float
from ...math import cdiv
from ...ops.blocks import Sizer
from ...ops.matmul_op import gemm, right_factors
from ...ops.operands import Operand
from ...ops.operation import Plan
from ...ops.window_op import convolution
from ...targets.resolve import Target
from ..graph.nodes import Kernel, Node, constant, in_order

_WIDTH = 64  # columns: four of the widest vectors
_MOST_ROWS, _MOST_DEPTH = 128, 128  # of a block, whose factors then stay in the nearest caches
_FEW_ROWS = 2  # these use each weight too seldom to repay copying it into a tile
_ALIGNMENT = 64  # bytes, so that no vector lies in two cache lines


def pack_weights(outputs: Sequence[Node], target: Target) -> list[Node]:
    """Needs `Kernel` nodes."""
    if "vectors" not in target.description:
        return list(outputs)
    new: dict[Node, Node] = {}
    packed: dict[tuple[Node, bool], Node] = {}
    for node in in_order(outputs):
        op, inputs = node.op, [new[each] for each in node.inputs]
        if isinstance(op, Kernel) and (factors := _packable(op.plan, inputs)):
            for factor in factors:
                key = weights, is_transposed = inputs[factor.position], op.plan.settings.get("transpose_b", False)
                if key not in packed:
                    array = weights.op.array.T if is_transposed else weights.op.array
                    packed[key] = constant(_panels(array), weights.origins)
                inputs[factor.position] = packed[key]
            op = replace(op, plan=_on_panels(op.plan, packed[key]))
        new[node] = node if tuple(inputs) == node.inputs else replace(node, op=op, inputs=tuple(inputs))
    return [new[each] for each in outputs]


def _packable(plan: Plan, inputs: Sequence[Node]) -> list[Operand]:
    """The kernel's weights, if it can take them all in panels."""
    if (rank := {gemm: 2, convolution: 4}.get(plan.kernel)) is None or plan.settings["shape"][-1] < _WIDTH:
        return []
    pairs = [(each, inputs[each.position]) for each in right_factors(plan)]
    are_plain = all(x.array is not None and x.shape == own.shape and len(x.shape) == rank for own, x in pairs)
    return right_factors(plan) if are_plain and all(0 not in x.shape and is_float(x.dtype) for _, x in pairs) else []


def _panels(weights: np.ndarray) -> np.ndarray:
    """Zeros fill up the last."""
    *rows, columns = weights.shape
    shape = cdiv(columns, _WIDTH), *rows, _WIDTH
    size = int(np.prod(shape)) * weights.itemsize
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    panels = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(weights.dtype).reshape(shape)
    for panel, start in zip(panels, range(0, columns, _WIDTH), strict=True):
        panel[..., : columns - start] = weights[..., start : start + _WIDTH]
    return panels


def _on_panels(plan: Plan, panels: Node) -> Plan:
    settings = {**plan.settings, "in_panels": True}
    if plan.kernel is gemm:
        settings |= {"transpose_b": False, "exact": settings["exact"] or settings["shape"][-2] <= _FEW_ROWS}
    operands = [each.reshape(*panels.shape) if each in right_factors(plan) else each for each in plan.operands]
    return replace(plan, operands=operands, settings=settings, block=partial(_block, plan.block))


def _block(unpacked: Callable[[Sizer], tuple[int, ...]], sizer: Sizer) -> tuple[int, int, int]:
    rows, _, depth = unpacked(sizer)
    return cdiv(rows, cdiv(rows, _MOST_ROWS)), _WIDTH, cdiv(depth, cdiv(depth, _MOST_DEPTH))
