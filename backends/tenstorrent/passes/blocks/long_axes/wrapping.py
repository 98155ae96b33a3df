"""Builds a block of a few rows in which each row wraps round, as a line of text does, so that the tiles are full.

With 8 rows, a tile has four *lines* of each: columns 0 to 31 in its first 8 rows, columns 32 to 63 in the next 8, and
so on. A longer row goes on in the next tile, along a batch axis. What has one element for each row is a column of 32,
with that element on every line. A reduction leaves it in every column too, so a map reads that without a broadcast.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import nodes, ops, tile
from tilelang.ir.nodes import Buffer, Expr, PrimFunc, Var
from tilelang.ir.scalar_ops import if_then_else

from ....ir.calls.wrapped_folds import FOLD_WRAPPED
from ....ir.formats import kind_of
from ....ir.tensors import IndexMap
from ....ir.types import LaunchType
from ...common.runs import Runs
from ...common.windows import Transfer, value_of, window_axes
from ...vectors.expr import on_tile
from ..block import Block
from ..sides import Side
from .streams import Run, flattened, runs_of

_WHOLE_IN_BFLOAT16 = 256


class CannotWrap(Exception):
    pass


def across_axis(value: Buffer, side: Side) -> int | None:
    """Along which a value's rows run, if they have more than one element."""
    axes = [n for n, extent in enumerate(nodes.static_shape(value)) if extent > 1 and n != side.axes.get(value)]
    if len(axes) > 1:
        raise CannotWrap
    return axes[0] if axes else None


class Wrapper:
    """For a block whose `side` has a few rows, of `width` elements."""

    def __init__(self, block: Block, side: Side, width: int, tile_side: int) -> None:
        self.block, self.side, self.width, self.tile = block, side, width, tile_side
        self.rows, self.lines = side.length, tile_side // side.length
        self.tiles = -(-width // (self.lines * tile_side))
        self.batch = (self.tiles,) * (self.tiles > 1)
        self.readers: dict[Buffer, list[tile.TileOp]] = defaultdict(list)
        for op in block.ops:
            for operand in dict.fromkeys(op.operands):
                self.readers[operand].append(op)
        runs = (part for part in flattened(runs_of(block.body)) if isinstance(part, Run))
        self.runs = {op: run for run in runs for op in run.ops}  # no state changes within one
        self.totals = {op.result for op in block.ops if isinstance(op, tile.Reduce)}
        self.new = {op.result: self._new_value(op) for op in block.ops if op.result is not None}
        self.terms: dict[Buffer, tile.Map] = {}  # that are computed within their reduction
        self.numbering: list[tile.Map] = []  # makes the number of each column, if anything needs it
        self.maps: dict[str, IndexMap] = {}
        self.place = [*(nodes.var("tile") for _ in self.batch), nodes.var("i"), nodes.var("j")]

    def to_func(self) -> PrimFunc:
        def allocated(stmt: tirx.AllocBuffer) -> tirx.AllocBuffer:
            return tirx.AllocBuffer(self.new.get(stmt.buffer, stmt.buffer), span=stmt.span)

        body = tile.rewrite_ops(nodes.rewrite(self.block.body, tirx.AllocBuffer, allocated), self._expand)
        body = nodes.seq([*tile.emit_all(*self.numbering), body])
        return LaunchType.update(replace(self.block, body=body).to_func(), index_maps=self.maps)

    def _is_wide(self, value: Buffer) -> bool:
        if (axis := across_axis(value, self.side)) is not None and nodes.static_shape(value)[axis] != self.width:
            raise CannotWrap
        return axis is not None

    def _new_value(self, op: tile.TileOp) -> Buffer:
        value: Buffer = op.result
        if self._is_wide(value):
            shape = (*self.batch, self.tile, self.tile)
        elif value not in self.side.axes:
            return value
        elif isinstance(op, tile.Map) and all(isinstance(reader, tile.Store) for reader in self.readers[value]):
            shape = (self.rows, 1)
        else:
            shape = (self.tile, self.tile if value in self.totals else 1)
        return nodes.qualified(value, nodes.qualifiers_of(value), shape)

    def _column(self, *index: Expr) -> Expr:
        """Where in its row the element at an index of a wide value is."""
        *batch, i, j = index
        return (sum(batch, nodes.const(0)) * self.lines + i // self.rows) * self.tile + j

    def _expand(self, op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Map):
            yield from self._map(op)
        elif isinstance(op, tile.Reduce):
            yield from self._reduction(op)
        elif isinstance(op, Transfer) and self._is_wide(value_of(op)):
            yield from self._wide_transfer(op)
        elif isinstance(op, tile.Load) and op.result in self.side.axes:
            rows = tile.new_value(op.result.name, [self.rows], nodes.dtype_of(op.result))
            yield replace(op, result=rows)
            yield tile.Map.of(self.new[op.result], lambda i, _: nodes.load(rows, [i % self.rows]), op.span)
        elif isinstance(op, tile.Store | tile.Carry) and op.source in self.side.axes:
            source = self.new[op.source]
            shape = (self.rows, 1) if op.result is None else nodes.static_shape(self.new[op.result])
            if tuple(nodes.static_shape(source)) != tuple(shape):
                column = tile.new_value(source.name, shape, nodes.dtype_of(source))
                yield tile.Map.of(column, lambda *index: nodes.load(source, index), op.span)
                source = column
            yield replace(op, source=source, result=self.new.get(op.result))
        elif isinstance(op, tile.Carry):
            yield replace(op, source=self.new[op.source], result=self.new[op.result])
        elif isinstance(op, Transfer):
            yield op
        else:
            raise CannotWrap

    def _map(self, op: tile.Map) -> Iterator[tile.Map]:
        own, result, is_wide = self.side.axes.get(op.result), self.new[op.result], self._is_wide(op.result)
        row, column = (None if n is None else op.axes[n] for n in (own, across_axis(op.result, self.side)))
        *_, i, j = place = self.place if is_wide else [self.place[-2], nodes.const(0)]

        def read(load: nodes.Load) -> Expr:
            if not tile.is_tile(load.source):
                return load
            if (axis := across_axis(load.source, self.side)) is not None:
                if column is None or not load.indices[axis].same_as(column):
                    raise CannotWrap
                return nodes.load(self.new[load.source], place)
            if load.source not in self.side.axes:
                return load
            return nodes.load(self.new[load.source], [i, j if load.source in self.totals else 0])

        expr = nodes.rewrite(op.expr, nodes.Load, read)
        if result.same_as(op.result):
            yield replace(op, expr=expr)
            return
        wrapped = {row: i % self.rows, column: self._column(*place) if is_wide else None}
        expr = nodes.substitute(
            self._with_positions_read(expr, op, column) if is_wide else expr,
            {axis: wrapped.get(axis, nodes.const(0)) for axis in op.axes},
        )
        new = self._over(result, expr, op)
        reduce_it = [isinstance(x, tile.Reduce) and self.runs[x] is self.runs[op] for x in self.readers[op.result]]
        if self.tiles == 1 and reduce_it == [True]:
            self.terms[op.result] = new
        else:
            yield new

    def _over(self, result: Buffer, expr: Expr, op: tile.TileOp) -> tile.Map:
        """The map of an expression of `place`."""
        place = self.place[-len(result.shape) :]
        return tile.Map.of(result, lambda *index: nodes.substitute(expr, dict(zip(place, index, strict=True))), op.span)

    def _with_positions_read(self, expr: Expr, op: tile.Map, column: Var | None) -> Expr:
        """A column's number takes a division now. So it is a value, which a block makes once."""

        def as_float(cast: tirx.Cast) -> Expr:
            if not (cast.value.same_as(column) and nodes.is_float(nodes.dtype_of(cast))):
                return cast
            return nodes.cast(self._columns(op), nodes.dtype_of(cast))

        return nodes.rewrite(expr, tirx.Cast, as_float)

    def _columns(self, op: tile.TileOp) -> Expr:
        if not self.numbering:
            is_short = self.tiles * self.lines * self.tile <= _WHOLE_IN_BFLOAT16
            shape = (*self.batch, self.tile, self.tile)
            value = tile.new_value("columns", shape, "bfloat16" if is_short else "float32")
            *batch, i, j = self.place
            # The SFPU masks an integer far more quickly than it rounds a float down.
            line = nodes.cast(i & -self.rows, "float32") * float(self.lines)
            first = nodes.cast(self._column(*batch, nodes.const(0), j), "float32")
            self.numbering.append(self._over(value, line + first, op))
        return nodes.load(self.numbering[0].result, self.place)

    def _reduction(self, op: tile.Reduce) -> Iterator[tile.TileOp]:
        if op.source not in self.side.axes or op.dim != across_axis(op.source, self.side):
            raise CannotWrap
        own = nodes.dtype_of(op.result)
        dtype = "float32" if nodes.is_float(own) else "uint32" if own == "uint32" else "int32"
        source = self.new[op.source]
        term = self.terms[op.source].at(self.place) if op.source in self.terms else nodes.load(source, self.place)
        if is_masked := self.width < self.tiles * self.lines * self.tile:
            inside = nodes.cast(self._columns(op), "float32") < float(self.width)
            term = if_then_else(inside, term, ops.REDUCTIONS[op.kind].identity_expr(nodes.dtype_of(term)))
        if self.tiles > 1:
            if is_masked:
                yield (masked := self._over(tile.like(source, name=f"{source.name}_masked"), term, op))
                source = masked.result
            total = tile.new_value(op.result.name, (1, self.tile, self.tile), dtype)
            yield replace(op, result=total, source=source, dim=0)
            term = nodes.load(total, [0, *self.place[1:]])
        call = FOLD_WRAPPED[op.kind, kind_of(dtype), self.rows]
        yield self._over(self.new[op.result], on_tile(call, nodes.cast(term, dtype)), op)

    def _wide_transfer(self, op: Transfer) -> Iterator[tile.TileOp]:
        """It is a window of a tensor that an index map defines. What all the rows share is loaded once for a line."""
        value, tensor, starts = value_of(op), op.window.source, nodes.starts_of(op.window)
        places, own = window_axes(op), self.side.axes.get(value)
        across = across_axis(value, self.side)
        assert across is not None
        if not places or any(nodes.dtype_of(start) != "int32" or nodes.find(start, nodes.Load) for start in starts):
            raise CannotWrap
        new = self.new[value]
        if own is None:
            new = tile.new_value(value.name, (*self.batch, self.lines, self.tile), nodes.dtype_of(value))
        *batch, i, j = place = [nodes.var(each.name) for each in self.place]
        column = self._column(*batch, i * self.rows if own is None else i, j)
        corner = [nodes.var("start") for _ in starts]
        index = list(corner)
        index[places[across]] += column
        if own is not None:
            index[places[own]] += i % self.rows
        overhangs = isinstance(op, tile.Store) and self.width < self.tiles * self.lines * self.tile
        name = f"{tensor.name}_wrapped"
        while name in self.maps or name in {param.name for param in self.block.func.params}:
            name += "_again"
        # Starts that are constants stay in sight, as they show which tests can fail.
        fixed = {each: start for each, start in zip(corner, starts, strict=True) if nodes.as_int(start) is not None}
        index = [nodes.Analyzer().simplify(each) for each in nodes.substitute(index, fixed)]
        found = IndexMap(tensor.name, (*corner, *place), tuple(index), (column - self.width,) * overhangs)
        shape = nodes.static_shape(new)
        defined = nodes.buffer(name, [*tensor.shape, *shape], nodes.dtype_of(tensor))
        window = nodes.region(defined, [*starts, *[0] * len(shape)], [*[1] * len(starts), *shape])
        changes = {"result" if isinstance(op, tile.Load) else "source": new}
        moved = replace(op, window=window, ragged_axes=(), **changes)
        last = len(tensor.shape) - 1
        runs = Runs.of(moved, (len(defined.shape) - 2, len(defined.shape) - 1), last, (found, tensor))
        if runs is None or not runs.starts_at_face(last, self.block.analyzer):
            raise CannotWrap
        self.maps[name] = found
        yield moved
        if own is None:
            *batch, i, j = self.place
            yield self._over(self.new[value], nodes.load(new, [*batch, i // self.rows, j]), op)
