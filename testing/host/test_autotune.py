import multiprocessing
import re
import runpy
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rich

import tilelang
import tilelang.language as T
from tilelang.autotuner import AutoTuner, set_autotune_inputs
from tilelang.profiler import timing

from .kernels import int8_matmul, matmul

QUICK = {"warmup": 0, "rep": 0}
LAYOUTS = [{"layout": "standard", "mapping": "baseline"}, {"options": "--tpu-layout packed"}]


def product(a, b):
    return np.asarray(a, "float32") @ np.asarray(b, "float32")


@pytest.fixture
def measured(monkeypatch):
    """Kernels still run, and the clock says that a block of 16 is the fastest. Gives the blocks that were timed."""
    blocks = []

    def samples(call, budget, count):
        call()
        block = next((size for size in (8, 16, 32) if f"({size}, {size})" in first_tile(call.func)), None)
        blocks.append(block)
        return [timing.Latency({8: 3, 16: 1, 32: 2, None: 9}[block])]

    def first_tile(program):
        lines = program.prim_func.script().splitlines() if isinstance(program, tilelang.JITKernel) else []
        return next((line for line in lines if "shared" in line), "")

    monkeypatch.setattr(timing, "_samples", samples)
    return blocks


def tuned(configs, target="reference", **settings):
    return tilelang.autotune(configs=configs, **settings)(tilelang.jit(matmul, out_idx=-1, target=target))


def test_the_fastest_is_chosen_and_failures_are_recorded(measured, capsys):
    configs = [{"block": 8}, {"block": 16, "fault": 1}, {"block": "wide"}, {"block": 16}, {"block": 32}]
    function = tuned(configs, "cpu", ref_prog=product)
    kernel = function(32)
    assert (kernel.config, kernel.latency, kernel.ref_latency) == ({"block": 16}, 1, 9)
    assert [trial.latency for trial in kernel.trials] == [3, None, None, 1, 2]
    assert "c differs from the reference" in kernel.trials[1].error and "type str" in kernel.trials[2].error
    a = np.eye(32, dtype="float32")
    np.testing.assert_array_equal(kernel(a, a), a)
    assert "Tuning matmul" in (progress := capsys.readouterr().err) and "5/5" in progress
    rich.print(function.results[0])
    assert "AssertionError" in capsys.readouterr().out


def test_a_sweep_is_remembered_for_each_argument_list(measured):
    function = tuned(lambda size, **_: [{"block": size // 2}, {"block": size}], do_not_specialize=["fault"])
    assert function(32) is function(size=32) is function.compile(32)
    function(32, fault=1)
    assert len(function.results) == 1
    assert function(16).config == {"block": 16} and len(function.results) == 2


def test_giving_the_tuned_parameters_skips_the_sweep(measured):
    function = tuned([{"block": 8}, {"block": 16}])
    assert function(32, 32).config is None and function(32, block=32).config is None
    assert not measured


def test_early_stop_gives_up_on_a_slow_configuration(measured):
    tuned([{"block": 16}, {"block": 8}, {"block": 32}], early_stop=True)(32)
    assert measured == [16, 16, 8, 32, 32]


def test_an_eager_function_is_tuned_on_copies_of_its_inputs():
    @tilelang.autotune(configs=[{"step": 4}, {"step": 8}], **QUICK)
    @tilelang.jit(target="reference")
    def increment(x, step):
        n = T.const("n")
        x: T.Tensor((n,), T.float32)
        with T.Kernel(T.ceildiv(n, step)) as part:
            for i in T.Parallel(step):
                x[part * step + i] += 1

    x = np.zeros(16, "float32")
    increment(x), increment(x), increment(x[:8])
    assert x.tolist() == [3] * 8 + [2] * 8 and len(increment.results) == 2
    assert increment.compile(n=4).config in ({"step": 4}, {"step": 8})


def test_inputs_and_checks_of_the_users_own():
    seen, a = [], np.eye(32, dtype="float32")

    def check(ours, theirs):
        seen.append(float(ours[0].sum()))
        np.testing.assert_array_equal(ours[0], theirs[0])

    settings = {"ref_prog": product, "manual_check_prog": check, **QUICK}
    with set_autotune_inputs(a, a):
        assert tuned([{"fault": 1}, {"fault": 0}], **settings)().config == {"fault": 0}
    tuned([{"fault": 0}], supply_prog=lambda params: [np.ones(p.shape, p.dtype) / 4 for p in params], **settings)()
    assert seen == [32 + 1024, 32, 2048]
    assert tuned([{"fault": 1}], skip_check=True, **settings)().config == {"fault": 1}


def test_a_configuration_that_never_ends_times_out():
    def spin(forever):
        @T.prim_func
        def main(x: T.Tensor((1,), "int32")):
            with T.Kernel(1):
                while x[0] * 0 < forever:
                    x[0] = 1

        return main

    threads = threading.active_count()
    tuner = AutoTuner.from_kernel(spin, [{"forever": 1}]).set_compile_args(target="reference")
    with pytest.raises(tilelang.CompileError, match="TimeoutError"):
        tuner.run(timeout=0.2)
    assert threading.active_count() <= threads


@pytest.mark.parametrize(
    ("configs", "error", "message"),
    [
        ([], ValueError, "no configurations"),
        ([{"blok": 8}], ValueError, "did you mean 'block'"),
        ([8], TypeError, "a dict of keywords"),
        ([{"dtype": "real"}, {"options": "--fast"}], tilelang.CompileError, "(?s)none of the 2.*real.*--fast"),
    ],
)
def test_refusals(configs, error, message):
    with pytest.raises(error, match=message):
        tuned(configs)()


def test_block_sizes_and_options_are_ranked_by_the_timing_model():
    configs = [{"block": block, "math_fidelity": fidelity} for block in (32, 64) for fidelity in ("LoFi", "HiFi3")]
    kernel = tuned(
        [*configs, {"block": 1024, "resize_blocks": False}],
        "wormhole",
        ref_prog=product,
        supply_type=tilelang.TensorSupplyType.One,
    )(64)
    cycles = [
        tilelang.compile(
            matmul(64, each["block"]), -1, target="wormhole", options={"math_fidelity": each["math_fidelity"]}
        )
        .report()
        .cycles
        for each in configs
    ]
    assert [trial.latency.cycles for trial in kernel.trials[:4]] == cycles and len(set(cycles)) > 1
    assert kernel.config == configs[cycles.index(min(cycles))] and kernel.report().cycles == min(cycles)
    assert kernel.latency.origin == "model" and "L1" in kernel.trials[4].error


def sweep_with(executor):
    """Local functions, which no executor has to carry. One target is predicted, and one measured."""
    tuner = AutoTuner.from_kernel(lambda fault=0: int8_matmul(fault=fault), [*LAYOUTS, {"fault": 1}])
    tuner.set_compile_args(out_idx=-1, target="tinytpu").set_profile_args(ref_prog=lambda a, b: product(a, b))
    result = tuner.run(executor=executor)
    baseline, packed, wrong = result.trials
    assert result.config == LAYOUTS[1] and "differs from the reference" in wrong.error
    assert result.kernel.report().cycles == packed.latency.cycles < baseline.latency.cycles
    kernel = tuned([{"fault": 1}, {"fault": 0}], "cpu", ref_prog=product, executor=executor, **QUICK)()
    assert (kernel.config, kernel.latency.origin) == ({"fault": 0}, "measured")


def test_on_threads():
    with ThreadPoolExecutor(2) as executor:
        sweep_with(executor)


def test_on_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        sweep_with(executor)


def test_on_a_dask_cluster(tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.LocalCluster(n_workers=1, threads_per_worker=2, local_directory=str(tmp_path), **loopback)
    with cluster, distributed.Client(cluster) as client:
        sweep_with(client.get_executor())
        with pytest.raises(TypeError, match="get_executor"):
            tuned([{}], executor=client)


def test_the_manuals_example_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text()
    (tmp_path / "example.py").write_text(re.search(r"```python\n(import tilelang.*?)```", page, re.DOTALL)[1])
    kernel = runpy.run_path(str(tmp_path / "example.py"))["kernel"]
    assert [trial.latency.origin for trial in kernel.trials] == ["model"] * 4
