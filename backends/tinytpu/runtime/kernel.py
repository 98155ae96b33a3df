"""A kernel with all its sizes known: host steps and layers, in order."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from tvm import tirx

from tilelang import limits
from tilelang.errors import source_line
from tilelang.ir import nodes
from tilelang.ir.interpreter import interpret
from tilelang.ir.nodes import Module
from tilelang.ir.numbers import numpy_dtype
from tilelang.ir.signature import kernel_name

from ..layers.layer import Layer, host_work
from ..machine import disassemble
from ..mapper.tiling import cut
from ..programs.launch import launch_functions
from ..target import Settings
from . import launches
from .launches import Binary, Launch, Regions
from .printing import Observers


class Kernel:
    def __init__(self, mod: Module) -> None:
        self._mod, self.main = mod, mod["main"]
        self._steps = nodes.statements(self.main.body)
        self.name, self.settings = kernel_name(self.main), Settings.of(mod)
        self.layers = [layer for stmt in self._steps if (layer := Layer.match(stmt))]

    @cached_property
    def binaries(self) -> dict[str, Binary]:
        """Assembled when first needed. The pipeline has already proved them legal."""
        functions = launch_functions(self._mod)
        names = dict.fromkeys(name for layer in self.layers for name in layer.programs)
        return {name: Binary.of(name, functions[name], self.settings.build) for name in names}

    def launches(self) -> Iterator[tuple[Layer, Launch]]:
        return ((layer, each) for layer in self.layers for each in launches.launches_of(layer, self.binaries))

    def launch_counts(self) -> Counter[str]:
        """How often each program runs, without listing the launches."""
        counts: Counter[str] = Counter()
        for layer in self.layers:
            names = {self.binaries[name].plan.task: name for name in layer.programs}
            _, rows, tiles = next(iter(names))
            for task, count in cut(layer.task(self.settings.build.T), rows, tiles).items():
                counts[names[task]] += count * int(layer.result.shape[0])
        return counts

    def host_work(self) -> list[str]:
        return [work for stmt in self._steps if (work := host_work(stmt))]

    def check_limits(self) -> None:
        """Refuses to go through more launches, or to gather more operands for them, than a host can."""
        span = next((layer.span for layer in self.layers if layer.span), self.main.span)
        limits.SIMULATED_LAUNCHES.check(self.launch_counts().total(), span)
        buffers = [stmt.buffer for stmt in self._steps if isinstance(stmt, tirx.AllocBuffer)]
        sizes = (math.prod(nodes.static_shape(each)) * numpy_dtype(nodes.dtype_of(each)).itemsize for each in buffers)
        limits.SIMULATED_BYTES.check(sum(sizes), span)

    def run(self, tensors: Mapping[str, np.ndarray], observers: Observers | None = None) -> Iterator[Regions]:
        """Updates `tensors` in place as it is iterated, and gives each launch's DRAM on the way."""
        self.check_limits()
        memory = dict(tensors)
        for stmt in self._steps:
            if isinstance(stmt, tirx.AllocBuffer):
                buffer = stmt.buffer
                memory[buffer.name] = np.empty(nodes.static_shape(buffer), numpy_dtype(nodes.dtype_of(buffer)))
            elif layer := Layer.match(stmt):
                operands = [memory[operand.name] for operand in layer.operands]
                for launch in launches.launches_of(layer, self.binaries):
                    watcher = observers.watcher(layer, self.layers) if observers else None
                    yield launches.run(launch, layer, operands, memory[layer.result.name], watcher)
            else:
                buffers = list(dict.fromkeys(filter(nodes.is_buffer, nodes.find(stmt.body, nodes.Var))))
                interpret(tirx.PrimFunc(buffers, stmt.body, attrs=self.main.attrs), memory, {})

    def listing(self, binary: Binary) -> str:
        task, lanes = binary.plan.task, self.settings.build.T
        notes = [f"{binary.name}: {task.rows} rows by {task.tiles * lanes} columns, {binary.cycles} cycles (model)"]
        for layer in self.layers:
            if binary.name in layer.programs and layer.span:
                _, number, text = source_line(layer.span)
                notes.append(f"line {number}: {' '.join(text.split())}")
        notes += str(binary.plan.mapping).split("; ")
        return "".join(f"; {note}\n" for note in dict.fromkeys(notes)) + disassemble(binary.program.instructions)
