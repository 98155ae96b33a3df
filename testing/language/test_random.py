import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .helpers import fails

ALL_ONES = 2**32 - 1
# From `kat_vectors` of Random123, for threefry2x32 with 20 rounds: the counter, the key and the result.
KNOWN_ANSWERS = [
    ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
    ((ALL_ONES, ALL_ONES), (ALL_ONES, ALL_ONES), (0x1CB996FC, 0xBB002BE7)),
    ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
]


def words(seed, sequence, place):
    """Threefry in NumPy."""
    x, y = (np.atleast_1d(part).astype("uint32") for part in np.broadcast_arrays(place, sequence))
    keys = [np.uint32(seed & ALL_ONES), np.uint32(seed >> 32 & ALL_ONES)]
    keys.append(keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    x, y = x + keys[0], y + keys[1]
    for step in range(20):
        turn = np.uint32([13, 15, 26, 6, 17, 29, 16, 24][step % 8])
        x = x + y
        y = (y << turn | y >> np.uint32(32 - turn)) ^ x
        if step % 4 == 3:
            group = step // 4 + 1
            x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + np.uint32(group)
    return x, y


def uniform(word):
    return ((word >> 8) + 1).astype("float32") / 2**24


def test_known_answers(where):
    @T.prim_func
    def main(seed: T.Tensor(1, "int64"), sequence: T.int32, offset: T.int32, out: T.Tensor(32, "uint32")):
        with T.Kernel(threads=1):
            T.rng_init(seed[0], T.uint32(sequence), T.uint32(offset))
            for i in T.Parallel(32):
                out[i] = T.rng_rand()

    kernel = tilelang.compile(main, -1, **where)
    for (place, sequence), key, result in KNOWN_ANSWERS:
        seed = int(np.array(key, "uint32").view("int64")[0])
        assert tuple(np.concatenate(words(seed, sequence, place))) == result
        found = kernel(np.array([seed]), *np.uint32([sequence, place]).view("int32"))
        assert found[0] == result[0]
        np.testing.assert_array_equal(found, words(seed, sequence, place + np.arange(32))[0])


def dropout(rows, columns, block, threads=128, dtype="float32"):
    @T.prim_func
    def main(x: T.Tensor((rows, columns), dtype), seed: T.int32, y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(T.ceildiv(columns, block[1]), T.ceildiv(rows, block[0]), threads=threads) as (bx, by):
            T.rng_init(seed)
            for i, j in T.Parallel(*block):
                row, column = by * block[0] + i, bx * block[1] + j
                y[row, column] = x[row, column] * 2 if T.rng_rand_float() > 0.5 else 0

    return main


def kept(shape, block, threads, seed):
    row, column = np.indices(shape)
    number = row % block[0] * block[1] + column % block[1]
    sequence = (row // block[0] * -(-shape[1] // block[1]) + column // block[1]) * threads + number % threads
    return uniform(words(seed, sequence, number // threads)[0]) > 0.5


@pytest.mark.parametrize(("block", "threads"), [((32, 64), 128), ((8, 32), 96)])
def test_dropout(where, block, threads):
    x = np.random.default_rng(0).uniform(1, 2, (70, 100)).astype("float32")
    kernel = tilelang.compile(dropout(*x.shape, block, threads), -1, **where)
    for seed in (7, -3):
        np.testing.assert_array_equal(kernel(x, seed), np.where(mask := kept(x.shape, block, threads, seed), x * 2, 0))
        assert 0.47 < mask.mean() < 0.53
    if where == {"target": "tenstorrent"}:
        assert "Scalar path" not in str(kernel.report())
        unmerged = tilelang.compile(dropout(*x.shape, block, threads), -1, options={"resize_blocks": False}, **where)
        np.testing.assert_array_equal(unmerged(x, 7), kernel(x, 7))


def test_draws_follow_one_another_through_loops_and_branches(where):
    @T.prim_func
    def main(seeds: T.Tensor(1, "int64"), out: T.Tensor((6, 32), "uint32")):
        with T.Kernel(threads=32):
            thread = T.get_thread_binding()
            T.rng_init(seeds[0], thread + 100, 5)
            for k in T.serial(2):
                if thread % 2 == k:
                    out[k, thread] = T.rng_rand()
            for i, j in T.Parallel(4, 32):
                out[2 + i, j] = T.rng_rand()

    seed, (row, thread) = 2**40 + 9, np.indices((6, 32))
    expected = np.where((row > 1) | (thread % 2 == row), words(seed, thread + 100, row + 5)[0], 0)
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(np.array([seed])), expected)


def test_draws_steer_and_scatter(where):
    @T.prim_func
    def main(x: T.Tensor((8, 32), "int32"), out: T.Tensor((2, 32), "int32")):
        with T.Kernel(threads=1):
            T.rng_init(5, 6)
            T.copy(x[T.rng_rand() % 8, :], out[0, :])
            for j in T.Parallel(32):
                out[1, j] = x[0, T.rng_rand() % 31]

    x, drawn = np.arange(256, dtype="int32").reshape(8, 32), words(5, 6, np.arange(33))[0]
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), [x[drawn[0] % 8], drawn[1:] % 31])


def test_a_while_loop_counts_its_draws(where):
    @T.prim_func
    def main(out: T.Tensor((3, 32), "float32")):
        with T.Kernel(threads=32):
            T.rng_init(1)
            trip = T.alloc_var("int32")
            while trip < 3:
                for j in T.Parallel(32):
                    out[trip, j] = T.rng_rand_float()
                trip += 1

    place, thread = np.indices((3, 32))
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(), uniform(words(1, thread, place)[0]))


def test_rejection_sampling(where):
    @T.prim_func
    def main(out: T.Tensor(8, "float32")):
        with T.Kernel():
            for j in T.Parallel(8):
                T.rng_init(1, j)
                value = T.alloc_var("float32", init=1)
                while value > 0.3:
                    value = T.rng_rand_float()
                out[j] = value

    kernel, drawn = tilelang.compile(main, -1, **where), uniform(words(1, *np.indices((8, 40)))[0])
    np.testing.assert_array_equal(kernel(), drawn[range(8), (drawn <= 0.3).argmax(1)])
    assert where != {"target": "tenstorrent"} or "Scalar path" in str(kernel.report())


@pytest.mark.parametrize(("bit", "dist"), [(32, "normal"), (64, "uniform")])
def test_a_stream_for_each_element(where, bit, dist):
    @T.prim_func
    def main(out: T.Tensor((2, 32), f"float{bit}")):
        with T.Kernel(2) as b:
            for j in T.Parallel(32):
                T.rng_init(3, b * 32 + j)
                out[b, j] = T.rng_rand_float(bit, dist)

    first, second = (words(3, np.arange(64).reshape(2, 32), place)[0].astype("int64") for place in range(2))
    if dist == "uniform":
        expected = ((first << 21 | second >> 11) + 1) / 2**53
    else:
        expected = np.sqrt(-2 * np.log(uniform(first))) * np.cos(2 * np.pi * uniform(second))
    found = tilelang.compile(main, -1, **where)()
    np.testing.assert_allclose(found, expected, rtol=0, atol=0 if dist == "uniform" else 1e-5)


def test_misuse():
    @fails("needs a stream")
    def _(a, out):
        out[0] = T.rng_rand()  # here

    @fails("the stream of `T.rng_init` ended with the branch")
    def _(a, out):
        T.rng_init(0)
        if a[0] > 0:
            T.rng_init(1)
        out[0] = T.rng_rand()  # here

    @fails("`seed` must be an integer")
    def _(a, out):
        T.rng_init(0.5)  # here

    @fails("cannot be part of the condition of a `while`")
    def _(a, out):
        T.rng_init(0)
        while T.rng_rand_float() < 0.5:  # here
            out[0] = 1

    @fails("each must draw equally often")
    def _(a, out):
        T.rng_init(0)
        for i in T.Parallel(8):  # here
            for _ in T.serial(i):
                out[i] = T.rng_rand()
