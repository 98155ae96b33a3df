"""What a backend provides so that whole models can be exported for it."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .device import Memory

Step = dict[str, Any]  # as model.json has it


class Recorder(Memory, ABC):
    """A memory whose tensors have no contents. Whatever is done with them, a kernel's call too, is added to `steps`.

    Each tensor, on the device or on the host, is a *value* with a number. `weights` has those that were uploaded so.
    """

    is_on_device = True

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.weights: list[tuple[np.ndarray, Any]] = []
        self._values = itertools.count()

    def new_value(self) -> int:
        return next(self._values)

    def record(self, op: str, inputs: Sequence[int], **details: Any) -> int:
        """Gives the step's result."""
        self.steps.append({"op": op, "inputs": list(inputs), "result": (result := self.new_value()), **details})
        return result

    @abstractmethod
    def value_of(self, tensor: Any) -> int: ...

    @abstractmethod
    def storage_of(self, tensor: Any) -> str: ...

    @abstractmethod
    def keep(self, tensor: Any, state: Any) -> None:
        """Leaves a tensor's contents in `state`, for the next call."""

    @abstractmethod
    def files(self, model: Mapping[str, Any], on_host: ModuleType) -> dict[Path, bytes]:
        """model.json, the kernels and run.py. `on_host` has the functions of the host's steps, and needs only NumPy."""
