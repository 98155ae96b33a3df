"""`numbers.convert` as expressions whose every step LLVM defines."""

from tvm import tirx

from ...ir import nodes
from ...ir.nodes import Expr
from ...ir.numbers import integer_range, numpy_dtype
from .exprs import choose, is_nan, let, like, reinterpret


def convert(value: Expr, dtype: str) -> Expr:
    source = nodes.dtype_of(value)
    if source == dtype:
        return value
    if source == "bfloat16":
        bits = tirx.Cast("uint32", reinterpret(value, "uint16"))
        return convert(reinterpret(tirx.LShift(bits, like(bits, 16)), "float32"), dtype)
    if source == "float16":
        return convert(tirx.Cast("float32", value), dtype)
    if dtype == "bool":
        return tirx.Not(tirx.EQ(value, like(value, 0)))
    if source == "bool":
        return convert(tirx.Cast("uint8", value), dtype)
    if dtype in ("bfloat16", "float16"):
        single = value if source == "float32" else let([nodes.cast(value, "float64")], _round_to_odd)
        return let([single], _round_to_bfloat16) if dtype == "bfloat16" else tirx.Cast(dtype, single)
    if nodes.is_float(source) and not nodes.is_float(dtype):
        saturated = dtype if numpy_dtype(dtype).itemsize >= 4 else "int32"
        return nodes.cast(let([value], lambda number: _truncate(number, saturated)), dtype)
    return tirx.Cast(dtype, value)


def _truncate(value: Expr, dtype: str) -> Expr:
    least, greatest = integer_range(dtype)
    whole = choose(is_nan(value), nodes.const(0, dtype), tirx.Cast(dtype, value))
    whole = choose(value <= like(value, least), nodes.const(least, dtype), whole)
    return choose(value >= like(value, greatest + 1), nodes.const(greatest, dtype), whole)


def _round_to_odd(wide: Expr) -> Expr:
    nearest = tirx.Cast("float32", wide)
    back = tirx.Cast("float64", nearest)
    overshot = choose(wide < like(wide, 0), back < wide, back > wide)
    toward_zero = reinterpret(nearest, "uint32") - tirx.Cast("uint32", overshot)
    return reinterpret(toward_zero | tirx.Cast("uint32", tirx.Not(tirx.EQ(back, wide))), "float32")


def _round_to_bfloat16(single: Expr) -> Expr:
    bits = reinterpret(single, "uint32")
    upper = bits >> like(bits, 16)
    nearest_even = (bits + like(bits, 0x7FFF) + (upper & like(bits, 1))) >> like(bits, 16)
    quiet_nan = upper | like(bits, 0x40)
    return reinterpret(tirx.Cast("uint16", choose(is_nan(single), quiet_nan, nearest_even)), "bfloat16")
