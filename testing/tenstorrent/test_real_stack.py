"""The generated C++, compiled by SFPI and run through ttnn."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.numerics import round_to_block_float
from tilelang_backends.tenstorrent.runtime import run_export

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, assert_agrees, assert_close, random_inputs
from . import printing
from .builds import assert_estimate_holds, without_running
from .call_kernels import accumulate_in_place
from .cases import CASES
from .resident import download, one_core, upload

pytestmark = pytest.mark.real_stack


@pytest.mark.parametrize("name", CASES)
def test_case_agrees_with_the_reference(name, arch):
    assert_estimate_holds(CASES[name].check(arch, "ttnn"))


def test_ttnn_tensors_stay_on_the_device_and_the_program_is_reused(ttnn, device, arch, monkeypatch):
    func = kernels.gemm(40, 40, 40)
    kernel, reference = (tilelang.compile(func, [-1], target=t) for t in (one_core(arch), "reference"))
    a, b = random_inputs(reference)
    left, right = upload(device, a), upload(device, b)
    with monkeypatch.context() as patch:
        patch.setattr(ttnn.Tensor, "cpu", None)
        patch.setattr(ttnn, "to_device", None)
        product = kernel(left, right)
        programs = device.num_program_cache_entries()
        patch.setattr(ttnn, "KernelDescriptor", None)
        again = kernel(product, right)
    assert device.num_program_cache_entries() == programs
    assert isinstance(again, ttnn.Tensor) and tuple(again.shape) == (40, 40)
    assert_close(download(again), reference(reference(a, b), b), SIXTEEN_BIT)
    assert kernel.report(left, right).host_work == []


def test_a_ttnn_tensor_is_updated_in_place(ttnn, device, arch):
    kernel, reference = (tilelang.compile(accumulate_in_place(), target=t) for t in (one_core(arch), "reference"))
    x, y = random_inputs(reference)
    on_device = upload(device, y)
    kernel(upload(device, x), on_device)
    reference(x, y)
    assert_close(download(on_device), y, FLOAT32)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_ttnn_tensors_are_read_across_their_tiles(ttnn, device, arch, dtype):
    @T.prim_func
    def double(X: T.Tensor((20, 2, 32), dtype), Y: T.Tensor((20, 2, 32), dtype)):
        with T.Kernel(2, 2) as (part, h):
            for i, j in T.Parallel(16, 32):
                Y[part * 16 + i, h, j] = X[part * 16 + i, h, j] * 2

    kernel = tilelang.compile(double, [-1], target=one_core(arch))
    (x,) = random_inputs(kernel)
    tensor = upload(device, x)
    np.testing.assert_array_equal(download(kernel(tensor)), x + x)
    assert kernel.report(tensor).counts["rearranged_tensors"] == 0


def test_a_ttnn_tensor_is_padded_to_whole_chunks_on_the_device(ttnn, device, arch):
    func = kernels.elementwise((32, 50), lambda a, b, *_: a + b, "bfloat16", (32, 20))
    kernel = tilelang.compile(func, [-1], target=one_core(arch))
    x, _ = random_inputs(kernel)
    tensor = upload(device, x)
    np.testing.assert_array_equal(download(kernel(tensor, tensor)), x + x)


def test_wrong_ttnn_arguments_are_refused(ttnn, device, arch):
    kernel = tilelang.compile(kernels.softmax(32, 32), [-1], target=one_core(arch))
    (x,) = random_inputs(kernel)
    with pytest.raises(ValueError, match="parameter X must have dtype bfloat16"):
        kernel(upload(device, x.astype("f")))
    with pytest.raises(ValueError, match="parameter X is a ttnn tensor that is not on a device"):
        kernel(upload(device, x).cpu())
    other = "blackhole" if arch == "wormhole" else "wormhole"
    with pytest.raises(ValueError, match=f"compiled for {other}, but the device is a {arch}"):
        tilelang.compile(kernels.softmax(32, 32), [-1], "ttnn", other)(x)


def test_an_export_runs_by_itself(ttnn, device, arch, tmp_path, capsys):
    kernel = tilelang.compile(kernels.softmax(32, 64), [-1], target=one_core(arch))
    (x,) = random_inputs(kernel)
    kernel.export(tmp_path, x)
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(tmp_path / "run.py"), run_name="__main__")
    assert exit_info.value.code == 0 and "Y agrees" in capsys.readouterr().out
    expected = tilelang.compile(kernels.softmax(32, 64), [-1], target="reference")(x)
    assert_close(np.load(tmp_path / "outputs" / "Y.npy").astype(x.dtype), expected, SIXTEEN_BIT)


def test_an_export_checks_its_inputs_its_integers_and_its_assertions(device, arch, tmp_path, capsys):
    @T.prim_func
    def checked(X: T.Tensor((32, 32), "int8"), Y: T.Tensor((32, 32), "int8")):
        with T.Kernel(1):
            assert X[0, 0] > 0, "the corner must be positive"
            T.copy(X, Y)

    x = np.full((32, 32), 100, "int8")
    tilelang.compile(checked, [-1], target=one_core(arch)).export(tmp_path, x)
    assert run_export.main(tmp_path) == 0
    np.save(tmp_path / "inputs" / "X.npy", x + 1)
    assert run_export.main(tmp_path) == 1 and "Y DIFFERS" in capsys.readouterr().out
    for wrong, words in [(-x, "the corner must be positive"), (x + 0.5, "holds 100.5, which is no int8")]:
        np.save(tmp_path / "inputs" / "X.npy", wrong)
        with pytest.raises(SystemExit, match=words):
            run_export.main(tmp_path)


def test_an_export_of_format_2_still_runs(ttnn, device, arch, tmp_path):
    if arch != "wormhole":
        pytest.skip("it was exported for a Wormhole")
    shutil.copytree(Path(__file__).parent / "format_2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "inputs").mkdir()
    np.save(tmp_path / "inputs" / "X.npy", x := np.arange(64 * 32, dtype="f").reshape(64, 32))
    assert run_export.main(tmp_path) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "outputs" / "Y.npy"), x)


def test_tensors_in_l1(ttnn, device, arch):
    func, target = kernels.gemm(64, 64, 32, (32, 32, 32)), {**one_core(arch), "grid": [2, 2]}
    kernel = tilelang.compile(func, [-1], target=target, options={"pipe_global_semaphores_only": True})
    a, b = random_inputs(kernel)
    shards = ttnn.create_sharded_memory_config(a.shape, ttnn.CoreGrid(x=1, y=2), ttnn.ShardStrategy.HEIGHT)
    left = upload(device, a, shards)
    for weights in (b, -b):  # the second launch must not find the semaphores as the first left them
        product = download(kernel(left, upload(device, weights, ttnn.L1_MEMORY_CONFIG)))
        assert_close(product, (a.astype("f") @ weights.astype("f")).astype(a.dtype), SIXTEEN_BIT)


def test_bfloat8_is_rounded_as_ttnn_rounds_it_and_must_be_asked_for(ttnn, device, arch):
    plain, compressed = (
        tilelang.compile(kernels.gemm(32, 64, 32), [-1], target=one_core(arch), options={"bfloat8_weights": names})
        for names in ("", "B")
    )
    a, b = random_inputs(plain)
    weights = ttnn.to_dtype(ttnn.Tensor(b.astype("f"), ttnn.float32).to(ttnn.TILE_LAYOUT), ttnn.bfloat8_b)
    np.testing.assert_array_equal(np.array(weights.to_list(), "f"), round_to_block_float(b.astype("f"), Format.BFLOAT8))
    with pytest.raises(ValueError, match="parameter B must be bfloat8_b, and is bfloat16"):
        compressed(upload(device, a), upload(device, b))
    with pytest.raises(ValueError, match="parameter B must be bfloat16, and is bfloat8_b"):
        plain(upload(device, a), ttnn.to_device(weights, device))


def test_tensors_that_leave_too_little_l1(ttnn, device, arch):
    kernel = tilelang.compile(kernels.softmax(32, 2048), [-1], target=one_core(arch))
    grid, tiles = device.compute_with_storage_grid_size(), 600
    shape = ttnn.Shape([32 * grid.x * grid.y, 32 * tiles])
    ballast = ttnn.allocate_tensor_on_device(shape, ttnn.bfloat16, ttnn.TILE_LAYOUT, device, ttnn.L1_MEMORY_CONFIG)
    with pytest.raises(RuntimeError, match=r"needs [\d,]+ bytes of L1 on each core, and the tensors in L1 leave less"):
        kernel(ttnn.allocate_tensor_on_device(ttnn.Shape([32, 2048]), ttnn.bfloat16, ttnn.TILE_LAYOUT, device))
    ballast.deallocate()


def test_whole_chip_gemm_split_k_and_attention_build_and_link(arch):
    output = without_running("testing.tenstorrent.build_whole_chip", arch)
    assert output.count(f"built for {64 if arch == 'wormhole' else 110} cores") == 4, output[-2000:]


def test_a_64_bit_index(arch):
    target = {**one_core(arch), "data_layout": {"index": 64}}
    assert_agrees(kernels.gemm(40, 40, 40, (32, 32, 32)), SIXTEEN_BIT, target=target, execution_backend="ttnn")


def test_with_prints_off_their_code_builds_and_an_assertion_still_raises(ttnn, device, arch):
    kernel, x = printing.compile_for(printing.every_form("float32"), arch, "ttnn"), printing.small("float32")
    kernel._executable.kernel = None  # so that the code with prints runs, as an export's would
    tensor = upload(device, x)
    np.testing.assert_array_equal(download(kernel(tensor, 0.5, 1)), x)
    with pytest.raises(tilelang.SimulationError, match="assertion failed"):
        kernel(tensor, 0.5, 7)
