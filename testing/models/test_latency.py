"""A model's cycles are those of a warm call on a card."""

import pytest
import torch

from tilelang.pytorch import compile

from .support import TENSIX, random

GAP = 8000  # cycles, on Wormhole
FINITE = {"assume_finite": True}


def parts_of(report):
    return {row["part"]: row["cycles"] for row in report.tables["Latency"]}


def test_the_latency_has_every_part_once():
    weight = random(64, 64).bfloat16()
    report = compile(
        lambda x: ((x @ weight).reshape(2, 20, 128) + 1).softmax(-1), random(80, 64).bfloat16(), target=TENSIX
    ).report()
    *parts, whole = parts_of(report).values()
    assert report.origin == "model" and report.cycles == whole == sum(parts) > report.counts["floor_cycles"]
    kernels, moves, gaps, uploads, downloads = parts
    assert kernels > 0 < moves and gaps == GAP * report.counts["launches"]
    assert sum(row["cycles"] for row in report.tables["Layers"]) == kernels + moves + gaps
    # The weights are there already. A tile of 2 KiB takes 128 cycles.
    assert (uploads, downloads) == (GAP + 6 * 128, GAP + 8 * 128)
    assert f"{whole / 1000:,.1f} µs" in report.bottleneck


@pytest.mark.parametrize(("options", "launches"), [(None, 2), (FINITE, 1)])
def test_an_exact_form_is_dispatched_though_it_does_nothing(options, launches):
    weight = random(64, 64).bfloat16()
    report = compile(lambda x: x @ weight, random(32, 64).bfloat16(), target=TENSIX, options=options).report()
    assert parts_of(report)["Gaps between launches"] == GAP * launches


def test_the_floor_counts_only_the_rows_that_an_embedding_reads():
    with torch.device("meta"):
        table = torch.nn.Embedding(1 << 20, 64).bfloat16()
    report = compile(table, torch.zeros(1, 32, dtype=torch.int64), target=TENSIX).report()
    assert report.counts["floor_cycles"] < 3000 < report.cycles
