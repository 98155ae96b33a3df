"""Gives an exponential the shortest sequence that its tolerance allows, with its argument's scale folded in."""

import math
from dataclasses import replace

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr

from ...ir.calls import exponentials, sfpu
from ...ir.calls.row import DeviceCall
from ...ir.values import Tolerance, fits
from .arithmetic import is_number, number
from .graph import Node

# With the factor that makes each one's argument a power of two's.
EXPONENTIALS: dict[DeviceCall | None, float] = {sfpu.FUNCTIONS["exp"]: math.log2(math.e), sfpu.FUNCTIONS["exp2"]: 1.0}
_QUINTICS: dict[DeviceCall | None, DeviceCall] = {
    sfpu.FUNCTIONS[name]: row for name, row in exponentials.QUINTICS.items()
}
_SCALING = sfpu.ON_SCALAR["mul"]


def _constant_factor(node: Node) -> float | None:
    """Of a product with a number that is far from the ends of float32's range."""
    if node.row is sfpu.ON_SCALAR["rsub"] and is_number(node.arguments[0], 0):
        return -1.0
    is_constant = node.row is _SCALING and isinstance(node.arguments[0], tirx.FloatImm)
    return node.arguments[0].value if is_constant and 2**-60 < abs(node.arguments[0].value) < 2**60 else None


def _unscaled(x: Node, scale: float) -> tuple[Node, Expr]:
    if (factor := _constant_factor(x)) is not None:
        inner = _constant_factor(x.operands[0]) if abs(factor) == 1 else None
        return (x.operands[0], number(factor * scale)) if inner is None else _unscaled(x.operands[0], factor * scale)
    return (x.operands[0], x.arguments[0]) if x.row is _SCALING and scale == 1 else (x, number(scale))


def with_common_factor(node: Node, _original: Node) -> Node:
    """`exp(x * c - top * c)` becomes `exp((x - top) * c)`, where neither product can overflow."""
    if node.row not in EXPONENTIALS or node.tolerance < Tolerance.FLOAT16:
        return node
    (difference,) = node.operands
    if difference.row is not sfpu.ON_TILES["sub"]:
        return node
    a, b = difference.operands
    factor = _constant_factor(a)
    if factor is None or factor != _constant_factor(b):
        return node
    terms = [a.operands[0], b.operands[0]]
    if abs(factor) > 1 and not all(x.is_read and _is_float16(x) for x in terms):
        return node
    inner = difference.call(difference.row, terms)
    return replace(node, operands=(difference.call(_SCALING, [inner], [number(factor)]),))


def _is_float16(read: Node) -> bool:
    return nodes.dtype_of(read.sources[0]) == "float16" and fits(read.sources[0], "float16")


def approximate(node: Node) -> Node:
    x, scale = _unscaled(node.operands[0], -EXPONENTIALS[node.row])
    return node.call(exponentials.LINEAR, [x], [scale])


def shortened(node: Node, tolerance: Tolerance) -> Node:
    if tolerance >= Tolerance.FLOAT16:
        x, scale = _unscaled(node.operands[0], EXPONENTIALS[node.row])
        power = node.call(exponentials.CUBIC, [x], [scale])
    else:
        power = node.call(_QUINTICS[node.row], node.operands)
    return node.call(exponentials.RELU_OR_NAN if node.takes_nan else sfpu.RELU, [power])


def without_sigmoid(node: Node, _original: Node) -> Node:
    """A sigmoid, or a quotient by `1 + exp(x)`, as an exponential and a short reciprocal."""
    if node.tolerance < Tolerance.FLOAT16 or node.takes_nan:
        return node
    if node.row is sfpu.FUNCTIONS["sigmoid"]:
        power = node.call(sfpu.FUNCTIONS["exp"], [node.call(_SCALING, node.operands, [number(-1)])])
        return node.call(exponentials.INVERSE_OF_ONE_PLUS, [power])
    if node.row not in (sfpu.RECIPROCAL, sfpu.ON_TILES["div"]):
        return node
    *dividend, divisor = node.operands
    if divisor.row is not sfpu.ON_SCALAR["add"] or not is_number(divisor.arguments[0], 1):
        return node
    if divisor.operands[0].row not in EXPONENTIALS:
        return node
    inverse = node.call(exponentials.INVERSE_OF_ONE_PLUS, divisor.operands)
    return replace(node.call(sfpu.ON_TILES["mul"], [*dividend, inverse]), needs_ieee=True) if dividend else inverse


def rounded(rounding: Node) -> Node:
    """A rounding to bfloat16 of an exponential. If that is a short one, its ties are of no account."""
    (power,) = rounding.operands
    if power.row is not sfpu.RELU:
        return rounding
    (cubic,) = power.operands
    if cubic.row is exponentials.ROUGHLY_BFLOAT16:
        return power
    return replace(power, operands=(cubic.call(exponentials.ROUGHLY_BFLOAT16, [cubic]),))
