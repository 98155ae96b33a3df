"""Lets the reader ask for the next batches before the last one has arrived, so that DRAM's latency is paid once.

A *batch* is loads that share a barrier. Its start reserves room and asks for the tiles, under a transaction id of its
own. Its finish waits for that id, sets the ragged edges and pushes. In a loop that does nothing but such batches,
whatever its inner loops and branches, each finish is put off until some later batches have started.

That adds no deadlock, because the reader's only waits in such a loop are for room. A value is popped before its
buffer's next load comes in program order. So if a buffer has room for its unfinished blocks, the new one and one more,
the other kernels can free that room with what has been pushed already. Every batch is finished before the reader leaves
the loop.

Needs the three kernels, and the depths of their buffers. Leaves the same pushes in the same order.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Module, PrimFunc, Span, Stmt, Var

from ...ir.calls import dataflow, pieces, queues, table
from ...ir.calls.row import DeviceCall
from ...ir.program import declarations, launch_of
from ...ir.pruning import pruned
from ...ir.queues import CircularBuffer
from ...ir.types import KernelType
from ..common.kinds import kernel_pass
from ..common.prefetch import SPARE_BLOCKS, batches_ahead
from ..movement.transfers.counters import Counter
from .delay_line import DelayLine, calls_only, can_delay, constant_trips

_IDS = 8  # transaction ids in use, from 1
_MOST_BATCHES = 6  # in one loop; each start may need a copy of each finish, and the reader's code must fit its memory
_START = {queues.RESERVE, dataflow.READ_PAGE, pieces.READ, pieces.FILL}
_FINISH = {*dataflow.FILL_OUTSIDE.values(), pieces.FILL_EDGE, queues.PUSH}
_PLAIN = {*_START, *_FINISH, dataflow.WRITE_POINTER, dataflow.READ_BARRIER}


@kernel_pass
def read_ahead(func: PrimFunc, mod: Module) -> PrimFunc:
    if KernelType.of(func).kind != "reader":
        return func
    launch = launch_of(func, mod)
    bindings, body = declarations(func, launch)
    pipeliner = _Pipeliner({queue.variable: queue.buffer for queue in launch.queues}, mod)
    body = pipeliner.body(body)
    if not pipeliner.first_pages:
        return func
    return nodes.with_body(func, nodes.seq([*bindings, *pipeliner.first_pages.values(), body]))


@dataclass(frozen=True, eq=False)
class _Batch:
    """Its statements, from the first reserve to the last push, and the pages that it takes of each buffer."""

    statements: list[Stmt]
    pages: dict[CircularBuffer, int]

    def only(self, rows: set[DeviceCall]) -> Stmt:
        """The batch without its other calls."""
        return nodes.rewrite(
            nodes.seq(self.statements), tirx.Evaluate, lambda s: s if table.device_call(s) in rows else nodes.seq([])
        )


# The batches that are unfinished at some point, oldest first. It starts as Nones.
_History: TypeAlias = tuple[_Batch | None, ...]


@dataclass(frozen=True)
class _Plan:
    """`histories` has, for each batch of a loop, all that can be unfinished when it starts."""

    ahead: int
    histories: dict[_Batch, set[_History]]

    def is_safe(self) -> bool:
        return all(
            sum(other is not None and buffer in other.pages for other in history) + SPARE_BLOCKS
            <= buffer.pages // pages
            for batch, histories in self.histories.items()
            for history in histories
            for buffer, pages in batch.pages.items()
        )


class _Pipeliner:
    def __init__(self, buffers: Mapping[Var, CircularBuffer], mod: Module) -> None:
        self.buffers, self.mod = buffers, mod
        self.batches: dict[Stmt, _Batch] = {}  # by first statement
        self.first_pages: dict[CircularBuffer, Stmt] = {}  # each binds an address, before anything is pushed

    def parts(self, body: Stmt) -> Iterator[Stmt | _Batch]:
        """The statements of `body`, with those of each batch as one."""
        taken: list[Stmt] = []
        reserved: set[Var] = set()
        for stmt in nodes.statements(body):
            row = table.device_call(stmt)
            if row is not queues.RESERVE and not taken:
                yield stmt
                continue
            taken.append(stmt)
            if row is queues.RESERVE:
                reserved.add(stmt.value.args[0])
            elif row is queues.PUSH:
                reserved.discard(stmt.value.args[0])
            if not reserved:
                reserves = (each.value.args for each in taken if table.device_call(each) is queues.RESERVE)
                pages = {self.buffers[queue]: int(count) for queue, count in reserves}
                yield self.batches.setdefault(taken[0], _Batch(taken, pages))
                taken = []
        yield from taken

    def batches_in(self, body: Stmt) -> Iterator[_Batch]:
        for part in self.parts(body):
            if isinstance(part, _Batch):
                yield part
            else:
                yield from (batch for inner in nodes.bodies(part) for batch in self.batches_in(inner))

    def body(self, body: Stmt) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            plan = self.plan(stmt)
            # A whole nest is best, as it finishes its batches only once. But not if that holds an inner loop back.
            if plan and all(plan.ahead >= inner.ahead for inner in self.inner_plans(stmt)):
                parts += _Loop(self, stmt, plan).statements()
            else:
                parts.append(nodes.with_bodies(stmt, [self.body(inner) for inner in nodes.bodies(stmt)]))
        return nodes.seq(parts)

    def inner_plans(self, loop: Stmt) -> Iterator[_Plan]:
        inner = nodes.find(loop.body, (tirx.For, tirx.While))
        return filter(None, map(self.plan, inner))

    def plan(self, loop: Stmt) -> _Plan | None:
        """The furthest that the reader may usefully be ahead, if `loop` is one in which it can be."""
        if not isinstance(loop, tirx.For | tirx.While) or constant_trips(loop) == 1:
            return None
        batches = list(self.batches_in(loop.body)) if calls_only(loop, _PLAIN) else []
        if not 0 < len(batches) <= _MOST_BATCHES or not all(can_delay(_finish(batch), loop) for batch in batches):
            return None
        wished = min(batches_ahead(sum(batch.pages.values()), self.mod) for batch in batches)
        for ahead in range(min(wished, _IDS - 1), 0, -1):
            plan = _Plan(ahead, {batch: set() for batch in batches})
            self.follow(loop, {(None,) * ahead}, plan)
            if all(plan.histories.values()) and plan.is_safe():  # a loop of no trips reaches no batch
                return plan
        return None

    def follow(self, body: Stmt, histories: set[_History], plan: _Plan) -> set[_History]:
        """The histories that there can be after `body`. Those at each batch are added to the plan."""
        for part in self.parts(body):
            if isinstance(part, _Batch):
                plan.histories[part] |= histories
                histories = {(*history[1:], part) for history in histories}
            elif isinstance(part, tirx.IfThenElse):
                histories = set().union(*(self.follow(arm, histories, plan) for arm in nodes.bodies(part)))
            elif isinstance(part, tirx.For | tirx.While):
                histories = self.follow_loop(part, histories, plan)
        return histories

    def follow_loop(self, loop: Stmt, histories: set[_History], plan: _Plan) -> set[_History]:
        """A history is short, so trips after the first few are taken to be any number."""
        trips = constant_trips(loop)
        certain = min(trips or 0, plan.ahead)
        for _ in range(certain):
            histories = self.follow(loop.body, histories, plan)
        while certain != trips and not (more := self.follow(loop.body, histories, plan)) <= histories:
            histories = histories | more
        return histories

    def first_page(self, queue: Var) -> Var:
        if (buffer := self.buffers[queue]) not in self.first_pages:
            address = nodes.var(f"{queue.name}_start")
            self.first_pages[buffer] = tirx.Bind(address, dataflow.WRITE_POINTER.expr(queue))
        return self.first_pages[buffer].var


def _finish(batch: _Batch) -> Stmt:
    """The oldest unfinished block is at the back of its queue, so the write pointer finds it again."""
    return pruned(batch.only(_FINISH))


class _Loop:
    """Rewrites one loop by its plan."""

    def __init__(self, pipeliner: _Pipeliner, loop: Stmt, plan: _Plan) -> None:
        self.pipeliner, self.loop, self.plan, self.batches = pipeliner, loop, plan, list(plan.histories)
        self.started = Counter("batches")
        # Buffers that the same batches fill have as many unfinished blocks as each other.
        counters: dict[tuple[_Batch, ...], Counter] = {}
        self.unfinished: dict[CircularBuffer, Counter] = {}
        for buffer in (buffer for batch in self.batches for buffer in batch.pages):
            fillers = tuple(batch for batch in self.batches if buffer in batch.pages)
            self.unfinished[buffer] = counters.setdefault(fillers, Counter(f"unfinished_{len(counters)}"))
        reserves = (stmt for stmt in nodes.find(loop, tirx.Evaluate) if table.device_call(stmt) is queues.RESERVE)
        self.queues = {pipeliner.buffers[stmt.value.args[0]]: stmt.value.args[0] for stmt in reserves}
        # The address of each buffer's next block. Stepping it is cheaper than working it out from the write pointer.
        self.addresses = {buffer: Counter(f"{queue.name}_next") for buffer, queue in self.queues.items()}
        self.line = DelayLine("batch", [_finish(batch) for batch in self.batches], loop, plan.ahead)

    def statements(self) -> list[Stmt]:
        span, counters = self.loop.span, dict.fromkeys([self.started, *self.unfinished.values()])
        pointers = {self.addresses[buffer]: dataflow.WRITE_POINTER.expr(queue) for buffer, queue in self.queues.items()}
        last_finishes = nodes.seq(self.step(None, self.batches, span))
        return [
            *(counter.declaration for counter in [*counters, *pointers]),
            *self.line.declarations,
            *(address.set(pointer, span) for address, pointer in pointers.items()),
            self.body(self.loop),
            nodes.loop(nodes.var("left"), self.plan.ahead, last_finishes, span=span),
            dataflow.SET_READ_ID.stmt(0, span=span),
        ]

    def body(self, body: Stmt) -> Stmt:
        parts = []
        for part in self.pipeliner.parts(body):
            if not isinstance(part, _Batch):
                parts.append(nodes.with_bodies(part, [self.body(inner) for inner in nodes.bodies(part)]))
                continue
            span, oldest = part.statements[-1].span, {history[0] for history in self.plan.histories[part]}
            parts += [dataflow.SET_READ_ID.stmt(_read_id(self.started.value), span=part.statements[0].span)]
            parts += [pruned(nodes.rewrite(part.only(_START), (tirx.Evaluate, tirx.Bind), self.behind_unfinished))]
            parts += [counter.increment(span) for counter in self.counters_of(part)]
            parts += [self.advance(buffer, pages, span) for buffer, pages in part.pages.items()]
            parts += self.step(part, [batch for batch in self.batches if batch in oldest], span)
        return nodes.seq(parts)

    def behind_unfinished(self, stmt: Stmt) -> Stmt:
        """A new block comes after the unfinished ones, in its reserve and in its address."""
        row = table.device_call(stmt.value)
        if row not in (queues.RESERVE, dataflow.WRITE_POINTER):
            return stmt
        queue = stmt.value.args[0]
        buffer = self.pipeliner.buffers[queue]
        pages = next(batch.pages[buffer] for batch in self.batches if buffer in batch.pages)
        if row is queues.RESERVE:
            return queues.RESERVE.stmt(queue, (self.unfinished[buffer].value + 1) * pages, span=stmt.span)
        return tirx.Bind(stmt.var, self.addresses[buffer].value, stmt.span)

    def advance(self, buffer: CircularBuffer, pages: int, span: Span | None) -> Stmt:
        address, first = self.addresses[buffer], self.pipeliner.first_page(self.queues[buffer])
        following = address.value + pages * buffer.page_bytes
        return address.set(tirx.Select(tirx.EQ(following, first + buffer.bytes), first, following), span)

    def step(self, new: _Batch | None, oldest: list[_Batch], span: Span | None) -> list[Stmt]:
        """Finishes the oldest batch, which is one of `oldest` if there is one, and puts `new` in line."""
        parts = []
        for batch in oldest:
            at = batch.statements[-1].span
            barrier = dataflow.READ_BARRIER_OF.stmt(_read_id(self.started.value - self.plan.ahead), span=at)
            counted = [counter.set(counter.value - 1, at) for counter in self.counters_of(batch)]
            parts.append(self.line.run(self.batches.index(batch), [barrier, *counted]))
        job = None if new is None else self.batches.index(new)
        return [*parts, *self.line.shift(job, span), self.started.increment(span)]

    def counters_of(self, batch: _Batch) -> list[Counter]:
        return list(dict.fromkeys(self.unfinished[buffer] for buffer in batch.pages))


def _read_id(batch_number: Expr) -> Expr:
    return tirx.truncmod(batch_number, _IDS) + 1
