"""The nested maps that a target description is made of: checking them, searching them, and laying one over another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from ..errors import CompileError
from .options import is_text, nearest

Entries: TypeAlias = Mapping[str, Any]
KeyPath: TypeAlias = tuple[str, ...]

_DEEPEST = 16


def dotted(path: Sequence[str]) -> str:
    return ".".join(path)


def refusal(path: Sequence[str], cause: str, hint: str | None = None) -> CompileError:
    return CompileError(f"{dotted(path)}: {cause}" if path else cause, hint=hint)


def checked(value: Any, path: KeyPath = ()) -> Any:
    """`value` as plain dicts and lists. Keys are not empty, and differ by more than their letter case."""
    if len(path) > _DEEPEST:
        raise refusal(path[:2], f"entries are nested more than {_DEEPEST} deep")
    if isinstance(value, Mapping):
        entries, seen = {}, set()
        for key, item in value.items():
            name = _key_name(key, path)
            if name.casefold() in seen:
                raise refusal((*path, name), "this key is given twice")
            seen.add(name.casefold())
            entries[name] = checked(item, (*path, name))
        return entries
    if isinstance(value, list | tuple):
        return [checked(item, (*path, str(position))) for position, item in enumerate(value)]
    if isinstance(value, str) and is_text(value):
        return str(value)
    if (isinstance(value, int) and abs(value) < 2**63) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise refusal(path, f"{value!r} is not a finite 64-bit number, valid text, a truth value, a list or a map")


def _key_name(key: Any, path: KeyPath) -> str:
    """A key is a name, or a type that stands for its name."""
    name = key if isinstance(key, str) else getattr(key, "name", getattr(key, "__name__", None))
    if not isinstance(name, str) or not is_text(name):
        raise refusal(path, f"the key {key!r} is neither a name nor a type")
    if not name.strip():
        raise refusal(path, "a key is empty")
    return str(name)


def leaves(entries: Entries, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    for key, value in entries.items():
        if isinstance(value, Mapping):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def find(entries: Any, path: Sequence[str]) -> Any:
    """The entry at `path`, or None."""
    for key in path:
        entries = entries.get(key) if isinstance(entries, Mapping) else None
    return entries


def look_up(entries: Entries, path: Sequence[Any]) -> Any:
    """The entry at a user's key path. Letter case does not count, and dots may join the keys."""
    found: Any = entries
    wanted = [_key_name(key, ()) for key in path]
    reached: list[str] = []
    while wanted:
        key = wanted.pop(0)
        known = {name.casefold(): name for name in found} if isinstance(found, Mapping) else {}
        if key.casefold() not in known and "." in key:
            wanted[:0] = key.split(".", 1)
            continue
        if key.casefold() not in known:
            message = f"the target has no entry {dotted([*reached, key])!r}"
            raise CompileError(message, hint=nearest(key, known.values(), "keys here"))
        reached.append(known[key.casefold()])
        found = found[reached[-1]]
    return found


def overlay(outer: Entries, inner: Entries) -> dict[str, Any]:
    """Both sets of entries. Where both have one, the inner wins."""
    merged = dict(outer)
    for key, value in inner.items():
        are_maps = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = overlay(merged[key], value) if are_maps else value
    return merged


def override(facts: Entries, given: Entries, path: KeyPath = ()) -> dict[str, Any]:
    """`facts` with a user's values, each of which must have the form of the fact that it replaces."""
    merged = dict(facts)
    for key, value in given.items():
        here = (*path, str(key))
        if key not in facts:
            raise CompileError(f"this target has no key {dotted(here)!r}", hint=nearest(key, facts, "keys here"))
        if isinstance(facts[key], Mapping) and isinstance(value, Mapping):
            merged[key] = override(facts[key], value, here)
        elif _is_like(value, facts[key]):
            merged[key] = checked(value, here)
        else:
            raise refusal(here, f"must be {_form(facts[key])}, not {value!r}")
    return merged


def exceeds(value: Any, limit: Any) -> bool:
    """Whether a number, or any of a list of them, is above its limit."""
    return any(map(exceeds, value, limit)) if isinstance(limit, list) else bool(value > limit)


def _is_like(value: Any, model: Any) -> bool:
    if isinstance(model, list):
        return isinstance(value, list | tuple) and len(value) == len(model) and all(map(_is_like, value, model))
    if type(model) in (int, float):
        return type(value) in (int, type(model)) and (value > 0 or value >= 0 >= model or model < 0)
    return isinstance(value, type(model))


def _form(model: Any) -> str:
    if isinstance(model, Mapping):
        return f"a map with keys among {', '.join(model)}"
    if isinstance(model, list):
        return f"a list of {len(model)}, each {_form(model[0])}" if model else "an empty list"
    if type(model) in (int, float):
        noun = "integer" if type(model) is int else "number"
        return f"a positive {noun}" if model > 0 else f"a non-negative {noun}"
    return "true or false" if isinstance(model, bool) else "a string"
