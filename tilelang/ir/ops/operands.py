"""The shapes and memories of operands, as the ops' checks test and describe them."""

from collections.abc import Iterable
from typing import Any

from .. import nodes
from ..nodes import Region


def shape_of(part: Region) -> list[Any]:
    """The extents of a region, as ints where they are constant."""
    extents = map(nodes.Analyzer().simplify, nodes.extents_of(part))
    return [extent if (size := nodes.as_int(extent)) is None else size for extent in extents]


def without_units(shape: Iterable[Any]) -> list[Any]:
    return [extent for extent in shape if nodes.as_int(extent) != 1]


def same_shape(a: list[Any], b: list[Any]) -> bool:
    equal = nodes.Analyzer().can_prove_equal
    return len(a) == len(b) and all(equal(nodes.index(x - y), 0) for x, y in zip(a, b, strict=True))


def show(shape: list[Any]) -> str:
    return f"({', '.join(map(str, shape))}{',' if len(shape) == 1 else ''})"


def describe(part: Region) -> str:
    return f"{part.source.name} of shape {show(shape_of(part))}"


def static_shape(part: Region, role: str) -> list[int]:
    shape = shape_of(part)
    if not all(isinstance(extent, int) for extent in shape):
        raise ValueError(f"{role} needs a shape that is known at compile time, but is {describe(part)}")
    return shape


def check_scope(part: Region, role: str, *scopes: str) -> None:
    names = {nodes.FRAGMENT: "fragment", nodes.VARIABLE: "variable", nodes.REDUCER: "reducer"}
    if (scope := nodes.scope_of(part.source)) not in scopes:
        wanted = " or ".join(names.get(allowed, allowed) for allowed in scopes)
        found = names.get(scope, scope)
        raise ValueError(f"{role} must be a {wanted} buffer, but {part.source.name} is a {found} buffer")
