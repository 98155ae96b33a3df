"""What a trace fixes, and how each is dealt with. The trace calls are those of replays.py, but in the last test."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.runtime.devices import has_card
from tilelang_backends.tenstorrent.runtime.memory import TtnnMemory
from tilelang_backends.tenstorrent.runtime.trace import Trace

from .replays import replaying

pytestmark = pytest.mark.real_stack

FIRST = ["upload", "launch", "download"]
CAPTURE = ["upload", "begin", "launch", "end", "refill", "execute", "download"]
REPLAY = ["refill", "execute", "download"]


@T.prim_func
def row_maxima(X: T.Tensor((32, 32), "bfloat16"), Y: T.Tensor((64, 32), "bfloat16")):
    """It has a guard, and leaves half of its output as the zeros that it starts with."""
    with T.Kernel(1):
        x, most = T.alloc_fragment((32, 32), "bfloat16"), T.alloc_fragment(32, "bfloat16")
        T.copy(X, x)
        T.reduce_max(x, most)
        for i, j in T.Parallel(32, 32):
            Y[i, j] = x[i, j] - most[i]


class Case:
    def __init__(self, arch, device):
        self.kernel = tilelang.compile(row_maxima, out_idx=[1], target={"kind": arch, "grid": [1, 1]})
        self.device, self.memory, self.trace = device, TtnnMemory(), Trace("maxima")
        self.numbers = np.random.default_rng(0)

    def launches(self, tensors):
        # What the first call gives is freed at once, and yet written by every replay.
        self.kernel(*tensors)
        return [self.kernel(self.memory.slice(self.kernel(*tensors), 0, 0, 32, 1))]

    def check(self, odd=0, key=None):
        x = self.numbers.integers(-9, 9, (32, 32)).astype("bfloat16")
        x[3, 3] = odd
        (y,) = self.trace(self.device, key, [x], lambda: [self.memory.upload(x)], self.launches)
        expected = x.astype("f") - x.astype("f").max(1, keepdims=True)
        np.testing.assert_array_equal(self.memory.download(y, "float32"), np.pad(expected, [(0, 32), (0, 0)]))


def test_replays_take_new_inputs_and_spare_what_is_allocated_later(ttnn, arch, device):
    with replaying(ttnn, device) as replays:
        case = Case(arch, device)
        for calls in FIRST, CAPTURE, REPLAY:
            case.check()
            assert replays.taken() == calls

        ones = np.ones((32, 32), np.float32)
        later = [case.memory.upload(ones) for _ in range(8)]
        replays.taken()
        case.check()
        assert replays.taken() == ["release", *CAPTURE]
        assert all(np.array_equal(case.memory.download(each, "float32"), ones) for each in later)

        case.check(odd=-np.inf)  # the exact form follows
        alarm = case.trace._capture.alarm
        assert alarm.cpu().to_numpy().all()
        case.check()
        assert not alarm.cpu().to_numpy().any()

        replays.taken()
        case.check(key="other sizes")
        assert replays.taken() == ["release", *FIRST] and not replays.traces

        replays.room = 1
        with pytest.warns(RuntimeWarning, match="launch by launch.* larger trace_region_size"):
            case.check(key="other sizes")
        assert not replays.traces


def test_up_to_the_real_call(arch, device, monkeypatch):
    monkeypatch.delenv("TT_METAL_SLOW_DISPATCH_MODE", raising=False)
    case = Case(arch, device)
    case.check()
    if has_card():
        case.check(), case.check()
        assert case.trace.is_replaying
    else:
        with pytest.warns(RuntimeWarning, match="could not trace it: Not supported for slow dispatch"):
            case.check()
