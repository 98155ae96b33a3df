"""The same few random kernels each time. `python -m testing.fuzz` runs thousands."""

import pytest
from hypothesis import HealthCheck, given, settings

from .trials import judge, trials


@pytest.mark.parametrize(("kind", "count"), [("tenstorrent", 30), ("cpu", 15), ("tinytpu", 5)])
def test_random_kernels_agree_with_the_reference(kind, count):
    outcomes = []

    @settings(
        max_examples=count, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(trials(kind))
    def check(trial):
        outcomes.append(judge(trial))

    check()
    assert outcomes.count("agreed") > 0.8 * count
