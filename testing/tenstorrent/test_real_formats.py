"""Narrow dtypes and block floats on the real stack."""

import runpy

import numpy as np
import pytest

import tilelang
from tilelang_backends.tenstorrent.ir.formats import Format

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_close, random_inputs
from . import test_formats
from .resident import download, upload
from .simulated import timed_call

pytestmark = pytest.mark.real_stack


@pytest.fixture
def where(arch):
    return {"target": {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}, "execution_backend": "ttnn"}


# Each kernel takes seconds here, so these are a sample.
SAMPLE = {
    "float16_decoded": (test_formats.test_float16_is_decoded_exactly, False),
    "float16_rounded": (test_formats.test_float16_results_are_rounded_to_even, {}),
    "int8_moved": (test_formats.test_bytes_are_read_every_way_and_written_back, "int8"),
    "nibbles": (test_formats.test_fields_of_bytes, "uint8"),
    "e5m2_rounded": (test_formats.test_float8_results_are_rounded_to_even, "float8_e5m2"),
    "e5m2_payloads": (test_formats.test_a_float8_nan_keeps_its_payload, {}),
    "bfloat4_moved": (test_formats.test_block_floats_are_any_operand, "moves", Format.BFLOAT4),
}


@pytest.mark.parametrize("name", SAMPLE)
def test_as_on_the_built_in_simulator(where, name):
    test, *arguments = SAMPLE[name]
    test(where, *arguments)


TIMED = {
    "float16_gemm": (lambda: kernels.gemm(96, 64, 64, (96, 64, 32), "float16"), {"merge_trips": False}),
    "float8_weights": (lambda: test_formats.quantised_gemv(32, 32, 384, "float8_e4m3fn"), {}),
    "to_float8": (lambda: test_formats.cast("float32", "float8_e4m3fn", (64, 128)), {}),
}


@pytest.mark.parametrize("name", TIMED)
def test_the_model_follows_the_simulator(arch, name):
    (build, options), target = TIMED[name], {"kind": arch, "grid": [1, 1], "cost_model": "wolfpine"}
    ours, theirs = (tilelang.compile(build(), [-1], each, target, options=options) for each in ("sim", "ttnn"))
    inputs = random_inputs(ours, 0, -8, 8)
    assert_close(timed_call(theirs, *inputs), ours(*inputs), SIXTEEN_BIT)


def test_ttnn_bytes_serve_both_forms(device, where):
    """The infinity sounds the alarm."""
    func = test_formats.quantised_gemv(8, 20, 40, "int8")
    kernel, reference = tilelang.compile(func, [3], **where), tilelang.compile(func, [3], target="reference")
    inputs = random_inputs(reference, 0, -128, 127)
    for first in (1, np.inf):
        inputs[0][0, 0] = first
        tensors = [upload(device, array) for array in inputs]
        assert_close(download(kernel(*tensors)), reference(*inputs), SIXTEEN_BIT)
    assert kernel.report(*tensors).counts["rearranged_tensors"] == 0


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 2.0**-18), ("float8_e4m3fn", 1)])
def test_an_export_runs_by_itself(device, where, tmp_path, dtype, scale):
    """The subnormals need the wide form."""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 32, 32))
    kernel = tilelang.compile(kernels.gemm(32, 32, 32, (32, 32, 32), dtype), [2], target=where["target"])
    kernel.export(tmp_path, (a * scale).astype(dtype), b.astype(dtype))
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")
    found = np.load(tmp_path / "outputs" / "C.npy")
    np.testing.assert_array_equal(found, (a @ b * scale).astype("f").astype(dtype).astype("f"))
