"""A tensor that a call allocates starts as zeros, on every target."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.transform.note_filled_tensors import filled_tensors

from .. import kernels

TARGETS = ["reference", "cpu", "tenstorrent"]


def counted(dtype):
    @T.prim_func
    def count(X: T.Tensor((32, 32), dtype), Y: T.Tensor((32, 32), dtype)):
        with T.Kernel(2):
            ones = T.alloc_fragment((32, 32), dtype)
            T.copy(X, ones)
            T.atomic_add(Y, ones)

    return count


def top_left(dtype):
    """Writes part of Y, and nothing of Z."""

    @T.prim_func
    def part(X: T.Tensor((32, 32), dtype), Y: T.Tensor((64, 40), dtype), Z: T.Tensor((3,), dtype)):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = X[i, j]

    return part


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_two_blocks_add_ones_to_a_fresh_output(target, dtype):
    kernel = tilelang.compile(counted(dtype), [-1], target=target)
    for _ in range(2):
        assert (kernel(np.ones((32, 32), dtype)) == 2).all()


@pytest.mark.parametrize(
    ("target", "dtype"), [*((t, d) for t in TARGETS for d in ("bfloat16", "int64")), ("tinytpu", "int8")]
)
def test_what_is_not_written_is_zero(target, dtype):
    y, z = tilelang.compile(top_left(dtype), [1, 2], target=target)(np.ones((32, 32), dtype))
    assert (y[:32, :32] == 1).all() and np.count_nonzero(y) == 32 * 32 and not z.any()


def test_the_callers_own_output_keeps_what_is_not_written():
    y, z = np.full((64, 40), 7, "f"), np.full(3, 7, "f")
    tilelang.compile(top_left("float32"), target="tenstorrent")(np.ones((32, 32), "f"), y, z)
    assert y.sum() == 32 * 32 + 7 * (64 * 40 - 32 * 32) and (z == 7).all()


def test_the_report_has_the_zeros(tmp_path):
    x = np.ones((32, 32), "f")
    kernel = tilelang.compile(counted("float32"), [-1], target="tenstorrent")
    assert "upload 1,024 zeros for Y" in kernel.report(x).host_work
    assert "upload 1,024 zeros for Y, or the caller's own tensor" in kernel.report().host_work
    kernel.export(tmp_path, x)
    assert (np.load(tmp_path / "expected" / "Y.npy") == 2).all()
    gemm = tilelang.compile(kernels.gemm(40, 40, 40), [-1], target="tenstorrent")
    assert not any("zeros" in step for step in gemm.report().host_work)


def by_blocks(size, blocks, place, condition=lambda b: True):
    @T.prim_func
    def kernel(X: T.Tensor((size, 32)), Y: T.Tensor((size, 32))):
        with T.Kernel(blocks) as b:
            if condition(b):
                T.copy(X[place(b) : place(b) + 32, :], Y[place(b) : place(b) + 32, :])

    return kernel


def unravelled(blocks, outer, inner):
    @T.prim_func
    def kernel(X: T.Tensor((2, 3, 32, 32)), Y: T.Tensor((2, 3, 32, 32))):
        with T.Kernel(blocks) as b:
            T.copy(X[outer(b), inner(b), :, :], Y[outer(b), inner(b), :, :])

    return kernel


def in_two_launches(is_read_first):
    @T.prim_func
    def kernel(X: T.Tensor((32, 32)), H: T.Tensor((32, 32)), Y: T.Tensor((32, 32))):
        for source, target in [(X, H), (H, Y)][:: -1 if is_read_first else 1]:
            with T.Kernel(1):
                T.copy(source, target)

    return kernel


def accumulated():
    @T.prim_func
    def kernel(X: T.Tensor((32, 32)), Y: T.Tensor((32, 32))):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] += X[i, j]

    return kernel


M = T.dynamic("m")


@pytest.mark.parametrize(
    ("make", "shape", "filled"),
    [
        (lambda: by_blocks(70, 3, lambda b: b * 32), (70, 32), ["Y"]),
        (lambda: by_blocks(M, T.ceildiv(M, 32), lambda b: b * 32), (70, 32), ["Y"]),
        (lambda: unravelled(6, lambda b: b // 3, lambda b: b % 3), (2, 3, 32, 32), ["Y"]),
        (lambda: in_two_launches(False), (32, 32), ["H", "Y"]),
        (lambda: in_two_launches(True), (32, 32), ["Y"]),
        (accumulated, (32, 32), []),
        (lambda: by_blocks(70, 2, lambda b: b * 32), (70, 32), []),
        (lambda: by_blocks(M, M // 32, lambda b: b * 32), (70, 32), []),
        (lambda: by_blocks(96, 2, lambda b: b * 64), (96, 32), []),
        (lambda: by_blocks(96, 3, lambda b: b * 32 + 32), (96, 32), []),
        (lambda: by_blocks(96, 3, lambda b: b * 32, lambda b: b != 1), (96, 32), []),
        (lambda: unravelled(5, lambda b: b // 3, lambda b: b % 3), (2, 3, 32, 32), []),
        (lambda: unravelled(3, lambda b: b % 2, lambda b: b % 3), (2, 3, 32, 32), []),
    ],
)
def test_only_a_tensor_that_is_certainly_filled_goes_without_zeros(make, shape, filled):
    func, x = make(), np.ones(shape, "f")
    outputs = range(1, len(func.params))
    kernel, reference = (tilelang.compile(func, outputs, target=t) for t in ("tenstorrent", "reference"))
    assert filled_tensors(kernel._lowered["main"]) == filled
    np.testing.assert_array_equal(kernel(x), reference(x))
