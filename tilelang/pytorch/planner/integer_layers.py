"""Lowers a graph to integer layers. Between layers the host holds and moves the tensors.

A tensor is kept as integers and a *scale*, their unit. Without quantisation every scale is 1, and a tensor is int8,
int16 or int32, as its range needs. With it, all are int8, weights have a scale for each output channel, an activation
has the one that calibration gave it, and each layer ends by requantising its int32 sums.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...ops.integer.digits import digits_for
from ...ops.integer.kernel import Arrangement
from ...ops.integer.layer import INT8, MOST_ELEMENTS, MOST_FACTOR, IntegerLayer, Tensor
from ..graph.builder import Builder
from ..graph.nodes import (
    Concatenate,
    Convolution,
    Kernel,
    Move,
    Node,
    OnHost,
    Pool,
    Product,
    Refused,
    constant,
    in_order,
    origins_of,
)
from . import host_steps
from .integer_ranges import INT8_RANGE, INT32_RANGE
from .integer_sums import Overflow, Sum, SumFinder


@dataclass
class _Draft:
    """A layer in the making. `unit` is what 1 stands for in its sums, for all columns or for each."""

    dims: dict[str, int]
    output: str
    inputs: list[tuple[Tensor, Node]] = field(default_factory=list)
    addends: list[tuple[Tensor, Node]] = field(default_factory=list)
    unit: Any = 1.0

    def new_name(self, kind: str) -> str:
        earlier = sum(each.name.startswith(kind) for each, _ in self.addends)
        return f"{kind}{earlier}" if earlier else kind


def _tensor(name: str, subscript: str, node: Node, factor: int = 1) -> tuple[Tensor, Node]:
    if abs(factor) > MOST_FACTOR:
        raise Refused(f"its constant factor is beyond {MOST_FACTOR:,}")
    return Tensor(name, subscript, node.dtype, factor), node


class IntegerLowering:
    """`scales` has the scale of each of the user's nodes by name, or is None for a model that is integer-valued."""

    def __init__(
        self, outputs: Sequence[Node], model: str, scales: Mapping[str, float] | None, overflow: Overflow
    ) -> None:
        self._model, self._scales, self._builder = model, scales, Builder()
        self._real: dict[Node, Node] = {}
        self._whole: dict[Node, tuple[Node, float]] = {}
        self._layers, self._overflow = 0, overflow
        self._finder = finder = SumFinder(outputs, scales is not None, overflow)
        self.refusals = finder.refusals
        inner = {node for found in finder.sums.values() for node in found.nodes[:-1]}
        for node in in_order(outputs):
            self._builder.origins = origins_of(finder.sums[node].nodes) if node in finder.sums else node.origins
            try:
                if node in finder.sums:
                    self._whole[node] = self._layer(finder.sums[node], node)
                    if finder.must_convert(node):  # later layers read it as PyTorch would have it
                        self._real[node] = self._as_real(node)
                        del self._whole[node]
                elif node not in inner:
                    self._carry_over(node)
            except Refused as reason:
                self.refusals[node] = str(reason)
                self._real[node] = node
        self.outputs = [self._as_real(each) for each in outputs]

    def _carry_over(self, node: Node) -> None:
        is_one_move = isinstance(node.op, Move) and not isinstance(node.op, Concatenate)
        if node in self.refusals or not node.inputs:
            self._real[node] = node
        elif is_one_move and node.inputs[0] not in self._real:
            source, scale = self._whole[node.inputs[0]]
            self._whole[node] = replace(node, inputs=(source,), dtype=source.dtype), scale
        else:
            self._real[node] = replace(node, inputs=tuple(map(self._as_real, node.inputs)))

    def _as_real(self, node: Node) -> Node:
        if node in self._real:
            return self._real[node]
        whole, scale = self._whole[node]
        work = f"convert results from {whole.dtype}" if self._scales is None else "dequantise results"
        return Node(
            OnHost(partial(host_steps.dequantised, scale, node.dtype), work),
            (whole,),
            node.shape,
            node.dtype,
            node.origins,
        )

    def _as_whole(self, node: Node) -> tuple[Node, float]:
        if node not in self._whole:
            source = node
            while isinstance(source.op, Move) and not isinstance(source.op, Concatenate):
                source = source.inputs[0]
            if source.array is not None:
                scale = float(_scale_of(source.array, None)) if self._scales is not None else 1.0
            else:
                scale = self._calibrated(source)
            name = source.origins[-1].name if source.origins else "a constant"
            bounds = self._finder.range_of(node)
            if self._scales is None:
                op = OnHost(partial(host_steps.exactly, name, bounds), f"convert {name} to {bounds.dtype}")
            else:
                op = OnHost(partial(host_steps.quantised, scale, name=name), f"quantise {name}")
            is_constant = node.array is not None
            whole = (
                constant(op.function(node.array))
                if is_constant
                else self._builder.add(op, [self._real[node]], node.shape, bounds.dtype)
            )
            self._whole[node] = whole, scale
        return self._whole[node]

    def _calibrated(self, node: Node) -> float:
        if self._scales is None:
            return 1.0
        if (name := node.origins[-1].name) not in self._scales:
            raise Refused(f"calibration never saw {name}; calibrate with inputs that take the same path")
        return self._scales[name]

    def _layer_weights(self, array: np.ndarray, found: Sum, unit: float) -> tuple[Node, Any]:
        """A matrix as int8, and its scale. `unit` is that of what it multiplies."""
        if self._scales is None:
            return constant(array.astype(np.int8)), 1.0
        biases = sum(np.abs(x.array.astype(float) * factor).max() for x, factor in found.terms if x.array is not None)
        residuals = [abs(factor) * self._as_whole(x)[1] for x, factor in found.terms if x.array is None]
        # One factor must bring a residual to the unit of the sums, so with one, all columns share a scale.
        # Tiny weights get a coarser scale, in which their bias still fits the accumulator.
        scale = np.maximum(_scale_of(array, None if residuals else 0), biases / (unit * 2**28))
        if residuals and (steps := int(residuals[0] / (unit * scale))):
            # The device scales by doubling and adding, so a factor of two significant bits is far cheaper.
            spare = max(steps.bit_length() - 2, 0)
            scale = residuals[0] / (unit * (steps >> spare << spare))
        return constant(host_steps.quantised(scale, array)), scale

    # One layer

    def _layer(self, found: Sum, end: Node) -> tuple[Node, float]:
        if 0 in end.shape or (found.head and 0 in found.head.inputs[0].shape):
            raise Refused("it has a tensor with no elements")
        shape = end.shape or (1,)
        draft = _Draft({"m": math.prod(shape[:-1]), "n": shape[-1]}, "mn")
        terms = sorted(found.terms, key=lambda term: term[0].array is not None)
        if found.head is None:
            self._start_with_term(draft, terms, shape)
        elif isinstance(found.head.op, Pool):
            self._start_with_pool(draft, found, found.head)
        else:
            self._start_with_product(draft, found, found.head)
        for term, factor in terms if found.head else terms[1:]:
            draft.addends.append(self._addend(draft, term, factor, shape))
        scale = float(draft.unit) if found.is_max and found.high == math.inf else self._calibrated(end)
        if self._scales is not None:
            scale = min(scale, found.high / INT8.max)
        result = self._kernel(draft, found, draft.unit / scale)
        if self._overflow == "raise":
            result = self._checked_for_saturation(result, found)
        return self._builder.reshape(result, end.shape), scale

    def _checked_for_saturation(self, result: Node, found: Sum) -> Node:
        low, high = self._finder.sum_range(found).clamped(found.low, found.high)
        ends = [end for end, is_passed in ((INT8.min, low < INT8.min), (INT8.max, high > INT8.max)) if is_passed]
        if not ends:
            return result
        check = OnHost(partial(host_steps.if_unsaturated, result.origins[0].name, ends), "check that nothing saturated")
        return self._builder.add(check, [result], result.shape, result.dtype)

    def _factor(self, real: float) -> tuple[int, float]:
        """A factor as an integer for the device, and the rest of it for the unit."""
        return (int(real), 1.0) if self._scales is None else (int(np.sign(real)), abs(real) or 1.0)

    def _matrix(self, draft: _Draft, x: Node, shape: Sequence[int]) -> Node:
        return self._builder.reshape(self._builder.expand(x, shape), [draft.dims[each] for each in draft.output])

    def _start_with_term(self, draft: _Draft, terms: Sequence[tuple[Node, float]], shape: Sequence[int]) -> None:
        (x, scale), factor = self._as_whole(terms[0][0]), terms[0][1]
        if self._scales is not None:
            largest = max(abs(own) * self._as_whole(each)[1] for each, own in terms if each.array is None)
            draft.unit = (largest or 1.0) / (INT8.max if len(terms) > 1 else 1)
        draft.inputs = [_tensor("X", "mn", self._matrix(draft, x, shape), round(factor * scale / draft.unit))]

    def _start_with_pool(self, draft: _Draft, found: Sum, head: Node) -> None:
        (x, scale), (factor, rest) = self._as_whole(head.inputs[0]), self._factor(found.factor)
        draft.dims["k"], draft.unit = math.prod(head.op.window.size), scale * rest / (head.op.divisor or 1)
        padding = 0 if head.op.divisor else np.iinfo(x.dtype).min
        windows = self._windows(x, head, padding, [draft.dims[each] for each in "mkn"])
        draft.inputs = [_tensor("X", "mkn", windows, factor)]

    def _start_with_product(self, draft: _Draft, found: Sum, head: Node) -> None:
        builder, (a, b), dims = self._builder, head.inputs[:2], draft.dims
        (x, x_scale), (factor, rest) = self._as_whole(a), self._factor(found.factor)
        is_transposed = isinstance(head.op, Product) and head.op.transpose_b
        dims["k"] = a.shape[-1] if isinstance(head.op, Product) else math.prod(b.shape[:-1])
        if isinstance(head.op, Convolution):
            x, b = self._windows(x, head, 0, (dims["m"], dims["k"])), builder.reshape(b, (dims["k"], dims["n"]))
        if b.array is not None and len(b.shape) == 2:
            w, w_scale = self._layer_weights(b.array, found, x_scale * rest)
        else:
            w, w_scale = self._as_whole(b)
        w, batch = builder.swap(w, -1, -2) if is_transposed else w, ""
        if len(w.shape) > 2:
            batch, draft.output, leading = "b", "bmn", head.shape[:-2]
            dims |= {"b": math.prod(leading), "m": head.shape[-2]}
            x, w = (builder.expand(each, (*leading, *each.shape[-2:])) for each in (x, w))
        x, w = (builder.reshape(each, [dims[letter] for letter in batch + own]) for each, own in ((x, "mk"), (w, "kn")))
        draft.inputs = [_tensor("X", batch + "mk", x, factor), _tensor("W", batch + "kn", w)]
        for at, (tensor, node) in enumerate(draft.inputs):
            if tensor.dtype != "int8":
                digits = digits_for(*self._finder.range_of(head.inputs[at]))
                draft.inputs[at] = replace(tensor, digits=digits), node
        draft.unit = x_scale * w_scale * rest

    def _windows(self, images: Node, head: Node, padding: int, shape: Sequence[int]) -> Node:
        function = partial(host_steps.windows, head.op.window, head.shape[1:3], padding, tuple(shape))
        op = OnHost(function, "gather the windows of images into rows")
        return self._builder.add(op, [images], shape, images.dtype)

    def _addend(self, draft: _Draft, term: Node, factor: float, shape: Sequence[int]) -> tuple[Tensor, Node]:
        if term.array is None:
            x, scale = self._as_whole(term)
            steps = round(factor * scale / float(draft.unit))
            if abs(steps) > MOST_FACTOR:
                raise Refused("it adds tensors whose scales are too far apart")
            return _tensor(draft.new_name("residual"), draft.output, self._matrix(draft, x, shape), steps)
        values = np.rint(term.array.astype(float) * factor / draft.unit)
        if np.abs(values).max() > 2**29:
            raise Refused("it adds a constant that is too large beside its other terms")
        # The device takes half the steps for a bias that is known to fit 16 bits.
        whole = np.broadcast_to(values.astype(np.int16 if np.abs(values).max() < 2**15 else np.int32), shape)
        subscript = draft.output if math.prod(values.shape[:-1]) > 1 else "n"
        rows = whole.reshape([draft.dims[each] for each in draft.output])
        return _tensor(draft.new_name("bias"), subscript, constant(rows[(0,) * (rows.ndim - len(subscript))]))

    def _clamp(self, found: Sum, dtype: str) -> tuple[int, int] | None:
        """The model's clamp, unless a ReLU and the store do all that it does."""
        if self._scales is not None:  # the scale puts the upper bound at the end of int8
            return None
        low, high = self._finder.sum_range(found).clamped(*(INT8_RANGE if dtype == "int8" else INT32_RANGE))
        if (found.low == 0 or found.low <= low) and found.high >= high:
            return None
        least, greatest = INT32_RANGE.clamped(found.low, found.high)
        return least, greatest

    def _kernel(self, draft: _Draft, found: Sum, gain: Any) -> Node:
        origins, operands = origins_of(found.nodes), [node for _, node in (*draft.inputs, *draft.addends)]
        scale, shift = None, 0
        if np.any(gain != 1):
            shift = min(math.floor(math.log2(2**30 / np.max(gain))), 31)
            if shift < 1:
                raise Refused("its calibrated range is too small beside its terms")
            operands.append(constant(np.rint(np.multiply(gain, 2.0**shift)).astype(np.int32)))
            scale = Tensor("scale", "n" if np.ndim(gain) else "", "int32")
        dtype = self._finder.result_range(found).dtype
        clamp = self._clamp(found, dtype)
        steps = {"add": draft.addends, "relu": found.low == 0 and not clamp, "clamp": clamp, "requantise": scale}
        # A wide result fits its dtype, so it takes the ending that costs nothing. For int8 that is the store's own.
        ending = "saturate" if dtype == "int8" else "wrap"
        spec = IntegerLayer(
            name=f"{re.sub(r'[^A-Za-z0-9]+', '_', self._model)}_l{self._layers}",
            stresses=f"a layer of {self._model}: {', '.join(each.op for each in origins)}",
            dims={letter: draft.dims[letter] for letter in "bmkn" if letter in draft.dims},
            inputs=tuple(each for each, _ in draft.inputs),
            output=Tensor("Y", draft.output, dtype),
            epilogue=(*(step for step, is_taken in steps.items() if is_taken), ending),
            reduction="max" if found.is_max else "sum",
            addends=tuple(each for each, _ in draft.addends),
            scale=scale,
            shift=shift,
            clamp=clamp,
            source={"model": self._model, "module": origins[0].module, "index": self._layers},
        )
        if any(spec.size(each.subscript) > MOST_ELEMENTS for each in (*spec.inputs, spec.output)):
            raise Refused(f"it has a tensor of more than {MOST_ELEMENTS:,} elements")
        if self._scales is not None:
            if spec.largest_sum(*(each.array for each in operands)) > INT32_RANGE.high:
                raise Refused("its sums may not fit 32 bits")
        elif not self._finder.sum_range(found).is_within(INT32_RANGE):
            # The worst case of a deep model is far from what it meets, so each call's own numbers decide.
            check = OnHost(partial(host_steps.if_sums_fit, spec, origins[0].name), "check that the sums fit 32 bits")
            operands[0] = self._builder.add(check, operands, operands[0].shape, operands[0].dtype)
        self._layers += 1
        return Node(Kernel(Arrangement(spec).plan(), spec), tuple(operands), spec.shape(spec.output), dtype, origins)


def _scale_of(array: np.ndarray, axis: int | None) -> Any:
    reach = np.abs(array.astype(float)).max(axis)
    return np.where(reach > 0, reach, np.max(reach) or 1.0) / INT8.max
