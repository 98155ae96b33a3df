"""The rule for a launch of the user's own kernel."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....ir.numbers import numpy_dtype
from ....ops.elementwise_op import plan_pointwise
from ....ops.operands import Operand, Shape
from ....ops.user_op import plan_user_kernel
from ...graph.formulas import Formula
from ...graph.nodes import Node, Refused, Written, constant
from ..user_kernels import KERNELS, LAUNCH
from .rules import Context, rule


def _copy(b: Context, x: Node, shape: Shape) -> Node:
    """A report shows it as a copy for the kernel."""
    made = b.library(plan_pointwise, [Formula(), (x,), shape, x.dtype], shape, x.dtype)
    return replace(made, origins=(replace(b.origins[0], op="copy"), *b.origins))


@rule(LAUNCH)
def _launch(b: Context, result: Sequence[Operand], key: str, tensors: Sequence[Node]) -> list[Node]:
    """A node has one result. The kernel writes each of its others to a tensor that is made for it."""
    kernel = KERNELS[key]
    if wide := [each.name for each in kernel.params if each.dtype == "int64"]:
        raise Refused(f"a model keeps its integers in 32 bits, so declare {wide[0]} as int32, and convert the tensor")
    if not kernel.results:
        return []
    given, results = dict(zip(kernel.inputs, tensors, strict=True)), dict(zip(kernel.results, result, strict=True))
    unset = [at for at in results if at not in given or given[at] in b.uninitialised]
    first = unset[0] if unset else kernel.results[0]
    for at, own in results.items():
        if at != first:
            start = constant(np.zeros((), numpy_dtype(own.dtype))) if at in unset else given[at]
            given[at] = _copy(b, start, own.shape)
    others = (given[at] for at in range(len(kernel.params)) if at != first)
    arguments = [kernel, first, (None if unset else given[first], *others)]
    made = b.library(plan_user_kernel, arguments, results[first].shape, results[first].dtype)
    return [made if at == first else b.add(Written(), [given[at], made], x.shape, x.dtype) for at, x in results.items()]
