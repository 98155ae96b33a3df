"""Target descriptions: files, scopes, data layouts and the index width."""

import json
import re

import ml_dtypes
import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import CompileError, targets
from tilelang.cli.main import main
from tilelang.targets.resolve import resolve_target

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, TF32, assert_agrees

HARVESTED = 'kind = "wormhole"\ngrid = [2, 3]\n\n[l1]\nbytes = 200000\n\n[data_layout]\nendianness = "little"\n'
SYSTEM = {
    "device": "small",
    "user": {"rack": 7},
    "devices": {"host": {"kind": "cpu"}, "small": {"kind": "blackhole", "grid": [2, 1]}, "npu": {"kind": "tinytpu"}},
}


def write(folder, name, contents):
    path = folder / name
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def two_launches(rows=256):
    @T.prim_func
    def twice(X: T.Tensor((rows, 64), "float32"), Y: T.Tensor((rows, 64), "float32")):
        with T.Kernel(rows // 64) as b:
            for i, j in T.Parallel(64, 64):
                Y[b * 64 + i, j] = X[b * 64 + i, j] * 2
        with T.Kernel(rows // 64) as b:
            for i, j in T.Parallel(64, 64):
                Y[b * 64 + i, j] = Y[b * 64 + i, j] * 3

    return twice


def test_a_harvested_grid_changes_the_code_and_not_the_result(tmp_path):
    func, path = kernels.gemm(256, 192, 32), write(tmp_path, "chip.toml", HARVESTED)
    kernel = assert_agrees(func, SIXTEEN_BIT, target=path)
    whole = tilelang.compile(func, target="wormhole")
    assert kernel.report().counts["cores"] <= 6 < whole.report().counts["cores"]
    assert kernel.get_kernel_source() != whole.get_kernel_source()


def test_a_smaller_l1_is_kept_to(tmp_path):
    path = write(tmp_path, "chip.json", '{"kind": "wormhole", "l1": {"bytes": 3000}}')
    with pytest.raises(CompileError, match="L1"):
        tilelang.compile(kernels.gemm(64, 64, 64), target=str(path))
    with pytest.raises(CompileError, match="a core has 3,000"):
        tilelang.compile(targets.attach(two_launches(), {"l1": {"bytes": 3000}}, launch=1), target="wormhole")


def test_a_wider_tinytpu_is_faster(tmp_path):
    func = kernels.gemm(8, 8, 8, (8, 8, 8), "int8", accum="int32")
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 8, 8), np.int8)
    wide = assert_agrees(func, 0, [a, b], target=write(tmp_path, "wide.toml", 'kind = "TinyTPU"\nt = 8\nMaxDim = 64'))
    assert targets.query(wide, "build", "T") == 8
    assert wide.report().cycles < tilelang.compile(func, target="tinytpu").report().cycles


@pytest.mark.parametrize(
    "contents",
    [
        HARVESTED.replace("\n", "\r\n").encode(),
        HARVESTED.encode("utf-8-sig"),
        HARVESTED.encode("utf-16"),
        f"\ufeff{HARVESTED}".encode("utf-16-be"),
        HARVESTED.replace("\n", "\r").encode(),
        HARVESTED.upper().encode(),
        HARVESTED.title().encode(),
        f"format_version = 1\n{HARVESTED}".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, contents):
    expected = resolve_target({"kind": "tenstorrent", "grid": [2, 3], "l1_bytes": 200_000})
    assert resolve_target(write(tmp_path, "chip.TOML", contents)) == expected


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("a.toml", 'kind = "wormhole"\ngird = [2, 2]', "no key 'gird'\n  hint: did you mean 'grid'"),
        ("a.toml", 'kind = "wormhole"\n[l1]\nbytes = "1M"', "l1.bytes: must be a positive integer, not '1M'"),
        ("a.toml", 'kind = "wormhole"\ntile = 16', "tile: is 32 on every wormhole"),
        ("a.toml", 'kind = "wormhole"\ndst_tiles.dst_32_bit = 9', "dst_tiles.dst_32_bit: 9 is more than"),
        ("a.toml", 'kind = "wormhole"\ngrid = [1, 1]\ngrid = [2, 2]\n', "`grid = [2, 2]`"),
        ("a.toml", 'kind = "wormhole"\ngrid = [1, 1]\nGRID = [2, 2]', "GRID: this key is given twice"),
        ("a.toml", 'kind = "wormhole"\nuser.when = 2020-01-01', "user.when: datetime.date"),
        ("a.toml", "grid = [1, 1]", "kind: must name a target"),
        ("a.toml", 'kind = "gpu"', "kind: cannot compile for the target 'gpu'"),
        ("a.toml", 'kind = "tinytpu"\nT = 3', "T must be at least 4"),
        ("a.toml", 'format_version = 2\nkind = "cpu"', "format_version: 2 is newer"),
        ("a.toml", b'kind = "\xe9"', "byte 8 is not UTF-8"),
        ("a.json", '{"kind": "cpu", "kind": "cpu"}', "kind: this key is given twice"),
        ("a.json", '{"kind": "cpu", "user": {"": 1}}', "user: a key is empty"),
        ("a.json", '{"kind": "cpu",\n "user": }', '`"user": }`'),
        ("a.json", "[]", "holds one map"),
        ("a.json", "", "is empty"),
        ("a.json", '{"kind": "wormhole", "data_layout": {"endianness": "big"}}', "endianness: 'big' contradicts"),
        ("a.json", '{"kind": "wormhole", "data_layout": {"index": 16}}', "index has 32 or 64 bits, not 16"),
        ("a.json", '{"kind": "cpu", "data_layout": {"int32": {"abi": 24}}}', "int32.abi: must be a power of two"),
        ("a.json", '{"kind": "cpu", "data_layout": {"string": {"abi": 8}}}', "data_layout.string: this is neither"),
        ("a.json", '{"devices": {"a": {"kind": "wormhole", "grid": 1}}}', "devices.a: grid: must be a list of 2"),
        ("a.json", '{"devices": {"a": {"kind": "cpu"}}, "device": "b"}', "device: the system has no device 'b'"),
    ],
)
def test_a_wrong_file_gets_the_file_the_key_and_the_cause(tmp_path, name, contents, words):
    path = write(tmp_path, name, contents)
    with pytest.raises(CompileError, match=f"(?s)^{re.escape(str(path))}: .*{re.escape(words)}"):
        resolve_target(path)


def test_a_system_names_its_devices(tmp_path):
    path = write(tmp_path, "box.json", json.dumps(SYSTEM))
    assert targets.query(path, "grid") == targets.query(SYSTEM, "devices.small.grid") == [2, 1]
    assert targets.query(f"{path}:NPU", "kind") == "tinytpu" and targets.query(f"{path}:npu", "user", "rack") == 7
    kernel = assert_agrees(two_launches(), FLOAT32, target=SYSTEM)
    assert kernel.report().counts["cores"] == 2 and targets.query(kernel, "devices", "npu", "build", "T") == 4


def test_the_nearest_scope_wins():
    func = targets.attach(two_launches(), {"grid": [2, 1], "user": {"by": "function", "kept": 1}})
    func = targets.attach(func, {"dst_tiles": {"dst_32_bit": 1}, "user": {"by": "launch"}}, launch=1)
    kernel = assert_agrees(func, FLOAT32, target={"kind": "wormhole", "user": {"by": "module"}})
    assert [targets.query(kernel, "user.by", launch=n) for n in (None, 0, 1)] == ["function", "function", "launch"]
    assert targets.query(kernel, "user", "kept", launch=1) == 1 and kernel.report().counts["cores"] == 2
    plain = tilelang.compile(two_launches(), target={"kind": "wormhole", "grid": [2, 1]})
    ours, theirs = (each.get_kernel_source().partition("// ==== launch_001") for each in (kernel, plain))
    assert ours[0] == theirs[0] and ours[2] != theirs[2]


@pytest.mark.parametrize(
    ("entries", "launch", "words"),
    [
        ({"grid": [8, 9]}, None, "grid: [8, 9] contradicts the scope round this function, which has [8, 8]"),
        ({"arch": "blackhole"}, None, "arch: 'blackhole' contradicts"),
        ({"l1": {"bytes": 10**7}}, 0, "l1.bytes: 10000000 contradicts the scope round this launch"),
        ({"l1": 5}, 0, "l1: must be a map"),
        ({"data_layout": {"endianness": "big"}}, 1, "data_layout.endianness: 'big' contradicts"),
        ({"data_layout": {T.int64: {"abi": 32}}}, None, "data_layout.int64.abi: 32 contradicts"),
        ({"data_layout": {"index": 64}}, 0, "give it on the function"),
        ({"gird": [1, 1]}, None, "did you mean 'grid'"),
    ],
)
def test_an_inner_scope_cannot_contradict_its_outer_one(entries, launch, words):
    with pytest.raises(CompileError, match=f"(?s){re.escape(words)}.*test_targets.py"):
        tilelang.compile(targets.attach(two_launches(), entries, launch), target="wormhole")


@pytest.mark.parametrize(
    "text",
    [
        "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128",
        "e-m:e-p:32:32-Fi8-i64:64-v128:64:128-a:0:32-n32-S64",
        "E-m:a-p:32:32-Fi32-i64:64-n32",
        "e-P1-p:16:8-i8:8-i16:8-i32:8-i64:8-f32:8-f64:8-n8-a:8",
        "e-p:64:64-p7:160:256:256:32-i64:64-v16:16-n32:64-S32-A5-G1-ni:7:8:9",
    ],
)
def test_llvm_strings_go_there_and_back(text):
    layout = targets.layout_from_llvm(text)
    assert sorted(targets.layout_to_llvm(layout).split("-")) == sorted(text.split("-"))


def test_what_an_llvm_string_means():
    target = {"kind": "reference", "data_layout": "E-p:64:64:64:32-i16:16:32-i64:128-S64"}
    assert targets.query(target, "data_layout", "endianness") == "big"
    assert targets.query(target, "data_layout", "index") == 32
    assert targets.query(target, "data_layout", T.int16) == {"abi": 16, "preferred": 32}
    assert [targets.alignment_of(target, dtype) for dtype in ("bool", "uint16", "int64", "float32")] == [8, 16, 128, 32]
    assert targets.layout_to_llvm({"index": 32}) == "p:64:64:64:32"
    for wrong in ("e-x", "e-E", "i32", "i32:64:32", "p:32:32:32:64", "e-"):
        with pytest.raises(CompileError, match="data_layout"):
            targets.layout_from_llvm(wrong)


def copy_of(shape):
    @T.prim_func
    def copy(X: T.Tensor(shape, "bfloat16"), Y: T.Tensor(shape, "bfloat16")):
        with T.Kernel(T.ceildiv(shape[0], 32), T.ceildiv(shape[1], 32)) as (row, column):
            T.copy(X[row * 32 : row * 32 + 32, column * 32 : column * 32 + 32], Y[row * 32, column * 32])

    return copy


@pytest.mark.parametrize("target", ["wormhole", "cpu"])
def test_the_index_width_decides_the_index_type(target):
    func = kernels.gemm(70, 100, 90, dtype="float32")
    narrow, wide = (
        assert_agrees(func, TF32, target={"kind": target, "data_layout": {"index": bits}}).get_kernel_source()
        for bits in (32, 64)
    )
    assert narrow != wide and (target == "cpu" or ("for (int64_t " in wide and "for (int64_t " not in narrow))


def test_the_cpus_layout_is_llvms():
    source = tilelang.compile(copy_of((4, 4)), target="cpu").get_kernel_source()
    assert f'target datalayout = "{targets.layout_to_llvm(targets.query("cpu", "data_layout"))}"' in source


def test_a_call_checks_dynamic_sizes_against_the_index():
    rows = T.dynamic("rows")
    kernel = tilelang.compile(copy_of((rows, 32)), [1], target={"kind": "reference", "data_layout": {"index": 8}})
    x = np.ones((4, 32), ml_dtypes.bfloat16)
    np.testing.assert_array_equal(kernel(x[:3]), x[:3])
    with pytest.raises(ValueError, match="X is too large for the target's 8-bit index: it needs 128 positions"):
        kernel(x)


def test_a_tensor_too_large_for_the_index_is_refused():
    narrow = {"kind": "cpu", "data_layout": {"index": 32}}
    with pytest.raises(CompileError, match=r"(?s)X is too large for the target's 32-bit index.*test_targets.py"):
        tilelang.compile(copy_of((65536, 65536)), target=narrow)
    with pytest.raises(CompileError, match="X is too large for the target's 32-bit index"):
        tilelang.compile(copy_of((1 << 21, 1 << 21)), target="wormhole")


def test_the_command_lists_and_queries(tmp_path, capsys):
    def run(*words):
        assert main(["targets", *map(str, words)]) == 0
        return capsys.readouterr().out

    assert {"wormhole", "blackhole", "tinytpu", "cpu"} <= set(run().split())
    assert run("blackhole", "grid") == "[11, 10]\n" and run("tinytpu", "build", "maxdim") == "64\n"
    assert "l1.circular_buffers = 32\n" in run("wormhole")
    assert run("wormhole", "--llvm") == "e-m:e-p:32:32-i64:64-n32-S128\n"
    for name in ("reference", "cpu", "blackhole", "tinytpu", write(tmp_path, "box.json", json.dumps(SYSTEM))):
        assert resolve_target(write(tmp_path, "saved.json", run(name, "--json"))) == resolve_target(name)
    assert main(["targets", "wormhole", "l1.byte"]) == 1 and "did you mean 'bytes'" in capsys.readouterr().err
