"""Makes one kernel of elementwise nodes and reductions along the last axis, such as a norm written as plain ops."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import ml_dtypes

from ...ir.nodes import is_float
from ...ir.numbers import numpy_dtype
from ...ops.chain_op import MOST_TENSORS, Step, plan_chain
from ...ops.norm_op import plan_norm
from ...ops.operands import Shape, working_dtype
from ...ops.reduce_op import plan_reduction
from ...ops.softmax_op import plan_softmax
from ..graph.formulas import Call, Formula, device_dtype
from ..graph.nodes import Convolution, Library, Node, Pointwise, Product, Ref, Reshape, in_order, resolved, users_of
from .precision import rounds_each_step
from .rewriting import Fusing, Users, fused, grown, rewritten


def fuse_rows(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    users, places = users_of(outputs), {node: place for place, node in enumerate(in_order(outputs))}
    near: dict[Node, set[Shape]] = {}  # the shapes of the reductions' operands that a chain might reach
    for node in places:
        before = [near[each] for each in node.inputs] if isinstance(node.op, Pointwise | Reshape) else []
        own = {node.inputs[0].shape} if _is_along_rows(node) else set()
        near[node] = {shape for shape in own.union(*before) if _fits(node, shape)}
    chains: dict[Node, _Chain] = {}
    taken: set[Node] = set()
    for root in reversed(places):
        if root not in taken and not isinstance(root.op, Reshape) and fusing.allows(root):
            found = (_chain(root, shape, users, places, fusing) for shape in sorted(near[root]))
            if chain := next(filter(None, found), None):
                chains[root] = chain
                taken.update(chain.members)
    return rewritten(outputs, lambda node, new: chains[node].kernel(new, fusing) if node in chains else None)


def _is_along_rows(node: Node) -> bool:
    """Whether it is a reduction, a norm or a softmax of floats, along the last axis alone."""
    if not isinstance(node.op, Library) or not node.inputs or not is_float(node.inputs[0].dtype):
        return False
    shape = node.inputs[0].shape
    match node.op.arguments:
        case _ if not shape or 0 in shape or shape[-1] == 1:
            return False
        case ("sum" | "mean" | "max" | "min", _, axes, True) if node.op.plan is plan_reduction:
            return bool(axes == (len(shape) - 1,))
        case (_, axis, _) if node.op.plan is plan_softmax:
            return bool(axis % len(shape) == len(shape) - 1)
    return node.op.plan is plan_norm and len(node.op.arguments[1]) == 1


def _fits(node: Node, shape: Shape) -> bool:
    """Whether it has a value for each element of `shape`, or for each row."""
    return math.prod(node.shape) in (math.prod(shape), math.prod(shape[:-1]))


def _view(operand: Node, user: Node, shape: Shape) -> Shape | None:
    """A shape in which the operand broadcasts to `shape`, and gives each place the element that its user would take."""
    size, is_full = math.prod(operand.shape), math.prod(user.shape) == math.prod(shape)
    if size == math.prod(user.shape) or (not isinstance(user.op, Pointwise) and operand is user.inputs[0]):
        return shape if size == math.prod(shape) else (*shape[:-1], 1)
    if size == 1:
        return ()
    if user.shape == shape or user.shape == (*shape[:-1], 1):
        return operand.shape
    if is_full and user.shape[-1] == shape[-1] and operand.shape[-1] == size:
        return (size,)
    is_column = (
        is_full and user.shape[-1] == shape[-1] and (*user.shape[:-1], 1)[-len(operand.shape) :] == operand.shape
    )
    return (*shape[:-1], 1) if is_column and size == math.prod(shape[:-1]) else None


def _chain(root: Node, shape: Shape, users: Users, places: Mapping[Node, int], fusing: Fusing) -> "_Chain | None":
    def is_step(node: Node) -> bool:
        if _is_along_rows(node):
            own = node.inputs[0].shape
            return own[-1] == shape[-1] and math.prod(own) == math.prod(shape)
        if node.is_on_host or not _fits(node, shape) or not isinstance(node.op, Pointwise | Reshape):
            return False
        return all(_view(each, node, shape) is not None for each in node.inputs)

    def joins(node: Node, members: list[Node]) -> bool:
        own = shape if math.prod(node.shape) == math.prod(shape) else (*shape[:-1], 1)
        is_in_place = all(_view(node, user, shape) == own for user in members if node in user.inputs)
        if not (is_step(node) and is_in_place and fusing.allows(node)) or _is_epilogue(node, users):
            return False
        return len(_Chain([*members, node], shape).tensors) <= MOST_TENSORS

    if not is_step(root):
        return None
    members = grown(root, users, places, joins)
    computing = [each for each in members if not isinstance(each.op, Reshape)]
    # An RMS norm is a chain by itself, as a product may take it over.
    is_rms = getattr(root.op, "plan", None) is plan_norm and not root.op.arguments[-1]
    return _Chain(members, shape) if (computing[1:] or is_rms) and any(map(_is_along_rows, computing)) else None


def _is_epilogue(node: Node, users: Users) -> bool:
    """Whether a product can do it for nothing. A wider dtype would cost it bytes."""
    if not isinstance(node.op, Pointwise) or node.op.function == "convert":
        return False
    own = (each for each in node.inputs if users[each] == {node} and each.shape == node.shape)
    return any(isinstance(each.op, Product | Convolution) for each in own)


class _Chain:
    """`tensors` are what the members read, each with the shape in which the kernel takes it."""

    def __init__(self, members: list[Node], shape: Shape) -> None:
        self.members, self._shape = members, shape
        reads = [(each, _view(each, user, shape) or ()) for user in members for each in user.inputs]
        self.tensors = list(dict.fromkeys(read for read in reads if read[0] not in members))
        self._steps: list[Step] = []

    def kernel(self, new: Mapping[Node, Node], fusing: Fusing) -> Node:
        root, rounds = self.members[-1], rounds_each_step(self.members)
        values: dict[Node, Ref] = {}
        for node in self.members:
            reads = ((each, _view(each, node, self._shape) or ()) for each in node.inputs)
            operands = [values.get(read[0]) or Ref(self.tensors.index(read)) for read in reads]
            values[node] = self._value(node, operands, rounds)
        b = fusing.builder(root)
        tensors = tuple(b.reshape(new[each], shape) for each, shape in self.tensors)
        shape = self._shape if self._steps[-1].varies else (*self._shape[:-1], 1)
        plan = partial(plan_chain, steps=tuple(self._steps), shape=self._shape, dtype=device_dtype(root.dtype))
        computing = [each for each in self.members if not isinstance(each.op, Reshape)]
        return b.reshape(fused(computing, plan, [tensors], shape, root.dtype), root.shape)

    def _value(self, node: Node, operands: list[Ref], rounds: bool) -> Ref:
        if isinstance(node.op, Reshape):
            return operands[0]
        arguments, varies = resolved(node.op.arguments, operands), math.prod(node.shape) == math.prod(self._shape)
        if isinstance(node.op, Pointwise):
            return self._call(node.op.function, arguments, node.dtype, varies, rounds)
        wide = working_dtype(node.inputs[0].dtype)
        if node.op.plan is plan_reduction:
            value = self._reduced(arguments[0], operands[0], wide)
        elif node.op.plan is plan_softmax:
            value = self._softmax(operands[0], arguments[2], wide)
        else:
            value = self._norm(operands[0], wide, *arguments[2:])
        return self._call("convert", (value,), node.dtype, varies) if rounds else value

    def _call(self, function: str, arguments: Sequence[Any], dtype: str, varies: bool, rounds: bool = False) -> Ref:
        refs = list(dict.fromkeys(each for each in arguments if isinstance(each, Ref)))
        own = tuple(Ref(refs.index(each)) if isinstance(each, Ref) else each for each in arguments)
        formula, wide = Formula((Call(function, own, dtype, rounds),)), working_dtype(device_dtype(dtype))
        return self._added(Step(formula, tuple(each.index for each in refs), wide, varies))

    def _added(self, step: Step) -> Ref:
        self._steps.append(step)
        return Ref(len(self.tensors) + len(self._steps) - 1)

    def _reduced(self, kind: str, x: Ref, wide: str) -> Ref:
        total = self._added(Step("sum" if kind == "mean" else kind, (x.index,), wide, False))
        return self._call("mul", (total, 1 / self._shape[-1]), wide, False) if kind == "mean" else total

    def _softmax(self, x: Ref, is_log: bool, wide: str) -> Ref:
        shifted = self._call("sub", (x, self._reduced("max", x, wide)), wide, True)
        power = self._call("exp", (shifted,), wide, True)
        total = self._call("log" if is_log else "reciprocal", (self._reduced("sum", power, wide),), wide, False)
        return self._call("sub" if is_log else "mul", (shifted if is_log else power, total), wide, True)

    def _norm(self, x: Ref, wide: str, weight: Ref | None, bias: Ref | None, eps: float | None, centres: bool) -> Ref:
        if centres:
            x = self._call("sub", (x, self._reduced("mean", x, wide)), wide, True)
        eps = float(ml_dtypes.finfo(numpy_dtype(wide)).eps if eps is None else eps)
        variance = self._reduced("mean", self._call("square", (x,), wide, True), wide)
        scale = self._call("rsqrt", (self._call("add", (variance, eps), wide, False),), wide, False)
        for function, operand in ("mul", scale), ("mul", weight), ("add", bias):
            x = self._call(function, (x, operand), wide, True) if operand else x
        return x
