"""The parts of other packages, and of this one, whose results follow from their arguments alone.

All else in them is taken to read state that cannot be watched: a file, a clock, the environment or a mode.
"""

import builtins
import sys
from functools import cache
from types import BuiltinFunctionType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import tvm

# With their submodules.
_PURE_MODULES = (
    "_operator", "abc", "bisect", "_bisect", "cmath", "collections", "_collections", "_collections_abc", "copy",
    "dataclasses", "enum", "fractions", "functools", "_functools", "itertools", "math", "ml_dtypes", "numbers",
    "operator", "typing",
    "tilelang.errors", "tilelang.ir", "tilelang.language", "tilelang.layout", "tilelang.math",
    "tilelang.ops", "tilelang.pytorch.graph", "tilelang.pytorch.planner", "tilelang.quantize",
    "tvm.ir.expr", "tvm.tirx.expr", "tvm.tirx.op",
)  # fmt: skip
_PURE_BUILTINS = (
    "abs", "all", "any", "bin", "bool", "bytes", "callable", "chr", "classmethod", "complex", "dict", "divmod",
    "enumerate", "filter", "float", "format", "frozenset", "getattr", "hasattr", "hex", "int", "isinstance",
    "issubclass", "iter", "len", "list", "map", "max", "min", "next", "object", "oct", "ord", "pow", "print",
    "property", "range", "repr", "reversed", "round", "set", "slice", "sorted", "staticmethod", "str", "sum", "super",
    "tuple", "type", "zip", "Ellipsis", "NotImplemented",
)  # fmt: skip
_PURE_NUMPY = (
    "arange", "array", "asarray", "cumprod", "cumsum", "dtype", "finfo", "full", "iinfo", "linspace", "max", "min",
    "ndindex", "ones", "prod", "sum", "zeros",
)  # fmt: skip
_PURE_VALUES = {
    id(value): value
    for value in (
        *(getattr(builtins, name) for name in _PURE_BUILTINS),
        *(getattr(np, name) for name in _PURE_NUMPY),
        *(value for value in vars(np).values() if isinstance(value, np.ufunc)),
        *(value for value in vars(np).values() if isinstance(value, type) and issubclass(value, np.number | np.bool_)),
        *(value for value in vars(builtins).values() if isinstance(value, type) and issubclass(value, Exception)),
        SimpleNamespace,
        tvm.DataType,
    )
}
_LIBRARIES = sys.stdlib_module_names | {"ml_dtypes", "numpy", "tilelang", "torch", "tvm", "tvm_ffi"}


def is_pure(value: Any) -> bool:
    """Of a module, a class or a function. What a function's closure holds is another matter."""
    if id(value) in _PURE_VALUES or _is_pure_module(_home(value)):
        return True
    return isinstance(value, type) and value.__module__ == "torch" and value.__name__ in ("Size", "dtype")


def is_from_library(value: Any) -> bool:
    """Whether there is no use in looking for more inside it."""
    return _home(value).partition(".")[0] in _LIBRARIES


def _home(value: Any) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return str(value.__globals__.get("__name__"))  # `functools.wraps` changes `__module__`
    return str(value.__module__) if isinstance(value, type | BuiltinFunctionType) else ""


@cache
def _is_pure_module(name: str) -> bool:
    return any(name == module or name.startswith(f"{module}.") for module in _PURE_MODULES)
