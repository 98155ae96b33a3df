"""What can be seen to be amiss in a run without a reference: elements that were not written, or are not finite."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from tvm import tirx

from ..ir import nodes
from ..ir.nodes import Stmt, Var
from ..ir.ops import OPS, Use
from ..targets.kernel import CompiledKernel
from ..tensors import as_array, is_host_tensor
from .closeness import Run


@dataclass(frozen=True, eq=False)
class Flaws:
    """Masks over the tensors that the kernel writes, by name. A tensor with no such element is left out."""

    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of all those tensors
    not_finite: Mapping[str, np.ndarray] = field(default_factory=dict)
    unchanged: Mapping[str, np.ndarray] = field(default_factory=dict)  # not written, or else updated to no effect
    unwritten: Mapping[str, np.ndarray] = field(default_factory=dict)  # those of them that certainly were not written
    failure: str | None = None  # why there was no run

    @staticmethod
    def of(kernel: CompiledKernel, inputs: Sequence[Any], run: Run) -> "Flaws":
        results = run.written(kernel.signature)
        if not all(map(is_host_tensor, results.values())):
            return Flaws()
        arrays = {name: as_array(result) for name, result in results.items()}
        floats = {name: array for name, array in arrays.items() if nodes.is_float(array.dtype.name)}
        return Flaws(
            {name: array.shape for name, array in arrays.items()},
            _nonempty({name: ~np.isfinite(array) for name, array in floats.items()}),
            *_left_alone(kernel, inputs, arrays),
        )


def _left_alone(
    kernel: CompiledKernel, inputs: Sequence[Any], results: Mapping[str, np.ndarray]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The unchanged elements, and the unwritten. A second run, from other contents, tells a zero that was stored."""
    arguments = kernel.copied_arguments(inputs)
    tensors = arguments.tensors
    results = {name: result.view(tensors[name].dtype) for name, result in results.items()}
    suspects = results.keys() - kernel.executable.fills
    unchanged = _nonempty({name: _same(results[name], tensors[name]) for name in suspects})
    # Other contents could derail a kernel that reads them, as an input or as a count. A float result is neither.
    stored = _only_stored(kernel.prim_func.body)
    floats = {name for name in arguments.outputs if nodes.is_float(tensors[name].dtype.name)}
    marks = {name: _other_than(tensors[name]) for name in unchanged.keys() & (stored | floats)}
    if not marks:
        return unchanged, {}
    tensors |= {name: mark.copy() for name, mark in marks.items()}
    kernel.run_on(replace(arguments, outputs=arguments.outputs - marks.keys()))
    unwritten = {}
    for name, mark in marks.items():
        unchanged[name] = mask = unchanged[name] & _same(tensors[name], mark)
        # A kernel that adds to the zeros that it is given may rightly add nothing to some.
        if name in stored or (not mask.all() and (mask | _same(tensors[name], results[name])).all()):
            unwritten[name] = mask
    return _nonempty(unchanged), _nonempty(unwritten)


def _only_stored(body: Stmt) -> set[str]:
    """The buffers of which every mention is as the target of a plain store."""
    stores = Counter(store.buffer for store in nodes.find(body, tirx.BufferStore))
    for call in nodes.find(body, nodes.Call):
        if op := OPS.get(nodes.op_name(call) or ""):
            uses = zip(op.operands.values(), call.args, strict=True)
            stores.update(part.source for use, part in uses if use is Use.WRITE)
    mentions = Counter(nodes.find(body, Var))
    return {buffer.name for buffer in stores} - {buffer.name for buffer in stores if mentions[buffer] > stores[buffer]}


def _other_than(array: np.ndarray) -> np.ndarray:
    if array.dtype == bool:
        return np.asarray(~array)
    three, six = np.array([3.0, 6.0]).astype(array.dtype)  # which even the narrowest formats hold
    return np.asarray(np.where(array == three, six, three), array.dtype)


def _same(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def _nonempty(masks: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: np.asarray(mask) for name, mask in masks.items() if mask.any()}
