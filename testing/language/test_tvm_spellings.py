"""Pointers, symbols, and kernels that state their launch in another way, or not at all."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .helpers import fails, gives, refused

X = np.arange(24, dtype="float32").reshape(4, 6)


def test_pointers_take_tensors(where):
    @T.prim_func
    def main(x: T.ptr, y: T.handle, rows: T.int32):
        columns = T.int32()
        source = T.make_tensor(x, (rows, columns), strides=(6, 1))
        target = T.match_buffer(y, (rows, columns), "float32", align=16)
        with T.Kernel(rows) as row:
            for j in T.parallel(1, 6):
                target[row, j] = source[row, j] + columns

    kernel = tilelang.compile(main, -2, **where)
    np.testing.assert_array_equal(kernel(X[:, :5], 4), np.c_[np.zeros(4), X[:, 1:5] + 5])
    with pytest.raises(ValueError, match="parameter x must be a tensor, not int"):
        kernel(X.ctypes.data, 4)
    with pytest.raises(ValueError, match="parameter x must have shape"):
        kernel(X, 5)


def test_an_eager_function_with_a_pointer():
    @tilelang.jit(target="reference")
    def flattened(x: T.ptr):
        m, n = T.const("m, n")
        x, flat = T.make_tensor(x, (m, n)), T.make_tensor(x, (m * n,))
        y = T.empty(m * n)
        T.copy(flat, y)
        return y

    np.testing.assert_array_equal(flattened(X), X.ravel())
    assert flattened.compile(T.ptr(), m=2, n=3).params[0].shape == (2, 3)


def test_a_prim_func_with_an_empty_output():
    @T.prim_func
    def main(x: T.ptr):
        y = T.empty((4, 6))
        T.copy(T.Tensor.from_ptr(x, (4, 6)), y)
        return y

    kernel = tilelang.compile(main, target="reference")
    np.testing.assert_array_equal(kernel(X), X)
    assert kernel.run_once().shape == (4, 6)
    with pytest.raises(tilelang.CompileError, match="`out_idx` cannot be combined"):
        tilelang.compile(main, 0, target="reference")


def test_addresses_are_refused():
    with refused("cannot hold addresses, nor a table of them"):
        T.Tensor(4, T.ptr)  # here

    @fails("cannot hold addresses")
    def _(a, out):
        T.make_tensor(a[0], (4,), "int32")  # here

    with refused("the shape of `x` cannot depend on an index"):

        @T.prim_func
        def by_block(x: T.ptr):
            with T.Kernel(2) as block:
                T.make_tensor(x, (block + 1,))  # here

    with refused("the pointer `x` never gets a shape"):

        @T.prim_func
        def main(x: T.ptr):  # here
            pass


def test_symbols_from_outside_are_different_sizes():
    m, n, k = T.int32(), T.int32(), T.Var("k", "int32")
    assert isinstance(k, T.Var) and isinstance(m + 1, T.PrimExpr) and not isinstance(4, T.Var)

    @T.prim_func
    def main(x: T.Tensor((m, n)), unused: T.Tensor(k), y: T.Tensor((n, m))):
        for i, j in T.grid(m, n):
            y[j, i] = x[i, j]

    np.testing.assert_array_equal(tilelang.compile(main, -1, target="cpu")(X, X[0]), X.T)


def test_statements_outside_any_launch(where):
    @T.prim_func
    def main(x: T.Tensor((4, 6)), y: T.Tensor((4, 6))):
        between, tile = T.alloc_buffer((4, 6)), T.alloc_buffer(6, scope="shared")
        first = x[0, 1]
        for i, j in T.Parallel(4, 6):
            between[i, j] = x[i, j] + first
        with T.Kernel(4) as row:
            T.copy(between[row, :], tile)
            T.copy(tile, y[3 - row, :])
        T.atomic_add(y[0, 0], 100)

    expected = X[::-1] + 1
    expected[0, 0] += 100
    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(X), expected)


def test_a_buffer_outside_cannot_carry_values_into_a_launch():
    with refused("`tile` belongs to statements outside any `T.Kernel`"):

        @T.prim_func
        def main(x: T.Tensor(4)):
            tile = T.alloc_shared(4, "float32")  # here
            T.clear(tile)
            with T.Kernel():
                T.copy(tile, x)


def test_bindings_make_a_launch(where):
    @T.prim_func
    def main(x: T.Tensor((4, 6)), y: T.Tensor((4, 6))):
        for row in T.thread_binding(4, thread="blockIdx.x"):
            for column in T.thread_binding(6, thread="threadIdx.x"):
                y[row, column] = x[row, column] * 2
        block, row = T.launch_thread("blockIdx.y", 2), T.launch_thread("threadIdx.y", 2)
        column = T.launch_thread("threadIdx.x", 6)
        y[block * 2 + row, column] += T.get_thread_extent(0)

    np.testing.assert_array_equal(tilelang.compile(main, -1, **where)(X), X * 2 + 6)


def test_while_let_and_var():
    @T.macro
    def advance(count: T.Var):
        count += 1

    @gives([99, 10, 99, 30, 99])
    def _(a, out):
        count, tens = T.alloc_var("int32"), T.int32()
        with T.While(count < 9):
            advance(count)
            if count == 2:
                T.continue_loop()
            if count == 4:
                T.break_loop()
            T.let(tens, count * 10)
            out[count] = tens

    @fails("`break` cannot leave a `T.While`")
    def _(a, out):
        for _ in T.serial(2):
            with T.While(a[0] < 9):
                break  # here


@pytest.mark.parametrize("column_major", [True, False])
def test_a_scheduler_visits_each_tile_once(column_major):
    @T.prim_func
    def main(order: T.Tensor((3, 5), "int32")):
        with T.Kernel(4, threads=1) as block:
            tiles = T.PersistentTileScheduler(3, 5, swizzle_size=2, column_major=column_major)
            tiles.init(block)
            while tiles.valid():
                order[tiles.m_idx, tiles.n_idx] = tiles.current_iter * 4 + block + 1
                tiles.next_tile()

    by_columns = [[1, 2, 7, 8, 13], [3, 4, 9, 10, 14], [5, 6, 11, 12, 15]]
    by_rows = [[1, 3, 5, 7, 9], [2, 4, 6, 8, 10], [11, 12, 13, 14, 15]]
    found = tilelang.compile(main, -1, target="reference")()
    assert found.tolist() == (by_columns if column_major else by_rows)


def test_4_bit_tensors_with_strides_and_a_dynamic_last_axis(where):
    n, step = T.dynamic("n, step")

    @T.prim_func
    def main(x: T.StridedTensor((3, n), (step, 1), "uint4"), y: T.Tensor((3, n), "int32")):
        with T.Kernel(T.ceildiv(n, 64)) as b:
            for i, j in T.Parallel(3, 64):
                y[i, b * 64 + j] = x[i, b * 64 + j] + x.strides[0]

    kernel, whole = tilelang.compile(main, -1, **where), np.arange(240, dtype="uint8").reshape(6, 40)
    for x in (whole[::2, :35], whole[:3, :4]):
        expected = np.stack([x & 15, x >> 4], -1).reshape(3, -1).astype("int32") + 2 * x.strides[0]
        np.testing.assert_array_equal(kernel(x), expected)


def test_4_bit_tensors_need_whole_bytes():
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor(n, "int32"), y: T.Tensor(n, "int4")):
        pass

    with pytest.raises(ValueError, match="y has two elements in each byte, so n cannot be 5"):
        tilelang.compile(main, -1, target="reference")(np.zeros(5, "int32"))
    with refused("needs a last stride of 1"):

        @T.prim_func
        def strided(x: T.StridedTensor((2, 4), (8, 2), "int4")):  # here
            pass
