"""The production benchmark's kernels give NumPy's results, at small shapes with their authors' blocks."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import tilelang

kernels = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "production_kernels.py")))
FLOAT8, BFLOAT16 = ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16
TARGET = {"kind": "wormhole", "grid": [2, 2]}


def normal(*shape, dtype=np.float16):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def run(kernel, outputs, *inputs):
    return tilelang.compile(kernel, outputs, target=TARGET)(*inputs)


def assert_near(actual, expected, bound=2e-3):
    assert np.abs(actual.astype(np.float64) - expected).max() <= bound * np.abs(expected).max()


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1).astype(np.int32)


def test_gemm():
    a, b = normal(200, 96), normal(96, 260)
    assert_near(run(kernels.gemm(200, 260, 96), [-1], a, b), np.matmul(*wide(a, b)))


def test_persistent_gemm():
    a, b = normal(300, 64), normal(64, 512)
    assert_near(run(kernels.persistent_gemm(300, 512, 64, workers=4), [-1], a, b), np.matmul(*wide(a, b)))


def test_split_k_gemm():
    a, b, c = normal(128, 256), normal(256, 256), np.ones((128, 256), np.float32)
    run(kernels.split_k_gemm(128, 256, 256), [], a, b, c)
    assert_near(c, 1 + np.matmul(*wide(a, b)))


@pytest.mark.parametrize("workers", [3, 7])
def test_stream_k_gemm(workers):
    a, b, c = normal(32, 128), normal(256, 128), np.zeros((32, 256), np.float32)
    run(kernels.stream_k_gemm(32, 256, 128, workers), [], a, b, c)
    assert_near(c, np.matmul(*wide(a, b.T)))


def test_float8_gemm():
    a, b = normal(128, 64, dtype=FLOAT8), normal(64, 64, dtype=FLOAT8)
    assert_near(run(kernels.float8_gemm(128, 64, 64), [-1], a, b), np.matmul(*wide(a, b.T)), 2**-4)  # its last bit


def test_int4_gemm():
    random = np.random.default_rng(0)
    a, b = random.integers(-128, 128, (64, 256), np.int8), random.integers(0, 256, (32, 128), np.uint8)
    np.testing.assert_array_equal(run(kernels.int4_gemm(64, 32, 256), [-1], a, b), ((nibbles(b) ^ 8) - 8) @ a.T)


def test_float4_gemm():
    random = np.random.default_rng(0)
    a, b = normal(64, 256, dtype=BFLOAT16), random.integers(0, 256, (128, 128), np.uint8)
    scales, codes = random.integers(0, 4, (128, 8), np.uint8), nibbles(b)
    weights = (-1.0) ** (codes >> 3) * 2.0 ** ((codes >> 1 & 3) - 1) * (1 + (codes & 1) / 2)
    expected = a.astype(np.float64) @ (weights * 2.0 ** scales.repeat(32, 1)).T
    assert_near(run(kernels.float4_gemm(64, 128, 256), [-1], a, b, scales), expected, 1e-2)


def test_routed_experts():
    x, gate, up, down = normal(70, 64), normal(2, 32, 64) / 8, normal(2, 32, 64)[::-1] / 8, normal(2, 64, 32)
    tables = [np.array(table, np.int32) for table in ([45, 25], [0, 45], [0, 2], [0, 0, 1, 1, 1])]
    _, y = run(kernels.routed_experts(70, 2, 64, 32, block=32), [-2, -1], x, gate, up, down, normal(70), *tables)
    for expert, rows in enumerate([slice(45), slice(45, 70)]):
        gated, plain = (np.matmul(*wide(x[rows], weights[expert].T)) for weights in (gate, up))
        expected = plain * gated / (1 + np.exp(-gated)) @ down[expert].T * normal(70)[rows, None]
        assert_near(y[rows], expected, 5e-3)  # the inner tensor is rounded to float16


@pytest.mark.parametrize("kernel", [kernels.gemv_by_reducer, kernels.gemv_by_threads])
def test_gemv(kernel):
    a, x = normal(128, 256), normal(256)
    assert_near(run(kernel(128, 256), [-1], a, x), np.matmul(*wide(a, x)))


def test_rms_norm():
    x = normal(40, 96, dtype=np.float32)
    assert_near(run(kernels.rms_norm(40, 96), [-1], x), x / np.sqrt((x * x).mean(1, keepdims=True)), 1e-5)


def test_layer_norm():
    x, gamma = normal(40, 96, dtype=BFLOAT16), normal(96, dtype=BFLOAT16)
    y, mean, rstd = run(kernels.layer_norm(40, 96), [3, 4, 5], x, gamma, gamma[::-1].copy())
    x, gamma = wide(x, gamma)
    assert_near(mean, x.mean(1), 1e-3)
    assert_near(rstd, 1 / x.std(1), 1e-3)
    assert_near(y, (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * gamma + gamma[::-1], 1e-2)


def test_softmax():
    (powers,) = np.exp(wide(x := normal(40, 128)))
    assert_near(run(kernels.softmax(40, 128, 64), [-1], x), powers / powers.sum(1, keepdims=True), 1e-2)


def test_top_k():
    x = normal(70, 64, dtype=np.float32)
    values, columns = run(kernels.top_k(70, 64, 3), [1, 2], x)
    np.testing.assert_array_equal(columns, np.argsort(-x)[:, :3])
    np.testing.assert_array_equal(values, -np.sort(-x)[:, :3])


def test_convolution():
    images, filters = normal(2, 8, 8, 32), normal(3, 3, 32, 32)
    padded = np.pad(images.astype(np.float64), [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = sum(padded[:, i : i + 8, j : j + 8] @ filters[i, j] for i in range(3) for j in range(3))
    assert_near(run(kernels.convolution(2, 8, 8, 32, 32), [-1], images, filters), expected)


def test_cast_to_float8():
    x = normal(40, 256, dtype=np.float32)
    y, scales = run(kernels.cast_to_float8(40, 256), [1, 2], x)
    assert_near(scales, np.abs(x).reshape(40, 2, 128).max(2) / 448, 1e-6)
    # A quotient that is off in its last bit may, once in a while, round to the neighbouring code.
    assert (y != (x / scales.repeat(128, 1)).astype(FLOAT8)).sum() <= 2


def test_rotary():
    x, angles = normal(48, 64, dtype=BFLOAT16), normal(48, 32).repeat(2, 1)
    cos, sin = np.cos(angles).astype(BFLOAT16), np.sin(angles).astype(BFLOAT16)
    y = run(kernels.rotary(48, 64), [-1], x, cos, sin)
    x, cos, sin = wide(x, cos, sin)
    assert_near(y, x * cos + np.stack([-x[:, 1::2], x[:, ::2]], -1).reshape(48, 64) * sin, 1e-2)


def test_append_to_cache():
    cache, new = normal(2, 3, 64, 32, dtype=BFLOAT16), normal(2, 3, 32, dtype=BFLOAT16)
    expected = cache.copy()
    expected[:, :, 37] = new
    run(kernels.append_to_cache(2, 3, 64, 32), [], cache, new, 37)
    np.testing.assert_array_equal(cache, expected)
