"""Merges the products with powers of two that are left of roundings to float16, where they meet other products."""

from dataclasses import replace

from tvm import tirx

from ...ir.calls import sfpu
from .arithmetic import number
from .graph import Node

_SCALING = sfpu.ON_SCALAR["mul"]


def is_overflow(node: Node) -> bool:
    """Whether it is what `infer_tolerance` has left of a rounding to float16: a product up, and this one down again."""
    return node.is_implied and node.row is _SCALING


def with_fewer_scalings(node: Node, _original: Node) -> Node:
    if not is_overflow(node) or (up := node.operands[0]).row is not _SCALING:
        return node
    (product,) = up.operands
    if product.row is _SCALING and isinstance(factor := product.arguments[0], tirx.FloatImm):
        if not 2**-14 < abs(factor.value) < 2**14:
            return node
        merged = up.call(_SCALING, product.operands, [number(factor.value * up.arguments[0].value)])
    elif product.row is sfpu.ON_TILES["mul"] and (inner := next(filter(is_overflow, product.operands), None)):
        # That factor need not come down, only for the product to go up.
        other = product.operands[product.operands[0] is inner]
        merged = replace(product, operands=(inner.operands[0], other))
    else:
        return node
    return replace(node, operands=(merged,))
