"""Turns loads, stores and gathers into the data movers' calls.

Adjacent loads share one barrier, as do all the tiles of a store. The writer also does the loads of any tensor
that the launch writes, which keeps them in order with its stores.
"""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from tvm import tirx

from tilelang.ir import indices, nodes, scheduled, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.ir.numbers import convert

from ..calls import dataflow, queues
from ..calls.row import DeviceCall
from ..formats import STORAGE, kind_of, page_bytes
from .choose_tensor_layouts import VIEWS
from .gather import MOVE_ELEMENT
from .kernels import in_kernel
from .tensix import Tensix
from .tiled_values import row_major, tile_count, tile_counts, tile_number


@nodes.function_pass
def select_transfers(func: PrimFunc, mod: Module) -> PrimFunc:
    views, analyzer, side = nodes.plain(func.attrs[VIEWS]), indices.analyzer_for(func), Tensix.of(mod).tile
    handles = {name: nodes.var(name, "handle") for name in views}

    def tiles(op: tile.Load | tile.Store) -> _Tiles:
        name = op.window.source.name
        return _Tiles(op, views[name], handles[name], analyzer, side)

    def loader(stmt: Stmt) -> str | None:
        if not isinstance(op := tile.parse(stmt), tile.Load):
            return None
        return "writer" if views[op.window.source.name]["writes"] else "reader"

    def select(body: Stmt) -> Stmt:
        parts = []
        statements = [stmt for stmt in nodes.statements(body) if not tile.is_value_allocation(stmt)]
        for kernel, group in groupby(statements, loader):
            if kernel is not None:
                loads = [tiles(op) for op in tile.ops_in(nodes.seq(group)) if isinstance(op, tile.Load)]
                parts.append(in_kernel(kernel, _batch(loads), loads[0].op.span))
                continue
            for stmt in group:
                if isinstance(op := tile.parse(stmt), tile.Store):
                    parts.append(
                        in_kernel("writer", [tiles(op).writes(), dataflow.WRITE_BARRIER.stmt(span=op.span)], op.span)
                    )
                elif scheduled.is_group(stmt) and any(
                    nodes.op_name(c) == MOVE_ELEMENT for c in nodes.find(stmt, nodes.Call)
                ):
                    parts.append(in_kernel("writer", _gather(stmt, side), stmt.span))
                else:
                    parts.append(nodes.with_bodies(stmt, [select(inner) for inner in nodes.bodies(stmt)]))
        return nodes.seq(parts)

    return nodes.with_body(func, select(func.body))


def _gather(group: Stmt, side: int) -> list[Stmt]:
    storage = STORAGE[nodes.dtype_of(group.node)]

    def place(part: nodes.Region, pointer: DeviceCall) -> list[Expr]:
        return [
            pointer.expr(part.source) + tile_number(part) * page_bytes(storage, side),
            *nodes.starts_of(part)[-2:],
        ]

    def copy(step: Stmt) -> Stmt:
        source, target = (
            place(step.value.args[0], dataflow.READ_POINTER),
            place(step.value.args[1], dataflow.WRITE_POINTER),
        )
        return dataflow.COPY_ELEMENT[storage].stmt(*source, *target, span=step.span)

    reserve, push = (
        row.stmt(group.node, tile_count(group.node), span=group.span) for row in (queues.RESERVE, queues.PUSH)
    )
    return [reserve, nodes.rewrite(group.body, tirx.Evaluate, copy), push]


def _batch(loads: list["_Tiles"]) -> list[Stmt]:
    parts, last = [], loads[-1].op.span
    for load in loads:
        parts += [queues.RESERVE.stmt(load.value, tile_count(load.value), span=load.op.span), load.reads()]
    parts.append(dataflow.READ_BARRIER.stmt(span=last))
    for load in loads:
        parts += load.edges()
    return parts + [queues.PUSH.stmt(load.value, tile_count(load.value), span=last) for load in loads]


class _Tiles:
    """The tiles of one transfer: each one's page in the tensor, its address in L1, and how much of it is inside."""

    def __init__(
        self,
        op: tile.Load | tile.Store,
        view: Mapping[str, Any],
        handle: nodes.Var,
        analyzer: Analyzer,
        side: int,
    ) -> None:
        self.op, self.view, self.handle, self.analyzer, self.side = op, view, handle, analyzer, side
        self.value: Buffer = op.result if isinstance(op, tile.Load) else op.source
        counts = tile_counts(self.value)
        names = [*(f"batch{axis}" for axis in range(len(counts) - 2)), "row", "column"]
        self.loops = {nodes.var(name): count for name, count in zip(names, counts, strict=True)}
        for variable, count in self.loops.items():
            indices.bind(analyzer, variable, count)
        *batch, row, column = self.loops
        self.lane_tiles = (row, column)
        self.extents = [int(extent) for extent in nodes.extents_of(op.window)]
        self.sizes = [nodes.cast(size, "int32") for size in op.window.source.shape]
        self.starts = [nodes.cast(start, "int32") for start in nodes.starts_of(op.window)]
        self.corner = list(self.starts)  # the tile's first element
        outer = [axis for axis, extent in enumerate(self.extents) if extent > 1 and axis not in view["axes"]]
        for axis, variable in zip(outer, batch, strict=True):
            self.corner[axis] += variable
        for axis, variable in zip(view["axes"], self.lane_tiles, strict=True):
            if axis is not None:
                self.corner[axis] += variable * side

    def page(self) -> Expr:
        """Pages run over the untiled axes, then the chunks, then the tiles of a chunk."""
        position = [
            pair for axis, pair in enumerate(zip(self.corner, self.sizes, strict=True)) if axis not in self.view["axes"]
        ]
        tiles = []
        for axis, chunk, variable in zip(self.view["axes"], self.view["chunks"], self.lane_tiles, strict=True):
            if axis is not None and chunk:
                position.append((self.starts[axis] // chunk, tirx.ceildiv(self.sizes[axis], chunk)))
                tiles.append((variable, -(-chunk // self.side)))
            elif axis is not None:
                tiles.append((self.starts[axis] // self.side + variable, tirx.ceildiv(self.sizes[axis], self.side)))
        return self.analyzer.simplify(row_major([*position, *tiles]))

    def address(self, pointer: Expr) -> Expr:
        number = self.analyzer.simplify(row_major(self.loops.items()))
        return pointer + number * page_bytes(self.view["storage"], self.side)

    def inside(self) -> Expr | None:
        tests = [
            t for axis in self.op.ragged_axes for t in (self.corner[axis] >= 0, self.corner[axis] < self.sizes[axis])
        ]
        return indices.all_of(self.analyzer.simplify(test) for test in tests if not self.analyzer.can_prove(test))

    def each(self, stmt: Stmt, condition: Expr | None = None) -> Stmt:
        if condition is not None:
            stmt = tirx.IfThenElse(condition, stmt, None, self.op.span)
        for variable, count in reversed(self.loops.items()):
            own = nodes.var(variable.name) if count > 1 else nodes.const(0)
            stmt = nodes.substitute(stmt, {variable: own})
            stmt = nodes.loop(own, count, stmt, span=self.op.span) if count > 1 else stmt
        return stmt

    def reads(self) -> Stmt:
        address = self.address(dataflow.WRITE_POINTER.expr(self.value))
        return self.each(dataflow.READ_PAGE.stmt(self.page(), self.handle, address, span=self.op.span), self.inside())

    def writes(self) -> Stmt:
        address = self.address(dataflow.READ_POINTER.expr(self.value))
        return self.each(dataflow.WRITE_PAGE.stmt(self.page(), self.handle, address, span=self.op.span), self.inside())

    def edges(self) -> list[Stmt]:
        """Gives the safe value to what lies outside the tensor. Its own padding in DRAM holds anything."""
        assert isinstance(self.op, tile.Load)
        if not self.op.ragged_axes and not self.op.fills_padding:
            return []
        kept, needed = [], []
        for axis, variable in zip(self.view["axes"], self.lane_tiles, strict=True):
            extent = 1 if axis is None else self.extents[axis]
            needed.append(self.side if self.op.fills_padding else min(extent, self.side))
            lanes = tirx.min(extent - variable * self.side, self.side) if self.op.fills_padding else needed[-1]
            if axis in self.op.ragged_axes:
                lanes = tirx.min(self.sizes[axis] - self.corner[axis], lanes)
            kept.append(self.analyzer.simplify(nodes.index(lanes)))
        if (inside := self.inside()) is not None:
            kept[0] = tirx.Select(inside, kept[0], 0)
        address = self.address(dataflow.WRITE_POINTER.expr(self.value))
        storage, safe = self.view["storage"], self.view["safe_value"]
        fill = dataflow.FILL_OUTSIDE[storage]
        safe = nodes.const(safe, "float32") if kind_of(storage) == "float" else convert(int(safe), "int32").item()
        return [self.each(fill.stmt(address, *kept, *needed, safe, span=self.op.span))]
