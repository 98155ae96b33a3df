"""Keeps a model's tensors on a device between its kernels: on a card through ttnn, or on any other `Rearranger`.

On wolfpine, ttnn's `slice` and `concat` give wrong numbers where a part starts within a tile, or has a step. Those
moves are kernels of our own, and never come here.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from typing import Any, Protocol

import numpy as np

from tilelang.ir.numbers import convert
from tilelang.targets.device import Launcher, Launches, Memory

from ..ir.formats import Format
from ..ir.program import Program
from ..ir.types import FLAG_DTYPE
from .devices import TTNN_LOCK, default_device, import_ttnn, is_open
from .launcher import host_dtype, is_moderate
from .rearranging import Rearranger
from .tensors import StoredTensor
from .trace import Trace
from .ttnn_device import TtnnDevice
from .ttnn_rearranger import TtnnRearranger

_MODERATE_WEIGHTS: set[int] = set()  # ttnn's numbers for their buffers, which it never uses again


class Compiled(Protocol):
    """A form of a kernel. `built` and `code` are what ttnn and the simulator keep of it from one call to the next."""

    @property
    def program(self) -> Program: ...
    @property
    def sources(self) -> Mapping[str, str]: ...
    @property
    def built(self) -> dict[int, Any]: ...
    @property
    def code(self) -> dict[Any, Any]: ...


class DeviceMemory(Memory, ABC):
    is_on_device = True
    # Whether the host may ask after the alarm at no cost. A call is then planned with its exact form only if need be.
    is_synchronous = False

    @abstractmethod
    def device(self, tensor: Any, forms: Sequence[Compiled] = ()) -> Rearranger:
        """That which holds a tensor, for one call. The call's launches are those of the `forms`, in order."""

    @abstractmethod
    def store(self, array: np.ndarray, storage: str, is_moderate_weight: bool) -> Any:
        """A new tensor in DRAM. The array has at least one axis, and is left as it is."""

    @abstractmethod
    def parts(self, tensor: Any, storage: str) -> list[np.ndarray]:
        """What each chip holds of a tensor, in the `host_dtype` of its storage."""

    def is_moderate_weight(self, tensor: Any) -> bool:
        """Whether it was scanned as it was uploaded, and so needs no guard."""
        return bool(tensor.is_moderate_weight)

    def failures(self, flags: Any, messages: Sequence[str]) -> list[str]:
        """Those of a kernel's assertions whose flags are set."""
        return list(compress(messages, np.max(self.parts(flags, FLAG_DTYPE), axis=0).flat))

    def wait(self, tensor: Any) -> None:
        """Returns when the device that holds a tensor has done all its work."""

    def upload(self, array: np.ndarray) -> Any:
        return self.store(np.atleast_1d(array), Format.holding(array.dtype.name), False)

    def upload_weights(self, array: np.ndarray, storage: str | None = None) -> Any:
        storage = storage or Format.holding(array.dtype.name)
        return self.store(np.atleast_1d(array), storage, array.size > 0 and is_moderate(array))

    def download(self, tensor: Any, dtype: str) -> np.ndarray:
        return convert(self.parts(tensor, Format.holding(dtype))[0], dtype)

    def reshape(self, tensor: Any, shape: Sequence[int]) -> Any:
        return self.device(tensor).reshape(tensor, list(shape) or [1])

    def permute(self, tensor: Any, order: Sequence[int]) -> Any:
        return self.device(tensor).with_axes_in(tensor, list(order))

    def slice(self, tensor: Any, axis: int, start: int, stop: int, step: int) -> Any:
        ranges = [range(start, stop, step) if each == axis else range(size) for each, size in enumerate(tensor.shape)]
        return self.device(tensor).slice(tensor, ranges)

    def concatenate(self, tensors: Sequence[Any], axis: int) -> Any:
        return self.device(tensors[0]).concat(tensors, axis)


@dataclass(frozen=True, eq=False, kw_only=True)
class KeptTensor(StoredTensor):
    """A tensor of any device but ttnn's. Kernels take it as they take a ttnn tensor."""

    memory: DeviceMemory
    is_moderate_weight: bool = False


def memory_of(tensor: Any) -> DeviceMemory:
    return tensor.memory if isinstance(tensor, KeptTensor) else TtnnMemory()


class TtnnMemory(DeviceMemory):
    """It stays with a device while that is open, as asking for the default takes longer than many a model's call."""

    _witness: Any = None  # a tensor there. The device itself is closed when its last reference goes

    def locate(self) -> int:
        return int(self._device().id())

    def _device(self) -> Any:
        with TTNN_LOCK:
            if self._witness is None or not (self._witness.is_allocated() and is_open(self._witness.device())):
                self._witness = TtnnDevice(default_device(), {}, {}).allocate([1, 1], Format.BFLOAT16)
            return self._witness.device()

    def launcher(self) -> Launcher:
        trace = Trace("the model")

        @contextmanager
        def launched(arrays: Sequence[np.ndarray], launches: Launches, states: Sequence[Any]) -> Iterator[Any]:
            key = tuple(each.buffer_unique_id() for each in states)
            with TTNN_LOCK:  # the next replay, of any trace, may overwrite the results
                yield trace(self._device(), key, arrays, lambda: [*map(self.upload, arrays)], launches)

        return launched

    def device(self, tensor: Any, forms: Sequence[Compiled] = ()) -> TtnnRearranger:
        sources = {file: text for form in forms for file, text in form.sources.items()}
        return TtnnRearranger(tensor.device(), sources, forms[0].built if forms else {})

    def store(self, array: np.ndarray, storage: str, is_moderate_weight: bool) -> Any:
        tensor = TtnnDevice(self._device(), {}, {}).upload(array.astype(host_dtype(storage), order="C"), storage)
        if is_moderate_weight:
            _MODERATE_WEIGHTS.add(tensor.buffer_unique_id())
        return tensor

    def parts(self, tensor: Any, storage: str) -> list[np.ndarray]:
        return self.device(tensor).download(tensor, storage)

    def is_moderate_weight(self, tensor: Any) -> bool:
        return bool(_MODERATE_WEIGHTS) and tensor.buffer_unique_id() in _MODERATE_WEIGHTS

    def wait(self, tensor: Any) -> None:
        import_ttnn().synchronize_device(tensor.device())
