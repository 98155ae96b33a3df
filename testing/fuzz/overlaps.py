"""Writes long SFPU work whose result goes to gemms and row reductions, among ops that it may or may not pass."""

from .programs import Program, indented, source_of

_EACH = "for i, j in T.Parallel(m, n):"
_FUNCTIONS = [
    "0.5 + X * (0.25 + X * X * (-0.02 + X * X * 0.0005))",
    "T.exp(X * 0.5 - 1)",
    "T.max(0.1 + X * (0.3 + X * (0.07 + X * 0.011)), 0.05)",
]
_READERS = {
    "gemm": ["T.copy(V[step * n, 0], v)", "T.gemm(weights, v, out)"],
    "turned gemm": ["T.copy(W[0, step * n], w)", "T.gemm(weights, w, other, transpose_B=True)"],
    "sum": ["T.reduce_sum(weights, total, dim=1, clear=False)"],
    "fading sum": [
        "T.reduce_sum(weights, part, dim=1)",
        "for i in T.Parallel(m):",
        "    total[i] = total[i] * 0.5 + part[i]",
    ],
    "rescaling": ["for i, j in T.Parallel(m, d):", "    out[i, j] *= Scale[bx * m + i]"],
    "rescaling by the weights": [
        "T.reduce_max(weights, part, dim=1)",
        "for i, j in T.Parallel(m, d):",
        "    out[i, j] *= part[i] * 0.5",
    ],
    "feedback": ["T.reduce_max(weights, peak, dim=1)"],
    "store": ["T.copy(weights, Kept[bx * m, step * n])"],
}


def _scores(random):
    if random.random() > 0.5:
        return ["T.copy(S[bx * m, step * n], loaded)"], "loaded[i, j]"
    lines = ["T.copy(K[step * n, 0], k)", "T.gemm(q, k, scores, transpose_B=True, clear_accum=True)"]
    return lines, "scores[i, j] * 0.125"


def overlap_program(random):
    dtype = random.choice(["bfloat16", "bfloat16", "float16"])
    m, n, d = random.choice([64, 96, 128, 80]), random.choice([64, 128, 256, 96, 72]), random.choice([32, 64, 128])
    rows, trips = m * random.randint(1, 2) - random.choice([0, 0, 7]), random.randint(1, 3)
    keys = n * trips
    shapes = {"S": (rows, keys), "Q": (rows, d), "K": (keys, d), "V": (keys, d), "W": (d, keys), "Scale": (rows,)}
    shapes |= {"Kept": (rows, keys), "Out": (rows, d)}
    narrow = {"q": "m, d", "k": "n, d", "v": "n, d", "w": "d, n", "loaded": "m, n", "weights": "m, n"}
    wide = {"scores": "m, n", "out": "m, d", "other": "m, d", "total": "m,", "part": "m,", "peak": "m,"}
    body = [f"{name} = T.alloc_shared(({shape}), {dtype!r})" for name, shape in narrow.items()]
    body += [f"{name} = T.alloc_fragment(({shape}), 'float32')" for name, shape in wide.items()]
    body += ["T.copy(Q[bx * m, 0], q)", *(f"T.clear({name})" for name in ("out", "other", "total", "peak"))]
    trip, score = _scores(random)
    argument = f"({score}{random.choice(['', '', ' - peak[i]'])})"
    function = random.choice(_FUNCTIONS)
    trip += [_EACH, f"    weights[i, j] = {function.replace('X', argument)}"]
    kinds = ["gemm", *random.sample(list(_READERS)[1:], random.randint(0, 3))]
    trip += [line for kind in random.sample(kinds, len(kinds)) for line in _READERS[kind]]
    body += [f"for step in T.Pipelined({trips}, num_stages={random.randint(1, 2)}):", *indented(trip)]
    result = f"(out[i, j] + other[i, j]) / {keys**0.5} + total[i] / {keys}"
    body += ["for i, j in T.Parallel(m, d):", f"    Out[bx * m + i, j] = {result}"]
    launch = [f"with T.Kernel(T.ceildiv({rows}, m)) as bx:", *indented(body)]
    source = source_of({"m": m, "n": n, "d": d}, {name: (shape, dtype) for name, shape in shapes.items()}, launch)
    if "exp" in function and "scores" in score:
        source += "def prepare(*inputs):\n    pass\n"  # plain inputs: of huge scores, exp magnifies the gemm's error
    return Program(source, dtype, options={"resize_blocks": False} if random.random() > 0.3 else {})
