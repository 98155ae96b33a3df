"""Makes matrices of a layer's data: sorts its axes into batch, rows and columns, and builds its operands."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Analyzer, Expr, Load, Var
from tilelang.ir.scalar_ops import if_then_else

from ..mapper.task import Operand
from . import digits
from .values import Dot, variables


class Matrix(NamedTuple):
    """An operand of a layer, and how the host fills it: `element`, at each position of `axes`."""

    operand: Operand
    axes: dict[Var, int]
    element: Expr
    has_digits: bool

    def is_same(self, other: "Matrix") -> bool:
        if (self.operand, list(self.axes.values())) != (other.operand, list(other.axes.values())):
            return False
        return nodes.equal(self.element, nodes.substitute(other.element, dict(zip(other.axes, self.axes, strict=True))))

    def is_as_stored(self) -> bool:
        """Whether it is a matrix that a tensor already holds, row for row."""
        *_, column, k = self.axes
        along_row = column if self.operand.by_column else k
        for load in nodes.find(self.element, Load):
            *leading, last = map(Analyzer().simplify, load.indices) if load.indices else [nodes.const(0)]
            if nodes.mentions(leading, [along_row]) or (leading and variables(last) - {along_row}):
                return False
        return len(nodes.find(self.element, Load)) <= 1


class Geometry:
    """A layer's axes. Those that both sides of a product vary with are its batch."""

    def __init__(self, extents: Mapping[Var, int], dots: Sequence[Dot], lanes: int) -> None:
        self._extents, self._lanes = extents, lanes
        of_activations = {axis for dot in dots for axis in variables(dot.activations)}
        of_weights = {axis for dot in dots for axis in variables(dot.weights)} if dots else set(list(extents)[-1:])
        self._groups = (
            [axis for axis in extents if axis in of_weights and axis in of_activations],
            [axis for axis in extents if axis not in of_weights],
            [axis for axis in extents if axis in of_weights and axis not in of_activations],
        )
        self.shape = [math.prod(extents[axis] for axis in group) for group in self._groups]

    @property
    def index(self) -> list[Expr]:
        """The batch, the row and the column, in terms of the axes."""
        return [self._flattened(group) for group in self._groups]

    def _flattened(self, group: Iterable[Var]) -> Expr:
        position = nodes.const(0)
        for axis in group:
            position = position * self._extents[axis] + nodes.cast(axis, "int32")
        return position

    def _varies(self, expr: Expr) -> list[bool]:
        return [nodes.mentions(expr, group) for group in self._groups]

    def of_dot(self, dot: Dot) -> tuple[Matrix, Matrix]:
        k = nodes.var("k")
        a, b = nodes.substitute([dot.activations, dot.weights], {dot.axis: k})
        return self._matrix("vr", a, k, dot.depth), self._matrix("spad", b, k, dot.depth)

    def of_half(self, half: digits.Half, factor: int) -> tuple[Matrix, Matrix]:
        """Two operands whose product is `factor` times a number of the host's, at every row and column."""
        k = nodes.var("k")
        _, by_row, by_column = self._varies(half.expr)
        data, weight, is_split = half.digit(k), digits.weight(k, factor), half.places > 1
        if not by_row:
            return self._matrix("vr", weight, k, half.places), self._matrix("spad", data, k, half.places, is_split)
        activations = self._matrix("vr", data, k, half.places, is_split)
        if not by_column:
            return activations, self._matrix("spad", weight, k, half.places)
        # Each lane holds a column of its own, so each digit takes a step, against a diagonal tile.
        diagonal = self._matrix("spad", nodes.const(0, "int8"), k, half.places * self._lanes)
        lane = list(diagonal.axes)[2]
        on_diagonal = tirx.EQ(k % self._lanes, lane)
        element = if_then_else(on_diagonal, digits.weight(k // self._lanes, factor), diagonal.element)
        return activations, diagonal._replace(element=element)

    def _matrix(self, store: Literal["vr", "spad"], expr: Expr, k: Var, depth: int, has_digits: bool = False) -> Matrix:
        varies = self._varies(expr)
        axes, positions = {}, {}
        for name, group, size, is_used in zip(
            ("batch", "row", "column"), self._groups, self.shape, varies, strict=True
        ):
            rest = flat = nodes.var(name)
            axes[flat] = size if is_used else self._lanes if (name, store) == ("column", "spad") else 1
            for axis in reversed(group):
                digit = rest if axis.same_as(group[0]) else rest % self._extents[axis]
                positions[axis], rest = nodes.cast(digit, nodes.dtype_of(axis)), rest // self._extents[axis]
        steps = depth if store == "vr" and varies[2] else -(-depth // self._lanes)
        operand = Operand(store, steps, by_row=varies[1], by_column=varies[2])
        return Matrix(operand, axes | {k: depth}, nodes.substitute(expr, positions), has_digits)
