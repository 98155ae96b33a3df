"""The FPU's products of two tiles and the packer's sum, at their real precision, as statements of a hot loop.

Each pass of a fidelity multiplies one part of each factor's mantissa. In a matmul, eight neighbouring products are
rounded to the last place of the one with the greatest exponent, and summed. DST takes two such subtotals at a time.
A tile is given as its place in `memory`, which holds each float32 as an int32.
"""

from collections.abc import Callable
from functools import reduce

from tvm import tirx

from tilelang.codegen.cpu.exprs import reinterpret
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, Stmt

from ..runtime.tensors import TILE

_GROUP = 8
_PARTS = ((0xF80000, 0x07C000), (0xFE0000, 0x01E000))  # the high and low bits that passes take, of SrcA and of SrcB
_WHOLE = 0xFFFFFF
_INFINITY = 2.0**128
# A float64 of this many units rounds whatever is added to it to a whole unit.
_ROUNDER = 1.5 * 2.0**52
# Too little to change how anything but a tie is rounded. The FPU's ties go away from zero.
_NUDGE = 1 + 2.0**-36


def each_column(statement: Callable[[Expr], Stmt]) -> Stmt:
    column = nodes.var("j")
    return nodes.parallel([(column, TILE)], statement(column))


def _set(target: Buffer, index: list[Expr | int], value: Callable[[Expr], Expr]) -> Stmt:
    return each_column(lambda j: nodes.store(target, [*index, j], value(j)))


def _place(tile: Expr, row: Expr, column: Expr) -> Expr:
    return tile + nodes.cast(row, "int64") * TILE + nodes.cast(column, "int64")


def _own(name: str, shape: tuple[int, ...], dtype: str = "float64") -> Buffer:
    return nodes.buffer(name, shape, dtype, "shared")


def packers_sum(memory: Buffer, target: Expr, source: Expr) -> Stmt:
    """Nothing promises that this adder knows NaN and infinity any better than the FPU does."""
    i, sums = nodes.var("i"), _own("sums", (TILE,), "int32")
    add = _set(
        sums,
        [],
        lambda j: _word(_part(memory[_place(target, i, j)], _WHOLE) + _part(memory[_place(source, i, j)], _WHOLE)),
    )
    store = each_column(lambda j: nodes.store(memory, [_place(target, i, j)], sums[j]))
    return nodes.seq([tirx.AllocBuffer(sums), nodes.loop(i, TILE, nodes.seq([add, store]))])


def product(
    memory: Buffer,
    is_matmul: bool,
    dst: Expr,
    src_a: Expr,
    src_b: Expr,
    dst_mask: Expr,
    passes: Expr,
    aligned_bits: Expr,
    kept_bits: Expr,
) -> Stmt:
    """Adds `src_b @ src_a`, or `src_a * src_b`, to `dst`. A `dst_mask` of zeros makes that a clean slot."""
    i, row, group, step, addition = map(nodes.var, ("i", "row", "group", "step", "addition"))
    groups, at_once = (TILE // _GROUP, 2) if is_matmul else (1, 1)
    # All of SrcA is decoded, and one row of SrcB.
    scales_a, parts_a = _own("scales_a", (TILE, TILE)), _own("parts_a", (2, TILE, TILE))
    scales_b, parts_b = _own("scales_b", (TILE,)), _own("parts_b", (2, TILE))
    tops, totals, results = _own("tops", (groups, TILE)), _own("totals", (TILE,)), _own("results", (TILE,), "int32")

    def decoded(tile: Expr, at: Expr, scales: Buffer, parts: Buffer, masks: tuple[int, int]) -> Stmt:
        index = [at] * (len(scales.shape) - 1)

        def part_of(number: int) -> Stmt:
            return _set(
                parts, [number, *index], lambda j: _part(memory[_place(tile, at, j)], masks[number]) * _real(_NUDGE)
            )

        return nodes.seq([_set(scales, index, lambda j: _scale(memory[_place(tile, at, j)])), part_of(0), part_of(1)])

    def members(number: Expr, j: Expr) -> list[tuple[Expr, Expr]]:
        """For each product of a group, its row of SrcA and its column of SrcB."""
        return [(number * _GROUP + k,) * 2 for k in range(_GROUP)] if is_matmul else [(i, j)]

    part_a, part_b = step % 2, step // 2
    of_pass = _power_of_two(-5 * part_a - 7 * part_b)

    def subtotal(number: Expr, j: Expr) -> Expr:
        rounder = tops[number, j] * of_pass * _real(_ROUNDER * 2.0**-10)
        return sum((parts_a[part_a, a, j] * parts_b[part_b, b] for a, b in members(number, j)), rounder) - rounder

    def added(j: Expr) -> Expr:
        # DST is aligned with the subtotals by exponents alone. A huge product wipes it out, even if its part is zero.
        numbers = [addition * at_once + n for n in range(at_once)]
        top = _greatest([totals[j], *(tops[number, j] * of_pass for number in numbers)])
        rounder = top * _power_of_two(1 - aligned_bits) * _real(_ROUNDER)
        # A subtotal's ties go up.
        terms = [totals[j] * _real(_NUDGE), *(subtotal(number, j) + rounder * _real(2.0**-80) for number in numbers)]
        return (sum(terms, rounder) - rounder) * _real(_NUDGE)

    def kept(j: Expr) -> Expr:
        # Veltkamp's splitting keeps the leading bits.
        split = totals[j] * (_power_of_two(53 - kept_bits) + _real(1))
        return tirx.Min(tirx.Max(split - (split - totals[j]), _real(-_INFINITY)), _real(_INFINITY))

    def held(j: Expr) -> Expr:
        return memory[_place(dst, i, j)] & dst_mask

    greatest = _set(tops, [group], lambda j: _greatest([scales_a[a, j] * scales_b[b] for a, b in members(group, j)]))
    add = nodes.seq([_set(totals, [], added), _set(totals, [], kept)])
    compute = nodes.seq(
        [
            decoded(src_b, i, scales_b, parts_b, _PARTS[1]),
            _set(totals, [], lambda j: _part(held(j), _WHOLE)),
            nodes.loop(group, groups, greatest),
            nodes.loop(step, passes, nodes.loop(addition, groups // at_once, add)),
            _set(results, [], lambda j: _word(totals[j])),
        ]
    )
    own = [scales_a, parts_a, scales_b, parts_b, tops, totals, results]
    if is_matmul:
        # A row whose operands are those of the row above has its result too. So padding costs next to nothing.
        above, differs, k = _own("above", (2, TILE), "int32"), _own("differs", (1,), "int32"), nodes.var("k")
        operands = [lambda j: memory[_place(src_b, i, j)], held]
        changes = reduce(tirx.BitwiseOr, (each(k) ^ above[n, k] for n, each in enumerate(operands)), differs[0])
        noted = [_set(above, [n], each) for n, each in enumerate(operands)]
        is_first = tirx.EQ(i, nodes.const(0))
        compare = nodes.loop(k, TILE, nodes.store(differs, [0], changes))
        compute = nodes.seq(
            [
                nodes.store(differs, [0], nodes.cast(is_first, "int32")),
                tirx.IfThenElse(tirx.Not(is_first), compare, None),
                tirx.IfThenElse(tirx.NE(differs[0], nodes.const(0)), nodes.seq([*noted, compute]), None),
            ]
        )
        own += [above, differs]
    store = each_column(lambda j: nodes.store(memory, [_place(dst, i, j)], results[j]))
    of_a = nodes.loop(row, TILE, decoded(src_a, row, scales_a, parts_a, _PARTS[0]))
    return nodes.seq([*map(tirx.AllocBuffer, own), of_a, nodes.loop(i, TILE, nodes.seq([compute, store]))])


def _greatest(numbers: list[Expr]) -> Expr:
    """The power of two that has the greatest of their exponents."""
    exponents = (reinterpret(number, "int64") & nodes.const(0x7FF << 52) for number in numbers)
    return reinterpret(reduce(tirx.Max, exponents), "float64")


def _real(number: float) -> Expr:
    return nodes.const(number, "float64")


def _power_of_two(exponent: Expr) -> Expr:
    return reinterpret(tirx.LShift(nodes.cast(exponent + 1023, "int64"), nodes.const(52, "int64")), "float64")


def _exponent(word: Expr) -> Expr:
    return tirx.RShift(word, nodes.const(23)) & 255


def _word(number: Expr) -> Expr:
    """The bits of the nearest float32, or zeros for a subnormal."""
    word = reinterpret(nodes.cast(number, "float32"), "int32")
    return tirx.Select(_exponent(word) > 0, word, nodes.const(0))


def _scale(word: Expr) -> Expr:
    """What a float32's leading one is worth. The FPU has no subnormals, and its greatest exponent is like any other."""
    return tirx.Select(_exponent(word) > 0, _power_of_two(_exponent(word) - 127), _real(0))


def _part(word: Expr, mask: int) -> Expr:
    """What some bits of a float32's mantissa are worth, where the leading one is bit 23."""
    size = (word | 1 << 23) & mask
    return nodes.cast(tirx.Select(word < 0, -size, size), "float64") * _real(2.0**-23) * _scale(word)
