"""A compiled kernel, as its user holds it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..backend import Arguments, Executable
from ..ir.nodes import Module, PrimFunc
from ..ir.signature import kernel_name
from ..profile import Listing
from ..report import Report
from ..target.options import Given
from .binding import Binder, Param
from .check import Agreement, check
from .export import write_export
from .listing import source_lines
from .running import index_limit, run_call


class JITKernel:
    """What `tilelang.compile` returns. Call it with every parameter that is not in `out_idx`, in order."""

    def __init__(
        self,
        func: PrimFunc,
        binder: Binder,
        lowered: Module,
        executable: Executable,
        execution_backend: str | None,
        options: Mapping[str, Any],
        with_options: Callable[[Given], "JITKernel"],
    ) -> None:
        self.prim_func = func
        self.execution_backend = execution_backend
        self.options = dict(options)
        self._with_options = with_options
        self._binder = binder
        self._lowered = lowered
        self._executable = executable
        self._index_limit = index_limit(func, lowered)

    @property
    def params(self) -> list[Param]:
        return list(self._binder.params)

    @property
    def out_idx(self) -> list[int]:
        """The positions of the parameters that a call allocates and returns, none negative."""
        return list(self._binder.out_idx)

    def __call__(self, *inputs: Any, options: Given = None) -> Any:
        """Runs the kernel. One output comes back bare; several, or none, as a list. `options` last for this call."""
        if options is not None:
            return self._with_options(options)(*inputs)
        call = self._binder.bind(inputs, self._executable)
        run_call(self._executable, call.arguments, self._index_limit)
        outputs = call.finish()
        return outputs[0] if len(outputs) == 1 else outputs

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The generated code. No target generates host code, so `kernel_only` changes nothing."""
        return self._executable.source()

    def show_source(self, which: str = "kernel") -> None:
        if which not in ("kernel", "both"):
            raise ValueError(f"there is no {which!r} source to show, only 'kernel'")
        print(self.get_kernel_source())

    def report(self, *inputs: Any) -> Report:
        """What one call costs. Inputs are needed only for dynamic sizes or data-dependent trip counts."""
        report = self._executable.report(self._rehearsal(inputs))
        return replace(report, listing=Listing(source_lines(self.prim_func), self.get_kernel_source()))

    def check(self, *inputs: Any, tolerance: float | None = None) -> Agreement:
        """Runs this kernel and the reference on copies of `inputs`.

        Where they differ by more than `tolerance`, a share of the largest value, this raises a `MismatchError` that
        names the first operation whose result differs.
        """
        arguments = self._binder.bind(inputs, self._executable, on_copies=True).arguments
        return check(self.prim_func, self._lowered, self._executable, self.execution_backend, arguments, tolerance)

    def export(self, folder: str | os.PathLike[str], *inputs: Any) -> None:
        """Writes the program's files into `folder`, in place of those of any earlier export."""
        write_export(Path(folder), self._executable.export(self._rehearsal(inputs)))

    def __repr__(self) -> str:
        return f"<JITKernel {kernel_name(self.prim_func)}({', '.join(map(str, self.params))})>"

    def _rehearsal(self, inputs: tuple[Any, ...]) -> Arguments | None:
        """Arguments that an executable may run on without changing the caller's arrays."""
        if inputs:
            return self._binder.bind(inputs, self._executable, on_copies=True).arguments
        self._binder.require_static_shapes()
        return None
