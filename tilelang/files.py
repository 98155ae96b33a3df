"""Writes files, and never destroys one that we did not write or that the user has edited since.

A manifest in the folder has the SHA-256 of each file that we wrote there. A file is replaced only if it still has
that digest; otherwise a `FileExistsError` is raised before anything is written.
"""

import hashlib
import json
import logging
import os
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

MANIFEST = ".tilelang-files"
UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.unfinished")  # the name of what a killed `write_whole` leaves
_FORMAT_VERSION = 2
_MOST_INTERRUPTS = 5
_COPYING_TIME = 0.1  # seconds by which a copy of a folder may spread its files' times


def write_file(
    path: str | os.PathLike[str], contents: bytes, looks_ours: Callable[[bytes], bool] | None = None
) -> None:
    """Writes one file. `looks_ours` recognises one that a release without manifests wrote."""
    if _is_stream(Path(path)):
        Path(path).write_bytes(contents)
        return
    path = Path(path).resolve()
    name, is_ours = Path(path.name), looks_ours is not None and path.exists() and looks_ours(path.read_bytes())
    write_files(path.parent, {name: contents}, name if is_ours else None)


def write_source(path: str | os.PathLike[str], source: str) -> None:
    """Writes generated code. But for its numbers, the first line is the same for all of a target's kernels."""

    def opening(contents: bytes) -> bytes:
        return re.sub(rb"\d+", b"", contents.partition(b"\n")[0])

    write_file(path, source.encode(), lambda existing: opening(existing) == opening(source.encode()))


def write_sealed(path: Path, contents: bytes, is_intact: Callable[[bytes], bool]) -> None:
    """Writes a file whose format has its own checksum, and so needs no manifest."""
    if _is_stream(path):
        path.write_bytes(contents)
    elif path.exists() and (existing := path.read_bytes()) and not is_intact(existing):
        raise _in_the_way(path, "it was edited, or tilelang did not write it")
    else:
        write_whole(path, contents)


def write_files(
    folder: str | os.PathLike[str], files: Mapping[Path, bytes], last_of_unlisted: Path | None = None
) -> None:
    """Writes all of `files` into `folder`, or none.

    If the caller finds that a release without manifests wrote these files, `last_of_unlisted` names the last written.
    """
    with _alone_in(Path(folder)) as place:
        earlier = _read_manifest(place / MANIFEST)
        if last_of_unlisted is not None and last_of_unlisted not in earlier.digests:
            earlier.add_unproven(place, set(files) - set(earlier.digests), place / last_of_unlisted)
        _write(place / MANIFEST, earlier, files, stale=())


def replace_files(manifest: Path, files: Mapping[Path, bytes]) -> None:
    """Writes `files` beside `manifest`, and removes the other files that it lists, unless they were edited."""
    with _alone_in(manifest.parent) as place:
        earlier = _read_manifest(place / manifest.name)
        _write(place / manifest.name, earlier, files, stale={*earlier.digests, *earlier.unproven} - set(files))


def write_whole(path: Path, contents: bytes) -> None:
    """Replaces `path`, whatever it holds. Neither a reader nor an interruption meets half of the file."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    aside = path.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        aside.write_bytes(contents)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def has_keys(path: Path, *keys: str) -> bool:
    """Whether this is a JSON document with these keys, by which a format of ours is recognised."""
    try:
        return set(keys) <= set(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return False


def _is_stream(path: Path) -> bool:
    """A device or a pipe holds nothing to lose."""
    return path.as_posix().startswith(("/dev/std", "/dev/fd/")) or (path.exists() and not path.is_file())


@dataclass
class _Written:
    """What we wrote in a folder. A file has two digests while it is being replaced."""

    digests: dict[Path, list[str]] = field(default_factory=dict)
    unproven: set[Path] = field(default_factory=set)  # ours, but with no digest to show that they are unedited

    def add_unproven(self, folder: Path, names: Collection[Path], last_written: Path) -> None:
        """A later time shows an edit. An earlier one proves nothing, as copying a folder changes its times."""
        finished = last_written.stat().st_mtime + _COPYING_TIME
        for name in names:
            if _is_inside(folder, name) and (folder / name).is_file():
                if (folder / name).stat().st_mtime > finished:
                    self.digests[name] = []
                else:
                    self.unproven.add(name)

    def is_unedited(self, folder: Path, name: Path) -> bool:
        return (folder / name).is_file() and _digest((folder / name).read_bytes()) in self.digests.get(name, ())


def _write(manifest: Path, earlier: _Written, files: Mapping[Path, bytes], stale: Collection[Path]) -> None:
    folder = manifest.parent
    for name, contents in files.items():
        _check_free(folder, name, contents, earlier)
    removed = [name for name in stale if name in earlier.unproven or earlier.is_unedited(folder, name)]
    new = {name: [_digest(contents)] for name, contents in files.items()}
    others = {name: old for name, old in earlier.digests.items() if name not in stale and (folder / name).exists()}

    # All is written aside first, so that a full disk leaves the earlier files whole.
    with tempfile.TemporaryDirectory(prefix=f"{manifest.name}-", dir=folder) as temporary:
        staged = {name: Path(temporary, str(number)) for number, name in enumerate(files)}
        for name, path in staged.items():
            path.write_bytes(files[name])
        during, after = Path(temporary, "during"), Path(temporary, "after")
        both = {name: [*earlier.digests.get(name, ()), *digests] for name, digests in new.items()}
        _write_manifest(during, earlier.digests | both | _keep_copies(folder, earlier.unproven, files))
        _write_manifest(after, others | new)

        def move_in() -> None:
            _move(during, manifest)
            for name in removed:
                _remove(folder, name)
            for name, path in staged.items():
                _move(path, folder / name)
            _move(after, manifest)

        _see_through(move_in)


def _check_free(folder: Path, name: Path, contents: bytes, earlier: _Written) -> None:
    path = folder / name
    is_blocked = path.is_dir() or any((folder / parent).is_file() for parent in name.parents)
    if is_blocked or not _is_inside(folder, name) or (path.exists() and not path.is_file()):
        raise _in_the_way(path, "something that tilelang did not write is in the way")
    if not path.exists() or name in earlier.unproven or earlier.is_unedited(folder, name):
        return
    if name in earlier.digests and path.read_bytes() != contents:
        raise _in_the_way(path, "it was edited after tilelang wrote it")
    if path.read_bytes() not in (contents, b""):
        raise _in_the_way(path, "tilelang has no record of writing the file that is there")


def _in_the_way(path: Path, reason: str) -> FileExistsError:
    return FileExistsError(f"cannot write {path}: {reason}; move or remove it, or write somewhere else")


def _keep_copies(folder: Path, names: Collection[Path], files: Mapping[Path, bytes]) -> dict[Path, list[str]]:
    """Copies each of these files that is about to change. Their digests then say that they are safe to replace."""
    existing = {name: data for name in names if (data := (folder / name).read_bytes()) != files.get(name)}
    if existing:
        copies = Path(tempfile.mkdtemp(prefix=".tilelang-replaced-", dir=folder))
        for name, data in existing.items():
            write_whole(copies / name, data)
        logging.getLogger("tilelang").warning("the files of an earlier release were replaced; %s has copies", copies)
    return {name: [_digest(data), _digest(files.get(name, data))] for name, data in existing.items()}


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()


def _move(source: Path, target: Path) -> None:
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        os.replace(source, target)


def _remove(folder: Path, name: Path) -> None:
    (folder / name).unlink(missing_ok=True)
    for parent in list(name.parents)[:-1]:
        with suppress(OSError):  # it is gone already, or holds other files
            (folder / parent).rmdir()


def _see_through(step: Callable[[], None], interrupts: int = _MOST_INTERRUPTS) -> None:
    """Finishes a short step that is safe to repeat, and only then yields to Ctrl-C."""
    try:
        step()
    except KeyboardInterrupt:
        if interrupts:
            _see_through(step, interrupts - 1)
        raise


@contextmanager
def _alone_in(folder: Path) -> Iterator[Path]:
    """Makes the folder, and gives its real path. Writers take turns; locking the folder itself leaves no file."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if sys.platform == "win32":
        yield folder
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield folder
    finally:
        os.close(descriptor)


def _is_inside(folder: Path, name: Path) -> bool:
    """Whether `name` is in the folder itself, with no `..` or link on the way."""
    return bool(name.parts) and not name.is_absolute() and (folder / name).resolve() == folder / name


def _read_manifest(path: Path) -> _Written:
    written, folder = _Written(), path.parent
    if not path.exists():
        return written
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        version, files = manifest["format_version"], manifest["files"]
        if version == 1:  # which has only names
            written.add_unproven(folder, [Path(name) for name in files], path)
        elif version <= _FORMAT_VERSION:
            written.digests = {Path(name): [*files[name]] for name in files if _is_inside(folder, Path(name))}
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is damaged; remove it and the files that it lists, or use another folder") from None
    if version > _FORMAT_VERSION:
        raise ValueError(f"{path} has format version {version}, which is newer than this release; upgrade tilelang")
    return written


def _write_manifest(path: Path, digests: Mapping[Path, list[str]]) -> None:
    files = {name.as_posix(): digests[name] for name in sorted(digests)}
    path.write_text(json.dumps({"format_version": _FORMAT_VERSION, "files": files}, indent=2) + "\n", encoding="utf-8")
