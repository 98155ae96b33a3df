"""The scope map: what maps to a machine, recorded so that it can be compared. `probes.py` runs its cells."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import CompileError
from ..host.options import effective_options
from ..targets.entries import dotted, leaves
from ..targets.resolve import Target, resolve_target
from .documents import Field, write_text
from .verification import CLIPPED_PYTORCH
from .workload import require_torch

SCOPE_MAP = Path(__file__).with_name("scope_map.json")
FORMAT_VERSION = 2
SECTIONS = ("ops", "shapes", "entries", "assumptions")
Sections = dict[str, dict[str, str]]


def configuration_of(target: Target, options: Any) -> dict[str, Any]:
    """A machine's whole build; or else the name of a built-in target, and how this one differs from it."""
    backend = target.backend
    defaults = {option.name: option.default for option in backend.options}
    changed = {name: value for name, value in effective_options(backend, options).items() if value != defaults[name]}
    if backend.evaluation:
        machine = {"kind": backend.kind, **backend.evaluation.parameters(target.description)}
    else:
        machine = min(({"kind": name, **_differences(target, resolve_target(name))} for name in backend.names), key=len)
    return {"target": json.loads(json.dumps(machine)), "options": changed}


def _differences(target: Target, built_in: Target) -> dict[str, Any]:
    usual = dict(leaves(built_in.description))
    return {dotted(path): value for path, value in leaves(target.description) if usual.get(path) != value}


def cells(target: Target, options: Any, sections: Sequence[str]) -> list[tuple[str, str, Callable[[], str]]]:
    """The section and the name of each cell, and what runs it."""
    require_torch()
    from .probes import Probes

    probes = Probes(target, options)
    return [(section, name, run) for section in sections for name, run in getattr(probes, section)().items()]


def _read(path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    document = Field.read(path).versioned(FORMAT_VERSION).record(["maps"], ["format_version"])
    maps = document["maps"].items()
    for each in maps:
        each.record(("target", "options"), SECTIONS)
        for section in SECTIONS:
            for cell in each.get(section, {}).entries().values():
                cell.text()
    is_first_version = document.get("format_version", 1).value == 1
    return [_with_references_named(each.value) if is_first_version else each.value for each in maps]


def _with_references_named(entry: dict[str, Any]) -> dict[str, Any]:
    """In version 1, a model that was exact against "PyTorch" had been compared with its layers clipped."""
    said, meant = "exact against PyTorch;", f"exact against {CLIPPED_PYTORCH};"
    named = {name: cell.replace(said, meant) for name, cell in entry.get("entries", {}).items()}
    return entry | {"entries": named} if named else entry


def _is_of(entry: Mapping[str, Any], configuration: Mapping[str, Any]) -> bool:
    return all(entry[key] == value for key, value in configuration.items())


def recorded(path: str | os.PathLike[str], configuration: Mapping[str, Any], sections: Sequence[str]) -> Sections:
    for entry in _read(path):
        if _is_of(entry, configuration) and all(section in entry for section in sections):
            return {section: entry[section] for section in sections}
    raise CompileError(
        f"{path} has no map of {json.dumps(configuration)} to compare with", hint="record one with --emit"
    )


def record(path: str | os.PathLike[str], configuration: Mapping[str, Any], found: Sections) -> None:
    """Other configurations and other sections stay as they are."""
    maps = _read(path) if Path(path).exists() else []
    if not any(_is_of(entry, configuration) for entry in maps):
        maps.append(dict(configuration))
    maps = [entry | found if _is_of(entry, configuration) else entry for entry in maps]
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, "maps": maps}, indent=2) + "\n")


def differences(before: Sections, now: Sections) -> Iterator[str]:
    for section, found in now.items():
        for name in before[section] | found:
            if (old := before[section].get(name, "no cell")) != (new := found.get(name, "no cell")):
                yield f"{section}, {name}:\n  was: {old}\n  now: {new}"
