"""Attention and recurrences, written as their authors write them for a GPU.

The kinds, shapes and blocks are those of upstream TileLang's examples. Nothing here is chosen for Tenstorrent.
"""

import tilelang.language as T

LOG2_E = 1.4426950408889634
HALF, FLOAT = T.float16, T.float32


@T.macro
def start_softmax(out, peak, total):
    T.clear(out)
    T.clear(total)
    T.fill(peak, -T.infinity(FLOAT))


@T.macro
def attend(scores, values, out, peak, total, scale):
    """One trip of the online softmax, and its product with the values."""
    (rows, keys), depth = scores.shape, out.shape[1]
    weights = T.alloc_fragment((rows, keys), HALF)
    old_peak = T.alloc_fragment(rows, FLOAT)
    rescale = T.alloc_fragment(rows, FLOAT)
    part = T.alloc_fragment(rows, FLOAT)
    T.copy(peak, old_peak)
    T.fill(peak, -T.infinity(FLOAT))
    T.reduce_max(scores, peak, dim=1, clear=False)
    for i in T.Parallel(rows):
        peak[i] = T.max(peak[i], old_peak[i])
    for i in T.Parallel(rows):
        rescale[i] = T.exp2(old_peak[i] * scale - peak[i] * scale)
    for i, j in T.Parallel(rows, keys):
        scores[i, j] = T.exp2(scores[i, j] * scale - peak[i] * scale)
    T.reduce_sum(scores, part, dim=1)
    for i in T.Parallel(rows):
        total[i] = total[i] * rescale[i] + part[i]
    T.copy(scores, weights)
    for i, d in T.Parallel(rows, depth):
        out[i, d] *= rescale[i]
    T.gemm(weights, values, out)


@T.macro
def normalise(out, total):
    for i, d in T.Parallel(*out.shape):
        out[i, d] /= total[i]


def softmax_state(rows, keys, depth):
    """The scores, the output, and each row's greatest score and sum."""
    return [T.alloc_fragment(shape, FLOAT) for shape in [(rows, keys), (rows, depth), rows, rows]]


def forward(batch, heads, length, depth, group=1, causal=False, block_M=128, block_N=128):
    scale = depth**-0.5 * LOG2_E
    Queries, Keys = (
        T.Tensor((batch, length, heads, depth), HALF),
        T.Tensor((batch, length, heads // group, depth), HALF),
    )

    @T.prim_func
    def main(Q: Queries, K: Keys, V: Keys, Out: Queries):
        with T.Kernel(T.ceildiv(length, block_M), heads, batch, threads=128) as (bx, head, b):
            q = T.alloc_shared((block_M, depth), HALF)
            k = T.alloc_shared((block_N, depth), HALF)
            v = T.alloc_shared((block_N, depth), HALF)
            scores, out, peak, total = softmax_state(block_M, block_N, depth)
            T.copy(Q[b, bx * block_M : (bx + 1) * block_M, head, :], q)
            start_softmax(out, peak, total)
            trips = T.ceildiv(T.min(length, (bx + 1) * block_M) if causal else length, block_N)
            for step in T.Pipelined(trips, num_stages=1):
                T.copy(K[b, step * block_N : (step + 1) * block_N, head // group, :], k)
                for i, j in T.Parallel(block_M, block_N):
                    last = bx * block_M + i if causal else length - 1
                    scores[i, j] = T.if_then_else(step * block_N + j <= last, 0, -T.infinity(FLOAT))
                T.gemm(q, k, scores, transpose_B=True)
                T.copy(V[b, step * block_N : (step + 1) * block_N, head // group, :], v)
                attend(scores, v, out, peak, total, scale)
            normalise(out, total)
            T.copy(out, Out[b, bx * block_M : (bx + 1) * block_M, head, :])

    return main


def backward(batch, heads, length, depth, causal=False, block=64):
    """`Lse` is the logarithm, to base 2, of each query's sum of weights. `Delta` is the row sum of `dOut * Out`."""
    scale = depth**-0.5
    Halves, Floats = (T.Tensor((batch, length, heads, depth), dtype) for dtype in (HALF, FLOAT))
    Rows = T.Tensor((batch, heads, length), FLOAT)

    @T.prim_func
    def main(Q: Halves, K: Halves, V: Halves, dOut: Halves, Lse: Rows, Delta: Rows, dQ: Floats, dK: Halves, dV: Halves):
        with T.Kernel(heads, T.ceildiv(length, block), batch, threads=128) as (head, by, b):
            q, k, v, d_out = [T.alloc_shared((block, depth), HALF) for _ in range(4)]
            dq, dk, dv = [T.alloc_fragment((block, depth), FLOAT) for _ in range(3)]
            weights, d_weights = [T.alloc_fragment((block, block), FLOAT) for _ in range(2)]
            narrow_weights, d_scores = [T.alloc_shared((block, block), HALF) for _ in range(2)]
            lse, delta = [T.alloc_shared(block, FLOAT) for _ in range(2)]
            T.copy(K[b, by * block : (by + 1) * block, head, :], k)
            T.copy(V[b, by * block : (by + 1) * block, head, :], v)
            T.clear(dk)
            T.clear(dv)
            for step in T.Pipelined(by if causal else 0, T.ceildiv(length, block), num_stages=2):
                T.copy(Q[b, step * block : (step + 1) * block, head, :], q)
                T.clear(weights)
                T.gemm(k, q, weights, transpose_B=True)
                T.copy(Lse[b, head, step * block : (step + 1) * block], lse)
                for i, j in T.Parallel(block, block):
                    weights[i, j] = T.exp2(weights[i, j] * (scale * LOG2_E) - lse[j])
                if causal:
                    for i, j in T.Parallel(block, block):
                        weights[i, j] = T.if_then_else(by * block + i <= step * block + j, weights[i, j], 0)
                T.copy(dOut[b, step * block : (step + 1) * block, head, :], d_out)
                T.clear(d_weights)
                T.gemm(v, d_out, d_weights, transpose_B=True)
                T.copy(weights, narrow_weights)
                T.gemm(narrow_weights, d_out, dv)
                T.copy(Delta[b, head, step * block : (step + 1) * block], delta)
                for i, j in T.Parallel(block, block):
                    d_scores[i, j] = weights[i, j] * (d_weights[i, j] - delta[j]) * scale
                T.gemm(d_scores, q, dk)
                T.clear(dq)
                T.gemm(d_scores, k, dq, transpose_A=True)
                for i, d in T.Parallel(block, depth):
                    T.atomic_add(dQ[b, step * block + i, head, d], dq[i, d])
            T.copy(dk, dK[b, by * block : (by + 1) * block, head, :])
            T.copy(dv, dV[b, by * block : (by + 1) * block, head, :])

    return main


def packed(batch, tokens, heads, depth, causal=False, block=64):
    """Sequence b is the tokens from `Starts[b]` up to `Starts[b + 1]`."""
    scale = depth**-0.5 * LOG2_E
    Tokens = T.Tensor((tokens, heads, depth), HALF)

    @T.prim_func
    def main(Q: Tokens, K: Tokens, V: Tokens, Starts: T.Tensor(batch + 1, T.int32), longest: T.int32, Out: Tokens):
        with T.Kernel(T.ceildiv(longest, block), heads, batch, threads=128) as (bx, head, b):
            q, k, v, result = [T.alloc_shared((block, depth), HALF) for _ in range(4)]
            scores, out, peak, total = softmax_state(block, block, depth)
            start = Starts[b]
            length = Starts[b + 1] - start
            T.copy(Q[start + bx * block : start + (bx + 1) * block, head, :], q)
            start_softmax(out, peak, total)
            for step in T.Pipelined(T.ceildiv(T.min(length, (bx + 1) * block) if causal else length, block)):
                T.copy(K[start + step * block : start + (step + 1) * block, head, :], k)
                for i, j in T.Parallel(block, block):
                    query, key = bx * block + i, step * block + j
                    scores[i, j] = T.if_then_else(query >= length or key >= length or (causal and key > query), -1e9, 0)
                T.gemm(q, k, scores, transpose_B=True)
                T.copy(V[start + step * block : start + (step + 1) * block, head, :], v)
                attend(scores, v, out, peak, total, scale)
            normalise(out, total)
            T.copy(out, result)
            for i, d in T.Parallel(block, depth):
                if bx * block + i < length:
                    Out[start + bx * block + i, head, d] = result[i, d]

    return main


def split_decode(batch, heads, key_heads, length, depth, parts=8, block_H=64, block_N=128):
    """A block has room for `block_H` heads, of which one group is real. A second launch combines the parts."""
    scale, group, share = depth**-0.5 * LOG2_E, heads // key_heads, length // parts
    Heads, Cache = T.Tensor((batch, heads, depth), HALF), T.Tensor((batch, length, key_heads, depth), HALF)

    @T.prim_func
    def main(Q: Heads, K: Cache, V: Cache, Seen: T.Tensor((batch, length, key_heads), T.uint8), Out: Heads):
        Lse = T.alloc_global((batch, heads, parts), HALF)
        Parts = T.alloc_global((batch, heads, parts, depth), HALF)
        with T.Kernel(batch, key_heads, parts, threads=128) as (b, h, part):
            q = T.alloc_shared((block_H, depth), HALF)
            k, v = [T.alloc_shared((block_N, depth), HALF) for _ in range(2)]
            result = T.alloc_shared((group, depth), HALF)
            seen = T.alloc_fragment(block_N, T.uint8)
            scores, out, peak, total = softmax_state(block_H, block_N, depth)
            T.copy(Q[b, h * group : h * group + block_H, :], q)
            start_softmax(out, peak, total)
            for step in T.Pipelined(share // block_N, num_stages=2):
                first = part * share + step * block_N
                T.copy(K[b, first : first + block_N, h, :], k)
                T.copy(Seen[b, first : first + block_N, h], seen)
                T.clear(scores)
                T.gemm(q, k, scores, transpose_B=True)
                for i, j in T.Parallel(block_H, block_N):
                    scores[i, j] = T.if_then_else(seen[j] != 0, scores[i, j], -T.infinity(FLOAT))
                T.copy(V[b, first : first + block_N, h, :], v)
                attend(scores, v, out, peak, total, scale)
            normalise(out, total)
            for i in T.Parallel(block_H):
                if i < group:
                    Lse[b, h * group + i, part] = T.log2(total[i]) + peak[i] * scale
            T.copy(out[:group, :], result)
            T.copy(result, Parts[b, h * group : (h + 1) * group, part, :])
        with T.Kernel(heads, batch, threads=128) as (head, b):
            lse = T.alloc_fragment((parts, depth), HALF)
            most, whole, combined = [T.alloc_fragment(depth, FLOAT) for _ in range(3)]
            T.clear(whole)
            T.clear(combined)
            for p, d in T.Parallel(parts, depth):
                lse[p, d] = Lse[b, head, p]
            T.reduce_max(lse, most, dim=0)
            for p in T.serial(parts):
                for d in T.Parallel(depth):
                    whole[d] += T.exp2(lse[p, d] - most[d])
            for d in T.Parallel(depth):
                whole[d] = T.log2(whole[d]) + most[d]
            for p in T.serial(parts):
                for d in T.Parallel(depth):
                    combined[d] += Parts[b, head, p, d] * T.exp2(lse[p, d] - whole[d])
            for d in T.Parallel(depth):
                Out[b, head, d] = combined[d]

    return main


def latent_decode(batch, heads, length, depth=512, rotary=64, block=64):
    """All heads share one cache, whose latent part is both the keys and the values."""
    scale = (depth + rotary) ** -0.5 * LOG2_E

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, depth), HALF),
        Q_rotary: T.Tensor((batch, heads, rotary), HALF),
        Cache: T.Tensor((batch, length, 1, depth), HALF),
        K_rotary: T.Tensor((batch, length, 1, rotary), HALF),
        Out: T.Tensor((batch, heads, depth), HALF),
    ):
        with T.Kernel(heads // block, batch, threads=256) as (h, b):
            q, latent = [T.alloc_shared((block, depth), HALF) for _ in range(2)]
            q_rotary, k_rotary = [T.alloc_shared((block, rotary), HALF) for _ in range(2)]
            scores, out, peak, total = softmax_state(block, block, depth)
            T.copy(Q[b, h * block : (h + 1) * block, :], q)
            T.copy(Q_rotary[b, h * block : (h + 1) * block, :], q_rotary)
            start_softmax(out, peak, total)
            for step in T.Pipelined(length // block, num_stages=2):
                T.copy(Cache[b, step * block : (step + 1) * block, 0, :], latent)
                T.copy(K_rotary[b, step * block : (step + 1) * block, 0, :], k_rotary)
                T.gemm(q, latent, scores, transpose_B=True, clear_accum=True)
                T.gemm(q_rotary, k_rotary, scores, transpose_B=True)
                attend(scores, latent, out, peak, total, scale)
            normalise(out, total)
            T.copy(out, Out[b, h * block : (h + 1) * block, :])

    return main


def paged_decode(batch, heads, pages, depth=512, rotary=64, block=64):
    """`latent_decode` with a cache in pages of `block` keys, which it visits from the last to the first."""
    scale = (depth + rotary) ** -0.5 * LOG2_E

    @T.prim_func
    def main(
        Q: T.Tensor((batch, heads, depth), HALF),
        Q_rotary: T.Tensor((batch, heads, rotary), HALF),
        Cache: T.Tensor((batch * pages * block, 1, depth), HALF),
        K_rotary: T.Tensor((batch * pages * block, 1, rotary), HALF),
        Pages: T.Tensor((batch, pages), T.int32),
        Lengths: T.Tensor(batch, T.int32),
        Out: T.Tensor((batch, heads, depth), HALF),
    ):
        with T.Kernel(batch, heads // block, threads=256) as (b, h):
            q, latent = [T.alloc_shared((block, depth), HALF) for _ in range(2)]
            q_rotary, k_rotary = [T.alloc_shared((block, rotary), HALF) for _ in range(2)]
            scores, out, peak, total = softmax_state(block, block, depth)
            T.copy(Q[b, h * block : (h + 1) * block, :], q)
            T.copy(Q_rotary[b, h * block : (h + 1) * block, :], q_rotary)
            start_softmax(out, peak, total)
            trips = T.ceildiv(Lengths[b], block)
            for step in T.Pipelined(trips, num_stages=2):
                page = trips - 1 - step
                first = Pages[b, page] * block
                T.copy(Cache[first : first + block, 0, :], latent)
                T.copy(K_rotary[first : first + block, 0, :], k_rotary)
                T.clear(scores)
                T.gemm(q, latent, scores, transpose_B=True)
                T.gemm(q_rotary, k_rotary, scores, transpose_B=True)
                if step == 0:
                    for i, j in T.Parallel(block, block):
                        scores[i, j] = T.if_then_else(page * block + j >= Lengths[b], -T.infinity(FLOAT), scores[i, j])
                attend(scores, latent, out, peak, total, scale)
            normalise(out, total)
            T.copy(out, Out[b, h * block : (h + 1) * block, :])

    return main


def linear_attention(batch, heads, length, depth, chunk=64, block=64):
    """Each block has a part of the keys' depth, so the blocks add their results to `Out`."""
    Halves, Floats = (T.Tensor((batch, length, heads, depth), dtype) for dtype in (HALF, FLOAT))

    @T.prim_func
    def main(Q: Halves, K: Halves, V: Halves, Out: Floats, State: T.Tensor((batch, heads, depth, depth), FLOAT)):
        with T.Kernel(depth // block, depth // block, batch * heads) as (bv, bk, sequence):
            b, head = sequence // heads, sequence % heads
            q, k, v = [T.alloc_shared((chunk, block), HALF) for _ in range(3)]
            state, old_state = T.alloc_fragment((block, block), FLOAT), T.alloc_shared((block, block), HALF)
            scores, weights = T.alloc_fragment((chunk, chunk), FLOAT), T.alloc_shared((chunk, chunk), HALF)
            out = T.alloc_fragment((chunk, block), FLOAT)
            T.clear(state)
            for step in T.Pipelined(length // chunk):
                first = step * chunk
                for i, d in T.Parallel(chunk, block):
                    q[i, d] = Q[b, first + i, head, bk * block + d] * depth**-0.5
                T.copy(K[b, first : first + chunk, head, bk * block : (bk + 1) * block], k)
                T.copy(V[b, first : first + chunk, head, bv * block : (bv + 1) * block], v)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(chunk, chunk):
                    weights[i, j] = T.if_then_else(j <= i, scores[i, j], 0)
                T.gemm(weights, v, out, clear_accum=True)
                T.copy(state, old_state)
                T.gemm(k, v, state, transpose_A=True)
                T.gemm(q, old_state, out)
                T.atomic_add(Out[b, first : first + chunk, head, bv * block : (bv + 1) * block], out)
            T.copy(state, State[b, head, bk * block : (bk + 1) * block, bv * block : (bv + 1) * block])

    return main


def chunk_scan(batch, heads, length, depth, state, chunk=256, block=64):
    """The outputs of a state-space layer, from the state at each chunk's start. `Decay` is summed along the chunk."""
    chunks = length // chunk
    Tokens, Steps = T.Tensor((batch, length, heads, depth), HALF), T.Tensor((batch, heads, chunks, chunk), HALF)

    @T.prim_func
    def main(
        CB: T.Tensor((batch, chunks, 1, chunk, chunk), HALF),
        X: Tokens,
        Step: Steps,
        Decay: Steps,
        C: T.Tensor((batch, length, 1, state), HALF),
        States: T.Tensor((batch, chunks, heads, depth, state), HALF),
        Skip: T.Tensor(heads, HALF),
        Out: Tokens,
    ):
        with T.Kernel(heads, (chunk // block) * (depth // block), batch * chunks, threads=128) as (head, tile, place):
            b, c = place % batch, place // batch
            m, n = tile // (depth // block), tile % (depth // block)
            out = T.alloc_fragment((block, block), FLOAT)
            weights, x, own_x = [T.alloc_shared((block, block), HALF) for _ in range(3)]
            readout, start = [T.alloc_shared((block, state), HALF) for _ in range(2)]
            own_decay, decay, step, kept = [T.alloc_fragment(block, FLOAT) for _ in range(4)]
            top, left = c * chunk + m * block, n * block
            T.copy(Decay[b, head, c, m * block : (m + 1) * block], own_decay)
            for i in T.Parallel(block):
                kept[i] = T.exp2(own_decay[i] * LOG2_E)
            T.copy(C[b, top : top + block, 0, :], readout)
            T.copy(States[b, c, head, left : left + block, :], start)
            T.clear(out)
            T.gemm(readout, start, out, transpose_B=True)
            for i, j in T.Parallel(block, block):
                out[i, j] *= kept[i]
            for k in T.Pipelined(m + 1, num_stages=2):
                T.copy(CB[b, c, 0, m * block : (m + 1) * block, k * block : (k + 1) * block], weights)
                T.copy(Decay[b, head, c, k * block : (k + 1) * block], decay)
                for i, j in T.Parallel(block, block):
                    weights[i, j] = weights[i, j] * T.exp2(own_decay[i] * LOG2_E - decay[j] * LOG2_E)
                T.copy(Step[b, head, c, k * block : (k + 1) * block], step)
                for i, j in T.Parallel(block, block):
                    weights[i, j] *= step[j]
                for i, j in T.Parallel(block, block):
                    weights[i, j] = T.if_then_else(k * block + j <= m * block + i, weights[i, j], 0)
                T.copy(X[b, c * chunk + k * block : c * chunk + (k + 1) * block, head, left : left + block], x)
                T.gemm(weights, x, out)
            T.copy(X[b, top : top + block, head, left : left + block], own_x)
            for i, j in T.Parallel(block, block):
                out[i, j] += own_x[i, j].astype(FLOAT) * Skip[head]
            T.copy(out, Out[b, top : top + block, head, left : left + block])

    return main
