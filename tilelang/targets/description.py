"""The one way in which a pass learns a fact about the target, or the value of an option.

A description is the attribute `ATTRIBUTE` of the module. A function or a launch may carry entries of its own.
"""

from collections.abc import Mapping
from typing import Any

import tvm

from ..errors import CompileError
from ..ir import nodes
from . import data_layout
from .entries import Entries, dotted, overlay

ATTRIBUTE = nodes.TARGET
OPTIONS = "options"
USER = "user"  # entries that the compiler carries along, and does not read
DEVICES = "devices"  # in a system of several devices, the description of each
DEVICE = "device"  # the name of the one that is compiled for


def attach(mod: tvm.IRModule, description: Entries, options: Mapping[str, Any]) -> tvm.IRModule:
    return mod.with_attr(ATTRIBUTE, {**description, OPTIONS: dict(options)})


def query(mod: tvm.IRModule, *path: str) -> Any:
    """The entry at a key path, such as `("l1", "bytes")` or `("options", "math_fidelity")`.

    A function pass is given the module as its function sees it, so the nearest scope answers.
    """
    entry = mod.attrs.get(ATTRIBUTE) if mod.attrs else None
    for key in path:
        if not isinstance(entry, Mapping) or key not in entry:
            raise CompileError(f"the module's target description has no entry {dotted(path)!r}")
        entry = entry[key]
    return entry


def own_entries(scope: Any) -> dict[str, Any]:
    """The entries that a module, a function or a launch itself carries."""
    attributes = (scope.attrs if hasattr(scope, "attrs") else {ATTRIBUTE: scope.target}) or {}
    return dict(nodes.plain(attributes.get(ATTRIBUTE) or {}))


def seen_from(*scopes: Any) -> dict[str, Any]:
    """The description inside the last of `scopes`, which are given outermost first."""
    entries: dict[str, Any] = {}
    for scope in scopes:
        entries = overlay(entries, own_entries(scope))
    return entries


def index_dtype(mod: tvm.IRModule) -> str:
    """The type of an offset into a tensor. It has 64 bits where the description is silent."""
    return f"int{query(mod).get(data_layout.KEY, {}).get(data_layout.INDEX, 64)}"
