"""See `driver`."""

from . import driver

__all__ = ["driver"]
