"""What tiles cannot express runs on a data mover's core, and agrees with the reference."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import convert
from tilelang_backends.tenstorrent.calls.row import helper_source
from tilelang_backends.tenstorrent.formats import SMALL_FLOATS
from tilelang_backends.tenstorrent.scalar.printer import float_format

from ..compare import FLOAT32, assert_agrees
from ..transform import test_scalar_code as shared
from . import scalar_kernels
from .scalar_kernels import numbers


def check(func, inputs, tolerance=0, **keywords):
    return assert_agrees(func, tolerance, inputs, range(len(inputs), len(func.params)), **keywords)


@pytest.mark.parametrize("name", shared.BODIES)
def test_each_kind_of_scalar_code(name):
    check(shared.kernel(shared.BODIES[name][0]), [shared.X, shared.INDEX, np.full((8, 8), 99, "f")], FLOAT32)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "int64"])
def test_any_integer_steers(dtype):
    @T.prim_func
    def main(X: T.Tensor((8, 32)), Keys: T.Tensor((4,), dtype), Y: T.Tensor((4, 32))):
        with T.Kernel(4) as b:
            key = Keys[b]
            if key:
                for j in T.Parallel(32):
                    Y[b, j] = X[(key * key + key) % 7, j] + key

    keys = np.array([0, 250, 1, 40000]).astype(dtype)
    check(main, [numbers((8, 32), "float32"), keys, np.zeros((4, 32), "f")], FLOAT32)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
def test_every_op_on_64_bit_values(dtype):
    @T.prim_func
    def main(A: T.Tensor((2, 6, 20), dtype), B: T.Tensor((20, 6), dtype), Y: T.Tensor((6, 7), dtype)):
        with T.Kernel(1):
            a, b, c = T.alloc_shared((6, 20), dtype), T.alloc_shared((20, 6), dtype), T.alloc_fragment((6, 6), dtype)
            peak = T.alloc_fragment((6,), dtype)
            T.copy(B, b)
            T.clear(c)
            for k in T.serial(2):
                T.copy(A[k, :, :], a)
                T.cumsum(a, dim=1, reverse=True)
                T.gemm(a, b, c)
            T.reduce_max(c, peak, dim=0)
            T.copy(c, Y[:, :6])
            T.copy(peak, Y[:, 6])

    check(main, [numbers((2, 6, 20), dtype, -1e6, 1e6), numbers((20, 6), dtype, -1e6, 1e6)], 1e-15)


@pytest.mark.parametrize(
    ("dtype", "depth", "fidelity"), [("int8", 4000, "LoFi"), ("uint8", 96, "HiFi2"), ("int32", 48, "HiFi2")]
)
def test_integer_gemm_is_exact(dtype, depth, fidelity):
    check(*scalar_kernels.integer_gemm(dtype, depth), options={"math_fidelity": fidelity})


def test_a_guarded_division_by_zero_is_not_an_error_and_an_unguarded_one_is():
    def quotients(is_guarded):
        @T.prim_func
        def main(A: T.Tensor((8,), "int32"), Y: T.Tensor((8,), "int32")):
            with T.Kernel(1):
                for i in T.Parallel(8):
                    Y[i] = T.if_then_else(A[i] != 0, 100 // A[i], -1) if is_guarded else 100 // A[i]

        return main

    divisors = np.arange(-3, 5, dtype="int32")
    check(quotients(True), [divisors])
    with pytest.raises(tilelang.SimulationError, match=r"(?s)division by zero.*100 // A"):
        tilelang.compile(quotients(False), [-1], target="tenstorrent")(divisors)


def test_a_scatter_outside_an_on_chip_buffer_stops_the_simulator():
    @T.prim_func
    def main(Order: T.Tensor((8,), "int32"), Y: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            inverse = T.alloc_shared((8,), "int32")
            T.clear(inverse)
            for i in T.Parallel(8):
                inverse[Order[i]] = i
            T.copy(inverse, Y)

    with pytest.raises(tilelang.SimulationError, match=r"(?s)outside inverse.*inverse\[Order"):
        tilelang.compile(main, [-1], target="tenstorrent")(np.arange(8, dtype="int32") * 100)


@pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++ to build the kernels' helper with")
def test_the_kernels_round_to_every_small_float_as_the_reference_does(tmp_path):
    dtypes = ("float16", "bfloat16", *SMALL_FLOATS)
    source = "#include <cstdint>\n" + helper_source("small_floats")
    for dtype in dtypes:
        each = f"for (int i = 0; i < n; ++i) x[i] = {float_format(dtype)}::round(x[i]);"
        source += f'extern "C" void {dtype}(float* x, int n) {{ {each} }}\n'
    build = ["g++", "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "rounding.so"]
    subprocess.run(build, input=source, text=True, check=True)
    library = ctypes.CDLL(tmp_path / "rounding.so")
    # Every tie of every format, and its neighbours.
    patterns = (np.arange(2**20, dtype=np.uint32)[:, None] << 12) + np.array([-1, 0, 1]).astype(np.uint32)
    values = patterns.ravel().view(np.float32)
    for dtype in dtypes:
        found, expected = values.copy(), convert(convert(values, dtype), "float32")
        getattr(library, dtype)(found.ctypes.data_as(ctypes.c_void_p), len(found))
        wrong = (found.view(np.uint32) != expected.view(np.uint32)) & ~(np.isnan(found) & np.isnan(expected))
        assert not wrong.any(), f"{values[wrong][:4]} became {found[wrong][:4]} in {dtype}, not {expected[wrong][:4]}"
