"""Integers that a core keeps in registers wrap as the reference's do."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from ..compare import assert_agrees

SHAPE = (128, 32)
X = np.arange(128 * 32, dtype="int32").reshape(SHAPE)
SEED = 1_987_654_321


def squared(x, rounds):
    for _ in range(rounds):
        x = x * x + (x >> 3)
    return x


VALUES = {
    "a product that just overflows": lambda b, seed, j: (b * 1103515245) >> 3,
    "its sign": lambda b, seed, j: T.if_then_else(b * 1103515245 >= 0, 1, 2),
    "the sign of a product with a lane": lambda b, seed, j: T.if_then_else(j * 100_000_000 >= 0, 1, 2),
    "the sign of a sum with a lane": lambda b, seed, j: T.if_then_else(j + (2**31 - 9) >= 0, 1, 2),
    "a sum of arguments": lambda b, seed, j: (seed + seed) // 7,
    "a small multiple of an argument": lambda b, seed, j: seed * 3 % 1021 + j,
    "a shift of an argument": lambda b, seed, j: (seed << 1) >> 5,
    "a float": lambda b, seed, j: T.cast(T.cast(seed * 2, "float32") / 4096, "int32"),
    "a long chain": lambda b, seed, j: squared(b + 5, 30),
    "a long chain from an argument": lambda b, seed, j: squared(seed, 8) % 1021,
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value(name):
    @T.prim_func
    def main(X: T.Tensor(SHAPE, "int32"), seed: T.int32, Y: T.Tensor(SHAPE, "int32")):
        with T.Kernel(4) as b:
            for i, j in T.Parallel(32, 32):
                Y[b * 32 + i, j] = X[b * 32 + i, j] + VALUES[name](b, seed, j)

    assert_agrees(main, 0, [X, SEED])


OFFSETS = {
    "a hash of a block": lambda b, seed: (b + 2) * 1103515245 % 3,
    "a square": lambda b, seed: (seed + b) * seed % 3,
    "a large divisor": lambda b, seed: (seed + b) // 1103515245 % 3,
    "a cast that changes the sign": lambda b, seed: T.cast(T.cast(-seed - b, "uint32"), "int32") % 3,
    "a narrow cast": lambda b, seed: T.cast(T.cast(b * 50, "int8"), "int32") % 3,
    "a multiple in uint32": lambda b, seed: T.cast(T.cast(seed + b, "uint32") * 6 % 3, "int32"),
    "a choice": lambda b, seed: T.if_then_else(seed * (b + 1) >= 0, 1, 2),
}


@pytest.mark.parametrize("name", OFFSETS)
def test_an_offset(name):
    @T.prim_func
    def main(X: T.Tensor(SHAPE, "int32"), seed: T.int32, Y: T.Tensor(SHAPE, "int32")):
        with T.Kernel(4) as b:
            T.copy(X[OFFSETS[name](b, seed) * 32, 0], Y[b * 32 : b * 32 + 32, :])

    assert_agrees(main, 0, [X, SEED])


def shuffled(step, dtype="int32"):
    @T.prim_func
    def main(X: T.Tensor(SHAPE, "int32"), Y: T.Tensor(SHAPE, "int32")):
        with T.Kernel(1):
            state = T.alloc_var(dtype, init=12345)
            for k in T.serial(4):
                for _ in T.serial(5):
                    state = step(state)
                row = T.cast((state >> 9) % 7 % 4, "int32")
                for i, j in T.Parallel(32, 32):
                    Y[k * 32 + i, j] = X[row * 32 + i, j] + T.cast(state >> 7, "int32")

    return main


STEPS = {
    "congruential": lambda x: x * 1103515245 + 12345,
    "a small factor": lambda x: x * 31 + 7,
    "a large step": lambda x: x + 0x61C88647,
    "xorshift": lambda x: x ^ (x << 13) ^ (x >> 17),
    "a difference of equals": lambda x: x + T.if_then_else((x - x) % 3 == 1, 1, 2),
    "squares": lambda x: x * x + 1,
}


@pytest.mark.parametrize("name", STEPS)
def test_a_variable_that_steers(name):
    assert assert_agrees(shuffled(STEPS[name]), 0, [X]).report().cycles > 0


def test_an_int64_variable():
    assert_agrees(shuffled(STEPS["squares"], "int64"), 0, [X])
    with pytest.raises(tilelang.CompileError, match=r"(?s)overflows int64.*test_wrapping.py"):
        tilelang.compile(shuffled(lambda x: x * T.int64(6364136223846793005), "int64"), target="tenstorrent")


def test_a_deep_expression_in_scalar_code_is_printed_once():
    @T.prim_func
    def main(X: T.Tensor((2, 32), "int32"), Y: T.Tensor((2, 32), "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(2, 32):
                x = X[i, j]
                for _ in list(range(24)):
                    x = (x * 5 + 3) % 1021
                Y[i, j] = X[i, x % 32]

    assert_agrees(main, 0, [X[:2]])
