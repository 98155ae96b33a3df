"""A trace is used again only while it is provably current."""

import dataclasses
import enum
import functools
import math
import os
import sys
import time
import types
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.host.purity.fingerprint import fingerprint

torch = pytest.importorskip("torch")

STATE = {"value": 1}


def constant(read):
    @tilelang.jit(target="reference")
    def make():
        out = T.empty(1, "int32")
        with T.Kernel(1):
            out[0] = int(read())
        return out

    return make


def assert_follows(read, change):
    """`read` gives 1, and 2 after `change`."""
    make = constant(read)
    assert [make()[0] for _ in range(3)] == [1, 1, 1]
    change()
    assert make()[0] == 2


def test_a_file(tmp_path):
    path, text = str(tmp_path / "value.npy"), str(tmp_path / "value.txt")

    def write(value):
        np.save(path, value)
        np.savetxt(text, [value], "%d")
        torch.save(value, path + ".pt")

    def opened():
        with open(text) as file:
            return file.read()

    load = np.load
    readers = [lambda: np.load(path), lambda: load(path), lambda: np.loadtxt(text), lambda: torch.load(path + ".pt")]
    for read in [*readers, opened, functools.partial(np.load, path)]:
        write(1)
        assert_follows(read, lambda: write(2))


def test_torchs_modes():
    def imported():
        import torch

        return 2 - torch.is_grad_enabled()

    by_name = "is_grad_enabled"
    for read in (lambda: 2 - torch.is_grad_enabled()), imported, (lambda: 2 - getattr(torch, by_name)()):
        with torch.enable_grad():
            assert_follows(read, lambda: torch.set_grad_enabled(False))
    for read in (lambda: torch.get_default_dtype().itemsize // 4), (lambda: torch.finfo().bits // 32):
        try:
            assert_follows(read, lambda: torch.set_default_dtype(torch.float64))
        finally:
            torch.set_default_dtype(torch.float32)


def test_par_compile_traces_in_the_callers_modes():
    with torch.no_grad():
        [kernel] = constant(torch.is_grad_enabled).par_compile([{}])
    assert kernel()[0] == 0


def test_the_environment(monkeypatch):
    for read in (lambda: os.environ["FACTOR"]), (lambda: os.getenv("FACTOR")):
        monkeypatch.setenv("FACTOR", "1")
        assert_follows(read, lambda: monkeypatch.setenv("FACTOR", "2"))


def test_the_default_targets_cores(monkeypatch):
    from tilelang.carver.arch import driver

    make = constant(lambda: driver.get_num_sms())
    for target in "wormhole", "blackhole":
        monkeypatch.setenv("TILELANG_DEFAULT_TARGET", target)
        assert make()[0] == driver.get_num_sms()


def test_a_clock_a_generator_and_a_counter():
    count, queue = [0], list(range(9))

    def counted():
        count[0] += 1
        return count[0]

    for read in (lambda: time.monotonic_ns() % 2**31), (lambda: np.random.randint(2**31)), counted, lambda: queue.pop():
        make = constant(read)
        assert len({make()[0] for _ in range(3)}) == 3


class Scaled:
    def __int__(self):
        return STATE["value"]


class Shape(NamedTuple):
    rows: int

    @property
    def scaled(self):
        return self.rows * STATE["value"]


class Mode(enum.Enum):
    FAST = 1

    def factor(self):
        return STATE["value"]


class Meta(type):
    @property
    def value(cls):
        return STATE["value"]


class WithMeta(metaclass=Meta):
    pass


class Attributes(dict):
    def __missing__(self, key):
        return STATE[key]


@dataclasses.dataclass(frozen=True)
class Settings:
    value: int = dataclasses.field(default_factory=lambda: STATE["value"])


SCALED, SHAPE, FAST, ATTRIBUTES = Scaled(), Shape(1), Mode.FAST, Attributes()


@pytest.mark.parametrize(
    "read",
    [
        lambda: STATE["value"],
        lambda: SCALED,
        lambda: SHAPE.scaled,
        lambda: FAST.factor(),
        lambda: WithMeta.value,
        lambda: ATTRIBUTES["value"],
        lambda: Settings().value,
        lambda: sys.modules[__name__].STATE["value"],
        lambda table=defaultdict(lambda: STATE["value"]): table.default_factory(),
        lambda: ELEMENTWISE(0),
    ],
)
def test_a_global_however_it_is_reached(read, monkeypatch):
    assert_follows(read, lambda: monkeypatch.setitem(STATE, "value", 2))


ELEMENTWISE = np.frompyfunc(lambda _: STATE["value"], 1, 1)


def test_attributes_and_helpers(monkeypatch):
    class Tagged(int):
        pass

    @functools.cache
    def memoised():
        return {"value": 1}

    def helper():
        return 1

    tagged, module = Tagged(0), types.ModuleType("settings")
    tagged.value, module.value = 1, 1
    monkeypatch.setattr(np, "FACTOR", 1, raising=False)
    assert_follows(lambda: tagged.value, lambda: setattr(tagged, "value", 2))
    assert_follows(lambda: module.value, lambda: setattr(module, "value", 2))
    assert_follows(lambda: np.FACTOR, lambda: setattr(np, "FACTOR", 2))
    assert_follows(lambda: memoised()["value"], lambda: memoised().update(value=2))
    assert_follows(helper, lambda: setattr(helper, "__code__", (lambda: 2).__code__))


def test_an_annotation_that_reads_a_mode():
    @tilelang.jit(target="reference")
    def clear(x):
        x: T.Tensor((1,), torch.get_default_dtype())
        with T.Kernel(1):
            T.clear(x)

    assert clear.compile().params[0].dtype == "float32"
    try:
        torch.set_default_dtype(torch.float64)
        assert clear.compile().params[0].dtype == "float64"
    finally:
        torch.set_default_dtype(torch.float32)


def test_an_ordinary_function_is_traced_once():
    traces, settings, dtype = [], Settings(), T.float32

    @T.macro
    def scaled(value):
        return value * math.sqrt(4) * settings.value * SHAPE.rows * FAST.value

    class Layer:
        @tilelang.jit(target="reference")
        def run(self, x: "torch.Tensor", shape: tuple[int, ...] = (2,), policy=T.GemmWarpPolicy.Square):
            traces.append(shape)
            x: T.Tensor(shape, torch.float32)
            y = T.empty(shape, np.float32)
            with T.Kernel(tilelang.cdiv(int(np.prod(shape)), max(len(shape), 1))) as i:
                y[i] = T.cast(scaled(x[i]), dtype) + np.log2(1)
            return y

    assert [Layer().run(np.ones(2, "float32")).tolist() for _ in range(3)] == [[2, 2]] * 3
    assert len(traces) == 1


def test_the_librarys_kernels_need_no_second_trace():
    from tilelang.ops import operation

    x = np.ones((4, 8), "float32")
    tilelang.ops.softmax(x, target="reference")
    tilelang.ops.matmul(x, x.T, target="reference")
    assert all(fingerprint(key[0]) is not None for key in operation._jitted)
    assert any(function._by_call for function in operation._jitted.values())
