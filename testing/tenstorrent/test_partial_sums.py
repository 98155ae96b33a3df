"""Blocks that add their partial sums atomically merge, where all that follows each sum is linear in it."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.passes.blocks import resize_blocks

from ..compare import SIXTEEN_BIT, assert_close

HALF, FLOAT = "float16", "float32"
ROWS = np.arange(32)


def recurrence(weight, start=0):
    """Linear attention, of which each block has 32 of the keys' 64 channels."""
    Keys = T.Tensor((64, 64), HALF)

    @T.prim_func
    def main(Q: Keys, K: Keys, V: T.Tensor((64, 32), HALF), Out: T.Tensor((64, 32), FLOAT)):
        with T.Kernel(2) as part:
            q, k, v, weights, earlier = [T.alloc_shared((32, 32), HALF) for _ in range(5)]
            state, scores, out = [T.alloc_fragment((32, 32), FLOAT) for _ in range(3)]
            T.clear(state)
            for step in T.serial(2):
                T.copy(Q[step * 32, part * 32], q)
                T.copy(K[step * 32, part * 32], k)
                T.copy(V[step * 32, 0], v)
                T.fill(scores, start)
                T.gemm(q, k, scores, transpose_B=True)
                for i, j in T.Parallel(32, 32):
                    weights[i, j] = weight(scores[i, j], j <= i, T.if_then_else)
                T.gemm(weights, v, out, clear_accum=True)
                T.copy(state, earlier)
                T.gemm(k, v, state, transpose_A=True)
                T.gemm(q, earlier, out)
                T.atomic_add(Out[step * 32 : step * 32 + 32, :], out)

    def in_numpy(q, k, v):
        out, first, second = np.zeros((64, 32)), slice(0, 32), slice(32, 64)
        for part in (first, second):
            for rows in (first, second):
                scores = q[rows, part] @ k[rows, part].T + start
                out[rows] += weight(scores, ROWS[:, None] >= ROWS, np.where) @ v[rows]
        out[second] += q[second] @ k[first].T @ v[first]
        return out

    return main, in_numpy


@pytest.mark.parametrize(
    ("weight", "start", "merges"),
    [
        (lambda x, seen, where: where(seen, x * 0.5, 0), 0, True),
        (lambda x, seen, where: where(seen, x, 1), 0, False),
        (lambda x, _seen, _where: x * x, 0, False),
        (lambda x, _seen, _where: x, 1, False),
    ],
)
def test_only_linear_steps_may_follow(weight, start, merges, monkeypatch):
    changes, resized = [], resize_blocks.resized
    monkeypatch.setattr(resize_blocks, "resized", lambda block, new: changes.extend(new) or resized(block, new))
    func, in_numpy = recurrence(weight, start)
    kernel = tilelang.compile(func, [-1], target={"kind": "tenstorrent", "grid": (1, 1)})
    inputs = [np.random.default_rng(n).uniform(-1, 1, each.shape).astype(HALF) for n, each in enumerate(kernel.params)]
    assert_close(kernel(*inputs[:3]).astype("d"), in_numpy(*(x.astype("d") for x in inputs[:3])), SIXTEEN_BIT)
    assert any(side.sums for side in changes) == merges
