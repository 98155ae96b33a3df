"""Translates the expression of one map into a vector expression."""

from typing import NoReturn

import numpy as np
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.evaluate import evaluate
from tilelang.ir.indices import with_simple_indices
from tilelang.ir.nodes import Analyzer, Buffer, Expr
from tilelang.ir.numbers import convert
from tilelang.ir.scalar_ops import REINTERPRET, SCALAR_OPS, as_choice, scalar_op
from tilelang.ir.threefry import THREEFRY
from tilelang.transform.variables import has_floats

from ...ir.calls import fpu, sfpu, sfpu_steps
from ...ir.formats import SMALL_FLOATS, TILE_DTYPES, is_narrow_float, kind_of
from ...ir.tensix import Tensix
from . import arithmetic, integers
from .arithmetic import as_vector, binary, integer, integer_binary, is_number, number
from .expr import call_of, vector
from .integers import Bounds, BoundsFinder
from .lane_indices import LaneIndices
from .masks import within_edges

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
_MOST_IN_16_BITS = 2048  # no 16-bit float holds every integer beyond this
_LOGIC = {
    tirx.And: "mul", tirx.BitwiseAnd: "mul", tirx.Mul: "mul", tirx.Min: "min",
    tirx.Or: "max", tirx.BitwiseOr: "max", tirx.Add: "max", tirx.Max: "max", tirx.BitwiseXor: "ne",
}  # fmt: skip


def _kind(dtype: str) -> str:
    """An int64 index is held as an int32."""
    return "int32" if dtype == "int64" else kind_of(dtype) if dtype in TILE_DTYPES else "float"


def _holds_all(dtype: str, bounds: Bounds) -> bool:
    if bounds.magnitude > _MOST_IN_16_BITS:
        return False
    numbers = np.arange(bounds.least, bounds.greatest + 1, dtype=np.float32)
    return bool((convert(convert(numbers, dtype), "float32") == numbers).all())


def _is_multiple(expr: Expr) -> bool:
    """Whether it is the product in `x - floor(x / y) * y`, which is `x % y`. Its rounding may decide the remainder."""
    return isinstance(expr, tirx.Mul) and scalar_op(expr.a) is SCALAR_OPS["floor"]


class Translator:
    def __init__(self, op: tile.Map, analyzer: Analyzer, tensix: Tensix, lane_numbers: Buffer) -> None:
        self.op, self.analyzer, self.tensix = op, analyzer, tensix
        self.lanes = LaneIndices(op.axes[-2:], lane_numbers, analyzer, tensix)
        self.bounds = BoundsFinder(analyzer)

    def refuse(self, what: str, hint: str) -> NoReturn:
        raise CompileError(f"Tenstorrent cannot compute {what}", self.op.span, hint)

    def translate(self, is_rounded_later: bool) -> Expr:
        """The map's vector expression, perhaps without the last rounding to the result's dtype."""
        expr = self.op.expr
        if is_rounded_later and self.needs_rounding(expr):
            return as_vector(self.real(expr))
        return self.tile(expr, nodes.dtype_of(expr))

    def needs_rounding(self, expr: Expr) -> bool:
        """Whether the float32 result of an operation on narrower floats may have more bits than its dtype."""
        if not is_narrow_float(dtype := nodes.dtype_of(expr)):
            return False
        if isinstance(expr, tirx.Cast):
            return nodes.is_float(nodes.dtype_of(expr.value)) or not _holds_all(dtype, self.bounds.of(expr.value))
        op = scalar_op(expr)
        return isinstance(expr, _INEXACT) or (op is not None and op.name != "abs")

    def require_32_bits(self, what: str) -> None:
        if not self.tensix.dst_is_32_bit:
            self.refuse(f"{what} in a 16-bit DST", "leave fp32_dest_acc_en on")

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
            return integers.to_float(self.bits(expr), self.bounds.of(expr), _kind(dtype))
        if (moved := self.either_kind(expr, "float32")) is not None:
            return moved
        if dtype == "bool":
            return self.condition(expr)
        operand = self.real(expr)
        if not self.needs_rounding(expr):
            return operand
        if dtype in SMALL_FLOATS:
            self.check_rounding(expr)
        elif not self.tensix.dst_is_32_bit:
            return operand
        return arithmetic.rounded(operand, dtype, is_implied=not (isinstance(expr, tirx.Cast) or _is_multiple(expr)))

    def check_rounding(self, expr: Expr) -> None:
        """Rounding twice could give another 8-bit float."""
        self.require_32_bits(dtype := nodes.dtype_of(expr))
        is_of_integer = isinstance(expr, tirx.Cast) and not nodes.is_float(nodes.dtype_of(expr.value))
        if is_of_integer and dtype == "float8_e8m0fnu" and not self.bounds.of(expr.value).is_exact_in_float32:
            self.refuse(f"{dtype} of a large integer", "convert it to float32 first")

    def either_kind(self, expr: Expr, dtype: str) -> Expr | None:
        """The translation of what only moves or picks bits; None for anything else."""
        if isinstance(expr, nodes.Load):
            # Two spellings of one read must be one node before slots are counted, since sharing it takes a slot.
            return self.load(with_simple_indices(self.analyzer, expr))
        if call := call_of(expr):
            if call.unpacks_to_dst:
                self.require_32_bits("a move of lanes")
                return vector(call, with_simple_indices(self.analyzer, expr.args[0]))
            return vector(
                call, *(self.tile(x, dtype) if call_of(x) or x.same_as(expr.args[0]) else x for x in expr.args)
            )
        if choice := as_choice(expr):
            call = sfpu.WHERE if self.tensix.dst_is_32_bit else sfpu.SELECT
            condition, *sides = self.oriented(*choice)
            return vector(call, condition, *(self.tile(side, dtype) for side in sides))
        return None

    def oriented(self, condition: Expr, chosen: Expr, other: Expr) -> tuple[Expr, Expr, Expr]:
        """The condition as a vector, and the two sides. If it is some edges, the side for what they hide is last."""

        def rank(side: Expr) -> tuple[bool, bool]:
            return not nodes.find(side, nodes.Load) and not self.lanes.varies(side), not is_number(side, 0)

        is_swapped = rank(chosen) > rank(other)
        for is_negated in (is_swapped, not is_swapped):
            if (seen := within_edges(condition, self.lanes, is_negated)) is not None:
                return (seen, other, chosen) if is_negated else (seen, chosen, other)
        return as_vector(self.value(condition)), chosen, other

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
        if nodes.op_name(expr) == REINTERPRET:
            return vector(sfpu_steps.FROM_BITS[nodes.dtype_of(expr)], self.pattern(expr.args[0]))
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
        if op.name in arithmetic.NEED_32_BITS:
            self.require_32_bits(op.name)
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
        if _kind(dtype) == "float" or (not is_index and self.are_exact_in_float32(expr.a, expr.b)):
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

    def are_exact_in_float32(self, *numbers: Expr) -> bool:
        return all(self.bounds.of(each).is_exact_in_float32 for each in numbers)

    def pattern(self, expr: Expr) -> Expr:
        """An integer operand whose low bits are those of `expr`."""
        if not nodes.is_float(dtype := nodes.dtype_of(expr)):
            return self.bits(expr)
        self.require_32_bits(f"the bits of `{expr}`")
        operand = self.value(expr)
        if is_narrow_float(dtype) and not self.needs_rounding(expr):
            operand = arithmetic.rounded(operand, dtype, is_implied=False)  # a sum may have more bits than its dtype
        return vector(sfpu_steps.TO_BITS[dtype], as_vector(operand))

    def bits(self, expr: Expr) -> Expr:
        """An integer as an integer operand."""
        dtype = nodes.dtype_of(expr)
        self.require_32_bits(f"the integer `{expr}` exactly")
        is_index = self.lanes.is_index_work(expr)
        if isinstance(expr, tirx.IntImm):
            return integer(expr)
        if not nodes.find(expr, nodes.Var) and not has_floats(expr):
            return integer(int(evaluate(expr, {})))
        if (is_index or isinstance(expr, nodes.Var)) and not self.lanes.varies(expr):
            return integer(nodes.cast(expr, "int32"))
        if is_index and (found := self.lanes.as_integer(expr)) is not None:
            return found
        if dtype not in TILE_DTYPES:
            self.refuse(f"in {dtype}", "use floats or integers of at most 32 bits")
        if (moved := self.either_kind(expr, dtype)) is not None:
            return moved
        if nodes.op_name(expr) == THREEFRY:
            return vector(sfpu_steps.THREEFRY, *map(self.bits, expr.args))
        if (source := integers.converted(expr)) is None:
            return self.integer_operation(expr, dtype)
        if not isinstance(expr, tirx.Cast) or _kind(nodes.dtype_of(source)) != "float":
            return integers.wrapped(self.pattern(source), dtype, self.bounds.before_wrapping(expr))
        operand = as_vector(self.value(source))
        if nodes.dtype_of(source) == "bool":
            return integers.from_whole(operand, 1)
        return integers.wrapped(vector(sfpu.TO_INTEGER[kind_of(dtype)], operand), dtype)

    def masked(self, expr: Expr, mask: int) -> Expr:
        """A shift need not keep a sign that the mask then drops."""
        if not mask & (mask + 1) and self.bounds.of(expr).is_within(Bounds(0, mask)):
            return self.bits(expr)
        if isinstance(expr, tirx.RShift) and nodes.dtype_of(expr) in TILE_DTYPES:
            counts = self.bounds.of(expr.b)
            if counts.is_short_shift and counts.greatest + mask.bit_length() <= 32:
                return integers.masked(integers.shifted_in_zeros(self.bits(expr.a), self.bits(expr.b)), mask)
        return integers.masked(self.bits(expr), mask)

    def integer_operation(self, expr: Expr, dtype: str) -> Expr:
        if isinstance(expr, tirx.BitwiseNot):
            return integer_binary("xor", self.bits(expr.a), integer(sum(Bounds.of_dtype(dtype))), dtype)
        constant = nodes.as_int(getattr(expr, "b", None))
        if isinstance(expr, tirx.FloorDiv | tirx.FloorMod) and constant and constant > 0 and constant.bit_count() == 1:
            if isinstance(expr, tirx.FloorMod):
                return self.masked(expr.a, constant - 1)
            count = constant.bit_length() - 1
            return integers.shifted_right(
                self.bits(expr.a), self.bounds.of(expr.a), integer(count), Bounds(count, count)
            )
        if isinstance(expr, tirx.BitwiseAnd) and constant is not None and constant >= 0:
            return self.masked(expr.a, constant)
        if (operator := (_ARITHMETIC | _BITWISE).get(type(expr))) is None:
            self.refuse(f"`{expr}` for each element", "divide by a power of two, or compute in float32")
        a, b, a_bounds, b_bounds = self.bits(expr.a), self.bits(expr.b), *map(self.bounds.of, (expr.a, expr.b))
        if operator == "shr":
            return integers.shifted_right(a, a_bounds, b, b_bounds)
        if operator == "shl":
            result = integers.shifted_left(a, b, b_bounds)
        elif operator == "mul":
            result = integers.product(a, a_bounds, b, b_bounds, dtype)
        elif operator == "add" and (first := nodes.as_int(expr.a)) is not None:
            result = integers.plus(b, first)
        elif operator in ("add", "sub"):
            sign = 1 if operator == "add" else -1
            result = integer_binary(operator, a, b, dtype) if constant is None else integers.plus(a, sign * constant)
        else:
            return integer_binary(operator, a, b, dtype)
        return integers.wrapped(result, dtype, self.bounds.before_wrapping(expr))
