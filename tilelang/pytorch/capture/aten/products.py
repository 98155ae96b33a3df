"""Rules for products of matrices."""

from ....ops.operands import Operand, working_dtype
from ...graph.nodes import Node, Refused
from .elementwise import number_as, pointwise
from .rules import Context, rule


def require_one_dtype(*factors: Node) -> None:
    if len({each.dtype for each in factors}) > 1 or factors[0].dtype == "bool":
        raise Refused(f"its factors are {' and '.join(each.dtype for each in factors)}")


@rule("matmul mm bmm mv dot")
def _matmul(b: Context, result: Operand, x: Node, other: Node, bias: Node | None = None) -> Node:
    require_one_dtype(x, other)
    return b.product(x, other, bias)


@rule("linear")
def _linear(b: Context, result: Operand, x: Node, weight: Node, bias: Node | None = None) -> Node:
    return _matmul(b, result, x, b.swap(weight, 0, -1), bias)


@rule("addmm baddbmm")
def _addmm(b: Context, result: Operand, x: Node, left: Node, other: Node, beta: float = 1, alpha: float = 1) -> Node:
    """`beta * x + alpha * (left @ other)`."""
    beta, alpha = number_as(beta, working_dtype(x.dtype)), number_as(alpha, working_dtype(x.dtype))
    if (beta, alpha) == (1, 1):
        return _matmul(b, result, left, other, x)
    scaled = pointwise("mul", b, result, _matmul(b, result, left, other), alpha)
    return pointwise("add", b, result, scaled, x, beta) if beta else scaled
