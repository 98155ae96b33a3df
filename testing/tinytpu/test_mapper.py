"""The search, and what a compiled kernel tells of it."""

import io
import json
import random

import numpy as np
import pytest
import tvm

import tilelang
from tilelang.ir import nodes
from tilelang.targets.description import attach
from tilelang_backends.tinytpu import time_image
from tilelang_backends.tinytpu.backend import BACKEND
from tilelang_backends.tinytpu.machine import Build, IllegalProgram, parse_hex, run_image
from tilelang_backends.tinytpu.mapper import progress, search, space, tiling
from tilelang_backends.tinytpu.pipeline import TO_PROGRAMS

from .kernels import check, gemm, random_inputs, relu, saturate


def cycles(func, target="tinytpu", **options):
    return tilelang.compile(func, target=target, options=options).report().cycles


# Measured on RTL by the design's authors, github.com/sunwookim028/allo.
@pytest.mark.parametrize(
    ("shape", "epilogue", "measured"),
    [
        ((4, 4, 4), saturate, 222),
        ((8, 8, 8), saturate, 361),
        ((4, 16, 16), relu, 584),
        ((8, 32, 32), relu, 1636),
    ],
)
def test_the_baseline_is_the_published_mapping(shape, epilogue, measured):
    assert check(gemm(*shape, epilogue), options="--tpu-mapping baseline").report().cycles == measured


def test_searching_and_packing_each_gain():
    func = gemm(8, 32, 16)
    standard, packed = (check(func, options={"layout": layout}).report() for layout in ("standard", "packed"))
    assert packed.counts["lower_bound"] <= packed.cycles < standard.cycles < cycles(func, mapping="baseline")
    assert len(standard.host_work) == 1
    assert "pack the weights" in packed.host_work[1]


def test_the_search_is_deterministic():
    sources = []
    for _ in range(2):
        tiling.map_layer.cache_clear()
        search.search.cache_clear()
        sources.append(tilelang.compile(gemm(4, 12, 8), target="tinytpu").get_kernel_source())
    assert sources[0] == sources[1]


@pytest.mark.parametrize("seed", range(30))
def test_any_point_of_the_space_is_scheduled_and_exact(seed, brief_search, monkeypatch):
    """A search only shows its winners. This forces a random mapping through TVM and the interpreter."""
    rng = random.Random(seed)

    def any_mapping(task, settings):
        mappings = [each for base in space.structures(task, settings) for each in space.variations(task, base)]
        rng.shuffle(mappings)
        return [next(each for each in mappings if finishes(task, each, settings))]

    def finishes(task, mapping, settings):
        state = search._Search(task, settings)
        for candidate in state.sketches([mapping]):
            state.time(candidate, {})
        return bool(state.timed)

    search.search.cache_clear()
    tiling._estimate.cache_clear()
    monkeypatch.setattr(space, "safe", any_mapping)
    epilogue = rng.choice([saturate, relu, lambda x, bias, r: relu(x + bias + r)])
    try:
        check(gemm(rng.randint(1, 20), rng.randint(1, 32), rng.randint(1, 24), epilogue, bias="int16"), seeds=2)
    finally:
        search.search.cache_clear()
        tiling._estimate.cache_clear()


def test_equal_tiles_share_one_program(brief_search):
    report = tilelang.compile(gemm(1024, 64, 1024), target="tinytpu").report()
    assert (report.counts["launches"], report.counts["programs"]) == (256, 1)
    assert report.cycles == 256 * report.tables["Launches"][0]["cycles each"]


def test_the_report_explains_a_search():
    report = check(gemm(4, 4, 32, relu)).report()
    (launch,), (busy,) = report.tables["Launches"], report.tables["Busy share"]
    shares = {unit: int(share.rstrip("%")) for unit, share in busy.items() if unit != "program"}
    fates = {row["fate"]: row["candidates"] for row in report.tables["Candidates"]}
    assert report.origin == "model"
    assert shares[launch["critical unit"]] == max(shares.values()) <= 100
    assert fates["it hangs"] > 0
    assert sum(fates.values()) == json.loads(report.to_json())["counts"]["candidates"]


def test_mvoutrelu_is_used_only_where_the_build_has_it(tmp_path):
    func, extended = gemm(8, 8, 8, relu), {"kind": "tinytpu", "mvoutrelu": True}
    plain, fused = check(func), check(func, extended)
    assert "mvoutrelu" not in plain.get_kernel_source()
    assert "vrelu" not in fused.get_kernel_source()
    fused.export(tmp_path)
    words = parse_hex((tmp_path / "launch_000/imem.hex").read_text())
    assert time_image(words, extended) == fused.report().cycles < plain.report().cycles
    with pytest.raises(IllegalProgram, match="unless the build has mvoutrelu"):
        time_image(words, "tinytpu")


def test_an_export_replays(tmp_path, brief_search):
    func = gemm(70, 8, 4)
    kernel = tilelang.compile(func, target="tinytpu")
    a, b, *_ = inputs = random_inputs(func, 0)
    kernel.export(tmp_path, *inputs)
    description = json.loads((tmp_path / "program.json").read_text())
    assert (description["format_version"], len(description["launches"])) == (1, 2)
    for launch in description["launches"]:
        folder = tmp_path / launch["folder"]
        words = parse_hex((folder / "imem.hex").read_text())
        *before, after = (
            np.fromfile(folder / f"{name}.bin", np.int8).reshape(64, 64) for name in ("a", "b", "c_before", "c_after")
        )
        expected = np.clip(a[slice(*launch["rows"])].astype(int) @ b, -128, 127)
        np.testing.assert_array_equal(run_image(words, Build(), *before), after)
        np.testing.assert_array_equal(after[: len(expected), :4], expected)
        assert time_image(words, "tinytpu") == launch["cycles"]
        assert (folder / "listing.txt").read_text() in kernel.get_kernel_source()


def test_every_level_prints_and_saves(brief_search):
    options = {option.name: option.default for option in BACKEND.options}
    mod = attach(tvm.IRModule({"main": gemm(8, 8, 8, relu)}), BACKEND.describe({}), options)
    for step in TO_PROGRAMS:
        mod = step(mod)
        saved = tvm.ir.load_json(tvm.ir.save_json(mod))
        assert saved.script() == mod.script()
        mod = saved
    assert "tpu.mm" in map(nodes.op_name, nodes.find(mod["program_0"].body, nodes.Call))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_search_shows_progress_only_on_a_terminal(is_terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    tiling.map_layer.cache_clear()
    search.search.cache_clear()
    tilelang.compile(gemm(4, 4, 4), target="tinytpu")
    assert ("Mapping 4 rows" in screen.getvalue()) == is_terminal
