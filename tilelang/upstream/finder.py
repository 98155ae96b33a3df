"""Answers an import of one of upstream's paths that is no file of ours.

When `from module import name` finds no such name, Python tries to import it as a module. So names come here too.
"""

import importlib
import pkgutil
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn, TypeVar

from ..errors import CompileError
from ..language.statements.builder import here
from . import paths

_Value = TypeVar("_Value")
_ROOT = "tilelang"


def _full(path: str) -> str:
    return f"{_ROOT}.{path}" if path else _ROOT


def _by_path(table: Mapping[str, _Value]) -> dict[str, _Value]:
    return {_full(path): value for key, value in table.items() for path in key.split(" ")}


_SAME_AS, _NAMES, _REFUSED = _by_path(paths.SAME_AS), _by_path(paths.NAMES), _by_path(paths.REFUSED)
_REFUSED_ON_USE = _by_path(paths.REFUSED_ON_USE)
_LISTED = [*_SAME_AS, *_NAMES, *_REFUSED_ON_USE]
# Our own modules, in which upstream has more names or further modules.
_EXTENDED = (
    "", "backend", "carver", "carver.arch", "carver.arch.driver", "language.dtypes", "layout", "quantize", "testing",
    "transform", "utils",
)  # fmt: skip


class _RefusedImport(CompileError, ImportError):
    """Is an ImportError too, so that a program's own fallback works."""


class _RefusedName(CompileError, AttributeError):
    """Is an AttributeError too, for the sake of `hasattr` and of tools that probe modules."""


def _refusal(name: str, kind: type[CompileError]) -> CompileError | None:
    for pattern, (why, hint) in _REFUSED.items():
        if fnmatchcase(name, pattern):
            return kind(f"`{name}` {why}, and is not supported", here(), hint)
    return None


def _is_listed(name: str) -> bool:
    return any(listed == name or listed.startswith(f"{name}.") for listed in _LISTED)


def _attribute(module: str, name: str) -> Any:
    path = f"{module}.{name}"
    if name in _NAMES.get(module, ()):
        home, _, own = _NAMES[module][name].partition(":")
        return pkgutil.resolve_name(f"{_full(home)}:{own}")
    if not name.startswith("__"):
        if fnmatchcase(name, _REFUSED_ON_USE.get(module, "")):
            return _refused_on_use(path)
        if _is_listed(path):
            return importlib.import_module(path)
        if error := _refusal(path, _RefusedName):
            raise error
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _refused_on_use(path: str) -> type:
    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise _refusal(path, CompileError) or CompileError(path)

    return type(path.rpartition(".")[2], (), {"__new__": refuse})


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return _attribute(self.__name__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module `engine.lower` must not hide the function of that name."""
        if not (isinstance(value, _Module) and name in _NAMES.get(self.__name__, ())):
            super().__setattr__(name, value)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if not name.startswith(f"{_ROOT}.") or (parent not in _SAME_AS and PathFinder.find_spec(name, path)):
            return None
        if _is_listed(name):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if error := _refusal(name, _RefusedImport):
            raise error
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__all__"] = list(_NAMES.get(module.__name__, ()))
        if module.__name__ in _SAME_AS:
            sys.modules[module.__name__] = importlib.import_module(_full(_SAME_AS[module.__name__]))


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in map(_full, _EXTENDED):
        own = vars(importlib.import_module(name))
        own["__getattr__"] = partial(_attribute, name)
        own.setdefault("__path__", [])  # only for a package does Python ask a finder
    # Importing it later would put the module in the place of the decorator.
    decorator = sys.modules[_ROOT].jit
    importlib.import_module(_full("jit"))
    vars(sys.modules[_ROOT])["jit"] = decorator
