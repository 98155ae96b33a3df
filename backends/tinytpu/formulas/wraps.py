"""Index arithmetic that may leave its dtype: it wraps, while TVM analyses integers as if none did."""

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Analyzer, Expr, Span
from tilelang.ir.numbers import integer_range

from .formula import is_index

MAY_WRAP = (tirx.Add, tirx.Sub, tirx.Mul, tirx.LShift, tirx.Cast)
_WIDE = "int64"


def spell_out_wrap(operation: Expr, ranges: Analyzer, span: Span | None) -> Expr:
    """One of `MAY_WRAP`, with the remainder that it takes written out. Its operands must not hide one."""
    dtype = nodes.dtype_of(operation)
    if dtype == "bool" or not is_index(operation):
        return operation
    (low, high), (least, most) = integer_range(dtype), _exact_range(operation, ranges)
    if low <= least and most <= high:
        return operation
    if max(-least, most, high) >= 2**62:
        message = f"this {dtype} arithmetic on indices may overflow, and TinyTPU's mapper cannot follow that"
        raise CompileError(message, operation.span or span, "keep what is computed from indices within int32")
    if isinstance(operation, tirx.Cast):
        exact = nodes.cast(operation.value, _WIDE)
    else:
        exact = type(operation)(nodes.cast(operation.a, _WIDE), nodes.cast(operation.b, _WIDE))
    start, count = nodes.const(low, _WIDE), nodes.const(high - low + 1, _WIDE)
    return nodes.cast((exact - start) % count + start, dtype)


def _exact_range(operation: Expr, ranges: Analyzer) -> tuple[int, int]:
    def ends(operand: Expr) -> tuple[int, int]:
        found, (low, high) = ranges.const_int_bound(operand), integer_range(nodes.dtype_of(operand))
        return max(found.min_value, low), min(found.max_value, high)

    if isinstance(operation, tirx.Cast):
        return ends(operation.value)
    a, b = ends(operation.a), ends(operation.b)
    if isinstance(operation, tirx.LShift):
        corners = [x << min(max(y, 0), 64) for x in a for y in b]
    elif isinstance(operation, tirx.Mul):
        corners = [x * y for x in a for y in b]
    else:
        corners = [x + y if isinstance(operation, tirx.Add) else x - y for x in a for y in b]
    return min(corners), max(corners)
