"""Chooses how each tensor lies in DRAM, so that the data movers can copy what is loaded and stored.

A ttnn tensor has its last two axes tiled, and that layout is used wherever it serves: for whole tiles, or for runs of
rows that start anywhere. Otherwise other axes are tiled, or the axes are cut into *chunks* the size of a block, each
padded to whole tiles. A tensor that is only read may have several such *views*. Each window is left naming its view,
and the launch's type has the view's.

The form for a call on ttnn tensors keeps each in the layout that it has, unless rearranging it is quicker.

Needs the result of `scalarize_transfers`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from itertools import chain

from tvm import tirx

from tilelang.ir import accesses, indices, nodes, tile
from tilelang.ir.launch import launches, safe_value
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.tensors import IndexMap, Layout, Placement, TensorType, placement_of
from ...ir.types import LaunchType, ProgramType
from ..common.block_axes import estimate
from ..common.element_loops import as_scalar_code, with_ops_rewritten
from ..common.kinds import launch_pass
from ..common.runs import Runs, mapping_of
from ..common.sites import find_sites
from ..common.weights import compressed_tensors
from ..common.whole_tiles import is_aligned, is_whole_tiles

Transfer = tile.Load | tile.Store
# How often a tensor may be gone through a row at a time, before it is quicker to rearrange it. A quick copy moves rows
# too, in a launch of its own, and a slow one moves elements: timing/moves.py has their costs.
_PASSES_FOR_A_QUICK_COPY, _PASSES_FOR_A_SLOW_COPY = 2, 8


@launch_pass
def scalarize_transfers(func: PrimFunc, mod: Module) -> PrimFunc:
    """Turns the loads and stores that the NoC can make in no layout into scalar code. Needs tile axes last."""
    chooser, transfers = _Chooser(func, mod), _transfers(func)
    layouts = {tensor: chooser.choose(moves) for tensor, moves in transfers.items() if tensor in chooser.written}

    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        if not isinstance(op, Transfer) or (tensor := op.window.source) not in transfers:
            return [op]
        if chooser.way(layouts.get(tensor) or chooser.choose([op]), op) is not _Way.ELEMENTS:
            return [op]
        ops = as_scalar_code(op, f"a part of {chooser.parameter(op).name} that is not whole tiles")
        mapped = mapping_of(func, tensor)
        return [_through_map(each, tensor, *mapped) for each in ops] if mapped else ops

    return with_ops_rewritten(func, expand)


@launch_pass
def choose_tensor_layouts(func: PrimFunc, mod: Module) -> PrimFunc:
    chooser, transfers = _Chooser(func, mod), _transfers(func)
    by_element, written = chooser.by_element, chooser.written
    buffers: dict[tuple[Buffer, Layout], Buffer] = {}
    views, names = {}, {param.name for param in func.params}

    def view_of(tensor: Buffer, op: Transfer | None) -> Buffer:
        moves = transfers[tensor] if tensor in written else [op] if op else []
        layout = chooser.choose(moves) if moves else chooser.choose_for_elements(tensor)
        if (tensor, layout) not in buffers:
            name, dtype = tensor.name, nodes.dtype_of(tensor)
            while name in views or (name != tensor.name and name in names):
                name += "_again"
            buffers[tensor, layout] = nodes.buffer(name, tensor.shape, dtype)
            maps = LaunchType.of(func).index_maps
            if found := maps.get(tensor.name):
                found = maps.get(found.tensor, found)
            views[name] = TensorType(
                found.tensor if found else tensor.name,
                dtype,
                Format.holding(dtype),
                layout,
                placement_of(tensor),
                is_read=tensor in by_element or any(isinstance(other, tile.Load) for other in transfers[tensor]),
                is_written=tensor in written,
                safe_value=float(safe_value(func, tensor).value),
                gather=found if found and found.shape else None,
            )
        if op and chooser.way(layout, op) is not _Way.TILES:
            name = buffers[tensor, layout].name
            views[name] = replace(views[name], moves_pieces=True)
        return buffers[tensor, layout]

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, Transfer) and not tile.is_scratch(tensor := op.window.source):
            op = replace(op, window=nodes.substitute(op.window, {tensor: view_of(tensor, op)}))
        yield op

    body = tile.rewrite_ops(func.body, expand)
    body = nodes.substitute(body, {each: view_of(each, None) for each in chooser.tensors_by_element()})
    return LaunchType.update(nodes.with_body(func, body), tensors=views)


def _through_map(op: tile.TileOp, defined: Buffer, found: IndexMap, tensor: Buffer) -> tile.TileOp:
    """Scalar code on the parameter itself, in place of the tensor that an index map has `defined`."""

    def direct(access: nodes.Load | Stmt) -> nodes.Load | Stmt:
        if not defined.same_as(nodes.buffer_of(access)):
            return access
        index, excesses = found.at(access.indices)
        if isinstance(access, nodes.Load):
            return nodes.load(tensor, index)
        store, guard = nodes.store(tensor, index, access.value, op.span), indices.all_of(e < 0 for e in excesses)
        return store if guard is None else tirx.IfThenElse(guard, store, None, op.span)

    if not isinstance(op, tile.ScalarCode):
        return op
    return replace(op, body=nodes.rewrite(op.body, (nodes.Load, tirx.BufferStore), direct))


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


class _Way(IntEnum):
    """How a layout lets a window be moved, from the quickest."""

    TILES = 0
    RUNS = 1  # in pieces of up to 16 rows
    ROWS = 2  # in pieces of one row
    ELEMENTS = 3  # by scalar code


class _Chooser:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.func, self.analyzer, self.side = func, indices.analyzer_for(func), Tensix.of(mod).tile
        self.compressed = compressed_tensors(mod)
        self.ways: dict[tuple[Layout, Transfer], _Way] = {}
        self.form, self.written = ProgramType.of(mod["main"]), set(accesses.written(func.body))
        self.by_element = set(map(nodes.buffer_of, nodes.find(func.body, (nodes.Load, tirx.BufferStore))))

    def tensors_by_element(self) -> list[Buffer]:
        gathered = (each for each in self.by_element if each.name in LaunchType.of(self.func).index_maps)
        own = (param for param in self.func.params if param in self.by_element)
        return [*own, *sorted(gathered, key=lambda each: each.name)]

    def choose_for_elements(self, tensor: Buffer) -> Layout:
        is_ttnn = tensor.name in (*self.form.tiled, *self.form.row_major)
        return Layout.native(len(tensor.shape)) if is_ttnn else _layout_for_elements(tensor, self.func.body)

    def as_it_lies(self, moves: list[Transfer]) -> Layout | None:
        """A ttnn tensor's own layout, if that serves as well as a rearranged copy."""
        tensor = self.parameter(moves[0])
        if tensor.name in self.form.tiled:
            layout = Layout.native(len(tensor.shape))
        elif tensor.name in self.form.row_major and tensor not in self.by_element & self.written:
            layout = Layout.row_major(len(tensor.shape))
        else:
            return None
        ways = {op: self.way(layout, op) for op in moves}
        passes = sum(self.repeats(op) for op, way in ways.items() if way is _Way.ROWS)
        is_quick = layout.is_row_major or nodes.dtype_of(tensor) == "bfloat16"
        most = _PASSES_FOR_A_QUICK_COPY if is_quick else _PASSES_FOR_A_SLOW_COPY
        return layout if _Way.ELEMENTS not in ways.values() and passes <= most else None

    def repeats(self, op: Transfer) -> int:
        """About how often the launch moves the same window."""
        (launch,) = launches(self.func)
        sites = find_sites(self.func, launch.block_vars, launch.body, self.analyzer)
        site = next(site for site in sites if nodes.equal(site.stmt, op.to_stmt()))
        counts = dict(zip(launch.block_vars, map(estimate, launch.grid), strict=True))
        counts |= {loop.var: loop.likely_trips for loop in site.loops}
        used = set(nodes.find(list(site.starts), nodes.Var))
        return math.prod(count for variable, count in counts.items() if variable not in used)

    def choose(self, moves: list[Transfer]) -> Layout:
        """The first layout that leaves least to scalar code, and then to single rows."""
        if given := self.as_it_lies(moves):
            return given
        native = Layout.native(len(self.parameter(moves[0]).shape))
        own = (layout for is_cut in (False, True) for op in moves for layout in self.own_layouts(op, is_cut))
        best, least = native, (len(moves) + 1, 0)
        for layout in chain([native], own):
            ways = [self.way(layout, op) for op in moves]
            if (slow := (ways.count(_Way.ELEMENTS), ways.count(_Way.ROWS))) < least:
                best, least = layout, slow
            if not any(least):
                break
        return best

    def parameter(self, op: Transfer) -> Buffer:
        mapped = mapping_of(self.func, op.window.source)
        return mapped[1] if mapped else op.window.source

    def own_layouts(self, op: Transfer, is_cut: bool) -> Iterator[Layout]:
        """Those that tile the axes along which the value's rows and columns run."""
        axes = _lane_axes(op)
        if mapped := mapping_of(self.func, op.window.source):
            for column_axis in range(0 if is_cut else len(mapped[1].shape)):
                if (runs := Runs.of(op, axes, column_axis, mapped)) and runs.axis is not None:
                    yield Layout((runs.axis, column_axis))
            return
        extents = [0 if axis is None else int(op.window.region[axis].extent) for axis in axes]
        chunks = [
            extent if is_cut and axis is not None and not is_aligned(op, axis, 0, self.analyzer, self.side) else 0
            for axis, extent in zip(axes, extents, strict=True)
        ]
        if self.way(layout := Layout(axes, tuple(chunks)), op) is not _Way.ELEMENTS:
            yield layout

    def way(self, layout: Layout, op: Transfer) -> _Way:
        if (layout, op) not in self.ways:
            self.ways[layout, op] = self._way(layout, op)
        return self.ways[layout, op]

    def _way(self, layout: Layout, op: Transfer) -> _Way:
        lanes, mapped = _lane_axes(op), mapping_of(self.func, op.window.source)
        if not mapped and is_whole_tiles(op, lanes, layout, self.analyzer, self.side):
            return _Way.TILES
        tensor, (row_axis, column_axis) = self.parameter(op), layout.axes
        has_pieces = placement_of(tensor) is Placement.DRAM and tensor.name not in self.compressed
        if not has_pieces or any(layout.chunks) or column_axis is None or (mapped and lanes[1] is None):
            return _Way.ELEMENTS
        runs = Runs.of(op, lanes, column_axis, mapped)
        if (
            runs is None
            or not runs.starts_at_face(column_axis, self.analyzer)
            or (not mapped and lanes[0] == column_axis)
        ):
            return _Way.ELEMENTS
        if lanes[0] is None or ((runs.axis, runs.stride) == (row_axis, 1) and not layout.is_row_major):
            return _Way.RUNS
        return _Way.ROWS
