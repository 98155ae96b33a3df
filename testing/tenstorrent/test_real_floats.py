"""NaN, infinity and precision on the real stack, with host arrays and with ttnn tensors."""

import numpy as np
import pytest

import tilelang
from tilelang_backends.tenstorrent.runtime import run_export
from tilelang_backends.tenstorrent.runtime.memory import TtnnMemory

from .. import kernels
from ..compare import SIXTEEN_BIT, TF32, assert_close
from .float_cases import BF16, CHECKS, NAN, SQUARE, adding_a_product, reference, uniform
from .resident import download, one_core, upload

pytestmark = pytest.mark.real_stack

TOO_LONG = {"nan_that_finite_inputs_make"}  # for every run. The fuzzer has such kernels
# The others have no guard that these lack.
ON_DEVICE = [
    "softmax_of_nan_and_of_a_masked_row",
    "products_and_differences_follow_ieee",
    "a_gemm_keeps_nan_and_infinity",
]


@pytest.mark.parametrize("name", sorted(CHECKS.keys() - TOO_LONG))
def test_the_right_value_for_host_arrays(name, arch):
    CHECKS[name](lambda func: tilelang.compile(func, [-1], "ttnn", one_core(arch)))


@pytest.mark.parametrize("name", ON_DEVICE)
def test_the_right_value_for_ttnn_tensors(name, device, arch):
    def compile(func):
        kernel = tilelang.compile(func, [-1], target=one_core(arch))
        return lambda *arrays: download(kernel(*(upload(device, array) for array in arrays)))

    CHECKS[name](compile)


def test_one_cores_alarm_reaches_all_and_the_host_does_not_wait(ttnn, device, arch, monkeypatch):
    func, a, b = kernels.gemm(64, 64, 32, (32, 32, 32)), uniform((64, 32)), uniform((32, 64)) / BF16(128)
    a[40, 3] = NAN
    kernel = tilelang.compile(func, [-1], target={**one_core(arch), "grid": [2, 2]})
    tensors = upload(device, a), upload(device, b)
    with monkeypatch.context() as patch:
        patch.setattr(ttnn.Tensor, "cpu", None)
        product = kernel(*tensors)
    assert_close(download(product), reference(func)(a, b), SIXTEEN_BIT)
    assert len(kernel.report(*tensors).tables["Launches that only an alarm starts"]) == 1


def test_a_tensor_that_is_updated_gets_its_product_once(device, arch):
    kernel, b = tilelang.compile(adding_a_product(), target=one_core(arch)), uniform(SQUARE, seed=1) / BF16(128)
    for corner in (0.5, NAN):
        a, c = uniform(SQUARE), uniform(SQUARE, "f")
        a[0, 0], total = corner, upload(device, c)
        kernel(upload(device, a), upload(device, b), total)
        assert_close(download(total), c + a.astype("f") @ b.astype("f"), TF32)


def test_weights_are_scanned_once_and_get_no_guard(device, arch):
    kernel, x = tilelang.compile(kernels.gemm(32, 32, 32, (32, 32, 32)), [-1], target=one_core(arch)), uniform(SQUARE)
    tensors = [TtnnMemory().upload_weights(x), TtnnMemory().upload_weights(x * BF16(NAN)), upload(device, x)]
    assert [kernel.report(tensors[2], each).counts["test_squares"] for each in tensors] == [1, 2, 2]


def test_an_export_runs_its_exact_form(device, arch, tmp_path):
    x = uniform(SQUARE)
    x[1, 1] = NAN
    tilelang.compile(kernels.gemm(32, 32, 32, (32, 32, 32)), [-1], target=one_core(arch)).export(
        tmp_path, x, x / BF16(128)
    )
    assert run_export.main(tmp_path) == 0
    assert np.isnan(np.load(tmp_path / "outputs" / "C.npy")).sum() == 2 * 32 - 1
