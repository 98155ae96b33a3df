"""Runs a planned graph whose kernels have been compiled."""

from collections.abc import Callable, Mapping, Sequence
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
    InTorch,
    Keep,
    Kernel,
    Move,
    Node,
    OnDevice,
    OnHost,
    State,
    in_order,
)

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
        self._int64_limit = int64_limit
        self._last_read: dict[Node, list[Node]] = {node: [] for node in self.nodes}  # by each node
        for each, reader in {each: node for node in self.nodes for each in node.inputs}.items():
            self._last_read[reader] += [] if each in outputs else [each]
        self._steps = [node for node in self.nodes if not isinstance(node.op, Constant)]
        self.storages = {node: _storages(node, kernels.get(node)) for node in self._steps}
        self._weights_place: Any = None

    def __call__(self, arrays: Sequence[Any], observe: Callable[[np.ndarray], None] | None = None) -> list[Any]:
        """`observe` is given the result of each kernel, and of each step on the host."""
        self._weights_place = self.memory.locate()
        on_host: dict[Node, np.ndarray] = {}
        on_device: dict[Node, Any] = {}

        def host(node: Node) -> np.ndarray:
            if isinstance(node.op, Constant):
                return node.op.array
            if node not in on_host:
                downloaded = self.memory.download(on_device[node], device_dtype(node.dtype))
                on_host[node] = convert(downloaded, node.dtype).reshape(node.shape)
            return on_host[node]

        def device(node: Node, storage: str | None = None) -> Any:
            if isinstance(node.op, Constant):
                return self._weight(node, storage)
            if node not in on_device:
                on_device[node] = self.memory.upload(self._for_device(node, host(node)))
            return on_device[node]

        for node in self._steps:
            match node.op:
                case Input(position):
                    on_host[node] = arrays[position]
                case State(position):
                    on_device[node] = self._state(node, arrays[position])
                case OnHost(function) | InTorch(function):
                    on_host[node] = function(*map(host, node.inputs))
                case Move() if node.is_on_host:
                    on_host[node] = moved(node.op, [*map(host, node.inputs)], node.shape, Memory())
                case _:
                    on_device[node] = self.run_on_device(node, [*map(device, node.inputs, self.storages[node])])
            if observe and isinstance(node.op, Kernel | OnHost):
                observe(host(node))
            for each in self._last_read[node]:
                on_host.pop(each, None)
                on_device.pop(each, None)
        return [OnDevice(device(x)) if isinstance(x.op, Keep) else np.array(host(x), order="C") for x in self.outputs]

    def run_on_device(self, node: Node, tensors: Sequence[Any]) -> Any:
        """A `Kernel`, a `Move` or a `Keep`."""
        if isinstance(node.op, Kernel):
            return self.kernels[node](*tensors, **({"memory_config": node.op.placement} if node.op.placement else {}))
        return tensors[0] if isinstance(node.op, Keep) else moved(node.op, tensors, node.shape, self.memory)

    def _weight(self, node: Node, storage: str | None) -> Any:
        uploads, kind = _uploads.setdefault(node.op, {}), (type(self.memory), storage)
        if kind not in uploads or uploads[kind][0] != self._weights_place:
            weights = self._for_device(node, node.op.array)
            uploads[kind] = self._weights_place, self.memory.upload_weights(weights, storage)
        return uploads[kind][1]

    def _state(self, node: Node, given: np.ndarray | OnDevice) -> Any:
        # The host's own memory would take the caller's array as it is.
        return given.tensor if isinstance(given, OnDevice) else self.memory.upload(self._for_device(node, given.copy()))

    def _for_device(self, node: Node, array: np.ndarray) -> np.ndarray:
        if node.dtype == "int64":
            limit = 2**31 - 1 if isinstance(node.op, Constant) else self._int64_limit
            if (wrong := array[(array > limit) | (array < -limit)]).size:
                name = node.origins[-1].name if node.origins else "a constant"
                raise ValueError(
                    f"{name} holds {wrong[0]}, but the device's integers have 32 bits, so the most is {limit}"
                )
        return np.asarray(array, device_dtype(node.dtype) if node.dtype == "int64" else None, order="C")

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


def _storages(node: Node, kernel: Compiled | None) -> list[str | None]:
    """For each input that is a weight, the format in which the kernel wants it, if that is not its dtype's."""
    return [
        kernel.storage_for(position) if isinstance(kernel, CompiledOp) and isinstance(each.op, Constant) else None
        for position, each in enumerate(node.inputs)
    ]
