"""Peels and unrolls loops of instructions into a program that the sequencer can hold.

Each fetch costs the same, `loop` and `endloop` included, so spare instructions are best spent on unrolling.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from ..machine import MAX_LOOP_DEPTH, MAX_NR, MAX_TERMS, Address, Instruction, instruction
from ..target import Settings
from .nest import Loop, Node, Op
from .task import Refusal

_UNENCODABLE = 1 << 40  # counted as fetches, so that unrolling first removes what cannot be encoded


class _Sum(Enum):
    """How far the sum around an `mm` has got, which decides its `acc` field."""

    STARTS = 0
    CONTINUES = 1
    ALTERNATES = 2  # starts on the first trip of a loop of two, whose variable is then `acc` itself


class _Position(NamedTuple):
    """An axis's value: `base`, plus `step` times the variable of the loop at `level`."""

    base: int
    level: int = 0
    step: int = 0


def loops_of(body: Iterable[Node]) -> Iterator[Loop]:
    for node in body:
        if isinstance(node, Loop):
            yield node
            yield from loops_of(node.body)


class Unroller:
    def __init__(self, body: Sequence[Node], settings: Settings) -> None:
        self._body, self._room, self._is_literal = body, settings.build.max_instructions, settings.is_baseline
        self.choices: dict[str, list[int]] = {}
        """The factors above 1 that are worth trying, for each label."""
        for loop in loops_of(body):
            factors = {f for f in range(2, 9) if f < loop.trips and (loop.trips % f < 2 or f < 4)}
            known = self.choices.get(loop.label, [])
            if loop.trips > 1 and (merged := sorted({*known, *factors, min(loop.trips, self._room)})):
                self.choices[loop.label] = merged

    def fill(self, fixed: dict[str, int]) -> dict[str, int]:
        """`fixed`, and factors for other labels, chosen greedily by fetches saved for each instruction."""
        factors = dict(fixed)
        size, fetches = self._measure(self._body, factors)
        moves = [(label, f) for label, options in self.choices.items() if label not in fixed for f in options]
        while moves and not self._is_literal:
            gains = []
            for label, factor in moves:
                new_size, new_fetches = self._measure(self._body, {**factors, label: factor})
                if new_size <= max(self._room, size) and new_fetches < fetches:
                    gain = (fetches - new_fetches) / max(new_size - size, 0.01)
                    gains.append((gain, label, factor, new_size, new_fetches))
            if not gains:
                break
            _, chosen, factors[chosen], size, fetches = max(gains)
            moves = [(label, f) for _, label, f, _, _ in gains if f > factors.get(label, 1)]
        if size > self._room:
            raise Refusal("the instruction memory is too small")
        if fetches >= _UNENCODABLE:
            raise Refusal("too many address terms, nested loops or trips")
        return factors

    def _shape(self, loop: Loop, factors: dict[str, int], state: _Sum) -> tuple[int, int, int]:
        """The trips that are peeled, the trips of the loop that remains, and the copies in its body."""
        factor, starts = factors.get(loop.label, 1), loop.sums and state is not _Sum.CONTINUES
        if self._is_literal and loop.start == 0:
            return int(starts), loop.trips - starts, 1
        if starts and state is _Sum.STARTS and loop.trips == 2 * factor:
            return 0, 2, factor
        peeled = (loop.trips - starts) % factor + starts
        trips = (loop.trips - peeled) // factor
        return (peeled, trips, factor) if trips > 1 else (loop.trips, 0, 0)

    def _measure(
        self,
        body: Iterable[Node],
        factors: dict[str, int],
        state: _Sum = _Sum.STARTS,
        open_: tuple[str, ...] = (),
    ) -> tuple[int, int]:
        """The instructions that `body` takes, and its fetches."""
        size = fetches = 0
        for node in body:
            if isinstance(node, Op):
                size, fetches = size + 1, fetches + 1
                if open_:
                    terms = sum(axis in at.strides for at in node.fields.values() for axis in open_)
                    if state is _Sum.ALTERNATES and node.name == "mm":
                        terms += 1
                    if terms > MAX_TERMS:
                        fetches += _UNENCODABLE
            elif isinstance(node, Loop):
                entry = _Sum.CONTINUES if node.sums and node.start else state
                peeled, trips, copies = self._shape(node, factors, entry)
                for count, repeats, first, rest, axes in (
                    (peeled, 1, *_states(node, entry, True), open_),
                    (copies if trips else 0, trips, *_states(node, entry, False, peeled), (*open_, node.axis)),
                ):
                    for times, each in (
                        ((count, rest),) if first is rest else ((min(count, 1), first), (count - 1, rest))
                    ):
                        if times > 0:
                            inner_size, inner_fetches = self._measure(node.body, factors, each, axes)
                            size, fetches = (
                                size + times * inner_size,
                                fetches + times * repeats * inner_fetches,
                            )
                if trips:
                    is_legal = len(open_) < MAX_LOOP_DEPTH and trips <= MAX_NR
                    size, fetches = size + 2, fetches + 1 + trips + (0 if is_legal else _UNENCODABLE)
        return size, fetches

    def instructions(self, factors: dict[str, int]) -> list[Instruction]:
        return list(self._emit(self._body, factors, _Sum.STARTS, {}, 0, 0))

    def _emit(
        self,
        body: Iterable[Node],
        factors: dict[str, int],
        state: _Sum,
        positions: dict[str, _Position],
        depth: int,
        alternating_level: int,
    ) -> Iterator[Instruction]:
        for node in body:
            if isinstance(node, Op):
                yield _instruction(node, state, positions, depth, alternating_level)
            elif isinstance(node, Loop):
                entry = _Sum.CONTINUES if node.sums and node.start else state
                peeled, trips, copies = self._shape(node, factors, entry)
                first, rest = _states(node, entry, True)
                for trip in range(peeled):
                    inner = {**positions, node.axis: _Position(node.start + trip)}
                    yield from self._emit(node.body, factors, rest if trip else first, inner, depth, alternating_level)
                if trips:
                    yield instruction("loop", trips)
                    first, rest = _states(node, entry, False, peeled)
                    level = depth if first is not rest else alternating_level
                    for copy in range(copies):
                        inner = {**positions, node.axis: _Position(node.start + peeled + copy, depth, copies)}
                        yield from self._emit(node.body, factors, rest if copy else first, inner, depth + 1, level)
                    yield instruction("endloop")


def _states(loop: Loop, entry: _Sum, is_peeled: bool, peeled: int = 0) -> tuple[_Sum, _Sum]:
    """The state of the sum in the first copy of a loop's body, and in the other copies."""
    if not loop.sums or entry is _Sum.CONTINUES:
        return entry, entry
    if is_peeled:
        return entry, _Sum.CONTINUES
    return _Sum.CONTINUES if peeled else _Sum.ALTERNATES, _Sum.CONTINUES


def _instruction(op: Op, state: _Sum, positions: dict[str, _Position], depth: int, level: int) -> Instruction:
    fields: dict[str, int | Address] = {}
    if op.name == "mm":
        fields["acc"] = Address(0, (*[0] * level, 1)) if state is _Sum.ALTERNATES else state.value
    for name, (base, by_axis) in op.fields.items():
        by_level = [0] * (depth + 1)
        for axis, stride in by_axis.items():
            if position := positions.get(axis):
                base += stride * position.base
                by_level[position.level] += stride * position.step
        fields[name] = Address(base, tuple(by_level))
    return instruction(op.name, op.rows, **fields)
