"""An online softmax of a gemm's results, with the parts that decide whether its maximum is only a shift."""

import numpy as np

import tilelang.language as T

ROWS, KEYS, TRIP, DEPTH, SCALE = 32, 256, 128, 32, 0.25
F32 = "float32"


def normalised(out, total, _peak):
    return out / total


def attention(dtype="float16", result=normalised, mask=None, rescales_total=True, start=-np.inf):
    """`mask` gives a score from the gemm's result, its query and its key."""
    Queries, Keys = T.Tensor((ROWS, DEPTH), dtype), T.Tensor((KEYS, DEPTH), dtype)

    @T.prim_func
    def main(Q: Queries, K: Keys, V: Keys, Out: Queries):
        with T.Kernel(1):
            q, weights = T.alloc_shared((ROWS, DEPTH), dtype), T.alloc_fragment((ROWS, TRIP), dtype)
            k, v = (T.alloc_shared((TRIP, DEPTH), dtype) for _ in "kv")
            scores, out = T.alloc_fragment((ROWS, TRIP), F32), T.alloc_fragment((ROWS, DEPTH), F32)
            peak, old, rescale, part, total = (T.alloc_fragment(ROWS, F32) for _ in "abcde")
            T.copy(Q, q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, start)
            for step in T.Pipelined(KEYS // TRIP):
                T.copy(K[step * TRIP, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                if mask is not None:
                    for i, j in T.Parallel(ROWS, TRIP):
                        scores[i, j] = mask(scores[i, j], i, step * TRIP + j)
                T.copy(peak, old)
                T.reduce_max(scores, peak, dim=1, clear=False)
                for i, j in T.Parallel(ROWS, TRIP):
                    scores[i, j] = T.exp((scores[i, j] - peak[i]) * SCALE)
                T.reduce_sum(scores, part, dim=1)
                for i in T.Parallel(ROWS):
                    rescale[i] = T.exp((old[i] - peak[i]) * SCALE)
                    total[i] = (total[i] * rescale[i] if rescales_total else total[i]) + part[i]
                for i, d in T.Parallel(ROWS, DEPTH):
                    out[i, d] *= rescale[i]
                T.copy(scores, weights)
                T.copy(V[step * TRIP, 0], v)
                T.gemm(weights, v, out)
            for i, d in T.Parallel(ROWS, DEPTH):
                Out[i, d] = result(out[i, d], total[i], peak[i])

    return main


def whole_inputs(dtype, offset):
    """The FPU's products of these are exact, so every score is. `offset` times 16 is added to each."""
    random = np.random.default_rng(0)
    q, k = (random.integers(-2, 3, (rows, DEPTH)).astype("d") for rows in (ROWS, KEYS))
    q[:, :8], k[:, :8] = 0, 0
    q[:, 0], k[:, 0] = 16, offset
    return [x.astype(dtype) for x in (q, k, random.normal(size=(KEYS, DEPTH)))]


def sink_inputs():
    """One key has a weight of one. The others' are subnormal as float16, and add up to 1%."""
    q, k, v = (np.zeros((rows, DEPTH), "float16") for rows in (ROWS, KEYS, KEYS))
    q[:, 0], k[0, 0], v[1:] = 1, 10 / SCALE, 1
    return q, k, v


def attended(q, k, v):
    scores = q.astype("d") @ k.astype("d").T * SCALE
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return (weights @ v.astype("d") / weights.sum(1, keepdims=True)).astype(q.dtype)


def gradient(dtype="float16"):
    """Weights that are a factor after a cast, and a product with them that is one both as it is and transposed."""
    Square, Row = T.Tensor((64, 64), dtype), T.Tensor(64, F32)

    @T.prim_func
    def main(A: T.Tensor((128, 64), dtype), B: Square, Shift: Row, Offset: Row, Out: T.Tensor((64, 64), F32)):
        with T.Kernel(1):
            a, b, narrow, product = (T.alloc_shared((64, 64), dtype) for _ in "abcd")
            weights, other, out = (T.alloc_fragment((64, 64), F32) for _ in "abc")
            T.copy(B, b)
            T.clear(out)
            for step in T.serial(2):
                T.copy(A[step * 64, 0], a)
                T.gemm(a, b, weights, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    weights[i, j] = T.exp2(weights[i, j] * 0.1 - Shift[j])
                T.copy(weights, narrow)
                T.gemm(narrow, a, out)
                T.gemm(b, a, other, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    product[i, j] = weights[i, j] * (other[i, j] - Offset[j])
                T.gemm(product, b, out)
                T.gemm(product, a, out, transpose_A=True)
            T.copy(out, Out)

    return main
