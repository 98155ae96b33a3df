"""The files in format_1/ were written by the first release, and keep their meaning."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tilelang.cli.main import main
from tilelang.workloads import claims, compile_spec, load_spec, scope, suite, sweep

STORED = Path(__file__).with_name("format_1")


@pytest.mark.parametrize("name", ["fan_out_l1", "cnn_l1", "mlp_tiny_l0"])
def test_a_spec_is_written_back_as_it_was(name):
    loaded = load_spec(path := STORED / f"{name}.json")
    assert loaded.to_json() == path.read_text()
    assert all(each.passed for each in compile_spec(loaded, "cpu").check())


def test_a_spec_still_saturates():
    loaded = load_spec(STORED / "fan_out_l1.json")
    tens = [np.full(loaded.shape(each), 10, each.dtype) for each in loaded.operands]
    np.testing.assert_array_equal(compile_spec(loaded)(*tens), np.full((4, 16), 127))


def test_claims_are_still_earned():
    verdicts = claims.check_claims(STORED / "claims.json", ["mlp_tiny", "fan_out", "mlp_bias"])
    assert [each.failure for each in verdicts] == [None] * 5


def test_a_scope_map_says_what_its_models_were_compared_with(tmp_path):
    path = shutil.copy(STORED / "scope_map.json", tmp_path)
    (old,) = json.loads(Path(path).read_text())["maps"]
    configuration, sections = {key: old[key] for key in ("target", "options")}, ["shapes", "entries", "assumptions"]
    now = scope.recorded(scope.SCOPE_MAP, configuration, sections)
    assert now["entries"]["cnn"].startswith("exact against PyTorch with each layer clipped to int8;")
    for _ in range(2):  # as it was stored, and after it has been written in today's format
        assert scope.recorded(path, configuration, [*sections, "ops"]) == now | {"ops": old["ops"]}
        scope.record(path, configuration, {})


def test_a_sweep_gives_the_same_points_and_keeps_its_journal(tmp_path):
    journal = Path(shutil.copy(STORED / "points.jsonl", tmp_path))
    result = sweep([suite("mlp_tiny"), suite("fan_out")], {"DMA_WORDS": [1, 16]}, folder=tmp_path)
    assert result.points == json.loads((STORED / "sweep.json").read_text())["points"]
    assert journal.read_text().startswith((STORED / "points.jsonl").read_text())


def test_a_report_has_the_same_fields_and_figures(capsys):
    assert main(["workloads", "report", "fan_out", "--json"]) == 0
    now, old = json.loads(capsys.readouterr().out), json.loads((STORED / "report.json").read_text())
    assert old.keys() <= now.keys()
    assert all(now[key] == old[key] for key in ("cycles", "origin", "host_work"))
    assert old["counts"].items() <= now["counts"].items()
