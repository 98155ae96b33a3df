"""A seeded sample of the mutants that benchmarks/tenstorrent_mutations.py tries in full."""

import random

import pytest

from .mutations import KERNELS, UNNOTICED, VERIFIERS, Specimen

SAMPLE = 20


@pytest.mark.parametrize("name", KERNELS)
def test_a_broken_rule_is_noticed_or_harmless(name):
    specimen = Specimen(name)
    outcomes = {mutant: specimen.outcome(mutant) for mutant in random.Random(name).sample(specimen.mutants(), SAMPLE)}
    unnoticed = [mutant for mutant, outcome in outcomes.items() if outcome == UNNOTICED]
    assert [str(mutant) for mutant in unnoticed if not mutant.may_be_legal] == []
    assert list(outcomes.values()).count(VERIFIERS) > SAMPLE / 2
