"""Whether the program that calls a kernel works with torch. `sys.modules` cannot say, since TVM imports torch."""

import inspect
import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

_LIBRARIES = ("tilelang", "tvm", "tvm_ffi")
_RUNS_MODELS = "tilelang.pytorch"  # and keeps their tensors in NumPy


def has_imported_torch() -> bool:
    """Whether the main script, or any code on the way to this call, has a name for torch or for a part of it."""
    if "torch" not in sys.modules:
        return False
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_RUNS_MODELS):
            return False
        if module.partition(".")[0] not in _LIBRARIES:
            own = frame.f_locals.values() if "torch" in frame.f_code.co_varnames + frame.f_code.co_cellvars else ()
            if _has_torch([*frame.f_globals.values(), *own]):
                return True
    return _has_torch(list(getattr(sys.modules.get("__main__"), "__dict__", {}).values()))


def _has_torch(values: Iterable[Any]) -> bool:
    return any(_home(value).partition(".")[0] == "torch" for value in values)


def _home(value: Any) -> str:
    if issubclass(type(value), ModuleType):
        return str(value.__name__)
    is_definition = issubclass(type(value), (type, FunctionType, type(len)))
    return str(value.__module__) if is_definition else ""
