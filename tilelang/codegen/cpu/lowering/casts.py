"""`numbers.convert` as expressions whose every step LLVM defines.

TVM does not round bfloat16 intermediates, and converts 8-bit floats wrongly at the edges. So those formats are stored
as their bits, and converted with integer operations.
"""

import math
from functools import cache

import ml_dtypes
from tvm import tirx

from ....ir import nodes, numbers
from ....ir.nodes import Expr
from ....ir.numbers import integer_range, numpy_dtype
from ..exprs import cast, choose, intrinsic, is_nan, let, like, reinterpret

_TINY_FLOATS = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_SCALE = "float8_e8m0fnu"  # a power of two, as float32's exponent
STORED_AS_BITS = {"bfloat16": "uint16", **dict.fromkeys((*_TINY_FLOATS, _SCALE), "uint8")}

_FRACTION_BITS, _BIAS = 23, 127  # of float32
_HALF = 1 << (_FRACTION_BITS - 1)  # as a fraction


def machine_dtype(dtype: str) -> str:
    return STORED_AS_BITS.get(dtype, dtype)


def bits_of(value: float, dtype: str) -> int:
    return int(numbers.convert(value, dtype).view(machine_dtype(dtype)))


def convert(value: Expr, source: str, dtype: str) -> Expr:
    """Both `value` and the result have the `machine_dtype` of their dtypes."""
    if source == dtype:
        return value
    if source == "bfloat16":
        bits = cast(value, "uint32")
        return convert(reinterpret(tirx.LShift(bits, like(bits, 16)), "float32"), "float32", dtype)
    if source in _TINY_FLOATS:
        return convert(let([cast(value, "int32")], _tiny_float(source).widened), "float32", dtype)
    if source == _SCALE:
        return convert(let([cast(value, "int32")], _from_scale), "float32", dtype)
    if source == "float16":
        return convert(cast(value, "float32"), "float32", dtype)
    if dtype == "bool":
        return tirx.Not(tirx.EQ(value, like(value, 0)))
    if source == "bool":
        return convert(cast(value, "uint8"), "uint8", dtype)
    if nodes.is_float(dtype) and numpy_dtype(dtype).itemsize < 4:
        is_exact = source == "float32" or numpy_dtype(source).itemsize < 4
        single = cast(value, "float32") if is_exact else let([cast(value, "float64")], _round_to_odd)
        if dtype == "float16":
            return cast(single, dtype)
        rounding = {"bfloat16": _round_to_bfloat16, _SCALE: _round_to_scale}.get(dtype)
        return let([single], rounding or _tiny_float(dtype).rounded)
    if nodes.is_float(source) and not nodes.is_float(dtype):
        saturated = dtype if numpy_dtype(dtype).itemsize >= 4 else "int32"
        return cast(let([value], lambda number: _truncate(number, saturated)), dtype)
    return cast(value, dtype)


def _truncate(value: Expr, dtype: str) -> Expr:
    least, greatest = integer_range(dtype)
    whole = tirx.Select(is_nan(value), like(value, 0, dtype), cast(value, dtype))
    whole = tirx.Select(value <= like(value, least), like(value, least, dtype), whole)
    return tirx.Select(value >= like(value, greatest + 1), like(value, greatest, dtype), whole)


def _round_to_odd(wide: Expr) -> Expr:
    nearest = cast(wide, "float32")
    back = cast(nearest, "float64")
    overshot = choose(wide < like(wide, 0), back < wide, back > wide)
    toward_zero = reinterpret(nearest, "uint32") - cast(overshot, "uint32")
    return reinterpret(toward_zero | cast(tirx.Not(tirx.EQ(back, wide)), "uint32"), "float32")


def _without_low_bits(bits: Expr, count: int) -> Expr:
    """`bits >> count`, rounded to nearest even."""
    is_odd = (bits >> like(bits, count)) & like(bits, 1)
    return (bits + like(bits, (1 << (count - 1)) - 1) + is_odd) >> like(bits, count)


def _round_to_bfloat16(single: Expr) -> Expr:
    bits = reinterpret(single, "uint32")
    quiet_nan = (bits >> like(bits, 16)) | like(bits, 0x40)
    return cast(tirx.Select(is_nan(single), quiet_nan, _without_low_bits(bits, 16)), "uint16")


def _from_scale(bits: Expr) -> Expr:
    power = reinterpret(tirx.Max(bits << like(bits, _FRACTION_BITS), like(bits, _HALF)), "float32")
    return tirx.Select(tirx.EQ(bits, like(bits, 0xFF)), like(power, math.nan), power)


def _round_to_scale(single: Expr) -> Expr:
    """Ties go up. Whatever is not positive and finite becomes NaN."""
    bits = reinterpret(single, "int32")
    is_least = single < like(single, 1.5 * 2.0**-_BIAS)  # float32 is subnormal there, so its bits mean otherwise
    code = tirx.Select(is_least, like(bits, 0), (bits + like(bits, _HALF)) >> like(bits, _FRACTION_BITS))
    is_number = tirx.And(single > like(single, 0), single < like(single, math.inf))
    return cast(tirx.Select(is_number, code, like(bits, 0xFF)), "uint8")


class _TinyFloat:
    """A format of a sign, an exponent and a fraction in one byte. The reference says what its special values are."""

    def __init__(self, dtype: str) -> None:
        limits = ml_dtypes.finfo(numpy_dtype(dtype))
        self.dtype, self.sign_place = dtype, limits.nexp + limits.nmant
        self.least_normal, self.least = float(limits.smallest_normal), float(limits.smallest_subnormal)
        self.greatest_bits = bits_of(float(limits.max), dtype)
        self.dropped = _FRACTION_BITS - limits.nmant
        self.rebias = (_BIAS - 1 + int(math.log2(self.least_normal))) << limits.nmant
        self.has_negative_zero = bits_of(-0.0, dtype) != 0

    def widened(self, bits: Expr) -> Expr:
        size = bits & like(bits, (1 << self.sign_place) - 1)
        normal = reinterpret((size + like(bits, self.rebias)) << like(bits, self.dropped), "float32")
        subnormal = tirx.Mul(cast(size, "float32"), like(normal, self.least))
        value = tirx.Select(size < like(bits, bits_of(self.least_normal, self.dtype)), subnormal, normal)
        is_number = size <= like(bits, self.greatest_bits)
        if not self.has_negative_zero:
            is_number = tirx.NE(bits, like(bits, 1 << self.sign_place))
        value = tirx.Select(is_number, value, like(value, math.nan))
        if math.isinf(float(numbers.convert(math.inf, self.dtype))):
            value = tirx.Select(tirx.EQ(size, like(bits, self.greatest_bits + 1)), like(value, math.inf), value)
        sign = (bits >> like(bits, self.sign_place)) << like(bits, 31)
        return reinterpret(reinterpret(value, "int32") | sign, "float32")

    def rounded(self, single: Expr) -> Expr:
        size, bits = intrinsic("fabs", single), reinterpret(single, "int32")
        normal = _without_low_bits(reinterpret(size, "int32"), self.dropped) - like(bits, self.rebias)
        subnormal = cast(intrinsic("nearbyint", tirx.Mul(size, like(size, 1 / self.least))), "int32")
        sign = (bits >> like(bits, 31)) & like(bits, 1 << self.sign_place)

        def signed(code: Expr) -> Expr:
            limited = tirx.Select(
                code > like(bits, self.greatest_bits), like(bits, bits_of(math.inf, self.dtype)), code
            )
            return limited | (sign if self.has_negative_zero else tirx.Select(tirx.EQ(code, like(code, 0)), code, sign))

        number = let([tirx.Select(size < like(size, self.least_normal), subnormal, normal)], signed)
        positive_nan, negative_nan = (like(bits, bits_of(nan, self.dtype)) for nan in (math.nan, -math.nan))
        nan = tirx.Select(bits < like(bits, 0), negative_nan, positive_nan)
        return cast(tirx.Select(is_nan(single), nan, number), "uint8")


_tiny_float = cache(_TinyFloat)
