"""Makes a norm a part of the products that follow it, if it only scales each row and each column, as an RMS norm does.

The columns' gain goes into the weights. A row's scale passes through the product, whose kernel has the whole row and so
can work it out. Each block does that for itself, which costs nothing while a few rows wait for their weights. With more
rows the norm stays, and only its gain moves, so that the graphs for a prompt and for a token share their weights.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...ir.numbers import convert
from ...ops.chain_op import Step, plan_chain
from ...ops.matmul_op import RowScale
from ...tensors import without_repeats
from ..graph.formulas import Formula
from ..graph.nodes import Node, Product, Ref, constant, in_order, origins_of, users_of
from .rewriting import Fusing, rewritten

_WIDEST = 8  # times its depth. Wider weights, as a vocabulary's are, would be much to copy for one launch
_DTYPES = ("bfloat16", "float32")  # weights of float16 might overflow


def fold_norms(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    if fusing.tile == 1:
        return list(outputs)
    users, norms = users_of(outputs), dict[Node, _Norm]()
    for node in in_order(outputs):
        is_chain = getattr(getattr(node.op, "plan", None), "func", None) is plan_chain
        if is_chain and all(x and _multiplies(x, node) and fusing.allows(x) for x in users[node]):
            norms |= {node: norm} if (norm := _Norm.of(node)) else {}

    def folded(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if norm := norms.get(node):
            ones = {
                each: constant(np.ones(each.shape, each.dtype)) for each in map(node.inputs.__getitem__, norm.gains)
            }
            return replace(node, inputs=tuple(ones.get(each, new[each]) for each in node.inputs))
        if not isinstance(node.op, Product) or (norm := norms.get(x := node.inputs[0])) is None:
            return None
        inputs = [new[each] for each in node.inputs]
        inputs[1] = _scaled(inputs[1], [x.inputs[position] for position in norm.gains], node.op.transpose_b)
        if math.prod(x.shape[:-1]) > fusing.tile:
            return replace(node, inputs=tuple(inputs))
        op = replace(node.op, row_scale=norm.row_scale)
        return Node(op, (new[x.inputs[norm.x]], *inputs[1:]), node.shape, node.dtype, origins_of([node, x]))

    return rewritten(outputs, folded)


def _multiplies(node: Node, x: Node) -> bool:
    if not isinstance(node.op, Product) or x in node.inputs[1:] or node.dtype not in _DTYPES:
        return False
    weights = node.inputs[1]
    return weights.array is not None and len(weights.shape) == 2 and 0 < node.shape[-1] <= _WIDEST * x.shape[-1]


def _scaled(weights: Node, gains: Sequence[Node], is_transposed: bool) -> Node:
    if not gains:
        return weights
    gain = math.prod(without_repeats(each.op.array).astype(np.float32).ravel() for each in gains)
    array = without_repeats(weights.op.array) * np.expand_dims(gain, 0 if is_transposed else 1)
    return constant(np.broadcast_to(convert(array, weights.dtype), weights.shape), weights.origins)


@dataclass(frozen=True)
class _Part:
    """The product of some of a chain's values, each to the power 1 or -1, as a function of the value `given`."""

    steps: tuple[Step | None, ...]
    given: int
    powers: tuple[tuple[Ref | float, int], ...]

    def __call__(self, argument: Any) -> Any:
        values = {self.given: argument}
        for place, step in enumerate(self.steps):
            if step and callable(step.function) and step.operands and all(each in values for each in step.operands):
                values[place] = step.function(*map(values.__getitem__, step.operands))
        factors = [(values[each.index] if isinstance(each, Ref) else each, power) for each, power in self.powers]
        first, *others = (factor if power == 1 else 1 / factor for factor, power in factors)
        return math.prod(others, start=first)


@dataclass
class _Norm:
    """`x` and `gains` are positions among a chain's inputs. `steps` has None for each of those, and then its own."""

    steps: tuple[Step | None, ...]
    x: int
    gains: list[int] = field(default_factory=list)
    scales: list[tuple[Ref | float, int]] = field(default_factory=list)

    @staticmethod
    def of(node: Node) -> "_Norm | None":
        steps = (*[None] * len(node.inputs), *node.op.plan.keywords["steps"])
        others = [at for at, x in enumerate(node.inputs) if x.array is None or x.array.size != node.shape[-1]]
        reductions = [step.function for step in steps if step and isinstance(step.function, str)]
        if len(others) != 1 or reductions != ["sum"] or node.op.magnifies:
            return None
        norm, x = _Norm(steps, others[0]), node.inputs[others[0]]
        if (x.shape, x.dtype) != (node.shape, node.dtype) or norm._degree(Ref(len(steps) - 1), 1) != 1:
            return None
        # A gain must have no other use, as in the sum, and must not be a column that happens to be as long as a row.
        uses = [
            operand for step in steps if step for operand in step.operands if not steps[operand] and operand != norm.x
        ]
        are_rows = all(node.inputs[position].shape[-1:] == node.shape[-1:] for position in norm.gains)
        return norm if are_rows and sorted(uses) == sorted(norm.gains) and norm.scales and norm._is_closed else None

    @property
    def _sum(self) -> tuple[int, Step]:
        return next((at, step) for at, step in enumerate(self.steps) if step and isinstance(step.function, str))

    @property
    def _is_closed(self) -> bool:
        """Whether the sum's terms are made of `x` alone."""
        pending = list(self._sum[1].operands)
        for place in pending:
            step = self.steps[place]
            pending += step.operands if step else ()
        return all(self.steps[place] or place == self.x for place in pending)

    @property
    def row_scale(self) -> RowScale:
        place, total = self._sum
        term = _Part(self.steps, self.x, ((Ref(total.operands[0]), 1),))
        return RowScale(term, _Part(self.steps, place, tuple(self.scales)))

    def _degree(self, value: Ref | float, power: int) -> float:
        """Takes a value apart into factors, and counts those that are `x`. It is NaN if some factor is of no use."""
        step = self.steps[value.index] if isinstance(value, Ref) else None
        if not isinstance(value, Ref) or (step and not step.varies):
            self.scales.append((value, power))
            return 0
        if step is None:
            self.gains += [] if value.index == self.x else [value.index]
            return math.nan if power != 1 else int(value.index == self.x)
        assert isinstance(step.function, Formula)
        (call,) = step.function.calls
        arguments = [Ref(step.operands[x.index]) if isinstance(x, Ref) else x for x in call.arguments]
        applied: tuple[Any, ...] = call.function, *arguments
        match applied:
            case _ if call.rounds or call.dtype not in _DTYPES:
                return math.nan
            case "convert", a:
                return self._degree(a, power)
            case "mul", a, b:
                return self._degree(a, power) + self._degree(b, power)
            case "div", a, b, None:
                return self._degree(a, power) + self._degree(b, -power)
        return math.nan
