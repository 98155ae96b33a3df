"""From what a user passes as `target` to a backend and its description of the machine."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from typing import Any

import tvm

from ..errors import CompileError
from ..ir.nodes import Module, plain
from . import data_layout, files
from .backend import Backend
from .description import DEVICE, DEVICES, OPTIONS, USER, own_entries
from .entries import Entries, overlay, refusal
from .options import nearest
from .scopes import check_layout, common_entries

_ENTRY_POINT_GROUP = "tilelang.backends"
DEFAULT_VARIABLE = "TILELANG_DEFAULT_TARGET"
_CPU = "cpu"
_built_in_backends: list[Backend] = []
_for_cuda: list[Any] = []  # the target that `tilelang run` has put in CUDA's place


@dataclass(frozen=True)
class Target:
    """Two spellings of one machine give equal targets, with equal hashes."""

    backend: Backend = field(compare=False, repr=False)
    description: Mapping[str, Any] = field(compare=False, repr=False)
    key: str

    @property
    def tile(self) -> int:
        """The side of the tiles in which the device stores a tensor. It is 1 where it stores rows."""
        return int(self.description.get("tile", 1))


def resolve_target(target: Any = None) -> Target:
    """`target` is a name, a target file, a dict, a TVM target, None or "auto", or already resolved."""
    if isinstance(target, Target):
        return target
    if target is None or (isinstance(target, str) and target == "auto"):
        return _default_target()
    if _for_cuda and is_cuda(target):
        return resolve_target(_for_cuda[0])
    if isinstance(target, str) and target in find_backend(_CPU).names:
        return _this_machine(target)
    if isinstance(target, str | os.PathLike) and (named := files.match_file(os.fspath(target))):
        path, device = named
        try:
            backend, description = _describe(files.read_file(path), device, is_from_file=True)
        except CompileError as error:
            raise CompileError(f"{path}: {error}") from None
    else:
        backend, description = _describe(_entries(target))
    return _target(backend, description)


def is_cuda(target: Any) -> bool:
    """In any of its spellings, such as "cuda -arch=sm_80" or {"kind": "cuda"}."""
    if isinstance(target, str) and not target.startswith("{"):
        return target.split()[:1] == ["cuda"] or (target.startswith("nvidia/") and not files.match_file(target))
    return isinstance(target, str | Mapping | tvm.target.Target) and _entries(target).get("kind") == "cuda"


def stand_in_for_cuda(target: Any) -> None:
    _for_cuda[:] = [target]


def has_stand_in_for_cuda() -> bool:
    return bool(_for_cuda)


@cache  # describing the processor takes longer than a small kernel's call
def _this_machine(name: str) -> Target:
    return _target(*_describe({"kind": name}))


def target_of(mod: Module) -> Target:
    """The target that a module is being compiled for."""
    description = {key: value for key, value in own_entries(mod).items() if key != OPTIONS}
    return _target(find_backend(description["kind"]), description)


def _target(backend: Backend, description: Entries) -> Target:
    return Target(backend, description, json.dumps([backend.kind, plain(description)], sort_keys=True))


def find_backend(name: str) -> Backend:
    for backend in installed_backends(preferred=name):
        if name == backend.kind or name in backend.names:
            return backend
    names = [known for backend in installed_backends() for known in backend.names]
    hint = f"the targets are {', '.join(names)}, and files that end in .toml or .json"
    if is_cuda(name):
        hint += ". `tilelang run FILE` runs a program that was written for CUDA, unedited"
    raise CompileError(f"cannot compile for the target {name!r}", hint=hint)


def _describe(entries: Entries, device: str | None = None, is_from_file: bool = False) -> tuple[Backend, Entries]:
    """One device; or one of a system, whose description then also holds that of every device."""
    if DEVICES not in entries:
        if device is not None:
            raise CompileError(f"there is no device {device!r}, as this describes one device and not a system")
        return _describe_device(entries, is_from_file)
    system = common_entries(entries)
    devices, chosen = system.pop(DEVICES), system.pop(DEVICE, None)
    if not isinstance(devices, Mapping) or not devices:
        raise refusal((DEVICES,), f"must map names to devices, not {devices!r}")
    if stray := [key for key in system if key not in (USER, data_layout.KEY)]:
        raise refusal(stray[:1], f"a system has only {DEVICES}, {DEVICE}, {data_layout.KEY} and {USER}")
    described = {}
    for name, spec in devices.items():
        try:
            own = common_entries(spec)
            data_layout.check_agreement(system.get(data_layout.KEY, {}), own.get(data_layout.KEY, {}), "its system")
            described[name] = _describe_device(overlay(system, own), is_from_file)
        except CompileError as error:
            raise refusal((DEVICES, name), str(error)) from None
    chosen = next(name for name in (device, chosen, *devices) if name is not None)
    name = next((name for name in devices if name.casefold() == str(chosen).casefold()), None)
    if name is None:
        raise refusal((DEVICE,), f"the system has no device {chosen!r}", nearest(chosen, devices, DEVICES))
    backend, description = described[name]
    return backend, {**description, DEVICE: name, DEVICES: {name: each for name, (_, each) in described.items()}}


def _describe_device(entries: Entries, is_from_file: bool) -> tuple[Backend, Entries]:
    parameters = dict(entries)
    name = parameters.pop("kind", None)
    if not isinstance(name, str):
        raise refusal(("kind",), f'must name a target, such as "wormhole", and is {name or "missing"}')
    if is_from_file:
        name = name.lower()
        try:
            backend = find_backend(name)
        except CompileError as error:
            raise refusal(("kind",), str(error)) from None
        parameters = files.respell(parameters, _built_in_descriptions(backend))
    else:
        backend = find_backend(name)
    common = common_entries({key: parameters.pop(key) for key in (data_layout.KEY, USER) if key in parameters})
    description = {"kind": backend.kind, **backend.describe({**backend.names.get(name, {}), **parameters})}
    check_layout(description, common, backend.latitude, "the device")
    return backend, overlay(description, common) if common else description


def _built_in_descriptions(backend: Backend) -> list[Entries]:
    descriptions = []
    for parameters in backend.names.values():
        with suppress(CompileError):  # a backend may insist on a file
            descriptions.append(backend.describe(parameters))
    return descriptions


def _default_target() -> Target:
    setting = os.environ.get(DEFAULT_VARIABLE, "").strip()
    if setting in ("", "auto"):
        attached = next((backend for backend in installed_backends() if backend.has_device()), None)
        return resolve_target(attached.kind if attached else _CPU)
    try:
        return resolve_target(setting)
    except CompileError as error:
        raise CompileError(f"{DEFAULT_VARIABLE}={setting}: {error}") from None


def _entries(target: Any) -> Entries:
    if isinstance(target, tvm.target.Target):
        # TVM adds these to every target. They say nothing about the machine.
        settings = plain(target.export()).items()
        target = {key: value for key, value in settings if key not in ("tag", "keys") and "." not in key}
    elif isinstance(target, str) and target.startswith("{"):
        try:
            target = files.parse_json(target)
        except ValueError as error:
            raise CompileError(f"cannot read the target {target!r} as JSON: {error}") from None
    if isinstance(target, str):
        return {"kind": target}
    if not isinstance(target, Mapping) or not (isinstance(target.get("kind"), str) or DEVICES in target):
        raise CompileError(f'a target is a name, a target file, a dict with a "kind" or a TVM target, not {target!r}')
    return target


def register_built_in(*backends: Backend) -> None:
    """For the core's own backends, which stand on this package and need no entry point."""
    _built_in_backends.extend(backends)


@cache
def _entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=_ENTRY_POINT_GROUP), key=lambda entry: entry.name)


def installed_backends(preferred: str | None = None) -> Iterator[Backend]:
    """Every backend, each imported only when it is reached. A broken one spoils no other."""
    yield from _built_in_backends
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
