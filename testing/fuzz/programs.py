"""Writes random well-typed kernels, rich in what is hardest to get right: values that cross loops and branches.

Every float stays near [-1, 1] and every choice turns on exact numbers, so one tolerance suits any kernel.
"""

from dataclasses import dataclass, field

MATRICES, ROWS, COLUMNS = ("p", "q", "r"), ("u", "v"), ("w",)
DEPTH = 96  # of the tensors that gemms loop over


@dataclass(frozen=True)
class Program:
    """`source` defines `main`, whose last parameter is its output. `precision` is the roughest arithmetic in it.

    It may also define `prepare`, which changes the random inputs in place, and `expected`, which gives the output.
    """

    source: str
    precision: str
    dynamic_sizes: dict = field(default_factory=dict)
    machine: dict = field(default_factory=dict)  # what it asks of a Tenstorrent target
    options: dict = field(default_factory=dict)  # that it is meant for, on Tenstorrent


def indented(lines):
    return ["    " + line for line in lines]


def source_of(constants, tensors, launches):
    params = ", ".join(f"{name}: T.Tensor({shape}, {dtype!r})" for name, (shape, dtype) in tensors.items())
    head = ["import numpy as np", "import tilelang.language as T"]
    head += [f"{name} = {value}" for name, value in constants.items()]
    return "\n".join([*head, "@T.prim_func", f"def main({params}):", *indented(launches), ""])


def numpy_function(name, inputs, lines):
    return "\n".join([f"def {name}({', '.join(inputs)}):", *indented(lines), ""])


class _Writer:
    """Each block has an m by n part of every matrix to itself, and three matrices, two rows and a column on chip."""

    kinds = ("map", "map", "map", "vector", "copy", "load", "store", "reduce", "fill", "part", "sum", "reducer", "scan")

    def __init__(self, random, tensor_dtype, buffer_dtypes):
        self.random, self.choose, self.dtype = random, random.choice, tensor_dtype
        self.m, self.n = self.choose([32, 64, 20, 48, 1, 96]), self.choose([32, 64, 20, 48, 128])
        self.grid = self.choose([1, 2, 3]), self.choose([1, 2])
        self.shape = (
            max(self.m * self.grid[0] - self.choose([0, 0, 7]), 1),
            self.n * self.grid[1] - self.choose([0, 0, 5]),
        )
        self.dtypes = {name: self.choose(buffer_dtypes) for name in MATRICES + ROWS + COLUMNS}
        self.wide, self.counters, self.shared = buffer_dtypes[0], ["by"], []
        self.allocations, self.tensors = [], dict.fromkeys("XYZ", (self.shape, tensor_dtype))

    def buffer(self, shape, dtype, kind="fragment"):
        name = f"t{len(self.allocations)}"
        self.allocations.append(f"{name} = T.alloc_{kind}({shape}, {dtype!r})")
        return name

    def tensor(self, name, shape, dtype):
        self.tensors[name] = shape, dtype
        return name

    def leaf(self, axes):
        options = [f"{name}[{'i' if name in ROWS else 'j'}]" for name in ROWS * ("i" in axes) + COLUMNS * ("j" in axes)]
        if len(axes) == 2:
            options = [f"{name}[i, j]" for name in MATRICES] * 3 + options + self.shared * 3
            options += [f"{name}[by * m + i, bx * n + j]" for name in "XY"]
            options += ["p[j, i]"] * (self.m == self.n)
            if self.random.random() > 0.97:
                options = ["X[by * m + i + 1, j]", "X[i, (j * 3) % 15]", "X[0, bx * n + j]", "X[by * m + i, 3]"]
        return self.choose([*options, self.number()])

    def mask(self, axes):
        other = axes[-1] if len(axes) > 1 else 9
        masks = [f"{axes[0]} + {self.choose(self.counters)} > {other}", f"{axes[-1]} % 3 == 1"]
        return self.choose(masks + ["X[by * m + i, bx * n + j] > 0"] * (len(axes) == 2))

    def expr(self, axes, depth=2):
        if depth == 0:
            return self.leaf(axes)
        a, b = self.expr(axes, depth - 1), self.expr(axes, self.random.randrange(depth))
        if self.random.random() > 0.5 or a[0] == "T":  # so that not every operation has one dtype
            a, b = (f"T.cast({x}, {self.wide!r})" for x in (a, b))
        common = [a, f"T.max({a}, {b})", f"T.min({a}, {b})", f"T.if_then_else({self.mask(axes)}, {a}, {b})"]
        return self.choose(self.forms(a, b) + common)

    def map(self):
        target, lines = self.choose(MATRICES), ["for i, j in T.Parallel(m, n):"]
        if self.random.random() > 0.6:
            lines.append(f"    shared = T.cast({self.expr('ij')}, {self.wide!r})")
            self.shared = ["shared"]
        value, self.shared = self.expr("ij"), []
        if target == "p" and "p[j, i]" in "".join([*lines, value]):
            target = "q"
        return [*lines, f"    {target}[i, j] = {value}"]

    def vector(self):
        name = self.choose(ROWS + COLUMNS)
        axis, extent = "im" if name in ROWS else "jn"
        return [f"for {axis} in T.Parallel({extent}):", f"    {name}[{axis}] = {self.expr(axis)}"]

    def copy(self):
        return [
            self.choose(["T.copy({}, {})".format(*self.random.sample(MATRICES, 2)), "T.copy(u, v)", "T.copy(v, u)"])
        ]

    def load(self):
        return [f"T.copy({self.choose('XY')}[by * m, bx * n], {self.choose(MATRICES)})"]

    def store(self):
        return [f"T.copy({self.choose(MATRICES)}, {self.choose('YZ')}[by * m, bx * n])"]

    def fill(self):
        return [f"T.fill({self.choose(MATRICES + ROWS + COLUMNS)}, {self.choose(['0', self.number()])})"]

    def part(self):
        value = self.expr("ij", 1)
        return ["for i, j in T.Parallel(m, n):", f"    if {self.mask('ij')}:", f"        q[i, j] = {value}"]

    def tamed(self, total, target, terms):
        """Stores a sum of so many terms, brought back to the usual range."""
        index, extents = ("i, j", "m, n") if target in MATRICES else ("i", "m") if target in ROWS else ("j", "n")
        return [
            f"for {index} in T.Parallel({extents}):",
            f"    {target}[{index}] = {self.tame(f'{total}[{index}]', terms)}",
        ]

    def reduce(self):
        target, source, kind = self.choose(ROWS + COLUMNS), self.choose(MATRICES), self.choose(self.reductions)
        dim = int(target in ROWS)
        if kind != "sum":
            return [f"T.reduce_{kind}({source}, {target}, dim={dim}, clear={self.choose([True, False])})"]
        total = self.buffer("nm"[dim], self.wide)
        return [f"T.reduce_sum({source}, {total}, dim={dim})", *self.tamed(total, target, (self.m, self.n)[dim])]

    def loop(self, body, trips=None):
        self.counters.append(f"k{len(self.counters)}")
        trips = trips or self.choose([2, 3, self.choose(self.counters[:-1])])
        lines = [
            f"for {self.counters[-1]} in T.Pipelined({trips}, num_stages={self.choose('0123')}):",
            *indented(body()),
        ]
        self.counters.pop()
        return lines

    def sum(self):
        total = self.buffer("(m, n)", self.wide)

        def add():
            return ["for i, j in T.Parallel(m, n):", f"    {total}[i, j] += {self.expr('ij', 1)}"]

        start = self.choose([f"T.clear({total})", f"T.copy({self.choose(MATRICES)}, {total})"])
        loop = self.loop(self.choose([add, lambda: self.load() + add(), lambda: self.branch(add)]))
        return [start, *loop, *self.tamed(total, self.choose(MATRICES), 9)]

    def reducer(self):
        operation, total = self.choose(["sum", "max", "min"]), self.buffer("m", self.wide)
        name = f"t{len(self.allocations)}"
        self.allocations.append(f"{name} = T.alloc_reducer(m, {self.wide!r}, op={operation!r})")

        def update():
            value = f"T.cast({self.expr('ij', 1)}, {self.wide!r})"
            return ["for i, j in T.Parallel(m, n):", f"    T.reducer_update({name}[i], {value})"]

        epoch = [f"T.reducer_init({name}, {self.number()})", *self.loop(update), f"T.finalize_reducer({name}, {total})"]
        return [*epoch, *self.tamed(total, self.choose(ROWS), 3 * self.n if operation == "sum" else 1)]

    def scan(self):
        total, dim = self.buffer("(m, n)", self.wide), self.choose([0, 1])
        lines = [
            f"T.copy({self.choose(MATRICES)}, {total})",
            f"T.cumsum({total}, dim={dim}, reverse={self.choose([False, True])})",
        ]
        return [*lines, *self.tamed(total, self.choose(MATRICES), (self.m, self.n)[dim])]

    def gemm(self, factor_dtype):
        step, is_a_turned, is_b_turned = self.choose([32, 16, 48, 96]), *(self.random.random() > 0.7 for _ in "ab")
        total, factors = self.buffer("(m, n)", self.wide), []
        for name, extent, size, corner, is_deep in (
            ("A", "m", self.shape[0], "by * m", is_a_turned),
            ("B", "n", self.shape[1], "bx * n", not is_b_turned),
        ):
            order = -1 if is_deep else 1
            tensor = self.tensor(f"{name}{int(is_deep)}", (size, DEPTH - 6 * (self.m == 20))[::order], factor_dtype)
            buffer = self.buffer("({}, {})".format(*(extent, step)[::order]), factor_dtype, "shared")
            factors.append((tensor, buffer, corner, order))

        def multiply():
            place = f"{self.counters[-1]} * {step}"
            copies = [f"T.copy({t}[{', '.join((corner, place)[::order])}], {b})" for t, b, corner, order in factors]
            return [*copies, f"T.gemm({factors[0][1]}, {factors[1][1]}, {total}, {is_a_turned}, {is_b_turned})"]

        start = self.choose([f"T.clear({total})", f"T.copy({self.choose(MATRICES)}, {total})"])
        body = self.choose([multiply, multiply, lambda: self.branch(multiply), lambda: multiply() + self.statement(0)])
        return [start, *self.loop(body, DEPTH // step), *self.tamed(total, self.choose(MATRICES), DEPTH // 4)]

    def branch(self, body):
        counter = self.choose(self.counters)
        test = f"{counter} % 2 == {self.choose('01')}"
        if self.random.random() > 0.85 and self.takes_steering:
            test = f"{self.tensor('Steering', (8,), 'int32')}[{counter}] > 0"
        return [f"if {test}:", *indented(body())]

    def statement(self, depth):
        kind = self.choose(self.kinds + ("loop", "branch") * depth)
        if kind == "loop":
            return self.loop(lambda: self.block(depth - 1))
        if kind == "branch":
            lines = self.branch(lambda: self.block(depth - 1))
            return [*lines, "else:", *indented(self.block(depth - 1))] if self.random.random() > 0.5 else lines
        return getattr(self, kind)()

    def block(self, depth):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth)]

    def program(self):
        shapes = {name: "(m, n)" if name in MATRICES else "m" if name in ROWS else "n" for name in self.dtypes}
        start = [f"{name} = T.alloc_fragment({shapes[name]}, {dtype!r})" for name, dtype in self.dtypes.items()]
        body = ["T.copy(X[by * m, bx * n], p)", "T.copy(Y[by * m, bx * n], q)", "T.copy(Z[by * m, bx * n], r)"]
        body += ["T.reduce_max(p, u)", "T.fill(v, 1)", "T.reduce_min(q, w, dim=0)", *self.block(2)]
        results = self.joined([self.expr("ij", 1), *(f"{name}[i, j]" for name in MATRICES), "u[i]", "v[i]", "w[j]"])
        body += ["for i, j in T.Parallel(m, n):", f"    Out[by * m + i, bx * n + j] = {results}"]
        tensors = self.tensors | {"Out": (self.shape, self.dtype)}
        launch = f"with T.Kernel({self.grid[1]}, {self.grid[0]}) as (bx, by):"
        source = source_of({"m": self.m, "n": self.n}, tensors, [launch, *indented([*start, *self.allocations, *body])])
        return Program(source, self.precision)


class _FloatWriter(_Writer):
    kinds, reductions = (*_Writer.kinds, "product", "product"), ("sum", "sum", "max", "min", "absmax")

    def __init__(self, random):
        dtype = random.choice(["bfloat16", "bfloat16", "float32", "float16"])
        super().__init__(random, dtype, ["float32", "float32", dtype])
        self.precision, self.takes_steering = dtype, dtype != "bfloat16"

    def number(self):
        return f"{self.random.randint(-20, 20) / 20}"

    def forms(self, a, b):
        wide = f"T.cast({a}, 'float32')"
        return [
            *(f"({a} + {b}) * 0.5", f"({a} - {b}) * 0.5", f"({a} * {b})", f"({a} * {b} + {a}) / 2"),
            *(f"T.sin({wide} * {b})", f"T.tanh({wide})", f"T.exp({wide} - 1)", f"T.exp2({wide} - 1)"),
            *(f"T.sigmoid({wide})", f"T.erf({wide})", f"T.abs({wide})", f"T.max({wide}, 0)", f"(-{wide})"),
            *(
                f"({b} / (2 + {wide}))",
                f"T.rsqrt(2 + {wide})",
                f"({b} / T.sqrt(2 + {wide}))",
                f"T.log(2 + {wide}) / 1.1",
            ),
        ]

    def tame(self, total, terms):
        return f"T.tanh({total} / {terms**0.5:.2f})" if self.random.random() > 0.3 else f"{total} / {4 * terms}"

    def joined(self, terms):
        return f"({' + '.join(f'T.cast({term}, {self.wide!r})' for term in terms)}) / 2"

    def product(self):
        self.precision = "tf32" if self.precision == "float32" else self.precision
        return self.gemm(self.dtype)


class _IntegerWriter(_Writer):
    kinds, precision, takes_steering = (*_Writer.kinds, "product"), "exact", True
    reductions = ("sum", "max", "min", "bitand", "bitor", "bitxor")

    def __init__(self, random):
        dtype = random.choice(["int32", "int32", "int8", "uint8", "int16"])
        super().__init__(random, dtype, ["int32", "int32", dtype])

    def number(self):
        return str(self.random.randint(0, 100))

    def forms(self, a, b):
        wide = f"T.cast({a}, 'int32')"
        forms = [f"({wide} {operator} {b})" for operator in "+-*&|^"]
        forms += [f"({wide} >> 3)", f"({wide} << 2)", f"({wide} // 8)", f"({wide} % 16)", f"(~{wide})"]
        forms += [f"T.if_then_else({wide} {self.choose(['<', '>=', '=='])} {b}, {wide}, 7)", f"T.cast({wide}, 'int8')"]
        return forms + [f"({wide} // 7)", f"({wide} % (T.abs(T.cast({b}, 'int32') % 5) + 1))"] * (
            self.random.random() > 0.9
        )

    def tame(self, total, _terms):
        return total

    def joined(self, terms):
        return " + ".join(f"T.cast({term}, 'int32')" for term in terms)

    def product(self):
        return self.gemm("int8")


def float_program(random):
    return _FloatWriter(random).program()


def integer_program(random):
    return _IntegerWriter(random).program()
