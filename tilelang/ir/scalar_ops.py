"""The scalar functions that an expression may call: TVM's name for each, and what it means."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import tirx

from . import nodes
from .nodes import Expr

IF_THEN_ELSE = "prim.if_then_else"
REINTERPRET = "tirx.reinterpret"
FETCH = "tl.fetch"  # (integer) -> the same: marks the whole value of a `Bind` as data that steers the kernel
nodes.register_op(FETCH)


@dataclass(frozen=True)
class ScalarOp:
    """A function of floats. Its operands have one dtype, which is also the result's unless it is a test."""

    name: str
    tvm_name: str
    meaning: Callable[..., Any]
    arity: int = 1
    is_test: bool = False

    def __call__(self, *operands: Expr) -> Expr:
        return nodes.call(self.tvm_name, operands, "bool" if self.is_test else nodes.dtype_of(operands[0]))


def _round_away(x: Any) -> Any:
    whole = np.trunc(x)
    return whole + np.copysign(np.abs(x - whole) >= 0.5, x)


_OPS = (
    ScalarOp("abs", "tirx.fabs", np.abs),
    ScalarOp("exp", "tirx.exp", np.exp),
    ScalarOp("exp2", "tirx.exp2", np.exp2),
    ScalarOp("exp10", "tirx.exp10", lambda x: np.power(10, x)),
    ScalarOp("log", "tirx.log", np.log),
    ScalarOp("log2", "prim.log2", np.log2),
    ScalarOp("log10", "tirx.log10", np.log10),
    ScalarOp("log1p", "tirx.log1p", np.log1p),
    ScalarOp("sqrt", "tirx.sqrt", np.sqrt),
    ScalarOp("rsqrt", "tirx.rsqrt", lambda x: 1 / np.sqrt(x)),
    ScalarOp("sigmoid", "tirx.sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ScalarOp("erf", "tirx.erf", np.vectorize(math.erf, otypes=[np.float64])),
    ScalarOp("sin", "tirx.sin", np.sin),
    ScalarOp("cos", "tirx.cos", np.cos),
    ScalarOp("tan", "tirx.tan", np.tan),
    ScalarOp("asin", "tirx.asin", np.arcsin),
    ScalarOp("acos", "tirx.acos", np.arccos),
    ScalarOp("atan", "tirx.atan", np.arctan),
    ScalarOp("sinh", "tirx.sinh", np.sinh),
    ScalarOp("cosh", "tirx.cosh", np.cosh),
    ScalarOp("tanh", "tirx.tanh", np.tanh),
    ScalarOp("asinh", "tirx.asinh", np.arcsinh),
    ScalarOp("acosh", "tirx.acosh", np.arccosh),
    ScalarOp("atanh", "tirx.atanh", np.arctanh),
    ScalarOp("floor", "tirx.floor", np.floor),
    ScalarOp("ceil", "prim.ceil", np.ceil),
    ScalarOp("trunc", "tirx.trunc", np.trunc),
    ScalarOp("nearbyint", "tirx.nearbyint", np.rint),
    ScalarOp("round_away", "tl.round_away", _round_away),
    ScalarOp("isnan", "tirx.isnan", np.isnan, is_test=True),
    ScalarOp("pow", "tirx.pow", np.power, arity=2),
    ScalarOp("atan2", "tirx.atan2", np.arctan2, arity=2),
    ScalarOp("fmod", "tirx.fmod", np.fmod, arity=2),
    ScalarOp("copysign", "tirx.copysign", np.copysign, arity=2),
    ScalarOp("hypot", "tirx.hypot", np.hypot, arity=2),
)
SCALAR_OPS = {op.name: op for op in _OPS}
_BY_TVM_NAME = {op.tvm_name: op for op in _OPS}
for _op in _OPS:
    if _op.tvm_name.startswith("tl."):
        nodes.register_op(_op.tvm_name, has_effects=False)


def scalar_op(node: Expr) -> ScalarOp | None:
    """The table's entry for a call, or None if `node` is anything else."""
    return _BY_TVM_NAME.get(nodes.op_name(node) or "")


def if_then_else(condition: Expr, taken: Expr, skipped: Expr) -> Expr:
    return nodes.call(IF_THEN_ELSE, [condition, taken, skipped], nodes.dtype_of(taken))


def as_choice(node: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The condition and the two sides of an `if_then_else` or a `Select`."""
    if isinstance(node, tirx.Select):
        return node.condition, node.true_value, node.false_value
    return tuple(node.args) if nodes.op_name(node) == IF_THEN_ELSE else None
