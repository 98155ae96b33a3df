"""Writes random bfloat16 kernels of choices, scalings and a few sums, many of which a 16-bit DST can hold."""

from .programs import Program, indented, source_of

_READS = ["a[i, j]", "b[i, j]", "c[i, j]"] * 2 + ["Row[j]", "Column[bx * m + i]", "Turned[j, bx * m + i]"]


def _expression(random, leaves, depth):
    if depth == 0 or random.random() > 0.85:
        return random.choice(leaves) + random.choice(["", "", ".astype('float32')"])
    forms = ["T.max({x}, {y})", "T.min({x}, {number})", "T.max({number}, {x})", "T.abs({x})", "-({x})", "({x}) * 0.5"]
    forms += ["({x}) / 2", "T.if_then_else({p} > {q}, {x}, {y})", "T.if_then_else({p} <= {number}, {x}, {number})"]
    forms += ["T.if_then_else(bx * m + i >= j, {x}, {number})"]
    forms += ["({p} + {q})", "({p} - {q})", "({p} + {x})", "({x} - {q})", "({x}).astype('bfloat16')"]
    forms += [random.choice(["({x}) * 0.75", "({x} + {number})", "({x} + {y})", "({p} * {q})"])]
    x, y = (_expression(random, leaves, depth - 1) for _ in "xy")
    p, q, number = random.choice(_READS), random.choice(leaves), random.choice(["0", "0.25", "-0.5", "0.25", "0.3"])
    return random.choice(forms).format(x=x, y=y, p=p, q=q, number=number)


def rounding_program(random):
    sizes = {"M": random.choice([32, 64, 50]), "N": random.choice([32, 64, 40]), "m": 32}
    shapes = dict.fromkeys("ABC", "(M, N)") | {"Row": "(N,)", "Column": "(M,)", "Turned": "(N, M)"}
    each, leaves = "for i, j in T.Parallel(m, N):", list(_READS)
    body = [f"{name} = T.alloc_fragment((m, N), 'bfloat16')" for name in "abc"]
    body += [f"T.copy({name.upper()}[bx * m, 0], {name})" for name in "abc"]
    if random.random() > 0.5:
        body += [f"t = T.alloc_fragment((m, N), {random.choice(['bfloat16', 'float32'])!r})"]
        body += [each, f"    t[i, j] = {_expression(random, leaves, 1)}"]
        leaves += ["t[i, j]"] * 6
        if random.random() > 0.7:
            body += ["for _ in T.serial(3):", *indented([each, f"    t[i, j] = {_expression(random, leaves, 1)}"])]
        if random.random() > 0.6:
            body += ["peak = T.alloc_fragment((m,), 'float32')", "T.reduce_max(t, peak, dim=1)"]
            leaves += ["peak[i]"] * 4
    place = random.choice(["bx * m + i, j"] * 4 + ["j, bx * m + i", "bx * m + i, j + 1"])
    shapes["Out"] = "(N, M)" if place.startswith("j") else "(M, N)"
    body += [each, f"    Out[{place}] = {_expression(random, leaves, random.randint(1, 3))}"]
    launch = ["with T.Kernel(T.ceildiv(M, m)) as bx:", *indented(body)]
    return Program(source_of(sizes, {name: (shape, "bfloat16") for name, shape in shapes.items()}, launch), "bfloat16")
