"""Turns each dump of DST into calls, in the last section before it.

Needs the compute kernel's calls, and no section that is open at a dump. The live slots are those that the section
packs. They are packed once more, into a queue of the dump's own, and the math thread prints that. So a dump runs
for each subblock of the operation before it.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from tvm import tirx

from tilelang.errors import CompileError, file_and_line
from tilelang.ir import nodes, tile
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt
from tilelang.transform.probes import Place, places, replaced

from ...ir.calls import printing, queues, registers, table
from ...ir.calls.printing import say
from ...ir.calls.row import DeviceCall
from ...ir.formats import kind_of
from ...ir.tensix import Tensix
from ...ir.types import ProgramType
from ...ir.values import format_of
from ..common.kinds import launch_pass
from ..common.sections import in_kernel, kernel_of


@launch_pass
def place_dumps(func: PrimFunc, mod: Module) -> PrimFunc:
    if not ProgramType.of(mod["main"]).has_prints:
        return func
    every = nodes.find(func.body, nodes.Call)
    printed = {call.args[0] for call in every if table.device_call(call) in printing.ELEMENT.values()}
    section: list[_Call] = []
    changes: dict[tuple[tuple[int, int], ...], Stmt] = {}
    added: dict[_Call, tuple[list[Stmt], list[Stmt]]] = {}  # before and after a release
    for place in places(func):
        if kernel_of(place.stmt) == "compute" and not nodes.mentions(place.stmt, printed):
            for call in _calls_in(place, place.stmt.body, ()):
                section = [call] if call.row is registers.ACQUIRE else [*section, call]
        elif dump := tile.Print.match(place.stmt):
            heading = [say("math", dump.span, f"=== {dump.label} ===\n")] if dump.label else []
            release = next((call for call in section if call.row is registers.RELEASE), None)
            if release is None:
                nothing = say("math", dump.span, "DST holds nothing yet\n")
                changes[place.path] = in_kernel("compute", [*heading, nothing], dump.span)
                continue
            packs, prints = _dump(section, dump.span, Tensix.of(mod))
            for calls, part in zip(added.setdefault(release, ([], [])), (packs, heading + prints), strict=True):
                calls.append(_guarded(nodes.seq(part), place, release.group, func))
            changes[place.path] = nodes.seq([])
    for release, (before, after) in added.items():
        group = changes.get(release.group.path, release.group.stmt)
        changes[release.group.path] = _around(group, release.stmt, nodes.seq(before), nodes.seq(after))
    return replaced(func, changes, [])


def _around(body: Stmt, call: Stmt, before: Stmt, after: Stmt) -> Stmt:
    return nodes.rewrite(body, tirx.Evaluate, lambda x: nodes.seq([before, x, after]) if x.same_as(call) else x)


class _Call:
    """A call of the compute kernel, in `loops` of its own within the statement at `group`."""

    def __init__(self, group: Place, stmt: Stmt, row: DeviceCall, loops: Sequence[Stmt]) -> None:
        self.group, self.stmt, self.row, self.loops = group, stmt, row, loops

    def slots(self) -> list[int]:
        """Those that it writes or packs."""
        arguments = self.row.arguments(self.stmt.value)
        first = arguments.get("dst_out", next((x for name, x in arguments.items() if name.startswith("dst")), None))
        if first is None:
            return []
        count = math.prod(int(arguments.get(name, 1)) for name in ("rows", "columns", "count"))
        loops = [loop for loop in self.loops if nodes.mentions(first, [loop.loop_var])]
        trips = itertools.product(*(range(int(loop.extent)) for loop in loops))
        known = (dict(zip((loop.loop_var for loop in loops), trip, strict=True)) for trip in trips)
        return [int(evaluate(first, values)) + step for values in known for step in range(count)]


def _calls_in(group: Place, body: Stmt, loops: tuple[Stmt, ...]) -> Iterator[_Call]:
    for stmt in nodes.statements(body):
        if row := table.device_call(stmt):
            yield _Call(group, stmt, row, loops)
        for inner in nodes.bodies(stmt):
            yield from _calls_in(group, inner, (*loops, stmt) if isinstance(stmt, tirx.For) else loops)


def _dump(section: Sequence[_Call], span: nodes.Span | None, tensix: Tensix) -> tuple[list[Stmt], list[Stmt]]:
    """The calls that pack the live slots, and those that print them."""
    packs = [call for call in section if call.row in registers.PACKS]
    live = sorted({slot for call in packs for slot in call.slots()})
    makers = {slot: call for call in section if "math" in call.row.actions for slot in call.slots()}
    dtype = kind_of(nodes.dtype_of(packs[0].stmt.value.args[1]))
    dtype = dtype if dtype != "float" else "float32" if tensix.dst_is_32_bit else "bfloat16"
    block = tile.new_value("dst_dump", (1, len(live), tensix.tile, tensix.tile), dtype)
    reserve, push, wait, pop = (
        row.stmt(block, len(live), span=span) for row in (queues.RESERVE, queues.PUSH, queues.WAIT, queues.POP)
    )
    prints = []
    for number, slot in enumerate(live):
        prints.append(say("math", span, f"DST[{slot}] ({_origin(makers.get(slot))}):\n"))
        prints.append(printing.PRINT_SLOT[format_of(block)].stmt(block, number, span=span))
    copies = (registers.PACK.stmt(slot, block, number, span=span) for number, slot in enumerate(live))
    return [reserve, *copies, push], [wait, *prints, pop]


def _origin(maker: _Call | None) -> str:
    if maker is None:
        return "cleared"
    # A chain's variant lists the calls that it stands for.
    steps = [step.split()[0] for step in maker.row.variant.split("; ")[1:]] if maker.row.variant else []
    return f"{' then '.join(steps) or maker.row.function}, {file_and_line(maker.stmt.span)}"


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
