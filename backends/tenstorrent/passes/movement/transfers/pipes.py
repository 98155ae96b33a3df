"""A pipe: the first core of a subgrid's row or column reads a block, and multicasts it to the others.

It has two semaphores, and both only count up. A receiver adds one to the sender's `ready` when it has room for a
block. The sender multicasts the block once all have, and after it `valid`, the number of blocks so far. No receiver
can be ready for the next block before it has been sent this one, so the sum in `ready` never counts one core twice.

A line may be cut into segments, anew for each of the kernel's blocks. Each segment then has a sender of its own.
"""

from dataclasses import dataclass

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Module, PrimFunc, Span, Stmt
from tilelang.targets.description import query

from ....ir import l1
from ....ir.calls import dataflow, noc
from ....ir.types import Cores, LaunchType
from ....ir.values import tile_count
from ..routes import ROW, Cuts, Route
from ..semaphores import Semaphores
from .counters import Counter
from .mailboxes import Mailboxes
from .transfer import Transfer


@dataclass(frozen=True)
class PipeOptions:
    batch_tiles: int
    computes_addresses: bool
    counts_capacity: bool

    @staticmethod
    def of(mod: Module) -> "PipeOptions":
        names = ("pipe_batch_tiles", "pipe_computed_addresses", "pipe_capacity_sync")
        return PipeOptions(*(query(mod, "options", name) for name in names))


def pipes_that_fit(func: PrimFunc, mod: Module) -> int:
    """How many pipes a launch may have."""
    if not query(mod, "options", "multicast"):
        return 0
    if query(mod, "options", "pipe_global_semaphores_only"):
        return l1.capacity(mod).queues
    launch = LaunchType.of(func)
    taken = len(launch.semaphores) + (Mailboxes.SEMAPHORES if launch.parts > 1 else 0)
    return max(int(query(mod, "semaphores")) - taken, 0) // (2 if PipeOptions.of(mod).computes_addresses else 3)


class Line:
    """A core's row or column in its subgrid. `place` is 0 on the first core."""

    def __init__(self, along: str, cores: Cores) -> None:
        width, height = cores.subgrid
        self.length = width if along == ROW else height
        self.place, self.x, self.y = (nodes.var(f"{along}_{name}") for name in ("place", "x", "y"))
        place = cores.simplified((cores.number if along == ROW else cores.number // width) % self.length)
        self.direction = dx, dy = (1, 0) if along == ROW else (0, 1)
        x, y = cores.own_position()
        values = place, cores.simplified(x - place * dx), cores.simplified(y - place * dy)
        self.bindings = [tirx.Bind(*pair) for pair in zip((self.place, self.x, self.y), values, strict=True)]


class Segment:
    """The part of a `line` that a core is in. It has what a line has, but as variables."""

    def __init__(self, line: Line, cuts: Cuts, semaphores: Semaphores) -> None:
        self.line, self.direction = line, line.direction
        self.first, self.end, self.meetings = (Counter(f"{cuts.along}_{name}") for name in ("first", "end", "meetings"))
        self.come, self.go = (semaphores.new(f"{cuts.along}_{name}", cuts.span) for name in ("come", "go"))
        self.place, self.length = line.place - self.first.value, self.end.value - self.first.value
        self.x, self.y = (
            at + self.first.value * step for at, step in zip((line.x, line.y), line.direction, strict=True)
        )

    def cut(self, cuts: Cuts) -> list[Stmt]:
        line, span, place = self.line, cuts.span, nodes.var("place", "int32")
        ending = self.end.set(tirx.min(self.end.value, place), span)
        step = tirx.IfThenElse(place <= line.place, self.first.set(place, span), ending, span)
        step = tirx.IfThenElse(tirx.NE((cuts.places >> place) & 1, 0), step, None, span)
        whole = [self.first.set(nodes.const(0), span), self.end.set(nodes.const(line.length), span)]
        return [*whole, nodes.loop(place, line.length, step, span=span), *self._meet(span)]

    def _meet(self, span: Span | None) -> list[Stmt]:
        """The whole line does, or a sender could take an offer for this block for one that it awaits for the last."""
        line, count = self.line, self.meetings.value
        leading = [
            noc.SEMAPHORE_WAIT.stmt(self.come, count * (line.length - 1), span=span),
            noc.SEMAPHORE_SET.stmt(self.go, count, span=span),
            noc.SEMAPHORE_MULTICAST.stmt(self.go, *_receivers(line), span=span),
        ]
        following = [
            noc.SEMAPHORE_INCREMENT.stmt(self.come, line.x, line.y, span=span),
            noc.SEMAPHORE_WAIT.stmt(self.go, count, span=span),
        ]
        return [
            self.meetings.increment(span),
            dataflow.WRITES_FLUSHED.stmt(
                span=span
            ),  # another sender may now set the semaphores that this core has sent
            tirx.IfThenElse(tirx.EQ(line.place, 0), nodes.seq(leading), nodes.seq(following), span),
        ]


def _receivers(line: Line | Segment) -> list[Expr]:
    """The x and y of the first of them, and of the last."""
    dx, dy = line.direction
    return [corner for n in (1, line.length - 1) for corner in (line.x + n * dx, line.y + n * dy)]


class Pipe:
    def __init__(self, route: Route, line: Line | Segment, semaphores: Semaphores, options: PipeOptions) -> None:
        name, self.span = route.load.result.name, route.load.span
        self.line, self.options, self.blocks = line, options, Counter(f"{name}_blocks")
        self.offers = Counter(f"{name}_offers") if route.is_segmented else None  # that this core has waited for
        self.ready, self.valid = (semaphores.new(f"{name}_{role}", self.span) for role in ("ready", "valid"))
        self.published = None if options.computes_addresses else semaphores.new(f"{name}_address", self.span)
        # The receivers' buffers start empty, so the first blocks need no asking.
        self.credit = route.least_depth if options.counts_capacity and options.computes_addresses else 0

    def _after_credit(self, stmt: Stmt) -> Stmt:
        return tirx.IfThenElse(self.blocks.value >= self.credit, stmt, None, self.span) if self.credit else stmt

    def offer(self, tiles: Transfer) -> list[Stmt]:
        """A receiver says that it has room."""
        span, sender = self.span, (self.line.x, self.line.y)
        offer = self._after_credit(noc.SEMAPHORE_INCREMENT.stmt(self.ready, *sender, span=span))
        if self.published is None:
            return [offer]
        publish = [
            noc.SEMAPHORE_SET.stmt(self.published, tiles.pointer, span=span),
            noc.SEMAPHORE_COPY.stmt(self.published, *sender, span=span),
            dataflow.WRITE_BARRIER.stmt(span=span),
        ]
        # One multicast has one address, so the first receiver speaks for all.
        return [tirx.IfThenElse(tirx.EQ(self.line.place, 1), nodes.seq(publish), None, span), offer]

    def send(self, tiles: Transfer) -> list[Stmt]:
        if self.offers is None:
            asked = self.blocks.value - (self.credit - 1) if self.credit else self.blocks.value + 1
            return self._send(
                tiles, noc.SEMAPHORE_WAIT.stmt(self.ready, asked * (self.line.length - 1), span=self.span)
            )
        counted = self.offers.set(self.offers.value + self.line.length - 1, self.span)
        wait = nodes.seq([counted, noc.SEMAPHORE_WAIT.stmt(self.ready, self.offers.value, span=self.span)])
        return [tirx.IfThenElse(self.line.length > 1, nodes.seq(self._send(tiles, wait)), None, self.span)]

    def _send(self, tiles: Transfer, wait: Stmt) -> list[Stmt]:
        span, receivers, sent = self.span, _receivers(self.line), self.blocks.value + 1
        parts, target = [self._after_credit(wait)], tiles.pointer
        if self.published is not None:
            target = nodes.var("target")
            parts.append(tirx.Bind(target, noc.SEMAPHORE_VALUE.expr(self.published), span))
        total = tile_count(tiles.value) * tiles.page_bytes
        most = min(self.options.batch_tiles * tiles.page_bytes or total, total)
        batch = nodes.var("batch") if most < total else nodes.const(0)
        size = nodes.const(most) if total % most == 0 else tirx.min(most, total - batch * most)
        multicast = noc.MULTICAST.stmt(tiles.pointer + batch * most, target + batch * most, size, *receivers, span=span)
        return [
            *parts,
            nodes.loop(batch, -(-total // most), multicast, span=span) if most < total else multicast,
            # Only then may the buffer and `valid` change again. On Blackhole it also keeps `valid` behind the tiles.
            dataflow.WRITES_FLUSHED.stmt(span=span),
            noc.SEMAPHORE_SET.stmt(self.valid, sent, span=span),
            noc.SEMAPHORE_MULTICAST.stmt(self.valid, *receivers, span=span),
        ]

    def receive(self) -> list[Stmt]:
        return [noc.SEMAPHORE_WAIT.stmt(self.valid, self.blocks.value + 1, span=self.span)]
