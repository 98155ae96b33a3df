"""What a model's call would take on a device, worked out with no device and no arithmetic."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass
from operator import add
from typing import Any

import numpy as np

from .device import Memory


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

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*map(add, astuple(self), astuple(other)))

    @property
    def cycles(self) -> int:
        return self.kernels + self.moves + self.gaps + self.uploads + self.downloads


class TimedMemory(Memory, ABC):
    """Its tensors have a form and a place, and no contents. Each method adds what a device would take to `spent`."""

    is_on_device = True
    spent = Spent()
    title = ""  # of the target, as a report's heading has it

    def take_spent(self) -> Spent:
        """What has been spent since this was last asked."""
        spent, self.spent = self.spent, Spent()
        return spent

    @abstractmethod
    def resident(self, shape: Sequence[int], dtype: str, weights: np.ndarray | None = None) -> Any:
        """A tensor that an earlier call has left on the device. If it never changes, `weights` are its contents."""

    @abstractmethod
    def call(
        self,
        kernel: Any,
        tensors: Mapping[str, Any],
        scalars: Mapping[str, float],
        steering: Mapping[str, np.ndarray],
        on_chip: Collection[str] = (),
    ) -> dict[str, Any]:
        """The tensors that the kernel allocates, by their parameters' names. Those named in `on_chip` are not in DRAM.

        `steering` has the contents of tensors that decide how much work there is.
        """

    @abstractmethod
    def call_on_host_arrays(self, kernel: Any) -> None:
        """The kernel's inputs are uploaded for it, and its results are downloaded."""

    @abstractmethod
    def floor(self, spent: Spent) -> int:
        """The cycles that a whole call would take at the chip's peak, as one launch."""
