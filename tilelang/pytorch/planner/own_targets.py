"""Makes it safe for a kernel to write to its input."""

from collections.abc import Sequence
from dataclasses import replace

from ...ops.elementwise_op import plan_pointwise
from ...ops.operands import Operand
from ..graph.formulas import Formula, device_dtype
from ..graph.nodes import Kernel, Node, State, in_order, users_of


def own_targets(outputs: Sequence[Node], tile: int) -> list[Node]:
    """A kernel that works in place is given a copy if its target has another reader, or may be a view."""
    users = users_of(outputs)
    new: dict[Node, Node] = {}
    for node in in_order(outputs):
        inputs = [new[each] for each in node.inputs]
        if isinstance(node.op, Kernel) and node.op.plan.is_in_place:
            target = node.inputs[0]
            if not isinstance(target.op, State | Kernel) or users[target] != {node} or target in node.inputs[1:]:
                operand = Operand(target.shape, device_dtype(target.dtype), tile)
                plan = plan_pointwise(Formula(), [operand], operand.shape, operand.dtype).reshaped(operand.shape)
                inputs[0] = Node(Kernel(plan), (inputs[0],), target.shape, target.dtype, node.origins)
        new[node] = node if tuple(inputs) == node.inputs else replace(node, inputs=tuple(inputs))
    return [new[each] for each in outputs]
