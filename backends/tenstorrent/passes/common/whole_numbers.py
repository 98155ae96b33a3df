"""Floats that are known to hold integers."""

import numpy as np

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr
from tilelang.ir.scalar_ops import REINTERPRET

from ...ir.calls.sfpu_steps import GREATEST_WHOLE

_LARGE = np.float32(3 * GREATEST_WHOLE)  # its last bit is worth 1


def as_integer(whole: Expr, most: int) -> Expr:
    """Of size at most `most`. A small one is the low bits of its sum with a large one, which is quicker than a cast."""
    if most > GREATEST_WHOLE:
        return nodes.cast(whole, "int32")
    raised = nodes.cast(whole, "float32") + nodes.const(float(_LARGE), "float32")
    return nodes.call(REINTERPRET, [raised], "int32") - int(_LARGE.view(np.int32))
