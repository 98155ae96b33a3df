"""Takes a model's graph from `torch.export`, and has torch evaluate that graph."""

import copy
import operator
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ...errors import CompileError
from ..graph.nodes import Origin
from .autocast import uses_autocast, with_explicit_conversions, without_autocast
from .guards import Guards
from .meta_device import device_of, is_meta, mixing_devices
from .sizes import Place, Sizes, mark_dynamic
from .snapshots import snapshot_of
from .user_kernels import LAUNCH
from .watch import Watch

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NOT_THE_USERS = str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<"
READ_ONLY_THE_SHAPE = (
    "zeros_like",
    "ones_like",
    "full_like",
    "new_zeros",
    "new_ones",
    "new_full",
    "empty_like",
    "new_empty",
)


def _autograd_state(leaves: Sequence[Any]) -> tuple[bool, ...]:
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return *modes, *(getattr(x, "requires_grad", False) for x in leaves)


def _example(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """Export would take one tensor that is passed twice for a single input. It reads no values."""
    own = torch.empty_like(tensor, device=device) if tensor.layout == torch.strided else tensor.detach().clone()
    return own.requires_grad_(tensor.requires_grad)


def _export(
    model: Callable[..., Any], leaves: Sequence[Any], structure: Any, is_from_dynamo: bool, run_time: Collection[Place]
) -> tuple[torch.export.ExportedProgram, Watch, dict[int, int]]:
    """Also gives the placeholder for each of the model's results that is one."""
    watch = Watch(model, is_from_dynamo)
    device = device_of(model)
    own = [_example(x, device) if isinstance(x, torch.Tensor) else x for x in leaves]
    shapes = mark_dynamic(own, run_time)
    try:
        with watch.exporting(), mixing_devices(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own code
            warnings.filterwarnings("ignore", "A model attribute .* requires gradient")  # it gets one
            program = torch.export.export(watch.module, *pytree.tree_unflatten(own, structure), dynamic_shapes=shapes)
            returned = _returned(program.graph)
            _take_constants_for_buffers(program)
            if uses_autocast(program):
                program = with_explicit_conversions(program)
            elif any(map(_needs_functionalising, program.graph.nodes)):
                program = program.run_decompositions({})
            # torch leaves an instance norm whole, with its change unseen.
            if whole := {node.target for node in program.graph.nodes if _changes_statistics(node)}:
                program = program.run_decompositions({op: torch.export.default_decompositions()[op] for op in whole})
    except Exception as error:
        # A model for inference may do what autograd forbids.
        if torch.is_grad_enabled() and not watch.reads_autograd:
            watch.random_state.rewind()
            with torch.no_grad():
                return _export(model, leaves, structure, is_from_dynamo, run_time)
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        hint = "check that the model runs on these inputs; through torch.compile it may branch on data"
        raise CompileError(f"torch.export cannot capture the model: {cause}", hint=hint) from error
    return program, watch, returned


class Captured:
    """The graph of one kind of call, with copies of its weights. The leaves at the positions in `weights` are some.

    A graph that `is_from_dynamo` reads and changes no Python state. `unseen` names state whose changes cannot be seen.
    `hides_gradients` if those of the graph may not be the model's. Its `sizes` are those at the places in `run_time`.

    Some outputs are the new values of tensors that the model changes in place: `changed` has the placeholder for each
    of those, and `returned` for each of the model's own results that is such a tensor itself.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        leaves: Sequence[Any],
        structure: Any,
        weights: Collection[int],
        is_from_dynamo: bool = False,
        run_time: Collection[Place] = (),
    ) -> None:
        program, watch, returned = _export(model, leaves, structure, is_from_dynamo, run_time)
        self.sizes = _sizes(program, run_time)
        if run_time and not (self.sizes.are_known and not program.graph.find_nodes(op="get_attr")):
            watch.random_state.rewind()
            program, watch, returned = _export(model, leaves, structure, is_from_dynamo, ())
            self.sizes = Sizes(program.graph, leaves, run_time)  # they are all constants
        self.changed, self.output_count = _changed(program), len(program.graph_signature.output_specs)
        self.returned = {len(self.changed) + index: at for index, at in returned.items() if at in self.changed.values()}
        self._module, self.structure = program.graph_module, program.call_spec.out_spec
        self.graph = program.graph
        self.graph.eliminate_dead_code()
        self._guards = Guards(None) if is_from_dynamo else Guards(model, watch.lines)
        self._autograd = _autograd_state(leaves) if watch.reads_autograd else None
        self.unseen, self.has_side_effects = self._guards.unseen(), watch.has_side_effects
        self.hides_gradients, self._reads_values = watch.steers_autograd, watch.reads_values
        self._random_state, self._still_traces = watch.random_state, watch.still_traces

        state, positions = {**program.state_dict, **program.constants}, iter(range(len(leaves)))
        # Each of the graph's arguments is a position among the leaves, or a constant.
        self._sources: list[Any] = []
        for spec in program.graph_signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                self._sources.append(next(positions))
            else:
                found = _behind(state[spec.target], watch.tensors)
                self._sources.append(found[0])
                self.hides_gradients |= len(found) > 1
        changed = [self._sources[at] for at in self.changed.values()]
        self._buffers = {at: x for at, x in zip(self.changed.values(), changed, strict=True) if not isinstance(x, int)}
        self.weight_positions = sorted(set(weights) - {each for each in changed if isinstance(each, int)})
        own = set(map(id, self._buffers.values()))
        # The graph may hold a number that the model took out of any of these.
        self._used = [x for x in watch.tensors.values() if watch.reads_values or id(x) not in own]
        self.has_side_effects |= any(id(each) not in own for each in watch.written)
        self._take_weights(leaves)

    def _take_weights(self, leaves: Sequence[Any]) -> None:
        weights = set(self.weight_positions)
        self._weights = {
            at: snapshot_of(value)
            for at, (source, value) in enumerate(zip(self._sources, self.originals(leaves), strict=True))
            if isinstance(value, torch.Tensor) and (source is value or source in weights) and at not in self._buffers
        }
        self._snapshots = list(dict.fromkeys([*self._weights.values(), *map(snapshot_of, self._used)]))
        self._buffer_forms = [_form(each) for each in self._buffers.values()]

    def with_weights_of(self, leaves: Sequence[Any]) -> "Captured":
        """The same graph for other weights. It must be from dynamo, which passes all of them as arguments."""
        other = copy.copy(self)
        other._take_weights(leaves)
        return other

    def require_weights(self, use: str) -> None:
        """Weights on the meta device serve a report, and no other `use`, such as "called"."""
        if any(is_meta(each.copy) for each in self._weights.values()):
            raise CompileError(
                f"the model has weights on torch's meta device, so it has a report, but cannot be {use}",
                hint="load its weights first, as with model.load_state_dict(weights, assign=True)",
            )

    def constants(self, trained: Collection[int] = ()) -> dict[int, torch.Tensor]:
        """The copies of the weights, by their placeholders, but for those that are `trained`."""
        return {at: each.copy for at, each in self._weights.items() if at not in trained}

    def is_unchanged(self, trained: Collection[int] = ()) -> bool:
        """Whether the model and its weights are provably as they were. Those that are `trained` may have new values."""
        free = {id(self._weights[at].tensor()) for at in trained if at in self._weights} - {id(None)}
        if free and self._reads_values:
            free -= set(map(id, self._used))
        return (
            not self.unseen
            and self._guards.hold()
            and self.kernels_hold()
            and all(id(each.tensor()) in free or each.is_current() for each in self._snapshots)
            and self._buffer_forms == [_form(each) for each in self._buffers.values()]
        )

    def kernels_hold(self) -> bool:
        """Whether each jit function that the model calls would give the same kernel. torch.compile does not check."""
        return all(test() for test in self._still_traces)

    def serves(self, leaves: Sequence[Any]) -> bool:
        """Whether this is the graph for a call with the same signature, if the model is unchanged."""
        return (self._autograd is None or self._autograd == _autograd_state(leaves)) and self.sizes.hold(leaves)

    def undo_reads(self) -> None:
        """Lets the model's next run read what the capture read, as the two serve one call."""
        if not self.unseen:  # the capture may be from an earlier call, and read nothing that a run uses up
            return
        if stream := self._guards.consumed():
            raise CompileError(
                f"the model takes items from a {stream}, and would take them twice, as it must run in torch too",
                hint="take the items outside the model, and pass them as arguments",
            )
        self._random_state.rewind()

    def equals(self, other: "Captured") -> bool:
        """Whether two captures of one kind of call compute the same."""
        return (
            self._code is not None
            and self._code == other._code
            and (self.sizes.conditions, self.changed) == (other.sizes.conditions, other.changed)
            and self._buffer_forms == other._buffer_forms
            and self._weights.keys() == other._weights.keys()
            and all(each.equals(other._weights[at]) for at, each in self._weights.items())
        )

    @cached_property
    def _code(self) -> str | None:
        """None if the graph holds more than its code shows."""
        return None if self.graph.find_nodes(op="get_attr") else self.graph.python_code("self").src

    def originals(self, leaves: Sequence[Any]) -> list[Any]:
        """The caller's and the model's own value for each of the graph's placeholders."""
        return [leaves[each] if isinstance(each, int) else each for each in self._sources]

    def inputs(self, leaves: Sequence[Any]) -> list[Any]:
        """The leaves, and then the model's own tensors that it changes in place."""
        return [*leaves, *self._buffers.values()]

    def arguments(self, leaves: Sequence[Any]) -> list[tuple[Any, int | None]]:
        """A value for each of the graph's placeholders, with its position among `inputs` unless it is a constant."""
        buffers = {at: len(leaves) + number for number, at in enumerate(self._buffers)}
        return [
            (self._weights[at].copy, None)
            if at in self._weights
            else (x, buffers.get(at, source) if isinstance(x, torch.Tensor) else None)
            for at, (source, x) in enumerate(zip(self._sources, self.originals(leaves), strict=True))
        ]

    @cached_property
    def gradient_sources(self) -> list[frozenset[int]]:
        """For each output, the placeholders that its gradient reaches."""
        reached = {node: frozenset([at]) for at, node in enumerate(self.graph.find_nodes(op="placeholder"))}
        for node in self.graph.nodes:
            value = node.meta.get("val")
            is_integer = isinstance(value, torch.Tensor) and not (value.is_floating_point() or value.is_complex())
            if is_integer or op_name(node) in ("detach", *READ_ONLY_THE_SHAPE) or _is_a_statistic(node):
                reached[node] = frozenset()
            elif node not in reached:
                reached[node] = frozenset().union(*map(reached.__getitem__, node.all_input_nodes))
        return [reached.get(each, frozenset()) for each in self.graph.output_node().args[0]]

    @cached_property
    def generators(self) -> list[torch.Generator]:
        """Those that the graph may draw random numbers from."""
        own = [each for each in self._sources if isinstance(each, torch.Generator)]
        return [torch.default_generator, *own] if any(map(is_random, self.graph.nodes)) else []

    def varying(self, leaves: Sequence[Any]) -> set[str]:
        """The names of the nodes that depend on the inputs."""
        pairs = zip(self.graph.find_nodes(op="placeholder"), self.arguments(leaves), strict=True)
        names = {node.name for node, (_, position) in pairs if position is not None}
        for node in self.graph.nodes:
            if any(each.name in names for each in node.all_input_nodes):
                names.add(node.name)
        return names

    def run(self, values: Sequence[Any], after: Callable[[str, torch.Tensor], torch.Tensor] | None = None) -> list[Any]:
        """The outputs by torch's own operations. `after` is given each node's name and result, and may replace that."""

        class Watched(torch.fx.Interpreter):
            def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
                if target is torch.ops.aten.copy.default:  # which has no derivative
                    return args[0].clone().copy_(args[1])
                return super().call_function(target, args, kwargs)

            def run_node(self, node: torch.fx.Node) -> Any:
                result = super().run_node(node)
                return after(node.name, result) if after and isinstance(result, torch.Tensor) else result

        with without_autocast():
            return list(Watched(self._module).run(*values))

    def evaluate(self, leaves: Sequence[Any], after: Callable[[str, torch.Tensor], torch.Tensor]) -> list[Any]:
        with torch.no_grad():
            return self.run([value for value, _ in self.arguments(leaves)], after)

    def unflatten(self, outputs: Sequence[Any], leaves: Sequence[Any]) -> Any:
        """What the model returns."""
        originals = self.originals(leaves) if self.returned else ()
        own = [originals[self.returned[index]] if index in self.returned else x for index, x in enumerate(outputs)]
        return pytree.tree_unflatten(own[len(self.changed) :], self.structure)


def _form(tensor: torch.Tensor) -> Any:
    return tensor.shape, tensor.dtype


def _sizes(program: torch.export.ExportedProgram, run_time: Collection[Place]) -> Sizes:
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return Sizes(program.graph, [x.meta.get("val") for x, spec in pairs if spec.kind == InputKind.USER_INPUT], run_time)


def _behind(constant: Any, used: Mapping[int, torch.Tensor]) -> list[Any]:
    """The tensors that a constant may stand for. Export takes the `.data` of a parameter that no module holds."""
    if id(constant) in used or type(constant) is not torch.Tensor or constant.layout != torch.strided:
        return [constant]
    parameters = [x for x in used.values() if isinstance(x, torch.nn.Parameter) and not (x.is_meta or constant.is_meta)]
    return [x for x in parameters if x.is_set_to(constant)] or [constant]


def _needs_functionalising(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    is_mutable = bool(schema and schema.is_mutable) or _changes_statistics(node)
    return is_mutable or isinstance(node.target, torch._ops.HigherOrderOperator)


def _changes_statistics(node: torch.fx.Node) -> bool:
    """A norm's schema does not say that it does so in training."""
    return op_name(node) in ("batch_norm", "instance_norm", "native_batch_norm") and bool(node.args[3] and node.args[5])


def _is_a_statistic(node: torch.fx.Node) -> bool:
    """A batch norm's results but the first have no gradient."""
    return node.target is operator.getitem and node.args[1] > 0 and "batch_norm" in op_name(node.args[0])


def _returned(graph: torch.fx.Graph) -> dict[int, int]:
    """The placeholder for each output that is one, changed in place or not."""
    placeholders, found = {node: at for at, node in enumerate(graph.find_nodes(op="placeholder"))}, {}
    for index, node in enumerate(graph.output_node().args[0]):
        while isinstance(node, torch.fx.Node) and op_name(node).endswith("_") and _needs_functionalising(node):
            node = node.args[0]
        if isinstance(node, torch.fx.Node) and node in placeholders:
            found[index] = placeholders[node]
    return found


def _take_constants_for_buffers(program: torch.export.ExportedProgram) -> None:
    """Export would refuse a change to a tensor that is a plain attribute, or in a closure."""
    if any(map(_needs_functionalising, program.graph.nodes)):
        for spec in program.graph_signature.input_specs:
            if spec.kind == InputKind.CONSTANT_TENSOR:
                spec.kind, spec.persistent = InputKind.BUFFER, False


def _changed(program: torch.export.ExportedProgram) -> dict[int, int]:
    specs = program.graph_signature
    places = {(x.kind == InputKind.USER_INPUT, x.target or x.arg.name): at for at, x in enumerate(specs.input_specs)}
    return {
        index: places[spec.kind == OutputKind.USER_INPUT_MUTATION, spec.target]
        for index, spec in enumerate(specs.output_specs)
        if spec.kind != OutputKind.USER_OUTPUT
    }


def is_random(node: torch.fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def op_name(node: torch.fx.Node) -> str:
    if node.op != "call_function":
        return "input"
    target = getattr(node.target, "overloadpacket", node.target)
    namespace = getattr(node.target, "namespace", "aten")
    return f"{'' if namespace == 'aten' else f'{namespace}.'}{target.__name__}"


def origin_of(node: torch.fx.Node) -> Origin:
    if isinstance(origin := node.meta.get("origin"), Origin):  # it stands for a node of another graph
        return origin
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values() if "G['" not in path]
    frames = [x for x in _FRAME.findall(node.meta.get("stack_trace") or "") if not x[0].startswith(_NOT_THE_USERS)]
    return Origin(
        node.name,
        node.args[0].partition("#")[0] if op_name(node) == LAUNCH else op_name(node),
        _module_path(paths[-1]) if paths else "",
        ":".join(frames[-1]) if frames else "",
    )


def _module_path(path: str) -> str:
    """`layers.0` is `model.layers.0` here, and `L['self']._modules['layers']._modules['0']` to `torch.compile`."""
    path = re.sub(r"\._modules\['(.*?)'\]", r".\1", path)
    return re.sub(r"^(model\b\.?)?(L\['.*?'\](\[\d+\])?\.?)?", "", path)
