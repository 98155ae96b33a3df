import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.codegen.cpu.backend import BACKEND
from tilelang.targets.backend import Arguments

from .support import whole_numbers


def test_tiles_larger_than_the_stack():
    @T.prim_func
    def total(out: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            tile, result = T.alloc_fragment((1 << 23,), "int32"), T.alloc_fragment((1,), "int32")
            T.fill(tile, 3)
            T.reduce_sum(tile, result)
            T.copy(result, out)

    assert tilelang.compile(total, 0, target="cpu")().item() == 3 << 23


def test_bfloat16_tiles_and_variables_round():
    @T.prim_func
    def narrow(a: T.Tensor((2,), "float32"), offset: T.bfloat16, out: T.Tensor((2, 2), "float32")):
        with T.Kernel(1):
            tile = T.alloc_fragment((2,), "bfloat16")
            T.copy(a, tile)
            T.copy(tile, out[0, :])
            for i in T.Parallel(2):
                held = T.alloc_var("bfloat16", init=a[i])
                shifted = held + offset
                out[1, i] = shifted

    found = tilelang.compile(narrow, -1, target="cpu")(np.array([257, 259], "float32"), 3.0)
    assert found.tolist() == [[256, 260], [260, 264]]


def test_one_array_as_input_and_output():
    @T.prim_func
    def chain(a: T.Tensor((64,), "int32"), b: T.Tensor((64,), "int32")):
        with T.Kernel(1):
            for i in T.serial(63):
                b[i + 1] = a[i] + 1

    array = np.zeros(64, "int32")
    tilelang.compile(chain, target="cpu")(array, array)
    assert array.tolist() == list(range(64))


@pytest.mark.parametrize("shift", [0, 64, 5])
def test_tensors_that_overlap(shift):
    """The whole tile is read before any of it is written, though fused loops would go row by row."""

    @T.prim_func
    def double(a: T.Tensor((8, 64), "float32"), b: T.Tensor((8, 64), "float32")):
        with T.Kernel(1):
            tile = T.alloc_fragment((8, 64), "float32")
            T.copy(a, tile)
            for i, j in T.Parallel(8, 64):
                b[7 - i, j] = tile[i, j] * 2

    kernel, memory = tilelang.compile(double, target="cpu"), whole_numbers(600)
    a, b = memory[:512].reshape(8, 64), memory[shift : 512 + shift].reshape(8, 64)
    kernel(a, b.copy())
    expected = a[::-1] * 2
    kernel(a, b)
    np.testing.assert_array_equal(b, expected)


def test_a_store_through_one_name_is_seen_through_the_other():
    @T.prim_func
    def chain(a: T.Tensor((64,), "int32"), b: T.Tensor((63,), "uint32")):
        with T.Kernel(1):
            for i in T.serial(63):
                b[i] = a[i] + 1

    array = np.zeros(64, "int32")
    tilelang.compile(chain, target="cpu")(array, array[1:].view("uint32"))
    assert array.tolist() == list(range(64))


@pytest.mark.parametrize("kind", ["numpy", "torch"])
def test_a_repeated_call_is_checked_like_the_first(kind):
    n = T.dynamic("n")

    @T.prim_func
    def scaled(a: T.Tensor((n,), "float32"), factor: T.float32, b: T.Tensor((n,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(n):
                b[i] = a[i] * factor

    wrap = np.asarray if kind == "numpy" else pytest.importorskip("torch").from_numpy
    kernel, a = tilelang.compile(scaled, -1, target="cpu"), np.arange(1, 41, dtype="float32")
    for part, factor in [(a[:20], 2), (a[20:], 2), (a[::2], 2), (a[:21], 2), (a[:20], 0.0), (a[:20], -0.0)]:
        found = kernel(wrap(part), factor)
        assert type(found) is type(wrap(part)) and np.asarray(found).tobytes() == (part * factor).tobytes()
    for wrong, problem in [(a[:20].view("int32"), "dtype"), (a[:20].reshape(4, 5), "shape")]:
        with pytest.raises(ValueError, match=f"parameter a must have {problem}"):
            kernel(wrap(wrong), 2)


def test_saved_code_runs_without_its_ir_or_any_program(monkeypatch):
    @T.prim_func
    def inverse(a: T.Tensor((4,), "int32"), b: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(4):
                b[i] = 12 // a[i]

    monkeypatch.setenv("PATH", "")
    restored = BACKEND.restore(tilelang.compile(inverse, target="cpu")._executable.save(), None)
    a, b = np.arange(1, 5, dtype="int32"), np.zeros(4, "int32")
    restored.run(Arguments({"a": a, "b": b}, {}, frozenset()))
    assert b.tolist() == [12, 6, 4, 3]
    with pytest.raises(tilelang.SimulationError, match=r"(?s)division by zero.*12 // a"):
        restored.run(Arguments({"a": a - 1, "b": b}, {}, frozenset()))


@pytest.mark.parametrize(
    ("place", "is_filled"),
    [
        (lambda b, i, j: (b * 4 + i, j), True),
        (lambda b, i, j: (i * 2 + b, j), True),
        (lambda b, i, j: (b * 5 + i, j), False),
        (lambda b, i, j: (b * 2 + i, j), False),
        (lambda b, i, j: (b * 4 + i, j + 1), False),
        (lambda b, i, j: (j, j), False),
    ],
)
def test_what_a_kernel_leaves_unwritten_is_zero_on_every_call(place, is_filled):
    @T.prim_func
    def ones(out: T.Tensor((7, 8), "int32")):
        with T.Kernel(2) as b:
            for i, j in T.Parallel(4, 8):
                out[place(b, i, j)] = 1

    kernel, expected = tilelang.compile(ones, 0, target="cpu"), tilelang.compile(ones, 0, target="reference")()
    assert bool(kernel._executable.fills) == is_filled == expected.all()
    for _ in range(3):
        np.testing.assert_array_equal(found := kernel(), expected)
        found[...] = 9
        del found
