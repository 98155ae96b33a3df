"""Prints and assertions on TinyTPU."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tinytpu.runtime import launches

A, B = np.random.default_rng(0).integers(-128, 128, (2, 8, 8), np.int8)


def product(inside=lambda *_: None, after=lambda *_: None):
    @T.prim_func
    def matmul(A: T.Tensor((8, 8), "int8"), B: T.Tensor((8, 8), "int8"), C: T.Tensor((8, 8), "int8")):
        with T.Kernel(2) as row:
            a, b = T.alloc_shared((4, 4), "int8"), T.alloc_shared((4, 8), "int8")
            acc = T.alloc_fragment((4, 8), "int32")
            T.clear(acc)
            for k in T.serial(2):
                T.copy(A[row * 4, k * 4], a)
                T.copy(B[k * 4, 0], b)
                T.gemm(a, b, acc)
                inside(k, a, acc)
            after(row, acc)
            for i, j in T.Parallel(4, 8):
                C[row * 4 + i, j] = T.clamp(acc[i, j], -128, 127)

    return matmul


@T.macro
def show_sums(row, acc):
    print("row", row, "starts with", acc[0, 0])
    print(acc)
    T.print(acc, "{each}")


@T.macro
def show_step(k, a, acc):
    print("k =", k, a)


@T.macro
def show_partial_sums(k, a, acc):
    print(acc)


@pytest.mark.parametrize("hooks", [{"after": show_sums, "inside": show_step}, {"inside": show_partial_sums}])
def test_it_prints_what_the_reference_prints_and_the_program_stays(hooks, capsys):
    kernel, quiet = (tilelang.compile(func, [2], target="tinytpu") for func in (product(**hooks), product()))
    expected = tilelang.compile(product(**hooks), [2], target="reference")(A, B)
    text = capsys.readouterr().out
    np.testing.assert_array_equal(kernel(A, B), expected)
    assert capsys.readouterr().out == text and " ".join(map(str, A[7].astype(int) @ B)) in text
    assert kernel.get_kernel_source() == quiet.get_kernel_source()


def test_the_printed_sums_are_the_devices(monkeypatch, capsys):
    monkeypatch.setattr(launches, "run_image", lambda _words, _build, _a, _b, c, _watcher: np.zeros_like(c))
    tilelang.compile(product(after=show_sums), [2], target="tinytpu")(A, B)
    assert "row 1 starts with 0\n" in capsys.readouterr().out


def test_a_dump_shows_the_accumulators_rows(capsys):
    @T.macro
    def dump(row, acc):
        print(_dump_dst_registers=True, label='after "gemm"')

    tilelang.compile(product(after=dump), [2], target="tinytpu")(A, B)
    heading, *lines = capsys.readouterr().out.splitlines()
    rows = sorted([int(number) for number in line.partition("(mm):")[2].split()] for line in lines)
    assert heading == '=== after "gemm" ===' and rows == sorted((A.astype(int) @ B).reshape(-1, 4).tolist())


def test_an_assertion_stops_the_call():
    @T.macro
    def require(row, acc):
        T.device_assert(acc[0, 0] != 0, "a {zero} sum")

    kernel, c = tilelang.compile(product(after=require), target="tinytpu"), np.full((8, 8), 5, np.int8)
    with pytest.raises(tilelang.SimulationError, match=r"(?s)a \{zero\} sum.*T.device_assert\(acc"):
        kernel(A * 0, B, c)
    assert (c == 5).all()
    kernel(A, B, c)
    np.testing.assert_array_equal(c, np.clip(A.astype(int) @ B, -128, 127))
