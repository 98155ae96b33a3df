"""Chooses how each tensor lies in DRAM, so that every load and store moves whole tiles.

A ttnn tensor has its last two axes tiled, and that layout is used wherever it serves. Otherwise other axes
are tiled, or an axis is cut into *chunks* the size of a block, each padded to whole tiles. A tensor that is
only read may have several such *views*. Each window is left naming its view, and `VIEWS` describes them.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Analyzer, Buffer, Module, PrimFunc

from ..formats import STORAGE
from .tensix import Tensix

VIEWS = "tt.views"  # function attribute: view name -> its tensor, layout, storage and use

Transfer = tile.Load | tile.Store


@dataclass(frozen=True)
class _Layout:
    """For the tile's rows and then its columns: the tensor's axis, if any, and its chunk, or 0 for none."""

    axes: tuple[int | None, int | None]
    chunks: tuple[int, int] = (0, 0)


@nodes.function_pass
def choose_tensor_layouts(func: PrimFunc, mod: Module) -> PrimFunc:
    chooser = _Chooser(indices.analyzer_for(func), Tensix.of(mod).tile)
    transfers: dict[Buffer, list[Transfer]] = defaultdict(list)
    for op in tile.ops_in(func.body):
        if isinstance(op, Transfer):
            transfers[op.window.source].append(op)
    buffers: dict[tuple[Buffer, _Layout], Buffer] = {}
    views, names = {}, {param.name for param in func.params}

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, Transfer):
            tensor, ops = op.window.source, transfers[op.window.source]
            writes = any(isinstance(other, tile.Store) for other in ops)
            layout = chooser.choose(ops if writes else [op])
            if (tensor, layout) not in buffers:
                name = tensor.name
                while name in views or (name != tensor.name and name in names):
                    name += "_again"
                buffers[tensor, layout] = nodes.buffer(name, tensor.shape, nodes.dtype_of(tensor))
                views[name] = {
                    "tensor": tensor.name,
                    **asdict(layout),
                    "storage": STORAGE[nodes.dtype_of(tensor)],
                    "reads": any(isinstance(other, tile.Load) for other in ops),
                    "writes": writes,
                    "safe_value": float(safe_value(func, tensor).value),
                }
            op = replace(op, window=nodes.substitute(op.window, {tensor: buffers[tensor, layout]}))
        yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand)).with_attr(VIEWS, views)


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

    def choose(self, ops: list[Transfer]) -> _Layout:
        tensor = ops[0].window.source
        rank = len(tensor.shape)
        native = _Layout((rank - 2 if rank > 1 else None, rank - 1 if rank else None))
        for layout in (native, *map(self.own_layout, ops)):
            if all(self.serves(layout, op) for op in ops):
                return layout
        for op in ops:
            if not self.serves(self.own_layout(op), op):
                starts = ", ".join(map(str, nodes.starts_of(op.window)))
                raise CompileError(
                    f"Tenstorrent moves whole tiles, and cannot start this part of {tensor.name} at [{starts}]",
                    op.span,
                    f"start each axis at a multiple of {self.side}, or at a multiple of the part's own length",
                )
        raise CompileError(
            f"this launch writes {tensor.name}, and no one way of tiling it suits all the parts that it moves",
            next(op for op in ops if not self.serves(self.own_layout(ops[0]), op)).span,
            f"move parts of one shape, or parts that are whole {self.side}x{self.side} tiles",
        )

    def own_layout(self, op: Transfer) -> _Layout:
        axes = _lane_axes(op)
        row, column = (
            0 if axis is None or self.is_aligned(op, axis, 0) else int(op.window.region[axis].extent) for axis in axes
        )
        return _Layout(axes, (row, column))

    def serves(self, layout: _Layout, op: Transfer) -> bool:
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
