"""Keeps docs/support.md true: it lists every name, and each cell is what the target does with that name."""

import pkgutil
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir import nodes

from ..compare import assert_close
from .probes import PROBES, SHAPE, THREADS

TARGETS = ("reference", "cpu", "tenstorrent", "tinytpu")
RNG = np.random.default_rng(0)
INPUTS = {
    "int8": RNG.integers(-20, 20, SHAPE).astype("int8"),
    "float32": RNG.uniform(0.1, 0.9, SHAPE).astype("float32"),
}


PAGE = (Path(__file__).parents[2] / "docs" / "support.md").read_text()
INTERFACE = {"const", "dynamic", "symbolic", "empty", "StridedTensor", "alloc_global", "annotate_safe_value"}
INTERFACE |= {"ptr", "handle", "make_tensor", "match_buffer"}


def rows(columns, text=PAGE):
    """The names and the other cells of each row that has this many."""
    cells = ([cell.strip() for cell in line.strip("|").split("|")] for line in re.findall(r"^\| `.*", text, re.M))
    return [(re.findall(r"`(.*?)`", first), others) for first, *others in cells if len(others) == columns]


def names_that_are(status, target):
    return [name for names, cells in rows(len(TARGETS)) for name in names if cells[TARGETS.index(target)] == status]


def test_each_name_is_listed_once():
    listed = [name for status in ("supported", "ignored", "refused") for name in names_that_are(status, "tinytpu")]
    assert sorted(listed) == sorted([*T.__all__, *(name for name in vars(T) if re.fullmatch("__[a-z0-9]+", name))])
    assert not names_that_are("refused", "reference")


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("dtype", INPUTS)
def test_supported_names_agree_with_the_reference(target, dtype):
    names = set(names_that_are("supported", target)) - INTERFACE
    probes = [probe for probe in dict.fromkeys(PROBES[name] for name in sorted(names)) if probe.dtype == dtype]
    check_probes(probes, dtype, target)


@pytest.mark.parametrize("target", TARGETS)
def test_refused_names(target):
    for probe in dict.fromkeys(PROBES[name] for name in names_that_are("refused", target)):
        with pytest.raises(tilelang.CompileError, match=r"at .*\.py:\d+"):
            check_probes([probe], probe.dtype, target)


@pytest.mark.parametrize("target", TARGETS)
def test_the_names_that_describe_an_interface(target):
    assert set(names_that_are("supported", target)) >= INTERFACE and T.symbolic is T.dynamic and T.handle is T.ptr

    @tilelang.jit(target=target)
    def twice(x: T.ptr):
        n, step = T.const("n"), T.dynamic("step")
        x = T.match_buffer(x, (2, n), "int8", strides=(step, 1))  # by way of T.make_tensor and T.StridedTensor
        between, y = T.alloc_global((2, n + 1), "int8"), T.empty((2, n + 1), "int32")
        T.annotate_safe_value({x: 7})
        with T.Kernel(1):
            for i, j in T.Parallel(2, n + 1):
                between[i, j] = x[i, j]
        with T.Kernel(1):
            T.copy(between, y)
        return y

    x = INPUTS["int8"][:, :3]
    np.testing.assert_array_equal(twice(x), np.pad(x, [(0, 0), (0, 1)], constant_values=7))


def test_ignored_names_leave_the_program_as_it_was():
    ignored = names_that_are("ignored", "reference")
    assert all(names_that_are("ignored", target) == ignored for target in TARGETS)

    def traced(names):
        @T.prim_func
        def main(x: T.Tensor(SHAPE)):
            with T.Kernel(1):
                tile, total = T.alloc_shared(SHAPE, "float32"), T.alloc_fragment((2, 2), "float32")
                T.copy(x, tile)
                for name in names:
                    getattr(T, name)(1 if name in ("GemmWarpPolicy", "assume") else {tile: 0})
                T.gemm(tile, tile, total, False, True, T.GemmWarpPolicy(bool(names)), True)

        return main

    assert nodes.equal(traced(ignored), traced([]))


def test_the_names_that_every_target_refuses():
    for names, (instead,) in rows(1, PAGE.partition("## On the host")[0]):
        for name in names:
            with pytest.raises(tilelang.CompileError, match=f"hint: {re.escape(instead)}$"):
                getattr(T, name.replace("*", "anything"))


def test_the_host_names_exist():
    for names, _ in rows(1, PAGE.partition("## On the host")[2]):
        assert all(pkgutil.resolve_name(f"tilelang.{name}") for name in names)


def check_probes(probes, dtype, target):
    """Runs probes of one dtype on the target, and compares them with the reference."""
    wide = "int32" if dtype == "int8" else dtype

    def kernel_of(body, count):
        @T.prim_func
        def main(x: T.Tensor(SHAPE, dtype), out: T.Buffer((count * SHAPE[0], SHAPE[1]), T.dtype(wide))):
            with T.Kernel(1, threads=THREADS):
                body(x, out)

        return main

    scalars = [probe.body for probe in probes if probe.is_scalar]
    groups = [scalars[first : first + 8] for first in range(0, len(scalars), 8)]

    @T.macro
    def each_element(functions, x, out):
        for n, function in enumerate(functions):
            for i, j in T.Parallel(*SHAPE):
                out[n * SHAPE[0] + i, j] = function(x[i, j])

    kernels = [kernel_of(probe.body, 1) for probe in probes if not probe.is_scalar]
    for func in [*kernels, *(kernel_of(partial(each_element, group), len(group)) for group in groups)]:
        results = [np.ones(nodes.static_shape(func.params[1]), wide) for _ in range(2)]
        for where, out in zip((target, "reference"), results, strict=True):
            tilelang.compile(func, target=where)(INPUTS[dtype], out)
        for found, expected in zip(*(result.reshape(-1, *SHAPE) for result in results), strict=True):
            assert_close(found, expected, 0 if dtype == "int8" else 1e-3)
