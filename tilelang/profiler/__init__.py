"""Timing and checking kernels."""

from .profiler import Profiler
from .supply import TensorSupplyType
from .timing import do_bench

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]
