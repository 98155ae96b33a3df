"""What the workload tools ask of a machine that is still being designed. Other backends leave this out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Outcome(NamedTuple):
    """Of one run. `stray` counts the bytes that changed outside the output, and `files` are those of an export."""

    output: np.ndarray
    stray: int
    files: Mapping[Path, bytes]


class InPlace(ABC):
    """A kernel's programs, changed to work at the addresses that a workload spec gives."""

    cycles: int
    host_work: Sequence[str]
    listing: str

    @abstractmethod
    def run(
        self, spec: Any, operands: Sequence[np.ndarray], tensors: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> Outcome:
        """`tensors` are the operands as the kernel takes them. `rng` fills the memory that the spec leaves open."""


class Evaluation(ABC):
    """Each `executable` is one of the backend's own, and each `spec` is a `tilelang.workloads.Spec`."""

    in_place_options: Mapping[str, Any]  # those under which the host does not rearrange tensors
    published_options: Mapping[str, Any]  # those that give the programs of the design's authors
    main_parameters: Sequence[str]  # those that name a machine in a line of output
    own_names: str  # a pattern for the phrases of a report whose capitals name parts of the machine

    @abstractmethod
    def parameters(self, description: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter that the machine is built with."""

    @abstractmethod
    def extents(self, description: Mapping[str, Any]) -> tuple[int, int]:
        """The columns that one store writes, and the longest side of a matrix that one launch takes."""

    @abstractmethod
    def measured_cycles(self, executable: Any) -> int | None:
        """A call's cycles on hardware, if each of its programs was measured on this very machine."""

    @abstractmethod
    def stray_bytes(self, executable: Any, tensors: Mapping[str, np.ndarray]) -> int:
        """Runs the kernel, and counts the bytes that it changes outside its results."""

    @abstractmethod
    def screen(self, executable: Any, cycles: int | None, width: int | None) -> dict[str, Any]:
        """A row of a table, on how many of a kernel's `cycles` a wider path from memory could save."""

    @abstractmethod
    def in_place(self, executable: Any, spec: Any, params: Mapping[str, tuple[Any, Sequence[str]]]) -> InPlace | str:
        """The programs at the spec's addresses, or else why the host must move the tensors.

        `params` has the kernel's inputs and its output by name: the spec's tensor, and the letters of each axis.
        """
