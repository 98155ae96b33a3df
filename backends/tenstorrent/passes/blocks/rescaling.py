"""The loops of a block that rescale their sums, as an online softmax does, and what each may become.

Scores of minus infinity change nothing in most such loops. A last merged trip may then hang over the loop's end, and
is masked there. If the author's own mask covers all that lies past the end, the loop may run for as long as a larger
block needs. So may a plain sum of products, if a factor is masked to 0 beyond a diagonal, as a scan's is.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import NUM_STAGES, safe_value, stages_in
from tilelang.ir.nodes import Buffer, Expr, Module, Stmt, Var
from tilelang.ir.scalar_ops import as_choice, if_then_else

from ...ir.tensix import Tensix, option
from ..common.block_axes import estimate
from ..common.estimates import only_drops_axes
from ..common.room import STILL_SHORT_OF_CODE
from ..common.windows import window_axes
from ..launches.merge_trips import straight_line
from ..launches.trip_axes import TripAxes
from .block import Block
from .hidden_trips import would_lose_nan

_LONGEST = 1024  # elements of a merged trip; little is left to save by then
_MOST_SLICES = 4  # of a scattered load; each has code of its own
_LIKELY_LENGTH = 4096  # the most elements that a loop is taken to have, where data decides


@dataclass(frozen=True, eq=False)
class RescalingLoop:
    """`loop` is the author's. In `axes` its trips count from 0, and it lacks the `fetches`, which can go before it."""

    block: Block
    loop: Stmt
    axes: TripAxes
    fetches: Sequence[Stmt]

    @cached_property
    def step(self) -> int:
        return max(map(self.axes.step, self.axes.axes))

    @cached_property
    def steering(self) -> set[Var]:
        return set(nodes.find(self.loop.extent, Var))

    @cached_property
    def totals(self) -> set[Buffer]:
        return {op.result for op in self.axes.contractions}

    @cached_property
    def alternating(self) -> set[Buffer]:
        """Loads that different gemms read in turn. Each arrives while another is used, so one block of it will do."""
        loads = {op.result: op.result for op in self.axes.ops if isinstance(op, tile.Load) and is_matrix(op.result)}
        for op in (op for op in self.axes.ops if only_drops_axes(op) and op.operands[0] in loads):
            loads[op.result] = op.operands[0]
        readers = [op for op in self.axes.ops if op.result not in loads and not loads.keys().isdisjoint(op.operands)]
        are_gemms = all(isinstance(op, tile.Gemm) for op in readers)
        is_in_turn = len(readers) == len(set(loads.values())) > 1 and any(op.result in self.totals for op in readers)
        return set(loads.values()) if are_gemms and is_in_turn else set()

    @cached_property
    def trips(self) -> tuple[int, int]:
        """The fewest and the most that a block is likely to make."""
        in_order = self.axes.axes.keys() - self.axes.scattered
        loads = (op for op in self.axes.ops if isinstance(op, tile.Load) and op.result in in_order)
        most = indices.upper_bound(self.block.analyzer, self.loop.extent)
        if most is None:
            most = -(-min([_LIKELY_LENGTH, *map(self._likely_length, loads)]) // self.step)
        most = max(most, 1)
        return min(max(int(self.block.analyzer.const_int_bound(self.loop.extent).min_value), 1), most), most

    def _likely_length(self, op: tile.Load) -> int:
        """The longest stretch of a tensor. Stretches that start at fetched offsets share its length between them."""
        place = window_axes(op)[self.axes.axes[op.result]]
        size, start = estimate(op.window.source.shape[place], _LIKELY_LENGTH**2), op.window.region[place].min
        words = (
            tile.fetched(each) for each in nodes.find(self.block.body, tirx.Bind) if nodes.mentions(start, [each.var])
        )
        offsets = max((math.prod(map(estimate, word.source.shape)) for word in words if word is not None), default=1)
        return min(size, 2 * size // max(offsets, 1))

    @cached_property
    def counts(self) -> list[int]:
        """How many trips may become one, in rising order."""
        side, (fewest, most) = self.axes.side, self.trips

        def is_allowed(count: int) -> bool:
            is_whole = all(count * self.axes.step(value) % side == 0 for value in self.axes.axes)
            is_exact = self.divides(count)
            is_even = is_exact or count & (count - 1) == 0 or count == fewest == most
            if self.axes.group % count or not (is_exact or self.may_overhang):
                return False
            return (is_exact and count == most) or (is_whole and is_even)

        longest = min(_LONGEST // self.step, _MOST_SLICES if self.axes.scattered else most)
        return [1, *filter(is_allowed, range(2, min(most, longest) + 1))]

    def divides(self, count: int) -> bool:
        known = self.block.analyzer.modular_set(self._extent)
        return bool(known.coeff % count == known.base % count == 0)

    @cached_property
    def _extent(self) -> Expr:
        return self.block.analyzer.simplify(self.loop.extent)

    @cached_property
    def may_overhang(self) -> bool:
        """What a load gives outside its tensor gets a weight of zero, which does not remove an infinity."""
        tensors = (op.window.source for op in self.axes.ops if isinstance(op, tile.Load))
        is_finite = all(math.isfinite(safe_value(self.block.func, tensor).value) for tensor in tensors)
        is_neutral = self.axes.proof.ignores_masked if self.axes.proof.rescales else bool(self.masked_factors)
        return is_finite and not self.axes.group and is_neutral

    @cached_property
    def masks_its_end(self) -> bool:
        return self.may_overhang and all(self._is_masked_past_end(each, -math.inf) for each in self.axes.proof.scores)

    @cached_property
    def masked_factors(self) -> set[Buffer]:
        """A factor of each contraction that is 0 past the loop's end. None, if a contraction has no such factor."""
        factors = [(op.a, op.b) if isinstance(op, tile.Gemm) else () for op in self.axes.contractions]
        found = {factor for pair in factors for factor in pair if self._is_masked_past_end(factor, 0)}
        return set() if any(map(found.isdisjoint, factors)) else found

    def may_lengthen_with(self, variable: Var) -> bool:
        """Whether blocks along this index may all make the trips of the last of them."""
        is_rising = not nodes.mentions(self.loop.min, [variable]) and _rises_with(self.loop.extent, variable)
        is_rising &= not self.axes.scattered  # a table may have nothing for the further trips
        return is_rising and self.block.analyzer.can_prove(self.loop.extent >= 1) and self.masks_its_end

    def _is_masked_past_end(self, value: Buffer, fill: float) -> bool:
        analyzer, index = self.block.analyzer, [nodes.var("index") for _ in value.shape]
        for variable, extent in zip(index, value.shape, strict=True):
            indices.bind(analyzer, variable, extent)
        # Each is negative where the element is masked, and falls by some amount on each trip.
        forms = (indices.linear_form(each, [self.axes.trip]) for each in self._masking(nodes.load(value, index), fill))
        falling = [(-form[0][0], form[1]) for form in forms if form and form[0][0] < 0]
        if not fill:  # only a diagonal counts, since `merge_trips` has the sums that are masked at a ragged end
            falling = [(fall, rest) for fall, rest in falling if len(set(index) & set(nodes.find(rest, Var))) > 1]
        return all(
            any(analyzer.can_prove(rest + self.loop.min * fall < _at_most(end, fall)) for fall, rest in falling)
            for end in _arms(nodes.loop_end(self.loop))
        )

    def _masking(self, expr: Expr, fill: float) -> Iterator[Expr]:
        """Indices, each of which makes `expr` equal `fill` where it is negative. That is 0 or minus infinity."""
        if isinstance(expr, nodes.Load):
            maker = self.axes.proof.makers.get(expr.source) if expr.source in self.axes.axes else None
            if isinstance(maker, tile.Map):
                yield from self._masking(maker.at(expr.indices), fill)
            elif isinstance(maker, tile.Gemm) and maker.addend is not None and fill:
                yield from self._masking(nodes.load(maker.addend, expr.indices), fill)
        elif isinstance(expr, tirx.Cast) and nodes.is_float(nodes.dtype_of(expr)) and not fill:
            yield from self._masking(expr.value, fill)
        elif isinstance(expr, tirx.Add) and fill:
            yield from (*self._masking(expr.a, fill), *self._masking(expr.b, fill))
        elif isinstance(expr, tirx.Mul) and isinstance(expr.b, tirx.FloatImm) and 0 < expr.b.value < math.inf:
            yield from self._masking(expr.a, fill)
        elif choice := as_choice(expr):
            condition, *sides = choice
            for holds, side, other in ((True, *sides), (False, *reversed(sides))):
                if isinstance(side, tirx.FloatImm) and side.value == fill:
                    yield from _causes(condition, holds)
                    yield from self._masking(other, fill)

    def merged(self, count: int) -> Stmt:
        fetches, trips = self._slices(count) if self.axes.scattered else ([], [])
        ops = self.axes.merged(count, trips)
        if not (self.divides(count) or self.masks_its_end):
            ops = list(self._masked(ops, count))
        extent = self.block.analyzer.simplify(tirx.ceildiv(self._extent, count))
        # With one stage, a buffer is two blocks deep only where there is room.
        body, annotations = nodes.seq([*fetches, *tile.emit_all(*ops)]), dict(self.loop.annotations)
        if nodes.as_int(extent) == 1:
            annotations.pop(NUM_STAGES, None)
        elif self.alternating and stages_in(self.loop):
            annotations[NUM_STAGES] = 1
        loop = nodes.loop(self.axes.trip, extent, body, self.loop.kind, self.loop.span, annotations)
        return nodes.seq([*self.fetches, loop])

    def _slices(self, count: int) -> tuple[list[Stmt], list[dict[Var, Expr]]]:
        """The fetches of the trips that merge, and each one's index and words. Those past the end repeat the last."""
        fetches, trips = [], []
        for number in range(count):
            index = self.axes.trip * count + number
            trip = {self.axes.trip: tirx.min(index, self._extent - 1) if number and not self.divides(count) else index}
            for fetch in self.axes.fetches or ():
                trip[fetch.var] = nodes.var(fetch.var.name, nodes.dtype_of(fetch.var))
                fetches.append(tirx.Bind(trip[fetch.var], nodes.substitute(fetch.value, trip), fetch.span))
            trips.append(trip)
        return fetches, trips

    def _masked(self, ops: Sequence[tile.TileOp], count: int) -> Iterator[tile.TileOp]:
        """The mask goes where the author's is, if that is a gemm's addend."""
        makers, reads = self.axes.proof.makers, Counter(each for op in self.axes.ops for each in op.operands)
        masked = set()
        for value in self.axes.proof.scores:
            while isinstance(gemm := makers[value], tile.Gemm) and gemm.addend is not None and reads[gemm.addend] == 1:
                value = gemm.addend
            masked.add(value)
        for old, op in zip(self.axes.ops, ops, strict=True):
            if old.result not in masked:
                yield op
                continue
            axis, step, plain = self.axes.axes[old.result], self.axes.step(old.result), tile.like(op.result)
            mask = replace(tile.Map.copy(plain, op.span), result=op.result)
            is_inside = self.axes.trip * (count * step) + mask.axes[axis] < self._extent * step
            yield replace(op, result=plain)
            yield replace(mask, expr=if_then_else(is_inside, mask.expr, nodes.const(-math.inf, nodes.dtype_of(plain))))


def is_matrix(value: Buffer) -> bool:
    return sum(extent > 1 for extent in nodes.static_shape(value)) > 1


def _causes(condition: Expr, holds: bool) -> Iterator[Expr]:
    """Indices, each of which decides a condition that way where it is negative."""
    if isinstance(condition, tirx.Or if holds else tirx.And):
        yield from (*_causes(condition.a, holds), *_causes(condition.b, holds))
    elif not nodes.find(condition, nodes.Load) and (excess := indices.excess_of(condition)) is not None:
        yield excess if holds else -1 - excess


def _at_most(expr: Expr, factor: int) -> Expr:
    """A lower bound of `expr * factor`, without the divisions that the factor undoes."""
    if isinstance(expr, tirx.Add):
        return _at_most(expr.a, factor) + _at_most(expr.b, factor)
    if isinstance(expr, tirx.FloorDiv) and (divisor := nodes.as_int(expr.b) or 0) > 0 and factor % divisor == 0:
        return _at_most(expr.a, factor // divisor) - factor // divisor * (divisor - 1)
    return expr * factor


def _arms(expr: Expr) -> list[Expr]:
    """Expressions of which it always equals one."""
    if not (found := nodes.find(expr, tirx.Min)):
        return [expr]

    def taking(side: Expr) -> Expr:
        return nodes.rewrite(expr, tirx.Min, lambda least: side if least.same_as(found[0]) else least)

    return [*_arms(taking(found[0].a)), *_arms(taking(found[0].b))]


def _rises_with(expr: Expr, variable: Var) -> bool:
    """Or stays as it is."""
    if expr.same_as(variable) or not nodes.mentions(expr, [variable]):
        return True
    if isinstance(expr, tirx.Add | tirx.Min | tirx.Max):
        return _rises_with(expr.a, variable) and _rises_with(expr.b, variable)
    if isinstance(expr, tirx.Mul | tirx.FloorDiv):
        return (nodes.as_int(expr.b) or 0) > 0 and _rises_with(expr.a, variable)
    return isinstance(expr, tirx.Sub) and not nodes.mentions(expr.b, [variable]) and _rises_with(expr.a, variable)


def rescaling_loops(block: Block, mod: Module) -> list[RescalingLoop]:
    if not option(mod, "merge_trips"):
        return []
    loops = _found(block, block.body, Tensix.of(mod).tile)
    return [loop for loop in loops if not (loop.axes.scattered and STILL_SHORT_OF_CODE in mod.attrs)]


def _found(block: Block, body: Stmt, side: int) -> Iterator[RescalingLoop]:
    statements = nodes.statements(body)
    for place, stmt in enumerate(statements):
        if tile.parse(stmt):
            continue
        for inner in nodes.bodies(stmt):
            yield from _found(block, inner, side)
        if not isinstance(stmt, tirx.For) or stmt.step is not None or nodes.dtype_of(stmt.loop_var) != "int32":
            continue
        fetches = [each for each in nodes.statements(stmt.body) if _is_fixed_fetch(block, each, stmt)]
        rest = nodes.seq(each for each in nodes.statements(stmt.body) if not any(map(each.same_as, fetches)))
        loop = _from_zero(block, nodes.with_bodies(stmt, [rest]))
        own = [each for each in nodes.statements(loop.body) if tile.fetched(each) is not None]
        rest = nodes.seq(each for each in nodes.statements(loop.body) if tile.fetched(each) is None)
        if nodes.as_int(stmt.extent) not in (0, 1) and (ops := straight_line(nodes.with_bodies(loop, [rest]))):
            after = _later_readers(block, ops, statements[:place], statements[place + 1 :])
            if any(map(_reduces_or_chooses, ops)) and (
                axes := TripAxes.of(loop, ops, block.analyzer, side, after, own)
            ):
                found = RescalingLoop(block, stmt, axes, fetches)
                is_wanted = axes.proof.rescales or found.may_overhang
                if is_wanted and not would_lose_nan(axes, block.analyzer, statements[:place]):
                    yield found


def _reduces_or_chooses(op: tile.TileOp) -> bool:
    """A quick test, which spares most loops their proof."""
    is_choice = isinstance(op, tile.Map) and any(map(as_choice, nodes.find(op.expr, (nodes.Call, tirx.Select))))
    return is_choice or isinstance(op, tile.Reduce)


def _is_fixed_fetch(block: Block, stmt: Stmt, loop: Stmt) -> bool:
    """Whether it gives the same on every trip, and is harmless if there is none."""
    if (element := tile.fetched(stmt)) is None or nodes.mentions(element, [loop.loop_var]):
        return False
    inside = [each.var for each in nodes.find(loop.body, tirx.Bind)]
    window = nodes.region(element.source, element.indices, [1] * len(element.indices))
    return not nodes.mentions(element, inside) and not indices.ragged_axes(block.analyzer, window)


def _from_zero(block: Block, loop: Stmt) -> Stmt:
    if nodes.as_int(loop.min) == 0:
        return loop
    indices.bind(block.analyzer, trip := nodes.var(loop.loop_var.name), loop.extent)
    return nodes.loop(trip, loop.extent, nodes.substitute(loop.body, {loop.loop_var: trip + loop.min}))


def _later_readers(
    block: Block, ops: Sequence[tile.TileOp], before: Sequence[Stmt], after: Sequence[Stmt]
) -> list[tile.TileOp] | None:
    """The ops that follow a loop, if its states start just before it, and nothing else reads or changes them."""
    states = {op.result for op in ops if isinstance(op, tile.Carry)}
    later = list(tile.ops_in(nodes.seq(after)))

    def uses(some: Sequence[tile.TileOp]) -> int:
        return sum(operand in states for op in some for operand in op.operands)

    is_started = states <= {op.result for op in map(tile.parse, before) if op}
    is_private = uses(block.ops) == uses(ops) + uses(later) and states.isdisjoint(op.result for op in later)
    return later if is_started and is_private else None
