"""Kernels whose loads and stores are not whole tiles."""

import numpy as np

import tilelang.language as T
from tilelang.ir.numbers import numpy_dtype


def on_four_cores(arch):
    return {"kind": "tenstorrent", "arch": arch, "grid": [2, 2]}


def any_bits(shape, dtype, seed=0):
    """With subnormals and NaN. The host does not keep a NaN's own bits."""
    own = numpy_dtype(dtype)
    array = np.random.default_rng(seed).integers(0, 256, (*shape[:-1], shape[-1] * own.itemsize), "uint8").view(own)
    with np.errstate(invalid="ignore"):
        return np.where(array != array, np.array(np.nan, own), array) if "float" in dtype else array


def small_integers(shape):
    return np.random.default_rng(len(shape) + shape[-1]).integers(-1, 2, shape).astype(numpy_dtype("bfloat16"))


def convolved(image, filters, stride=1, dilation=1, pad=1):
    padded = np.pad(image.astype("f"), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    reach = dilation * (len(filters) - 1) + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (reach, reach), (1, 2))
    return np.einsum(
        "nyxcij,ijcf->nyxf", windows[:, ::stride, ::stride, :, ::dilation, ::dilation], filters.astype("f")
    )


def append(batch, heads, length, dim, dtype="bfloat16"):
    @T.prim_func
    def main(
        Cache: T.Tensor((batch, heads, length, dim), dtype),
        New: T.Tensor((batch, heads, dim), dtype),
        position: T.int32,
    ):
        with T.Kernel(batch, heads) as (b, h):
            for d in T.Parallel(dim):
                Cache[b, h, position, d] = New[b, h, d]

    return main


def move(shape, block, dtype="bfloat16", column=0, blocks=1, safe=None):
    """Copies `blocks` blocks from the row `source` on to the row `target` on."""
    rows = block[0]

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype), source: T.int32, target: T.int32):
        with T.Kernel(blocks) as b:
            if safe is not None:
                T.annotate_safe_value({X: safe})
            x = T.alloc_shared(block, dtype)
            for i, j in T.Parallel(*block):
                x[i, j] = X[source + b * rows + i, column + j]
            T.copy(x, Y[target + b * rows, 0])

    return main


def convolution(image, filters, size=3, stride=1, dilation=1, pad=1, block=(64, 32, 32), by_hand=False):
    """As upstream spells it: with `T.im2col`, or `by_hand` with a test of each element."""
    (N, H, W, C), (block_M, block_N, block_K), dtype = image, block, "bfloat16"
    OH, OW = ((side + 2 * pad - dilation * (size - 1) - 1) // stride + 1 for side in (H, W))

    @T.prim_func
    def main(
        Images: T.Tensor(image, dtype),
        Filters: T.Tensor((size, size, C, filters), dtype),
        Out: T.Tensor((N, OH, OW, filters), dtype),
    ):
        with T.Kernel(T.ceildiv(filters, block_N), T.ceildiv(N * OH * OW, block_M)) as (bx, by):
            patches, weights = T.alloc_shared((block_M, block_K), dtype), T.alloc_shared((block_K, block_N), dtype)
            total = T.alloc_fragment((block_M, block_N), "float32")
            filter_matrix = T.Tensor((size * size * C, filters), dtype, Filters.data)
            out_matrix = T.Tensor((N * OH * OW, filters), dtype, Out.data)
            T.clear(total)
            for step in T.Pipelined(T.ceildiv(size * size * C, block_K), num_stages=2):
                if by_hand:
                    for i, j in T.Parallel(block_M, block_K):
                        k, m = step * block_K + j, by * block_M + i
                        y = m % (OH * OW) // OW * stride + k // (size * C) * dilation - pad
                        x = m % OW * stride + k // C % size * dilation - pad
                        is_inside = (y >= 0) and (x >= 0) and (y < H) and (x < W)
                        patches[i, j] = T.if_then_else(is_inside, Images[m // (OH * OW), y, x, k % C], 0)
                else:
                    T.im2col(Images, patches, by, step, size, stride, dilation, pad)
                T.copy(filter_matrix[step * block_K, bx * block_N], weights)
                T.gemm(patches, weights, total)
            T.copy(total, out_matrix[by * block_M, bx * block_N])

    return main


def packed_sequences(tokens, sequences, heads, dim, longest, block=32, dtype="bfloat16"):
    """Doubles the rows of each sequence, which are those from `starts[s]` to `starts[s + 1]`."""

    @T.prim_func
    def main(
        X: T.Tensor((tokens, heads, dim), dtype),
        starts: T.Tensor((sequences + 1,), "int32"),
        Y: T.Tensor((tokens, heads, dim), dtype),
    ):
        with T.Kernel(T.ceildiv(longest, block), heads, sequences) as (bx, h, s):
            x = T.alloc_fragment((block, dim), dtype)
            start, length = starts[s], starts[s + 1] - starts[s]
            T.copy(X[start + bx * block : start + (bx + 1) * block, h, :], x)
            for i, d in T.Parallel(block, dim):
                if bx * block + i < length:
                    Y[start + bx * block + i, h, d] = x[i, d] * 2

    return main


def by_heads(tokens, heads, dim, repeats=1, dtype="bfloat16"):
    """Doubles each head's rows, which are not along the last two axes."""

    @T.prim_func
    def main(X: T.Tensor((tokens, heads, dim), dtype), Y: T.Tensor((repeats, tokens, heads, dim), dtype)):
        with T.Kernel(T.ceildiv(tokens, 32), heads, repeats) as (bx, h, n):
            for i, d in T.Parallel(32, dim):
                Y[n, bx * 32 + i, h, d] = X[bx * 32 + i, h, d] * 2

    return main


def every_piece():
    """It makes each call on pieces. A row of bfloat16 takes half a line of Blackhole's DRAM."""

    @T.prim_func
    def main(X: T.Tensor((40, 40), "bfloat16"), Y: T.Tensor((64, 64), "bfloat16")):
        with T.Kernel(2) as b:
            x = T.alloc_shared((20, 48), "bfloat16")
            T.copy(X[b * 27 - 3, 0], x)
            T.copy(x, Y[b * 21 + 5, 16])

    return main


def shift_right(shape, columns):
    @T.prim_func
    def main(X: T.Tensor(shape, "bfloat16"), Y: T.Tensor(shape, "bfloat16")):
        with T.Kernel(1):
            T.copy(X[:, : shape[1] - columns], Y[:, columns:])

    return main
