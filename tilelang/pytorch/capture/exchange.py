"""Hands a call's tensors to its program, and makes the results into torch's.

A tensor that a model updates, such as a KV cache, has a *twin* on the device, which the next call uses in place of an
upload. The same slices are written to both, so the caller's tensor is always right. If anything else changes that
tensor, its twin is dropped.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...errors import CompileError
from ...ops.update_op import slices_order
from ...tensors import as_array, is_torch, to_torch
from ..graph.nodes import Node, OnDevice
from ..graph.updates import Updated, Write
from .captured import Captured
from .padding import StaticGraph
from .snapshots import Snapshot


@dataclass(frozen=True)
class _Twin:
    """`form` tells the device, and how the tensor is padded."""

    tensor: OnDevice
    form: Hashable
    snapshot: Snapshot


_twins = WeakIdKeyDictionary()


@dataclass(frozen=True)
class Slices:
    """What a call wrote to the twin of `tensor`: an axis, indices and a source for each `index_copy`."""

    tensor: torch.Tensor
    writes: Sequence[tuple[int, np.ndarray, torch.Tensor]]
    twin: OnDevice
    form: Hashable

    def whole(self) -> torch.Tensor:
        """A new tensor with the twin's values."""
        return self._written_to(self.tensor.detach().clone())

    def write(self) -> None:
        self._pair(self._written_to(self.tensor))

    def appended(self) -> torch.Tensor:
        return self._pair(torch.cat([self.tensor.detach(), *(x for *_, x in self.writes)], self.writes[0][0]))

    def _written_to(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            for axis, indices, source in self.writes:
                tensor.index_copy_(axis, torch.from_numpy(indices.astype(np.int64)), source)
        return tensor

    def _pair(self, tensor: torch.Tensor) -> torch.Tensor:
        if len({axis for axis, *_ in self.writes}) == 1:  # or else the padding of each may no longer be zeros
            _twins[tensor] = _Twin(self.twin, self.form, Snapshot(tensor, only_watches=True))
        return tensor


class Exchange:
    """`results` are as a `Lowered` has them. `read` has the positions of the inputs that the program reads."""

    def __init__(self, graph: StaticGraph, results: Sequence[Any], read: Sequence[int]) -> None:
        self._graph, self._results, self._read = graph, results, read
        self._states = {each.position: each for each in results if isinstance(each, Updated)}

    def __call__(
        self, captured: Captured, leaves: Sequence[Any], program: Callable[[list[Any]], list[Any]], device: Any
    ) -> list[Any]:
        """The outputs of the captured graph. None of the caller's tensors is changed yet: some outputs are `Slices`."""
        graph, inputs = self._graph, captured.inputs(leaves)
        if captured.changed:
            require_apart(captured, leaves)
        values = graph.values(leaves)
        arrays: list[Any] = [None] * (len(inputs) + len(graph.made_inputs))
        for position in self._read:
            if position < len(inputs):
                twin = self._twin(inputs[position], position, device) if position in self._states else None
                arrays[position] = twin or graph.padded(position, _input(inputs[position]))
            else:
                arrays[position] = graph.made_inputs[position - len(inputs)](values)
        outputs = iter(program(arrays))
        made = [next(outputs) if isinstance(each, Node) else each for each in self._results]
        results: list[Any] = []
        for index, each in enumerate(made[: captured.output_count]):
            if isinstance(each, Updated):
                tensor = inputs[each.position]
                writes = [_slices(write, made, tensor.shape) for write in each.writes]
                slices = Slices(tensor, writes, made[each.kept], self._form(each, device))
                if each.position in graph.appends:
                    first = self._results.index(each)
                    results.append(slices.appended() if first == index else results[first].clone())
                else:
                    is_the_tensor = index in captured.changed or index in captured.returned
                    results.append(slices if is_the_tensor else slices.whole())
            else:
                result = graph.trimmed(index, each, values)
                results.append(to_torch(result) if isinstance(self._results[index], Node) else result)
        return results

    def _form(self, updated: Updated, device: Hashable) -> Hashable:
        write = updated.writes[0]
        return device, write.axis, self._results[updated.kept].shape

    def _twin(self, tensor: torch.Tensor, position: int, device: Hashable) -> OnDevice | None:
        """It is given up, as the call will write to it, and may then fail."""
        twin = _twins.pop(tensor, None)
        is_right = twin and twin.form == self._form(self._states[position], device) and twin.snapshot.is_current()
        return twin.tensor if is_right else None


def _slices(write: Write, outputs: Sequence[Any], shape: Sequence[int]) -> tuple[int, np.ndarray, torch.Tensor]:
    """Without the padding."""
    places, order = outputs[write.places], slices_order(len(shape), write.axis)
    slices = outputs[write.slices].reshape([write.shape[axis] for axis in order])
    used = places >= 0
    slices = slices.transpose([order.index(axis) for axis in range(len(shape))])
    kept = slices[tuple(used if axis == write.axis else slice(size) for axis, size in enumerate(shape))]
    return write.axis, places[used], to_torch(np.ascontiguousarray(kept))


def whole(results: Sequence[Any]) -> list[Any]:
    return [each.whole() if isinstance(each, Slices) else each for each in results]


def write_back(captured: Captured, leaves: Sequence[Any], results: Sequence[Any]) -> None:
    """Changes the tensors that the model changes in place."""
    originals = captured.originals(leaves) if captured.changed else ()
    for index, at in captured.changed.items():
        if isinstance(results[index], Slices):
            results[index].write()
        else:
            # A model may change a parameter within `no_grad`.
            with torch.set_grad_enabled(torch.is_grad_enabled() and not _is_parameter(originals[at])):
                originals[at].copy_(results[index])


def _is_parameter(tensor: torch.Tensor) -> bool:
    return tensor.is_leaf and tensor.requires_grad


def _input(tensor: Any) -> Any:
    try:
        return as_array(tensor)
    except ValueError as error:
        raise ValueError(f"an input {error}") from None


def require_apart(captured: Captured, leaves: Sequence[Any]) -> None:
    """The graph takes its tensors to be separate, so a change to one would not show in another."""
    originals, changed = captured.originals(leaves), set(captured.changed.values())
    spans = sorted((*_span(x), at) for at, x in enumerate(originals) if is_torch(x) and x.is_cpu and x.numel())
    open_spans: list[tuple[int, int]] = []
    for start, stop, at in spans:
        open_spans = [(end, other) for end, other in open_spans if end > start]
        for _, other in open_spans:
            if {at, other} & changed and np.shares_memory(as_array(originals[at]), as_array(originals[other])):
                names = [captured.graph.find_nodes(op="placeholder")[each].name for each in sorted((at, other))]
                raise CompileError(
                    f"{' and '.join(names)} share memory, and the model changes one of them in place",
                    hint="pass a clone of one, or pass the tensor that both are views of",
                )
        open_spans.append((stop, at))


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.const_data_ptr()  # `data_ptr` would look like a write
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return start, start + (last + 1) * tensor.element_size()
