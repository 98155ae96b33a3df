"""A compiled model's layers, and its report."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ...host.kernel import JITKernel
from ...ops.integer.layer import IntegerLayer
from ...ops.user_op import UserPlan
from ...report import Report
from ...targets.resolve import Target
from ...targets.timed_memory import Spent
from ..graph.nodes import Input, InTorch, Keep, Kernel, Move, Node, OnHost, State
from .latency import spent_by_node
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
    return list(_layers(program).values())


def _layers(program: Program) -> dict[Node, Layer]:
    layers = {}
    sources: dict[Node, tuple[str, ...]] = {}
    for node in program.nodes:
        reads = tuple(dict.fromkeys(name for each in node.inputs for name in sources[each]))
        where = _where(program, node)
        sources[node] = (node.origins[0].name,) if where or isinstance(node.op, Input | State) else reads
        if where is None:
            continue
        names = tuple(each.name for each in node.origins)
        ops = (type(node.op).__name__.lower(),) if where == "move" else tuple(each.op for each in node.origins)
        kernel, spec = (program.kernels[node].kernel, node.op.spec) if where == "device" else (None, None)
        layers[node] = Layer(names[0], names, ops, node.origins[0].module, where, node.shape, reads, kernel, spec)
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
    layers = _layers(program)
    kernels = list(dict.fromkeys(each.kernel for each in layers.values() if each.kernel))
    memory = target.backend.timed_memory and target.backend.timed_memory(target.description)
    reports = {} if memory else {kernel: kernel.report() for kernel in kernels}
    if memory:
        spent, title, is_timed = spent_by_node(program, memory), memory.title, bool(kernels)
    else:
        spent = {node: _spent_alone(reports[each.kernel]) for node, each in layers.items() if each.kernel}
        title = reports[kernels[0]].target if kernels else target.backend.kind
        is_timed = bool(kernels) and all(each.cycles is not None for each in reports.values())
    total = sum(spent.values(), Spent())
    places = Counter(layer.where for layer in layers.values())
    counts = {
        "layers": places["device"],
        "kernels": len(kernels),
        "launches": total.launches,
        "moves_on_device": places["move"],
        "nodes_in_torch": len({each.name for each in layers.values() if each.where == "torch"}),
    }
    rows = [_row(node, layer, spent.get(node), is_timed, bool(memory)) for node, layer in layers.items()]
    in_torch = [
        {"node": layer.name, "op": layer.ops[0], "reason": program.in_torch[layer.name]}
        for layer in layers.values()
        if layer.where == "torch"
    ]
    tables, verdict = {"Layers": rows, "Run in torch": in_torch}, []
    if memory and is_timed:
        clock = target.description["clock_mhz"]
        counts = {"floor_cycles": memory.floor(total), **counts}
        tables = {"Latency": _parts(total, clock), **tables}
        verdict.append(f"A warm call takes {total.cycles / clock:,.1f} µs, {_as_a_trace(program, total)}.")
    if is_timed and total.cycles:
        slowest = max(rows, key=lambda row: row["cycles"] or 0)
        share = slowest["cycles"] / total.cycles
        verdict.append(f"The slowest layer is {slowest['layer']}, with {share:.0%} of the cycles.")
    if memory and (
        steered := [each.name for node, each in layers.items() if _is_steered_by_the_users_data(node, each)]
    ):
        verdict.append(f"Data steers {_listed(steered)}, so it is timed on tensors of ones.")
    cycles = total.cycles if is_timed else None
    origin = None if not is_timed else "model" if memory else reports[kernels[0]].origin
    return Report(model, title, cycles, origin, counts, _host_work(program, reports), tables, " ".join(verdict) or None)


def _is_steered_by_the_users_data(node: Node, layer: Layer) -> bool:
    """The library knows the costliest data for its own kernels."""
    try:
        if layer.kernel and isinstance(node.op.plan, UserPlan):
            layer.kernel.report()
    except ValueError:  # it needs its inputs
        return True
    return False


def report_of_a_step(forward: Report, backward: Report) -> Report:
    """Of both passes of a model that is being trained. The counts that end in "backward" are that pass's share."""
    counts = {name: count + backward.counts.get(name, 0) for name, count in forward.counts.items()}
    counts["layers_backward"], cycles, verdict = backward.counts["layers"], None, None
    if forward.cycles is not None or backward.cycles is not None:
        counts["cycles_backward"], cycles = backward.cycles or 0, (forward.cycles or 0) + (backward.cycles or 0)
        verdicts = ("Forward", forward.bottleneck), ("Backward", backward.bottleneck)
        verdict = " ".join(f"{name} pass: {text}" for name, text in verdicts if text)
    tables = forward.tables | {f"{name}, backward": rows for name, rows in backward.tables.items()}
    work = [*forward.host_work, *(f"backward: {each}" for each in backward.host_work)]
    origin = forward.origin or backward.origin
    return Report(forward.kernel, forward.target, cycles, origin, counts, work, tables, verdict)


def _as_a_trace(program: Program, total: Spent) -> str:
    """The gaps between launches are always those of a trace."""
    if any(node.op.spec for node in program.kernels):
        reason = "keeps the tensors of integer layers"
    elif node := program.stages.interruption:
        reason = f"runs {node.origins[0].name} between two launches"
    elif not program.stages.is_repeatable:
        reason = "passes it, or takes from it, other tensors on the device at each call"
    elif total.waits:
        reason = "waits for a kernel's assertions, guards or global semaphores"
    else:
        return "replayed as a trace"
    return f"and the host's time for each launch: it cannot be a trace, as the host {reason}"


def _spent_alone(report: Report) -> Spent:
    return Spent(kernels=report.cycles or 0, launches=report.counts.get("launches", 1))


def _row(node: Node, layer: Layer, spent: Spent | None, is_timed: bool, has_parts: bool) -> dict[str, Any]:
    """A layer's cycles are all of its parts but for transfers."""
    row = {
        "layer": layer.name,
        "module": layer.module,
        "ops": " + ".join(layer.ops),
        "where": layer.where,
        "shape": "x".join(map(str, layer.shape)),
        "launches": spent and spent.launches,
        "cycles": spent.kernels + spent.moves + spent.gaps if spent and is_timed else None,
    }
    return row | {"in moves": spent and spent.moves, "result in": _home(node)} if has_parts else row


def _home(node: Node) -> str | None:
    if not isinstance(node.op, Kernel) or node.op.spec:
        return None
    return "DRAM" if node.op.placement is None else "L1, sharded" if node.op.placement.shard else "L1"


def _parts(total: Spent, clock_mhz: float) -> list[dict[str, Any]]:
    parts = {
        "Kernels": total.kernels,
        "Moves on the device": total.moves,
        "Gaps between launches": total.gaps,
        "Uploads": total.uploads,
        "Downloads": total.downloads,
        "The whole call": total.cycles,
    }
    return [{"part": part, "cycles": cycles, "µs": round(cycles / clock_mhz, 1)} for part, cycles in parts.items()]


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
            case State() if not node.op.is_saved:
                yield "upload a tensor that is updated in place, unless the last call left it on the device", node
            case Move() if _where(program, node) is None:
                yield "reshape or rearrange a tensor", node
            case Kernel() if is_integer:
                for step in program.kernels[node].report().host_work:
                    yield step, node
            case Kernel() if not is_on_device and (not reports or reports[program.kernels[node].kernel].host_work):
                yield "hand each layer its tensors and take its result back, as the target keeps none", None
    for each in program.outputs:
        if is_on_device and not (each.is_on_host or isinstance(each.op, Keep)):
            yield _transfer(each), each


def _transfer(node: Node) -> str:
    """What takes this node's result to the other side."""
    if not node.is_on_host:
        return "download"
    return "upload" if node.array is None else "upload the weights, once"


def _listed(names: list[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMES])
    return f"{shown} and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else shown
