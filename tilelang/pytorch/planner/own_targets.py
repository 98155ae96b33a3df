"""Makes it safe for a kernel to write to its input."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...ops.elementwise_op import plan_pointwise
from ...ops.operands import Operand
from ..graph.formulas import Formula, device_dtype
from ..graph.nodes import Kernel, Node, State, users_of
from .rewriting import rewritten


def own_targets(outputs: Sequence[Node], tile: int) -> list[Node]:
    """A kernel that works in place is given a copy if its target has another reader, or may be a view."""
    users = users_of(outputs)

    def with_own_target(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if not (isinstance(node.op, Kernel) and node.op.plan.is_in_place):
            return None
        target, *others = node.inputs
        if isinstance(target.op, State | Kernel) and users[target] == {node} and target not in others:
            return None
        operand = Operand(target.shape, device_dtype(target.dtype), tile)
        plan = plan_pointwise(Formula(), [operand], operand.shape, operand.dtype).reshaped(operand.shape)
        copy = Node(Kernel(plan), (new[target],), target.shape, target.dtype, node.origins)
        return replace(node, inputs=(copy, *(new[each] for each in others)))

    return rewritten(outputs, with_own_target)
