"""Verifies what a launch's three kernels do on one core."""

from collections.abc import Sequence

from ..program import Launch
from ..tensix import Tensix
from . import barriers, dst, pages, settings
from .queues import verify_queues
from .state import State, follow
from .steps import Step, calls_in, read_kernel


def verify(launch: Launch, tensix: Tensix) -> None:
    in_order = sorted(launch.kernels, key=lambda kernel: kernel.kind)
    kernels = {kernel.kind: read_kernel(kernel, launch) for kernel in in_order}
    for kind, steps in kernels.items():
        if kind == "compute":
            _verify_compute(steps, tensix)
        else:
            _verify_data_mover(steps)
    verify_queues(kernels)


def _verify_compute(steps: Sequence[Step], tensix: Tensix) -> None:
    calls, state = list(calls_in(steps)), State()
    rules = {
        call: [*pages.rules(call), *settings.rules(call, tensix.dst_is_32_bit), *dst.rules(call, tensix.dst_tiles)]
        for call in calls
    }
    follow(steps, rules, state)
    if calls:
        dst.finish(state, calls[-1])
        settings.finish(state, calls[-1])


def _verify_data_mover(steps: Sequence[Step]) -> None:
    calls, state = list(calls_in(steps)), State()
    pages.start(state, calls)
    follow(steps, {call: [*barriers.rules(call), *pages.rules(call)] for call in calls}, state)
    barriers.finish(state, calls)
