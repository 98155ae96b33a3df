"""Stacks blocks that work on one row each, so that their rows fill a tile.

Such a block's values have at most one long axis, and would each take a tile for every 32 elements. Here they gain an
axis of rows, which is one of the last two of each tensor that they store. It may be any other if the rows then share a
gemm, as the heads of a group do when each has one query. Needs tile IR, and leaves fewer blocks.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.tensix import Tensix, option
from ..common.block_axes import BlockAxis
from ..common.kinds import launch_pass
from ..common.windows import Transfer, value_of
from .block import Block, Places
from .row_scalars import with_scalars_loaded


@launch_pass
def stack_rows(func: PrimFunc, mod: Module) -> PrimFunc:
    block = Block.of(func) if option(mod, "resize_blocks") else None
    original, side = block, Tensix.of(mod).tile
    while block and (stack := next(_stacks(block, side), None)):
        block = stack.block_of_rows()
    return func if block is None or block is original else block.to_func()


def _stacks(block: Block, side: int) -> Iterator["_Stack"]:
    for axis in block.axes:
        if stack := _Stack.of(with_scalars_loaded(block, axis.var), axis, side):
            yield stack


def stacks_into_tiles(block: Block, axis: BlockAxis, side: int) -> bool:
    """Whether the blocks along an axis can be stacked, and a layout then has each stack at the top of its tiles."""
    if (stack := _Stack.of(block, axis, side)) is None:
        return False
    firsts = (nodes.substitute(op.window.region[place].min, {axis.var: 0}) for op, place in stack.places.items())
    return all(indices.is_multiple(block.analyzer, first, stack.count) for first in firsts)


class _Stack:
    """The values that differ from row to row are `varying`. Their new axis is their first, or else their last."""

    def __init__(self, block: Block, axis: BlockAxis, places: Places, count: int) -> None:
        self.block, self.axis, self.places, self.count = block, axis, places, count
        self.varying = _varying(block, axis, places)
        self.is_first = not any(_is_long(op, before=place) for op, place in places.items())
        # A value's own axis of extent 1 serves, as a gemm's operands must stay matrices.
        self.lacks_axis: dict[Buffer, bool] = {}
        for op in block.ops:
            if op.result in self.varying:
                shape = nodes.static_shape(op.result)
                if isinstance(op, tile.Reduce | tile.Scan):
                    self.lacks_axis[op.result] = self.lacks_axis[op.source]
                else:
                    self.lacks_axis[op.result] = len(shape) < 2 or shape[0 if self.is_first else -1] > 1

    @staticmethod
    def of(block: Block, axis: BlockAxis, side: int) -> "_Stack | None":
        places = {
            op: place
            for op in block.transfers
            for place, part in enumerate(op.window.region)
            if nodes.mentions(part.min, [axis.var]) and int(part.extent) == 1
        }
        if not (block.steps_only(axis.var, places, 1) and block.may_be_cut(places)):
            return None
        blocks = nodes.as_int(axis.extent)
        count = side if blocks is None else min(side, blocks)
        if not block.ends_with_tensors(places, axis, 1):
            count = max(n for n in range(1, count + 1) if (blocks or 1) % n == 0) if blocks != 0 else 0
        if count < 2:
            return None
        stack = _Stack(block, axis, places, count)
        is_tiled = all(at >= len(op.window.region) - 2 for op, at in places.items() if isinstance(op, tile.Store))
        shares_gemm = any(isinstance(op, tile.Gemm) and op.result in stack.varying for op in block.ops)
        return stack if (is_tiled or shares_gemm) and all(map(stack.allows, block.ops)) else None

    def allows(self, op: tile.TileOp) -> bool:
        value = value_of(op) if isinstance(op, Transfer) else op.result
        if value is None or value not in self.varying:
            return not isinstance(op, tile.Store)
        if sum(extent > 1 for extent in nodes.static_shape(value)) > 1:
            return False
        if isinstance(op, Transfer):
            return op in self.places and (self.is_first or not _is_long(op, after=self.places[op]))
        if isinstance(op, tile.Map):
            return not any(nodes.mentions(load.indices, [self.axis.var]) for load in tile.tile_loads(op.expr))
        if isinstance(op, tile.Gemm):
            own, shared = (op.a, op.b) if self.is_first else (op.b, op.a)
            is_turned = op.transpose_a if self.is_first else op.transpose_b
            matrices = [own, op.result, *op.operands[2:]]
            return shared not in self.varying and not is_turned and all(map(self.is_one_row, matrices))
        if isinstance(op, tile.Reduce | tile.Scan):
            return self.lacks_axis[op.source] or op.dim != (0 if self.is_first else len(op.source.shape) - 1)
        return True

    def is_one_row(self, matrix: Buffer) -> bool:
        return matrix in self.varying and not self.lacks_axis[matrix] and len(matrix.shape) == 2

    def with_row(self, value: Buffer, own: list[Any], row: Any) -> list[Any]:
        """A shape or an index of `value`, with an entry for the new axis."""
        if self.lacks_axis[value]:
            return [row, *own] if self.is_first else [*own, row]
        return [row, *own[1:]] if self.is_first else [*own[:-1], row]

    def block_of_rows(self) -> Block:
        axis = BlockAxis(nodes.var(self.axis.var.name), tirx.ceildiv(self.axis.extent, self.count))
        new = {
            value: nodes.qualified(
                value, nodes.qualifiers_of(value), self.with_row(value, list(value.shape), self.count)
            )
            for value in self.varying
        }

        def stacked(op: tile.TileOp) -> tile.TileOp:
            if isinstance(op, Transfer) and op in self.places:
                starts = nodes.substitute(nodes.starts_of(op.window), {self.axis.var: axis.var * self.count})
                extents = nodes.extents_of(op.window)
                extents[self.places[op]] = self.count
                return replace(op, window=nodes.region(op.window.source, starts, extents))
            if op.result not in self.varying:
                return op
            if isinstance(op, tile.Map):
                row = nodes.var("row")

                def read(load: nodes.Load) -> nodes.Load:
                    if load.source not in new:
                        return load
                    return nodes.load(new[load.source], self.with_row(load.source, list(load.indices), row))

                axes = self.with_row(op.result, list(op.axes), row)
                values = {self.axis.var: axis.var * self.count + row} | dict.fromkeys(set(op.axes) - set(axes), 0)
                return replace(
                    op, axes=tuple(axes), expr=nodes.substitute(nodes.rewrite(op.expr, nodes.Load, read), values)
                )
            if isinstance(op, tile.Reduce | tile.Scan) and self.is_first and self.lacks_axis[op.source]:
                return replace(op, dim=op.dim + 1)
            return op

        return self.block.rebuilt([axis if each is self.axis else each for each in self.block.axes], new, stacked)


def _is_long(op: Transfer, before: int | None = None, after: int = -1) -> bool:
    return any(int(extent) > 1 for extent in nodes.extents_of(op.window)[after + 1 : before])


def _varying(block: Block, axis: BlockAxis, places: Places) -> set[Buffer]:
    """What is stored, carried or summed into takes the new axis too, even where it is the same in every row."""
    varying = {value_of(op) for op in places}
    varying |= {op.result for op in block.ops if isinstance(op, tile.Map) and nodes.mentions(op.expr, [axis.var])}
    known = 0
    while known < len(varying):
        known = len(varying)
        for op in block.ops:
            if op.result is not None and not varying.isdisjoint(op.operands):
                varying.add(op.result)
            if op.result in varying and not isinstance(op, tile.Map):
                varying.update(op.operands[2:] if isinstance(op, tile.Gemm) else op.operands)
    return varying
