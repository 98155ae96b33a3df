"""Writes softmaxes of a gemm's results in many spellings. In some the maximum cancels, and in some it does not."""

from .programs import Program, indented, source_of

_POWERS = ("T.exp2({a} * c - {b} * c)", "T.exp(({a} - {b}) * c)", "T.exp({a} - {b})")
_RESULTS = (
    *["out[i, d] / total[i]"] * 4,
    "out[i, d] * (1 / T.max(total[i], 0.5))",
    "out[i, d] / total[i] + (T.log(total[i]) + peak[i]) / 16",
    "out[i, d] / 16",
    "out[i, d] / total[i] + peak[i] / 16",
)


def softmax_program(random):
    dtype, choose = random.choice(["bfloat16", "float16", "float16", "float32"]), random.choice
    m, n, depth, trips = choose([32, 64, 20]), choose([32, 64, 128, 48]), choose([32, 64]), choose([1, 2, 3])
    keys, power = n * trips - choose([0, 0, 5]), choose(_POWERS)
    seen = choose([f"t * n + j < {keys}", f"t * n + j <= T.min(i + n // 2, {keys - 1})"])
    hidden = choose(["-T.infinity('float32')"] * 3 + ["-1e9", "-500"])
    shapes = {"s": "(m, n)", "out": "(m, depth)", **dict.fromkeys(("peak", "old", "part", "total"), "m")}
    lines = [f"{name} = T.alloc_fragment({shape}, 'float32')" for name, shape in shapes.items()]
    shapes = {"q": "(m, depth)", "k": "(n, depth)", "v": "(n, depth)", "p": "(m, n)"}
    lines += [f"{name} = T.alloc_shared({shape}, {dtype!r})" for name, shape in shapes.items()]
    start = choose(["-T.infinity('float32')", "T.min_value('float32')", "-1e4", "0.3"])
    lines += ["T.copy(Q, q)", "T.clear(out)", "T.clear(total)", f"T.fill(peak, {start})"]

    def each(index, statement):
        extents = {"i": "m", "i, j": "m, n", "i, d": "m, depth"}[index]
        return [f"for {index} in T.Parallel({extents}):", f"    {statement}"]

    trip = ["T.copy(K[t * n, 0], k)", "T.copy(V[t * n, 0], v)"]
    if random.random() > 0.5:
        trip += [*each("i, j", f"s[i, j] = T.if_then_else({seen}, 0, {hidden})"), "T.gemm(q, k, s, transpose_B=True)"]
    else:
        score = choose(["s[i, j]", "s[i, j] * 0.3", "4 * T.tanh(s[i, j] / 4)"])
        trip += ["T.gemm(q, k, s, transpose_B=True, clear_accum=True)"]
        trip += each("i, j", f"s[i, j] = T.if_then_else({seen}, {score}, {hidden})")
    rescale = power.format(a="old[i]", b="peak[i]")
    trip += ["T.copy(peak, old)", "T.reduce_max(s, peak, dim=1, clear=False)"]
    trip += [*each("i, j", f"s[i, j] = {power.format(a='s[i, j]', b='peak[i]')}"), "T.reduce_sum(s, part, dim=1)"]
    trip += each("i", f"total[i] = total[i] * {choose([rescale] * 5 + ['1'])} + part[i]")
    trip += [*each("i, d", f"out[i, d] *= {rescale}"), "T.copy(s, p)", "T.gemm(p, v, out)"]
    lines += [f"for t in T.Pipelined({trips}):", *indented(choose([trip, trip, ["if t != 1:", *indented(trip)]]))]
    lines += each("i, d", f"Out[i, d] = {choose(_RESULTS)}")
    tensors = {name: ((keys if name in "KV" else m, depth), dtype) for name in ("Q", "K", "V", "Out")}
    constants = {"m": m, "n": n, "depth": depth, "c": choose([0.18, 0.5, 1.4427])}
    precision = "tf32" if dtype == "float32" else dtype
    return Program(source_of(constants, tensors, ["with T.Kernel(1):", *indented(lines)]), precision)
