"""Writes random kernels whose neighbouring blocks load some of the same tiles. Their results are exact."""

from .programs import Program, indented, numpy_function, source_of


def _convolution(random):
    choose = random.choice
    size, stride, dilation, width = choose([2, 3, 3]), choose([1, 1, 1, 2]), choose([1, 1, 2]), choose([16, 28, 32, 64])
    reach, pad, height = dilation * (size - 1) + 1, random.randint(0, size - 1), choose([4, 6, 8, 9])
    constants = {"N": choose([1, 2, 3]), "OH": height, "OW": width, "C": choose([32, 64]), "K": size}
    constants |= {name: (side - 1) * stride + reach - 2 * pad for name, side in (("H", height), ("W", width))}
    constants |= {"F": choose([32, 64]), "bm": choose([32, 32, 64])}
    body = [
        "patches, weights = T.alloc_shared((bm, 32), 'bfloat16'), T.alloc_shared((32, 32), 'bfloat16')",
        "total = T.alloc_fragment((bm, 32), 'float32')",
        "T.clear(total)",
        f"for step in T.Pipelined(K * K * C // 32, num_stages={choose('023')}):",
        f"    T.im2col(X, patches, by, step, K, {stride}, {dilation}, {pad})",
        "    T.copy(T.reshape(Filters, (K * K * C, F))[step * 32, bx * 32], weights)",
        "    T.gemm(patches, weights, total)",
        "T.copy(total, T.reshape(Out, (N * OH * OW, F))[by * bm, bx * 32])",
    ]
    tensors = {"X": ("(N, H, W, C)", "bfloat16"), "Filters": ("(K, K, C, F)", "bfloat16")}
    tensors["Out"] = ("(N, OH, OW, F)", "float32")
    head = "with T.Kernel(F // 32, T.ceildiv(N * OH * OW, bm)) as (bx, by):"
    return source_of(constants, tensors, [head, *indented(body)])


def _band(random):
    """Each block sums products with a band of blocks, which may hang over the tensor or wrap round it."""
    choose = random.choice
    blocks, step = choose([8, 12, 15, 16]), choose([1, 1, 2, -1])
    row = choose([f"(b * {step} + n - 2) * 32", "(b + n) * 32 + 5", "(b // 2 + n) * 32", "(b + n) % 6 * 32"])
    body = [
        "x, weights = T.alloc_shared((32, 32), 'bfloat16'), T.alloc_shared((32, 32), 'bfloat16')",
        "total = T.alloc_fragment((32, 32), 'float32')",
        "T.clear(total)",
        f"for n in T.Pipelined({choose([3, 4, 5])}, num_stages={choose('023')}):",
        f"    for c in T.serial({choose([1, 2])}):",
        f"        T.copy(X[{choose(['h', '0'])}, {row}, c * 32], x)",
        "        T.copy(Filters[h, n, c * 32, 0], weights)",
        "        T.gemm(x, weights, total)",
        "T.copy(total, Out[h, b * 32, 0])",
    ]
    tensors = {"X": ("(2, L, 64)", "bfloat16"), "Filters": ("(2, 5, 64, 32)", "bfloat16")}
    tensors["Out"] = ("(2, L, 32)", "float32")
    return source_of(
        {"L": blocks * 32 - choose([0, 7])}, tensors, [f"with T.Kernel({blocks}, 2) as (b, h):", *indented(body)]
    )


def sliding_program(random):
    rounding = ["X[:], Filters[:] = np.round(X.astype('f')), np.round(Filters.astype('f'))"]
    text = random.choice([_convolution, _band])(random) + numpy_function("prepare", ["X", "Filters"], rounding)
    return Program(text, "exact", options=random.choice([{}, {"resize_blocks": False}, {"merge_trips": False}]))
