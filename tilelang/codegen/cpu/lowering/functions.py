"""The scalar functions, as LLVM intrinsics, as inline polynomials, or as calls to the C library.

The polynomials are for float32, and stay within four units in the last place. They have no branches, so one spelling
serves scalars and vectors, and an element's result does not depend on the lane that computes it.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from tvm import tirx

from ....ir.nodes import Expr
from ....ir.numbers import arithmetic_dtype
from ..exprs import cast, element_dtype, intrinsic, is_nan, let, like, reinterpret

_LN2 = math.log(2)
_LN2_HIGH = 710 / 1024  # short enough that its product with an exponent is exact
_ROUNDER = 1.5 * 2**23  # a sum with it has no fraction, and holds the whole part in its low bits
_FRACTION_BITS, _BIAS = 23, 127


def has_vector_form(name: str, dtype: str) -> bool:
    return name in _EXACT or (name in _OF_FLOAT32 and arithmetic_dtype(dtype) == "float32")


def function(name: str, *operands: Expr) -> Expr:
    """The scalar op of this name, on float32 or float64."""
    if name in _OF_FLOAT32 and element_dtype(operands[0]) == "float32":
        return let(operands, _OF_FLOAT32[name])
    if spelling := _EXACT.get(name) or _COMPOSED.get(name):
        return let(operands, spelling)
    dtype = element_dtype(operands[0])
    return tirx.call_pure_extern(dtype, f"{name}f" if dtype == "float32" else name, *operands)


def _intrinsic(name: str) -> Callable[..., Expr]:
    return lambda *operands: intrinsic(name, *operands)


multiply_add = _intrinsic("fmuladd")


def _bits(value: float) -> int:
    return int(np.float32(value).view(np.int32))


def _reciprocal(x: Expr) -> Expr:
    return tirx.Div(like(x, 1), x)


def _sigmoid(x: Expr) -> Expr:
    return _reciprocal(tirx.Add(like(x, 1), function("exp", tirx.Mul(x, like(x, -1)))))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""

    def horner(x: Expr) -> Expr:
        total = like(x, coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            total = multiply_add(total, x, like(x, coefficient))
        return total

    return let([x], horner)


def _at_most(x: Expr, limit: float) -> Expr:
    """NaN stays NaN."""
    return tirx.Select(tirx.LT(like(x, limit), x), like(x, limit), x)


def _power_of_two(exponent: Expr) -> Expr:
    """It is 0 for an exponent of -127."""
    return reinterpret((exponent + like(exponent, _BIAS)) << like(exponent, _FRACTION_BITS), "float32")


def _reduced(x: Expr, is_natural: bool, finish: Callable[[Expr, Expr], Expr]) -> Expr:
    """`finish(n, r)` for a whole n and a small r, where the power of x is 2**n times the power of r."""

    def split(x: Expr, shifted: Expr) -> Expr:
        whole = tirx.Sub(shifted, like(x, _ROUNDER))
        exponent = reinterpret(shifted, "int32") - like(x, _bits(_ROUNDER), "int32")
        if not is_natural:
            return let([exponent, tirx.Sub(x, whole)], finish)
        rough = multiply_add(whole, like(x, -_LN2_HIGH), x)
        return let([exponent, multiply_add(whole, like(x, _LN2_HIGH - _LN2), rough)], finish)

    def shift(x: Expr) -> Expr:
        rounder = like(x, _ROUNDER)
        shifted = multiply_add(x, like(x, 1 / _LN2), rounder) if is_natural else tirx.Add(x, rounder)
        return let([x, shifted], split)

    return let([x], shift)


def _power(x: Expr, is_natural: bool) -> Expr:
    unit = _LN2 if is_natural else 1  # the x whose power is 2
    series = [(_LN2 / unit) ** n / math.factorial(n) for n in range(8)]

    def scaled(exponent: Expr, rest: Expr) -> Expr:
        # In two factors, the scale reaches subnormal numbers and infinity.
        half = exponent >> like(exponent, 1)
        partly = tirx.Mul(_polynomial(rest, series), _power_of_two(half))
        return intrinsic("arithmetic.fence", tirx.Mul(partly, _power_of_two(exponent - half)))

    # The lower limit makes both factors 0, which spares the masked scores of attention a slow underflow.
    low = like(x, -2 * _BIAS * unit)
    limited = let([tirx.Select(tirx.GT(low, x), low, x)], lambda x: _at_most(x, 129 * unit))
    return _reduced(limited, is_natural, scaled)


def _tanh(x: Expr) -> Expr:
    def less_one(exponent: Expr, rest: Expr) -> Expr:
        small = tirx.Mul(rest, _polynomial(rest, [1 / math.factorial(n) for n in range(1, 9)]))
        scale = _power_of_two(exponent)
        return multiply_add(scale, small, tirx.Sub(scale, like(x, 1)))

    twice = let([tirx.Mul(intrinsic("fabs", x), like(x, 2))], lambda twice: _at_most(twice, 20))
    size = let([_reduced(twice, True, less_one)], lambda grown: tirx.Div(grown, tirx.Add(grown, like(x, 2))))
    return intrinsic("copysign", size, x)


def _logarithm(x: Expr, base: float) -> Expr:
    """With x = 2**n * m for an m near 1, log(m) is 2 * atanh((m - 1) / (m + 1))."""
    is_subnormal = tirx.LT(x, like(x, 2.0 ** (1 - _BIAS)))
    bits = reinterpret(tirx.Select(is_subnormal, tirx.Mul(x, like(x, 2**_FRACTION_BITS)), x), "int32")
    series = [2 / n / math.log(base) for n in range(1, 11, 2)]

    def of_parts(exponent: Expr, ratio: Expr) -> Expr:
        whole = tirx.Sub(cast(exponent, "float32"), tirx.Select(is_subnormal, like(x, _FRACTION_BITS), like(x, 0)))
        return multiply_add(
            ratio, _polynomial(tirx.Mul(ratio, ratio), series), tirx.Mul(whole, like(x, math.log(2, base)))
        )

    def of_bits(bits: Expr) -> Expr:
        exponent = (bits - like(bits, _bits(0.5**0.5))) >> like(bits, _FRACTION_BITS)
        near_one = reinterpret(bits - (exponent << like(bits, _FRACTION_BITS)), "float32")
        return let([exponent, tirx.Div(tirx.Sub(near_one, like(x, 1)), tirx.Add(near_one, like(x, 1)))], of_parts)

    positive = tirx.Select(tirx.LT(x, like(x, math.inf)), let([bits], of_bits), x)
    other = tirx.Select(tirx.EQ(x, like(x, 0)), like(x, -math.inf), like(x, math.nan))
    return tirx.Select(tirx.GT(x, like(x, 0)), positive, other)


@cache
def _log_erfc_series() -> list[float]:
    """In powers of x - 1, for x from 1 to 4. Past that, erf rounds to 1."""
    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(lambda t: math.log(math.erfc(t + 1))), 9, domain=[0, 3])
    return list(fit.convert(kind=np.polynomial.Polynomial).coef)


def _erf(x: Expr) -> Expr:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(11)]
    size = intrinsic("fabs", x)
    near = tirx.Mul(size, _polynomial(tirx.Mul(x, x), series))
    far = tirx.Sub(
        like(x, 1), function("exp", _polynomial(tirx.Sub(_at_most(size, 4), like(x, 1)), _log_erfc_series()))
    )
    return intrinsic("copysign", tirx.Select(tirx.LT(size, like(x, 1)), near, far), x)


_EXACT: dict[str, Callable[..., Expr]] = {
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "nearbyint", "copysign")},
    "abs": _intrinsic("fabs"),
    "round_away": _intrinsic("round"),
    "rsqrt": lambda x: _reciprocal(intrinsic("sqrt", x)),
    "isnan": is_nan,
}
_OF_FLOAT32: dict[str, Callable[..., Expr]] = {
    "exp": lambda x: _power(x, is_natural=True),
    "exp2": lambda x: _power(x, is_natural=False),
    "log": lambda x: _logarithm(x, math.e),
    "log2": lambda x: _logarithm(x, 2),
    "log10": lambda x: _logarithm(x, 10),
    "sigmoid": _sigmoid,
    "tanh": _tanh,
    "erf": _erf,
}
# Any other scalar op has the name of its function in the C library.
_COMPOSED: dict[str, Callable[..., Expr]] = {"exp10": lambda x: function("pow", like(x, 10), x), "sigmoid": _sigmoid}
