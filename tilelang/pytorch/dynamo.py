"""The backend that `torch.compile` finds through the entry-point group `torch_dynamo_backends`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..errors import CompileError
from ..host.options import given_options
from ..targets.resolve import resolve_target
from .capture.dynamo_graph import Prepared, prepared
from .model import CompiledModel, settings_of


def backend(
    graph: Any,
    example_inputs: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles at the first call, when every size is known, and where torch does not wrap or swallow a refusal."""
    own = prepared(graph, example_inputs)
    models: list[CompiledModel] = []

    def run(*inputs: Any) -> Any:
        if not models:
            models.append(_model(own, dict(options or {}), mode))
        return models[0](*(inputs[at].item() if at in own.numbers else inputs[at] for at in own.positions))

    return run


def _model(graph: Prepared, options: dict[str, Any], mode: str | None) -> CompiledModel:
    if mode is not None:
        raise CompileError(f"the tilelang backend has no mode {mode!r}", hint='give options={"target": ...}')
    if "calibration" in options:
        hint = "leave it out, or use tilelang.pytorch.compile"
        raise CompileError("torch.compile may split a model, so each graph is calibrated on its own inputs", hint=hint)
    report = options.pop("report", None)
    if report is not None and not callable(report):
        raise TypeError(f"the option report must be a function that takes a Report, such as print, not {report!r}")
    own = {key: options.pop(key) for key in inspect.signature(settings_of).parameters if key in options}
    own["options"] = given_options(resolve_target(own.get("target")).backend, own.get("options"), options)
    settings = settings_of(**{"name": "the graph", **own})
    return CompiledModel(graph.graph, settings, (), graph.weights, report, lambda _: graph.run_time)
