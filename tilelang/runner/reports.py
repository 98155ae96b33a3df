"""`tilelang run --report`: each kernel's report, and no simulation.

The CPU target gives the results, so that the program reaches all its kernels, with the data that steers them. Its
checks then say nothing of the device, so what it prints from then on is left out.
"""

import atexit
import multiprocessing
import os
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TextIO
from weakref import WeakKeyDictionary

from ..autotuner.rivals import on_cpu
from ..errors import CompileError
from ..host import hooks
from ..host.kernel import JITKernel
from ..ir.signature import kernel_name
from ..targets.backend import Arguments, DeviceTensor

NOT_SIMULATED = "nothing was simulated, so the program's checks say nothing of the device"


class Reporter:
    def __init__(self) -> None:
        self.held: list[str] | None = None  # under pytest, the reports that wait for its summary
        self.stand_in_runs = 0
        self._calls: WeakKeyDictionary[JITKernel, set[Hashable]] = WeakKeyDictionary()
        self._uncalled: list[JITKernel] = []
        self._on_cpu: WeakKeyDictionary[JITKernel, JITKernel] = WeakKeyDictionary()
        self._shown: set[str] = set()
        self._output: TextIO | None = None  # the real one, once the program's is discarded

    def install(self) -> None:
        hooks.COMPILED.append(self._note)
        hooks.CALLS.append(self._report_call)
        hooks.SIMULATIONS.append(self._run_on_cpu)
        atexit.register(self._end)

    def report_uncalled(self) -> None:
        """A program may compile a kernel only to print its code, or for `Profiler.do_bench`."""
        kernels, self._uncalled = self._uncalled, []
        for kernel in kernels:
            try:
                self._show(str(kernel.report()))
            except (ValueError, CompileError) as error:
                self._show(f"{kernel_name(kernel.prim_func)} was never called, and has no report: {error}")

    def _note(self, kernel: JITKernel) -> None:
        self._calls[kernel] = set()
        self._uncalled.append(kernel)

    def _report_call(self, kernel: JITKernel, inputs: Sequence[Any], call: Callable[[], list[Any]]) -> list[Any]:
        """Once for each set of shapes and whole numbers."""
        key = tuple(value if isinstance(value, int) else tuple(getattr(value, "shape", ())) for value in inputs)
        if kernel in self._calls and key not in self._calls[kernel]:
            self._show(str(kernel.report(*inputs)))
            self._calls[kernel].add(key)
            with suppress(ValueError):
                self._uncalled.remove(kernel)
        return call()

    def _run_on_cpu(self, kernel: JITKernel, arguments: Arguments, _simulate: Callable[[], None]) -> None:
        if any(isinstance(tensor, DeviceTensor) for tensor in arguments.tensors.values()):
            message = "--report cannot go on past a model whose tensors stay on the simulator"
            raise CompileError(message, hint="print the compiled model's own report()")
        self.stand_in_runs += 1
        if self.held is None and self._output is None:
            self._discard_output()
        if kernel not in self._on_cpu:
            self._on_cpu[kernel] = on_cpu(kernel.prim_func, kernel.out_idx)
        self._on_cpu[kernel].run_on(arguments)

    def _discard_output(self) -> None:
        sys.stdout.flush()
        self._output = open(os.dup(1), "w", errors="backslashreplace")  # noqa: SIM115
        with open(os.devnull, "w") as nothing:
            os.dup2(nothing.fileno(), 1)
        if multiprocessing.parent_process() is None:
            _say("results now come from the CPU target, and what the program prints is left out")

    def _show(self, text: str) -> None:
        if text in self._shown:
            return
        self._shown.add(text)
        if self.held is None:
            print(text, end="\n\n", file=self._output or sys.stdout, flush=True)
        else:
            self.held.append(text)

    def _end(self) -> None:
        self.held = None
        self.report_uncalled()
        if self._output is not None:
            self._output.close()
            _say(NOT_SIMULATED)


def _say(note: str) -> None:
    """Not through the log, which a program may have silenced."""
    print(f"tilelang: {note}", file=sys.stderr)


REPORTER = Reporter()
