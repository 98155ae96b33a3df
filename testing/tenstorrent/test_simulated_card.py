"""Kernels on tensors that the built-in simulator keeps between launches."""

import ml_dtypes
import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang.errors import SimulationError
from tilelang.targets.resolve import resolve_target
from tilelang_backends.tenstorrent import forms
from tilelang_backends.tenstorrent.runtime.launcher import Arrangement
from tilelang_backends.tenstorrent.runtime.ttnn_device import NoRoomError
from tilelang_backends.tenstorrent.simulator import launch

TARGET = {"kind": "wormhole", "grid": [2, 2]}
ON_SIMULATOR = {"target": TARGET, "execution_backend": "sim"}


@pytest.fixture
def card():
    target = resolve_target(TARGET)
    return target.backend.memory("sim", target.description)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-9, 9, shape).astype(dtype)


@T.prim_func
def add_product(A: T.Tensor((40, 32), "float32"), B: T.Tensor((32, 32), "float32"), C: T.Tensor((40, 32), "float32")):
    with T.Kernel(2) as n:
        a, b = T.alloc_shared((32, 32), "float32"), T.alloc_shared((32, 32), "float32")
        c = T.alloc_fragment((32, 32), "float32")
        T.copy(A[n * 32, 0], a)
        T.copy(B, b)
        T.copy(C[n * 32, 0], c)
        T.gemm(a, b, c)
        T.copy(c, C[n * 32, 0])


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16, "int32"])
def test_moves_are_numpys(card, dtype):
    x = numbers(3, 34, 40, dtype=dtype)
    tensor = card.upload(x)
    for moved, expected in [
        (card.reshape(tensor, (102, 5, 8)), x.reshape(102, 5, 8)),
        *((card.permute(tensor, order), x.transpose(order)) for order in [(2, 0, 1), (0, 2, 1), (1, 0, 2)]),
        (card.slice(tensor, 1, 32, 34, 1), x[:, 32:]),
        (card.concatenate([tensor, tensor], 0), np.concatenate([x, x])),
    ]:
        np.testing.assert_array_equal(card.download(moved, x.dtype.name), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "view",
    [
        {"axes": [0, 2], "chunks": [0, 0]},
        {"axes": [1, 2], "chunks": [16, 24]},
        {"axes": [2, 0], "chunks": [33, 0]},
        {"axes": [None, 1], "chunks": [0, 5]},
        {"axes": [1, 2], "chunks": [0, 0], "row_major": True},
    ],
)
def test_the_device_lays_a_tensor_out_as_the_host_does_but_leaves_junk_in_the_padding(card, view, dtype):
    x, layout = numbers(3, 34, 40, dtype=dtype), Arrangement([3, 34, 40], view | {"storage": dtype})
    device = card.device(tensor := card.upload(x))
    placed = device.place(tensor, layout)
    expected = np.where(layout.arrange(np.ones(x.shape)), layout.arrange(x), np.nan)
    np.testing.assert_array_equal(card.download(placed, "float32"), expected)
    np.testing.assert_array_equal(card.download(device.fetch(placed, layout), dtype), x)


def test_a_kernel_updates_a_tensor_in_place_and_only_once_after_an_alarm(card):
    kernel, a, b, c = tilelang.compile(add_product, **ON_SIMULATOR), numbers(40, 32), numbers(32, 32), numbers(40, 32)
    sums, weights = card.upload(c), card.upload_weights(b)
    kernel(card.upload(a), weights, sums)
    np.testing.assert_array_equal(card.download(sums, "float32"), c := c + a @ b)
    a[3, 4] = np.nan
    kernel(card.upload(a), weights, sums)
    np.testing.assert_array_equal(card.download(sums, "float32"), c + a @ b)
    with pytest.raises(ValueError, match="C is written, and shares memory with A"):
        kernel(card.reshape(sums, (1, 40, 32)), weights, sums)
    with pytest.raises(ValueError, match="A is on the host, but B is on the device"):
        kernel(a, weights, sums)


def test_a_result_stays_where_it_is_put_and_keeps_nan(card):
    x, w = numbers(5, 70), numbers(40, 70)
    linear, weights = ops.linear.compile(x, w, **ON_SIMULATOR), card.upload_weights(w)
    for x[1, 2] in (1, np.nan):
        y = linear(card.upload(x), weights, memory_config="l1")
        assert y.placement == "l1" and card.l1_taken == 4096
        np.testing.assert_array_equal(card.download(y, "float32"), x @ w.T)
        del y
        assert card.l1_taken == 0
    with pytest.raises(ValueError, match='needs "dram" or "l1" as its memory_config'):
        linear(card.upload(x), weights, memory_config="sram")
    device = card.device(weights)
    crowd = device.allocate_in("l1", (4 * (card.l1_bytes // 4096), 32, 32), "float32")
    with pytest.raises(NoRoomError, match="the tensors in L1 leave 360"):
        linear(card.upload(x), weights)
    with pytest.raises(NoRoomError, match="needs 4,096 bytes of each core's L1"):
        device.allocate_in("l1", crowd.shape[1:], "float32")


def test_block_floats_are_rounded_as_they_are_uploaded(card):
    x, w = (np.random.default_rng(n).normal(size=(n, 64)).astype(ml_dtypes.bfloat16) for n in (5, 40))
    linear = ops.linear.compile(x, w, options={"bfloat8_weights": "weight"}, **ON_SIMULATOR)
    assert [linear.storage_for(position) for position in (0, 1)] == [None, "bfloat8_b"]
    weights = card.upload_weights(w, "bfloat8_b")
    assert 0 < abs(card.download(weights, "float32") - w).max() <= 2**-5
    np.testing.assert_array_equal(card.download(linear(card.upload(x), weights), "bfloat16"), linear(x, w))


def test_the_bound_on_the_hosts_memory_names_its_cause(card, monkeypatch):
    monkeypatch.setenv("TILELANG_LIMITS", "simulated_tensors=1000000")
    with pytest.raises(SimulationError, match=r"this computer's memory(.|\n)*simulated_tensors=N"):
        card.upload(np.zeros(250_001, "float32"))


def test_dram_is_shared_by_all_tensors_and_freed_with_them():
    target = resolve_target(TARGET | {"dram_bytes": 5 * 4096})
    card = target.backend.memory("sim", target.description)
    view = card.reshape(card.upload(numbers(33, 33)), (1, 33, 33))
    with pytest.raises(NoRoomError, match="needs 8,192 bytes of DRAM, and the other tensors leave 4,096 of 20,480"):
        card.upload(numbers(33))
    del view
    card.upload(numbers(33))


def test_a_launch_is_replayed_on_new_data_but_not_with_new_scalars_or_shapes(monkeypatch):
    n = T.dynamic("n")

    @T.prim_func
    def scaled(X: T.Tensor((n, 40), "float32"), gain: T.float32, Y: T.Tensor((n, 40), "float32")):
        with T.Kernel(T.ceildiv(n, 32)) as block:
            for i, j in T.Parallel(32, 40):
                Y[block * 32 + i, j] = X[block * 32 + i, j] * gain

    kernel, runs, run = tilelang.compile(scaled, [-1], **ON_SIMULATOR), [], launch._run_threads
    monkeypatch.setattr(launch, "_run_threads", lambda *args: runs.append(None) or run(*args))
    for shift, (rows, gain, count) in enumerate([(40, 2.0, 1), (40, 2.0, 1), (40, 3.0, 2), (41, 3.0, 3), (41, 3.0, 3)]):
        x = numbers(rows, 40) + shift
        np.testing.assert_array_equal(kernel(x, gain), x * gain)
        assert len(runs) == count


def test_the_forms_for_a_devices_tensors_are_cached(card, monkeypatch, tmp_path):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    monkeypatch.delenv("TILELANG_DISABLE_CACHE", raising=False)
    a, b = numbers(40, 32), numbers(32, 32)
    for _ in range(2):
        sums = card.upload(a)
        tilelang.compile(add_product, **ON_SIMULATOR)(card.upload(a), card.upload(b), sums)
        np.testing.assert_array_equal(card.download(sums, "float32"), a + a @ b)
        assert len([path for path in tmp_path.rglob("*") if path.is_file()]) >= 3
        monkeypatch.setattr(forms, "compiled_again", None)
