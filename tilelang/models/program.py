"""A lowered graph with its kernels compiled: running it, and its report."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import CompileError
from ..host.kernel import JITKernel
from ..ir.numbers import convert
from ..ops.operation import CompiledOp, Plan
from ..report import Report
from ..specs.compiled import CompiledSpec
from ..specs.spec import Spec
from ..targets.device import Memory
from ..targets.resolve import Target
from .formulas import held_dtype
from .graph import Constant, Input, InTorch, Kernel, Move, Node, OnHost, in_order
from .moves import moved

Compiled = CompiledOp | CompiledSpec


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
    spec: Spec | None = None


def compile_kernels(
    outputs: Sequence[Node], target: Target, options: Any, execution_backend: str | None
) -> tuple[dict[Node, Compiled], dict[Node, str]]:
    """The kernels, and the reason for each that the target refuses."""
    kernels: dict[Node, Compiled] = {}
    refusals = {}
    for node in (each for each in in_order(outputs) if isinstance(each.op, Kernel)):
        try:
            if node.op.spec:
                kernels[node] = CompiledSpec(node.op.spec, target, options, execution_backend)
            else:
                kernels[node] = node.op.plan.compile(target, options, execution_backend)
        except CompileError as error:
            refusals[node] = reason_of(error)
    return kernels, refusals


def reason_of(error: CompileError) -> str:
    """The rest of its text points into a kernel of the library, which the user did not write."""
    return str(error).partition("\n")[0]


class Program:
    """Takes and gives NumPy arrays. `in_torch` has the reason for each node that runs there."""

    def __init__(
        self,
        outputs: Sequence[Node],
        kernels: Mapping[Node, Compiled],
        memory: Memory,
        int64_limit: int = 2**31 - 1,
        in_torch: Mapping[str, str] | None = None,
    ) -> None:
        self.kernels, self._outputs, self._memory, self._int64_limit = kernels, outputs, memory, int64_limit
        self._in_torch, self._nodes = in_torch or {}, in_order(outputs)
        self._last_readers = {each: node for node in self._nodes for each in node.inputs}
        self._weights: dict[Node, Any] = {}  # each is laid out and uploaded once
        self._weights_place: Any = None
        self._is_integer = any(node.op.spec for node in kernels)

    def __call__(
        self, arrays: Sequence[np.ndarray], observe: Callable[[np.ndarray], None] | None = None
    ) -> list[np.ndarray]:
        """`observe` is given the result of each kernel, and of each step on the host."""
        if (place := self._memory.locate()) != self._weights_place:
            self._weights, self._weights_place = {}, place
        on_host: dict[Node, np.ndarray] = {}
        on_device: dict[Node, Any] = {}

        def host(node: Node) -> np.ndarray:
            if node not in on_host:
                held = self._memory.download(on_device[node], held_dtype(node.dtype))
                on_host[node] = convert(held, node.dtype).reshape(node.shape)
            return on_host[node]

        def device(node: Node) -> Any:
            store = self._weights if isinstance(node.op, Constant) else on_device
            if node not in store:
                store[node] = self._memory.upload(self._as_held(node, on_host[node]))
            return store[node]

        for node in self._nodes:
            match node.op:
                case Input(position):
                    on_host[node] = arrays[position]
                case Constant(array):
                    on_host[node] = array
                case OnHost(function) | InTorch(function):
                    on_host[node] = function(*map(host, node.inputs))
                case Move() if node.is_on_host:
                    on_host[node] = moved(node.op, [*map(host, node.inputs)], node.shape, Memory())
                case Move():
                    on_device[node] = moved(node.op, [*map(device, node.inputs)], node.shape, self._memory)
                case Kernel():
                    on_device[node] = self.kernels[node](*map(device, node.inputs))
            if observe and isinstance(node.op, Kernel | OnHost):
                observe(host(node))
            for each in node.inputs:
                if self._last_readers[each] is node and each not in self._outputs:
                    on_host.pop(each, None)
                    on_device.pop(each, None)
        return [np.array(host(each), order="C") for each in self._outputs]

    def _as_held(self, node: Node, array: np.ndarray) -> np.ndarray:
        if node.dtype == "int64":
            limit = 2**31 - 1 if isinstance(node.op, Constant) else self._int64_limit
            if (wrong := array[(array > limit) | (array < -limit)]).size:
                name = node.origins[-1].name if node.origins else "a constant"
                raise ValueError(
                    f"{name} holds {wrong[0]}, but the device's integers have 32 bits, so the most is {limit}"
                )
        return np.asarray(array, held_dtype(node.dtype) if node.dtype == "int64" else None, order="C")

    def _where(self, node: Node) -> str | None:
        if isinstance(node.op, Move):
            return "move" if self._memory.is_on_device and not node.is_on_host else None
        return "device" if isinstance(node.op, Kernel) else "torch" if isinstance(node.op, InTorch) else None

    @property
    def plans(self) -> list[tuple[str, Plan]]:
        return [(node.origins[0].name, node.op.plan) for node in self._nodes if isinstance(node.op, Kernel)]

    @property
    def specs(self) -> list[Spec]:
        return [node.op.spec for node in self._nodes if isinstance(node.op, Kernel) and node.op.spec]

    @property
    def layers(self) -> list[Layer]:
        layers = []
        sources: dict[Node, tuple[str, ...]] = {}
        for node in self._nodes:
            reads = tuple(dict.fromkeys(name for each in node.inputs for name in sources[each]))
            where = self._where(node)
            sources[node] = (node.origins[0].name,) if where or isinstance(node.op, Input) else reads
            if where:
                names, ops = zip(*((each.name, each.op) for each in node.origins), strict=True)
                if where == "move":
                    ops = (type(node.op).__name__.lower(),)
                kernel = (self.kernels[node].kernel, node.op.spec) if where == "device" else ()
                layers.append(Layer(names[0], names, ops, node.origins[0].module, where, node.shape, reads, *kernel))
        return layers

    def report(self, model: str, target: Target) -> Report:
        layers = self.layers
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
            "nodes_in_torch": len(self._in_torch),
        }
        in_torch = [
            {"node": layer.name, "op": layer.ops[0], "reason": self._in_torch[layer.name]}
            for layer in layers
            if layer.where == "torch"
        ]
        is_timed = bool(each_run) and all(each.cycles is not None for each in each_run)
        cycles = sum(each.cycles or 0 for each in each_run) if is_timed else None
        bottleneck = None
        if cycles:
            slowest = max(rows, key=lambda row: row["cycles"] or 0)
            bottleneck = (
                f"The slowest layer is {slowest['layer']}, with {slowest['cycles'] / cycles:.0%} of the cycles."
            )
        return Report(
            model,
            each_run[0].target if each_run else target.backend.kind,
            cycles,
            each_run[0].origin if is_timed else None,
            counts,
            self._host_work(reports),
            {"Layers": rows, "Run in torch": in_torch},
            bottleneck,
        )

    def _host_work(self, reports: Mapping[JITKernel, Report]) -> list[str]:
        """Each kind of work once, with the nodes that it is done for."""
        work: dict[str, dict[str, None]] = {}

        def note(what: str, node: Node) -> None:
            work.setdefault(what, {}).update({each.name: None for each in node.origins[:1]})

        for node in self._nodes:
            for each in node.inputs if self._memory.is_on_device else ():
                if each.is_on_host != node.is_on_host:
                    note(
                        "download"
                        if node.is_on_host
                        else "upload the weights, once"
                        if each.array is not None
                        else "upload",
                        each,
                    )
            if isinstance(node.op, OnHost):
                note(node.op.work, node)
            elif isinstance(node.op, Move) and self._where(node) is None:
                note("reshape or rearrange a tensor", node)
            elif isinstance(node.op, Kernel) and self._is_integer:
                for step in self.kernels[node].report().host_work:
                    note(step, node)
            elif (
                isinstance(node.op, Kernel)
                and not self._memory.is_on_device
                and reports[self.kernels[node].kernel].host_work
            ):
                work["hand each layer its tensors and take its result back, as the simulator keeps none"] = {}
        for each in self._outputs:
            if self._memory.is_on_device and not each.is_on_host:
                note("download", each)
        return [f"{what} ({_some(list(names))})" if names else what for what, names in work.items()]


def _some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
