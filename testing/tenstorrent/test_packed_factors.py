"""A gemm on weights that are packed along K moves none of their lanes."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from . import test_bit_steps

where = test_bit_steps.where


def gemv(dtype, bits, is_first, K=256, N=96):
    """With a scale for each row of the weights. `is_first` makes them the left factor, and puts K first in both."""
    count = 8 // bits

    @T.prim_func
    def main(
        A: T.Tensor((K, 5) if is_first else (5, K), dtype),
        B: T.Tensor((K // count, N) if is_first else (N, K // count), "uint8"),
        S: T.Tensor((N,), dtype),
        C: T.Tensor((N, 5) if is_first else (5, N), "float32"),
    ):
        with T.Kernel(1):
            a = T.alloc_shared((128, 16) if is_first else (16, 128), dtype)
            w = T.alloc_shared((128, N) if is_first else (N, 128), dtype)
            c = T.alloc_fragment((N, 16) if is_first else (16, N), "float32")
            T.clear(c)
            for k in T.serial(K // 128):
                T.copy(A[k * 128, 0] if is_first else A[0, k * 128], a)
                for n, j in T.Parallel(N, 128):
                    byte = B[(k * 128 + j) // count, n] if is_first else B[n, (k * 128 + j) // count]
                    code = (byte >> (j % count * bits).astype("uint8")) & (2**bits - 1)
                    w[(j, n) if is_first else (n, j)] = (code.astype(dtype) - 2) * S[n]
                if is_first:
                    T.gemm(w, a, c, transpose_A=True)
                else:
                    T.gemm(a, w, c, transpose_B=True)
            T.copy(c, C[0, 0])

    return main


@pytest.mark.parametrize(("dtype", "bits", "is_first"), [("bfloat16", 4, False), ("float16", 2, True)])
def test_each_phase_has_a_gemm(where, dtype, bits, is_first, with_infinity=True):
    kernel = tilelang.compile(gemv(dtype, bits, is_first), [-1], **where)
    assert "move_lanes" not in kernel.get_kernel_source() and "subroutine" not in kernel.get_kernel_source()
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(5, 256)).astype(dtype), rng.integers(0, 256, (96, 32 * bits), "uint8")
    scales = (2.0 ** rng.integers(-3, 3, 96)).astype(dtype)
    codes = (b[:, :, None] >> np.arange(0, 8, bits)) % 2**bits
    weights = (codes.reshape(96, 256) - 2) * scales.astype("d")[:, None]

    def product():
        return kernel(a.T.copy(), b.T.copy(), scales).T if is_first else kernel(a, b, scales)

    expected = a.astype("d") @ weights.T
    np.testing.assert_allclose(product(), expected, 0, 2e-3 * abs(expected).max())
    if with_infinity and not is_first:
        a[2, 7] = np.inf
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(product()[2], np.inf * weights[:, 7])
