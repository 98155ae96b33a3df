import numpy as np
import pytest
from tvm import tirx

from tilelang import SimulationError
from tilelang.ir import nodes
from tilelang.ir.evaluate import evaluate
from tilelang.ir.numbers import convert


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (300, "int8", 44),
        (-1, "uint16", 65535),
        (-3.9, "int32", -3),
        (200.0, "int8", -56),
        (1e30, "int32", 2**31 - 1),
        (-np.inf, "int64", -(2**63)),
        (2.0**64, "uint64", 2**64 - 1),
        (np.nan, "int32", 0),
        (0.25, "bool", True),
        (257.0, "bfloat16", 256),
        (259.0, "bfloat16", 260),
        (257 + 2**-30, "bfloat16", 258),
        (2**24 + 2**16 + 1, "bfloat16", 2**24 + 2**17),
        (65520.0, "float16", np.inf),
        (17.0, "float8_e4m3fn", 16),
    ],
)
def test_convert(value, dtype, expected):
    result = convert(value, dtype)
    assert (result.dtype.name, result.item()) == (dtype, expected)


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "expected"),
    [
        (tirx.FloorDiv, "int32", -7, 2, -4),
        (tirx.FloorMod, "int32", -7, 2, 1),
        (tirx.Div, "int32", -7, 2, -3),
        (tirx.Mod, "int32", -7, 2, -1),
        (tirx.Div, "int32", -(2**31), -1, -(2**31)),
        (tirx.Add, "int8", 127, 1, -128),
        (tirx.Mul, "uint32", 2**31 + 1, 2, 2),
        (tirx.RShift, "int32", -8, 40, -1),
        (tirx.LShift, "int32", 1, 32, 0),
        (tirx.Add, "bfloat16", 256, 1, 256),
        (tirx.Max, "float32", np.nan, -1, -1),
        (tirx.Min, "float16", 1, np.nan, 1),
        (tirx.NE, "float32", np.nan, np.nan, True),
    ],
)
def test_evaluate(op, dtype, a, b, expected):
    x, y = nodes.var("x", dtype), nodes.var("y", dtype)
    assert evaluate(op(x, y), {x: a, y: b}) == expected


def test_only_a_division_that_is_reached_fails():
    n = nodes.var("n")
    assert evaluate(tirx.if_then_else(n > 0, 8 // n, -1), {n: 0}) == -1
    with pytest.raises(SimulationError, match="division by zero"):
        evaluate(8 // n, {n: 0})
