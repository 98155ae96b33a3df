"""The benchmark command runs, and says where each figure is from. No test judges a time."""

import json
import runpy
import sys
from pathlib import Path
from xml.etree import ElementTree

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_the_comparison(tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(sys, "argv", ["compare_backends.py", "--quick", "--out", str(tmp_path)])
    script = runpy.run_path(str(BENCHMARKS / "compare_backends.py"))
    assert script["main"]() == 0
    results = json.loads((tmp_path / "results.json").read_text())
    refused = [(row["workload"], row["target"]) for row in results["runs"] if "refused" in row]
    assert refused == [("softmax 16x16", "tinytpu")]
    modelled = [row for row in results["runs"] if "cycles" in row]
    assert len(modelled) == 5 and all(0 < row["roofline cycles"] < row["cycles"] for row in modelled)
    assert {*results["missing"], *(row["peer"] for row in results["peers"])} == set(script["peers"].SECTIONS)
    assert "1,150 (measured)" in capsys.readouterr().out
    for plot in ("roofline.svg", "peers.svg"):
        assert ElementTree.parse(tmp_path / plot).getroot().tag.endswith("svg")


def test_the_index_lists_every_script():
    page = (BENCHMARKS.parent / "docs" / "benchmarks.md").read_text()
    assert [script.name for script in BENCHMARKS.glob("*.py") if f"`{script.name}`" not in page] == []
