"""Spells each operation so that LLVM computes just what the reference does.

Left to TVM, integer overflow, long shifts and some divisions are undefined, narrow floats are not rounded
after each step, and `!=`, `max` and `min` mishandle NaN.

Needs flat memory.
"""

from collections.abc import Callable
from functools import cache, partial, reduce

from tvm import ir, tirx

from ....ir import nodes, scalar_ops
from ....ir.evaluate import BINARY_OPS, choice
from ....ir.nodes import Expr, Module, PrimFunc, Stmt, Var
from ....ir.numbers import arithmetic_dtype, numpy_dtype
from ....ir.threefry import THREEFRY, rounds
from ..analysis.ranges import Ranges
from ..calls import ADDRESS, COMBINE, MULTIPLY_ADD, combination
from ..exprs import (
    cast,
    children,
    choose,
    element_dtype,
    intrinsic,
    is_nan,
    lanes_of,
    let,
    like,
    reinterpret,
    unbroadcast,
    with_children,
    with_lanes,
)
from .casts import STORED_AS_BITS, bits_of, convert, machine_dtype
from .functions import function, multiply_add


@nodes.function_pass
def legalize_arithmetic(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, _Legalizer(Ranges(func)).body(func.body))


class _Legalizer:
    """The values that it gives have the `machine_dtype` of their dtype."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.machine_var = cache(_machine_var)

    def body(self, body: Stmt) -> Stmt:
        return nodes.seq([self.statement(stmt) for stmt in nodes.statements(body)])

    def statement(self, stmt: Stmt) -> Stmt:
        match stmt:
            case tirx.Bind():
                return tirx.Bind(self.machine_var(stmt.var), self.expr(stmt.value), stmt.span)
            case tirx.BufferStore():
                return nodes.store(stmt.buffer, map(self.expr, stmt.indices), self.expr(stmt.value), stmt.span)
            case tirx.Evaluate() | tirx.Return():
                return type(stmt)(self.expr(stmt.value), stmt.span)
            case tirx.IfThenElse():
                return tirx.IfThenElse(self.expr(stmt.condition), *map(self.body, nodes.bodies(stmt)), stmt.span)
            case tirx.For():
                extent, body = self.expr(stmt.extent), self.body(stmt.body)
                return nodes.loop(stmt.loop_var, extent, body, stmt.kind, stmt.span, stmt.annotations)
        return nodes.with_bodies(stmt, [self.body(inner) for inner in nodes.bodies(stmt)])

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, tirx.IntImm | ir.StringImm):
            return expr
        if isinstance(expr, ir.Var):
            return self.machine_var(expr)
        if type(expr) in BINARY_OPS:
            return self.binary(expr)
        dtype, name = element_dtype(expr), nodes.op_name(expr)
        if isinstance(expr, tirx.FloatImm):
            return nodes.const(bits_of(expr.value, dtype), machine_dtype(dtype)) if dtype in STORED_AS_BITS else expr
        if isinstance(expr, tirx.Cast):
            return convert(self.expr(expr.value), element_dtype(expr.value), dtype)
        if isinstance(expr, tirx.Let):
            return tirx.Let(self.machine_var(expr.var), self.expr(expr.value), self.expr(expr.body))
        if isinstance(expr, tirx.And | tirx.Or) and lanes_of(expr) > 1:
            return type(expr)(self.expr(expr.a), self.expr(expr.b))
        if parts := choice(expr):
            return (tirx.Select if isinstance(expr, tirx.Select) and _are_ready(parts) else choose)(
                *map(self.expr, parts)
            )
        if op := scalar_ops.scalar_op(expr):
            return self.widened(expr, list(expr.args), lambda *operands: function(op.name, *operands))
        if name == scalar_ops.REINTERPRET:
            return reinterpret(self.expr(expr.args[0]), machine_dtype(dtype))
        if name == THREEFRY:
            return _threefry(list(map(self.expr, expr.args)))
        if name == MULTIPLY_ADD:
            return multiply_add(*map(self.expr, expr.args))
        if name == COMBINE:
            return self.expr(combination(expr))
        return expr if name == ADDRESS else with_children(expr, [self.expr(part) for part in children(expr)])

    def binary(self, expr: Expr) -> Expr:
        node = type(expr)
        if node in _PLAIN and self.ranges.cannot_wrap(expr):
            return node(self.expr(expr.a), self.expr(expr.b))
        if node in _OF_NATURALS and self.ranges.cannot_wrap(expr) and self.ranges.of(expr.a)[0] >= 0:
            return _OF_NATURALS[node](self.expr(expr.a), self.expr(expr.b))
        spellings = _ON_FLOATS if nodes.is_float(nodes.dtype_of(expr.a)) else _ON_INTEGERS
        return self.widened(expr, [expr.a, expr.b], spellings.get(node, node))

    def widened(self, expr: Expr, operands: list[Expr], compute: Callable[..., Expr]) -> Expr:
        dtype = arithmetic_dtype(element_dtype(operands[0]))
        result = compute(*(convert(self.expr(operand), element_dtype(operand), dtype) for operand in operands))
        return convert(result, element_dtype(result), element_dtype(expr))


def _machine_var(var: Var) -> Var:
    if (dtype := element_dtype(var)) not in STORED_AS_BITS:
        return var
    return nodes.var(var.name, with_lanes(machine_dtype(dtype), lanes_of(var)))


def _are_ready(parts: tuple[Expr, Expr, Expr]) -> bool:
    """Whether the sides of a choice need no computing, so that there is nothing to branch round."""
    return all(isinstance(side, ir.Var | tirx.IntImm | tirx.FloatImm) for side in parts[1:])


def _reusing(compute: Callable[..., Expr]) -> Callable[..., Expr]:
    """For a spelling that mentions an operand more than once."""
    return lambda *operands: let(operands, compute)


# Floats


def _product(a: Expr, b: Expr) -> Expr:
    """Rounded before it is used: TVM lets LLVM fuse a bare product into a later sum."""
    return intrinsic("arithmetic.fence", tirx.Mul(a, b))


def _floor_quotient(a: Expr, b: Expr) -> Expr:
    return function("floor", tirx.Div(a, b))


_ON_FLOATS: dict[type, Callable[..., Expr]] = {
    tirx.Mul: _product,
    tirx.NE: lambda a, b: tirx.Not(tirx.EQ(a, b)),
    tirx.Max: _reusing(lambda a, b: tirx.Select(tirx.Or(tirx.GT(a, b), is_nan(b)), a, b)),
    tirx.Min: _reusing(lambda a, b: tirx.Select(tirx.Or(tirx.LT(a, b), is_nan(b)), a, b)),
    tirx.Mod: lambda a, b: function("fmod", a, b),
    tirx.FloorDiv: _floor_quotient,
    tirx.FloorMod: _reusing(lambda a, b: tirx.Sub(a, _product(_floor_quotient(a, b), b))),
}


# Integers

# Where ranges allow, these need no care.
_PLAIN = (tirx.Add, tirx.Sub, tirx.Mul)
_OF_NATURALS = {tirx.FloorDiv: tirx.Div, tirx.FloorMod: tirx.Mod, tirx.Div: tirx.Div, tirx.Mod: tirx.Mod}


def _bits(value: Expr) -> int:
    return 8 * numpy_dtype(element_dtype(value)).itemsize


def _is_signed(value: Expr) -> bool:
    return nodes.dtype_of(value).startswith("int")


def _constant(value: Expr) -> int | None:
    return nodes.as_int(unbroadcast(value))


def _wrapping(node: type) -> Callable[[Expr, Expr], Expr]:
    """Done at twice the width, where it cannot overflow. LLVM narrows it again."""

    def compute(a: Expr, b: Expr) -> Expr:
        if _bits(a) < 32:  # TVM lets these wrap
            return node(a, b)
        kind = "uint" if node is tirx.Mul and not _is_signed(a) else "int"
        wide = f"{kind}{2 * _bits(a)}"
        return cast(node(cast(a, wide), cast(b, wide)), element_dtype(a))

    return compute


def _threefry(words: list[Expr]) -> Expr:
    """Done in 64 bits, where no sum overflows. LLVM narrows it again."""
    bindings: list[tuple[Var, Expr]] = []

    def named(value: Expr) -> Expr:
        bindings.append((nodes.var("word", nodes.dtype_of(value)), value & like(value, 2**32 - 1)))
        return bindings[-1][0]

    wide = [named(cast(word, "uint64")) for word in words]
    result = cast(rounds(wide, partial(like, wide[0]), named), "uint32")
    return reduce(lambda inner, binding: tirx.Let(*binding, inner), reversed(bindings), result)


def _may_trap(a: Expr, b: Expr) -> bool:
    """The least integer divided by -1 does."""
    return _is_signed(a) and _constant(b) in (None, -1)


def _quotient(a: Expr, b: Expr) -> Expr:
    if not _may_trap(a, b):
        return tirx.Div(a, b)
    return choose(tirx.EQ(b, like(b, -1)), _wrapping(tirx.Sub)(like(a, 0), a), tirx.Div(a, b))


def _remainder(a: Expr, b: Expr) -> Expr:
    return choose(tirx.EQ(b, like(b, -1)), like(a, 0), tirx.Mod(a, b)) if _may_trap(a, b) else tirx.Mod(a, b)


def _truncates_upward(a: Expr, b: Expr) -> Expr:
    remainder, zero = _remainder(a, b), like(a, 0)
    return tirx.And(tirx.NE(remainder, zero), tirx.LT(tirx.BitwiseXor(remainder, b), zero))


def _is_power_of_two(value: Expr) -> bool:
    return (constant := _constant(value) or 0) > 0 and constant.bit_count() == 1


def _floor_divide(a: Expr, b: Expr) -> Expr:
    if _is_power_of_two(b):
        return tirx.RShift(a, like(a, (_constant(b) or 1).bit_length() - 1))
    return tirx.Sub(_quotient(a, b), cast(_truncates_upward(a, b), element_dtype(a)))


def _floor_modulo(a: Expr, b: Expr) -> Expr:
    if _is_power_of_two(b):
        return tirx.BitwiseAnd(a, like(a, (_constant(b) or 1) - 1))
    return tirx.Add(_remainder(a, b), tirx.Select(_truncates_upward(a, b), b, like(b, 0)))


def _shift(node: type) -> Callable[[Expr, Expr], Expr]:
    def compute(a: Expr, count: Expr) -> Expr:
        if _constant(count) in range(_bits(a)):
            return node(a, count)
        keeps_sign = node is tirx.RShift and _is_signed(a)
        all_shifted_out = node(a, like(a, _bits(a) - 1)) if keeps_sign else like(a, 0)
        unsigned = cast(count, f"uint{_bits(count)}")
        return tirx.Select(tirx.LT(unsigned, like(unsigned, _bits(a))), node(a, count), all_shifted_out)

    return _reusing(compute)


_ON_INTEGERS: dict[type, Callable[..., Expr]] = {
    **{node: _wrapping(node) for node in (tirx.Add, tirx.Sub, tirx.Mul)},
    **{node: _shift(node) for node in (tirx.LShift, tirx.RShift)},
    tirx.Div: _reusing(_quotient),
    tirx.Mod: _reusing(_remainder),
    tirx.FloorDiv: _reusing(_floor_divide),
    tirx.FloorMod: _reusing(_floor_modulo),
}
