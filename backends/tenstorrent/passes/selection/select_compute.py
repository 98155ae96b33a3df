"""Turns the steps of scheduled IR into the compute kernel's calls.

Each allocation of the accumulator becomes one DST section: its work, and then its packs. Order, positions and
extents are read from the loops. A call that stands for a loop is made only where the loops prove it right.
"""

from tilelang.ir import nests, nodes, scheduled, tile
from tilelang.ir.nests import Nest
from tilelang.ir.nodes import Expr, Module, PrimFunc, Span, Stmt

from ...ir.calls import queues, registers
from ...ir.calls.row import DeviceCall
from ...ir.formats import BYTES, Format
from ...ir.tensix import Tensix, option
from ...ir.values import format_of, tile_count, tile_number, type_of
from ..common.kinds import launch_pass
from ..common.sections import in_kernel
from ..compute.steps import CLOSE, EVALUATE, OPEN, is_drain
from .math_calls import MathCalls, constant_tiles
from .tile_loops import drains_in_order, for_each_tile

_QUEUE_STEPS = {OPEN: queues.RESERVE, CLOSE: queues.PUSH}


@launch_pass
def select_compute(func: PrimFunc, mod: Module) -> PrimFunc:
    constants = constant_tiles(func, mod)

    def select(body: Stmt) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            if scheduled.is_group(stmt):
                calls = _Group(stmt, constants, mod).calls()
            elif row := _QUEUE_STEPS.get(nodes.op_name(stmt) or ""):
                calls = [row.stmt(stmt.value.args[0], tile_count(stmt.value.args[0]), span=stmt.span)]
            elif scheduled.is_accumulator_allocation(stmt):
                calls = [registers.ACQUIRE.stmt(span=stmt.span)]
            else:
                parts.append(nodes.with_bodies(stmt, [select(inner) for inner in nodes.bodies(stmt)]))
                continue
            parts.append(in_kernel("compute", calls, stmt.span))
        return nodes.seq(parts)

    return nodes.with_body(func, select(func.body))


class _Group:
    """The calls of one group. One that works on a state in DST has no allocation, and only the last has a drain."""

    def __init__(self, group: Stmt, constants: dict[str, nodes.Buffer], mod: Module) -> None:
        self.constants, self.mod = constants, mod
        self.span: Span | None = group.span
        self.joins_queue = tile.is_tile(group.node)  # a packed state joins its own when its loop has ended
        self.subblocks, inner = nests.outer_nest(group.body)
        self.allocates = scheduled.is_accumulator_allocation(inner[0])
        if self.allocates:
            section = nodes.seq(inner[1:])
        else:
            self.subblocks, section = Nest(), group.body
        # A slot holds one tile for the whole section, so its pack can wait until all the work is done.
        self.work = nests.with_only(section, lambda step: not is_drain(step))
        self.drains = list(nests.leaves(nests.with_only(section, is_drain)))

    def call(self, row: DeviceCall, *args: Expr | int) -> Stmt:
        return row.stmt(*args, span=self.span)

    def calls(self) -> list[Stmt]:
        acquire = [self.call(registers.ACQUIRE)] if self.allocates else []
        if not self.drains:
            return [*acquire, *MathCalls(None, self.constants, self.mod, self.span).calls(self.work)]
        ((tiles, drain),) = self.drains
        slot, target, adds = drain.value.args
        result, count = target.source, tile_count(slot.source)
        is_in_order = self.joins_queue and drains_in_order(self.subblocks, tiles, slot, target)
        pushes_subblocks = is_in_order and option(self.mod, "subblock_sync")
        is_plain = nodes.as_int(adds) == 0 and not drain.value.attrs["relu"]
        rows = registers.KEEPING_BITS if is_plain and self.rounding_loses_bits(result) else {}
        rows = registers.OF_PAIRS if format_of(result) in BYTES else rows
        pack_tile, pack_block = (rows.get(row, row) for row in (registers.PACK, registers.PACK_BLOCK))
        if is_in_order and count > 1 and option(self.mod, "combine_pack_tiles"):
            pack = self.call(pack_block, 0, result, count)
        else:
            page = tile_number(slot if pushes_subblocks else target)
            pack = for_each_tile(tiles, slot, self.call(pack_tile, tile_number(slot), result, page))
        packing = [self.call(registers.AWAIT_DST), pack, self.call(registers.RELEASE)]
        if pushes_subblocks:
            packing = self.into_queue(packing, result, count)
        work = MathCalls(result, self.constants, self.mod, self.span).calls(self.work)
        parts = [self.subblocks.around(nodes.seq([*acquire, *work, self.call(registers.COMMIT), *packing]))]
        parts = self.in_mode(parts, registers.SET_PACK_ADDS, adds)
        parts = self.in_mode(parts, registers.SET_PACK_RELU, int(drain.value.attrs["relu"]))
        if self.joins_queue and not pushes_subblocks:
            return self.into_queue(parts, result, tile_count(result))
        return parts

    def rounding_loses_bits(self, result: nodes.Buffer) -> bool:
        """The FPU makes no NaN, -0 or subnormal, so the packer may round what a gemm or its reduction leaves."""
        *_, (_, last) = nests.leaves(self.work)
        is_rounded = format_of(result) in (Format.BFLOAT16, Format.FLOAT16) or not Tensix.of(self.mod).dst_is_32_bit
        return type_of(result).keeps_bits and is_rounded and nodes.op_name(last) == EVALUATE

    def in_mode(self, parts: list[Stmt], switch: DeviceCall, is_on: Expr | int) -> list[Stmt]:
        return parts if nodes.as_int(is_on) == 0 else [self.call(switch, is_on), *parts, self.call(switch, 0)]

    def into_queue(self, parts: list[Stmt], value: nodes.Buffer, count: int) -> list[Stmt]:
        return [self.call(queues.RESERVE, value, count), *parts, self.call(queues.PUSH, value, count)]
