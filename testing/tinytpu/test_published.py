"""The machine against the images, listings and RTL measurements of github.com/sunwookim028/allo."""

import csv
import json
import re

import numpy as np
import pytest

from testing.shared_data import shared_path
from tilelang_backends.tinytpu.machine import (
    Build,
    IllegalProgram,
    Instruction,
    Term,
    assemble,
    decode,
    load_image,
    run_image,
    time_image,
    time_program,
)

from .programs import after_gemm, baseline, load, loop, mm, mvout, random_regions, two_pass


@pytest.fixture(scope="module")
def vectors():
    return json.loads(shared_path("tinytpu/vectors.json").read_text())


@pytest.fixture(scope="module")
def runs(vectors):
    """Each measurement that has a program and ideal memory, with the model's answer under "timing"."""
    with shared_path("tinytpu/rtl-cycles.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["program_id"] and row["axi_latency"] == "0"]
    for row in rows:
        build = Build(**{name: int(row[name]) for name in ("T", "MAXDIM", "QD", "DMA_WORDS")})
        row["timing"] = time_image(image(vectors["measured_programs"]["items"][row["program_id"]]), build)
    return rows


def image(item):
    words = [int(word, 16) for word in item["imem"]]
    return words + [0] * (56 - len(words))


def build_of(item):
    return Build(T=item["T"], MAXDIM=item["MAXDIM"])


def generate(name, build):
    """The GEMM that a name such as "baseline 8x8x8 relu=0" describes, or None for any other program."""
    match = re.match(r"(baseline_act|baseline|act_M2>N16>K16)[ _](\d+)x(\d+)x(\d+)([ _]relu(?!=0))?", name)
    if not match:
        return None
    shape = [int(extent) for extent in match.group(2, 3, 4)]
    if match[1].startswith("act"):
        return two_pass(build, *shape, relu=bool(match[5]))
    return baseline(build, *shape, relu=bool(match[5]), keep_single_loop=match[1] == "baseline")


def test_gemm_images_word_for_word(vectors):
    items = [(item["name"], item) for item in vectors["images"]]
    items += vectors["measured_programs"]["items"].items()
    generated = [(name, program, item) for name, item in items if (program := generate(name, build_of(item)))]
    assert len(generated) > 40
    for name, program, item in generated:
        assert program.words == image(item), name


def test_every_image_reassembles_to_itself(vectors):
    for item in [*vectors["images"], *vectors["measured_programs"]["items"].values()]:
        assert assemble(decode(image(item)), build_of(item)).words == image(item)


def test_listings(vectors):
    *frozen, extended = vectors["listings"]["items"]
    assert len(frozen) == 2
    for item in frozen:
        listed = tuple(
            Instruction(op, nr, tuple(fields), tuple(Term(int(f[1]), *rest) for f, *rest in terms))
            for op, nr, *fields, terms in item["listing"]
        )
        program = generate(f"baseline {item['name']}", build_of(item))
        assert program.instructions == listed == decode(image(item))
        assert program.words == image(item)
    with pytest.raises(IllegalProgram, match="no opcode 11"):  # mvoutrelu is not in the frozen design.
        load_image(image(extended), build_of(extended))
    assert load_image(image(extended), Build(mvoutrelu=True)).instructions[-2].op == "mvoutrelu"


def test_counts(vectors):
    measured = vectors["measured_programs"]["items"]
    assert len(vectors["counts"]["items"]) == 26
    for item in vectors["counts"]["items"]:
        name = item["program"]
        program = generate(name, Build())
        program = program or load_image(image(measured[name.replace(" ", "_") + "_T4_D64"]), Build())
        assert len(program.stream) == item["dynamic"], name
        published = item.get("header", {}) | ({"n": item["static"]} if "static" in item else {})
        assert {count: program.header[count] for count in published} == published, name


def cube_in_halves(lanes, side):
    """As many rows of mm and mvout as a cubic GEMM has, half of a column at a time."""
    half, blocks = side // 2, side // lanes
    passes = loop(2 * blocks, *loop(blocks, mm(half)), mvout(half))
    return assemble([load("A", "vr", half), load("B", "spad", lanes), *passes], Build(T=lanes, MAXDIM=side))


def test_maxdim_ceilings(vectors):
    assert len(vectors["maxdim_ceilings"]["items"]) == 2
    for item in vectors["maxdim_ceilings"]["items"]:
        lanes, addressable, cubic = item["T"], item["addressing"], item["cubic_header"]
        assert Build(T=lanes, MAXDIM=addressable).WPR * lanes == addressable
        with pytest.raises(ValueError, match="too large"):
            Build(T=lanes, MAXDIM=addressable + lanes)
        assert baseline(Build(T=lanes, MAXDIM=cubic), *[cubic] * 3).header["dma_st"] == cubic**2 // lanes
        with pytest.raises(IllegalProgram):
            baseline(Build(T=lanes, MAXDIM=cubic + lanes), *[cubic + lanes] * 3)
        # 128 rows do not fit one instruction either, so show that the header alone sets the same ceiling.
        assert cube_in_halves(lanes, cubic).header["mm_rows"] == cubic**3 // lanes**2
        with pytest.raises(IllegalProgram, match="rule 10"):
            cube_in_halves(lanes, cubic + lanes)


def test_inputs_and_outputs(vectors):
    cases = [item for item in vectors["images"] if "C_after" in item]
    assert len(cases) == 2
    for item in cases:
        build = build_of(item)
        blank = [0] * build.MAXDIM**2
        a, b, before, after = (
            np.array(item.get(key, blank), np.int8).reshape(build.MAXDIM, -1)
            for key in ("A", "B", "C_before", "C_after")
        )
        np.testing.assert_array_equal(run_image(image(item), build, a, b, before), after)


def test_timeline(vectors):
    timeline = vectors["timeline"]
    done = {}
    for name, cycles in timeline["done"].items():
        if isinstance(cycles, list):
            done |= {f"{name}({i},{j})": cycle for (i, j), cycle in np.ndenumerate(cycles)}
        else:
            done[name] = cycles
    timing = time_program(generate(timeline["program_id"], Build(MAXDIM=16, QD=timeline["QD"])))
    assert {name: cycle + 2 for name, cycle in timing.last_ticks.items()} == done
    # The timeline is of an older revision, which signals the end one cycle later than the frozen design.
    assert timing.cycles + 1 == timeline["cycles"]


def test_faster_programs(vectors):
    build = Build()
    assert len(vectors["faster_programs"]["items"]) == 14
    for item in vectors["faster_programs"]["items"]:
        m, k, n = item["shape"]
        a, b, c = random_regions(build, bound=5)
        weights = b[:k, :n].copy()
        for k_tile, n_tile, row, block in item.get("weight_tiles", ()):
            tile = b[row : row + 4, 4 * block : 4 * block + 4]
            weights[4 * k_tile : 4 * k_tile + 4, 4 * n_tile : 4 * n_tile + 4] = tile
        expected = after_gemm(c, a[:m, :k], weights, item["relu"])
        np.testing.assert_array_equal(run_image(image(item), build, a, b, c), expected)
        assert time_image(image(item), build).cycles == item["model_cycles"]


def counted(runs, status):
    return [row for row in runs if row["status"] == status and row["cycles"].isdigit()]


def test_exact_on_the_default_build(runs):
    rows = counted(runs, "current")
    assert len(rows) == 22
    assert [row["timing"].cycles for row in rows] == [int(row["cycles"]) for row in rows]
    assert not any(row["timing"].caveats for row in rows)


def test_within_two_cycles_on_other_builds(runs):
    rows = counted(runs, "current_other_build")
    assert len(rows) == 77
    misses = [row for row in rows if abs(row["timing"].cycles - int(row["cycles"])) > 2]
    # One figure is published for QD=32, but is the model's figure for QD=16 to the cycle.
    assert [(row["program_id"], row["QD"], row["cycles"]) for row in misses] == [
        ("baseline_64x64x64_T4_D64", "32", "20807")
    ]
    assert time_program(baseline(Build(QD=16, DMA_WORDS=16), 64, 64, 64)).cycles == 20807


def test_hangs_exactly_where_the_rtl_does(runs):
    hung = [row["cycles"] == "hang" for row in runs]
    assert sum(hung) == 19
    assert [row["timing"].cycles is None for row in runs] == hung
