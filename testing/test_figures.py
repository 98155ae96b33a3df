"""The manual's figures are those of today's compiler and model. `python benchmarks/figures.py` renews them."""

import importlib
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "benchmarks"))
figures, results = map(importlib.import_module, ("figures", "results"))

PAGES = {page.name: page.read_text(encoding="utf-8") for page in figures.DOCS.glob("*.md")}
ADVICE = "run python benchmarks/figures.py"


@pytest.mark.parametrize("name", [*figures.MODELLED, *figures.SIMULATED])
def test_a_saved_result_is_not_stale(name):
    assert figures.current(name) == results.load(name) != [], ADVICE


def test_each_table_stands_once_and_shows_its_saved_result():
    assert [name for name, text in PAGES.items() if figures.with_tables(text) != text] == [], ADVICE
    assert sorted(re.findall(r"<!-- table: (\S+) -->", "".join(PAGES.values()))) == sorted(figures.TABLES)


def test_a_simulation_of_other_code_is_marked_and_keeps_its_figures(tmp_path, monkeypatch):
    old = results.load("scalar")[0] | {"code": "other", "modelled": 1}
    monkeypatch.setattr(results, "FOLDER", tmp_path)
    results.save("scalar", [old])
    results.save("scalar", figures.current("scalar"))
    assert results.load("scalar") == [old | {"outdated": True}]
    assert f"has changed since these were simulated: {old['case']}." in figures.markdown("scalar")


def test_the_readme_repeats_the_figures_of_the_pages_that_it_links():
    links = re.findall(r"\[([^]]*\d[^]]*)\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8"))
    numbers = [(number, page) for text, page in links for number in re.findall(r"\d+\.\d+%?", text)]
    assert numbers and [(number, page) for number, page in numbers if number not in PAGES[page]] == []


def test_the_card_is_near_published_silicon():
    held_out = [row for row in results.load("silicon-gemm") if row["half"] == "held out"]
    for rows, bound in (held_out, 0.1), (results.load("silicon-contention"), 0.2):
        assert [row["modelled"] for row in rows] == pytest.approx([row["measured"] for row in rows], rel=bound)
