"""Parts of a map that are the same along a row or a column."""

import tilelang.language as T

from .. import kernels
from ..compare import FLOAT32, assert_agrees


def test_a_statistic_within_a_larger_one():
    def element(a, _b, _row, column):
        return a + T.exp(((column * 3.7).astype("int32") & 3).astype("float32") * 0.1)

    assert_agrees(kernels.elementwise((32, 64), element), FLOAT32)
