"""A cache key for all that a Python function can read: its arguments, closure and globals, in depth."""

import builtins
import inspect
import sys
from collections import OrderedDict, namedtuple
from collections.abc import Collection, Hashable
from enum import Enum
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from tvm import tirx

from ...language.scalar import Scalar
from .libraries import is_from_library, is_pure
from .references import Use, references

_ATOMS = frozenset((type(None), bool, int, str, bytes, range))
_SEQUENCES = (tuple, list, set, frozenset)
_MOST_VALUES = 2000  # past this, tracing again costs no more than looking
_ONLY_APPENDED_TO = {Use(("append",))}
_IS_NATIVE = 1 << 8  # the flag of an immutable type, which no `class` statement makes
_UNSET = "a name with no value", None
_FIELD = type(vars(namedtuple("Pair", "first"))["first"])  # what reads a field of a named tuple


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
        if self._budget < 0:
            raise _Opaque
        kind = type(value)
        if kind in _ATOMS:
            return kind, value
        if kind is float or kind is complex:
            return kind, repr(value)  # tells 0.0 from -0.0, and finds NaN equal to itself
        if kind in _SEQUENCES:
            return kind, *map(self.key, value)
        if kind is dict or kind is OrderedDict:
            return kind, *map(self.key, value), *map(self.key, value.values())
        if is_pure(value) and not (kind is FunctionType and value.__closure__):
            return value
        if (constant := _constant(value)) is not None:
            return kind, constant
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if kind is FunctionType:  # equal code objects may differ in annotations
            return value.__code__, id(value.__code__), self._function(value)
        return value if isinstance(value, type | ModuleType) else kind, self.key(_contents(value))

    def _function(self, func: FunctionType) -> Any:
        own = self.key((func.__defaults__, func.__kwdefaults__, vars(func)))
        cells = func.__closure__ or ()
        if is_pure(func):
            return own, *(self.key(_cell_value(cell)) for cell in cells)
        if is_from_library(func):
            raise _Opaque
        outside, names = references(func), func.__globals__
        if not all(name in sys.modules for name in outside.imports):
            raise _Opaque
        return (
            own,
            *[self._used(_global(names, name), uses) for name, uses in outside.globals.items()],
            *[self._used(_cell_value(cells[at]), uses) for at, uses in outside.cells.items()],
            *[self.key(sys.modules[name]) for name in outside.imports],
        )

    def _used(self, value: Any, uses: Collection[Use]) -> Any:
        """Of a module, only what is read from it counts."""
        if type(value) is list and uses == _ONLY_APPENDED_TO:
            return list
        if isinstance(value, type) and all(use == Use((), is_declaration=True) for use in uses):
            return value
        if type(value) is not ModuleType or is_pure(value):
            return self.key(value)
        members: dict[str, set[Use]] = {}
        for use in uses:
            if not use.attributes:
                return self.key(value)
            members.setdefault(use.attributes[0], set()).add(Use(use.attributes[1:], use.is_declaration))
        if not members.keys() <= vars(value).keys():  # the module's `__getattr__` may make it up
            raise _Opaque
        return tuple([self._used(vars(value)[name], rest) for name, rest in members.items()])


def _global(names: dict[str, Any], name: str) -> Any:
    return names[name] if name in names else getattr(builtins, name, _UNSET)


def _cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNSET


def _constant(value: Any) -> Hashable | None:
    """What stands for a library's immutable value."""
    kind = type(value)
    if isinstance(value, np.generic) and is_pure(kind):
        return value.tobytes()
    if isinstance(value, Scalar):
        return repr(value), value.dtype
    if isinstance(value, tirx.PrimFunc):
        return value.__chandle__(), value
    if isinstance(value, str | Enum) and is_from_library(kind):
        return value
    if isinstance(value, np.dtype) or kind is _FIELD or (kind.__module__, kind.__name__) == ("torch", "dtype"):
        return value
    return repr(value) if kind.__module__ == "typing" else None


def _contents(value: Any) -> Any:
    match value:
        case MethodType():
            return value.__self__, value.__func__
        case partial():
            return type(value), value.func, value.args, value.keywords
        case property():
            return value.fget, value.fset
        case staticmethod() | classmethod():
            return value.__func__
        case type() | ModuleType() if is_from_library(value):
            raise _Opaque
        case ModuleType():
            if type(value) is not ModuleType or "__getattr__" in vars(value):
                raise _Opaque
            return {name: item for name, item in vars(value).items() if not name.startswith("__")}
        case type():
            members = {name: item for name, item in vars(value).items() if _is_authors(value, name, item)}
            return type(value), value.__bases__, members
    if is_from_library(type(value)) and hasattr(type(value), "_reads"):  # a macro, or a jit function
        return value._reads()
    return type(value), _state(value)


def _state(value: Any) -> Any:
    """All that an object holds, if all of it can be seen."""
    kind, attributes = type(value), getattr(value, "__dict__", {})
    if "__wrapped__" in attributes and is_from_library(kind):  # what it has memoised may be changed, or dropped
        raise _Opaque
    if any(getattr(base, "__slots__", None) for base in kind.__mro__):
        raise _Opaque
    builtin = next(base for base in kind.__mro__ if base.__flags__ & _IS_NATIVE)
    if builtin is dict:
        return dict(dict.items(value)), attributes
    if builtin in _SEQUENCES:
        return list(builtin.__iter__(value)), attributes
    if builtin in (int, float, str):
        return builtin.__repr__(value), attributes
    is_plain = builtin is SimpleNamespace or isinstance(value, Enum) or kind.__new__ is object.__new__
    if builtin not in (object, SimpleNamespace) or not is_plain:
        raise _Opaque
    return attributes


def _is_authors(owner: type, name: str, member: Any) -> bool:
    """Not if it is Python's bookkeeping, or was generated for a dataclass, a named tuple or an enumeration."""
    if name == "_abc_impl" or ("_fields" in vars(owner) and name in ("__new__", "_make", "_replace", "_asdict")):
        return False
    if issubclass(owner, Enum) and name.startswith("_") and name.endswith("_"):
        is_method = isinstance(member, FunctionType | classmethod) and not is_from_library(member)
        return is_method or name == "_member_map_"
    if not name.startswith("__") or name == "__init__":  # a generated one may call a default factory
        return True
    if isinstance(member, FunctionType) and "__dataclass_fields__" in vars(owner):
        return getattr(inspect.unwrap(member), "__code__", member.__code__).co_filename != "<string>"
    return callable(member) or isinstance(member, classmethod | property)
