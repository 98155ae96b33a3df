"""A layout on a global tensor permutes its memory as upstream's does."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.layout import make_linear_layout, make_swizzled_layout

from .helpers import fails, gives


def test_a_written_tensor_is_permuted_for_the_caller_alone(where):
    @T.prim_func
    def main(X: T.Tensor((4, 8), "int8"), Y: T.Tensor((4, 8), "int8"), Z: T.Tensor((4, 8), "int8")):
        with T.Kernel(1):
            T.copy(X, Y)
            T.annotate_layout({Y: T.Layout((4, 8), lambda i, j: [j, i])})
        with T.Kernel(1):
            T.copy(Y, Z)

    x = np.arange(32, dtype="int8").reshape(4, 8)
    y, z = tilelang.compile(main, [1, 2], **where)(x)
    np.testing.assert_array_equal(y, x.T.reshape(4, 8))
    np.testing.assert_array_equal(z, x)


@pytest.mark.parametrize("rows", [40, T.dynamic("rows")], ids=["static", "dynamic"])
def test_a_gradient_is_accumulated_in_a_layout_and_read_back(where, rows):
    def layout(tensor):
        return T.Layout(tensor.shape, lambda b, r, d: [b, r // 8, d // 8, d % 2, 4 * (r % 8) + d % 8 // 2])

    @T.prim_func
    def accumulate(X: T.Tensor((2, rows, 16)), dQ: T.Tensor((2, rows, 16))):
        with T.Kernel(2, T.ceildiv(rows, 32), 3) as (b, by, _):
            T.annotate_layout({dQ: layout(dQ)})
            for i, j in T.Parallel(32, 16):
                T.atomic_add(dQ[b, by * 32 + i, j], X[b, by * 32 + i, j])

    @T.prim_func
    def undo(dQ: T.Tensor((2, rows, 16)), Y: T.Tensor((2, rows, 16))):
        with T.Kernel(2, T.ceildiv(rows, 32)) as (b, by):
            T.annotate_layout({dQ: layout(dQ)})
            T.copy(dQ[b, by * 32 : by * 32 + 32, :], Y[b, by * 32 : by * 32 + 32, :])

    x, dq = np.arange(1280, dtype="f").reshape(2, 40, 16), np.ones((2, 40, 16), "f")
    tilelang.compile(accumulate, **where)(x, dq)
    permuted = (3 * x + 1).reshape(2, 5, 8, 2, 4, 2).transpose(0, 1, 3, 5, 2, 4)
    np.testing.assert_array_equal(dq, permuted.reshape(x.shape))
    kernel = tilelang.compile(undo, -1, **where)
    np.testing.assert_array_equal(kernel(dq), 3 * x + 1)
    if not isinstance(rows, int):
        with pytest.raises(tilelang.SimulationError, match="a place of its own"):
            kernel(np.ones((2, 12, 16), "f"))


TURNED = T.Layout((2, 2), lambda i, j: (j, i))


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        (TURNED.repeat(0, 2), [0, 2, 1, 3, 4, 6, 5, 7]),
        (TURNED.repeat(-1, 2), [0, 4, 1, 5, 2, 6, 3, 7]),
        (TURNED.expand(2), [0, 2, 1, 3, 4, 6, 5, 7]),
        (TURNED.repeat(1, 2).reshape([8]), [0, 4, 1, 5, 2, 6, 3, 7]),
        (T.Layout([8], lambda i: i ^ 1), [1, 0, 3, 2, 5, 4, 7, 6]),
    ],
)
def test_derived_layouts(layout, expected):
    @gives(expected, range(8))
    def _(a, out):
        T.annotate_layout({out: layout, a: make_linear_layout(a)})
        T.copy(a, out)


def test_the_edges_of_a_tensor_with_a_layout_stay_where_they_are():
    @gives([0, 3, 2, 7], [0, 1, 2, 3])
    def _(a, out):
        T.annotate_safe_value({a: 7})
        T.annotate_layout({a: T.Layout([4], lambda i: i ^ 1)})
        for i in T.Parallel(4):
            out[i] = a[i + 1]


def test_layouts_that_cannot_order_a_tensor():
    @fails("is for a GPU's own memories")
    def _(a, out):
        T.annotate_layout({a: make_swizzled_layout(a)})  # here

    @fails("the layout has shape (4,), but `a` has shape (8,)")
    def _(a, out):
        T.annotate_layout({a: T.Layout([4], lambda i: i)})  # here

    for forward in (lambda i: i * 2, lambda i: i | 1, lambda i: (i // 3, i % 3)):

        @fails("does not give each element a place of its own")
        def _(a, out):
            T.annotate_layout({a: T.Layout([8], forward)})  # noqa: B023  # here

    @fails("already has another layout")
    def _(a, out):
        T.annotate_layout({a: T.Layout([8], lambda i: 7 - i)})
        T.annotate_layout({a: T.Layout([8], lambda i: i ^ 1)})  # here
