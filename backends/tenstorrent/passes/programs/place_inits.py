"""Adds the start-up call, and the inits and format changes that the compute kernel's calls need.

The FPU and the SFPU each have a current init, though most of the FPU's cancel both. There is one pair of source
formats and one pack format. Each is set only where it changes, and before a loop if all the loop's calls agree on it.
The thread that has the SFPU is a setting too: the math thread waits to have it back, and then repeats its init.

Needs the three kernels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt

from ...ir.calls import fpu, pack_sfpu, registers, table
from ...ir.calls.row import UNITS
from ...ir.program import declarations, launch_of
from ...ir.types import KernelType, LaunchType
from ..common.kinds import kernel_pass

# In the order in which they must be set.
_SOURCES, _SFPU_THREAD, _PACKER = "sources", "SFPU's thread", "packer"
_SETTINGS = (_SOURCES, _SFPU_THREAD, *UNITS, _PACKER)


@dataclass(frozen=True, eq=False)
class _Need:
    """The value that a setting must have, the call that gives it that, and any call that must follow its use."""

    value: Any
    setup: Stmt
    teardown: Stmt | None = None


@kernel_pass
def place_inits(func: PrimFunc, mod: Module) -> PrimFunc:
    if KernelType.of(func).kind != "compute" or not _uses_dst(func):
        return func
    launch = launch_of(func, mod)
    placer, (bindings, body) = _Placer(launch), declarations(func, launch)
    calls = [stmt for stmt in nodes.find(func.body, tirx.Evaluate) if table.device_call(stmt)]
    pack = next(stmt for stmt in calls if table.device_call(stmt) in registers.PACKS)
    unpack = next((stmt for stmt in calls if _SOURCES in placer.needs(stmt)), None)
    output = pack.value.args[1]
    sources = list(placer.needs(unpack)[_SOURCES].setup.value.args) if unpack else [output, output]
    span = nodes.statements(body)[0].span
    if table.device_call(unpack) in fpu.MATMULS:
        startup = registers.MATMUL_STARTUP.stmt(*reversed(sources), output, span=span)
    else:
        startup = registers.STARTUP.stmt(*sources, output, span=span)
    state = {
        _SOURCES: tuple(placer.formats[cb] for cb in sources),
        _SFPU_THREAD: "math",
        _PACKER: placer.needs(pack)[_PACKER].value,
    }
    return nodes.with_body(func, nodes.seq([*bindings, startup, placer.body(body, state)]))


def _uses_dst(func: PrimFunc) -> bool:
    return any(table.device_call(stmt) is registers.ACQUIRE for stmt in nodes.find(func.body, tirx.Evaluate))


def _is_not_release(stmt: Stmt) -> bool:
    return table.device_call(stmt) is not registers.RELEASE


class _Placer:
    def __init__(self, launch: LaunchType) -> None:
        self.numbers = {queue.variable: queue.index for queue in launch.queues}
        self.formats = {queue.variable: (queue.buffer.format, queue.unpacks_to_dst) for queue in launch.queues}
        self.known: dict[Stmt, dict[str, _Need]] = {}

    def needs(self, stmt: Stmt) -> dict[str, _Need]:
        if stmt not in self.known:
            self.known[stmt] = self.look_up(stmt)
        return self.known[stmt]

    def look_up(self, stmt: Stmt) -> dict[str, _Need]:
        row, needs = table.device_call(stmt), {}
        if row is None:
            return {}
        args, span = row.arguments(stmt.value), stmt.span
        if row.formats:
            buffers = [args[name] for name in row.formats]
            setup = registers.SET_SOURCE_FORMATS.stmt(*buffers, span=span)
            needs[_SOURCES] = _Need(tuple(self.formats[cb] for cb in buffers), setup)
        if row.init:
            given = [args[name] for name in row.init.params]
            keys = self.formats if row.init.goes_by_formats else self.numbers
            value = (row.init.name, *(keys[x] if x in keys else int(x) for x in given))
            teardown = row.uninit and row.uninit.stmt(*(args[name] for name in row.uninit.params), span=span)
            needs |= dict.fromkeys(row.init.units, _Need(value, row.init.stmt(*given, span=span), teardown))
        if row.uses_sfpu:
            needs[_SFPU_THREAD] = _Need("math", pack_sfpu.RECLAIM.stmt(span=span))
        elif row.borrows_sfpu:
            needs[_SFPU_THREAD] = _Need("pack", nodes.seq([]))
        if row in registers.PACKS:
            needs[_PACKER] = _Need(self.formats[args["cb"]][0], registers.SET_PACK_FORMAT.stmt(args["cb"], span=span))
        return needs

    def needs_in(self, stmt: Stmt) -> list[dict[str, _Need]]:
        return [self.needs(call) for call in nodes.find(stmt, tirx.Evaluate)]

    def early_needs(self, rest: Sequence[Stmt]) -> list[dict[str, _Need]]:
        """A pack thread with SFPU work sets its format while it waits for DST, so as not to hold up its packs."""
        if table.device_call(rest[0]) is not registers.AWAIT_DST:
            return []
        following = [needs for stmt in takewhile(_is_not_release, rest) for needs in self.needs_in(stmt) if needs]
        has_sfpu_work = following and _SFPU_THREAD in following[0]
        return [needs for needs in following if _PACKER in needs][:1] if has_sfpu_work else []

    def goes_on(self, stmt: Stmt, state: Mapping[str, Any]) -> bool:
        """Whether all its calls want the init that is in force, and find all else as they need it."""
        wanted = self.needs_in(stmt)
        is_in_force = all(state.get(name) == need.value for needs in wanted for name, need in needs.items())
        return bool(wanted) and is_in_force and all("fpu" in needs for needs in wanted)

    def body(self, body: Stmt, state: dict[str, Any]) -> Stmt:
        """`state` has the settings that are known on entry, and is updated."""
        parts, statements, teardown = [], nodes.statements(body), None
        for place, stmt in enumerate(statements):
            wanted, later = self.needs_in(stmt) + self.early_needs(statements[place:]), statements[place + 1 :]
            by_setting = {name: [needs[name] for needs in wanted if name in needs] for name in _SETTINGS}
            varying = {name for name, needs in by_setting.items() if len({need.value for need in needs}) > 1}
            if _SFPU_THREAD in varying:
                varying.add("sfpu")
            inits = [need for unit in UNITS for need in by_setting[unit]]
            if any(need.teardown is not None for need in inits) and (by_setting[_PACKER] or varying & {*UNITS}):
                # A reduction's init masks what is packed, and its uninit disturbs the source formats.
                varying |= {*UNITS, _SOURCES}
            if varying & {*UNITS} and any(len(needs.keys() & {*UNITS}) > 1 for needs in wanted):
                varying |= {*UNITS}
            for name, needs in by_setting.items():
                if needs and name not in varying and state.get(name) != needs[0].value:
                    parts.append(needs[0].setup)
                    if name == _SFPU_THREAD and needs[0].value == "math":
                        state.pop("sfpu", None)
                    state |= {other: needs[0].value for other, its in by_setting.items() if its[:1] == needs[:1]}
                    teardown = needs[0].teardown if teardown is None else teardown
            for name in varying:
                state.pop(name, None)
            ends = [dict(state) for _ in nodes.bodies(stmt)]
            parts.append(nodes.with_bodies(stmt, [*map(self.body, nodes.bodies(stmt), ends)]))
            if isinstance(stmt, tirx.For) and (nodes.as_int(stmt.extent) or 0) > 0:
                state |= ends[0]
            if teardown is not None and not (later and self.goes_on(later[0], state)):
                parts.append(teardown)
                teardown = None
                for name in (*UNITS, _SOURCES):
                    del state[name]
        return nodes.seq(parts)
