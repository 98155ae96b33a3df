"""What a function or a launch may say about its target, and the passes that make it count."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tvm

from ..errors import CompileError
from ..ir import nodes
from ..ir.launch import Launch, launches
from ..ir.nodes import Module, PrimFunc, Span
from ..ir.signature import tensor_params
from . import data_layout
from .description import ATTRIBUTE, USER, index_dtype, own_entries, seen_from
from .entries import Entries, checked, dotted, exceeds, find, leaves, overlay, override, refusal


@dataclass(frozen=True)
class Latitude:
    """How far a backend lets a description be varied.

    `by_function` and `by_launch` are the dotted paths of resources, of which such a scope may ask for less than the
    scope round it has. `indices_in` counts the positions that an index must tell apart in a tensor of some shape.
    A target that is no device has none to contradict, so it runs a kernel that was written for any.
    """

    by_function: tuple[str, ...] = ()
    by_launch: tuple[str, ...] = ()
    index_widths: tuple[int, ...] = (32, 64)
    indices_in: Callable[[Sequence[int]], int] = math.prod
    is_device: bool = True


def common_entries(given: Any) -> dict[str, Any]:
    """`given`, with the entries that mean the same on every target verified."""
    if not isinstance(given, Mapping):
        raise CompileError(f"a target's entries are a map, not {given!r}")
    entries = checked(given)
    if not isinstance(entries.get(USER, {}), Mapping):
        raise refusal((USER,), f"must be a map, not {entries[USER]!r}")
    if data_layout.KEY in entries:
        entries[data_layout.KEY] = data_layout.read(entries[data_layout.KEY])
    return dict(entries)


def check_layout(outer: Entries, inner: Entries, latitude: Latitude, where: str) -> None:
    layout = inner.get(data_layout.KEY, {})
    data_layout.check_agreement(outer.get(data_layout.KEY, {}), layout, where)
    width = layout.get(data_layout.INDEX)
    if width not in (None, *latitude.index_widths):
        widths = " or ".join(map(str, latitude.index_widths))
        raise refusal((data_layout.KEY, data_layout.INDEX), f"this target's index has {widths} bits, not {width}")


def resolve_scopes(mod: Module, latitude: Latitude) -> Module:
    """Verifies the entries of the kernel and of its launches. The kernel's then join the module's."""
    func = mod["main"]
    if ATTRIBUTE in func.attrs:
        entries = _verified(own_entries(mod), func.attrs[ATTRIBUTE], latitude, "function", func.span)
        func = func.without_attr(ATTRIBUTE)
        mod = mod.with_attr(ATTRIBUTE, overlay(own_entries(mod), entries))
    if any(launch.target for launch in launches(func)):

        def verify(launch: Launch) -> Launch:
            return replace(launch, target=_verified(own_entries(mod), launch.target, latitude, "launch", launch.span))

        func = with_launches(func, [verify(launch) if launch.target else launch for launch in launches(func)])
    return tvm.IRModule({"main": func}, attrs=mod.attrs)


def with_launches(func: PrimFunc, new: Sequence[Launch]) -> PrimFunc:
    remaining = iter(new)
    body = [next(remaining).to_stmt() if Launch.match(stmt) else stmt for stmt in nodes.statements(func.body)]
    return nodes.with_body(func, nodes.seq(body))


def _verified(outer: Entries, given: Any, latitude: Latitude, scope: str, span: Span | None) -> dict[str, Any]:
    where = f"the scope round this {scope}"
    resources = latitude.by_function if scope == "function" else latitude.by_launch
    try:
        inner = common_entries(nodes.plain(given))
        if not latitude.is_device:
            return {key: value for key, value in inner.items() if key in (USER, data_layout.KEY)}
        check_layout(outer, inner, latitude, where)
        index = (data_layout.KEY, data_layout.INDEX)
        if scope == "launch" and find(inner, index) not in (None, find(outer, index)):
            raise refusal(index, "a kernel has one index width, so give it on the function")
        facts = {key: value for key, value in inner.items() if key not in (USER, data_layout.KEY)}
        override(outer, facts)
        for path, value in leaves(facts):
            before = find(outer, path)
            is_resource = any(f"{dotted(path)}.".startswith(f"{resource}.") for resource in resources)
            if value != before and (not is_resource or exceeds(value, before)):
                choice = f"may only ask for less of {', '.join(resources)}" if resources else "cannot change the device"
                raise refusal(path, f"{value!r} contradicts {where}, which has {before!r}; here a {scope} {choice}")
    except CompileError as error:
        raise CompileError(str(error), span) from None
    return inner


@nodes.function_pass
def adopt_launch_scopes(func: PrimFunc, mod: Module) -> PrimFunc:
    """Gives a function that is one launch the description which that launch sees, for later passes to query."""
    own = launches(func)
    return func.with_attr(ATTRIBUTE, seen_from(mod, own[0])) if len(own) == 1 and own[0].target else func


def check_index_width(mod: Module, latitude: Latitude) -> Module:
    """Refuses a tensor of a static shape that the target's index cannot span. A call checks the others."""
    for tensor in tensor_params(mod["main"]):
        shape = [nodes.as_int(extent) or 1 for extent in tensor.shape]
        if problem := index_problem(shape, index_dtype(mod), latitude):
            hint = "use a smaller tensor, or a target with a wider data_layout.index"
            raise CompileError(f"{tensor.name} {problem}", tensor.span or mod["main"].span, hint)
    return mod


def index_problem(shape: Sequence[int], dtype: str, latitude: Latitude) -> str | None:
    bits, needed = data_layout.size_of(dtype), latitude.indices_in(shape)
    if needed < 2 ** (bits - 1):
        return None
    return f"is too large for the target's {bits}-bit index: it needs {needed:,} positions, of {2 ** (bits - 1) - 1:,}"


def launch_numbered(func: PrimFunc, number: int) -> Launch:
    every = launches(func)
    if type(number) is not int or not -len(every) <= number < len(every):
        raise CompileError(f"there is no launch {number!r}: this kernel has {len(every)}, counted from 0", func.span)
    return every[number]
