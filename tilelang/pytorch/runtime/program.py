"""Runs a planned graph whose kernels have been compiled."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.numbers import convert
from ...ops.integer.layer import IntegerLayer
from ...ops.operation import Plan
from ...targets.device import Memory
from ..graph.formulas import device_dtype
from ..graph.moves import moved
from ..graph.nodes import Compiled, Constant, Input, InTorch, Kernel, Move, Node, OnHost, in_order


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
        self.outputs, self.nodes = outputs, in_order(outputs)
        self.kernels, self.memory, self.in_torch = kernels, memory, in_torch or {}
        self._int64_limit = int64_limit
        self._last_readers = {each: node for node in self.nodes for each in node.inputs}
        self._weights: dict[Node, Any] = {}  # each is laid out and uploaded once
        self._weights_place: Any = None

    def __call__(
        self, arrays: Sequence[np.ndarray], observe: Callable[[np.ndarray], None] | None = None
    ) -> list[np.ndarray]:
        """`observe` is given the result of each kernel, and of each step on the host."""
        if (place := self.memory.locate()) != self._weights_place:
            self._weights, self._weights_place = {}, place
        on_host: dict[Node, np.ndarray] = {}
        on_device: dict[Node, Any] = {}

        def host(node: Node) -> np.ndarray:
            if node not in on_host:
                downloaded = self.memory.download(on_device[node], device_dtype(node.dtype))
                on_host[node] = convert(downloaded, node.dtype).reshape(node.shape)
            return on_host[node]

        def device(node: Node) -> Any:
            store = self._weights if isinstance(node.op, Constant) else on_device
            if node not in store:
                upload = self.memory.upload_weights if store is self._weights else self.memory.upload
                store[node] = upload(self._for_device(node, on_host[node]))
            return store[node]

        for node in self.nodes:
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
                    on_device[node] = moved(node.op, [*map(device, node.inputs)], node.shape, self.memory)
                case Kernel():
                    on_device[node] = self.kernels[node](*map(device, node.inputs))
            if observe and isinstance(node.op, Kernel | OnHost):
                observe(host(node))
            for each in node.inputs:
                if self._last_readers[each] is node and each not in self.outputs:
                    on_host.pop(each, None)
                    on_device.pop(each, None)
        return [np.array(host(each), order="C") for each in self.outputs]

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
    def plans(self) -> list[tuple[str, Plan]]:
        return [(node.origins[0].name, node.op.plan) for node in self.nodes if isinstance(node.op, Kernel)]

    @property
    def specs(self) -> list[IntegerLayer]:
        return [node.op.spec for node in self.nodes if isinstance(node.op, Kernel) and node.op.spec]
