"""The generated C++, compiled by SFPI and run through ttnn."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.formats import round_to_bfloat8
from tilelang_backends.tenstorrent.runtime import run_export

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, assert_agrees, assert_close, random_inputs
from . import printing
from .cases import CASES, accumulate_in_place

pytestmark = pytest.mark.real_stack


@pytest.mark.parametrize("name", CASES)
def test_case_agrees_with_the_reference(name, arch):
    if "bfloat8_weights" in CASES[name].options and os.environ.get("TT_METAL_SIMULATOR"):
        pytest.skip("wolfpine cannot unpack bfloat8_b, so without a card such a kernel is only built and linked")
    CASES[name].check(arch, "ttnn")


def upload(ttnn, device, array, memory=None):
    dtype = ttnn.bfloat16 if array.dtype.name == "bfloat16" else ttnn.float32
    # The padding is junk, as it may be after any of ttnn's own operations.
    tensor = ttnn.Tensor(array.astype("f").ravel().tolist(), list(array.shape), dtype, ttnn.TILE_LAYOUT, None, 1e30)
    return ttnn.to_device(tensor, device, memory_config=memory or ttnn.DRAM_MEMORY_CONFIG)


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


def test_a_ttnn_tensor_is_padded_to_whole_chunks_on_the_device(ttnn, device, arch):
    func = kernels.elementwise((40, 32), lambda a, b, *_: a + b, "bfloat16", (16, 32))
    kernel = tilelang.compile(func, [-1], target=one_core(arch))
    x, _ = random_inputs(kernel)
    tensor = upload(ttnn, device, x)
    np.testing.assert_array_equal(download(ttnn, kernel(tensor, tensor), x), x + x)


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


def test_an_export_of_format_1_still_runs(ttnn, device, arch, tmp_path):
    if arch != "wormhole":
        pytest.skip("it was exported for a Wormhole")
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "inputs").mkdir()
    np.save(tmp_path / "inputs" / "X.npy", x := np.arange(64 * 32, dtype="f").reshape(64, 32))
    assert run_export.main(tmp_path) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "outputs" / "Y.npy"), x)


def test_tensors_in_l1(ttnn, device, arch):
    func, target = kernels.gemm(64, 64, 32, (32, 32, 32)), {**one_core(arch), "grid": [2, 2]}
    kernel = tilelang.compile(func, [-1], target=target, options={"pipe_global_semaphores_only": True})
    a, b = random_inputs(kernel)
    shards = ttnn.create_sharded_memory_config(a.shape, ttnn.CoreGrid(x=1, y=2), ttnn.ShardStrategy.HEIGHT)
    left = upload(ttnn, device, a, shards)
    for weights in (b, -b):  # the second launch must not find the semaphores as the first left them
        product = download(ttnn, kernel(left, upload(ttnn, device, weights, ttnn.L1_MEMORY_CONFIG)), a)
        assert_close(product, (a.astype("f") @ weights.astype("f")).astype(a.dtype), SIXTEEN_BIT)


def test_bfloat8_is_rounded_as_ttnn_rounds_it_and_must_be_asked_for(ttnn, device, arch):
    plain, compressed = (
        tilelang.compile(kernels.gemm(32, 64, 32), [-1], target=one_core(arch), options={"bfloat8_weights": names})
        for names in ("", "B")
    )
    a, b = random_inputs(plain)
    weights = ttnn.to_dtype(ttnn.Tensor(b.astype("f"), ttnn.float32).to(ttnn.TILE_LAYOUT), ttnn.bfloat8_b)
    np.testing.assert_array_equal(np.array(weights.to_list(), "f"), round_to_bfloat8(b.astype("f")))
    with pytest.raises(ValueError, match="parameter B must be bfloat8_b, and is bfloat16"):
        compressed(upload(ttnn, device, a), upload(ttnn, device, b))
    with pytest.raises(ValueError, match="parameter B must be bfloat16, and is bfloat8_b"):
        plain(upload(ttnn, device, a), ttnn.to_device(weights, device))


def test_tensors_that_leave_too_little_l1(ttnn, device, arch):
    kernel = tilelang.compile(kernels.softmax(32, 2048), [-1], target=one_core(arch))
    grid, tiles = device.compute_with_storage_grid_size(), 600
    shape = ttnn.Shape([32 * grid.x * grid.y, 32 * tiles])
    ballast = ttnn.allocate_tensor_on_device(shape, ttnn.bfloat16, ttnn.TILE_LAYOUT, device, ttnn.L1_MEMORY_CONFIG)
    with pytest.raises(RuntimeError, match=r"needs [\d,]+ bytes of L1 on each core, and the tensors in L1 leave less"):
        kernel(ttnn.allocate_tensor_on_device(ttnn.Shape([32, 2048]), ttnn.bfloat16, ttnn.TILE_LAYOUT, device))
    ballast.deallocate()


def test_whole_chip_gemm_split_k_and_attention_build_and_link(arch):
    """A cluster descriptor with no simulator gives a device that compiles kernels, and does not run them."""
    descriptor = Path(os.environ.get("TT_METAL_SIMULATOR", ""), "cluster_descriptor.yaml")
    if not descriptor.exists():
        pytest.skip("there is no simulator with a cluster descriptor")
    unset = ("TT_METAL_SIMULATOR", "TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    env["TT_METAL_MOCK_CLUSTER_DESC_PATH"] = str(descriptor)
    command = [sys.executable, "-m", "testing.tenstorrent.build_whole_chip", arch]
    done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stdout.count(f"built for {64 if arch == 'wormhole' else 110} cores") == 4, done.stdout[-2000:]


def test_a_64_bit_index(arch):
    target = {**one_core(arch), "data_layout": {"index": 64}}
    assert_agrees(kernels.gemm(40, 40, 40, (32, 32, 32)), SIXTEEN_BIT, target=target, execution_backend="ttnn")


def test_with_prints_off_their_code_builds_and_an_assertion_still_raises(ttnn, device, arch):
    kernel, x = printing.compile_for(printing.every_form("float32"), arch, "ttnn"), printing.small("float32")
    kernel._executable.kernel = None  # so that the code with prints runs, as an export's would
    tensor = upload(ttnn, device, x)
    np.testing.assert_array_equal(download(ttnn, kernel(tensor, 0.5, 1), x), x)
    with pytest.raises(tilelang.SimulationError, match="assertion failed"):
        kernel(tensor, 0.5, 7)
