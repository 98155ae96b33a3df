"""Replays a model's launches as a ttnn *trace*, which the device runs without the host. An export has this text too.

A trace fixes every address and run-time argument. So the inputs are copied into tensors that it keeps, the alarm is
cleared before each replay, and it is captured again once anything new may lie where its launches write.
"""

import os
import warnings
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from .devices import TTNN_LOCK, import_ttnn, is_open
from .ttnn_device import TRACING, Tracing, TtnnDevice

_Buffer = tuple[Any, int, int]  # its kind of memory, its address, and its size in each bank
_Launches = Callable[[Sequence[Any]], Sequence[Any]]
_CAPTURES: "weakref.WeakSet[_Capture]" = weakref.WeakSet()


def can_trace() -> bool:
    """Only fast dispatch has traces. A card uses it unless it is told not to."""
    return "TT_METAL_SLOW_DISPATCH_MODE" not in os.environ


def needs_host(program: Mapping[str, Any]) -> bool:
    """Whether the host must wait for a kernel's call, which then cannot be in a trace."""
    has = {key for launch in program["launches"] for key, value in launch.items() if value}
    return (
        bool(program["assertions"]) or "global_semaphores" in has or ("has_guards" in has and "after_alarm" not in has)
    )


def _buffers(device: Any) -> set[_Buffer]:
    found = import_ttnn()._ttnn.reports.get_buffers(device)
    return {(each.buffer_type, each.address, each.max_size_per_bank) for each in found}


def _captures_on(device: Any) -> list["_Capture"]:
    return [each for each in _CAPTURES if each.device.id() == device.id()]


def _alarm_on(device: Any) -> Any:
    """All of a device's traces share one, as L1 is short. It has a page in every core, so the host can clear it."""
    if captures := _captures_on(device):
        return captures[0].alarm
    ttnn = import_ttnn()
    cores = ttnn.get_memory_view(device, ttnn.BufferType.L1).num_banks
    return ttnn.to_device(_silence(cores), device, memory_config=ttnn.L1_MEMORY_CONFIG)


def _silence(cores: int) -> Any:
    return import_ttnn().Tensor(np.zeros((cores, 1), np.uint32), import_ttnn().uint32)


def _release(device: Any, number: Any) -> None:
    with TTNN_LOCK:
        if is_open(device):
            import_ttnn().release_trace(device, number)


def _reason(error: RuntimeError) -> str:
    return str(error).partition("info:")[2].partition("backtrace:")[0].strip() or str(error)


class _Capture:
    """One trace on the device. Its `scratch` holds nothing between calls, so any other trace may overwrite that."""

    def __init__(self, device: Any, upload: Callable[[], Sequence[Any]], launches: _Launches) -> None:
        ttnn, self.device, lasting = import_ttnn(), device, _buffers(device)
        self.inputs, self.alarm = upload(), _alarm_on(device)
        self.number = ttnn.begin_trace_capture(device, cq_id=0)
        self.release = weakref.finalize(self, _release, device, self.number)
        self.release.atexit = False  # closing the device releases it
        try:
            try:
                self.outputs = _within(Tracing(self.alarm), launches, self.inputs)
            finally:
                ttnn.end_trace_capture(device, self.number, cq_id=0)
        except BaseException:
            with suppress(RuntimeError):
                self.release()
            raise
        self.avoided = _buffers(device)
        self.scratch = self.avoided - lasting
        _CAPTURES.add(self)

    def is_safe(self) -> bool:
        """The launches also write to tensors that have since been freed, whose room ttnn may have given to others."""
        scratch = (each.scratch for each in _captures_on(self.device))
        return not _buffers(self.device).difference(self.avoided, *scratch)

    def refill(self, arrays: Sequence[np.ndarray]) -> None:
        host = TtnnDevice(self.device, {}, {})
        for array, tensor in zip(arrays, self.inputs, strict=True):
            host.refill(tensor, array)

    def replay(self) -> Sequence[Any]:
        """A guard's word is fixed too, so an alarm that is not cleared would sound for ever."""
        ttnn = import_ttnn()
        ttnn.copy_host_to_device_tensor(_silence(self.alarm.shape[0]), self.alarm)
        ttnn.execute_trace(self.device, self.number, cq_id=0, blocking=False)
        return self.outputs


def _within(tracing: Tracing, launches: _Launches, inputs: Sequence[Any]) -> Sequence[Any]:
    token = TRACING.set(tracing)
    try:
        return launches(inputs)
    finally:
        TRACING.reset(token)


class Trace:
    """The first call of a kind runs launch by launch, which builds the programs. A second in a row is captured."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.obstacle: str | None = None  # why these launches cannot be traced
        self._key: Hashable = None
        self._capture: _Capture | None = None

    @property
    def is_replaying(self) -> bool:
        return self._capture is not None

    def __call__(
        self,
        device: Any,
        key: Hashable,
        arrays: Sequence[np.ndarray],
        upload: Callable[[], Sequence[Any]],
        launches: _Launches,
    ) -> Sequence[Any]:
        """What `launches` makes of the tensors that `upload` makes of `arrays`. Read them before any other call.

        For equal keys, `launches` must do the same, with the same tensors besides its inputs.
        """
        with TTNN_LOCK:
            if self.obstacle or not can_trace():
                return launches(upload())
            if (key := (device.id(), key)) != self._key:
                self.release()
                outputs = _within(tracing := Tracing(_alarm_on(device)), launches, upload())
                self._key, self.obstacle = key, tracing.obstacle
                return outputs
            if self._capture is not None and self._capture.is_safe():
                self._capture.refill(arrays)
            elif not self._captures(device, upload, launches):
                return launches(upload())
            assert self._capture is not None
            return self._capture.replay()

    def release(self) -> None:
        """Frees the trace and its tensors."""
        capture, self._capture = self._capture, None
        if capture is not None:
            _CAPTURES.discard(capture)
            capture.release()

    def _captures(self, device: Any, upload: Callable[[], Sequence[Any]], launches: _Launches) -> bool:
        """A capture runs nothing, so one that fails has changed no tensor."""
        self.release()
        try:
            self._capture = _Capture(device, upload, launches)
        except RuntimeError as error:
            self.obstacle = _reason(error)
            is_small = "trace region" in self.obstacle or "trace_region_size" in self.obstacle
            hint = " Open the device with a larger trace_region_size." if is_small else ""
            message = f"{self.name} runs launch by launch, as ttnn could not trace it: {self.obstacle}{hint}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self._capture is not None
