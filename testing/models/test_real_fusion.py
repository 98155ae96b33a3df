"""The planner's fused kernels, on ttnn tensors."""

import numpy as np
import pytest

import tilelang.language as T
from tilelang.ops.access import Access
from tilelang.ops.attention_op import Heads, plan_attention
from tilelang.ops.matmul_op import RowScale, plan_product
from tilelang.ops.operands import Operand
from tilelang.ops.strided_op import Nest, Stretch, Term, plan_strided
from tilelang.targets.resolve import resolve_target

from ..compare import SIXTEEN_BIT, assert_close
from ..tenstorrent.conftest import arch, device, ttnn  # noqa: F401

pytestmark = pytest.mark.real_stack


def random(*shapes):
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape).astype("bfloat16") for shape in shapes]
    return [x.astype("float32") for x in arrays], [Operand(x.shape, "bfloat16", 32, at) for at, x in enumerate(arrays)]


@pytest.fixture
def run(arch, device):  # noqa: F811
    def run(plan, *arrays):
        target = resolve_target({"kind": arch, "grid": [1, 1]})
        memory = target.backend.memory("ttnn", target.description)
        tensors = [memory.upload(each.astype("bfloat16")) for each in arrays]
        return np.float32(memory.download(plan.compile(target, {"assume_finite": True}, "ttnn")(*tensors), "bfloat16"))

    return run


def test_a_group_of_heads_is_read_and_written_within_one_row(run):
    (q, k, v), operands = random((2, 96), (2, 1, 20, 32), (2, 1, 20, 32))
    queries = Heads(2, 1, 3, 32, Access(q.shape, (0, 0), ((1, 0, 0, 0), (0, 0, 32, 1))))
    keys = Heads.laid_out("BHSD", *k.shape)
    weights = np.exp(q.reshape(2, 1, 3, 32) @ k.swapaxes(-1, -2) / 32**0.5)
    found = run(plan_attention(operands, (queries, keys, keys), queries, None, False, None), q, k, v)
    assert_close(found, (weights / weights.sum(-1, keepdims=True) @ v).reshape(2, 96), SIXTEEN_BIT)


def test_two_products_with_a_norm_and_a_gate(run):
    (x, a, b), (left, first, second) = random((5, 40), (40, 24), (40, 24))
    norm = RowScale(lambda x: x * x, T.rsqrt)
    plan = plan_product(left, first, False, "bfloat16", lambda p, q: p * q, second=second, row_scale=norm)
    assert_close(run(plan, x, a, b), (x @ a) * (x @ b) / (x * x).sum(-1, keepdims=True), SIXTEEN_BIT)


def test_halves_that_change_places(run):
    (x,), operands = random((5, 32))

    def columns(start):
        return Access(x.shape, (0, start), ((1, 0), (0, 1)))

    turned = Term(lambda x: -x, ((0, columns(16)),)), Term(lambda x: x, ((0, columns(0)),))
    nest = Nest((5,), 0, (Stretch(0, 16, turned[:1]), Stretch(16, 16, turned[1:])), columns(0))
    np.testing.assert_array_equal(run(plan_strided(operands, nest, "bfloat16"), x), np.hstack([-x[:, 16:], x[:, :16]]))
