"""A model that is being trained: its forward and backward passes as two programs, which take its weights as inputs."""

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from ..report import Report
from ..tensors import as_array, is_torch, to_torch
from .capture.autocast import without_autocast
from .capture.captured import Captured
from .capture.joint import Joint
from .capture.read_graph import GraphReader
from .capture.weight_names import WeightNames
from .graph.cut import cut
from .graph.nodes import Node, Origin, in_order
from .planner.lowering import Settings, lower
from .runtime.program import Program
from .runtime.report import report_of, report_of_a_step


class _Passes:
    """A joint graph, cut in two. The first `split` of its `outputs` are the forward pass's."""

    def __init__(self, joint: Joint, names: WeightNames, first: int, refusals: dict[Origin, str]) -> None:
        reader = GraphReader(joint, (), refusals, names)
        self.order, self.elsewhere = reader.order, reader.elsewhere
        forward, gradients = reader.outputs[: joint.count], reader.outputs[joint.count :]
        saving, backward = cut(forward, [each for each in gradients if each is not None], first)
        self.has_gradients, self.split = [each is not None for each in gradients], len(forward) + len(saving)
        self.outputs = [*forward, *saving, *backward]


class Training:
    """The passes of `captured` at the shapes of its arguments' `values`, for the gradients of those at `places`.

    They serve a backward pass that is given the gradients of just the `wanted` outputs.
    """

    def __init__(
        self,
        captured: Captured,
        names: WeightNames,
        values: Sequence[Any],
        places: Sequence[int],
        wanted: Collection[int],
        settings: Settings,
    ) -> None:
        self.captured, self.names, self.places, self.wanted, self._settings = captured, names, places, wanted, settings
        self._forms = self._forms_of(values)
        # A weight that is trained has no fixed values to compress, so a pattern may name it to no effect.
        names = replace(names, elsewhere=[*names.elsewhere, *(x for each in names.read.values() for x in each)])
        graphs: list[_Passes] = []

        def read(refusals: dict[Origin, str]) -> _Passes:
            graphs.append(_Passes(self._joint, names, len(values) + len(self._joint.outputs), refusals))
            return graphs[-1]

        with without_autocast():
            self._joint = Joint(captured, values, places, wanted)
            # The forward pass has been mapped already. A gradient that has no kernel must not stop the training.
            lowered = lower(read, replace(settings, fallback=True), None)
        self._has_gradients, split = graphs[-1].has_gradients, graphs[-1].split
        self.forward, self.backward = (
            Program(outputs, _among(lowered.kernels, outputs), lowered.memory, lowered.int64_limit, lowered.in_torch)
            for outputs in (lowered.outputs[:split], lowered.outputs[split:])
        )
        if lowered.in_torch and not settings.fallback:
            nodes = "; ".join(f"{name}, as {reason}" for name, reason in lowered.in_torch.items())
            warnings.warn(f"training {settings.name} runs some nodes in torch: {nodes}", stacklevel=2)

    def serves(self, leaves: Sequence[Any]) -> bool:
        """Whether nothing has changed but the values of the weights that are trained."""
        captured = self.captured
        is_alike = self._forms_of(captured.originals(leaves)) == self._forms
        return is_alike and captured.serves(leaves) and captured.is_unchanged(self.places)

    def _forms_of(self, values: Sequence[Any]) -> list[Any]:
        return [(x.shape, x.dtype) for x in map(values.__getitem__, self.places)]

    def run_forward(self, values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The captured graph's outputs, and what the backward pass reads."""
        joint = self._joint
        with without_autocast():
            made = self.forward(_arrays(self.forward, values))
        tensors = map(to_torch, made[: joint.count])
        results = [
            joint.numbers[at] if at in joint.numbers else next(tensors) for at in range(self.captured.output_count)
        ]
        return results, made[joint.count :]

    def run_backward(self, values: Sequence[Any], saved: Sequence[Any], gradients: dict[int, Any]) -> list[Any]:
        """The gradient or None for each of `places`, from those of the `wanted` outputs."""
        inputs = [*values, *(gradients[at] for at in self._joint.outputs), *saved]
        with without_autocast():
            made = iter(self.backward(_arrays(self.backward, inputs)))
        return [to_torch(next(made)) if has_one else None for has_one in self._has_gradients]

    def report(self) -> Report:
        passes = (report_of(each, self._settings.name, self._settings.target) for each in (self.forward, self.backward))
        return report_of_a_step(*passes) if self.wanted else next(passes)


def _among(kernels: Any, outputs: Sequence[Node]) -> dict[Node, Any]:
    return {node: kernels[node] for node in in_order(outputs) if node in kernels}


def _arrays(program: Program, inputs: Sequence[Any]) -> list[Any]:
    read = set(program.positions)
    return [as_array(x) if at in read and is_torch(x) else x for at, x in enumerate(inputs)]
