"""Turns loads and stores into the data movers' calls.

Adjacent loads share one barrier. A store only waits for its tiles to leave, and the writer waits once, at its end, for
all to arrive. The writer also does the loads of any tensor that the launch writes, which keeps them in order with
its stores.

Needs blocks that are dealt to cores, and leaves no tile op.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import groupby

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt

from ...ir.calls import dataflow, noc, queues
from ...ir.calls.pieces import STAGING_BYTES
from ...ir.calls.row import DATA_MOVERS, DeviceCall
from ...ir.calls.scalar import WORKSPACE
from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.tensors import Placement, is_handle
from ...ir.types import LaunchType
from ...ir.values import tile_count, with_types
from ..common.kinds import launch_pass
from ..common.runs import mapping_of
from ..common.scattered import slices_of
from ..common.sections import in_kernel
from ..common.whole_tiles import is_whole_tiles
from .bounds import analyzer_with_bindings
from .routes import Cuts, Route
from .semaphores import Semaphores
from .sharing.nocs import noc_of_read, noc_of_write
from .transfers.gathers import Gathers
from .transfers.mailboxes import Mailboxes
from .transfers.pieces import Pieces, lane_axes
from .transfers.pipes import Line, Pipe, PipeOptions, Segment
from .transfers.slices import Slices
from .transfers.tiles import Tiles
from .transfers.transfer import Transfer

_Guarded = tuple[Sequence[Expr], Sequence[Stmt]]  # statements, and the conditions under which they run


@launch_pass
def select_transfers(func: PrimFunc, mod: Module) -> PrimFunc:
    return _Selector(func, mod).function()


class _Selector:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.func, self.side, self.analyzer = func, Tensix.of(mod).tile, analyzer_with_bindings(func)
        self.cores, self.semaphores, self.options = LaunchType.of(func).dealt_to, Semaphores(func), PipeOptions.of(mod)
        self.on_both_nocs = LaunchType.of(func).uses_both_nocs
        self.views, self.tensix = LaunchType.of(func).tensors, Tensix.of(mod)
        self.stagings: dict[str, Buffer] = {}  # by data mover
        self.by_element = {v.name: v for v in nodes.find(func.body, nodes.Var) if is_handle(v)}
        self.handles = {name: nodes.var(name, "handle") for name in self.views} | self.by_element
        self.lines: dict[str, Line] = {}
        self.segments: dict[str, Segment] = {}
        self.pipes: dict[Buffer, Pipe] = {}
        self.exchange = self._exchange()
        self.owed: dict[str, dict[DeviceCall, Span | None]] = {kernel: {} for kernel in DATA_MOVERS}  # last barriers

    def _exchange(self) -> Mailboxes | Gathers | None:
        """How the launch's parts pass their results to each other."""
        loads = (op for op in tile.ops_in(self.func.body) if isinstance(op, tile.Load))
        placements = Placement.MAILBOX, Placement.GATHER
        if not (arrivals := [op for op in loads if self.views[op.window.source.name].placement in placements]):
            return None
        if (launch := LaunchType.of(self.func)).shares_blocks:
            return Gathers(arrivals, self.side, self.cores, launch.parts, self.semaphores)
        return Mailboxes(arrivals, self.side, self.cores, self.semaphores)

    def function(self) -> PrimFunc:
        body = self.body(self.func.body)
        counters = [counter for pipe in self.pipes.values() for counter in (pipe.blocks, pipe.offers) if counter]
        counters += [counter for each in self.segments.values() for counter in (each.first, each.end, each.meetings)]
        before = [*(part for line in self.lines.values() for part in line.bindings), *(c.declaration for c in counters)]
        before += self.exchange.declarations if self.exchange else []
        after = [in_kernel(k, _barriers(row, span), span) for k in self.owed for row, span in self.owed[k].items()]
        func = nodes.with_body(self.func, nodes.seq([*before, body, *after]))
        if self.exchange:
            needs = {"is_pinned": True, "kept_blocks": self.exchange.BLOCKS}
            func = with_types(func, dict.fromkeys(self.exchange.inboxes.values(), needs))
        views = {name: view for name, view in self.views.items() if view.placement is Placement.DRAM}
        return LaunchType.update(self.semaphores.declared(func), tensors=views)

    def route(self, stmt: Stmt) -> Route | None:
        inboxes = self.exchange.inboxes if self.exchange else {}
        if isinstance(op := tile.parse(stmt), tile.Load) and op.window.source.name not in inboxes:
            return Route(op, "writer")
        return Route.match(stmt)

    def body(self, body: Stmt) -> Stmt:
        parts = []
        statements = [stmt for stmt in nodes.statements(body) if not tile.is_value_allocation(stmt)]
        for are_loads, group in groupby(((self.route(s), s) for s in statements), lambda pair: pair[0] is not None):
            if not are_loads:
                parts += [self.statement(stmt) for _, stmt in group]
                continue
            routes = [route for route, _ in group if route]
            for kernel in DATA_MOVERS:
                if own := [route for route in routes if route.kernel == kernel]:
                    parts.append(in_kernel(kernel, self.loads(own), own[0].load.span))
        return nodes.seq(parts)

    def statement(self, stmt: Stmt) -> Stmt:
        if cuts := Cuts.match(stmt):
            if cuts.along not in self.segments:
                self.segments[cuts.along] = Segment(self.line(cuts.along), cuts, self.semaphores)
            return in_kernel("reader", self.segments[cuts.along].cut(cuts), cuts.span)
        if not isinstance(op := tile.parse(stmt), tile.Load | tile.Store):
            return nodes.with_bodies(stmt, [self.body(inner) for inner in nodes.bodies(stmt)])
        name = op.window.source.name
        if (box := self.exchange) and name in box.inboxes:
            self.owed["writer"] |= dict.fromkeys(box.LAST_BARRIERS, op.span)
            return in_kernel("writer", box.receive(op) if isinstance(op, tile.Load) else box.send(op), op.span)
        tiles = self.transfer(op, "writer")
        if isinstance(tiles, Tiles) and self.views[name].placement is Placement.GUARD:
            return in_kernel("writer", [tiles.locate(), tiles.tests()], op.span)
        barrier, flush, on_noc = dataflow.WRITE_BARRIER, dataflow.WRITES_FLUSHED, None
        if self.on_both_nocs and isinstance(tiles, Tiles) and not self.views[name].moves_pieces:
            barrier, flush, on_noc = dataflow.WRITE_BARRIER_ON, dataflow.WRITES_FLUSHED_ON, noc_of_write(tiles.page())
        if not self.views[name].is_read and name not in self.by_element:
            self.owed["writer"][barrier], barrier = op.span, flush
        return in_kernel("writer", [tiles.locate(), tiles.writes(on_noc), *_barriers(barrier, op.span)], op.span)

    def reads(self, route: Route, tiles: Transfer) -> Stmt:
        """A pipe's sender keeps to its own NoC, for which it was chosen."""
        if self.on_both_nocs and isinstance(tiles, Slices):
            return nodes.seq(self.reads(route, each) for each in tiles.slices)
        on_noc = None
        if self.on_both_nocs and route.along:
            on_noc = nodes.const(DATA_MOVERS.index(route.kernel))
        elif self.on_both_nocs:
            on_noc = self.analyzer.simplify(noc_of_read(tiles.position(), self.cores.number))
        # The partial results that cores exchange would wait behind a row's padding.
        if isinstance(self.exchange, Gathers) and isinstance(tiles, Tiles) and tiles.is_one_row:
            return tiles.reads_of_row(on_noc)
        return tiles.reads(on_noc)

    def transfer(self, op: tile.Load | tile.Store, kernel: str) -> Transfer:
        if isinstance(op, tile.Load) and (slices := slices_of(op, self.analyzer)):
            return Slices(op, [self.transfer(each, kernel) for each in slices])
        name = op.window.source.name
        view, mapped = self.views[name], mapping_of(self.func, op.window.source)
        if view.moves_pieces:
            lanes = lane_axes(op, None if mapped else view.layout.axes[1])
            if mapped or not is_whole_tiles(op, lanes, view.layout, self.analyzer, self.side):
                staging = partial(self.staging, kernel)
                return Pieces(op, view, self.handles[name], self.analyzer, self.tensix, mapped, staging)
        return Tiles(op, view, self.handles[name], self.analyzer, self.side)

    def staging(self, kernel: str) -> Buffer:
        shape = STAGING_BYTES // Format.INT32.page_bytes(self.side), self.side, self.side
        return self.stagings.setdefault(kernel, nodes.buffer(f"{kernel}_staging", shape, "int32", WORKSPACE))

    def line(self, along: str) -> Line:
        if along not in self.lines:
            self.lines[along] = Line(along, self.cores)
        return self.lines[along]

    def pipe(self, route: Route) -> Pipe:
        if route.load.result not in self.pipes:
            line = self.segments[route.along] if route.is_segmented else self.line(route.along)
            self.pipes[route.load.result] = Pipe(route, line, self.semaphores, self.options)
            self.owed[route.kernel] |= dict.fromkeys((dataflow.WRITE_BARRIER, noc.ATOMIC_BARRIER), route.load.span)
        return self.pipes[route.load.result]

    def loads(self, routes: list[Route]) -> list[Stmt]:
        """Every receiver offers its room before any sender waits, so that pipes never wait for each other."""
        steps: dict[str, list[_Guarded]] = {name: [] for name in ("room", "offer", "read", "send", "receive", "push")}
        last = routes[-1].load.span
        for route in routes:
            tiles, value, span = self.transfer(route.load, route.kernel), route.load.result, route.load.span
            fresh = [] if isinstance(route.is_fresh, tirx.IntImm) else [route.is_fresh]
            reading, sending = fresh, tiles.edges()
            steps["room"].append(((), [queues.RESERVE.stmt(value, tile_count(value), span=span), tiles.locate()]))
            if route.along:
                pipe = self.pipe(route)
                reading, sending = [*fresh, tirx.EQ(pipe.line.place, 0)], [*sending, *pipe.send(tiles)]
                receiving = fresh if route.sits_out else [*fresh, tirx.NE(pipe.line.place, 0)]
                steps["offer"].append((receiving, pipe.offer(tiles)))
                steps["receive"] += [(receiving, pipe.receive()), (fresh, [pipe.blocks.increment(span)])]
            if not route.sits_out:
                steps["read"].append((reading, [self.reads(route, tiles)]))
                steps["send"].append((reading, sending))
            steps["push"].append(((), [queues.PUSH.stmt(value, tile_count(value), span=last)]))
        if reads := steps["read"]:
            barriers = _barriers(dataflow.READ_BARRIER_ON if self.on_both_nocs else dataflow.READ_BARRIER, last)
            if self.on_both_nocs and all(route.along for route in routes):
                # On the other NoC, a barrier would only wait for the other data mover's reads.
                barriers = [barriers[DATA_MOVERS.index(routes[0].kernel)]]
            if self.on_both_nocs and any(self.views[route.load.window.source.name].moves_pieces for route in routes):
                barriers.append(dataflow.READ_BARRIER.stmt(span=last))  # fills and staged pieces name no NoC
            is_one_condition = all(nodes.equal(list(conditions), list(reads[0][0])) for conditions, _ in reads)
            reads.append((reads[0][0] if is_one_condition else (), barriers))
        return _branches(step for phase in steps.values() for step in phase)


def _barriers(row: DeviceCall, span: Span | None) -> list[Stmt]:
    """One that names a NoC is made for each."""
    return [row.stmt(n, span=span) for n in dataflow.NOCS] if row.params else [row.stmt(span=span)]


def _branches(steps: Iterable[_Guarded]) -> list[Stmt]:
    """Neighbours that start with the same condition share its branch."""
    groups: list[list[_Guarded]] = []
    for step in (step for step in steps if step[1]):
        if groups and nodes.equal(list(step[0][:1]), list(groups[-1][0][0][:1])):
            groups[-1].append(step)
        else:
            groups.append([step])
    parts: list[Stmt] = []
    for group in groups:
        if (condition := indices.all_of(group[0][0][:1])) is None:
            parts += [stmt for _, statements in group for stmt in statements]
        else:
            body = nodes.seq(_branches((conditions[1:], statements) for conditions, statements in group))
            parts.append(tirx.IfThenElse(condition, body, None, group[0][1][0].span))
    return parts
