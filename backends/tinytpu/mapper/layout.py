"""Where a launch's tiles lie in the three DRAM regions."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..machine import Build
from ..machine.isa import Store
from .task import BAND, BIT, BLOCK, CHUNK, GROUP, STEP, TERM, TILE, Mapping, Operand, Refusal, Task


def strides(extents: dict[str, int], unit: int) -> dict[str, int]:
    """The strides of axes that are laid out in order, the last in steps of `unit`."""
    result = {}
    for axis in reversed(extents):
        result[axis] = unit
        unit *= extents[axis]
    return result


class Placement(NamedTuple):
    """A rectangle of tiles, each `height` rows of one word, with some axes `down` and others `across`."""

    height: int
    down: dict[str, int]
    across: dict[str, int]
    region: Store = "C"
    row: int = 0
    block: int = 0

    @property
    def rows(self) -> int:
        return self.height * math.prod(self.down.values())

    @property
    def blocks(self) -> int:
        return math.prod(self.across.values())

    @property
    def axes(self) -> dict[str, int]:
        """All axes, ordered so that tiles which follow each other can move in one instruction."""
        return self.across | self.down

    def fits(self, build: Build) -> bool:
        return self.rows <= build.MAXDIM and self.blocks <= build.WPR

    def tiles(self, region: np.ndarray, lanes: int, order: Iterable[str]) -> np.ndarray:
        """A view of the rectangle, indexed by the axes in `order` that it has, then by row and lane."""
        part = region[self.row : self.row + self.rows, self.block * lanes : (self.block + self.blocks) * lanes]
        names = [*self.down, "row", *self.across, "lane"]
        split = part.reshape(*self.down.values(), self.height, *self.across.values(), lanes)
        return split.transpose([names.index(name) for name in (*order, "row", "lane") if name in names])


class Layout(NamedTuple):
    operands: tuple[Placement, ...]
    result: Placement

    @property
    def span(self) -> int:
        """The DRAM rows that the launch copies on chip before it starts."""
        return max(placement.row + placement.rows for placement in self.operands)


def lay_out(task: Task, mapping: Mapping, build: Build) -> Layout:
    """The first product's operands lie at the origins of A and B, and the others wherever is lowest."""
    trips, first = mapping.trips(task), task.recipe.products[0]
    skylines: dict[Store, list[int]] = {"A": [0] * build.WPR, "B": [0] * build.WPR}
    origins: dict[int, Store] = {first.activations: "A", first.weights: "B"}
    placed = {}
    for number in dict.fromkeys([*origins, *range(len(task.recipe.operands))]):
        shapes = _shapes(task.recipe.operands[number], number in origins, mapping, trips, build)
        regions = [origins[number]] if number in origins else list(skylines)
        spots = [
            (max(skylines[region][block : block + shape.blocks]) + shape.rows, choice, region, block)
            for choice, shape in enumerate(shapes)
            for region in regions
            for block in range(1 if number in origins else build.WPR)
            if block + shape.blocks <= build.WPR
        ]
        if not spots or min(spots)[0] > build.MAXDIM:
            raise Refusal("the operands do not fit regions A and B")
        end, choice, region, block = min(spots)
        shape = shapes[choice]
        skylines[region][block : block + shape.blocks] = [end] * shape.blocks
        placed[number] = shape._replace(region=region, row=end - shape.rows, block=block)
    return Layout(tuple(placed[number] for number in sorted(placed)), _result(task, mapping, trips, build))


def _shapes(
    operand: Operand, is_scheduled: bool, mapping: Mapping, trips: dict[str, int], build: Build
) -> list[Placement]:
    depth = {CHUNK: trips[CHUNK], STEP: trips[STEP]} if is_scheduled else {TERM: operand.steps}
    columns = {GROUP: trips[GROUP], TILE: trips[TILE]} if operand.by_column else {}
    if operand.store == "vr":
        blocks = {BLOCK: trips[BLOCK]} if operand.by_row else {}
        if columns:
            return [Placement(mapping.rows, depth | blocks, columns)]
        if is_scheduled and operand.steps > build.WPR:
            return [Placement(mapping.rows, {CHUNK: trips[CHUNK]} | blocks, {STEP: trips[STEP]})]
        return [Placement(mapping.rows, blocks, depth)]
    if not is_scheduled:
        return [Placement(build.T, depth, columns), Placement(build.T, columns | depth, {})]
    axes = columns | depth
    down = {axis: axes.pop(axis) for axis in mapping.weight_rows if axis in axes}
    return [Placement(build.T, down, axes)]


def _result(task: Task, mapping: Mapping, trips: dict[str, int], build: Build) -> Placement:
    height, passes = min(mapping.rows, task.rows), task.recipe.passes
    blocks, columns = {BLOCK: trips[BLOCK]}, {GROUP: trips[GROUP], TILE: trips[TILE]}
    bands = -(-passes // build.WPR)
    options = [
        Placement(height, {BAND: 1, BIT: passes} | blocks, columns),
        Placement(height, {BAND: bands} | blocks | columns, {BIT: -(-passes // bands)}),
    ]
    if passes == 1:
        del options[1]
    elif bands == 1:
        options.reverse()  # One instruction then stores a whole group.
    for option in options:
        if option.fits(build):
            return option
    raise Refusal("the result does not fit region C")
