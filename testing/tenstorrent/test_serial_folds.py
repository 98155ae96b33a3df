"""Serial loops that are really reductions."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

TARGET = {"kind": "tenstorrent", "grid": [2, 1]}


@pytest.fixture
def where():
    return {"target": TARGET, "execution_backend": "sim"}


def run(func, where, *inputs, is_on_tiles=True):
    kernel = tilelang.compile(func, [-1], **where)
    assert ("subroutine" not in kernel.get_kernel_source()) == is_on_tiles
    return kernel(*inputs)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).uniform(-100, 100, shape).astype(dtype)


@pytest.mark.parametrize("K", [40, 700, T.dynamic("K")], ids=str)
def test_a_sum_for_each_thread(where, K):
    @T.prim_func
    def gemv(A: T.Tensor((70, K), "float32"), x: T.Tensor((K,), "float32"), y: T.Tensor((70,), "float32")):
        with T.Kernel(2, threads=64) as bx:
            row, total = bx * 64 + T.get_thread_binding(0), T.alloc_local(1, "float32")
            total[0] = 3
            for k in T.serial(K):
                total[0] -= A[row, k] * x[k]
            y[row] = total[0]

    a, x = numbers(70, depth := K if isinstance(K, int) else 200), numbers(depth)
    np.testing.assert_allclose(run(gemv, where, a, x), 3 - a.astype("d") @ x, atol=0.1)


def test_several_folds_with_a_condition_and_a_store(where):
    @T.prim_func
    def spread(A: T.Tensor((50, 40), "int32"), Doubled: T.Tensor((50, 40), "int32"), y: T.Tensor((40,), "int32")):
        with T.Kernel(1):
            for j in T.Parallel(40):
                most, odd = T.alloc_var("int32"), T.alloc_var("int32")
                most = -1000
                for k in T.serial(50):
                    term = A[k, j]
                    Doubled[k, j] = term * 2
                    most = T.max(term, most)
                    if term % 2 == 1:
                        odd ^= term
                y[j] = most - odd

    a, doubled = numbers(50, 40, dtype="int32"), np.zeros((50, 40), "int32")
    found = run(spread, where, a, doubled)
    np.testing.assert_array_equal(found, a.max(0) - np.bitwise_xor.reduce(a * (a % 2)))
    np.testing.assert_array_equal(doubled, a * 2)


def test_a_sum_in_a_tensor_with_the_parallel_loop_inside(where):
    @T.prim_func
    def sums(A: T.Tensor((64, 48), "float32"), y: T.Tensor((64,), "float32")):
        with T.Kernel(2) as bx:
            for i in T.Parallel(32):
                y[bx * 32 + i] = 1
            for k in T.serial(48):
                for i in T.Parallel(32):
                    y[bx * 32 + i] += A[bx * 32 + i, k]

    a = numbers(64, 48)
    np.testing.assert_allclose(run(sums, where, a), 1 + a.sum(1), atol=1e-3)


def column_loop(dtype, start, step):
    @T.prim_func
    def columns(A: T.Tensor((300, 32), dtype), y: T.Tensor((32,), dtype)):
        with T.Kernel(1):
            for j in T.Parallel(32):
                total = T.alloc_var(dtype)
                total = start(A, j)
                for k in T.serial(300):
                    total = step(total, A[k, j])
                y[j] = total

    return columns


@pytest.mark.parametrize(
    ("start", "step", "fill", "expected"),
    [
        (lambda *_: -T.infinity("float32"), T.max, np.nan, -np.inf),
        (lambda A, j: A[0, j], T.max, np.nan, np.nan),
        (lambda *_: 0, lambda total, term: total + term * T.if_then_else(total < 9, 1.0, 0.0), 1, 9),
        (lambda *_: 0, lambda total, term: term - total, 1, 0),
    ],
)
def test_what_depends_on_the_running_result_keeps_its_order(where, start, step, fill, expected):
    found = run(column_loop("float32", start, step), where, np.full((300, 32), fill, "float32"))
    np.testing.assert_array_equal(found, np.full(32, expected, "float32"))


@pytest.mark.parametrize(("result", "is_gemm", "error"), [("float16", True, 2e-3), ("float32", False, 1e-6)])
def test_a_dot_product_of_16_bit_numbers_is_a_gemm_if_its_result_is_as_narrow(where, result, is_gemm, error):
    @T.prim_func
    def gemv(A: T.Tensor((50, 256), "float16"), x: T.Tensor((256,), "float16"), y: T.Tensor((50,), result)):
        with T.Kernel(1):
            for i in T.Parallel(50):
                total = T.alloc_var("float32")
                for k in T.serial(256):
                    total += x[k].astype("float32") * A[i, k].astype("float32")
                y[i] = total

    kernel = tilelang.compile(gemv, [-1], **where)
    assert ("matmul" in kernel.get_kernel_source()) == is_gemm
    a, x = numbers(50, 256, dtype="float16") / 8, numbers(256, dtype="float16") / 8
    expected = a.astype("d") @ x
    np.testing.assert_allclose(kernel(a, x), expected, 0, error * abs(expected).max())
    a[3, 7], a[4, 9] = np.inf, np.nan
    np.testing.assert_array_equal(kernel(a, x)[3:5], [np.inf * x[7], np.nan])


def test_each_thread_sums_a_run_of_neighbours(where):
    @T.prim_func
    def gemv(A: T.Tensor((6, 256), "int32"), x: T.Tensor((256,), "int32"), y: T.Tensor((6, 32), "int32")):
        with T.Kernel(3, threads=(2, 32)) as bx:
            row, lane = bx * 2 + T.get_thread_binding(0), T.get_thread_binding(1)
            own, total = T.alloc_local(4, "int32"), T.alloc_local(1, "int32")
            total[0] = 0
            for k in T.serial(2):
                for v in T.vectorized(4):
                    own[v] = A[row, k * 128 + lane * 4 + v]
                for v in T.serial(4):
                    total[0] += own[v] ^ x[k * 128 + lane * 4 + v]
            y[row, lane] = total[0]

    a, x = numbers(6, 256, dtype="int32"), numbers(256, dtype="int32")
    np.testing.assert_array_equal(run(gemv, where, a, x), (a ^ x).reshape(6, 2, 32, 4).sum((1, 3)))
