"""CUDA's events and streams. All work is done by the time that a call returns, so there is nothing to wait for."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ...host.kernel import JITKernel
from ...log import LOG
from ...profiler.timing import Latency, predict
from ...tensors import as_array, is_host_tensor
from ..simulations import digest
from .tensors import GPU


class _Moment(NamedTuple):
    seconds: float  # by the host's clock
    simulated_calls: int
    modelled_ms: float
    cycles: int


class _Clock:
    """Keeps the device's modelled time beside the host's. It starts at the first event, as predicting takes time."""

    def __init__(self) -> None:
        self._last: _Moment | None = None
        self._predictions: WeakKeyDictionary[JITKernel, tuple[bytes | None, Latency]] = WeakKeyDictionary()

    def now(self) -> _Moment:
        self._last = (self._last or _Moment(0, 0, 0, 0))._replace(seconds=time.perf_counter())
        return self._last

    def __call__(self, kernel: JITKernel, inputs: Sequence[Any], call: Callable[[], list[Any]]) -> list[Any]:
        if self._last is not None and kernel.is_simulated:
            key = digest(as_array(value) if is_host_tensor(value) else value for value in inputs)
            if key is None or self._predictions.get(kernel, [None])[0] != key:
                self._predictions[kernel] = key, predict(kernel, inputs)
            latency, (seconds, calls, ms, cycles) = self._predictions[kernel][1], self._last
            self._last = _Moment(seconds, calls + 1, ms + latency, cycles + (latency.cycles or 0))
        return call()


CLOCK = _Clock()
_labelled: set[tuple[str, str]] = set()


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, **_: Any):
        self.device, self._is_timed = GPU, enable_timing
        self._moment: _Moment | None = None

    def record(self, stream: Any = None) -> None:
        if self._is_timed:
            self._moment = CLOCK.now()

    def elapsed_time(self, end_event: "Event") -> Latency:
        """As `do_bench` gives it: if kernels were simulated between the two, it is the sum of their modelled times."""
        start, end = self._moment, end_event._moment
        if start is None or end is None:
            raise RuntimeError("both events must be made with enable_timing=True, and recorded")
        if start.simulated_calls == end.simulated_calls:
            latency, how = Latency((end.seconds - start.seconds) * 1000), "measured on this machine"
        else:
            latency = Latency(end.modelled_ms - start.modelled_ms, end.cycles - start.cycles)
            how = "modelled: it is the kernels' predicted time on the device, and leaves out the host's work"
        caller = sys._getframe(1)
        if (label := (f"{caller.f_code.co_filename}:{caller.f_lineno}", latency.origin)) not in _labelled:
            _labelled.add(label)
            LOG.warning(f"the time between the CUDA events at {label[0]} is {how}")
        return latency

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait(self, stream: Any = None) -> None:
        pass


class Stream:
    def __init__(self, device: Any = None, priority: int = 0, **_: Any) -> None:
        self.device, self.device_index, self.priority, self.cuda_stream = GPU, 0, priority, 0

    def __enter__(self) -> "Stream":
        STREAMS.append(self)
        return self

    def __exit__(self, *_: Any) -> None:
        STREAMS.pop()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return True

    def synchronize(self) -> None:
        pass

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: "Stream") -> None:
        pass


DEFAULT_STREAM = Stream()
STREAMS = [DEFAULT_STREAM]  # the last is the current one
