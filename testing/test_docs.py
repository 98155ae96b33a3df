"""The manual's code runs, and its links lead somewhere."""

import importlib
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.cli.demo_kernels import gemm_relu

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md")))}
# test_cli.py, inspection/test_guides.py and host/test_autotune.py run these, and check what they print.
RUN_ELSEWHERE = {"README.md", "debugging.md", "targets.md", "tuning.md", "walkthrough.md"}


def code_of(name):
    """But for what imports an export's run.py, which needs ttnn. models/test_real_stack.py does that."""
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", PAGES[name].read_text(encoding="utf-8"))
    return "".join(block for block in blocks if not block.startswith("from run import"))


def ones(dtype, **shapes):
    return {name: np.ones(shape, dtype) for name, shape in shapes.items()}


def a_model():
    torch = pytest.importorskip("torch")
    importlib.import_module("tilelang.pytorch")
    return {"model": torch.nn.Linear(8, 4), "x": torch.ones(4, 8), "executor": None}


def a_decoder():
    """A stand-in that is quick to compile. testing/models/test_generation.py has real ones."""
    torch = pytest.importorskip("torch")
    model = torch.nn.Linear(8, 4)
    model.generate = lambda x, max_new_tokens: model(x)
    return {"torch": torch, "model": model, "inputs": {"x": torch.ones(8)}}


# What a page that shows only a few lines takes for granted.
GIVEN = {
    "generation.md": a_decoder,
    "model-export.md": a_model,
    "ops.md": lambda: ones("float32", x=(4, 8), weight=(8, 8), bias=8, a=(4, 8), b=(8, 4)),
    "pytorch.md": a_model,
    "timing.md": lambda: {"kernel": tilelang.compile(gemm_relu(64, 64, 64, "bfloat16", "float32"), target="wormhole")},
    "tinytpu.md": lambda: {"func": gemm_relu(8, 8, 8, "int8", "int32"), **ones("int8", x=(8, 8), w=(8, 8))},
    "training.md": a_model,
    "workloads.md": a_model,
}
# A page that shows a part of a kernel, inside the rest.
AROUND = {
    "reductions.md": """
rows, steps = 4, 2
@T.prim_func
def main(x: T.Tensor((rows, 128), "float32"), y: T.Tensor(rows, "float32")):
    with T.Kernel(1):
        tile, widest = T.alloc_shared((rows, 64), "float32"), T.alloc_fragment(rows, "float32")
{}
        T.copy(widest, y)
x = np.random.default_rng(0).normal(size=(rows, 128)).astype("float32")
assert (tilelang.compile(main, [-1], target="reference")(x) == abs(x).max(1)).all()
"""
}


@pytest.mark.parametrize("name", [name for name in PAGES if name not in RUN_ELSEWHERE and code_of(name)])
def test_the_code_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, given = code_of(name), {}
    if name in GIVEN or name in AROUND:
        given = {"np": np, "tilelang": tilelang, "T": T, **GIVEN.get(name, dict)()}
    if name in AROUND:
        code = AROUND[name].format(re.sub(r"(?m)^", " " * 8, code))
    (tmp_path / "page.py").write_text(code, encoding="utf-8")
    runpy.run_path(str(tmp_path / "page.py"), given, run_name="__main__")


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = []
    for page in PAGES.values():
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
