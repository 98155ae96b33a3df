"""Writes random kernels on tensors that are smaller than their blocks, each with its twin in NumPy.

The reference would share a mistake of the tracer's, such as one in what an index means.
"""

from .programs import Program, indented, numpy_function, source_of

EACH = "for i, j in T.Parallel(m, n):"
ROW, COLUMN = "by * m + i", "bx * n + j"


class _Writer:
    """Each step changes the block's fragment `x`, and the whole matrix `x` in NumPy."""

    def __init__(self, random, dtype):
        self.random, self.choose, self.dtype = random, random.choice, dtype
        self.m, self.n = (self.choose([4, 8, 5] if dtype == "int8" else [32, 32, 64, 16, 20]) for _ in "mn")
        self.rows, self.columns = (self.choose([1, 1, 2, 3, size // 2, size - 1, size]) for size in (self.m, self.n))
        if random.random() > 0.7:
            self.rows += self.m
        self.wide = "int32" if "int" in dtype else "float32"
        self.precision = "exact" if "int" in dtype else dtype
        self.tensors = {"X": ("(rows, columns)", dtype)}

    def filter(self):
        taps = [[self.choose([0, 0, -1, -1, -2, 1, -size]) for size in (self.m, self.n)] for _ in range(3)]
        twin = [f"x = sum(np.pad(X, 64)[64 + i :, 64 + j :][:rows, :columns] for i, j in {taps})"]
        if self.random.random() > 0.5:
            terms = (f"T.cast(X[{ROW} + {i}, {COLUMN} + {j}], {self.wide!r})" for i, j in taps)
            return [EACH, f"    x[i, j] = {' + '.join(terms)}"], twin
        (top, bottom), (left, right) = ((min(each), max(each)) for each in zip(*taps, strict=True))
        height, width = self.m + bottom - top, self.n + right - left
        corner = f"X[by * m + {top}, bx * n + {left}]"
        window = f"X[by * m + {top} : by * m + {top + height}, bx * n + {left} : bx * n + {left + width}]"
        terms = (f"T.cast(halo[i + {i - top}, j + {j - left}], {self.wide!r})" for i, j in taps)
        lines = [
            f"halo = T.alloc_shared({height, width}, {self.dtype!r})",
            f"T.copy({self.choose([corner, window])}, halo)",
        ]
        return [*lines, EACH, f"    x[i, j] = {' + '.join(terms)}"], twin

    def copy(self):
        return ["T.copy(X[by * m, bx * n], x)"], ["x = X"]

    def mirror(self):
        return [EACH, f"    x[i, j] = X[{ROW}, -1 - j] + X[-1, {COLUMN}]"], ["x = X[:, ::-1] + X[-1]"]

    def masked(self, name, neutral):
        return [
            f"{name} = T.alloc_fragment((m, n), {self.wide!r})",
            EACH,
            f"    {name}[i, j] = T.if_then_else({COLUMN} < columns, x[i, j], {neutral})",
        ]

    def reduce(self):
        kind, neutral = self.choose([("sum", 0), ("max", -100_000), ("min", 100_000)])
        lines = [*self.masked("terms", neutral), f"total = T.alloc_fragment(m, {self.wide!r})"]
        lines += [f"T.reduce_{kind}(terms, total)", EACH, "    x[i, j] -= total[i]"]
        return lines, [f"x = x - x.{kind}(1, keepdims=True)"]

    def scan(self):
        step = self.choose([1, -1])
        lines = [*self.masked("running", 0), f"T.cumsum(running, dim=1, reverse={step < 0})", "T.copy(running, x)"]
        return lines, [f"x = x[:, ::{step}].cumsum(1)[:, ::{step}]"]

    def product(self):
        factor = "int8" if self.wide == "int32" else self.dtype
        self.precision = "tf32" if self.precision == "float32" else self.precision
        depth, step = self.choose([1, 2, 7, 15]), self.choose([16, 32])
        self.tensors |= {"A": (f"(rows, {depth})", factor), "B": (f"({depth}, columns)", factor)}
        lines = [f"a, b = T.alloc_shared((m, {step}), {factor!r}), T.alloc_shared(({step}, n), {factor!r})"]
        return [*lines, "T.copy(A[by * m, 0], a)", "T.copy(B[0, bx * n], b)", "T.gemm(a, b, x)"], ["x = x + A @ B"]

    def divide(self):
        self.tensors["D"] = self.tensors["X"]
        divisor, operator = f"D[{ROW}, {COLUMN}]", self.choose(["//", "%"] if self.wide == "int32" else ["/"])
        lines = [
            EACH,
            f"    if {ROW} < rows and {COLUMN} < columns:",
            f"        x[i, j] = x[i, j] {operator} {divisor}",
        ]
        return lines, [f"x = x {operator} D"]

    def launch(self, body):
        down, across = "T.ceildiv(rows, m)", "T.ceildiv(columns, n)"
        heads = [
            [f"with T.Kernel({across}, {down}) as (bx, by):"],
            [f"with T.Kernel({across}) as bx:", f"for by in T.Pipelined({down}, num_stages=2):"],
            ["with T.Kernel(2) as worker:", f"for by, bx in T.Persistent([{down}, {across}], 2, worker):"],
        ]
        for head in reversed(self.choose(heads[:2] if self.dtype == "int8" else heads)):
            body = [head, *indented(body)]
        return body

    def program(self):
        is_tiny = self.dtype == "int8"  # for TinyTPU, which neither divides nor gathers
        first = self.choose([self.filter, self.filter, self.copy] + [self.mirror] * (not is_tiny))
        others = [self.product] if is_tiny else [self.reduce, self.scan, self.product, self.divide]
        steps = [step() for step in (first, *self.random.sample(others, self.random.randint(0, min(2, len(others)))))]
        body = [f"x = T.alloc_fragment((m, n), {self.wide!r})", *(line for lines, _ in steps for line in lines)]
        body += self.choose([["T.copy(x, Out[by * m, bx * n])"], [EACH, f"    Out[{ROW}, {COLUMN}] = x[i, j]"]])
        sizes = {"rows": self.rows, "columns": self.columns}
        dynamic = {name: size for name, size in sizes.items() if self.random.random() > 0.75}
        constants = {"m": self.m, "n": self.n} | sizes | {name: f"T.dynamic({name!r})" for name in dynamic}
        source = source_of(constants, self.tensors | {"Out": ("(rows, columns)", self.wide)}, self.launch(body))
        twin = ["rows, columns = X.shape", *(line for _, lines in steps for line in lines), "return x"]
        source += numpy_function("expected", self.tensors, twin)
        source += numpy_function(
            "prepare", self.tensors, ["D[...] = abs(D) % 9 + 1" if "D" in self.tensors else "pass"]
        )
        return Program(source, self.precision, dynamic)


def small_program(random):
    return _Writer(random, random.choice(["int32", "int32", "float32", "float32", "bfloat16", "float16"])).program()


def small_int8_program(random):
    return _Writer(random, "int8").program()
