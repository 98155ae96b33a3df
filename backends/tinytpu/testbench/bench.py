"""TinyTPU's answers to the workload tools."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from tilelang.targets.evaluation import Evaluation, InPlace

from ..machine import Program
from ..runtime.executable import TinyTpuExecutable
from .area import area_of
from .in_place import KernelInPlace
from .link import Unlinkable
from .measured import cycles_on_rtl

_BEAT_BYTES = 64  # the most that the DRAM port moves in a cycle


class Testbench(Evaluation):
    in_place_options = MappingProxyType({"layout": "standard"})
    published_options = MappingProxyType({"mapping": "baseline"})
    main_parameters = "T", "MAXDIM", "QD", "DMA_WORDS"
    own_names = r"regions A and B|region [ABC]\b"

    def parameters(self, description: Mapping[str, Any]) -> dict[str, Any]:
        return dict(description["build"])

    def extents(self, description: Mapping[str, Any]) -> tuple[int, int]:
        return description["build"]["T"], description["build"]["MAXDIM"]

    def measured_cycles(self, executable: TinyTpuExecutable) -> int | None:
        total = 0
        for program, launches in _programs(executable):
            if (cycles := cycles_on_rtl(program)) is None:
                return None
            total += launches * cycles
        return total

    def stray_bytes(self, executable: TinyTpuExecutable, tensors: Mapping[str, np.ndarray]) -> int:
        kernel, stray = executable.kernel_for(None), 0
        for regions, (_, launch) in zip(kernel.run(tensors), kernel.launches(), strict=True):
            changed = regions.c_before != regions.c_after
            result = area_of(launch.binary.layout.result, kernel.settings.build.T)
            stray += int(changed.sum() - result.of({"C": changed}).sum())
        return stray

    def screen(self, executable: TinyTpuExecutable, cycles: int | None, width: int | None) -> dict[str, Any]:
        """A launch starts with a burst that copies rows of A and B on chip, `DMA_WORDS` words in a cycle.

        The saving is an upper bound, as the rest of a launch's start-up hides part of its burst.
        """
        build, programs = executable.kernel_for(None).settings.build, _programs(executable)

        def burst_cycles(words: int) -> int:
            total = 0
            for program, launches in programs:
                rows = max(program.header["a_span"], program.header["b_span"])  # both regions are copied at once
                total += launches * -(-rows * build.WPR // words)
            return total

        widest = min(build.WPR, max(1, _BEAT_BYTES // build.T))
        now, widened = burst_cycles(build.DMA_WORDS), burst_cycles(width or widest)
        return {
            "rows of A": max(program.header["a_span"] for program, _ in programs),
            "rows of B": max(program.header["b_span"] for program, _ in programs),
            "cycles": cycles,
            "burst": now,
            "widened": widened,
            "saves at most": now - widened,
        }

    def in_place(
        self, executable: TinyTpuExecutable, spec: Any, params: Mapping[str, tuple[Any, Sequence[str]]]
    ) -> InPlace | str:
        try:
            return KernelInPlace(executable.kernel_for(None), spec, params)
        except Unlinkable as reason:
            return str(reason)


def _programs(executable: TinyTpuExecutable) -> list[tuple[Program, int]]:
    """Each different program, and how often a call launches it."""
    kernel = executable.kernel_for(None)
    return [(kernel.binaries[name].program, count) for name, count in kernel.launch_counts().items()]
