"""Whether a window is whole tiles of its tensor."""

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer

from ...ir.tensors import Layout
from .windows import Transfer


def is_whole_tiles(
    op: Transfer, lanes: tuple[int | None, int | None], layout: Layout, analyzer: Analyzer, side: int
) -> bool:
    """`lanes` are the window's axes along the value's rows and columns."""
    for axis, chunk, needed in zip(layout.axes, layout.chunks, lanes, strict=True):
        is_long = axis is not None and int(op.window.region[axis].extent) > 1
        if needed != (axis if is_long else None):
            return False
        if axis is not None and not is_aligned(op, axis, chunk, analyzer, side):
            return False
    return not layout.is_row_major


def is_aligned(op: Transfer, axis: int, chunk: int, analyzer: Analyzer, side: int) -> bool:
    """Whether the window starts at a tile's edge, and a store also leaves nothing else in its last tile."""
    part, size = op.window.region[axis], op.window.source.shape[axis]
    extent = int(part.extent)
    if not indices.is_multiple(analyzer, part.min, chunk or side) or 0 < chunk < extent:
        return False
    if isinstance(op, tile.Load) or extent % side == 0 or extent == chunk:
        return True
    return bool(analyzer.can_prove(tirx.GE(part.min + extent, nodes.cast(size, nodes.dtype_of(part.min)))))
