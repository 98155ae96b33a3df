"""What `targets.query` and the profiler may ask of a compiled kernel. `tilelang.JITKernel` answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from ..ir.nodes import PrimFunc
from ..report import Report
from .backend import Arguments, Executable
from .resolve import Target


class Signature(Protocol):
    """A kernel's parameters, each with a `name`, a `dtype` and a `shape`. A call passes those in `inputs`."""

    params: list[Any]
    inputs: list[Any]
    out_idx: list[int]
    written: set[str]

    def input_layouts(self, values: Mapping[str, float]) -> Iterator[tuple[Any, list[int], list[int]]]: ...


class CompiledKernel(ABC):
    prim_func: PrimFunc
    signature: Signature
    target: Target

    @property
    @abstractmethod
    def executable(self) -> Executable: ...

    @property
    @abstractmethod
    def is_simulated(self) -> bool:
        """Whether it runs on a simulator, so that the clock says nothing about the device."""

    @abstractmethod
    def __call__(self, *inputs: Any) -> Any: ...

    @abstractmethod
    def run_on(self, arguments: Arguments) -> None:
        """Runs the executable on checked arguments."""

    @abstractmethod
    def report(self, *inputs: Any) -> Report: ...

    @abstractmethod
    def copied_arguments(self, inputs: Sequence[Any]) -> Arguments:
        """Checked arguments that the executable may run on without changing the caller's arrays."""

    @abstractmethod
    def target_description(self, launch: int | None = None) -> Mapping[str, Any]:
        """The target as the whole kernel sees it, or as the launch with this number does."""
