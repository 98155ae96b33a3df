"""Workload specs: the validator, and programs that work at a spec's own addresses."""

import copy
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from tilelang import CompileError
from tilelang.cli.main import main
from tilelang.workloads import compile_spec, load_spec
from tilelang_backends.tinytpu.machine import Build, parse_hex, run_image
from tilelang_backends.tinytpu.testbench import measured

from ..shared_data import shared_path

BASELINE = {"mapping": "baseline"}


def spec(einsum="mk,kn->mn", places=(("A", [0, 0]), ("B", [0, 0]), ("C", [0, 0])), window="exact", dims=None, **more):
    subscripts = einsum.replace("->", ",").split(",")
    *inputs, output = (
        {"name": name, "subscript": subscript, "dtype": "int8", "buffer": buffer, "origin": origin}
        for name, subscript, (buffer, origin) in zip("xyz", subscripts, places, strict=False)
    )
    return {
        "name": "layer",
        "stresses": "one layer, for a test",
        "dims": dims or {"m": 4, "k": 8, "n": 8},
        "einsum": einsum,
        "inputs": inputs,
        "output": output | {"write_window": window},
        "accumulator": "int32",
        "epilogue": ["relu", "saturate"],
        "operand_pad": "arbitrary",
        **more,
    }


ELSEWHERE = (("B", [9, 8]), ("B", [2, 20]), ("C", [7, 12]))
ONE_INPUT = (("A", [3, 4]), ("C", [1, 8]))
CONSTANT = {"name": "c", "rows": 8, "cols": 4, "buffer": "B", "origin": [5, 4]}
WIDE = {"name": "bias", "subscript": "n", "dtype": "int16"}
MEETABLE = {
    "moved origins": (spec(places=ELSEWHERE), True, 0),
    "ragged, zero padding": (spec(dims={"m": 3, "k": 6, "n": 5}, window="column_block", operand_pad="zero"), True, 0),
    "ragged, arbitrary padding": (spec(places=ELSEWHERE, dims={"m": 4, "k": 6, "n": 4}), True, 1),
    "batches": (spec("bmk,bkn->bmn", dims={"b": 2, "m": 4, "k": 4, "n": 8}), True, 0),
    "copy": (spec("mn->mn", ONE_INPUT, dims={"m": 5, "n": 8}, constants=[CONSTANT | {"kind": "identity"}]), True, 0),
    "row sums": (
        spec("mk->m", ONE_INPUT, "column_block", {"m": 4, "k": 8}, constants=[CONSTANT | {"kind": "ones_column"}]),
        True,
        0,
    ),
    "bias": (spec(addends=[WIDE], epilogue=["add", "saturate"]), True, 2),
    "transposed": (spec("km,nk->nm"), False, None),
    "requantised": (
        spec(scale=WIDE | {"dtype": "int32", "shift": 20}, epilogue=["requantise", "saturate"]),
        False,
        None,
    ),
}


@pytest.mark.parametrize("name", MEETABLE)
def test_programs_meet_their_spec(name):
    document, is_in_place, host_steps = MEETABLE[name]
    loaded = load_spec(document)
    assert load_spec(json.loads(loaded.to_json())) == loaded
    compiled = compile_spec(loaded, options=None if loaded.scale else BASELINE)  # which hangs on a read-out
    checks, work = compiled.check(), compiled.report().host_work
    assert len(checks) == 4 and [(each.wrong, each.stray) for each in checks] == [(0, 0)] * 4
    assert min(each.saturated / each.outputs for each in checks) < 0.2
    assert compiled.is_in_place == is_in_place
    assert len(work) == host_steps if is_in_place else work[0].startswith("move the tensors")


def wide(ending, **more):
    document = spec(dims={"m": 4, "k": 4, "n": 4}, epilogue=ending, **more)
    document["inputs"][0] |= {"dtype": "int16", "digits": 2}
    document["output"]["dtype"] = "int16"
    return load_spec(document)


@pytest.mark.parametrize("target", ["tinytpu", "cpu", "wormhole"])
def test_a_wide_spec_is_multiplied_by_digits(target):
    loaded = wide(["wrap"])
    assert load_spec(document := json.loads(loaded.to_json())) == loaded and document["format_version"] == 2
    compiled, x, w = compile_spec(loaded, target), np.full((4, 4), 1000, np.int16), np.full((4, 4), 10, np.int8)
    assert all(each.passed for each in compiled.check())
    np.testing.assert_array_equal(compiled(x, w), np.full((4, 4), 40000 - 2**16))
    with pytest.raises(ValueError, match="x has 2 digits, which hold -32768 to 32639"):
        compiled(x + 31700, w)


def test_a_wide_spec_saturates_to_its_own_dtype_or_clamps():
    x, w = np.full((4, 4), 1000, np.int16), np.full((4, 4), 10, np.int8)
    for loaded, expected in (wide(["saturate"]), 32767), (wide(["clamp", "wrap"], clamp=[-5, 300]), 300):
        np.testing.assert_array_equal(compile_spec(loaded, "cpu")(x, w), np.full((4, 4), expected))


def test_a_bias_that_overflows_the_accumulator_is_refused():
    compiled = compile_spec(load_spec(spec(addends=[WIDE | {"dtype": "int32"}], epilogue=["add", "saturate"])), "cpu")
    with pytest.raises(ValueError, match="does not fit the accumulator's 32 bits"):
        compiled(np.ones((4, 8), np.int8), np.ones((8, 8), np.int8), np.full(8, 2**31 - 1, np.int32))


def test_an_export_is_laid_out_as_the_spec_says(tmp_path):
    x, w = np.random.default_rng(0).integers(-4, 5, (2, 8, 8)).astype(np.int8)
    compile_spec(load_spec(spec(places=ELSEWHERE))).export(tmp_path, x[:4], w)
    a, b, c = np.ones((3, 64, 64), np.int8)
    b[9:13, 8:16], b[2:10, 20:28] = x[:4], w
    expected = c.copy()
    expected[7:11, 12:20] = np.clip(x[:4].astype(int) @ w, 0, 127)
    words = parse_hex((tmp_path / "launch_000" / "imem.hex").read_text())
    np.testing.assert_array_equal(run_image(words, Build(), a, b, c), expected)


def test_the_check_sees_a_wrong_program_and_a_stray_store():
    compiled = compile_spec(load_spec(MEETABLE["ragged, zero padding"][0]), options=BASELINE)
    for change, fault in (
        ({"epilogue": ("saturate",)}, "wrong"),
        ({"write_window": "exact"}, "stray"),
        ({"operand_pad": "arbitrary"}, "wrong"),
    ):
        other = copy.copy(compiled)
        other.spec = replace(compiled.spec, **change)
        assert getattr(other.check()[0], fault) > 0


def changed(path, value):
    document = spec()
    *keys, last = (int(key) if key.isdecimal() else key for key in path.split("."))
    holder = document
    for key in keys:
        holder = holder[key]
    holder.pop(last) if value is None else holder.__setitem__(last, value)
    return json.dumps(document)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"name": "a",\n "dims": }', "line 2, column 10: this is not JSON"),
        ('{"name": "a", "name": "b"}', "name: this key is given twice"),
        ("[]", "must be an object"),
        (changed("epilogue", None), "epilogue: this key is missing"),
        (changed("epilog", []), "(?s)epilog: there is no such key.*did you mean 'epilogue'"),
        (changed("format_version", 3), "format_version: 3 is newer"),
        (changed("name", "../up"), "name: '../up' is not an identifier"),
        (changed("stresses", "short"), "stresses: must say"),
        (changed("dims.m", "4"), r'dims\.m: must be an integer, not "4"'),
        (changed("dims.k", 0), r"dims\.k: must be at least 1"),
        (changed("dims.q", 2), r"dims\.q: no input has this dim"),
        (changed("einsum", "mk,nk->mn"), "einsum: is 'mk,nk->mn', but .* make 'mk,kn->mn'"),
        (changed("inputs.1.dtype", "int64"), r'inputs\[1\]\.dtype: must be "int8"'),
        (changed("inputs.1.digits", 2), r"inputs\[1\]\.digits: is only for an input of a product that is wider"),
        (changed("clamp", [5, 2]), r"clamp\[1\]: must be at least 5"),
        (changed("clamp", [2, 5]), 'epilogue: lacks "clamp"'),
        (changed("epilogue", ["saturate", "wrap"]), "epilogue: .* only one of them"),
        (changed("inputs.1.buffer", "A"), r"inputs\[1\]\.origin: puts this on top of x"),
        (changed("inputs.0.origin", [0, 2]), r"inputs\[0\]\.origin: the column 2 is not a multiple of T"),
        (changed("output.buffer", "B"), r'output\.buffer: must be "C"'),
        (changed("epilogue", ["relu"]), 'epilogue: must end in "saturate"'),
        (changed("epilogue", []), "epilogue: is empty, but the result can leave int8"),
        (changed("addends", [WIDE]), 'epilogue: lacks "add"'),
        (changed("dims.n", 6), r"output\.write_window: the output's 6 columns end within a word"),
    ],
    ids=lambda value: value[:24],
)
def test_a_malformed_spec_names_the_file_the_field_and_the_cause(tmp_path, text, message):
    (path := tmp_path / "layer.json").write_text(text)
    with pytest.raises(CompileError, match=message) as caught:
        compile_spec(load_spec(path), options=BASELINE)
    assert str(caught.value).startswith(f"{path}: ")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_line_ends_and_byte_order_marks_change_nothing(tmp_path, encoding):
    (path := tmp_path / "layer.json").write_bytes(json.dumps(spec(), indent=1).replace("\n", "\r\n").encode(encoding))
    assert load_spec(path) == load_spec(spec())


def test_the_command_goes_on_after_a_bad_spec(tmp_path, capsys):
    (good := tmp_path / "good.json").write_text(json.dumps(spec()))
    arguments = ["workloads", "compile", str(tmp_path / "absent.json"), str(good), "-t", "reference"]
    assert main(arguments) == 1
    printed = capsys.readouterr()
    assert "absent.json: cannot be read" in printed.err and "mk,kn->mn" in printed.out


def test_specs_need_no_torch(tmp_path):
    (path := tmp_path / "layer.json").write_text(json.dumps(spec()))
    code = "import sys; sys.modules['torch'] = None; from tilelang.cli.main import main; "
    code += (
        f"assert main(['workloads', 'compile', {str(path)!r}, '-t', 'reference']) == 0; main(['workloads', 'report'])"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0 and "needs PyTorch" in run.stderr


def test_the_measured_images_and_cycles_are_the_published_ones():
    images = json.loads(shared_path("tinytpu/vectors.json").read_text())["measured_programs"]["items"]
    published = {}
    for line in shared_path("tinytpu/rtl-cycles.csv").read_text().splitlines()[1:]:
        status, _, _, _, _, _, lanes, side, depth, words, latency, cycles, *_ = cells = line.split(",")
        name = next((cell for cell in cells if cell in images), None)
        if status.startswith("current") and latency == "0" and name and cycles.isdecimal():
            image = [int(word, 16) for word in images[name]["imem"]]
            build = Build(T=int(lanes), MAXDIM=int(side), QD=int(depth), DMA_WORDS=int(words))
            published[measured.digest_of(image + [0] * (56 - len(image))), build] = int(cycles)
    assert len(measured.MEASURED) > 30 and measured.MEASURED.items() <= published.items()


def test_only_compiling_a_model_needs_torch():
    code = "import sys; sys.modules['torch'] = None; import tilelang.pytorch.runtime.program; tilelang.pytorch.compile"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.stderr.splitlines()[-1].startswith("ModuleNotFoundError: compiling a model needs PyTorch")
