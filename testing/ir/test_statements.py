"""What loops, branches, variables and element accesses mean."""

import numpy as np
import pytest
from tvm import tirx

import tilelang
import tilelang.language as T
from tilelang import SimulationError
from tilelang.ir import interpreter, nodes, ops

Ints = T.Tensor((8,), "int32")
ONE_TO_EIGHT = np.arange(1, 9, dtype="int32")


def test_elements_outside_a_tensor(build):
    @T.prim_func
    def neighbours(a: T.Tensor((3, 4), "int32"), out: T.Tensor((3, 4), "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(5, 6):
                out[i, j] = a[i, j - 1] + a[i + 1, j + 1]

    a = np.arange(1, 13, dtype="int32").reshape(3, 4)
    padded = np.pad(a, 1)
    np.testing.assert_array_equal(build(neighbours)(a), padded[1:-1, :-2] + padded[2:, 2:])


def test_lanes_take_their_own_ways_through_loops(build):
    @T.prim_func
    def walk(a: Ints, out: Ints):
        with T.Kernel(1):
            for i in T.Parallel(8):
                x, steps = T.alloc_var("int32", init=a[i]), T.alloc_var("int32")
                while x != 1:
                    x = T.if_then_else(x % 2 == 0, x // 2, 3 * x + 1)
                    steps += 1
                for k in T.serial(a[i]):
                    if k == 1:
                        continue
                    if k == 5:
                        break
                    steps += 100 * k
                if i == 2:
                    continue
                out[i] = steps

    out = np.full(8, -1, "int32")
    build(walk, None)(ONE_TO_EIGHT, out)
    assert out.tolist() == [0, 1, -1, 502, 905, 908, 916, 903]


def test_variables_start_at_zero_once_for_each_block_and_lanes_copy_them(build):
    @T.prim_func
    def count(out: T.Tensor((2, 4), "int32")):
        with T.Kernel(2) as b:
            start = T.alloc_var("int32")
            for _ in T.serial(3):
                passes = T.alloc_var("int32")
                passes += 1
                start += passes
            for i in T.Parallel(4):
                start += i
                out[b, i] = start

    assert build(count)().tolist() == [[6, 7, 8, 9]] * 2


def test_a_name_and_a_loop_extent_are_snapshots(build):
    @T.prim_func
    def snapshots(a: Ints, out: Ints):
        with T.Kernel(1):
            T.clear(out)
            count = a[2]
            a[2] = 0
            for k in T.serial(count):
                out[k] = count
            for k in T.serial(a[1]):
                a[1] = 8
                out[4 + k] = 1

    assert build(snapshots)(ONE_TO_EIGHT.copy()).tolist() == [3, 3, 3, 0, 1, 1, 0, 0]


def test_iterations_that_meet_in_memory_each_happen_once(build):
    @T.prim_func
    def histogram(a: Ints, out: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            T.clear(out)
            for i in T.Parallel(8):
                out[a[i] % 3] += 1
            for i, j in T.Parallel(2, 8):
                out[3] += a[j] * (i + 1)

    assert build(histogram)(ONE_TO_EIGHT).tolist() == [2, 3, 3, 108]


def test_more_lanes_than_run_at_once(monkeypatch):
    @T.prim_func
    def grid(out: T.Tensor((7, 5), "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(7, 5):
                out[i, j] = i * 5 + j

    monkeypatch.setattr(interpreter, "_MAX_LANES", 6)
    assert tilelang.compile(grid, 0, target="reference")().ravel().tolist() == list(range(35))


def test_launches_run_in_order(build):
    @T.prim_func
    def twice(a: Ints, out: Ints):
        with T.Kernel(8) as b:
            a[b] = a[b] * 2
        with T.Kernel(2, 4) as (x, y):
            out[x * 4 + y] = a[7 - x * 4 - y]

    assert build(twice)(ONE_TO_EIGHT.copy()).tolist() == [16, 14, 12, 10, 8, 6, 4, 2]


def test_bool_tensors(build):
    @T.prim_func
    def both(a: T.Tensor((4,), "bool"), flag: T.bool, out: T.Tensor((4,), "bool")):
        with T.Kernel(1):
            tile = T.alloc_fragment((4,), "bool")
            T.copy(a, tile)
            for i in T.Parallel(4):
                out[i] = (flag and not tile[i]) or a[i + 3]

    assert build(both)(np.array([True, False, True, True]), True).tolist() == [True, True, False, False]


@T.prim_func
def lookup(a: Ints, at: Ints, out: Ints):
    with T.Kernel(1):
        table = T.alloc_shared((8,), "int32")
        T.copy(a, table)
        for i in T.Parallel(8):
            assert at[i] != 77, "unlucky"
            if at[i] < 1000:
                out[i] = T.if_then_else(at[i] >= 0, 840 // table[at[i]], -1)
            else:
                out[i] = at[i] < 2000 and table[at[i] - 1000] > 1


def test_lanes_that_are_switched_off_cannot_fail(build):
    at = np.array([0, -5, 7, 1000, 1001, 5000, -(2**31), 2**31 - 1], "int32")
    assert build(lookup)(ONE_TO_EIGHT, at).tolist() == [840, -1, 105, 0, 1, 0, -1, 0]


@pytest.mark.parametrize(
    ("at", "message", "line"),
    [
        (8, r"outside the on-chip buffer table of shape \(8,\)", "840 // table"),
        (1008, "outside the on-chip buffer table", r"at\[i\] < 2000"),
        (0, "integer division by zero", "840 // table"),
        (77, "assertion failed: unlucky", "assert at"),
    ],
)
def test_run_time_errors_show_the_line(build, at, message, line):
    with pytest.raises(SimulationError, match=rf"{message}.*\n  at .*test_statements.py:\d+\n.*{line}"):
        build(lookup)(ONE_TO_EIGHT - 1, np.array([1] * 7 + [at], "int32"))


def test_overruns_in_a_tile_op_and_in_a_while_condition(build):
    @T.prim_func
    def search(start: T.int32, wanted: T.int32, out: Ints):
        with T.Kernel(1):
            tile, at = T.alloc_shared((8,), "int32"), T.alloc_var("int32")
            T.clear(tile)
            T.fill(tile[start : start + 4], 1)
            while tile[at] != wanted:
                at += 1
            T.fill(out, at)

    kernel = build(search)
    assert kernel(3, 1).tolist() == [3] * 8
    for arguments, line in [((5, 1), "T.fill"), ((-1, 1), "T.fill"), ((3, 2), "while tile")]:
        with pytest.raises(SimulationError, match=rf"(?s)outside the on-chip buffer tile.*{line}"):
            kernel(*arguments)


def test_uninitialised_memory_is_nan_in_every_block():
    @T.prim_func
    def leak(out: T.Tensor((2, 4), "float32")):
        with T.Kernel(2) as b:
            tile = T.alloc_fragment((4,), "float32")
            T.copy(tile, out[b, :])
            T.clear(tile)

    assert np.isnan(tilelang.compile(leak, 0, target="reference")()).all()


def test_softmax(build):
    rows, columns = T.dynamic("rows"), 100

    @T.prim_func
    def softmax(x: T.Tensor((rows, columns), "float32"), y: T.Tensor((rows, columns), "float32")):
        with T.Kernel(T.ceildiv(rows, 16)) as b:
            tile, row = T.alloc_fragment((16, columns), "float32"), T.alloc_fragment((16,), "float32")
            T.copy(x[b * 16, 0], tile)
            T.reduce_max(tile, row)
            for i, j in T.Parallel(16, columns):
                tile[i, j] = T.exp(tile[i, j] - row[i])
            T.reduce_sum(tile, row)
            for i, j in T.Parallel(16, columns):
                y[b * 16 + i, j] = tile[i, j] / row[i]

    x = np.random.default_rng(0).normal(size=(37, columns)).astype("float32")
    np.testing.assert_allclose(build(softmax)(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_the_interpreter_runs_any_op_in_the_table():
    uses = {"tile": ops.Use.UPDATE, "by": ops.Use.SCALAR}
    roll = ops.Op("tl.test_roll", uses, check=lambda **_: None, meaning=lambda tile, by: np.roll(tile, by))
    a, held = nodes.buffer("a", (8,), "int32"), nodes.buffer("held", (8,), "int32", "any.scope")
    body = [
        tirx.AllocBuffer(held),
        ops.COPY.make(None, src=nodes.whole(a), dst=nodes.whole(held)),
        roll.make(None, tile=nodes.region(held, [2], [4]), by=1),
        ops.COPY.make(None, src=nodes.whole(held), dst=nodes.whole(a)),
    ]
    array = ONE_TO_EIGHT.copy()
    try:
        interpreter.interpret(tirx.PrimFunc([a], nodes.seq(body)), {"a": array}, {})
    finally:
        del ops.OPS[roll.name]
    assert array.tolist() == [1, 2, 6, 3, 4, 5, 7, 8]
