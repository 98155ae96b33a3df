"""Two checks, kept apart: each program against its spec, and the whole model against PyTorch."""

from typing import Any

from .specs.compiled import CompiledSpec
from .verification import Verification
from .workload import Workload, as_workload, require_torch


def verify(
    workload: str | Workload,
    target: Any = "tinytpu",
    options: Any = None,
    *,
    execution_backend: str | None = None,
    tolerance: float | None = None,
) -> Verification:
    """Compiles and checks a model. An integer-valued one must be exact; others' tolerance follows their dtype."""
    workload = as_workload(workload)
    require_torch()
    from .trials import default_tolerance, reference_of, run_trials

    compiled = workload.compile(target, options, execution_backend)
    checks = {each.layer.name: CompiledSpec(each).check() for each in compiled._integer_layers()}
    trials = list(run_trials(workload, compiled))
    tolerance = default_tolerance(workload, compiled, trials) if tolerance is None else tolerance
    target_name = compiled._settings.target.backend.kind
    return Verification(workload.name, target_name, checks, trials, tolerance, reference_of(compiled))
