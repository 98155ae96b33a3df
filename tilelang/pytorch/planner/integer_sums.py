"""Finds the layers of a graph that an int8 accelerator can run: sums that end in a store, perhaps after a clamp."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...ir.nodes import is_float
from ...ops.integer.layer import INT8, MOST_ADDENDS
from ..graph.nodes import (
    Convolution,
    InTorch,
    Library,
    Move,
    Node,
    Pointwise,
    Pool,
    Product,
    Refused,
    constant,
    in_order,
    resolved,
    users_of,
)
from .integer_ranges import INT8_RANGE, INT32_RANGE, Range, after_conversion, exact_range, of_weighted_sums, range_of

# What happens to a result that leaves int8.
Overflow = Literal["widen", "saturate", "raise"]

_NO_UNIT = "an int8 layer can only multiply matrices, add, scale by a constant, pool and apply a ReLU"
_CLAMPS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "relu": lambda: (0, None),
    "relu6": lambda: (0, 6),
    "clamp": lambda low, high: (low, high),
    "hardtanh": lambda low, high: (low, high),
    "clamp_min": lambda low: (low, None),
    "clamp_max": lambda high: (None, high),
}


@dataclass(frozen=True)
class Sum:
    """`factor` times the result of `head`, plus each term times its own factor, clamped to `low` and `high`."""

    nodes: tuple[Node, ...] = ()
    head: Node | None = None
    factor: float = 1
    terms: tuple[tuple[Node, float], ...] = ()
    low: float = -math.inf
    high: float = math.inf

    @property
    def is_open(self) -> bool:
        """Whether more can be added to it."""
        return (self.low, self.high) == (-math.inf, math.inf) and not self.is_max

    @property
    def is_max(self) -> bool:
        return self.head is not None and isinstance(self.head.op, Pool) and not self.head.op.divisor

    def times(self, factor: float) -> "Sum":
        return replace(self, factor=self.factor * factor, terms=tuple((x, own * factor) for x, own in self.terms))


class SumFinder:
    """`sums` has each layer by its last node. `refusals` has the reason for each node that no layer can hold."""

    def __init__(self, outputs: Sequence[Node], quantises: bool, overflow: Overflow) -> None:
        self._users, self._quantises, self._overflow = users_of(outputs), quantises, overflow
        self.sums: dict[Node, Sum] = {}
        self.refusals: dict[Node, str] = {}
        self._ranges: dict[Node, Range] = {}
        for node in in_order(outputs):
            try:
                if (found := self._sum_of(node)) is not None:
                    self._require_integers(found)
                    if found.nodes:
                        del self.sums[found.nodes[-1]]
                    self.sums[node] = replace(found, nodes=(*found.nodes, node))
                    self._ranges[node] = after_conversion(self.result_range(found), node.dtype)
                elif isinstance(node.op, Move):
                    self._ranges[node] = range_of([self.range_of(each) for each in node.inputs])
            except Refused as reason:
                self.refusals[node] = str(reason)

    def range_of(self, node: Node) -> Range:
        """An input, or a result of torch's, is taken to be int8. The host checks that at each call."""
        if self._quantises:
            return INT8_RANGE
        return self._ranges.get(node, INT8_RANGE) if node.array is None else range_of(node.array)

    def sum_range(self, found: Sum) -> Range:
        """Before the clamp. It may go past int32."""
        total = self._head_range(found.head).scaled(found.factor) if found.head else Range(0, 0)
        for term, factor in found.terms:
            total = total.plus(self.range_of(term).scaled(factor))
        return total

    def result_range(self, found: Sum) -> Range:
        """Of what the device stores."""
        if self._quantises:
            return INT8_RANGE
        limits = INT32_RANGE if self._overflow == "widen" else INT8_RANGE
        return self.sum_range(found).clamped(found.low, found.high).clamped(*limits)

    def must_convert(self, node: Node) -> bool:
        """Whether the dtype of a layer's last node wraps its result, or rounds it more than float32 does."""
        if self._quantises or node.dtype in ("float32", "float64"):
            return False
        found = self.sums[node]
        own = self.sum_range(found).clamped(found.low, found.high)
        meant = own.clamped(*(INT8_RANGE if self._overflow == "saturate" else INT32_RANGE))
        return not meant.is_within(exact_range(node.dtype))

    def _head_range(self, head: Node) -> Range:
        x = range_of(self.range_of(head.inputs[0]))  # with the zeros that pad an image
        if isinstance(head.op, Pool):
            return x
        w, is_product = head.inputs[1], isinstance(head.op, Product)
        if w.array is not None:
            return of_weighted_sums(x, w.array, (-1 if head.op.transpose_b else -2) if is_product else (0, 1, 2))
        return x.times(self.range_of(w)).scaled(head.inputs[0].shape[-1] if is_product else math.prod(w.shape[:-1]))

    def _sum_of(self, node: Node) -> Sum | None:
        match node.op:
            case Pool(_, divisor) if divisor and not self._quantises:
                raise Refused("an average of integers is no integer; pass quantize=True")
            case Product() | Convolution() | Pool():
                return Sum(head=node, terms=tuple((bias, 1) for bias in node.inputs[2:]))
            case Pointwise(function, arguments):
                return self._pointwise(node, function, *resolved(arguments, node.inputs))
            case Library():
                raise Refused(_NO_UNIT)
        return None

    def _pointwise(self, node: Node, function: str, x: Any, *rest: Any) -> Sum:
        if function in _CLAMPS:
            return self._clamped(node, x, *_CLAMPS[function](*rest))
        if function in ("add", "sub", "rsub"):
            other, alpha = rest
            factors = {"add": (1, alpha), "sub": (1, -alpha), "rsub": (-alpha, 1)}[function]
            parts = [each if isinstance(each, Node) else constant(each) for each in (x, other)]
            return self._added(node, list(zip(parts, factors, strict=True)))
        if function == "neg":
            return self._added(node, [(x, -1)])
        if function == "convert" and (is_float(node.dtype) or (node.dtype.startswith("int") and not self._quantises)):
            return self._earlier(node, x) or Sum(terms=((x, 1),))
        if function == "mul" or (function == "div" and rest[1] is None):
            x, by = (rest[0], x) if function == "mul" and not isinstance(x, Node) else (x, rest[0])
            if isinstance(by, Node) or not isinstance(x, Node):
                raise Refused(
                    "an int8 layer has no elementwise product of two tensors: it multiplies only inside a sum"
                )
            return self._added(node, [(x, by if function == "mul" else 1 / by if by else math.inf)])
        raise Refused(_NO_UNIT)

    def _earlier(self, node: Node, x: Node) -> Sum | None:
        """The layer that makes `x`, if `node` may become a part of it."""
        is_only_read = self._users[x] == {node} and node.inputs.count(x) == 1
        is_fusible = x in self.sums and is_only_read and x.shape == node.shape and not self.must_convert(x)
        return self.sums[x] if is_fusible else None

    def _added(self, node: Node, terms: list[tuple[Node, float]]) -> Sum:
        for position, (x, factor) in enumerate(terms):
            earlier, others = self._earlier(node, x), terms[:position] + terms[position + 1 :]
            if earlier and earlier.is_open and len(earlier.terms) + len(others) <= MOST_ADDENDS:
                scaled = earlier.times(factor)
                return replace(scaled, terms=(*scaled.terms, *others))
        return Sum(terms=tuple(terms))

    def _clamped(self, node: Node, x: Node, low: Any, high: Any) -> Sum:
        if any(isinstance(each, Node) for each in (low, high)):
            raise Refused("an int8 layer clamps only to constants")
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if self._quantises:
            if low != 0 or high <= 0:
                raise Refused("a quantised layer can clamp only from 0 upwards")
        elif isinstance(x.op, InTorch) and math.isfinite(high - low):
            raise Refused("it clamps a result of torch's, which need not be int8 before that")
        else:
            # A bound that nothing reaches need not be an integer.
            reach = self.range_of(x)
            if not (low <= reach.low or _is_int32(low)) or not (high >= reach.high or _is_int32(high)):
                raise Refused(f"it must clamp to integers, not to {low} and {high}")
        earlier = self._earlier(node, x) or Sum(terms=((x, 1),))
        return replace(earlier, low=min(max(earlier.low, low), high), high=min(max(earlier.high, low), high))

    def _require_integers(self, found: Sum) -> None:
        factors = [found.factor, *(factor for _, factor in found.terms)]
        weights = [each.array for each in (found.head.inputs[:2] if found.head else ()) if each.array is not None]
        addends = [each.array.astype(float) * factor for each, factor in found.terms if each.array is not None]
        for what, arrays, most in (
            ("its weights", weights, INT8.max),
            ("the constants that it adds", addends, 2**24),
            ("its factors", [constant(factors).array], INT8.max),
        ):
            for array in (each.astype(float) for each in arrays if each is not None):
                if not math.isfinite(array.sum()):
                    raise Refused(f"{what} are not all finite")
                wrong = array[(array != array.round()) | (array > most) | (array < -most - 1)]
                if wrong.size and not self._quantises:
                    wanted = f"integers from {-most - 1} to {most}"
                    raise Refused(
                        f"{what} must be {wanted}, but one is {wrong[0]:.6g}; pass quantize=True to round them"
                    )


def _is_int32(bound: float) -> bool:
    return INT32_RANGE.low <= bound <= INT32_RANGE.high and bound == int(bound)
