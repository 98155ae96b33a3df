"""What can be proved about the integers of a kernel while it is traced."""

import itertools
from collections.abc import Iterator
from typing import Any

from tvm import ir, tirx

from ...ir import nodes
from ...ir.definitions import is_long
from ...ir.evaluate import operands
from ...ir.nodes import Buffer, Expr, Var
from ...ir.scalar_ops import IF_THEN_ELSE

_MOST_VARIABLES = 6  # an overrun is sought at every corner of the space of an index's loop variables


class Bounds:
    def __init__(self) -> None:
        self._analyzer = nodes.Analyzer()
        self._definitions: dict[Var, Expr] = {}  # with no name left in them
        self._as_written: dict[Var, Expr] = {}
        self._last_values: dict[Var, int] = {}
        self._parallel: set[Var] = set()
        self._ragged: set[Var] = set()  # variables of `T.Parallel` loops whose extent is not static

    def count(self, variable: Var, extent: Expr, is_parallel: bool) -> None:
        size = nodes.as_int(extent)
        if is_parallel:
            self._parallel.add(variable)
        if size is None and is_parallel:
            self._ragged.add(variable)
        if size:
            self._last_values[variable] = size - 1
        if size != 0:
            zero = nodes.const(0, nodes.dtype_of(variable))
            self._analyzer.bind(variable, ir.Range.from_min_extent(zero, self._expanded(extent)))

    def define(self, variable: Var, value: Expr) -> None:
        if not is_long(expanded := self._expanded(value)):
            self._definitions[variable], self._as_written[variable] = expanded, value

    def parts_of(self, value: Expr) -> list[Expr]:
        """The operands of `value` or, of a name, what was assigned to it."""
        return [self._as_written[value]] if value in self._as_written else operands(value)

    def _expanded(self, value: Expr) -> Expr:
        return nodes.substitute(value, self._definitions)

    def simplify(self, value: Expr) -> Expr:
        """A constant if `value` is one. Otherwise it stays in terms of the user's names."""
        if isinstance(value, tirx.IntImm):
            return value
        if any(nodes.is_float(nodes.dtype_of(cast.value)) for cast in nodes.find(value, tirx.Cast)):
            return value  # TVM's algebra does not hold for floats
        full = self._analyzer.simplify(self._expanded(value))
        return full if isinstance(full, tirx.IntImm) else self._analyzer.simplify(value)

    def simplest(self, value: Expr) -> Expr:
        """As `simplify`, but with what is known about the user's names put in their place."""
        return self.simplify(self._expanded(value))

    def range_of(self, value: Expr) -> tuple[int, int]:
        if (number := nodes.as_int(value)) is not None:
            return number, number
        bound = self._analyzer.const_int_bound(self._expanded(value))
        return bound.min_value, bound.max_value

    def is_negative(self, value: Expr) -> bool:
        return self.range_of(value)[1] < 0

    def problem(self, node: Any, is_guarded: bool) -> tuple[str, str] | None:
        """A message and a hint, if `node` is sure to misuse an on-chip buffer."""
        for buffer, axis, first, extent in _on_chip_accesses(node):
            is_fragment = nodes.scope_of(buffer) == nodes.FRAGMENT
            if is_fragment and self._ragged and nodes.mentions(self._expanded(first), self._ragged):
                return (
                    f"the fragment `{buffer.name}` is indexed by a `T.Parallel` variable of run-time extent",
                    "loop over the fragment's whole shape, and guard the body with `if`",
                )
            if nodes.scope_of(buffer) == nodes.LOCAL and nodes.mentions(self._expanded(first), self._parallel):
                return (
                    f"the local buffer `{buffer.name}` is one thread's, so `T.Parallel` cannot index it",
                    "use `T.alloc_fragment`, or loop with `T.serial`",
                )
            size = int(buffer.shape[axis])
            low, high = self.range_of(first)
            if low >= 0 and high + extent <= size:
                continue
            if not isinstance(first, tirx.IntImm) and (is_guarded or _has_conditions(node)):
                continue
            for start in self._extremes(first):
                if start < 0 or start + extent > size:
                    reached = start if start < 0 else start + extent - 1
                    return (
                        f"index {reached} is outside axis {axis} of `{buffer.name}`, of extent {size}",
                        "on-chip buffers are not guarded: make it larger, or keep the access inside it",
                    )
        return None

    def _extremes(self, value: Expr) -> Iterator[int]:
        """Values that `value` really takes."""
        value = self._expanded(value)
        variables = list(dict.fromkeys(nodes.find(value, Var)))
        if len(variables) > _MOST_VARIABLES or not all(v in self._last_values for v in variables):
            return
        ends = [[nodes.const(end, nodes.dtype_of(v)) for end in (self._last_values[v], 0)] for v in variables]
        for corner in itertools.product(*ends):
            at_corner = nodes.substitute(value, dict(zip(variables, corner, strict=True)))
            if (number := nodes.as_int(self._analyzer.simplify(at_corner))) is not None:
                yield number


def _on_chip_accesses(node: Any) -> Iterator[tuple[Buffer, int, Expr, int]]:
    """The buffer, axis, first index and static extent of each access."""
    for access in nodes.find(node, (nodes.Load, nodes.Region, tirx.BufferStore)):
        buffer = nodes.buffer_of(access)
        if nodes.scope_of(buffer) in (nodes.GLOBAL, nodes.VARIABLE):
            continue
        if isinstance(access, nodes.Region):
            for axis, part in enumerate(access.region):
                if extent := nodes.as_int(part.extent):
                    yield buffer, axis, part.min, extent
        else:
            yield from ((buffer, axis, index, 1) for axis, index in enumerate(access.indices))


def _has_conditions(node: Any) -> bool:
    found = nodes.find(node, (nodes.Call, tirx.Select, tirx.And, tirx.Or))
    return any(nodes.op_name(part) in (None, IF_THEN_ELSE) for part in found)
