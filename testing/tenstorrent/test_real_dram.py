"""Both NoCs, folded tensors, and tensors that are used where they lie, on the real stack."""

import os
import random

import numpy as np
import pytest

import tilelang
import tilelang.ops

from .. import kernels
from .fold_kernels import BLOCK, by_elements, inputs_of
from .placements import check_random_call
from .resident import copying, download, upload
from .simulated import timed_call, timed_target
from .test_crowds import check_gemm
from .test_nocs import BOTH, check_running_sum

pytestmark = pytest.mark.real_stack


def test_both_nocs_keep_a_tensors_loads_and_stores_in_order(arch):
    check_running_sum((70, 150), (64, 96), target=timed_target(arch), execution_backend="ttnn", options=BOTH)


def test_a_stream_on_both_nocs(arch):
    func = kernels.elementwise((128, 512), lambda a, b, *_: a + b, "bfloat16", (32, 128))
    a, b = np.random.default_rng(0).integers(-99, 99, (2, 128, 512)).astype("bfloat16")
    kernel = tilelang.compile(func, [-1], "ttnn", timed_target(arch), options=BOTH)
    np.testing.assert_array_equal(timed_call(kernel, a, b), a + b)


@pytest.mark.parametrize("dynamic_noc", [False, True])
def test_streamed_stores(arch, dynamic_noc):
    target = timed_target(arch) | {"dram_links": 2}  # so that four cores are many
    kernel = check_gemm(2 * 64, 2 * 128 - 40, target, "ttnn", timed_call, dynamic_noc=dynamic_noc)
    assert "cb_push_back(cb_C, 4)" in kernel.get_kernel_source()


def test_a_folded_tensor_with_a_ragged_end(arch):
    func, twin = by_elements(64 * BLOCK - 5, "bfloat16")
    kernel = tilelang.compile(func, [-1], "ttnn", timed_target(arch))
    inputs = inputs_of(kernel, None)
    assert kernel.report().counts["rearranged_tensors"] == 3
    np.testing.assert_array_equal(timed_call(kernel, *inputs), twin(*inputs))


def test_ttnn_tensors_of_one_axis_stay_as_they_are(arch, device):
    func, twin = by_elements(5 * BLOCK - 48, "bfloat16")
    kernel = tilelang.compile(func, [-1], target=timed_target(arch))
    inputs = inputs_of(kernel, None)
    tensors = [upload(device, array) for array in inputs]
    counts = kernel.report(*tensors).counts
    assert counts["rearranged_tensors"] == 0 and counts["dram_read_bytes"] == 2 * inputs[0].nbytes
    np.testing.assert_array_equal(download(kernel(*tensors)), twin(*inputs))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TILELANG_PLACEMENT_TRIALS", "2"))))
def test_random_placements(ttnn, device, arch, seed):
    check_random_call(ttnn, device, arch, random.Random(seed))


def test_the_library_writes_straight_to_a_shard_and_keeps_leading_axes(ttnn, device, arch):
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(1, 0))])
    spec = ttnn.ShardSpec(cores, [32, 32], ttnn.ShardOrientation.ROW_MAJOR)
    config = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, spec)
    x = np.arange(64 * 32, dtype=np.int32).reshape(1, 1, 64, 32)
    tensor = upload(device, x, config)
    add = tilelang.ops.add.compile(tensor, tensor, target=timed_target(arch))
    result = add(tensor, tensor, memory_config=config)
    assert result.memory_config() == config
    np.testing.assert_array_equal(download(result), 2 * x)
    report = add.kernel.report(tensor, tensor, memory_config=config)
    assert report.counts["dram_read_bytes"] == report.counts["dram_write_bytes"] == 0


def test_a_memory_config_that_cannot_serve(ttnn, device, arch):
    kernel = tilelang.compile(copying((64, 64), "float32"), [-1], target=timed_target(arch))
    x = np.ones((64, 64), np.float32)
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(0, 0))])
    spec = ttnn.ShardSpec(cores, [32, 64], ttnn.ShardOrientation.ROW_MAJOR)
    too_small = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, spec)
    for config, problem in ((too_small, "ttnn cannot give it this memory_config"), ("L1", "needs a ttnn.MemoryConfig")):
        with pytest.raises(ValueError, match=f"parameter Y .*{problem}"):
            kernel(upload(device, x), memory_config=config)
    with pytest.raises(ValueError, match="must have shape"):
        kernel(upload(device, np.stack([x, x])))
