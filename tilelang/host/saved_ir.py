"""A module in a file.

The first line is a header, the last holds the module exactly, and between them is its listing, for people. TVM's
own text does not read back exactly, and its JSON reader trusts its input, so a checksum guards the whole.
"""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import tvm
from tvm import tirx

from ..errors import CompileError
from ..files import write_sealed
from ..ir import nodes
from ..ir.nodes import Module
from ..targets.backend import Backend
from ..targets.description import OPTIONS, attach, own_entries, query
from ..targets.entries import overlay
from ..targets.files import parse_json
from ..targets.resolve import find_backend
from . import switches

_FORMAT_VERSION = 2
_HEADER = "# tilelang IR "
_DATA = "# module "


class SavedIR(NamedTuple):
    mod: Module
    passes_run: tuple[str, ...]


def listing(mod: Module, locations: bool = False) -> str:
    """The module as text. With `locations`, or TILELANG_DEBUG_LOCATIONS, each statement names its source line."""
    notes = {}
    if locations or switches.debug_locations():
        for stmt in nodes.find([func.body for func in mod.functions.values()], tirx.Stmt):
            if stmt.span is not None and not isinstance(stmt, tirx.SeqStmt):
                notes[stmt] = f"{Path(str(stmt.span.source_name.name)).name}:{stmt.span.line}"
    return str(mod.script(obj_to_annotate=notes or None))


def dumps(mod: Module, passes_run: Sequence[str] = (), text: str = "") -> str:
    """`text` is the listing, which a file that no one reads can do without."""
    header = {"format_version": _FORMAT_VERSION, "target": str(query(mod, "kind")), "passes_run": list(passes_run)}
    data = base64.b64encode(zlib.compress(tvm.ir.save_json(mod).encode())).decode()
    lines = [_HEADER + json.dumps(header), *text.splitlines(), _DATA + data]
    return "\n".join(lines) + f" {_checksum(lines)}\n"


def _checksum(lines: Sequence[str]) -> str:
    return hashlib.sha256("\n".join(line.rstrip() for line in lines).encode(errors="replace")).hexdigest()


def _lines(text: str) -> list[str]:
    return text.removeprefix("\ufeff").strip().splitlines()


def _has_its_checksum(lines: Sequence[str]) -> bool:
    last, _, checksum = "".join(lines[-1:]).rpartition(" ")
    return checksum == _checksum([*lines[:-1], last])


def loads(text: str) -> Module:
    return _parse(text).mod


def _parse(text: str) -> SavedIR:
    lines = _lines(text)
    if not lines or not lines[0].startswith(_HEADER):
        raise CompileError("this is not saved IR", hint="`tilelang opt FILE.py:NAME -o FILE.tlir` writes some")
    damaged = CompileError("this saved IR is damaged, or was edited", hint="save it again from the kernel's source")
    try:
        header = parse_json(lines[0].removeprefix(_HEADER))
        is_newer = header["format_version"] > _FORMAT_VERSION
    except (KeyError, TypeError, ValueError):
        raise damaged from None
    if is_newer:
        message = (
            f"this saved IR has format version {header['format_version']}, and this release reads {_FORMAT_VERSION}"
        )
        raise CompileError(message, hint="upgrade tilelang")
    if not _has_its_checksum(lines):
        raise damaged
    try:
        backend = find_backend(header["target"])  # which registers its ops
        mod = tvm.ir.load_json(zlib.decompress(base64.b64decode(lines[-1].removeprefix(_DATA).split()[0])).decode())
        mod, passes_run = _completed(mod, backend), list(map(str, header["passes_run"]))
        if header["format_version"] == 1:
            mod, passes_run = backend.upgrade_ir(mod, passes_run)
        return SavedIR(mod, tuple(passes_run))
    except (KeyError, RuntimeError, TypeError, ValueError, zlib.error) as error:
        raise CompileError(f"cannot read this saved IR: {error}") from None


def _completed(mod: Module, backend: Backend) -> Module:
    """An earlier release saved only the facts and options that it knew. The others get their defaults."""
    own = own_entries(mod)
    options = {option.name: option.default for option in backend.options} | own.pop(OPTIONS)
    choice = {key: own[key] for parameters in backend.names.values() for key in parameters if key in own}
    with suppress(CompileError):  # a backend may have no defaults
        own = overlay(backend.describe(choice), own)
    return attach(mod, own, options)


def save(path: Path, mod: Module, passes_run: Sequence[str], locations: bool = False) -> None:
    """Replaces only saved IR that is as we wrote it. A failed write leaves an earlier file whole."""
    try:
        write_sealed(path, dumps(mod, passes_run, listing(mod, locations)).encode(errors="replace"), _is_intact)
    except OSError as error:
        raise CompileError(f"cannot save IR as {path}: {error.strerror}" if error.strerror else str(error)) from None


def _is_intact(contents: bytes) -> bool:
    return _has_its_checksum(_lines(contents.decode(errors="replace")))


def load(path: Path) -> SavedIR:
    try:
        return _parse(path.read_text(encoding="utf-8", errors="replace"))
    except CompileError as error:
        raise CompileError(f"{path}: {error}") from None
