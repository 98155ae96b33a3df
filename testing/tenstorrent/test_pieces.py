"""Loads and stores that are not whole tiles, which the data movers copy in pieces."""

import json

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.cli.main import main
from tilelang.ir.numbers import numpy_dtype
from tilelang_backends.tenstorrent.runtime.tensors import StoredTensor

from . import window_kernels as kernels
from .resident import guard_every_tensor
from .window_kernels import any_bits, convolved, on_four_cores, small_integers

ARCHS = ["wormhole", "blackhole"]


def scalar_work(kernel, *inputs):
    reasons = (str(list(row.values())) for row in kernel.report(*inputs).tables.get("Scalar path", []))
    return [reason for reason in reasons if "that steers" not in reason]


@pytest.mark.parametrize("arch", ARCHS)
def test_a_row_is_appended_in_place(arch):
    kernel = tilelang.compile(kernels.append(2, 3, 40, 48), target=on_four_cores(arch))
    for position in (0, 33, 39, 40, -1):
        cache, new = any_bits((2, 3, 40, 48), "bfloat16"), any_bits((2, 3, 48), "bfloat16", 1)
        expected = cache.copy()
        if 0 <= position < 40:
            expected[:, :, position] = new
        kernel(cache, new, position)
        assert cache.tobytes() == expected.tobytes()


def test_appending_to_a_large_cache_moves_only_the_rows():
    kernel = tilelang.compile(kernels.append(32, 8, 4096, 128), target="wormhole")
    shapes = {"Cache": [(32, 8, 4096, 128)] * 2, "New": [(32, 8, 128), (32, 32, 128)]}
    tensors = {name: StoredTensor(*pair, "bfloat16") for name, pair in shapes.items()}
    traffic = kernel._executable.timing_on_device(tensors, {"position": 1000}).traffic()
    assert traffic["dram_read_bytes"] == traffic["dram_write_bytes"] == 32 * 8 * 128 * 2


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize(
    ("dtype", "block", "column", "safe"),
    [("bfloat16", (64, 64), 0, 0), ("float32", (20, 40), 32, 2.5), ("int32", (5, 20), -16, -3)],
)
def test_blocks_on_several_cores_share_tiles_and_keep_the_other_bits(arch, dtype, block, column, safe):
    (rows, columns), shape = block, (70, 70)
    kernel = tilelang.compile(kernels.move(shape, block, dtype, column, 3, safe), target=on_four_cores(arch))
    for source, target in [(5, 19), (-7, 50), (60, -3), (2**31 - 300, 0), (0, -(2**31))]:
        x, y = any_bits(shape, dtype), any_bits(shape, dtype, 1)
        padded, expected = np.pad(x, 64, constant_values=safe), y.copy()
        for row in (row for row in range(3 * rows) if 0 <= target + row < 70):
            expected[target + row, :columns] = padded[np.clip(source + row, -1, 70) + 64, 64 + column :][:columns]
        kernel(x, y, source, target)
        assert y.tobytes() == expected.tobytes()
    assert not scalar_work(kernel, x, y, 5, 19) and kernel.report(x, y, 5, 19).counts["rearranged_tensors"] == 0


@pytest.mark.parametrize(
    "how",
    [
        {"image": (1, 3, 64, 64), "filters": 32},
        {"image": (2, 5, 14, 32), "filters": 40, "by_hand": True},
        {"image": (1, 8, 16, 16), "filters": 32, "block": (64, 32, 48)},
        {"image": (1, 4, 32, 32), "filters": 32},
        {"image": (2, 7, 9, 3), "filters": 32, "stride": 2, "by_hand": True},
        {"image": (1, 9, 20, 16), "filters": 32, "stride": 2},
        {"image": (1, 6, 12, 48), "filters": 32, "dilation": 2, "by_hand": True},
    ],
    ids=str,
)
def test_a_convolution_has_no_scalar_code(how):
    kernel = tilelang.compile(kernels.convolution(**how), [-1], target=on_four_cores("wormhole"))
    image, filters = (small_integers(param.shape) for param in kernel.params[:2])
    expected = convolved(image, filters, how.get("stride", 1), how.get("dilation", 1))
    np.testing.assert_array_equal(kernel(image, filters).astype("f"), expected)
    assert not scalar_work(kernel)


def test_the_host_gathers_narrow_patches_only_from_its_own_images(tmp_path):
    func, saved = f"{kernels.__file__}:convolution((1, 4, 9, 3), 32)", str(tmp_path / "kernel.tlir")
    assert main(["opt", func, "-t", "wormhole", "--until", "MapIndices", "-o", saved]) == 0
    assert main(["opt", saved, "-o", saved]) == 0  # index maps are saved with the IR
    kernel = tilelang.compile(kernels.convolution((1, 4, 9, 3), 32), [-1], target=on_four_cores("wormhole"))
    image, filters = (small_integers(param.shape) for param in kernel.params[:2])
    assert any("gather the pixels of" in step for step in kernel.report().host_work)
    kernel.export(tmp_path / "export", image, filters)
    (launch,) = json.loads((tmp_path / "export" / "program.json").read_text())["launches"]
    assert [view["gather"]["shape"] for view in launch["views"].values() if "gather" in view] == [[64, 32]]
    views = guard_every_tensor(kernel)._executable._forms.fast.program.launches[0].tensors
    assert not any(view.gather for view in views.values())
    np.testing.assert_array_equal(kernel(image, filters).astype("f"), convolved(image, filters))


def test_packed_sequences_store_only_their_own_rows():
    kernel = tilelang.compile(kernels.packed_sequences(100, 3, 2, 48, 64), target=on_four_cores("blackhole"))
    x, y, starts = small_integers((100, 2, 48)), any_bits((100, 2, 48), "bfloat16"), np.array([2, 5, 50, 97], "int32")
    expected = y.copy()
    expected[2:97] = x[2:97] + x[2:97]
    kernel(x, starts, y)
    assert y.tobytes() == expected.tobytes() and not scalar_work(kernel, x, starts, y)


@pytest.mark.parametrize(
    ("row_major", "repeats", "moves"),
    [(False, 1, []), (True, 1, []), (False, 4, ["ttnn.permute"]), (True, 4, ["copy", "ttnn.permute"])],
)
def test_a_ttnn_tensor_is_rearranged_only_if_it_is_read_often(row_major, repeats, moves):
    kernel = tilelang.compile(kernels.by_heads(40, 2, 48, repeats), target=on_four_cores("blackhole"))
    shape = (40, 2, 48)
    stored = StoredTensor(shape, shape if row_major else (40, 32, 64), "bfloat16", is_row_major=row_major)
    assert [move.operation for move, _ in kernel._executable.timing_on_device({"X": stored}).moves] == moves
    x, y = small_integers(shape), np.zeros((repeats, *shape), "bfloat16")
    guard_every_tensor(kernel, ["X"] * row_major)(x, y)
    np.testing.assert_array_equal(y, np.broadcast_to(x + x, y.shape))


def test_a_test_that_is_stricter_than_the_edge_is_kept():
    @T.prim_func
    def shifted(X: T.Tensor((40, 32), "float32"), Y: T.Tensor((2, 64, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(64, 32):
                Y[0, i, j] = T.if_then_else(i - 3 >= 1 and i - 3 < 40, X[i - 3, j], 0.0)
                Y[1, i, j] = T.if_then_else(i - 3 >= 0 and i - 3 < 40, X[i - 3, j], -0.0)

    x, expected = np.ones((40, 32), numpy_dtype("float32")), np.zeros((2, 64, 32), "f")
    expected[1], expected[0, 4:43], expected[1, 3:43] = -0.0, 1, 1
    assert tilelang.compile(shifted, [-1], target="wormhole")(x).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["position", "Positions"])
def test_a_report_needs_no_input_that_is_only_an_offset(name):
    @T.prim_func
    def rows(X: T.Tensor((128, 64)), position: T.int32, Positions: T.Tensor((1,), "int32"), Y: T.Tensor((32, 64))):
        with T.Kernel(1):
            x = T.alloc_shared((32, 64), "float32")
            T.copy(X[position if name == "position" else Positions[0], 0], x)
            T.copy(x, Y)

    kernel = tilelang.compile(rows, [-1], target="wormhole")
    assumed, given = kernel.report(), kernel.report(np.empty((128, 64), "f"), 1, np.ones(1, "int32"))
    assert assumed.cycles == given.cycles
    assert assumed.tables["Offsets that were not given"] == [{"input": name, "taken to be": "1"}]
