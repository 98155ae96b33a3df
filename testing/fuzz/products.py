"""Writes random gemms on grids whose blocks share operands: batched, split along K, triangular, of dynamic size."""

from .programs import Program, indented, source_of


def _sizes(random):
    blocks = {"m": random.choice([32, 32, 64]), "n": random.choice([32, 32, 64]), "step": random.choice([32, 32, 64])}
    whole = {name: block * random.randint(1, 5) for name, block in zip("MNK", blocks.values(), strict=True)}
    return blocks, {name: size - random.choice([0, 0, 0, 9]) for name, size in whole.items()}


def _loop(random, tensors, dtype, is_split):
    """The lines that add a product to `total`. With `is_split`, `bz` picks a share of K, and otherwise a batch."""
    trips = "T.ceildiv(K, step * parts)" if is_split else "T.ceildiv(K, step)"
    depth = f"(bz * {trips} + k) * step" if is_split else random.choice(["k * step", f"(k + bx) % {trips} * step"])
    trips = random.choice([trips] * 4 + [f"T.min({trips}, by + 1)", f"{trips} - bx % 2"])
    copies, turned = [], [random.random() > 0.7, random.random() > 0.7]
    for name, size, block, corner, order in (
        ("A", "M", "m", "by * m", -1 if turned[0] else 1),
        ("B", "N", "n", "bx * n", 1 if turned[1] else -1),
    ):
        name, batch = f"{name}{len(tensors)}", None if is_split else random.choice([None, "bz", "bz // 2"])
        tensors[name] = f"({', '.join(['parts'] * bool(batch) + [size, 'K'][::order])})", dtype
        place = ", ".join([batch] * bool(batch) + [corner, depth][::order])
        copies.append((name.lower(), f"({', '.join([block, 'step'][::order])})", f"{name}[{place}]"))
    body = [f"T.copy({source}, {buffer})" for buffer, _, source in random.sample(copies, 2)]
    body += [f"T.gemm({copies[0][0]}, {copies[1][0]}, total, {turned[0]}, {turned[1]})"]
    if random.random() > 0.8:
        body = [f"if {random.choice(['k % 2 == 0', '(k + by) % 3 != 1', 'bx <= by'])}:", *indented(body)]
    allocations = [f"{buffer} = T.alloc_shared({shape}, {dtype!r})" for buffer, shape, _ in copies]
    return [*allocations, f"for k in T.Pipelined({trips}, num_stages={random.choice('0123')}):", *indented(body)]


def _launch(random, body):
    counts = {"bx": "T.ceildiv(N, n)", "by": "T.ceildiv(M, m)", "bz": "parts"}
    names = random.sample(list(counts), 3)
    if random.random() > 0.8:
        places = [f"{names[0]} = block % {counts[names[0]]}", f"{names[1]} = block // {counts[names[0]]}"]
        extents, head = f"{counts[names[0]]} * {counts[names[1]]}, {counts[names[2]]}", f"block, {names[2]}"
        return [f"with T.Kernel({extents}) as ({head}):", *indented([*places, *body])]
    if random.random() > 0.8:
        body = [f"for {names[-1]} in T.serial({counts[names.pop()]}):", *indented(body)]
    return [f"with T.Kernel({', '.join(map(counts.get, names))}) as ({', '.join(names)}):", *indented(body)]


def product_program(random):
    (blocks, sizes), is_split = _sizes(random), random.random() > 0.7
    dtype, each = random.choice(["bfloat16", "bfloat16", "float16", "float32"]), "for i, j in T.Parallel(m, n):"
    dynamic = {name: size for name, size in sizes.items() if random.random() > 0.8}
    tensors = {"Bias": ("(N,)", dtype), "Y": ("(parts, M, N)", "float32" if is_split else dtype)}
    body = ["total = T.alloc_fragment((m, n), 'float32')", "T.clear(total)"]
    body += [line for _ in range(random.choice([1, 1, 2])) for line in _loop(random, tensors, dtype, is_split)]
    addend = random.choice(["0", "Bias[bx * n + j]", "0" if is_split else "Y[bz, by * m + i, bx * n + j]"])
    body += [each, f"    total[i, j] = total[i, j] / 32 + {addend}"]
    if is_split:
        body += [f"T.atomic_{random.choice(['add', 'add', 'max'])}(Y[0, by * m, bx * n], total)"]
    else:
        body += ["T.copy(total, Y[bz, by * m, bx * n])"]
    tensors["Out"] = "(32, 32)", dtype
    last = ["with T.Kernel(1):", "    for i, j in T.Parallel(32, 32):", "        Out[i, j] = Y[0, i, j]"]
    constants = blocks | sizes | {"parts": random.randint(1, 3)} | {name: f"T.dynamic({name!r})" for name in dynamic}
    source = source_of(constants, tensors, [*_launch(random, body), *last])
    return Program(source, "tf32" if dtype == "float32" else dtype, dynamic)
