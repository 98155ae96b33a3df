"""A ttnn tensor gives its data or a clear error, however it is stored."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
import tilelang.ops
from tilelang_backends.tenstorrent.runtime.copying import copy_tensor
from tilelang_backends.tenstorrent.runtime.memory import TtnnMemory

from .. import kernels
from .resident import copying, download, one_core, upload, upload_rows
from .test_fresh_outputs import counted, top_left

pytestmark = pytest.mark.real_stack


def numbers(shape, dtype):
    """Any bits of an integer, and floats that need all of theirs."""
    random = np.random.default_rng(0)
    if "int" in dtype:
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return random.normal(size=shape).astype(dtype)


def by_heads(dtype):
    """Tiles the first and last axes, so ttnn's tensors must be rearranged."""

    @T.prim_func
    def copy(X: T.Tensor((3, 2, 24), dtype), Y: T.Tensor((3, 2, 24), dtype)):
        with T.Kernel(2) as h:
            for _ in T.serial(9):  # so often that a rearranged copy pays
                for i, j in T.Parallel(3, 24):
                    Y[i, h, j] = X[i, h, j]

    return copy


def padded_to(ttnn, device, array, shape, value=float("nan")):
    rows = ttnn.Tensor(array.astype("f"), getattr(ttnn, array.dtype.name)).pad(list(shape), [0] * len(shape), value)
    whole = ttnn.to_device(ttnn.reshape(rows, rows.padded_shape, rows.padded_shape).to(ttnn.TILE_LAYOUT), device)
    tensor = ttnn.reshape(whole, ttnn.Shape(list(array.shape)), ttnn.Shape(list(shape)))
    assert tuple(tensor.padded_shape) == shape
    return tensor


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "int32", "uint32"])
def test_integers_of_every_width(arch, device, dtype):
    x, func = numbers((40, 20), dtype), copying((40, 20), dtype)
    returning, in_place = (tilelang.compile(func, out_idx, target=one_core(arch)) for out_idx in ([-1], []))
    result = returning(upload(device, x))
    np.testing.assert_array_equal(download(result), x)
    y = upload(device, np.zeros_like(x))
    in_place(result, y)  # a result is in the 32-bit form
    np.testing.assert_array_equal(download(y), x, strict=True)


@pytest.mark.parametrize(("dtype", "form"), [("int16", "int32"), ("float8_e4m3fn", "bfloat16"), ("float16", "float32")])
def test_the_wider_form_of_a_dtype_that_ttnn_lacks(arch, device, dtype, form):
    x = numbers((40, 20), dtype).astype(form)
    kernel = tilelang.compile(copying((40, 20), dtype), [-1], target=one_core(arch))
    np.testing.assert_array_equal(download(kernel(upload(device, x))), x, strict=True)


@pytest.mark.parametrize("padded", [(3, 32, 64), (4, 64, 32)])
@pytest.mark.parametrize("func", [lambda dtype: copying((3, 2, 24), dtype), by_heads], ids=["as_is", "rearranged"])
def test_any_padding_of_an_input_and_of_an_output(ttnn, arch, device, func, padded):
    x = numbers((3, 2, 24), "float32")
    y = padded_to(ttnn, device, np.zeros_like(x), padded)
    tilelang.compile(func("float32"), target=one_core(arch))(padded_to(ttnn, device, x, padded), y)
    np.testing.assert_array_equal(download(y), x)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "bfloat16", "float32"])
def test_rearranging_keeps_every_bit(arch, device, dtype):
    @T.prim_func
    def by_last_axis(X: T.Tensor((4, 18, 2), dtype), Y: T.Tensor((4, 18, 2), dtype)):
        with T.Kernel(2) as k:
            for i, j in T.Parallel(4, 18):
                Y[i, j, k] = X[i, j, k]

    for func, shape in ((by_heads(dtype), (3, 2, 24)), (by_last_axis, (4, 18, 2))):
        x = numbers(shape, dtype)
        kernel, tensor = tilelang.compile(func, [-1], target=one_core(arch)), upload(device, x)
        assert kernel.report(tensor).counts["rearranged_tensors"] == 2
        np.testing.assert_array_equal(download(kernel(tensor)), x)


@pytest.mark.parametrize("padding", [float("nan"), float("inf")])
def test_padding_takes_no_part(arch, device, padding):
    ones = upload(device, np.ones((40, 40), "bfloat16"), padding=padding)
    gemm = tilelang.compile(kernels.gemm(40, 40, 40), [-1], target=one_core(arch))
    assert (download(gemm(ones, ones)) == 40).all()
    softmax = tilelang.compile(kernels.softmax(40, 40), [-1], target=one_core(arch))
    np.testing.assert_allclose(download(softmax(ones)).astype("f"), 1 / 40, rtol=0.01)


@pytest.mark.parametrize(
    ("layout", "shard", "rows"), [("WIDTH", [64, 64], 20), ("HEIGHT", [32, 96], 32), ("WIDTH", [64, 128], 32)]
)
def test_shards_that_overhang(ttnn, arch, device, layout, shard, rows):
    cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(1, 0))])
    spec = ttnn.ShardSpec(cores, shard, ttnn.ShardOrientation.ROW_MAJOR)
    memory = ttnn.MemoryConfig(getattr(ttnn.TensorMemoryLayout, f"{layout}_SHARDED"), ttnn.BufferType.L1, spec)
    x = numbers((34, 66), "float32")
    func = kernels.elementwise((34, 66), lambda a, *_: a, "float32", (rows, 32))  # 20 has the rows moved in pieces
    tensor, y = upload(device, x, memory), upload(device, np.zeros_like(x), memory)
    tilelang.compile(func, target=one_core(arch))(tensor, tensor, y)
    np.testing.assert_array_equal(download(y), x)


@pytest.mark.parametrize("dtype", ["int32", "bfloat16"])
def test_a_models_moves_keep_every_bit(device, dtype):
    memory, x = TtnnMemory(), numbers((2, 3, 34), dtype)
    tensor = memory.upload(x)
    for moved, expected in [
        (memory.permute(tensor, (1, 0, 2)), x.transpose(1, 0, 2)),
        (memory.permute(tensor, (0, 2, 1)), x.transpose(0, 2, 1)),
        (memory.permute(tensor, (2, 0, 1)), x.transpose(2, 0, 1)),
        (memory.reshape(tensor, (4, 51)), x.reshape(4, 51)),
        (memory.slice(tensor, 2, 32, 34, 1), x[..., 32:]),
        (memory.concatenate([tensor, tensor], 0), np.concatenate([x, x])),
    ]:
        np.testing.assert_array_equal(memory.download(moved, dtype), expected, strict=True)


@pytest.mark.parametrize("padded", [(2, 32, 64), (3, 64, 32)])
def test_the_library_takes_any_padding(ttnn, arch, device, padded):
    x = numbers((2, 32, 20), "float32")
    found = tilelang.ops.amax(padded_to(ttnn, device, x, padded), -1, keepdim=True, target=one_core(arch))
    np.testing.assert_array_equal(download(found), x.max(-1, keepdims=True))


def test_the_copy_that_a_timed_run_gets(ttnn, device):
    x = numbers((3, 2, 24), "float32")
    for tensor in (padded_to(ttnn, device, x, (4, 64, 32)), upload(device, x.view("int8"), ttnn.L1_MEMORY_CONFIG)):
        copy = copy_tensor(tensor)
        assert copy.spec == tensor.spec and copy.buffer_address() != tensor.buffer_address()
        np.testing.assert_array_equal(download(copy), download(tensor))


def test_a_vector_and_an_empty_tensor(ttnn, arch, device):
    x = numbers((40,), "int8")
    vector = tilelang.compile(copying((40,), "int8"), [-1], target=one_core(arch))
    np.testing.assert_array_equal(download(vector(upload(device, x))), x, strict=False)
    rows = tilelang.compile(kernels.softmax(T.dynamic("m"), 32), [-1], target=one_core(arch))
    empty = ttnn.allocate_tensor_on_device(ttnn.Shape([0, 32]), ttnn.bfloat16, ttnn.TILE_LAYOUT, device)
    assert tuple(rows(empty).shape) == (0, 32)


def test_fresh_outputs_start_as_zeros(arch, device):
    ones = np.ones((32, 32), "f")
    count = tilelang.compile(counted("float32"), [-1], "ttnn", {**one_core(arch), "grid": [2, 1]})
    part = tilelang.compile(top_left("float32"), [1, 2], "ttnn", one_core(arch))
    for give, take in ((np.array, np.array), (lambda x: upload(device, x), download)):
        upload(device, np.full((128, 128), np.nan, "f")).deallocate()  # where the outputs will lie
        assert (take(count(give(ones))) == 2).all()
        y, z = map(take, part(give(ones)))
        assert (y[:32, :32] == 1).all() and np.count_nonzero(y) == 32 * 32 and not z.any()


def test_what_is_refused(ttnn, arch, device):
    kernel = tilelang.compile(copying((32, 32), "bfloat16"), target=one_core(arch))
    y = upload(device, np.zeros((32, 32), "bfloat16"))

    def made(dtype=ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, **tile):
        return ttnn.to_device(ttnn.Tensor([0.0] * 1024, [32, 32], dtype, layout, **tile), device)

    freed = made()
    freed.deallocate()
    for tensor, words in [
        (y.cpu(), "X is a ttnn tensor that is not on a device"),
        (freed, "X is a ttnn tensor that has been deallocated"),
        (upload_rows(device, np.zeros((32, 32), "uint16")), "X is a row-major ttnn tensor of uint16"),
        (made(tile=ttnn.Tile((16, 32))), "X must be a ttnn tensor with plain 32x32 tiles, and has 16x32 ones"),
        (made(tile=ttnn.Tile((32, 32), transpose_tile=True)), "and has 32x32 transposed ones"),
        (made(ttnn.bfloat4_b), "X must be bfloat16, and is bfloat4_b; name it in the option bfloat4_weights"),
        (made(ttnn.bfloat8_b), "X must be bfloat16, and is bfloat8_b"),
        (made(ttnn.float32), "X must have dtype bfloat16, but has dtype float32"),
        (y, "Y is written, and shares memory with X"),
        (ttnn.reshape(ttnn.reshape(y, [1, 32, 32]), [32, 32]), "Y is written, and shares memory with X"),
        (np.zeros((32, 32), "bfloat16"), "X is on the host, but Y is on the device"),
    ]:
        with pytest.raises(ValueError, match=words):
            kernel(tensor, y)


def test_a_64_bit_output_is_refused(arch, device):
    @T.prim_func
    def widen(X: T.Tensor((32, 32), "int32"), Y: T.Tensor((32, 32), "int64")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = X[i, j]

    with pytest.raises(ValueError, match="parameter Y is int64, which no ttnn tensor holds"):
        tilelang.compile(widen, [-1], target=one_core(arch))(upload(device, numbers((32, 32), "int32")))


def test_what_tilize_with_val_padding_gives(ttnn, arch, device):
    x = numbers((64, 20), "bfloat16")
    rows = ttnn.to_device(ttnn.Tensor(x.astype("f"), ttnn.bfloat16), device)
    tensor = ttnn.tilize_with_val_padding(rows, [64, 64], 5.0)
    assert tuple(tensor.padded_shape) == (64, 64)
    kernel = tilelang.compile(copying((64, 20), "bfloat16"), [-1], target=one_core(arch))
    # ttnn's tilize is itself wrong on wolfpine, so this compares with what the tensor holds.
    held = download(tensor)
    assert len(np.unique(held)) > 300
    np.testing.assert_array_equal(download(kernel(tensor)), held)
