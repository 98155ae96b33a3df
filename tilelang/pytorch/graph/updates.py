"""Nodes that write slices of a tensor, and the record by which the host follows them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from ...ops.update_op import plan_update, slices_matrix, slices_order
from .builder import Builder
from .nodes import Keep, Library, Node, OnHost, State
from .on_host import checked_places


@dataclass(frozen=True)
class Write:
    """`places` and `slices` are positions among the graph's outputs. The slices have `shape`, but come as a matrix."""

    axis: int
    shape: tuple[int, ...]
    places: int
    slices: int


@dataclass(frozen=True)
class Updated:
    """A result that is the input at `position` after some `writes`.

    Only what they write is downloaded. The whole stays on the device, and is the graph's output at `kept`.
    """

    position: int
    writes: tuple[Write, ...]
    kept: int


def add_places(b: Builder, indices: Node, length: Node, count: Node, may_count_back: bool) -> Node:
    check = OnHost(partial(checked_places, b.origins[0].name, may_count_back), "check the positions of an update")
    return b.add(check, [indices, length, count], indices.shape or (1,), "int32")


def add_update(b: Builder, x: Node, axis: int, places: Node, source: Node) -> Node:
    if 0 in source.shape:
        return x
    slices = b.reshape(b.permute(source, slices_order(len(x.shape), axis)), slices_matrix(source.shape, axis))
    return b.library(plan_update, [x, places, slices, axis], x.shape, x.dtype)


def with_kept_states(outputs: list[Any]) -> list[Any]:
    """An `Updated` takes the place of each output that only updates a `State`. The nodes that it names are added."""
    results = list(outputs)

    def added(node: Node) -> int:
        results.append(node)
        return len(results) - 1

    for index, last in enumerate(outputs):
        first, updates = last, list[Node]()
        while isinstance(first, Node) and isinstance(first.op, Library) and first.op.plan is plan_update:
            updates.insert(0, first)
            first = first.inputs[0]
        if isinstance(last, Node) and isinstance(first, Node) and isinstance(first.op, State) and updates:
            writes = []
            for node in updates:
                axis, (_, places, slices) = node.op.arguments[-1], node.inputs
                shape = (*node.shape[:axis], *places.shape, *node.shape[axis + 1 :])
                writes.append(Write(axis, shape, added(places), added(slices)))
            kept = Node(Keep(first.op.position), (last,), last.shape, last.dtype, last.origins)
            earlier = outputs.index(last)
            results[index] = (
                results[earlier] if earlier < index else Updated(first.op.position, (*writes,), added(kept))
            )
    return results
