"""`tilelang workloads burst`: the backend's screen of each layer, with no second machine compiled for."""

from typing import Any

from ..errors import CompileError
from ..host.options import given_options
from ..targets.resolve import resolve_target
from .workload import Workload


def burst_screen(
    workload: Workload, target: Any, options: Any = None, words: int | None = None
) -> list[dict[str, Any]]:
    resolved = resolve_target(target)
    evaluation = resolved.backend.evaluation
    if evaluation is None:
        raise CompileError(f"{resolved.backend.kind} has no operand burst to widen")
    compiled = workload.compile(resolved, given_options(resolved.backend, evaluation.published_options, options))
    return [
        {
            "layer": each.layer.name,
            "shape": "x".join(map(str, each.layer.dims.values())),
            **evaluation.screen(each.kernel.executable, each.report().cycles, words),
        }
        for each in compiled._integer_layers()
    ]
