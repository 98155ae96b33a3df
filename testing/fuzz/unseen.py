"""Writes random kernels that use only a corner of their tensors and buffers, each with its twin in NumPy.

All the rest holds NaN, which may be loaded and computed with, but must reach no result.
"""

from .programs import Program, indented, numpy_function, source_of

EACH = "for i, j in T.Parallel(m, n):"
NAN = "float('nan')"


class _Writer:
    """The first `h` rows and `w` columns of each matrix of X count. They get to `x`, and from there to `y`."""

    def __init__(self, random):
        self.random, self.choose = random, random.choice
        self.dtype = self.precision = self.choose(["float32", "float32", "bfloat16", "float16"])
        self.m, self.n = (self.choose([32, 32, 64, 20, 48]) for _ in "mn")
        self.h, self.w = (self.choose([1, 7, size // 2, size - 1, size]) for size in (self.m, self.n))
        self.shape = 2, self.choose([self.h, self.m, self.m + 5]), self.choose([self.w, self.n, self.n + 32])
        self.is_static = random.random() > 0.4  # or else the kernel reads `h` and `w` from a tensor
        self.tensors = {"X": (self.shape, self.dtype), "Ends": ((2,), "int32")}
        self.poison = ["X[:, h:] = X[:, :, w:] = np.nan"]

    def load(self):
        self.twin = ["x = X[:, :h, :w]"]
        ways = [
            ["T.copy(X[b, 0, 0], x)"],
            [f"T.fill(x, {NAN})", "T.copy(X[b, :h, :w], x[:h, :w])"],
            [f"T.fill(x, {NAN})", EACH, "    if i < h and j < w:", "        x[i, j] = X[b, i, j]"],
            [f"T.annotate_safe_value({{X: {NAN}}})", EACH, "    x[i, j] = X[b, i, j]"],
            None,
        ]
        if way := self.choose(ways):
            return way
        self.tensors["Rows"] = (self.m,), "int32"
        self.poison += ["Rows[:h] %= h", "Rows[h:] = h"]
        self.twin = ["x = X[:, Rows[:h], :w]"]
        return [EACH, "    x[i, j] = X[b, Rows[i], j]"]

    def masked(self, name, test, neutral):
        ways = [
            [EACH, f"    {name}[i, j] = T.if_then_else({test}, x[i, j], {neutral})"],
            [f"T.fill({name}, {neutral})", EACH, f"    if {test}:", f"        {name}[i, j] = x[i, j]"],
            [f"T.copy(x, {name})", EACH, f"    if not ({test}):", f"        {name}[i, j] = {neutral}"],
        ]
        return [f"{name} = T.alloc_fragment((m, n), {self.dtype!r})", *self.choose(ways)]

    def map(self):
        form = self.choose(["{of}.exp({x}) * 0.5", "{of}.tanh({x}) - {x}", "{x} * {x} + 1 / (2 + {of}.abs({x}))"])
        self.twin.append("y = " + form.format(of="np", x="x"))
        return [EACH, "    y[i, j] = " + form.format(of="T", x="T.cast(x[i, j], 'float32')")]

    def reduce(self):
        (kind, neutral), dim = self.choose([("sum", 0), ("max", -9), ("min", 9)]), self.choose([0, 1])
        self.twin.append(f"y = x - x.{kind}({dim + 1}, keepdims=True)")
        lines = [f"total = T.alloc_fragment({'nm'[dim]}, 'float32')"]
        if self.is_static and min(self.h, self.w) > 1 and self.random.random() > 0.5:
            lines += [f"T.fill(total, {NAN})", f"T.reduce_{kind}(x[:h, :w], total[:{'wh'[dim]}], dim={dim})"]
        else:
            lines += [
                *self.masked("terms", ("i < h", "j < w")[dim], neutral),
                f"T.reduce_{kind}(terms, total, dim={dim})",
            ]
        return [*lines, EACH, f"    y[i, j] = x[i, j] - total[{'ji'[dim]}]"]

    def scan(self):
        dim = self.choose([0, 1])
        self.twin.append(f"y = x.cumsum({dim + 1})")
        return ["T.copy(x, y)", f"T.cumsum(y, dim={dim})"]

    def product(self):
        self.precision = "tf32" if self.precision == "float32" else self.precision
        self.tensors["W"] = (self.n, self.n), self.dtype
        self.poison.append("W[w:] = W[:, w:] = np.nan")
        self.twin.append("y = x @ W[:w, :w]")
        lines = [f"weights = T.alloc_shared((n, n), {self.dtype!r})", "T.clear(y)"]
        if self.is_static and self.w > 1 and self.random.random() > 0.5:
            return [*lines, "T.copy(W, weights)", "T.gemm(x[:, :w], weights[:w, :], y)"]
        lines += ["for i, j in T.Parallel(n, n):", "    weights[i, j] = T.if_then_else(i < w, W[i, j], 0)"]
        return [*lines, *self.masked("factor", "j < w", 0), "T.gemm(factor, weights, y)"]

    def turn(self):
        self.twin.append("y = x")
        return [f"turned = T.alloc_shared((n, m), {self.dtype!r})", "T.transpose(x, turned)", "T.transpose(turned, y)"]

    def store(self):
        guarded = [EACH, "    if i < h and j < w:"]
        staged = ["staged = T.alloc_shared((m, n), 'float32')", "T.copy(y, staged)"]
        ways = [
            ["T.copy(y[:h, :w], Out[b, :h, :w])"],
            [*guarded, "        Out[b, i, j] = y[i, j]"],
            [*guarded, "        T.atomic_add(Out[b, i, j], y[i, j])"],
            [EACH, "    Out[b, i, j] = T.if_then_else(i < h and j < w, y[i, j], 0)"],
            [*staged, "for i, j in T.Parallel(h, w):", "    Out[b, i, j] = staged[i, j]"],
        ]
        return self.choose(ways)

    def program(self):
        body = [f"h, w = {self.h}, {self.w}" if self.is_static else "h, w = T.min(Ends[0], m), T.min(Ends[1], n)"]
        body += [f"x, y = T.alloc_fragment((m, n), {self.dtype!r}), T.alloc_fragment((m, n), 'float32')", *self.load()]
        body += [
            *self.choose([self.map, self.reduce, self.reduce, self.scan, self.product, self.turn])(),
            *self.store(),
        ]
        tensors = self.tensors | {"Out": (self.shape, self.choose([self.dtype, "float32"]))}
        source = source_of({"m": self.m, "n": self.n}, tensors, ["with T.Kernel(2) as b:", *indented(body)])
        ends = f"h, w = Ends[:] = {self.h}, {self.w}"
        padded = "return np.pad(y, [(0, whole - part) for whole, part in zip(X.shape, y.shape)])"
        source += numpy_function("prepare", self.tensors, [ends, *self.poison])
        return Program(source + numpy_function("expected", self.tensors, [ends, *self.twin, padded]), self.precision)


def unseen_program(random):
    return _Writer(random).program()
