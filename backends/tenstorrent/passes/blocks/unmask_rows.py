"""Drops the part of a mask that only hides rows which are never stored, such as the queries past a sequence's end.

Such a row then holds what any other would, so its maximum is no mask's constant. Needs tile IR with index maps, and
leaves blocks that store the same.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Var
from tilelang.ir.scalar_ops import as_choice
from tilelang.transform.remove_dead_ops import without_dead_ops
from tilelang.transform.wrap_integers import unwrapped

from ...ir.types import LaunchType
from ..common.kinds import launch_pass
from ..common.windows import window_axes
from ..launches.simplify_masks import is_of_indices, with_choices_made
from .block import Block
from .sides import free_axes


@launch_pass
def unmask_rows(func: PrimFunc, _mod: Module) -> PrimFunc:
    if not any(map(_is_masked, tile.ops_in(func.body))) or (block := Block.of(func)) is None:
        return func
    sides, is_changed = [_StoredRows(block, axes) for axes in free_axes(block.ops)], False

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        nonlocal is_changed
        for side in sides:
            if isinstance(op, tile.Map) and not (expr := side.unmasked(op)).same_as(op.expr):
                op, is_changed = replace(op, expr=expr), True
        yield op

    body = tile.rewrite_ops(block.body, expand)
    return without_dead_ops(replace(block, body=body).to_func()) if is_changed else func


def _is_masked(op: tile.TileOp) -> bool:
    choices = map(as_choice, nodes.find(op.expr, (nodes.Call, tirx.Select))) if isinstance(op, tile.Map) else ()
    return any(choice and is_of_indices(choice[0]) for choice in choices)


class _StoredRows:
    """`axes` has the axis of each value along which no op mixes its rows. A store of any other value sees none."""

    def __init__(self, block: Block, axes: Mapping[Buffer, int]) -> None:
        self.block, self.axes, self.row = block, axes, nodes.var("row")
        loops = nodes.find(block.body, (tirx.For, tirx.While))
        # These may have changed between a mask and a store.
        self.changing = [each.loop_var for each in nodes.find(loops, tirx.For)]
        self.changing += [each.var for each in nodes.find(loops, tirx.Bind)]
        self.stores = [list(self._bounds(op)) for op in block.ops if isinstance(op, tile.Store) and op.source in axes]

    def _bounds(self, op: tile.Store) -> Iterator[Expr]:
        """Indices that are all negative for a row that is stored."""
        place, tensor = window_axes(op).get(self.axes[op.source]), op.window.source
        position = list(nodes.starts_of(op.window))
        if place is None or any(nodes.dtype_of(each) != "int32" for each in (position[place], tensor.shape[place])):
            return
        spread = [nodes.var("other") if int(each) > 1 else 0 for each in nodes.extents_of(op.window)]
        position = [start + (self.row if n == place else spread[n]) for n, start in enumerate(position)]
        yield position[place] - tensor.shape[place]
        if index_map := LaunchType.of(self.block.func).index_maps.get(tensor.name):
            yield from index_map.at(position)[1]

    def unmasked(self, op: tile.Map) -> Expr:
        if op.result not in self.axes or not self.stores:
            return op.expr
        return with_choices_made(op.expr, lambda test: self._outcome(test, op.axes[self.axes[op.result]]))

    def _outcome(self, test: Expr, row: Var) -> bool | None:
        """That of every stored row, if it is the same."""
        test = nodes.substitute(test, {row: self.row})
        if not nodes.mentions(test, [self.row]) or nodes.mentions(test, self.changing):
            return None
        if (excess := indices.excess_of(unwrapped(test))) is None:
            return None
        return True if self._is_negative(excess) else False if self._is_negative(-1 - excess) else None

    def _is_negative(self, excess: Expr) -> bool:
        def implies(bound: Expr) -> bool:
            margin = nodes.as_int(nodes.Analyzer().simplify(unwrapped(bound) - excess))
            return margin is not None and margin >= 0

        return all(any(map(implies, bounds)) for bounds in self.stores)
