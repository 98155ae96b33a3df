import re
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from tvm import tirx

import tilelang
import tilelang.language as T
from tilelang.ir import nodes, ops

from .kernels import scale

X = np.arange(24, dtype="float32").reshape(4, 6)
DYNAMIC = T.dynamic("m, n")


@pytest.fixture(params=["reference", "cpu", "toy"])
def target(request, toy):
    return request.param


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, "uint8")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


def test_outputs_come_back_bare_or_as_a_list(target):
    y = np.zeros_like(X)
    assert tilelang.compile(scale(), target=target)(read_only(X), 2, y) == []
    np.testing.assert_array_equal(y, X * 2)
    np.testing.assert_array_equal(tilelang.compile(scale(), -1, target=target)(X, np.int64(-3)), X * -3)
    assert [out.shape for out in tilelang.compile(scale(), [0, 2], target=target)(1)] == [(4, 6)] * 2


def test_unaligned_arrays(target):
    y = unaligned(np.zeros_like(X))
    tilelang.compile(scale(), target=target)(unaligned(X), 2, y)
    np.testing.assert_array_equal(y, X * 2)


def test_dynamic_and_empty_shapes(target):
    kernel = tilelang.compile(scale(DYNAMIC, "bfloat16"), -1, target=target)
    for shape in [(3, 5), (1, 1), (0, 4), (4, 0)]:
        y = kernel(np.ones(shape, ml_dtypes.bfloat16), 7)
        assert (y.shape, y.dtype.name, set(y.ravel().tolist()) - {7}) == (shape, "bfloat16", set())


def test_a_size_inside_an_expression(target):
    n = T.dynamic("n")

    @T.prim_func
    def odds(a: T.Tensor((2 * n + 1,), "int32"), out: T.Tensor((n,), "int32")):
        with T.Kernel(n) as i:
            out[i] = a[2 * i + 1]

    kernel = tilelang.compile(odds, -1, target=target)
    assert kernel(np.arange(7, dtype="int32")).tolist() == [1, 3, 5]
    with pytest.raises(ValueError, match="parameter a has a size of 6"):
        kernel(np.arange(6, dtype="int32"))
    with pytest.raises(tilelang.CompileError, match="dynamic size n cannot be worked out"):
        tilelang.compile(odds, [0, 1], target=target)


def test_declared_strides(target):
    a = nodes.buffer("a", (4, 3), "float32", strides=(nodes.var("pitch"), 2))
    body = ops.FILL.make(None, dst=nodes.whole(a), value=nodes.const(-1, "float32"))
    kernel = tilelang.compile(tirx.PrimFunc([a], body).with_attr("global_symbol", "blank"), target=target)
    x = X.copy()
    kernel(x[:, ::2])
    np.testing.assert_array_equal(x, np.where(X % 2, X, -1))
    with pytest.raises(ValueError, match=re.escape("must have strides (6, 2), but has (6, 1)")):
        kernel(x[:, :3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda y: (X, y), "scale takes 3 arguments (x, factor, y), but got 2"),
        (lambda y: (X.astype("float64"), 1, y), "x must have dtype float32, but has dtype float64"),
        (lambda y: (X.astype(">f4"), 1, y), "x must have dtype float32, but has dtype >f4"),
        (lambda y: (X.tolist(), 1, y), "x must be a tensor, not list"),
        (lambda y: (X[0], 1, y), "x must have shape (m, 6), but has shape (6,)"),
        (lambda y: (X[:, :5].copy(), 1, y), "x must have shape (m, 6) = (4, 6), but has shape (4, 5)"),
        (lambda y: (X[:3], 1, y), "y must have shape (m, 6) = (3, 6), but has shape (4, 6)"),
        (lambda y: (X, 1, read_only(y)), "y is written by the kernel, but the array is read-only"),
        (lambda y: (X, 1, np.lib.stride_tricks.as_strided(y, (4, 6), (4, 4))), "strides (1, 1) overlap"),
        (lambda y: (X, 128, y), "factor is 128, which is out of the range of int8"),
        (lambda y: (X, 1.5, y), "factor must be a scalar of dtype int8, not float"),
        (lambda y: (X, X, y), "factor must be a scalar of dtype int8, not ndarray"),
        (lambda y: (SimpleNamespace(array=X), 1, y), "y is on the host, but x is on the device"),
    ],
)
def test_wrong_arguments_are_named_and_nothing_is_written(toy, arguments, message):
    y = np.full((4, 6), -1, "float32")
    with pytest.raises(ValueError, match=re.escape(message)):
        tilelang.compile(scale((DYNAMIC[0], 6)), target="toy")(*arguments(y))
    assert (y == -1).all()


def test_float_scalars_round_and_do_not_overflow(target):
    @T.prim_func
    def spread(value: T.float16, out: T.Tensor((1,), "float32")):
        with T.Kernel(1):
            out[0] = value

    kernel = tilelang.compile(spread, -1, target=target)
    assert [kernel(value).item() for value in (2049, -np.inf)] == [2048, -np.inf]
    for value in (1e5, 10**400):
        with pytest.raises(ValueError, match="out of the range of float16"):
            kernel(value)


def test_device_tensors(toy):
    y = tilelang.compile(scale(DYNAMIC), -1, target="toy")(SimpleNamespace(array=X), 2)
    np.testing.assert_array_equal(y.array, X * 2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "int8"])
def test_torch_tensors(target, dtype):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X).to(getattr(torch, dtype)).requires_grad_("float" in dtype)
    kernel = tilelang.compile(scale(DYNAMIC, dtype), -1, target=target)
    torch.testing.assert_close(kernel(x, 3), x * 3)
    torch.testing.assert_close(kernel(x[:0], 3), x[:0])
    torch.testing.assert_close(kernel(x.T, 3), x.T * 3)
    y = torch.zeros_like(x)
    tilelang.compile(scale(DYNAMIC, dtype), target=target)(x[1:], torch.tensor(2), y[:3])
    torch.testing.assert_close(y[:3], x[1:] * 2)
    for wrong, message in [(x.to("meta"), "device meta"), (x.to_sparse(), "dense")]:
        with pytest.raises(ValueError, match=f"parameter x .*{message}"):
            kernel(wrong, 3)


def test_report_and_export_leave_inputs_alone(toy, tmp_path):
    kernel, y = tilelang.compile(scale(DYNAMIC), target="toy"), np.zeros_like(X)
    assert kernel.report(X, 2, y).counts == {"factor": 2, "m": 4, "n": 6}
    kernel.export(tmp_path, X, 2, y)
    assert "'n': 6" in (tmp_path / "counts.txt").read_text()
    assert not y.any()
    for without_inputs in (kernel.report, lambda: kernel.export(tmp_path)):
        with pytest.raises(ValueError, match=r"dynamic sizes \(m, n\), so this needs its inputs: x, factor, y"):
            without_inputs()


def two_stores(strides):
    @T.prim_func
    def main(a: T.StridedTensor((4,), strides, "float32"), b: T.StridedTensor((4,), strides, "float32")):
        with T.Kernel(1):
            a[0] = 5
            b[1] = b[0] + 1

    return main


@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_arguments_that_overlap_and_must_be_copied(name):
    strided, memory = tilelang.compile(two_stores((2,)), target=name), np.zeros(10, "float32")
    strided(memory[:8:2], memory[:8:2])
    assert memory[:4].tolist() == [5, 0, 6, 0]
    with pytest.raises(ValueError, match="shares memory"):
        strided(memory[:8:2], memory[2::2])
    strided(memory[:8:2], memory[1:8:2])
    assert memory[:4].tolist() == [5, 0, 6, 1]
    dense, unaligned = tilelang.compile(two_stores((1,)), target=name), np.zeros(17, "uint8")[1:].view("float32")
    for array in memory[4:8], unaligned:
        dense(array, array)
        assert array.tolist() == [5, 6, 0, 0]


def test_tensors_whose_memory_is_not_their_value(target):
    torch = pytest.importorskip("torch")
    kernel, freed = tilelang.compile(scale(), -1, target=target), torch.ones(4, 6)
    freed.untyped_storage().resize_(0)
    for good, bad, message in (torch.ones(4, 6), freed, "freed"), (np.ma.array(X), np.ma.masked_less(X, 2), "masked"):
        assert kernel(good, 2).tolist() == (good * 2).tolist()
        with pytest.raises(ValueError, match=f"parameter x .*{message}"):
            kernel(bad, 2)


def test_no_gradient_is_left_out_in_silence(target):
    torch = pytest.importorskip("torch")
    returning, writing = (tilelang.compile(scale(), out_idx, target=target) for out_idx in (-1, None))
    x, y = torch.ones(4, 6, requires_grad=True), torch.zeros(8, 6)
    for _ in range(2):  # the second call takes the short way
        writing(x, 2, y[4:])
        for result in returning(x, 2), y[4:]:
            assert result.tolist() == [[2] * 6] * 4
            with pytest.raises(RuntimeError, match="scale has no gradient"):
                (x + result).sum().backward()
    with pytest.raises(RuntimeError, match="has no gradient"):
        (x + tilelang.ops.softmax(x, target="reference")).sum().backward()

    class Doubled(torch.autograd.Function):
        forward = staticmethod(lambda _context, value: returning(value, 2))
        backward = staticmethod(lambda _context, gradient: returning(gradient.contiguous(), 2))

    x.grad = None
    (x + Doubled.apply(x)).sum().backward()
    assert x.grad.tolist() == [[3] * 6] * 4
    with torch.no_grad():
        assert not returning(x, 2).requires_grad
    writing(torch.ones(4, 6), 7, x)  # as an optimiser would
    assert x.is_leaf and x[0, 0] == 7


def test_autograd_sees_that_a_saved_tensor_was_overwritten(target):
    torch = pytest.importorskip("torch")
    kernel, weight, y = tilelang.compile(scale(), target=target), torch.ones(4, 6, requires_grad=True), torch.ones(4, 6)
    for _ in range(2):
        loss = (weight * y).sum()
        kernel(torch.ones(4, 6), 5, y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        kernel(torch.ones(4, 6), 3, y := torch.zeros(4, 6))
    assert y[0, 0] == 3


def test_a_memory_config_needs_outputs_on_a_device():
    @tilelang.jit(target="reference")
    def double(X: T.Tensor((4,), "float32")):
        Y = T.empty((4,), "float32")
        with T.Kernel(1):
            for i in T.Parallel(4):
                Y[i] = X[i] * 2
        return Y

    x = np.ones(4, np.float32)
    np.testing.assert_array_equal(double(x, memory_config=None), 2 * x)
    with pytest.raises(ValueError, match="parameter Y goes to the host, as the inputs are there"):
        double(x, memory_config="L1")
    with pytest.raises(ValueError, match="allocates 1 of its tensors, but memory_config has 2"):
        double.compile(x).report(x, memory_config=["L1", "L1"])
