"""Changes a kernel's DRAM addresses, so that its launches work on tensors where a workload spec puts them.

An operand that is a tensor as it is stored is read in place. Any other, such as a constant or the digits of a bias,
is *staged*: before each launch the host writes it into bytes that the spec does not declare.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.numbers import numpy_dtype
from tilelang.ir.signature import tensor_params

from ..layers.layer import host_work
from ..machine import (
    IllegalProgram,
    Instruction,
    Program,
    assemble,
    disassemble,
    format_hex,
    load_mode,
    run_image,
    time_program,
)
from ..runtime.export import describe_launch, export_manifest
from ..runtime.kernel import Kernel
from ..runtime.launches import Launch, Regions
from .area import Area, area_of


class Unlinkable(Exception):
    """The programs cannot work on tensors where they lie, so the host must move those."""


class _Launch(NamedTuple):
    original: Launch
    program: Program
    cycles: int
    staged: dict[Area, Area]  # from where the kernel's own host steps put an operand


class LinkedKernel:
    """`tensors` has the parameters that lie as row-major matrices. `is_zeroed` is about undeclared bytes."""

    def __init__(
        self,
        kernel: Kernel,
        tensors: Mapping[str, Area],
        others: Sequence[Area],
        constants: Mapping[Area, np.ndarray],
        is_zeroed: bool,
    ) -> None:
        self._kernel, self._build = kernel, kernel.settings.build
        self._tensors, self._constants, self._is_zeroed = tensors, constants, is_zeroed
        self._declared = [*tensors.values(), *others, *constants]
        if kernel.settings.packs:
            raise Unlinkable("the layout is packed")
        if len(kernel.layers) > 1 or kernel.layers[0].recipe.passes > 1:
            raise Unlinkable("the host finishes the result")
        self._layer, params = kernel.layers[0], tensor_params(kernel.main)
        self._output = tensors.get(params[-1].name)
        batches, rows, columns = nodes.static_shape(self._layer.result)
        if self._output is None or (batches * rows, columns) != self._output[-2:]:
            raise Unlinkable("the device makes the result in another order")
        self._sources = {operand: _source_of(operand, kernel) for operand in self._layer.operands}
        self._work: dict[str, None] = {}
        zeros = {each.name: np.zeros(nodes.static_shape(each), numpy_dtype(nodes.dtype_of(each))) for each in params}
        pairs = zip(kernel.launches(), kernel.run(zeros), strict=True)
        self._launches = [self._link(launch, regions) for (_, launch), regions in pairs]
        self.cycles = sum(each.cycles for each in self._launches)
        self.host_work = list(self._work)
        self.listing = "\n".join(map(_listing, self._launches))

    def run(self, regions: Mapping[str, np.ndarray], tensors: Mapping[str, np.ndarray]) -> dict[Path, bytes]:
        """Updates the regions, and returns the files of an export. `tensors` is for what the host must prepare."""
        files: dict[Path, bytes] = {}
        entries: list[dict[str, Any]] = []
        for number, (launch, prepared) in enumerate(zip(self._launches, self._kernel.run(tensors), strict=True)):
            inputs = {name: regions[name].copy() for name in "AB"}
            for source, target in launch.staged.items():
                target.of(inputs)[...] = source.of({"A": prepared.a, "B": prepared.b})
            before = regions["C"].copy()
            regions["C"][...] = run_image(launch.program.words, self._build, inputs["A"], inputs["B"], before)
            contents = {"imem.hex": format_hex(launch.program.words).encode(), "listing.txt": _listing(launch).encode()}
            for name, data in Regions(inputs["A"], inputs["B"], before, regions["C"])._asdict().items():
                contents[f"{name}.bin"] = data.tobytes()
            entries.append(
                describe_launch(self._kernel, number, self._layer, launch.original) | {"cycles": launch.cycles}
            )
            files |= {Path(entries[-1]["folder"], name): data for name, data in contents.items()}
        return files | export_manifest(self._kernel, entries)

    def _link(self, launch: Launch, prepared: Regions) -> _Launch:
        assert self._output is not None
        layout, lanes = launch.binary.layout, self._build.T
        result = area_of(layout.result, lanes)
        first = launch.batch * nodes.static_shape(self._layer.result)[1] + launch.rows.start
        moves = {result: _shifted(result, self._output, first, launch.columns.start)}
        staged: dict[Area, Area] = {}
        for number, placement in enumerate(layout.operands):
            area = area_of(placement, lanes)
            stored, is_whole = self._stored(number, area, launch)
            contents = area.of({"A": prepared.a, "B": prepared.b})
            place = stored if is_whole else self._among_constants(number, area, contents, launch)
            if place is None:
                place = staged[area] = self._free_area(number, area, stored, list(staged.values()))
            moves[area] = place
        try:
            program = assemble(_relocated(launch.binary.program, moves), self._build)
        except IllegalProgram as error:
            raise Unlinkable(f"at those addresses the program is illegal: {error}") from None
        cycles = time_program(program).cycles
        assert cycles is not None, "whether a program hangs does not depend on its addresses"
        return _Launch(launch, program, cycles, staged)

    def _stored(self, number: int, area: Area, launch: Launch) -> tuple[Area | None, bool]:
        """Where a tensor holds this launch's part of an operand, and whether that serves with no zeros written."""
        operand, buffer = self._layer.recipe.operands[number], self._layer.operands[number]
        name, is_as_stored = self._sources[buffer]
        batches, rows, columns, depth = nodes.static_shape(buffer)
        is_weights = operand.store == "spad"
        height, width = (depth, columns) if is_weights else (rows, columns * depth)
        tensor = self._tensors.get(name or "")
        if tensor is None or not is_as_stored or tensor[-2:] != (batches * height, width):
            return None, False
        if operand.by_column and not is_weights and depth > 1:
            return None, False
        row = launch.batch * height if batches > 1 else 0
        if operand.by_row:
            row += launch.rows.start
        place = _shifted(area, tensor, row, launch.columns.start if operand.by_column else 0)
        # Rows of weights past a ragged K meet whatever lies beside the activations, so they must be zero.
        below = place._replace(row=place.row + height, rows=place.rows - height)
        is_ragged = is_weights and below.rows > 0
        return place, not is_ragged or (self._is_zeroed and not any(map(below.overlaps, self._declared)))

    def _among_constants(self, number: int, area: Area, contents: np.ndarray, launch: Launch) -> Area | None:
        if self._sources[self._layer.operands[number]][0] is not None:
            return None
        is_weights = self._layer.recipe.operands[number].store == "spad"
        wanted = contents[:, : launch.columns.stop - launch.columns.start] if is_weights else contents
        for place, values in self._constants.items():
            if np.array_equal(values[: wanted.shape[0], : wanted.shape[1]], wanted):
                return _shifted(area, place, 0, 0)
        return None

    def _free_area(self, number: int, area: Area, stored: Area | None, staged: list[Area]) -> Area:
        name, side = self._sources[self._layer.operands[number]][0], self._build.MAXDIM
        if stored and stored.row + stored.rows <= side:
            neighbours = [each for each in (*self._declared, *staged) if each != self._tensors[name or ""]]
            if not any(map(stored.overlaps, neighbours)):
                self._work[f"write zeros below {name}, up to a whole word of K"] = None
                return stored
        spots = product(range(side - area.rows + 1), "AB", range(0, side - area.columns + 1, self._build.T))
        for place in (area, *(Area(region, row, column, *area[-2:]) for row, region, column in spots)):
            if not any(map(place.overlaps, (*self._declared, *staged))):
                what = "constants" if name is None else f"{name}, as the array needs it,"
                self._work[f"write {what} into bytes of region {place.region} that the spec does not declare"] = None
                return place
        raise Unlinkable(f"the regions have no room left for {name or 'a constant'}")


def _source_of(operand: nodes.Buffer, kernel: Kernel) -> tuple[str | None, bool]:
    """The tensor that an operand is made from, if any, and whether it is only a copy."""
    for step in nodes.statements(kernel.main.body):
        for store in nodes.find(step, tirx.BufferStore):
            if store.buffer.same_as(operand):
                names = [load.source.name for load in nodes.find(store.value, nodes.Load)]
                return (names[0] if names else None), host_work(step) == ""
    raise AssertionError("a host step fills every operand")


def _shifted(area: Area, origin: Area, rows: int, columns: int) -> Area:
    return area._replace(region=origin.region, row=origin.row + rows, column=origin.column + columns)


def _relocated(program: Program, moves: Mapping[Area, Area]) -> Iterator[Instruction]:
    lanes = program.build.T
    changes: dict[int, set[tuple[int, int, int, int]]] = {}
    for executed in program.stream:
        if "block" in executed.fields:
            effect, fields = executed.effect, executed.fields
            is_load = executed.op.name == "dma_ld"
            region = effect.sources[0].store if is_load else "C"
            part = Area(region, fields["row"], fields["block"] * lanes, executed.nr, lanes)
            for old, new in ((old, new) for old, new in moves.items() if old.overlaps(part)):
                mode = load_mode(new.region, effect.target.store) - fields["mode"] if is_load else 0  # type: ignore[arg-type]
                change = mode, new.row - old.row, (new.column - old.column) // lanes, 0
                changes.setdefault(executed.source, set()).add(change)
    for index, instruction in enumerate(program.instructions):
        change, *others = changes.get(index, {(0, 0, 0, 0)})
        if others:
            raise Unlinkable("one instruction loads two operands")
        yield replace(instruction, fields=tuple(a + b for a, b in zip(instruction.fields, change, strict=True)))


def _listing(launch: _Launch) -> str:
    return (
        f"; {launch.original.binary.name}: {launch.cycles} cycles (model)\n{disassemble(launch.program.instructions)}"
    )
