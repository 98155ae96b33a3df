"""A kernel's IR part of the way through the pipeline."""

from unittest import mock

import tilelang
from tilelang.host import job, passes


class _Reached(BaseException):
    pass


def module_after(name, func, out_idx=(-1,), target="wormhole", **keywords):
    def lower(backend, mod):
        steps = passes.pipeline_of(backend)
        raise _Reached(passes.run_passes(steps[: list(map(passes.pass_name, steps)).index(name) + 1], mod))

    with mock.patch.object(job, "lower", lower), mock.patch.object(job.Job, "from_cache", return_value=None):
        try:
            tilelang.compile(func, list(out_idx), target=target, **keywords).get_kernel_source()
        except _Reached as reached:
            return reached.args[0]
    raise AssertionError("the kernel was not lowered")
