"""The backend for TinyTPU, the int8 accelerator of github.com/sunwookim028/allo."""

from collections.abc import Iterable
from typing import Any

from . import machine
from .target import KIND, build_of

__all__ = ["time_image"]


def time_image(words: Iterable[int], target: Any = KIND) -> int | None:
    """The modelled cycles of a program image, or None if it hangs. An illegal image raises `ValueError`."""
    return machine.time_image(words, build_of(target)).cycles
