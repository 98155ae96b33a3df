"""Writes kernels whose blocks are a few long rows, for a small L1. The compiler cuts them, or shares them among cores.

Most steps can go a chunk at a time. The others need a value whole, or must keep their order with a store.
"""

from .programs import Program, indented, source_of

_FLOAT_FORMS = (
    "({a} + {b}) * 0.5", "{a} * {b}", "({a} - {u}) * 0.5", "{a} * {w}", "T.exp({a} - 1) * {u}", "T.max({a}, {u})",
    "T.if_then_else(j < n - 40, {a}, 0.25)", "T.if_then_else(j % 3 == i % 2, {a}, {b})", "T.tanh({a} + {w})",
)  # fmt: skip
_MASK = "T.if_then_else(j % 128 {test} {lengths}[bx * m + i], {a}, 0)"
_INTEGER_FORMS = ("{a} + {b}", "{a} ^ {u}", "{a} * {w} + j", "T.max({a}, {u})", "T.if_then_else({a} > {b}, j, i)")


class RowWriter:
    """A block has m rows of n elements, which may lie down the tensors' columns."""

    STEPS = ["map", "reduce"] * 4 + ["load", "reducer", "across", "store", "statistic", "nested", "nested"]
    STEPS += ["looped_reducer", "looped_reducer", "index", "strike_out"]

    def __init__(self, random):
        self.random, self.choose = random, random.choice
        self.dtype = self.choose(["bfloat16", "bfloat16", "float32", "float32", "float16", "int32", "int8"])
        self.is_float = "float" in self.dtype
        self.wide = "float32" if self.is_float else "int32"
        self.order, self.m, self.n, overhang = self.sizes()
        self.blocks = self.choose([1, 1, 2, 3, 5]) * (self.choose([1, 8]) if self.m == 1 else 1)
        self.shape = max(self.m * self.blocks - self.choose([0, 0, 7]), 1), self.n - self.choose([0, 0, 0, overhang])
        self.tensors = dict.fromkeys("XY", (self.shape[:: self.order], self.dtype))
        self.allocations, self.matrices, self.rows = [], [], []

    def sizes(self):
        """The order of the axes, m, n, and by how much a block may hang over the end of a row."""
        order, m = self.choose([1, 1, 1, -1]), self.choose([1, 1, 32, 32, 20, 64])
        return order, m, self.choose([256, 384, 512, 1024, 1184, 545, 700, 2080]), 37

    def at(self, row="i", position="j"):
        return ", ".join((row, position)[:: self.order])

    def each(self, line):
        return [f"for {self.at()} in T.Parallel({self.at('m', 'n')}):", f"    {line}"]

    def fragment(self, shape, dtype=None):
        self.allocations.append(f"t{len(self.allocations)} = T.alloc_fragment({shape}, {dtype or self.wide!r})")
        return self.allocations[-1].split()[0]

    def matrix(self, dtype=None):
        return self.fragment(f"({self.at('m', 'n')})", dtype)

    def tensor(self, shape, dtype=None):
        self.tensors[name := f"Z{len(self.tensors)}"] = shape, dtype or self.dtype
        return name

    def expr(self):
        a, b = (f"T.cast({self.choose(self.matrices[-3:])}[{self.at()}], {self.wide!r})" for _ in "ab")
        if self.random.random() > 0.9:
            return _MASK.format(test=self.choose(["<", "!="]), lengths=self.tensor(self.shape[:1], "int32"), a=a)
        form = self.choose(_FLOAT_FORMS if self.is_float else _INTEGER_FORMS)
        w = f"T.cast({self.tensor(self.shape[1:])}[j], {self.wide!r})" if "{w}" in form else ""
        return form.format(a=a, b=b, w=w, u=f"{self.choose(self.rows[-2:])}[i]" if self.rows else "1")

    def load(self):
        self.matrices.append(name := self.matrix(self.dtype))
        return [f"T.copy({self.choose('XY')}[{self.at('bx * m', '0')}], {name})"]

    def map(self):
        lines = self.each(f"{(name := self.matrix())}[{self.at()}] = {self.expr()}")
        self.matrices.append(name)
        return lines

    def reduce(self):
        kind = self.choose(["sum", "sum", "max", "min"] + (["absmax"] if self.is_float else ["bitxor", "bitand"]))
        source, is_narrow = self.choose(self.matrices[-2:]), kind != "sum" and self.random.random() > 0.7
        total, row = self.fragment("m", self.dtype if is_narrow else None), self.fragment("m")
        self.rows.append(row)
        value = f"{total}[i] / n" if kind == "sum" and self.is_float else f"{total}[i]"
        lines = [f"T.reduce_{kind}({source}, {total}, dim={int(self.order > 0)})"]
        return [*lines, "for i in T.Parallel(m):", f"    {row}[i] = {value}"]

    def reducer(self):
        name, row = f"t{len(self.allocations)}", "t" + str(len(self.allocations) + 1)
        self.allocations.append(f"{name} = T.alloc_reducer(m, {self.wide!r}, op='max')")
        update = self.each(f"T.reducer_update({name}[i], {self.expr()})")
        self.fragment("m")
        self.rows.append(row)
        if self.random.random() > 0.5:
            update = ["for k in T.serial(2):", *indented(update)]
        return [f"T.reducer_init({name})", *update, f"T.finalize_reducer({name}, {row})"]

    def looped_reducer(self):
        """It goes along a tensor a step at a time."""
        kind, step, tensor = self.choose(["sum", "max", "min"]), self.choose([32, 64, 128]), self.choose("XY")
        self.allocations.append(
            f"{(name := f't{len(self.allocations)}')} = T.alloc_reducer(m, {self.wide!r}, {kind!r})"
        )
        term = f"T.cast({tensor}[{self.at('bx * m + i', f'k * {step} + j')}], {self.wide!r})"
        term = self.choose([term, f"T.max({term}, {self.rows[-1]}[i])" if self.rows else f"{term} * {term}"])
        term += " / n" if kind == "sum" and self.is_float else ""
        self.rows.append(row := self.fragment("m"))
        update = [
            f"for {self.at()} in T.Parallel({self.at('m', str(step))}):",
            f"    T.reducer_update({name}[i], {term})",
        ]
        loop = [f"for k in T.Pipelined(T.ceildiv(n, {step}), num_stages={self.choose('02')}):", *indented(update)]
        return [f"T.reducer_init({name}{self.choose(['', ', 1'])})", *loop, f"T.finalize_reducer({name}, {row})"]

    def index(self):
        """Of the first or the last positive element."""
        found, total, row = self.matrix("int32"), self.fragment("m", "int32"), self.fragment("m")
        kind, absent = self.choose([("max", -1), ("min", "n")])
        lines = self.each(f"{found}[{self.at()}] = T.if_then_else({self.matrices[0]}[{self.at()}] > 0, j, {absent})")
        lines += [f"T.reduce_{kind}({found}, {total}, dim={int(self.order > 0)})", "for i in T.Parallel(m):"]
        self.rows.append(row)
        return [*lines, f"    {row}[i] = {total}[i] % 8{' * 0.125' * self.is_float}"]

    def strike_out(self):
        """Two loops make one comparison, perhaps with a change to what is compared between them."""
        x, best, count, found = self.matrix(), self.fragment("m"), self.fragment("m"), self.matrix()
        test, dim = f"{x}[{self.at()}] == {best}[i]", int(self.order > 0)
        strike = self.each(f"{x}[{self.at()}] = T.if_then_else({test}, 0, {x}[{self.at()}])")
        mark = self.each(f"{found}[{self.at()}] = T.if_then_else({test}, 1, 0)")
        first, second = self.choose([(mark, strike), (strike, mark)])
        trip = [f"T.reduce_max({x}, {best}, dim={dim})", *first, *second, f"T.reduce_max({found}, {count}, dim={dim})"]
        lines = [f"T.copy({self.matrices[0]}, {x})", f"T.clear({count})", "for k in T.serial(2):", *indented(trip)]
        self.matrices.append(x)
        self.rows.append(count)
        return lines

    def across(self):
        """A reduction along the short axis."""
        total, name = self.fragment("n"), self.matrix()
        lines = [f"T.reduce_max({self.matrices[-1]}, {total}, dim={int(self.order < 0)})"]
        lines += self.each(f"{name}[{self.at()}] = T.min({total}[j], {self.expr()})")
        self.matrices.append(name)
        return lines

    def store(self):
        """Perhaps to a tensor that is loaded, before or afterwards."""
        target = self.choose(["X", self.tensor(self.shape[:: self.order])])
        return self.each(f"{target}[{self.at('bx * m + i')}] = {self.expr()}")

    def statistic(self):
        target = self.tensor(self.shape[:1], self.wide)
        return [f"T.copy({self.rows[-1]}, {target}[bx * m])"] if self.rows else []

    def first_element(self):
        self.rows.append(row := self.fragment("m"))
        return ["for i in T.Parallel(m):", f"    {row}[i] = {self.matrices[-1]}[{self.at('i', '0')}]"]

    def nested(self):
        """A loop or a branch, out of which comes a row's statistic, and perhaps a whole matrix."""
        state, known = self.fragment("m"), (list(self.matrices), list(self.rows))
        head = self.choose(["for k in T.serial(2):", "for k in T.Pipelined(3, num_stages=2):", "if bx % 2 == 0:"])
        self.rows.append(state)
        body = [*self.choose([self.load, self.map, self.map])(), *self.reduce()]
        body += ["for i in T.Parallel(m):", f"    {state}[i] = T.max({state}[i], {self.rows[-1]}[i])"]
        if self.random.random() > 0.6:
            body += self.each(f"{known[0][-1]}[{self.at()}] = {self.expr()}")
        self.matrices, self.rows = known[0], [*known[1], state]
        return [f"T.fill({state}, 0)", head, *indented(body)]

    def program(self):
        body = self.load()
        for _ in range(self.random.randint(1, 5)):
            body += getattr(self, self.choose(self.STEPS) if self.random.random() < 0.97 else "first_element")()
        if self.random.random() > 0.3:
            body += self.each(f"Out[{self.at('bx * m + i')}] = {self.expr()}")
            self.tensors["Out"] = self.shape[:: self.order], self.dtype
        else:
            body += [*self.reduce(), f"T.copy({self.rows[-1]}, Out[bx * m])"]
            self.tensors["Out"] = self.shape[:1], self.dtype
        launch = [f"with T.Kernel({self.blocks}) as bx:", *indented([*self.allocations, *body])]
        source = source_of({"m": self.m, "n": self.n}, self.tensors, launch)
        machine = self.choose([{}, {"l1_bytes": 300_000}, {"l1_bytes": 150_000}])
        return Program(source, self.dtype if self.is_float else "exact", machine=machine)


def long_row_program(random):
    return RowWriter(random).program()
