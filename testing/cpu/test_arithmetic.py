"""Every operator, cast and function on awkward values: native code must give what the reference gives."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from tvm import tirx

import tilelang
from tilelang.ir import nodes
from tilelang.ir.evaluate import BINARY_OPS, COMPARISONS, DIVISIONS
from tilelang.ir.launch import Launch
from tilelang.ir.numbers import convert, integer_range, numpy_dtype
from tilelang.ir.scalar_ops import SCALAR_OPS

BYTE_FORMATS = ["e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"]
FLOATS = ["float8_e4m3fn", "bfloat16", "float16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SHIFTS = [tirx.LShift, tirx.RShift]
BITWISE = [tirx.BitwiseAnd, tirx.BitwiseOr, tirx.BitwiseXor, *SHIFTS]


def awkward_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in FLOATS:
        # Ties of both 16-bit formats, and values just past them that rounding twice gets wrong.
        ties = [257, 259, 257 + 2**-30, 2049, 2049 + 2**-30, 65519, 65520]
        sizes = [0, 1e-40, 3e-8, 6e-6, 0.1, 0.5, 1, 1.5, 2.5, 7, 200, 2**31, 2**32, 2**63, 3.4e38, 1e300]
        positive = np.array([*ties, *sizes, np.inf])
        return convert([*positive, *-positive, np.nan], dtype)
    least, greatest = integer_range(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 32, 63, 64, 257, 2049, 2**24 + 2**16 + 1, greatest // 2, greatest - 1]
    values += [-value for value in values] + [least, greatest]
    return np.array([value for value in values if least <= value <= greatest], dtype)


def on_both_targets(expressions, *arrays):
    """For each named function of the arrays' elements, its results on the cpu and on the reference."""
    count, i = len(arrays[0]), nodes.var("i")
    inputs = [nodes.buffer(f"x{n}", (count,), array.dtype.name) for n, array in enumerate(arrays)]
    values = [expression(*(tensor[i] for tensor in inputs)) for expression in expressions.values()]
    outputs = [nodes.buffer(f"y{n}", (count,), nodes.dtype_of(value)) for n, value in enumerate(values)]
    stores = nodes.seq(nodes.store(out, [i], value) for out, value in zip(outputs, values, strict=True))
    launch = Launch((nodes.var("b"),), (nodes.const(1),), (1,), nodes.parallel([(i, count)], stores), None)
    func = tirx.PrimFunc(inputs + outputs, launch.to_stmt()).with_attr("global_symbol", "elementwise")
    out_idx = list(range(-len(outputs), 0))
    results = (tilelang.compile(func, out_idx, target=target)(*arrays) for target in ("cpu", "reference"))
    return zip(expressions, *results, strict=True)


def assert_identical(expressions, *arrays):
    for name, native, reference in on_both_targets(expressions, *arrays):
        exact = np.float64 if nodes.is_float(native.dtype.name) else native.dtype
        np.testing.assert_array_equal(native.astype(exact), reference.astype(exact), err_msg=str(name))


def all_pairs(first, second):
    return np.repeat(first, len(second)), np.tile(second, len(first))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_operators(dtype):
    values = awkward_values(dtype)
    skipped = [*DIVISIONS, *(BITWISE if dtype in FLOATS else SHIFTS if dtype == "bool" else [])]
    assert_identical({op: op for op in BINARY_OPS if op not in skipped}, *all_pairs(values, values))
    divisors = values if dtype in FLOATS else values[values != 0]
    assert_identical({op: op for op in DIVISIONS}, *all_pairs(values, divisors))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_casts(dtype):
    casts = {to: lambda x, to=to: nodes.cast(x, to) for to in ["bool", *INTEGERS, *FLOATS]}
    assert_identical(casts, awkward_values(dtype))


@pytest.mark.parametrize("dtype", ["bfloat16", *(f"float8_{kind}" for kind in BYTE_FORMATS)])
def test_narrow_floats_round_bit_for_bit(dtype):
    """Every bfloat16 is a float32 on or between two ties of the 8-bit formats. Its neighbours lie just past them."""
    upper = np.arange(1 << 16, dtype=np.uint32) << 16
    singles = np.concatenate([upper, upper - 1, upper + 1, upper + 0x7FFF, upper + 0x8000]).view(np.float32)
    held = f"uint{8 * numpy_dtype(dtype).itemsize}"
    codes = np.resize(np.arange(np.iinfo(held).max + 1).astype(held), len(singles)).view(numpy_dtype(dtype))
    casts = {"narrowed": lambda x, _: nodes.cast(x, dtype), "widened": lambda _, y: nodes.cast(y, "float32")}
    for name, native, reference in on_both_targets(casts, singles, codes):
        is_nan, bits = reference != reference, f"uint{8 * native.itemsize}"
        np.testing.assert_array_equal(native != native, is_nan, err_msg=name)
        np.testing.assert_array_equal(native[~is_nan].view(bits), reference[~is_nan].view(bits), err_msg=name)


def test_inline_functions_over_the_whole_of_float32():
    spread = np.arange(0, 1 << 32, 20011, dtype=np.int64).astype(np.uint32).view(np.float32)
    dense = np.concatenate([np.linspace(-160, 130, 50_001), np.linspace(-4, 4, 50_001), np.arange(-150, 130)])
    names = ["exp", "exp2", "log", "log2", "log10", "sigmoid", "tanh", "erf"]
    values = np.concatenate([spread, dense.astype(np.float32)])
    for name, native, reference in on_both_targets({name: SCALAR_OPS[name] for name in names}, values):
        # Below the normal numbers, sigmoid's exp(-x) overflows.
        atol = 2.0**-126 if name == "sigmoid" else 2.0**-149
        np.testing.assert_allclose(native, reference, rtol=2.5 * 2.0**-23, atol=atol, err_msg=name)
        if name == "exp2":
            np.testing.assert_array_equal(native[-280:], reference[-280:])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_overflow_is_not_assumed_away(dtype):
    one = nodes.const(1, dtype)
    tests = {
        (op, test): lambda x, op=op, test=test: test(op(x, one if op is not tirx.Mul else one + one), x)
        for op, test in itertools.product([tirx.Add, tirx.Sub, tirx.Mul], COMPARISONS)
    }
    assert_identical(tests, awkward_values(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
def test_each_float_step_rounds_and_none_is_folded(dtype):
    expressions = {
        "x - x": lambda x, y: tirx.Sub(x, x),
        "(x + y) - y": lambda x, y: tirx.Sub(tirx.Add(x, y), y),
        "x * y + x": lambda x, y: tirx.Add(tirx.Mul(x, y), x),
        "x * 0": lambda x, y: tirx.Mul(x, nodes.const(0, dtype)),
        "x + 0.1": lambda x, y: tirx.Add(x, nodes.const(0.1, dtype)),
        "round trip": lambda x, y: nodes.cast(nodes.cast(x, "bfloat16"), dtype),
        "select": lambda x, y: tirx.Select(tirx.Not(tirx.LT(x, y)), x, y),
    }
    assert_identical(expressions, *all_pairs(awkward_values(dtype), awkward_values(dtype)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions(dtype):
    functions = {name: lambda *xs, op=op: op(*xs[: op.arity]) for name, op in SCALAR_OPS.items()}
    last_place = float(ml_dtypes.finfo(numpy_dtype(dtype)).eps)
    tiny = float(ml_dtypes.finfo(numpy_dtype(dtype)).tiny)
    values = awkward_values(dtype)
    for name, native, reference in on_both_targets(functions, *all_pairs(values, values)):
        native, reference = native.astype(np.float64), reference.astype(np.float64)
        np.testing.assert_allclose(native, reference, rtol=4 * last_place, atol=tiny, err_msg=name)
