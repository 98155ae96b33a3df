"""Finds the ttnn device for host arrays.

ttnn lets a chip be opened twice. Each handle then allocates the same memory, and under fast dispatch one of them hangs.
It has no call that lists the open devices, and none that says whether one is open.
"""

import atexit
import functools
import gc
import importlib.util
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

# A launch's descriptors are kept and changed in place, and a device takes one program at a time.
TTNN_LOCK = threading.RLock()

_closed: set[int] = set()  # ttnn logs each failed question, so a device is not asked again. Ids are never reused.


def has_card() -> bool:
    return any(Path("/dev/tenstorrent").glob("[0-9]*")) and importlib.util.find_spec("ttnn") is not None


def runs_on_ttnn(execution_backend: str | None) -> bool:
    return execution_backend == "ttnn" or (execution_backend is None and has_card())


def import_ttnn() -> Any:
    try:
        import ttnn
    except ImportError as error:
        hint = 'install ttnn, or use the built-in simulator with execution_backend="sim"'
        raise RuntimeError(f"cannot import ttnn ({error}); {hint}") from None
    return ttnn


def chip_of(device: Any) -> str:
    return str(device.arch().name.lower().removesuffix("_b0"))


def is_open(device: Any) -> bool:
    ttnn = import_ttnn()
    if device.id() not in _closed:
        try:
            ttnn.device.get_allocator_base_address(device, ttnn.BufferType.DRAM)
        except RuntimeError:
            _closed.add(device.id())
    return device.id() not in _closed


class _OwnDevice:
    """Device 0, for a program that has opened none. It is closed as soon as the program opens one, or exits."""

    def __init__(self) -> None:
        self.device: Any = None
        self._abandoned: list[Any] = []
        self._openers: list[tuple[dict[str, Any], str, Any]] = []

    def open(self) -> Any:
        ttnn = import_ttnn()
        if self.device is None or not is_open(self.device):
            self.close()
            self.device = ttnn.open_device(device_id=0)
            atexit.register(self.close)
            # Every way to open a device ends in one of these, and any module may have imported it by name.
            native = ttnn._ttnn.device
            openers = native.open_device, native.CreateDevice, native.CreateDevices
            ids = {*map(id, openers), id(ttnn._ttnn.multi_device.open_mesh_device)}
            for module in [each for each in list(sys.modules.values()) if type(each) is ModuleType]:
                names = vars(module)
                self._openers += [(names, name, value) for name, value in list(names.items()) if id(value) in ids]
            for names, name, opener in self._openers:
                names[name] = self._after_closing(opener)
        return self.device

    def close(self) -> None:
        with TTNN_LOCK:
            atexit.unregister(self.close)
            for names, name, opener in self._openers:
                names[name] = opener
            device, self.device, self._openers = self.device, None, []
            if device is not None and is_open(device):
                _closed.add(device.id())
                import_ttnn().close_device(device)

    def abandon(self) -> None:
        """For when the program has opened the chip all the same. To close or drop this handle would close theirs."""
        _closed.add(self.device.id())
        self._abandoned.append(self.device)
        self.close()

    def _after_closing(self, opener: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(opener)
        def open_after_closing(*args: Any, **kwargs: Any) -> Any:
            self.close()
            return opener(*args, **kwargs)

        return open_after_closing


_own = _OwnDevice()


def open_devices() -> list[Any]:
    """A device is closed when its Python object goes, so the garbage collector knows every open one."""
    kind = import_ttnn().MeshDevice
    return [each for each in gc.get_referrers(kind) if type(each) is kind and is_open(each)]


def default_device() -> Any:
    """The one that the program has open, or ttnn's default among several, or else one of our own."""
    with TTNN_LOCK:
        if not (devices := open_devices()) and gc.get_freeze_count():
            gc.unfreeze()  # the collector does not show what is frozen
            devices = open_devices()
        devices = [each for each in devices if each is not _own.device]
        if _own.device is not None and any(0 in each.get_device_ids() for each in devices):
            _own.abandon()
        if len(devices) < 2:
            # ttnn's default is not asked for here: once its device has gone, that crashes the process.
            return devices[0] if devices else _own.open()
        if (default := import_ttnn().GetDefaultDevice()) not in devices:
            raise RuntimeError(
                f"{len(devices)} ttnn devices are open, and none is the default; choose one with "
                "ttnn.SetDefaultDevice, or pass ttnn tensors"
            )
        return default
