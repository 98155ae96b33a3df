"""Writes random kernels that work on bits, move lanes, unpack quantised weights, or add up in serial loops."""

from .programs import Program, indented, source_of

# Each stays below four times the axis's extent `n`, plus 48. `k` is a loop's index.
_PATTERNS = ["{a}", "{a}", "{a} // 2", "{a} // 8", "{a} // 32", "{a} // 64 + k", "{a} ^ 1", "{a} ^ 16", "{a} ^ 5"]
_PATTERNS += ["2 * {a}", "2 * {a} + 1", "4 * {a} + k", "{n} - 1 - {a}", "{a} + 3", "{a} + k * 7", "{a} % 4", "{a} // 3"]
_PATTERNS += ["({a} + {n} // 2) % {n}", "5", "k * 15 + 3", "(k * 16 + {a}) // 4", "{a} // 2 * 2", "({a} >> 1) + 32"]
_INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
_DTYPES = ["bfloat16", "float32", "float16", "int32", "uint8", "float8_e4m3fn"]


def _precision(dtype):
    return "exact" if "int" in dtype or "float8" in dtype else dtype


def _moves(random):
    dtype, m, n = random.choice(_DTYPES), random.choice([32, 20, 64, 2]), random.choice([32, 64, 96, 40, 8])
    is_on_chip, side = random.random() > 0.5, 4 * max(m, n) + 48

    def read():
        axes = [("i", m), ("j", n)][:: random.choice([1, 1, 1, -1])]
        plain = random.choice([0, 0, 1, None])
        at = [("{a}" if p == plain else random.choice(_PATTERNS)).format(a=a, n=e) for p, (a, e) in enumerate(axes)]
        return f"x[{at[0]}, {at[1]}]" if is_on_chip else f"X[bx * 64 + ({at[0]}), {at[1]}]"

    forms = ["{}", "T.if_then_else(j % 2 == 0, {}, {})", "T.max({}, {})", *["{} + {}"] * ("float8" not in dtype)]
    each, stride = f"for i, j in T.Parallel({m}, {n}):", random.choice([1, 1, 1, 2, 3])
    parts = random.sample(range(stride), random.randint(1, stride))
    places = [f"i, {stride} * j + {part}" for part in parts]
    values = [random.choice(forms).format(read(), read()) for _ in parts]
    if random.random() > 0.5:
        trip = [each, *(f"    Out[k, bx, {at}] = {value}" for at, value in zip(places, values, strict=True))]
    else:
        trip = ["T.clear(y)", each, *(f"    y[{at}] = {value}" for at, value in zip(places, values, strict=True))]
        trip += ["T.copy(y, Out[k, bx, :, :])"]
    body = [f"y = T.alloc_fragment(({m}, {stride * n}), {dtype!r})"]
    if is_on_chip:
        reach = side if random.random() > 0.5 else -(-side // 32) * 32
        body += [f"x = T.alloc_shared(({reach}, {reach}), {dtype!r})", "T.copy(X[bx * 64, 0], x)"]
    launch = ["with T.Kernel(2) as bx:", *indented([*body, "for k in T.serial(3):", *indented(trip)])]
    size = random.choice([side + 64, 70])
    tensors = {"X": ((size, size), dtype), "Out": ((3, 2, m, stride * n), dtype)}
    return Program(source_of({}, tensors, launch), _precision(dtype))


def _weights(random):
    dtype, packed = random.choice(["bfloat16", "float16"]), random.choice(["uint8", "uint8", "int32"])
    bits, group, step = random.choice([2, 4, 4]), random.choice([16, 32, 64, 128]), random.choice([64, 128])
    count = (8 if packed == "uint8" else 32) // bits
    m, n, K = random.choice([32, 16, 64]), random.choice([32, 64]), random.choice([128, 256, 384])
    M, N, is_turned = random.choice([1, 4 * m, 16 * m - 5]), random.choice([n, 2 * n, 2 * n - 9]), random.random() > 0.5

    def pair(along_n, along_k):
        return f"{along_n}, {along_k}" if is_turned else f"{along_k}, {along_n}"

    word = f"B[{pair(f'bx * {n} + i', f'(k * {step} + j) // {count}')}]"
    staging = []
    if random.random() > 0.5:
        word, staging = (
            f"b[{pair('i', f'j // {count}')}]",
            [f"T.copy(B[{pair(f'bx * {n}', f'k * {step // count}')}], b)"],
        )
    code = f"({word} >> (j % {count} * {bits}).astype({packed!r})) & {2**bits - 1}"
    scale = f"S[{pair(f'bx * {n} + i', f'(k * {step} + j) // {group}')}]"
    weight = f"(({code}).astype({dtype!r}) - {2 ** (bits - 1)}) * {random.choice([scale, scale, '1'])} / 64"
    trip = [f"T.copy(A[by * {m}, k * {step}], a)", *staging, f"for i, j in T.Parallel({n}, {step}):"]
    trip += [f"    w[{pair('i', 'j')}] = {weight}", f"T.gemm(a, w, c, transpose_B={is_turned})"]
    body = [f"a, w = T.alloc_shared(({m}, {step}), {dtype!r}), T.alloc_shared(({pair(n, step)}), {dtype!r})"]
    body += [f"b, c = T.alloc_shared(({pair(n, step // count)}), {packed!r}), T.alloc_fragment(({m}, {n}), 'float32')"]
    body += ["T.clear(c)", f"for k in T.Pipelined({K // step}, num_stages=2):", *indented(trip)]
    body += [f"T.copy(c, Out[by * {m}, bx * {n}])"]
    tensors = {
        "A": ((M, K), dtype),
        "B": (f"({pair(N, K // count)})", packed),
        "S": (f"({pair(N, K // group)})", dtype),
    }
    launch = [f"with T.Kernel({-(-N // n)}, {-(-M // m)}) as (bx, by):", *indented(body)]
    return Program(source_of({}, tensors | {"Out": ((M, N), dtype)}, launch), dtype)


def _sums(random):
    dtype, n, K = random.choice(["float32", "int32"]), random.choice([32, 48, 128]), random.choice([5, 64, 200, 600])
    read = random.choice(["A[row, k]", "A[row, k]", "A[row, k // 2]", "Turned[k, row]"])
    term = random.choice([read, f"{read} * X[k]"]) + (" / 16" if dtype == "float32" else "")
    update = random.choice(["{t} += {x}", "{t} -= {x}", "{t} = {x} + {t}", "{t} = T.max({t}, {x})"])
    total = random.choice(["own[0]", "variable", "Out[row]"])
    trip = [update.format(t=total, x=term)]
    if random.random() > 0.6:
        trip = [f"if {random.choice(['k % 3 == 1', 'k < row', 'X[k] > 0'])}:", *indented(trip)]
    work = [f"{total} = 0", f"for k in T.serial({random.choice(['K', 'K', 'K - bx * 3'])}):", *indented(trip)]
    work = [f"variable = T.alloc_var({dtype!r})", *work, f"Out[row] = {total}"]
    if total == "own[0]" or random.random() > 0.5:
        body = [f"row, own = bx * {n} + T.get_thread_binding(), T.alloc_local(1, {dtype!r})", *work]
    else:
        body = [f"for i in T.Parallel({n}):", *indented([f"row = bx * {n} + i", *work])]
    tensors = {"A": "(N, K)", "Turned": "(K, N)", "X": "(K,)", "Out": "(N,)"}
    launch = [f"with T.Kernel(2, threads={n}) as bx:", *indented(body)]
    sizes = {"N": 2 * n - random.choice([0, 7]), "K": K}
    return Program(
        source_of(sizes, {name: (shape, dtype) for name, shape in tensors.items()}, launch), _precision(dtype)
    )


def _runs(random):
    """Each thread copies a run of neighbours to an array of its own."""
    dtype, run, threads = random.choice(["float32", "int32"]), random.choice([2, 3, 4, 8]), random.choice([32, 64])
    rows, sharing = random.choice([1, 2, 4]), random.choice([1, 1, 2]) if run % 2 == 0 else 1
    width, length = threads * run // rows, run // sharing
    body = [f"own, other = T.alloc_local({length}, {dtype!r}), T.alloc_local({run}, {dtype!r})"]
    body += [f"x = T.alloc_shared(({2 * rows}, {width // sharing}), {dtype!r})", f"T.copy(X[bx * {2 * rows}, 0], x)"]
    body += [f"y, total = T.alloc_shared(({2 * rows}, {width}), {dtype!r}), T.alloc_local(1, {dtype!r})"]
    body += ["t = T.get_thread_binding()", "total[0] = 0", "T.clear(y)"]
    trip = [f"for v in T.vectorized({length}):", f"    at = (n * {threads} + t) * {length} + v"]
    trip += [f"    own[v] = x[at // {width // sharing}, at % {width // sharing}]"]
    trip += random.choice([[], [], [], ["T.sync_threads()", "T.clear(x)"], ["own[0] = 1"]])
    trip += [f"for v in T.serial({run}):", f"    other[v] = own[v // {sharing}] * 2 + {random.choice(['1', 'v % 2'])}"]
    trip += [f"for v in T.serial({run}):", f"    total[0] += {random.choice(['other[v]', f'X[bx, t * {run} + v]'])}"]
    trip += [f"for v in T.vectorized({run}):", f"    at = (n * {threads} + t) * {run} + v"]
    trip += [f"    y[at // {width}, at % {width}] = other[{random.choice(['v', 'v', f'{run - 1} - v'])}]"]
    body += ["for n in T.serial(2):", *indented(trip), "T.sync_threads()", "T.copy(y, Out[bx, 0, 0])"]
    body += [f"Out[bx, {2 * rows}, t] = total[0]"]
    tensors = {"X": ((4 * rows, threads * run - 6), dtype), "Out": ((2, 2 * rows + 1, max(width, threads)), dtype)}
    return Program(
        source_of({}, tensors, [f"with T.Kernel(2, threads={threads}) as bx:", *indented(body)]), _precision(dtype)
    )


def _bit_steps(random, dtype, depth):
    if depth == 0:
        return random.choice(["A[i, j]", "B[i, j]", "A[i, j]", f"T.cast(j % {random.choice([2, 8, 32])}, {dtype!r})"])
    forms = [
        "{x} & {y}",
        "{x} | {y}",
        "{x} ^ {y}",
        "{x} + {y}",
        "{x} - {y}",
        "{x} << {y}",
        "{x} >> {y}",
        "{x} >> ({y} & 7)",
    ]
    forms += [
        "({x} >> {n}) & 15",
        "{x} << {n}",
        "({x} & 31) * ({y} & 63)",
        "T.cast({x}, {other!r})",
        "{n} + {x}",
        "~{x}",
    ]
    forms += ["T.reinterpret(T.cast(T.cast({x} & 127, 'float32') * 1.75, {small!r}), 'uint8')"]
    forms += ["T.cast(T.reinterpret(T.cast({x} & 63, 'uint8'), {small!r}), 'float32') * 32"]
    forms += ["T.reinterpret(T.cast(T.cast({x}, 'int16'), {half!r}), 'int16')"]
    x, y = (_bit_steps(random, dtype, depth - random.randint(1, depth)) for _ in "xy")
    kinds = {"other": random.choice(_INTEGERS), "small": random.choice(["float8_e4m3fn", "float8_e5m2"])}
    form = random.choice(forms).format(
        x=x, y=y, n=random.randrange(8), half=random.choice(["float16", "bfloat16"]), **kinds
    )
    return f"T.cast({form}, {dtype!r})"


def _bits(random):
    dtype = random.choice(_INTEGERS)
    stores = [f"Out[{n}, i, j] = {_bit_steps(random, dtype, 4)}" for n in range(3)]
    launch = ["with T.Kernel(1):", *indented(["for i, j in T.Parallel(32, 40):", *indented(stores)])]
    tensors = {"A": ((32, 40), dtype), "B": ((32, 40), dtype), "Out": ((3, 32, 40), dtype)}
    return Program(source_of({}, tensors, launch), "exact")


def lane_program(random):
    return random.choice([_moves, _moves, _weights, _sums, _runs, _bits])(random)
