"""Writes an export's files. A manifest in the folder tells a later export which files are ours."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

MANIFEST = ".tilelang-export"
_FORMAT_VERSION = 1


def write_export(folder: Path, files: Mapping[Path, bytes]) -> None:
    """Replaces the earlier export in `folder`, if there is one. No other file is changed or removed."""
    folder = folder.resolve()
    earlier = _read_manifest(folder)
    for name, contents in files.items():
        _check_free(folder, name, contents, earlier)
    folder.mkdir(parents=True, exist_ok=True)

    # All is written aside first, so that a full disk leaves the earlier export whole.
    with tempfile.TemporaryDirectory(prefix=f"{MANIFEST}-", dir=folder) as temporary:
        staged = {name: Path(temporary, str(number)) for number, name in enumerate(files)}
        for name, path in staged.items():
            path.write_bytes(files[name])
        during, after = Path(temporary, "during"), Path(temporary, "after")
        _write_manifest(during, {*earlier, *files})
        _write_manifest(after, files)

        os.replace(during, folder / MANIFEST)
        for name in earlier.difference(files):
            _remove(folder, name)
        for name, path in staged.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(path, folder / name)
        os.replace(after, folder / MANIFEST)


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
    if not (folder / name).is_file():
        return
    (folder / name).unlink()
    for parent in list(name.parents)[:-1]:
        if any((folder / parent).iterdir()):
            return
        (folder / parent).rmdir()
