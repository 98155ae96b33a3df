"""Makes the conversions of `torch.autocast` a part of a model's graph."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from .aten import REARRANGEMENTS, RULES


def without_autocast() -> Any:
    """For running a graph's operations, among which are its conversions."""
    return torch.autocast("cpu", enabled=False)


def enter_autocast_blocks(graph: torch.fx.Graph) -> None:
    """Export notes the blocks of `torch.compile`'s graph without entering them, and so would take wrong dtypes."""
    for node in graph.find_nodes(op="call_function", target=torch.amp._enter_autocast):
        node.target = _enter
    for node in graph.find_nodes(op="call_function", target=torch.amp._exit_autocast):
        node.target = _exit


def _enter(*settings: Any) -> torch.autocast:
    block = torch.autocast(*settings)
    block.__enter__()
    return block


def _exit(block: torch.autocast) -> None:
    block.__exit__(None, None, None)


def uses_autocast(program: ExportedProgram) -> bool:
    blocks = [node.args for node in _nodes(program) if node.target is torch.ops.higher_order.wrap_with_autocast]
    return torch.is_autocast_enabled("cpu") or any(is_enabled for _, _, is_enabled, *_ in blocks)


def with_explicit_conversions(program: ExportedProgram) -> ExportedProgram:
    """Traces the graph again, below autocast."""
    for node in _nodes(program):
        if _hides_others(node.target):
            node.target = _taken_apart(node.target)
    explicit = program.run_decompositions({})
    if _dtypes(explicit) != _dtypes(program):
        raise RuntimeError("autocast acts inside one of its operators; convert that one's operands yourself")
    return explicit


def _dtypes(program: ExportedProgram) -> list[Any]:
    """Of the model's own results."""
    outputs = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    nodes = [x for x, spec in outputs if isinstance(x, torch.fx.Node) and spec.kind == OutputKind.USER_OUTPUT]
    return [getattr(node.meta.get("val"), "dtype", None) for node in nodes]


def _nodes(program: ExportedProgram) -> list[torch.fx.Node]:
    return [node for module in program.graph_module.modules() for node in module.graph.nodes]


def is_composite(op: Any) -> bool:
    """Whether torch writes this operator with others."""
    is_an_operator = isinstance(op, torch._ops.OpOverload)
    return is_an_operator and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")


def _hides_others(op: Any) -> bool:
    """Whether autocast acts only on the operators that this one calls, as on the product within an `einsum`."""
    return (
        is_composite(op)
        and not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "AutocastCPU")
        and op.overloadpacket.__name__ not in (*RULES, *REARRANGEMENTS)
    )


def _taken_apart(op: torch._ops.OpOverload) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

    return call
