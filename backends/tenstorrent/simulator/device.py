"""Runs a call on host arrays, which the host lays out for each launch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tilelang import limits

from ..ir.program import Program, Tapes
from ..runtime.launcher import Arrangement, Device
from .launch import run_launch
from .memory import TiledTensor, blank_words, numbers_in, words_for


class SimulatedDevice(Device):
    """Runs one call."""

    def __init__(self, program: Program, code: dict[Any, Any]) -> None:
        self._program, self._code, self._has_sounded = program, code, False
        self.tapes: Tapes = {}

    def alarm_has_sounded(self) -> bool:
        return self._has_sounded

    def create(self, layout: Arrangement, is_zeroed: bool) -> TiledTensor:
        return self._tiled(blank_words(layout.stacked, is_zeroed), layout)

    def place(self, tensor: Any, layout: Arrangement) -> TiledTensor:
        return self._tiled(words_for(layout.arrange(tensor), layout.storage), layout)

    def _tiled(self, words: np.ndarray, layout: Arrangement) -> TiledTensor:
        return TiledTensor(np.ascontiguousarray(words), layout.storage, layout.is_row_major)

    def fetch(self, placed: TiledTensor, layout: Arrangement) -> np.ndarray:
        return layout.restore(numbers_in(placed.matrices, layout.storage))

    def launch(self, number: int, program: Mapping[str, Any], placed: Mapping[str, Any]) -> None:
        launch, cores = self._program.launches[number], program["launches"][number]["cores"]
        outcome = run_launch(launch, self._program.tensix, self._code, cores, placed, program["scalars"])
        self.tapes[number] = outcome.tapes
        self._has_sounded |= outcome.has_sounded_alarm


def check_limits(program: Program, described: Mapping[str, Any]) -> None:
    """Refuses a call before anything is allocated for it. Each layout of a tensor is a copy in 32-bit words."""
    copies = {}
    for launch, details in zip(program.launches, described["launches"], strict=True):
        for view in details["views"].values():
            layout = Arrangement(described["tensors"][view["tensor"]]["shape"], view)
            copies[view["tensor"], layout.key] = 4 * math.prod(layout.stacked)
        span = launch.kernels[0].func.span
        limits.SIMULATED_BYTES.check(sum(copies.values()), span)
        limits.SIMULATED_BLOCKS.check(details["blocks"], span)
