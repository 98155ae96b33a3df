"""Each example checks itself against torch, on whichever target is the default."""

import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

FOLDER = Path(__file__).parents[1] / "examples"
EXAMPLES = sorted(path.stem for path in FOLDER.glob("*.py") if "def main():" in path.read_text())
NOT_YET = {
    "tenstorrent": "attention_decode attention_mla attention_varlen convolution embedding fp8_cast gemm "
    "gemm_block_sparse gemm_grouped gemm_int4 gemm_split_k",
}


@pytest.mark.parametrize("target", ["reference", "cpu", "tenstorrent"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, target, monkeypatch, request):
    if name in NOT_YET.get(target, "").split():
        request.applymarker(pytest.mark.xfail(reason="the target cannot lower this yet"))
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", target)
    monkeypatch.syspath_prepend(FOLDER)
    torch.manual_seed(0)
    runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")
