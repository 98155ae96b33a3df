"""Writes random kernels of exponentials and sigmoids, in the spellings and dtypes that get their short sequences."""

from .programs import Program, indented, source_of

_ARGUMENTS = ["{x}", "-{x}", "{x} * {c}", "{x} - peak[i]", "({x} - peak[i]) * {c}", "{x} * {c} - peak[i] * {c}"]
_ARGUMENTS += ["T.if_then_else(j <= i, {x}, -T.infinity('float32'))", "{x} * 40 - peak[i] * 40", "{x} - Row[j]"]
_RESULTS = ["{f}({a})", "{f}({a}) * Row[j]", "T.max({f}({a}), {c})", "T.sigmoid({a})", "{x} / (1 + {f}({a}))"]
_RESULTS += ["{f}({a} - T.log(total[i]))", "{f}({a}) / total[i]", "{f}({a}) - 1", "T.float16({f}({a})) * {c}"]


def power_program(random):
    sizes = {"M": random.choice([32, 64, 50]), "N": random.choice([32, 96, 40]), "m": 32}
    dtype, each = random.choice(["float16", "bfloat16", "float32"]), "for i, j in T.Parallel(m, N):"
    words = {"x": "x[i, j]", "c": random.choice(["0.5", "0.1275", "1.442695"]), "f": random.choice(["T.exp", "T.exp2"])}
    result = random.choice(_RESULTS).format(a=f"({random.choice(_ARGUMENTS).format(**words)})", **words)
    body = [f"{name} = T.alloc_fragment((m, N), 'float32')" for name in ("x", "powers")]
    body += [f"{name} = T.alloc_fragment((m,), 'float32')" for name in ("peak", "total")]
    body += ["T.copy(X[bx * m, 0], x)", "T.reduce_max(x, peak, dim=1)"]
    body += [each, f"    powers[i, j] = {words['f']}(x[i, j] - peak[i])", "T.reduce_sum(powers, total, dim=1)"]
    body += [each, f"    Out[bx * m + i, j] = {result}"]
    launch = ["with T.Kernel(T.ceildiv(M, m)) as bx:", *indented(body)]
    shapes = {"X": "(M, N)", "Row": "(N,)", "Out": "(M, N)"}
    return Program(source_of(sizes, {name: (shape, dtype) for name, shape in shapes.items()}, launch), dtype)
