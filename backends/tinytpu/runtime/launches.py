"""The launches of a layer: filling the DRAM regions for each, running its image, and reading its result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from tilelang.ir import nodes
from tilelang.ir.nodes import PrimFunc

from ..layers.layer import Layer
from ..machine import Build, Program, Timing, assemble, run_image, time_program
from ..machine.interpreter import Watcher
from ..mapper.layout import Layout, Placement, lay_out
from ..mapper.task import BAND, BIT, BLOCK, CHUNK, GROUP, STEP, TERM, TILE, Operand
from ..programs.launch import Plan, instructions_of


@dataclass(frozen=True)
class Binary:
    """An assembled program, and where it expects its data."""

    name: str
    plan: Plan
    program: Program
    layout: Layout

    @staticmethod
    def of(name: str, func: PrimFunc, build: Build) -> "Binary":
        plan = Plan.of(func)
        program = assemble(instructions_of(func.body), build)
        return Binary(name, plan, program, lay_out(plan.task, plan.mapping, build))

    @cached_property
    def timing(self) -> Timing:
        return time_program(self.program)

    @property
    def cycles(self) -> int:
        assert self.timing.cycles is not None, "no program that hangs is emitted"
        return self.timing.cycles


class Launch(NamedTuple):
    """One run of a binary, for one tile of a layer's result."""

    binary: Binary
    batch: int
    rows: slice
    columns: slice


class Regions(NamedTuple):
    a: np.ndarray
    b: np.ndarray
    c_before: np.ndarray
    c_after: np.ndarray


def launches_of(layer: Layer, binaries: Mapping[str, Binary]) -> Iterator[Launch]:
    own = [binaries[name] for name in layer.programs]
    by_size = {binary.plan.task[1:]: binary for binary in own}
    (height, tiles), lanes = own[0].plan.task[1:], own[0].program.build.T
    batches, rows, columns = nodes.static_shape(layer.result)
    for batch, row, column in product(range(batches), range(0, rows, height), range(0, columns, tiles * lanes)):
        down, across = min(height, rows - row), min(tiles * lanes, columns - column)
        binary = by_size[down, -(-across // lanes)]
        yield Launch(binary, batch, slice(row, row + down), slice(column, column + across))


def run(
    launch: Launch, layer: Layer, operands: Sequence[np.ndarray], result: np.ndarray, watcher: Watcher | None = None
) -> Regions:
    """Runs the encoded words on the interpreter, and writes the launch's tile of `result`."""
    binary, build = launch.binary, launch.binary.program.build
    # Whatever the host does not write is junk, as it would be in DRAM.
    a, b, c = np.random.default_rng(0).integers(-128, 128, (3, build.MAXDIM, build.MAXDIM), np.int8)
    for operand, placement, data in zip(layer.recipe.operands, binary.layout.operands, operands, strict=True):
        rows = launch.rows if operand.by_row else slice(None)
        columns = launch.columns if operand.by_column else slice(None)
        part = data[launch.batch if len(data) > 1 else 0, rows, columns]
        _place(part, operand, placement, a if placement.region == "A" else b, build.T)
    after = run_image(binary.program.words, build, a, b, c, watcher)
    tile = result[launch.batch, launch.rows, launch.columns]
    tile[...] = _read(after, layer, binary.layout.result, build.T)[: tile.shape[0], : tile.shape[1]]
    return Regions(a, b, c, after)


def _place(data: np.ndarray, operand: Operand, placement: Placement, region: np.ndarray, lanes: int) -> None:
    """Writes `data[row, column, k]` as tiles. Zeros fill them up, so that surplus terms add nothing."""
    tiles = placement.tiles(region, lanes, (BLOCK, GROUP, TILE, CHUNK, STEP, TERM))
    extents = placement.axes
    blocks, columns = extents.get(BLOCK, 1), extents.get(GROUP, 1) * extents.get(TILE, 1)
    steps = extents.get(TERM) or extents[CHUNK] * extents[STEP]
    if operand.store == "spad":
        words = _padded(data[0], columns * lanes, steps * lanes).reshape(columns, lanes, steps, lanes)
        words = words.transpose(0, 2, 3, 1)
    else:
        rows = blocks * placement.height
        data = data if operand.by_row else np.repeat(data, rows, axis=0)
        if operand.by_column:
            words = _padded(data, rows, columns * lanes, steps).reshape(blocks, -1, columns, lanes, steps)
            words = words.transpose(0, 2, 4, 1, 3)
        else:
            words = _padded(data[:, 0], rows, steps * lanes).reshape(blocks, -1, steps, lanes).transpose(0, 2, 1, 3)
    tiles[...] = words.reshape(tiles.shape)


def _padded(data: np.ndarray, *shape: int) -> np.ndarray:
    return np.pad(data, [(0, size - has) for size, has in zip(shape, data.shape, strict=True)])


def _read(region: np.ndarray, layer: Layer, placement: Placement, lanes: int) -> np.ndarray:
    tiles = placement.tiles(region, lanes, (BAND, BIT, BLOCK, GROUP, TILE))
    bands, bits, blocks, _, _, height, _ = tiles.shape
    passes = tiles.transpose(0, 1, 2, 5, 3, 4, 6).reshape(bands * bits, blocks * height, -1)[: layer.recipe.passes]
    if len(passes) == 1:
        return passes[0]
    weights = 2 ** np.arange(layer.bits - 1, layer.bits - 1 - len(passes), -1, dtype=np.int64)
    weights[0] *= -1 if layer.is_signed else 1
    return np.tensordot(weights, passes < 0, 1)
