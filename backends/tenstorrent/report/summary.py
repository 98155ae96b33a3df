"""What a call costs: cycles, device calls, L1, DRAM traffic, and the host's share."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

from tilelang.report import Report
from tilelang.report.profile import Profile

from ..ir import l1
from ..ir.program import Program, Tapes
from ..ir.queues import CircularBuffer, Queue
from ..runtime.launcher import Arrangement
from ..timing import explain
from ..timing.model import Timing, assemble
from . import buffer_map
from .scalar_path import scalar_tables
from .sharing import sharing_tables


def make_report(
    program: Program,
    described: Mapping[str, Any],
    outputs: Collection[str] | None,
    is_resident: bool,
    rehearse: Callable[[], Tapes | None],
) -> Report:
    """The call allocates `outputs`, if those are known. `rehearse` runs it on the simulator, if it has the inputs."""
    codes = assemble(program)
    tapes = rehearse() if any(code.depends_on_data for code in codes) else None
    timing = Timing(codes, described, program.machine, tapes)
    totals = dict.fromkeys(("cores", "blocks", "l1_bytes", "circular_buffers", "code_bytes"), 0) | timing.traffic()
    calls: Counter[str] = Counter()
    for row, count in timing.calls().items():
        calls[row.function] += count
    buffers: list[dict[str, Any]] = []
    layouts: dict[tuple[Any, ...], _Placement] = {}
    for launch, details in zip(program.launches, described["launches"], strict=True):
        totals["blocks"] += details["blocks"]
        peak = {
            "cores": details["cores"],
            "l1_bytes": l1.usage(launch).bytes,
            "circular_buffers": l1.usage(launch).queues,
            "code_bytes": sum(launch.code_bytes.values()),
        }
        totals |= {name: max(totals[name], value) for name, value in peak.items()}
        buffers += (_buffer_row(*pair) for pair in launch.circular_buffers.items())
        for view in details["views"].values():
            layout = Arrangement(described["tensors"][view["tensor"]]["shape"], view)
            is_first = all(name != view["tensor"] for name, _ in layouts)
            placement = layouts.setdefault((view["tensor"], layout.key), _Placement(view, layout, is_first))
            placement.is_written |= view["writes"]
    rearranged = [placement for placement in layouts.values() if not placement.layout.is_native]
    counts = {
        "launches": len(program.launches),
        **totals,
        "l1_budget_bytes": program.l1_bytes,
    }
    counts |= {"rearranged_tensors": len(rearranged), **dict(sorted(calls.items()))}
    tensors = [placement.row(is_resident) for placement in layouts.values()]
    host_work = [
        step for placement in layouts.values() for step in placement.host_work(described, outputs, is_resident)
    ]
    target = f"{program.arch} ({program.grid[0]}x{program.grid[1]} cores, {program.tensix.fidelity})"
    return Report(
        program.name,
        target,
        cycles=timing.cycles,
        origin="model",
        counts=counts,
        host_work=host_work,
        tables={
            **explain.tables(timing),
            **sharing_tables(program, described),
            "Circular buffers": buffers,
            "Tensors": tensors,
            **scalar_tables(timing),
        },
        bottleneck=explain.bottleneck(timing),
        make_profile=lambda: _profile(program, timing),
    )


def _profile(program: Program, timing: Timing) -> Profile:
    return Profile(
        events=list(explain.events(timing)),
        lines=explain.line_costs(timing),
        memories=list(buffer_map.memories(program)),
        flows=list(buffer_map.flows(program)),
        roofline=explain.roofline(timing, program),
        clock_mhz=program.clock_mhz,
        notes=list(explain.notes(timing)),
    )


def _buffer_row(buffer: CircularBuffer, queues: list[Queue]) -> dict[str, Any]:
    return {
        "buffer": buffer.name,
        "index": ", ".join(str(queue.index) for queue in queues),
        "format": buffer.format.value,
        "tiles": buffer.pages,
        "bytes": buffer.bytes,
        "source": buffer.source,
    }


class _Placement:
    """One tensor in one layout, over all the launches that use it so. `view` is that of the earliest."""

    def __init__(self, view: Mapping[str, Any], layout: Arrangement, is_first: bool) -> None:
        self.view, self.layout, self.is_first, self.is_written = view, layout, is_first, False

    def row(self, is_resident: bool) -> dict[str, Any]:
        axes = [
            f"{axis} in chunks of {chunk}" if chunk else str(axis)
            for axis, chunk in zip(self.view["axes"], self.view["chunks"], strict=True)
            if axis is not None
        ]
        where = "on the device" if is_resident else "on the host; a ttnn tensor on the device"
        return {
            "tensor": self.view["tensor"],
            "format": self.view["storage"],
            "tiled axes": ", ".join(axes) or "none",
            "rearranged": "no" if self.layout.is_native else where,
        }

    def host_work(self, described: Mapping[str, Any], outputs: Collection[str] | None, is_resident: bool) -> list[str]:
        name, steps = self.view["tensor"], []
        dtype, storage = described["tensors"][name]["dtype"], self.view["storage"]
        is_widened, narrow = dtype != storage and not self.layout.wide, "round" if "float" in dtype else "narrow"
        is_fresh = self.is_first and (self.view["writes"] if outputs is None else name in outputs)
        if is_fresh and not described["tensors"][name]["filled"]:
            own = ", or the caller's own tensor" * (outputs is None)
            steps.append(f"upload {math.prod(self.layout.stacked):,} zeros for {name}{own}")
        if not (is_fresh or is_resident):
            steps.append(f"{f'widen {dtype} to {storage}, ' * is_widened}tile and upload {name}")
        if self.is_written and not is_resident:
            steps.append(f"download and untile {name}{f', and {narrow} {storage} to {dtype}' * is_widened}")
        return steps
