"""Arithmetic on indices wraps in its dtype, as arithmetic on data does."""

import pytest

import tilelang
import tilelang.language as T

from .kernels import check

pytestmark = pytest.mark.usefixtures("brief_search")


def by_column(function):
    @T.prim_func
    def main(X: T.Tensor((2, 8), "int8"), Y: T.Tensor((2, 8), "int32")):
        with T.Kernel(2) as block:
            for i, j in T.Parallel(2, 4):
                Y[i, block * 4 + j] = function(T.int32(X[i, block * 4 + j]), block * 4 + j)

    return main


WRAPS = {
    "a narrowing cast": lambda x, j: T.max(x + T.int8(j * 50), -128),
    "a product": lambda x, j: T.max(x + (j * 2**29 >> 24), -128),
    "a shift": lambda x, j: T.max(x + (j << 29) // 2**24, -128),
    "an unsigned difference": lambda x, j: x + T.int32(T.uint8(j) - T.uint8(3)),
    "a cast in a condition": lambda x, j: T.if_then_else(T.int8(j * 50) >= 0, x, 7),
    "a hash in a condition": lambda x, j: T.if_then_else(j * 1103515245 + 12345 >= 0, x, 7),
}


@pytest.mark.parametrize("name", WRAPS)
def test_a_wrap_is_kept(name):
    check(by_column(WRAPS[name]))


def test_an_overflow_of_int64_is_refused():
    func = by_column(lambda x, j: T.if_then_else(T.int64(j) * T.int64(2**62) >= 0, x, 7))
    with pytest.raises(tilelang.CompileError, match="int64 arithmetic on indices may overflow"):
        tilelang.compile(func, target="tinytpu")
