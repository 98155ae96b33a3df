"""Quick estimates from the machine's costs, for choices that are made before there is a program to time."""

import math
from collections.abc import Sequence

from tilelang.ir import evaluate, indices, nodes, tile
from tilelang.ir.nodes import Module
from tilelang.ir.scalar_ops import scalar_op
from tilelang.targets.cost_model import CostModel, GemmLoop
from tilelang.targets.description import query

from ...ir import costs, l1
from ...ir.calls import chain, codecs, fpu, lane_moves, pieces, queues, registers, sfpu
from ...ir.calls.row import DeviceCall
from ...ir.formats import TILE_DTYPES, Format
from ...ir.machine import machine_of
from ...ir.tensix import Tensix, option
from ...ir.values import format_of

_SHARE_OF_DRAM = 0.75  # the rest is lost where packets meet on the NoC


def only_drops_axes(op: tile.TileOp) -> bool:
    """Whether it is a copy that drops or adds axes of length 1. Such a map is gone once the tiled axes are chosen."""
    if not isinstance(op, tile.Map) or not isinstance(op.expr, nodes.Load):
        return False
    own, read = (
        [(index, extent) for index, extent in zip(used, nodes.static_shape(value), strict=True) if extent > 1]
        for used, value in ((op.axes, op.result), (op.expr.indices, op.expr.source))
    )
    is_alike = len(own) == len(read) and len(op.axes) != len(op.expr.indices)
    return is_alike and all(a.same_as(b) and m == n for (a, m), (b, n) in zip(own, read, strict=True))


class Estimator(CostModel):
    """In cycles. The passes ask it, and so does the library when it picks block sizes."""

    def __init__(self, mod: Module) -> None:
        self.tensix, self.machine = Tensix.of(mod), machine_of(mod)
        self.setting, self.strategy = costs.Setting.of(self.tensix), str(option(mod, "accumulation_strategy"))
        self.cores, self.memory, self.tile = math.prod(query(mod, "grid")), l1.capacity(mod).bytes, self.tensix.tile
        self.columns = int(query(mod, "grid")[0]) if option(mod, "deal_by_columns") else 0

    def cycles(self, row: DeviceCall, *formats: str, shape: tuple[int, int] = (1, 1)) -> float:
        """Of the slowest thread."""
        return max(self.machine.cycles(row, self.setting, formats, shape).values())

    def tile_bytes(self, dtype: str) -> int:
        return Format.holding(dtype).page_bytes(self.tile) if dtype in TILE_DTYPES else super().tile_bytes(dtype)

    def sum_bytes(self) -> int:
        return self.tile_bytes("float32" if self.tensix.dst_is_32_bit else "bfloat16")

    def product(self, dtype: str) -> float:
        return self.cycles(fpu.MATMUL, dtype, shape=(1, 4)) / 4

    def piece(self) -> float:
        """A data mover's time to ask for part of a tile, with its share of finding where that is."""
        return self.cycles(pieces.READ)

    def arithmetic(self) -> float:
        return self.cycles(fpu.COPY, costs.DIRECT if self.tensix.dst_is_32_bit else "bfloat16")

    def exponential(self) -> float:
        return self.cycles(sfpu.FUNCTIONS["exp"])

    def lane_move(self) -> float:
        """Of a tile's columns, which go through two transposes."""
        rows = (fpu.TRANSPOSE, lane_moves.move_of("rows", range(self.tile)), sfpu.TRANSPOSE_IN_DST)
        return sum(self.cycles(row, costs.DIRECT) for row in rows)

    def tile_cycles(self, op: tile.TileOp) -> float:
        """For each tile of the result, or of what is reduced."""
        if isinstance(op, tile.Gemm):
            return self.tensix.tiles(op.depth) * self.product(format_of(op.a))
        if only_drops_axes(op):
            return 0
        if isinstance(op, tile.Map):
            functions = [call for call in nodes.find(op.expr, nodes.Call) if scalar_op(call)]
            steps = nodes.find(op.expr, (nodes.Load, *evaluate.BINARY_OPS))
            moves = sum(not indices.sweeps_rectangle(load.indices, op.axes) for load in tile.tile_loads(op.expr))
            work = len(functions) * self.exponential() + max(len(steps), 1) * self.arithmetic()
            return work + moves * self.lane_move()
        return 0 if isinstance(op, tile.Load | tile.Store) else 2 * self.arithmetic()

    def coding(self, op: tile.Load | tile.Store, format: Format, ops: Sequence[tile.TileOp]) -> float:
        """The SFPU's work on each tile that is moved in a format. Any float takes about as long as a float16."""
        if format not in codecs.CODECS:
            return 0
        codec = codecs.CODECS[Format.FLOAT16]
        if isinstance(op, tile.Store):
            return self.step(codec.encode_without_nan)
        names = {op.result, *(each.result for each in ops if only_drops_axes(each) and op.result in set(each.operands))}
        readers = (each for each in ops if each.result not in names and not names.isdisjoint(each.operands))
        is_factor = all(isinstance(each, tile.Gemm) for each in readers)
        return 0 if is_factor and format is Format.FLOAT16 else self.step(codec.decode_finite)

    def step(self, row: DeviceCall) -> float:
        return self.cycles(chain.chain_of("All", [(row, ["x0"])]))

    def op_latency(self) -> float:
        """Its settings, its queue, and the first tile's way through."""
        rows = (registers.SET_SOURCE_FORMATS, registers.SET_PACK_FORMAT, fpu.COPY.init, fpu.COPY, registers.PACK)
        return sum(self.cycles(row) for row in (*rows, queues.PUSH, queues.WAIT) if row)

    def read(self, size: int) -> float:
        # The tiles of a batch come from several banks at once, and then pass one by one through the core's own link.
        return self.machine.read_cycles(self.tile_bytes("bfloat16")) + size / self.machine.link_bandwidth

    @property
    def streaming_bandwidth(self) -> float:
        """What all the cores together get of DRAM."""
        return _SHARE_OF_DRAM * self.machine.dram_bandwidth

    def gemm_loop(self, loop: GemmLoop, strategy: str | None = None) -> float:
        """`strategy` is a value of the option `accumulation_strategy`, in place of the module's."""
        strategy = strategy or self.strategy
        # A sender moves each tile twice: it reads it, and then multicasts it. A few cores with a block each make up
        # for that, as their writers are free to take half of the loads.
        link = self.machine.link_bandwidth
        has_help = loop.blocks == 1 and self.cores * link <= self.machine.dram_bandwidth
        sending = 0 if self.cores == 1 or has_help else 1 / link
        first, later = (self.read(size) + size * sending for size in (loop.bytes_a_trip, loop.fresh_bytes))
        computing, reloading = loop.tiles * loop.depth * self.product(loop.dtype), loop.tiles * self.arithmetic()
        ending = 0.0
        if loop.trips > 1 and (loop.tiles > self.tensix.dst_tiles or strategy == "l1-pack"):
            sections = -(-loop.tiles // self.tensix.dst_tiles)
            computing += sections * self.cycles(registers.RELEASE) + (reloading if strategy == "dst" else 0)
            sums = Format.FLOAT32 if self.tensix.dst_is_32_bit else Format.BFLOAT16
            computing = max(computing, loop.tiles * self.cycles(registers.PACK, sums))
            ending = self.op_latency() + reloading
        blocks = [max(loop.trips * reading, loop.trips * computing + ending) for reading in (first, later)]
        # The first trip's reading, or the last one's computing, overlaps with nothing, and nor does its multicast.
        # A core on its own reads the first two factors at once, one on each NoC.
        alone = self.read(loop.bytes_a_trip if self.cores > 1 else loop.bytes_a_trip // 2)
        together = loop.unshared_bytes / self.machine.dram_bandwidth  # all the cores ask for their first at once
        waiting = min(alone, computing) + (max(alone, together) if self.cores > 1 else 0)
        return waiting + blocks[0] + (loop.blocks - 1) * blocks[1]
