"""Has the kernels that work on one batch of matrices all give a matrix to the same column of cores.

A tensor in the cores' own memories then never leaves its column. Left to itself, each kernel would deal out its blocks
in the way that suits DRAM, and the next would fetch them from all over the chip.
"""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...math import cdiv
from ...ops.attention_op import attention
from ...ops.matmul_op import gemm
from ...ops.operands import Shape
from ...ops.user_op import UserPlan
from ...ops.window_op import convolution
from ...targets.timed_memory import TimedMemory
from ..graph.formulas import device_dtype
from ..graph.nodes import Convolution, Kernel, Node, Product, in_order
from .rewriting import rewritten

_LEAST_ROWS = 4  # of tiles in a matrix. Blocks of fewer would each need too much of the weights
_LEAST_BUSY = 7 / 8  # of the columns
_MOST_SHARE = 1 / 3  # of a core's memory, for one tensor: a layer has an input, a result and its own buffers


def batches_by_columns(outputs: Sequence[Node], memory: TimedMemory, tile: int) -> set[Shape]:
    """The shapes, without their last axis, of the products that fill the columns and all fit on chip."""
    suits: dict[Shape, bool] = {}
    for node in in_order(outputs):
        if isinstance(node.op, Product | Convolution) and len(rows := node.shape[:-1]) > 1 and 0 not in node.shape:
            tensor, matrices = memory.resident(node.shape, device_dtype(node.dtype)), math.prod(rows[:-1])
            is_even = matrices >= _LEAST_BUSY * cdiv(matrices, memory.columns) * memory.columns
            fits = memory.bytes_on_chip(tensor) <= _MOST_SHARE * memory.chip_bytes and memory.is_worth_placing(tensor)
            suits[rows] = suits.get(rows, True) and is_even and fits and cdiv(rows[-1], tile) >= _LEAST_ROWS
    return {rows for rows, does in suits.items() if does}


def deal_by_columns(
    outputs: Sequence[Node], batches: Container[Shape], memory: TimedMemory, options: Mapping[str, Any]
) -> list[Node]:
    """Needs `Kernel` nodes, whose operands have kept those `batches` apart. `options` are the user's."""

    def dealt(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not isinstance(node.op, Kernel) or node.shape[:-1] not in batches or _is_left_alone(node.op):
            return None
        own = memory.options_by_columns(options, multiplies=node.op.plan.kernel in (gemm, convolution, attention))
        return replace(node, op=replace(node.op, options=own), inputs=tuple(new[each] for each in node.inputs))

    return rewritten(outputs, dealt)


def _is_left_alone(kernel: Kernel) -> bool:
    """An exact product is no gemm. A window's other rows are in other columns, and a core gains by keeping them."""
    if isinstance(kernel.plan, UserPlan):  # its options are its author's
        return True
    settings = kernel.plan.settings
    return bool(settings.get("exact")) or ("window" in settings and math.prod(settings["window"].size) > 1)
