"""Writes random int8 layers: a gemm, and then whatever TinyTPU's page says may follow one."""

from .programs import Program, indented, source_of


def _epilogue(random, tensors, rows, columns):
    value = "total[i, j]"
    for _ in range(random.randint(0, 3)):
        step = random.choice(["bias", "residual", "constant", "relu", "abs", "factor", "least", "shift"])
        if step == "bias":
            tensors.setdefault("Bias", ((columns,), random.choice(["int8", "int16", "int32"])))
        elif step == "residual":
            tensors["Residual"] = (rows, columns), "int8"
        value = {
            "bias": f"({value} + Bias[bx * n + j])",
            "residual": f"({value} - Residual[by * m + i, bx * n + j])",
            "constant": f"({value} + {random.randint(-300, 300)})",
            "relu": f"T.max({value}, 0)",
            "abs": f"T.abs({value})",
            "factor": f"({value} * {random.randint(-3, 5)})",
            "least": f"T.min({value}, {random.randint(-50, 500)})",
            "shift": f"({value} >> {random.randint(1, 6)})",
        }[step]
        if step == "shift":
            break  # the host finishes from there, and only clamps
    return value


def layer(random):
    rows, columns, depth = (random.choice([4, 8, 3, 16, 10, 21]) for _ in range(3))
    m, n, step = (random.choice([4, 8, 16, 5]) for _ in range(3))
    is_turned = random.random() > 0.7
    tensors = {"A": ((rows, depth), "int8"), "B": ((columns, depth) if is_turned else (depth, columns), "int8")}
    value, dtype = _epilogue(random, tensors, rows, columns), random.choice(["int8", "int8", "int32"])
    body = [
        f"a, b = T.alloc_shared((m, {step}), 'int8'), T.alloc_shared({(n, step) if is_turned else (step, n)}, 'int8')",
        "total = T.alloc_fragment((m, n), 'int32')",
        "T.clear(total)",
        f"for k in T.Pipelined({-(-depth // step)}, num_stages=2):",
        f"    T.copy(A[by * m, k * {step}], a)",
        f"    T.copy(B[{f'bx * n, k * {step}' if is_turned else f'k * {step}, bx * n'}], b)",
        f"    T.gemm(a, b, total, transpose_B={is_turned})",
        "for i, j in T.Parallel(m, n):",
        f"    Out[by * m + i, bx * n + j] = {f'T.clamp({value}, -128, 127)' if dtype == 'int8' else value}",
    ]
    launch = f"with T.Kernel({-(-columns // n)}, {-(-rows // m)}) as (bx, by):"
    tensors["Out"] = (rows, columns), dtype
    return Program(source_of({"m": m, "n": n}, tensors, [launch, *indented(body)]), "exact")
