"""Spells each operation so that LLVM computes just what the reference does.

Left to TVM, integer overflow, long shifts and some divisions are undefined, 16-bit floats are not rounded
after each step, and `!=`, `max` and `min` mishandle NaN.
"""

from collections.abc import Callable

from tvm import ir, tirx

from ...ir import nodes, scalar_ops
from ...ir.evaluate import BINARY_OPS, choice
from ...ir.nodes import Expr, Module, PrimFunc
from ...ir.numbers import arithmetic_dtype, numpy_dtype
from .casts import convert
from .exprs import choose, is_nan, let, like


@nodes.function_pass
def legalize_arithmetic(func: PrimFunc, _mod: Module) -> PrimFunc:
    kinds = (*BINARY_OPS, tirx.Cast, tirx.Select, tirx.And, tirx.Or, ir.Call)
    return nodes.with_body(func, nodes.rewrite(func.body, kinds, _legalize))


def _legalize(expr: Expr) -> Expr:
    if isinstance(expr, tirx.Cast):
        return convert(expr.value, nodes.dtype_of(expr))
    if parts := choice(expr):
        return choose(*parts)
    if op := scalar_ops.scalar_op(expr):
        return _widened(expr, list(expr.args), _FUNCTIONS.get(op.name) or _libm(op.name))
    if type(expr) not in BINARY_OPS:
        return expr
    spellings = _ON_FLOATS if nodes.is_float(nodes.dtype_of(expr.a)) else _ON_INTEGERS
    return _widened(expr, [expr.a, expr.b], spellings.get(type(expr), type(expr)))


def _widened(expr: Expr, operands: list[Expr], compute: Callable[..., Expr]) -> Expr:
    dtype = arithmetic_dtype(nodes.dtype_of(operands[0]))
    return convert(compute(*(convert(operand, dtype) for operand in operands)), nodes.dtype_of(expr))


def _reusing(compute: Callable[..., Expr]) -> Callable[..., Expr]:
    """For a spelling that mentions an operand more than once."""
    return lambda *operands: let(operands, compute)


# Floats


def _libm(name: str) -> Callable[..., Expr]:
    def call(*operands: Expr) -> Expr:
        dtype = nodes.dtype_of(operands[0])
        return tirx.call_pure_extern(dtype, name + "f" * (dtype == "float32"), *operands)

    return call


def _product(a: Expr, b: Expr) -> Expr:
    """Rounded before it is used: TVM lets LLVM fuse a bare product into a later sum."""
    return tirx.call_llvm_pure_intrin(nodes.dtype_of(a), "llvm.arithmetic.fence", tirx.Mul(a, b))


def _reciprocal(x: Expr) -> Expr:
    return tirx.Div(like(x, 1), x)


def _floor_quotient(a: Expr, b: Expr) -> Expr:
    return _libm("floor")(tirx.Div(a, b))


# Any other scalar op has the name of its function in the C library.
_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "abs": _libm("fabs"),
    "exp10": lambda x: _libm("pow")(like(x, 10), x),
    "rsqrt": lambda x: _reciprocal(_libm("sqrt")(x)),
    "sigmoid": lambda x: _reciprocal(tirx.Add(like(x, 1), _libm("exp")(tirx.Mul(x, like(x, -1))))),
    "round_away": _libm("round"),
    "isnan": _reusing(is_nan),
}

_ON_FLOATS: dict[type, Callable[..., Expr]] = {
    tirx.Mul: _product,
    tirx.NE: lambda a, b: tirx.Not(tirx.EQ(a, b)),
    tirx.Max: _reusing(lambda a, b: tirx.Select(tirx.Or(tirx.GT(a, b), is_nan(b)), a, b)),
    tirx.Min: _reusing(lambda a, b: tirx.Select(tirx.Or(tirx.LT(a, b), is_nan(b)), a, b)),
    tirx.Mod: _libm("fmod"),
    tirx.FloorDiv: _floor_quotient,
    tirx.FloorMod: _reusing(lambda a, b: tirx.Sub(a, _product(_floor_quotient(a, b), b))),
}


# Integers


def _bits(value: Expr) -> int:
    return 8 * numpy_dtype(nodes.dtype_of(value)).itemsize


def _is_signed(value: Expr) -> bool:
    return nodes.dtype_of(value).startswith("int")


def _wrapping(node: type) -> Callable[[Expr, Expr], Expr]:
    """Done at twice the width, where it cannot overflow. LLVM narrows it again."""

    def compute(a: Expr, b: Expr) -> Expr:
        if _bits(a) < 32:  # TVM lets these wrap
            return node(a, b)
        unsigned = node is tirx.Mul and not _is_signed(a)
        wide = f"{'u' * unsigned}int{2 * _bits(a)}"
        return tirx.Cast(nodes.dtype_of(a), node(tirx.Cast(wide, a), tirx.Cast(wide, b)))

    return compute


def _quotient(a: Expr, b: Expr) -> Expr:
    if not _is_signed(a):
        return tirx.Div(a, b)
    # The least integer divided by -1 traps.
    return choose(tirx.EQ(b, like(b, -1)), _wrapping(tirx.Sub)(like(a, 0), a), tirx.Div(a, b))


def _remainder(a: Expr, b: Expr) -> Expr:
    return choose(tirx.EQ(b, like(b, -1)), like(a, 0), tirx.Mod(a, b)) if _is_signed(a) else tirx.Mod(a, b)


def _truncates_upward(a: Expr, b: Expr) -> Expr:
    remainder, zero = _remainder(a, b), like(a, 0)
    return tirx.And(tirx.NE(remainder, zero), tirx.LT(tirx.BitwiseXor(remainder, b), zero))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    return tirx.Sub(_quotient(a, b), tirx.Cast(nodes.dtype_of(a), _truncates_upward(a, b)))


def _floor_modulo(a: Expr, b: Expr) -> Expr:
    return tirx.Add(_remainder(a, b), tirx.Select(_truncates_upward(a, b), b, like(b, 0)))


def _shift(node: type) -> Callable[[Expr, Expr], Expr]:
    def compute(a: Expr, count: Expr) -> Expr:
        keeps_sign = node is tirx.RShift and _is_signed(a)
        all_shifted_out = node(a, like(a, _bits(a) - 1)) if keeps_sign else like(a, 0)
        in_range = tirx.LT(tirx.Cast("uint64", count), nodes.const(_bits(a), "uint64"))
        return tirx.Select(in_range, node(a, count), all_shifted_out)

    return _reusing(compute)


_ON_INTEGERS: dict[type, Callable[..., Expr]] = {
    **{node: _wrapping(node) for node in (tirx.Add, tirx.Sub, tirx.Mul)},
    **{node: _shift(node) for node in (tirx.LShift, tirx.RShift)},
    tirx.Div: _reusing(_quotient),
    tirx.Mod: _reusing(_remainder),
    tirx.FloorDiv: _reusing(_floor_divide),
    tirx.FloorMod: _reusing(_floor_modulo),
}
