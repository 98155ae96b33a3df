"""Writes random kernels whose blocks each add a product to one tensor, as backward attention does. They are exact."""

from .programs import Program, indented, numpy_function, source_of


def share_program(random):
    choose = random.choice
    rows, blocks = choose([32, 64, 64, 80]), choose([2, 3, 4])
    constants = {"R": rows, "L": blocks * rows + choose([0, 0, -5, 40]), "Q": choose([64, 90])}
    term = choose(["dq[i, j]"] * 3 + ["dq[i, j] * 2", "dq[i, j] * other[i, j]", "dq[i, j] + 1", "T.max(dq[i, j], 0)"])
    score = choose(["s[i, j]", "T.min(s[i, j], 1)", "T.if_then_else(b * R + i <= n * 32 + j, s[i, j], 0)", "b % 2 + 1"])
    body = [
        "k, q = T.alloc_shared((R, 32), 'bfloat16'), T.alloc_shared((32, 32), 'bfloat16')",
        "s, p = T.alloc_fragment((R, 32), 'float32'), T.alloc_shared((R, 32), 'bfloat16')",
        "dq, other = T.alloc_fragment((32, 32), 'float32'), T.alloc_fragment((32, 32), 'float32')",
        "T.copy(Keys[h, b * R, 0], k)",
        f"for n in T.Pipelined({choose(['0', '0', '0', 'b // 4'])}, T.ceildiv(Q, 32), num_stages=2):",
        "    T.copy(Queries[h, n * 32, 0], q)",
        "    T.gemm(k, q, s, transpose_B=True, clear_accum=True)",
        "    for i, j in T.Parallel(R, 32):",
        f"        p[i, j] = {score}",
        "    T.gemm(p, k, dq, transpose_A=True, clear_accum=True)",
        "    T.gemm(k, k, other, transpose_A=True, clear_accum=True)",
        "    for i, j in T.Parallel(32, 32):",
        f"        T.atomic_add(Out[h, n * 32 + i, j], {term})",
    ]
    tensors = {
        "Keys": ("(2, L, 32)", "bfloat16"),
        "Queries": ("(2, Q, 32)", "bfloat16"),
        "Out": ("(2, Q, 32)", "float32"),
    }
    text = source_of(constants, tensors, [f"with T.Kernel({blocks}, 2) as (b, h):", *indented(body)])
    rounding = ["Keys[:], Queries[:] = np.round(Keys.astype('f')), np.round(Queries.astype('f'))"]
    return Program(text + numpy_function("prepare", ["Keys", "Queries"], rounding), "exact")
