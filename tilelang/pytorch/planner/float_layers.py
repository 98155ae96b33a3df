"""Lowers a graph for a target that has floats.

Elementwise nodes whose results nothing else reads become one kernel, and that becomes the epilogue of the product or
convolution before it, if it is that node's only reader.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from ...ir.nodes import is_float
from ...ops.elementwise_op import MOST_TENSORS, plan_pointwise
from ...ops.gather_op import plan_concatenation, plan_slice, plan_take
from ...ops.matmul_op import MOST_EPILOGUE_TENSORS, plan_product
from ...ops.operands import Operand
from ...ops.operation import Plan
from ...ops.window_op import plan_convolution, plan_pool
from ...targets.device import Memory
from ..graph.formulas import COMPARISONS, Call, Formula, device_dtype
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
    Ref,
    Slice,
    constant,
    in_order,
    origins_of,
    resolved,
    users_of,
)
from .precision import magnified, magnifies


@dataclass
class _Group:
    """Elementwise `members`, the last first, and the product or convolution that they follow."""

    members: list[Node] = field(default_factory=list)
    head: Node | None = None

    @property
    def extras(self) -> list[Node]:
        """What the formula reads, besides the head's sums."""
        read = (each for member in reversed(self.members) for each in member.inputs)
        outside = [each for each in read if each is not self.head and each not in self.members]
        return list(dict.fromkeys([*(self.head.inputs[2:] if self.head else ()), *outside]))

    def joined_by(self, node: Node) -> "_Group | None":
        if isinstance(node.op, Pointwise):
            group = _Group([*self.members, node], self.head)
        elif isinstance(node.op, Product | Convolution) and self.head is None:
            group = _Group(self.members, node)
        else:
            return None
        fits = len(group.extras) <= (MOST_EPILOGUE_TENSORS if group.head else MOST_TENSORS)
        return group if fits and (not self.members or node.shape == self.members[0].shape) else None

    def formula(self) -> Formula:
        operands = [*([self.head] if self.head else []), *self.extras]
        places = {node: Ref(index) for index, node in enumerate(operands)}
        calls: list[Call] = []
        # Floats are rounded once at the end, unless what follows would show that torch rounds each step.
        rounds = any(magnifies(each) or each.op.function in COMPARISONS for each in self.members)

        def call(node: Node, function: str, arguments: tuple[Any, ...]) -> None:
            places[node] = Ref(len(operands) + len(calls))
            calls.append(Call(function, arguments, node.dtype, rounds))

        if self.head and self.head.inputs[2:]:
            call(self.head, "add", (Ref(0), Ref(1)))
        elif self.head and self.members and (rounds or not is_float(self.head.dtype)):  # integer sums wrap
            call(self.head, "convert", (Ref(0),))
        for member in reversed(self.members):
            call(member, member.op.function, resolved(member.op.arguments, [places[each] for each in member.inputs]))
        return Formula(tuple(calls))


def _groups(outputs: Sequence[Node], apart: Container[str]) -> tuple[dict[Node, _Group], dict[Node, Node]]:
    """Each group by its last node, and that last node for each node in a group."""
    users = users_of(outputs)
    groups: dict[Node, _Group] = {}
    ends: dict[Node, Node] = {}
    for node in reversed(in_order(outputs)):
        end, *others = {ends.get(user) if user else None for user in users[node]}
        is_free = end and not others and not any(each.name in apart for each in origins_of([node, end]))
        # The head's own factors are read from memory, and cannot be a part of its epilogue.
        if end and is_free and groups[end].head not in users[node] and (joined := groups[end].joined_by(node)):
            groups[end], ends[node] = joined, end
        elif alone := _Group().joined_by(node):
            groups[node], ends[node] = alone, node
    return groups, ends


def lower_floats(outputs: Sequence[Node], tile: int, apart: Container[str] = ()) -> tuple[list[Node], dict[Node, str]]:
    """The lowered outputs, and the reason for each node that has no kernel.

    Nodes whose origins are named in `apart` are not fused. `tile` is as for an `Operand`.
    """
    groups, ends = _groups(outputs, apart)
    exact = {node for node in magnified(outputs) if node.dtype == "float32"}  # the matrix unit keeps 16-bit operands
    lowered: dict[Node, Node] = {}
    refusals: dict[Node, str] = {}
    for node in in_order(outputs):
        if ends.get(node, node) is not node:
            continue
        group = groups.get(node)
        parts = [node] if group is None else [*([group.head] if group.head else []), *reversed(group.members)]
        read = node.inputs if group is None else [*(group.head.inputs[:2] if group.head else ()), *group.extras]
        inputs = [lowered[each] for each in read]
        if _joins_within_tiles(node, tile):
            lowered[node] = reduce(partial(_joined, node, tile), inputs)
            continue
        if isinstance(node.op, Rearrange) and not node.is_on_host:
            inputs += _indices(node)
        operands = [Operand(each.shape, device_dtype(each.dtype), tile, at) for at, each in enumerate(inputs)]
        try:
            plan = _plan_group(group, node, operands, group.head in exact) if group else _plan(node, operands, tile)
        except ValueError as error:
            plan, refusals[parts[0]] = None, str(error)
        op = Kernel(plan.reshaped(node.shape), is_fused=len(parts) > 1) if plan else node.op
        lowered[node] = replace(node, op=op, inputs=tuple(inputs), origins=origins_of(parts))
    return [lowered[each] for each in outputs], refusals


def _plan_group(group: _Group, end: Node, operands: list[Operand], is_exact: bool) -> Plan:
    formula, dtype = group.formula(), device_dtype(end.dtype)
    match group.head and group.head.op:
        case Product(transpose_b):
            epilogue = formula if formula.calls else None
            return plan_product(operands[0], operands[1], transpose_b, dtype, epilogue, operands[2:], is_exact)
        case Convolution(window):
            return plan_convolution(operands[0], operands[1], window, end.shape, dtype, formula, operands[2:], is_exact)
    return plan_pointwise(formula, operands, end.shape, dtype)


def _plan(node: Node, operands: list[Operand], tile: int) -> Plan | None:
    match node.op:
        case Library(plan, arguments):
            return plan(*resolved(arguments, operands))
        case Pool(window, divisor):
            return plan_pool(operands[0], window, divisor, node.shape)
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
