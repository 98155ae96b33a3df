"""Target descriptions for users: reading them, and giving a kernel or one of its launches entries of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..ir import nodes
from ..ir.launch import launches
from ..ir.nodes import PrimFunc
from . import data_layout
from .data_layout import from_llvm as layout_from_llvm
from .data_layout import to_llvm as layout_to_llvm
from .description import ATTRIBUTE, own_entries
from .entries import look_up, overlay
from .kernel import CompiledKernel
from .resolve import resolve_target
from .scopes import common_entries, launch_numbered, with_launches

__all__ = ["alignment_of", "attach", "layout_from_llvm", "layout_to_llvm", "query"]


def query(scope: Any, *path: Any, launch: int | None = None) -> Any:
    """The entry at a key path, or with no path the whole description.

    `scope` is a target or a compiled kernel. In a kernel, `launch` numbers a `T.Kernel`, and the nearest scope wins.
    """
    if not isinstance(scope, CompiledKernel):
        if launch is not None:
            raise TypeError("only a compiled kernel has launches")
        return look_up(nodes.plain(resolve_target(scope).description), path)
    return look_up(scope.target_description(launch), path)


def alignment_of(scope: Any, dtype: str, preferred: bool = False) -> int:
    """In bits. A type with no entry of its own follows LLVM's rules."""
    return data_layout.alignment_of(query(scope).get(data_layout.KEY, {}), dtype, "preferred" if preferred else "abi")


def attach(func: PrimFunc, entries: Mapping[Any, Any], launch: int | None = None) -> PrimFunc:
    """A copy of a `@T.prim_func` in which the function, or the launch with this number, has these entries too."""
    if not isinstance(func, nodes.PrimFunc):
        raise TypeError(f"entries attach to a @T.prim_func, not to a {type(func).__name__}")
    entries = common_entries(entries)
    if launch is None:
        return func.with_attr(ATTRIBUTE, overlay(own_entries(func), entries))
    chosen, every = launch_numbered(func, launch), launches(func)
    every[launch] = replace(chosen, target=overlay(own_entries(chosen), entries))
    return with_launches(func, every)
