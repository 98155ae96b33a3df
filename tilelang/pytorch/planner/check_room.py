"""Refuses a model whose weights, caches and live activations do not fit the device's DRAM together."""

from collections.abc import Sequence
from itertools import accumulate

from ...errors import CompileError
from ...targets.resolve import Target
from ...targets.timed_memory import TimedMemory
from ..graph.formulas import device_dtype
from ..graph.nodes import Constant, Keep, Kernel, Node, Reshape, State, Written, in_order


def check_room(model: str, outputs: Sequence[Node], memory: TimedMemory, target: Target) -> None:
    """Needs `Kernel` nodes. It counts every activation, even one that will be kept on chip."""
    nodes = in_order(outputs)
    owners: dict[Node, Node] = {}  # the node that allocates each result
    last_uses: dict[Node, int] = {}  # of each of those that is ever on the device
    for step, node in enumerate(nodes):
        owners[node] = owners[node.inputs[0]] if _is_its_first_input(node, memory) else node
        if not node.is_on_host:
            last_uses |= {owners[each]: step for each in (node, *node.inputs)}
        last_uses |= {owners[each]: step for each in node.inputs if not each.is_on_host}
    last_uses |= {owners[each]: len(nodes) for each in outputs if not each.is_on_host}

    weights: dict[Constant, int] = {}
    caches, changes = 0, [0] * (len(nodes) + 2)
    for step, node in ((step, node) for step, node in enumerate(nodes) if node in last_uses):
        size = memory.bytes_in_dram(node.shape, device_dtype(node.dtype), getattr(node.op, "storage", ""))
        if isinstance(node.op, Constant):
            weights[node.op] = size
        elif isinstance(node.op, State):
            caches += size
        else:
            changes[step] += size
            changes[last_uses[node] + 1] -= size
    live = list(accumulate(changes))
    parts = {"weights": sum(weights.values()), "caches": caches, "activations": max(live)}
    if (needed := sum(parts.values())) <= memory.dram_bytes:
        return
    origins = nodes[min(live.index(max(live)), len(nodes) - 1)].origins
    peak = f" at their peak, in {origins[0].name}" if origins else " at their peak"
    lines = [f"{model} needs {needed:,} bytes of DRAM, and a {memory.title} has {memory.dram_bytes:,}:"]
    lines += [f"  {size:>{len(f'{needed:,}')},} for {part}" for part, size in parts.items() if size or part != "caches"]
    raise CompileError("\n".join(lines) + peak, hint=_hint(max(parts, key=parts.__getitem__), target))


def _is_its_first_input(node: Node, memory: TimedMemory) -> bool:
    if isinstance(node.op, Reshape):
        return not node.is_on_host and memory.is_view(node.inputs[0].shape, node.shape)
    return isinstance(node.op, Keep | Written) or (isinstance(node.op, Kernel) and node.op.plan.is_in_place)


def _hint(largest: str, target: Target) -> str:
    if largest != "weights":
        return "use a smaller batch, shorter sequences or a narrower dtype"
    options = " or ".join(option.name for option in target.backend.options if option.storage)
    return "give the model a narrower dtype" + (f", or name its weights in the option {options}" if options else "")
