"""Takes a model's graph from `torch.export`, and has torch evaluate that graph."""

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
from .meta_device import is_meta, mixing_devices
from .snapshots import snapshot_of
from .watch import Watch

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_NOT_THE_USERS = str(Path(torch.__file__).parent), str(Path(__file__).parents[1]), "<"
READ_ONLY_THE_SHAPE = ("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")


def _autograd_state(leaves: Sequence[Any]) -> tuple[bool, ...]:
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    return *modes, *(getattr(x, "requires_grad", False) for x in leaves)


def _example(tensor: torch.Tensor) -> torch.Tensor:
    """Export would take one tensor that is passed twice for a single input. It reads no values."""
    own = torch.empty_like(tensor, device="cpu") if tensor.is_meta else tensor.detach().clone()
    return own.requires_grad_(tensor.requires_grad)


def _export(
    model: Callable[..., Any], leaves: Sequence[Any], structure: Any, is_from_dynamo: bool
) -> tuple[torch.export.ExportedProgram, Watch]:
    watch = Watch(model, is_from_dynamo)
    own = [_example(x) if isinstance(x, torch.Tensor) else x for x in leaves]
    try:
        with watch.exporting(), mixing_devices(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own code
            warnings.filterwarnings("ignore", "A model attribute .* requires gradient")  # it gets one
            program = torch.export.export(watch.module, *pytree.tree_unflatten(own, structure))
            if uses_autocast(program):
                program = with_explicit_conversions(program)
            elif any(map(_needs_functionalising, program.graph.nodes)):
                program = program.run_decompositions({})
    except Exception as error:
        # A model for inference may do what autograd forbids.
        if torch.is_grad_enabled() and not watch.reads_autograd:
            watch.random_state.rewind()
            with torch.no_grad():
                return _export(model, leaves, structure, is_from_dynamo)
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        hint = "check that the model runs on these inputs; through torch.compile it may branch on data"
        raise CompileError(f"torch.export cannot capture the model: {cause}", hint=hint) from error
    if changed := _changed_in_place(program):
        hint = "call model.eval(), and return new tensors instead"
        raise CompileError(f"the model changes {changed[0]} in place, which a compiled one cannot", hint=hint)
    return program, watch


class Captured:
    """The graph of one kind of call, with copies of its weights. The leaves at the positions in `weights` are some.

    A graph that `is_from_dynamo` reads and changes no Python state. `unseen` names state whose changes cannot be seen.
    `hides_gradients` if those of the graph may not be the model's.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        leaves: Sequence[Any],
        structure: Any,
        weights: Collection[int],
        is_from_dynamo: bool = False,
    ) -> None:
        program, watch = _export(model, leaves, structure, is_from_dynamo)
        self._module, self._structure = program.graph_module, program.call_spec.out_spec
        self.graph = program.graph
        self.graph.eliminate_dead_code()
        self._guards = Guards(None) if is_from_dynamo else Guards(model, watch.lines)
        self._autograd = _autograd_state(leaves) if watch.reads_autograd else None
        self.unseen, self.has_side_effects = self._guards.unseen(), watch.has_side_effects
        self.hides_gradients = watch.steers_autograd
        self._random_state = watch.random_state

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
        self._weights = {
            at: snapshot_of(value)
            for at, (source, value) in enumerate(zip(self._sources, self.originals(leaves), strict=True))
            if isinstance(value, torch.Tensor) and (source is value or source in weights)
        }
        # The graph may hold a number that the model took out of any of these.
        self._used = list(watch.tensors.values())
        self._snapshots = list(dict.fromkeys([*self._weights.values(), *map(snapshot_of, self._used)]))

    def require_weights(self, use: str) -> None:
        """Weights on the meta device serve a report, and no other `use`, such as "called"."""
        if any(is_meta(each.copy) for each in self._snapshots):
            raise CompileError(
                f"the model has weights on torch's meta device, so it has a report, but cannot be {use}",
                hint="load its weights first, as with model.load_state_dict(weights, assign=True)",
            )

    def is_unchanged(self) -> bool:
        """Whether the model and its weights are provably as they were."""
        return not self.unseen and self._guards.hold() and all(each.is_current() for each in self._snapshots)

    def is_current(self, leaves: Sequence[Any]) -> bool:
        return (self._autograd is None or self._autograd == _autograd_state(leaves)) and self.is_unchanged()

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

    def arguments(self, leaves: Sequence[Any]) -> list[tuple[Any, int | None]]:
        """A value for each of the graph's placeholders, with its position among the leaves unless it is a constant."""
        return [
            (self._weights[at].copy, None)
            if at in self._weights
            else (x, source if isinstance(x, torch.Tensor) else None)
            for at, (source, x) in enumerate(zip(self._sources, self.originals(leaves), strict=True))
        ]

    @cached_property
    def gradient_sources(self) -> list[frozenset[int]]:
        """For each output, the placeholders that its gradient reaches."""
        reached = {node: frozenset([at]) for at, node in enumerate(self.graph.find_nodes(op="placeholder"))}
        for node in self.graph.nodes:
            value = node.meta.get("val")
            is_integer = isinstance(value, torch.Tensor) and not (value.is_floating_point() or value.is_complex())
            if is_integer or op_name(node) in ("detach", *READ_ONLY_THE_SHAPE):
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
            def run_node(self, node: torch.fx.Node) -> Any:
                result = super().run_node(node)
                return after(node.name, result) if after and isinstance(result, torch.Tensor) else result

        with without_autocast():
            return list(Watched(self._module).run(*values))

    def evaluate(self, leaves: Sequence[Any], after: Callable[[str, torch.Tensor], torch.Tensor]) -> list[Any]:
        with torch.no_grad():
            return self.run([value for value, _ in self.arguments(leaves)], after)

    def unflatten(self, outputs: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(list(outputs), self._structure)


def _behind(constant: Any, used: Mapping[int, torch.Tensor]) -> list[Any]:
    """The tensors that a constant may stand for. Export takes the `.data` of a parameter that no module holds."""
    if id(constant) in used or type(constant) is not torch.Tensor or constant.layout != torch.strided:
        return [constant]
    parameters = [x for x in used.values() if isinstance(x, torch.nn.Parameter) and not (x.is_meta or constant.is_meta)]
    return [x for x in parameters if x.is_set_to(constant)] or [constant]


def _needs_functionalising(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return isinstance(node.target, torch._ops.HigherOrderOperator) or bool(schema and schema.is_mutable)


def _changed_in_place(program: torch.export.ExportedProgram) -> list[str]:
    outputs = [str(x.target) for x in program.graph_signature.output_specs if x.kind != OutputKind.USER_OUTPUT]
    # A norm's schema does not say that it changes its running statistics in training.
    norms = [x for x in program.graph.nodes if op_name(x) in ("batch_norm", "instance_norm", "native_batch_norm")]
    return [*map(_module_path, outputs), *("a norm's running statistics" for x in norms if x.args[3] and x.args[5])]


def is_random(node: torch.fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def op_name(node: torch.fx.Node) -> str:
    if node.op != "call_function":
        return "input"
    target = getattr(node.target, "overloadpacket", node.target)
    namespace = getattr(node.target, "namespace", "aten")
    return f"{'' if namespace == 'aten' else f'{namespace}.'}{target.__name__}"


def origin_of(node: torch.fx.Node) -> Origin:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = [x for x in _FRAME.findall(node.meta.get("stack_trace") or "") if not x[0].startswith(_NOT_THE_USERS)]
    return Origin(
        node.name, op_name(node), _module_path(paths[-1]) if paths else "", ":".join(frames[-1]) if frames else ""
    )


def _module_path(path: str) -> str:
    """`layers.0` is `model.layers.0` here, and `L['self']._modules['layers']._modules['0']` to `torch.compile`."""
    path = re.sub(r"\._modules\['(.*?)'\]", r".\1", path)
    return re.sub(r"^(model\b\.?)?(L\['.*?'\]\.?)?", "", path)
