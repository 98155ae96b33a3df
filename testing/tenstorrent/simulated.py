"""Holds the timing model to the simulator of the real stack, whose cycles do not depend on the host's speed."""

import json
import os
from pathlib import Path

import pytest


def timed_target(arch, grid=(2, 2)):
    return {"kind": "tenstorrent", "arch": arch, "grid": list(grid), "cost_model": "wolfpine"}


def assert_model_is_near(kernel, bound, *inputs):
    """Of the launches of the last call, where TT_LAUNCH_LOG names a log of the simulator's cycles."""
    if "TT_LAUNCH_LOG" not in os.environ:
        pytest.skip("TT_LAUNCH_LOG names no log of the simulator's cycles")
    report = kernel.report(*inputs)
    lines = Path(os.environ["TT_LAUNCH_LOG"]).read_text().splitlines()[-report.counts["launches"] :]
    simulated = sum(json.loads(line)["cycles"] for line in lines)
    print(f"{report.cycles:,} modelled cycles, and {simulated:,} simulated")
    assert report.cycles == pytest.approx(simulated, rel=bound)
