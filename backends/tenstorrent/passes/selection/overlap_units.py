"""Keeps the FPU and the SFPU busy at once, where that is estimated to be faster.

The chains and masks that end a section go to the pack thread, which runs them while the math thread fills the other
half of DST. If such an op leaves the math thread little to do, the ops that read its result by rows take turns with it:
the sections that read one row run beside those that make the next. The result is then pushed a row at a time.

Needs the compute kernel's calls. Leaves the calls of the other kernels in their order.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nests import Nest
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt

from ...ir.calls import pack_sfpu, queues, registers, table
from ...ir.calls.row import DeviceCall
from ...ir.values import tile_count
from ..common.estimates import Estimator
from ..common.kinds import launch_pass
from ..common.sections import in_kernel, kernel_of
from ..compute.row_pipelines import may_interleave, may_overlap
from .section_times import Op, Times, calls_in_loops, makespan

_LEAST_SAVED = 600  # cycles, to be worth the code of ops that take turns
_LEAST_GAIN = 0.05  # for an op by itself, whose last section then keeps the next op waiting


@launch_pass
def overlap_units(func: PrimFunc, mod: Module) -> PrimFunc:
    if not any(map(pack_sfpu.can_move, table.rows_in(func.body))) or not may_overlap(func, mod):
        return func
    return nodes.with_body(func, _Overlapper(Estimator(mod), may_interleave(func, mod)).body(func.body))


@dataclass(frozen=True)
class _Pipeline:
    """In each of its `rounds`, the `maker` fills the next part of its result, and the `readers` take the last."""

    maker: Op
    readers: Sequence[Op]
    rounds: int

    def turns(self) -> Iterator[tuple[int, Op | None, int, int]]:
        """The stretches of a round: how many sections each has, their reader, and the first of its and the maker's."""
        own, first = self.maker.count // self.rounds, 0
        for reader in self.readers:
            count = reader.count // self.rounds
            paired = min(count, max(own - first, 0))
            yield from ((n, reader, at, first + at) for n, at in ((paired, 0), (count - paired, paired)) if n)
            first += count
        if first < own:
            yield own - first, None, 0, first

    def order(self) -> list[Op]:
        """The op of each section."""
        own = self.maker.count // self.rounds
        round_: list[Op] = []
        for count, reader, _, first in self.turns():
            round_ += ([self.maker] * (first < own) + ([reader] if reader else [])) * count
        last = [reader for reader in self.readers for _ in range(reader.count // self.rounds)]
        return [*[self.maker] * own, *round_ * (self.rounds - 1), *last]

    def calls(self) -> list[Stmt]:
        maker, value, span = self.maker, self.maker.result, self.maker.span
        own, tiles = maker.count // self.rounds, tile_count(value) // self.rounds

        def made(round_: Expr, number: Expr) -> Stmt:
            return _packing_from(maker.numbered(round_ * own + number), round_ * tiles)

        def read(reader: Op, round_: Expr | int, number: Expr) -> Stmt:
            return reader.numbered(round_ * (reader.count // self.rounds) + number)

        push, done = queues.PUSH.stmt(value, tiles, span=span), nodes.var("row_block")
        # This comes after the next row's first section, or the pack thread would have nothing to do meanwhile.
        waits, steady = [queues.WAIT.stmt(value, (done + 1) * tiles, span=span)], []
        for count, reader, at, first in self.turns():
            turn = _counter(count)
            pair = [made(done + 1, first + turn)] if first < own else []
            pair += [*waits, read(reader, done, at + turn)] if reader else []
            steady.append(_loop(turn, count, pair))
            waits = []
        start = _counter(own)
        parts = [_loop(start, own, [made(nodes.const(0), start)]), push]
        parts.append(nodes.loop(done, self.rounds - 1, nodes.seq([*steady, push]), span=span))
        parts.append(queues.WAIT.stmt(value, tile_count(value), span=span))
        for reader in self.readers:
            turn = _counter(count := reader.count // self.rounds)
            parts.append(_loop(turn, count, [read(reader, self.rounds - 1, turn)]))
        return parts


def _counter(trips: int) -> Expr:
    return nodes.var("turn") if trips > 1 else nodes.const(0)


def _loop(counter: Expr, trips: int, parts: Sequence[Stmt]) -> Stmt:
    return nodes.loop(counter, trips, nodes.seq(parts)) if trips > 1 else nodes.seq(parts)


def _packing_from(section: Stmt, pushed: Expr) -> Stmt:
    """A pack counts its page from the last push."""

    def shifted(stmt: Stmt) -> Stmt:
        row = table.device_call(stmt)
        if row is None or row not in registers.PACKS or "tile" not in row.params:
            return stmt
        slot, value, page = stmt.value.args
        return row.stmt(slot, value, page - pushed, span=stmt.span)

    return nodes.rewrite(section, tirx.Evaluate, shifted)


class _Overlapper:
    def __init__(self, estimator: Estimator, interleaves: bool) -> None:
        self.estimator, self.interleaves = estimator, interleaves

    def body(self, body: Stmt) -> Stmt:
        parts, rest = [], nodes.statements(body)
        while rest:
            stmt, *rest = rest
            if kernel_of(stmt) is None:
                parts.append(nodes.with_bodies(stmt, [self.body(inner) for inner in nodes.bodies(stmt)]))
            elif (op := Op.of(stmt)) is None or not any(pack_sfpu.can_move(row) for row, _ in op.calls):
                parts.append(stmt)
            elif found := self.interleaves and self.interleaved(op, rest):
                parts.append(found[0])
                rest = rest[found[1] :]
            else:
                parts.append(self.fastest(op).to_stmt())
        return nodes.seq(parts)

    def cycles(self, order: Sequence[Op]) -> float:
        times = {key: Times.of(op, self.estimator) for key, op in {id(op): op for op in order}.items()}
        return makespan((times[id(op)] for op in order), self.estimator)

    def fastest(self, op: Op) -> Op:
        """Of an op by itself."""
        moved = op.with_sfpu_on_pack_thread() if op.count > 1 else None
        if moved is None or self.cycles([moved] * op.count) > (1 - _LEAST_GAIN) * self.cycles([op] * op.count):
            return op
        return moved

    def interleaved(self, op: Op, rest: Sequence[Stmt]) -> tuple[Stmt, int] | None:
        """`op` in turns with the first ops of `rest`, and how many statements of `rest` that stands for."""
        maker = op.with_sfpu_on_pack_thread()
        if maker is None or not _only_queues(maker) or maker.result in maker.operands:
            return None
        best, most_saved, plain = None, 0.0, [self.fastest(op)]
        readers: list[Op] = []
        for place, written, reader in _readers(maker, rest):
            plain.append(self.fastest(written))
            in_order = self.cycles([each for own in plain for each in [own] * own.count])
            # A reader has sections of its own, or shares those of the last.
            shared = readers[-1].sharing_with(reader, self.estimator.tensix.dst_tiles) if readers else None
            choices = [[*readers, reader], *([[*readers[:-1], shared]] if shared else [])]
            pipelines = [_Pipeline(maker, ops, rounds) for ops in choices if (rounds := _most_rounds(maker, ops))]
            if not pipelines:
                break
            cycles, pipeline = min(((self.cycles(each.order()), each) for each in pipelines), key=lambda pair: pair[0])
            readers = list(pipeline.readers)
            if in_order - cycles > max(most_saved, _LEAST_SAVED):
                best, most_saved = (pipeline, place + 1), in_order - cycles
        return best and (_with_queue_calls(best[0], rest[: best[1]]), best[1])


def _has(op: Op, row: DeviceCall) -> bool:
    return any(own.name == row.name for own, _ in op.calls)


def _only_queues(maker: Op) -> bool:
    """Whether its whole result is reserved before its sections, and pushed after them."""
    return queues.PUSH in map(table.device_call, maker.after) and not _has(maker, queues.PUSH)


def _queue_call(stmt: Stmt) -> tuple[DeviceCall | None, Buffer | None]:
    """Of a statement that is one wait or pop of the compute kernel's."""
    row = table.device_call(stmt.body) if kernel_of(stmt) == "compute" else None
    return (row, stmt.body.value.args[0]) if row in (queues.WAIT, queues.POP) else (None, None)


def _readers(maker: Op, rest: Sequence[Stmt]) -> Iterator[tuple[int, Op, Op]]:
    """The ops that come next, read the maker's result, and need nothing else that one of them makes or frees.

    Each is given with its place, as it is written, and with its chains on the pack thread.
    """
    made, popped = set[Buffer](), set[Buffer]()
    for place, stmt in enumerate(rest):
        row, value = _queue_call(stmt)
        if row is queues.POP:
            popped.add(value)
        elif row is queues.WAIT:
            if value in made | popped:
                return
        elif not isinstance(stmt, tirx.AllocBuffer):
            op = Op.of(stmt)
            reader = op and op.with_sfpu_on_pack_thread()
            if op is None or reader is None or _has(op, queues.PUSH) or maker.result not in op.operands:
                return
            if op.operands & (made | popped) or op.result in {maker.result, *made, *popped}:
                return
            made.add(op.result)
            yield place, op, reader


def _most_rounds(maker: Op, readers: Sequence[Op]) -> int | None:
    """The most equal parts that the maker fills in order, and that no reader is ahead of."""
    value, shared = maker.result, math.gcd(maker.count, *(reader.count for reader in readers))
    written, read = _last_pages(maker, value), [_last_pages(reader, value) for reader in readers]
    for rounds in range(shared, 1, -1):
        if shared % rounds == 0 and tile_count(value) % rounds == 0:
            ends = np.arange(1, rounds + 1) * (tile_count(value) // rounds)
            if all((pages.reshape(rounds, -1).max(axis=1) < ends).all() for pages in (written, *read)):
                return rounds
    return None


def _last_pages(op: Op, value: Buffer) -> np.ndarray:
    """For each section, the last page of `value` that it writes or reads."""
    last, whole = np.zeros(op.count, np.int64), np.full(op.count, tile_count(value) - 1)
    for loops, row, given in calls_in_loops(nodes.seq(op.section)):
        nest = Nest((*op.subblocks.levels, *loops))
        for name in (name for name in {*(row.formats or ()), "cb"} if value.same_as(given.get(name))):
            if "count" in given:  # it goes on from the last pack
                last = np.arange(1, op.count + 1) * int(given["count"]) - 1
                continue
            page = given.get(name.replace("cb", "tile"), nodes.const(0))
            if nest.trips is None or set(nodes.find(page, nodes.Var)) - {loop.loop_var for loop in nest.loops}:
                return whole
            rows, columns, depth = (int(given.get(size, 1)) for size in ("rows", "columns", "depth"))
            page += (rows - 1) * depth if name == "cb_a" else columns - 1
            last = np.maximum(last, np.reshape(nest.values_of(page), (op.count, -1)).max(axis=1))
    return last


def _with_queue_calls(pipeline: _Pipeline, following: Sequence[Stmt]) -> Stmt:
    """`following` are the readers, with the waits, pops and allocations among them. Only the pops stay behind."""
    maker, value = pipeline.maker, pipeline.maker.result
    calls = [(stmt, *_queue_call(stmt)) for stmt in following]
    waits = [stmt for stmt, row, queued in calls if row is queues.WAIT and not value.same_as(queued)]
    reserves = [x for op in (maker, *pipeline.readers) for x in op.before if table.device_call(x) is queues.RESERVE]
    pushes = [x for op in pipeline.readers for x in op.after if table.device_call(x) is queues.PUSH]
    return nodes.seq(
        [
            *(stmt for stmt in following if isinstance(stmt, tirx.AllocBuffer)),
            *waits,
            in_kernel("compute", [*reserves, *pipeline.calls(), *pushes], maker.span),
            *(stmt for stmt, row, _ in calls if row is queues.POP),
        ]
    )
