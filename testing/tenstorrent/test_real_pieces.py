"""Parts of tiles, and ttnn tensors that are used in the layout that they have, on the real stack."""

import numpy as np
import pytest

import tilelang

from . import window_kernels as kernels
from .resident import download, upload, upload_rows
from .simulated import timed_call, timed_target
from .window_kernels import convolved, small_integers

pytestmark = pytest.mark.real_stack


def moves_of(kernel, *inputs):
    return [move["operation"] for move in kernel.report(*inputs).tables.get("Rearrangements on the device", [])]


def test_four_cores_append_to_one_tile_and_keep_its_other_bits(ttnn, arch, device):
    kernel = tilelang.compile(kernels.move((40, 48), (1, 48), "float32", blocks=4), target=timed_target(arch))
    x, y = np.random.default_rng(0).integers(0, 2**32, (2, 40, 48), "uint32")
    x[:, :4] = y[:, :4] = 0x7F800001, 0xFFC12345, 0x80000000, 1
    tensors = [ttnn.to_device(ttnn.Tensor(a.view("f"), ttnn.float32).to(ttnn.TILE_LAYOUT), device) for a in (x, y)]
    kernel(*tensors, 30, 13)
    y[13:17] = x[30:34]
    np.testing.assert_array_equal(tensors[1].cpu().to(ttnn.ROW_MAJOR_LAYOUT).to_numpy().view("uint32"), y)
    assert not moves_of(kernel, *tensors, 30, 13)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution(arch, stride):
    func = kernels.convolution((1, 3 * stride, 14, 16), 32, stride=stride, block=(32, 32, 32))
    kernel = tilelang.compile(func, [-1], "ttnn", timed_target(arch))
    image, filters = (small_integers(param.shape) for param in kernel.params[:2])
    found = timed_call(kernel, image, filters)
    np.testing.assert_array_equal(found.astype("f"), convolved(image, filters, stride))


def test_a_first_layer(arch):
    kernel = tilelang.compile(kernels.convolution((1, 6, 9, 3), 32, stride=2), [-1], "ttnn", timed_target(arch))
    image, filters = (small_integers(param.shape) for param in kernel.params[:2])
    np.testing.assert_array_equal(kernel(image, filters).astype("f"), convolved(image, filters, 2))


@pytest.mark.parametrize(("dtype", "place"), [("bfloat16", "DRAM"), ("int32", "L1"), ("bfloat16", "shards")])
def test_row_major_tensors_are_used_where_they_lie(ttnn, arch, device, dtype, place):
    memory = getattr(ttnn, f"{place}_MEMORY_CONFIG", None)
    if place == "shards":
        cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(1, 0))])
        spec = ttnn.ShardSpec(cores, [25, 40], ttnn.ShardOrientation.ROW_MAJOR)
        memory = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, spec)
    kernel = tilelang.compile(kernels.move((50, 40), (20, 48), dtype, blocks=2), target=timed_target(arch))
    x, y = np.random.default_rng(0).integers(-99, 99, (2, 50, 40)).astype(dtype)
    tensors = [upload_rows(device, array, memory) for array in (x, y)]
    if place == "shards":  # the model does not count the divisions that find a shard
        kernel(*tensors, 15, 3)
    else:
        timed_call(kernel, *tensors, 15, 3)
    y[3:38], y[38:43] = x[15:], 0
    np.testing.assert_array_equal(download(tensors[1]), y)
    assert not moves_of(kernel, *tensors, 15, 3)


def test_row_major_tensors_are_copied_where_pieces_cannot_serve(arch, device):
    kernel = tilelang.compile(kernels.move((34, 40), (8, 24), column=5), target=timed_target(arch))
    x, y = np.random.default_rng(0).integers(-99, 99, (2, 34, 40)).astype("bfloat16")
    tensors = [upload_rows(device, array) for array in (x, y)]
    timed_call(kernel, *tensors, 26, 2)
    y[2:10, :24] = x[26:, 5:29]
    np.testing.assert_array_equal(download(tensors[1]), y)
    assert moves_of(kernel, *tensors, 26, 2) == ["copy"]
    backwards = tilelang.compile(kernels.shift_right((34, 40), 5), target=timed_target(arch))
    backwards(*tensors)
    y[:, 5:] = x[:, :-5]
    np.testing.assert_array_equal(download(tensors[1]), y)


def test_heads_of_a_tiled_tensor_are_read_and_written_where_they_lie(arch, device):
    kernel = tilelang.compile(kernels.by_heads(9, 2, 32), [-1], target=timed_target(arch))
    x = small_integers((9, 2, 32))
    tensor = upload(device, x)
    np.testing.assert_array_equal(download(kernel(tensor))[0], x + x)
    assert not moves_of(kernel, tensor)
