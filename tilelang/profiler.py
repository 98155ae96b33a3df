"""Timing and checking kernels."""

from .host.profiling.profiler import Profiler
from .host.profiling.supply import TensorSupplyType
from .host.profiling.timing import do_bench

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]
