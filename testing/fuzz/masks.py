"""Writes random kernels with masks of indices, in loops whose length may depend on the block."""

from .programs import Program, indented, source_of

_SIDES = [
    "row",
    "row",
    "key",
    "key",
    "i",
    "j",
    "row - {c}",
    "key + {c}",
    "{c}",
    "{c} - j",
    "length",
    "2 * key",
    "row // 4",
]
_UNIFORM = ["k == 0", "bx > 0", "length > 40", "k + 1 < bx"]


def _condition(random, depth=2):
    if depth and random.random() > 0.5:
        parts = _condition(random, depth - 1), _condition(random, depth - 1)
        return random.choice(["({} and {})", "({} and {})", "({} or {})", "(not ({} or {}))"]).format(*parts)
    if depth < 2 and random.random() > 0.8:
        return random.choice(_UNIFORM)
    a, b = (side.format(c=random.randint(0, 90)) for side in random.sample(_SIDES, 2))
    return f"{a} {random.choice(['<', '<=', '>', '>='])} {b}"


def mask_program(random):
    dtype, blocks = random.choice(["bfloat16", "float16"]), random.randint(1, 6)
    m, n, trips = random.choice([32, 64, 20, 1]), random.choice([32, 64, 40]), random.randint(1, 4)
    rows, keys = blocks * m - random.choice([0, 0, m // 2]), trips * n - random.choice([0, 0, 7])
    hidden = random.choice(["-T.infinity('float32')", "-1e9", "-3.0", "0.0"])

    def masking(seen):
        sides = [seen, hidden][:: random.choice([1, -1])]
        lines = [
            f"row, key = bx * {m} + i, k * {n} + j",
            f"s[i, j] = T.if_then_else({_condition(random)}, {', '.join(sides)})",
        ]
        return [f"for i, j in T.Parallel({m}, {n}):", *indented(lines)]

    trip = [f"T.copy(B[k * {n}, 0], b)", *(masking("0.0") if random.random() > 0.5 else ["T.clear(s)"])]
    trip += ["T.gemm(a, b, s, transpose_B=True)"] * random.choice([1, 1, 2])
    for _ in range(random.randint(0, 2)):
        mask = masking("s[i, j]")
        trip += mask if random.random() > 0.4 else [f"if {random.choice(_UNIFORM)}:", *indented(mask)]
    trip += [f"for i, j in T.Parallel({m}, {n}):", "    total[i, j] += T.max(s[i, j], -5.0)"]
    extent = random.choice([trips, f"T.min({trips}, bx + 1)", f"T.min(bx, {trips}), {trips}"])
    body = [
        f"a, b = T.alloc_shared(({m}, 32), {dtype!r}), T.alloc_shared(({n}, 32), {dtype!r})",
        f"s, total = T.alloc_fragment(({m}, {n}), 'float32'), T.alloc_fragment(({m}, {n}), 'float32')",
        random.choice(["length = Lengths[bx] % 128", "length = Lengths[bx]", "length = 33 * bx"]),
        f"T.copy(A[bx * {m}, 0], a)",
        "T.clear(total)",
        f"for k in T.Pipelined({extent}):",
        *indented(trip),
        f"T.copy(total, Out[bx * {m}, 0])",
    ]
    tensors = {"A": ((rows, 32), dtype), "B": ((keys, 32), dtype), "Lengths": ((blocks,), "int32")}
    tensors["Out"] = ((rows, n), "float32")
    return Program(source_of({}, tensors, [f"with T.Kernel({blocks}) as bx:", *indented(body)]), dtype)
