"""Nothing that we write destroys a file that is not ours, or an edit."""

import json
import os
import shutil
from pathlib import Path

import pytest

import tilelang
from tilelang.cli.main import main
from tilelang.files import MANIFEST, write_file
from tilelang.host.cache import store
from tilelang.workloads.results import Sweep

from . import kernels
from .kernels import int8_matmul, matmul

FIRST_RELEASE = Path(__file__).with_name("first_release")  # its export of `int8_matmul()` for TinyTPU
MINE = b"mine\n"


def tree(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tpu(size):
    return tilelang.compile(int8_matmul(size), target="tinytpu")


def command(*words):
    if main([*map(str, words)]):
        raise FileExistsError


def opt(size, *words):
    command("opt", f"{kernels.__file__}:int8_matmul({size})", "-t", "tinytpu", *words)


def sweep(size):
    return Sweep({}, {}, ["T"], [], [("model", {"T": size}, {"layers": [{"cycles": size, "launches": 1}]})])


WRITERS = {
    "sweep.csv": lambda path, size: sweep(size).save(path.parent),
    "plot.svg": lambda path, size: sweep(size).plot(path),
    "compute.cpp": lambda path, size: tilelang.compile(matmul(4 * size), target="wormhole").export(path.parent),
    "program.json": lambda path, size: tpu(size).export(path.parent),
    "trace.json": lambda path, size: tpu(size).report().save(path.parent),
    "report.json": lambda path, size: tpu(size).report().save(path.parent),
    "kernel.zip": lambda path, size: tpu(size).export_library(path),
    "kernel.txt": lambda path, size: tpu(size).export_sources(path),
    "kernel.tlir": lambda path, size: opt(size, "-o", path),
    "code.txt": lambda path, size: opt(size, "--emit", "code", "-o", path),
    "options.md": lambda path, size: command("options", "tinytpu" if size == 8 else "wormhole", "--page", path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_only_our_own_unedited_files_are_replaced(tmp_path, name):
    path, write = tmp_path / name, WRITERS[name]
    path.write_bytes(MINE)
    with pytest.raises(FileExistsError):
        write(path, 8)
    assert tree(tmp_path) == {name: MINE}

    path.unlink()
    write(path, 8)
    first = path.read_bytes()
    write(path, 16)
    assert path.read_bytes() != first

    times = path.stat()
    path.write_bytes(path.read_bytes()[::-1])  # neither its size nor its time shows this edit
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    before = tree(tmp_path)
    with pytest.raises(FileExistsError):
        write(path, 8)
    assert tree(tmp_path) == before


def test_an_edited_file_outlives_the_export_that_it_belonged_to(tmp_path):
    tpu(8).export(tmp_path)
    (tmp_path / "launch_000" / "imem.hex").write_bytes(MINE)
    tilelang.compile(matmul(), target="wormhole").export(tmp_path)
    assert tree(tmp_path / "launch_000") == {"imem.hex": MINE}


def test_exports_reports_and_sources_share_a_folder(tmp_path):
    for size in (8, 16):
        tpu(size).report().save(tmp_path)
        tpu(size).export_sources(tmp_path / "kernel.txt")
        tpu(size).export(tmp_path)
    assert {"report.html", "kernel.txt", "program.json"} < set(tree(tmp_path))
    assert not list(tmp_path.glob(".tilelang-replaced-*"))


@pytest.fixture
def old_export(tmp_path):
    shutil.copytree(FIRST_RELEASE, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.rglob("*"):
        os.utime(path, (1e9, 1e9))
    return tmp_path


def test_an_export_of_the_first_release_is_replaced_and_kept(old_export, tmp_path_factory):
    (old_export / "program.json").write_bytes(MINE)
    os.utime(old_export / "program.json", (1e9, 1e9))  # an edit that nothing shows
    kernel, fresh = tilelang.compile(matmul(), target="wormhole"), tmp_path_factory.mktemp("fresh")
    kernel.export(old_export)
    kernel.export(fresh)
    [copies] = old_export.glob(".tilelang-replaced-*")
    assert tree(copies)["program.json"] == MINE
    assert tree(copies / "launch_000") == tree(FIRST_RELEASE / "launch_000")
    shutil.rmtree(copies)
    assert tree(old_export) == tree(fresh)


def test_an_edit_to_an_export_of_the_first_release_stays(old_export):
    (old_export / "program.json").write_bytes(MINE)
    before = tree(old_export)
    with pytest.raises(FileExistsError, match=r"program\.json: it was edited"):
        tpu(16).export(old_export)
    assert tree(old_export) == before


@pytest.mark.parametrize("name", ["report.json", "kernel.zip", "kernel.txt", "code.txt", "sweep.csv"])
def test_our_file_from_before_manifests_is_replaced_and_kept(tmp_path, name):
    WRITERS[name](tmp_path / name, 8)
    (tmp_path / MANIFEST).unlink()
    before = tree(tmp_path)
    WRITERS[name](tmp_path / name, 16)
    [copies] = tmp_path.glob(".tilelang-replaced-*")
    assert tree(copies)[name] == before[name] != (tmp_path / name).read_bytes()


def test_a_manifest_of_a_later_release_is_refused(tmp_path):
    (tmp_path / MANIFEST).write_text(json.dumps({"format_version": 3, "files": {}}))
    with pytest.raises(ValueError, match="upgrade"):
        write_file(tmp_path / "a", b"1")


def test_an_empty_file_a_link_and_a_device_can_be_written(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "link").symlink_to(tmp_path / "empty")
    write_file(tmp_path / "link", b"1")
    write_file(os.devnull, b"1")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "empty").read_bytes() == b"1"


@pytest.mark.parametrize("keyword", ["debug_root_path", "pass_configs"])
def test_an_edited_dump_survives(tmp_path, keyword):
    dumps = {"tl.enable_dump_ir": True, "tl.dump_ir_dir": tmp_path} if keyword == "pass_configs" else tmp_path
    for _ in range(2):
        tilelang.jit(matmul, target="reference", **{keyword: dumps})()
    path = min(tmp_path.rglob("*.py"))
    path.write_bytes(MINE)
    with pytest.raises(FileExistsError, match="edited"):
        tilelang.jit(matmul, target="reference", **{keyword: dumps})()
    assert path.read_bytes() == MINE


def test_the_cache_removes_only_its_entries(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "_MOST_BYTES", 0)
    theirs = ["kernels-v1/my.kernel", "kernels-v1/essay.unfinished", f"kernels-vendor/{'a' * 64}.kernel", "a.kernel"]
    for name in [*theirs, f"kernels-v1/{'a' * 64}.kernel"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(MINE)
        os.utime(tmp_path / name, (0, 0))
    store.write("b" * 64, b"entry")
    assert set(tree(tmp_path)) == {*theirs, f"kernels-v1/{'b' * 64}.kernel"}
    tilelang.clear_cache()
    assert set(tree(tmp_path)) == set(theirs)
