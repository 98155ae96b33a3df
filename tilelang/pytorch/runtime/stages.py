"""Orders a graph so that the device's work is one stretch, which the host need not take part in."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..graph.nodes import Constant, Keep, Kernel, Node, State, in_order


@dataclass(frozen=True)
class Stages:
    """The host's steps `before` the device's, and those `after`. No stage has the constants or the states.

    The device is given the `uploaded` nodes first, and ends with the `results` that the host reads or keeps.
    If it needs a step of the host's on what it has made itself, that is the `interruption`, and all is `during`.
    The stretch `is_repeatable` if what it keeps is its states, updated in place, so that the next call has the same.
    """

    before: Sequence[Node]
    uploaded: Sequence[Node]
    during: Sequence[Node]
    results: Sequence[Node]
    after: Sequence[Node]
    interruption: Node | None
    is_repeatable: bool


def stages_of(outputs: Sequence[Node]) -> Stages:
    nodes = [node for node in in_order(outputs) if not isinstance(node.op, Constant | State)]
    during = [node for node in nodes if not node.is_on_host]
    after: dict[Node, None] = {}
    for node in nodes:
        if node.is_on_host and any(each in after or not each.is_on_host for each in node.inputs):
            after[node] = None
    read = dict.fromkeys(each for node in during for each in node.inputs)
    if interruption := next((each for each in read if each in after), None):
        return Stages((), (), nodes, (), (), interruption, False)
    wanted = dict.fromkeys([*(each for node in after for each in node.inputs), *outputs])
    return Stages(
        [node for node in nodes if node.is_on_host and node not in after],
        [node for node in read if node.is_on_host and node.array is None],
        during,
        [node for node in wanted if not node.is_on_host],
        list(after),
        None,
        {node for node in in_order(outputs) if isinstance(node.op, State) and not node.op.is_saved}
        == {_updated(*node.inputs) for node in outputs if isinstance(node.op, Keep)},
    )


def _updated(node: Node) -> Node:
    """The node that made the tensor which this one has."""
    while isinstance(node.op, Kernel) and node.op.plan.is_in_place:
        node = node.inputs[0]
    return node
