"""A cache key for all that a Python function can read: its arguments, closure and globals, in depth."""

import builtins
import dis
import sys
from collections.abc import Hashable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from ..errors import CompileError
from ..language.scalar import Scalar
from ..language.tracer.source import cached_per_code, find_definition

# Packages whose functions and constants are taken never to change.
_LIBRARIES = frozenset((
    "abc", "builtins", "collections", "dataclasses", "enum", "functools", "itertools", "math", "ml_dtypes",
    "numpy", "operator", "_operator", "tilelang", "torch", "tvm", "tvm_ffi", "typing",
))  # fmt: skip
_ATOMS = (type(None), int, str, bytes, range, Enum, np.dtype)
_MOST_VALUES = 2000  # past this, tracing again costs no more than looking


class _Opaque(Exception):
    """A value may change in a way that cannot be seen."""


def fingerprint(*values: Any) -> Hashable | None:
    """Equal for two calls only if the values, and all that they refer to, are. None if that is unknown."""
    try:
        return _Walk().key(values)
    except (_Opaque, RecursionError):
        return None


class _Walk:
    def __init__(self) -> None:
        self._budget = _MOST_VALUES
        self._seen: dict[int, tuple[int, Any]] = {}  # holds each object, so that its id is not reused

    def key(self, value: Any) -> Any:
        self._budget -= 1
        if self._budget < 0 or value is globals or value is eval:
            raise _Opaque
        kind = type(value)
        if isinstance(value, _ATOMS) or (kind.__module__, kind.__name__) == ("torch", "dtype"):
            return kind, value
        if isinstance(value, float | np.generic):
            return kind, repr(value)  # tells 0.0 from -0.0, and finds NaN equal to itself
        if isinstance(value, Scalar):
            return kind, repr(value), value.dtype
        if isinstance(value, tuple | list | set | frozenset):
            return kind, *map(self.key, value)
        if isinstance(value, dict):
            return kind, *map(self.key, value), *map(self.key, value.values())
        if _is_from_library(value):
            return value
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        return _identity(value), self.key(_contents(value))


def _is_from_library(value: Any) -> bool:
    module: str | None
    if isinstance(value, ModuleType):
        module = value.__name__
    elif isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")
    elif isinstance(value, type | BuiltinFunctionType):
        module = value.__module__
    else:
        return isinstance(value, np.ufunc) or type(value).__module__ == "typing"
    return (module or "").partition(".")[0] in _LIBRARIES


def _identity(value: Any) -> Hashable:
    if isinstance(value, FunctionType):
        return value.__code__, id(value.__code__)  # equal code objects may differ in annotations
    return value if isinstance(value, type | ModuleType) else type(value)


def _contents(value: Any) -> Any:
    match value:
        case FunctionType():
            variables, modules = _outside_names(value)
            outside = [_global(value, name) for name in variables], [*map(sys.modules.get, modules)]
            return outside, value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)
        case CellType():
            return [] if value == CellType() else [value.cell_contents]
        case MethodType():
            return value.__self__, value.__func__
        case partial():
            return value.func, value.args, value.keywords
        case property():
            return value.fget
        case staticmethod() | classmethod():
            return value.__func__
        case ModuleType():
            return {name: item for name, item in vars(value).items() if not name.startswith("__")}
        case type():
            members = vars(value).items()
            is_read = ("__init__", "__post_init__", "__call__", "__getitem__", "__getattr__")
            return value.__bases__, {n: item for n, item in members if n in is_read or not n.startswith("__")}
    attributes = getattr(value, "__dict__", None)
    if attributes and "__wrapped__" in attributes and type(value).__module__.partition(".")[0] in _LIBRARIES:
        return attributes["__wrapped__"]  # a macro, a jit function or a memoised function
    is_plain = type(value).__new__ is object.__new__ and not getattr(value, "__slots__", None)
    if attributes is None or not (is_plain or isinstance(value, SimpleNamespace)):
        raise _Opaque
    return type(value), attributes


def _global(func: FunctionType, name: str) -> Any:
    return func.__globals__.get(name, getattr(builtins, name, None))


@cached_per_code
def _outside_names(func: FunctionType) -> tuple[set[str], set[str]]:
    """The globals and the modules that a function uses."""
    instructions = list(_instructions(func.__code__))
    variables = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    with suppress(CompileError):  # without source it cannot be traced, so its annotations do not matter
        variables |= find_definition(func).annotation_names
    return variables, {each.argval for each in instructions if each.opname == "IMPORT_NAME"}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
