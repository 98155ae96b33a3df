"""The FPU's products of two tiles, at their real precision. NumPy would be too slow, so they are hot loops.

Each pass of a fidelity multiplies one part of each factor's mantissa. In a matmul, eight neighbouring products are
rounded to the last place of the one with the greatest exponent, and summed. DST takes two such subtotals at a time.
"""

from functools import cache, reduce
from typing import Any

import numpy as np
from tvm import tirx

from tilelang.codegen.cpu.exprs import reinterpret
from tilelang.codegen.cpu.hot_loop import compile_hot_loop
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, Stmt
from tilelang.targets.backend import Arguments, Executable

from ..ir.formats import FIDELITIES
from ..ir.tensix import Tensix

_GROUP = 8
_PARTS = ((0xF80000, 0x07C000), (0xFE0000, 0x01E000))  # the high and low bits that passes take, of SrcA and of SrcB
_INFINITY = 2.0**128
# A float64 of this many units rounds whatever is added to it to a whole unit.
_ROUNDER = 1.5 * 2.0**52
# Too little to change how anything but a tie is rounded. The FPU's ties go away from zero.
_NUDGE = 1 + 2.0**-36


class Multiplier:
    """A factor may be a row, a column or one number, which is spread over its tile. `dst` is None in a clean slot."""

    def __init__(self, tensix: Tensix) -> None:
        self.tensix, self.tiles = tensix, np.zeros((3, tensix.tile, tensix.tile), np.float32)
        self.address = [self.tiles.ctypes.data]
        self.loops: dict[tuple[bool, str], Any] = {}

    def matmul(self, src_a: np.ndarray, src_b: np.ndarray, dst: np.ndarray | None) -> np.ndarray:
        """`dst + src_b @ src_a`."""
        return self._run(True, self.tensix.fidelity, src_a, src_b, dst)

    def elementwise(
        self, src_a: np.ndarray, src_b: np.ndarray, dst: np.ndarray | None, fidelity: str = ""
    ) -> np.ndarray:
        """`dst + src_a * src_b`, by default at the kernel's fidelity."""
        return self._run(False, fidelity or self.tensix.fidelity, src_a, src_b, dst)

    def _run(
        self, is_matmul: bool, fidelity: str, src_a: np.ndarray, src_b: np.ndarray, dst: np.ndarray | None
    ) -> np.ndarray:
        tiles, tensix = self.tiles, self.tensix
        if (is_matmul, fidelity) not in self.loops:
            passes, (aligned, kept) = (
                FIDELITIES.index(fidelity) + 1,
                (24, 24) if tensix.dst_is_32_bit else (11, 8),
            )
            scalars: dict[str, int | float] = {"passes": passes, "aligned_bits": aligned, "kept_bits": kept}
            arguments = Arguments({"tiles": tiles.view(np.int32)}, scalars, frozenset())
            self.loops[is_matmul, fidelity] = _compiled(tensix.tile, is_matmul).on_addresses(arguments)
        tiles[0], tiles[1], tiles[2] = src_a, src_b, 0 if dst is None else dst
        self.loops[is_matmul, fidelity](self.address)
        return tiles[2].copy()


@cache
def _compiled(side: int, is_matmul: bool) -> Executable:
    passes, aligned_bits, kept_bits = scalars = list(map(nodes.var, ("passes", "aligned_bits", "kept_bits")))
    i, j, group, step, addition = map(nodes.var, ("i", "j", "group", "step", "addition"))
    groups, at_once = (side // _GROUP, 2) if is_matmul else (1, 1)
    tiles = nodes.buffer("tiles", (3, side, side), "int32")
    shapes = {"scales": (2, side, side), "parts": (2, 2, side, side), "tops": (groups, side), "totals": (side,)}
    own = [nodes.buffer(name, shape, "float64", "shared") for name, shape in shapes.items()]
    scales, parts, tops, totals = own

    def columns(target: Buffer, index: list[Expr | int], value: Expr) -> Stmt:
        lane = nodes.var("j")
        return nodes.parallel([(lane, side)], nodes.substitute(nodes.store(target, [*index, j], value), {j: lane}))

    def decoded(factor: int) -> Stmt:
        row = nodes.var("row")
        word = tiles[factor, row, j]
        lines = [columns(scales, [factor, row], _scale(word))]
        for part, mask in enumerate(_PARTS[factor]):
            lines.append(columns(parts, [factor, part, row], _part(word, mask) * _real(_NUDGE)))
        return nodes.loop(row, side, nodes.seq(lines))

    def members(number: Expr) -> list[tuple[Expr, Expr]]:
        """For each product of a group, its row of SrcA and its column of SrcB."""
        return [(number * _GROUP + k,) * 2 for k in range(_GROUP)] if is_matmul else [(i, j)]

    part_a, part_b = step % 2, step // 2
    of_pass = _power_of_two(-5 * part_a - 7 * part_b)

    def subtotal(number: Expr) -> Expr:
        rounder = tops[number, j] * of_pass * _real(_ROUNDER * 2.0**-10)
        return sum((parts[0, part_a, a, j] * parts[1, part_b, i, b] for a, b in members(number)), rounder) - rounder

    # DST is aligned with the subtotals by exponents alone. So a huge product wipes it out, even where its part is zero.
    numbers = [addition * at_once + n for n in range(at_once)]
    top = _greatest([totals[j], *(tops[number, j] * of_pass for number in numbers)])
    rounder = top * _power_of_two(1 - aligned_bits) * _real(_ROUNDER)
    # A subtotal's ties go up.
    terms = [totals[j] * _real(_NUDGE), *(subtotal(number) + rounder * _real(2.0**-80) for number in numbers)]
    # Veltkamp's splitting keeps the leading bits.
    split = totals[j] * (_power_of_two(53 - kept_bits) + _real(1))
    kept = tirx.Min(tirx.Max(split - (split - totals[j]), _real(-_INFINITY)), _real(_INFINITY))
    add = [columns(totals, [], (sum(terms, rounder) - rounder) * _real(_NUDGE)), columns(totals, [], kept)]
    greatest = _greatest([scales[0, a, j] * scales[1, i, b] for a, b in members(group)])
    row = [
        columns(totals, [], _part(tiles[2, i, j], 0xFFFFFF)),
        nodes.loop(group, groups, columns(tops, [group], greatest)),
        nodes.loop(step, passes, nodes.loop(addition, groups // at_once, nodes.seq(add))),
        columns(tiles, [2, i], _without_subnormals(reinterpret(nodes.cast(totals[j], "float32"), "int32"))),
    ]
    body = [*map(tirx.AllocBuffer, own), decoded(0), decoded(1), nodes.loop(i, side, nodes.seq(row))]
    return compile_hot_loop("multiply", [tiles, *scalars], nodes.seq(body))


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


def _without_subnormals(word: Expr) -> Expr:
    return tirx.Select(_exponent(word) > 0, word, nodes.const(0))


def _scale(word: Expr) -> Expr:
    """What a float32's leading one is worth. The FPU has no subnormals, and its greatest exponent is like any other."""
    return tirx.Select(_exponent(word) > 0, _power_of_two(_exponent(word) - 127), _real(0))


def _part(word: Expr, mask: int) -> Expr:
    """What some bits of a float32's mantissa are worth, where the leading one is bit 23."""
    size = (word | 1 << 23) & mask
    return nodes.cast(tirx.Select(word < 0, -size, size), "float64") * _real(2.0**-23) * _scale(word)
