"""Elementwise operations, with NumPy's broadcasting."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from . import elements
from .elements import ACTIVATIONS, elements_at, start_of, unravel
from .operands import Operand, Shape, as_matrices, broadcast, dtype_name, promoted, tensor
from .operation import Operation, Plan

MOST_TENSORS = 6


def pointwise(
    A: T.Tensor = None,
    B: T.Tensor = None,
    C: T.Tensor = None,
    D: T.Tensor = None,
    E: T.Tensor = None,
    F: T.Tensor = None,
    *,
    function: Callable[..., Any],
    shape: Shape,
    dtype: str,
    block: tuple[int, int],
) -> Any:
    *batch, rows, columns = shape
    bm, bn = block
    Y = T.empty(shape, dtype)
    with T.Kernel(T.ceildiv(columns, bn), T.ceildiv(rows, bm), math.prod(batch)) as (bx, by, bz):
        for i, j in T.Parallel(bm, bn):
            index = (*unravel(bz, batch), start_of(by, bm, rows) + i, start_of(bx, bn, columns) + j)
            Y[index] = function(*elements_at((A, B, C, D, E, F), *index))
    return Y


def plan_pointwise(function: Callable[..., Any], tensors: Sequence[Operand], shape: Shape, dtype: str) -> Plan:
    """`function` of the elements that `tensors` broadcast to each place in `shape`."""
    if len(tensors) > MOST_TENSORS:
        raise ValueError(f"one kernel takes at most {MOST_TENSORS} tensors, not {len(tensors)}")
    merged, operands = as_matrices(shape, tensors)
    buffers = [dtype, *(operand.dtype for operand in operands)]
    return Plan(
        pointwise,
        operands,
        shape,
        methodcaller("pointwise", math.prod(merged[:-2]), merged[-2], merged[-1], buffers),
        {"function": function, "shape": merged, "dtype": dtype},
    )


@dataclass(frozen=True)
class _Applied:
    """`function` of its arguments: Python numbers, and None in the place of each tensor's element."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    takes_floats: bool
    may_truncate: bool

    def __call__(self, *given: Any) -> Any:
        rest = (x.astype("float32") if self.takes_floats and not is_float(str(x.dtype)) else x for x in given)
        result = self.function(*(next(rest) if each is None else each for each in self.arguments))
        if not self.may_truncate and (isinstance(result, float) or is_float(str(getattr(result, "dtype", "int32")))):
            raise ValueError("this function makes floats of integer tensors; say with out_dtype what to store")
        return result


def _plan(function: Callable[..., Any], given: Sequence[Any], out_dtype: Any = None, floats: bool = False) -> Plan:
    tensors = [each if isinstance(each, int | float) else tensor("an argument", each) for each in given]
    numbers = tuple(None if isinstance(each, Operand) else each for each in tensors)
    operands = [each for each in tensors if isinstance(each, Operand)]
    if not operands:
        raise TypeError("one argument at least must be a tensor")
    dtype = promoted(each.dtype for each in operands)
    if not is_float(dtype) and (floats or any(isinstance(each, float) for each in numbers)):
        dtype = "float32"
    applied = _Applied(function, numbers, floats, out_dtype is not None or is_float(dtype))
    shape = broadcast(*(each.shape for each in operands))
    return plan_pointwise(applied, operands, shape, dtype if out_dtype is None else dtype_name(out_dtype))


@Operation
def elementwise(function: Callable[..., Any], *inputs: Any, out_dtype: Any = None) -> Plan:
    """One kernel for `function`, which is given an element of each input and may use `tilelang.language`."""
    if not callable(function):
        raise TypeError(f"the first argument must be a function, not {type(function).__name__}")
    return _plan(function, inputs, out_dtype)


@Operation
def gelu(input: Operand, approximate: str = "none") -> Plan:
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
    return _plan(ACTIVATIONS["gelu" if approximate == "none" else "gelu_tanh"], [input], floats=True)


def _unary(name: str, function: Callable[[Any], Any], floats: bool = True) -> Operation:
    def plan(input: Operand) -> Plan:
        return _plan(function, [input], floats=floats)

    plan.__name__ = plan.__qualname__ = name
    return Operation(plan)


def _binary(name: str, function: Callable[[Any, Any], Any], floats: bool = False) -> Operation:
    def plan(input: Operand | float, other: Operand | float) -> Plan:
        return _plan(function, [input, other], floats=floats)

    plan.__name__ = plan.__qualname__ = name
    return Operation(plan)


add, sub, mul = (_binary(name, getattr(operator, name)) for name in ("add", "sub", "mul"))
div = _binary("div", operator.truediv, floats=True)
maximum, minimum = _binary("maximum", elements.maximum), _binary("minimum", elements.minimum)
exp, log, sqrt, rsqrt = (_unary(name, getattr(T, name)) for name in ("exp", "log", "sqrt", "rsqrt"))
sigmoid, silu, tanh = (_unary(name, ACTIVATIONS[name]) for name in ("sigmoid", "silu", "tanh"))
relu = _unary("relu", ACTIVATIONS["relu"], floats=False)
