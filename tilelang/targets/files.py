"""Reads a target file: TOML or JSON, as any editor saves it."""

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import webencodings

from ..errors import CompileError
from .description import USER
from .entries import Entries, checked, leaves, refusal

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1
VERSION_KEY = "format_version"

_NAME = re.compile(r"(?P<file>.+\.(?:toml|json))(?::(?P<device>.+))?", re.IGNORECASE | re.DOTALL)


def match_file(target: str) -> tuple[Path, str | None] | None:
    """The file and the device that `FILE.toml`, `FILE.json` or `FILE.toml:DEVICE` names."""
    match = _NAME.fullmatch(target)
    return (Path(os.path.expanduser(match["file"])), match["device"]) if match else None


def read_file(path: Path) -> dict[str, Any]:
    """The file's entries, with every key in lower case."""
    text = _text(path)
    if not text.strip():
        raise CompileError("this target file is empty")
    try:
        entries = tomllib.loads(text) if path.suffix.lower() == ".toml" else parse_json(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"line (\d+)", str(error))
        lines = text.split("\n")
        line = lines[min(int(place[1]), len(lines)) - 1] if place else text.rstrip().rpartition("\n")[2]
        raise CompileError(f"cannot read `{line.strip()[:80]}` as {path.suffix[1:].upper()}: {error}") from None
    if not isinstance(entries, Mapping):
        raise CompileError('a target file holds one map, with a "kind" or with "devices"')
    entries = _respelled(checked(entries), {"little": "little", "big": "big"})
    version = entries.pop(VERSION_KEY, FORMAT_VERSION)
    if type(version) is not int or version < 1:
        raise refusal((VERSION_KEY,), f"must be a positive integer, not {version!r}")
    if version > FORMAT_VERSION:
        raise refusal((VERSION_KEY,), f"{version} is newer than this release reads, {FORMAT_VERSION}; upgrade tilelang")
    return dict(entries)


def parse_json(text: str | bytes) -> Any:
    """Unlike `json.loads`, this does not let the last of two equal keys win."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise refusal(repeated[:1], "this key is given twice")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=unique)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _text(path: Path) -> str:
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")  # a byte-order mark wins
        return re.sub(r"\r\n?", "\n", text)
    except OSError as error:
        raise CompileError(f"cannot read this target file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise CompileError(f"byte {error.start} is not UTF-8; save the file in that encoding") from None
    except ValueError as error:  # no file can have such a name
        raise CompileError(f"cannot read this target file: {error}") from None


def respell(entries: Entries, models: list[Entries]) -> dict[str, Any]:
    """`entries` with its keys and names in the letter case that `models`, a backend's own descriptions, give them."""
    words = [word for model in models for path, value in leaves(model) for word in (*path, value)]
    spellings = {word.casefold(): word for word in words if isinstance(word, str)}
    return dict(_respelled(entries, spellings))


def _respelled(value: Any, spellings: Mapping[str, str]) -> Any:
    if isinstance(value, Mapping):
        return {
            spellings.get(key.casefold(), key.lower()): _respelled(item, {} if key.lower() == USER else spellings)
            for key, item in value.items()
        }
    return spellings.get(value.casefold(), value) if isinstance(value, str) else value
