"""Writes random kernels whose tensors have narrow dtypes or are block floats."""

from .programs import Program, indented, numpy_function, source_of

_FLOATS = ["float16", "float16", "float8_e4m3fn", "float8_e5m2", "bfloat16"]
_INTEGERS = ["int8", "uint8"]
_BLOCK_FLOATS = {
    "bfloat8_weights": 127,
    "bfloat4_weights": 7,
}  # with the most that each holds, in units of its last bit
_EACH = "for i, j in T.Parallel(m, n):"
_HERE = "bx * m + i, by * n + j"


def _moves(random, dtype):
    """Only picks and converts elements, and so has one right answer."""
    shapes = {"A": "(M, N)", "Row": "(N,)", "Column": "(M,)", "Turned": "(N, M)"}
    reads = [
        f"A[{_HERE}]",
        "a[i, j]",
        "a[i, j]",
        "Row[by * n + j]",
        "Column[bx * m + i]",
        "Turned[by * n + j, bx * m + i]",
    ]
    x, y = random.choice(reads), random.choice(reads)
    picked = random.choice(
        [x, f"T.if_then_else(i > j, {x}, {y})", f"T.max({x}.astype('float32'), {y}.astype('float32'))"]
    )
    is_float = dtype in _FLOATS
    result = random.choice([dtype, "float32", *(_FLOATS if is_float else [*_INTEGERS, "float16", "int32"])])
    if not is_float and "max" in picked:
        picked = f"{x} + {y}"
    body = [f"a = T.alloc_shared((m, n), {dtype!r})", "T.copy(A[bx * m, by * n], a)"]
    tensors = {name: (shape, dtype) for name, shape in shapes.items()}
    if random.random() > 0.7:  # a tensor that is updated in place, or only in part
        tensors["Kept"] = "(M, N)", dtype
        old = random.choice([x, f"T.if_then_else(j > 3, Kept[{_HERE}], {x})"])
        body += random.choice(
            [[_EACH, f"    Kept[{_HERE}] = {old}"], ["if bx == 0:", "    T.copy(a, Kept[0, by * n])"]]
        )
    place = random.choice([_HERE, _HERE, "by * n + j, bx * m + i"])
    tensors["Out"] = "(M, N)" if place == _HERE else "(N, M)", result
    return tensors, [*body, _EACH, f"    Out[{place}] = {picked}"], "exact"


def _product(random, dtype):
    """The weights are converted to the dtype of the activations, if they have another."""
    turns_a, turns_b = random.random() > 0.7, random.random() > 0.5
    other = random.choice([dtype, dtype, "bfloat16", "float16"])
    is_exact = other in _INTEGERS
    weight = "stored[i, j]"
    if dtype in _INTEGERS:
        weight = random.choice([weight, f"({weight} >> 4)", f"({weight} & 15)"])
        weight += "" if is_exact else ".astype('float32') / 256"
    a, b = ("(k, m)" if turns_a else "(m, k)"), ("(n, k)" if turns_b else "(k, n)")
    trip = [
        f"T.copy(A[{'step * k, bx * m' if turns_a else 'bx * m, step * k'}], a)",
        f"T.copy(B[{'by * n, step * k' if turns_b else 'step * k, by * n'}], stored)",
        f"for i, j in T.Parallel{b}:",
        f"    b[i, j] = {weight}",
        f"T.gemm(a, b, c, transpose_A={turns_a}, transpose_B={turns_b})",
    ]
    body = [
        f"a, b = T.alloc_shared({a}, {other!r}), T.alloc_shared({b}, {other!r})",
        f"stored = T.alloc_shared({b}, {dtype!r})",
        f"c = T.alloc_fragment((m, n), {'int32' if is_exact else 'float32'!r})",
        f"T.fill(c, {random.choice([0, 0, 3])})",
        "for step in T.Pipelined(T.ceildiv(K, k), num_stages=2):",
        *indented(trip),
        _EACH,
        f"    Out[{_HERE}] = c[i, j]{'' if is_exact else ' / 8'}",
    ]
    result = random.choice(["int32", "int8"] if is_exact else ["float16", "float32"])
    tensors = {"A": (a.upper(), other), "B": (b.upper(), dtype), "Out": ("(M, N)", result)}
    return tensors, body, "exact" if is_exact else "bfloat16"


def format_program(random):
    m, n, k = random.choice([32, 32, 64, 20, 1]), random.choice([32, 64, 48]), random.choice([32, 64])
    sizes = {"m": m, "n": n, "k": k, "K": k * random.choice([1, 3]) - random.choice([0, 0, 11])}
    sizes["M"] = max(m * random.choice([1, 1, 2]) - random.choice([0, 0, 7]), 1)
    sizes["N"] = n * random.choice([1, 2]) - random.choice([0, 0, 5])
    dtype = random.choice(_FLOATS + _INTEGERS)
    tensors, body, precision = random.choice([_moves, _product])(random, dtype)
    launch = ["with T.Kernel(T.ceildiv(M, m), T.ceildiv(N, n)) as (bx, by):", *indented(body)]
    source, inputs = source_of(sizes, tensors, launch), list(tensors)[:-1]
    floats = [name for name in inputs if tensors[name][1] in ("float16", "bfloat16") and name != "Kept"]
    if floats and random.random() > 0.6:
        option, names = random.choice(list(_BLOCK_FLOATS)), random.sample(floats, random.randint(1, len(floats)))
        most = _BLOCK_FLOATS[option]
        lines = [f"{name}[...] = np.rint({name}.astype('f') * {most}) / {most + 1}" for name in names]
        return Program(source + numpy_function("prepare", inputs, lines), precision, options={option: ",".join(names)})
    if floats and random.random() > 0.6:  # subnormals, which a gemm's other factor makes count
        scales = zip(floats, (2.0**-15, 2.0**14), strict=False)
        source += numpy_function("prepare", inputs, [f"{name} *= {name}.dtype.type({x})" for name, x in scales])
    return Program(source, precision)
