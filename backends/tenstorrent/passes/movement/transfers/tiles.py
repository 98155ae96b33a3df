"""The pages of a tensor that a load or a store moves."""

from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Expr, Stmt

from ....ir.calls import dataflow, pieces
from ....ir.calls.pieces import FACE, Rectangle
from ....ir.calls.row import DeviceCall
from ....ir.formats import Format
from ....ir.moderate import MODERATE
from ....ir.tensors import TensorType
from ....ir.values import row_major, tile_counts
from .transfer import Transfer

_PLAIN = (Format.BFLOAT16, Format.FLOAT16, Format.FLOAT32, Format.INT32, Format.UINT32)


class Tiles(Transfer):
    """The tiles of one transfer: each one's page in the tensor, its address in L1, and how much of it is inside."""

    def __init__(
        self,
        op: tile.Load | tile.Store,
        view: TensorType,
        handle: nodes.Var,
        analyzer: Analyzer,
        side: int,
    ) -> None:
        super().__init__(op, view, handle, analyzer, side)
        counts = tile_counts(self.value)
        names = [*(f"batch{axis}" for axis in range(len(counts) - 2)), "row", "column"]
        self.loops = {nodes.var(name): count for name, count in zip(names, counts, strict=True)}
        for variable, count in self.loops.items():
            indices.bind(analyzer, variable, count)
        *batch, row, column = self.loops
        self.lane_tiles = (row, column)
        self.extents = [int(extent) for extent in nodes.extents_of(op.window)]
        self.shape = [1 if axis is None else self.extents[axis] for axis in view.layout.axes]
        self.sizes = [nodes.cast(size, "int32") for size in op.window.source.shape]
        self.starts = [nodes.cast(start, "int32") for start in nodes.starts_of(op.window)]
        self.corner = list(self.starts)  # the tile's first element
        outer = [axis for axis, extent in enumerate(self.extents) if extent > 1 and axis not in view.layout.axes]
        for axis, variable in zip(outer, (each for each in batch if self.loops[each] > 1), strict=True):
            self.corner[axis] += variable
        for tiled, variable in zip(view.layout.axes, self.lane_tiles, strict=True):
            if tiled is not None:
                self.corner[tiled] += variable * side

    def page(self) -> Expr:
        """Pages run over the untiled axes, then the chunks, then the tiles of a chunk."""
        position = [
            pair
            for axis, pair in enumerate(zip(self.corner, self.sizes, strict=True))
            if axis not in self.view.layout.axes
        ]
        tiles = []
        for axis, chunk, variable in zip(self.view.layout.axes, self.view.layout.chunks, self.lane_tiles, strict=True):
            if axis is not None and chunk:
                position.append((self.starts[axis] // chunk, tirx.ceildiv(self.sizes[axis], chunk)))
                tiles.append((variable, -(-chunk // self.side)))
            elif axis is not None:
                tiles.append((self.starts[axis] // self.side + variable, tirx.ceildiv(self.sizes[axis], self.side)))
        return self.analyzer.simplify(row_major([*position, *tiles]))

    def address(self) -> Expr:
        return self.pointer + self.analyzer.simplify(row_major(self.loops.items())) * self.page_bytes

    def inside(self, axes: Sequence[int] | None = None) -> Expr | None:
        axes = self.op.ragged_axes if axes is None else axes
        firsts = {axis: (self.starts if self.is_all_or_none(axis) else self.corner)[axis] for axis in axes}
        tests = [test for axis, first in firsts.items() for test in (first >= 0, first < self.sizes[axis])]
        return indices.all_of(self.analyzer.simplify(test) for test in tests if not self.analyzer.can_prove(test))

    def is_all_or_none(self, axis: int) -> bool:
        """Whether no edge of the tensor cuts the window along an axis, as none cuts a page of a cache."""
        ends = self.starts[axis], self.sizes[axis]
        return all(indices.is_multiple(self.analyzer, end, self.extents[axis]) for end in ends)

    def each(self, stmt: Stmt, condition: Expr | None = None) -> Stmt:
        if condition is not None and not nodes.mentions(condition, self.loops):
            return tirx.IfThenElse(condition, self.each(stmt), None, self.op.span)
        if condition is not None:
            stmt = tirx.IfThenElse(condition, stmt, None, self.op.span)
        for variable, count in reversed(self.loops.items()):
            own = nodes.var(variable.name) if count > 1 else nodes.const(0)
            stmt = nodes.substitute(stmt, {variable: own})
            stmt = nodes.loop(own, count, stmt, span=self.op.span) if count > 1 else stmt
        return stmt

    def position(self) -> list[Expr]:
        return list(self.loops)

    def reads(self, noc: Expr | None = None) -> Stmt:
        """Without a `noc`, a transfer takes the data mover's own."""
        return self._moves(dataflow.READ_PAGE, dataflow.READ_PAGE_ON, noc)

    @property
    def is_one_row(self) -> bool:
        return self.shape[0] == 1 and self.view.format in _PLAIN

    def reads_of_row(self, noc: Expr | None) -> Stmt:
        """Of only the first row of each tile."""
        row, named = (pieces.READ, []) if noc is None else (pieces.READ_ON, [noc])
        return self._corners(row, 1, self.side, *named)

    def _corners(self, row: DeviceCall, rows: int, columns: int, *noc: Expr) -> Stmt:
        """The rest of each tile is padding."""
        corner = Rectangle(self.page(), 0, 0, 0, 1, 0, 0, self.address(), 1, 0, 0, rows, columns, FACE, self.size)
        return self.each(row.stmt(self.handle, *corner, *noc, span=self.op.span), self.inside())

    def writes(self, noc: Expr | None = None) -> Stmt:
        rows, columns = self.shape
        if noc is None and 1 < rows <= FACE and columns == 1 and self.view.format in _PLAIN:
            return self._corners(pieces.WRITE, rows, FACE)
        return self._moves(dataflow.WRITE_PAGE, dataflow.WRITE_PAGE_ON, noc)

    def _moves(self, on_own: DeviceCall, on_named: DeviceCall, noc: Expr | None) -> Stmt:
        row, named = (on_own, []) if noc is None else (on_named, [noc])
        return self.each(row.stmt(self.page(), self.handle, self.address(), *named, span=self.op.span), self.inside())

    def edges(self) -> list[Stmt]:
        """Gives the safe value to what lies outside the tensor. Its own padding in DRAM holds anything."""
        assert isinstance(self.op, tile.Load)
        seen = [axis for axis in self.op.ragged_axes if axis not in self.op.unseen_axes]
        if not seen and not self.op.fills_padding:
            return []
        kept, needed, cut = [], [], [axis for axis in seen if not self.is_all_or_none(axis)]
        for axis, variable in zip(self.view.layout.axes, self.lane_tiles, strict=True):
            extent = 1 if axis is None else self.extents[axis]
            needed.append(self.side if self.op.fills_padding else min(extent, self.side))
            lanes = tirx.min(extent - variable * self.side, self.side) if self.op.fills_padding else needed[-1]
            if axis in cut:
                lanes = tirx.min(self.sizes[axis] - self.corner[axis], lanes)
            kept.append(self.analyzer.simplify(nodes.index(lanes)))
        if (inside := self.inside(seen)) is not None:
            kept[0] = tirx.Select(inside, kept[0], 0)
        fill, safe = dataflow.FILL_OUTSIDE[self.view.format], self.safe_value()
        fills = self.each(fill.stmt(self.address(), *kept, *needed, safe, span=self.op.span))
        if self.op.fills_padding or inside is None or cut:
            return [fills]
        return [tirx.IfThenElse(tirx.Not(inside), fills, None, self.op.span)]  # all of the block is inside, or none

    def tests(self) -> Stmt:
        """Has the writer test the sums of a guard, as far as they are seen."""
        lanes = [
            self.analyzer.simplify(tirx.min(self.sizes[axis] - self.corner[axis], self.side))
            for axis in self.view.layout.axes
            if axis is not None
        ]
        limit = nodes.const(MODERATE**2 / 2, "float32")  # the FPU's squares come out a little low
        return self.each(dataflow.TEST_SQUARES.stmt(self.address(), *lanes, limit, span=self.op.span), self.inside())
