"""Runs a kernel on regions that are laid out as a workload spec says."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilelang.targets.evaluation import InPlace, Outcome

from ..runtime.kernel import Kernel
from .area import Area
from .link import LinkedKernel, Unlinkable

if TYPE_CHECKING:  # compiling a kernel need not load the workload tools
    from tilelang.workloads.specs.spec import Spec

_INT8 = np.iinfo(np.int8)


class KernelInPlace(InPlace):
    def __init__(self, kernel: Kernel, spec: Spec, params: Mapping[str, tuple[Any, Sequence[str]]]) -> None:
        self._lanes, self._side = kernel.settings.build.T, kernel.settings.build.MAXDIM
        self._check_addresses(spec)
        stored, others = {}, []
        for name, (tensor, axes) in params.items():
            if _is_row_major(tensor.subscript, axes):
                stored[name] = _area(spec, tensor.name)
            else:
                others.append(_area(spec, tensor.name))
        self._linked = LinkedKernel(kernel, stored, others, _constants(spec), spec.operand_pad == "zero")
        self.cycles, self.host_work, self.listing = self._linked.cycles, self._linked.host_work, self._linked.listing

    def run(
        self, spec: Spec, operands: Sequence[np.ndarray], tensors: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Outcome:
        shape = self._side, self._side
        padding = [0] if spec.operand_pad == "zero" else [byte for byte in range(_INT8.min, _INT8.max + 1) if byte]
        regions = {name: rng.choice(padding, shape).astype(np.int8) for name in "AB"}
        regions["C"] = rng.integers(_INT8.min, _INT8.max, shape, np.int8, endpoint=True)
        for area, values in _constants(spec).items():
            area.of(regions)[...] = values
        for tensor, array in zip(spec.inputs, operands, strict=False):
            area = _area(spec, tensor.name)
            area.of(regions)[...] = array.reshape(area.rows, area.columns)
        before = regions["C"].copy()
        files = self._linked.run(regions, tensors)
        changed = before != regions["C"]
        stray = int(changed.sum() - self._write_window(spec).of({"C": changed}).sum())
        return Outcome(_area(spec, spec.output.name).of(regions).reshape(spec.shape(spec.output)), stray, files)

    def _write_window(self, spec: Spec) -> Area:
        area = _area(spec, spec.output.name)
        if spec.write_window == "exact":
            return area
        return area._replace(columns=area.columns + -area.columns % self._lanes)

    def _check_addresses(self, spec: Spec) -> None:
        """Fails a spec that no program can meet, and raises `Unlinkable` for one that needs the host's help."""
        areas = {f"inputs[{n}]": _area(spec, each.name) for n, each in enumerate(spec.inputs)}
        areas |= {f"constants[{n}]": _area(spec, each.name) for n, each in enumerate(spec.constants)}
        areas["output"] = window = self._write_window(spec)
        for path, area in areas.items():
            if area.column % self._lanes:
                spec.fail(f"{path}.origin", f"the column {area.column} is not a multiple of T, {self._lanes}")
        if window.columns % self._lanes:
            cause = f"the output's {window.columns} columns end within a word, and a store writes all {self._lanes}"
            spec.fail("output.write_window", cause, spec.known_gap or 'give "column_block"')
        if spec.is_wide:
            raise Unlinkable("a region holds only int8")
        for path, area in areas.items():
            if max(area.row + area.rows, area.column + area.columns) > self._side:
                raise Unlinkable(f"{path} does not fit a region of {self._side} by {self._side}")


def _area(spec: Spec, name: str) -> Area:
    placement = spec.placements[name]
    return Area(placement.buffer, *placement.origin, *placement.shape)


def _constants(spec: Spec) -> dict[Area, np.ndarray]:
    constants = {}
    for constant in spec.constants:
        area = _area(spec, constant.name)
        if constant.kind == "identity":
            constants[area] = np.eye(area.rows, area.columns, dtype=np.int8)
        else:
            constants[area] = np.broadcast_to(np.eye(1, area.columns, dtype=np.int8), (area.rows, area.columns))
    return constants


def _is_row_major(subscript: str, axes: Sequence[str]) -> bool:
    """Whether the kernel's last axis runs along the tensor's columns in DRAM, and the others along its rows."""
    columns = subscript[-1] if len(subscript) > 1 else ""
    return "".join(axes) == subscript and axes[-1] == columns
