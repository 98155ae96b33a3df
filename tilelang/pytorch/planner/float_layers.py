"""Lowers a graph for a target that has floats.

Elementwise nodes whose results nothing else reads become one kernel, and that becomes the epilogue of the product or
convolution before it, if it is that node's only reader.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ...ops.elementwise_op import plan_pointwise
from ...ops.gather_op import plan_concatenation, plan_slice, plan_take
from ...ops.matmul_op import plan_product
from ...ops.operands import Operand, Shape
from ...ops.operation import Plan
from ...ops.window_op import plan_convolution, plan_pool
from ...targets.device import Memory
from ..graph.formulas import Formula, device_dtype
from ..graph.moves import moved
from ..graph.nodes import (
    Concatenate,
    Convolution,
    Expand,
    Kernel,
    Library,
    Node,
    Pointwise,
    Pool,
    Product,
    Rearrange,
    Slice,
    constant,
    in_order,
    origins_of,
    resolved,
)
from .groups import Group, find_groups
from .precision import Fused, magnified


def lower_floats(
    outputs: Sequence[Node], tile: int, apart: Container[str] = (), batches: Container[Shape] = ()
) -> tuple[list[Node], dict[Node, str]]:
    """The lowered outputs, and the reason for each node that has no kernel.

    Nodes whose origins are named in `apart` are not fused. `tile` is as for an `Operand`. A tensor whose shape
    without its last axis is among `batches` keeps its matrices apart.
    """
    groups, ends = find_groups(outputs, apart)
    exact = {node for node in magnified(outputs) if node.dtype == "float32"}  # the matrix unit keeps 16-bit operands
    lowered: dict[Node, Node] = {}
    refusals: dict[Node, str] = {}
    for node in in_order(outputs):
        if ends.get(node, node) is not node:
            continue
        group = groups.get(node)
        parts = [node] if group is None else [*group.heads, *reversed(group.members)]
        read = node.inputs if group is None else [*group.factors, *group.extras]
        inputs = [lowered[each] for each in read]
        if _joins_within_tiles(node, tile):
            lowered[node] = reduce(partial(_joined, node, tile), inputs)
            continue
        if isinstance(node.op, Rearrange) and not node.is_on_host:
            inputs += _indices(node)
        operands = [Operand(each.shape, device_dtype(each.dtype), tile, at) for at, each in enumerate(inputs)]
        operands = [replace(each, keeps_batch=each.shape[:-1] in batches) for each in operands]
        try:
            is_exact = not exact.isdisjoint(group.heads if group else ())
            plan = _plan_group(group, node, operands, is_exact) if group else _plan(node, operands, tile)
        except ValueError as error:
            plan, refusals[parts[0]] = None, str(error)
        op = Kernel(plan.reshaped(node.shape), is_fused=_is_fused(parts)) if plan else node.op
        lowered[node] = replace(node, op=op, inputs=tuple(inputs), origins=origins_of(parts))
    return [lowered[each] for each in outputs], refusals


def _is_fused(parts: Sequence[Node]) -> bool:
    op = parts[0].op
    return len(parts) > 1 or isinstance(op, Fused) or (isinstance(op, Product) and op.row_scale is not None)


def _plan_group(group: Group, end: Node, operands: list[Operand], is_exact: bool) -> Plan:
    formula, dtype = group.formula(), device_dtype(end.dtype)
    match group.heads[0].op if group.heads else None:
        case Product(transpose_b, row_scale):
            epilogue = formula if formula.calls else None
            (a, b, *second), extras = operands[: len(group.factors)], operands[len(group.factors) :]
            return plan_product(
                a, b, transpose_b, dtype, epilogue, extras, is_exact, next(iter(second), None), row_scale
            )
        case Convolution(window):
            return plan_convolution(operands[0], operands[1], window, end.shape, dtype, formula, operands[2:], is_exact)
    return plan_pointwise(formula, operands, end.shape, dtype)


def _plan(node: Node, operands: list[Operand], tile: int) -> Plan | None:
    match node.op:
        case Library(plan, arguments):
            return plan(*resolved(arguments, operands))
        case Pool(window, divisor):
            return plan_pool(operands[0], window, divisor, node.shape, has_negatives=not _is_rectified(node.inputs[0]))
        case Expand() if not node.is_on_host:
            return plan_pointwise(Formula(), operands, node.shape, operands[0].dtype)
        case Slice(axis, start, _, step) if tile > 1 and not node.is_on_host:
            if axis >= len(node.shape) - 2 and (start % tile or step > 1):
                return plan_slice(operands[0], axis, start, step, node.shape)
        case Rearrange() if not node.is_on_host:
            source, rows, columns = operands
            width = source.shape[-1] if source.shape else 1
            return plan_take(source.reshape(math.prod(source.shape) // width, width), rows, columns)
    return None


def _is_rectified(node: Node) -> bool:
    return isinstance(node.op, Pointwise) and node.op.function in ("relu", "relu6")


def _joins_within_tiles(node: Node, tile: int) -> bool:
    if node.is_on_host or not isinstance(node.op, Concatenate) or node.op.axis < len(node.shape) - 2:
        return False
    return any(each.shape[node.op.axis] % tile for each in node.inputs)


def _joined(whole: Node, tile: int, first: Node, second: Node) -> Node:
    a, b = (Operand(each.shape, device_dtype(each.dtype), tile, at) for at, each in enumerate((first, second)))
    plan = plan_concatenation(a, b, whole.op.axis)
    return Node(Kernel(plan), (first, second), plan.shape, whole.dtype, whole.origins)


def _indices(node: Node) -> list[Node]:
    """The row and the column that each element of a rearrangement comes from."""
    shape = node.inputs[0].shape
    places = moved(node.op, [np.arange(math.prod(shape), dtype=np.int32).reshape(shape)], node.shape, Memory())
    return [constant(each) for each in np.divmod(places, np.int32(shape[-1] if shape else 1))]
