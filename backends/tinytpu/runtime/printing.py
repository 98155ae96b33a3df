"""Prints and assertions. TinyTPU has no instruction for either, and its programs are compiled without them.

The host walks the kernel to make them, in the author's order. A computed buffer that is printed comes from the
device: from a run of the kernel with a probe on that buffer.
"""

import sys
from collections.abc import Callable, Mapping

import numpy as np
from tvm import tirx

from tilelang.errors import CompileError, located
from tilelang.ir import accesses, nodes, ops
from tilelang.ir.interpreter import interpret
from tilelang.ir.nodes import Buffer, PrimFunc, Stmt
from tilelang.ir.numbers import numpy_dtype
from tilelang.transform.probes import Place, Probe, most_trips, places, replaced

from ..formulas.observers import is_observer, without_observers
from ..layers.layer import Layer
from ..machine.instructions import Executed
from ..machine.interpreter import Watcher

Run = Callable[[Mapping[str, np.ndarray]], None]


class Observers:
    """The prints and assertions of a kernel with static sizes. `build` compiles another such kernel."""

    def __init__(self, func: PrimFunc, build: Callable[[PrimFunc], Run]) -> None:
        self._dumps: list[ops.Print] = []
        self._probes: list[tuple[Buffer, Run]] = []
        self._walks = False
        anchors: dict[tuple[tuple[int, int], ...], tuple[Place, dict[Buffer, None]]] = {}
        every, computed = {place.path: place for place in places(func)}, _computed(func)
        for place in (place for place in every.values() if is_observer(place.stmt)):
            printed = ops.Print.match(place.stmt)
            if printed and printed.form == "dst":
                self._dumps.append(printed)
                continue
            self._walks = True
            if printed and (buffers := [buffer for buffer in printed.operands if buffer in computed]):
                # A whole buffer is copied outside any parallel loop.
                depth = next(
                    (n for n, stmt in enumerate(place.around) if accesses.is_parallel(stmt)), len(place.around)
                )
                anchor = every[place.path[: depth + 1]]
                changing = accesses.written(anchor.stmt)
                anchors.setdefault(anchor.path, (anchor, {}))[1].update(dict.fromkeys(set(buffers) - set(changing)))
        restores = {}
        for path, (anchor, buffers_there) in anchors.items():
            copies = [self._probe(func, anchor, buffer, build) for buffer in buffers_there]
            restores[path] = nodes.seq([*copies, anchor.stmt])
        silent = {
            path: nodes.seq([]) for path, p in every.items() if (d := ops.Print.match(p.stmt)) and d.form == "dst"
        }
        self._walk = replaced(func, restores | silent, [tensor for tensor, _ in self._probes])

    def _probe(self, func: PrimFunc, place: Place, buffer: Buffer, build: Callable[[PrimFunc], Run]) -> Stmt:
        """Compiles the kernel that records `buffer` here, and gives the statement that reads the record back."""
        trips, span = most_trips(func, place.loops, {}), place.stmt.span
        name = f"printed {len(self._probes)}"
        probe = Probe.of(name, place.loops, trips, nodes.static_shape(buffer), nodes.dtype_of(buffer))
        recording = nodes.seq([probe.record(nodes.whole(buffer), span), place.stmt])
        try:
            run = build(without_observers(replaced(func, {place.path: recording}, [probe.tensor])))
        except CompileError as error:
            hint = "print it where it is complete, or dump the accumulator with print(_dump_dst_registers=True)"
            cause = str(error).partition("\n")[0]
            raise CompileError(located(f"TinyTPU cannot read {buffer.name} out here: {cause}", span, hint)) from None
        self._probes.append((probe.tensor, run))
        return ops.COPY.make(span, src=probe.slot, dst=nodes.whole(buffer))

    def walk(self, tensors: Mapping[str, np.ndarray]) -> None:
        """Prints, and checks the assertions. The tensors are left as they are."""
        if not self._walks:
            return
        records = {}
        for tensor, run in self._probes:
            records[tensor.name] = np.zeros(nodes.static_shape(tensor), numpy_dtype(nodes.dtype_of(tensor)))
            run(_copies(tensors) | {tensor.name: records[tensor.name]})
        interpret(self._walk, _copies(tensors) | records, {})

    def watcher(self, layer: Layer, layers: list[Layer]) -> Watcher | None:
        """For one launch. A dump belongs to the last layer that starts on or before its line."""

        def line(each: Layer | ops.Print) -> int:
            return int(each.span.line) if each.span else 0

        starts = sorted(map(line, layers))
        labels = [
            dump.label
            for dump in self._dumps
            if line(layer) == max((start for start in starts if start <= line(dump)), default=starts[0])
        ]
        return _AccumulatorDump(labels) if labels else None


class _AccumulatorDump:
    """Prints each row of sums once: when the array has finished it, and before anything else reads it."""

    def __init__(self, labels: list[str]) -> None:
        self._heading = "".join(f"=== {label} ===\n" for label in labels if label)
        self._fresh: set[int] = set()

    def __call__(self, executed: Executed, accumulator: np.ndarray) -> None:
        def rows(field: str) -> range:
            return range(executed.fields[field], executed.fields[field] + executed.nr)

        effect = executed.effect
        if executed.op.name == "mm":
            self._fresh.update(rows(effect.target.row))
            return
        read = {row for source in effect.sources if source.store == "ar" for row in rows(source.row)}
        for row in sorted(read & self._fresh):
            sys.stdout.write(f"{self._heading}ar[{row}] (mm): {' '.join(map(str, accumulator[row]))}\n")
            self._heading = ""
        self._fresh -= read


def _copies(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.copy() for name, array in tensors.items()}


def _computed(func: PrimFunc) -> set[Buffer]:
    """The on-chip buffers that hold more than constants and copies of the inputs, which the host has anyway."""
    computed: set[Buffer] = set()
    for _ in range(2):  # a loop may copy a buffer before the statement that computes it
        for stmt in nodes.find(func.body, (tirx.Evaluate, tirx.BufferStore)):
            only_moves = ops.COPY.match(stmt) or ops.FILL.match(stmt)
            if not only_moves or nodes.mentions(stmt, computed):
                computed.update(accesses.written(stmt))
    return {buffer for buffer in computed if nodes.scope_of(buffer) in (nodes.SHARED, nodes.FRAGMENT)}
