"""Arrays that are not contiguous or are passed twice, and what the host checks and returns, on every target."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir import nodes

X = np.arange(-48, 48, dtype="int8").reshape(8, 12)


def add(shape=(4, 6)):
    @T.prim_func
    def main(a: T.Tensor(shape, "int8"), b: T.Tensor(shape, "int8"), c: T.Tensor(shape, "int8")):
        with T.Kernel(1):
            for i, j in T.Parallel(*shape):
                c[i, j] = a[i, j] + b[i, j]

    return main


def test_any_strides(anywhere):
    kernel = tilelang.compile(add(), **anywhere)
    for a, b in (X[::2, ::2], X[:6, :4].T), (X[::-2, ::-2], np.broadcast_to(X[0, :6], (4, 6))):
        memory, expected = X.copy(), X.copy()
        kernel(a, b, memory[::-2, 3:9])
        expected[::-2, 3:9] = a + b
        np.testing.assert_array_equal(memory, expected)
    dense = X[:4, :6].copy()
    report = kernel.report(X[::2, ::2], dense, X.copy()[:4, :6])
    assert report.counts["host_copy_bytes"] == 3 * 24
    assert report.host_work[-2:] == [
        "copy a into row-major order (24 bytes)",
        "copy c into row-major order, and back (24 bytes)",
    ]
    assert "host_copy_bytes" not in kernel.report(dense, dense, dense.copy()).counts


def test_declared_strides_take_a_reversed_or_transposed_array():
    @tilelang.jit(target="cpu")
    def copied(x, z):
        step, pitch = T.dynamic("step"), T.const("pitch")
        x: T.StridedTensor((4, 6), (step, 1), "int8")
        z: T.StridedTensor((4, 6), (pitch, 1), "int8")
        y = T.empty((4, 6), "int8")
        with T.Kernel(1):
            for i, j in T.Parallel(4, 6):
                y[i, j] = x[i, j] - z[i, j]
        return y

    for x in X[::-2, :6], X[:6, :4].T:
        np.testing.assert_array_equal(copied(x, X[::-2, 6:]), x - X[::-2, 6:])


def test_one_array_passed_twice(anywhere):
    kernel = tilelang.compile(add(), **anywhere)
    for x in X[:4, :6].copy(), X.copy()[::-2, ::2]:
        before, y = x.copy(), np.zeros((4, 6), "int8")
        kernel(x, x, y)
        kernel(y, x, x)
        kernel(y, y, y)
        np.testing.assert_array_equal([x, y], [before * 3, before * 4])
    with pytest.raises(ValueError, match="c is written, and shares memory with a, which is another view"):
        kernel(y[::-1], x, y)


def test_a_store_under_one_name_is_seen_under_the_other(where):
    n = T.dynamic("n")

    @T.prim_func
    def main(a: T.Tensor((n, 32), "float32"), b: T.Tensor((32, 32), "float32"), c: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                b[i, j] = b[i, j] + 1
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                c[i, j] = a[i, j] * 2

    x = np.ones((32, 32), "float32")
    assert (tilelang.compile(main, -1, **where)(x, x) == 4).all() and (x == 2).all()


def promising(promises):
    n = T.dynamic("n")

    @T.prim_func
    def main(x: T.Tensor((n,), "int8"), most: T.int32, y: T.Tensor((n,), "int8")):
        if promises:
            T.assume(n % 4 == 0)
        with T.Kernel(T.ceildiv(n, 4)) as block:
            if promises:
                T.assume(block < most and x[0] > 100)
            for i in T.Parallel(4):
                if promises:
                    T.assume(i < 4)
                y[block * 4 + i] = x[block * 4 + i]

    return main


def test_assumptions_are_checked_before_anything_is_written(anywhere):
    kernel, y = tilelang.compile(promising(True), **anywhere), np.zeros(8, "int8")
    for size, most, line in (6, 2, r"n % 4 == 0(?s:.*)n = 6"), (8, 1, "block < most"):
        with pytest.raises(tilelang.SimulationError, match=rf"`T.assume` does not hold(?s:.*){line}"):
            kernel(X[0, :size], most, y[:size])
    assert not y.any()
    kernel(X[0, :8], 2, y)
    np.testing.assert_array_equal(y, X[0, :8])
    assert nodes.equal(kernel.executable.kernel["main"], promising(False))


def test_assumptions_that_are_static_or_out_of_the_hosts_reach():
    def main(size):
        @T.prim_func
        def body(x: T.Tensor((size,), "int32"), k: T.int32):
            T.assume(size % 2 == 0)
            with T.Kernel(1, threads=4):
                first = x[0]
                T.assume(first > 5)
                T.assume(T.get_thread_binding() < 2)
                if first > 5:
                    T.assume(k > 5)
                if k > 1:
                    T.assume(k > 2)
                x[1] = 1

        return body

    with pytest.raises(tilelang.CompileError, match=r"does not hold(?s:.*)size % 2 == 0"):
        main(3)
    kernel, x = tilelang.compile(main(2), target="cpu"), np.zeros(2, "int32")
    kernel(x, 1)
    assert x.tolist() == [0, 1]
    with pytest.raises(tilelang.SimulationError, match="k > 2"):
        kernel(x, 2)


@pytest.mark.parametrize("first_line", ["import torch", "from torch import nn", "import torch.nn.functional as F", ""])
def test_with_no_tensor_input_the_outputs_are_the_programs_kind(first_line):
    pytest.importorskip("torch")
    kernel = tilelang.compile(add(), [0, 1, 2], target="cpu")
    exec(f"{first_line}\nresults = kernel() + kernel()", names := {"kernel": kernel})
    assert {type(each).__name__ for each in names["results"]} == {"Tensor" if first_line else "ndarray"}


def test_par_compile():
    kernels = tilelang.par_compile([add(), None, add((8, 12))], -1, target="cpu", num_workers=2, ignore_error=True)
    assert kernels[1] is None and kernels[0].params[0].shape == (4, 6)
    np.testing.assert_array_equal(kernels[2](X, X), X * 2)
    with pytest.raises(tilelang.CompileError, match="cannot compile an object"):
        tilelang.par_compile([add(), None], target="cpu")
