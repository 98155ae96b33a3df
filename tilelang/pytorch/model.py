"""A compiled model, as its user holds it."""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ..host.hints import resolve_execution_backend
from ..host.options import given_options
from ..host.targets import resolve_target
from ..host.tensors import as_array, to_torch
from ..models.graph import Node
from ..models.program import Layer
from ..report import Report
from ..specs.compiled import CompiledSpec
from .calibrate import calibrate
from .capture import Captured, flatten, signature_of
from .lowering import Lowered, Settings, lower

# torch.export changes global state while it traces.
_COMPILING = threading.RLock()


@dataclass
class _Variant:
    """The model for one kind of call, and the state of its weights when those were prepared."""

    captured: Captured
    lowered: Lowered
    state: list[Any]


class CompiledModel:
    """Call it as you would the model. New shapes compile it again, and changed weights are prepared again."""

    def __init__(
        self,
        model: Callable[..., Any],
        settings: Settings,
        calibration: Sequence[tuple[list[Any], Any]] = (),
        weights: Collection[int] = (),
        on_compile: Callable[[Report], Any] | None = None,
    ) -> None:
        self._model, self._settings, self._weights, self._on_compile = model, settings, weights, on_compile
        self._calibration = calibration
        self._captured: dict[Any, Captured] = {}
        self._variants: dict[Any, _Variant] = {}
        self._latest: _Variant

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args, kwargs)
        variant = self._variant(leaves, structure)
        arrays = [
            _input(x) if isinstance(x, torch.Tensor) and n not in self._weights else x for n, x in enumerate(leaves)
        ]
        tensors = map(to_torch, variant.lowered.program(arrays))
        return variant.captured.unflatten(
            [next(tensors) if isinstance(x, Node) else x for x in variant.lowered.results]
        )

    @property
    def layers(self) -> list[Layer]:
        """The steps of the latest call, or before any, of the example."""
        return self._latest.lowered.program.layers

    def report(self) -> Report:
        """A row for each of `layers`, and all that the host does."""
        return self._latest.lowered.program.report(self._settings.name, self._settings.target)

    def __repr__(self) -> str:
        return (
            f"<CompiledModel {self._settings.name} for {self._settings.target.backend.kind}, {len(self.layers)} layers>"
        )

    def _specs(self) -> list[CompiledSpec]:
        return [each for each in self._latest.lowered.program.kernels.values() if isinstance(each, CompiledSpec)]

    def _key(self, leaves: Sequence[Any], structure: Any) -> Any:
        modes = [each.training for each in self._model.modules()] if isinstance(self._model, torch.nn.Module) else []
        return signature_of(leaves, structure), *modes

    def _capture(self, leaves: Sequence[Any], structure: Any) -> Captured:
        if (key := self._key(leaves, structure)) not in self._captured:
            self._captured[key] = Captured(self._model, leaves, structure, self._weights)
        return self._captured[key]

    def _variant(self, leaves: list[Any], structure: Any, compiles: bool = True) -> _Variant:
        with _COMPILING:
            key, captured = self._key(leaves, structure), self._capture(leaves, structure)
            variant, state = self._variants.get(key), captured.state(leaves)
            is_stale = variant is None or variant.state != state
            if variant is not None and is_stale:
                # The weights may have new shapes or dtypes too.
                self._captured.clear()
                captured = self._capture(leaves, structure)
                state = captured.state(leaves)
            if variant is None or is_stale:
                scales = None
                if self._settings.quantize:
                    samples = self._calibration or [(leaves, structure)]
                    scales = calibrate((self._capture(*sample), sample[0]) for sample in samples)
                variant = _Variant(captured, lower(captured, leaves, self._settings, scales, compiles), state)
            self._latest = self._variants[key] = variant
            if is_stale and self._on_compile:
                self._on_compile(self.report())
            return variant


def _input(tensor: torch.Tensor) -> Any:
    try:
        return as_array(tensor)
    except ValueError as error:
        raise ValueError(f"an input {error}") from None


def settings_of(
    name: str,
    target: Any = None,
    options: Any = None,
    execution_backend: str | None = None,
    fallback: bool = False,
    quantize: bool = False,
    saturate: bool = False,
) -> Settings:
    """Checks them all, so that a wrong one is not taken for a fault of some node."""
    resolved = resolve_target(target)
    for key, value in ("fallback", fallback), ("quantize", quantize), ("saturate", saturate):
        if not isinstance(value, bool):
            raise TypeError(f"{key} must be True or False, not {value!r}")
    resolve_execution_backend(resolved.backend, execution_backend)
    given = given_options(resolved.backend, options)
    return Settings(name, resolved, given, execution_backend, fallback, quantize, saturate)


def as_call(sample: Any) -> tuple[list[Any], Any]:
    """A tensor is the only argument, a tuple or list holds the arguments, and a dict holds the keywords."""
    if isinstance(sample, Mapping):
        return flatten((), sample)
    return flatten(sample if isinstance(sample, tuple | list) else (sample,), {})


def prepare(
    model: Callable[..., Any],
    inputs: Any,
    settings: Settings,
    calibration: Iterable[Any] | None = None,
    compiles: bool = True,
) -> CompiledModel:
    if not callable(model):
        raise TypeError(f"the model must be a torch.nn.Module or a function, not {type(model).__name__}")
    if calibration is not None and not settings.quantize:
        raise ValueError("calibration is for quantisation; pass quantize=True too")
    is_one = isinstance(calibration, torch.Tensor | Mapping)
    samples = [
        as_call(each) for each in ([inputs] if calibration is None else [calibration] if is_one else calibration)
    ]
    if not samples:
        raise ValueError("calibration holds no inputs")
    example = as_call(inputs)
    if not all(any(isinstance(leaf, torch.Tensor) for leaf in leaves) for leaves, _ in (example, *samples)):
        raise TypeError("the inputs must be a torch tensor, or a tuple or dict that holds one")
    kept = [
        ([x.detach().clone() if isinstance(x, torch.Tensor) else x for x in leaves], own) for leaves, own in samples
    ]
    compiled = CompiledModel(model, settings, kept if settings.quantize else ())
    compiled._variant(*example, compiles)
    return compiled


def compile(
    model: Callable[..., Any],
    inputs: Any,
    *,
    target: Any = None,
    options: Mapping[str, Any] | str | None = None,
    execution_backend: str | None = None,
    fallback: bool = False,
    quantize: bool = False,
    calibration: Iterable[Any] | None = None,
    saturate: bool = False,
    name: str | None = None,
) -> CompiledModel:
    """Compiles a module or a function for inference. `inputs` is an example: a tensor, a tuple or a dict of keywords.

    Nodes that cannot be mapped raise one `UnsupportedModel`, or with `fallback` run in torch. `quantize` makes int8
    layers of a float model, with scales from `calibration`, which holds inputs like the example and is by default just
    that. `saturate` says that an integer-valued model's layers are meant to saturate to int8.
    """
    name = name or getattr(model, "__name__", type(model).__name__)
    settings = settings_of(name, target, options, execution_backend, fallback, quantize, saturate)
    return prepare(model, inputs, settings, calibration)
