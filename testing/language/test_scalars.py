import math

import numpy as np
import pytest
import tvm
from tvm import tirx

import tilelang.language as T
from tilelang.ir import nodes
from tilelang.ir.scalar_ops import SCALAR_OPS

from .helpers import apply, fails, gives
from .helpers import run as run_func

INF, NAN = math.inf, math.nan


def each(function, values, dtype=None):
    def body(a, out):
        for i in T.Parallel(a.shape[0]):
            out[i] = function(a[i])

    return apply(body, values, dtype=dtype)


def scalar(dtype):
    return T.cast(nodes.var("x", dtype), dtype)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "int8", "int8"),
        ("int8", "int32", "int32"),
        ("int32", "uint32", "uint32"),
        ("uint8", "int16", "int16"),
        ("int64", "float16", "float16"),
        ("float16", "float32", "float32"),
        ("float16", "bfloat16", "float32"),
        ("bool", "int8", "int8"),
        ("float16", 0.5, "float32"),
        ("float64", 0.5, "float64"),
        ("float16", 2, "float16"),
        ("int8", 1, "int32"),
        ("int32", 2**40, "int64"),
        ("float16", np.float32(2), "float32"),
    ],
)
def test_promotion(left, right, result):
    a, b = scalar(left), scalar(right) if isinstance(right, str) else right
    assert (a * b).dtype == (b + a).dtype == result


def test_bitwise_operators_give_a_python_int_the_other_type():
    assert (scalar("int8") & 15).dtype == (scalar("int8") >> 4).dtype == "int8"
    assert each(lambda x: x & 0xFF, np.array([-1], "int8"), "int32") == [255]


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (lambda x: x // 2, [-7, 7], [-4, 3]),
        (lambda x: x % 2, [-7, 7], [1, 1]),
        (lambda x: T.truncdiv(x, 2), [-7, 7], [-3, 3]),
        (lambda x: T.truncmod(x, 2), [-7, 7], [-1, 1]),
        (lambda x: T.ceildiv(x, 2), [-7, 7, 8], [-3, 4, 4]),
        (lambda x: T.align_up(x, 4), [0, 5], [0, 8]),
        (lambda x: T.Cast("int8", x), [200], [-56]),
        (lambda x: T.clamp(x, -1, 2), [-5, 1, 5], [-1, 1, 2]),
        (lambda x: T.abs(x) + abs(x), [-5, 1], [10, 2]),
        (lambda x: (~x ^ 1 | 8) << 1, [5], [(~5 ^ 1 | 8) << 1]),
        (lambda x: x**3, [-2], [-8]),
        (T.popcount, [0, 7, -1], [0, 3, 32]),
        (T.clz, [0, 1, 256, -1], [32, 31, 23, 0]),
        (lambda x: x.astype(T.int32), [-1.7, 1.7], [-1, 1]),
        (lambda x: x * 0.0, [INF, NAN, 1.0], [NAN, NAN, 0]),
        (lambda x: 1 / -x, [0.0], [-INF]),
        (lambda x: x % 2, [-0.5], [1.5]),
        (lambda x: x**0.5, [9.0], [3]),
        (T.round, [0.5, 1.5, -2.5], [0, 2, -2]),
        (lambda x: T.round(x, "ties-away-from-zero"), [0.5, -2.5], [1, -3]),
        (T.isinf, [-INF, NAN, 1.0], [1, 0, 0]),
        (T.isfinite, [-INF, NAN, 1.0], [0, 0, 1]),
        (T.exp2, [-INF], [0]),
        (lambda x: T.reinterpret(x, "int32") >> 23, [1.0], [127]),
        (lambda x: T.reinterpret("int32", x) >> 23, [1.0], [127]),
        (lambda x: T.Select(T.And(x > 0, T.Not(x > 2)), x, 0), [-1.0, 1.0, 3.0], [0, 1, 0]),
        (lambda x: tirx.const(2, "float32") * tirx.sqrt(x) + x, [9.0], [15]),
        (lambda x: T.if_then_else(tirx.const(2, "int32") == x, tirx.max(x, 5), 0), [2, 3], [5, 0]),
    ],
)
def test_functions(function, values, expected):
    np.testing.assert_array_equal(each(function, values), expected)


@pytest.mark.parametrize("name", sorted(set(SCALAR_OPS) - {"round_away"}))
def test_each_scalar_op_has_its_name(name):
    op, x = SCALAR_OPS[name], 1.25 if name == "acosh" else 0.75
    rest = [0.5] * (op.arity - 1)
    assert each(lambda v: getattr(T, name)(v, *rest), [x]) == [pytest.approx(float(op.meaning(x, *rest)))]


def test_constants():
    assert T.ceildiv(10, 4) == T.ceil(T.log2(5)).value == 3
    assert type(T.cdiv(np.int64(10), 4)) is type(T.max(1, 2)) is int
    assert isinstance((-T.infinity("bfloat16")).asobject(), tirx.FloatImm)
    assert (T.max_value("float16").value, T.min_value(T.int8).value) == (65504, -128)
    assert (T.float16(1e9).value, T.float16(0.1).value) == (INF, float(np.float16(0.1)))


def test_dtypes():
    assert T.float32 == "float32" == T.dtype("float") == T.dtype(float) == T.dtype(np.float32) == T.float
    assert (T.half, T.long, T.dtype(int)) == ("float16", "int64", "int32")
    assert (T.bfloat16.bits, T.int64.bytes, tvm.DataType(T.float8_e5m2).bits) == (16, 8, 8)


def test_torch_dtypes():
    torch = pytest.importorskip("torch")
    assert T.dtype(torch.bfloat16).as_torch() is getattr(torch, T.bfloat16) is torch.bfloat16


def test_an_annotated_name_is_converted():
    @gives([1.0], [1.9])
    def _(a, out):
        whole: T.int32 = a[0]
        out[0] = whole


def test_scalar_parameters_and_dynamic_sizes():
    rows, cols = T.dynamic("rows, cols")

    @T.prim_func
    def main(a: T.Tensor((rows, cols)), scale: T.float32, out: T.Tensor((T.symbolic("rows"),))):
        with T.Kernel(rows) as row:
            out[row] = a[row, -1] * scale + a.shape[1]

    assert run_func(main, np.arange(6, dtype="float32").reshape(2, 3), 0.5).tolist() == [4, 5.5]


def test_refusals():
    @fails("`/` on two integers")
    def _(a, out):
        out[0] = a[0] / 2  # here

    @fails("`&` needs integers")
    def _(a, out):
        out[0] = a[0] * 0.5 & 1  # here

    @fails("an index must be an integer")
    def _(a, out):
        out[a.shape[0] / 2] = 0  # here

    @fails("use the functions of `T`")
    def _(a, out):
        out[0] = math.exp(a[0])  # here

    @fails("cannot compute with the buffer `out` as a whole")
    def _(a, out):
        out += 1  # here

    @fails("`float33` is not a supported dtype")
    def _(a, out):
        out[0] = T.cast(a[0], "float33")  # here

    @fails("their widths differ")
    def _(a, out):
        out[0] = T.reinterpret(a[0], "float16")  # here


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nextafter(dtype):
    edges = np.array([0, -0.0, 1, -2, np.finfo(dtype).smallest_subnormal, np.inf, -np.inf, np.nan], dtype)

    @gives(np.nextafter(edges[:, None], edges), edges)
    def _(a, out):
        for i, j in T.Parallel(8, 8):
            out[i, j] = T.nextafter(a[i], a[j])
