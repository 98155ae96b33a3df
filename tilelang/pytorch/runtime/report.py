"""A compiled model's layers, and its report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...host.kernel import JITKernel
from ...ops.integer.layer import IntegerLayer
from ...report import Report
from ...targets.resolve import Target
from ..graph.nodes import Input, InTorch, Kernel, Move, Node, OnHost
from .program import Program

_MOST_NAMES = 8  # in one line of the host's work


@dataclass(frozen=True)
class Layer:
    """One step of a compiled model. `nodes` names the graph's nodes that it computes, and `ops` has their ops.

    `where` is "device" for a kernel, "torch" for a node that was refused, and "move" for a rearrangement on the device.
    `reads` names the layers and the inputs whose results it takes.
    """

    name: str
    nodes: tuple[str, ...]
    ops: tuple[str, ...]
    module: str
    where: str
    shape: tuple[int, ...]
    reads: tuple[str, ...]
    kernel: JITKernel | None = None
    spec: IntegerLayer | None = None


def layers_of(program: Program) -> list[Layer]:
    layers = []
    sources: dict[Node, tuple[str, ...]] = {}
    for node in program.nodes:
        reads = tuple(dict.fromkeys(name for each in node.inputs for name in sources[each]))
        where = _where(program, node)
        sources[node] = (node.origins[0].name,) if where or isinstance(node.op, Input) else reads
        if where is None:
            continue
        names = tuple(each.name for each in node.origins)
        ops = (type(node.op).__name__.lower(),) if where == "move" else tuple(each.op for each in node.origins)
        kernel, spec = (program.kernels[node].kernel, node.op.spec) if where == "device" else (None, None)
        layers.append(Layer(names[0], names, ops, node.origins[0].module, where, node.shape, reads, kernel, spec))
    return layers


def _where(program: Program, node: Node) -> str | None:
    """None for a node that is no layer."""
    match node.op:
        case Kernel():
            return "device"
        case InTorch():
            return "torch"
        case Move() if program.memory.is_on_device and not node.is_on_host:
            return "move"
    return None


def report_of(program: Program, model: str, target: Target) -> Report:
    layers = layers_of(program)
    reports = {kernel: kernel.report() for kernel in dict.fromkeys(each.kernel for each in layers) if kernel}
    each_run = [reports[layer.kernel] for layer in layers if layer.kernel]
    rows: list[dict[str, Any]] = [
        {
            "layer": layer.name,
            "module": layer.module,
            "ops": " + ".join(layer.ops),
            "where": layer.where,
            "shape": "x".join(map(str, layer.shape)),
            "launches": reports[layer.kernel].counts.get("launches", 1) if layer.kernel else None,
            "cycles": reports[layer.kernel].cycles if layer.kernel else None,
        }
        for layer in layers
    ]
    places = Counter(layer.where for layer in layers)
    counts = {
        "layers": places["device"],
        "kernels": len(reports),
        "launches": sum(each.counts.get("launches", 1) for each in each_run),
        "moves_on_device": places["move"],
        "nodes_in_torch": len(program.in_torch),
    }
    in_torch = [
        {"node": layer.name, "op": layer.ops[0], "reason": program.in_torch[layer.name]}
        for layer in layers
        if layer.where == "torch"
    ]
    is_timed = bool(each_run) and all(each.cycles is not None for each in each_run)
    cycles = sum(each.cycles or 0 for each in each_run) if is_timed else None
    bottleneck = None
    if cycles:
        slowest = max(rows, key=lambda row: row["cycles"] or 0)
        bottleneck = f"The slowest layer is {slowest['layer']}, with {slowest['cycles'] / cycles:.0%} of the cycles."
    return Report(
        model,
        each_run[0].target if each_run else target.backend.kind,
        cycles,
        each_run[0].origin if is_timed else None,
        counts,
        _host_work(program, reports),
        {"Layers": rows, "Run in torch": in_torch},
        bottleneck,
    )


def _host_work(program: Program, reports: Mapping[JITKernel, Report]) -> list[str]:
    """Each kind of work once, with the nodes that it is done for."""
    work: dict[str, list[str]] = {}
    for what, node in _host_steps(program, reports):
        names = work.setdefault(what, [])
        if node and node.origins and node.origins[0].name not in names:
            names.append(node.origins[0].name)
    return [f"{what} ({_listed(names)})" if names else what for what, names in work.items()]


def _host_steps(program: Program, reports: Mapping[JITKernel, Report]) -> Iterator[tuple[str, Node | None]]:
    is_on_device = program.memory.is_on_device
    is_integer = any(node.op.spec for node in program.kernels)
    for node in program.nodes:
        for each in node.inputs:
            if is_on_device and each.is_on_host != node.is_on_host:
                yield _transfer(each), each
        match node.op:
            case OnHost():
                yield node.op.work, node
            case Move() if _where(program, node) is None:
                yield "reshape or rearrange a tensor", node
            case Kernel() if is_integer:
                for step in program.kernels[node].report().host_work:
                    yield step, node
            case Kernel() if not is_on_device and reports[program.kernels[node].kernel].host_work:
                yield "hand each layer its tensors and take its result back, as the simulator keeps none", None
    for each in program.outputs:
        if is_on_device and not each.is_on_host:
            yield _transfer(each), each


def _transfer(node: Node) -> str:
    """What takes this node's result to the other side."""
    if not node.is_on_host:
        return "download"
    return "upload" if node.array is None else "upload the weights, once"


def _listed(names: list[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMES])
    return f"{shown} and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else shown
