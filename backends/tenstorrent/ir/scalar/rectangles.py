"""Finds the parallel loops that only copy or fill a rectangle, which the NoC moves far faster than a core can.

They become the `COPY` and `FILL` of kernel IR, on rectangles of memories. A copy lands at the next `SETTLE` of its
two memories.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm import tirx

from tilelang.ir import accesses, indices, nodes, ops
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Span, Stmt, Var
from tilelang.ir.scalar_ops import as_choice

from ..calls.pieces import FACE
from .memories import Memory

SETTLE = "tt.settle"  # (memory)
nodes.register_op(SETTLE)

_PIECES = (FACE, 8, 4)
_SHORTEST_ROW = _PIECES[-1]

_Axis: TypeAlias = tuple[Var, Expr]  # and its extent


@dataclass(frozen=True, eq=False)
class _Move:
    """`target[at] = source`, which is an element or a constant, if all of `tests` hold.

    Each test comes with the constant that is stored if it is the first to fail, or with None for no store.
    """

    target: Memory
    at: list[Expr]
    source: Expr
    tests: list[tuple[Expr, Expr | None]]
    span: Span | None


def as_transfers(nest: Stmt, memories: Mapping[Buffer, Memory], analyzer: Analyzer) -> Stmt | None:
    """What is left of a parallel nest has the old buffers, but for the copies and fills."""
    loops, body = nodes.parallel_nest(nest)
    axes = [(loop.loop_var, loop.extent) for loop in loops if nodes.as_int(loop.extent) != 1]
    body = nodes.substitute(body, {loop.loop_var: loop.min for loop in loops if nodes.as_int(loop.extent) == 1})
    if not axes or (nodes.as_int(axes[-1][1]) or _SHORTEST_ROW) < _SHORTEST_ROW:
        return None
    for swept, inner in _in_pieces(axes, body):
        for axis, extent in swept:
            indices.bind(analyzer, axis, extent)
        if (move := _as_move(inner, swept[-1], memories, analyzer)) is None:
            return None
        for count in range(min(len(swept), 2), 0, -1):
            if (transfers := _Rectangle(move, swept[-count:], memories, analyzer).transfers()) is not None:
                moved = [memories[move.source.source], move.target] if isinstance(move.source, nodes.Load) else []
                settles = [nodes.call_stmt(SETTLE, [memory.stack], move.span) for memory in moved]
                for axis, extent in reversed(swept[:-count]):
                    transfers = nodes.loop(axis, extent, transfers, span=move.span)
                return nodes.seq([transfers, *settles])
    return None


def _in_pieces(axes: list[_Axis], body: Stmt) -> Iterator[tuple[list[_Axis], Stmt]]:
    """The nest, and then the same with its last axis cut into pieces: `j % 48` runs on for 16 elements at least."""
    yield axes, body
    (axis, extent), dtype = axes[-1], nodes.dtype_of(axes[-1][0])
    for length in _PIECES if nodes.find(body, (tirx.FloorDiv, tirx.FloorMod)) else ():
        if (width := nodes.as_int(extent) or 0) > length and width % length == 0:
            piece, lane = nodes.var("piece", dtype), nodes.var("lane", dtype)
            split = [(piece, nodes.const(width // length, dtype)), (lane, nodes.const(length, dtype))]
            yield [*axes[:-1], *split], nodes.substitute(body, {axis: piece * length + lane})


def _without_carries(root: Any, last: _Axis, analyzer: Analyzer) -> Any:
    return indices.without_carries(root, last[0], nodes.as_int(last[1]), analyzer)


def _as_move(body: Stmt, last: _Axis, memories: Mapping[Buffer, Memory], analyzer: Analyzer) -> _Move | None:
    tests: list[tuple[Expr, Expr | None]] = []
    while not isinstance(body, tirx.BufferStore):
        first, *rest = nodes.statements(body) or [body]
        if isinstance(first, tirx.Bind) and rest and not ops.AtomicUpdate.match(first):
            body = nodes.substitute(nodes.seq(rest), {first.var: first.value})
        elif not isinstance(first, tirx.IfThenElse) or rest:
            return None
        elif first.else_case is None:
            tests += [(test, None) for test in indices.conjuncts(first.condition)]
            body = first.then_case
        elif (body := accesses.as_one_store(first)) is None:
            return None
    tests = [(_without_carries(test, last, analyzer), None) for test, _ in tests]
    body = _without_carries(indices.with_simple_indices(analyzer, body), last, analyzer)
    if body.buffer not in memories or nodes.mentions([body.value, body.indices, [t for t, _ in tests]], [body.buffer]):
        return None
    target, value = memories[body.buffer], body.value
    tests += [(test, None) for test in target.bounds(body.indices, analyzer)]
    while (choice := as_choice(value)) and _is_constant(choice[2]):
        tests += [(test, choice[2]) for test in indices.conjuncts(choice[0])]
        value = choice[1]
    if isinstance(value, nodes.Load) and value.source in memories:
        source = memories[value.source]
        tests += [(test, source.safe_value) for test in source.bounds(value.indices, analyzer)]
    elif not _is_constant(value):
        return None
    return _Move(target, list(body.indices), value, tests, body.span)


def _is_constant(expr: Expr) -> bool:
    return not nodes.find(expr, Var)


class _Rectangle:
    """The last one or two axes of a nest. `ranges` has what the tests so far have left of each."""

    def __init__(
        self, move: _Move, swept: Sequence[_Axis], memories: Mapping[Buffer, Memory], analyzer: Analyzer
    ) -> None:
        self.move, self.memories, self.analyzer = move, memories, analyzer
        self.axes, self.last = [axis for axis, _ in swept], swept[-1]
        self.ranges = {axis: (nodes.const(0), nodes.cast(extent, "int32")) for axis, extent in swept}

    def transfers(self) -> Stmt | None:
        move = self.move
        sides = [(move.target, move.at)]
        if isinstance(move.source, nodes.Load):
            sides.append((self.memories[move.source.source], list(move.source.indices)))
        if nodes.mentions([end for _, end in self.ranges.values()], self.axes):
            return None
        corners = [self.corner(memory, index) for memory, index in sides]
        limits = [self.limit(test) for test, _ in move.tests if nodes.mentions(test, self.axes)]
        if any(found is None for found in (*corners, *limits)):
            return None
        return self.narrowed(move.tests)

    def corner(self, memory: Memory, index: Sequence[Expr]) -> list[Expr] | None:
        """Where the first element lies, if the axes run along the memory's rows and columns."""
        place = [indices.simplified(self.analyzer, _without_widening(at)) for at in memory.place(index)]
        place = _without_carries(place, self.last, self.analyzer)
        wanted = [None] * (len(place) - len(self.axes)) + self.axes
        corner = []
        for position, axis in zip(place, wanted, strict=True):
            step = indices.stepped_by(position, self.axes)
            if step is None or not (step[0] is None if axis is None else axis.same_as(step[0])):
                return None
            corner.append(nodes.cast(step[1], "int32"))
        return corner

    def limit(self, test: Expr) -> tuple[Var, bool, Expr] | None:
        """A test as (axis, whether it must stay below the bound, and else reach it, bound)."""
        if not isinstance(test, tirx.LT | tirx.LE | tirx.GT | tirx.GE) or nodes.dtype_of(test.a) not in _SIGNED:
            return None
        less, more = (test.a, test.b) if isinstance(test, tirx.LT | tirx.LE) else (test.b, test.a)
        excess = less - more - int(isinstance(test, tirx.LE | tirx.GE))  # must be negative
        form = indices.linear_form(excess, self.axes)
        if form is None or sorted(map(abs, form[0]))[-1] != 1 or sum(map(abs, form[0])) != 1:
            return None
        axis, sign = next(pair for pair in zip(self.axes, form[0], strict=True) if pair[1])
        return axis, sign > 0, indices.simplified(self.analyzer, 0 - form[1] if sign > 0 else form[1] + 1)

    def region(self, memory: Memory, index: Sequence[Expr]) -> nodes.Region:
        corner, extents = self.corner(memory, index), [nodes.const(1)] * 3
        assert corner is not None
        for place, (start, end) in enumerate(self.ranges.values(), 3 - len(self.axes)):
            corner[place], extents[place] = corner[place] + start, end - start
        return memory.rectangle(corner, *extents[1:])

    def fill(self, value: Expr | None) -> Stmt:
        if value is None:
            return nodes.seq([])
        target = self.move.target
        return ops.FILL.make(self.move.span, dst=self.region(target, self.move.at), value=target.stored(value))

    def narrowed(self, tests: list[tuple[Expr, Expr | None]]) -> Stmt:
        move = self.move
        if not tests:
            if not isinstance(move.source, nodes.Load):
                return self.fill(move.source)
            source = self.region(self.memories[move.source.source], move.source.indices)
            return ops.COPY.make(move.span, src=source, dst=self.region(move.target, move.at))
        (test, otherwise), *rest = tests
        if not nodes.mentions(test, self.axes):
            while rest and not nodes.mentions(rest[0][0], self.axes) and nodes.equal(rest[0][1], otherwise):
                test = tirx.And(test, rest.pop(0)[0])
            failed = self.fill(otherwise)
            branch = tirx.IfThenElse(test, failed, None, move.span)
            return nodes.with_bodies(branch, [self.narrowed(rest), failed])
        limit = self.limit(test)
        assert limit is not None
        axis, is_end, bound = limit
        start, end = self.ranges[axis]
        edge = nodes.var(f"{axis.name}_{'end' if is_end else 'start'}")
        binding = tirx.Bind(edge, nodes.cast(tirx.max(tirx.min(bound, end), start), "int32"), move.span)
        self.ranges[axis] = (edge, end) if is_end else (start, edge)
        failed = self.fill(otherwise)
        self.ranges[axis] = (start, edge) if is_end else (edge, end)
        return nodes.seq([binding, failed, self.narrowed(rest)])


_SIGNED = ("int32", "int64")


def _without_widening(place: Expr) -> Expr:
    """A 64-bit index that is cut to 32 bits, as the same sum in 32 bits."""
    if not isinstance(place, tirx.Cast) or nodes.dtype_of(place.value) != "int64":
        return place
    wide = place.value
    if isinstance(wide, tirx.Add | tirx.Sub | tirx.Mul):
        return type(wide)(*(_without_widening(tirx.Cast("int32", part)) for part in (wide.a, wide.b)))
    if isinstance(wide, tirx.Cast) and nodes.dtype_of(wide.value) == "int32":
        return wide.value
    return wide.astype("int32")
