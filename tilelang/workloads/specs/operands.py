"""Operands to check a program on. A saturated output hides almost any fault, so two distributions avoid those."""

import math

import numpy as np

from ...ops.integer.layer import INT8, IntegerLayer, Tensor

DISTRIBUTIONS = ("small", "sparse", "full", "extreme")


def draw_operands(spec: IntegerLayer, distribution: str, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    terms = spec.size(spec.summed) if spec.reduction == "sum" else 1
    # Each term of a sum of small numbers gets an equal share of a variance that int8 holds.
    small = max(round(math.sqrt(3) * (40**2 / terms) ** (0.5 / len(spec.inputs))), 1)
    operands = []
    for tensor in (*spec.inputs, *spec.addends):
        shape, is_input = spec.shape(tensor), tensor in spec.inputs
        least, most = _limits(spec, tensor, terms)
        if distribution == "extreme":
            values = rng.choice([least, least, most], shape)
        elif distribution == "full":
            values = rng.integers(least, most, shape, endpoint=True)
        elif distribution == "small" or not is_input:
            reach = small if is_input else 16
            values = rng.integers(-reach, reach, shape, endpoint=True)
        elif tensor is spec.inputs[0] and len(spec.inputs) > 1:
            values = rng.integers(least, most, shape, endpoint=True)
        else:
            # About one term of each sum is not zero, and that may have every bit set.
            values = rng.choice([-1, 1], shape) if len(spec.inputs) > 1 else rng.integers(least, most, shape)
            values = np.where(rng.random(shape) * terms < 1, values, 0)
        operands.append(np.asarray(values).astype(tensor.dtype))
    if spec.scale:
        reach = max(int(np.abs(spec.before_scaling(*operands)).max()), 1)
        gain = rng.uniform(0.5, 3 if distribution in ("full", "extreme") else 1, spec.shape(spec.scale))
        operands.append(np.asarray(np.clip(gain * INT8.max / reach * 2**spec.shift, 1, 2**31 - 1)).astype(np.int32))
    return tuple(operands)


def _limits(spec: IntegerLayer, tensor: Tensor, terms: int) -> tuple[int, int]:
    """A wide operand leaves room in the accumulator for the rest of the sum, unless that is meant to wrap."""
    least, most = tensor.limits
    if spec.wraps:
        return least, most
    room = 2**28 // max(abs(tensor.factor), 1)
    if tensor in spec.inputs and tensor.dtype != "int8":
        each_term = 2**28 // max(terms * abs(math.prod(each.factor for each in spec.inputs)), 1)
        room = math.isqrt(each_term) if len(spec.inputs) > 1 else each_term
    return max(least, -room), min(most, room)
