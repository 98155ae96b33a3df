"""Questions about the device that holds a program's tensors, which is the CPU."""

from typing import Any

from ..carver.arch import driver

__all__ = ["device_synchronize", "get_current_device", "get_max_dynamic_shared_memory"]


def get_current_device() -> str:
    return "cpu"


def get_max_dynamic_shared_memory(device: Any = None) -> int:
    return driver.get_max_dynamic_shared_size_bytes()


def device_synchronize(device: Any = None) -> None:
    """A call on host arrays has finished when it returns."""
