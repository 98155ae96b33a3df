"""A compiled model, as its user holds it."""

import copy
import os
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import CompileError
from ..host import switches
from ..host.export import write_export
from ..host.hints import resolve_execution_backend
from ..host.options import given_options
from ..ops.integer.compiled import CompiledLayer
from ..report import Report
from ..targets.recorder import Recorder
from ..targets.resolve import resolve_target
from ..tensors import is_torch
from .capture.autocast import without_autocast
from .capture.calibrate import Int8Ranges, calibrate, fitted, require_calibrated
from .capture.calls import as_call, copied_calls, flatten, signature_of
from .capture.captured import Captured
from .capture.exchange import Exchange, require_apart, whole, write_back
from .capture.gradients import (
    copied_arguments,
    gradient_places,
    has_tangents,
    needs_gradients,
    on_backward,
    outlines,
    with_backward,
    with_gradients_of,
)
from .capture.interface import interface_of
from .capture.padding import StaticGraph
from .capture.random_state import RandomState
from .capture.read_graph import GraphReader
from .capture.sizes import Place, every_axis, run_time_places
from .capture.weight_names import WeightNames, compiled_module
from .graph.nodes import Refused
from .planner.lowering import Lowered, Settings, UnsupportedModel, lower
from .runtime.export import export_files
from .runtime.program import Program
from .runtime.report import Layer, layers_of, report_of
from .training import Training

# torch.export changes global state while it traces.
_COMPILING = threading.RLock()
_MOST_VARIANTS = 64


@dataclass(frozen=True)
class _Variant:
    """The model for one kind of call."""

    captured: Captured
    graph: StaticGraph
    lowered: Lowered
    program: Program
    exchange: Exchange
    scales: Mapping[str, float] | None
    names: WeightNames


class CompiledModel:
    """Call it as you would the model. New shapes compile it again, and so does any change to the model.

    For a graph of `torch.compile`, which guards Python's state itself, `weights` are the positions of its weights
    among its arguments. `run_time` gives the places among a call's leaves of the sizes that need no new compilation.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        settings: Settings,
        calibration: Sequence[tuple[list[Any], Any]] = (),
        weights: Collection[int] | None = None,
        on_compile: Callable[[Report], Any] | None = None,
        run_time: Callable[[Sequence[Any]], Collection[Place]] = lambda _: (),
    ) -> None:
        self._model, self._settings, self._on_compile = model, settings, on_compile
        self._calibration, self._weights, self._is_from_dynamo = calibration, weights or (), weights is not None
        self._run_time = run_time
        # By signature, and then by the weights: torch.compile gives one graph to all the modules of a class.
        self._variants: dict[Any, dict[Any, list[_Variant]]] = {}  # the most recently used are last
        self._latest: _Variant
        self._example: tuple[list[Any], Any]
        self._latest_has_gradients = False
        self._trainings: dict[Any, list[Training]] = {}  # by the exact signature; the most recently used are last
        self._latest_training: Training | None = None
        self._untraced: WeakKeyDictionary[Captured, str] = WeakKeyDictionary()  # why each has no joint graph

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args, kwargs)
        if training := self._training(leaves, structure):
            captured, names, has_gradients = training.captured, training.names, True
            random_state, values = RandomState(captured.generators), copied_arguments(captured, leaves, training.places)
            if captured.changed:
                require_apart(captured, leaves)
            results, saved = training.run_forward(values)
        else:
            variant = self._variant(leaves, structure)
            captured, names, values, saved = variant.captured, variant.names, None, []
            captured.require_weights("called")
            random_state = RandomState(captured.generators)
            results = self._results(variant, leaves, structure, random_state)
            has_gradients = needs_gradients(captured, leaves)
        if has_gradients:
            key, places = self._training_key(leaves, structure), gradient_places(captured, leaves)
            train = partial(self._train, key, captured, names, places)
        if _runs_in_torch_too(captured, has_gradients) or has_tangents(captured, leaves):
            random_state.rewind()
            captured.undo_reads()
            changes = len(captured.changed)  # torch makes them
            own = whole(results[changes:])
            results[changes:] = with_gradients_of(self._model(*args, **kwargs), own)
            if has_gradients and not training:
                on_backward(results[changes:], partial(train, outlines(captured, leaves), frozenset()))
        else:
            if has_gradients:
                values = values or copied_arguments(captured, leaves)
                backward = partial(_backward, train, training, random_state)
                results = with_backward(captured, leaves, values, whole(results), random_state, backward, saved)
            write_back(captured, leaves, results)
        return captured.unflatten(results, leaves)

    @property
    def layers(self) -> list[Layer]:
        """The steps of the latest call, or before any, of the example."""
        return layers_of(self._latest_training.forward if self._latest_training else self._latest.program)

    @property
    def backward_layers(self) -> list[Layer]:
        """The steps of the latest call's backward pass, once one has been compiled for it."""
        return layers_of(self._latest_training.backward) if self._latest_training else []

    def report(self) -> Report:
        """A row for each of `layers`, and all that the host does."""
        if self._latest_training:
            report = self._latest_training.report()
        else:
            report = report_of(self._latest.program, self._settings.name, self._settings.target)
        return replace(report, host_work=[*report.host_work, *self._work_of_torch()])

    def export(self, folder: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
        """Writes the model, its weights and a run.py that needs only ttnn, in place of any earlier export.

        It takes calls with the sizes of these arguments, or without any, of the example.
        """
        settings, fixed = self._settings, copy.copy(self)
        recorder = _recorder(settings)
        leaves, structure = flatten(args, kwargs) if args or kwargs else self._example
        fixed._run_time = lambda _: ()
        variant = fixed._variant(leaves, structure)
        _require_exportable(settings.name, variant.captured, variant.program)
        interface = interface_of(self._model, variant.captured, variant.graph, leaves)
        files = export_files(settings.name, variant.program, variant.lowered.results, interface, recorder)
        write_export(Path(folder), files)

    def __repr__(self) -> str:
        return (
            f"<CompiledModel {self._settings.name} for {self._settings.target.backend.kind}, {len(self.layers)} layers>"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "CompiledModel":
        """The copy follows a copy of the model, which it captures when it is called."""
        copied = memo[id(self)] = copy.copy(self)
        copied._model, copied._variants, copied._trainings = copy.deepcopy(self._model, memo), {}, {}
        return copied

    def _work_of_torch(self) -> list[str]:
        captured, work = (self._latest_training or self._latest).captured, []
        if captured.unseen:
            work.append(f"capture the model at each call, as it uses {captured.unseen}, which may have changed")
        if _runs_in_torch_too(captured, self._latest_has_gradients):
            reason = "changes Python state" if captured.has_side_effects else "steers autograd itself"
            work.append(f"run the model in torch too, as it {reason}")
        if self._latest.graph.is_padded and not self._latest_training:
            work.append(
                "pad the inputs to the capacities of their run-time sizes, make their masks, and trim the results"
            )
        if fixed_by := self._latest.graph.fixed_by:
            work.append(f"plan the model again for each new size that reaches {' or '.join(fixed_by)}")
        if self._latest_has_gradients:
            work.append(self._work_for_gradients(captured))
        if self._settings.quantize and not self._calibration:
            work.append("calibrate again in torch if a call's numbers do not suit the scales")
        return work

    def _work_for_gradients(self, captured: Captured) -> str:
        if self._settings.is_integer or _runs_in_torch_too(captured, True):
            return "run any backward pass in torch"
        if captured in self._untraced:
            return f"run any backward pass in torch, as {self._untraced[captured]}"
        if self._latest_training:
            return "run the optimiser, and any backward pass that is to be differentiated again, in torch"
        return "compile the backward pass when one is first run"

    def _training_key(self, leaves: Sequence[Any], structure: Any) -> Any:
        return signature_of(leaves, structure), self._instance(leaves)

    def _training(self, leaves: Sequence[Any], structure: Any) -> Training | None:
        """A model is taken to be in training once a backward pass has gone through it."""
        trainings = self._trainings and self._trainings.get(self._training_key(leaves, structure))
        for each in reversed(trainings or ()):
            is_wanted = needs_gradients(each.captured, leaves) and not has_tangents(each.captured, leaves)
            if is_wanted and gradient_places(each.captured, leaves) == each.places and each.serves(leaves):
                self._latest_training, self._latest_has_gradients = each, True
                return each
        return None

    def _train(
        self,
        key: Any,
        captured: Captured,
        names: WeightNames,
        places: list[int],
        values: list[Any],
        wanted: frozenset[int],
    ) -> Training | None:
        """The passes that take the gradients of the `wanted` outputs, or None if torch must."""
        with _COMPILING:
            if self._settings.is_integer or captured in self._untraced:
                return None
            trainings = self._trainings.pop(key, [])
            found = next((x for x in trainings if (x.captured, x.places, x.wanted) == (captured, places, wanted)), None)
            self._trainings[key] = trainings
            try:
                training = found or Training(captured, names, values, places, wanted, self._settings)
            except Refused as reason:
                self._untraced[captured] = str(reason)
                if wanted and not self._settings.fallback:
                    warnings.warn(f"{self._settings.name}'s backward pass runs in torch, as {reason}", stacklevel=2)
                return None
            others = [x for x in trainings if x is not training and x.captured.is_unchanged(x.places)]
            self._trainings[key] = [*others, training][-_MOST_VARIANTS:]
            if len(self._trainings) > _MOST_VARIANTS:
                del self._trainings[next(iter(self._trainings))]
            self._latest_training, self._latest_has_gradients = training, True
            if not found:
                self._announce()
            return training

    def _integer_layers(self) -> list[CompiledLayer]:
        return [each for each in self._latest.program.kernels.values() if isinstance(each, CompiledLayer)]

    def _results(self, variant: _Variant, leaves: list[Any], structure: Any, random_state: RandomState) -> list[Any]:
        if variant.scales is None:
            return self._run(variant, leaves)
        if self._calibration:
            require_calibrated(variant.captured, leaves, variant.scales)
            return self._run(variant, leaves)
        ranges = Int8Ranges()
        results = self._run(variant, leaves, ranges.observe)
        if ranges.are_suited or (scales := fitted(variant.captured, leaves, variant.scales)) == variant.scales:
            return results
        with _COMPILING:
            earlier, variant = variant, self._lowered(variant.captured, leaves, scales)
            self._keep(self._signature(leaves, structure), leaves, variant, earlier)
            self._announce()
        random_state.rewind()
        return self._run(variant, leaves)

    def _run(self, variant: _Variant, leaves: Sequence[Any], observe: Any = None) -> list[Any]:
        memory = variant.program.memory
        device = self._settings.target, type(memory), memory.locate()
        with without_autocast():
            return variant.exchange(variant.captured, leaves, partial(variant.program, observe=observe), device)

    def _places(self, leaves: Sequence[Any]) -> list[Place]:
        """Integer layers are scheduled and calibrated for their exact shapes."""
        return [] if self._settings.is_integer else run_time_places(leaves, self._run_time(leaves))

    def _signature(self, leaves: Sequence[Any], structure: Any) -> Any:
        return signature_of(leaves, structure, self._places(leaves))

    def _instance(self, leaves: Sequence[Any]) -> Any:
        return tuple([id(leaves[position]) for position in self._weights])

    def _capture(self, leaves: Sequence[Any], structure: Any, signature: Any) -> Captured:
        instances = self._variants.get(signature, {})
        own = dict.fromkeys(each.captured for each in reversed(instances.get(self._instance(leaves), ())))
        if captured := next((each for each in own if each.serves(leaves) and each.is_unchanged()), None):
            return captured
        others = (each.captured for variants in instances.values() for each in variants if self._is_from_dynamo)
        if captured := next((each for each in others if each.serves(leaves) and each.kernels_hold()), None):
            return captured.with_weights_of(leaves)
        captured = Captured(self._model, leaves, structure, self._weights, self._is_from_dynamo, self._places(leaves))
        self._weights = captured.weight_positions  # one that the graph changes is an input like any other
        return captured

    def _variant(self, leaves: list[Any], structure: Any, compiles: bool = True) -> _Variant:
        with _COMPILING:
            signature = self._signature(leaves, structure)
            captured = self._capture(leaves, structure, signature)
            instances = self._variants.get(signature, {})
            own = reversed(instances.get(self._instance(leaves), ()))
            alike = (each for each in own if each.captured is captured or captured.equals(each.captured))
            if earlier := next((each for each in alike if each.graph.fits(leaves)), None):
                variant, is_new = replace(earlier, captured=captured), False
            else:
                # Another module of the class, or this one with its earlier weights, may have had the same graph.
                same = (each for some in instances.values() for each in some if each.captured.graph is captured.graph)
                graph = next((each.graph for each in same if each.graph.fits(leaves)), None)
                self._drop_outdated()
                if self._settings.is_integer:
                    captured.require_weights("made into integer layers, which depend on the weights' values")
                scales = self._scales(captured, leaves) if self._settings.quantize else None
                variant, is_new = self._lowered(captured, leaves, scales, compiles, graph), graph is None
            self._latest_training, self._latest_has_gradients = None, needs_gradients(captured, leaves)
            self._keep(signature, leaves, variant, earlier)
            if is_new:
                self._announce()
            return variant

    def _drop_outdated(self) -> None:
        for signature, instances in list(self._variants.items()):
            for instance, variants in list(instances.items()):
                current = {each for each in {each.captured for each in variants} if each.is_unchanged()}
                variants[:] = [each for each in variants if each.captured in current]
                if not variants:
                    del instances[instance]
            if not instances:
                del self._variants[signature]

    def _scales(self, captured: Captured, leaves: list[Any]) -> Mapping[str, float]:
        if not self._calibration:
            return fitted(captured, leaves, {})
        kinds = {signature_of(*sample): sample for sample in self._calibration}
        graphs = {signature: self._capture(*sample, signature) for signature, sample in kinds.items()}
        return calibrate((graphs[signature_of(*sample)], sample[0]) for sample in self._calibration)

    def _lowered(
        self,
        captured: Captured,
        leaves: list[Any],
        scales: Mapping[str, float] | None,
        compiles: bool = True,
        graph: StaticGraph | None = None,
    ) -> _Variant:
        with without_autocast():
            graph = graph or StaticGraph(captured, leaves, rewrites=not self._settings.is_integer)
            names = WeightNames.of(compiled_module() if self._is_from_dynamo else self._model, captured, leaves)
            read = partial(GraphReader, graph.of(captured), leaves, names=names)
            try:
                lowered = lower(read, self._settings, scales, compiles)
            except UnsupportedModel as error:
                if not graph.varies:
                    raise
                exact = StaticGraph(captured, leaves, rewrites=True, refused=error.refusals[0].node)
                return self._lowered(captured, leaves, scales, compiles, exact)
        program = Program(lowered.outputs, lowered.kernels, lowered.memory, lowered.int64_limit, lowered.in_torch)
        return _Variant(
            captured, graph, lowered, program, Exchange(graph, lowered.results, program.positions), scales, names
        )

    def _keep(self, signature: Any, leaves: Sequence[Any], variant: _Variant, earlier: _Variant | None) -> None:
        instances = self._variants[signature] = self._variants.pop(signature, {})
        instance = self._instance(leaves)
        others = [each for each in instances.get(instance, ()) if each is not earlier]
        instances[instance], self._latest = [*others, variant][-_MOST_VARIANTS:], variant
        if len(self._variants) > _MOST_VARIANTS:
            del self._variants[next(iter(self._variants))]

    def _announce(self) -> None:
        if self._on_compile:
            self._on_compile(self.report())


def _backward(
    train: Callable[[list[Any], frozenset[int]], Training | None],
    ran: Training | None,
    random_state: RandomState,
    values: list[Any],
    gradients: dict[int, Any],
    saved: list[Any],
) -> list[Any] | None:
    """`ran` is what made `saved`. Other passes save other tensors, so their forward pass must be run first."""
    wanted = frozenset(gradients)
    if (training := ran if ran and ran.wanted == wanted else train(values, wanted)) is None:
        return None
    if training is not ran:
        with random_state.replayed():
            _, saved = training.run_forward(values)
    return training.run_backward(values, saved, gradients)


def _runs_in_torch_too(captured: Captured, has_gradients: bool) -> bool:
    return captured.has_side_effects or (has_gradients and captured.hides_gradients)


def _recorder(settings: Settings) -> Recorder:
    problem, backend = f"{settings.name} cannot be exported", settings.target.backend
    if backend.recorder is None:
        raise CompileError(f"{problem} for the target {backend.kind}", hint="compile it for a Tenstorrent target")
    if settings.is_integer:
        hint = "export the float model; the option bfloat8_weights makes its weights small"
        raise CompileError(f"{problem} with int8 layers, which leave part of their work to the host", hint=hint)
    if switches.compile_only():
        raise CompileError(f"{problem} while TILELANG_COMPILE_ONLY is set, as that skips each kernel's call")
    return backend.recorder(settings.target.description)


def _require_exportable(name: str, captured: Captured, program: Program) -> None:
    """An export has only the graph."""
    captured.require_weights("exported")
    if nodes := ", ".join(program.in_torch):
        hint = "the report says why; rewrite those nodes, or export only the part of the model without them"
        raise CompileError(f"{name} cannot be exported, as these nodes run in torch: {nodes}", hint=hint)
    if captured.unseen:
        hint = "read that outside the model, and pass it as a tensor"
        raise CompileError(f"{name} cannot be exported, as it uses {captured.unseen} at each call", hint=hint)
    if captured.has_side_effects:
        hint = "keep its state in tensors that it changes in place, as a static cache does, and remove any hooks"
        raise CompileError(f"{name} cannot be exported, as each call changes Python state", hint=hint)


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


def prepare(
    model: Callable[..., Any],
    inputs: Any,
    settings: Settings,
    calibration: Iterable[Any] | None = None,
    compiles: bool = True,
    dynamic: bool = False,
) -> CompiledModel:
    if not isinstance(dynamic, bool):
        raise TypeError(f"dynamic must be True or False, not {dynamic!r}")
    if not callable(model):
        raise TypeError(f"the model must be a torch.nn.Module or a function, not {type(model).__name__}")
    if calibration is not None and not settings.quantize:
        raise ValueError("calibration is for quantisation; pass quantize=True too")
    samples = [] if calibration is None else copied_calls(calibration)
    if calibration is not None and not samples:
        raise ValueError("calibration holds no inputs")
    example = as_call(inputs)
    for leaves, _ in (example, *samples):
        if not any(map(is_torch, leaves)):
            raise TypeError("the inputs must be a torch tensor, or a tuple or dict that holds one")
    compiled = CompiledModel(model, settings, samples, run_time=every_axis if dynamic else lambda _: ())
    compiled._variant(*example, compiles)
    compiled._example = example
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
    dynamic: bool = False,
    name: str | None = None,
) -> CompiledModel:
    """Compiles a module or a function. `inputs` is an example: a tensor, a tuple or a dict of keywords.

    Nodes that cannot be mapped raise one `UnsupportedModel`, or with `fallback` run in torch. `quantize` makes int8
    layers of a float model, with scales from `calibration`, which holds inputs like the example, or else from the calls
    themselves. `saturate` says that an integer-valued model's layers are meant to saturate to int8. With `dynamic`,
    the sizes of the inputs are run-time values.
    """
    name = name or getattr(model, "__name__", type(model).__name__)
    settings = settings_of(name, target, options, execution_backend, fallback, quantize, saturate)
    return prepare(model, inputs, settings, calibration, dynamic=dynamic)
