"""Writes seeded random kernels, rich in what is hardest to get right: values that cross loops and branches."""

import random

MATRICES, ROWS, COLUMNS = ("p", "q", "r"), ("u", "v"), ("w",)


class ProgramWriter:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.side = self.random.choice([32, 64, 20, 48])
        self.size = self.side * 2 - self.random.choice([0, 0, 7])
        self.loop_vars = ["bx"]

    def leaf(self, axes):
        options = [f"{self.random.uniform(-1, 1):.2f}", f"{self.random.choice(self.loop_vars)} * 0.25"]
        for axis in axes:
            options += [f"{name}[{axis}]" for name in ROWS + COLUMNS]
        if len(axes) == 2:
            options += [f"{name}[i, j]" for name in MATRICES] * 3 + ["X[bx * n + i, j]", "Y[bx * n + i, j]"]
        return self.random.choice(options)

    def expr(self, axes, depth=2):
        if depth == 0:
            return self.leaf(axes)
        a, b = self.expr(axes, depth - 1), self.expr(axes, self.random.randrange(depth))
        mask = f"{axes[0]} + {self.random.choice(self.loop_vars)} > {axes[-1] if len(axes) > 1 else 9}"
        forms = [
            f"({a} + {b}) * 0.5",
            f"T.sin({a} * {b})",
            f"T.max({a}, {b})",
            f"T.if_then_else({mask}, {a}, {b})",
            a,
        ]
        return self.random.choice(forms)

    def statement(self, depth):
        choose = self.random.choice
        a, b, c = self.random.sample(MATRICES, 3)
        vector = choose(ROWS + COLUMNS)
        kind = choose(
            ["map", "map", "vector", "copy", "load", "store", "reduce", "fill", "part"] + ["loop", "branch"] * depth
        )
        if kind == "map":
            return ["for i, j in T.Parallel(n, n):", f"    {a}[i, j] = {self.expr('ij')}"]
        if kind == "vector":
            return ["for i in T.Parallel(n):", f"    {vector}[i] = {self.expr('i')}"]
        if kind == "copy":
            return [choose([f"T.copy({a}, {b})", "T.copy(u, v)", "T.copy(v, w)"])]
        if kind == "load":
            return [f"T.copy({choose('XY')}[bx * n, 0], {a})"]
        if kind == "store":
            return [f"T.copy({a}, {choose('YZ')}[bx * n, 0])"]
        if kind == "reduce":
            return [
                f"T.reduce_{choose(['max', 'min'])}({a}, {vector}, dim={choose('01')}, clear={choose([True, False])})"
            ]
        if kind == "fill":
            return [f"T.fill({choose([c, vector])}, 0.5)"]
        if kind == "part":
            return [
                "for i, j in T.Parallel(n, n):",
                "    if i < j:",
                f"        {a}[i, j] = {self.expr('ij', 1)}",
            ]
        outer = choose(self.loop_vars)
        if kind == "branch":
            other = ["else:", *self.block(depth - 1)] if self.random.random() < 0.5 else []
            return [f"if {outer} % 2 == {choose('01')}:", *self.block(depth - 1), *other]
        self.loop_vars.append(f"k{len(self.loop_vars)}")
        lines = [f"for {self.loop_vars[-1]} in T.Pipelined({choose([2, 3, outer])}, num_stages={choose('012')}):"]
        lines += self.block(depth - 1)
        self.loop_vars.pop()
        return lines

    def block(self, depth):
        return ["    " + line for _ in range(self.random.randint(1, 4)) for line in self.statement(depth)]

    def source(self):
        start = [f"{name} = T.alloc_fragment((n, n), 'float32')" for name in MATRICES]
        start += [f"{name} = T.alloc_fragment(n, 'float32')" for name in ROWS + COLUMNS]
        start += [
            "T.copy(X[bx * n, 0], p)",
            "T.copy(p, q)",
            "T.clear(r)",
            "T.reduce_max(p, u)",
            "T.fill(v, 1)",
            "T.copy(u, w)",
        ]
        end = [
            "for i, j in T.Parallel(n, n):",
            f"    Out[bx * n + i, j] = {self.expr('ij', 3)} + {self.random.choice(MATRICES)}[i, j]",
        ]
        body = [
            *("    " + line for line in start),
            *self.block(2),
            *self.block(2),
            *("    " + line for line in end),
        ]
        tensors = ", ".join(f"{name}: T.Tensor(({self.size}, n), 'float32')" for name in ("X", "Y", "Z", "Out"))
        head = ["import tilelang.language as T", f"n = {self.side}", "@T.prim_func", f"def main({tensors}):"]
        return "\n".join([*head, "    with T.Kernel(2) as bx:", *("    " + line for line in body), ""])
