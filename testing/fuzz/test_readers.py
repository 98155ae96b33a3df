"""Whatever one of our readers is given, it gives a result or our own error. READER_EXAMPLES=5000 makes a long run.

Random input seldom gets past a reader's first check, so most inputs here are good ones with a few parts changed.
"""

import contextlib
import copy
import json
import os
import shlex
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tvm
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import tilelang
from tilelang import CompileError
from tilelang.cli.demo_kernels import gemm_relu
from tilelang.host import saved_ir
from tilelang.host.cache.entry import Entry, decode, encode
from tilelang.host.options import effective_options
from tilelang.ir.nodes import plain
from tilelang.targets.description import OPTIONS, attach, own_entries
from tilelang.targets.entries import leaves
from tilelang.targets.resolve import find_backend, resolve_target
from tilelang.workloads.specs.validate import load_spec
from tilelang_backends.tinytpu import machine

fuzz = settings(
    max_examples=int(os.environ.get("READER_EXAMPLES", 50)),
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],  # the inputs are a few edits from good ones, so they need no shrinking
    suppress_health_check=list(HealthCheck),
)

AWKWARD = [None, True, 0, -1, 2**31, 2**62, 2**63, -(2**64), 10**400, 1e308, 5e-324, float("nan"), float("inf")]
AWKWARD += ["", " ", "\0", "a\0b", "\ud800", "²", "ß", "a.b", [], {}, [[]], [1, "a"]]
WORDS = ["kind", "devices", "device", "user", "options", "data_layout", "format_version", "build", "index", "llvm"]
keys = st.sampled_from(WORDS + [each for each in AWKWARD if isinstance(each, str)]) | st.text(max_size=3)
values = st.recursive(
    st.sampled_from(AWKWARD + WORDS).map(copy.deepcopy) | st.integers(-2, 70),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=2),
    max_leaves=3,
)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@st.composite
def edited(draw, document):
    """`document` with a few values replaced, removed, added, or copied from elsewhere in it."""
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 2))):
        everywhere = st.sampled_from(list(places(document)))
        node, key = draw(everywhere)
        match draw(st.sampled_from(["replace", "replace", "remove", "add", "copy"])):
            case "remove":
                del node[key]
            case "add" if isinstance(node, dict):
                node[draw(keys)] = draw(values)
            case "copy":
                other, other_key = draw(everywhere)
                node[key] = copy.deepcopy(other[other_key])
            case _:
                node[key] = draw(values)
    return document


@st.composite
def damaged(draw, data):
    start = draw(st.integers(0, len(data)))
    end = draw(st.sampled_from([start, start + 1, start + 9, len(data)]))
    pieces = [b"[" * 5000, b"9" * 5000, b"\xff\xfe", b"\r", b"\n", b'"', b"\\ud800", b"1979-05-27", b"{", b"="]
    return data[:start] + draw(st.binary(max_size=4) | st.sampled_from(pieces)) + data[end:]


def as_json(document):
    return json.dumps(document).encode()


@contextlib.contextmanager
def may_refuse(errors=CompileError):
    try:
        yield
    except errors as error:
        assert str(error).strip()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


def carried(description, options):
    """What a pass would read. Whatever a reader lets through must arrive there whole."""
    return own_entries(attach(tvm.IRModule(), description, options))


# Option strings


@st.composite
def flags(draw, backend):
    names = [each.flag(backend.flag_prefix) for each in (*backend.options, *backend.refused_options)]
    texts = [*map(str, AWKWARD), "9" * 5000, "auto", "1", "4", *(c for each in backend.options for c in each.choices)]
    name, text = st.sampled_from(names), st.sampled_from(texts).map(shlex.quote) | st.text(max_size=4)
    word = st.builds("{}={}".format, name, text) | st.builds("{} {}".format, name, text)
    return " ".join(draw(st.lists(word | name | name.map(lambda flag: f"--no{flag[1:]}"), min_size=1, max_size=2)))


@pytest.mark.parametrize("kind", ["tenstorrent", "tinytpu", "cpu"])
@fuzz
@given(data=st.data())
def test_options(kind, data):
    backend = find_backend(kind)
    names = st.sampled_from([option.name for option in backend.options]) | st.sampled_from([None, 1, ""])
    chosen = data.draw(flags(backend) | st.dictionaries(names, values, max_size=1))
    with may_refuse():
        options = effective_options(backend, chosen)
        assert carried({}, options)[OPTIONS] == options


# Target files

TOML = b"""format_version = 1
device = "small"
[data_layout]
endianness = "little"
[user.board]
name = "bench"
[devices.small]
kind = "tinytpu"
build = { T = 8, QD = 4 }
[devices.large]
kind = "blackhole"
grid = [2, 2]
l1.bytes = 500_000
"""
SYSTEM = {"devices": {"a": {"kind": "wormhole", "grid": [2, 2]}, "b": {"kind": "cpu"}}, "device": "a", "user": {"x": 1}}


def descriptions():
    chips = [plain(resolve_target(name).description) | {"user": {"x": [1]}} for name in ("wormhole", "tinytpu", "cpu")]
    return st.one_of([edited(each) for each in (*chips, SYSTEM)])


def read_target(target):
    with may_refuse():
        description = resolve_target(target).description
        assert dict(leaves(carried(description, {}))) == dict(leaves(plain(description)))
        if description["kind"] == "tinytpu":
            build = machine.Build(**description["build"])
            with may_be_illegal():
                machine.time_image(machine.assemble(machine.decode(image()), build).words, build)


@settings(fuzz, max_examples=3 * fuzz.max_examples)
@given(description=st.deferred(descriptions))
@example(description={"kind": "tinytpu", "IMEM_SIZE": 2**62})
@example(description={"kind": "tinytpu", "QD": 2**63})
@example(description={"kind": "cpu", "user": {"\ud800": "\ud800"}})
def test_target_descriptions(folder, description):
    (folder / "target.json").write_bytes(as_json(description))
    for target in (description, json.dumps(description), folder / "target.json"):
        read_target(target)


@fuzz
@given(st.tuples(st.just("toml"), damaged(TOML)) | st.tuples(st.just("json"), damaged(as_json(SYSTEM))))
def test_damaged_target_files(folder, file):
    (path := folder / f"target.{file[0]}").write_bytes(file[1])
    read_target(path)


def test_target_names():
    for name in ("\0.toml", "~no-such-user/a.toml", "\ud800.json", "a" * 999 + ".toml", '{"a":' * 5000):
        with pytest.raises(CompileError):
            resolve_target(name)


# Workload specs

SPEC = {
    "name": "layer",
    "stresses": "every key that a spec can have",
    "dims": {"m": 4, "k": 8, "n": 4},
    "einsum": "mk,kn->mn",
    "inputs": [
        {"name": "X", "subscript": "mk", "dtype": "int8", "buffer": "A", "origin": [0, 0], "factor": 2},
        {"name": "W", "subscript": "kn", "dtype": "int8", "buffer": "B", "origin": [0, 0]},
    ],
    "output": {"name": "Y", "subscript": "mn", "dtype": "int8", "buffer": "C", "origin": [0, 0]},
    "constants": [{"name": "I", "kind": "identity", "rows": 4, "cols": 4, "buffer": "B", "origin": [16, 0]}],
    "addends": [{"name": "bias", "subscript": "n", "dtype": "int16"}],
    "scale": {"name": "scale", "subscript": "", "dtype": "int32", "shift": 8},
    "accumulator": "int32",
    "epilogue": ["add", "relu", "requantise", "saturate"],
    "operand_pad": "zero",
    "source": {"model": "mlp", "module": "fc", "index": 0},
}


@settings(fuzz, max_examples=3 * fuzz.max_examples)
@given(edited(SPEC).map(as_json) | damaged(as_json(SPEC)))
@example(as_json(SPEC | {"source": {"index": float("nan")}}))
@example(as_json(SPEC | {"constants": [SPEC["constants"][0] | {"name": "X"}]}))
def test_workload_specs(folder, data):
    (folder / "spec.json").write_bytes(data)
    with may_refuse():
        spec = load_spec(folder / "spec.json")
        assert load_spec(json.loads(spec.to_json())) == spec


def test_the_inputs_start_good(folder):
    (folder / "good.toml").write_bytes(TOML)
    assert resolve_target(folder / "good.toml").backend.kind == "tinytpu"
    assert resolve_target(SYSTEM).backend.kind == "tenstorrent"
    assert load_spec(SPEC).shift == 8


@pytest.mark.parametrize("source", ["\0.json", SPEC | {"name": {(1, 2): 3}}, SPEC | {1: 2}, SPEC | {"dims": {1: 2}}])
def test_specs_from_python(source):
    with pytest.raises(CompileError):
        load_spec(source)


# TinyTPU program images

BUILD = machine.Build(MAXDIM=16)


@cache
def image():
    kernel = tilelang.compile(gemm_relu(8, 8, 8, "int8", "int32"), target={"kind": "tinytpu", "MAXDIM": 16})
    return next(iter(kernel._executable.kernel_for(None).binaries.values())).program.words


def may_be_illegal():
    return may_refuse((machine.IllegalProgram, machine.MalformedImage))


@settings(fuzz, max_examples=3 * fuzz.max_examples)
@given(st.data())
def test_program_images(data):
    words = list(image())
    used = len(np.trim_zeros(words, "b"))
    for word, bit in data.draw(st.lists(st.tuples(st.integers(0, used), st.integers(0, 63)), min_size=1, max_size=2)):
        words[word] ^= 1 << bit
    with may_be_illegal():
        machine.load_image(words, BUILD)
    with may_be_illegal():
        decoded = machine.decode(words)
        machine.disassemble(decoded)
        program = machine.assemble(decoded, BUILD)  # which mends the header, so that the rest is reached
        machine.run_image(program.words, BUILD, *np.ones((3, 16, 16), np.int8))
        timing = machine.time_program(program)
        assert (timing.cycles is None) != (timing.hang is None)


@fuzz
@given(st.data())
def test_damaged_image_files(data):
    text = data.draw(damaged(machine.format_hex(image()).encode())).decode(errors="replace")
    with may_be_illegal():
        machine.load_image(machine.parse_hex(text), BUILD)


# Saved IR and cache entries

SAVED = (Path(__file__).parents[1] / "inspection" / "format_1.tlir").read_bytes()


@cache
def saved_module():
    return saved_ir.loads(SAVED.decode())


@fuzz
@given(damaged(SAVED))
@example(b"# tilelang IR " + b"[" * 100_000)
def test_damaged_ir_is_refused_or_is_the_same(folder, data):
    (folder / "saved.tlir").write_bytes(data)
    with may_refuse():
        tvm.ir.assert_structural_equal(saved_ir.load(folder / "saved.tlir").mod, saved_module())


@fuzz
@given(edited({"format_version": 1, "target": "tinytpu", "passes_run": ["VerifyKernelIr"]}))
def test_ir_with_another_header(folder, header):
    """As another program might write it, with a checksum that is right."""
    lines = [f"# tilelang IR {json.dumps(header)}", SAVED.decode().splitlines()[-1].rpartition(" ")[0]]
    (folder / "saved.tlir").write_text("\n".join(lines) + f" {saved_ir._checksum(lines)}\n")
    with may_refuse():
        assert all(isinstance(name, str) for name in saved_ir.load(folder / "saved.tlir").passes_run)


ENTRY = Entry(b"module", {"a.cpp": b"text\n", "empty": b""}, ["a warning"])


@fuzz
@given(damaged(encode("key", ENTRY)))
def test_a_damaged_cache_entry_is_a_miss(data):
    assert decode("key", data) == (ENTRY if data == encode("key", ENTRY) else None)
