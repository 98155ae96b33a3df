"""Writes random kernels whose integers are the same for a whole tile, overflow freely, and steer what it does."""

from .programs import Program, indented, source_of

NUMBERS = (1, 2, 3, 7, 31, 100, 1021, 65537, 1103515245, 2**31 - 1)
DTYPES = ("int32",) * 4 + ("uint32", "int16", "uint8")
SHAPE = (96, 32)


class _Writer:
    def __init__(self, random):
        self.random, self.choose = random, random.choice
        self.names, self.count = ["b", "T.cast(s, 'int32')", "T.cast(t, 'int32')"], 0

    def expr(self, depth=2):
        if depth == 0:
            return self.choose([*self.names, *self.names, f"Index[{self.random.randrange(8)}]"])
        a = self.expr(depth - 1)
        b = self.choose([self.expr(self.random.randrange(depth)), self.choose(NUMBERS)])
        divisor, count = self.choose(NUMBERS), self.random.randrange(32)
        forms = [f"({a} {operator} {b})" for operator in "++-**&|^"]
        forms += [f"({a} // {divisor})", f"({a} % {divisor})", f"({a} >> {count})", f"({a} << {count})", f"(-{a})"]
        forms += [f"T.min({a}, {b})", f"T.max({a}, {b})", f"T.if_then_else({self.test(a)}, {a}, {b})", f"(~{a})"]
        narrow = f"T.cast({a}, {self.choose(DTYPES)!r})"
        return self.choose(forms + [f"T.cast({x}, 'int32')" for x in (narrow, f"{narrow} * 6 % 9", f"{narrow} - 7")])

    def test(self, value):
        return self.choose([f"{value} >= 0", f"{value} < {self.expr(0)}", f"{value} % 3 == 1", f"({value} & 4) != 0"])

    def statement(self, depth):
        kind = self.choose(["assign", "name", "value", "mask", "offset"] * 2 + ["branch", "loop"] * 2 * (depth > 0))
        self.count += 1
        name, each = f"v{self.count}", "for i, j in T.Parallel(32, 32): total[i, j] = total[i, j] * 3 + "
        if kind == "assign":
            return [f"{self.choose('st')} = {self.expr()}"]
        if kind == "name":
            line = f"{name} = {self.expr(3)}"
            self.names.append(name)
            return [line]
        if kind == "value":
            return [each + self.expr()]
        if kind == "mask":
            return [f"{each}T.if_then_else(j + {self.expr(1)} % 32 < i, 1, 2)"]
        if kind == "offset":
            return [f"{each}X[{self.expr(1)} % 3 * 32 + i, j]"]
        if kind == "branch":
            return [f"if {self.test(self.expr(1))}:", *self.block(depth - 1)]
        return [f"for {name} in T.serial({self.choose([3, f'{self.expr(1)} % 4'])}):", *self.block(depth - 1, name)]

    def block(self, depth, *counters):
        outer, self.names = self.names, [*self.names, *counters]
        lines = [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth)]
        self.names = outer
        return indented(lines)


def scalar_program(random):
    writer = _Writer(random)
    body = ["total = T.alloc_fragment((32, 32), 'int32')", "T.copy(X[b * 32, 0], total)"]
    body += [f"{name} = T.alloc_var({random.choice(DTYPES)!r}, init={random.randrange(100)})" for name in "st"]
    body += [line for _ in range(random.randint(2, 6)) for line in writer.statement(2)]
    body += [
        "for i, j in T.Parallel(32, 32): Out[b * 32 + i, j] = total[i, j] + T.cast(s, 'int32') - T.cast(t, 'int32')"
    ]
    tensors = {"X": (SHAPE, "int32"), "Index": ((8,), "int32"), "Out": (SHAPE, "int32")}
    return Program(source_of({}, tensors, ["with T.Kernel(3) as b:", *indented(body)]), "exact")
