"""Runs a planned graph whose kernels have been compiled."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...ir.numbers import convert
from ...ops.integer.layer import IntegerLayer
from ...ops.operation import CompiledOp, Plan
from ...targets.device import Memory
from ..graph.formulas import device_dtype
from ..graph.moves import moved
from ..graph.nodes import (
    Compiled,
    Constant,
    Input,
    Keep,
    Kernel,
    Move,
    Node,
    OnDevice,
    OnHost,
    State,
    in_order,
)
from ..graph.on_host import narrowed
from .stages import stages_of

# The latest upload of each constant to each kind of memory in each format, with its place. All programs share these.
_uploads: WeakKeyDictionary[Constant, dict[tuple[type, str | None], tuple[Any, Any]]] = WeakKeyDictionary()


class Program:
    """Takes and gives NumPy arrays. `in_torch` has the reason for each node that runs there.

    It gives an `OnDevice` for a `Keep`. For a `State` it takes one of those, which it updates in place, or an array.
    """

    def __init__(
        self,
        outputs: Sequence[Node],
        kernels: Mapping[Node, Compiled],
        memory: Memory,
        int64_limit: int = 2**31 - 1,
        in_torch: Mapping[str, str] | None = None,
    ) -> None:
        self.outputs, self.nodes = outputs, in_order(outputs)
        self.kernels, self.memory, self.in_torch = kernels, memory, in_torch or {}
        self.int64_limit, self.stages = int64_limit, stages_of(outputs)
        steps = [*self.stages.before, *self.stages.during, *self.stages.after]
        self._last_read: dict[Node, list[Node]] = {node: [] for node in steps}  # by each node
        for each, reader in {each: node for node in steps for each in node.inputs}.items():
            self._last_read[reader] += [] if each in outputs else [each]
        self.storages = {node: _storages(node, kernels.get(node)) for node in steps}
        self._states = [node for node in self.nodes if isinstance(node.op, State)]
        self._weights: dict[Node, list[Any]] = {}  # for each of a node's inputs, its tensor if it is a weight
        self._weights_place: Any = None
        self._launcher = memory.launcher() if self.stages.is_repeatable else Memory.launcher(memory)

    def __call__(self, arrays: Sequence[Any], observe: Callable[[np.ndarray], None] | None = None) -> list[Any]:
        """`observe` is given the result of each kernel, and of each step on the host."""
        self.upload_weights()
        stages, states = self.stages, {node: self._state(node, arrays[node.op.position]) for node in self._states}
        values = _Values(self, {}, dict(states))
        self._take(stages.before, values, arrays, observe)
        uploads = [self.for_device(node, values.host(node)) for node in stages.uploaded]

        def launches(tensors: Sequence[Any]) -> list[Any]:
            own = _Values(self, {}, states | dict(zip(stages.uploaded, tensors, strict=True)))
            self._take(stages.during, own, arrays, observe)
            return [own.on_device[node] for node in stages.results]

        if stages.interruption:
            self._take(stages.during, values, arrays, observe)
        else:
            with self._launcher(uploads, launches, list(states.values())) as results:
                values.on_device.update(zip(stages.results, results, strict=True))
                for node in (node for node in stages.results if not isinstance(node.op, Keep)):
                    values.host(node)
        self._take(stages.after, values, arrays, observe)
        return [
            OnDevice(values.device(x)) if isinstance(x.op, Keep) else np.array(values.host(x), order="C")
            for x in self.outputs
        ]

    def _take(self, nodes: Sequence[Node], values: "_Values", arrays: Sequence[Any], observe: Any) -> None:
        for node in nodes:
            if not node.is_on_host:
                values.on_device[node] = self.run_on_device(node, self.operands(node, values.device))
            elif isinstance(node.op, Input):
                values.on_host[node] = arrays[node.op.position]
            elif isinstance(node.op, Move):
                values.on_host[node] = moved(node.op, [*map(values.host, node.inputs)], node.shape, Memory())
            else:
                values.on_host[node] = node.op.function(*map(values.host, node.inputs))
            if observe and isinstance(node.op, Kernel | OnHost):
                observe(values.host(node))
            for each in self._last_read[node]:
                values.on_host.pop(each, None)
                values.on_device.pop(each, None)

    def upload_weights(self) -> None:
        """Unless they are on the device that is in use."""
        if (place := self.memory.locate()) != self._weights_place or not self._weights:
            self._weights, self._weights_place = {}, place  # which frees the old ones first
            self._weights = {
                node: [*map(self._weight, node.inputs, self.storages[node])]
                for node in self.stages.during
                if not node.is_on_host
            }

    def operands(self, node: Node, on_device: Callable[[Node], Any]) -> list[Any]:
        """The device's tensor for each of a node's inputs. `on_device` gives those that are not weights."""
        pairs = zip(node.inputs, self._weights[node], strict=True)
        return [on_device(each) if weight is None else weight for each, weight in pairs]

    def run_on_device(self, node: Node, tensors: Sequence[Any]) -> Any:
        """A `Kernel`, a `Move` or a `Keep`."""
        if isinstance(node.op, Kernel):
            return self.kernels[node](*tensors, **({"memory_config": node.op.placement} if node.op.placement else {}))
        return tensors[0] if isinstance(node.op, Keep) else moved(node.op, tensors, node.shape, self.memory)

    def _weight(self, node: Node, storage: str | None) -> Any:
        if not isinstance(node.op, Constant):
            return None
        uploads, kind = _uploads.setdefault(node.op, {}), (type(self.memory), storage)
        if kind not in uploads or uploads[kind][0] != self._weights_place:
            weights = self.for_device(node, node.op.array)
            uploads[kind] = self._weights_place, self.memory.upload_weights(weights, storage)
        return uploads[kind][1]

    def _state(self, node: Node, given: np.ndarray | OnDevice) -> Any:
        # The host's own memory would take the caller's array as it is.
        return given.tensor if isinstance(given, OnDevice) else self.memory.upload(self.for_device(node, given.copy()))

    def for_device(self, node: Node, array: np.ndarray) -> np.ndarray:
        narrowing = self.narrowing(node)
        return np.asarray(narrowing(array) if narrowing else array, order="C")

    def narrowing(self, node: Node) -> Callable[[np.ndarray], np.ndarray] | None:
        """The step that makes a node's array one that the device can hold, if it needs one."""
        if node.dtype != "int64":
            return None
        limit = 2**31 - 1 if isinstance(node.op, Constant) else self.int64_limit
        return partial(narrowed, node.origins[-1].name if node.origins else "a constant", limit)

    @property
    def positions(self) -> list[int]:
        """Of the inputs that it reads."""
        return [node.op.position for node in self.nodes if isinstance(node.op, Input | State)]

    @property
    def plans(self) -> list[tuple[str, Plan]]:
        return [(node.origins[0].name, node.op.plan) for node in self.nodes if isinstance(node.op, Kernel)]

    @property
    def specs(self) -> list[IntegerLayer]:
        return [node.op.spec for node in self.nodes if isinstance(node.op, Kernel) and node.op.spec]


@dataclass
class _Values:
    """Those of one call. Each is taken to the other side when it is first needed there."""

    program: Program
    on_host: dict[Node, np.ndarray]
    on_device: dict[Node, Any]

    def host(self, node: Node) -> np.ndarray:
        if isinstance(node.op, Constant):
            return node.op.array
        if node not in self.on_host:
            downloaded = self.program.memory.download(self.on_device[node], device_dtype(node.dtype))
            self.on_host[node] = convert(downloaded, node.dtype).reshape(node.shape)
        return self.on_host[node]

    def device(self, node: Node) -> Any:
        if node not in self.on_device:
            self.on_device[node] = self.program.memory.upload(self.program.for_device(node, self.host(node)))
        return self.on_device[node]


def _storages(node: Node, kernel: Compiled | None) -> list[str | None]:
    """For each input that is a weight, the format in which the kernel wants it, if that is not its dtype's."""
    return [
        kernel.storage_for(position) if isinstance(kernel, CompiledOp) and isinstance(each.op, Constant) else None
        for position, each in enumerate(node.inputs)
    ]
