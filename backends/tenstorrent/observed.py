"""A compiled kernel that prints, or has assertions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import tvm

from tilelang.errors import SimulationError
from tilelang.ir import nodes
from tilelang.ir.interpreter import interpret
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.ir.numbers import numpy_dtype
from tilelang.report import Report
from tilelang.targets.backend import Arguments, DeviceTensor, Executable
from tilelang.transform.probes import without_prints

from .executable import TenstorrentExecutable
from .forms import compiled_again
from .ir.types import FLAG_DTYPE, FLAGS, ProgramType
from .passes.launches.flag_assertions import preconditions
from .runtime.memory import memory_of
from .simulator import printing


def load(mod: Module, execution_backend: str | None) -> Executable:
    program = ProgramType.of(mod["main"])
    if program.has_prints or program.assertions or program.has_preconditions:
        return _Observed(mod, execution_backend)
    return TenstorrentExecutable(mod, execution_backend)


class _Observed(TenstorrentExecutable):
    """A print takes a queue, and stands in the way of fusion. So unless prints are on, the kernel runs without them."""

    def __init__(self, mod: Module, execution_backend: str | None) -> None:
        super().__init__(mod, execution_backend)
        self._prints = self._fast.program.type.has_prints
        self._failures = self._fast.program.type.assertions

    def save(self) -> None:
        """`restore` would give a plain executable, so the cache calls `load` again."""

    @cached_property
    def _quiet(self) -> Executable | None:
        if not self._prints or self.kernel is None:
            return None
        kernel = tvm.IRModule({"main": without_prints(self.kernel["main"])}, attrs=self.kernel.attrs)
        quiet = load(compiled_again(kernel, kernel["main"]), self._execution_backend)
        quiet.kernel = kernel
        return quiet

    @cached_property
    def _preconditions(self) -> PrimFunc | None:
        found = [] if self.kernel is None else preconditions(self.kernel["main"])
        return nodes.with_body(self.kernel["main"], nodes.seq(found)) if self.kernel is not None and found else None

    def run(self, arguments: Arguments) -> None:
        if self._preconditions is not None:
            interpret(self._preconditions, arguments.tensors, arguments.scalars)
        if not printing.is_printing() and self._quiet:
            self._quiet.run(arguments)
            return
        flagged = self._with_flags(arguments)
        super().run(flagged)
        arguments.tensors.update({name: flagged.tensors[name] for name in arguments.tensors})
        if self._failures:
            flags = flagged.tensors[FLAGS]
            if isinstance(flags, DeviceTensor):
                failures = memory_of(flags.handle).failures(flags.handle, self._failures)
            else:
                failures = [self._failures[number] for number in np.flatnonzero(np.asarray(flags, np.float32))]
            if failures:
                raise SimulationError(failures[0])

    def report(self, arguments: Arguments | None) -> Report:
        if self._quiet:
            return self._quiet.report(arguments)
        return super().report(arguments and self._with_flags(arguments))

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        return super().export(arguments and self._with_flags(arguments))

    def _with_flags(self, arguments: Arguments) -> Arguments:
        if not self._failures:
            return arguments
        shape = (len(self._failures), 1, 1)
        flags: object = np.zeros(shape, numpy_dtype(FLAG_DTYPE))
        for tensor in arguments.tensors.values():
            if isinstance(tensor, DeviceTensor) and tensor.handle is not None:
                zeros = memory_of(tensor.handle).device(tensor.handle).allocate(shape, FLAG_DTYPE, is_zeroed=True)
                flags = DeviceTensor(zeros, shape, (FLAG_DTYPE,))
                break
        return replace(arguments, tensors={**arguments.tensors, FLAGS: flags})
