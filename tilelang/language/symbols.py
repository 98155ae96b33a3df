"""TVM's spellings of variables, constants and bindings."""

from typing import Any

from tvm import ir, tirx

from ..ir import nodes
from . import arithmetic
from .scalar import DType, Scalar, Symbol
from .statements.builder import current, reads_memory, refusal
from .tensors import dynamic


class _OfExpressions(type):
    """Makes `isinstance` look at the TVM expression that a value stands for."""

    kind: type

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(arithmetic.as_operand(value), cls.kind)


class PrimExpr(metaclass=_OfExpressions):
    """Any scalar of a kernel, for annotations and `isinstance`."""

    kind = ir.Expr


class Var(metaclass=_OfExpressions):
    """`T.Var(name, dtype)` is a dynamic size. On a macro's parameter, it means `T.Ref`."""

    kind = ir.Var

    def __new__(cls, name: str, dtype: Any = "int32") -> Any:
        return dynamic(name, dtype)


def constant(dtype: Any, value: Any) -> Scalar:
    """A number of this dtype."""
    return DType(dtype)(value)


def bind(value: Any) -> Scalar:
    """A snapshot of `value`, as assigning it to a name takes."""
    return Scalar(current("`T.bind`").snapshot("value", arithmetic.expression(value)))


def let(symbol: Any, value: Any) -> None:
    """Gives a symbol such as `T.int32()` its value, until the enclosing body ends."""
    builder = current("`T.let`")
    if not isinstance(symbol, Symbol):
        raise refusal("`T.let` needs a symbol such as `T.int32()`", "write `name = value`")
    variable = symbol.asobject()
    converted = arithmetic.convert(value, nodes.dtype_of(variable))
    builder.emit(tirx.Bind(variable, converted, builder.span))
    builder.blocks[-1].variables.append(variable)
    if not nodes.is_float(nodes.dtype_of(variable)) and not reads_memory(converted):
        builder.bounds.define(variable, converted)
