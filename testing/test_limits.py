"""Each limit refuses at the user's line. One that is slow to reach is lowered first."""

import itertools
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import CompileError, SimulationError, limits
from tilelang.cli.demo_kernels import gemm_relu


def refuses(limit, line):
    error = SimulationError if limit.is_for_a_run else CompileError
    return pytest.raises(error, match=f"(?s){re.escape(limit.counts)}.*\\.py:\\d+\n.*{re.escape(line)}.*={limit.name}=")


def test_the_page_lists_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    listed = dict(re.findall(r"(?m)^\| `(\w+)` \| ([\d,]+) \|", page))
    assert listed == {name: f"{limit.default:,}" for name, limit in limits.ALL.items()}


def test_an_endless_python_loop(monkeypatch):
    monkeypatch.setenv(limits.VARIABLE, "unrolling=1000")
    with refuses(limits.UNROLLING, "itertools.count()"):

        @T.prim_func
        def kernel(A: T.Tensor((4,), "int32")):
            for _ in itertools.count():
                pass


def test_macros_that_multiply(monkeypatch):
    monkeypatch.setenv(limits.VARIABLE, "unrolling=1000")

    @T.macro
    def twice(depth):
        if depth:
            twice(depth - 1)
            twice(depth - 1)

    with refuses(limits.UNROLLING, "twice(depth - 1)"):

        @T.prim_func
        def kernel(A: T.Tensor((4,), "int32")):
            twice(60)


def test_a_macro_that_never_returns():
    @T.macro
    def again():
        again()

    with pytest.raises(CompileError, match=r"(?s)nested too deeply.*again\(\)"):

        @T.prim_func
        def kernel(A: T.Tensor((4,), "int32")):
            again()


def launching(count):
    @T.prim_func
    def kernel(A: T.Tensor((4,), "int32")):
        for step in list(range(count)):
            with T.Kernel(1):
                A[0] = step

    return kernel


@pytest.mark.parametrize(("limit", "most", "line"), [(limits.STATEMENTS, 20, "A[0]"), (limits.LAUNCHES, 10, "Kernel")])
def test_statements_and_launches(monkeypatch, limit, most, line):
    monkeypatch.setenv(limits.VARIABLE, f"{limit.name}={most}")
    launching(10)
    with refuses(limit, line):
        launching(11)


def nested(depth):
    @T.macro
    def branches(A, B, n, left):
        if left == 0:
            T.copy(A, B)
        elif n != left:
            branches(A, B, n, left - 1)

    @T.prim_func
    def kernel(A: T.Tensor((32, 32), "int8"), B: T.Tensor((32, 32), "int8"), n: T.int32):
        with T.Kernel(1):
            branches(A, B, n, depth - 1)

    return kernel


def test_nesting():
    with refuses(limits.NESTING, "n != left"):
        nested(limits.NESTING.default + 1)


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent", "tinytpu"])
def test_the_deepest_nest_runs(target):
    a, b = np.ones((32, 32), np.int8), np.zeros((32, 32), np.int8)
    tilelang.compile(nested(limits.NESTING.default), target=target)(a, b, 0)
    np.testing.assert_array_equal(a, b)


def test_a_series_of_loops_is_not_made_into_a_nest():
    @T.prim_func
    def kernel(A: T.Tensor((22, 32, 32), "float32"), C: T.Tensor((22, 32, 32), "float32")):
        with T.Kernel(1):
            a, b, total = (T.alloc_fragment((32, 32), "float32") for _ in range(3))
            for step in list(range(22)):
                T.clear(total)
                for _ in T.Pipelined(1, num_stages=2):
                    T.copy(A[step, :, :], a)
                    T.copy(A[21 - step, :, :], b)
                    T.gemm(a, b, total)
                T.copy(total, C[step, :, :])

    a = np.random.default_rng(0).integers(-3, 4, (22, 32, 32)).astype("float32")
    np.testing.assert_array_equal(tilelang.compile(kernel, [-1], "sim", "tenstorrent")(a), a @ a[::-1])


def test_a_chain_of_branches_too_long_for_python(tmp_path):
    arms = "".join(f"    elif A[0] == {n}:\n        A[1] = {n}\n" for n in range(400))
    head = "import tilelang.language as T\n@T.prim_func\ndef kernel(A: T.Tensor((2,), 'int32')):\n"
    (tmp_path / "chain.py").write_text(f"{head}    if A[0] < 0:\n        pass\n{arms}")
    with pytest.raises(CompileError, match=r"(?s)nested too deeply.*chain\.py"):
        runpy.run_path(str(tmp_path / "chain.py"))


def test_an_expression_that_doubles(monkeypatch):
    monkeypatch.setenv(limits.VARIABLE, "expression=2000")
    size = T.dynamic("n")
    with refuses(limits.EXPRESSION, "size * size"):
        for _ in range(60):
            size = size * size + size


def allocating(side, blocks=1, allocate=T.alloc_shared):
    @T.prim_func
    def kernel(A: T.Tensor((1,), "float32")):
        with T.Kernel(blocks, blocks):
            huge = allocate((side, side), "float32")
            huge[0, 0] = T.get_thread_binding()
            A[0] = huge[0, 0]

    return kernel


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent", "tinytpu"])
def test_a_huge_buffer(target):
    with refuses(limits.BUFFER_BYTES, "huge ="):
        tilelang.compile(allocating(40_000), target=target)


def test_the_reference():
    with refuses(limits.SIMULATED_BYTES, "T.Kernel"):
        tilelang.compile(allocating(30_000, allocate=T.alloc_local), target="reference")(np.zeros(1, "float32"))
    with refuses(limits.SIMULATED_BLOCKS, "T.Kernel"):
        tilelang.compile(allocating(1, blocks=2**31 - 1), target="reference")(np.zeros(1, "float32"))


@pytest.mark.parametrize(
    ("target", "dtypes", "limit"),
    [
        ("tenstorrent", ("float32", "float32"), limits.SIMULATED_BYTES),
        ("tenstorrent", ("float32", "float32"), limits.SIMULATED_BLOCKS),
        ("tinytpu", ("int8", "int32"), limits.SIMULATED_BYTES),
        ("tinytpu", ("int8", "int32"), limits.SIMULATED_LAUNCHES),
    ],
)
def test_the_simulators(monkeypatch, tmp_path, target, dtypes, limit):
    kernel = tilelang.compile(gemm_relu(8, 8, 8, *dtypes), target=target, execution_backend="sim")
    a, c = np.ones((8, 8), dtypes[0]), np.zeros((8, 8), dtypes[0])
    monkeypatch.setenv(limits.VARIABLE, f"{limit.name}=0")
    with refuses(limit, ""):
        kernel(a, a, c)
    with refuses(limit, ""):
        kernel.export(tmp_path, a, a, c)
    assert not c.any() and not list(tmp_path.iterdir()) and kernel.report().cycles


@pytest.mark.parametrize("setting", ["nesting", "nesting=-1", "nests=4", "nesting=1e3"])
def test_a_wrong_setting(monkeypatch, setting):
    monkeypatch.setenv(limits.VARIABLE, setting)
    with pytest.raises(CompileError, match=f"TILELANG_LIMITS: cannot read '{setting}'"):
        launching(1)
