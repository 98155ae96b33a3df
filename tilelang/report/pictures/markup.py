"""Builds HTML and SVG. Only a `Markup` is taken as markup, so a user's text always stays text."""

import html
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..profile import Line


class Markup(str):
    __slots__ = ()


def escaped(value: Any) -> str:
    # A parser would turn a bare carriage return into a newline.
    return value if isinstance(value, Markup) else html.escape(str(value)).replace("\r", "&#13;")


def tag(element: str, /, *children: Any, **attributes: Any) -> Markup:
    """A child may be a list of children, or None. In an attribute's name `_` stands for `-`, unless it is last."""
    named = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value is not None}
    head = "".join(f' {key}="{escaped(str(value))}"' for key, value in named.items())
    return Markup(f"<{element}{head}>{_joined(children)}</{element}>")


def _joined(children: Iterable[Any]) -> str:
    return "".join(
        _joined(child) if isinstance(child, Iterable) and not isinstance(child, str) else escaped(child)
        for child in children
        if child is not None
    )


def place(line: Line | None) -> str:
    return "" if line is None else f"{Path(line.file).name}:{line.number}"


def size_text(count: float) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.4g} {unit}"
    return f"{count:.0f} B"
