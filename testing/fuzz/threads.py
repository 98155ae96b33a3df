"""Writes random kernels whose threads go their own ways, and meet in shared memory, warp operations and atomics."""

import math

from .programs import Program, indented, source_of

BLOCKS, OWN = 2, 4  # OWN is the length of a thread's buffer


class _Writer:
    """A thread has the variables `s` and `t`, the buffer `own`, and an element of `shared` to write."""

    simple = ("assign", "name", "own", "own", "share", "atomic", "tile_atomic", "warp", "warp", "vote", "block")

    def __init__(self, random):
        self.random, self.choose = random, random.choice
        self.threads = self.choose([(1,), (5,), (32,), (32,), (48,), (64,), (128,), (8, 4), (16, 3), (32, 1)])
        self.count, self.names, self.made = math.prod(self.threads), ["tx", "b", "s", "t"], 0
        self.is_divergent = self.is_in_loop = False

    def name(self):
        self.made += 1
        return f"v{self.made}"

    def leaf(self):
        neighbour = f"(tx + {self.random.randrange(40)}) % count"
        reads = [f"own[{self.random.randrange(OWN)}]", f"own[tx % {OWN}]", f"shared[{neighbour}]", "shared[tx]"]
        reads += ["shared[0]", "X[b, tx]", f"X[b, tx - {self.choose([1, 2, 32])} + b]", "X[0, tx * 2]"]
        return self.choose([*self.names, *self.names, *reads])

    def expr(self, depth=2):
        if depth == 0:
            return self.leaf()
        a, b = self.expr(depth - 1), self.choose([self.expr(0), self.random.randint(1, 9)])
        forms = [f"({a} {operator} {b})" for operator in "++-^"] + [f"({a} * {b} % 251)", f"({a} // 3)"]
        return self.choose([*forms, f"T.max({a}, {b})", f"T.if_then_else({self.test()}, {a}, {b})"])

    def test(self):
        bound = self.random.randrange(self.count + 1)
        return self.choose([f"tx < {bound}", f"tx >= {bound}", "tx == 0", "tx % 3 == 1", f"{self.leaf()} % 2 == 0"])

    def named(self, value):
        self.names.append(self.name())
        return [f"{self.names[-1]} = {value}"]

    def warp(self):
        value, width = self.expr(1), self.choose([32, 32, 8])
        calls = [f"T.warp_reduce_{kind}({value})" for kind in ("sum", "max", "min", "bitor")]
        calls += [f"T.shfl_{way}({value}, {self.choose([1, 4, 16])}, {width})" for way in ("xor", "down", "up")]
        return self.named(self.choose([*calls, f"T.shfl_sync({value}, {self.choose([3, 'tx * 5'])}, {width})"]))

    def vote(self):
        call = self.choose(["any_sync", "all_sync"] + ["syncthreads_count"] * (not self.is_divergent))
        return self.named(f"T.cast(T.{call}({self.test()}), 'int32')")

    def atomic(self):
        place = self.choose(["0", "tx % 4", f"{self.leaf()} % 8"])
        return [
            self.choose([f"T.atomic_add(Sums[{place}], {{}})", f"T.atomic_max(Most[{place}], {{}})"]).format(
                self.expr(1)
            )
        ]

    def tile_atomic(self):
        return [f"T.atomic_add({'Rows[tx, :]' if self.is_divergent else self.choose(['Sums[2]', 'Rows[tx, :]'])}, own)"]

    def block(self):
        if self.is_divergent:
            return ["T.sync_warp()"]
        return self.choose([["T.cumsum(shared)"], ["for i in T.Parallel(count):", "    shared[i] += i - b"]])

    def loop(self, depth):
        outer, counter = (self.is_divergent, self.is_in_loop), self.name()
        trips = self.choose([3, 2, "tx % 3", f"{self.leaf()} % 3"])
        self.is_divergent, self.is_in_loop = True, True  # a jump may part the threads
        if self.random.random() > 0.7:
            head = [f"{counter} = T.alloc_var('int32', init={trips})", f"while {counter} > 0:", f"    {counter} -= 1"]
        else:
            head = [f"for {counter} in T.serial({trips}):"]
        lines = [*head, *self.body(depth - 1, counter)]
        self.is_divergent, self.is_in_loop = outer
        return lines

    def branch(self, depth):
        lines, outer = [f"if {self.test()}:"], self.is_divergent
        self.is_divergent = True
        lines += self.body(depth - 1)
        if self.is_in_loop and self.random.random() > 0.6:
            lines += indented([self.choose(["break", "continue"])])
        elif self.random.random() > 0.5:
            lines += ["else:", *self.body(depth - 1)]
        self.is_divergent = outer
        return lines

    def statement(self, depth):
        kind = self.choose(self.simple + ("loop", "branch", "branch") * depth)
        if kind in ("loop", "branch"):
            return getattr(self, kind)(depth)
        if kind == "name":
            return self.named(self.expr())
        places = {
            "assign": self.choose("st"),
            "own": f"own[{self.choose([0, 3, f'tx % {OWN}'])}]",
            "share": "shared[tx]",
        }
        return [f"{places[kind]} = {self.expr()}"] if kind in places else getattr(self, kind)()

    def body(self, depth, *counters):
        outer, self.names = self.names, [*self.names, *counters]
        lines = [line for _ in range(self.random.randint(1, 2)) for line in self.statement(depth)]
        self.names = outer
        return indented(lines)


def thread_program(random):
    writer = _Writer(random)
    body = [
        f"tx = T.get_thread_binding(0) + T.get_thread_binding(1) * {writer.threads[0]}",
        f"shared, own = T.alloc_shared(count, 'int32'), T.alloc_local({OWN}, 'int32')",
        "s, t = T.alloc_var('int32', init=X[b, tx]), T.alloc_var('int32', init=b)",
        "T.copy(X[1 - b, 0], shared)",
        f"for k in T.serial({OWN}): own[k] = tx + k",
    ]
    body += [line for _ in range(random.randint(2, 4)) for line in writer.statement(2)]
    body += [f"if {writer.test()}: T.thread_return()"] * (random.random() > 0.8)
    body += ["Out[b, tx] = s - t + own[0] + own[3] * 3 + shared[tx]"]
    shapes = {"X": (BLOCKS, writer.count), "Sums": (8,), "Most": (8,), "Rows": (writer.count, OWN)}
    tensors = {name: (shape, "int32") for name, shape in (shapes | {"Out": shapes["X"]}).items()}
    launch = f"with T.Kernel({BLOCKS}, threads={writer.threads}) as b:"
    return Program(source_of({"count": writer.count}, tensors, [launch, *indented(body)]), "exact")
