"""A spec compiled for a target, and the check of its programs against the spec."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import CompileError
from ...host.export import write_export
from ...host.options import given_options
from ...ops.integer.compiled import CompiledLayer
from ...ops.integer.layer import IntegerLayer
from ...report import Report
from ...targets.evaluation import InPlace, Outcome
from ...targets.resolve import resolve_target
from .operands import DISTRIBUTIONS, draw_operands
from .spec import spec_of


@dataclass(frozen=True)
class Check:
    """One run against the spec. `stray` counts changed bytes outside the output, where the target can tell."""

    distribution: str
    outputs: int
    wrong: int
    saturated: int
    stray: int | None

    @property
    def passed(self) -> bool:
        return not (self.wrong or self.stray)


class CompiledSpec:
    """Call it with an array for each of the spec's inputs, addends and scale.

    If `is_in_place`, its programs read and write the spec's own addresses. Otherwise the host moves the tensors.
    """

    def __init__(self, layer: CompiledLayer, in_place: InPlace | None = None, why_moved: str | None = None) -> None:
        self.spec, self.kernel = spec_of(layer.layer, layer.kernel.target), layer.kernel
        self._layer, self._in_place, self._why_moved = layer, in_place, why_moved

    @property
    def is_in_place(self) -> bool:
        return self._in_place is not None

    def __call__(self, *operands: np.ndarray) -> np.ndarray:
        if self._in_place:
            return self._run_in_place(self._layer.checked(operands), np.random.default_rng(0)).output
        return self._layer(*operands)

    def get_kernel_source(self) -> str:
        return self._in_place.listing if self._in_place else self.kernel.get_kernel_source()

    def report(self) -> Report:
        report = self._layer.report()
        if self._why_moved:
            moving = f"move the tensors from the spec's addresses and back, as {self._why_moved}"
            return replace(report, host_work=[moving, *report.host_work])
        if self._in_place is None:
            return report
        cycles, work = self._in_place.cycles, list(map(self._layer.renamed, self._in_place.host_work))
        if cycles == report.cycles:
            return replace(report, host_work=work)
        # The programs take another time at these addresses, so the report's details no longer hold.
        return Report(
            self.spec.name, report.target, cycles, report.origin, {"launches": report.counts["launches"]}, work
        )

    def export(self, folder: str | os.PathLike[str], *operands: np.ndarray) -> None:
        """Writes the programs, with the memory before and after a run. By default the operands are random."""
        rng = np.random.default_rng(0)
        operands = self._layer.checked(operands or draw_operands(self.spec, "small", rng))
        if self._in_place:
            write_export(Path(folder), self._run_in_place(operands, rng).files)
        else:
            *inputs, _ = self._layer.tensors(operands).values()
            self.kernel.export(folder, *inputs)

    def check(self, seed: int = 0) -> list[Check]:
        """Runs the programs on each distribution of operands, and compares with the spec's own meaning."""
        rng, checks = np.random.default_rng(seed), []
        evaluation = self.kernel.target.backend.evaluation
        for distribution in DISTRIBUTIONS:
            operands = draw_operands(self.spec, distribution, rng)
            stray: int | None = None
            if self._in_place:
                found, stray, _ = self._run_in_place(operands, rng)
            elif evaluation:
                tensors = self._layer.tensors(operands)
                stray = evaluation.stray_bytes(self.kernel.executable, tensors)
                found = self._layer.arrangement.from_kernel(tensors[self.kernel.params[-1].name])
            else:
                found = self._layer.run(operands)
            expected = self.spec.reference(*operands)
            saturated = 0 if self.spec.wraps else int(np.isin(expected, self.spec.output.limits).sum())
            checks.append(Check(distribution, expected.size, int((found != expected).sum()), saturated, stray))
        return checks

    def _run_in_place(self, operands: tuple[np.ndarray, ...], rng: np.random.Generator) -> Outcome:
        assert self._in_place
        return self._in_place.run(self.spec, operands, self._layer.tensors(operands), rng)


def compile_spec(spec: IntegerLayer, target: Any = "tinytpu", options: Any = None) -> CompiledSpec:
    """Compiles a spec, or a model's integer layer. Its programs work at the spec's addresses where the target can."""
    resolved = resolve_target(target)
    spec, evaluation = spec_of(spec, resolved), resolved.backend.evaluation
    if not spec.epilogue and spec.can_overflow:
        spec.fail(
            "epilogue", f"is empty, but the result can leave {spec.output.dtype}", 'give ["saturate"] or ["wrap"]'
        )
    if evaluation:
        options = given_options(resolved.backend, evaluation.in_place_options, options)
    try:
        layer = CompiledLayer(spec, resolved, options)
    except CompileError as error:
        # The lines between the cause and the hint show a kernel of the library, which the user did not write.
        cause, *rest = str(error).splitlines()
        hints = [line for line in rest if line.lstrip().startswith("hint:")]
        raise CompileError("\n".join([f"{spec.where}: {cause}", *hints])) from None
    if evaluation is None:
        return CompiledSpec(layer)
    pairs = [*zip(layer.kernel.params, spec.inputs, strict=False), (layer.kernel.params[-1], spec.output)]
    params = {param.name: (tensor, layer.arrangement.axes_of(tensor)) for param, tensor in pairs}
    found = evaluation.in_place(layer.kernel.executable, spec, params)
    return CompiledSpec(layer, why_moved=found) if isinstance(found, str) else CompiledSpec(layer, found)
