"""Writes an export's files. A manifest in the folder tells a later export which files are ours."""

import io
import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

MANIFEST = ".tilelang-export"
_FORMAT_VERSION = 1
_MOST_INTERRUPTS = 5


def write_export(folder: Path, files: Mapping[Path, bytes]) -> None:
    """Replaces the earlier export in `folder`, if there is one. No other file is changed or removed."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with _alone_in(folder):
        _replace_export(folder, files)


def archive(files: Mapping[Path, bytes]) -> bytes:
    """An export's files as a ZIP archive."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, contents in files.items():
            zipped.writestr(name.as_posix(), contents)
    return data.getvalue()


def _replace_export(folder: Path, files: Mapping[Path, bytes]) -> None:
    earlier = _read_manifest(folder)
    for name, contents in files.items():
        _check_free(folder, name, contents, earlier)

    # All is written aside first, so that a full disk leaves the earlier export whole.
    with tempfile.TemporaryDirectory(prefix=f"{MANIFEST}-", dir=folder) as temporary:
        staged = {name: Path(temporary, str(number)) for number, name in enumerate(files)}
        for name, path in staged.items():
            path.write_bytes(files[name])
        during, after = Path(temporary, "during"), Path(temporary, "after")
        _write_manifest(during, {*earlier, *files})
        _write_manifest(after, files)

        def move_in() -> None:
            _move(during, folder / MANIFEST)
            for name in earlier.difference(files):
                _remove(folder, name)
            for name, path in staged.items():
                _move(path, folder / name)
            _move(after, folder / MANIFEST)

        _see_through(move_in)


def _move(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, target)


def _see_through(step: Callable[[], None], interrupts: int = _MOST_INTERRUPTS) -> None:
    """Finishes a short step that is safe to repeat, and only then yields to Ctrl-C."""
    try:
        step()
    except KeyboardInterrupt:
        if interrupts:
            _see_through(step, interrupts - 1)
        raise


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Exports to one folder take turns. Locking the folder itself leaves no file behind."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _is_inside(folder: Path, name: Path) -> bool:
    """Whether `name` is in the folder itself, with no `..` or link on the way."""
    return bool(name.parts) and not name.is_absolute() and (folder / name).resolve() == folder / name


def _check_free(folder: Path, name: Path, contents: bytes, earlier: set[Path]) -> None:
    path = folder / name
    replaceable = not path.exists() or (path.is_file() and (name in earlier or path.read_bytes() == contents))
    blocked = any((folder / parent).is_file() for parent in name.parents)
    if blocked or not replaceable or not _is_inside(folder, name):
        raise FileExistsError(f"cannot export {path}: something that no export wrote is in the way")


def _read_manifest(folder: Path) -> set[Path]:
    path = folder / MANIFEST
    if not path.exists():
        return set()
    try:
        names = {Path(name) for name in json.loads(path.read_text(encoding="utf-8"))["files"]}
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is damaged; remove the earlier export, or use another folder") from None
    return {name for name in names if _is_inside(folder, name)}


def _write_manifest(path: Path, names: Iterable[Path]) -> None:
    listing = {"format_version": _FORMAT_VERSION, "files": sorted(name.as_posix() for name in names)}
    path.write_text(json.dumps(listing, indent=2) + "\n", encoding="utf-8")


def _remove(folder: Path, name: Path) -> None:
    if (folder / name).is_file():
        (folder / name).unlink()
    for parent in list(name.parents)[:-1]:
        with suppress(OSError):  # it is gone already, or holds other files
            (folder / parent).rmdir()
