"""Ways to write a loop nest that all come back to one formula."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tinytpu.formulas import recover

from .kernels import check, relu, saturate

pytestmark = pytest.mark.usefixtures("brief_search")


def launches(kernel):
    return kernel.report().counts["launches"]


def test_scalar_loops():
    @T.prim_func
    def main(A: T.Tensor((5, 70), "int8"), B: T.Tensor((70, 6), "int8"), C: T.Tensor((5, 6), "int8")):
        with T.Kernel(1):
            acc = T.alloc_fragment((5, 6), "int32")
            T.clear(acc)
            for k in T.serial(70):
                for i, j in T.Parallel(5, 6):
                    acc[i, j] += T.int32(A[i, k]) * T.int32(B[k, j])
            for i, j in T.Parallel(5, 6):
                C[i, j] = saturate(acc[i, j])

    assert launches(check(main)) == 1


def test_persistent_blocks():
    @T.prim_func
    def main(A: T.Tensor((12, 8), "int8"), B: T.Tensor((8, 12), "int8"), C: T.Tensor((12, 12), "int8")):
        with T.Kernel(2) as worker:
            a, b = T.alloc_shared((4, 8), "int8"), T.alloc_shared((8, 4), "int8")
            acc = T.alloc_fragment((4, 4), "int32")
            for wave in T.serial(5):
                tile = wave * 2 + worker
                if tile < 9:
                    T.copy(A[tile // 3 * 4, 0], a)
                    T.copy(B[0, tile % 3 * 4], b)
                    T.gemm(a, b, acc, clear_accum=True)
                    for i, j in T.Parallel(4, 4):
                        C[tile // 3 * 4 + i, tile % 3 * 4 + j] = relu(acc[i, j])

    assert launches(check(main)) == 1


def test_a_bias_that_starts_the_sum_and_steps_that_are_skipped():
    @T.prim_func
    def main(
        A: T.Tensor((8, 16), "int8"),
        B: T.Tensor((16, 4), "int8"),
        Bias: T.Tensor((8,), "int16"),
        C: T.Tensor((8, 4), "int8"),
    ):
        with T.Kernel(2) as block:
            a, b = T.alloc_shared((4, 4), "int8"), T.alloc_shared((4, 4), "int8")
            acc, out = T.alloc_fragment((4, 4), "int32"), T.alloc_shared((4, 4), "int8")
            for i, j in T.Parallel(4, 4):
                acc[i, j] = Bias[block * 4 + i]
            for k in T.serial(4):
                if k <= block + 1:
                    T.copy(A[block * 4, k * 4], a)
                    T.copy(B[k * 4, 0], b)
                    T.gemm(a, b, acc)
            for i, j in T.Parallel(4, 4):
                out[i, j] = saturate(acc[i, j])
            T.copy(out, C[block * 4, 0])

    check(main)


def test_strided_depthwise_convolution():
    @T.prim_func
    def main(X: T.Tensor((7, 7, 2), "int8"), F: T.Tensor((3, 3, 2), "int8"), Y: T.Tensor((3, 3, 2), "int8")):
        with T.Kernel(3, 3) as (y, x):
            acc = T.alloc_fragment((2,), "int32")
            T.clear(acc)
            for dy, dx in T.grid(3, 3):
                for c in T.Parallel(2):
                    acc[c] += T.int32(X[2 * y + dy, 2 * x + dx, c]) * F[dy, dx, c]
            for c in T.Parallel(2):
                Y[y, x, c] = saturate(acc[c])

    assert launches(check(main)) == 2


def test_max_pooling():
    @T.prim_func
    def main(X: T.Tensor((6, 6, 5), "int8"), Y: T.Tensor((3, 3, 5), "int8")):
        with T.Kernel(3, 3) as (y, x):
            best = T.alloc_fragment((5,), "int8")
            T.fill(best, -128)
            for dy, dx in T.grid(2, 2):
                for c in T.Parallel(5):
                    best[c] = T.max(best[c], X[2 * y + dy, 2 * x + dx, c])
            T.copy(best, Y[y, x, :])

    assert all(row["passes"] == 1 for row in check(main).report().tables["Launches"])


def test_launches_run_in_order():
    @T.prim_func
    def main(X: T.Tensor((4, 8), "int8"), Y: T.Tensor((8, 4), "int8")):
        with T.Kernel(1):
            for i, j in T.Parallel(4, 8):
                X[i, j] = T.max(X[i, j], 0)
        with T.Kernel(1):
            for i, j in T.Parallel(8, 4):
                Y[i, j] = saturate(X[j, i] * 2 + i)

    assert launches(check(main)) == 2


def test_an_eager_kernel_with_a_scalar():
    @tilelang.jit(target="tinytpu")
    def scale(x, factor: T.int32):
        n = T.const("n")
        x: T.Tensor((n,), T.int8)
        y = T.empty((n,), T.int8)
        with T.Kernel(T.ceildiv(n, 8)) as part:
            for i in T.Parallel(8):
                y[part * 8 + i] = saturate(x[part * 8 + i] * factor)
        return y

    x = np.arange(-50, 50, dtype=np.int8)
    for factor in (3, -2):
        np.testing.assert_array_equal(scale(x, factor), np.clip(x.astype(int) * factor, -128, 127))


def test_a_chain_that_doubles_its_expression_at_each_trip():
    @T.prim_func
    def main(X: T.Tensor((4, 4), "int8"), Y: T.Tensor((4, 4), "int16")):
        with T.Kernel(2) as block:
            x = T.alloc_fragment((2, 4), "int16")
            T.copy(X[block * 2, 0], x)
            for trip in T.serial(24):
                for i, j in T.Parallel(2, 4):
                    x[i, j] = x[i, j] + x[i, j] - (x[i, j] - T.int16(X[trip % 4, j]))
            T.copy(x, Y[block * 2, 0])

    check(main, seeds=2)


def test_a_chain_that_doubles_its_indices_at_each_trip(monkeypatch):
    monkeypatch.setattr(recover, "_MOST_INDEX_OPERATIONS", 50)

    @T.prim_func
    def main(X: T.Tensor((4, 8), "int8"), Y: T.Tensor((4, 8), "int8")):
        with T.Kernel(1):
            x, y = T.alloc_shared((4, 8), "int8"), T.alloc_shared((4, 8), "int8")
            T.copy(X, x)
            for _ in T.serial(24):
                for i, j in T.Parallel(4, 8):
                    y[i, j] = x[(i + j) % 4, (2 * i + j) % 8]
                T.copy(y, x)
            T.copy(x, Y)

    check(main)


def test_a_value_that_is_set_aside_may_feed_a_guarded_store(monkeypatch):
    monkeypatch.setattr(recover, "_MOST_DATA_OPERATIONS", 0)

    @T.prim_func
    def main(A: T.Tensor((7, 4), "int8"), B: T.Tensor((4, 4), "int8"), C: T.Tensor((7, 4), "int8")):
        with T.Kernel(2) as block:
            a, b = T.alloc_shared((4, 4), "int8"), T.alloc_shared((4, 4), "int8")
            acc = T.alloc_fragment((4, 4), "int32")
            T.copy(A[block * 4, 0], a)
            T.copy(B, b)
            T.gemm(a, b, acc, clear_accum=True)
            for i, j in T.Parallel(4, 4):
                if i != j:
                    C[block * 4 + i, j] = relu(acc[i, j])

    assert launches(check(main)) > 1


def test_a_strided_convolution_picks_its_pixels_on_chip():
    @T.prim_func
    def main(X: T.Tensor((7, 7, 3), "int8"), F: T.Tensor((3, 3, 3, 4), "int8"), Y: T.Tensor((3, 3, 4), "int8")):
        with T.Kernel(3) as y:
            row, x = T.alloc_shared((7, 3), "int8"), T.alloc_shared((3, 3), "int8")
            f, acc = T.alloc_shared((3, 4), "int8"), T.alloc_fragment((3, 4), "int32")
            T.clear(acc)
            for dy, dx in T.grid(3, 3):
                T.copy(X[y * 2 + dy, :, :], row)
                for i, c in T.Parallel(3, 3):
                    x[i, c] = row[i * 2 + dx, c]
                T.copy(F[dy, dx, :, :], f)
                T.gemm(x, f, acc)
            for i, j in T.Parallel(3, 4):
                Y[y, i, j] = relu(acc[i, j])

    assert launches(check(main)) == 1
