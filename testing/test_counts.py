"""A count that passes 2**31 gives the data, or an error at its line. Untouched zeros take no memory."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import ops

from .language.helpers import refused

LONG = 2**31 + 1024
on_the_host = pytest.mark.parametrize("target", ["reference", "cpu"])


def marked(shape):
    x = np.zeros(shape, "int8")
    x.reshape(-1)[-1] = 7
    return x


def greatest(rows, columns, wide=lambda index: index):
    @T.prim_func
    def main(X: T.Tensor((rows, columns), "int8"), Y: T.Tensor((1,), "int32")):
        with T.Kernel(T.ceildiv(rows * columns, 2**20)) as b:  # here
            at = wide(b) * 2**20 + 2**20 - 1
            T.atomic_max(Y[0], X[at // columns, at % columns])

    return main


@on_the_host
def test_a_grid_of_dynamic_sizes(target):
    kernel = tilelang.compile(greatest(*T.dynamic("m, n")), -1, target=target)
    assert kernel(marked((2047, 2**20))) == 7
    with refused("`m * n` reaches 2,148,532,224, and so overflows int32"):
        kernel(marked((2049, 2**20)))
    assert tilelang.compile(greatest(*T.dynamic("m, n", "int64")), -1, target=target)(marked((2049, 2**20))) == 7


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent", "tinytpu"])
@pytest.mark.parametrize("over", ["elements", "threads", "copy", "view", "data"])
def test_an_offset_in_a_static_tensor(target, over):
    def last_row(wide):
        @T.prim_func
        def main(X: T.Tensor((LONG,), "int8"), At: T.Tensor((1,), "int32"), Y: T.Tensor((1024,), "int8")):  # here
            with T.Kernel(LONG // 1024, threads=1024) as b:
                if b == LONG // 1024 - 1:
                    if over == "copy":
                        T.copy(X[wide(b) * 1024 : wide(b) * 1024 + 1024], Y)  # here
                    elif over == "threads":
                        Y[T.get_thread_binding()] = X[wide(b) * 1024 + T.get_thread_binding()]  # here
                    for i in T.Parallel(1024):
                        if over == "elements":
                            Y[i] = X[wide(b) * 1024 + i]  # here
                        elif over == "view":
                            Y[i] = T.reshape(X, (LONG // 1024, 1024))[b, i]
                        elif over == "data":
                            Y[i] = X[wide(At[0]) * 1024 + i]  # here

        return main

    if over != "view":
        with refused("int32" if target != "tenstorrent" else "32-bit index"):
            tilelang.compile(last_row(lambda index: index), -1, target=target)
    if target == "cpu":
        y = tilelang.compile(last_row(T.int64), -1, target=target)(marked(LONG), np.int32([LONG // 1024 - 1]))
        assert y.tolist() == [0] * 1023 + [7]


def test_pairs_of_elements_of_small_tensors(where):
    n = 50_000

    with refused("overflows int32"):

        @T.prim_func
        def main(X: T.Tensor((n,)), Y: T.Tensor((1,))):
            with T.Kernel(T.ceildiv(n * n, 1024)) as b:
                for i in T.Parallel(1024):
                    pair = b * 1024 + i  # here
                    T.atomic_max(Y[0], X[pair // n] - X[pair % n])

        tilelang.compile(main, -1, **where)


def test_a_product_of_sizes_as_a_value(where):
    m, n = T.dynamic("m, n")

    @T.prim_func
    def main(X: T.Tensor((m,), "int8"), Y: T.Tensor((n,), "int8"), Pairs: T.Tensor((1,))):
        with T.Kernel(1):
            Pairs[0] = m * n  # here

    kernel = tilelang.compile(main, -1, **where)
    assert kernel(np.zeros(3, "int8"), np.zeros(5, "int8")) == 15
    with refused("overflows int32"):
        kernel(*[np.zeros(50_000, "int8")] * 2)


def test_static_sizes_do_not_wrap():
    assert T.ceildiv(2**31 - 1, 1024) == T.ceildiv(T.int32(2**31 - 1), 1024) == 2**21


@on_the_host
def test_a_hash_still_wraps_beside_a_long_tensor(target):
    @T.prim_func
    def main(X: T.Tensor((LONG,), "int8"), seed: T.int32, Y: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(4):
                Y[i] = (i + seed) * 1103515245 >> 8

    expected = (np.arange(4, dtype="int32") + 1000) * np.int32(1103515245) >> 8
    np.testing.assert_array_equal(tilelang.compile(main, -1, target=target)(marked(LONG), 1000), expected)


@pytest.mark.parametrize("shape", [(LONG,), (2049, 2**20)])
def test_the_library_counts_in_int64(shape):
    assert ops.amax(marked(shape), target="cpu") == 7
    for target in ("tenstorrent", "tinytpu"):
        with pytest.raises((tilelang.CompileError, tilelang.SimulationError), match=r"at .*\.py:\d+"):
            ops.amax(marked(shape), target=target)
