"""For a report's pictures: where the circular buffers lie in L1, and who fills and drains each."""

from collections.abc import Iterator
from itertools import accumulate

from tvm import tirx

from tilelang.ir import nodes
from tilelang.report.profile import Allocation, Flow, Line, Memory

from ..ir.calls import queues, table
from ..ir.program import Launch, Program


def memories(program: Program) -> Iterator[Memory]:
    """Addresses count from the first byte that the firmware leaves free."""
    for number, launch in enumerate(program.launches):
        buffers, lines = launch.circular_buffers, _lines(launch)
        sizes = [buffer["pages"] * buffer["page_bytes"] for buffer in buffers]
        allocations = [
            Allocation(buffer["name"], end - size, size, lines.get(buffer["indices"][0]["index"]))
            for buffer, size, end in zip(buffers, sizes, accumulate(sizes), strict=True)
        ]
        yield Memory("L1 of a core" + _of_launch(program, number), program.l1_bytes, allocations)


def flows(program: Program) -> Iterator[Flow]:
    for number, launch in enumerate(program.launches):
        suffix, lines = _of_launch(program, number), _lines(launch)
        ends: dict[tuple[int, bool], str] = {}  # by the buffer's index, and whether this end fills it
        for kernel in launch.kernels:
            # The writer may fill queues too. As a second node, it keeps the graph flowing one way.
            drainer = kernel.kind + suffix
            filler = f"{drainer} (loads)" if kernel.kind == "writer" else drainer
            for view in (launch.views[name] for name in kernel.views):
                is_written = view["writes"] and kernel.kind == "writer"
                if view["reads"] or not is_written:
                    yield Flow(view["tensor"], "", filler)
                if is_written:
                    yield Flow(drainer, "", view["tensor"])
            indices = {binding.var: int(binding.value) for binding in kernel.parts()[0]}
            for stmt in nodes.find(kernel.func.body, tirx.Evaluate):
                if (row := table.device_call(stmt)) in (queues.PUSH, queues.POP):
                    ends[indices[stmt.value.args[0]], row is queues.PUSH] = filler if row is queues.PUSH else drainer
        for buffer in launch.circular_buffers:
            index = buffer["indices"][0]["index"]
            if (index, True) in ends and (index, False) in ends:
                yield Flow(ends[index, True], buffer["name"], ends[index, False], line=lines.get(index))


def _lines(launch: Launch) -> dict[int, Line | None]:
    return {int(binding.value): Line.of(binding.span) for kernel in launch.kernels for binding in kernel.parts()[0]}


def _of_launch(program: Program, number: int) -> str:
    return f", launch {number}" * (len(program.launches) > 1)
