"""Writes a planned graph as the files of an export. docs/model-export.md describes them."""

import io
import math
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import CompileError
from ...ir.numbers import numpy_dtype
from ...targets.device import Memory
from ...targets.recorder import Recorder, Step
from ..graph import on_host
from ..graph.formulas import device_dtype
from ..graph.interface import Given, Interface
from ..graph.moves import moved
from ..graph.nodes import Input, Keep, Move, Node, OnHost, Rearrange, State
from .program import Program


def export_files(
    name: str, program: Program, results: Sequence[Any], interface: Interface, recorder: Recorder
) -> dict[Path, bytes]:
    """`results` are as a `Lowered` has them."""
    return _Writer(name, program, results, interface, recorder).files()


class _Writer:
    """Goes through the graph as a `Program` does, but the `Recorder` writes each step down."""

    def __init__(
        self, name: str, whole: Program, results: Sequence[Any], interface: Interface, recorder: Recorder
    ) -> None:
        self._name, self._results, self._interface, self._recorder = name, results, interface, recorder
        self._returned = {index: own for index, own in interface.results.items() if isinstance(results[index], Node)}
        self._program = Program(whole.outputs, whole.kernels, recorder, whole.int64_limit)
        self._files: dict[Path, bytes] = {}
        self._constants: list[dict[str, Any]] = []
        self._on_host: dict[Node, int] = {}
        self._on_device: dict[Node, Any] = {}
        self._given = {each.position: recorder.new_value() for each in interface.given}
        self._states: dict[int, Any] = {}  # by position

    def files(self) -> dict[Path, bytes]:
        program, recorder, given = self._program, self._recorder, self._interface.given
        for node in (node for node in program.nodes if isinstance(node.op, State)):
            self._on_device[node] = self._states[node.op.position] = recorder.upload(_blank(node))
        program.upload_weights()
        stages = self._stages()
        outputs = [self._described(name, self._results[index]) for index, name in self._returned.items()]
        inputs = [self._port(each) for each in given if not self._is_state(each)]
        state = [self._state(each) for each in given if self._is_state(each)]
        # Only now has every reader of a state's old contents run.
        for node in (node for node in program.outputs if isinstance(node.op, Keep)):
            recorder.keep(self._on_device[node], self._states[node.op.position])
        stages["after"] += self._taken()
        weights = [self._weight(*pair) for pair in recorder.weights]
        ports = {"inputs": inputs, "outputs": outputs, "state": state, "constants": self._constants, "weights": weights}
        lasting = {each[key] for kind in ports.values() for each in kind for key in ("value", "new") if key in each}
        self._add_example()
        model = {"name": self._name, **ports, **_with_lifetimes(stages, lasting)}
        return {**recorder.files(model, on_host), **self._files}

    def _stages(self) -> dict[str, list[Step]]:
        stages, steps = self._program.stages, {}
        self._take(stages.before)
        for node in stages.uploaded:
            self._device(node)
        early = self._taken()
        steps["before"], steps["uploads"] = ([x for x in early if (x["op"] == "upload") == y] for y in (False, True))
        self._take(stages.during)
        steps["steps"] = self._taken()
        self._take(stages.after)
        return steps | {"after": self._taken()}

    def _taken(self) -> list[Step]:
        steps = list(self._recorder.steps)
        self._recorder.steps.clear()
        return steps

    def _take(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            match node.op:
                case Input(position) if position in self._given:
                    self._on_host[node] = self._given[position]
                case Input(position):
                    self._on_host[node] = self._constant(self._interface.fixed[position])
                case OnHost(function):
                    self._on_host[node] = self._call(function, [*map(self._host, node.inputs)], node)
                case Move() if node.is_on_host:
                    self._on_host[node] = self._moved(node)
                case _:
                    tensors = self._program.operands(node, self._device)
                    self._on_device[node] = self._program.run_on_device(node, tensors)

    def _moved(self, node: Node) -> int:
        inputs, function = [*map(self._host, node.inputs)], partial(on_host.moved_on_host, type(node.op).__name__)
        if not isinstance(node.op, Rearrange):
            return self._call(partial(function, node.shape, **asdict(node.op)), inputs, node)
        places = np.arange(math.prod(shape := node.inputs[0].shape), dtype=np.int32).reshape(shape)
        table = self._constant(moved(node.op, [places], node.shape, Memory()))
        return self._call(partial(function, node.shape), [*inputs, table], node)

    def _call(self, function: Any, inputs: Sequence[int], node: Node) -> int:
        if not isinstance(function, partial) or function.func.__module__ != on_host.__name__:
            where = f" at {source}" if (source := node.origins[0].source) else ""
            raise CompileError(
                f"{self._name} cannot be exported, as the host needs torch to {node.op.work} "
                f"({node.origins[0].name}{where})",
                hint="do that outside the model, and pass the result as an input",
            )
        arguments = {"arguments": function.args, "keywords": function.keywords}
        return self._recorder.record("host", inputs, function=function.func.__name__, **arguments)

    def _host(self, node: Node) -> int:
        if node not in self._on_host and node.array is not None:
            self._on_host[node] = self._constant(node.array)
        elif node not in self._on_host:
            tensor, recorder = self._on_device[node], self._recorder
            form = {"storage": recorder.storage_of(tensor), "shape": node.shape, "dtype": node.dtype}
            self._on_host[node] = recorder.record("download", [recorder.value_of(tensor)], **form)
        return self._on_host[node]

    def _device(self, node: Node) -> Any:
        if node not in self._on_device:
            value, recorder = self._host(node), self._recorder
            if narrowing := self._program.narrowing(node):
                value = self._call(narrowing, [value], node)
            tensor = self._on_device[node] = recorder.upload(_blank(node))
            recorder.record("upload", [value], result=recorder.value_of(tensor), storage=recorder.storage_of(tensor))
        return self._on_device[node]

    def _is_state(self, given: Given) -> bool:
        return given.is_own or given.position in self._states

    def _described(self, name: str, node: Node) -> dict[str, Any]:
        return {"name": name, "shape": node.shape, "dtype": node.dtype, "value": self._host(node)}

    def _port(self, given: Given) -> dict[str, Any]:
        port: dict[str, Any] = {"name": given.name, "shape": given.array.shape, "dtype": given.array.dtype.name}
        if tensor := self._states.get(given.position):
            return port | {"value": self._recorder.value_of(tensor), "storage": self._recorder.storage_of(tensor)}
        port["value"] = self._given[given.position]
        return port if given.new is None else port | {"new": self._host(self._results[given.new])}

    def _state(self, given: Given) -> dict[str, Any]:
        """An empty cache needs no file."""
        is_zeros = not _bits(given.array).view(f"u{given.array.itemsize}").any()
        return self._port(given) | {"file": None if is_zeros else self._saved(f"state/{given.name}", given.array)}

    def _constant(self, array: np.ndarray) -> int:
        self._constants.append(self._stored(self._recorder.new_value(), array))
        return int(self._constants[-1]["value"])

    def _weight(self, array: np.ndarray, tensor: Any) -> dict[str, Any]:
        return self._stored(self._recorder.value_of(tensor), array) | {"storage": self._recorder.storage_of(tensor)}

    def _stored(self, value: int, array: np.ndarray) -> dict[str, Any]:
        file = self._saved(f"weights/{value:05}", array)
        return {"value": value, "shape": array.shape, "dtype": array.dtype.name, "file": file}

    def _add_example(self) -> None:
        if (expected := self._interface.expected) is not None:
            arrays = {f"inputs/{each.name}": each.array for each in self._interface.given if not self._is_state(each)}
            arrays |= {f"expected/{name}": expected[index] for index, name in self._returned.items()}
            for stem, array in arrays.items():
                self._saved(stem, array if _is_numpys(array) else array.astype(np.float32))

    def _saved(self, stem: str, array: np.ndarray) -> str:
        np.save(contents := io.BytesIO(), _bits(array), allow_pickle=False)
        self._files[Path(f"{stem}.npy")] = contents.getvalue()
        return f"{stem}.npy"


def _with_lifetimes(stages: dict[str, list[Step]], lasting: set[int]) -> dict[str, Any]:
    """Each step says what it `frees`. `results` are the values that outlive the device's stretch of work."""
    needed = set(lasting)
    for name in ("after", "steps", "uploads", "before"):
        if name == "steps":
            made = (step["result"] for step in (*stages["uploads"], *stages["steps"]))
            results = [value for value in made if value in needed]
        for step in stages[name][::-1]:
            step["frees"] = sorted({*step["inputs"], step["result"]} - needed)
            if name == "after" and step["op"] in ("download", "host") and step["result"] not in needed:
                stages[name].remove(step)  # it was for keeping torch's copy of a state right
            else:
                needed.update(step["inputs"])
    return {**stages, "results": results}


def _blank(node: Node) -> np.ndarray:
    return np.broadcast_to(np.zeros((), numpy_dtype(device_dtype(node.dtype))), node.shape)


def _is_numpys(array: np.ndarray) -> bool:
    return array.dtype.isbuiltin == 1


def _bits(array: np.ndarray) -> np.ndarray:
    """A .npy file cannot name a dtype that NumPy lacks, such as bfloat16."""
    plain = np.asarray(array, order="C")
    return plain if _is_numpys(plain) else plain.view(f"u{plain.itemsize}")
