"""The built-in simulator's FPU and packer are no kinder than the chip's. test_real_bits.py compares the two."""

import numpy as np
import pytest

from tilelang_backends.tenstorrent.ir import numerics
from tilelang_backends.tenstorrent.ir.tensix import Tensix
from tilelang_backends.tenstorrent.simulator.instructions import ROUNDED_TO_BFLOAT16
from tilelang_backends.tenstorrent.simulator.multiplier import Multiplier
from tilelang_backends.tenstorrent.simulator.recording import (
    Memories,
    Patch,
    Recorder,
    run_of_tiles,
    start_of_tensor,
    tile_at,
)

NAN, INF = np.nan, np.inf


def tile(*numbers):
    """The numbers at the start of its first row, and zeros elsewhere."""
    return np.pad(np.float32([numbers]), [(0, 31), (0, 32 - len(numbers))])


def recorded(work, *tiles, is_32_bit=True):
    """The last of the tiles, after some work on them. That is given the multiplier, the recorder and their places."""
    memories = Memories([np.float32(tiles)])
    recorder = Recorder(memories)
    places = [recorder.allocate(1) for _ in tiles]
    recorder.move(run_of_tiles(places[0], len(tiles)), Patch(start_of_tensor(0), 32 * len(tiles), 32))
    multiplier = Multiplier(Tensix(32, is_32_bit, 2, 4, "HiFi4", "HiFi4", 32), recorder)
    multiplier.slot = places[-1]
    work(multiplier, recorder, *places)
    return recorder.look().tiles[places[-1]].copy()


def matmul(multiplier, _recorder, *places):
    multiplier.matmul(*map(tile_at, places))


def dot(a, b, dst=0.0, is_32_bit=True):
    return recorded(matmul, tile(*b).T, tile(*a), tile(dst), is_32_bit=is_32_bit)[0, 0]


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


def test_a_row_repeats_the_result_above_only_if_both_its_operands_repeat():
    left, dst = np.ones((32, 32), np.float32), np.zeros((32, 32), np.float32)
    left[5, 31], dst[9, 31] = 2, 3
    np.testing.assert_array_equal(recorded(matmul, np.eye(32), left, dst), left + dst)


def test_elementwise_work_reads_them_likewise():
    factors = tile(NAN, INF, INF, NAN, INF), tile(1, 0.5, 0, 0.25, INF)
    products = recorded(lambda fpu, _, a, b, _dst: fpu.elementwise(tile_at(a), tile_at(b), None), *factors, tile(7))
    assert products[0, :5].tolist() == [INF, 2**127, 0, 1.5 * 2**126, 0]
    assert numerics.fpu_sum(np.float32([NAN, INF]), -np.float32([INF, INF])).tolist() == [2**127, 0]


def test_the_packer_rounds_nan_and_tiny_numbers_away():
    numbers = tile(NAN, -NAN, -0.0, -1e-39, 128.5)
    packed = recorded(lambda _, recorder, place: recorder.convert(place, place, ROUNDED_TO_BFLOAT16), numbers)
    assert packed[0, :5].tobytes() == np.float32([INF, -INF, 0, 0, 129]).tobytes()
