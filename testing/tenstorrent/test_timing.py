"""The timing model."""

import pytest

from tilelang_backends.tenstorrent.calls import fpu, sfpu
from tilelang_backends.tenstorrent.calls.table import CALLS
from tilelang_backends.tenstorrent.timing.costs import DIRECT, Setting, cost, cycles

ARCHS = ("wormhole", "blackhole")


@pytest.mark.parametrize("arch", ARCHS)
def test_every_call_has_a_cost(arch):
    for row in CALLS.values():
        for is_32_bit in (False, True):
            found = cost(row, Setting(arch, is_32_bit, "HiFi2"))
            assert found.math > 0 or not row.meaning, row.name


@pytest.mark.parametrize("arch", ARCHS)
def test_costs_follow_formats_fidelity_and_shape(arch):
    def math(row, fidelity="HiFi4", **keywords):
        return cycles(row, Setting(arch, False, fidelity), **keywords)["math"]

    direct = cycles(fpu.COPY, Setting(arch, True, "HiFi2"), (DIRECT,))["math"]
    assert math(fpu.COPY, formats=("bfloat16",)) < direct < math(sfpu.FUNCTIONS["exp"])
    # The multiplier takes 16 cycles for each of its passes over a tile.
    for shape in [(2, 4), (4, 2), (3, 3), (4, 4), (1, 7)]:
        products = shape[0] * shape[1]
        assert 64 * products <= math(fpu.MATMUL, shape=shape) < 72 * products
        assert 32 * products <= math(fpu.MATMUL, "HiFi2", shape=shape) < 48 * products
