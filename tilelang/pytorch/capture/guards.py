"""All the Python state that a model can read, so that a later call can prove that none of it has changed.

Every attribute, item and closure that the model reaches is guarded. Globals, methods and the functions of modules are
followed only if a line that ran names them.
"""

import builtins
import gc
import inspect
import operator
import os
import random
import sys
import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from itertools import chain
from threading import local
from typing import Any
from weakref import ReferenceType

import numpy as np
import torch

from .contents import ABSENT, contents_of, refill
from .random_state import PYTHON_GENERATORS, RandomState
from .reads import Line, is_layer, is_library

_SEPARATOR = [object()]
_IMMUTABLE_TYPE = 1 << 8  # in a class's __flags__
_ATOMS = frozenset((type(None), bool, int, float, complex, str, bytes))
# The garbage collector sees all that an instance of these holds, or of a class written in Python on top of one.
_TRANSPARENT = _ATOMS | {
    object, dict, list, tuple, set, frozenset, slice, OrderedDict, defaultdict, deque, partial, property, staticmethod,
    classmethod, types.CellType, types.MappingProxyType, types.MethodType, types.SimpleNamespace, type(cache(id)),
    type({}.keys()), type({}.values()), type({}.items()),
}  # fmt: skip
# Libraries whose functions depend on their arguments alone, as far as a model's results go, and the exceptions.
_PURE = (
    "abc", "bisect", "builtins", "cmath", "collections", "collections_abc", "contextlib", "contextvars", "copy",
    "dataclasses", "decimal", "enum", "fractions", "functools", "heapq", "inspect", "itertools", "json", "logging",
    "math", "numbers", "numpy", "operator", "re", "statistics", "string", "torch", "types", "typing",
    "typing_extensions", "warnings", "weakref", "weakrefset",
)  # fmt: skip
_IMPURE = ("numpy.random", "numpy.lib.npyio", "numpy.lib._npyio_impl", "torch.random", "torch.serialization")
_IMPURE_VALUES = frozenset(map(id, (eval, exec, globals, input, sys.modules, np.fromfile, np.memmap, torch.from_file)))
# Instances of these classes, and of those in these modules, are constants or hold nothing that results depend on.
_INERT_CLASSES = (
    range, np.generic, np.dtype, np.ufunc, torch.Size, torch.device, torch.dtype, torch.finfo, torch.iinfo,
    types.GenericAlias, types.NotImplementedType, types.UnionType,
)  # fmt: skip
_INERT_MODULES = (
    "decimal", "logging", "operator", "re", "typing", "torch._C", "torch._ops", "torch.export", "torch.fx.graph",
    "torch.utils._pytree", "tilelang.autotuner", "tilelang.host", "tilelang.language", "tilelang.ops",
)  # fmt: skip
_USED_WITHOUT_A_NAME = {"__bool__", "__call__", "__float__", "__getitem__", "__index__", "__iter__", "__next__"}
# `text.replace` is no use of `os.replace`. In a library, these are followed only from a line that names the module.
_METHODS = {name for kind in (str, list, dict, set) for name in vars(kind) if not name.startswith("__")}
# The methods of iterators, files and queues that take an item away.
_TAKING = {"__next__", "get", "get_nowait", "read", "readline", "readlines", "recv"}


class Guards:
    """The contents of tensors are for the caller to watch.

    `random_state` has each of Python's and NumPy's generators as it was before the model could reach it.
    """

    def __init__(self, model: Any, lines: Iterable[Line] = ()) -> None:
        self.random_state = RandomState([random, np.random])
        self._names: set[str] = set()
        self._seen: dict[int, Any] = {}
        self._namespaces: list[Any] = []
        self._opaque: set[type] = set()
        self._impure: list[str] = []
        # These lists are flat, so that a check is a few calls into C however large the model is.
        self._objects: list[Any] = []
        self._referents: list[Any] = []
        self._dicts: list[dict[Any, Any]] = []
        self._keys: list[Any] = []
        self._saved: list[tuple[Any, list[Any]]] = []
        self._variables: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        self._readings: list[tuple[Callable[[], Any], Any]] = []
        self._arrays: list[tuple[np.ndarray, np.ndarray]] = []
        self._reach([model])
        for line in lines:
            self.add(line)

    def add(self, line: Line) -> None:
        """Guards what this line can read."""
        found = [self._variable(line.scope, name) for name in line.variables]
        found += [getattr(builtins, name, None) for name in line.variables if name not in line.scope]
        names = line.names | {"__next__"} if "next" in line.variables else line.names
        found += map(sys.modules.get, line.imports)
        modules = [each for each in found if isinstance(each, types.ModuleType)]
        found += [self._variable(vars(each), name) for each in modules for name in names & _METHODS & vars(each).keys()]
        self._reach([*found, *self._named(names)])

    def unseen(self) -> str | None:
        """Names something that the model uses, and whose changes cannot be seen: a file, a clock, a generator."""
        uses = {name for name in self._names if not name.startswith("__")} | _USED_WITHOUT_A_NAME
        return min([*self._impure, *(kind.__name__ for kind in self._opaque if uses & set(dir(kind)))], default=None)

    def consumed(self) -> str | None:
        """Names an iterator, an open file or a queue that the model may take items from."""
        streams = (kind for kind in self._opaque if hasattr(kind, "__next__") or hasattr(kind, "get_nowait"))
        return min((kind.__name__ for kind in streams if self._names & _TAKING & set(dir(kind))), default=None)

    def hold(self) -> bool:
        """Whether all that can be seen is as it was."""
        return (
            _are_same(gc.get_referents(*self._objects), self._referents)
            and _are_same(list(chain.from_iterable(map(dict.keys, self._dicts))), self._keys)
            and all(_is_same(scope.get(name, ABSENT), value) for scope, name, value in self._variables.values())
            and all(_is_same(read(), value) for read, value in self._readings)
            and all(_have_same_bytes(*pair) for pair in self._arrays)
        )

    def restore(self) -> None:
        """Undoes the changes to containers, attributes, variables and arrays."""
        for value, contents in self._saved:
            if not _are_same(contents_of(value), contents):
                refill(value, contents)
        for scope, name, value in self._variables.values():
            if value is not ABSENT:
                scope[name] = value
            elif not isinstance(scope.get(name), types.ModuleType):
                scope.pop(name, None)
        for array, copy in self._arrays:
            if array.shape == copy.shape and array.flags.writeable and not _have_same_bytes(array, copy):
                array[...] = copy

    def _guard(self, value: Any, owner: type | None = None) -> list[Any]:
        referents = gc.get_referents(value)
        self._objects += [value, _SEPARATOR]
        self._referents += [*referents, *_SEPARATOR]
        self._saved.append((owner or value, contents_of(owner or value)))
        if isinstance(value, dict):
            self._dicts.append(value)
            self._keys += dict.keys(value)
        return referents

    def _guard_class(self, kind: type) -> None:
        (members,) = gc.get_referents(vars(kind))  # the dict behind the read-only view
        self._guard(members, owner=kind)

    def _variable(self, scope: dict[str, Any], name: str) -> Any:
        return self._variables.setdefault((id(scope), name), (scope, name, scope.get(name, ABSENT)))[2]

    def _named(self, names: Iterable[str]) -> list[Any]:
        new = set(names) - self._names
        self._names |= new
        return [member for each in self._namespaces for member in self._members(each, new)] if new else []

    def _members(self, namespace: Any, names: Iterable[str]) -> list[Any]:
        members = vars(namespace)
        if isinstance(namespace, types.ModuleType) and is_library(namespace.__name__):
            names = set(names) - _METHODS
        found = [name for name in names if name in members and not name.startswith("__")]
        return [members[name] if isinstance(namespace, type) else self._variable(members, name) for name in found]

    def _reach(self, values: list[Any]) -> None:
        while values:
            value = values.pop()
            if type(value) not in _ATOMS and id(value) not in self._seen:
                self._seen[id(value)] = value
                values += self._visit(value)

    def _visit(self, value: Any) -> list[Any]:
        """Guards one object, and gives those that it leads to."""
        kind = type(value)
        if id(value) in _IMPURE_VALUES:
            self._impure.append(getattr(value, "__name__", "sys.modules"))
            return []
        if value is os.environ or value is os.getenv:
            return [vars(os.environ)["_data"]]
        if issubclass(kind, types.ModuleType):
            return self._visit_module(value)
        if issubclass(kind, type):
            return self._visit_class(value)
        if issubclass(kind, torch.Tensor):
            return [vars(value)] if kind in (torch.Tensor, torch.nn.Parameter) else []
        if issubclass(kind, np.ndarray) and not value.dtype.hasobject:
            self._arrays.append((value, value.copy()))
            return []
        if issubclass(kind, _INERT_CLASSES) or _is_within(kind.__module__, _INERT_MODULES):
            return []
        if issubclass(kind, PYTHON_GENERATORS) and not issubclass(kind, random.SystemRandom):
            self.random_state.add(value)
        if issubclass(kind, ReferenceType):
            return [value()]
        if issubclass(kind, ContextVar | local):
            read = partial(value.get, None) if kind is ContextVar else partial(vars, value)
            self._readings.append((read, read()))
            return [read()]
        if _is_transparent(kind):
            getattr(value, "__dict__", None)  # Python makes an instance's dict when it is first asked for
            return self._guard(value)
        if inspect.isroutine(value):
            return self._visit_function(value)
        self._opaque.add(kind)
        return []

    def _visit_module(self, module: types.ModuleType) -> list[Any]:
        if module.__name__ == "tilelang" or module.__name__.startswith(("tilelang.language", "tilelang.ops")):
            return []  # `Captured` watches what a jit function reads
        self._namespaces.append(module)
        if is_library(module.__name__):
            return self._members(module, self._names)
        self._guard(vars(module))
        return self._members(module, self._names | _data_names(module))

    def _visit_class(self, kind: type) -> list[Any]:
        if is_layer(kind.__module__):
            self._guard_class(kind)
            return list(kind.__bases__)
        if is_library(kind.__module__) or kind.__flags__ & _IMMUTABLE_TYPE:
            if not _is_pure(kind.__module__):
                self._impure.append(kind.__name__)
            return []
        self._guard_class(kind)
        self._namespaces.append(kind)
        special = [each for name, each in vars(kind).items() if name.startswith("__") and inspect.isfunction(each)]
        return [*kind.__bases__, *special, *self._members(kind, self._names | _data_names(kind))]

    def _visit_function(self, function: Any) -> list[Any]:
        module = getattr(getattr(function, "__objclass__", function), "__module__", None) or ""
        if inspect.isfunction(function) and not (is_library(module) and is_library(_home(function))):
            attributes = vars(function)  # made when first asked for, which must not look like a change
            self._guard(function)
            return [function.__closure__, function.__defaults__, function.__kwdefaults__, attributes]
        if not module and getattr(function, "__self__", None) is not None:
            return [function.__self__, *self._named([function.__name__])]
        if not _is_pure(module) or (inspect.isfunction(function) and not _is_pure(_home(function))):
            self._impure.append(f"{module}.{getattr(function, '__name__', '')}")
        return []


def _home(function: types.FunctionType) -> str:
    """A wrapper claims the module of what it wraps, and NumPy's functions the one that exports them."""
    return str(function.__globals__.get("__name__"))


def _data_names(namespace: Any) -> set[str]:
    """These are followed whether they are named or not, as `getattr` may be given a name that was computed."""
    code = (types.ModuleType, property, classmethod)
    return {name for name, each in vars(namespace).items() if not (callable(each) or isinstance(each, code))}


def _is_within(module: Any, packages: Sequence[str]) -> bool:
    return f"{module}.".lstrip("_").startswith(tuple(f"{each}." for each in packages))


def _is_pure(module: str) -> bool:
    return _is_within(module, _PURE) and not _is_within(module, _IMPURE)


def _is_transparent(kind: type) -> bool:
    native = (x for x in kind.__mro__ if x.__flags__ & _IMMUTABLE_TYPE or inspect.isbuiltin(vars(x).get("__new__")))
    is_trusted = _is_pure(kind.__module__) or not is_library(kind.__module__) or kind.__module__ == "argparse"
    return is_trusted and next(native) in _TRANSPARENT


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in _ATOMS and repr(a) == repr(b))


def _are_same(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(_is_same, a, b)))


def _have_same_bytes(a: np.ndarray, b: np.ndarray) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype) and a.tobytes() == b.tobytes()
