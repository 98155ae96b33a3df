"""The FPU's product of two tiles, at its real precision. NumPy would be too slow, so it is a hot loop.

Each pass of a fidelity multiplies one part of each factor's mantissa. Eight neighbouring products are rounded to the
last place of the one with the greatest exponent, and summed. Two such sums at a time are added to DST.
"""

from collections.abc import Callable
from functools import cache, cached_property, reduce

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
    def __init__(self, tensix: Tensix) -> None:
        self.tensix, self.tiles = tensix, np.zeros((3, tensix.tile, tensix.tile), np.float32)
        self.address = [self.tiles.ctypes.data]

    @cached_property
    def run(self) -> Callable[[list[int]], None]:
        tensix = self.tensix
        passes, bits = FIDELITIES.index(tensix.fidelity) + 1, 24 if tensix.dst_is_32_bit else 8
        arguments = Arguments({"tiles": self.tiles.view(np.int32)}, {"passes": passes, "bits": bits}, frozenset())
        run = _compiled(tensix.tile).on_addresses(arguments)
        assert run is not None
        return run

    def __call__(self, src_a: np.ndarray, src_b: np.ndarray, dst: np.ndarray | None) -> np.ndarray:
        """`dst + src_b @ src_a`. A factor may be one number, which fills its tile."""
        tiles = self.tiles
        tiles[0], tiles[1], tiles[2] = src_a, src_b, 0 if dst is None else dst
        self.run(self.address)
        return tiles[2].copy()


@cache
def _compiled(side: int) -> Executable:
    passes, bits = nodes.var("passes"), nodes.var("bits")
    tiles, groups = nodes.buffer("tiles", (3, side, side), "int32"), side // _GROUP
    shapes = {"scales": (2, side, side), "parts": (2, 2, side, side), "rounders": (groups, side), "totals": (side,)}
    own = [nodes.buffer(name, shape, "float64", "shared") for name, shape in shapes.items()]
    scales, parts, rounders, totals = own
    i, j, group, step, pair = map(nodes.var, ("i", "j", "group", "step", "pair"))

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

    def rounded_sum(number: Expr) -> Expr:
        a, b = step % 2, step // 2
        rounder = rounders[number, j] * _power_of_two(-10 - 5 * a - 7 * b)
        products = (parts[1, b, i, k] * parts[0, a, k, j] for k in _members(number))
        return sum(products, rounder) - rounder

    # Each term is a power of two, so the greatest has the greatest bits.
    terms = (reinterpret(scales[1, i, k] * scales[0, k, j], "int64") for k in _members(group))
    greatest = reinterpret(reduce(tirx.Max, terms), "float64")
    # Veltkamp's splitting keeps the leading `bits` bits.
    split = totals[j] * (_power_of_two(53 - bits) + _real(1))
    kept = tirx.Max(split - (split - totals[j]), _real(-_INFINITY))
    addition = [
        columns(totals, [], (totals[j] + rounded_sum(2 * pair) + rounded_sum(2 * pair + 1)) * _real(_NUDGE)),
        columns(totals, [], tirx.Min(kept, _real(_INFINITY))),
    ]
    row = [
        columns(totals, [], _part(tiles[2, i, j], 0xFFFFFF)),
        nodes.loop(group, groups, columns(rounders, [group], greatest * _real(_ROUNDER))),
        nodes.loop(step, passes, nodes.loop(pair, groups // 2, nodes.seq(addition))),
        columns(tiles, [2, i], _without_subnormals(reinterpret(nodes.cast(totals[j], "float32"), "int32"))),
    ]
    body = [*map(tirx.AllocBuffer, own), decoded(0), decoded(1), nodes.loop(i, side, nodes.seq(row))]
    return compile_hot_loop("multiply", [tiles, passes, bits], nodes.seq(body))


def _members(group: Expr) -> list[Expr]:
    return [group * _GROUP + k for k in range(_GROUP)]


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
