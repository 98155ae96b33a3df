"""What stands between checked arguments and a run: the target's index width, and TILELANG_COMPILE_ONLY."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ..backend import Arguments, Executable
from ..ir.signature import size_vars, tensor_params
from ..target import data_layout
from ..target.description import seen_from
from ..target.scopes import index_problem
from . import switches
from .job import Job

IndexLimit: TypeAlias = Callable[[Sequence[int]], str | None] | None


def index_limit(job: Job) -> IndexLimit:
    """What is wrong with a shape; or None where compiling has checked them all, or none can be too large."""
    func, index = job.func, seen_from(job.module, job.func).get(data_layout.KEY, {}).get(data_layout.INDEX, 64)
    if not any(map(size_vars, tensor_params(func))) or index == 64:
        return None
    return partial(index_problem, dtype=f"int{index}", latitude=job.target.backend.latitude)


def run_call(executable: Executable, arguments: Arguments, limit: IndexLimit) -> None:
    if limit is not None:
        for name, tensor in arguments.tensors.items():
            if problem := limit(tensor.shape):
                raise ValueError(f"parameter {name} {problem}")
    if switches.compile_only():
        warnings.warn("TILELANG_COMPILE_ONLY is set, so no kernel runs, and outputs hold no result", stacklevel=1)
    else:
        executable.run(arguments)
