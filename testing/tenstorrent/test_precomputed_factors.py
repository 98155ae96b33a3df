"""A gemm's factor that several blocks would decode is decoded once."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T


@pytest.fixture
def where():
    return {"target": {"kind": "tenstorrent", "grid": [2, 2]}, "execution_backend": "sim"}


def quantised(M, N=60, K=256, clears_weights=False):
    @T.prim_func
    def gemm(A: T.Tensor((M, K), "bfloat16"), B: T.Tensor((N, K // 2), "uint8"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, 64), T.ceildiv(M, 32)) as (bx, by):
            a, w = T.alloc_shared((32, 64), "bfloat16"), T.alloc_shared((64, 64), "bfloat16")
            c = T.alloc_fragment((32, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(K // 64, num_stages=2):
                T.copy(A[by * 32, k * 64], a)
                for i, j in T.Parallel(64, 64):
                    w[i, j] = ((B[bx * 64 + i, k * 32 + j // 2] >> (j % 2 * 4).astype("uint8")) & 15).astype(
                        "float32"
                    ) - 8
                T.gemm(a, w, c, transpose_B=True)
                if clears_weights:
                    T.clear(B[bx * 64 : bx * 64 + 64, k * 32 : k * 32 + 32])
            T.copy(c, C[by * 32, bx * 64])

    return gemm


def tensors_of(kernel):
    return {row["tensor"] for row in kernel.report().tables["Tensors"]}


def operands(M, K=256):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 4, (M, K)).astype("bfloat16"), rng.integers(0, 256, (60, K // 2), "uint8")
    return a, b, np.stack([b & 15, b >> 4], -1).reshape(60, K) - 8.0


def test_weights_are_decoded_once(where):
    kernel, (a, b, weights) = tilelang.compile(quantised(250), [-1], **where), operands(250)
    assert tensors_of(kernel) == {"A", "B", "C", "w_precomputed"}
    assert not any("precomputed" in step for step in kernel.report().host_work)
    np.testing.assert_array_equal(kernel(a, b), a.astype("d") @ weights.T)


def test_the_exact_form_needs_no_temporary(where):
    kernel, (a, b, weights) = tilelang.compile(quantised(128), [-1], **where), operands(128)
    a[3, 5] = np.inf
    assert "w_precomputed" in tensors_of(kernel)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(kernel(a, b), (a.astype("d")[:, None] * weights).sum(-1))


@pytest.mark.parametrize(
    ("func", "options"),
    [(quantised(32), {}), (quantised(250, clears_weights=True), {}), (quantised(250), {"resize_blocks": False})],
    ids=["one block", "weights that change", "the author's blocks"],
)
def test_where_there_is_no_temporary(where, func, options):
    assert tensors_of(tilelang.compile(func, [-1], options=options, **where)) == {"A", "B", "C"}
