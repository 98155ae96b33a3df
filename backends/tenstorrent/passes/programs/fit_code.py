"""Makes each launch's code fit a core, or refuses it.

A launch that fits as it is stays as it is. Otherwise its loops stay rolled, and the calls that repeat become functions,
those that save most first, until it fits. Where the NCRISC has little room for instructions, it gets the data mover
that fits there. If all fails, the passes start again without the overlap of units, which repeats some calls, and
then without shared trips and scattered loads.

Needs finished kernels.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import tvm

from tilelang.errors import CompileError, source_line
from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Span
from tilelang.ir.signature import UNROLLED
from tilelang.targets.description import query

from ...ir.calls import table
from ...ir.calls.row import DATA_MOVERS
from ...ir.code_size.estimate import Binary
from ...ir.program import Launch, Program
from ...ir.tensix import Tensix
from ...ir.types import KernelType
from ..common.room import SHORT_OF_CODE, STILL_SHORT_OF_CODE

_WORD, _BUFFER_ENTRY, _SEMAPHORE, _ALIGNMENT = 4, 16, 16, 16


@nodes.module_pass
def fit_code(mod: Module) -> Module:
    functions = nodes.functions_of(mod)
    for launch in Program(mod).launches:
        fitter = _Fitter(launch, mod)
        try:
            fitter.shrink()
        except CompileError:
            rows = (row for kernel in launch.kernels for row in table.rows_in(kernel.func.body))
            if any(row and row.borrows_sfpu for row in rows):
                return mod.with_attr(nodes.RETRY, {SHORT_OF_CODE: True})
            may_fetch = any(kernel.subroutines for kernel in launch.kernels)
            if STILL_SHORT_OF_CODE in mod.attrs or not (launch.shares_trips or may_fetch):
                raise
            return mod.with_attr(nodes.RETRY, {STILL_SHORT_OF_CODE: True})
        functions |= {str(kernel.func.attrs["global_symbol"]): fitter.marked(kernel.kind) for kernel in launch.kernels}
    return tvm.IRModule(functions, attrs=mod.attrs)


class _Fitter:
    def __init__(self, launch: Launch, mod: Module) -> None:
        self.kernels, self.mod = {kernel.kind: kernel.func for kernel in launch.kernels}, mod
        setting = str(query(mod, "arch")), Tensix.of(mod).dst_is_32_bit
        self.binaries = {
            kernel.kind: [Binary(kernel, launch, thread, *setting) for thread in kernel.threads]
            for kernel in launch.kernels
        }
        self.shared: dict[str, list[str]] = {}  # of the kernels that are shrunk
        self.room = int(query(mod, "code", "bytes")) - self.settings_bytes()
        self.ncrisc_room = int(query(mod, "code", "ncrisc_bytes"))

    def settings_bytes(self) -> int:
        """At most. The run-time arguments, circular buffers and semaphores lie in the same area as the code."""
        semaphores, coordinates = query(self.mod, "semaphores"), sum(query(self.mod, "grid"))
        words = sum(len(func.params) + semaphores + coordinates for func in self.kernels.values())
        buffers = query(self.mod, "l1", "circular_buffers")
        return int(_WORD * words + _BUFFER_ENTRY * buffers + _SEMAPHORE * semaphores + 12 * _ALIGNMENT)

    def sizes(self, *kinds: str) -> dict[str, int]:
        return {each.thread: each.size(self.shared.get(kind)) for kind in kinds for each in self.binaries[kind]}

    def steps(self, *kinds: str) -> Iterator[None]:
        """Shrinks these kernels a little more each time."""
        savings: Counter[tuple[str, str | None]] = Counter()
        for kind in kinds:
            for binary in self.binaries[kind]:
                savings.update({(kind, key): saved for key, saved in binary.savings.items()})
                savings[kind, None] += binary.size(None) - binary.size([])
        yield
        for (kind, key), saved in savings.most_common():
            if saved > 0 and key not in self.shared.get(kind, ()):
                self.shared.setdefault(kind, []).extend([key] if key else [])
                yield

    def shrink(self) -> None:
        if not any(min(self.sizes(*DATA_MOVERS).values()) <= self.ncrisc_room for _ in self.steps(*DATA_MOVERS)):
            both = " and ".join(f"{size:,}" for size in self.sizes(*DATA_MOVERS).values())
            problem = f"the reader and the writer need about {both} bytes of code, and one of them must fit"
            raise self.refusal(f"{problem} {self.ncrisc_room:,}", *DATA_MOVERS)
        if not any(sum(self.sizes(*self.kernels).values()) <= self.room for _ in self.steps(*self.kernels)):
            sizes = self.sizes(*self.kernels)
            parts = ", ".join(f"{thread} {size:,}" for thread, size in sizes.items())
            problem = f"this launch needs about {sum(sizes.values()):,} bytes of code ({parts})"
            raise self.refusal(f"{problem}, and a core has room for {self.room:,}", *self.kernels)

    def marked(self, kind: str) -> PrimFunc:
        return KernelType.update(
            self.kernels[kind],
            code_bytes=self.sizes(kind),
            is_on_other_processor=kind in DATA_MOVERS and self.sizes("reader")["reader"] > self.ncrisc_room,
            shared_calls=self.shared.get(kind),
        )

    def refusal(self, problem: str, *kinds: str) -> CompileError:
        spans: dict[tuple[str, int], Span] = {}
        sizes: Counter[tuple[str, int]] = Counter()
        for binary in (binary for kind in kinds for binary in self.binaries[kind]):
            for line, (span, size) in binary.lines.items():
                spans[line], sizes[line] = span, sizes[line] + size
        largest = sizes.most_common(3)
        lines = [f"{problem}. Most of it is from:"]
        lines += [f"    {Path(path).name}:{n}: {source_line(spans[path, n])[2].strip()}" for (path, n), _ in largest]
        split = "split the work between two `T.Kernel` launches"
        if (loop := self.mod["main"].attrs.get(UNROLLED)) is None:
            hint = f"write what repeats as a `T.serial` loop, or {split}"
            return CompileError("\n".join(lines), spans[largest[0][0]] if largest else self.mod["main"].span, hint)
        hint = f"a loop over Python values is unrolled; loop with `T.serial` or `range`, or {split}"
        return CompileError("\n".join(lines), loop.span, hint)
