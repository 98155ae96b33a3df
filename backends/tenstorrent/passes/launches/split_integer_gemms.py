"""Makes an integer gemm exact, as a sum of bfloat16 gemms on the digits of its factors.

The FPU adds products of up to 12 bits without loss. So one factor is cut into digits of 4 bits, and the other into
digits of 7 or 8: int8 by int8 takes two gemms, and int8 by a 4-bit integer takes one.

`sum_digits_in_loops` takes the gemms that a loop adds up, where float32 holds the whole loop's sums. It comes before
blocks are chosen, and leaves integers to be made only when the loop has ended. `split_integer_gemms` takes the rest.
Both need tile IR, and the second leaves only gemms of floats.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt
from tilelang.transform.fuse_maps import with_maps_fused
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.formats import FIDELITIES
from ...ir.tensix import Tensix
from ..common.element_loops import as_scalar_code, with_ops_rewritten
from ..common.kinds import launch_pass
from ..common.whole_numbers import as_integer
from ..vectors.integers import Bounds, BoundsFinder
from .merge_trips import with_states_forwarded

# The greatest digits of A and of B that each further pass of the multiplier makes exact.
_GREATEST_DIGITS = ((128, 15), (15, 255), (255, 15))
_EXACT = 2**24  # float32 holds every integer below this
_MOST_SUMS = 4  # that a loop carries for one gemm, each of which takes a circular buffer

_Places = tuple[int, int]  # of the lowest bits of a digit of A and of one of B


@launch_pass
def sum_digits_in_loops(func: PrimFunc, mod: Module) -> PrimFunc:
    if not any(map(_is_of_integers, tile.ops_in(func.body))):
        return func
    summer = _Summer(func, Tensix.of(mod))
    body = summer.body(func.body)
    if not summer.has_changed:
        return func
    return without_dead_ops(with_maps_fused(without_dead_ops(nodes.with_body(func, body))))


@launch_pass
def split_integer_gemms(func: PrimFunc, mod: Module) -> PrimFunc:
    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        if not (isinstance(op, tile.Gemm) and _is_of_integers(op)):
            return [op]
        digits = _Digits(op, func, Tensix.of(mod))
        if op.depth > digits.deepest:
            return as_scalar_code(op, f"an integer gemm that is more than {digits.deepest} deep")
        return list(digits.added_at_once())

    return with_ops_rewritten(func, expand)


def _is_of_integers(op: tile.TileOp | None) -> bool:
    return isinstance(op, tile.Gemm) and not nodes.is_float(nodes.dtype_of(op.a))


def _bounds(value: Buffer, func: PrimFunc) -> Bounds:
    """Those of the map that makes it, through any that only move elements."""
    maps = {op.result: op for op in tile.ops_in(func.body) if isinstance(op, tile.Map) and not tile.is_state(op.result)}
    while value in maps and isinstance(maps[value].expr, nodes.Load):
        value = maps[value].expr.source
    if value in maps:
        return BoundsFinder(indices.analyzer_for(func)).of(maps[value].expr)
    return Bounds.of_dtype(nodes.dtype_of(value))


def _digits(value: Buffer, bounds: Bounds, greatest: int, span: Span | None) -> dict[int, tuple[tile.Map, int]]:
    """Each digit's map and greatest size, by the place of its lowest bit. Only the top digit has a sign."""
    bits, top, dtype = (greatest + 1).bit_length() - 1, 0, nodes.dtype_of(value)
    while (size := Bounds(bounds.least >> top, bounds.greatest >> top).magnitude) > greatest:
        top += bits

    def digit(place: int) -> tile.Map:
        def element(*index: Expr) -> Expr:
            number = nodes.cast(nodes.load(value, index), "uint32" if dtype == "uint32" else "int32")
            number = number >> place if place else number
            return number if place == top else number & (2**bits - 1)

        return tile.Map.of(tile.like(value, "bfloat16", f"{value.name}_digit"), element, span)

    return {place: (digit(place), size if place == top else 2**bits - 1) for place in range(0, top + 1, bits)}


class _Digits:
    """The cut of one gemm that takes the fewest products. float32 holds the sums of `deepest` terms."""

    def __init__(self, op: tile.Gemm, func: PrimFunc, tensix: Tensix) -> None:
        a, b = _bounds(op.a, func), _bounds(op.b, func)
        allowed = _GREATEST_DIGITS[: FIDELITIES.index(tensix.fidelity) + 1]
        cuts = ((_digits(op.a, a, of_a, op.span), _digits(op.b, b, of_b, op.span)) for of_a, of_b in allowed)
        self.op, self.is_float = op, nodes.is_float(nodes.dtype_of(op.result))
        self.a, self.b = min(cuts, key=lambda cut: len(cut[0]) * len(cut[1]))
        self.pairs = [(m, n) for n, m in product(self.b, self.a) if self.is_float or m + n < 32]
        self.deepest = (_EXACT - 1) // max(max(self.a[m][1] * self.b[n][1] for m, n in self.pairs), 1)

    def products(self, addends: Mapping[_Places, Buffer]) -> Iterator[tuple[list[tile.Map], tile.Gemm, _Places]]:
        """Each gemm, after the maps of the digits that it is the first to need."""
        op = self.op
        for m, n in self.pairs:
            (a, _), (b, _), part = self.a[m], self.b[n], tile.like(op.result, "float32", f"{op.result.name}_part")
            gemm = tile.Gemm(part, a.result, b.result, addends.get((m, n)), op.transpose_a, op.transpose_b, op.span)
            yield [*[a] * (n == 0), *[b] * (m == 0)], gemm, (m, n)

    def total(self, start: Buffer | None, parts: Mapping[_Places, Buffer], result: Buffer, depth: int) -> tile.Map:
        """Each of `parts` has the sums of `depth` products."""

        def term(places: _Places, index: tuple[Expr, ...]) -> Expr:
            part, place = nodes.load(parts[places], index), sum(places)
            if self.is_float:
                return part * 2.0**place
            whole = as_integer(part, depth * self.a[places[0]][1] * self.b[places[1]][1])
            return whole << place if place else whole

        def element(*index: Expr) -> Expr:
            first, *rest = (term(places, index) for places in parts)
            if start is not None:
                old = nodes.load(start, [*[0] * (len(start.shape) - 2), *index[-2:]])
                first = nodes.cast(old, nodes.dtype_of(first)) + first
            return sum(rest, first)

        return tile.Map.of(result, element, self.op.span)

    def added_at_once(self) -> Iterator[tile.TileOp]:
        total = self.op.addend
        for maps, gemm, places in self.products({}):
            is_last, dtype = places == self.pairs[-1], "float32" if self.is_float else "int32"
            result = self.op.result if is_last else tile.like(self.op.result, dtype)
            yield from maps
            yield gemm
            yield self.total(total, {places: gemm.result}, result, self.op.depth)
            total = result


class _Summer:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.func, self.tensix, self.has_changed = func, tensix, False

    def body(self, body: Stmt) -> Stmt:
        parts: list[Stmt] = []
        for stmt in nodes.statements(body):
            parts += self.loop(stmt) if isinstance(stmt, tirx.For) and tile.parse(stmt) is None else [stmt]
        parts = [tile.map_bodies(stmt, self.body) for stmt in parts]
        return nodes.seq(with_states_forwarded(parts) if self.has_changed else parts)

    def loop(self, loop: Stmt) -> list[Stmt]:
        """The loop, with what must come before and after it."""
        ops, trips = list(filter(None, map(tile.parse, nodes.statements(loop.body)))), nodes.as_int(loop.extent)
        uses = Counter(value for op in tile.ops_in(loop) for value in (op.result, *op.operands))
        carries = {op.source: op for op in ops if isinstance(op, tile.Carry)}
        if trips is None or loop.kind == tirx.ForKind.THREAD_BINDING:
            return [loop]
        before: list[Stmt] = []
        after: list[Stmt] = []
        steps: dict[Buffer, list[tile.TileOp]] = {}  # what stands for the ops that make these
        for op in ops:
            if not (isinstance(op, tile.Gemm) and _is_of_integers(op) and op.result in carries):
                continue
            state, digits = carries[op.result].result, _Digits(op, self.func, self.tensix)
            is_only_summed = state.same_as(op.addend) and uses[state] == uses[op.result] == 2
            if not is_only_summed or len(digits.pairs) > _MOST_SUMS or trips * op.depth > digits.deepest:
                continue
            name, shape = f"{state.name}_part", nodes.static_shape(state)
            sums = {places: tile.new_value(name, shape, "float32", tile.STATE) for places in digits.pairs}
            steps[op.result], steps[state] = [], []
            for maps, gemm, places in digits.products(sums):
                zeros = tile.Map.of(tile.like(gemm.result), lambda *_: nodes.const(0, "float32"), op.span)
                before += [tirx.AllocBuffer(sums[places], span=op.span)]
                before += tile.emit_all(zeros, tile.Carry(sums[places], zeros.result, op.span))
                steps[op.result] += [*maps, gemm]
                steps[state].append(tile.Carry(sums[places], gemm.result, op.span))
            total = digits.total(state, sums, tile.like(op.result), trips * op.depth)
            after += tile.emit_all(total, tile.Carry(state, total.result, op.span))
            self.has_changed = True
        changed = tile.rewrite_ops(loop, lambda op: steps.get(op.result, [op])) if steps else loop
        return [*before, changed, *after]
