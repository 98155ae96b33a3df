"""Sets the modelled cycles of the scalar path beside a simulator's, for one small kernel of each kind on one core.

usage: python benchmarks/tenstorrent_scalar.py [NAME...]

It needs ttnn and wolfpine's Wormhole, with TT_METAL_SIMULATOR and TT_LAUNCH_LOG set. It saves measured/scalar.json, and
simulates a kernel again only if its code has changed.
"""

import sys

import numpy as np
import results
from stopwatch import logged_cycles

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import numpy_dtype

SIDE = 128
KERNELS = {}


def kernel(source="bfloat16", result="bfloat16"):
    """The body gets a square of numbers from 1 to 100, a shuffle of its row numbers, and a square to write to."""

    def register(body):
        @T.prim_func
        def main(
            X: T.Tensor((SIDE, SIDE), source), Order: T.Tensor((SIDE,), "int32"), Y: T.Tensor((SIDE, SIDE), result)
        ):
            with T.Kernel(1):
                T.macro(body)(X, Order, Y)

        KERNELS[body.__name__] = main

    return register


@kernel()
def fetch_8_offsets(X, Order, Y):
    for k in T.serial(8):
        T.copy(X[Order[k] // 32 * 32, 0], Y[:32, :32])


@kernel()
def read_16x32_from_column_5(X, Order, Y):
    T.copy(X[:16, 5:37], Y[:16, :32])


@kernel()
def gather_16_rows_of_128(X, Order, Y):
    for i, j in T.Parallel(16, SIDE):
        Y[i, j] = X[Order[i], j]


@kernel()
def gather_32_elements(X, Order, Y):
    for j in T.Parallel(32):
        Y[0, j] = X[Order[j], Order[j + 32]]


@kernel()
def read_256_strided(X, Order, Y):
    for i, j in T.Parallel(8, 32):
        Y[i, j] = X[i, i + 2 * j]


@kernel()
def scatter_128_elements(X, Order, Y):
    for j in T.Parallel(SIDE):
        Y[0, Order[j]] = X[0, j]


@kernel()
def gather_512_on_chip(X, Order, Y):
    x = T.alloc_shared((32, 32), "bfloat16")
    T.copy(X[0, 0], x)
    for i, j in T.Parallel(16, 32):
        Y[i, j] = x[i, (i + j) // 2]


@kernel("int32", "int32")
def divide_256_integers(X, Order, Y):
    for i, j in T.Parallel(8, 32):
        Y[i, j] = 1000 // X[i, j]


def in_a_search(X, Y, count, step):
    for j in T.serial(count):
        if X[0, j] == 0:
            break
        Y[0, j] = step(X[0, j])


@kernel("float32", "float32")
def multiply_and_add_32_floats(X, Order, Y):
    T.macro(in_a_search)(X, Y, 32, lambda x: x * 1.7 + 0.3)


@kernel("float32", "float32")
def exp_of_4_floats(X, Order, Y):
    T.macro(in_a_search)(X, Y, 4, lambda x: T.exp(x / 50))


def compile_case(name, execution_backend=None):
    kernel = tilelang.compile(KERNELS[name], [-1], execution_backend, results.target_of("wormhole 1x1", "wolfpine"))
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 100, (SIDE, SIDE)).astype(numpy_dtype(str(kernel.params[0].dtype)))
    return kernel, (x, rng.permutation(SIDE).astype("int32"))


def recomputed(row):
    """A row with today's code and modelled cycles. It needs no device."""
    kernel, inputs = compile_case(row["case"])
    return row | {"code": results.fingerprint(kernel), "modelled": kernel.report(*inputs).cycles}


def measure(name):
    kernel, inputs = compile_case(name, "ttnn")
    saved = results.unchanged("scalar", name, results.fingerprint(kernel))
    return recomputed(saved or {"case": name, "simulated": logged_cycles(lambda: kernel(*inputs))})


def main(names):
    for name in names or KERNELS:
        row = measure(name)
        results.save_case("scalar", row)
        print(f"{name}: {row['modelled']:,} modelled cycles, and {row['simulated']:,} simulated", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
