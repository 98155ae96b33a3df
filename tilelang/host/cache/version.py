"""The compiler's version, as a digest of its code. A release number would miss the edits to a checkout."""

import hashlib
import os
import sys
import time
from collections.abc import Iterator
from functools import cache, partial

from ... import _started
from ...targets.backend import Backend

_CORE = __name__.partition(".")[0]
_PINNED = ("tvm", "tvm_ffi")
_CLOCK_SLACK = 0.05  # seconds by which a file's time may lag the clock


def compiler_version(backend: Backend) -> str | None:
    """None if the code that this process runs cannot be told from the files."""
    packages = _packages(backend)
    digests = [_digest(package) for package in packages]
    if None in digests:
        return None
    return repr([digests, [getattr(sys.modules[name], "__version__", None) for name in (*packages, *_PINNED)]])


def is_unedited(backend: Backend) -> bool:
    """Some modules and headers are read only when a kernel needs them, so this is asked again before a store."""
    try:
        return not any(_is_edited(path) for package in _packages(backend) for _, path in _files(package))
    except OSError:
        return False


def _packages(backend: Backend) -> list[str]:
    functions = (each.func if isinstance(each, partial) else each for each in (backend.describe, backend.load))
    modules = (getattr(function, "__module__", _CORE) for function in functions)
    return sorted({_CORE, *(module.partition(".")[0] for module in modules)})


@cache
def _digest(package: str) -> str | None:
    digest = hashlib.sha256()
    try:
        files = sorted(_files(package))
        for name, path in files:
            with open(path, "rb", buffering=0) as file:
                contents = file.read()
            if _is_edited(path):
                return None
            digest.update(os.fsencode(f"{name} {len(contents)}\n") + contents)
    except OSError:
        return None
    return digest.hexdigest() if files else None


def _is_edited(path: str) -> bool:
    """Whether the file changed while this process ran, so that the process may hold its earlier code."""
    status = os.stat(path)
    times = status.st_mtime, status.st_ctime
    return any(_started.TIME - _CLOCK_SLACK < changed <= time.time() + _CLOCK_SLACK for changed in times)


def _files(package: str) -> Iterator[tuple[str, str]]:
    """Each file's name within the package, and its path."""
    module = sys.modules.get(package)
    if folders := getattr(module, "__path__", None):
        for folder in folders:
            yield from _files_under(folder, package)
    elif path := getattr(module, "__file__", None):
        yield package, path


def _files_under(folder: str, name: str) -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "#", "__pycache__")) or entry.name.endswith("~"):
                continue
            if entry.is_dir():
                yield from _files_under(entry.path, f"{name}/{entry.name}")
            else:
                yield f"{name}/{entry.name}", entry.path
