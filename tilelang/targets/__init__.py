"""Target descriptions for users: reading them, and giving a kernel or one of its launches entries of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from ..errors import CompileError
from ..ir import nodes
from ..ir.launch import Launch, launches
from ..ir.nodes import Module, PrimFunc
from . import data_layout
from .data_layout import from_llvm as layout_from_llvm
from .data_layout import to_llvm as layout_to_llvm
from .description import ATTRIBUTE, own_entries, seen_from
from .entries import look_up, overlay
from .resolve import resolve_target
from .scopes import common_entries, with_launches

__all__ = ["alignment_of", "attach", "layout_from_llvm", "layout_to_llvm", "query"]


@runtime_checkable
class CompiledKernel(Protocol):
    prim_func: PrimFunc
    _lowered: Module


def query(scope: Any, *path: Any, launch: int | None = None) -> Any:
    """The entry at a key path, or with no path the whole description.

    `scope` is a target or a compiled kernel. In a kernel, `launch` numbers a `T.Kernel`, and the nearest scope wins.
    """
    if not isinstance(scope, CompiledKernel):
        if launch is not None:
            raise TypeError("only a compiled kernel has launches")
        return look_up(nodes.plain(resolve_target(scope).description), path)
    inner = [] if launch is None else [_launch(scope.prim_func, launch)]
    return look_up(seen_from(scope._lowered, *inner), path)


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
    chosen, every = _launch(func, launch), launches(func)
    every[launch] = replace(chosen, target=overlay(own_entries(chosen), entries))
    return with_launches(func, every)


def _launch(func: PrimFunc, number: int) -> Launch:
    every = launches(func)
    if type(number) is not int or not -len(every) <= number < len(every):
        raise CompileError(f"there is no launch {number!r}: this kernel has {len(every)}, counted from 0", func.span)
    return every[number]
