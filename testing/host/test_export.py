import errno
import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tilelang.host.export import MANIFEST, write_export


def export(folder, **files):
    write_export(folder, {Path(*name.split("_")): text.encode() for name, text in files.items()})


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.name != MANIFEST)
    return {path.relative_to(folder).as_posix(): path.is_file() and path.read_text() for path in paths}


def test_stale_files_go_and_the_users_stay(tmp_path):
    folder = tmp_path / "new" / "out"
    export(folder, top="1", a_image="1", b_image="1")
    (folder / "notes").write_text("mine")
    (folder / "b" / "wave").write_text("mine")
    export(folder, top="2")
    assert contents(folder) == {"top": "2", "notes": "mine", "b": False, "b/wave": "mine"}


@pytest.mark.parametrize("name", ["run", "run_inner"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (tmp_path / "run").write_text("mine")
    with pytest.raises(FileExistsError, match="run"):
        export(tmp_path, first="1", **{name: "1"})
    assert contents(tmp_path) == {"run": "mine"}


def test_a_full_disk_leaves_the_earlier_export(tmp_path, monkeypatch):
    export(tmp_path, a="1", b="1")
    write_bytes = Path.write_bytes

    def until_full(path, data):
        if data == b"too much":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(OSError, match="No space"):
        export(tmp_path, a="2", c="too much")
    assert contents(tmp_path) == {"a": "1", "b": "1"}


def test_nothing_outside_the_folder_is_removed(tmp_path):
    folder = tmp_path / "out"
    export(folder, a_image="1")
    (folder / "a").rename(tmp_path / "kept")
    (folder / "a").symlink_to(tmp_path / "kept")
    export(folder, top="2")
    assert contents(tmp_path / "kept") == {"image": "1"}


def test_a_damaged_manifest_is_reported(tmp_path):
    (tmp_path / MANIFEST).write_text("[")
    with pytest.raises(ValueError, match="is damaged"):
        export(tmp_path, top="1")


@pytest.mark.parametrize(
    ("owner", "function", "calls", "is_new"),
    [(Path, "write_bytes", 1, False), *((os, "replace", calls, True) for calls in range(4))],
)
def test_ctrl_c_leaves_one_whole_export(tmp_path, monkeypatch, owner, function, calls, is_new):
    export(tmp_path, a="1", old_b="1")
    original, count = getattr(owner, function), itertools.count()

    def interrupted(*args):
        if next(count) == calls:
            signal.raise_signal(signal.SIGINT)
        return original(*args)

    monkeypatch.setattr(owner, function, interrupted)
    with pytest.raises(KeyboardInterrupt):
        export(tmp_path, a="2", c="2")
    assert contents(tmp_path) == ({"a": "2", "c": "2"} if is_new else {"a": "1", "old": False, "old/b": "1"})


def test_exports_to_one_folder_take_turns(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: export(tmp_path, a=str(n), b=str(n), **{f"own{n}": str(n)}), range(24)))
    last = contents(tmp_path)["a"]
    assert contents(tmp_path) == {"a": last, "b": last, f"own{last}": last}
