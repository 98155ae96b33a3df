"""Writes random GEMMs whose blocks look up their factors in tables. Their results are exact."""

from .programs import Program, indented, numpy_function, source_of


def _look_up(random, name, index):
    """Ways to set `name` from the table of that name."""
    table = name.title()
    search = [
        f"{name} = T.alloc_var('int32')",
        f"{name} = {random.choice([0, 1])}",
        "for n in T.serial(2):",
        f"    {name} = T.if_then_else({index} >= {table}[n] * 2, {name} + 1, {name})",
    ]
    changed = [f"{name}_at = T.alloc_var('int32')", f"{name}_at = {table}[{index}]", f"{name} = {name}_at + 0"]
    plain = [f"{name} = {table}[{index}]"]
    return random.choice(
        [plain, plain, plain, [f"{name} = {table}[{table}[{index}]]"], search, search, [*changed, f"{name}_at = 0"]]
    )


def keyed_program(random):
    choose = random.choice
    rows, columns, trips = random.randint(6, 14), choose([1, 1, 2, 3, 7]), choose([5, 8, 12])
    constants = {
        "M": choose([rows * 32, rows * 32 - 5, "T.dynamic('m')"]),
        "N": columns * 32,
        "K": trips * 128 - choose([0, 0, 8]),
    }
    has_two = columns > 2 and random.random() > 0.6
    body = [
        "a, b = T.alloc_shared((32, 128), 'bfloat16'), T.alloc_shared((128, 32), 'bfloat16')",
        "total = T.alloc_fragment((32, 32), 'float32')",
        *_look_up(random, "expert", choose(["bx", "bx", "bx", "bx // 2", "(bx + by) % 14"])),
        *(_look_up(random, "source", "by") if has_two else ["source = 1"]),
        "T.clear(total)",
        f"for k in T.Pipelined({choose([trips] * 5 + [f'{trips} - expert % 2'])}, num_stages={choose('0123')}):",
        "    T.copy(A[source, bx * 32, k * 128], a)",
        "    T.copy(B[expert, k * 128, by * 32], b)",
        "    T.gemm(a, b, total)",
        "T.copy(total, C[bx * 32, by * 32])",
    ]
    tensors = {"Expert": ("(14,)", "int32"), "Source": ("(14,)", "int32")}
    tensors |= {"A": ("(2, M, K)", "bfloat16"), "B": ("(2, K, N)", "bfloat16"), "C": ("(M, N)", "float32")}
    text = source_of(constants, tensors, [f"with T.Kernel(T.ceildiv(M, 32), {columns}) as (bx, by):", *indented(body)])
    experts, sources = (choose([sorted, list])(choose([0, 0, 0, 1, 1, 1, 2, -1]) for _ in range(14)) for _ in "ab")
    prepare = [
        f"Expert[:], Source[:] = {experts}, {sources}",
        "A[:], B[:] = np.round(A.astype('f')), np.round(B.astype('f'))",
    ]
    text += numpy_function("prepare", ["Expert", "Source", "A", "B"], prepare)
    machine = {"grid": choose([[1, 4], [5, 1], [2, 3], [4, 4], [3, 8]]), "dram_links": 1}
    return Program(text, "exact", {"m": rows * 32 - 9}, machine, choose([{}, {"resize_blocks": False}]))
