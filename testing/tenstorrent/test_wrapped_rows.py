"""Blocks of a few rows, which wrap round to fill their tiles."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from ..compare import FLOAT32, assert_close
from .row_kernels import normal, softmax, softmax_of
from .test_pipes import cores
from .wrapped_kernels import (
    check_choices,
    check_greatest_few,
    check_integer_totals,
    choices,
    greatest_few,
    integer_totals,
    is_wrapped,
)


@pytest.mark.parametrize(
    ("rows", "width", "grid", "blocks"),
    [(37, 128, (4, 4), 5), (32, 64, (2, 1), 2), (8, 384, (1, 1), 1), (9, 208, (2, 2), 3)],
    ids=["8 rows", "16 rows", "three tiles", "4 rows with a short last line"],
)
def test_a_top_k_has_the_references_ties_and_nans(rows, width, grid, blocks):
    kernel = tilelang.compile(greatest_few(rows, width, 3), [1, 2], target=cores(*grid))
    assert is_wrapped(kernel) and kernel.report().counts["cores"] == blocks
    check_greatest_few(kernel, rows, width, 3)


def test_only_the_face_that_holds_a_short_column_is_written():
    kernel = tilelang.compile(greatest_few(8, 128, 3), [1, 2], target=cores(1, 1))
    assert kernel.report().counts["dram_write_bytes"] == 2 * 3 * 8 * 16 * 4


def test_integers_with_a_vector_along_each_axis():
    kernel = tilelang.compile(integer_totals(24, 112), [-1], target=cores(2, 2))
    assert is_wrapped(kernel)
    check_integer_totals(kernel, 24, 112)


def test_a_nan_spoils_only_its_own_row_of_a_softmax():
    x = normal((30, 128))
    x[9, 100] = np.nan
    kernel = tilelang.compile(softmax(*x.shape, 32), [-1], target=cores(2, 2))
    assert is_wrapped(kernel)
    assert_close(kernel(x), softmax_of(x), FLOAT32)


@pytest.mark.parametrize(("rows", "options"), [(128, {}), (32, {"resize_blocks": False})])
def test_rows_do_not_wrap_without_spare_cores_or_against_the_option(rows, options):
    assert not is_wrapped(tilelang.compile(greatest_few(rows, 128, 2), [1, 2], target=cores(2, 2), options=options))


def test_a_choice_compares_zeros_infinities_and_nan_as_numpy_does():
    check_choices(tilelang.compile(choices(), [-1], target=cores(1, 1)))


def test_a_short_column_in_a_tensors_second_tile():
    @T.prim_func
    def main(X: T.Tensor((39, 1)), Y: T.Tensor((39, 1))):
        with T.Kernel(1):
            T.copy(X[:32, :], Y[:32, :])
            for i in T.Parallel(12):
                Y[32 + i, 0] = X[32 + i, 0]

    x = normal((39, 1))
    np.testing.assert_array_equal(tilelang.compile(main, [-1], target=cores(1, 1))(x), x)
