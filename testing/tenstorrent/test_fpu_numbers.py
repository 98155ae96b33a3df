"""The built-in simulator's FPU and packer are no kinder than the chip's. test_real_bits.py compares the two."""

import numpy as np
import pytest

from tilelang_backends.tenstorrent.ir import numerics
from tilelang_backends.tenstorrent.ir.tensix import Tensix
from tilelang_backends.tenstorrent.simulator.multiplier import Multiplier

NAN, INF = np.nan, np.inf


def tile(*numbers):
    """The numbers at the start of its first row, and zeros elsewhere."""
    return np.pad(np.float32([numbers]), [(0, 31), (0, 32 - len(numbers))])


def multiplier(is_32_bit=True):
    return Multiplier(Tensix(32, is_32_bit, 2, 4, "HiFi4", "HiFi4", 32))


def dot(a, b, dst=0.0, is_32_bit=True):
    return multiplier(is_32_bit).matmul(tile(*b).T, tile(*a), tile(dst))[0, 0]


@pytest.mark.parametrize(
    ("a", "b", "dst", "expected"),
    [
        ([NAN], [1], 0, INF),
        ([NAN], [2**-7], 0, 1.5 * 2**121),
        ([NAN], [0], 0, 0),
        ([-INF], [0.5], 0, -(2**127)),
        ([INF, INF], [1, -1], 0, 0),
        ([-(2**127)], [1], INF, 2**127),
        ([INF], [INF], 0, 0),
        ([0], [0], NAN, INF),
        ([1e-39], [2**100], 0, 0),
    ],
)
def test_a_product_reads_nan_and_infinity_as_large_numbers(a, b, dst, expected):
    assert dot(a, b, dst) == expected


def test_eight_neighbours_are_rounded_to_the_largest():
    ones = [1] * 9
    assert dot([1, 2**-12], ones) == 1
    assert dot([1, 2**-11], ones) == 1 + 2**-10
    assert dot([1, *[0] * 7, 2**-12], ones) == 1 + 2**-12
    assert dot([1, *[0] * 7, 2**-12], ones, is_32_bit=False) == 1


def test_elementwise_work_reads_them_likewise():
    products = multiplier().elementwise(tile(NAN, INF, INF, NAN, INF), tile(1, 0.5, 0, 0.25, INF), None)
    assert products[0, :5].tolist() == [INF, 2**127, 0, 1.5 * 2**126, 0]
    assert numerics.fpu_sum(np.float32([NAN, INF]), -np.float32([INF, INF])).tolist() == [2**127, 0]


def test_the_packer_rounds_nan_and_tiny_numbers_away():
    packed = numerics.round_to_bfloat16(np.float32([NAN, -NAN, -0.0, -1e-39, 128.5]))
    assert packed.tobytes() == np.float32([INF, -INF, 0, 0, 129]).tobytes()
