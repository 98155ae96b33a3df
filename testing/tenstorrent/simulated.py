"""Holds the timing model to the simulator of the real stack, whose cycles do not depend on the host's speed."""

import json
import os
from pathlib import Path

import pytest

from tilelang_backends.tenstorrent.runtime.devices import default_device, import_ttnn


def timed_target(arch, grid=(2, 2)):
    return {"kind": "tenstorrent", "arch": arch, "grid": list(grid), "cost_model": "wolfpine"}


def assert_model_is_near(kernel, bound, *inputs):
    """Of the launches of the last call, where TT_LAUNCH_LOG names a log of the simulator's cycles."""
    if "TT_LAUNCH_LOG" not in os.environ:
        pytest.skip("TT_LAUNCH_LOG names no log of the simulator's cycles")
    report = kernel.report(*inputs)
    _assert_near(report, _logged()[-report.counts["launches"] :], bound)


def timed_call(kernel, *inputs):
    """Gives a call's result. Where there is such a log, the model must be within 15% of all that the call launches."""
    if "TT_LAUNCH_LOG" not in os.environ:
        return kernel(*inputs)
    before = len(_logged())
    result = kernel(*inputs)
    _assert_near(kernel.report(*inputs), _logged()[before:], 0.15)
    return result


def _logged():
    """The cycles of each launch so far."""
    import_ttnn().synchronize_device(default_device())
    log = Path(os.environ["TT_LAUNCH_LOG"])
    return [json.loads(line)["cycles"] for line in log.read_text().splitlines()] if log.exists() else []


def _assert_near(report, launches, bound):
    print(f"{report.cycles:,} modelled cycles, and {sum(launches):,} simulated")
    assert report.cycles == pytest.approx(sum(launches), rel=bound)
