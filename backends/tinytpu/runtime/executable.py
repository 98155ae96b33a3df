"""A compiled kernel, as the core sees it."""

from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import tvm
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.ir.signature import scalar_vars, tensor_params
from tilelang.report import Report
from tilelang.targets.backend import Arguments, Executable
from tilelang.transform.insert_checks import with_device_checks

from ..formulas.observers import is_observer
from ..pipeline import TO_PROGRAMS
from .export import export
from .kernel import Kernel
from .printing import Observers, Run
from .report import report


class TinyTpuExecutable(Executable):
    """Holds a lowered module, or kernel IR that is lowered for each set of scalars and sizes."""

    runs_to_report = False

    def __init__(self, mod: Module) -> None:
        self._mod = mod
        self._scalars = scalar_vars(mod["main"])
        self._specialised = lru_cache(maxsize=64)(self._specialise)
        self._observers = lru_cache(maxsize=8)(self._observe)
        self._latest = None if self._scalars else Kernel(mod)

    def kernel_for(self, arguments: Arguments | None) -> Kernel:
        if self._scalars and arguments:
            self._latest = self._specialised(tuple(arguments.scalars[each.name] for each in self._scalars))
        if self._latest is None:
            names = ", ".join(each.name for each in self._scalars)
            raise ValueError(f"TinyTPU's programs depend on {names}: call the kernel, or give inputs, first")
        return self._latest

    @staticmethod
    def _static(func: PrimFunc, numbers: tuple[float, ...]) -> PrimFunc:
        known = dict(zip(scalar_vars(func), numbers, strict=True))
        tensors = {
            old: nodes.buffer(old.name, [evaluate(size, known) for size in old.shape], nodes.dtype_of(old))
            for old in tensor_params(func)
        }
        constants = {scalar: nodes.const(number, nodes.dtype_of(scalar)) for scalar, number in known.items()}
        body = nodes.substitute(nodes.substitute(func.body, tensors), constants)
        return tirx.PrimFunc(list(tensors.values()), body, attrs=func.attrs, span=func.span)

    def _lower(self, static: PrimFunc) -> Kernel:
        try:
            mod = tvm.transform.Sequential(list(TO_PROGRAMS))(tvm.IRModule({"main": static}, attrs=self._mod.attrs))
        except CompileError as error:
            raise CompileError(str(error)) from None
        return Kernel(mod)

    def _specialise(self, numbers: tuple[float, ...]) -> Kernel:
        return self._lower(self._static(self._mod["main"], numbers))

    def _observe(self, numbers: tuple[float, ...]) -> Observers | None:
        func = None if self.kernel is None else with_device_checks(self.kernel["main"])
        if func is None or not any(map(is_observer, nodes.find(func.body, tirx.Stmt))):
            return None

        def build(static: PrimFunc) -> Run:
            kernel = self._lower(static)
            return lambda tensors: _finish(kernel.run(tensors))

        return Observers(self._static(func, numbers), build)

    def run(self, arguments: Arguments) -> None:
        kernel = self.kernel_for(arguments)
        observers = self._observers(tuple(arguments.scalars[each.name] for each in self._scalars))
        if observers:
            observers.walk(arguments.tensors)
        _finish(kernel.run(arguments.tensors, observers))

    def source(self) -> str:
        kernel = self.kernel_for(None)
        return "\n".join(map(kernel.listing, kernel.binaries.values()))

    def report(self, arguments: Arguments | None) -> Report:
        return report(self.kernel_for(arguments))

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        kernel = self.kernel_for(arguments)
        kernel.check_limits()
        return export(kernel, arguments.tensors if arguments else None)


def _finish(launches: Iterable[Any]) -> None:
    deque(launches, maxlen=0)
