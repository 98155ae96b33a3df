"""What tiles cannot express runs on a data mover's core, and agrees with the reference."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import convert
from tilelang.ir.scalar_ops import SCALAR_OPS
from tilelang_backends.tenstorrent.backend import BACKEND
from tilelang_backends.tenstorrent.emit.subroutines import float_format
from tilelang_backends.tenstorrent.ir.calls.row import helper_source
from tilelang_backends.tenstorrent.ir.formats import SMALL_FLOATS

from .. import kernels
from ..compare import FLOAT32, assert_agrees
from ..transform import test_scalar_code as shared
from . import scalar_kernels, sweep
from .scalar_kernels import numbers


def check(func, inputs, tolerance=0, **keywords):
    return assert_agrees(func, tolerance, inputs, range(len(inputs), len(func.params)), **keywords)


@pytest.mark.parametrize("name", shared.BODIES)
def test_each_kind_of_scalar_code(name):
    check(shared.kernel(shared.BODIES[name][0]), [shared.X, shared.INDEX, np.full((8, 8), 99, "f")], FLOAT32)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "uint32", "int64"])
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


def scalar_lines(func, *inputs):
    return tilelang.compile(func, [-1], target="tenstorrent").report(*inputs).tables["Scalar path"]


def test_ordinary_kernels_never_take_the_scalar_path():
    for func in (
        kernels.gemm(70, 90, 50),
        kernels.gemm(64, 64, 64, dtype="int8", accum="int32"),
        kernels.elementwise((40, 44), lambda a, b, r, c: T.exp(a) * b + (r - c) // 3),
        kernels.softmax(40, 44),
        kernels.rms_norm(40, 44, rows=1),
        kernels.flash_attention(1, 2, 70, 32, causal=True),
    ):
        assert scalar_lines(func) == []


def test_the_report_gives_each_line_its_reason_and_cost_and_rows_cost_less_than_elements():
    @T.prim_func
    def main(X: T.Tensor((64, 64)), Rows: T.Tensor((32,), "int32"), Y: T.Tensor((3, 2, 32, 32))):
        with T.Kernel(2) as b:
            for i, j in T.Parallel(32, 32):
                Y[0, b, i, j] = X[Rows[i], j] * 2  # rows
                Y[1, b, i, j] = X[i, Rows[j]] * 2  # elements
                Y[2, b, i, j] = X[i, j] * 2

    rows, elements = scalar_lines(main)
    assert rows["line"].endswith("# rows") and elements["line"].endswith("# elements")
    assert rows["why"] == "a gather from X" and rows["calls"] == 2 and 0 < 2 * rows["cycles"] < elements["cycles"]
    assert tilelang.compile(main, [-1], target="tenstorrent").report().cycles > elements["cycles"]


def test_the_cost_follows_the_data_that_steers():
    @T.prim_func
    def main(Counts: T.Tensor((2,), "int32"), X: T.Tensor((32, 32)), Y: T.Tensor((32, 32))):
        with T.Kernel(1):
            for _ in T.serial(Counts[0]):
                T.copy(X, Y)
            for k in T.serial(Counts[1]):
                Y[0, 0] += k

    kernel, x = tilelang.compile(main, [-1], target="tenstorrent"), numbers((32, 32), "float32")
    with pytest.raises(ValueError, match="needs its inputs"):
        kernel.report()
    few, many = (kernel.report(np.array(counts, "int32"), x) for counts in ([2, 10], [7, 1000]))
    assert [report.counts["noc_async_write_page"] for report in (few, many)] == [2, 7]
    assert many.tables["Scalar path"][-1]["cycles"] > 20 * few.tables["Scalar path"][-1]["cycles"]


def test_atomic_updates_take_turns_in_any_order_of_the_cores(monkeypatch):
    monkeypatch.setenv("TILELANG_SCHEDULE_SEED", "5")
    kernel = check(*scalar_kernels.histogram())
    report = kernel.report()
    assert report.counts["acquire_lock"] == 4 and report.cycles > 4 * report.tables["Scalar path"][0]["cycles"]


def test_num_stages_does_not_multiply_the_scalar_paths_own_buffers():
    @T.prim_func
    def main(X: T.Tensor((64, 32), "float32"), Y: T.Tensor((64, 1024), "float32")):
        with T.Kernel(1):
            narrow, wide = T.alloc_shared((32, 32), "float32"), T.alloc_fragment((32, 1024), "float32")
            for k in T.Pipelined(2, num_stages=8):
                T.copy(X[k * 32, 0], narrow)
                for i, j in T.Parallel(32, 1024):
                    wide[i, j] = narrow[i, j * 7 % 32] + 1
                T.copy(wide, Y[k * 32, 0])

    check(main, [numbers((64, 32), "float32", -1, 1)])


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_a_gathered_value_lies_so_that_its_tiles_are_full(dim):
    """With the 4 down the rows, each value would take a megabyte."""
    shape = (256, 4, 32)
    kept = shape[:dim] + shape[dim + 1 :]

    @T.prim_func
    def main(X: T.Tensor((256, 128), "float32"), W: T.Tensor((4, 32), "float32"), Y: T.Tensor(kept, "float32")):
        with T.Kernel(1):
            x, terms = T.alloc_fragment((256, 128), "float32"), T.alloc_fragment(shape, "float32")
            total = T.alloc_fragment(kept, "float32")
            T.copy(X, x)
            for i, q, h in T.Parallel(*shape):
                terms[i, q, h] = T.max(x[i, q * 32 + h], 0) * W[q, h]
            T.reduce_sum(terms, total, dim=dim)
            T.copy(total, Y)

    check(main, [numbers((256, 128), "float32", -1, 1), numbers((4, 32), "float32", -1, 1)], FLOAT32)


def test_scalar_code_prints_and_asserts(monkeypatch, capsys):
    @T.prim_func
    def main(X: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(4):
                T.device_assert(X[i] < 100, "too large")
                if X[i] == 2:
                    T.print(X[i] * 21)

    monkeypatch.setenv("TT_METAL_DPRINT_CORES", "0,0")
    kernel = tilelang.compile(main, target="tenstorrent")
    kernel(np.arange(4, dtype="int32"))
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("0:0-0:BR: ") and line.endswith("42")
    with pytest.raises(tilelang.SimulationError, match="too large"):
        kernel(np.arange(4, dtype="int32") * 50)


def test_subroutines_are_part_of_the_printed_and_the_saved_module():
    func, inputs = scalar_kernels.embedding()
    kernel = tilelang.compile(func, [-1], target="tenstorrent")
    assert "def launch_0_subroutine_0(" in kernel._lowered.script()
    restored = BACKEND.restore(kernel._executable.save(), "sim")
    arguments = kernel._rehearsal(tuple(inputs))
    restored.run(arguments)
    np.testing.assert_array_equal(arguments.tensors["Y"], kernel(*inputs))


@pytest.fixture
def build(tmp_path):
    """Builds one of the kernels' helpers for this machine, with C functions that apply an expression to arrays."""
    if not shutil.which("g++"):
        pytest.skip("there is no g++ to build the kernels' helpers with")

    def library(helper, functions):
        source = "#include <cstdint>\n#include <type_traits>\n" + helper_source(helper)
        for name, (kind, expression) in functions.items():
            each = f"for (int i = 0; i < n; ++i) x[i] = {expression};"
            source += f'extern "C" void apply_{name}({kind}* x, const {kind}* y, int n) {{ {each} }}\n'
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-x", "c++", "-", "-o", tmp_path / "helper.so"]
        subprocess.run(command, input=source, text=True, check=True)

        def apply(name, x, y):
            result, function = x.copy(), getattr(ctypes.CDLL(tmp_path / "helper.so"), f"apply_{name}")
            function(*(array.ctypes.data_as(ctypes.c_void_p) for array in (result, y)), len(x))
            return result

        return apply

    return library


def test_the_kernels_round_to_every_small_float_as_the_reference_does(build):
    dtypes = ("float16", "bfloat16", *SMALL_FLOATS)
    apply = build("small_floats", {dtype: ("float", f"{float_format(dtype)}::round(x[i])") for dtype in dtypes})
    # Every tie of every format, and its neighbours.
    patterns = (np.arange(2**20, dtype=np.uint32)[:, None] << 12) + np.array([-1, 0, 1]).astype(np.uint32)
    values = patterns.ravel().view(np.float32)
    for dtype in dtypes:
        found, expected = apply(dtype, values, values), convert(convert(values, dtype), "float32")
        wrong = (found.view(np.uint32) != expected.view(np.uint32)) & ~(np.isnan(found) & np.isnan(expected))
        assert not wrong.any(), f"{values[wrong][:4]} became {found[wrong][:4]} in {dtype}, not {expected[wrong][:4]}"


@pytest.mark.parametrize(("kind", "dtype"), [("float", "float32"), ("double", "float64")])
def test_the_kernels_have_every_function_of_the_language(build, kind, dtype):
    calls = {name: f"series::{name}({', '.join(['x[i]', 'y[i]'][: op.arity])})" for name, op in SCALAR_OPS.items()}
    apply = build("scalar_functions", {name: (kind, call) for name, call in calls.items()})
    operands = {arity: sweep.arguments(arity, 8 * sweep.TILE, dtype) for arity in (1, 2)}
    for name, op in SCALAR_OPS.items():
        given = operands[op.arity]
        with np.errstate(all="ignore"):
            expected = op.meaning(*(x.astype(np.float64) for x in given)).astype(dtype)
        # A power magnifies the last bit of its logarithm, and there is nothing wider than a double to take that in.
        bound = 4096 if dtype == "float64" and name in ("pow", "exp10") else sweep.bound(name, dtype)
        assert sweep.errors(apply(name, given[0], given[-1]), expected).max() <= bound, name


def test_a_grid_of_two_axes_round_nothing_but_scalar_code():
    @T.prim_func
    def main(Y: T.Tensor((2, 3), "int32")):
        with T.Kernel(2, 3) as (bx, by):
            while Y[bx, by] < bx + by:
                Y[bx, by] += 1

    assert tilelang.compile(main, -1, target="tenstorrent")().tolist() == [[0, 1, 2], [1, 2, 3]]
