"""A launch as a light tree of loops, which a search can make and discard thousands of times."""

from typing import Literal, NamedTuple, TypeAlias

from .layout import Layout
from .task import CHUNK, LOOPS, TILE, Mapping, Task


class Step(NamedTuple):
    """A leaf of a scheduled nest. It works on the tile that the loops around it name."""

    kind: Literal["stage", "update", "drain"]
    operand: int = 0


class Affine(NamedTuple):
    base: int
    strides: dict[str, int]


class Op(NamedTuple):
    """An instruction. An `mm` without an `acc` field overwrites on the first trip of the sum around it."""

    name: str
    rows: int
    fields: dict[str, Affine]


class Loop(NamedTuple):
    """`axis` takes `trips` values from `start` on. Loops with one `label` are unrolled alike."""

    axis: str
    trips: int
    body: tuple["Node", ...]
    start: int = 0
    label: str = ""
    sums: bool = False


Node: TypeAlias = Step | Op | Loop


def nested(extents: dict[str, int], *body: Node) -> tuple[Node, ...]:
    for axis in reversed(extents):
        body = (Loop(axis, extents[axis], body),)
    return body


def stages(task: Task, mapping: Mapping) -> list[tuple[int, int]]:
    """The number and the level of each scheduled operand, in the order that they are loaded."""
    first = task.recipe.products[0]
    both = [(first.activations, mapping.activation_level), (first.weights, mapping.weight_level)]
    return both[::-1] if mapping.weights_first else both


def inside(axes: dict[str, int], level: int) -> dict[str, int]:
    """Those of an operand's axes that a load at `level` has to run over."""
    return {axis: extent for axis, extent in axes.items() if axis not in LOOPS[:level]}


def predict(task: Task, mapping: Mapping, layout: Layout) -> tuple[Node, ...]:
    """The nest that `s_tir.Schedule` gives for a mapping, in a thousandth of the time."""
    trips = mapping.trips(task)
    body: tuple[Node, ...] = (Step("update"),)
    for level in range(len(LOOPS), -1, -1):
        for operand, at in reversed(stages(task, mapping)):
            if at == level:
                body = nested(inside(layout.operands[operand].axes, level), Step("stage", operand)) + body
        if level:
            axis = LOOPS[level - 1]
            body = nested({axis: trips[axis]}, *body)
            if axis == CHUNK:
                body += nested({TILE: trips[TILE]}, Step("drain"))
    return body
