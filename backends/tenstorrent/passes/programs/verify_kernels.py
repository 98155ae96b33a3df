"""Puts each launch's device programs to the static verifiers. What they cannot decide, the simulator checks."""

from collections import defaultdict
from collections.abc import Sequence

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc

from ...ir.tensix import Tensix
from ...ir.verify import barriers, dst, pages, settings
from ...ir.verify.queues import verify_queues
from ...ir.verify.state import State, follow
from ...ir.verify.steps import Step, calls_in, queues_of, read_kernel
from ..launches.separate_launches import LAUNCH
from .split_kernels import KERNEL


@nodes.module_pass
def verify_kernels(mod: Module) -> Module:
    """Checks the device programs' queues, DST sections, inits, formats and barriers."""
    launches: dict[int, dict[str, PrimFunc]] = defaultdict(dict)
    for func in (func for func in mod.functions.values() if KERNEL in func.attrs):
        launches[int(func.attrs[LAUNCH])][str(func.attrs[KERNEL])] = func
    for functions in launches.values():
        queues = queues_of(functions["compute"])
        kernels = {kernel: read_kernel(func, queues) for kernel, func in sorted(functions.items())}
        for kernel, steps in kernels.items():
            if kernel == "compute":
                _verify_compute(steps, Tensix.of(mod))
            else:
                _verify_data_mover(steps)
        verify_queues(kernels)
    return mod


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
    follow(steps, {call: [*barriers.rules(call), *pages.rules(call)] for call in calls}, state)
    barriers.finish(state, calls)
