from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tvm import ir, tirx

from tilelang.errors import source_line
from tilelang.ir import launch, nodes

from .helpers import run
from .kernels import attention, matmul, softmax

KERNELS = [lambda: matmul(40, 50, 70), lambda: softmax(12, 40), lambda: attention(1, 2, 32, 16, True)]


def normal(*shape, dtype="float16", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def softmax_of(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def test_matmul_with_ragged_edges():
    a, b = normal(40, 70), normal(70, 50, seed=1)
    expected = np.maximum(a.astype("float32") @ b.astype("float32"), 0)
    np.testing.assert_allclose(run(matmul(40, 50, 70), a, b), expected, rtol=2e-3, atol=1e-4)


def test_softmax():
    x = normal(12, 40, dtype="float32")
    np.testing.assert_allclose(run(softmax(12, 40), x), softmax_of(x), rtol=1e-5)


@pytest.mark.parametrize("is_causal", [False, True])
def test_attention(is_causal):
    q, k, v = (normal(2, 48, 2, 16, seed=seed) for seed in range(3))
    scores = np.einsum("bqhd,bkhd->bhqk", q, k, dtype="float32") / 4
    if is_causal:
        scores = np.where(np.tri(48), scores, -np.inf)
    expected = np.einsum("bhqk,bkhd->bqhd", softmax_of(scores), v)
    np.testing.assert_allclose(run(attention(2, 2, 48, 16, is_causal), q, k, v), expected, atol=4e-3)


@pytest.mark.parametrize("make", KERNELS)
def test_ir_survives_json(make):
    func = make()
    ir.assert_structural_equal(ir.load_json(ir.save_json(func)), func)


@pytest.mark.parametrize("make", KERNELS)
def test_every_statement_has_a_span(make):
    statements = [s for s in nodes.find(make().body, tirx.Stmt) if not isinstance(s, tirx.SeqStmt)]
    assert {source_line(s.span)[0] for s in statements} == {matmul.__code__.co_filename}


def test_spans_and_names_are_the_users():
    (only,) = launch.launches(matmul(64, 64, 64))
    allocation, *_, loop, _, _ = nodes.statements(only.body)
    text = source_line(loop.span)[2]
    assert text[loop.span.column - 1 : loop.span.end_column - 1] == text.strip().removesuffix(":")
    assert (loop.loop_var.name, loop.annotations[launch.NUM_STAGES]) == ("k", 3)
    assert [v.name for v in only.block_vars] == ["bx", "by"]
    assert (allocation.buffer.name, nodes.scope_of(allocation.buffer)) == ("A_shared", nodes.SHARED)


def test_threads_trace_independently():
    sizes = range(32, 32 * 17, 32)
    with ThreadPoolExecutor(4) as pool:
        traced = list(pool.map(lambda n: attention(1, 1, n, 16, True), sizes))
    for n, func in zip(sizes, traced, strict=True):
        ir.assert_structural_equal(func, attention(1, 1, n, 16, True))
