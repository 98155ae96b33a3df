"""Finds the sides of a block that may have another length, and builds the block at that length.

Ops tie axes of their values together: a map's index runs along its operands, and a gemm's rows are those of its A. A
*side* is a set of axes that are tied so, where no op mixes the elements along it. Each position along a side is then
work of its own, which any block can do. If a block axis steps along the side, and does nothing else, neighbouring
blocks can merge. It may also set a trip count, if further trips would be wholly masked. Otherwise the side can still
be split. A gemm may sum along a side whose blocks then only merge: `partial_sums.py` says where.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Stmt, Var

from ...ir.types import LaunchType
from ..common.block_axes import BlockAxis
from ..common.windows import Transfer, by_position, value_of, window_axes
from .block import Block
from .partial_sums import atomic_ends
from .rescaling import RescalingLoop

_Axis = tuple[Buffer, int]


@dataclass(frozen=True, eq=False)
class Side:
    """`axes` has the axis of each value that lies along it. All the blocks together cover `length * blocks` positions.

    If it `ends_with_tensors`, nothing is stored past those positions, so a last block may hang over them.
    If gemms run along it, the `sums` are the atomic stores that they reach.
    """

    axes: Mapping[Buffer, int]
    length: int
    block_axis: BlockAxis
    ends_with_tensors: bool
    sums: Sequence[tile.Store] = ()

    @property
    def blocks(self) -> Expr:
        return self.block_axis.extent

    def allows(self, length: int) -> bool:
        blocks = nodes.as_int(self.blocks) or 1
        if self.sums:
            return length % self.length == 0 == self.length * blocks % length
        return self.ends_with_tensors or self.length * blocks % length == 0

    def blocks_at(self, length: int) -> Expr:
        return Analyzer().simplify(tirx.ceildiv(self.blocks * self.length, length))


def find_sides(block: Block, loops: Sequence[RescalingLoop] = (), may_sum: bool = False) -> list[Side]:
    if LaunchType.of(block.func).parts:
        return []  # its cores are already in use, and in their places
    sides = []
    elastic = {
        each: [loop.loop.loop_var for loop in loops if each.var in block.steering and loop.may_lengthen_with(each.var)]
        for each in block.axes
    }
    for axes in _Ties(block.ops, may_sum).free_sets():
        places = {op: window_axes(op)[axes[value_of(op)]] for op in block.transfers if value_of(op) in axes}
        sums = [op for op in block.ops if isinstance(op, tile.Gemm) and _depth_of_a(op) in set(axes.items())]
        ends = atomic_ends(block.ops, sums, axes) if sums else []
        if ends is None or (sums and not ends) or not block.may_be_cut(places, ends):
            continue
        value, axis = next(iter(axes.items()))
        length = nodes.static_shape(value)[axis]
        stepping = (
            each
            for each in block.axes
            if block.steps_only(each.var, places, length, elastic[each])
            and all(_is_by_position(op, axes, each.var, length) for op in block.ops if isinstance(op, tile.Map))
        )
        block_axis = next(stepping, BlockAxis(nodes.var("piece"), nodes.const(1)))
        if not sums or block_axis in block.axes:
            sides.append(Side(axes, length, block_axis, block.ends_with_tensors(places, block_axis, length), ends))
    return sides


def free_axes(ops: list[tile.TileOp]) -> Iterator[dict[Buffer, int]]:
    """Each set of tied axes along which no op mixes the elements."""
    return _Ties(ops).free_sets()


class _Ties:
    """Axes of extent 1 are left out."""

    def __init__(self, ops: list[tile.TileOp], may_sum: bool = False) -> None:
        self.may_sum = may_sum and any(isinstance(op, tile.Store) and op.combine == "sum" for op in ops)
        self.neighbours: dict[_Axis, list[_Axis]] = defaultdict(list)
        self.mixed: set[_Axis] = set()
        for op in ops:
            self._follow(op)

    def free_sets(self) -> Iterator[dict[Buffer, int]]:
        seen: set[_Axis] = set()
        for first in list(self.neighbours):
            members, pending = [], [first]
            while pending:
                if (axis := pending.pop()) not in seen:
                    seen.add(axis)
                    members.append(axis)
                    pending += self.neighbours[axis]
            if members and self.mixed.isdisjoint(members) and len(dict(members)) == len(members):
                yield dict(members)

    def _tie(self, a: _Axis, b: _Axis) -> None:
        extents = {nodes.static_shape(value)[axis] for value, axis in (a, b)}
        if len(extents) > 1:
            self.mixed |= {a, b}
        elif extents != {1}:
            self.neighbours[a].append(b)
            self.neighbours[b].append(a)

    def _follow(self, op: tile.TileOp) -> None:
        if isinstance(op, Transfer):
            value = value_of(op)
            for axis in _long_axes(value):
                self._tie((value, axis), (value, axis))
                if axis not in window_axes(op):
                    self.mixed.add((value, axis))
        elif isinstance(op, tile.Map):
            self._map(op)
        elif isinstance(op, tile.Gemm):
            self._gemm(op)
        elif isinstance(op, tile.Carry):
            for own, theirs in zip(_long_axes(op.result), _long_axes(op.source), strict=True):
                self._tie((op.result, own), (op.source, theirs))
        elif isinstance(op, tile.Reduce | tile.Scan):
            self.mixed |= {(op.source, op.dim), (op.result, op.dim)}
            for axis in _long_axes(op.result):
                self._tie((op.result, axis), (op.source, axis))

    def _map(self, op: tile.Map) -> None:
        for load in tile.tile_loads(op.expr):
            for axis, index in enumerate(load.indices):
                used = [n for n, variable in enumerate(op.axes) if nodes.mentions(index, [variable])]
                if used and index.same_as(op.axes[used[0]]):
                    self._tie((op.result, used[0]), (load.source, axis))
                else:
                    self.mixed |= {(load.source, axis), *((op.result, n) for n in used)}

    def _gemm(self, op: tile.Gemm) -> None:
        def last_two(value: Buffer, transposed: bool = False) -> list[_Axis]:
            return [(value, len(value.shape) - n) for n in ((1, 2) if transposed else (2, 1))]

        (rows, depth_of_a), (depth_of_b, columns) = last_two(op.a, op.transpose_a), last_two(op.b, op.transpose_b)
        if self.may_sum:
            self._tie(depth_of_a, depth_of_b)
        else:
            self.mixed |= {depth_of_a, depth_of_b}
        for total in (op.result, *op.operands[2:]):
            for own, theirs in zip(last_two(total), (rows, columns), strict=True):
                self._tie(own, theirs)


def _depth_of_a(op: tile.Gemm) -> _Axis:
    return op.a, len(op.a.shape) - (2 if op.transpose_a else 1)


def _long_axes(value: Buffer) -> list[int]:
    return [axis for axis, extent in enumerate(nodes.static_shape(value)) if extent > 1]


def _is_by_position(op: tile.Map, axes: Mapping[Buffer, int], variable: Var, length: int) -> bool:
    """Whether a map uses a block index, and its own along the side, only as the position `variable * length + own`."""
    if op.result not in axes:
        return not nodes.mentions(op.expr, [variable])
    axis, expr = op.axes[axes[op.result]], _reading_at(op.expr, axes, nodes.var("inside"))
    return not nodes.mentions(by_position(expr, variable, axis, length), [variable, axis])


def _reading_at(expr: Expr, axes: Mapping[Buffer, int], index: Expr) -> Expr:
    """`expr`, with `index` for its reads along the side."""

    def read(load: nodes.Load) -> Expr:
        if load.source not in axes:
            return load
        position = list(load.indices)
        position[axes[load.source]] = index
        return nodes.load(load.source, position)

    return nodes.rewrite(expr, nodes.Load, read)


def resized(block: Block, lengths: Mapping[Side, int]) -> Block:
    """The block whose sides have these lengths."""
    new: dict[Buffer, Buffer] = {}
    for side, length in lengths.items():
        for value, axis in side.axes.items():
            shape = list(nodes.static_shape(new.get(value, value)))
            shape[axis] = length
            new[value] = nodes.qualified(value, nodes.qualifiers_of(value), shape)
    block_axes = {
        side: BlockAxis(nodes.var(side.block_axis.var.name), side.blocks_at(length)) for side, length in lengths.items()
    }
    firsts = {side: block_axes[side].var * length for side, length in lengths.items()}
    at_origin = {side.block_axis.var: 0 for side in lengths}

    def moved(op: Transfer) -> Transfer:
        starts, extents = list(nodes.substitute(nodes.starts_of(op.window), at_origin)), nodes.extents_of(op.window)
        for side, length in lengths.items():
            if (axis := side.axes.get(value_of(op))) is not None:
                place = window_axes(op)[axis]
                first = nodes.cast(firsts[side], nodes.dtype_of(starts[place]))
                starts[place], extents[place] = Analyzer().simplify(first + starts[place]), length
        return replace(op, window=nodes.region(op.window.source, starts, extents))

    def stretched(op: tile.Map) -> tile.Map:
        expr = op.expr
        for side in lengths:
            if op.result in side.axes:
                axis, inside = op.axes[side.axes[op.result]], nodes.var("inside")
                expr = _reading_at(expr, side.axes, inside)
                expr = nodes.substitute(nodes.substitute(expr, {axis: firsts[side] + axis}), {inside: axis})
        return replace(op, expr=nodes.substitute(expr, at_origin))

    def changed(op: tile.TileOp) -> tile.TileOp:
        return moved(op) if isinstance(op, Transfer) else stretched(op) if isinstance(op, tile.Map) else op

    def lengthened(loop: Stmt) -> Stmt:
        if not nodes.mentions(loop.extent, lasts):
            return loop
        extent = Analyzer().simplify(nodes.substitute(nodes.substitute(loop.extent, lasts), lone))
        return tirx.For(loop.loop_var, loop.min, extent, loop.kind, loop.body, None, loop.annotations, None, loop.span)

    lasts = {side.block_axis.var: (firsts[side] + (length - 1)) // side.length for side, length in lengths.items()}
    lone = {axis.var: 0 for axis in block_axes.values() if nodes.as_int(axis.extent) == 1}
    if not block.steering.isdisjoint(lasts):
        block = replace(block, body=nodes.rewrite(block.body, tirx.For, lengthened))
    replaced = {side.block_axis: block_axis for side, block_axis in block_axes.items()}
    pieces = [block_axis for side, block_axis in block_axes.items() if side.block_axis not in block.axes]
    return block.rebuilt([*pieces, *(replaced.get(each, each) for each in block.axes)], new, changed)
