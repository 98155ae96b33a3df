"""What a backend may add for whole models: memory that outlasts a kernel, and a view of its program images."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np


class Memory:
    """Holds tensors between kernels, and rearranges them. This one is the host's; a device's overrides every method."""

    is_on_device = False

    def locate(self) -> Hashable:
        """Names the device that uploads go to now. Tensors that went to another are of no more use."""
        return None

    def upload(self, array: np.ndarray) -> Any:
        return array

    def download(self, tensor: Any, dtype: str) -> np.ndarray:
        return np.asarray(tensor)

    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any:
        return tensor.reshape(shape)

    def permute(self, tensor: Any, order: Sequence[int]) -> Any:
        return tensor.transpose(order)

    def slice(self, tensor: Any, axis: int, start: int, stop: int, step: int) -> Any:
        return tensor[(*[slice(None)] * axis, slice(start, stop, step))]

    def concatenate(self, tensors: Sequence[Any], axis: int) -> Any:
        return np.concatenate(tensors, axis)


class Area(NamedTuple):
    """A rectangle of bytes in one of the machine's DRAM regions."""

    region: str
    row: int
    column: int
    rows: int
    columns: int

    def of(self, regions: Mapping[str, np.ndarray]) -> np.ndarray:
        return regions[self.region][self.row : self.row + self.rows, self.column : self.column + self.columns]

    def overlaps(self, other: "Area") -> bool:
        down = self.row < other.row + other.rows and other.row < self.row + self.rows
        across = self.column < other.column + other.columns and other.column < self.column + self.columns
        return self.region == other.region and down and across


class Image(NamedTuple):
    """A program, and how often a kernel runs it. `measured` is its cycles on RTL at this very configuration."""

    digest: str
    launches: int
    cycles: int
    measured: int | None


class Bursts(NamedTuple):
    """What one launch copies on chip before it starts: the rows of each region, and the cycles that takes."""

    launches: int
    rows: Mapping[str, int]
    cycles: int
    widened_cycles: int


class Unlinkable(Exception):
    """The programs cannot work on tensors where they lie, so the host must move those."""


class Linked(ABC):
    """A kernel's launches, with their addresses changed to where the tensors lie."""

    images: Sequence[Image]
    host_work: Sequence[str]
    listing: str

    @abstractmethod
    def run(self, regions: Mapping[str, np.ndarray], tensors: Mapping[str, np.ndarray]) -> dict[Path, bytes]:
        """Updates the regions, and returns the files of an export. `tensors` is for what the host must prepare."""


class Testbench(ABC):
    """The programs of one compiled kernel, on a machine whose launches read regions A and B and write region C."""

    __test__ = False

    in_place_options: ClassVar[dict[str, Any]]  # those under which the host does not rearrange tensors
    published_options: ClassVar[dict[str, Any]]  # those that give the programs of the design's authors
    lanes: int  # the bytes of a word
    side: int  # the rows of a region, and its columns

    @abstractmethod
    def __init__(self, executable: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def configuration(description: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter that the machine is built with. "T" among them is the bytes of a word."""

    @abstractmethod
    def images(self) -> list[Image]: ...

    @abstractmethod
    def stray_bytes(self, tensors: Mapping[str, np.ndarray]) -> int:
        """Runs the kernel, and counts the bytes of region C that its launches change outside their results."""

    @abstractmethod
    def bursts(self, words: int | None) -> list[Bursts]:
        """For each program. A widened burst moves `words` a cycle, or by default as many as the design can."""

    @abstractmethod
    def link(
        self, tensors: Mapping[str, Area], others: Sequence[Area], constants: Mapping[Area, np.ndarray], is_zeroed: bool
    ) -> Linked:
        """`tensors` has the parameters that lie as row-major matrices. `is_zeroed` is about undeclared bytes."""
