import numpy as np
import pytest

import tilelang
import tilelang.language as T

from ..language.helpers import fails

RNG = np.random.default_rng(0)


def gemv(rows, depth, block, lanes, run, axis=1, by_warp=False):
    """Each thread adds up runs of neighbours, and the threads along `axis` then add up their totals."""

    @T.prim_func
    def main(x: T.Tensor(depth, "float16"), w: T.Tensor((rows, depth), "float16"), y: T.Tensor(rows, "float16")):
        with T.Kernel(T.ceildiv(rows, block), threads=(block, lanes) if axis else (lanes, block)) as b:
            row, lane = T.get_thread_binding(1 - axis), T.get_thread_binding(axis)
            xs, ws = T.alloc_local(run, "float16"), T.alloc_local(run, "float16")
            own, total = T.alloc_local(1, "float32"), T.alloc_local(1, "float32")
            T.clear(own)
            for trip in T.serial(T.ceildiv(depth, lanes * run)):
                for k in T.vectorized(run):
                    column = (trip * lanes + lane) * run + k
                    xs[k], ws[k] = x[column], w[b * block + row, column]
                for k in T.serial(run):
                    own[0] += xs[k].astype("float32") * ws[k].astype("float32")
            if by_warp:
                total[0] = T.warp_reduce_sum(own[0])
            else:
                reducer = T.comm_reducer(lambda a, b: a + b, [T.float32(0)])
                with T.attr(reducer, "reduce_scope", T.reinterpret(T.uint64(0), dtype="handle")):
                    T.evaluate(T.tvm_thread_allreduce(T.uint32(1), own[0], True, total[0], lane, dtype="handle"))
            if axis or lane == 0:
                y[b * block + row] = total[0]

    return main


@pytest.mark.parametrize("form", [(2, 32, 8, 1), (4, 32, 4, 0, True)])
def test_a_gemv(where, form):
    x, w = (RNG.integers(-3, 4, shape).astype("float16") for shape in (300, (45, 300)))
    kernel = tilelang.compile(gemv(45, 300, *form), -1, **where)
    np.testing.assert_array_equal(kernel(x, w), w.astype("float32") @ x)


def test_a_gemv_is_a_gemm_near_the_floor():
    report = tilelang.compile(gemv(2048, 2048, 2, 32, 8), -1, target="tenstorrent").report()
    assert "Scalar path" not in str(report) and report.counts["matmul_block"]
    assert report.cycles < 1.6 * report.counts["floor_cycles"]


def test_threads_that_stride_along_a_row(where):
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((3, n)), out: T.Tensor(3)):
        with T.Kernel(3, threads=64) as row:
            thread, own = T.get_thread_binding(), T.alloc_var("float32", init=0)
            for k in T.serial(thread, n - 1, 64):
                own += x[row, k] + 1
            with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):
                T.tvm_thread_allreduce(1, own, True, own, thread)
            out[row] = own

    x = RNG.integers(-9, 9, (3, 150)).astype("float32")
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), (x[:, :-1] + 1).sum(1))


def test_a_total_that_its_thread_reads_stays_its_own(where):
    @T.prim_func
    def main(x: T.Tensor((3, 32), "int32"), out: T.Tensor(32, "int32")):
        with T.Kernel(threads=32):
            lane, own = T.get_thread_binding(), T.alloc_var("int32", init=0)
            for k in T.serial(3):
                own += x[k, lane]
            total = T.warp_reduce_sum(own)
            out[lane] = total - own

    x = RNG.integers(-99, 99, (3, 32)).astype("int32")
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), x.sum() - x.sum(0))


@pytest.mark.parametrize("dims", [(1,), (0, 2)])
def test_along_any_axes_with_a_condition(where, dims):
    @T.prim_func
    def main(x: T.Tensor((2, 3, 8), "float32"), out: T.Tensor((2, 3, 8), "float32")):
        with T.Kernel(threads=(8, 3, 2)):
            at, top = T.get_thread_bindings(), T.alloc_var("float32")
            value, reducer = x[at[::-1]], T.comm_reducer(T.max, [-9])
            T.attr(reducer, "reduce_scope", 0)
            T.tvm_thread_allreduce(1, value, value < 0.5, top, *[at[dim] for dim in dims])
            out[at[::-1]] = top

    x = RNG.uniform(0, 1, (2, 3, 8)).astype("float32")
    expected = np.where(x < 0.5, x, -9).max(tuple(2 - dim for dim in dims), keepdims=True)
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), np.broadcast_to(expected, x.shape))


def test_a_combiner_of_ones_own(where):
    def argmax(a, i, b, j):
        return T.max(a, b), T.Select((a > b) | ((a == b) & (i < j)), i, j)

    @T.prim_func
    def main(x: T.Tensor((4, 16), "int32"), out: T.Tensor(4, "int32")):
        with T.launch_thread("threadIdx.x", 16) as lane:
            row = T.launch_thread("threadIdx.y", 4)
            top, place = T.alloc_var("int32"), T.alloc_var("int32")
            with T.attr(T.comm_reducer(argmax, [-99, -1]), "reduce_scope", 0):
                T.tvm_thread_allreduce(2, x[row, lane], lane, True, top, place, lane)
            if lane == 0:
                out[row] = place

    x = RNG.integers(0, 9, (4, 16)).astype("int32")
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(x), x.argmax(1))


def test_misuse():
    adding = T.comm_reducer(lambda a, b: a + b, [0])

    @fails("needs to be told how to combine values")
    def _(a, out):
        T.tvm_thread_allreduce(1, a[0], True, out[0], T.get_thread_binding())  # here

    @fails("is no thread index")
    def _(a, out):
        with T.attr(adding, "reduce_scope", 0):
            T.tvm_thread_allreduce(1, a[0], True, out[0], T.get_thread_binding() // 2)  # here

    @fails("elements to store to and thread indices")
    def _(a, out):
        with T.attr(adding, "reduce_scope", 0):
            T.tvm_thread_allreduce(1, a[0], True, out[0])  # here

    @fails("threadIdx.x has an extent of 128, not 64")
    def _(a, out):
        T.launch_thread("threadIdx.x", 64)  # here
