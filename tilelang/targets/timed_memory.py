"""What a model's call would take on a device, worked out with no device and no arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .device import Memory, OnChip


@dataclass(frozen=True)
class Spent:
    """The cycles of each part of some work, and its launches. The parts follow one another, and never overlap.

    For the floor, `multiplying` is what its products take at the chip's peak, and `reading` is the same for the
    tensors that no kernel of the call has made.
    """

    kernels: int = 0
    moves: int = 0
    gaps: int = 0
    uploads: int = 0
    downloads: int = 0
    launches: int = 0
    multiplying: float = 0
    reading: float = 0
    waits: int = 0  # kernels for which the host must wait, so that they cannot be in a trace

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*map(add, astuple(self), astuple(other)))

    @property
    def cycles(self) -> int:
        return self.kernels + self.moves + self.gaps + self.uploads + self.downloads


class Call(NamedTuple):
    """`tensors` are by the names of the kernel's parameters, and so are the contents of those that are `steering` it.

    Its result is to be in `place`, or else in DRAM.
    """

    kernel: Any
    tensors: Mapping[str, Any]
    steering: Mapping[str, np.ndarray]
    place: OnChip | None = None


class Needs(NamedTuple):
    """A call leaves `room` for tensors in each core, whatever its data, and copies the `rearranged` tensors.

    It `is_complete` if it has a program for any data.
    """

    room: int
    rearranged: frozenset[str]
    is_complete: bool


class TimedMemory(Memory, ABC):
    """Its tensors have a form and a place, and no contents. Each method adds what a device would take to `spent`."""

    is_on_device = True
    spent = Spent()
    title = ""  # of the target, as a report's heading has it
    dram_bytes = 0
    columns = 1  # of cores
    chip_bytes = 0  # of each core's own memory
    room_beside_moves = 0  # the part of that which a move leaves for tensors

    def take_spent(self) -> Spent:
        """What has been spent since this was last asked."""
        spent, self.spent = self.spent, Spent()
        return spent

    @abstractmethod
    def resident(self, shape: Sequence[int], dtype: str, weights: np.ndarray | None = None) -> Any:
        """A tensor that an earlier call has left on the device. If it never changes, `weights` are its contents."""

    @abstractmethod
    def run(self, call: Call) -> list[Any]:
        """The tensors that the kernel allocates."""

    @abstractmethod
    def call_on_host_arrays(self, kernel: Any) -> None:
        """The kernel's inputs are uploaded for it, and its results are downloaded."""

    @abstractmethod
    def floor(self, spent: Spent) -> int:
        """The cycles that a whole call would take at the chip's peak, as one launch."""

    # For the planner. These add nothing to `spent`.

    @abstractmethod
    def placed(self, tensor: Any, place: OnChip | None) -> Any:
        """The same tensor in another place. None is DRAM."""

    @abstractmethod
    def bytes_in_dram(self, shape: Sequence[int], dtype: str, storage: str = "") -> int:
        """What a tensor takes there, with its padding. `storage` is its format, if that is not its dtype's."""

    @abstractmethod
    def is_view(self, shape: Sequence[int], reshaped: Sequence[int]) -> bool:
        """Whether that reshape leaves a tensor where it is."""

    @abstractmethod
    def bytes_on_chip(self, tensor: Any, place: OnChip | None = None) -> int:
        """What it would take of each core's memory. By default it goes round all the cores."""

    @abstractmethod
    def is_worth_placing(self, tensor: Any) -> bool: ...

    @abstractmethod
    def needs(self, call: Call) -> Needs: ...

    @abstractmethod
    def as_dealt(self, call: Call, shape: Sequence[int]) -> OnChip | None:
        """The shards of a tensor that has the rows of the call's result, so that cores hold those that they write."""

    @abstractmethod
    def options_within(self, size: int) -> Mapping[str, Any]:
        """Those under which a kernel takes at most so many bytes of each core's memory."""

    @abstractmethod
    def options_by_columns(self, given: Mapping[str, Any], multiplies: bool) -> Mapping[str, Any]:
        """What keeps a kernel to columns of cores, beside the `given` options, and if it `multiplies` matrices."""
