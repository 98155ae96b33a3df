"""Writes random loops along K of loads, maps, gemms and reductions, in any order and under branches.

Many can merge their trips, or have their loads read ahead. The others differ from those in one small way.
"""

from .programs import Program, indented, source_of


class _Writer:
    """A block has the sums `p` and `q` of m by n, and the row statistics `u` and `v`."""

    def __init__(self, random):
        self.random, self.choose = random, random.choice
        self.dtype = self.choose(["bfloat16", "bfloat16", "float16", "float32"])
        self.tensors, self.before, self.count = {}, [], 0

    def rarely(self, usual, *others):
        return usual if self.random.random() < 0.9 else self.choose(others)

    def buffer(self, *shape, dtype=None):
        self.count += 1
        self.before.append(f"x{self.count} = T.alloc_fragment(({', '.join(shape)},), {dtype or self.dtype!r})")
        return f"x{self.count}"

    def tensor(self, *shape):
        name = f"X{len(self.tensors)}"
        self.tensors[name] = f"({', '.join(shape)},)", self.dtype
        return name

    def factor(self, lines, side, is_turned):
        """A trip's part of a matrix of m or of n by K, perhaps changed by a map."""
        size, corner = ("M", "by * m") if side == "m" else ("N", "bx * n")
        order = -1 if is_turned else 1
        value, batch = self.buffer(*[side, "step"][::order]), self.choose([[], [], ["1"]])
        start = self.rarely("k * step", "0", "(trips - 1 - k) * step", "k * step * 2", "k * step + 32")
        tensor, element = self.tensor(*["2" for _ in batch], *[size, "K"][::order]), ", ".join("ij"[::order])
        each = f"for i, j in T.Parallel({side}, step):"
        if self.random.random() > 0.9:  # the whole panel is loaded before the loop
            panel = self.buffer(*[side, "trips * step"][::order])
            self.before.append(f"T.copy({tensor}[{', '.join([*batch, *[corner, '0'][::order]])}], {panel})")
            lines += [each, f"    {value}[{element}] = {panel}[{', '.join(['i', 'k * step + j'][::order])}]"]
        else:
            lines.append(f"T.copy({tensor}[{', '.join([*batch, *[corner, start][::order]])}], {value})")
        if self.random.random() > 0.5:
            forms = ["{x} * 0.5 + 0.25", "{x} * {along}[k * step + j]", "{x} - {across}[{corner} + i]"]
            forms += ["T.if_then_else(k * step + j < K - 5, {x}, 0.5)", "T.if_then_else(j < K - k * step, {x} + 1, 0)"]
            forms += ["{x} * {groups}[k * step // (step * 2), {corner} + i]"]
            odd = ["T.if_then_else(j < 9, {x}, 0)", "T.if_then_else(k == 1, {x}, 0.5)", "{x} * {along}[j]"]
            odd += ["{x} * T.min(T.abs(u[0]), 1)", "{x} * {groups}[(k + 1) // 2, {corner} + i]"]
            form = self.rarely(self.choose(forms), *odd)
            shapes = {"along": ["K"], "across": [size], "groups": ["trips", size]}
            vectors = {name: self.tensor(*shape) for name, shape in shapes.items() if name in form}
            lines += [
                each,
                f"    {value}[{element}] = {form.format(x=f'{value}[{element}]', corner=corner, **vectors)}",
            ]
        return value

    def trip(self):
        lines, turned = [], self.random.random() > 0.8
        left = self.factor(lines, "m", turned)
        for _ in range(self.choose([1, 1, 2, 2, 3])):
            kind, part = self.choose(["gemm", "gemm", "gemm", "parts", "layers", "sum", "max"]), []
            total, flags = self.choose("pq"), f"transpose_A={turned}"
            if kind in ("sum", "max"):
                row, clear = self.rarely("u" if kind == "sum" else "v", "u"), self.rarely(False, True)
                wide = self.buffer("m", "step", dtype="float32")
                part += [
                    "for i, j in T.Parallel(m, step):",
                    f"    {wide}[i, j] = {left}[{'j, i' if turned else 'i, j'}]",
                ]
                part += [f"T.reduce_{kind}({wide}, {row}, dim=1, clear={clear})"]
            else:
                is_plain = self.random.random() > 0.3
                right, first = self.factor(part, "n", is_plain), left
                if kind == "layers":  # the left factor is itself a product, with a matrix that every trip shares
                    shared, first, flags = self.buffer("m", "m"), self.buffer("m", "step"), "transpose_A=False"
                    hidden = self.buffer("m", "step", dtype="float32")
                    self.choose([self.before, part]).append(f"T.copy({self.tensor('m', 'm')}, {shared})")
                    part += [f"T.gemm({shared}, {left}, {hidden}, transpose_B={turned}, clear_accum=True)"]
                    part += ["for i, j in T.Parallel(m, step):", f"    {first}[i, j] = T.max({hidden}[i, j], 0) / 32"]
                product = f"T.gemm({first}, {right}, {{}}, {flags}, transpose_B={not is_plain}"
                if kind == "parts":
                    term = self.buffer("m", "n", dtype="float32")
                    update = self.choose(["{0} + {1}", "{1} * 0.5 + {0}", "{0} + {1} * T.cast(k // 2 % 2, 'float32')"])
                    update = self.rarely(update, "{0} * 0.5 + {1}", "T.max({0}, {1})", "{1}")
                    part += [product.format(term) + ", clear_accum=True)", "for i, j in T.Parallel(m, n):"]
                    part += [f"    {total}[i, j] = {update.format(f'{total}[i, j]', f'{term}[i, j]')}"]
                else:
                    part += [product.format(total) + ")"]
            if self.random.random() > 0.85:
                part = [f"if {self.choose(['k % 3 != 1', 'bx == 0', 'k > by'])}:", *indented(part)]
            lines += part
        return lines

    def loop(self):
        bounds = self.rarely(self.choose(["trips", "trips", "1, trips"]), "T.min(trips, by + 1)")
        return [f"for k in T.Pipelined({bounds}, num_stages={self.choose('000234')}):", *indented(self.trip())]

    def program(self):
        sizes = {"m": self.choose([32, 32, 64]), "n": 32, "step": self.choose([32, 32, 32, 64, 16])}
        sizes["trips"] = self.choose([1, 2, 3, 4, 4, 5, 6, 48])  # in a long loop, the writer loads too
        whole = {"M": sizes["m"] * self.random.randint(1, 3), "N": 32 * self.random.randint(1, 3)}
        whole["K"] = sizes["step"] * sizes["trips"]
        sizes |= {name: size - self.choose([0, 0, 9]) for name, size in whole.items()}
        loops = [line for _ in range(self.choose([1, 1, 2])) for line in self.loop()]
        body = [f"{name} = T.alloc_fragment((m, n), 'float32')" for name in "pq"]
        body += [f"{name} = T.alloc_fragment((m,), 'float32')" for name in "uv"]
        body += ["T.clear(p)", "T.fill(q, 0.5)", "T.clear(u)", "T.fill(v, -1)", *self.before, *loops]
        result = f"(p[i, j] - q[i, j] + u[i] / 4) / (trips * step / 4) + v[i] / 4 + {self.tensor('N')}[bx * n + j]"
        each = "for i, j in T.Parallel(m, n):"
        body += [each, f"    Out[0, by * m + i, bx * n + j] = {result}"]
        if self.random.random() > 0.5:
            body += [f"if {self.choose(['by % 2 == 0', 'bx >= 0'])}:"]
            body += indented([each, "    Out[1, by * m + i, bx * n + j] = p[i, j] / (trips * step / 4)"])
        self.tensors["Out"] = "(2, M, N)", self.dtype
        launch = ["with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m)) as (bx, by):", *indented(body)]
        return Program(source_of(sizes, self.tensors, launch), "tf32" if self.dtype == "float32" else self.dtype)


def loop_program(random):
    return _Writer(random).program()
