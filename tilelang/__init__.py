"""Compiles TileLang kernels for Tenstorrent and TinyTPU, and simulates them on a laptop."""

from importlib import metadata as _metadata

import tvm

from . import _started, autotuner, language, layout, ops, profiler, targets, testing, utils  # noqa: F401
from .autotuner import autotune
from .codegen.cpu.backend import BACKEND as _CPU
from .errors import CompileError, MismatchError, SimulationError
from .host.cache.store import clear_cache, disable_cache, enable_cache, is_cache_enabled
from .host.compile import compile, lower, par_compile
from .host.hints import PassConfigKey
from .host.jit import jit
from .host.kernel import JITKernel
from .host.options import answer_help as _answer_help
from .host.reference import BACKEND as _REFERENCE
from .log import set_log_level
from .math import cdiv, next_power_of_2
from .profiler import Profiler, TensorSupplyType
from .report import Report
from .targets.resolve import register_built_in as _register_built_in
from .upstream.finder import install as _install_upstream_paths

__version__ = _metadata.version("tilelang-dataflow")

__all__ = [
    "CompileError",
    "JITKernel",
    "MismatchError",
    "PassConfigKey",
    "Profiler",
    "Report",
    "SimulationError",
    "TensorSupplyType",
    "__version__",
    "autotune",
    "autotuner",
    "cdiv",
    "clear_cache",
    "compile",
    "disable_cache",
    "enable_cache",
    "is_cache_enabled",
    "jit",
    "language",
    "layout",
    "lower",
    "next_power_of_2",
    "ops",
    "par_compile",
    "profiler",
    "set_log_level",
    "targets",
    "testing",
    "tvm",
    "utils",
]

_register_built_in(_REFERENCE, _CPU)
_install_upstream_paths()
# A program's own parser would refuse `--ttl-help` before anything is compiled.
_answer_help()
