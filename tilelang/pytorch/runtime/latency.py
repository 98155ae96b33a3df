"""What each node of a planned graph adds to a warm call on a card. It takes the steps that `Program` takes."""

from collections import defaultdict
from typing import Any

import numpy as np

from ...ir.numbers import numpy_dtype
from ...targets.timed_memory import Spent, TimedMemory
from ..graph.formulas import device_dtype
from ..graph.moves import moved
from ..graph.nodes import Keep, Kernel, Move, Node, State
from ..graph.timed_calls import run_timed
from .program import Program


def spent_by_node(program: Program, memory: TimedMemory) -> dict[Node, Spent]:
    """An upload or a download is charged to the node whose result it carries."""
    spent: dict[Node, Spent] = defaultdict(Spent)
    if any(node.op.spec for node in program.kernels):  # the host keeps the tensors of integer layers
        for node, compiled in program.kernels.items():
            memory.call_on_host_arrays(compiled.kernel)
            spent[node] = memory.take_spent()
        return spent
    on_device: dict[Node, Any] = {}
    downloaded: set[Node] = set()

    def device(node: Node) -> Any:
        if node not in on_device:
            dtype = device_dtype(node.dtype)
            if isinstance(node.op, State):
                on_device[node] = memory.resident(node.shape, dtype)
            elif node.array is None:
                on_device[node] = memory.upload(np.broadcast_to(np.zeros((), numpy_dtype(dtype)), node.shape))
            else:
                on_device[node] = memory.resident(node.shape, dtype, node.array)
            spent[node] += memory.take_spent()
        return on_device[node]

    def download(node: Node) -> None:
        if not (node.is_on_host or isinstance(node.op, Keep)) and node not in downloaded:
            downloaded.add(node)
            memory.download(device(node), device_dtype(node.dtype))
            spent[node] += memory.take_spent()

    for node in program.nodes:
        if node.is_on_host:
            for each in node.inputs:
                download(each)
            continue
        tensors = [device(each) for each in node.inputs]
        if isinstance(node.op, Move):
            on_device[node] = moved(node.op, tensors, node.shape, memory)
        elif isinstance(node.op, Kernel):
            on_device[node] = run_timed(node, program.kernels[node].kernel, tensors, memory, node.op.placement)
        spent[node] += memory.take_spent()
    for each in program.outputs:
        download(each)
    return spent
