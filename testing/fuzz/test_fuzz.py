"""The same few random kernels each time. `python -m testing.fuzz` runs thousands."""

import random
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings

import tilelang

from .trials import KINDS, defined_by, judge, trial, trials


@pytest.mark.parametrize(("kind", "count"), [("tenstorrent", 30), ("cpu", 15), ("tinytpu", 5)])
def test_random_kernels_agree_with_the_reference(kind, count):
    outcomes = [judge(trial(random.Random(seed), kind)) for seed in range(count)]
    assert outcomes.count("agreed") > 0.8 * count


@pytest.mark.parametrize("family", ["threads", "small_shapes", "unseen"])
def test_the_families_of_edge_cases(family):
    drawn = [trial(random.Random(seed), kind, None, [family]) for seed, kind in enumerate(KINDS[:2] * 4)]
    outcomes = [judge(replace(each, options={})) for each in drawn]  # some options ask for a refusal
    assert outcomes == ["agreed"] * 8


@pytest.mark.parametrize(
    "family", ["blocks", "formats", "lanes", "long_rows", "loops", "masks", "roundings", "cancellations"]
)
def test_the_families_of_tenstorrents_optimiser(family):
    outcomes = [judge(trial(random.Random(seed), "tenstorrent", None, [family])) for seed in range(5)]
    assert outcomes.count("agreed") >= 4


@settings(max_examples=10, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(trials("tenstorrent"))
def test_what_hypothesis_draws_is_well_typed(drawn):
    assert tilelang.compile(defined_by(drawn.program.source)["main"], [-1], target="reference").params[-1].name == "Out"
