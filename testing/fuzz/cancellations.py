"""Writes kernels that compute in float32 fragments, and whose later steps magnify any error of an earlier one."""

from .programs import Program, indented, source_of

_X, _Y = (f"T.cast({name}[bx * m + i, j], 'float32')" for name in "XY")
_ELEMENTWISE = (
    "{a} * {b}", "{a} + {b}", "{a} - {b}", "{a} * {a} - {b} * {b}", "{a} * {w} - {b} * {w}", "{a} * {w} + {b}",
    "{a} - {u}", "{a} * {u} - {b} * {u}", "({a} - {u}) * {w}", "{a} / {u} - 1", "{a} / {b}", "T.max({a} - {b}, 0)",
    "T.exp({a} - {u})", "T.exp(({a} - {b}) / 4)", "T.log(T.abs({a} / {b}))", "T.sqrt({a} - {b})", "T.tanh({a} - {u})",
    "T.min({a}, {u})", "{a} * 1.001 - {a}", "T.if_then_else(j <= i, {a}, -T.infinity('float32'))",
)  # fmt: skip
_OF_ROWS = ("{u} - {v}", "{u} - {v} * {v}", "T.rsqrt(T.abs({u}) + 0.01)", "1 / {u}", "T.max({u}, {v})", "T.log({u})")


def cancelling_program(random):
    dtype, choose = random.choice(["bfloat16", "bfloat16", "float16", "float32"]), random.choice
    m, n, blocks = choose([32, 32, 64, 20]), choose([32, 64, 128, 128, 50]), choose([1, 2])
    matrices, rows, lines = [_X, _Y], [], []

    def fragment(shape):
        lines.append(f"t{len(lines)} = T.alloc_fragment({shape}, 'float32')")
        return lines[-1].split()[0]

    def matrix(formula):
        name, operands = fragment("(m, n)"), {key: choose(matrices[-3:]) for key in "ab"}
        value = formula.format(**operands, u=choose(rows[-2:] or ["0.75"]), w="T.cast(W[j], 'float32')")
        lines.extend(["for i, j in T.Parallel(m, n):", f"    {name}[i, j] = {value}"])
        matrices.append(f"{name}[i, j]")
        return name

    def row(formula, **operands):
        name = fragment("m")
        lines.extend(["for i in T.Parallel(m):", f"    {name}[i] = {formula.format(**operands)}"])
        rows.append(f"{name}[i]")

    for _ in range(random.randint(2, 5)):
        if (step := choose(["map", "reduce", "reduce"] + ["row"] * bool(rows))) == "map":
            matrix(choose(_ELEMENTWISE))
        elif step == "row":
            row(choose(_OF_ROWS), u=rows[-1], v=choose(rows))
        else:
            terms, kind = matrix(choose(["{a}", "{a}", "{a} * {a}", "{a} * {b}"])), choose(["sum", "sum", "max"])
            matrices.pop()
            lines.append(f"T.reduce_{kind}({terms}, {(total := fragment('m'))}, dim=1)")
            row(f"{total}[i] / n" if kind == "sum" else f"{total}[i]")
    lines.append(f"T.copy({matrix(choose(_ELEMENTWISE))}, Out[bx * m, 0])")
    shape = m * blocks - choose([0, 0, 7]), n
    tensors = {"X": (shape, dtype), "Y": (shape, dtype), "W": ((n,), dtype), "Out": (shape, dtype)}
    return Program(source_of({"m": m, "n": n}, tensors, [f"with T.Kernel({blocks}) as bx:", *indented(lines)]), dtype)
