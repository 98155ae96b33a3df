"""A compiled kernel, as its user holds it."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from ..files import write_source
from ..ir.nodes import Module
from ..ir.signature import kernel_name
from ..language.statements.builder import refusal
from ..profiler import Profiler, TensorSupplyType
from ..profiler.timing import WATCHER
from ..report import Report
from ..report.profile import Listing
from ..targets.backend import Arguments, Executable
from ..targets.description import seen_from
from ..targets.kernel import CompiledKernel
from ..targets.options import Given
from ..targets.scopes import launch_numbered
from ..transform.merge_tensors import with_merged_tensors
from . import hooks, switches
from .autograd import record_call
from .binding import Binder, Param, Twins
from .check import Agreement, check
from .export import write_archive, write_export
from .job import Compiled, Job
from .listing import source_lines
from .repeats import Repeats
from .running import Runner


class JITKernel(CompiledKernel):
    """What `tilelang.compile` returns. Call it with every parameter that is not in `out_idx`, in order."""

    # Set on the kernel that wins an autotuning sweep.
    config: dict[str, Any] | None = None
    latency: float | None = None
    ref_latency: float | None = None
    trials: Sequence[Any] = ()

    def __init__(
        self, job: Job, binder: Binder, compiled: Compiled, with_options: Callable[[Given], "JITKernel"] | None = None
    ) -> None:
        self.prim_func = job.func
        self.execution_backend = job.execution_backend
        self.options = dict(job.options)
        self.target = job.target
        self.signature = binder
        self._job = job
        self._binder = binder
        self._read_lowered = compiled.lowered
        self._executable = compiled.executable
        self._with_options = with_options
        self.repeats = Repeats(compiled.executable)
        self._runner = Runner(job)
        self._merged: dict[Twins, JITKernel] = {}

    @cached_property
    def _lowered(self) -> Module:
        return self._read_lowered()

    @property
    def executable(self) -> Executable:
        return self._executable

    @property
    def is_simulated(self) -> bool:
        return self._job.is_simulated

    @property
    def params(self) -> list[Param]:
        return list(self._binder.params)

    @property
    def out_idx(self) -> list[int]:
        """The positions of the parameters that a call allocates and returns, none negative."""
        return list(self._binder.out_idx)

    def __call__(self, *inputs: Any, options: Given = None, memory_config: Any = None) -> Any:
        """Runs the kernel. One output comes back bare; several, or none, as a list. `options` last for this call.

        With tensors on a device, `memory_config` says where the outputs go.
        """
        if (
            traced := hooks.TRACER(self, inputs, {"options": options, "memory_config": memory_config})
        ) is not NotImplemented:
            return traced
        if options is not None:
            assert self._with_options is not None
            return self._with_options(options)(*inputs, memory_config=memory_config)
        if hooks.CALLS:
            outputs = hooks.through(hooks.CALLS, self, inputs, partial(self._call, inputs, memory_config))
        else:
            outputs = self._call(inputs, memory_config)
        outputs = record_call(self._binder.name, inputs, self._binder.written_inputs, outputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _call(self, inputs: Sequence[Any], memory_config: Any) -> list[Any]:
        outputs = None if switches.compile_only() or memory_config is not None else self.repeats.run(inputs)
        return self._checked_call(inputs, memory_config) if outputs is None else outputs

    def _checked_call(self, inputs: Sequence[Any], memory_config: Any) -> list[Any]:
        call = self._binder.bind(inputs, self._executable, memory_config=memory_config)
        if watcher := WATCHER.get():
            watcher(self, inputs)
        if self._runner.allows(self._executable, call.arguments):
            self._for_twins(call.twins).run_on(call.arguments)
        if watcher:
            self._executable.wait(call.arguments)
        self.repeats.note(inputs, call)
        return call.finish()

    def run_on(self, arguments: Arguments) -> None:
        around = hooks.SIMULATIONS if hooks.SIMULATIONS and self.is_simulated else ()
        hooks.through(around, self, arguments, partial(self._executable.run, arguments))

    def _for_twins(self, twins: Twins) -> "JITKernel":
        """A device keeps each tensor apart, so one array under two names needs a program that has one name for it."""
        if not twins or self._executable.shares_memory:
            return self
        if twins not in self._merged:
            if (func := with_merged_tensors(self.prim_func, twins)) is None:
                names = " and ".join(dict.fromkeys(name for pair in twins for name in pair))
                raise ValueError(f"{self._binder.name}: {names} are one array, but have different safe values")
            job = replace(self._job, func=func)
            self._merged[twins] = JITKernel(job, Binder(func, self.out_idx), job.compiled())
        return self._merged[twins]

    def get_kernel_source(self, kernel_only: bool = True) -> str:
        """The generated code. No target generates host code, so `kernel_only` changes nothing."""
        return self._executable.source()

    @property
    def kernel_source(self) -> str:
        return self.get_kernel_source()

    def show_ptx(self, *_path: Any) -> NoReturn:
        raise refusal("PTX and SASS are for GPUs only, and no target generates them", "use `get_kernel_source()`")

    export_ptx = show_sass = export_sass = show_ptx

    def get_host_source(self) -> str:
        """A comment that says so, as the package's own runtime launches a kernel. `export` writes what stands alone."""
        return f"// No host code is generated for {self!r}.\n"

    def show_source(self, which: str = "kernel") -> None:
        if which not in ("kernel", "host", "both"):
            raise ValueError(f"there is no {which!r} source to show, only 'kernel', 'host' or 'both'")
        print(self.get_host_source() if which == "host" else self.get_kernel_source())

    def export_sources(
        self, kernel_path: str | os.PathLike[str] | None = None, host_path: str | os.PathLike[str] | None = None
    ) -> None:
        if kernel_path is None and host_path is None:
            raise ValueError("export_sources needs a kernel_path, a host_path or both")
        for path, source in ((kernel_path, self.get_kernel_source), (host_path, self.get_host_source)):
            if path is not None:
                write_source(path, source())

    def export_library(self, kernel_file: str | os.PathLike[str], *inputs: Any) -> None:
        """Writes the files of `export` as one ZIP archive. No target's program is a shared library."""
        if Path(kernel_file).suffix != ".zip":
            warnings.warn(f"{kernel_file} is a ZIP archive of the exported files, not a shared library", stacklevel=2)
        write_archive(Path(kernel_file), self._executable.export(self._rehearsal(inputs)))

    def get_profiler(self, tensor_supply_type: TensorSupplyType = TensorSupplyType.Auto) -> Profiler:
        return Profiler(self, tensor_supply_type)

    def run_once(self, func: Any = None) -> Any:
        """The results of one call on made-up inputs."""
        return self.get_profiler().run_once(func)

    def target_description(self, launch: int | None = None) -> Mapping[str, Any]:
        inner = [] if launch is None else [launch_numbered(self.prim_func, launch)]
        return seen_from(self._lowered, *inner)

    def copied_arguments(self, inputs: Sequence[Any]) -> Arguments:
        return self._binder.bind(inputs, self._executable, on_copies=True).arguments

    def report(self, *inputs: Any, memory_config: Any = None) -> Report:
        """What one call costs. Inputs are needed only for dynamic sizes, or where data steers the kernel.

        Only the tensors that steer it are read. The others may be uninitialised, or on torch's meta device.
        """
        twins, copied = self._binder.preparation(inputs, self._executable) if inputs else ((), {})
        report = self._for_twins(twins)._report(inputs, memory_config)
        counts, host_work = dict(report.counts), list(report.host_work)
        for name, size in copied.items():
            is_written = name in self._binder.written
            counts["host_copy_bytes"] = counts.get("host_copy_bytes", 0) + size * (1 + is_written)
            host_work.append(f"copy {name} into row-major order{', and back' * is_written} ({size:,} bytes)")
        listing = Listing(source_lines(self.prim_func), self._for_twins(twins).get_kernel_source())
        return replace(report, counts=counts, host_work=host_work, listing=listing)

    def _report(self, inputs: tuple[Any, ...], memory_config: Any) -> Report:
        if not inputs and memory_config is None:
            arguments = self._rehearsal(inputs)
        elif self._executable.runs_to_report:
            arguments = self._binder.bind(inputs, self._executable, True, memory_config).arguments
        else:
            arguments = self._binder.bind_for_report(inputs, self._executable, memory_config)
        return self._executable.report(arguments)

    def check(self, *inputs: Any, tolerance: float | None = None) -> Agreement:
        """Runs this kernel and the reference on copies of `inputs`.

        Where they differ by more than `tolerance`, a share of the largest value, this raises a `MismatchError` that
        names the first operation whose result differs.
        """
        arguments = self.copied_arguments(inputs)
        self._runner.check_assumptions(arguments)
        func = self._job.module["main"]
        return check(func, self._lowered, self._executable, self.execution_backend, arguments, tolerance)

    def export(self, folder: str | os.PathLike[str], *inputs: Any) -> None:
        """Writes the program's files into `folder`, in place of those of any earlier export."""
        write_export(Path(folder), self._executable.export(self._rehearsal(inputs)))

    def __repr__(self) -> str:
        return f"<JITKernel {kernel_name(self.prim_func)}({', '.join(map(str, self.params))})>"

    def _rehearsal(self, inputs: tuple[Any, ...]) -> Arguments | None:
        """Arguments that an executable may run on without changing the caller's arrays."""
        if inputs:
            return self.copied_arguments(inputs)
        self._binder.require_static_shapes()
        return None
