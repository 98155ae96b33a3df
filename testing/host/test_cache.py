import os
import runpy
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilelang
from tilelang import _started
from tilelang.host import job
from tilelang.host.cache import store, version
from tilelang.ir import nodes

from .kernels import int8_matmul, matmul, scale

ROOT = Path(__file__).parents[2]
X = np.ones((4, 6), "float32")
CHECKED = """
import tilelang.language as T

@T.prim_func
def main(n: T.int32):
    with T.Kernel(1):
        assert n > 0
"""


class Cache:
    def __init__(self, folder):
        self.folder, self.compiles = folder, 0

    def entries(self):
        return sorted(path for path in self.folder.rglob("*") if path.is_file())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache that is on, and a count of the times that the passes ran."""
    state, lower = Cache(tmp_path / "cache"), job.lower

    def counted(backend, mod):
        state.compiles += 1
        return lower(backend, mod)

    monkeypatch.setattr(job, "lower", counted)
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(state.folder))
    monkeypatch.delenv("TILELANG_DISABLE_CACHE")
    return state


def scaled(target="reference", **keywords):
    return tilelang.compile(scale(), -1, target=target, **keywords)(X, 3).tolist() == (X * 3).tolist()


@pytest.mark.parametrize("target", ["reference", "cpu", "wormhole", "tinytpu"])
def test_a_loaded_kernel_is_the_compiled_one(cache, target):
    make, size, dtype = (int8_matmul, 8, "int8") if target == "tinytpu" else (matmul, 32, "float32")
    first, second = (tilelang.compile(make(), -1, target=target) for _ in range(2))
    assert cache.compiles == 1
    a, b = np.random.default_rng(0).integers(-2, 3, (2, size, size)).astype(dtype)
    np.testing.assert_array_equal(second(a, b), a @ b)
    assert second.get_kernel_source() == first.get_kernel_source()
    assert second.report().to_json() == first.report().to_json()
    assert second.check(a, b).errors == {"c": 0}


def test_the_key_is_the_program_the_target_the_options_and_the_version(cache, toy, monkeypatch, tmp_path):
    tilelang.compile(scale(), target="toy")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "toy")
    same = tilelang.compile(scale(), -1, "sim", options="--toy-unroll 1", pass_configs={"tl.enable_fast_math": True})
    assert (cache.compiles, same.out_idx, same.get_kernel_source()) == (1, [2], "2 1 sim")
    assert tilelang.compile(scale((4, 7))).params[0].shape == (4, 7)
    assert tilelang.compile(scale(), target="wide_toy").get_kernel_source() == "8 1 None"
    monkeypatch.setenv("TILELANG_COMPILER_OPTIONS", "--toy-unroll 2")
    assert tilelang.compile(scale()).get_kernel_source() == "2 2 None"
    monkeypatch.setattr(tilelang, "__version__", "99")
    tilelang.compile(scale())
    assert cache.compiles == 5


def test_an_error_shows_the_line_as_it_is_now(cache, tmp_path):
    path = tmp_path / "checked.py"
    for text, expected in [(CHECKED, ":7"), ("\n" + CHECKED, ":8"), ("\n" + CHECKED[:-1] + "  # why\n", "# why")]:
        path.write_text(text)
        kernel = tilelang.compile(runpy.run_path(str(path))["main"], target="cpu")
        with pytest.raises(tilelang.SimulationError, match=expected):
            kernel(0)


def test_a_loaded_kernel_still_checks_its_assertions(cache, tmp_path):
    (tmp_path / "checked.py").write_text(CHECKED)
    for _ in range(2):
        kernel = tilelang.compile(runpy.run_path(str(tmp_path / "checked.py"))["main"], target="wormhole")
        with pytest.raises(tilelang.SimulationError, match=r"checked\.py:7"):
            kernel(0)
    assert cache.compiles == 1


def test_a_hit_warns_as_compiling_did(cache):
    for _ in range(2):
        with pytest.warns(UserWarning, match="hardware bug"):
            tilelang.compile(matmul(), target="wormhole", options={"math_fidelity": "HiFi4"})
    assert cache.compiles == 1


def test_no_pass_warns_behind_the_caches_back():
    folders = [ROOT / "backends", *(ROOT / "tilelang" / name for name in ("transform", "codegen"))]
    files = [path for folder in folders for path in folder.rglob("*.py") if "runtime" not in path.parts]
    assert not [path for path in files if "warnings.warn" in path.read_text()], "use tilelang.pass_warnings.warn"


def test_a_damaged_entry_is_rebuilt(cache):
    assert scaled(target="cpu")
    [entry] = cache.entries()
    tilelang.compile(scale((2, 2)), target="cpu")
    [other] = set(cache.entries()) - {entry}
    whole = entry.read_bytes()
    for damaged in (b"", whole[:-9], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:], other.read_bytes()):
        entry.write_bytes(damaged)
        cache.compiles = 0
        assert scaled(target="cpu") and scaled(target="cpu")
        assert cache.compiles == 1


def test_the_switches(cache, monkeypatch, capsys):
    tilelang.disable_cache()
    try:
        assert scaled() and not tilelang.is_cache_enabled() and not cache.entries()
    finally:
        tilelang.enable_cache()
    assert scaled() and scaled() and tilelang.is_cache_enabled()
    assert cache.compiles == 2
    for variable in ("TILELANG_DISABLE_CACHE", "TILELANG_VERBOSE_PASSES"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, "1")
            assert scaled()
    assert cache.compiles == 4 and "IR after ResolveScopes" in capsys.readouterr().err
    (cache.folder / "notes").write_text("mine")
    tilelang.clear_cache()
    assert cache.entries() == [cache.folder / "notes"]


def test_a_cache_that_cannot_be_written_only_warns(cache):
    cache.folder.write_text("not a folder")
    with pytest.warns(UserWarning, match="cannot write to the cache"):
        assert scaled()


def test_the_least_recently_used_entries_go_first(cache, monkeypatch):
    for width in (6, 7):
        tilelang.compile(scale((4, width)), target="reference")
    for entry in cache.entries():
        os.utime(entry, (0, 0))
    assert scaled()
    monkeypatch.setattr(store, "_MOST_BYTES", max(entry.stat().st_size for entry in cache.entries()))
    store._trim_once.cache_clear()
    tilelang.compile(scale((4, 8)), target="reference")
    assert scaled() and cache.compiles == 3 and len(cache.entries()) == 2


def test_an_edited_compiler_has_another_version(cache, toy, tmp_path, monkeypatch):
    """The toy backend's package is this one, so a copy of a file stands in for its code."""
    code = tmp_path / "code" / "passes.py"
    code.parent.mkdir()
    monkeypatch.setattr(sys.modules["testing"], "__path__", [str(code.parent)])

    def start_process():
        monkeypatch.setattr(_started, "TIME", time.time() + 1)
        version._digest.cache_clear()

    try:
        for text, compiles in (("a = 1", 1), ("a = 1", 1), ("a = 2", 2)):
            code.write_text(text)
            start_process()
            assert scaled("toy") and cache.compiles == compiles
        # A process that was running during an edit may hold either version, so it stores nothing.
        monkeypatch.setattr(_started, "TIME", code.stat().st_mtime)
        assert scaled("wide_toy") and len(cache.entries()) == 2
        version._digest.cache_clear()
        assert scaled("toy") and cache.compiles == 4
    finally:
        version._digest.cache_clear()


def test_threads_compile_at_once(cache):
    def check(case):
        target, fault = case
        make, size, dtype = (int8_matmul, 8, "int8") if target == "tinytpu" else (matmul, 32, "float32")
        a = np.eye(size, dtype=dtype)
        return np.array_equal(tilelang.compile(make(fault=fault), -1, target=target)(a, a), a + fault)

    cases = [(target, fault) for fault in (0, 0, 1) for target in ("cpu", "wormhole", "tinytpu")]
    with ThreadPoolExecutor(len(cases)) as pool:
        assert all(pool.map(check, cases))
    assert len(cache.entries()) == 6


def test_processes_share_entries_whatever_their_hash_seeds(cache):
    program = """
import sys, numpy as np, tilelang
from testing.host.kernels import matmul
print(flush=True), sys.stdin.read()
a = np.eye(32, dtype="float32")
for fault in range(3):
    assert np.array_equal(tilelang.compile(matmul(fault=fault), -1, target="reference")(a, a), a + fault)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    environments = [{**os.environ, "PYTHONHASHSEED": seed} for seed in "12"]
    processes = [subprocess.Popen([sys.executable, "-c", program], env=env, **pipes) for env in environments]
    for step in (lambda each: each.stdout.readline(), lambda each: each.stdin.close()):
        list(map(step, processes))
    assert [(process.wait(), process.stdout.close())[0] for process in processes] == [0, 0]
    for fault in range(3):
        tilelang.compile(matmul(fault=fault), target="reference")
    assert (cache.compiles, len(cache.entries())) == (0, 3)


@pytest.mark.parametrize("moment", ["pass", "write"])
def test_ctrl_c_leaves_nothing_behind(cache, monkeypatch, moment):
    write_bytes, func = Path.write_bytes, scale()

    def interrupt(value):
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if moment == "pass":
            rewrite = nodes.rewrite
            patch.setattr(nodes, "rewrite", lambda root, kind, _: rewrite(root, kind, interrupt))
        else:
            patch.setattr(Path, "write_bytes", lambda path, data: interrupt(write_bytes(path, data[:99])))
        tilelang.compile(func, target="cpu")
    assert not cache.entries()
    assert scaled("cpu")
