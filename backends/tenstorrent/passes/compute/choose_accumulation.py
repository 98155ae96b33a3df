"""Keeps a sum that a loop only adds to out of its queue until the loop has ended.

If it fits DST and the loop computes nothing else, it stays there. Otherwise the packer adds each trip's share to
it in L1. Any other state is reloaded on each trip. Needs maps that fit DST, and leaves a new state for each sum.
"""

import math
from dataclasses import replace

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, tile
from tilelang.ir.liveness import Live, Liveness, tile_effects
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ...ir.calls import fpu, sfpu
from ...ir.formats import Format
from ...ir.tensix import Tensix, option
from ...ir.values import Home, format_of, retyped, type_of, with_types
from ..common.kinds import launch_pass
from ..vectors.arithmetic import is_number
from ..vectors.expr import vector
from ..vectors.graph import Node, graph_of, with_graph
from ..vectors.slots import Allocator, needs_clean_slot
from .choose_units import added_term
from .dst_operands import reading_from_dst
from .keep_in_dst import can_move_past

_ADD = sfpu.ON_TILES["add"]
_WITHOUT_DST = (tile.Load, tile.ScalarCode, tile.Print)  # the ops that may run while a section is open


@launch_pass
def choose_accumulation(func: PrimFunc, mod: Module) -> PrimFunc:
    if any(isinstance(op, tile.Print) and op.form == "dst" for op in tile.ops_in(func.body)):
        return func  # a dump shows DST at the end of a section, which must then hold the whole sum
    chooser = _Chooser(func, mod)
    func = nodes.with_body(func, chooser.body(func.body, frozenset()))
    return with_types(func, {total: {"home": home} for total, home in chooser.homes.items()})


def _copy(source: Buffer, result: Buffer, span: nodes.Span | None) -> tile.Map:
    return tile.Map.of(result, lambda *index: vector(fpu.COPY, nodes.load(source, index)), span)


def _state_like(value: Buffer) -> Buffer:
    state = tile.new_value(value.name, nodes.static_shape(value), nodes.dtype_of(value), tile.STATE)
    return retyped(state, **vars(type_of(value)))


def _allocates(stmt: Stmt, value: Buffer) -> bool:
    return isinstance(stmt, tirx.AllocBuffer) and stmt.buffer.same_as(value)


def _is_addition(op: tile.TileOp) -> bool:
    if op.result is None or not tile.is_state(op.result) or not nodes.is_float(nodes.dtype_of(op.result)):
        return False
    if isinstance(op, tile.Gemm):
        return [op.result.same_as(operand) for operand in op.operands] == [False, False, True]
    root = graph_of(op)
    return isinstance(op, tile.Map) and root is not None and not root.needs_ieee and added_term(op, root) is not None


def _sums(loop: Stmt) -> list[Buffer]:
    """The states that a loop adds to, and does nothing else with."""
    ops = list(tile.ops_in(loop))
    additions = [op for op in ops if _is_addition(op)]
    touched = {value for op in ops if op not in additions for value in (op.result, *op.operands)}
    touched |= {value for op in additions for value in op.operands if not value.same_as(op.result)}
    return [state for state in dict.fromkeys(op.result for op in additions) if state not in touched]


class _Chooser:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.allocator, self.analyzer = Tensix.of(mod), Allocator(mod), indices.analyzer_for(func)
        self.strategy, self.is_strict = str(option(mod, "accumulation_strategy")), option(mod, "strict_f32_acc")
        self.capacity = self.tensix.dst_tiles if option(mod, "maximize_dst") else 1
        self.homes: dict[Buffer, Home] = {}  # of the new states

    def body(self, body: Stmt, live: Live) -> Stmt:
        done: list[Stmt] = []
        rest = nodes.statements(body)
        while rest:
            stmt, *rest = rest
            if tile.parse(stmt) is None and nodes.bodies(stmt):
                for state in () if isinstance(stmt, tirx.IfThenElse) else _sums(stmt):
                    if state not in self.homes:
                        done, stmt, rest = self.accumulated(state, done, stmt, rest, state in live)
                liveness = Liveness(tile_effects)
                after = liveness.before(nodes.seq(rest), live)
                at_end = liveness.after_bodies(stmt, liveness.before(stmt, after), after)
                stmt = nodes.with_bodies(stmt, [self.body(inner, at_end) for inner in nodes.bodies(stmt)])
            done.append(stmt)
        return nodes.seq(done)

    def accumulated(
        self, state: Buffer, before: list[Stmt], loop: Stmt, after: list[Stmt], outlives: bool
    ) -> tuple[list[Stmt], Stmt, list[Stmt]]:
        """The statements before, the loop, and those after, with a new state for the sum."""
        tiles = math.prod(self.tensix.tile_counts(state))
        if (
            self.is_strict
            and not type_of(state).is_for_guard
            and (tiles > self.tensix.dst_tiles or not self.tensix.dst_is_32_bit)
        ):
            room = self.tensix.dst_tiles * self.tensix.dst_is_32_bit
            message = f"strict_f32_acc: the sum {state.name} has {tiles} tiles, and DST holds {room} in float32"
            raise CompileError(message, loop.span, "use smaller blocks, or dst_full_sync_en=True and a 32-bit DST")
        is_dead = not outlives and not any(state.same_as(op.result) for op in tile.ops_in(nodes.seq(after)))
        total = _state_like(state)
        renamed = nodes.substitute(loop, {state: total})
        in_dst = None if self.strategy == "l1-pack" else self.in_dst(renamed, total)
        if in_dst is None and self.strategy == "dst":
            return before, loop, after
        if in_dst is None and is_dead and (copy := self.copy_for_writer(state, loop, after)):
            total = _state_like(copy.result)
            renamed = nodes.substitute(loop, {state: total})
            kept = (stmt for stmt in after if not nodes.mentions(stmt, [state]) and not _allocates(stmt, copy.result))
            after = [nodes.substitute(stmt, {copy.result: total}) for stmt in kept]
        earlier, start = self.start(state, total, before, loop, in_dst is not None)
        if in_dst is not None:
            self.homes[total] = Home.DST
            later = self.finished_in_dst(state, total, after) if is_dead else None
        else:
            self.homes[total] = Home.PACKER
            later = [nodes.substitute(stmt, {state: total}) for stmt in after] if is_dead else None
        if later is None:
            drain = _copy(total, state, loop.span)
            root = reading_from_dst(drain, total, self.tensix) if in_dst is not None else None
            later = [(with_graph(drain, root) if root else drain).to_stmt(), *after]
        return [*earlier, tirx.AllocBuffer(total, span=loop.span), *start], renamed if in_dst is None else in_dst, later

    def copy_for_writer(self, state: Buffer, loop: Stmt, after: list[Stmt]) -> tile.Map | None:
        """The only reader of a gemms' sum, if it just hands that to the writer in the format that it is added in."""
        readers = [tile.parse(stmt) for stmt in after if nodes.mentions(stmt, [state])]
        if len(readers) != 1 or not isinstance(op := readers[0], tile.Map) or (root := graph_of(op)) is None:
            return None
        added_in = format_of(state) if self.tensix.dst_is_32_bit else Format.BFLOAT16
        is_copy = root.row is fpu.COPY and op.copies(root.tiles[0]) and format_of(op.result) is added_in
        stores = (other for other in map(tile.parse, after) if isinstance(other, tile.Store))
        is_of_gemms = all(isinstance(each, tile.Gemm) for each in tile.ops_in(loop) if state.same_as(each.result))
        return op if is_copy and is_of_gemms and any(store.source.same_as(op.result) for store in stores) else None

    def fits(self, root: Node | None, total: Buffer) -> bool:
        slots = self.allocator.slots(root) if root else 1
        return slots * math.prod(self.tensix.tile_counts(total)) <= self.tensix.dst_tiles

    def in_dst(self, loop: Stmt, total: Buffer) -> Stmt | None:
        """The loop with its sum in DST, if that can be."""
        counts = self.tensix.tile_counts(total)
        if len(counts) > 2 or math.prod(counts) > self.capacity:
            return None
        failures = []

        def expand(op: tile.TileOp) -> list[tile.TileOp]:
            if isinstance(op, tile.Map) and total.same_as(op.result) and (root := graph_of(op)):
                so_far, term = (
                    Node(None, (), (tile.Map.copy(total, None).at(op.axes),), "float32"),
                    added_term(op, root),
                )
                assert term is not None and term.row is not None
                is_product = needs_clean_slot(term)
                root = root.call(term.row, [so_far], term.arguments) if is_product else root.call(_ADD, [so_far, term])
                if self.fits(root, total) and not any(map(needs_clean_slot, root.walk())):
                    return [with_graph(op, root)]
            if not isinstance(op, _WITHOUT_DST) and not (isinstance(op, tile.Gemm) and total.same_as(op.result)):
                failures.append(op)
            return [op]

        changed = tile.rewrite_ops(loop, expand)
        return None if failures else changed

    def start(
        self, state: Buffer, total: Buffer, before: list[Stmt], loop: Stmt, is_in_dst: bool
    ) -> tuple[list[Stmt], list[Stmt]]:
        """What stays before the sum's allocation, and what gives it its first contents. Zeros need nothing."""
        uses = [place for place, stmt in enumerate(before) if nodes.mentions(stmt, [state])]
        op = tile.parse(before[uses[-1]]) if uses else None
        root = graph_of(op)
        if isinstance(op, tile.Map) and root and state.same_as(op.result):
            earlier = [*before[: uses[-1]], *before[uses[-1] + 1 :]]
            is_zero = root.row is sfpu.FILL and is_number(root.arguments[0], 0)
            if is_zero and self.adds_at_once(loop, state, is_in_dst):
                return earlier, []
            is_alone = not any(node.row is None for node in root.walk())
            if is_alone and can_move_past(op, before[uses[-1] + 1 :]) and (not is_in_dst or self.fits(root, total)):
                return earlier, [with_graph(replace(op, result=total), root).to_stmt()]
        return before, [_copy(state, total, loop.span).to_stmt()]

    def adds_at_once(self, loop: Stmt, state: Buffer, is_in_dst: bool) -> bool:
        """Whether the first trip is sure to come and to add to `state`, in a way that needs no zeros there."""
        if not isinstance(loop, tirx.For) or not self.analyzer.can_prove(loop.extent > 0):
            return False
        first = next(stmt for stmt in nodes.statements(loop.body) if nodes.mentions(stmt, [state]))
        if op := tile.parse(first):
            return not is_in_dst or isinstance(op, tile.Gemm)
        return self.adds_at_once(first, state, is_in_dst)

    def finished_in_dst(self, state: Buffer, total: Buffer, after: list[Stmt]) -> list[Stmt] | None:
        """The statements after the loop, if the sum's only reader comes next and can take it from DST."""
        uses = [place for place, stmt in enumerate(after) if nodes.mentions(stmt, [state])]
        if len(uses) != 1 or not all(isinstance(op, _WITHOUT_DST) for op in tile.ops_in(nodes.seq(after[: uses[0]]))):
            return None
        reader = tile.parse(nodes.substitute(after[uses[0]], {state: total}))
        if not isinstance(reader, tile.Map) or not (root := reading_from_dst(reader, total, self.tensix)):
            return None
        if not self.fits(root, total):
            return None
        return [*after[: uses[0]], with_graph(reader, root).to_stmt(), *after[uses[0] + 1 :]]
