"""Follows a kernel's loops through moves, so that the kernel can read the tensor from before them.

Reshapes, permutations, slices and expansions keep an element's place linear in the loops, as with torch's strides.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...ops.access import Access
from ...ops.operands import Shape
from ..graph.nodes import Expand, Node, Permute, Reshape, Slice

VIEWS = (Reshape, Permute, Slice, Expand)


class Crossing(Exception):
    """The loops run over the end of an axis. If the last loop does, it is after `steps`, and again every `period`."""

    def __init__(self, steps: int = 0, period: int = 0) -> None:
        self.steps, self.period = steps, period


@dataclass(frozen=True)
class Walk:
    """Loops of these `extents` go through a tensor. `start` and `strides` count its elements in row-major order."""

    extents: Shape
    start: int
    strides: Shape

    @staticmethod
    def whole(extents: Shape) -> "Walk":
        return Walk(extents, 0, _strides(extents))

    def by(self, access: Access) -> "Walk":
        """The same loops, through another tensor."""
        sizes = _strides(access.shape)
        start = sum(start * size for start, size in zip(access.starts, sizes, strict=True))
        strides = (
            sum(steps[loop] * size for steps, size in zip(access.steps, sizes, strict=True))
            for loop in range(len(self.extents))
        )
        return Walk(self.extents, start, tuple(strides))

    def access(self, shape: Shape) -> Access:
        """Raises a `Crossing` unless each loop stays within one axis."""
        sizes = _strides(shape)
        starts = tuple(self.start // size % extent for size, extent in zip(sizes, shape, strict=True))
        steps = [[0] * len(self.extents) for _ in shape]
        for loop, (extent, stride) in enumerate(zip(self.extents, self.strides, strict=True)):
            if extent > 1 and stride:
                axis = next(axis for axis, size in enumerate(sizes) if size <= stride and shape[axis] > 1)
                steps[axis][loop], rest = divmod(stride, sizes[axis])
                if rest:
                    raise Crossing
        access = Access(shape, starts, tuple(map(tuple, steps)))
        for axis, size in enumerate(shape):
            if (over := self.last(access, axis) - size) >= 0:
                step = steps[axis][-1]
                raise Crossing(self.extents[-1] - 1 - over // step, size // step) if step else Crossing
        return access

    def last(self, access: Access, axis: int) -> int:
        """The highest index that the loops reach along an axis."""
        return access.starts[axis] + sum(
            step * (n - 1) for step, n in zip(access.steps[axis], self.extents, strict=True)
        )

    def broadcast(self, shape: Shape, operand: Shape) -> "Walk":
        """From a tensor of `shape`, to an operand that broadcasts to it."""
        if operand == shape:
            return self
        own, still = self.access(shape), (0,) * len(self.extents)
        axes = list(zip(range(len(shape) - len(operand), len(shape)), operand, strict=True))
        starts = tuple(own.starts[axis] if size > 1 else 0 for axis, size in axes)
        return self.by(Access(operand, starts, tuple(own.steps[axis] if size > 1 else still for axis, size in axes)))

    def back(self, node: Node) -> "Walk":
        """From the result of one of `VIEWS`, to its input."""
        shape = node.inputs[0].shape
        match node.op:
            case Expand():
                return self.broadcast(node.shape, shape)
            case Permute(order):
                return self.by(_permuted(self.access(node.shape), tuple(map(order.index, range(len(order))))))
            case Slice(axis, start, _, step):
                own = self.access(node.shape)
                starts, steps = list(own.starts), list(own.steps)
                starts[axis], steps[axis] = start + starts[axis] * step, tuple(each * step for each in steps[axis])
                return self.by(Access(shape, tuple(starts), tuple(steps)))
        return self


def is_view(node: Node) -> bool:
    """A slice on the host is none, as the whole tensor would then be uploaded."""
    return isinstance(node.op, VIEWS) and not (node.is_on_host and isinstance(node.op, Slice))


def sources(node: Node, walk: Walk) -> Iterator[tuple[Node, Access]]:
    """The node, and then each that it is a view of, with the way into it."""
    while True:
        if access := _access(node, walk):
            yield node, access
        if not is_view(node) or not (access or isinstance(node.op, Reshape)):
            return
        node, walk = node.inputs[0], walk.back(node)


def destinations(node: Node, walk: Walk, users: Mapping[Node, set[Node | None]]) -> Iterator[tuple[Node, Access]]:
    """The node, and then each reshape or permutation that is the only use of the one before, with the way into it."""
    while True:
        if access := _access(node, walk):
            yield node, access
        user, *others = users[node]
        if others or user is None or not (isinstance(user.op, Reshape) or (access and isinstance(user.op, Permute))):
            return
        if access and isinstance(user.op, Permute):
            walk = walk.by(_permuted(access, user.op.order))
        node = user


def is_aligned(access: Access, tile: int) -> bool:
    """Whether each row that it reads starts at a half of a tile, from where a device can copy it."""
    return all(each % max(tile // 2, 1) == 0 for each in (access.starts[-1], *access.steps[-1][:-1]))


def _access(node: Node, walk: Walk) -> Access | None:
    try:
        return walk.access(node.shape)
    except Crossing:
        return None


def _permuted(access: Access, order: Shape) -> Access:
    shape, starts, steps = (tuple(each[axis] for axis in order) for each in (access.shape, access.starts, access.steps))
    return Access(shape, starts, steps)  # type: ignore[arg-type]


def _strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
