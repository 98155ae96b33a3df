"""An integer layer's kernel, compiled for a target."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...report import Report
from ...targets.resolve import Target
from .kernel import Arrangement
from .layer import IntegerLayer

_PARAMETER = r"\b[A-Z]\b"  # the library's kernels name their parameters with capitals


class CompiledLayer:
    """Call it with an array for each of the layer's inputs, addends and scale."""

    def __init__(
        self, layer: IntegerLayer, target: Target, options: Any = None, execution_backend: str | None = None
    ) -> None:
        self.layer, self.arrangement = layer, Arrangement(layer)
        self._plan = self.arrangement.plan()
        self._op = self._plan.compile(target, options, execution_backend)
        self.kernel = self._op.kernel

    def __call__(self, *operands: np.ndarray) -> np.ndarray:
        return self.run(self.checked(operands))

    def run(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        return self.arrangement.from_kernel(self._op(*self.arrangement.for_kernel(operands)))

    def report(self) -> Report:
        report = self.kernel.report()
        splits = [f"split {each.name} into {each.digits} int8 digits" for each in self.layer.inputs if each.digits]
        return replace(report, kernel=self.layer.name, host_work=[*splits, *map(self.renamed, report.host_work)])

    def renamed(self, step: str) -> str:
        """A line of the host's work, with the layer's names for the kernel's parameters."""
        names = {param.name: each.name for param, each in zip(self.kernel.params, self.layer.operands, strict=False)}
        evaluation = self.kernel.target.backend.evaluation
        pattern = f"{evaluation.own_names}|{_PARAMETER}" if evaluation else _PARAMETER
        return re.sub(pattern, lambda found: names.get(found[0], found[0]), step)

    def tensors(self, operands: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """An array for every parameter of the kernel, by name. The last is the output."""
        arrays = [*self.arrangement.for_kernel(operands), np.zeros(self._plan.shape, self.layer.output.dtype)]
        return {param.name: np.array(array, order="C") for param, array in zip(self.kernel.params, arrays, strict=True)}

    def checked(self, operands: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        layer = self.layer
        if len(operands) != len(layer.operands):
            raise ValueError(
                f"{layer.name} takes {', '.join(each.name for each in layer.operands)}, but got {len(operands)} arrays"
            )
        arrays = tuple(map(np.asarray, operands))
        for tensor, array in zip(layer.operands, arrays, strict=True):
            if (array.dtype.name, array.shape) != (tensor.dtype, layer.shape(tensor)):
                wanted = f"{tensor.dtype} of shape {layer.shape(tensor)}"
                raise ValueError(f"{layer.name}: {tensor.name} must be {wanted}, not {array.dtype} of {array.shape}")
            least, most = tensor.limits
            if tensor.digits and not least <= array.min() <= array.max() <= most:
                raise ValueError(
                    f"{layer.name}: {tensor.name} has {tensor.digits} digits, which hold {least} to {most}"
                )
        if not (layer.wraps or layer.sums_fit(*arrays)):
            raise ValueError(f"{layer.name}: a sum of these operands does not fit the accumulator's 32 bits")
        return arrays
