"""Prints and assertions on the built-in simulator."""

import re

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir import nodes
from tilelang_backends.tenstorrent.ir.calls.printing import ROW_NAMES
from tilelang_backends.tenstorrent.ir.calls.table import device_call

from ..compare import random_inputs
from . import printing

CORES = "TT_METAL_DPRINT_CORES"
ONE_CORE = {"kind": "wormhole", "grid": [1, 1]}


@pytest.fixture
def output(monkeypatch, capsys):
    monkeypatch.setenv(CORES, "0,0")
    return lambda: capsys.readouterr().out


def without_prefixes(text):
    return re.sub(r"(?m)^0:\d+-\d+:\w+: ", "", text)


def product(inside=lambda *_: None, after=lambda *_: None):
    @T.prim_func
    def matmul(A: T.Tensor((64, 96), "bfloat16"), B: T.Tensor((96, 64), "bfloat16"), C: T.Tensor((64, 64), "bfloat16")):
        with T.Kernel(2) as row:
            a, b = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 64), "bfloat16")
            acc = T.alloc_fragment((32, 64), "float32")
            T.clear(acc)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[row * 32, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, acc)
                inside(k, acc)
            after(row, acc)
            T.copy(acc, C[row * 32, 0])

    return matmul


def whole_numbers(kernel):
    return [np.round(x * 3) for x in random_inputs(kernel)]


@T.macro
def show(_index, acc):
    print(acc)


@T.macro
def dump_the_second(index, _acc):
    if index == 1:
        print(_dump_dst_registers=True)


@pytest.mark.parametrize("dtype", printing.DTYPES)
def test_every_form(dtype, output):
    printing.check_assertion(printing.check_every_form(dtype, "wormhole", "sim", output), dtype)


def test_dumps(output):
    printing.check_dumps("wormhole", "sim", output)
    for dtype in printing.DTYPES:
        printing.check_dump_of(dtype, "wormhole", "sim", output)


def test_the_real_stacks_kernels_make_every_printing_call():
    funcs = [*map(printing.every_form, printing.DTYPES), *map(printing.dump_a_sum, printing.DTYPES)]
    modules = [printing.compile_for(func, "wormhole", "sim")._lowered for func in funcs]
    calls = nodes.find([func.body for mod in modules for func in mod.functions.values()], nodes.Call)
    assert set(ROW_NAMES) <= {row.name for row in map(device_call, calls) if row}


def test_a_sum_is_printed_on_every_trip(output):
    kernel = tilelang.compile(product(inside=show), [2], target=ONE_CORE)
    a, b = whole_numbers(kernel)
    np.testing.assert_array_equal(kernel(a, b), (a.astype("f") @ b.astype("f")).astype(a.dtype))
    rows = [line.split()[1:] for line in without_prefixes(output()).splitlines() if line[0].isdigit()]
    sums = [a[r : r + 32, :k].astype("f") @ b[:k].astype("f") for r in (0, 32) for k in (32, 64, 96)]
    np.testing.assert_array_equal(np.array(rows, "f"), np.concatenate(sums))


@pytest.mark.parametrize(("place", "rows", "depth"), [("inside", [0, 32], 64), ("after", [32], 96)])
def test_a_dump_keeps_its_condition_and_shows_every_slot(output, place, rows, depth):
    kernel = tilelang.compile(product(**{place: dump_the_second}), [2], target=ONE_CORE)
    a, b = whole_numbers(kernel)
    kernel(a, b)
    text = without_prefixes(output())
    assert re.findall(r"DST\[(\d)\] \(matmul", text) == ["0", "1"] * len(rows)
    tiles = printing.numbers_in(text).reshape(-1, 2, 32, 32)
    expected = [a[row : row + 32, :depth].astype("f") @ b[:depth].astype("f") for row in rows]
    np.testing.assert_array_equal(tiles.transpose(0, 2, 1, 3).reshape(-1, 32, 64), expected)


def test_without_the_variable_a_print_costs_nothing_and_changes_nothing(monkeypatch, capsys):
    monkeypatch.delenv(CORES, raising=False)
    loud, quiet = (tilelang.compile(f, [2], target="wormhole") for f in (product(show, dump_the_second), product()))
    inputs = random_inputs(quiet)
    np.testing.assert_array_equal(loud(*inputs), quiet(*inputs))
    assert capsys.readouterr().out == "" and loud.report() == quiet.report()
    assert "DPRINT_PACK(" in loud.get_kernel_source()


@pytest.mark.parametrize(
    ("setting", "cores"),
    [("1,0", ["1-0"]), ("(0,1), (1,0)", ["0-1", "1-0"]), ("(1,0)-(1,1)", ["1-0", "1-1"]), ("all", 4), ("5,5", [])],
)
def test_the_variable_selects_the_cores(monkeypatch, capsys, setting, cores):
    @T.prim_func
    def hello(X: T.Tensor((32, 32), "float32")):
        with T.Kernel(4):
            print("hello", end="")

    kernel, x = tilelang.compile(hello, target={"kind": "wormhole", "grid": [2, 2]}), np.zeros((32, 32), "f")
    monkeypatch.setenv(CORES, setting)
    kernel(x)
    found = sorted(re.findall(r"0:(\d-\d):TR1: hello\n", capsys.readouterr().out))
    assert found == cores or len(found) == cores
    monkeypatch.setenv(CORES, "first")
    with pytest.raises(ValueError, match=f"cannot read {CORES}=first"):
        kernel(x)


def test_pages_are_tiles_and_buffers_are_rows(output):
    @T.prim_func
    def look(X: T.Tensor((2, 32, 64), "float32")):
        with T.Kernel(1):
            x = T.alloc_shared((2, 32, 64), "float32")
            T.copy(X, x)
            print(X, num_pages=3)
            print(x)

    x = np.arange(4096, dtype="f").reshape(2, 32, 64)
    tilelang.compile(look, target="wormhole")(x)
    texts = printing.by_thread(output())
    pages, rows = ([line.split()[1:] for line in texts[t].splitlines() if line[0].isdigit()] for t in ("BR", "TR2"))
    np.testing.assert_array_equal(np.array(pages, "f").reshape(3, 32, 32), [x[0, :, :32], x[0, :, 32:], x[1, :, :32]])
    np.testing.assert_array_equal(np.array(rows, "f"), x.reshape(64, 64))


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"thread": "math"}, "math thread cannot read"),
        ({"thread": "pack", "_dump_dst_registers": True}, "only the math"),
    ],
)
def test_a_thread_prints_only_what_it_can_read(keywords, words):
    @T.macro
    def wrong(_index, acc):
        print(acc[0, 0], **keywords)

    with pytest.raises(tilelang.CompileError, match=rf"(?s){words}.*print\(acc\[0, 0\]"):
        tilelang.compile(product(after=wrong), target="wormhole")


@pytest.mark.parametrize("target", ["reference", "cpu", "wormhole"])
def test_assertions_and_prints_stand_anywhere(target, output):
    @T.prim_func
    def guarded(X: T.Tensor((4, 4), "float32"), count: T.int32):
        assert count > 0, "no count"
        with T.Kernel(1):
            T.device_assert(X[0, 0] < 5, "too great")
            for i, j in T.Parallel(4, 4):
                T.device_assert(X[i, j] >= 0, "negative")
                if i == 1 and j < count:
                    print("at", j, X[i, j])
                X[i, j] += 1

    kernel, x = tilelang.compile(guarded, target=target), np.full((4, 4), 0.5, "f")
    kernel(x, 2)
    assert without_prefixes(output()) == "at 0 0.5\nat 1 0.5\n" and (x == 1.5).all()
    for given, count, words in ((x, 0, "no count"), (x * 9, 1, "too great"), (-x, 1, "negative")):
        with pytest.raises(tilelang.SimulationError, match=rf"(?s)assertion failed: {words}\n.*assert.*{words}"):
            kernel(given, count)
