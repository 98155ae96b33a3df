"""The same few random kernels each time. `python -m testing.fuzz` runs thousands."""

import random

import pytest
from hypothesis import HealthCheck, given, settings

import tilelang

from .trials import judge, traced, trial, trials


@pytest.mark.parametrize(("kind", "count"), [("tenstorrent", 30), ("cpu", 15), ("tinytpu", 5)])
def test_random_kernels_agree_with_the_reference(kind, count):
    outcomes = [judge(trial(random.Random(seed), kind)) for seed in range(count)]
    assert outcomes.count("agreed") > 0.8 * count


@settings(max_examples=10, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(trials("tenstorrent"))
def test_what_hypothesis_draws_is_well_typed(drawn):
    assert tilelang.compile(traced(drawn.program.source), [-1], target="reference").params[-1].name == "Out"
