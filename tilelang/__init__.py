"""Compiles TileLang kernels for Tenstorrent and TinyTPU, and simulates them on a laptop."""

from importlib import metadata as _metadata

import tvm

from . import language, layout, ops, targets
from .errors import CompileError, MismatchError, SimulationError
from .host.compile import compile
from .host.hints import PassConfigKey
from .host.jit import jit
from .host.kernel import JITKernel
from .host.options import answer_help as _answer_help
from .math import cdiv, next_power_of_2
from .report import Report

__version__ = _metadata.version("tilelang-dataflow")

__all__ = [
    "CompileError",
    "JITKernel",
    "MismatchError",
    "PassConfigKey",
    "Report",
    "SimulationError",
    "__version__",
    "cdiv",
    "compile",
    "jit",
    "language",
    "layout",
    "next_power_of_2",
    "ops",
    "targets",
    "tvm",
]

# A program's own parser would refuse `--ttl-help` before anything is compiled.
_answer_help()
