"""A core keeps the tiles that its next block loads again."""

import numpy as np
import pytest

import tilelang

from .window_kernels import convolution, convolved, small_integers

TWO_CORES = {"kind": "wormhole", "grid": [2, 1]}


@pytest.mark.parametrize("width", [32, 64])
def test_a_convolution_reads_each_row_of_an_image_once_for_all_rows_of_its_window(width):
    image, filters = small_integers((2, 6, width, 32)), small_integers((3, 3, 32, 32))
    options = {"resize_blocks": False, "merge_trips": False}
    kernel = tilelang.compile(convolution(image.shape, 32, block=(32, 32, 32)), [-1], target=TWO_CORES, options=options)
    np.testing.assert_array_equal(kernel(image, filters).astype("f"), convolved(image, filters))
    # Once for each column of the window, but for the padding.
    assert kernel.report().counts["dram_read_bytes"] == 2 * 6 * (3 * width - 2) * 64 + filters.nbytes


def test_blocks_become_rows_of_the_image_so_that_they_slide():
    report = tilelang.compile(convolution((32, 28, 28, 64), 64), target="wormhole").report()
    assert report.counts["dram_read_bytes"] < 4 * (32 * 28 * 28 * 64 * 2)


def test_the_host_sorts_the_pixels_of_a_strided_convolution_by_phase():
    image, filters = small_integers((1, 5, 63, 32)), small_integers((3, 3, 32, 32))
    kernel = tilelang.compile(convolution(image.shape, 32, stride=2), [-1], target=TWO_CORES)
    np.testing.assert_array_equal(kernel(image, filters).astype("f"), convolved(image, filters, 2))
    views = kernel._executable._forms.fast.program.launches[0].tensors.values()
    assert [view.gather.shape for view in views if view.gather] == [(1, 5, 2, 32, 32)]
