"""Work that times out, or that Ctrl-C interrupts, really stops."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.autotuner import AutoTuner, set_autotune_inputs
from tilelang.host.deadline import within

from .kernels import matmul

LONG = 2**31 - 1


def endless(kind, forever=True):
    trips = LONG if forever else 3

    @T.prim_func
    def main(x: T.Tensor((2, 32), "int32")):
        with T.Kernel(*((trips, trips) if kind == "grid" else (2,))):
            block = T.get_block_binding(0)
            if kind == "while":
                while x[block, 0] >= (0 if forever else 9):
                    x[block, 1] += 1
            elif kind == "one block":  # the thread that made the call may have nothing left to do
                while x[block, 0] < (block if forever else 0):
                    x[block, 1] += 1
            elif kind == "for":
                for _i in T.serial(trips):
                    for j in T.serial(trips):
                        x[block, 1] = x[block, 1] * 3 + j
            else:
                x[0, 1] = x[0, 1] * 3 + block

    return main


def zeros():
    return np.zeros((2, 32), "int32")


def assert_idle():
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - before < 0.05


@contextmanager
def interrupted(is_ready):
    def press():
        while not is_ready():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=press, daemon=True).start()
        yield
    signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize("kind", ["while", "one block", "for", "grid"])
def test_a_cpu_configuration_that_times_out_stops(kind):
    tuner = AutoTuner(lambda forever: endless(kind, forever), [{"forever": True}, {"forever": False}])
    for forever in True, False:  # so that only running can time out
        tilelang.compile(endless(kind, forever), target="cpu")
    threads = threading.active_count()
    with set_autotune_inputs(zeros()):
        result = tuner.set_compile_args(target="cpu").run(0, 0, timeout=1)
    assert "TimeoutError" in result.trials[0].error and result.config == {"forever": False}
    assert threading.active_count() <= threads
    assert_idle()


@pytest.mark.parametrize("target", ["reference", "wormhole"])
def test_a_simulation_that_times_out_stops(target):
    kernel = tilelang.compile(endless("while"), target=target)
    with pytest.raises(TimeoutError):
        within(0.3, lambda: kernel(zeros()))
    assert_idle()


@pytest.mark.parametrize("target", ["cpu", "wormhole"])
def test_a_compilation_that_times_out_stops_and_spoils_nothing(target, monkeypatch):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    func, threads = matmul(64), threading.active_count()
    for seconds in 0.001, 0.005, 0.02:
        with pytest.raises(TimeoutError):
            within(seconds, lambda: [tilelang.compile(func, -1, target=target) for _ in range(1000)])
    assert threading.active_count() <= threads
    eye = np.eye(64, dtype="float32")
    np.testing.assert_array_equal(tilelang.compile(func, -1, target=target)(eye, eye), eye)


@pytest.mark.parametrize("kind", ["while", "one block", "for"])
def test_ctrl_c_stops_a_cpu_kernel(kind):
    kernel, x = tilelang.compile(endless(kind), target="cpu"), zeros()
    for _ in range(2):
        x[:] = 0
        with interrupted(x.any):
            kernel(x)
        assert_idle()


def test_ctrl_c_stops_a_kernel_whose_earlier_calls_were_brief():
    @T.prim_func
    def main(x: T.Tensor((2,), "int64"), trips: T.int64):
        with T.Kernel(1):
            for i in T.serial(trips):
                x[1] = x[1] * 3 + i

    @T.prim_func
    def steered(x: T.Tensor((2,), "int64")):
        with T.Kernel(1):
            for i in T.serial(x[0]):
                x[1] = x[1] * 3 + i

    by_scalar, by_data = (tilelang.compile(func, target="cpu") for func in (main, steered))
    for run in (lambda x: by_scalar(x, int(x[0]))), by_data:
        for trips in 0, 4, 4, 40_000:  # the last takes several strips
            run(x := np.array([trips, 0]))
            expected = 0
            for i in range(trips):
                expected = (expected * 3 + i) % 2**64
            assert x.view("uint64")[1] == expected
        x = np.array([2**62, 0])
        with interrupted(lambda x=x: x[1] != 0):
            run(x)


def test_ctrl_c_stops_a_sweeps_threads():
    tuner = AutoTuner(lambda: endless("while"), [{}, {}]).set_compile_args(target="wormhole")
    with ThreadPoolExecutor(1) as executor, set_autotune_inputs(zeros()):
        before = set(threading.enumerate())
        with interrupted(lambda: threading.active_count() >= len(before) + 3):
            tuner.run(timeout=None, executor=executor)
        assert executor.submit(abs, -1).result(30) == 1
    for thread in set(threading.enumerate()) - before:  # an executor forgets a thread that it was still starting
        thread.join(30)
    assert_idle()


def test_ctrl_c_stops_work_whose_future_was_never_returned():
    class Interrupted(ThreadPoolExecutor):
        def submit(self, *work):
            self.started = super().submit(*work)
            raise KeyboardInterrupt

    tuner = AutoTuner(lambda: endless("while"), [{}]).set_compile_args(target="wormhole")
    with Interrupted(1) as executor, set_autotune_inputs(zeros()):
        with pytest.raises(KeyboardInterrupt):
            tuner.run(timeout=60, executor=executor)
        assert wait([executor.started], 30).done


def test_a_worker_process_is_free_after_a_timeout():
    tuner = AutoTuner(lambda: endless("while"), [{}]).set_compile_args(target="wormhole")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor, set_autotune_inputs(zeros()):
        with pytest.raises(tilelang.CompileError, match="TimeoutError"):
            tuner.run(timeout=1.5, executor=executor)
        assert executor.submit(threading.active_count).result() == 1
