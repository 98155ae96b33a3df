"""Writes online softmaxes in many spellings, and loops that only look like one. Trips of the former merge.

So do those of a scan, whose weights are a triangle.
"""

from dataclasses import dataclass

from .programs import Program, indented, source_of

MAXIMA = ("in place", "apart", "scaled", "local")
GUARDS = ("finite start", "shift", "isinf", "carried", "rescale")
# Each changes the result if trips merge, or could make it overflow.
FLAWS = ("stale sum", "decay", "counted", "other scale", "stale maximum", "seen peak", "squared")


@dataclass(frozen=True)
class Spelling:
    """`bound` says which keys a block visits, and `mask` which of them a query sees."""

    maximum: str = "in place"
    guard: str | None = None
    function: str = "exp2"
    is_factored: bool = False  # exp((s - m) * c), and not exp(s * c - m * c)
    bound: str = "all"  # or "causal", "window", "length"
    mask: str = "before"  # the gemm; or "after", "finite"
    sums_rounded: bool = False
    is_normalised: bool = False
    has_sink: bool = False
    flaw: str | None = None
    dtype: str = "float16"
    queries: int = 32
    keys: int = 128
    block: tuple = (32, 32)
    heads: int = 1
    stages: int = 2

    def seen(self):
        tests = {
            "all": [],
            "causal": ["key <= query"],
            "window": ["key <= query", "query - key < 70"],
            "length": ["key < Lengths[h]"],
        }[self.bound]
        return " and ".join([*tests, "key < N"])

    def loop(self):
        end = "T.ceildiv(T.min(N, (bx + 1) * m), n)"
        trips = {
            "all": "T.ceildiv(N, n)",
            "causal": end,
            "window": f"T.max(0, (bx * m - 69) // n), {end}",
            "length": "T.ceildiv(Lengths[h], n)",
        }[self.bound]
        return f"for t in T.Pipelined({trips}, num_stages={self.stages}):"

    def power(self, a, b, scale="c"):
        if self.maximum == "scaled":
            return f"T.{self.function}({a}{' * c' * a.startswith('s[')} - {b})"
        exponent = f"({a} - {b}) * {scale}" if self.is_factored else f"{a} * {scale} - {b} * {scale}"
        return f"T.{self.function}({exponent})"

    def scores(self):
        hidden = "-1e9" if self.mask == "finite" else "-inf"
        shown = "s[i, j]" if self.mask == "after" else "0"
        where = "query, key = bx * m + i, t * n + j"
        mask = _each("m, n", where, f"s[i, j] = T.if_then_else({self.seen()}, {shown}, {hidden})")
        gemm = [f"T.gemm(q, k, s, transpose_B=True, clear_accum={self.mask == 'after'})"]
        return ["T.copy(K[h, t * n, 0], k)", *(gemm + mask if self.mask == "after" else mask + gemm)]

    def maxima(self):
        lines = ["T.copy(peak, old)"]
        if self.maximum == "in place":
            lines += ["T.reduce_max(s, peak, dim=1, clear=False)"]
        else:
            own = "own[i] * c" if self.maximum == "scaled" else "own[i]"
            lines += ["T.reduce_max(s, own, dim=1)", *_each("m", f"peak[i] = T.max(old[i], {own})")]
        shift = {
            "shift": "T.if_then_else(peak[i] == -inf, 0, peak[i])",
            "rescale": "T.if_then_else(peak[i] > -inf, peak[i], 0)",
            "isinf": "T.if_then_else(T.isinf(peak[i]), 0, peak[i])",
        }.get(self.guard, "T.max(old[i], 0)" if self.flaw == "stale maximum" else "peak[i]")
        if self.guard == "carried":
            lines += _each("m", "peak[i] = T.if_then_else(peak[i] == -inf, 0, peak[i])")
        rescale = self.power("old[i]", "shift[i]", "(c / 2)" if self.flaw == "other scale" else "c")
        if self.flaw == "stale maximum":
            rescale = self.power("old[i]", "peak[i]")
        if self.guard == "rescale":
            rescale = f"T.if_then_else(old[i] == -inf, 0, {rescale})"
        return [*lines, *_each("m", f"shift[i] = {shift}", f"rescale[i] = {rescale}")]

    def sums(self):
        """Where the weights have a shift of their own, the trip's sums are scaled afterwards."""
        is_apart = self.maximum == "local" or self.flaw == "stale maximum"
        shift = "own[i]" if self.maximum == "local" else "shift[i]"
        factor = f" * {self.power(shift, 'peak[i]')}" if is_apart else ""
        lines = _each("m, n", f"s[i, j] = {self.power('s[i, j]', shift)}{' ** 2' * (self.flaw == 'squared')}")
        lines += ["T.copy(s, p)", *["T.copy(p, s)"] * self.sums_rounded, "T.reduce_sum(s, part, dim=1)"]
        kept = {"stale sum": "", "decay": " * rescale[i] * 0.5"}.get(self.flaw, " * rescale[i]")
        update = f"total[i] = total[i]{kept} + part[i]{factor}{' + 1' * (self.flaw == 'counted')}"
        lines += ["T.copy(total, earlier)", *_each("m", update), "T.copy(V[h, t * n, 0], v)"]
        if not (is_apart or self.is_normalised):
            return [*lines, *_each("m, D", "out[i, j] *= rescale[i]"), "T.gemm(p, v, out)"]
        new = f"out[i, j] * rescale[i]{' * earlier[i]' * self.is_normalised} + fresh[i, j]{factor}"
        new = f"({new}) / total[i]" if self.is_normalised else new
        return [*lines, "T.gemm(p, v, fresh, clear_accum=True)", *_each("m, D", f"out[i, j] = {new}")]

    def ending(self):
        unit = "" if self.maximum == "scaled" else " * c"
        lines = _each("m", f"total[i] += T.{self.function}(0.5 - peak[i]{unit})") if self.has_sink else []
        logarithm = f"T.{self.function.replace('exp', 'log')}(total[i]) + peak[i]{unit}"
        lines += _each("m", f"Lse[h, bx * m + i] = ({'peak[i]' if self.flaw == 'seen peak' else logarithm}) / 8")
        return [*lines, *_each("m, D", f"Out[h, bx * m + i, j] = out[i, j]{' / total[i]' * (not self.is_normalised)}")]

    def source(self):
        (m, n), heads, dtype = self.block, self.heads, self.dtype
        shapes = {"q": "m, D", "k": "n, D", "v": "n, D", "p": "m, n"}
        body = [f"{name} = T.alloc_shared(({shape}), {dtype!r})" for name, shape in shapes.items()]
        shapes = {"s": "m, n", "out": "m, D", "fresh": "m, D"}
        shapes |= dict.fromkeys(["peak", "old", "own", "shift", "rescale", "part", "total", "earlier"], "m")
        body += [f"{name} = T.alloc_fragment(({shape}), 'float32')" for name, shape in shapes.items()]
        body += ["inf = T.infinity('float32')", "T.copy(Q[h, bx * m, 0], q)", "T.clear(out)", "T.clear(total)"]
        body += [f"T.fill(peak, {'-1e30' if self.guard == 'finite start' else '-inf'})", self.loop()]
        body += [*indented([*self.scores(), *self.maxima(), *self.sums()]), *self.ending()]
        queries, keys = ((heads, self.queries, 32), dtype), ((heads, self.keys, 32), dtype)
        tensors = {"Q": queries, "K": keys, "V": keys, "Lengths": ((heads,), "int32")}
        tensors |= {"Lse": ((heads, self.queries), "float32"), "Out": queries}
        launch = [f"with T.Kernel(T.ceildiv({self.queries}, m), {heads}) as (bx, h):", *indented(body)]
        return source_of({"m": m, "n": n, "N": self.keys, "D": 32, "c": 0.75}, tensors, launch)


def _each(extents, *lines):
    return [f"for {'i, j' if ',' in extents else 'i'} in T.Parallel({extents}):", *indented(lines)]


def scan_source(length=128, block=32, seen="j + t * n <= i + bx * n", hidden=0, dtype="float16", stages=2):
    """A state-space scan within one chunk: a triangle of weights that decay with distance, times `X`."""
    weight = "w[i, j] * T.exp(own[i] - other[j])"
    trip = ["T.copy(W[h, bx * n, t * n], w)", "T.copy(Decay[h, t * n], other)", "T.copy(X[h, t * n, 0], x)"]
    trip += [*_each("n, n", f"w[i, j] = T.if_then_else({seen}, {weight}, {hidden})"), "T.gemm(w, x, out)"]
    body = [f"w, x = T.alloc_shared((n, n), {dtype!r}), T.alloc_shared((n, 32), {dtype!r})"]
    body += ["own, other, out = [T.alloc_fragment(shape, 'float32') for shape in (n, n, (n, 32))]"]
    body += ["T.copy(Decay[h, bx * n], own)", "T.clear(out)", f"for t in T.Pipelined(bx + 1, num_stages={stages}):"]
    body += [*indented(trip), *_each("n, 32", "Out[h, bx * n + i, j] = out[i, j] / 16")]
    rows = (2, length, 32), dtype
    tensors = {"W": ((2, length, length), dtype), "Decay": ((2, length), dtype), "X": rows, "Out": rows}
    launch = [f"with T.Kernel(T.ceildiv({length}, n), 2) as (bx, h):", *indented(body)]
    return source_of({"n": block}, tensors, launch)


def _scan_program(random):
    choose, query, key = random.choice, "i + bx * n", "j + t * n"
    tests = [f"{key} <= {query}", f"{query} > {key}", f"{key} <= {query} + 1", f"{key} <= {query} < {key} + 40"]
    dtype = choose(["float16", "bfloat16"])
    sizes = choose([96, 128, 150, 256]), choose([32, 32, 64])
    return Program(scan_source(*sizes, choose(tests), choose([0, 0, 0, 0.5]), dtype, choose([0, 2])), dtype)


def rescaling_program(random):
    choose = random.choice
    if random.random() > 0.7:
        return _scan_program(random)
    bound, maximum = choose(["all", "causal", "causal", "window", "length"]), choose(MAXIMA)
    # A window hides all of a trip from some rows, which takes a guard. Nothing guards a trip's own maximum.
    maximum = "apart" if maximum == "local" and bound in ("window", "causal") else maximum
    keys, is_normalised = choose([128, 160, 200, 256]), bound != "window" and random.random() > 0.8
    spelling = Spelling(
        maximum=maximum,
        guard=choose(GUARDS if bound == "window" else (*GUARDS, None, None)),
        function=choose(["exp", "exp2"]),
        is_factored=choose([False, True]),
        bound=bound,
        mask=choose(["before", "after"] + ["finite"] * (bound != "window")),
        sums_rounded=choose([False, True]),
        is_normalised=is_normalised,
        has_sink=not is_normalised and random.random() > 0.7,
        flaw=choose([None] * 12 + ["stale sum", "decay", "counted", "squared"]),
        dtype=choose(["float16", "bfloat16"]),
        queries=keys - choose([0, 0, 9]) if bound in ("causal", "window") else choose([32, 50]),
        keys=keys,
        block=choose([(32, 32), (32, 32), (64, 32), (32, 64), (32, 16)]),
        heads=choose([1, 2]),
        stages=choose([0, 1, 2]),
    )
    lengths = [random.randint(1, keys) for _ in range(spelling.heads)]
    source = f"{spelling.source()}\n\ndef prepare(Q, K, V, Lengths, Lse):\n    Lengths[:] = {lengths}\n"
    return Program(source, spelling.dtype, machine=choose([{}, {}, {"l1_bytes": 300_000}]))
