import itertools
import logging
import time
import zipfile

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import PassConfigKey, TensorSupplyType
from tilelang.carver.arch import driver
from tilelang.profiler import do_bench

from .kernels import int8_matmul, matmul, scale

torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def kernel():
    return tilelang.compile(matmul(), -1, target="cpu")


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a test says so, in milliseconds."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0] / 1000)
    return lambda milliseconds: now.append(now.pop() + milliseconds)


def spoiled(count):
    def reference(a, b):
        result = a @ b
        result.view(-1)[:count] += 5
        return result

    return reference


def test_assert_allclose(kernel):
    profiler = kernel.get_profiler()
    profiler.assert_allclose(torch.matmul, max_mismatched_ratio=0)
    profiler.assert_allclose(spoiled(10))
    with pytest.raises(AssertionError, match=r"c differs from the reference in 11 of 1024 elements.*at \[0, 0\]"):
        profiler.assert_allclose(spoiled(11))
    with pytest.raises(AssertionError, match="shape"):
        profiler.assert_allclose(lambda a, b: (a @ b)[0])
    with pytest.raises(AssertionError, match="1 results, and the reference 0"):
        profiler.assert_allclose(lambda a, b: None)
    profiler.assert_allclose(np.matmul, [np.eye(32, dtype="float32")] * 2)
    profiler.assert_consistent(repeat=2)


def test_a_kernel_that_writes_in_place_is_checked_on_copies():
    profiler = tilelang.compile(scale(), target="reference").get_profiler()
    inputs = [torch.ones(4, 6), 3, torch.zeros(4, 6)]
    profiler.assert_allclose(lambda x, factor, y: x * factor, inputs)
    profiler.assert_allclose(lambda x, factor, y: y.numpy().fill(factor), inputs)
    with pytest.raises(AssertionError, match="y differs"):
        profiler.assert_allclose(lambda x, factor, y: None, inputs)
    assert not inputs[2].any()


def test_an_inconsistent_kernel_is_found(monkeypatch):
    kernel = tilelang.compile(matmul(), -1, target="reference")
    count = itertools.count()
    monkeypatch.setattr(kernel._executable, "run", lambda arguments: arguments.tensors["c"].fill(next(count) // 2))
    with pytest.raises(AssertionError, match="in repeat 2"):
        kernel.get_profiler().assert_consistent()


@pytest.mark.parametrize(
    ("supply", "dtype", "bounds"),
    [
        ("Integer", "float16", (-2, 2)),
        ("Auto", "int8", (-2, 2)),
        ("Auto", "uint8", (0, 2)),
        ("Auto", "bfloat16", (-1, 1)),
        ("Uniform", "float32", (-1, 1)),
        ("Zero", "float32", (0, 0)),
        ("One", "int32", (1, 1)),
    ],
)
def test_made_up_inputs(supply, dtype, bounds):
    profiler = tilelang.compile(matmul(32, 32, dtype, dtype), -1, target="reference").get_profiler(
        TensorSupplyType[supply]
    )
    a = profiler.run_once(lambda a, b: a)
    assert (a.shape, a.dtype) == ((32, 32), getattr(torch, dtype))
    assert (float(a.min()), float(a.max())) == pytest.approx(bounds, abs=0.02)


def test_dynamic_sizes_and_scalars_must_be_given():
    profiler = tilelang.compile(scale((T.dynamic("n"), 6)), -1, target="reference").get_profiler()
    with pytest.raises(ValueError, match="without factor, n"):
        profiler.do_bench()
    seen = set()
    constraints = {"n": 5, "factor": 2}
    profiler.do_bench(lambda x, factor: seen.add((*x.shape, factor)), 0, 0, dynamic_symbolic_constraints=constraints)
    assert seen == {(5, 6, 2)}


def test_the_clock_times_any_callable(clock):
    def bench(**keywords):
        times = itertools.chain([900, 50], itertools.cycle([10, 20, 60]))  # compiling, and warming up
        return do_bench(lambda: clock(next(times)), rep=85, **keywords)

    assert (bench(), bench().origin) == (pytest.approx(30), "measured")
    assert [bench(return_mode=mode) for mode in ("min", "median", "max")] == pytest.approx([10, 20, 60])
    assert bench(quantiles=[0.5, 1]) == pytest.approx([20, 60])
    assert bench(_n_repeat=2) == pytest.approx(15)
    assert bench(early_stop_baseline=40) == pytest.approx(50)
    with pytest.raises(ValueError, match="return_mode"):
        bench(return_mode="best")


def test_the_cpu_is_measured(kernel):
    latency = kernel.get_profiler().do_bench(n_warmup=1, n_repeat=2, backend="cupti")
    assert latency > 0 and latency.origin == "measured"


@pytest.mark.parametrize(
    ("target", "make", "mhz"),
    [("wormhole", matmul, 1000), ("blackhole", matmul, 1350), ({"kind": "tinytpu", "clock_mhz": 50}, int8_matmul, 50)],
)
def test_a_simulated_target_gives_the_predicted_time_and_says_so(target, make, mhz, caplog):
    kernel = tilelang.compile(make(), -1, target=target, execution_backend="sim")
    cycles, profiler = kernel.report().cycles, kernel.get_profiler()
    latency = profiler.do_bench()
    assert (latency, latency.origin, latency.cycles) == (pytest.approx(cycles / mhz / 1000), "model", cycles)
    assert "predicted time" in caplog.text
    twice = profiler.do_bench(lambda a, b: kernel(kernel(a, b), b))
    assert (twice, twice.origin) == (pytest.approx(2 * latency), "model")
    assert profiler.do_bench(lambda a, b: a + b, 0, 0).origin == "measured"


def test_sources_and_libraries(kernel, tmp_path):
    assert tilelang.lower(matmul(), target="reference").kernel_source == matmul().script()
    kernel.export_sources(tmp_path / "new" / "kernel.txt", tmp_path / "host.txt")
    assert (tmp_path / "new" / "kernel.txt").read_text() == kernel.get_kernel_source()
    assert (tmp_path / "host.txt").read_text() == kernel.get_host_source()
    kernel.export(tmp_path / "export")
    kernel.export_library(tmp_path / "kernel.zip")
    with zipfile.ZipFile(tmp_path / "kernel.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert files == {path.name: path.read_bytes() for path in (tmp_path / "export").glob("[!.]*")}
    with pytest.warns(UserWarning, match="not a shared library"):
        kernel.export_library(tmp_path / "kernel.so")


def test_the_ir_is_dumped_on_request(tmp_path):
    configs = {PassConfigKey.TL_ENABLE_DUMP_IR: True, PassConfigKey.TL_DUMP_IR_DIR: str(tmp_path)}
    tilelang.compile(matmul(), target="wormhole", pass_configs=configs)
    [dump] = tmp_path.glob("matmul_*/*_SplitKernels.py")
    assert "cb_push_back" in dump.read_text()


def test_the_log_level(caplog):
    tilelang.set_log_level("info")
    try:
        tilelang.compile(scale(), target="reference")
    finally:
        tilelang.set_log_level(logging.NOTSET)
    tilelang.compile(scale(), target="reference")
    assert caplog.text.count("compiled scale for reference") == 1


def test_the_number_of_cores_is_the_default_targets(monkeypatch):
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "blackhole")
    assert driver.get_num_sms() == 110


def test_the_testing_helpers():
    draws = []
    for _ in range(2):
        tilelang.testing.set_random_seed()
        draws.append(torch.rand(3) + np.random.rand())
    tilelang.testing.torch_assert_close(*draws, rtol=0, atol=0)
    with pytest.raises(AssertionError, match="LHS differs"):
        tilelang.testing.torch_assert_close(draws[0].bfloat16(), draws[1] + 1)
    with pytest.raises(AssertionError, match="LHS has the dtype bfloat16, and RHS float32"):
        tilelang.testing.torch_assert_close(draws[0].bfloat16(), draws[1], check_dtype=True)

    def skips(decorator):
        def test():
            pass

        return decorator(test).pytestmark[0].args[0]

    assert skips(tilelang.testing.requires_cuda_compute_version_ge(9, 0))
    assert skips(tilelang.testing.requires_package("no_such.package"))
    assert not skips(tilelang.testing.requires_package("numpy"))
