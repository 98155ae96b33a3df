"""Writes random kernels whose loads and stores are not whole tiles. Their results are exact."""

from .programs import Program, indented, numpy_function, source_of

DTYPES = ["bfloat16", "bfloat16", "float32", "float16", "int32", "int8"]


def _row_moves(random):
    """Each block moves rows from a place that data gives to one of its own, so blocks share tiles and no element."""
    choose = random.choice
    dtype, rows, columns = choose(DTYPES), choose([1, 1, 3, 16, 20, 32, 40, 64]), choose([8, 16, 32, 40, 48, 64])
    blocks, heads, width = random.randint(1, 4), choose([1, 2, 3]), choose([16, 32, 40, 64, 70, 96])
    length, order = blocks * rows + choose([0, 5, 37]), choose(["hsd", "hsd", "shd", "sd"])
    constants = {"s": choose([length, length, "T.dynamic('s')"]), "h": heads if "h" in order else 1, "d": width}

    def element(name, row, column):
        index = {"h": "head", "s": row, "d": f"{column} + j"}
        return f"{name}[{', '.join(index[axis] for axis in order)}]"

    left = -16 if columns > 16 else 0
    each, step = f"for i, j in T.Parallel({rows}, {columns}):", choose([1, 1, 1, 2, 3, -1])
    source = element("X", f"Offsets[b] + i * {step}", choose([0, 0, 16, 32, left, 5]))
    body = [f"x = T.alloc_fragment(({rows}, {columns}), {dtype!r})", each, f"    x[i, j] = {source}"]
    if random.random() > 0.8:
        body.insert(0, f"T.annotate_safe_value({{X: {choose([1, -2])}}})")
    if random.random() > 0.6:  # padding must not reach a reduction
        body += [f"top = T.alloc_fragment({rows}, {dtype!r})", "T.reduce_max(x, top, dim=1)"]
        body += [each, "    x[i, j] = T.min(x[i, j] + x[i, j], top[i])"] if "float" in dtype else []
    name = choose(["Out", "Out", "Cache"])
    target = element(name, f"Offsets[{blocks}] + b * {rows} + i", choose([0, 0, 16, 32, left]))
    tests = [
        f"i < Offsets[b] % {rows + 1}",
        f"i >= Offsets[b] % {rows}",
        f"j < Offsets[b] % {columns}",
        "Offsets[b] > 3",
    ]
    guard = " and ".join(random.sample(tests, choose([0, 0, 1, 1, 2])))
    store = f"{target} = {choose(['x[i, j]', f'T.max(x[i, j], {target})']) if name == 'Cache' else 'x[i, j]'}"
    body += [each, *indented([f"if {guard}:", f"    {store}"] if guard else [store])]
    shape = f"({', '.join(order)},)"
    tensors = {"Offsets": (f"({blocks + 1},)", "int32"), **dict.fromkeys(("X", "Cache", "Out"), (shape, dtype))}
    text = source_of(constants, tensors, [f"with T.Kernel({blocks}, h) as (b, head):", *indented(body)])
    offsets = [*(random.randint(-rows - 2, length + 2) for _ in range(blocks)), random.randint(-7, 20)]
    text += numpy_function("prepare", ["Offsets", "*_"], [f"Offsets[:] = {offsets}"])
    return Program(text, "exact", {"s": length})


def _convolution(random):
    """Of numbers so small that every sum is exact."""
    choose = random.choice
    size, stride, dilation = choose([1, 2, 3, 3]), choose([1, 1, 1, 2, 3]), choose([1, 1, 2])
    reach, pad = dilation * (size - 1) + 1, random.randint(0, size - 1)
    height, width = reach + random.randint(0, 3), reach + choose([0, 2, 5, 11, 13, 29, 35])
    constants = {"N": choose([1, 2]), "H": height, "W": width, "C": choose([3, 8, 16, 32, 48, 64]), "K": size}
    constants |= {"F": choose([16, 32, 40]), "bm": choose([16, 32, 64]), "bk": choose([16, 32, 64])}
    constants |= {name: (side + 2 * pad - reach) // stride + 1 for name, side in (("OH", height), ("OW", width))}
    gather = [f"T.im2col(X, patches, by, step, K, {stride}, {dilation}, {pad})"]
    if random.random() > 0.5:
        gather = [
            "for i, j in T.Parallel(bm, bk):",
            "    k, m = step * bk + j, by * bm + i",
            f"    y = m % (OH * OW) // OW * {stride} + k // (K * C) * {dilation} - {pad}",
            f"    x = m % OW * {stride} + k // C % K * {dilation} - {pad}",
            f"    inside = {choose(['y >= 0 and x >= 0 and y < H and x < W', '0 <= y < H', 'x > 0 and x < W - 1'])}",
            f"    patches[i, j] = T.if_then_else(inside, X[m // (OH * OW), y, x, k % C], {choose('001')})",
        ]
    dtype = choose(["bfloat16", "float16", "float32"])
    body = [
        f"patches, weights = T.alloc_shared((bm, bk), {dtype!r}), T.alloc_shared((bk, 32), {dtype!r})",
        "total = T.alloc_fragment((bm, 32), 'float32')",
        "T.clear(total)",
        f"for step in T.Pipelined(T.ceildiv(K * K * C, bk), num_stages={choose('023')}):",
        *indented(gather),
        "    T.copy(T.reshape(Filters, (K * K * C, F))[step * bk, bx * 32], weights)",
        "    T.gemm(patches, weights, total)",
        "T.copy(total, T.reshape(Out, (N * OH * OW, F))[by * bm, bx * 32])",
    ]
    tensors = {"X": ("(N, H, W, C)", dtype), "Filters": ("(K, K, C, F)", dtype), "Out": ("(N, OH, OW, F)", dtype)}
    head = "with T.Kernel(T.ceildiv(F, 32), T.ceildiv(N * OH * OW, bm)) as (bx, by):"
    rounding = ["X[:], Filters[:] = np.round(X.astype('f')), np.round(Filters.astype('f'))"]
    text = source_of(constants, tensors, [head, *indented(body)]) + numpy_function(
        "prepare", ["X", "Filters"], rounding
    )
    return Program(text, "exact")


def window_program(random):
    return random.choice([_row_moves, _row_moves, _convolution])(random)
