"""Puts each dump of DST where the math thread still holds it.

Needs the compute kernel's calls. DST is held only within a section, so a dump goes to the end of the last section
before it, unless one is open. It runs for each subblock of that operation. A slot is live from the call that
writes it until a call takes it as an operand.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from tvm import tirx

from tilelang.errors import CompileError, source_line
from tilelang.ir import nodes, tile
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt
from tilelang.transform.probes import Place, places, replaced

from ..calls import printing, registers, table
from ..calls.row import DeviceCall
from .kernels import in_kernel, kernel_of
from .select_prints import say
from .stage_prints import PRINTS


@nodes.function_pass
def place_dumps(func: PrimFunc, _mod: Module) -> PrimFunc:
    if PRINTS not in func.attrs:
        return func
    elements = (
        call for call in nodes.find(func.body, nodes.Call) if table.device_call(call) in printing.ELEMENT.values()
    )
    printed = {call.args[0] for call in elements}
    calls: list[_Call] = []
    dumps: dict[_Call, list[Stmt]] = {}  # by the commit that they go before
    changes = {}
    for place in places(func):
        if kernel_of(place.stmt) == "compute" and not nodes.mentions(place.stmt, printed):
            calls += _calls_in(place, place.stmt.body, ())
        elif dump := tile.Print.match(place.stmt):
            start = max((n for n, call in enumerate(calls) if call.row is registers.ACQUIRE), default=0)
            commit = next((call for call in calls[start:] if call.row is registers.COMMIT), None)
            lines = list(_lines(dump, _live_slots(calls[start:])))
            changes[place.path] = in_kernel("compute", lines, dump.span) if commit is None else nodes.seq([])
            if commit is not None:
                dumps.setdefault(commit, []).append(_guarded(nodes.seq(lines), place, commit.group, func))
    for commit, own in dumps.items():
        group = changes.get(commit.group.path, commit.group.stmt)
        changes[commit.group.path] = nodes.rewrite(
            group,
            tirx.Evaluate,
            lambda stmt, at=commit.stmt, own=own: nodes.seq([*own, stmt]) if stmt.same_as(at) else stmt,
        )
    return replaced(func, changes, [])


class _Call:
    """A call of the compute kernel, in `loops` of its own within the statement at `group`."""

    def __init__(self, group: Place, stmt: Stmt, row: DeviceCall, loops: Sequence[Stmt]) -> None:
        self.group, self.stmt, self.row, self.loops = group, stmt, row, loops

    def uses(self) -> Iterator[tuple[list[int], list[int]]]:
        """The slots that it takes and those that it writes, each time that these differ."""
        arguments = self.row.arguments(self.stmt.value)
        slots = {name: value for name, value in arguments.items() if name.startswith("dst")}
        if not slots or "math" not in self.row.actions:
            return
        count = int(arguments.get("rows", 1)) * int(arguments.get("columns", 1)) if self.row.formats else 1
        loops = [loop for loop in self.loops if nodes.mentions(list(slots.values()), [loop.loop_var])]
        for trip in itertools.product(*(range(int(loop.extent)) for loop in loops)):
            known = {loop.loop_var: number for loop, number in zip(loops, trip, strict=True)}
            numbers = {name: int(evaluate(value, known)) for name, value in slots.items()}
            first = numbers.get("dst_out", next(iter(numbers.values())))
            yield list(numbers.values()), list(range(first, first + count))


def _calls_in(group: Place, body: Stmt, loops: tuple[Stmt, ...]) -> Iterator[_Call]:
    for stmt in nodes.statements(body):
        if row := table.device_call(stmt):
            yield _Call(group, stmt, row, loops)
        for inner in nodes.bodies(stmt):
            yield from _calls_in(group, inner, (*loops, stmt) if isinstance(stmt, tirx.For) else loops)


def _live_slots(section: Sequence[_Call]) -> dict[int, _Call]:
    live: dict[int, _Call] = {}
    for call in section:
        for taken, written in call.uses():
            live = {slot: maker for slot, maker in live.items() if slot not in taken} | dict.fromkeys(written, call)
    return dict(sorted(live.items()))


def _lines(dump: tile.Print, live: dict[int, _Call]) -> Iterator[Stmt]:
    if dump.label:
        yield say("math", dump.span, f"=== {dump.label} ===\n")
    if not live:
        yield say("math", dump.span, "DST holds nothing yet\n")
    for slot, maker in live.items():
        path, line, _ = source_line(maker.stmt.span) if maker.stmt.span else ("", 0, "")
        yield say("math", dump.span, f"DST[{slot}] ({maker.row.function}, {Path(path).name}:{line}):\n")
        yield printing.PRINT_DST.stmt(slot, span=dump.span)


def _guarded(lines: Stmt, dump: Place, group: Place, func: PrimFunc) -> Stmt:
    """Earlier than its own place, a dump keeps its conditions, and skips all but the last trip of a loop."""
    shared = sum(
        1
        for _ in itertools.takewhile(
            lambda pair: pair[0].same_as(pair[1]), zip(dump.around, group.around, strict=False)
        )
    )
    conditions: list[Expr] = []
    for stmt, (arm, _) in zip(dump.around[shared:], dump.path[shared + 1 :], strict=True):
        if isinstance(stmt, tirx.IfThenElse):
            conditions.append(tirx.Not(stmt.condition) if arm else stmt.condition)
    later = [place.stmt for place in places(func) if group.path < place.path < dump.path]
    unknown = [getattr(stmt, name) for stmt in later for name in ("var", "loop_var", "buffer") if hasattr(stmt, name)]
    if nodes.mentions(conditions, unknown) or (shared and dump.path[shared][0] != group.path[shared][0]):
        message = "this dump of DST depends on a condition that is not known yet at the operation before it"
        raise CompileError(message, dump.stmt.span, "put the dump straight after the operation that it is to show")
    conditions += [
        loop.loop_var == nodes.loop_end(loop) - 1 for loop in group.around[shared:] if isinstance(loop, tirx.For)
    ]
    return tirx.IfThenElse(tirx.all(*conditions), lines, None, dump.stmt.span) if conditions else lines
