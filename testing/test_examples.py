"""Each example checks itself against torch, on whichever target is the default."""

import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = sorted(path.stem for path in FOLDER.glob("*.py") if "def main():" in path.read_text())


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, target, monkeypatch):
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", target)
    monkeypatch.syspath_prepend(FOLDER)
    torch.manual_seed(0)
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
