"""Turns prints and assertions into device calls.

Needs the result of `wait_and_pop`, in which the writer waits for what is stored to a sink, and pops it. The thread
that prints takes over those calls. Dumps of DST are left for `place_dumps`.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from tvm import tirx

from tilelang.ir import indices, nodes, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt

from ...ir.calls import printing, queues, table
from ...ir.calls.printing import MOVER, say, stop
from ...ir.tensix import Tensix
from ...ir.tensors import Placement, TensorType
from ...ir.types import LaunchType, ProgramType
from ...ir.values import row_major, tile_count
from ..common.kinds import launch_pass
from ..common.sections import in_kernel, kernel_of


@launch_pass
def select_prints(func: PrimFunc, mod: Module) -> PrimFunc:
    if not ProgramType.of(mod["main"]).has_prints and not nodes.find(func.body, tirx.AssertStmt):
        return func
    views = LaunchType.of(func).tensors
    body = _Selector(func, views, Tensix.of(mod).tile).body(func.body)
    real = {name: view for name, view in views.items() if view.placement is not Placement.PRINTER}
    return LaunchType.update(nodes.with_body(func, body), tensors=real)


def _kernel(op: tile.Print) -> str:
    return MOVER if op.thread == MOVER else "compute"


class _Selector:
    def __init__(self, func: PrimFunc, views: Mapping[str, TensorType], side: int) -> None:
        self.views, self.side = views, side
        ops = list(tile.ops_in(func.body))
        by_sink = {op.region.source.name: op for op in ops if isinstance(op, tile.Print) and op.region is not None}
        stores = (op for op in ops if isinstance(op, tile.Store) and op.window.source.name in by_sink)
        self.prints = {store.source: by_sink[store.window.source.name] for store in stores}
        self.makers = {stmt.node: stmt for stmt in nodes.find(func.body, tirx.AttrStmt) if scheduled.is_group(stmt)}
        self.queued = {
            call.args[0] for call in nodes.find(func.body, nodes.Call) if table.device_call(call) is queues.WAIT
        }

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq(map(self.statement, nodes.statements(body)))

    def statement(self, stmt: Stmt) -> Stmt:
        op = tile.parse(stmt)
        if isinstance(stmt, tirx.AssertStmt):
            return in_kernel(MOVER, [stop(stmt)], stmt.span)
        if isinstance(op, tile.Print) and op.form != "dst":
            calls = [say(op.thread, op.span, *op.items)] if op.items and op.region is None else []
            return in_kernel(_kernel(op), calls, op.span) if calls else nodes.seq([])
        if isinstance(op, tile.Store) and (printed := self.prints.get(op.source)):
            return in_kernel(_kernel(printed), self.calls(printed, op), op.span)
        if kernel_of(stmt) and (own := [self.prints[v] for v in nodes.find(stmt.body, nodes.Var) if v in self.prints]):
            return in_kernel(_kernel(own[0]), [stmt.body], stmt.span)
        return tile.map_bodies(stmt, self.body)

    def calls(self, op: tile.Print, store: tile.Store) -> Iterator[Stmt]:
        shape = nodes.static_shape(store.window.source)
        size, element = math.prod(shape), self.elements(store)

        def text(*items: str | Expr) -> Stmt:
            return say(op.thread, op.span, *items)

        def loop(name: str, extent: int, body: Callable[[Expr], list[Stmt]]) -> Stmt:
            variable = nodes.var(name)
            return nodes.loop(variable, extent, nodes.seq(body(variable)), span=op.span)

        if op.form == "text":
            yield text(*op.items, element(nodes.const(0), {}))
        elif op.form == "pages":
            yield from (text(*op.items), loop("n", size, lambda n: [text(" ", element(n, {n: size}))]), text("\n"))
        elif op.form == "elements":
            before, after = f"buffer={op.name}, index=", f", dtype={op.label}, value="
            yield loop("n", size, lambda n: [text(*op.items, before, n, after, element(n, {n: size}), "\n")])
        else:
            yield text(*op.items, f"{op.name}: {op.label}{list(shape)}\n")
            if op.queue:
                yield printing.PRINT_QUEUE[op.thread or "pack"].stmt(self.queue_of(store.source), span=op.span)
            columns = shape[-1] if shape else 1

            def line(i: Expr) -> list[Stmt]:
                each = loop(
                    "j", columns, lambda j: [text(" ", element(i * columns + j, {i: size // columns, j: columns}))]
                )
                return [text(i, ":"), each, text("\n")]

            yield loop("i", size // columns, line)

    def queue_of(self, copy: Buffer) -> Buffer:
        """That of the value which was copied, unless it never leaves DST."""
        reads = nodes.find(self.makers[copy].body, nodes.Region) if copy in self.makers else []
        return next((part.source for part in reads if part.source in self.queued - {copy}), copy)

    def elements(self, store: tile.Store) -> Callable[[Expr, Mapping[Expr, int]], Expr]:
        """The element at a row-major position, given the extents of the loops that the position depends on."""
        view, shape = self.views[store.window.source.name], nodes.static_shape(store.window.source)
        rows, columns = (1 if axis is None else shape[axis] for axis in view.layout.axes)
        batches, side = math.prod(shape) // (rows * columns), self.side

        def element(position: Expr, extents: Mapping[Expr, int]) -> Expr:
            analyzer = nodes.Analyzer()
            for variable, extent in extents.items():
                indices.bind(analyzer, variable, extent)
            batch, row, column = position // (rows * columns), position // columns % rows, position % columns
            number = row_major(
                [(batch, batches), (row // side, -(-rows // side)), (column // side, -(-columns // side))]
            )
            place = map(analyzer.simplify, (number, row % side, column % side))
            return printing.ELEMENT[view.format].expr(store.source, tile_count(store.source), *place)

        return element
