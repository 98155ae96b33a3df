"""For a report's pictures: where the circular buffers lie in L1, and who fills and drains each."""

from collections.abc import Iterator

from tvm import tirx

from tilelang.ir import nodes
from tilelang.report.profile import Allocation, Flow, Line, Memory

from ..ir.calls import queues, table
from ..ir.program import Program
from ..ir.queues import Queue


def memories(program: Program) -> Iterator[Memory]:
    """Addresses count from the first byte that the firmware leaves free."""
    for number, launch in enumerate(program.launches):
        allocations = [
            Allocation(buffer.name, buffer.address, buffer.bytes, Line.of(launch.spans.get(own[0].index)))
            for buffer, own in launch.circular_buffers.items()
        ]
        yield Memory("L1 of a core" + _of_launch(program, number), program.l1_bytes, allocations)


def flows(program: Program) -> Iterator[Flow]:
    for number, launch in enumerate(program.launches):
        suffix, by_variable = _of_launch(program, number), {queue.variable: queue for queue in launch.queues}
        ends: dict[tuple[Queue, bool], str] = {}  # by the queue, and whether this end fills it
        for kernel in launch.kernels:
            # The writer may fill queues too. As a second node, it keeps the graph flowing one way.
            drainer = kernel.kind + suffix
            filler = f"{drainer} (loads)" if kernel.kind == "writer" else drainer
            for view in (launch.tensors[name] for name in kernel.tensors):
                is_written = view.is_written and kernel.kind == "writer"
                if view.is_read or not is_written:
                    yield Flow(view.tensor, "", filler)
                if is_written:
                    yield Flow(drainer, "", view.tensor)
            for stmt in nodes.find(kernel.func.body, tirx.Evaluate):
                if (row := table.device_call(stmt)) in (queues.PUSH, queues.POP):
                    is_filled = row is queues.PUSH
                    ends[by_variable[stmt.value.args[0]], is_filled] = filler if is_filled else drainer
        for buffer, (first, *_) in launch.circular_buffers.items():
            if (first, True) in ends and (first, False) in ends:
                yield Flow(ends[first, True], buffer.name, ends[first, False], line=Line.of(launch.spans[first.index]))


def _of_launch(program: Program, number: int) -> str:
    return f", launch {number}" if len(program.launches) > 1 else ""
