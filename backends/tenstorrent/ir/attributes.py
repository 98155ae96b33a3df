"""Keeps our types in TVM's IR, in forms that print, save and hash as TVM's own do.

A function's type is one of its attributes, made of TVM's maps and arrays. A buffer's type is its qualifiers.
A field that has its default is left out of both.
"""

import dataclasses
import types
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from typing import Any, ClassVar, TypeVar, get_args, get_origin, get_type_hints

from tilelang.ir import nodes
from tilelang.ir.nodes import PrimFunc

_Own = TypeVar("_Own", bound="FunctionType")


class Keyword(str, Enum):
    """An enumeration whose members are the words that stand for them, in the IR and in JSON."""

    def __str__(self) -> str:
        return str(self.value)


class FunctionType:
    """The base of the frozen dataclasses that say what a function of the module is."""

    KEY: ClassVar[str]

    @classmethod
    def of(cls: type[_Own], func: PrimFunc) -> _Own:
        """A function that does not say has the defaults, if every field has one."""
        return cls.find(func) or cls()

    @classmethod
    def find(cls: type[_Own], func: PrimFunc) -> _Own | None:
        found: _Own | None = _read(cls, func)  # type: ignore[arg-type]
        return found

    @classmethod
    def update(cls, func: PrimFunc, **changes: Any) -> PrimFunc:
        """`func`, with some fields of its type changed."""
        own: Any = cls.of(func)
        return func.with_attr(cls.KEY, _encoded(dataclasses.replace(own, **changes)))

    def attached_to(self, func: PrimFunc) -> PrimFunc:
        return func.with_attr(self.KEY, _encoded(self))


@nodes.remembered
def _read(kind: Any, func: PrimFunc) -> Any:
    return _decoded(kind, func.attrs[kind.KEY]) if kind.KEY in func.attrs else None


def _given(instance: Any) -> dict[str, Any]:
    """The fields that differ from their defaults."""
    given = {}
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if type(value) is not type(default) or value != default:
            given[field.name] = value
    return given


def _encoded(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, Mapping):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encoded(item) for item in value]
    is_ours = dataclasses.is_dataclass(value) and not isinstance(value, nodes.Expr)
    return _encoded(_given(value)) if is_ours else value


_field_types: Callable[[Any], dict[str, Any]] = cache(get_type_hints)


def _decoded(kind: Any, value: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _decoded(parts[0], value)
    if origin is tuple:
        return tuple(_decoded(parts[0], item) for item in value)
    if origin is Mapping:
        return {str(key): _decoded(parts[1], value[key]) for key in sorted(value)}
    if issubclass(kind, nodes.Expr):
        return nodes.index(value)
    if issubclass(kind, Enum):
        return kind[str(value).upper()]
    if dataclasses.is_dataclass(kind):
        return kind(**{str(name): _decoded(_field_types(kind)[name], item) for name, item in value.items()})  # type: ignore[operator]
    return kind(value)


def as_qualifiers(instance: Any, plain: Any) -> str:
    """The fields in which a dataclass of numbers and enumerations differs from `plain`."""
    words = []
    for field in dataclasses.fields(instance):
        if (value := getattr(instance, field.name)) != getattr(plain, field.name):
            words.append(field.name if value is True else f"{field.name}={_encoded(value)}")
    return ", ".join(words)


def from_qualifiers(qualifiers: str, plain: Any) -> Any:
    pairs = (word.partition("=") for word in qualifiers.split(", ") if word)
    kinds = _field_types(type(plain))
    return dataclasses.replace(plain, **{name: _decoded(kinds[name], text or True) for name, _, text in pairs})
