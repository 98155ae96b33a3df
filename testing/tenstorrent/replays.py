"""A stand-in for ttnn's trace calls, which need fast dispatch. It needs only ttnn and NumPy.

As on a card, a capture runs none of our launches and allows no transfer. A replay launches the recorded descriptors,
with the addresses and arguments that they had, whatever lies there by then. ttnn's own moves are replayed by NumPy.
"""

import itertools
import os
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import numpy as np

MOVES = {
    "reshape": lambda result, x, *shapes: x.reshape(result),
    "permute": lambda result, x, order: x.transpose(order),
    "slice": lambda result, x, *bounds: x[tuple(itertools.starmap(slice, zip(*bounds, strict=True)))],
    "concat": lambda result, parts, axis: np.concatenate(parts, axis),
}


class Replays:
    """`calls` has the names of the calls that a trace is about, in order. A trace has room for `room` launches."""

    def __init__(self, ttnn, device):
        self.calls, self.traces, self.room = [], {}, 1000
        self._ttnn, self._recording, self._numbers = ttnn, None, itertools.count()
        self._launch, self._write, self._read = ttnn.generic_op, ttnn.copy_host_to_device_tensor, ttnn.Tensor.cpu
        # ttnn wants tensors with a launch, though the addresses are among its arguments.
        form = ttnn.Shape([32, 32]), ttnn.bfloat16, ttnn.TILE_LAYOUT
        self._any = ttnn.allocate_tensor_on_device(*form, device, ttnn.DRAM_MEMORY_CONFIG)

    def taken(self):
        """The calls since this was last asked, with each run of equal ones as one."""
        calls, self.calls = self.calls, []
        return [name for name, _ in itertools.groupby(calls)]

    def begin_trace_capture(self, device, cq_id):
        self.calls.append("begin")
        self._recording = self.traces[number := next(self._numbers)] = []
        return number

    def end_trace_capture(self, device, number, cq_id):
        self.calls.append("end")
        self._recording, size = None, len(self.traces[number])
        if size > self.room:
            raise RuntimeError(f"Creating trace buffers of size {size}B, but only {self.room}B is for trace region.")

    def execute_trace(self, device, number, cq_id, blocking):
        self.calls.append("execute")
        for step in self.traces[number]:
            step()

    def release_trace(self, device, number):
        self.calls.append("release")
        del self.traces[number]

    def generic_op(self, tensors, program):
        self.calls.append("launch")
        if self._recording is None:
            self._launch(tensors, program)
        else:
            self._recording.append(partial(self._launch, [self._any, self._any], program))

    def transfer(self, name, own):
        def checked(*args, **kwargs):
            assert self._recording is None, f"a {name} during a capture"
            self.calls.append(name)
            return own(*args, **kwargs)

        return checked

    def move(self, name, own):
        def recorded(source, *args):
            result = own(source, *args)
            is_view = not isinstance(source, list) and source.buffer_address() == result.buffer_address()
            if self._recording is not None and not is_view:
                self._recording.append(partial(self._move, name, result, source, args))
            return result

        return recorded

    def _move(self, name, result, source, args):
        ttnn = self._ttnn

        def array(tensor):
            rows = self._read(tensor).to(ttnn.ROW_MAJOR_LAYOUT)
            return (ttnn.to_dtype(rows, ttnn.float32) if "FLOAT" in tensor.dtype.name else rows).to_numpy()

        given = [array(each) for each in source] if isinstance(source, list) else array(source)
        moved = np.ascontiguousarray(MOVES[name](tuple(result.shape), given, *args))
        self._write(ttnn.Tensor(moved, result.dtype).to(ttnn.TILE_LAYOUT), result)


@contextmanager
def replaying(ttnn, device):
    replays = Replays(ttnn, device)
    names = "begin_trace_capture", "end_trace_capture", "execute_trace", "release_trace", "generic_op"
    stand_ins = {name: getattr(replays, name) for name in names}
    stand_ins |= {name: replays.move(name, getattr(ttnn, name)) for name in MOVES}
    stand_ins["to_device"] = replays.transfer("upload", ttnn.to_device)
    stand_ins["copy_host_to_device_tensor"] = replays.transfer("refill", ttnn.copy_host_to_device_tensor)
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(ttnn, **stand_ins))
        stack.enter_context(patch.object(ttnn.Tensor, "cpu", replays.transfer("download", ttnn.Tensor.cpu)))
        stack.enter_context(patch.dict(os.environ))
        os.environ.pop("TT_METAL_SLOW_DISPATCH_MODE", None)  # TT-Metal has read it already
        yield replays
