"""Writes random kernels on tensors of one long axis, each with its twin in NumPy. Most are folded into matrices."""

from .programs import Program, indented, numpy_function, source_of

EACH = "for i in T.Parallel(m):"


class _Writer:
    """Each step changes the block's fragment `x`. In NumPy, `x` has a row for each block, and X zeros past its end."""

    def __init__(self, random):
        self.random, self.choose = random, random.choice
        self.dtype = self.choose(["int32", "float32", "float32", "bfloat16", "float16"])
        self.wide = "int32" if self.dtype == "int32" else "float32"
        self.m, self.trips = self.choose([32, 64, 128, 20, 100]), self.choose([1, 1, 2])
        self.n = self.choose([2, 5, 32, 33, 40]) * self.m * self.trips - self.choose([0, 16, 16, 1, 7, self.m - 1])
        self.shape, self.index = self.choose([("(n,)", "{}")] * 3 + [("(1, n)", "0, {}"), ("(n, 1)", "{}, 0")])
        self.tensors = {"X": (self.shape, self.dtype)}

    def at(self, tensor, offset="i"):
        return f"{tensor}[{self.index.format(f'first + {offset}')}]"

    def load(self, tensor):
        if self.shape == "(n,)" and self.random.random() > 0.5:
            return [f"T.copy({self.at(tensor, 0)}, x)"]
        return [EACH, f"    x[i] = {self.at(tensor)}"]

    def add(self):
        self.tensors["Y"] = self.tensors["X"]
        return [EACH, f"    x[i] += {self.at('Y')}"], ["x = x + rows(Y)"]

    def shorter(self):
        self.tensors["S"] = ("(m + 3,)", self.dtype)
        return [EACH, "    x[i] -= S[first + i]"], ["x = x - rows(S)"]

    def shared(self):
        self.tensors["W"] = ("(m,)", self.dtype)
        return [EACH, "    x[i] *= W[i]"], ["x = x * W"]

    def position(self):
        return [EACH, "    x[i] += (first + i) % 3"], ["x = x + np.arange(x.size).reshape(x.shape) % 3"]

    def reduce(self):
        kind = self.choose(["sum", "max"])
        lines = [f"total = T.alloc_fragment(1, {self.wide!r})", f"T.reduce_{kind}(x, total, dim=0)"]
        return [*lines, EACH, "    x[i] -= total[0]"], [f"x = x - x.{kind}(1, keepdims=True)"]

    def scan(self):
        step = self.choose([1, -1])
        return [f"T.cumsum(x, dim=0, reverse={step < 0})"], [f"x = x[:, ::{step}].cumsum(1)[:, ::{step}]"]

    def launch(self, body):
        body = [f"x = T.alloc_fragment(m, {self.wide!r})", *body]
        if self.trips == 1:
            return ["with T.Kernel(T.ceildiv(n, m)) as b:", *indented(["first = b * m", *body])]
        first = self.choose(["b * 2 * m + k * m", "(k * T.ceildiv(n, 2 * m) + b) * m"])
        loop = ["for k in T.serial(2):", *indented([f"first = {first}", *body])]
        return ["with T.Kernel(T.ceildiv(n, 2 * m)) as b:", *indented(loop)]

    def program(self):
        others = [self.add, self.shorter, self.shared, self.position, self.reduce, self.scan]
        steps = [step() for step in self.random.sample(others, self.random.randint(0, 3))]
        lines, twin, source = [], ["x = rows(X)"], "X"
        if self.random.random() > 0.7:  # the second launch must not see what the first stored past the end
            lines = [f"Between = T.alloc_global({self.shape}, {self.wide!r})"]
            lines += self.launch([*self.load("X"), EACH, f"    {self.at('Between')} = x[i] + 1"])
            twin, source = ["x = rows(X + 1)"], "Between"
        stores = [
            [EACH, f"    {self.at('Out')} = x[i]"],
            [EACH, "    if first + i < n:", f"        {self.at('Out')} = x[i]"],
        ]
        lines += self.launch([*self.load(source), *(line for own, _ in steps for line in own), *self.choose(stores)])
        dynamic = {"n": self.n} if self.random.random() > 0.75 else {}
        constants = {"m": self.m, "n": "T.dynamic('n')" if dynamic else self.n}
        text = source_of(constants, self.tensors | {"Out": (self.shape, self.wide)}, lines)
        rows = f"rows = lambda a: np.pad(a.ravel(), (0, {self.n} + 2 * m))[: -(-{self.n} // m) * m].reshape(-1, m)"
        twin += [line for _, own in steps for line in own]
        text += numpy_function("expected", self.tensors, [rows, *twin, "return x.ravel()[: X.size].reshape(X.shape)"])
        return Program(text, "exact" if self.dtype == "int32" else self.dtype, dynamic)


def fold_program(random):
    return _Writer(random).program()
