"""What each node of a planned graph adds to a warm call on a card. It takes the steps that `Program` takes."""

from collections import defaultdict
from typing import Any

import numpy as np

from ...ir.numbers import numpy_dtype
from ...targets.timed_memory import Spent, TimedMemory
from ..graph.formulas import device_dtype
from ..graph.moves import moved
from ..graph.nodes import Keep, Kernel, Move, Node, State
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
            on_device[node] = _call(node, program.kernels[node].kernel, tensors, memory)
        spent[node] += memory.take_spent()
    for each in program.outputs:
        download(each)
    return spent


def _call(node: Node, kernel: Any, tensors: list[Any], memory: TimedMemory) -> Any:
    """A kernel whose work depends on its data is timed on the data that makes the most."""
    names = [param.name for position, param in enumerate(kernel.params) if position not in kernel.out_idx]
    operands = dict(zip(names, filter(None, node.op.plan.operands), strict=True))
    given = {name: memory.reshape(tensors[each.position], each.shape) for name, each in operands.items()}
    steering = {
        name: np.full(each.shape, min(each.costliest, np.iinfo(each.dtype).max), each.dtype)
        for name, each in operands.items()
        if each.costliest is not None
    }
    made = memory.call(kernel, given, {}, steering)
    (result,) = [given[names[0]]] if node.op.plan.is_in_place else made.values()
    return memory.reshape(result, node.shape)
