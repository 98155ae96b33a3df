"""Short vectors, such as a `float32x4`. Each is traced as its lanes, so none reaches the IR."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NoReturn

import tvm

from ..ir import nodes
from . import arithmetic
from .dtypes import dtype_name
from .scalar import DType, Scalar
from .statements.builder import current, refusal

MOST_LANES = 64


class VectorType(tvm.DataType):
    """Calling it makes a vector of its lanes, or of one scalar, or converts a vector."""

    @property
    def element(self) -> DType:
        return DType(self.rpartition("x")[0])

    @property
    def bytes(self) -> int:
        return int(self.itemsize)

    def __call__(self, *values: Any) -> "Vector":
        lanes = lanes_of(values[0], self.lanes) if len(values) == 1 else values
        if len(lanes) != self.lanes:
            raise refusal(f"a {self} has {self.lanes} lanes, not {len(lanes)}")
        return Vector(map(self.element, lanes), self.element)


def vector_type(spelling: Any) -> VectorType | None:
    """None for any spelling that is not that of a vector's dtype."""
    found = re.fullmatch(r"(\w*(?:int|float)\d\w*?)x(2|4|8|16|32|64)", spelling) if isinstance(spelling, str) else None
    return VectorType(f"{dtype_name(found[1])}x{found[2]}") if found else None


def lanewise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of scalars take vectors too. A scalar beside a vector goes to every lane."""

    @wraps(function)
    def apply(*operands: Any, **keywords: Any) -> Any:
        first = next((operand for operand in operands if isinstance(operand, Lanes)), None)
        if first is None:
            return function(*operands, **keywords)
        count = len(first.as_vector().lanes)
        columns = zip(*(lanes_of(operand, count) for operand in operands), strict=True)
        return Vector(function(*column, **keywords) for column in columns)

    return apply


def _operators(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    return lanewise(lambda a, b: function(a, b)), lanewise(lambda a, b: function(b, a))


class Lanes(ABC):
    """Can be read as a vector, and has a scalar's operators for each lane."""

    __array_ufunc__ = None  # so that a NumPy number on the left defers to the operators below

    @abstractmethod
    def as_vector(self) -> "Vector": ...

    def astype(self, dtype: Any) -> "Vector":
        vector = self.as_vector()
        return (vector_type(dtype) or VectorType(f"{dtype_name(dtype)}x{len(vector.lanes)}"))(vector)

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __eq__, __ne__ = _operators(operator.eq)[0], _operators(operator.ne)[0]
    __neg__, __invert__, __abs__ = (lanewise(each) for each in (operator.neg, operator.invert, operator.abs))
    __hash__ = object.__hash__


class Vector(Lanes):
    """If its lanes are elements of buffers, it can be stored to."""

    def __init__(self, lanes: Iterable[Any], element: DType | None = None) -> None:
        self.lanes = tuple(lane if isinstance(lane, Scalar) else Scalar(arithmetic.expression(lane)) for lane in lanes)
        self.element = element or self.lanes[0].dtype  # a 4-bit lane is held in a wider dtype

    def as_vector(self) -> "Vector":
        return self

    @property
    def dtype(self) -> VectorType:
        return VectorType(f"{self.element}x{len(self.lanes)}")

    @property
    def description(self) -> str:
        return f"a vector of {len(self.lanes)} lanes"

    def store(self, value: Any) -> None:
        """Every lane is read before any is written."""
        places: Any = self.lanes
        lanes, builder = lanes_of(value, len(places)), current("a store")
        written = [place.buffer.storage.declaration for place in places]
        if nodes.mentions([arithmetic.expression(lane) for lane in lanes], written):
            lanes = tuple(builder.stable("lane", arithmetic.expression(lane)) for lane in lanes)
        for place, lane in zip(places, lanes, strict=True):
            place.store(lane)

    def __bool__(self) -> NoReturn:
        raise refusal(f"{self.description} has no single truth value", "choose for each lane with `T.Select`")


class VectorVariable(Vector):
    """A `T.alloc_var` of a vector's dtype."""

    def __getitem__(self, key: Any) -> "VectorVariable":
        if arithmetic.number_in(arithmetic.operand(key)) != 0:
            raise refusal("a variable has only the element 0", "take a lane with `T.extract_lane`")
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self[key].store(value)

    __iter__ = None


def lanes_of(value: Any, count: int) -> tuple[Any, ...]:
    """Those of a vector that must have `count`. Anything else is repeated."""
    if not isinstance(value, Lanes):
        return (value,) * count
    if len(lanes := value.as_vector().lanes) != count:
        raise refusal(f"a vector of {len(lanes)} lanes stands where {count} are needed")
    return lanes
