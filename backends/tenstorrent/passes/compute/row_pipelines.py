"""Finds the maps whose SFPU work can hide the FPU work of the gemms and row reductions that read their results.

`overlap_units` has such ops take turns, a row of tiles at a time. For that they must be neighbours, which the pass here
sees to, and their subblocks must lie within rows. Needs ops that have their homes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import TypeVar

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ...ir.calls import fpu, pack_sfpu
from ...ir.costs import DIRECT
from ...ir.formats import ENCODED
from ...ir.tensix import Tensix, option
from ...ir.types import LaunchType, ProgramType
from ...ir.values import Home, format_of, type_of
from ..common.estimates import Estimator
from ..common.kinds import launch_pass
from ..common.room import SHORT_OF_CODE, allowance_of
from ..vectors.graph import SPREADS, Node
from .fpu_reductions import reduces_on_fpu
from .op_steps import Work, lane_axis
from .subblocks import Subblocks

_Op = TypeVar("_Op")
_LEAST_CHAIN = 150  # cycles for a tile, beyond its own reads; less would not pay for the inits of taking turns


def may_overlap(func: PrimFunc, mod: Module) -> bool:
    """Whether the pack thread may run chains. The SFPU reads a 16-bit DST as the FPU's operands would have it."""
    tensix = Tensix.of(mod)
    if not option(mod, "overlap_units") or SHORT_OF_CODE in mod.attrs:
        return False
    if tensix.dst_sections == 1 or ProgramType.of(mod["main"]).has_prints:
        return False
    values = (each for each in nodes.find(func.body, nodes.Var) if nodes.is_buffer(each) and tile.is_tile(each))
    return tensix.dst_is_32_bit or all(each.is_float and each not in ENCODED for each in map(format_of, values))


def may_interleave(func: PrimFunc, mod: Module) -> bool:
    """Ops that take turns have all their values in L1 at once."""
    return may_overlap(func, mod) and allowance_of(func, mod).share > 0 and not option(mod, "subblock_sync")


@launch_pass
def adjoin_row_readers(func: PrimFunc, mod: Module) -> PrimFunc:
    if not may_interleave(func, mod):
        return func
    return nodes.with_body(func, RowPipelines(func, mod).adjoined(func.body))


@dataclass(frozen=True, eq=False)
class _Unit:
    """Statements that stay together: the ops of one section of DST with their allocations, or any other one."""

    statements: Sequence[Stmt]

    @cached_property
    def ops(self) -> list[tile.TileOp]:
        return list(tile.ops_in(nodes.seq(self.statements)))

    @cached_property
    def reads(self) -> set[Buffer]:
        return {operand for op in self.ops for operand in op.operands}

    @cached_property
    def writes(self) -> set[Buffer]:
        return {op.result for op in self.ops if op.result is not None}

    @property
    def only_computes(self) -> bool:
        return isinstance(tile.parse(self.statements[-1]), tile.Map | tile.Gemm | tile.Reduce)

    @property
    def is_barrier(self) -> bool:
        """Nothing moves past what changes a scalar, or holds DST for longer than its own section."""
        allocated = {stmt.buffer for stmt in self.statements if isinstance(stmt, tirx.AllocBuffer)}
        held = (tile.is_state(x) and type_of(x).home is Home.DST for x in self.reads | self.writes | allocated)
        stores = nodes.find(list(self.statements), tirx.BufferStore)
        return any(held) or not all(tile.is_tile(store.buffer) for store in stores)

    def depends_on(self, others: Sequence["_Unit"]) -> bool:
        return any(self.reads & other.writes or self.writes & (other.reads | other.writes) for other in others)


def _units(body: Stmt) -> list[_Unit]:
    units, run = [], []
    for stmt in nodes.statements(body):
        run.append(stmt)
        result = op.result if (op := tile.parse(stmt)) else None
        stays = result is not None and type_of(result).home is Home.DST and not tile.is_state(result)
        if not stays and not tile.is_value_allocation(stmt):
            units.append(_Unit(run))
            run = []
    return [*units, _Unit(run)] if run else units


class RowPipelines:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        views = LaunchType.of(func).tensors
        written = {view.tensor for view in views.values() if view.is_written}
        self.constant = {name for name, view in views.items() if view.tensor not in written}
        self.tensix, self.estimator, self.subblocks = Tensix.of(mod), Estimator(mod), Subblocks(mod)

    def adjoined(self, body: Stmt) -> Stmt:
        units = _units(nodes.seq(tile.map_bodies(stmt, self.adjoined) for stmt in nodes.statements(body)))
        for maker in [unit for unit in units if self.chain_cycles(unit)]:
            place = units.index(maker)
            units[place:] = self.with_readers_next(maker, units[place + 1 :])
        return nodes.seq(stmt for unit in units for stmt in unit.statements)

    def with_readers_next(self, maker: _Unit, rest: list[_Unit]) -> list[_Unit]:
        """What a reader needs goes before the maker, and what else needs the maker goes after the readers."""
        best = [maker, *rest]
        before: list[_Unit] = []
        readers: list[_Unit] = []
        after: list[_Unit] = []
        for place, unit in enumerate(rest, 1):
            if unit.is_barrier:
                break
            if self.reads_rows(unit, maker) and not unit.depends_on([*readers, *after]):
                readers.append(unit)
                if gemms := [each for each in readers if _first(each, tile.Gemm)]:
                    others = [each for each in readers if each not in gemms]
                    best = [*before, maker, *gemms, *others, *after, *rest[place:]]
            elif not unit.depends_on([maker, *readers, *after]) and self.may_pass(unit, after):
                before.append(unit)
            elif unit.only_computes or isinstance(tile.parse(unit.statements[-1]), tile.Store):
                after.append(unit)
            else:
                break
        return best

    def may_pass(self, unit: _Unit, others: Sequence[_Unit]) -> bool:
        """Whether it may go before those of `others` that store."""
        op = tile.parse(unit.statements[-1])
        is_constant = isinstance(op, tile.Load) and op.window.source.name in self.constant
        return unit.only_computes or is_constant or all(other.only_computes for other in others)

    def chain_cycles(self, unit: _Unit) -> float:
        """For each tile, if the unit makes several rows of a value and ends in chains that are long enough."""
        last = tile.parse(unit.statements[-1])
        # The chains that end a gemm's sections hide that gemm already.
        if not isinstance(last, tile.Map) or unit.is_barrier or len(unit.ops) > 1:
            return 0
        *batch, rows, _ = self.tensix.tile_counts(last.result)
        if tile.is_state(last.result) or rows == 1 or any(count > 1 for count in batch) or not _ends_in_chains(unit):
            return 0
        cycles, reading = 0.0, 0.0
        for node in Work.of(last).root.walk():
            if node.row and node.row.uses_sfpu:
                cycles += self.estimator.cycles(node.row)
            elif node.row and node.row not in SPREADS:  # those are read once for a subblock
                is_direct = node.is_read and not node.format.is_narrow and self.tensix.dst_is_32_bit
                reading += self.estimator.cycles(node.row, DIRECT if is_direct else node.format)
        return cycles if cycles - reading >= _LEAST_CHAIN else 0

    def reads_rows(self, unit: _Unit, maker: _Unit) -> bool:
        """Whether each row of its result needs only that row of the maker's, and its own work is the FPU's."""
        value: Buffer = maker.ops[-1].result
        if not unit.only_computes or not _ends_in_chains(unit) or unit.writes & (maker.reads | maker.writes):
            return False
        if gemm := _first(unit, tile.Gemm):
            return value.same_as(gemm.a) and not value.same_as(gemm.b)
        if (op := _first(unit, tile.Reduce)) is None:
            return False
        return value.same_as(op.source) and lane_axis(op) == 1 and reduces_on_fpu(op, self.tensix)

    def widths(self, body: Stmt) -> dict[Stmt, int]:
        """The most tiles of a row in a subblock, by the last statement of each op that is to take turns."""
        units, found = _units(body), dict[Stmt, int]()
        for place, maker in enumerate(units):
            if cycles := self.chain_cycles(maker):
                found |= {unit.statements[-1]: n for unit, n in self.shares(maker, cycles, units[place + 1 :])}
        return found

    def shares(self, maker: _Unit, cycles: float, rest: Sequence[_Unit]) -> Iterator[tuple[_Unit, int]]:
        """Each of the maker's sections hides one of a reader's, so those are cut to about the same length."""
        last = maker.ops[-1]
        assert isinstance(last, tile.Map)
        width = self.subblocks.of_map(Work.of(last))[1]
        turns = self.tensix.tile_counts(last.result)[-1] // width
        spare = 0  # the slots that the last gemm leaves, which a reduction can share its sections by
        for number, unit in enumerate(takewhile(lambda unit: self.reads_rows(unit, maker), rest)):
            gemm = _first(unit, tile.Gemm)
            if gemm and turns > 0:
                own = self.gemm_width(gemm, turns, width * cycles)
                turns, spare = turns - self.tensix.tile_counts(gemm.result)[-1] // own, self.tensix.dst_tiles - own
            elif not gemm and number > 0 and max(turns, spare) > 0:  # a reduction alone is too little to hide
                own, turns, spare = 1, turns - 1, spare - 1
            else:
                return
            yield from ((maker, width), (unit, own))

    def gemm_width(self, op: tile.Gemm, turns: int, hidden: float) -> int:
        """The one that leaves least of a row's time unhidden, where `turns` sections may each hide so many cycles."""
        columns = self.tensix.tile_counts(op.result)[-1]

        def unhidden(width: int) -> float:
            step = self.estimator.cycles(fpu.MATMUL, format_of(op.a), shape=(1, width))
            section, count = self.tensix.tiles(op.depth) * step, columns // width
            return count * (section + self.estimator.op_latency()) - min(count, turns) * min(section, hidden)

        return min((n for n in range(self.tensix.dst_tiles, 0, -1) if columns % n == 0), key=unhidden)


def _first(unit: _Unit, kind: type[_Op]) -> _Op | None:
    return next((op for op in unit.ops if isinstance(op, kind)), None)


def _on_sfpu(op: tile.Map) -> list[Node]:
    return [node for node in Work.of(op).root.walk() if node.row and node.row.uses_sfpu]


def _ends_in_chains(unit: _Unit) -> bool:
    """Whether all that the SFPU does for it is chains, which nothing of the FPU's follows."""
    *earlier, last = unit.ops
    if any(_on_sfpu(op) for op in earlier if isinstance(op, tile.Map)):
        return False
    if not isinstance(last, tile.Map):
        return True
    calls = [(node, node.row) for node in Work.of(last).root.walk() if node.row]
    own = {node: row for node, row in calls if row.uses_sfpu}
    is_followed = any(operand in own for node, _ in calls if node not in own for operand in node.operands)
    return not is_followed and all(map(pack_sfpu.can_move, own.values()))
