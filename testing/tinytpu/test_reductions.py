"""Reductions and scans of int8, on the device."""

import pytest

import tilelang
import tilelang.language as T

from .kernels import check

pytestmark = pytest.mark.usefixtures("brief_search")


def reduction(M, N, kind, dim, out="int32", clear=True):
    kept = (M, N)[1 - dim]

    @T.prim_func
    def main(X: T.Tensor((M, N), "int8"), Y: T.Tensor((kept,), out)):
        with T.Kernel(1):
            x, y = T.alloc_fragment((M, N), "int8"), T.alloc_fragment((kept,), out)
            T.copy(X, x)
            T.copy(Y, y)
            T.reduce(x, y, kind, dim, clear)
            T.copy(y, Y)

    return main


@pytest.mark.parametrize(("dim", "clear"), [(0, True), (1, False)])
@pytest.mark.parametrize("out", ["int8", "int32"])
@pytest.mark.parametrize("kind", ["sum", "abssum", "max", "absmax", "min"])
def test_each_kind(kind, out, dim, clear):
    # The greater of two arbitrary int32 values takes many launches, and has a test of its own.
    check(reduction(3, 5, kind, dim, out, clear or (out == "int32" and "sum" not in kind)))


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (33, 65)])
@pytest.mark.parametrize("kind", ["sum", "max"])
def test_shapes(kind, shape):
    check(reduction(*shape, kind, dim=1), seeds=2)


@pytest.mark.parametrize("kind", ["bitand", "bitor", "bitxor"])
def test_bitwise_kinds_are_refused_by_name(kind):
    with pytest.raises(tilelang.CompileError, match=f"(?s)cannot reduce by {kind}.*T.reduce"):
        tilelang.compile(reduction(4, 4, kind, dim=1), target="tinytpu")


def test_a_running_max_sees_the_padding_of_a_ragged_row():
    @T.prim_func
    def main(X: T.Tensor((3, 203), "int8"), Y: T.Tensor((3,), "int8")):
        with T.Kernel(1):
            x, y = T.alloc_fragment((3, 2), "int8"), T.alloc_fragment((3,), "int8")
            T.fill(y, -128)
            for k in T.serial(102):
                T.copy(X[0, k * 2], x)
                for i, j in T.Parallel(3, 2):
                    x[i, j] = T.min(x[i, j], 0)
                T.reduce_max(x, y, clear=False)
            T.copy(y, Y)

    check(main)


@pytest.mark.parametrize(("scan", "dtype", "reverse"), [("cumsum", "int32", False), ("cummax", "int8", True)])
def test_scans(scan, dtype, reverse):
    @T.prim_func
    def main(X: T.Tensor((2, 5), "int8"), Y: T.Tensor((2, 5), dtype)):
        with T.Kernel(1):
            x = T.alloc_fragment((2, 5), dtype)
            T.copy(X, x)
            getattr(T, scan)(x, dim=1, reverse=reverse)
            T.copy(x, Y)

    check(main)


@pytest.mark.parametrize(("op", "dtype"), [("sum", "int32"), ("max", "int8"), ("min", "int8")])
def test_a_reducer_epoch(op, dtype):
    @T.prim_func
    def main(X: T.Tensor((4, 24), "int8"), Y: T.Tensor((4,), dtype)):
        with T.Kernel(1):
            x, y = T.alloc_fragment((4, 8), "int8"), T.alloc_fragment((4,), dtype)
            reducer = T.alloc_reducer((4,), dtype, op=op)
            T.reducer_init(reducer)
            for k in T.Pipelined(3):
                T.copy(X[0, k * 8], x)
                for i, j in T.Parallel(4, 8):
                    T.reducer_update(reducer[i], T.cast(x[i, j], dtype))
            T.finalize_reducer(reducer, y)
            T.copy(y, Y)

    check(main)


@pytest.mark.parametrize(("kind", "dtype"), [("sum", "int32"), ("max", "int8"), ("min", "int32")])
def test_a_warp_reduction(kind, dtype):
    @T.prim_func
    def main(X: T.Tensor((64,), "int8"), Y: T.Tensor((64,), dtype)):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            Y[thread] = getattr(T, f"warp_reduce_{kind}")(T.cast(X[thread], dtype))

    check(main)
