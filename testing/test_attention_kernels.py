"""The attention benchmark's kernels give NumPy's results, at small shapes with their authors' blocks."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tilelang

from .tenstorrent.resident import has_run_exact_form
from .test_production import TARGET, run, wide

kernels = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "attention_kernels.py")))


def assert_near(actual, expected):
    """The exponential magnifies the first gemm's error, and the weights are then rounded to float16."""
    assert np.abs(actual - expected).max() <= 5e-3 * np.abs(expected).max()


def normals(*shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(np.float16) for shape in shapes]


def softmax(scores, seen=True):
    scores = np.where(seen, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(q, k, v, seen=True):
    """Of tensors whose last axes are tokens, heads and depth."""
    q, k, v = wide(q, k, v)
    k, v = (np.repeat(each, q.shape[-2] // each.shape[-2], -2) for each in (k, v))
    scores = np.einsum("...qhd,...khd->...hqk", q, k) * q.shape[-1] ** -0.5
    return np.einsum("...hqk,...khd->...qhd", softmax(scores, seen), v)


def seen_by(length, causal):
    return np.tri(length, dtype=bool) | (not causal)


@pytest.mark.parametrize("causal", [False, True])
def test_forward(causal):
    q, k, v = normals((1, 300, 2, 64), (1, 300, 1, 64), (1, 300, 1, 64))
    kernel = kernels.forward(1, 2, 300, 64, group=2, causal=causal, block_M=64, block_N=64)
    assert_near(run(kernel, [-1], q, k, v), attention(q, k, v, seen_by(300, causal)))


@pytest.mark.parametrize("causal", [False, True])
def test_backward(causal):
    inputs = normals(*[(1, 192, 2, 64)] * 4)
    q, k, v, d_out = (each.transpose(0, 2, 1, 3) for each in wide(*inputs))
    scores = np.where(seen_by(192, causal), q @ k.swapaxes(-1, -2) / 8, -np.inf)
    weights, lse = softmax(scores), np.log2(np.exp(scores).sum(-1))
    delta = (d_out * (weights @ v)).sum(-1)
    d_scores = weights * (d_out @ v.swapaxes(-1, -2) - delta[..., None]) / 8
    dq, rows = np.zeros((1, 192, 2, 64), np.float32), [np.ascontiguousarray(row, np.float32) for row in (lse, delta)]
    dk, dv = run(kernels.backward(1, 2, 192, 64, causal), [-2, -1], *inputs, *rows, dq)
    for actual, expected in [
        (dq, d_scores @ k),
        (dk, d_scores.swapaxes(-1, -2) @ q),
        (dv, weights.swapaxes(-1, -2) @ d_out),
    ]:
        assert_near(actual.transpose(0, 2, 1, 3), expected)


@pytest.mark.parametrize("causal", [False, True])
def test_packed_sequences(causal):
    starts = np.array([0, 70, 71, 290], np.int32)
    q, k, v = normals(*[(290, 2, 64)] * 3)
    sequence = np.searchsorted(starts, np.arange(290), "right")
    expected = attention(q, k, v, (sequence[:, None] == sequence) & seen_by(290, causal))
    kernel = tilelang.compile(kernels.packed(3, 290, 2, 64, causal), [-1], target=TARGET)
    assert_near(kernel(q, k, v, starts, 219), expected)
    # The FPU takes the maxima, and the queries past a sequence's end do not sound its guard.
    assert "reduce_tile<PoolType::MAX" in kernel.get_kernel_source() and not has_run_exact_form(kernel)


def test_split_decoding():
    q, k, v = normals((1, 8, 64), (1, 512, 2, 64), (1, 512, 2, 64))
    seen = (np.random.default_rng(1).random((1, 512, 2)) < 0.7).astype(np.uint8)
    expected = attention(q[:, None], k, v, np.repeat(seen.transpose(0, 2, 1), 4, 1)[:, :, None] != 0)[:, 0]
    assert_near(run(kernels.split_decode(1, 8, 2, 512, 64, parts=2), [-1], q, k, v, seen), expected)


def latent_attention(q, q_rotary, cache, k_rotary):
    return attention(np.concatenate([q, q_rotary], -1)[None], np.concatenate([cache, k_rotary], -1), cache)[0]


def test_latent_decoding():
    inputs = normals((2, 128, 128), (2, 128, 64), (2, 192, 1, 128), (2, 192, 1, 64))
    expected = np.stack([latent_attention(*sequence) for sequence in zip(*inputs, strict=True)])
    assert_near(run(kernels.latent_decode(2, 128, 192, depth=128), [-1], *inputs), expected)


def test_paged_decoding():
    q, q_rotary, cache, k_rotary = inputs = normals((2, 64, 128), (2, 64, 64), (512, 1, 128), (512, 1, 64))
    pages, lengths = np.array([[5, 0, 7, 2], [3, 6, 1, 4]], np.int32), np.array([200, 64], np.int32)
    actual = run(kernels.paged_decode(2, 64, 4, depth=128), [-1], *inputs, pages, lengths)
    for b, length in enumerate(lengths):
        keys = (pages[b, :, None] * 64 + np.arange(64)).ravel()[:length]
        assert_near(actual[b], latent_attention(q[b], q_rotary[b], cache[keys], k_rotary[keys]))


def test_linear_attention():
    inputs, out = normals(*[(1, 192, 2, 128)] * 3), np.zeros((1, 192, 2, 128), np.float32)
    state = run(kernels.linear_attention(1, 2, 192, 128), [-1], *inputs, out)
    q, k, v = (each.transpose(0, 2, 1, 3) for each in wide(*inputs))
    assert_near(out.transpose(0, 2, 1, 3), np.tril(q @ k.swapaxes(-1, -2)) @ v * 128**-0.5)
    assert_near(state, k.swapaxes(-1, -2) @ v)


def test_state_space_scan():
    shapes = (1, 2, 1, 128, 128), (1, 256, 2, 64), (1, 2, 2, 128), (1, 2, 2, 128), (1, 256, 1, 32), (1, 2, 2, 64, 32), 2
    inputs = normals(*shapes)
    inputs[3] = -np.cumsum(np.abs(inputs[3]) / 4, -1)  # above the diagonal, the weights overflow float16
    cb, x, step, decay, c, states, skip = wide(*inputs)
    x, c = x.reshape(1, 2, 128, 2, 64), c.reshape(1, 2, 128, 32)
    weights = np.tril(cb[:, None, :, 0] * np.exp(decay[..., None] - decay[..., None, :]) * step[..., None, :])
    expected = np.einsum("bhcij,bcjhd->bcihd", weights, x) + x * skip[:, None]
    expected += np.einsum("bcis,bchds,bhci->bcihd", c, states, np.exp(decay))
    assert_near(run(kernels.chunk_scan(1, 2, 256, 64, 32, chunk=128), [-1], *inputs), expected.reshape(1, 256, 2, 64))
