"""Tests as they are written for a GPU. test_run.py runs them with `tilelang run -m pytest`."""

import io
import os
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import tilelang
import tilelang.testing
from tilelang.host import hooks

EXAMPLES = Path(__file__).parents[3] / "examples" / "gpu"
IS_SIMULATED = os.environ["TILELANG_DEFAULT_TARGET"] != "cpu"
pytestmark = tilelang.testing.requires_cuda.marks()


@pytest.mark.parametrize("script", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_script(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script), "--size", "64"])
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        torch.set_default_device(None)


@tilelang.testing.requires_cuda_compute_version_ge(9, 0)
def test_each_way_to_ask_gives_a_copy_on_the_gpu():
    host, gpu = torch.zeros(3), torch.zeros(3, device="cuda")
    devices = "cuda", "cuda:0", 0, torch.device("cuda"), torch.device(0), gpu.device
    moved = [host.cuda(), host.cuda(0), host.to(gpu), host.type_as(gpu), host.to(device="cuda", non_blocking=True)]
    for device in devices:
        moved += [host.to(device), torch.as_tensor(host, device=device), torch.zeros_like(host, device=device)]
        moved += [torch.nn.Linear(1, 3).to(device).bias.data, torch.nn.Linear(1, 3, device=device).bias.data]
    array = np.zeros(3)
    moved += [torch.from_numpy(array).cuda(), torch.as_tensor(array, device="cuda"), torch.cuda.FloatTensor(3)]
    for tensor in moved:
        assert tensor.is_cuda and tensor[1:].add_(1).device == torch.device("cuda:0") and tensor.get_device() == 0
    assert not (host.any() or array.any() or host.is_cuda or (host + 1).is_cuda or gpu.cpu().is_cuda)
    assert gpu.cuda() is gpu and host.cpu() is host and not gpu.to("cpu").add_(1).is_cuda and not gpu.any()
    assert torch.empty(3, pin_memory=True).is_pinned() and not host.is_pinned()
    assert not torch.nn.Linear(1, 1).cuda().to("cpu").weight.is_cuda and torch.empty(1, device="meta").is_meta
    with torch.device("cuda"):
        assert torch.ones(1).is_cuda and not torch.ones(1, device="cpu").is_cuda
        assert torch.get_default_device().type == "cuda"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: torch.ones(1).cuda().is_cuda).result()
    torch.save(host, file := io.BytesIO())
    assert torch.load(io.BytesIO(file.getvalue()), map_location="cuda").is_cuda


def test_seeds_autocast_and_patching():
    draws = []
    for _ in range(2):
        torch.cuda.manual_seed(5)
        draws.append(torch.rand(256, device="cuda"))
    assert torch.equal(*draws) and isinstance(torch.Generator("cuda"), torch.Generator)
    x = torch.ones(2, 2).cuda()
    for context in torch.autocast("cuda"), torch.amp.autocast(device_type=x.device.type), torch.cuda.amp.autocast():
        with context:
            assert (x @ x).dtype is torch.float16 and torch.is_autocast_enabled()
    assert torch.amp.GradScaler().is_enabled() and (x.half() @ x.half()).dtype is torch.float16
    assert torch.equal(draws[0] / 448, draws[0] * (1 / 448))
    with mock.patch("torch.cuda.is_available", lambda: False):
        assert not torch.cuda.is_available()
    assert torch.cuda.is_available()


def test_events_never_time_the_simulator(monkeypatch, caplog):
    kernel, x = runpy.run_path(str(EXAMPLES / "pinned_batches.py"))["relu"](32), torch.randn(32, 32).cuda()
    simulations = []
    monkeypatch.setattr(hooks, "SIMULATIONS", [*hooks.SIMULATIONS, lambda *step: simulations.append(step[-1]())])
    start, middle, end = (torch.cuda.Event(enable_timing=True) for _ in range(3))
    start.record()
    for source in x, x, x, -x:
        kernel(source, y := torch.zeros_like(x))
        assert torch.equal(y, source.relu())
    middle.record()
    end.record()
    time = start.elapsed_time(middle)
    assert (time.origin, middle.elapsed_time(end).origin) == ("model" if IS_SIMULATED else "measured", "measured")
    assert ("is modelled" in caplog.text) == IS_SIMULATED and "is measured" in caplog.text
    if IS_SIMULATED:
        assert time.cycles == 4 * kernel.report(x, y).cycles and len(simulations) == 2
    with pytest.raises(RuntimeError, match="enable_timing"):
        start.elapsed_time(torch.cuda.Event())
