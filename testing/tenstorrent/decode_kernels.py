"""Attention with few queries, and what it should give."""

import numpy as np

import tilelang.language as T


@T.macro
def attend(scores, v, out, peak, total, decay=1, temperature=1):
    (rows, keys), depth = scores.shape, int(out.shape[1])
    weights = T.alloc_fragment((rows, keys), v.dtype)
    old_peak, rescale, part = [T.alloc_fragment(rows, "float32") for _ in range(3)]
    T.copy(peak, old_peak)
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i, j in T.Parallel(rows, keys):
        scores[i, j] = T.exp((scores[i, j] - peak[i]) * depth**-0.5)
    T.reduce_sum(scores, part, dim=1)
    T.copy(scores, weights)
    for i in T.Parallel(rows):
        rescale[i] = T.exp((old_peak[i] - peak[i]) * (depth**-0.5 * temperature))
        total[i] = total[i] * (rescale[i] if decay == 1 else decay) + part[i]
    for i, d in T.Parallel(rows, depth):
        out[i, d] *= rescale[i]
    T.gemm(weights, v, out)


def padded_heads(heads, group, keys, rows=64, seen=None, decay=1, temperature=1):
    """A block has room for `rows` heads, of which one group is real. It is attention unless the last two are given."""
    depth, step, dtype = 32, 64, "float16"
    Heads, Cache = T.Tensor((heads, depth), dtype), T.Tensor((heads // group, keys, depth), dtype)

    @T.prim_func
    def main(Q: Heads, K: Cache, V: Cache, Out: Heads):
        with T.Kernel(heads // group) as h:
            q = T.alloc_shared((rows, depth), dtype)
            k, v = [T.alloc_shared((step, depth), dtype) for _ in range(2)]
            scores, out = T.alloc_fragment((rows, step), "float32"), T.alloc_fragment((rows, depth), "float32")
            peak, total = [T.alloc_fragment(rows, "float32") for _ in range(2)]
            T.copy(Q[h * group, 0], q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            for trip in T.Pipelined(keys // step, num_stages=2):
                T.copy(K[h, trip * step, 0], k)
                T.copy(V[h, trip * step, 0], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                if seen:
                    for i, j in T.Parallel(rows, step):
                        scores[i, j] = T.if_then_else(trip * step + j < seen, scores[i, j], -T.infinity("float32"))
                attend(scores, v, out, peak, total, decay, temperature)
            for i, d in T.Parallel(group, depth):
                Out[h * group + i, d] = out[i, d] / total[i]

    return main


def paged(heads, pages, depth=32, page=32, dtype="bfloat16"):
    """The keys are also the values. It visits one sequence's pages from the last to the first."""
    Heads, Cache = T.Tensor((heads, depth), dtype), T.Tensor((pages, page, 1, depth), dtype)

    @T.prim_func
    def main(Q: Heads, K: Cache, Table: T.Tensor(pages, "int32"), Length: T.Tensor(1, "int32"), Out: Heads):
        with T.Kernel(1):
            q, k = T.alloc_shared((heads, depth), dtype), T.alloc_shared((page, depth), dtype)
            scores, out = T.alloc_fragment((heads, page), "float32"), T.alloc_fragment((heads, depth), "float32")
            peak, total = [T.alloc_fragment(heads, "float32") for _ in range(2)]
            T.copy(Q, q)
            T.clear(out)
            T.clear(total)
            T.fill(peak, -T.infinity("float32"))
            trips = T.ceildiv(Length[0], page)
            for trip in T.Pipelined(trips, num_stages=2):
                entry = trips - 1 - trip
                T.copy(K[Table[entry], :, 0, :], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(heads, page):
                    scores[i, j] = T.if_then_else(entry * page + j < Length[0], scores[i, j], -T.infinity("float32"))
                attend(scores, k, out, peak, total)
            for i, d in T.Parallel(heads, depth):
                Out[i, d] = out[i, d] / total[i]

    return main


def paged_case(length, junk=1000, heads=4, pages=12, page=32):
    """The inputs of `paged`, whose unused pages hold `junk`, and its result."""
    q, k, _ = caches(1, heads, heads, pages * page)
    table, used = np.random.default_rng(1).permutation(pages).astype("int32"), -(-length // page)
    cache = np.full((pages, page, 1, k.shape[-1]), junk, k.dtype)
    cache[table[:used]] = k.reshape(cache.shape)[:used]
    return [q[0, :, 0], cache, table, np.int32([length])], attended(q, k, k, [length])[0, :, 0]


def caches(batch, heads, group, keys, depth=32, dtype="bfloat16"):
    """A query for each head, and the keys and values, with their axes as BHSD."""
    shapes = [(batch, heads, 1, depth), *[(batch, heads // group, keys, depth)] * 2]
    random = np.random.default_rng(0)
    return [random.normal(size=shape).astype(dtype) for shape in shapes]


def attended(q, k, v, lengths=None):
    group = q.shape[1] // k.shape[1]
    q, k, v = q.astype("d"), np.repeat(k.astype("d"), group, 1), np.repeat(v.astype("d"), group, 1)
    out = np.zeros(q.shape)
    for b, length in enumerate([k.shape[2]] * len(q) if lengths is None else lengths):
        if length > 0:
            scores = q[b] @ k[b, :, :length].swapaxes(1, 2) * q.shape[-1] ** -0.5
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            out[b] = weights / weights.sum(-1, keepdims=True) @ v[b, :, :length]
    return out.astype("f")
