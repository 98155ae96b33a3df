"""A seeded sample of the mutants that benchmarks/tenstorrent_mutations.py tries in full."""

import random

import pytest

from .mutations import CHECK, KERNELS, UNNOTICED, VERIFIERS, Specimen

SAMPLE = 20


@pytest.mark.parametrize("name", KERNELS)
def test_a_broken_rule_is_noticed_or_harmless(name):
    specimen = Specimen(name)
    outcomes = {mutant: specimen.outcome(mutant) for mutant in random.Random(name).sample(specimen.mutants(), SAMPLE)}
    assert [str(mutant) for mutant, outcome in outcomes.items() if not mutant.allows(outcome)] == []
    assert list(outcomes.values()).count(VERIFIERS) > SAMPLE / 2


def test_a_legal_program_for_another_kernel_fails_the_check():
    specimen = Specimen("layer_norm")
    specimen.kernel.check(*specimen.inputs)
    outcomes = {specimen.outcome(mutant) for mutant in specimen.mutants() if mutant.may_be_legal}
    assert CHECK in outcomes and UNNOTICED not in outcomes
