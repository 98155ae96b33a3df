"""Checks that need no reference program: configurations against each other, and against their own meaning."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..errors import CompileError, SimulationError
from ..host.binding import Binder
from ..host.check import Difference, default_tolerance
from ..host.job import Job
from ..host.kernel import JITKernel
from ..ir.nodes import PrimFunc
from ..profiler.closeness import Run
from ..profiler.flaws import Flaws
from ..targets.resolve import resolve_target
from ..tensors import as_array, first_of
from .results import reason

_Key = TypeVar("_Key")
_MASKS = {"unwritten": "never written, though another configuration writes it", "not_finite": "NaN or infinite"}


def on_cpu(func: PrimFunc, out_idx: Sequence[int], uses_cache: bool = True) -> JITKernel:
    """The CPU shows what a program computes in far less time than a simulator."""
    target = resolve_target("cpu")
    job = Job(func, target, {option.name: option.default for option in target.backend.options}, None)
    return JITKernel(job, Binder(func, list(out_idx)), job.compiled(uses_cache))


def flaws_on_cpu(func: PrimFunc, out_idx: Sequence[int], inputs: Sequence[Any], uses_cache: bool) -> Flaws:
    try:
        kernel = on_cpu(func, out_idx, uses_cache)
        return Flaws.of(kernel, inputs, Run.of(kernel, inputs))
    except CompileError:  # only its own target can run it
        return Flaws()
    except SimulationError as error:  # made-up inputs may be to blame, and then all the others fail too
        return Flaws(failure=reason(error))


def outdone(runs: Mapping[_Key, Flaws]) -> dict[_Key, str]:
    """Of runs on the same inputs, those with a flaw where another has none, and that flaw in words."""
    ran = {key: flaws for key, flaws in runs.items() if flaws.failure is None}
    losers = {key: flaws.failure for key, flaws in runs.items() if flaws.failure is not None and ran}
    for kind, words in _MASKS.items():
        left = {key: flaws for key, flaws in ran.items() if key not in losers}
        for key, flaws in left.items():
            for name, mask in getattr(flaws, kind).items():
                rivals = [getattr(each, kind) for each in left.values() if each.shapes.get(name) == mask.shape]
                if (own := mask & _in_some_not(name, rivals)).any():
                    losers[key] = f"AssertionError: {name}{list(first_of(own))} is {words}"
    return losers


def _in_some_not(name: str, masks: Sequence[Mapping[str, np.ndarray]]) -> Any:
    return np.True_ if any(name not in each for each in masks) else ~np.all([each[name] for each in masks], axis=0)


def traded_options(job: Job, others: Sequence[Job]) -> list[str]:
    """The options that the sweep varies, and by which this job may have lost accuracy."""
    lossy = [option for option in job.target.backend.options if option.is_lossy]
    changed = [option.name for option in lossy if job.options[option.name] != option.default]
    return [name for name in changed if any(other.options[name] != job.options[name] for other in others)]


def disagreement(kernel: JITKernel, other: JITKernel, inputs: Sequence[Any], rtol: float) -> str | None:
    """Where the results of `kernel` are further from those of `other` than `check`, or `rtol`, allows."""
    tolerance = max(rtol, default_tolerance(kernel.prim_func))
    ours, theirs = (Run.of(each, inputs).written(each._binder) for each in (kernel, other))
    for name in (name for name in ours if name in theirs and ours[name].shape == theirs[name].shape):
        difference = Difference.of(as_array(ours[name]), as_array(theirs[name]), tolerance)
        if difference.wrong.any():
            return f"{name} is off by {difference.error:.3g} of its largest value"
    return None
