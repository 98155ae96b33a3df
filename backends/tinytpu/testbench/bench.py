"""A compiled kernel, as the workload tools see it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tilelang.targets.device import Area, Bursts, Image, Linked, Testbench

from ..runtime.executable import TinyTpuExecutable
from .link import LinkedKernel, area_of
from .measured import image_of

_BEAT_BYTES = 64  # the most that the DRAM port moves in a cycle


class TinyTpuTestbench(Testbench):
    in_place_options: ClassVar[dict[str, Any]] = {"layout": "standard"}
    published_options: ClassVar[dict[str, Any]] = {"mapping": "baseline"}

    def __init__(self, executable: TinyTpuExecutable) -> None:
        self._kernel = executable.kernel_for(None)
        self._build = self._kernel.settings.build
        self._programs = [(self._kernel.binaries[name], count) for name, count in self._kernel.launch_counts().items()]
        self.lanes, self.side = self._build.T, self._build.MAXDIM

    @staticmethod
    def configuration(description: Mapping[str, Any]) -> dict[str, Any]:
        return dict(description["build"])

    def images(self) -> list[Image]:
        return [image_of(binary.program, count, binary.cycles) for binary, count in self._programs]

    def stray_bytes(self, tensors: Mapping[str, np.ndarray]) -> int:
        stray = 0
        for regions, (_, launch) in zip(self._kernel.run(tensors), self._kernel.launches(), strict=True):
            changed = regions.c_before != regions.c_after
            stray += int(changed.sum() - area_of(launch.binary.layout.result, self.lanes).of({"C": changed}).sum())
        return stray

    def bursts(self, words: int | None) -> list[Bursts]:
        build, found = self._build, []
        widths = build.DMA_WORDS, words or min(build.WPR, max(1, _BEAT_BYTES // build.T))
        for binary, count in self._programs:
            rows = {"A": binary.program.header["a_span"], "B": binary.program.header["b_span"]}
            # Both regions are copied at once, so only the longer burst counts.
            found.append(Bursts(count, rows, *(-(-max(rows.values()) * build.WPR // width) for width in widths)))
        return found

    def link(
        self, tensors: Mapping[str, Area], others: Sequence[Area], constants: Mapping[Area, np.ndarray], is_zeroed: bool
    ) -> Linked:
        return LinkedKernel(self._kernel, tensors, others, constants, is_zeroed)
