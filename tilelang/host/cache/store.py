"""The cache's folder, with one file for each entry. A file appears whole or not at all, so no process takes a lock."""

import os
import re
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from ...files import UNFINISHED, write_whole
from ..switches import cache_disabled, cache_folder
from .entry import FORMAT_VERSION

_SUFFIX = ".kernel"
_ENTRY = re.compile(r"kernels-v\d+/[0-9a-f]{64}\.kernel")
_MOST_BYTES = 1 << 30
_ABANDONED_AFTER = 3600  # seconds

_is_enabled = True


def enable_cache() -> None:
    """Undoes `disable_cache`. `TILELANG_DISABLE_CACHE=1` still wins."""
    global _is_enabled
    _is_enabled = True


def disable_cache() -> None:
    """Stops this process from reading and writing the disk cache."""
    global _is_enabled
    _is_enabled = False


def is_cache_enabled() -> bool:
    return _is_enabled and not cache_disabled()


def clear_cache() -> None:
    """Removes every cached kernel from the disk, and no other file."""
    for path in _folder().parent.glob(f"kernels-v*/*{_SUFFIX}"):
        if _is_entry(path):
            path.unlink(missing_ok=True)


def read(key: str) -> bytes | None:
    path = _folder() / f"{key}{_SUFFIX}"
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):  # the folder may be read-only
        os.utime(path)
    return data


def write(key: str, data: bytes) -> None:
    folder = _folder()
    _trim_once(folder)
    try:
        write_whole(folder / f"{key}{_SUFFIX}", data)
    except OSError as error:
        advice = "set TILELANG_CACHE_DIR to another folder, or TILELANG_DISABLE_CACHE=1"
        warnings.warn(f"cannot write to the cache in {folder}: {error.strerror}; {advice}", stacklevel=1)


def _folder() -> Path:
    root = cache_folder() or platformdirs.user_cache_path("tilelang-dataflow")
    return root / f"kernels-v{FORMAT_VERSION}"


def _is_entry(path: Path) -> bool:
    """The folder is the user's choice, and may hold their files too."""
    return bool(_ENTRY.fullmatch(f"{path.parent.name}/{path.name}")) and path.is_file()


@cache
def _trim_once(folder: Path) -> None:
    """Removes the least recently used entries that are over the limit, and what killed processes left."""
    files = []
    with suppress(OSError):
        for path in folder.iterdir():
            with suppress(OSError):  # another process may be trimming too
                status = path.stat()
                if _is_entry(path):
                    files.append((status.st_mtime, status.st_size, path))
                elif UNFINISHED.fullmatch(path.name) and status.st_mtime < time.time() - _ABANDONED_AFTER:
                    path.unlink()
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > _MOST_BYTES:
            with suppress(OSError):
                path.unlink()
