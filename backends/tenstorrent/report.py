"""What a call costs: device calls, L1, DRAM traffic, and the host's share."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tvm import tirx

from tilelang.errors import source_line
from tilelang.ir import nodes
from tilelang.report import Report

from .calls import dataflow, table
from .formats import page_bytes
from .program import Program
from .runtime.launcher import Layout
from .simulator.counting import count_calls

_TRAFFIC = {dataflow.READ_PAGE: "dram_read_bytes", dataflow.WRITE_PAGE: "dram_write_bytes"}


def make_report(program: Program, described: Mapping[str, Any], is_resident: bool) -> Report:
    totals = dict.fromkeys(("cores", "blocks", "l1_bytes", "circular_buffers", *_TRAFFIC.values()), 0)
    calls: Counter[str] = Counter()
    buffers: list[dict[str, Any]] = []
    layouts: dict[tuple[Any, ...], _Placement] = {}
    for launch, details in zip(program.launches, described["launches"], strict=True):
        totals["blocks"] += details["blocks"]
        peak = {
            "cores": details["cores"],
            "l1_bytes": sum(buffer["pages"] * buffer["page_bytes"] for buffer in launch.circular_buffers),
            "circular_buffers": sum(len(buffer["indices"]) for buffer in launch.circular_buffers),
        }
        totals |= {name: max(totals[name], value) for name, value in peak.items()}
        for kernel in launch.kernels:
            for (row, name), count in count_calls(kernel, details["cores"], described).items():
                calls[row.function] += count
                if row in _TRAFFIC:
                    totals[_TRAFFIC[row]] += count * page_bytes(launch.views[name]["storage"], program.tensix.tile)
        buffers += map(_buffer_row, launch.circular_buffers)
        for view in launch.views.values():
            layout = Layout(described["tensors"][view["tensor"]]["shape"], view)
            layouts[view["tensor"], layout.key] = _Placement(view, layout, layouts.get((view["tensor"], layout.key)))
    rearranged = [placement for placement in layouts.values() if not placement.layout.is_native]
    counts = {"launches": len(program.launches), **totals, "l1_budget_bytes": program.l1_bytes}
    counts |= {"rearranged_tensors": len(rearranged), **dict(sorted(calls.items()))}
    tensors = [placement.row(is_resident) for placement in layouts.values()]
    host_work = [] if is_resident else [step for p in layouts.values() for step in p.host_work(described)]
    target = f"{program.arch} ({program.grid[0]}x{program.grid[1]} cores, {program.tensix.fidelity})"
    return Report(
        program.name,
        target,
        counts=counts,
        host_work=host_work,
        tables={
            "Circular buffers": buffers,
            "Tensors": tensors,
            "Moved element by element": _scalar_lines(program),
        },
    )


def _scalar_lines(program: Program) -> list[dict[str, Any]]:
    bodies = [kernel.func.body for launch in program.launches for kernel in launch.kernels]
    copies = [s for s in nodes.find(bodies, tirx.Evaluate) if table.device_call(s) in dataflow.COPY_ELEMENT.values()]
    lines = dict.fromkeys(source_line(stmt.span) for stmt in copies if stmt.span)
    return [{"source": f"{Path(path).name}:{line}", "line": text.strip()} for path, line, text in lines]


def _buffer_row(buffer: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "buffer": buffer["name"],
        "index": ", ".join(str(view["index"]) for view in buffer["indices"]),
        "format": buffer["storage"],
        "tiles": buffer["pages"],
        "bytes": buffer["pages"] * buffer["page_bytes"],
        "source": buffer["source"],
    }


class _Placement:
    """One tensor in one layout, over all the launches that use it so."""

    def __init__(self, view: Mapping[str, Any], layout: Layout, earlier: "_Placement | None") -> None:
        self.view, self.layout = view, layout
        self.is_read_first: bool = earlier.is_read_first if earlier else view["reads"]
        self.is_written: bool = view["writes"] or bool(earlier and earlier.is_written)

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

    def host_work(self, described: Mapping[str, Any]) -> list[str]:
        name, steps = self.view["tensor"], []
        dtype, storage = described["tensors"][name]["dtype"], self.view["storage"]
        is_widened, narrow = dtype != storage, "round" if "float" in dtype else "narrow"
        if self.is_read_first:
            steps.append(f"{f'widen {dtype} to {storage}, ' * is_widened}tile and upload {name}")
        if self.is_written:
            steps.append(f"download and untile {name}{f', and {narrow} {storage} to {dtype}' * is_widened}")
        return steps
