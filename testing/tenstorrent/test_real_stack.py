"""The generated C++, compiled by SFPI and run through ttnn."""

import runpy

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, assert_close, random_inputs
from .cases import CASES, accumulate_in_place

pytestmark = pytest.mark.real_stack


@pytest.mark.parametrize("name", CASES)
def test_case_agrees_with_the_reference(name, arch):
    CASES[name].check(arch, "ttnn")


def upload(ttnn, device, array):
    dtype = ttnn.bfloat16 if array.dtype.name == "bfloat16" else ttnn.float32
    # The padding is junk, as it may be after any of ttnn's own operations.
    tensor = ttnn.Tensor(array.astype("f").ravel().tolist(), list(array.shape), dtype, ttnn.TILE_LAYOUT, None, 1e30)
    return ttnn.to_device(tensor, device, memory_config=ttnn.DRAM_MEMORY_CONFIG)


def download(ttnn, tensor, like):
    return np.array(tensor.cpu().to(ttnn.ROW_MAJOR_LAYOUT).to_list(), np.float32).astype(like.dtype)


def one_core(arch):
    return {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}


def test_ttnn_tensors_stay_on_the_device_and_the_program_is_reused(ttnn, device, arch, monkeypatch):
    func = kernels.gemm(40, 40, 40)
    kernel, reference = (tilelang.compile(func, [-1], target=t) for t in (one_core(arch), "reference"))
    a, b = random_inputs(reference)
    left, right = upload(ttnn, device, a), upload(ttnn, device, b)
    with monkeypatch.context() as patch:
        patch.setattr(ttnn.Tensor, "cpu", None)
        patch.setattr(ttnn, "to_device", None)
        product = kernel(left, right)
        programs = device.num_program_cache_entries()
        patch.setattr(ttnn, "KernelDescriptor", None)
        again = kernel(product, right)
    assert device.num_program_cache_entries() == programs
    assert isinstance(again, ttnn.Tensor) and tuple(again.shape) == (40, 40)
    assert_close(download(ttnn, again, a), reference(reference(a, b), b), SIXTEEN_BIT)
    assert kernel.report(left, right).host_work == []


def test_a_ttnn_tensor_is_updated_in_place(ttnn, device, arch):
    kernel, reference = (tilelang.compile(accumulate_in_place(), target=t) for t in (one_core(arch), "reference"))
    x, y = random_inputs(reference)
    on_device = upload(ttnn, device, y)
    kernel(upload(ttnn, device, x), on_device)
    reference(x, y)
    assert_close(download(ttnn, on_device, y), y, FLOAT32)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_ttnn_tensors_are_rearranged_on_the_device(ttnn, device, arch, dtype):
    @T.prim_func
    def double(X: T.Tensor((20, 2, 32), dtype), Y: T.Tensor((20, 2, 32), dtype)):
        with T.Kernel(2, 2) as (part, h):
            for i, j in T.Parallel(16, 32):
                Y[part * 16 + i, h, j] = X[part * 16 + i, h, j] * 2

    kernel = tilelang.compile(double, [-1], target=one_core(arch))
    (x,) = random_inputs(kernel)
    tensor = upload(ttnn, device, x)
    np.testing.assert_array_equal(download(ttnn, kernel(tensor), x), x + x)
    assert kernel.report(tensor).counts["rearranged_tensors"] == 2


def test_wrong_ttnn_arguments_are_refused(ttnn, device, arch):
    kernel = tilelang.compile(kernels.softmax(32, 32), [-1], target=one_core(arch))
    (x,) = random_inputs(kernel)
    with pytest.raises(ValueError, match="parameter X must have dtype bfloat16"):
        kernel(upload(ttnn, device, x.astype("f")))
    with pytest.raises(ValueError, match="parameter X is a ttnn tensor that is not on a device"):
        kernel(upload(ttnn, device, x).cpu())
    other = "blackhole" if arch == "wormhole" else "wormhole"
    with pytest.raises(ValueError, match=f"compiled for {other}, but the device is a {arch}"):
        tilelang.compile(kernels.softmax(32, 32), [-1], "ttnn", other)(x)


def test_an_export_runs_by_itself(ttnn, device, arch, tmp_path, monkeypatch, capsys):
    kernel = tilelang.compile(kernels.softmax(32, 64), [-1], target=one_core(arch))
    (x,) = random_inputs(kernel)
    kernel.export(tmp_path, x)
    # One process can open the device once, so run.py gets this one; test_export.py checks what it imports.
    monkeypatch.setattr(ttnn, "GetDefaultDevice", lambda: device)
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")
    assert exit_info.value.code == 0 and "Y agrees" in capsys.readouterr().out
    expected = tilelang.compile(kernels.softmax(32, 64), [-1], target="reference")(x)
    assert_close(np.load(tmp_path / "outputs" / "Y.npy").astype(x.dtype), expected, SIXTEEN_BIT)
