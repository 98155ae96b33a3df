"""Rules for elementwise operators, with torch's type promotion."""

import inspect
from functools import partial
from typing import Any

import numpy as np
import torch

from ....ir.nodes import is_float
from ....ir.numbers import convert
from ....ops.operands import Operand
from ....tensors import host_dtype
from ...graph.builder import unexpanded
from ...graph.formulas import COMPARISONS, FUNCTIONS, device_dtype
from ...graph.nodes import Node, Refused, constant
from .rules import Context, OtherForm, rule


def pointwise(function: str, b: Context, result: Operand, *args: Any, **kwargs: Any) -> Node:
    try:
        bound = inspect.signature(FUNCTIONS[function]).bind(*args, **kwargs)
    except TypeError:
        raise OtherForm from None
    bound.apply_defaults()
    arguments = list(map(_as_number, bound.args))
    if function in COMPARISONS:
        common = host_dtype(torch.empty(0, dtype=torch.result_type(*map(_like, bound.args))))
        arguments = [_promoted(b, each, common) for each in arguments]
    elif function == "pow" and not is_float(result.dtype):
        return _integer_power(b, result, *arguments)
    elif not is_float(result.dtype) and result.dtype != "bool":
        arguments = [number_as(each, result.dtype) if type(each) is int else each for each in arguments]
    elif function == "pow":
        arguments = [_promoted(b, each, result.dtype) for each in arguments]
    elif function in ("add", "sub", "rsub"):  # torch keeps a number wide only to multiply or divide by it
        arguments[:2] = [x if isinstance(x, Node) else number_as(x, result.dtype) for x in arguments[:2]]
    return b.pointwise(function, arguments, result.shape, result.dtype)


def _integer_power(b: Context, result: Operand, x: Any, exponent: Any) -> Node:
    """By products or a shift, since the language's `pow` goes through floats."""
    if x == 2:
        return b.pointwise("two_to_the", [exponent], result.shape, result.dtype)
    if isinstance(exponent, Node) or exponent < 0:
        raise Refused("a power of integers needs a constant exponent, or the base 2; convert them to floats")
    if exponent == 0:
        return b.expand(constant(np.ones((), result.dtype)), result.shape)
    power = b.convert(x, result.dtype)
    for bit in f"{exponent:b}"[1:]:
        power = pointwise("square", b, result, power)
        power = pointwise("mul", b, result, power, x) if bit == "1" else power
    return power


def _like(x: Any) -> Any:
    """All that torch's type promotion reads of an operand."""
    return torch.empty((0,) * len(x.shape), dtype=getattr(torch, x.dtype)) if isinstance(x, Node) else x


def _promoted(b: Context, x: Any, dtype: str) -> Any:
    if not isinstance(x, Node):
        return number_as(x, dtype)
    return x if x.dtype == dtype else b.convert(x, device_dtype(dtype))


def number_as(number: Any, dtype: str) -> Any:
    return convert(np.array(number), dtype).item()


def _as_number(argument: Any) -> Any:
    """A constant with one element is compiled in."""
    array = unexpanded(argument).array if isinstance(argument, Node) else None
    return array.item() if array is not None and array.size == 1 else argument


_SYNONYMS = {"__and__": "bitwise_and", "__or__": "bitwise_or", "__xor__": "bitwise_xor", "clip": "clamp"}
for _name, _function in ({each: each for each in FUNCTIONS} | _SYNONYMS).items():
    rule(_name)(partial(pointwise, _function))
rule("masked_fill")(lambda b, result, x, mask, value: pointwise("where", b, result, mask, value, x))
