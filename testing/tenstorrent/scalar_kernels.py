"""A small kernel for each mechanism of the scalar path. Each function gives the kernel and its inputs."""

import numpy as np

import tilelang.language as T
from tilelang.ir.numbers import numpy_dtype


def numbers(shape, dtype, low=-4, high=4, seed=0):
    return np.random.default_rng(seed).uniform(low, high, shape).astype(numpy_dtype(dtype))


def steered():
    """Offsets, a trip count, `continue` and `break` from a tensor, and a `while` on a computed float."""

    @T.prim_func
    def main(X: T.Tensor((128, 32)), Plan: T.Tensor((2, 5), "int32"), Y: T.Tensor((64, 32))):
        with T.Kernel(2) as b:
            x, total = T.alloc_shared((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
            peak, rounds = T.alloc_fragment((32,), "float32"), T.alloc_var("int32")
            T.clear(total)
            for k in T.Pipelined(Plan[b, 0], num_stages=2):
                if Plan[b, k + 1] == -1:
                    continue
                if Plan[b, k + 1] == -2:
                    break
                T.copy(X[Plan[b, k + 1] * 32, 0], x)
                for i, j in T.Parallel(32, 32):
                    total[i, j] += x[i, j]
            T.reduce_max(total, peak)
            while peak[0] > 3:
                T.copy(X[rounds * 32, 0], x)
                for i in T.Parallel(32):
                    peak[i] /= 2
                for i, j in T.Parallel(32, 32):
                    total[i, j] -= x[i, j]
                rounds += 1
            T.copy(total, Y[b * 32, 0])

    return main, [numbers((128, 32), "float32"), np.array([[3, 2, -1, 0, 1], [4, 3, -2, 1, 1]], "int32")]


def hashed_offsets():
    """A C++ compiler may fold the sign and the remainder of a product, unless that is made to wrap."""

    @T.prim_func
    def main(X: T.Tensor((96, 32), "int32"), seed: T.int32, Y: T.Tensor((128, 32), "int32")):
        with T.Kernel(1):
            state = T.alloc_var("int32", init=seed)
            for k in T.serial(4):
                state = state * state + 12345
                for i, j in T.Parallel(32, 32):
                    sign = T.if_then_else(state * 6 >= 0, 1, 2)
                    Y[k * 32 + i, j] = X[state * 6 % 3 * 32 + i, j] + (state >> 7) + sign

    return main, [numbers((96, 32), "int32"), 1_987_654_321]


def shifted_parts(dtype):
    """Four blocks copy parts that start anywhere, and reach outside the tensor, into one tile of `Y`."""

    @T.prim_func
    def main(X: T.Tensor((40, 50), dtype), Starts: T.Tensor((4, 2), "int32"), Y: T.Tensor((23, 37), dtype)):
        with T.Kernel(4) as b:
            T.annotate_safe_value({X: 1})
            x = T.alloc_shared((5, 35), dtype)
            T.copy(X[Starts[b, 0], Starts[b, 1]], x)
            T.copy(x, Y[b * 5 + 1, b])

    starts = np.array([[13, 0], [-2, 16], [37, 21], [30, -3]], "int32")
    return main, [numbers((40, 50), dtype, 0, 100), starts, numbers((23, 37), dtype, seed=1)]


def embedding(dtype="bfloat16", index="int64"):
    @T.prim_func
    def main(Table: T.Tensor((50, 48), dtype), Rows: T.Tensor((6,), index), Y: T.Tensor((6, 48), dtype)):
        with T.Kernel(1):
            for i, j in T.Parallel(6, 48):
                Y[i, j] = Table[Rows[i], j]

    return main, [numbers((50, 48), dtype), np.array([49, 0, 7, 50, 18, -1], index)]


def scatter_and_strides():
    @T.prim_func
    def main(X: T.Tensor((4, 70), "bfloat16"), Order: T.Tensor((8,), "int32"), Y: T.Tensor((4, 40), "bfloat16")):
        with T.Kernel(2) as b:
            for i, j in T.Parallel(2, 8):
                Y[b * 2 + i, Order[j]] = X[b * 2 + i, 9 * j]

    order = np.array([39, 3, 4, 17, 40, 0, 32, 31], "int32")
    return main, [numbers((4, 70), "bfloat16"), order, numbers((4, 40), "bfloat16", seed=1)]


def histogram():
    @T.prim_func
    def main(Bins: T.Tensor((4, 6), "int32"), Counts: T.Tensor((5,), "int32")):
        with T.Kernel(4) as b:
            for i in T.Parallel(6):
                T.atomic_add(Counts[Bins[b, i]], i + 1)

    return main, [numbers((4, 6), "int32", 0, 5), np.arange(5, dtype="int32")]


def integer_steps(dtype):
    @T.prim_func
    def main(A: T.Tensor((8,), dtype), B: T.Tensor((8,), dtype), Y: T.Tensor((6, 8), dtype)):
        with T.Kernel(1):
            for i in T.serial(8):
                if B[i] == 0:
                    break
                a, b = A[i], B[i]
                for n, result in enumerate((a // b, a % b, T.truncdiv(a, b), a << b, a >> b, a * a // b + a)):
                    Y[n, i] = result

    limits = np.iinfo(dtype)
    a = np.array([limits.min, limits.max, limits.max - 3, 100, 7, 0, limits.min + 5, 41], dtype)
    return main, [a, np.array([-1, 3, 70, -7, 31, 5, 2, 8]).astype(dtype)]


def unpacked_nibbles():
    @T.prim_func
    def main(Packed: T.Tensor((4, 8), "uint8"), Y: T.Tensor((4, 16), "float16")):
        with T.Kernel(1):
            packed = T.alloc_shared((4, 8), "uint8")
            T.copy(Packed, packed)
            for i, j in T.Parallel(4, 16):
                Y[i, j] = (((packed[i, j // 2] >> (j % 2 * 4).astype("uint8")) & 15).astype("float16") - 8) * 0.25

    return main, [numbers((4, 8), "uint8", 0, 256)]


EDGES = [0, -0.0, 2**-10, 1.5 * 2**-10, 3 * 2**-10, 2**-17, 0.3, -17, 19, 448, 464, 465, -61440, 65520, np.inf, 1e-40]


def float_steps():
    """In order, so that all of it is scalar code: each format's rounding, and the C library's functions."""

    @T.prim_func
    def main(X: T.Tensor((16,)), Y: T.Tensor((6, 16))):
        with T.Kernel(1):
            i = T.alloc_var("int32")
            while i < 16 and X[i] == X[i]:
                for n, dtype in enumerate(("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16")):
                    Y[n, i] = X[i].astype(dtype)
                Y[4, i] = T.reinterpret(X[i].astype("float16"), "uint16") + X[i].astype("int8")
                if i % 4 == 2:
                    Y[5, i] = T.floor(T.sqrt(X[i]) + T.exp(X[i] / 64)) + T.max(X[i].astype("float64") / 3, 1.0)
                i += 1

    return main, [np.array(EDGES, "float32"), np.zeros((6, 16), "float32")]


def to_float8(dtype):
    @T.prim_func
    def main(X: T.Tensor((2, 16)), Old: T.Tensor((2, 16), dtype), Y: T.Tensor((2, 16), dtype)):
        with T.Kernel(1):
            for i, j in T.Parallel(2, 16):
                Y[i, j] = X[i, j] + Old[i, j].astype("float32") * i

    return main, [np.array([EDGES, numbers(16, "float32")], "float32"), numbers((2, 16), dtype)]


def integer_gemm(dtype="int8", depth=96):
    @T.prim_func
    def main(A: T.Tensor((32, depth), dtype), B: T.Tensor((32, depth), dtype), C: T.Tensor((32, 32), "int32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, 48), dtype), T.alloc_shared((32, 48), dtype)
            c = T.alloc_fragment((32, 32), "int32")
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(depth, 48), num_stages=2):
                T.copy(A[0, k * 48], a)
                T.copy(B[0, k * 48], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C)

    # Terms of very different sizes are what a float sum would lose.
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    factors = rng.integers(limits.min, limits.max, (2, 32, depth), endpoint=True) >> rng.choice(
        [0, 0, 5], (2, 32, depth)
    )
    factors[:, 0], factors[:, 1] = limits.min, limits.max
    return main, list(factors.astype(dtype))
