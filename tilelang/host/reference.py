"""The "reference" target: the interpreter, behind the same interface as any backend."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import CompileError
from ..ir.interpreter import interpret
from ..ir.nodes import PrimFunc
from ..ir.signature import kernel_name
from ..report import Report
from ..targets.backend import Arguments, Backend, Executable
from ..targets.scopes import Latitude


class _Interpreted(Executable):
    runs_to_report = False
    shares_memory = True

    def __init__(self, func: PrimFunc) -> None:
        self._func = func

    def run(self, arguments: Arguments) -> None:
        interpret(self._func, arguments.tensors, arguments.scalars)

    def source(self) -> str:
        return str(self._func.script())

    def report(self, arguments: Arguments | None) -> Report:
        return Report(kernel_name(self._func), BACKEND.kind)

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        return {Path("kernel.tir"): self.source().encode()}


def _describe(parameters: Mapping[str, Any]) -> Mapping[str, Any]:
    if parameters:
        raise CompileError(f"the reference target has no parameter {next(iter(parameters))!r}")
    return {"kind": BACKEND.kind}


BACKEND: Backend = Backend(
    kind="reference",
    names={"reference": {}},
    describe=_describe,
    pipeline=(),
    latitude=Latitude(index_widths=(8, 16, 32, 64), is_device=False),
    load=lambda mod, _execution_backend: _Interpreted(mod["main"]),
)
