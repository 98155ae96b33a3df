"""Writes random kernels whose blocks suit a GPU: too small, too large, of one row, or dealt out by a tile scheduler."""

from .programs import Program, indented, source_of


def _gemm(random, dtype):
    """The lines that sum `trips` steps from `first` into `total`."""
    turned = random.random() > 0.5
    b = "B[column * n, (first + k) * step]" if turned else "B[(first + k) * step, column * n]"
    tensors = {"A": ("(M, K)", dtype), "B": ("(N, K)" if turned else "(K, N)", dtype)}
    shared = [
        f"a = T.alloc_shared((m, step), {dtype!r})",
        f"b = T.alloc_shared({'(n, step)' if turned else '(step, n)'}, {dtype!r})",
    ]
    body = ["T.copy(A[row * m, (first + k) * step], a)", f"T.copy({b}, b)", f"T.gemm(a, b, total, False, {turned})"]
    loop = ["T.clear(total)", f"for k in T.Pipelined(trips, num_stages={random.choice('0123')}):", *indented(body)]
    if random.random() > 0.75:
        tensors["Table"] = "(rows,)", "int32"
        loop = [line.replace("A[row * m", "A[chosen * m") for line in ["chosen = Table[row] % rows", *loop]]
        loop = [line.replace("(trips,", random.choice(["(trips,", "(trips - chosen % 2,"])) for line in loop]
    return tensors, shared, loop


def _rows(random, dtype):
    """The lines that fill `total` from a block of A, with a statistic of each of its rows."""
    tensors = {"A": ("(M, N)", dtype), "B": ("(N,)", dtype)}
    kind = random.choice(["sum", "max", "absmax"])
    scaled = random.choice(["total[i, j] * B[column * n + j]", "total[i, j] + (row * m + i) % 3", "total[i, j]"])
    lines = ["T.copy(A[row * m, column * n], total)", f"T.reduce_{kind}(total, each, dim=1)"]
    lines += ["for i, j in T.Parallel(m, n):", f"    total[i, j] = {scaled} - each[i] / n"]
    return tensors, ["each = T.alloc_fragment((m,), 'float32')"], lines


def _dealt(random, body):
    """A launch's head, and the lines that run `body` for each `row` and `column`."""
    places = random.choice(
        [
            ["row, column = block // columns, block % columns"],
            ["row, column = block % rows, block // rows"],
            ["row, column = block // columns, (block + block // columns) % columns"],
            [
                "height = T.min(rows - block // (2 * columns) * 2, 2)",
                "row = block // (2 * columns) * 2 + block % (2 * columns) % T.max(height, 1)",
                "column = block % (2 * columns) // T.max(height, 1)",
            ],
        ]
    )
    task, workers = [*places, *body], "T.Kernel(workers) as worker"
    skipping = f"block < rows * columns{random.choice(['', '', '', ' - 1', ' and block % 5 != 2'])}"
    strided = ["block = wave * workers + worker", f"if {skipping}:", *indented(task)]
    counted = ["block = T.alloc_var('int32')", "block = worker", "while block < rows * columns:"]
    return random.choice(
        [
            ("T.Kernel(columns, rows) as (column, row)", body),
            ("T.Kernel(rows, columns) as (row, column)", body),
            ("T.Kernel(rows * columns) as block", task),
            ("T.Kernel(columns) as column", ["for row in T.serial(rows):", *indented(body)]),
            (workers, ["for row, column in T.Persistent([rows, columns], workers, worker):", *indented(body)]),
            (workers, ["for wave in T.serial(T.ceildiv(rows * columns, workers)):", *indented(strided)]),
            (workers, [*counted, *indented([*task, "block = block + workers"])]),
        ]
    )


def _stream_k(random, loop):
    added = ["T.atomic_add(Y[row * m, column * n], total)"]
    if random.random() > 0.3:
        added = ["if trips == steps:", "    T.copy(total, Y[row * m, column * n])", "else:", *indented(added)]
    task = ["first, trips = start % steps, T.min(steps - start % steps, last - start)"]
    task += [
        "row, column = start // steps // columns, start // steps % columns",
        *loop,
        *added,
        "start = start + trips",
    ]
    ends = [f"rows * columns * steps * {share} // workers" for share in ("worker", "(worker + 1)")]
    head = ["start = T.alloc_var('int32')", f"start = {ends[0]}", f"last = {ends[1]}", "while start < last:"]
    return "T.Kernel(workers) as worker", [*head, *indented(task)]


def _split_k(random, loop):
    trips = random.choice(["T.ceildiv(steps, workers)", "T.min(T.ceildiv(steps, workers), steps - first)", "1"])
    head = ["first = part * T.ceildiv(steps, workers)", f"trips = {trips}"]
    added = f"T.atomic_{random.choice(['add', 'add', 'add', 'max'])}(Y[row * m, column * n], total)"
    return "T.Kernel(columns, rows, workers) as (column, row, part)", [*head, *loop, added]


def block_program(random):
    dtype, is_gemm = random.choice(["bfloat16", "bfloat16", "float16", "float32"]), random.random() > 0.4
    m, n, step = random.choice([1, 1, 8, 16, 32, 48, 128]), random.choice([16, 32, 64, 128]), random.choice([32, 64])
    counts = {
        "rows": random.randint(1, max(160 // m, 2)),
        "columns": random.randint(1, 3),
        "steps": random.randint(1, 4),
    }
    sizes = zip("MNK", (m, n, step), counts.values(), strict=True)
    constants = {name: max(block * count - random.choice([0, 0, 5]), 1) for name, block, count in sizes}
    constants |= counts | {"m": m, "n": n, "step": step, "workers": random.choice([1, 2, 3, 7, 12])}
    tensors, allocations, body = (_gemm if is_gemm else _rows)(random, dtype)
    each = "for i, j in T.Parallel(m, n):"
    if is_gemm and random.random() > 0.5:
        body += [each, "    total[i, j] = total[i, j] / 16"]
        head, body = random.choice([_stream_k, _split_k])(random, body)
        tensors["Y"] = "(M, N)", "float32"
    else:
        old = random.choice(["0", "0", "Y[row * m + i, column * n + j]"])
        body += [each, f"    total[i, j] = total[i, j] / {16 if is_gemm else 2} + {old}"]
        head, body = _dealt(random, ["first, trips = 0, steps", *body, "T.copy(total, Y[row * m, column * n])"])
        tensors["Y"] = "(M, N)", dtype
    body = ["total = T.alloc_fragment((m, n), 'float32')", *allocations, *body]
    tensors["Out"] = "(32, 32)", dtype
    last = ["with T.Kernel(1):", "    for i, j in T.Parallel(32, 32):", "        Out[i, j] = Y[i, j] / 16"]
    source = source_of(constants, tensors, [f"with {head}:", *indented(body), *last])
    return Program(source, "tf32" if dtype == "float32" else dtype)
