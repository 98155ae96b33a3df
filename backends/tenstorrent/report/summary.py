"""What a call costs: cycles, device calls, L1, DRAM traffic, and the host's share."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilelang.report import Report
from tilelang.report.profile import Profile

from ..ir import l1
from ..ir.program import Launch, Program
from ..ir.queues import CircularBuffer, Queue
from ..ir.tensors import Placement
from ..runtime.launcher import Arrangement
from ..timing import explain
from ..timing.model import Timing
from . import buffer_map
from .floor import Floor
from .scalar_path import scalar_tables
from .sharing import sharing_tables
from .stand_ins import StandIns


def make_report(
    program: Program,
    described: Mapping[str, Any],
    timing: Timing,
    floor: Floor,
    outputs: Collection[str] | None,
    stand_ins: StandIns,
) -> Report:
    """The call allocates `outputs`, if those are known."""
    is_resident, codes = timing.is_resident, timing.codes
    calls: Counter[str] = Counter()
    for row, count in timing.calls().items():
        calls[row.function] += count
    described = {**described, "launches": described["launches"][: len(codes)]}  # but for those after an alarm
    layouts = _layouts([code.launch for code in codes], described)
    launches, usages = described["launches"], [l1.usage(launch) for launch in program.launches]
    counts = {
        "floor_cycles": floor.cycles,
        "launches": len(launches),
        "cores": max((launch["cores"] for launch in launches), default=0),
        "blocks": sum(launch["blocks"] for launch in launches),
        "l1_bytes": max((usage.bytes for usage in usages), default=0),
        "circular_buffers": max((usage.queues for usage in usages), default=0),
        "code_bytes": max((sum(launch.code_bytes.values()) for launch in program.launches), default=0),
        **timing.traffic(),
        "l1_budget_bytes": program.l1_bytes,
        "rearranged_tensors": sum(each.is_rearranged for each in layouts),
        **dict(sorted(calls.items())),
    }
    scanned = ", ".join(described["scanned"])
    scans = [f"scan {scanned} for NaN, infinities and huge numbers"] if scanned and not is_resident else []
    buffers = [_buffer_row(*pair) for launch in program.launches for pair in launch.circular_buffers.items()]
    return Report(
        program.name,
        f"{program.arch} ({program.grid[0]}x{program.grid[1]} cores, {program.tensix.fidelity})",
        cycles=timing.cycles,
        origin="model",
        counts=counts,
        host_work=[*scans, *(step for each in layouts for step in each.host_work(described, outputs, is_resident))],
        tables={
            **explain.tables(timing),
            **sharing_tables(program, described),
            "Circular buffers": buffers,
            "Tensors": [each.row(is_resident) for each in layouts],
            **scalar_tables(timing),
            **stand_ins.tables(),
        },
        bottleneck=explain.bottleneck(timing),
        make_profile=lambda: _profile(program, timing, floor),
    )


def _layouts(launches: Sequence[Launch], described: Mapping[str, Any]) -> list["_LaidOut"]:
    layouts: dict[tuple[Any, ...], _LaidOut] = {}
    for launch, details in zip(launches, described["launches"], strict=True):
        for name, view in details["views"].items():
            tensor = view["tensor"]
            layout = Arrangement(described["tensors"][tensor]["shape"], view)
            if (tensor, layout.key) not in layouts:
                is_first = all(other != tensor for other, _ in layouts)
                layouts[tensor, layout.key] = _LaidOut(view, layout, launch.tensors[name].placement, is_first)
            layouts[tensor, layout.key].is_written |= view["writes"]
    return list(layouts.values())


def _profile(program: Program, timing: Timing, floor: Floor) -> Profile:
    operations = sum(site.operations * visits for launch in timing.launches for site, visits in launch.calls())
    traffic = timing.traffic()
    return Profile(
        events=list(explain.events(timing)),
        lines=explain.line_costs(timing),
        memories=list(buffer_map.memories(program)),
        flows=list(buffer_map.flows(program)),
        roofline=floor.roofline(operations, traffic["dram_read_bytes"] + traffic["dram_write_bytes"]),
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


@dataclass
class _LaidOut:
    """One tensor in one layout, over all the launches that use it so. `view` is that of the earliest."""

    view: Mapping[str, Any]
    layout: Arrangement
    placement: Placement
    is_first: bool  # of the tensor's layouts
    is_written: bool = False

    @property
    def is_rearranged(self) -> bool:
        return not (self.layout.is_native or self.layout.is_row_major)

    def row(self, is_resident: bool) -> dict[str, Any]:
        axes = [
            f"{axis} in chunks of {chunk}" if chunk else str(axis)
            for axis, chunk in zip(self.view["axes"], self.view["chunks"], strict=True)
            if axis is not None
        ]
        if self.layout.gather:
            axes = [f"those of its patches, {tuple(self.layout.shape)}"]
        if fold := self.layout.fold:
            axes = [f"{fold['axis']}, folded into rows of {fold['width']}"]
        where = (
            "on the host"
            if fold or self.layout.gather
            else "on the device"
            if is_resident
            else "on the host; a ttnn tensor on the device"
        )
        return {
            "tensor": self.view["tensor"],
            "format": self.view["storage"],
            "placement": self.placement.value,
            "tiled axes": "none: row-major" if self.layout.is_row_major else ", ".join(axes) or "none",
            "rearranged": where if self.is_rearranged else "no",
        }

    def host_work(self, described: Mapping[str, Any], outputs: Collection[str] | None, is_resident: bool) -> list[str]:
        name, steps = self.view["tensor"], []
        if described["tensors"][name].get("temporary"):
            return []
        dtype, storage = described["tensors"][name]["dtype"], self.view["storage"]
        is_widened = dtype != storage and not self.layout.wide
        is_fresh = self.is_first and (self.view["writes"] if outputs is None else name in outputs)
        if is_fresh and not described["tensors"][name]["filled"]:
            own = ", or the caller's own tensor" if outputs is None else ""
            steps.append(f"upload {math.prod(self.layout.stacked):,} zeros for {name}{own}")
        if not (is_fresh or is_resident):
            widening = f"widen {dtype} to {storage}, " if is_widened else ""
            widening = "gather the pixels of, " * bool(self.layout.gather) + widening
            steps.append(f"{widening}tile and upload {name}")
        if self.is_written and not is_resident:
            verb = "round" if "float" in dtype else "narrow"
            narrowing = f", and {verb} {storage} to {dtype}" if is_widened else ""
            steps.append(f"download and untile {name}{narrowing}")
        return steps
