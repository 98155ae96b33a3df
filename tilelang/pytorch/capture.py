"""Takes a model's graph from `torch.export`, and has torch evaluate that graph."""

import inspect
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ..errors import CompileError
from ..models.graph import Origin

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_TORCH = str(Path(torch.__file__).parent)
_SAMPLE = 64


class _Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        # The graph's inputs take the names of the parameters, where there are any.
        self.forward = function if inspect.isfunction(function) else lambda *args, **kwargs: function(*args, **kwargs)


def flatten(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Any], Any]:
    """The tensors and other values of a call, in the graph's order, and their structure."""
    return pytree.tree_flatten((tuple(args), dict(sorted(kwargs.items()))))


def signature_of(leaves: Sequence[Any], structure: Any) -> tuple[Any, ...]:
    """Equal for two calls that have the same graph."""
    return structure, *((x.shape, x.dtype) if isinstance(x, torch.Tensor) else (type(x), repr(x)) for x in leaves)


class Captured:
    """The graph of one kind of call. The leaves at the positions in `weights` are constants, like parameters."""

    def __init__(
        self, model: Callable[..., Any], leaves: Sequence[Any], structure: Any, weights: Collection[int]
    ) -> None:
        self._weights = weights
        # Export would take one tensor that is passed twice for a single input.
        own = [
            x.detach().clone() if isinstance(x, torch.Tensor) and n not in weights else x for n, x in enumerate(leaves)
        ]
        module = model if isinstance(model, torch.nn.Module) else _Function(model)
        try:
            with torch.no_grad(), warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # torch's, about its own code
                program = torch.export.export(module, *pytree.tree_unflatten(own, structure))
                if any(map(_needs_functionalising, program.graph.nodes)):
                    program = program.run_decompositions({})
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
            hint = "check that the model runs on these inputs; through torch.compile it may branch on data"
            raise CompileError(f"torch.export cannot capture the model: {cause}", hint=hint) from error
        for output in program.graph_signature.output_specs:
            if output.kind != OutputKind.USER_OUTPUT:
                hint = "call model.eval(), and return new tensors instead"
                raise CompileError(
                    f"the model changes {output.target} in place, which a compiled one cannot", hint=hint
                )
        self._program, self._model = program, module
        self.graph = program.graph
        self.graph.eliminate_dead_code()

    def arguments(self, leaves: Sequence[Any]) -> list[tuple[Any, int | None]]:
        """A value for each of the graph's placeholders, with its position among the leaves unless it is a constant."""
        state = {**self._program.state_dict, **self._program.constants}
        # The module may have been given new tensors since.
        state |= dict(self._model.named_parameters(remove_duplicate=False))
        state |= dict(self._model.named_buffers(remove_duplicate=False))
        given = iter(enumerate(leaves))
        found = []
        for spec in self._program.graph_signature.input_specs:
            position, value = next(given) if spec.kind == InputKind.USER_INPUT else (None, state[spec.target])
            found.append(
                (value, position if isinstance(value, torch.Tensor) and position not in self._weights else None)
            )
        return found

    def varying(self, leaves: Sequence[Any]) -> set[str]:
        """The names of the nodes that depend on the inputs."""
        pairs = zip(self.graph.find_nodes(op="placeholder"), self.arguments(leaves), strict=True)
        names = {node.name for node, (_, position) in pairs if position is not None}
        for node in self.graph.nodes:
            if any(each.name in names for each in node.all_input_nodes):
                names.add(node.name)
        return names

    def state(self, leaves: Sequence[Any]) -> list[Any]:
        """Changes when a weight does. A write through `.data` leaves no mark, so some elements are looked at too."""
        weights = (
            x.detach() for x, position in self.arguments(leaves) if position is None and isinstance(x, torch.Tensor)
        )
        return [(x.data_ptr(), x.is_inference() or x._version, repr(_sample(x).tolist())) for x in weights]

    def evaluate(self, leaves: Sequence[Any], after: Callable[[str, torch.Tensor], torch.Tensor]) -> list[Any]:
        """The outputs by torch's own operations. `after` is given each node's name and result, and may replace that."""

        class Watched(torch.fx.Interpreter):
            def run_node(self, node: torch.fx.Node) -> Any:
                result = super().run_node(node)
                return after(node.name, result) if isinstance(result, torch.Tensor) else result

        with torch.no_grad():
            return list(Watched(self._program.graph_module).run(*(value for value, _ in self.arguments(leaves))))

    def unflatten(self, outputs: Sequence[Any]) -> Any:
        return pytree.tree_unflatten(list(outputs), self._program.call_spec.out_spec)


def _sample(weight: torch.Tensor) -> torch.Tensor:
    return weight.reshape(-1)[:: weight.numel() // _SAMPLE | 1]


def _needs_functionalising(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return isinstance(node.target, torch._ops.HigherOrderOperator) or bool(schema and schema.is_mutable)


def op_name(node: torch.fx.Node) -> str:
    if node.op != "call_function":
        return "input"
    target = getattr(node.target, "overloadpacket", node.target)
    namespace = getattr(node.target, "namespace", "aten")
    return f"{'' if namespace == 'aten' else f'{namespace}.'}{target.__name__}"


def origin_of(node: torch.fx.Node) -> Origin:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = [
        frame
        for frame in _FRAME.findall(node.meta.get("stack_trace") or "")
        if not frame[0].startswith((_TORCH, __file__, "<"))
    ]
    return Origin(
        node.name, op_name(node), _module_path(paths[-1]) if paths else "", ":".join(frames[-1]) if frames else ""
    )


def _module_path(path: str) -> str:
    """`torch.compile` spells `layers.0` as `L['self']._modules['layers']._modules['0']`, or as `L['self'].layers.0`."""
    path = re.sub(r"\._modules\['(.*?)'\]", r".\1", path)
    return re.sub(r"^L\['.*?'\]\.?", "", path)
