"""An op's calls, taken apart into its sections of DST, and how long the math and pack threads take over those."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from tvm import tirx

from tilelang.ir import indices, nests, nodes
from tilelang.ir.nests import Nest
from tilelang.ir.nodes import Buffer, Expr, Span, Stmt

from ...ir.calls import pack_sfpu, queues, registers, table
from ...ir.calls.row import DeviceCall
from ...ir.costs import DIRECT
from ...ir.formats import Format
from ...ir.values import format_of, row_major
from ..common.estimates import Estimator
from ..common.sections import in_kernel, kernel_of

_SECTION_CALLS = (registers.ACQUIRE, registers.COMMIT, registers.AWAIT_DST, registers.RELEASE)
_MODES = (registers.SET_PACK_ADDS, registers.SET_PACK_RELU)


@dataclass(frozen=True)
class Op:
    """`section` in the loops `subblocks`, with the calls `before` and `after` them."""

    before: Sequence[Stmt]
    subblocks: Nest
    section: Sequence[Stmt]
    after: Sequence[Stmt]
    span: Span | None

    @staticmethod
    def of(stmt: Stmt) -> "Op | None":
        """None unless the statement is a known number of whole sections, which are all alike."""
        parts = nodes.statements(stmt.body) if kernel_of(stmt) == "compute" else []
        rows = [table.device_call(part) for part in parts]
        own = [place for place, row in enumerate(rows) if row not in (queues.RESERVE, queues.PUSH, *_MODES)]
        if not own:
            return None
        subblocks, section = nests.outer_nest(nodes.seq(parts[own[0] : own[-1] + 1]))
        rows = [table.device_call(part) for part in section]
        if not subblocks.trips or rows.count(registers.ACQUIRE) != 1 or rows.count(registers.AWAIT_DST) != 1:
            return None
        return Op(parts[: own[0]], subblocks, section, parts[own[-1] + 1 :], stmt.span)

    def to_stmt(self) -> Stmt:
        parts = [*self.before, self.subblocks.around(nodes.seq(self.section)), *self.after]
        return in_kernel("compute", parts, self.span)

    @property
    def count(self) -> int:
        return self.subblocks.trips or 0

    @property
    def calls(self) -> list[tuple[DeviceCall, Stmt]]:
        found = nodes.find(nodes.seq(self.section), tirx.Evaluate)
        return [(row, stmt) for stmt in found if (row := table.device_call(stmt))]

    @property
    def result(self) -> Buffer:
        return next(stmt.value.args[1] for row, stmt in self.calls if row in registers.PACKS)

    @property
    def operands(self) -> set[Buffer]:
        return {row.arguments(stmt.value)[name] for row, stmt in self.calls for name in row.formats or ()}

    def numbered(self, number: Expr) -> Stmt:
        """One of its sections, with the packer's modes set for that alone."""
        position = {}
        for loop in reversed(self.subblocks.loops[1:]):
            position[loop.loop_var], number = number % loop.extent, number // loop.extent
        position |= {loop.loop_var: number for loop in self.subblocks.loops[:1]}
        on, off = ([x for x in calls if table.device_call(x) in _MODES] for calls in (self.before, self.after))
        return _with_own_loops(nodes.substitute(nodes.seq([*on, *self.section, *off]), position))

    @property
    def slots(self) -> int:
        """How many of DST a section takes."""
        ends = []
        for loops, _, given in calls_in_loops(nodes.seq(self.section)):
            length = math.prod(int(given.get(size, 1)) for size in ("rows", "columns", "count"))
            firsts = (Nest(loops).values_of(slot) for name, slot in given.items() if name.startswith("dst"))
            ends += [max(first) + length for first in firsts]
        return max(ends)

    def sharing_with(self, other: "Op", capacity: int) -> "Op | None":
        """One op for both, where `other` has the slots above this one's in some of its sections, if they fit."""
        has_modes = any(table.device_call(stmt) in _MODES for stmt in (*self.before, *other.before))
        if has_modes or self.count % other.count or self.slots + other.slots > capacity:
            return None
        every, number = self.count // other.count, row_major((x.loop_var, x.extent) for x in self.subblocks.loops)
        analyzer = nodes.Analyzer()
        for loop in self.subblocks.loops:
            indices.bind(analyzer, loop.loop_var, loop.extent)
        is_due = analyzer.simplify(number % every == every - 1)
        theirs = nodes.rewrite(other.numbered(number // every), tirx.Evaluate, partial(_higher_in_dst, self.slots))

        def sometimes(parts: Sequence[Stmt]) -> Stmt:
            body = nodes.seq(parts)
            return body if every == 1 or not parts else tirx.IfThenElse(is_due, body, None, other.span)

        stages = zip(_stages(self.section), _stages(nodes.statements(theirs)), strict=True)
        work, borrowing, packs = ([*own, sometimes(more)] for own, more in stages)
        acquire, commit, await_, release = (row.stmt(span=self.span) for row in _SECTION_CALLS)
        section = [acquire, *work, commit, await_, *borrowing, *packs, release]
        before, after = [*self.before, *other.before], [*self.after, *other.after]
        return Op(before, self.subblocks, nodes.statements(nodes.seq(section)), after, self.span)

    def with_sfpu_on_pack_thread(self) -> "Op | None":
        """None if the math thread would still need the SFPU, as it would then wait for the pack thread."""
        rows = [table.device_call(part) for part in self.section]
        commit, awaited = rows.index(registers.COMMIT), rows.index(registers.AWAIT_DST) + 1
        first = commit
        while _can_move(self.section[first - 1]):
            first -= 1
        kept = [row for row in table.rows_in(nodes.seq(self.section[:first])) if row]
        if any(row.uses_sfpu for row in kept) or not any(row.formats for row in kept):
            return None
        moved = [nodes.rewrite(part, tirx.Evaluate, _on_pack_thread) for part in self.section[first:commit]]
        parts = [*self.section[:first], *self.section[commit:awaited], *moved, *self.section[awaited:]]
        return replace(self, section=parts)


def calls_in_loops(
    body: Stmt, loops: tuple[Stmt, ...] = ()
) -> Iterator[tuple[tuple[Stmt, ...], DeviceCall, dict[str, Expr]]]:
    """Each call, on any arm of a branch, with the loops round it and its arguments."""
    for stmt in nodes.statements(body):
        if row := table.device_call(stmt):
            yield loops, row, row.arguments(stmt.value)
        for inner in nodes.bodies(stmt):
            yield from calls_in_loops(inner, (*loops, stmt) if isinstance(stmt, tirx.For) else loops)


def _can_move(stmt: Stmt) -> bool:
    return all(map(pack_sfpu.can_move, table.rows_in(stmt)))


def _stages(section: Sequence[Stmt]) -> list[Sequence[Stmt]]:
    """The math thread's calls, the pack thread's on the SFPU, and the packs, which must come after all of those."""
    acquire, commit, await_, release = map([table.device_call(part) for part in section].index, _SECTION_CALLS)
    first = next(n for n in range(await_, release) if not set(table.rows_in(section[n])).isdisjoint(registers.PACKS))
    return [section[acquire + 1 : commit], section[await_ + 1 : first], section[first:release]]


def _higher_in_dst(slots: int, stmt: Stmt) -> Stmt:
    if (row := table.device_call(stmt)) is None:
        return stmt
    given = row.arguments(stmt.value).items()
    return row.stmt(*(value + slots if name.startswith("dst") else value for name, value in given), span=stmt.span)


def _on_pack_thread(stmt: Stmt) -> Stmt:
    row = table.device_call(stmt)
    return pack_sfpu.on_pack_thread(row).stmt(*stmt.value.args, span=stmt.span) if row else stmt


def _with_own_loops(body: Stmt) -> Stmt:
    """No two loops may share a variable."""
    own = {loop.loop_var: nodes.var(loop.loop_var.name) for loop in nodes.find(body, tirx.For)}
    return nodes.substitute(body, own)


class Times(NamedTuple):
    """The cycles of one section, and of the `inits` that it needs where another op's section came before it."""

    math: float
    pack: float
    inits: float
    result: Buffer

    @staticmethod
    def of(op: Op, estimator: Estimator) -> "Times":
        filling, packing = _cycles(nodes.seq(op.section), estimator)
        needed = {row.init for row, _ in op.calls if row.init}
        inits = sum(map(estimator.cycles, needed)) + estimator.cycles(registers.SET_SOURCE_FORMATS)
        if sum("fpu" in init.units for init in needed) > 1:
            return Times(filling + inits, packing, 0, op.result)  # they take turns, so each section repeats them
        return Times(filling, packing, inits, op.result)


def _cycles(body: Stmt, estimator: Estimator) -> tuple[float, float]:
    """Of the math thread, which the unpacker may slow, and of the pack thread."""
    filling = packing = 0.0
    for stmt in nodes.statements(body):
        if row := table.device_call(stmt):
            own = _call_cycles(row, row.arguments(stmt.value), estimator)
            filling, packing = filling + max(own["unpack"], own["math"]), packing + own["pack"]
        elif arms := [_cycles(inner, estimator) for inner in nodes.bodies(stmt)]:
            trips = (nodes.as_int(stmt.extent) or 1) if isinstance(stmt, tirx.For) else 1 / len(arms)
            filling += trips * sum(arm[0] for arm in arms)
            packing += trips * sum(arm[1] for arm in arms)
    return filling, packing


def _call_cycles(row: DeviceCall, arguments: dict[str, Expr], estimator: Estimator) -> dict[str, float]:
    formats = [format_of(arguments[name]) for name in row.formats or (("cb",) if row in registers.PACKS else ())]
    may_bypass = row.unpacks_to_dst and estimator.tensix.dst_is_32_bit
    names = tuple(DIRECT if may_bypass and each is Format.FLOAT32 else each.value for each in formats)
    rows, columns, count = (nodes.as_int(arguments.get(name, 1)) or 1 for name in ("rows", "columns", "count"))
    return estimator.machine.cycles(row, estimator.setting, names, (rows, columns), count)


def makespan(sections: Iterable[Times], estimator: Estimator) -> float:
    """Until the last is packed. DST has two halves, so the math thread is at most one section ahead."""
    filled, released, last = 0.0, [0.0, 0.0], None
    for times in sections:
        filled = max(filled, released[-2]) + times.math + (0 if times is last else times.inits)
        is_reformatted = last is not None and format_of(last.result) != format_of(times.result)
        reformatting = estimator.cycles(registers.SET_PACK_FORMAT) if is_reformatted else 0
        released.append(max(filled, released[-1]) + reformatting + times.pack)
        last = times
    return released[-1]
