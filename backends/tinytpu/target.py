"""The target description and the options, and how a pass reads them."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from tilelang.errors import CompileError
from tilelang.ir.nodes import Module, plain
from tilelang.targets.description import query
from tilelang.targets.entries import override
from tilelang.targets.options import Option, nearest

from .machine import Build

KIND = "tinytpu"

OPTIONS = (
    Option(
        "layout",
        str,
        "packed",
        "Packed, the host rearranges weights into few DRAM rows, and folds activations if K exceeds `MAXDIM`. "
        "Standard, both stay row-major at the origins of their regions.",
        ("standard", "packed"),
    ),
    Option(
        "mapping",
        str,
        "search",
        "Search for the fastest program, or emit the design's published loop nest. That is always in the standard "
        "layout, and is refused where it would hang.",
        ("search", "baseline"),
    ),
)

# No clock rate is published for the design. At this nominal one, a cycle is a nanosecond.
_CLOCK = {"clock_mhz": 1000.0}
_PARAMETERS = [field.name for field in fields(Build)]


def build_from(parameters: Mapping[str, Any]) -> Build:
    """The parameters stand alone, or under "build" as in the description."""
    parameters = {name: value for name, value in parameters.items() if name not in _CLOCK}
    nested = parameters.pop("build", {})
    if not isinstance(nested, Mapping):
        raise CompileError(f"build: must be a map of parameters, not {nested!r}")
    if twice := sorted(parameters.keys() & nested.keys()):
        raise CompileError(f"build.{twice[0]}: this key is given twice")
    parameters |= nested
    for name in parameters:
        if name not in _PARAMETERS:
            hint = nearest(name, [*_PARAMETERS, *_CLOCK], "parameters")
            raise CompileError(f"the {KIND} target has no parameter {name!r}", hint=hint)
    try:
        return Build(**parameters)
    except ValueError as error:
        raise CompileError(f"there is no such TinyTPU: {error}") from None


def describe(parameters: Mapping[str, Any]) -> Mapping[str, Any]:
    clock = override(_CLOCK, {name: value for name, value in parameters.items() if name in _CLOCK})
    # The host lays out every tensor, so the index is the host's. A word's first lane is its lowest byte.
    return {
        "kind": KIND,
        "build": asdict(build_from(parameters)),
        **clock,
        "data_layout": {"endianness": "little", "index": 64},
    }


def build_of(target: Any) -> Build:
    """The build that a user's `target` names."""
    parameters = dict(target) if isinstance(target, Mapping) else {"kind": target}
    if parameters.pop("kind", None) != KIND:
        raise CompileError(f"a program image needs the target {KIND!r} or a dict of that kind, not {target!r}")
    return build_from(parameters)


class Settings(NamedTuple):
    """All that a mapping depends on, besides the work itself."""

    build: Build
    packs: bool
    is_baseline: bool

    @staticmethod
    def of(mod: Module) -> "Settings":
        is_baseline = query(mod, "options", "mapping") == "baseline"
        packs = query(mod, "options", "layout") == "packed" and not is_baseline
        return Settings(Build(**plain(query(mod, "build"))), packs, is_baseline)
