"""Selects the calls that compute in DST, for the steps of one section.

Where the trips of a nest have a slot each, a call is made for all of them before the next, so that it needs one
init. Temporaries take the slots above the accumulator, as many for each as that has. A tile that all the trips read is
brought to DST once.
"""

from collections.abc import Sequence
from itertools import groupby, product

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nests, nodes, ops, scheduled
from tilelang.ir.nests import Nest
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt
from tilelang.targets.description import query

from ...ir.calls import chain, fpu, masks, pack_sfpu, table
from ...ir.calls.row import SPARE, DeviceCall
from ...ir.formats import Format
from ...ir.tensix import Tensix, option
from ...ir.values import Tolerance, fits, format_of, tile_count, tile_counts, tile_number, type_of
from ..compute.steps import EVALUATE
from ..vectors.expr import CONSTANT, HALF_SCALER, SCALER, WIDE_SCALER, constant
from ..vectors.graph import Node, graph
from ..vectors.slots import Allocator, Placed
from .tile_loops import for_each_tile, has_a_slot_for_each_trip, matmul_block


def constant_tiles(func: PrimFunc, mod: Module) -> dict[str, Buffer]:
    """One buffer for each name, though each pass that needs a constant tile makes one of its own."""
    scalers = [constant(name, Tensix.of(mod).tile) for name in (SCALER, WIDE_SCALER, HALF_SCALER)]
    used = [part.source for part in nodes.find(func.body, Region) if nodes.scope_of(part.source) == CONSTANT]
    return {each.name: each for each in (*scalers, *used)}


def _serves_all(read: Placed, later: Sequence[Placed], nest: Nest) -> bool:
    """Whether every trip reads the same tile into a temporary, which no call changes while it is needed."""
    if (
        not read.node.is_read
        or read.output == 0
        or any(SPARE in each.node.row.params for each in later if each.node.row)
    ):
        return False
    # A nest that may make no trip may name a tile that is not there.
    if not nest.trips or nodes.mentions(tile_number(read.node.tiles[0]), [loop.loop_var for loop in nest.loops]):
        return False
    return not any(read.node in each.node.operands and each.output == read.output for each in later)


def _pooling_first(loop: Stmt) -> list[Stmt]:
    """A loop of row maxima whose trips all go into the same slots needs the whole call only on its last trip."""
    whole, (nest, calls) = fpu.REDUCE["max", 1], nests.outer_nest(loop)
    if not isinstance(loop, tirx.For) or not nest.trips or list(map(table.device_call, calls)) != [whole]:
        return [loop]
    (call,), trips = calls, int(loop.extent)
    if trips == 1 or nodes.mentions(whole.arguments(call.value)["dst"], [loop.loop_var]):
        return [loop]
    pooling = nest.without(loop).around(fpu.POOL_ROWS.stmt(*call.value.args, span=call.span))
    own = {inner.loop_var: nodes.var(inner.loop_var.name) for inner in nest.loops[1:]}
    last = nodes.substitute(loop.body, {loop.loop_var: trips - 1, **own})
    return [nodes.loop(loop.loop_var, trips - 1, pooling, span=loop.span), last]


def _where_needed(row: DeviceCall, mask: Stmt) -> Stmt:
    """A tile that is all seen needs no call, and one that is all hidden needs no tests."""
    slot, *limits, value = mask.value.args
    hiding = masks.masking([], masks.adds_value(row)).stmt(slot, value, span=mask.span)
    either = tirx.IfThenElse(masks.hides_all(row, limits), hiding, mask, mask.span)
    return tirx.IfThenElse(masks.is_needed(row, limits), either, None, mask.span)


def _is_hidden(root: Node, nest: Nest) -> Expr | None:
    """Whether a mask that follows a chain sets every element of a subblock, which then need not be computed."""
    if root.row is None or not masks.is_mask(root.row) or masks.adds_value(root.row) or not nest.trips:
        return None
    if not any(node.row and node.row.name == chain.CHAIN.name for node in root.walk()):
        return None
    if any(node.row is None for node in root.walk()):
        return None  # DST holds a gemm's result already
    trips = product(*([(loop.loop_var, n) for n in range(int(loop.extent))] for loop in nest.loops))
    limits = (nodes.substitute(list(root.arguments[:-1]), dict(trip)) for trip in trips)
    return indices.all_of(masks.hides_all(root.row, each) for each in limits)


class MathCalls:
    """`result` is the value that the section is packed to, if this group packs it."""

    def __init__(self, result: Buffer | None, constants: dict[str, Buffer], mod: Module, span: Span | None) -> None:
        self.result, self.constants, self.mod, self.span = result, constants, mod, span
        self.tensix = Tensix.of(mod)

    def calls(self, body: Stmt) -> list[Stmt]:
        parts = []
        for stmt in nodes.statements(body):
            nest, steps = nests.outer_nest(stmt)
            if has_a_slot_for_each_trip(nest, steps):
                parts += [call for step in steps for call in self.step(nest, step)]
            else:
                parts += _pooling_first(nests.with_body(stmt, nodes.seq(self.calls(nests.body_of(stmt)))))
        return parts

    def step(self, nest: Nest, step: Stmt) -> list[Stmt]:
        """The calls of a step, each in the loops of `nest` that it does not stand for."""
        slot = scheduled.slots_in(step)[0]
        if args := ops.GEMM.match(step):
            return [self.matmul(nest, args["a"], args["b"], slot, args["transpose_b"])]
        if args := ops.REDUCE.match(step):
            return [for_each_tile(nest, slot, self.reduce(args["src"], slot, args["kind"], args["dim"]))]
        if nodes.op_name(step) == EVALUATE:
            return self.evaluate(nest, slot, step.value.args[1], step.span)
        return []  # a fill: to the FPU, a released slot already reads as the identity

    def matmul(self, nest: Nest, a: Region, b: Region, slot: Region, transposes: bool) -> Stmt:
        operands = (a.source, b.source, *map(tile_number, (a, b, slot)), int(transposes))
        block = matmul_block(nest, a, b, slot)
        covers_no_loop = nest.loops and not block.first
        if covers_no_loop or not option(self.mod, "block_matmul"):
            return for_each_tile(nest, slot, fpu.MATMUL_TILES.stmt(*operands, span=self.span))
        call = fpu.MATMUL.stmt(*operands, block.columns, block.rows, block.depth, span=self.span)
        return for_each_tile(block.rest, slot, nodes.substitute(call, block.first))

    def reduce(self, source: Region, slot: Region, kind: str, dim: int) -> Stmt:
        row = fpu.REDUCE[kind, dim - len(tile_counts(source.source))]
        # Both operands are read in the format of SrcA, so a scaler there must be as wide as the terms.
        is_wide = not format_of(source).is_narrow and self.tensix.dst_is_32_bit
        # Blackhole turns a row's maximum through SrcB, in the format of the scaler that is there.
        is_turned = row is fpu.REDUCE["max", 1] and query(self.mod, "arch") == "blackhole"
        is_wide &= is_turned or row.formats == ("cb_scaler", "cb")
        scaler = self.constants[WIDE_SCALER if is_wide else SCALER]
        scaler = self.constants[HALF_SCALER] if format_of(source) is Format.PACKED_FLOAT16 else scaler
        return row.stmt(source.source, scaler, self.result, tile_number(source), tile_number(slot), span=self.span)

    def evaluate(self, nest: Nest, slot: Region, expr: Expr, span: Span | None) -> list[Stmt]:
        calls, first, count = [], tile_number(slot), tile_count(slot.source)
        order = Allocator(self.mod).place(graph(expr))
        shared: dict[int, bool] = {}  # whether each accumulator has one tile for all the trips, in its first slot
        for number, placed in enumerate(order):
            node, row = placed.node, placed.node.row
            assert row is not None
            if (needed := (placed.output + 1) * count) > self.tensix.dst_tiles:
                fault = f"with its temporaries, a subblock of {needed} tiles exceeds DST's {self.tensix.dst_tiles}"
                raise CompileError(f"malformed scheduled IR: {fault}", span)
            inputs = [n * count if shared.get(n) else first + n * count for n in placed.inputs]
            shared[placed.output] = is_shared = count > 1 and _serves_all(placed, order[number + 1 :], nest)
            output = placed.output * count if is_shared else first + placed.output * count
            if row.formats:
                sources = [self.constants[x.name] if nodes.scope_of(x) == CONSTANT else x for x in node.sources]
                arguments = [*sources, *map(tile_number, node.tiles), output]
            elif "dst_out" in row.params:
                arguments = [*inputs, output, *node.arguments]
            else:
                arguments = [*inputs, *node.arguments]
            call = (self.read(node, row) if node.is_read else row).stmt(*arguments, span=span)
            if masks.is_mask(row):
                call = _where_needed(row, call)
            calls.append(call if is_shared else for_each_tile(nest, slot, call))
        if not order or (is_hidden := _is_hidden(order[-1].node, nest)) is None:
            return calls
        # The calls that the pack thread may take have a test of their own.
        runs = groupby(calls[:-1], lambda each: all(map(pack_sfpu.can_move, table.rows_in(each))))
        computed = [tirx.IfThenElse(tirx.Not(is_hidden), nodes.seq(run), None, span) for _, run in runs]
        fill = for_each_tile(nest, slot, masks.filling().stmt(first, order[-1].node.arguments[-1], span=span))
        return [*computed, tirx.IfThenElse(is_hidden, fill, calls[-1], span)]

    def read(self, node: Node, row: DeviceCall) -> DeviceCall:
        """The cheapest form of `row` that loses nothing that matters."""
        # The library's call would put a 16-bit row in the wrong place of a 32-bit DST.
        is_misplaced = row is fpu.SPREAD_ROW and self.tensix.dst_is_32_bit and node.format.is_narrow
        if not type_of(node.sources[0]).keeps_bits and not is_misplaced:
            return fpu.THROUGH_FPU.get(row, row) if self.bears_tf32(node) else row
        is_exact = not node.format.is_narrow if self.tensix.dst_is_32_bit else row is fpu.COPY
        return row if is_exact else fpu.KEEPING_BITS[row]

    def bears_tf32(self, read: Node) -> bool:
        if read.format is not Format.FLOAT32 or not option(self.mod, "fpu_binary_ops"):
            return False
        if read.row is fpu.COPY:  # it gains the least, and may share its init with exact copies
            return read.tolerance >= Tolerance.TF32
        is_short = fits(read.sources[0], "float16") and read.tolerance > Tolerance.NONE
        return self.tensix.dst_is_32_bit and (is_short or read.tolerance >= Tolerance.TF32)
