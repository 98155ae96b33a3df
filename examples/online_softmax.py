"""The step that every attention kernel here shares: a softmax that sees its row one block at a time."""

import tilelang.language as T

LOG2_E = 1.4426950408889634


@T.macro
def start(rows, dim):
    """The running maximum and sum of each row of scores, and its weighted sum of values."""
    peak, total = T.alloc_fragment(rows, T.float32), T.alloc_fragment(rows, T.float32)
    out = T.alloc_fragment((rows, dim), T.float32)
    T.fill(peak, -1e30)  # finite, so that a row whose scores are all masked gives no NaN
    T.clear(total)
    T.clear(out)
    return peak, total, out


@T.macro
def absorb(scores, values, scale, peak, total, out):
    """Takes in one block of scores and the values that go with them. `scale` includes `LOG2_E`."""
    rows, columns = scores.shape
    correction, block_total = T.alloc_fragment(rows, T.float32), T.alloc_fragment(rows, T.float32)
    weights = T.alloc_fragment((rows, columns), values.dtype)
    T.copy(peak, correction)
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(rows):
        correction[i] = T.exp2((correction[i] - peak[i]) * scale)
    for i, j in T.Parallel(rows, columns):
        scores[i, j] = T.exp2((scores[i, j] - peak[i]) * scale)
    T.reduce_sum(scores, block_total, dim=1)
    for i in T.Parallel(rows):
        total[i] = total[i] * correction[i] + block_total[i]
    for i, j in T.Parallel(*out.shape):
        out[i, j] *= correction[i]
    T.copy(scores, weights)
    T.gemm(weights, values, out, policy=T.GemmWarpPolicy.FullRow)


@T.macro
def normalise(total, out):
    for i, j in T.Parallel(*out.shape):
        out[i, j] /= T.max(total[i], 1e-30)
