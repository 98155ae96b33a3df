import inspect

import numpy as np
import pytest

import tilelang.language as T
from tilelang.language import reduce_op

from .helpers import apply, fails, gives

GRID = np.arange(24, dtype="int32").reshape(2, 3, 4)
EIGHT = range(1, 9)


def test_elements_outside_a_tensor():
    @gives([[3, 2, 1], [0, 1, 2]], [1, 2, 3])
    def _(a, out):
        for i in T.Parallel(3):
            out[0, i] = a[-1 - i]
            out[1, i] = a[i - 1]
            out[2, i] = 5


def test_two_points_copy_one_element():
    @gives([99, 3], EIGHT)
    def _(a, out):
        T.copy(a[2], out[1])


def test_a_point_is_a_corner_on_the_trailing_axes():
    @gives(GRID[1, 1:3, 1:4], GRID)
    def _(a, out):
        T.copy(a[1, 1, 1], out)


def test_unit_axes_are_dropped():
    @gives(GRID[:, 1, -3:], GRID)
    def _(a, out):
        T.copy(a[:, 1, -3:], out)


def test_extents_are_found_through_names():
    @gives([3, 4], EIGHT)
    def _(a, out):
        tile = T.alloc_shared(2, "int32")
        lo = a[0] * 2
        hi = lo + 2
        assert a[lo:hi].shape == (2,)
        T.copy(a[lo:hi], tile)
        T.copy(tile, out)


def test_the_private_side_sets_the_count():
    with pytest.warns(UserWarning, match="may run past the slice") as caught:

        @gives([1, 2, 3, 4, 99], EIGHT)
        def _(a, out):
            tile = T.alloc_fragment(4, "int32")
            T.copy(a[0:2], tile)
            T.copy(tile, out[0:2])

    assert len(caught) == 2


def test_a_run_time_length_leaves_the_rest_alone():
    @gives([1, 2, 3, 99], EIGHT)
    def _(a, out):
        n = a[2]
        T.copy(a[0:n], out[0:n])


@pytest.mark.filterwarnings("error")
def test_safe_value():
    @gives([7, 8, -99, -99], EIGHT)
    def _(a, out):
        T.annotate_safe_value({a: -99})
        tile = T.alloc_shared(4, "int32")
        T.copy(a[6:], tile)
        T.copy(tile, out)


def test_copy_and_fill_convert():
    @gives([-1, 2, 3, 0], [-1.5, 2.5], "int8")
    def _(a, out):
        T.async_copy(a, out[:2])
        T.fill(out[2:3], a[1] + 1)
        T.clear(out[3:])


def test_refused_copies():
    @fails("whole buffers need the same shape")
    def _(a, out):
        T.copy(a, T.alloc_shared((1, 8), "int32"))  # here

    @fails("has more axes than")
    def _(a, out):
        T.copy(a[0], T.alloc_shared((1, 8), "int32"))  # here

    @fails("does not broadcast")
    def _(a, out):
        T.copy(a[0:2], T.alloc_shared((2, 2), "int32"))  # here

    @fails("the destination is too small")
    def _(a, out):
        T.copy(a[0:8], T.alloc_shared(4, "int32"))  # here

    @fails("takes 1 indices, not 2")
    def _(a, out):
        T.copy(a[0, :], out)  # here


def test_on_chip_overruns():
    @fails("index 11 is outside axis 0 of `tile`")
    def _(a, out):
        tile = T.alloc_shared(8, "int32")
        T.fill(tile[6:12], 1)  # here

    @fails("index 8 is outside axis 0 of `tile`")
    def _(a, out):
        tile = T.alloc_shared(8, "int32")
        for i in T.Parallel(8):
            after = i + 1
            out[i] = tile[after]  # here


def test_guarded_on_chip_accesses_are_accepted():
    @gives([2, 0, 1, 99], [1, 2])
    def _(a, out):
        tile = T.alloc_shared(2, "int32")
        T.copy(a, tile)
        for i in T.serial(2):
            out[i] = T.if_then_else(i < 1, tile[i + 1], 0)
            if i > 0:
                out[2] = tile[i - 1]


def test_on_chip_shapes_are_static():
    @fails("known at compile time")
    def _(a, out):
        T.alloc_shared((a[0], 4), "int32")  # here


@pytest.mark.parametrize("flags", [(False, False), (True, False), (False, True)])
def test_gemm_of_slices_with_a_run_time_clear(flags):
    values = np.arange(32, dtype="int8").reshape(2, 4, 4)

    def body(a, out):
        tiles, acc = T.alloc_shared(a.shape, "int8"), T.alloc_fragment((4, 4), "int32")
        T.copy(a, tiles)
        T.fill(acc, 1000)
        for k in T.serial(2):
            T.gemm(tiles[0, :, :], tiles[1, :, :], acc, *flags, clear_accum=k == 0, k_pack=2)
        T.copy(acc, out)

    x, y = (m.T if flag else m for m, flag in zip(values.astype("int32"), flags, strict=True))
    assert apply(body, values, (4, 4), "int32") == (2 * x @ y).tolist()


def test_gemm_shapes_must_agree():
    @fails("(4, 8)")
    def _(a, out):
        x, acc = T.alloc_shared((4, 8), "float16"), T.alloc_fragment((4, 4), "float32")
        T.gemm(x, x, acc)  # here


def reduced(reduce, values, shape, **keywords):
    def body(a, out):
        tile, result = T.alloc_shared(a.shape, a.dtype), T.alloc_fragment(shape, a.dtype)
        T.copy(a, tile)
        T.fill(result, 10)
        reduce(tile, result, **keywords)  # here
        T.copy(result, out)

    return apply(body, values, shape)


@pytest.mark.parametrize("module", [T, reduce_op])
@pytest.mark.parametrize("kind", ["sum", "max", "min"])
@pytest.mark.parametrize(("dim", "keepdims"), [(-1, False), (0, True), (-2, False)])
def test_reductions(module, kind, dim, keepdims):
    expected = getattr(GRID, kind)(dim, keepdims=keepdims)
    assert reduced(getattr(module, f"reduce_{kind}"), GRID, expected.shape, dim=dim) == expected.tolist()


def test_reduction_onto_the_old_value():
    assert reduced(T.reduce_sum, [1, 2, 3], (1,), clear=False) == [16]


def test_nan_in_reductions():
    row = np.array([1, np.nan], "float16")
    assert reduced(T.reduce_max, row, (1,)) == [1]
    assert np.isnan(reduced(T.reduce_max, row, (1,), nan_propagate=True))
    assert np.isnan(reduced(reduce_op.reduce_min, row, (1,), annotations={"nan_propagate": True}))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"dim": 0}, r"\(3, 4\)"), ({"dim": 3}, "`dim` is 3"), ({"batch": 0}, "`batch`")],
)
def test_refused_reductions(keywords, message):
    with pytest.raises(ValueError, match=f"(?s){message}.*# here"):
        reduced(T.reduce_sum, GRID, (2, 3), **keywords)


def test_reductions_stay_on_chip():
    @fails("global", error=ValueError)
    def _(a, out):
        T.reduce_sum(a, T.alloc_fragment(1, "int32"))  # here


def test_reduction_signatures():
    plain = ["buffer", "out", "dim", "clear", "batch", "annotations"]
    assert list(inspect.signature(reduce_op.reduce_max).parameters) == plain
    assert list(inspect.signature(T.reduce_max).parameters) == [*plain[:5], "nan_propagate", "annotations"]
