"""Writes random kernels that attend to a cache with few queries: padded groups of heads, or one query to a block."""

from .programs import Program, indented, source_of


def _seen(random, tensors):
    """The lines before the loop, the loop's range, and what a key must satisfy."""
    kind = random.choice(["all", "all", "lengths", "bytes"])
    if kind == "lengths":
        tensors["Lengths"] = "(batch,)", "int32"
        return ["length = keys - Lengths[b] * 37 % keys"], "T.ceildiv(length, n)", "first + j < length"
    if kind == "bytes":
        tensors["Seen"] = "(batch, keys)", "uint8"
        return [], "T.ceildiv(keys, n)", "first + j < keys and (Seen[b, first + j] % 4 != 0 or first + j == 0)"
    return [], "T.ceildiv(keys, n)", "first + j < keys"


def _softmax(random):
    """One trip's update of `peak`, `total` and `out`."""
    exponential = random.choice(["T.exp(({} - {}) * 0.25)", "T.exp2({} * 0.36 - {} * 0.36)"])
    return [
        "T.copy(peak, old_peak)",
        "T.reduce_max(scores, peak, dim=1, clear=False)",
        "for i, j in T.Parallel(m, n):",
        f"    scores[i, j] = {exponential.format('scores[i, j]', 'peak[i]')}",
        "T.reduce_sum(scores, part, dim=1)",
        "T.copy(scores, weights)",
        "for i in T.Parallel(m):",
        f"    rescale[i] = {exponential.format('old_peak[i]', 'peak[i]')}",
        f"    total[i] = total[i] * {random.choice(['rescale[i]'] * 7 + ['0.5'])} + part[i]",
        "for i, d in T.Parallel(m, depth):",
        "    out[i, d] *= rescale[i]",
        "T.gemm(weights, v, out)",
    ]


def decode_program(random):
    dtype, group = random.choice(["float16", "bfloat16"]), random.choice([1, 2, 3, 4, 20])
    real = random.choice([1, group]) if group < 20 else group  # of a block's rows
    constants = {"batch": random.choice([1, 1, 2]), "pairs": random.choice([1, 1, 2]), "group": group, "real": real}
    constants |= {"m": random.choice([real, 32, 64]), "n": random.choice([32, 64]), "depth": random.choice([32, 48])}
    constants["keys"] = random.choice([60, 256, 700, 1024])
    cache, window = random.choice(
        [
            ("(batch, pairs, keys, depth)", "[b, pair, first : first + n, :]"),
            ("(batch, keys, pairs, depth)", "[b, first : first + n, pair, :]"),
            ("(7 * n, pairs, depth)", "[page * n : page * n + n, pair, :]"),
            ("(7, n, pairs, depth)", "[page, :, pair, :]"),
            ("(7, pairs, 2 * n, depth)", "[page, pair, step % 2 * n : step % 2 * n + n, :]"),
        ]
    )
    tensors = {"Q": ("(batch, pairs * group, depth)", dtype), "K": (cache, dtype), "V": (cache, dtype)}
    before, trips, condition = _seen(random, tensors)
    trip = [f"first = {random.choice(['step', 'step', f'({trips} - 1 - step)'])} * n"]
    if "page" in window:
        tensors["Table"] = "(batch, 32)", "int32"
        trip += ["page = Table[b, first // n] % 8"]  # one is outside the cache
        condition += random.choice(["", "", " and (j != page + 1)"])
    tensors["Out"] = tensors["Q"]
    trip += [f"T.copy(K{window}, k)", f"T.copy(V{window}, v)"]
    trip += ["T.gemm(q, k, scores, transpose_B=True, clear_accum=True)"]
    trip += ["for i, j in T.Parallel(m, n):"]
    trip += [f"    scores[i, j] = T.if_then_else({condition}, scores[i, j], -T.infinity('float32'))"]
    block = [
        f"q = T.alloc_shared((m, depth), {dtype!r})",
        f"k, v = [T.alloc_shared((n, depth), {dtype!r}) for _ in range(2)]",
        f"weights = T.alloc_fragment((m, n), {dtype!r})",
        "scores, out = T.alloc_fragment((m, n), 'float32'), T.alloc_fragment((m, depth), 'float32')",
        "peak, old_peak, rescale, part, total = [T.alloc_fragment((m,), 'float32') for _ in range(5)]",
        "pair = h // (group // real)",
        "T.copy(Q[b, h * real : h * real + m, :], q)",
        f"T.fill(out, {random.choice([0, 0, 0.5])})",
        f"T.fill(total, {random.choice([0, 0, 1])})",
        f"T.fill(peak, {random.choice(['-T.infinity(out.dtype)', '-1e30', '0'])})",
        *before,
        f"for step in T.Pipelined({trips}, num_stages=2):",
        *indented([*trip, *_softmax(random)]),
        "for i, d in T.Parallel(m, depth):",
        "    if i < real:",
        "        Out[b, h * real + i, d] = out[i, d] / total[i]",
    ]
    launch = ["with T.Kernel(pairs * group // real, batch) as (h, b):", *indented(block)]
    return Program(source_of(constants, tensors, launch), dtype)
