"""A spec compiled for a target, and the check of its programs against the spec."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..documents import Field
from ..errors import CompileError
from ..host.export import write_export
from ..host.options import given_options
from ..report import Report
from ..targets.device import Area, Image, Linked, Testbench, Unlinkable
from ..targets.resolve import Target, resolve_target
from .kernel import Arrangement
from .operands import DISTRIBUTIONS, draw_operands
from .spec import INT8, Spec

# The library's kernels name their parameters with capitals, as the machine does its regions.
_PARAMETER = re.compile(r"(?<!region )(?<!regions )(?<!regions A and )\b[A-Z]\b")


@dataclass(frozen=True)
class Check:
    """One run against the spec. `stray` counts changed bytes outside the output, where the target has regions."""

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

    def __init__(self, spec: Spec, target: Target, options: Any = None, execution_backend: str | None = None) -> None:
        self.spec, self._arrangement = spec, Arrangement(spec)
        self._plan = self._arrangement.plan()
        self._op = self._plan.compile(target, options, execution_backend)
        self.kernel, self._testbench = self._op.kernel, target.backend.testbench
        self._linked: Linked | None = None
        self._why_moved: str | None = None

    @property
    def is_in_place(self) -> bool:
        return self._linked is not None

    @cached_property
    def _bench(self) -> Testbench | None:
        return self._testbench(self.kernel._executable) if self._testbench else None

    def __call__(self, *operands: np.ndarray) -> np.ndarray:
        return self._run(self._checked(operands))

    def _run(self, operands: Sequence[np.ndarray]) -> np.ndarray:
        if self._linked:
            return self._run_in_place(operands, np.random.default_rng(0))[0]
        return self._arrangement.from_kernel(self._op(*self._arrangement.for_kernel(operands)))

    def get_kernel_source(self) -> str:
        return self._linked.listing if self._linked else self.kernel.get_kernel_source()

    def report(self) -> Report:
        report = self.kernel.report()
        work = self._linked.host_work if self._linked else report.host_work
        names = {param.name: each.name for param, each in zip(self.kernel.params, self.spec.operands, strict=False)}
        work = [_PARAMETER.sub(lambda word: names.get(word[0], word[0]), step) for step in work]
        work[:0] = [f"split {each.name} into {each.digits} int8 digits" for each in self.spec.inputs if each.digits]
        if self._why_moved:
            work.insert(0, f"move the tensors from the spec's addresses and back, as {self._why_moved}")
        cycles = sum(image.launches * image.cycles for image in self._linked.images) if self._linked else report.cycles
        if cycles != report.cycles:  # other addresses take a longer burst, so the details no longer hold
            return Report(
                self.spec.name, report.target, cycles, report.origin, {"launches": report.counts["launches"]}, work
            )
        return replace(report, kernel=self.spec.name, host_work=work)

    def export(self, folder: str | os.PathLike[str], *operands: np.ndarray) -> None:
        """Writes the programs, with the memory before and after a run. By default the operands are random."""
        rng = np.random.default_rng(0)
        operands = self._checked(operands or draw_operands(self.spec, "small", rng))
        if self._linked:
            write_export(Path(folder), self._run_in_place(operands, rng)[2])
        else:
            self.kernel.export(folder, *list(self._tensors(operands).values())[:-1])

    def check(self, seed: int = 0) -> list[Check]:
        """Runs the programs on each distribution of operands, and compares with the spec's own meaning."""
        rng, checks = np.random.default_rng(seed), []
        for distribution in DISTRIBUTIONS:
            operands = draw_operands(self.spec, distribution, rng)
            stray: int | None = None
            if self._linked:
                found, stray, _ = self._run_in_place(operands, rng)
            elif self._bench:
                tensors = self._tensors(operands)
                stray = self._bench.stray_bytes(tensors)
                found = self._arrangement.from_kernel(tensors[self.kernel.params[-1].name])
            else:
                found = self._run(operands)
            expected = self.spec.reference(*operands)
            saturated = 0 if self.spec.wraps else int(np.isin(expected, self.spec.output.limits).sum())
            checks.append(Check(distribution, expected.size, int((found != expected).sum()), saturated, stray))
        return checks

    def _images(self) -> Sequence[Image]:
        return self._linked.images if self._linked else self._bench.images() if self._bench else []

    def _checked(self, operands: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        spec = self.spec
        if len(operands) != len(spec.operands):
            raise ValueError(
                f"{spec.name} takes {', '.join(each.name for each in spec.operands)}, but got {len(operands)} arrays"
            )
        arrays = tuple(map(np.asarray, operands))
        for tensor, array in zip(spec.operands, arrays, strict=True):
            if (array.dtype.name, array.shape) != (tensor.dtype, spec.shape(tensor)):
                wanted = f"{tensor.dtype} of shape {spec.shape(tensor)}"
                raise ValueError(f"{spec.name}: {tensor.name} must be {wanted}, not {array.dtype} of {array.shape}")
            least, most = tensor.limits
            if tensor.digits and not least <= array.min() <= array.max() <= most:
                raise ValueError(f"{spec.name}: {tensor.name} has {tensor.digits} digits, which hold {least} to {most}")
        if not (spec.wraps or spec.sums_fit(*arrays)):
            raise ValueError(f"{spec.name}: a sum of these operands does not fit the accumulator's 32 bits")
        return arrays

    def _tensors(self, operands: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        """Every parameter of the kernel, by name."""
        arrays = [*self._arrangement.for_kernel(operands), np.zeros(self._plan.shape, self.spec.output.dtype)]
        return {param.name: np.array(array, order="C") for param, array in zip(self.kernel.params, arrays, strict=True)}

    # At the spec's own addresses

    def _window(self, lanes: int) -> Area:
        area = self.spec.area(self.spec.output)
        return area._replace(columns=area.columns + -area.columns % lanes * (self.spec.write_window != "exact"))

    def _link(self, bench: Testbench) -> None:
        spec, document = self.spec, Field({}, self.spec.where)
        placed = {f"inputs[{n}]": spec.area(each) for n, each in enumerate(spec.inputs)}
        placed |= {f"constants[{n}]": each.area for n, each in enumerate(spec.constants)}
        placed["output"] = window = self._window(bench.lanes)
        for path, area in placed.items():
            if area.column % bench.lanes:
                document[f"{path}.origin"].fail(f"the column {area.column} is not a multiple of T, {bench.lanes}")
        if window.columns % bench.lanes:
            cause = f"the output's {window.columns} columns end within a word, and a store writes all {bench.lanes}"
            document["output.write_window"].fail(cause, spec.known_gap or 'give "column_block"')
        params = self.kernel.params
        named = [*zip(params, spec.inputs, strict=False), (params[-1], spec.output)]
        stored = {param.name: spec.area(tensor) for param, tensor in named if self._arrangement.is_as_stored(tensor)}
        others = [spec.area(tensor) for param, tensor in named if param.name not in stored]
        try:
            if spec.is_wide:
                raise Unlinkable("a region holds only int8")
            for path, area in placed.items():
                if max(area.row + area.rows, area.column + area.columns) > bench.side:
                    raise Unlinkable(f"{path} does not fit a region of {bench.side} by {bench.side}")
            constants = {each.area: each.values for each in spec.constants}
            self._linked = bench.link(stored, others, constants, spec.operand_pad == "zero")
        except Unlinkable as reason:
            self._why_moved = str(reason)

    def _run_in_place(
        self, operands: Sequence[np.ndarray], rng: np.random.Generator
    ) -> tuple[np.ndarray, int, dict[Path, bytes]]:
        """Lays out the regions as the spec says. Gives the output, the stray bytes and an export's files."""
        assert self._bench and self._linked
        spec, shape = self.spec, (self._bench.side,) * 2
        padding = [0] if spec.operand_pad == "zero" else [byte for byte in range(INT8.min, INT8.max + 1) if byte]
        regions = {name: rng.choice(padding, shape).astype(np.int8) for name in "AB"}
        regions["C"] = rng.integers(INT8.min, INT8.max, shape, np.int8, endpoint=True)
        for constant in spec.constants:
            constant.area.of(regions)[...] = constant.values
        for tensor, array in zip(spec.inputs, operands, strict=False):
            spec.area(tensor).of(regions)[...] = array.reshape(spec.area(tensor)[-2:])
        before = regions["C"].copy()
        files = self._linked.run(regions, self._tensors(operands))
        changed = before != regions["C"]
        stray = int(changed.sum() - self._window(self._bench.lanes).of({"C": changed}).sum())
        return spec.area(spec.output).of(regions).reshape(spec.shape(spec.output)), stray, files


def compile_spec(spec: Spec, target: Any = "tinytpu", options: Any = None) -> CompiledSpec:
    """Compiles a spec. Where the target has DRAM regions, the programs work at the spec's addresses if they can."""
    resolved = resolve_target(target)
    if not spec.epilogue and spec.can_overflow:
        cause = f"is empty, but the result can leave {spec.output.dtype}"
        Field({}, spec.where)["epilogue"].fail(cause, 'give ["saturate"] or ["wrap"]')
    testbench = resolved.backend.testbench
    if testbench:
        options = given_options(resolved.backend, testbench.in_place_options, options)
    try:
        compiled = CompiledSpec(spec, resolved, options)
    except CompileError as error:
        # The lines between the cause and the hint show a kernel of the library, which the user did not write.
        cause, *rest = str(error).splitlines()
        hints = [line for line in rest if line.lstrip().startswith("hint:")]
        raise CompileError("\n".join([f"{spec.where}: {cause}", *hints])) from None
    if compiled._bench:
        compiled._link(compiled._bench)
    return compiled
