"""Chooses how each tensor lies in DRAM, so that every load and store moves whole tiles.

A ttnn tensor has its last two axes tiled, and that layout is used wherever it serves. Otherwise other axes
are tiled, or an axis is cut into *chunks* the size of a block, each padded to whole tiles. A tensor that is
only read may have several such *views*. Each window is left naming its view, and the launch's type has the view's.

Needs the result of `scalarize_transfers`.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from tvm import tirx

from tilelang.ir import accesses, indices, nodes, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Analyzer, Buffer, Module, PrimFunc, Stmt

from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.tensors import Layout, TensorType, placement_of
from ...ir.types import LaunchType
from ..common.element_loops import as_scalar_code, with_ops_rewritten
from ..common.kinds import launch_pass

Transfer = tile.Load | tile.Store


@launch_pass
def scalarize_transfers(func: PrimFunc, mod: Module) -> PrimFunc:
    """Turns the loads and stores that no layout makes whole tiles into scalar code. Needs tile axes last."""
    chooser, transfers = _Chooser(indices.analyzer_for(func), Tensix.of(mod).tile), _transfers(func)
    written = accesses.written(func.body)
    layouts = {tensor: chooser.choose(moves) for tensor, moves in transfers.items() if tensor in written}

    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        if not isinstance(op, Transfer) or (tensor := op.window.source) not in transfers:
            return [op]
        if chooser.serves(layouts.get(tensor) or chooser.choose([op]), op):
            return [op]
        return as_scalar_code(op, f"a part of {tensor.name} that is not whole tiles")

    return with_ops_rewritten(func, expand)


@launch_pass
def choose_tensor_layouts(func: PrimFunc, mod: Module) -> PrimFunc:
    chooser, transfers = _Chooser(indices.analyzer_for(func), Tensix.of(mod).tile), _transfers(func)
    elements = nodes.find(func.body, (nodes.Load, tirx.BufferStore))
    by_element = {access.source if isinstance(access, nodes.Load) else access.buffer for access in elements}
    written = accesses.written(func.body)
    buffers: dict[tuple[Buffer, Layout], Buffer] = {}
    views, names = {}, {param.name for param in func.params}

    def view_of(tensor: Buffer, op: Transfer | None) -> Buffer:
        moves = transfers[tensor] if tensor in written else [op] if op else []
        layout = chooser.choose(moves) if moves else _layout_for_elements(tensor, func.body)
        if (tensor, layout) not in buffers:
            name, dtype = tensor.name, nodes.dtype_of(tensor)
            while name in views or (name != tensor.name and name in names):
                name += "_again"
            buffers[tensor, layout] = nodes.buffer(name, tensor.shape, dtype)
            views[name] = TensorType(
                tensor.name,
                dtype,
                Format.holding(dtype),
                layout,
                placement_of(tensor),
                is_read=tensor in by_element or any(isinstance(other, tile.Load) for other in transfers[tensor]),
                is_written=tensor in written,
                safe_value=float(safe_value(func, tensor).value),
            )
        return buffers[tensor, layout]

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, Transfer) and not tile.is_scratch(tensor := op.window.source):
            op = replace(op, window=nodes.substitute(op.window, {tensor: view_of(tensor, op)}))
        yield op

    body = tile.rewrite_ops(func.body, expand)
    body = nodes.substitute(body, {param: view_of(param, None) for param in func.params if param in by_element})
    return LaunchType.update(nodes.with_body(func, body), tensors=views)


def _transfers(func: PrimFunc) -> dict[Buffer, list[Transfer]]:
    transfers: dict[Buffer, list[Transfer]] = defaultdict(list)
    for op in tile.ops_in(func.body):
        if isinstance(op, Transfer) and not tile.is_scratch(op.window.source):
            transfers[op.window.source].append(op)
    return transfers


def _layout_for_elements(tensor: Buffer, body: Stmt) -> Layout:
    """Scalar code can use any layout. It copies a rectangle in the fewest pieces if both its axes are tiled."""
    for loop in reversed(nodes.find(body, tirx.For)):
        loops, inner = nodes.parallel_nest(loop)
        axes = [each.loop_var for each in loops if nodes.as_int(each.extent) != 1][-2:]
        for access in nodes.find(inner, (nodes.Load, tirx.BufferStore)) if len(axes) == 2 else []:
            if tensor.same_as(access.source if isinstance(access, nodes.Load) else access.buffer):
                rows, columns = ([n for n, at in enumerate(access.indices) if nodes.mentions(at, [a])] for a in axes)
                is_rectangle = indices.sweeps_rectangle(access.indices, axes)
                if is_rectangle and rows and columns == [len(tensor.shape) - 1]:
                    return Layout((rows[0], columns[0]))
    return Layout.native(len(tensor.shape))


def _lane_axes(op: Transfer) -> tuple[int | None, int | None]:
    """The axes of the tensor that the value's rows and columns run along."""
    *_, rows, columns = nodes.static_shape(op.result if isinstance(op, tile.Load) else op.source)
    long = [axis for axis, extent in enumerate(nodes.extents_of(op.window)) if int(extent) > 1]
    column = long.pop() if columns > 1 else None
    return (long.pop() if rows > 1 else None), column


@dataclass(frozen=True)
class _Chooser:
    analyzer: Analyzer
    side: int

    def choose(self, moves: list[Transfer]) -> Layout:
        """The first layout that serves the most."""
        own = (layout for op in moves if self.serves(layout := self.own_layout(op), op))
        best, most = Layout.native(len(moves[0].window.source.shape)), -1
        for layout in chain([best], own):
            if (served := sum(self.serves(layout, op) for op in moves)) > most:
                best, most = layout, served
            if most == len(moves):
                break
        return best

    def own_layout(self, op: Transfer) -> Layout:
        axes = _lane_axes(op)
        row, column = (
            0 if axis is None or self.is_aligned(op, axis, 0) else int(op.window.region[axis].extent) for axis in axes
        )
        return Layout(axes, (row, column))

    def serves(self, layout: Layout, op: Transfer) -> bool:
        for axis, chunk, needed in zip(layout.axes, layout.chunks, _lane_axes(op), strict=True):
            is_long = axis is not None and int(op.window.region[axis].extent) > 1
            if needed != (axis if is_long else None) or (axis is not None and not self.is_aligned(op, axis, chunk)):
                return False
        return True

    def is_aligned(self, op: Transfer, axis: int, chunk: int) -> bool:
        """Whether the window starts at a tile's edge, and a store also leaves nothing else in its last tile."""
        part, size = op.window.region[axis], op.window.source.shape[axis]
        extent = int(part.extent)
        if not indices.is_multiple(self.analyzer, part.min, chunk or self.side) or 0 < chunk < extent:
            return False
        if isinstance(op, tile.Load) or extent % self.side == 0 or extent == chunk:
            return True
        return bool(self.analyzer.can_prove(tirx.GE(part.min + extent, nodes.cast(size, nodes.dtype_of(part.min)))))
