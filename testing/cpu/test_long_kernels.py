"""The loop nests of a long kernel become functions, which must change no result."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.codegen.cpu.lowering import outline_loops

from .random_programs import program
from .support import TWO_THREADS, assert_as_reference, is_threaded, whole_numbers


def is_outlined(kernel):
    return "@loops" in kernel.get_kernel_source()


@pytest.fixture
def all_are_long(monkeypatch):
    monkeypatch.setattr(outline_loops, "_MOST_LOOPS", 1)


@pytest.mark.parametrize(("steps", "is_long"), [(4, False), (140, True)])
def test_only_a_long_kernel_is_cut_up(steps, is_long):
    @T.prim_func
    def chain(x: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            for step in list(range(steps)):
                for i in T.serial(7):
                    x[i + 1] += x[i] + step

    assert is_outlined(assert_as_reference(chain, whole_numbers(8, "int32"))) == is_long


@pytest.mark.parametrize("seed", range(6))
def test_random_program(all_are_long, seed):
    assert_as_reference(*program(seed))


@pytest.mark.parametrize("most", [1, 2, 3, 4])
def test_a_launch_keeps_its_axes_together(monkeypatch, most):
    monkeypatch.setattr(outline_loops, "_MOST_LOOPS", most)

    @T.prim_func
    def count(x: T.Tensor((8,), "int32")):
        with T.Kernel(2, 3, 2) as (bx, by, bz):
            for i in T.serial(7):
                x[i + 1] += x[i] + bx + 2 * by + 6 * bz

    assert_as_reference(count, whole_numbers(8, "int32"))


@pytest.mark.parametrize("blocks", [1, 2048])
def test_a_failure_in_a_nest_ends_the_call(all_are_long, blocks):
    @T.prim_func
    def shares(x: T.Tensor((blocks, 256), "int32"), sums: T.Tensor((256,), "int32")):
        with T.Kernel(blocks) as b:
            row = T.alloc_fragment((256,), "int32")
            for j in T.Parallel(256):
                row[j] = 6 // x[b, j]
            for j in T.Parallel(256):
                T.atomic_add(sums[j], 12 // (row[255 - j] - 1))

    kernel, x = tilelang.compile(shares, -1, target="cpu", options=TWO_THREADS), np.full((blocks, 256), 2, "int32")
    assert is_outlined(kernel) and is_threaded(kernel) == (blocks > 1)
    for value, line in ((0, "6 // x"), (6, "12 // ")):
        x[blocks // 2, 7] = value
        with pytest.raises(tilelang.SimulationError, match=f"(?s)division by zero.*{line}"):
            kernel(x)
    x[blocks // 2, 7] = 2
    assert set(kernel(x)) == {6 * blocks}


def test_tensors_that_overlap(all_are_long):
    @T.prim_func
    def chain(a: T.Tensor((64,), "int32"), b: T.Tensor((63,), "int32")):
        with T.Kernel(1):
            for i in T.serial(63):
                b[i] = a[i] + 1

    array = np.zeros(64, "int32")
    tilelang.compile(chain, target="cpu")(array, array[1:])
    assert array.tolist() == list(range(64))
