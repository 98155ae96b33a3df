"""Drops the last rows and columns of a block's values, where they reach no store.

A GPU's gemm needs 64 rows, so an author pads a group of 4 heads to that, or gives one query a block of 128. Authors
also repeat a number for each thread. Such an axis is *uniform*, and its first position serves for all. Needs tile IR,
and leaves blocks that store the same.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc

from ...ir.tensix import Tensix, option
from ..common.kinds import launch_pass
from ..common.windows import Transfer, value_of, window_axes
from .block import Block

_Axis = tuple[Buffer, int]


@launch_pass
def trim_blocks(func: PrimFunc, mod: Module) -> PrimFunc:
    block = Block.of(func) if option(mod, "resize_blocks") else None
    if block is None:
        return func
    uniform, tiles = _uniform_axes(block), Tensix.of(mod).tiles
    # A value that stays whole is quicker to read as it is.
    while kept := uniform & (needs := _Needs(block, uniform)).lengths.keys():
        uniform -= kept
    shapes = {op.result: needs.shape(op.result) for op in block.ops if op.result is not None}
    if all(list(map(tiles, shape)) == list(map(tiles, nodes.static_shape(value))) for value, shape in shapes.items()):
        return func
    new = {value: nodes.qualified(value, nodes.qualifiers_of(value), shape) for value, shape in shapes.items()}

    def trimmed(op: tile.TileOp) -> tile.TileOp:
        if isinstance(op, tile.Map):
            single = {axis: 0 for axis, extent in zip(op.axes, shapes[op.result], strict=True) if extent == 1}
            return replace(op, expr=nodes.substitute(_reading_firsts(op.expr, uniform), single))
        if not isinstance(op, Transfer):
            return op
        extents = nodes.extents_of(op.window)
        for axis, place in window_axes(op).items():
            extents[place] = shapes[value_of(op)][axis]
        return replace(op, window=nodes.region(op.window.source, nodes.starts_of(op.window), extents))

    return block.rebuilt(block.axes, new, trimmed).to_func()


def _uniform_axes(block: Block) -> set[_Axis]:
    uniform: set[_Axis] = set()
    for op in block.ops:
        if isinstance(op, tile.Map):
            expr = _reading_firsts(op.expr, uniform)
            uniform |= {(op.result, n) for n, axis in enumerate(op.axes) if not nodes.mentions(expr, [axis])}
        elif isinstance(op, tile.Reduce):
            uniform |= {(op.result, n) for _, n in uniform.intersection(_axes(op.source))}
    return {axis for axis in uniform if _extent(axis) > 1}


def _reading_firsts(expr: Expr, uniform: set[_Axis]) -> Expr:
    def read(load: nodes.Load) -> Expr:
        return nodes.load(load.source, [0 if (load.source, n) in uniform else i for n, i in enumerate(load.indices)])

    return nodes.rewrite(expr, nodes.Load, read) if uniform else expr


class _Needs:
    """How many of the first positions along each axis of each value reach a store."""

    def __init__(self, block: Block, uniform: set[_Axis]) -> None:
        self.block, self.uniform = block, uniform
        self.lengths: dict[_Axis, int] = {}
        self.feeders: dict[_Axis, list[_Axis]] = defaultdict(list)  # what must be at least as long as each
        pending = [need for op in block.ops for need in self._follow(op)]
        while pending:
            axis, length = pending.pop()
            if (length := min(length, _extent(axis))) > self.lengths.get(axis, 1):
                self.lengths[axis] = length
                pending += [(feeder, length) for feeder in self.feeders[axis]]

    def shape(self, value: Buffer) -> list[int]:
        return [self.lengths.get(axis, 1) for axis in _axes(value)]

    def _follow(self, op: tile.TileOp) -> Iterator[tuple[_Axis, int]]:
        """Notes the ties between an op's axes, and gives the lengths that it needs whatever its result's are."""
        if isinstance(op, Transfer):
            places = window_axes(op)
            for axis in _axes(value_of(op)):
                if axis[1] not in places:
                    yield _whole(axis)
                elif isinstance(op, tile.Store):
                    yield axis, self._stored(op, places[axis[1]])
        elif isinstance(op, tile.Map):
            for load in tile.tile_loads(_reading_firsts(op.expr, self.uniform)):
                for axis, index in zip(_axes(load.source), load.indices, strict=True):
                    own = next((n for n, variable in enumerate(op.axes) if variable.same_as(index)), None)
                    if own is not None:
                        self.feeders[op.result, own].append(axis)
                    else:
                        yield _whole(axis) if (fixed := nodes.as_int(index)) is None else (axis, fixed + 1)
        elif isinstance(op, tile.Gemm):
            rows, depth_of_a = _axes(op.a)[-2:][:: -1 if op.transpose_a else 1]
            depth_of_b, columns = _axes(op.b)[-2:][:: -1 if op.transpose_b else 1]
            yield from map(_whole, (depth_of_a, depth_of_b))
            for total in (op.result, *op.operands[2:]):
                self._tie(_axes(total)[-2:], [rows, columns])
        elif isinstance(op, tile.Carry):
            self._tie(*([axis for axis in _axes(value) if _extent(axis) > 1] for value in (op.result, op.source)))
        elif isinstance(op, tile.Reduce | tile.Scan):
            yield _whole((op.source, op.dim))
            self._tie(_axes(op.result), _axes(op.source))

    def _tie(self, some: list[_Axis], others: list[_Axis]) -> None:
        for a, b in zip(some, others, strict=True):
            self.feeders[a].append(b)
            self.feeders[b].append(a)

    def _stored(self, op: tile.Store, place: int) -> int:
        """What is past the tensor's end is dropped."""
        part = op.window.region[place]
        size = nodes.cast(op.window.source.shape[place], nodes.dtype_of(part.min))
        room = indices.upper_bound(self.block.analyzer, size - part.min)
        return int(part.extent) if room is None else room


def _axes(value: Buffer) -> list[_Axis]:
    return [(value, axis) for axis in range(len(value.shape))]


def _extent(axis: _Axis) -> int:
    return nodes.static_shape(axis[0])[axis[1]]


def _whole(axis: _Axis) -> tuple[_Axis, int]:
    return axis, _extent(axis)
