"""The claims gate. A claim says how far a model has got on one machine; the gate runs it, and accepts nothing else.

*legal*: its programs assemble and finish. *correct*: they also pass verification. *confirmed*: each is also, word for
word, a program that was measured on RTL at this very configuration.
"""

import json
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CompileError
from ..host.options import given_options
from ..pytorch import UnsupportedModel
from ..targets.resolve import Target, find_backend, resolve_target
from .documents import Field, write_text
from .verify import verify
from .workload import SUITE, Workload, suite

CLAIMS = Path(__file__).with_name("claims.json")
FORMAT_VERSION = 1
TIERS = ("refused", "legal", "correct", "confirmed")
_SUBJECT, _RESULT = ("model", "target", "options"), ("tier", "cycles", "origin", "refused_ops")


@dataclass(frozen=True)
class Verdict:
    """`earned` is what a claim about this model and machine should say. It is None if there is no such machine."""

    claim: dict[str, Any]
    earned: dict[str, Any] | None
    failure: str | None


def subject_of(claim: dict[str, Any]) -> str:
    """The model, the machine and the options, in one line."""
    machine = claim["target"]
    try:
        evaluation = find_backend(str(machine.get("kind"))).evaluation
    except CompileError:
        evaluation = None
    parameters = {key: machine.get(key, "?") for key in evaluation.main_parameters} if evaluation else machine
    return " ".join([claim["model"], *(f"{key}={value}" for key, value in (parameters | claim["options"]).items())])


def earned_by(workload: Workload, target: Target, options: Any) -> dict[str, Any]:
    try:
        compiled = workload.compile(target, options)
    except UnsupportedModel as error:
        return {"tier": "refused", "refused_ops": sorted({each.op for each in error.refusals})}
    evaluation = target.backend.evaluation
    assert evaluation is not None, "`_machine` refuses such a target"
    measured = [evaluation.measured_cycles(each.kernel.executable) for each in compiled._integer_layers()]
    is_correct = verify(workload, target, options).passed
    if is_correct and all(measured):
        return {"tier": "confirmed", "cycles": sum(filter(None, measured)), "origin": "measured"}
    return {"tier": "correct" if is_correct else "legal", "cycles": compiled.report().cycles, "origin": "model"}


def read_claims(path: str | os.PathLike[str]) -> list[Field]:
    claims = Field.read(path).versioned(FORMAT_VERSION).record(["claims"], ["format_version"])["claims"]
    if not claims.items():
        claims.fail("is empty, so there is nothing to check")
    for claim in claims.items():
        claim.record((*_SUBJECT, "tier"), _RESULT)
        claim["model"].choice(list(SUITE))
        claim["tier"].choice(TIERS)
        claim["target"].entries()
        claim["options"].entries()
    return claims.items()


def check_claims(
    path: str | os.PathLike[str] = CLAIMS, models: Collection[str] = (), target: Any = None
) -> Iterator[Verdict]:
    """Runs each claim on its own machine. Given a `target`, a claim about another machine fails."""
    claims = read_claims(path)
    if unclaimed := [name for name in models if all(claim["model"].value != name for claim in claims)]:
        raise CompileError(f"{path} has no claim about {unclaimed[0]}")
    running = None if target is None else resolve_target(target)
    for claim in (each for each in claims if not models or each["model"].value in models):
        try:
            own = _machine(claim, running)
        except CompileError as error:
            yield Verdict(claim.value, None, f"cannot be paired with a machine: {error}")
            continue
        earned = earned_by(suite(claim["model"].value), own, claim["options"].value)
        yield Verdict(claim.value, earned, _failure(claim.value, earned))


def _machine(claim: Field, running: Target | None) -> Target:
    stated = claim["target"].value
    target = resolve_target(stated)
    given_options(target.backend, claim["options"].value)
    if target.backend.evaluation is None:
        raise CompileError(f"the programs of {target.backend.kind} cannot be compared with measured ones")
    configuration = target.backend.evaluation.parameters(target.description)
    # A default may have been another when the figure was taken, so an absent key matches nothing.
    if absent := [key for key in configuration if key not in stated]:
        raise CompileError(f"it does not give {', '.join(absent)}")
    if running and running.backend is not target.backend:
        raise CompileError(f"it is about {target.backend.kind}, and the gate is running {running.backend.kind}")
    other = target.backend.evaluation.parameters(running.description) if running else configuration
    if differing := [key for key in configuration if configuration[key] != other[key]]:
        raise CompileError(", ".join(f"its {key} is {configuration[key]} and not {other[key]}" for key in differing))
    return target


def _failure(claim: dict[str, Any], earned: dict[str, Any]) -> str | None:
    if claim["tier"] == "refused" and earned["tier"] != "refused":
        return "the probe maps, and is meant not to"
    if claim["tier"] == "confirmed" and earned["tier"] == "correct":
        return "is only correct: not every program is one that was measured on RTL at this configuration"
    for key in _RESULT:
        if claim.get(key) != earned.get(key):
            return f"claims the {key} {json.dumps(claim.get(key))}, but the run gives {json.dumps(earned.get(key))}"
    return None


def write_claims(path: str | os.PathLike[str], verdicts: Collection[Verdict]) -> None:
    """Replaces each claim that was run with what it earned, and leaves the others."""
    claims = [each.value for each in read_claims(path)]
    for verdict in (each for each in verdicts if each.earned):
        claims[claims.index(verdict.claim)] = {key: verdict.claim[key] for key in _SUBJECT} | (verdict.earned or {})
    lines = ",\n".join(f"    {json.dumps(each)}" for each in claims)
    write_text(path, f'{{\n  "format_version": {FORMAT_VERSION},\n  "claims": [\n{lines}\n  ]\n}}\n')
