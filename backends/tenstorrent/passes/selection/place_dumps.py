"""Turns each dump of DST into calls, in the last section before it.

Needs the compute kernel's calls, and no section that is open at a dump. The live slots are those that the section
packs. They are packed once more, into a queue of the dump's own, and the math thread prints that. So a dump runs
for each subblock of the operation before it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvm import tirx

from tilelang.errors import CompileError, file_and_line
from tilelang.ir import nests, nodes, tile
from tilelang.ir.nests import Nest
from tilelang.ir.nodes import Expr, Module, PrimFunc, Span, Stmt
from tilelang.transform.probes import Place, places, replaced

from ...ir.calls import printing, queues, registers, table
from ...ir.calls.printing import say
from ...ir.calls.row import DeviceCall
from ...ir.formats import kind_of
from ...ir.tensix import Tensix
from ...ir.types import ProgramType
from ...ir.values import format_of, row_major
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
            for call in _calls_in(place):
                section = [call] if call.row is registers.ACQUIRE else [*section, call]
        elif dump := tile.Print.match(place.stmt):
            heading = [say("math", dump.span, f"=== {dump.label} ===\n")] if dump.label else []
            release = next((call for call in section if call.row is registers.RELEASE), None)
            if release is None:
                nothing = say("math", dump.span, "DST holds nothing yet\n")
                changes[place.path] = in_kernel("compute", [*heading, nothing], dump.span)
                continue
            packs, prints = _dump(section, release, dump.span, Tensix.of(mod))
            before, after = added.setdefault(release, ([], []))
            before.append(_guarded(nodes.seq(packs), place, release.group, func))
            after.append(_guarded(nodes.seq([*heading, *prints]), place, release.group, func))
            changes[place.path] = nodes.seq([])
    for release, (before, after) in added.items():
        group = changes.get(release.group.path, release.group.stmt)
        changes[release.group.path] = _around(group, release.stmt, nodes.seq(before), nodes.seq(after))
    return replaced(func, changes, [])


def _around(body: Stmt, call: Stmt, before: Stmt, after: Stmt) -> Stmt:
    return nodes.rewrite(body, tirx.Evaluate, lambda x: nodes.seq([before, x, after]) if x.same_as(call) else x)


@dataclass(frozen=True, eq=False)
class _Call:
    """A call of the compute kernel, in a `nest` of its own within the statement at `group`."""

    group: Place
    stmt: Stmt
    row: DeviceCall
    nest: Nest

    def slots(self, subblock: Expr) -> set[tuple[int, int]]:
        """Those that it writes or packs, each after the value that `subblock` then has."""
        arguments = self.row.arguments(self.stmt.value)
        first = arguments.get("dst_out", next((x for name, x in arguments.items() if name.startswith("dst")), None))
        if first is None:
            return set()
        count = math.prod(int(arguments.get(name, 1)) for name in ("rows", "columns", "count"))
        starts = zip(self.nest.values_of(subblock), self.nest.values_of(first), strict=True)
        return {(number, start + step) for number, start in starts for step in range(count)}


def _calls_in(group: Place) -> Iterator[_Call]:
    for nest, stmt in nests.leaves(group.stmt.body):
        if row := table.device_call(stmt):
            yield _Call(group, stmt, row, nest)


def _live_slots(packs: Sequence[_Call], subblocks: Nest) -> dict[int, Nest]:
    """Each with the condition for it to be packed, where a split that did not divide leaves some subblocks short."""
    subblock = row_major((loop.loop_var, loop.extent) for loop in subblocks.loops)
    packed = {pair for call in packs for pair in call.slots(subblock)}
    live = {}
    for slot in sorted({slot for _, slot in packed}):
        short = [number for number in subblocks.values_of(subblock) if (number, slot) not in packed]
        live[slot] = Nest(tuple(tirx.IfThenElse(subblock != number, nodes.seq([]), None) for number in short))
    return live


def _dump(section: Sequence[_Call], release: _Call, span: Span | None, tensix: Tensix) -> tuple[list[Stmt], list[Stmt]]:
    """The calls that pack the live slots, and those that print them."""
    packs = [call for call in section if call.row in registers.PACKS]
    live = _live_slots(packs, release.nest)
    makers = {slot: call for call in section if "math" in call.row.actions for _, slot in call.slots(nodes.const(0))}
    dtype = kind_of(nodes.dtype_of(packs[0].stmt.value.args[1]))
    if dtype == "float":
        dtype = "float32" if tensix.dst_is_32_bit else "bfloat16"
    block = tile.new_value("dst_dump", (1, len(live), tensix.tile, tensix.tile), dtype)
    reserve, push, wait, pop = (
        row.stmt(block, len(live), span=span) for row in (queues.RESERVE, queues.PUSH, queues.WAIT, queues.POP)
    )
    copies, prints = [], []
    for page, (slot, if_live) in enumerate(live.items()):
        heading = say("math", span, f"DST[{slot}] ({_origin(makers.get(slot))}):\n")
        contents = printing.PRINT_SLOT[format_of(block)].stmt(block, page, span=span)
        copies.append(if_live.around(registers.PACK.stmt(slot, block, page, span=span)))
        prints.append(if_live.around(nodes.seq([heading, contents])))
    return [reserve, *copies, push], [wait, *prints, pop]


def _origin(maker: _Call | None) -> str:
    if maker is None:
        return "cleared"
    # A chain's variant lists the calls that it stands for.
    steps = [step.split()[0] for step in maker.row.variant.split("; ")[1:]] if maker.row.variant else []
    return f"{' then '.join(steps) or maker.row.function}, {file_and_line(maker.stmt.span)}"


def _guarded(lines: Stmt, dump: Place, group: Place, func: PrimFunc) -> Stmt:
    """Earlier than its own place, a dump keeps its conditions, and skips all but the last trip of a loop."""
    shared = 0  # of the statements round both
    for own, other in zip(dump.around, group.around, strict=False):
        if not own.same_as(other):
            break
        shared += 1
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
