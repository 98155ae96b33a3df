"""A `Kernel` node's call on a `TimedMemory`, as its `CompiledOp` would make it on a device."""

from collections.abc import Sequence
from typing import Any

from ...ops.operands import Operand
from ...targets.device import OnChip
from ...targets.timed_memory import Call, TimedMemory
from .nodes import Node


def operands_of(node: Node, kernel: Any) -> dict[str, Operand]:
    """By the names of the kernel's parameters."""
    names = [param.name for position, param in enumerate(kernel.params) if position not in kernel.out_idx]
    return dict(zip(names, filter(None, node.op.plan.operands), strict=True))


def call_of(node: Node, kernel: Any, tensors: Sequence[Any], memory: TimedMemory, place: OnChip | None) -> Call:
    """A kernel whose work depends on its data is timed on the data that makes the most."""
    operands = operands_of(node, kernel)
    given = {name: memory.reshape(tensors[each.position], each.shape) for name, each in operands.items()}
    steering = {name: each.stand_in() for name, each in operands.items() if each.costliest is not None}
    return Call(kernel, given, steering, place)


def run_timed(node: Node, kernel: Any, tensors: Sequence[Any], memory: TimedMemory, place: OnChip | None) -> Any:
    made = memory.run(call := call_of(node, kernel, tensors, memory, place))
    (result,) = [next(iter(call.tensors.values()))] if node.op.plan.is_in_place else made
    return memory.reshape(result, node.shape)
