"""Lets the one reader of a gemm or a reduction work on it in DST, and a gemm start from a map's result there.

A reduction on the SFPU likewise takes each tile of its terms from DST, as a map makes it.
The two ops are brought together, and the value between them gets DST as its home. Needs maps that fit DST.
"""

import math
from collections import Counter

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ...ir.calls import fpu
from ...ir.tensix import Tensix
from ...ir.values import Home, format_of, type_of, with_types
from ..common.estimates import Estimator
from ..common.kinds import launch_pass
from ..vectors.graph import Node, graph_of, with_graph
from ..vectors.slots import Allocator, needs_clean_slot
from .dst_operands import is_unrounded, reading_from_dst
from .fpu_reductions import reduces_on_fpu
from .op_steps import Work, combining
from .subblocks import Subblocks


@launch_pass
def keep_in_dst(func: PrimFunc, mod: Module) -> PrimFunc:
    keeper = _Keeper(func, mod)
    func = nodes.with_body(func, keeper.body(func.body))
    return with_types(func, {value: {"home": Home.DST} for value in keeper.kept})


def can_move_past(op: tile.TileOp, others: list[Stmt]) -> bool:
    """Whether `others` leave alone all that `op` reads, and none of them shows what DST held last."""
    passed = list(tile.ops_in(nodes.seq(others)))
    if any(isinstance(other, tile.Print) and other.form == "dst" for other in passed):
        return False
    written = {other.result for other in passed}
    assigned = [store.buffer for store in nodes.find(others, tirx.BufferStore)]
    return written.isdisjoint(op.operands) and not nodes.mentions(op.to_stmt(), assigned)


class _Keeper:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.allocator = Tensix.of(mod), Allocator(mod)
        self.subblocks, self.estimator = Subblocks(mod), Estimator(mod)
        results = (op.result for op in tile.ops_in(func.body) if op.result is not None)
        self.accumulators = {result for result in results if type_of(result).home is Home.DST}
        self.readers = Counter(operand for op in tile.ops_in(func.body) for operand in set(op.operands))
        self.kept: list[Buffer] = []

    def body(self, body: Stmt) -> Stmt:
        done: list[list[Stmt]] = []  # runs of statements that must stay together
        made: dict[Buffer, tuple[tile.TileOp, list[Stmt]]] = {}
        for stmt in (stmt for stmt in nodes.statements(body) if not tile.is_value_allocation(stmt)):
            if (op := tile.parse(stmt)) is None:
                done.append([tile.map_bodies(stmt, self.body)])
                continue
            run: list[Stmt] = []
            for producer, earlier in (made[value] for value in op.operands if value in made):
                later = next(place for place, other in enumerate(done) if other is earlier) + 1
                between = [part for other in done[later:] for part in other]
                if all(can_move_past(each, between) for each in tile.ops_in(nodes.seq(earlier))) and (
                    joined := self.joined(producer, op)
                ):
                    op, run = joined, done.pop(later - 1)
                    self.kept.append(producer.result)
                    break
            done.append([*run, *tile.emit(op)])
            ends_section = isinstance(op, tile.Map) and (run or not self.accumulators.isdisjoint(op.operands))
            if op.result is not None and not tile.is_state(op.result) and self.readers[op.result] == 1:
                made |= {} if ends_section else {op.result: (op, done[-1])}
        return nodes.seq(stmt for run in done for stmt in run)

    def joined(self, producer: tile.TileOp, reader: tile.TileOp) -> tile.TileOp | None:
        """`reader`, as it is when `producer` leaves its result in DST."""
        value: Buffer = producer.result
        if not self.accumulators.isdisjoint([reader.result, *reader.operands]):
            return None  # it is in the section of a loop's sum, which has the slots
        if isinstance(reader, tile.Gemm) and (root := graph_of(producer)):
            is_addend = value.same_as(reader.addend) and not (value.same_as(reader.a) or value.same_as(reader.b))
            return reader if is_addend and is_unrounded(value, [root]) and self.leaves_room(root, value) else None
        if isinstance(reader, tile.Reduce) and isinstance(producer, tile.Map):
            return reader if self.makes_terms(Work.of(producer), reader) else None
        if not isinstance(producer, tile.Gemm | tile.Reduce) or not isinstance(reader, tile.Map):
            return None
        if (root := reading_from_dst(reader, value, self.tensix)) is None:
            return None
        if self.allocator.slots(root) > self.tensix.dst_tiles:
            return None
        joined = with_graph(reader, root)
        if isinstance(producer, tile.Reduce) or self.leaves_room(root, value):
            return joined
        return joined if self.saves_time(producer, Work(joined, root)) else None

    def saves_time(self, gemm: tile.Gemm, last: Work) -> bool:
        """Whether a shallow gemm loses less in smaller subblocks than a trip through L1 takes."""

        def cycles(work: Work | None) -> float:
            shape = self.subblocks.of_gemm(gemm, None, work)
            steps = self.tensix.tiles(gemm.depth) * self.estimator.cycles(fpu.MATMUL, format_of(gemm.a), shape=shape)
            assert fpu.MATMUL.init is not None
            return (steps + (self.estimator.cycles(fpu.MATMUL.init) if work else 0)) / math.prod(shape)

        return cycles(last) < cycles(None) + self.estimator.arithmetic()

    def makes_terms(self, terms: Work, op: tile.Reduce) -> bool:
        """One slot takes each term in turn, so the FPU would not find it clean."""
        if reduces_on_fpu(op, self.tensix) or not self.tensix.dst_is_32_bit or terms.has_relu:
            return False
        if not is_unrounded(op.source, [terms.root]) or any(map(needs_clean_slot, terms.root.walk())):
            return False
        return self.allocator.slots(combining(op, terms, self.tensix).root) <= self.tensix.dst_tiles

    def leaves_room(self, root: Node, value: Buffer) -> bool:
        """Whether a gemm's subblocks keep their size. Smaller ones unpack their operands more often."""
        slots, tiles = self.allocator.slots(root), math.prod(self.tensix.tile_counts(value))
        return slots == 1 or slots * tiles <= self.tensix.dst_tiles
