"""The suite: verification, the claims gate, the scope map and sweeps."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module

import pytest
import torch

from tilelang import CompileError
from tilelang.cli.main import main
from tilelang.pytorch import UnsupportedModel
from tilelang.workloads import SUITE, Workload, claims, scope, suite, sweep, verify

sweeps = import_module("tilelang.workloads.sweep")
BASELINE = {"mapping": "baseline"}
WIDENING = {"DMA_WORDS": [1, 16]}


@pytest.mark.parametrize("name", ["mlp_tiny", "mlp_deep", "mlp_small", "mlp_wide", "fan_out", "cnn"])
def test_the_suite_is_exact_on_tinytpu(name):
    # The searches of the larger layers are long, and are those of the mapper's own tests.
    verification = verify(name, options=BASELINE if name.startswith("mlp") and name != "mlp_tiny" else None)
    assert verification.passed and verification.tolerance == 0, verification
    assert all(trial.outputs and not trial.differing for trial in verification.trials)
    assert verification.trials[-1].saturated < 0.05 < verification.trials[1].saturated
    assert all(len(checks) == 4 for checks in verification.checks.values()) and len(verification.checks) > 1


def test_verification_names_what_it_compared_with():
    heading = str(verify("mlp_tiny", options=BASELINE)).splitlines()[0].strip()
    assert heading == "mlp_tiny on tinytpu exactly matches PyTorch with each layer clipped to int8"
    model = torch.nn.Linear(4, 4, bias=False).requires_grad_(False)
    model.weight.fill_(10)
    workload = Workload("tens", model, x := torch.full((4, 4), 10.0))
    assert workload.compile("tinytpu")(x).unique().tolist() == [400]
    assert str(verify(workload)).splitlines()[0].strip() == "tens on tinytpu exactly matches PyTorch"
    assert replace(workload, saturate=True).compile("cpu")(x).unique().tolist() == [127]


def test_verification_allows_for_the_rounding_of_large_integers_in_float32():
    x = torch.arange(-8.0, 8).reshape(4, 4) * 15
    verification = verify(Workload("large", lambda x: x + 2**24 + x, x))
    assert verification.passed and verification.tolerance == 1e-5 and verification.trials[0].differing, verification


@pytest.mark.parametrize("name", SUITE)
def test_the_suite_runs_on_tenstorrent(name):
    verification = verify(name, "wormhole")
    assert verification.passed and verification.tolerance == 0.005, verification


def test_the_probes_bias_maps_and_its_sigmoid_does_not():
    with pytest.raises(UnsupportedModel) as caught:
        verify("mlp_bias")
    assert [each.op for each in pickle.loads(pickle.dumps(caught.value)).refusals] == ["sigmoid"]
    verification = verify(replace(suite("mlp_bias"), fallback=True), options=BASELINE)
    assert verification.passed and list(verification.checks) == ["mlp_bias_l0"]


def test_trials_that_all_saturate_do_not_pass():
    verification = verify("mlp_tiny", options=BASELINE)
    assert "proves little" in replace(verification, trials=verification.trials[:2]).failures[0]


def recorded_claim(model="mlp_tiny", mapping="baseline"):
    found = (each.value for each in claims.read_claims(claims.CLAIMS))
    return next(each for each in found if (each["model"], each["options"]["mapping"]) == (model, mapping))


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


@pytest.fixture
def gate(tmp_path):
    def run(claim, **keywords):
        (path := tmp_path / "claims.json").write_text(json.dumps({"claims": [claim]}))
        (verdict,) = claims.check_claims(path, **keywords)
        return verdict.failure

    return run


def test_only_a_measured_program_is_confirmed(gate):
    confirmed, correct = recorded_claim(), recorded_claim(mapping="search")
    assert (confirmed["tier"], confirmed["cycles"], confirmed["origin"]) == ("confirmed", 1150, "measured")
    assert (correct["tier"], correct["origin"]) == ("correct", "model")
    assert [gate(each) for each in (confirmed, correct, recorded_claim("mlp_bias", "search"))] == [None] * 3
    assert "only correct" in gate(correct | {"tier": "confirmed", "origin": "measured"})
    assert "claims the cycles 1000" in gate(confirmed | {"cycles": 1000})


def test_a_claim_needs_its_whole_configuration(gate):
    claim = recorded_claim()
    assert "does not give QD" in gate(claim | {"target": without(claim["target"], "QD")})
    assert "its QD is 16 and not 32" in gate(claim, target={"kind": "tinytpu", "QD": 32})
    # The same words run on this build, and in the same cycles, but nobody measured that.
    assert "only correct" in gate(claim | {"target": claim["target"] | {"NAR": 256}})
    with pytest.raises(CompileError, match=r"claims\[0\]\.tier: this key is missing"):
        gate(without(claim, "tier"))


def test_a_probe_that_maps_fails_the_gate(gate, monkeypatch):
    probe = suite("mlp_bias")
    monkeypatch.setattr(claims, "suite", lambda name: replace(probe, model=probe.model[0]))
    assert "the probe maps" in gate(recorded_claim("mlp_bias", "search") | {"options": BASELINE})


def test_the_scope_map_is_compared_only_with_its_own_configuration(tmp_path, capsys):
    command = ["workloads", "scope", "--section", "assumptions"]
    assert main([*command, "--check"]) == 0
    assert main([*command, "--check", "-t", '{"kind": "tinytpu", "QD": 32}']) == 1
    assert "has no map of" in capsys.readouterr().err
    command += ["--file", str(path := tmp_path / "map.json"), "-t", "reference"]
    assert main([*command, "--emit"]) == 0
    path.write_text(path.read_text().replace('"sound"', '"fine"', 1))
    assert main([*command, "--check"]) == 1
    assert "was: fine\n  now: sound" in capsys.readouterr().out


def test_the_recorded_maps_have_every_section_and_nothing_wrong():
    for entry in json.loads(scope.SCOPE_MAP.read_text())["maps"]:
        cells = [cell for section in scope.SECTIONS for cell in entry[section].values()]
        assert list(entry["entries"]) == list(SUITE) and not any(
            cell.startswith(("WRONG", "UNSOUND")) for cell in cells
        )


def test_a_sweep_gives_the_published_burst_widening(tmp_path):
    with ThreadPoolExecutor(2) as executor:
        result = sweep(
            ["mlp_tiny", "mlp_deep", "mlp_small"], WIDENING, options=BASELINE, executor=executor, folder=tmp_path
        )
    published = [1150, 863, 2117, 1534, 2781, 1821]
    assert (
        [each["cycles"] for each in result.points] == [each["measured_cycles"] for each in result.points] == published
    )
    assert (tmp_path / "sweep.csv").read_text().splitlines()[2] == "mlp_tiny,16,863,model,2,0.2496,863,"
    assert json.loads((tmp_path / "sweep.json").read_text())["points"] == result.points
    assert (tmp_path / "sweep.png").read_bytes().startswith(b"\x89PNG") and "34.5%" in str(result)


def test_an_interrupted_sweep_resumes(tmp_path, monkeypatch):
    ran, own = [], sweeps.time_layers

    def time_layers(*task):
        ran.append(task[1]["DMA_WORDS"])
        return own(*pickle.loads(pickle.dumps(task)))  # as a worker in another process gets it

    def interrupt(done, total):
        if done == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(sweeps, "time_layers", time_layers)
    monkeypatch.setattr(sweeps.Sweep, "plot", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        sweep("mlp_tiny", WIDENING, options=BASELINE, folder=tmp_path, progress=interrupt)
    with (tmp_path / "points.jsonl").open("a") as journal:
        journal.write('{"format_version": 1, "ke')
    for _ in range(2):
        assert [each["cycles"] for each in sweep("mlp_tiny", WIDENING, options=BASELINE, folder=tmp_path).points] == [
            1150,
            863,
        ]
    assert ran == [1, 16]


def test_a_sweep_goes_on_past_machines_that_refuse():
    workloads = [replace(suite("mlp_tiny"), name="=1+1"), "mlp_bias"]
    result = sweep(workloads, {"QD": [1, 8, 16]}, options=BASELINE)
    reasons = [each["refusal"] for each in result.points]
    assert (
        "QD must be at least 2" in reasons[0]
        and "hang" in reasons[1]
        and reasons[2] is None
        and "sigmoid" in reasons[5]
    )
    assert result.to_csv().splitlines()[3].startswith("'=1+1,16,1150")
    with pytest.raises(CompileError, match="did you mean 'DMA_WORDS'"):
        sweep("mlp_tiny", {"DMA_WORD": [1, 16]})


def test_more_cores_take_fewer_cycles_on_tenstorrent():
    one, four = sweep("mlp_wide", {"grid": [[1, 1], [2, 2]]}, target="wormhole").points
    assert four["cycles"] < one["cycles"] and four["measured_cycles"] is None


def test_the_commands_write_specs_and_screen_bursts(tmp_path, capsys):
    assert main(["workloads", "specs", "mlp_small", "-o", str(tmp_path)]) == 0
    specs = capsys.readouterr().out.split()
    assert main(["workloads", "sweep", *specs, "--vary", "mapping=baseline"]) == 0
    assert main(["workloads", "burst", "mlp_deep"]) == 0
    printed = capsys.readouterr().out
    assert "1,636" in printed and "1,145" in printed
    assert [line.split()[-1] for line in printed.splitlines() if "mlp_deep_l" in line] == ["240", "240", "240", "180"]
