"""Neighbouring blocks share a load while the keys that they fetch are equal."""

import numpy as np
import pytest

import tilelang

from .block_kernels import routed_gemm, routed_inputs

COLUMN = {"kind": "wormhole", "grid": [1, 4], "dram_links": 1}  # so that four cores are many
WEIGHTS_BYTES = 2048 * 32 * 2


def checked(table, is_searched=False, options=None):
    """How many times the weights are read."""
    func = routed_gemm(len(table), 32, 2048, is_searched)
    kernel = tilelang.compile(func, [-1], target=COLUMN, options={"resize_blocks": False, **(options or {})})
    inputs, expected = routed_inputs(table, 32, 2048, is_searched)
    np.testing.assert_array_equal(kernel(*inputs), expected)
    return kernel.report(*inputs).counts["dram_read_bytes"] // WEIGHTS_BYTES - len(table)


@pytest.mark.parametrize(
    "table, reads",
    [
        ([0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 1], 6),
        ([0, 0, 0, 1, 1, 2, 2, 1, 1, 0], 6),  # there is no expert 2, and two cores sit out the last wave
    ],
)
def test_each_segment_reads_its_weights_once(table, reads):
    assert checked(table) == reads


def test_a_key_may_be_a_variable_that_a_search_sets():
    assert checked([0] * 5 + [1] * 7, is_searched=True) == 4


def test_receivers_may_publish_their_addresses():
    assert checked([0, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0, 1], options={"pipe_computed_addresses": False}) == 6


def test_blocks_with_as_many_places_as_there_are_blocks_have_no_segments():
    kernel = tilelang.compile(routed_gemm(12, 32, 2048, experts=12), target=COLUMN)
    assert "multicast" not in kernel.get_kernel_source()
