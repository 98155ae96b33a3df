"""Kernels that print, and what they must print, both on the built-in simulator and on the real stack."""

import re

import ml_dtypes
import numpy as np
import pytest

import tilelang
import tilelang.language as T

TEXT = 'a "b" {c} {} %d %s \\n */ ??/ é→\nnext'
DTYPES = ("bfloat16", "float32", "int32", "uint32")


def every_form(dtype):
    @T.prim_func
    def show(X: T.Tensor((2, 3), dtype), Y: T.Tensor((2, 3), dtype), scale: T.float32, limit: T.int32):
        with T.Kernel(1) as b:
            x = T.alloc_shared((2, 3), dtype)
            T.copy(X, x)
            print("block", b + limit, scale, limit == 1, 3.5, TEXT)
            print("x is", x)
            print(x, thread="unpack")
            print("first", x[0, 0], "of", limit)
            T.print(x[0, :], "row")
            print(X, num_pages=2)
            T.device_assert(limit < 5, TEXT)
            T.copy(x, Y)

    return show


def dump_after_each_step():
    @T.prim_func
    def steps(X: T.Tensor((32, 32), "bfloat16"), Y: T.Tensor((32, 32), "bfloat16")):
        with T.Kernel(1):
            x, acc = T.alloc_shared((32, 32), "bfloat16"), T.alloc_fragment((32, 32), "float32")
            T.copy(X, x)
            T.gemm(x, x, acc, clear_accum=True)
            print(_dump_dst_registers=True, label="product")
            for i, j in T.Parallel(32, 32):
                acc[i, j] = T.sqrt(acc[i, j])
            print(_dump_dst_registers=True, label=TEXT)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = acc[i, j] * 3

    return steps


def dump_a_sum(dtype):
    @T.prim_func
    def twice(X: T.Tensor((2, 3), dtype), Y: T.Tensor((2, 3), dtype)):
        with T.Kernel(1):
            y = T.alloc_fragment((2, 3), dtype)
            for i, j in T.Parallel(2, 3):
                y[i, j] = X[i, j] + X[i, j]
            print(_dump_dst_registers=True)
            T.copy(y, Y)

    return twice


def small(dtype):
    return np.array([[1, 20, 3], [4, 5, 60]]).astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def by_thread(output):
    """What each thread of core (0, 0) printed."""
    texts = {}
    for thread, line in re.findall(r"^0:0-0:(\w+): ?(.*)$", output, re.MULTILINE):
        texts[thread] = texts.get(thread, "") + line + "\n"
    return texts


def compile_for(func, arch, execution_backend):
    """Only the bfloat16 sum has a 16-bit DST."""
    is_narrow = func.attrs["global_symbol"] == "twice" and str(func.params[0].dtype) == "bfloat16"
    target, options = {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}, {"fp32_dest_acc_en": not is_narrow}
    return tilelang.compile(func, [1], execution_backend, target, options=options)


def check_every_form(dtype, arch, execution_backend, read_output):
    kernel, x = compile_for(every_form(dtype), arch, execution_backend), small(dtype)
    np.testing.assert_array_equal(kernel(x, 0.5, 1), x)
    texts = by_thread(read_output())
    queue = (
        r"cb_id \d+: \{ size: \d+, limit: \d+, page_size: (128|256), num_pages: \d, rd_ptr: \d+, wr_ptr: \d+, .*\}\n"
    )
    tile = re.escape(f"x: {dtype}[2, 3]\n") + queue + "0: 1 20 3\n1: 4 5 60\n"
    start = "msg='row' BlockIdx=(0, 0, 0), ThreadIdx=(0, 0, 0): buffer=x"
    elements = "".join(f"{start}, index={n}, dtype={dtype}, value={value}\n" for n, value in enumerate([1, 20, 3]))
    assert texts["TR1"] == f"block 1 0.5 true 3.5 {TEXT}\n"
    assert re.fullmatch(tile, texts["TR0"])
    assert re.fullmatch(f"x is\n{tile}first 1 of 1\n{re.escape(elements)}", texts["TR2"])
    assert texts["BR"] == f"X: {dtype}[2, 3]\n0: 1 20 3 4 5 60\n"
    return kernel


def check_assertion(kernel, dtype):
    with pytest.raises(tilelang.SimulationError, match=rf"assertion failed: {re.escape(TEXT)}\n.*\n +T.device_assert"):
        kernel(small(dtype), 0.5, 7)


def check_dumps(arch, execution_backend, read_output):
    x = np.diag(np.arange(32) % 8 + 1).astype(ml_dtypes.bfloat16)
    y = compile_for(dump_after_each_step(), arch, execution_backend)(x)
    np.testing.assert_allclose(y.astype("f"), x.astype("f") * 3, rtol=0.01)
    _, product, root = re.split(f"=== (?:product|{re.escape(TEXT)}) ===\n", by_thread(read_output())["TR1"])
    for text, maker, expected in ((product, "matmul", x.astype("f") ** 2), (root, "sqrt", x.astype("f"))):
        assert re.match(rf"DST\[0\] \(\S*{maker}.*, printing.py:\d+\):\n", text)
        np.testing.assert_allclose(numbers_in(text), expected, rtol=0.01)


def check_dump_of(dtype, arch, execution_backend, read_output):
    x = small(dtype)
    np.testing.assert_array_equal(compile_for(dump_a_sum(dtype), arch, execution_backend)(x), x + x)
    np.testing.assert_array_equal(numbers_in(by_thread(read_output())["TR1"])[:2, :3], (x + x).astype("f"))


def numbers_in(text):
    """The numbered rows of a text."""
    return np.array([row.split() for row in re.findall(r"(?m)^\d+: (.*)$", text)], np.float32)
