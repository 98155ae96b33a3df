"""The scalars that a kernel computes with, and their dtypes."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import tvm
import tvm_ffi

from ..ir import nodes
from ..ir.nodes import Expr
from . import arithmetic
from .dtypes import NIBBLES, dtype_name
from .statements.builder import manageable, refusal


class DType(tvm.DataType):
    """An element type. It is also its name as a string, and calling it makes a constant, a cast or a symbol."""

    def __new__(cls, spelling: Any) -> "DType":
        return super().__new__(cls, dtype_name(spelling))

    def __call__(self, value: Any = ..., *, is_size_var: bool = False) -> "Scalar":
        if value is ...:
            return Symbol(str(self))
        number = float(value) if isinstance(value, str) else value  # as in `T.float32("inf")`
        return Scalar(arithmetic.convert(number, str(self)))

    @property
    def bytes(self) -> int:
        return int(self.itemsize)

    def as_torch(self) -> Any:
        import torch

        return torch.uint8 if self in NIBBLES else getattr(torch, self)


def _operator(symbol: str, is_reflected: bool = False) -> Callable[["Scalar", Any], Any]:
    def apply(self: "Scalar", other: Any) -> Any:
        if hasattr(other, "as_vector") or (symbol in ("==", "!=") and arithmetic.as_operand(other) is None):
            return NotImplemented
        return Scalar(arithmetic.binary(symbol, *((other, self) if is_reflected else (self, other))))

    return apply


class Scalar(tvm_ffi.ObjectConvertible):
    """A TVM expression with the language's operators. TVM's own functions accept it as that expression."""

    shape = ()
    __array_ufunc__ = None  # so that a NumPy number on the left defers to the operators below

    def __init__(self, expr: Expr) -> None:
        self._expr = manageable(expr)

    def asobject(self) -> Expr:
        return self._expr

    @property
    def dtype(self) -> DType:
        return DType(nodes.dtype_of(self.asobject()))

    @property
    def ty(self) -> Any:
        return self.asobject().ty

    @property
    def value(self) -> Any:
        """The Python number that a constant holds."""
        return self._known("a Python number", "convert it with `T.cast`, and use the functions of `T`")

    def astype(self, dtype: Any) -> "Scalar":
        return DType(dtype)(self)

    def _known(self, wanted: str, hint: str) -> Any:
        if (number := arithmetic.number_in(self.asobject())) is None:
            raise refusal(f"`{self}` is known only at run time, but {wanted} is needed here", hint)
        return number

    def __bool__(self) -> bool:
        hint = "use `T.if_then_else`, `T.min` or `T.max`; a helper that branches needs `@T.macro`"
        return bool(self._known("a Python truth value", hint))

    def __index__(self) -> int:
        hint = "convert with `T.cast`; to index a Python list, loop over a list, such as `list(range(n))`"
        return self._known("a Python integer", hint).__index__()

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return str(self.asobject())

    def __pos__(self) -> "Scalar":
        return Scalar(self.asobject())

    def __neg__(self) -> "Scalar":
        return Scalar(arithmetic.negative(self.asobject()))

    def __abs__(self) -> "Scalar":
        return Scalar(arithmetic.absolute(self.asobject()))

    def __invert__(self) -> "Scalar":
        return Scalar(arithmetic.invert(self.asobject()))

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", True)
    __mod__, __rmod__ = _operator("%"), _operator("%", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", True)
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")
    __hash__ = object.__hash__


class Symbol(Scalar):
    """`T.int32()`: a size that a tensor's shape gives, or a name for `T.let`."""

    name = "size"  # it takes the one that a kernel assigns it to, unless it is used before

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype

    @cached_property
    def _variable(self) -> Expr:
        return nodes.var(self.name, self._dtype)

    def asobject(self) -> Expr:
        return self._variable


def is_run_time(value: Any) -> bool:
    """Whether `value` is a scalar that is not known while tracing."""
    found = arithmetic.as_operand(value)
    return found is not None and arithmetic.number_in(found) is None


def size_of(extent: Expr) -> "int | Scalar":
    """An extent as the user sees it: a Python integer if it is static."""
    number = nodes.as_int(extent)
    return Scalar(extent) if number is None else number
