"""Translates the expression of one map into a vector expression."""

from typing import NoReturn

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.indices import with_simple_indices
from tilelang.ir.nodes import Analyzer, Buffer, Expr
from tilelang.ir.numbers import convert, widens
from tilelang.ir.scalar_ops import SCALAR_OPS, as_choice, scalar_op

from ...ir.calls import fpu, sfpu
from ...ir.formats import TILE_DTYPES, kind_of
from ...ir.tensix import Tensix
from . import arithmetic
from .arithmetic import as_vector, binary, integer, integer_binary, number
from .expr import call_of, vector
from .lane_indices import LaneIndices

_ARITHMETIC = {tirx.Add: "add", tirx.Sub: "sub", tirx.Mul: "mul", tirx.Max: "max", tirx.Min: "min"}
_COMPARISONS = {tirx.EQ: "eq", tirx.NE: "ne", tirx.LT: "lt", tirx.LE: "le", tirx.GT: "gt", tirx.GE: "ge"}
_BITWISE = {
    tirx.BitwiseAnd: "and",
    tirx.BitwiseOr: "or",
    tirx.BitwiseXor: "xor",
    tirx.LShift: "shl",
    tirx.RShift: "shr",
}
_INEXACT = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Mod, tirx.FloorDiv, tirx.FloorMod)
_LOGIC = {
    tirx.And: "mul", tirx.BitwiseAnd: "mul", tirx.Mul: "mul", tirx.Min: "min",
    tirx.Or: "max", tirx.BitwiseOr: "max", tirx.Add: "max", tirx.Max: "max", tirx.BitwiseXor: "ne",
}  # fmt: skip


def _kind(dtype: str) -> str:
    """An int64 index is held as an int32."""
    return "int32" if dtype == "int64" else kind_of(dtype) if dtype in TILE_DTYPES else "float"


def _needs_rounding(expr: Expr) -> bool:
    """Whether the float32 result of a 16-bit operation may have more bits than its dtype."""
    if nodes.dtype_of(expr) not in ("bfloat16", "float16"):
        return False
    if isinstance(expr, tirx.Cast):
        return nodes.dtype_of(expr.value) != "bool"
    op = scalar_op(expr)
    return isinstance(expr, _INEXACT) or (op is not None and op.name != "abs")


def _is_multiple(expr: Expr) -> bool:
    """Whether it is the product in `x - floor(x / y) * y`, which is `x % y`. Its rounding may decide the remainder."""
    return isinstance(expr, tirx.Mul) and scalar_op(expr.a) is SCALAR_OPS["floor"]


class Translator:
    def __init__(self, op: tile.Map, analyzer: Analyzer, tensix: Tensix, lane_numbers: Buffer) -> None:
        self.op, self.analyzer, self.tensix = op, analyzer, tensix
        self.lanes = LaneIndices(op.axes[-2:], lane_numbers, analyzer, tensix)

    def refuse(self, what: str, hint: str) -> NoReturn:
        raise CompileError(f"Tenstorrent cannot compute {what}", self.op.span, hint)

    def translate(self, is_rounded_later: bool) -> Expr:
        """The map's vector expression, perhaps without the last rounding to the result's dtype."""
        expr = self.op.expr
        if is_rounded_later and _needs_rounding(expr):
            return as_vector(self.real(expr))
        return self.tile(expr, nodes.dtype_of(expr))

    def tile(self, expr: Expr, dtype: str) -> Expr:
        """`expr` as a value of `dtype` holds it: as floats, or as integers."""
        return as_vector(self.value(expr)) if kind_of(dtype) == "float" else self.bits(expr)

    def value(self, expr: Expr) -> Expr:
        """Any number as a float operand."""
        dtype, is_index = nodes.dtype_of(expr), self.lanes.is_index_work(expr)
        if isinstance(expr, tirx.FloatImm | tirx.IntImm):
            return number(convert(expr.value, dtype).item())
        if is_index:
            expr = self.analyzer.simplify(expr)
            if not self.lanes.varies(expr):
                return self.lanes.scalar(expr)
            if dtype != "bool" and (exact := self.lanes.exactly(expr)) is not None:
                return exact
        if dtype not in TILE_DTYPES and not is_index:
            self.refuse(f"in {dtype}", "use floats or integers of at most 32 bits")
        if _kind(dtype) != "float" and not (is_index and as_choice(expr)):
            return vector(sfpu.TO_FLOAT[_kind(dtype)], self.bits(expr))
        if (moved := self.either_kind(expr, "float32")) is not None:
            return moved
        if dtype == "bool":
            return self.condition(expr)
        operand = self.real(expr)
        if not (_needs_rounding(expr) and self.tensix.dst_is_32_bit):
            return operand
        return arithmetic.rounded(operand, dtype, is_implied=not (isinstance(expr, tirx.Cast) or _is_multiple(expr)))

    def either_kind(self, expr: Expr, dtype: str) -> Expr | None:
        """The translation of what only moves or picks bits; None for anything else."""
        if isinstance(expr, nodes.Load):
            # Two spellings of one read must be one node before slots are counted, since sharing it takes a slot.
            return self.load(with_simple_indices(self.analyzer, expr))
        if call := call_of(expr):
            return vector(call, self.tile(expr.args[0], dtype))
        if choice := as_choice(expr):
            call = sfpu.WHERE if self.tensix.dst_is_32_bit else sfpu.SELECT
            sides = (self.tile(side, dtype) for side in choice[1:])
            return vector(call, as_vector(self.value(choice[0])), *sides)
        return None

    def load(self, load: nodes.Load) -> Expr:
        *_, rows, columns = nodes.static_shape(self.op.result)
        steps = [
            next((axis for axis in self.lanes.axes if nodes.mentions(index, [axis])), None)
            for index in list(load.indices)[-2:]
        ]
        row, column = self.lanes.axes
        if column.same_as(steps[0]) or row.same_as(steps[1]):
            return vector(fpu.TRANSPOSE, load)
        spreads = (steps[0] is None and rows > 1, steps[1] is None and columns > 1)
        calls = {
            (True, True): fpu.SPREAD_SCALAR,
            (True, False): fpu.SPREAD_ROW,
            (False, True): fpu.SPREAD_COLUMN,
        }
        return vector(calls.get(spreads, fpu.COPY), load)

    def real(self, expr: Expr) -> Expr:
        """One operation on floats, in float32."""
        if isinstance(expr, nodes.Var):
            return nodes.cast(expr, "float32")
        if isinstance(expr, tirx.Cast):
            return self.value(expr.value)
        if type(expr) in _ARITHMETIC:
            return binary(_ARITHMETIC[type(expr)], self.value(expr.a), self.value(expr.b))
        if isinstance(expr, tirx.Div):
            return arithmetic.divide(self.value(expr.a), self.value(expr.b))
        if isinstance(expr, tirx.Mod):
            return arithmetic.function("fmod", self.value(expr.a), self.value(expr.b))
        if isinstance(expr, tirx.FloorDiv | tirx.FloorMod):
            a, b = self.value(expr.a), self.value(expr.b)
            quotient = arithmetic.floor_divide(a, b)
            return quotient if isinstance(expr, tirx.FloorDiv) else binary("sub", a, binary("mul", quotient, b))
        return self.function(expr)

    def function(self, expr: Expr) -> Expr:
        op = scalar_op(expr)
        if op is None or op.name not in arithmetic.FUNCTIONS:
            name = op.name if op else (nodes.op_name(expr) or type(expr).__name__).rpartition(".")[2]
            self.refuse(f"{name} of {nodes.dtype_of(expr)} elements", "compute it on the host")
        if op.name in arithmetic.NEED_32_BITS and not self.tensix.dst_is_32_bit:
            self.refuse(f"{op.name} in a 16-bit DST", "leave fp32_dest_acc_en on")
        dtype, first = nodes.dtype_of(expr), expr.args[0]
        if op.name == "floor" and dtype == "float32" and isinstance(first, tirx.Div):  # as the language writes `//`
            return arithmetic.floor_divide(self.value(first.a), self.value(first.b))
        return arithmetic.function(op.name, *map(self.value, expr.args), dtype=dtype)

    def condition(self, expr: Expr) -> Expr:
        if isinstance(expr, tirx.Not | tirx.BitwiseNot):
            return binary("eq", self.value(expr.a), number(0))
        if isinstance(expr, tirx.Cast):
            return binary("ne", self.value(expr.value), number(0))
        if type(expr) in _LOGIC:
            return binary(_LOGIC[type(expr)], self.value(expr.a), self.value(expr.b))
        if type(expr) not in _COMPARISONS:
            return self.function(expr)
        operator, dtype = _COMPARISONS[type(expr)], nodes.dtype_of(expr.a)
        is_index = dtype != "bool" and self.lanes.is_index_work(expr)
        if is_index and (result := self.lanes.compare(operator, expr.a, expr.b)) is not None:
            return result
        if _kind(dtype) == "float":
            return binary(operator, self.value(expr.a), self.value(expr.b))
        # The least of two integers is exact at every width, where their difference may wrap.
        a, b = (
            (self.bits(expr.b), self.bits(expr.a))
            if operator in ("ge", "lt")
            else (self.bits(expr.a), self.bits(expr.b))
        )
        other = b if operator in ("eq", "ne") else integer_binary("min", a, b, _kind(dtype))
        difference = vector(sfpu.TO_FLOAT["uint32"], integer_binary("xor", a, other, _kind(dtype)))
        return binary("eq" if operator in ("eq", "le", "ge") else "ne", difference, number(0))

    def bits(self, expr: Expr) -> Expr:
        """An integer as an integer operand."""
        dtype = nodes.dtype_of(expr)
        if not self.tensix.dst_is_32_bit:
            self.refuse(f"the integer `{expr}` exactly in a 16-bit DST", "leave fp32_dest_acc_en on")
        is_index = self.lanes.is_index_work(expr)
        if isinstance(expr, tirx.IntImm):
            return integer(expr)
        if (is_index or isinstance(expr, nodes.Var)) and not self.lanes.varies(expr):
            return integer(nodes.cast(expr, "int32"))
        if is_index and (exact := self.lanes.exactly(expr)) is not None:
            return vector(sfpu.TO_INTEGER["int32"], exact)
        if is_index and (parts := self.lanes.linear(expr)):
            lanes, corner = vector(sfpu.TO_INTEGER["int32"], parts[0]), nodes.cast(parts[1], "int32")
            return integer_binary("add", lanes, integer(corner), "int32")
        if dtype not in TILE_DTYPES:
            self.refuse(f"in {dtype}", "use floats or integers of at most 32 bits")
        if (moved := self.either_kind(expr, dtype)) is not None:
            return moved
        if isinstance(expr, tirx.Cast):
            source = nodes.dtype_of(expr.value)
            if nodes.is_float(source) or source == "bool":
                return arithmetic.wrapped(
                    vector(sfpu.TO_INTEGER[kind_of(dtype)], as_vector(self.value(expr.value))), dtype
                )
            return self.bits(expr.value) if widens(source, dtype) else arithmetic.wrapped(self.bits(expr.value), dtype)
        return self.integer_operation(expr, dtype)

    def is_short_shift(self, count: Expr) -> bool:
        while isinstance(count, tirx.Cast) and not nodes.is_float(nodes.dtype_of(count.value)):
            count = count.value
        bounds = self.analyzer.const_int_bound(count)
        return bool(bounds.min_value >= 0 and bounds.max_value < 32)

    def integer_operation(self, expr: Expr, dtype: str) -> Expr:
        if isinstance(expr, tirx.BitwiseNot):
            return arithmetic.wrapped(integer_binary("xor", self.bits(expr.a), integer(-1), dtype), dtype)
        constant = nodes.as_int(getattr(expr, "b", None))
        if isinstance(expr, tirx.FloorDiv | tirx.FloorMod) and constant and constant > 0 and constant.bit_count() == 1:
            if isinstance(expr, tirx.FloorMod):
                return vector(sfpu.MASK_BITS, self.bits(expr.a), constant - 1)
            return integer_binary("shr", self.bits(expr.a), integer(constant.bit_length() - 1), dtype)
        operator = (_ARITHMETIC | _BITWISE).get(type(expr))
        if operator is None or (operator in ("shl", "shr") and not self.is_short_shift(expr.b)):
            hint = "shift by a constant, divide by a power of two, or compute in float32"
            self.refuse(f"`{expr}` for each element", hint)
        result = integer_binary(operator, self.bits(expr.a), self.bits(expr.b), dtype)
        return arithmetic.wrapped(result, dtype) if operator in ("add", "sub", "mul", "shl") else result
