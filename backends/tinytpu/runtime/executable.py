"""A compiled kernel, as the core sees it."""

from collections import deque
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import tvm
from tvm import tirx

from tilelang.backend import Arguments, Executable
from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Module
from tilelang.ir.signature import scalar_vars, tensor_params
from tilelang.report import Report

from ..pipeline import TO_PROGRAMS
from .export import export
from .kernel import Kernel
from .report import report


class TinyTpuExecutable(Executable):
    """Holds a lowered module, or kernel IR that is lowered for each set of scalars and sizes."""

    def __init__(self, mod: Module) -> None:
        self._mod = mod
        self._scalars = scalar_vars(mod["main"])
        self._specialised = lru_cache(maxsize=64)(self._specialise)
        self._latest = None if self._scalars else Kernel(mod)

    def _kernel(self, arguments: Arguments | None) -> Kernel:
        if self._scalars and arguments:
            self._latest = self._specialised(tuple(arguments.scalars[each.name] for each in self._scalars))
        if self._latest is None:
            names = ", ".join(each.name for each in self._scalars)
            raise ValueError(f"TinyTPU's programs depend on {names}: call the kernel, or give inputs, first")
        return self._latest

    def _specialise(self, numbers: tuple[float, ...]) -> Kernel:
        func, known = self._mod["main"], dict(zip(self._scalars, numbers, strict=True))
        tensors = {
            old: nodes.buffer(old.name, [evaluate(size, known) for size in old.shape], nodes.dtype_of(old))
            for old in tensor_params(func)
        }
        constants = {scalar: nodes.const(number, nodes.dtype_of(scalar)) for scalar, number in known.items()}
        body = nodes.substitute(nodes.substitute(func.body, tensors), constants)
        static = tirx.PrimFunc(list(tensors.values()), body, attrs=func.attrs, span=func.span)
        try:
            mod = tvm.transform.Sequential(list(TO_PROGRAMS))(tvm.IRModule({"main": static}, attrs=self._mod.attrs))
        except CompileError as error:
            raise CompileError(str(error)) from None
        return Kernel(mod)

    def run(self, arguments: Arguments) -> None:
        deque(self._kernel(arguments).run(arguments.tensors), maxlen=0)

    def source(self) -> str:
        kernel = self._kernel(None)
        return "\n".join(map(kernel.listing, kernel.binaries.values()))

    def report(self, arguments: Arguments | None) -> Report:
        return report(self._kernel(arguments))

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        return export(self._kernel(arguments), arguments.tensors if arguments else None)
