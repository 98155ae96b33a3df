"""From what a user passes as `target` to a backend and its description of the machine."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

import tvm

from ..backend import Backend
from ..codegen.cpu import backend as cpu
from ..errors import CompileError
from ..ir.nodes import plain
from . import reference

_ENTRY_POINT_GROUP = "tilelang.backends"
_DEFAULT_VARIABLE = "TILELANG_DEFAULT_TARGET"
_BUILT_IN = (reference.BACKEND, cpu.BACKEND)


@dataclass(frozen=True)
class Target:
    """Two spellings of one machine give equal targets, with equal hashes."""

    backend: Backend = field(compare=False, repr=False)
    description: Mapping[str, Any] = field(compare=False, repr=False)
    key: str


def resolve_target(target: Any = None) -> Target:
    """`target` is a name, a dict with a "kind", a TVM target, None or "auto", or already resolved."""
    if isinstance(target, Target):
        return target
    if target is None or (isinstance(target, str) and target == "auto"):
        return _default_target()
    name, parameters = _name_and_parameters(target)
    for backend in installed_backends(preferred=name):
        if name == backend.kind or name in backend.names:
            return _describe(backend, {**backend.names.get(name, {}), **parameters})
    names = [known for backend in installed_backends() for known in backend.names]
    raise CompileError(f"cannot compile for the target {name!r}", hint=f"the targets are {', '.join(names)}")


def _describe(backend: Backend, parameters: Mapping[str, Any]) -> Target:
    description = backend.describe(parameters)
    return Target(backend, description, json.dumps([backend.kind, plain(description)], sort_keys=True))


def _default_target() -> Target:
    setting = os.environ.get(_DEFAULT_VARIABLE, "").strip()
    if setting in ("", "auto"):
        attached = next((backend for backend in installed_backends() if backend.has_device()), None)
        return resolve_target(attached.kind if attached else "cpu")
    try:
        return resolve_target(setting)
    except CompileError as error:
        raise CompileError(f"{_DEFAULT_VARIABLE}={setting}: {error}") from None


def _name_and_parameters(target: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(target, tvm.target.Target):
        # TVM adds these to every target. They say nothing about the machine.
        settings = plain(target.export()).items()
        target = {key: value for key, value in settings if key not in ("tag", "keys") and "." not in key}
    elif isinstance(target, str) and target.startswith("{"):
        try:
            target = json.loads(target)
        except ValueError as error:
            raise CompileError(f"cannot read the target {target!r} as JSON: {error}") from None
    if isinstance(target, str):
        return target, {}
    if not isinstance(target, Mapping) or not isinstance(target.get("kind"), str):
        raise CompileError(f'a target is a name, a dict with a "kind" or a TVM target, not {target!r}')
    return target["kind"], {key: value for key, value in target.items() if key != "kind"}


@cache
def _entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=_ENTRY_POINT_GROUP), key=lambda entry: entry.name)


def installed_backends(preferred: str | None = None) -> Iterator[Backend]:
    """Every backend, each imported only when it is reached. A broken one spoils no other."""
    yield from _BUILT_IN
    for entry in sorted(_entry_points(), key=lambda entry: entry.name != preferred):
        try:
            backend = entry.load()
        except Exception as error:
            message = f"the backend {entry.name!r} is installed, but cannot be loaded: {error}"
            if entry.name == preferred:
                raise CompileError(message) from error
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        else:
            yield backend
