"""Tensors that are more to the caller than their IR says: strided, packed or hidden."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

pytestmark = pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
X = np.arange(128, dtype="float32").reshape(8, 16)


@pytest.mark.parametrize("sizes", [T.const, T.dynamic])
def test_strided_tensors(target, sizes):
    @tilelang.jit(target=target)
    def add_stride(x, y):
        n, x_step, y_step = sizes("n, x_step, y_step")
        x: T.StridedTensor((n, 4), (x_step, 1))
        y: T.StridedTensor[(n, 4), (y_step, 2), T.float32]
        with T.Kernel(1):
            for i, j in T.Parallel(32, 4):
                y[i, j] = x[i, j] + x.strides[0]

    y = np.zeros((4, 8), "float32")
    add_stride(X[::2, 3:7], y[:, ::2])
    np.testing.assert_array_equal(y[:, ::2], X[::2, 3:7] + 32)
    assert not y[:, 1::2].any()
    with pytest.raises(ValueError, match="must have strides"):
        add_stride(X[::2, 3:7], y[:, :4])


def test_launches_share_a_workspace(target):
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n, 16)), y: T.Tensor((n, 16))):
        doubled = T.alloc_global((n, 16), "float32")
        with T.Kernel(1):
            for i, j in T.Parallel(32, 16):
                doubled[i, j] = x[i, j] * 2
        with T.Kernel(1):
            for i, j in T.Parallel(32, 16):
                y[i, j] = doubled[i, j] + 1

    kernel = tilelang.compile(main, -1, target=target)
    assert [param.name for param in kernel.params] == ["x", "y"]
    np.testing.assert_array_equal(kernel(X), X * 2 + 1)


def test_four_bit_tensors_come_as_bytes(target):
    @tilelang.jit(target=target)
    def unpack(x):
        n = T.const("n")
        x: T.Tensor((n,), T.int4)
        y = T.empty((n,), T.int32)
        with T.Kernel(1):
            T.copy(x, y)
        return y

    if target != "tenstorrent":
        assert unpack(np.array([0x7E, -0x7F], "int8")).tolist() == [-2, 7, 1, -8]
