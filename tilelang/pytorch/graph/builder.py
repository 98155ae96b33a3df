"""Makes nodes, and simplifies as it goes.

Moves of constants are done at once, and moves that undo each other vanish. Elementwise work passes under the moves
after a kernel, so that it can be fused with that kernel, and so that channels stay last between convolutions.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...ir.numbers import numpy_dtype
from ...ops.operands import Shape
from ...ops.operation import Plan
from ...targets.device import Memory
from .moves import moved
from .nodes import (
    Concatenate,
    Convolution,
    Expand,
    Library,
    Move,
    Node,
    Origin,
    Permute,
    Pointwise,
    Product,
    Ref,
    Reshape,
    Slice,
    Take,
    constant,
    origins_of,
)
from .on_host import taken


class Builder:
    def __init__(self) -> None:
        self.origins: tuple[Origin, ...] = ()  # of the nodes that are being made
        self._moves: dict[Hashable, Node] = {}

    def add(self, op: Any, inputs: Sequence[Node], shape: Sequence[int], dtype: str) -> Node:
        return Node(op, tuple(inputs), tuple(shape), dtype, self.origins)

    def move(self, op: Move, inputs: Sequence[Node], shape: Sequence[int]) -> Node:
        key = op, tuple(inputs), tuple(shape)
        if key not in self._moves:
            arrays = [each.array for each in inputs]
            is_constant = all(array is not None for array in arrays)
            self._moves[key] = (
                constant(moved(op, arrays, key[2], Memory()), origins_of(inputs))
                if is_constant
                else self.add(op, inputs, shape, inputs[0].dtype)
            )
        return self._moves[key]

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        if x.shape == tuple(shape):
            return x
        if isinstance(x.op, Reshape) or (isinstance(x.op, Permute) and _keeps_order(x.op.order, x.inputs[0].shape)):
            return self.reshape(x.inputs[0], shape)
        return self.move(Reshape(), [x], shape)

    def with_rank(self, x: Node, rank: int) -> Node:
        return self.reshape(x, (1,) * (rank - len(x.shape)) + x.shape)

    def permute(self, x: Node, order: Sequence[int]) -> Node:
        order = [axis % len(x.shape) for axis in order]
        if isinstance(x.op, Permute):
            return self.permute(x.inputs[0], [x.op.order[axis] for axis in order])
        return x if order == sorted(order) else self.move(Permute(tuple(order)), [x], [x.shape[axis] for axis in order])

    def swap(self, x: Node, first: int, second: int) -> Node:
        order = list(range(len(x.shape)))
        if order:
            order[first], order[second] = order[second], order[first]
        return self.permute(x, order)

    def slice(self, x: Node, axis: int, part: slice) -> Node:
        axis %= len(x.shape)
        kept = range(x.shape[axis])[part]
        if len(kept) == x.shape[axis]:
            return x
        shape = (*x.shape[:axis], len(kept), *x.shape[axis + 1 :])
        return self.move(Slice(axis, kept.start, kept.stop, kept.step), [x], shape)

    def take(self, x: Node, axis: int, indices: np.ndarray) -> Node:
        """The slices at `indices`, which are in range."""
        shape = (*x.shape[:axis], len(indices), *x.shape[axis + 1 :])
        if not math.prod(shape):
            return self.empty(shape, x.dtype)
        if (np.diff(indices) == 1).all():
            return self.slice(x, axis, slice(int(indices[0]), int(indices[-1]) + 1))
        if x.shape[axis] == 1:
            return self.expand(x, shape)
        return self.move(Take(partial(taken, axis, indices.tolist()), axis, indices.astype(np.int32)), [x], shape)

    def empty(self, shape: Sequence[int], dtype: str) -> Node:
        """A tensor with no elements."""
        return constant(np.zeros(shape, numpy_dtype(dtype)))

    def expand(self, x: Node, shape: Sequence[int]) -> Node:
        if math.prod(x.shape) == math.prod(shape):
            return self.reshape(x, shape)
        # A constant is expanded like any other tensor, so that its readers can broadcast it instead.
        return self.add(Expand(), [unexpanded(x)], shape, x.dtype)

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        parts = [each for each in parts if math.prod(each.shape)] or parts[:1]
        first, axis = parts[0], axis % len(parts[0].shape)
        if isinstance(first.op, Permute) and all(each.op == first.op for each in parts):
            inner = self.concatenate([each.inputs[0] for each in parts], first.op.order[axis])
            return self.permute(inner, first.op.order)
        shape = (*first.shape[:axis], sum(each.shape[axis] for each in parts), *first.shape[axis + 1 :])
        return self.move(Concatenate(axis), parts, shape) if parts[1:] else first

    def library(self, plan: Callable[..., Plan], arguments: Sequence[Any], shape: Sequence[int], dtype: str) -> Node:
        inputs: list[Node] = []
        return self.add(Library(plan, _with_refs(tuple(arguments), inputs)), inputs, shape, dtype)

    def pointwise(self, function: str, arguments: Sequence[Any], shape: Sequence[int], dtype: str) -> Node:
        inputs: list[Node] = []
        op = Pointwise(function, _with_refs(tuple(map(_as_operand, arguments)), inputs))
        # A product gains most from what follows it, so the moves after one are tried first.
        leads = sorted(
            range(len(inputs)), key=lambda at: not isinstance(_unmoved(inputs[at]).op, Product | Convolution)
        )
        return self._sunk(op, inputs, tuple(shape), dtype, leads)

    def _sunk(self, op: Pointwise, inputs: list[Node], shape: Shape, dtype: str, leads: Sequence[int]) -> Node:
        """Passes under the moves of one of the inputs that `leads` names, as far as that costs little."""
        for lead in leads:
            x = inputs[lead]
            if x.shape == shape and not x.is_on_host and (under := self._under(x, inputs)):
                result = self._sunk(op, under, x.inputs[0].shape, dtype, [lead])
                return self.permute(result, x.op.order) if isinstance(x.op, Permute) else self.reshape(result, shape)
        return self.add(op, inputs, shape, dtype)

    def convert(self, x: Node, dtype: str) -> Node:
        return x if x.dtype == dtype else self.pointwise("convert", [x], x.shape, dtype)

    def _under(self, x: Node, operands: Sequence[Node]) -> list[Node] | None:
        """The operands as they would be before the move that made `x`, if that costs little."""
        if isinstance(x.op, Permute) and all(each.is_on_host or each.op == x.op for each in operands):
            back = list(np.argsort(x.op.order))
            return [self.permute(self.with_rank(each, len(back)), [int(axis) for axis in back]) for each in operands]
        if isinstance(x.op, Reshape) and isinstance(x.inputs[0].op, Product | Convolution | Pointwise):
            inner = x.inputs[0].shape
            shapes = [_before_reshape(each.shape, x.shape, inner) for each in operands]
            if None not in shapes:
                return [self.reshape(each, shape or ()) for each, shape in zip(operands, shapes, strict=True)]
        return None

    def product(self, a: Node, b: Node, bias: Node | None = None) -> Node:
        """`a @ b + bias`, with NumPy's rules for vectors."""
        left = self.with_rank(a, 2)
        right = b if b.shape[1:] else self.reshape(b, (*b.shape, 1))
        rank = len(right.shape)
        is_transposed = isinstance(right.op, Permute) and right.op.order == (*range(rank - 2), rank - 1, rank - 2)
        batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        inputs = [left, right.inputs[0] if is_transposed else right, *([unexpanded(bias)] if bias else [])]
        result = self.add(Product(is_transposed), inputs, (*batch, left.shape[-2], right.shape[-1]), a.dtype)
        return self.reshape(result, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.shape[1:] else ())))


def unexpanded(x: Node) -> Node:
    return x.inputs[0] if isinstance(x.op, Expand) else x


def _unmoved(x: Node) -> Node:
    return _unmoved(x.inputs[0]) if isinstance(x.op, Reshape | Permute) else x


def _as_operand(argument: Any) -> Any:
    return unexpanded(argument) if isinstance(argument, Node) else argument


def _keeps_order(order: Shape, shape: Shape) -> bool:
    long = [axis for axis in order if shape[axis] > 1]
    return long == sorted(long)


def _before_reshape(operand: Shape, outer: Shape, inner: Shape) -> Shape | None:
    """The shape in which an operand that broadcasts to `outer` broadcasts to `inner` alike."""
    if operand == outer:
        return inner
    if math.prod(operand) == 1:
        return ()
    return inner[-1:] if (math.prod(operand),) == operand[-1:] == inner[-1:] else None


def _with_refs(arguments: Any, inputs: list[Node]) -> Any:
    """Adds each node among `arguments` to `inputs`, and leaves a `Ref` in its place."""
    if isinstance(arguments, tuple):
        return tuple(_with_refs(each, inputs) for each in arguments)
    if not isinstance(arguments, Node):
        return arguments
    inputs.append(arguments)
    return Ref(len(inputs) - 1)
