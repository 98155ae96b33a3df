"""`tilelang.compile`, `tilelang.par_compile` and `tilelang.lower`."""

import copy
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import tvm

from ..errors import CompileError
from ..ir.nodes import Module, PrimFunc
from ..ir.signature import OUTPUTS, kernel_name
from ..log import LOG
from ..targets.options import Given
from ..targets.resolve import resolve_target
from . import hooks
from .binding import Binder, Param
from .deadline import within
from .hints import check_hints, dump_folder, dumping_passes, hinted_options, resolve_execution_backend
from .job import Job
from .kernel import JITKernel
from .options import effective_options, given_options, refuse_keywords

REFUSALS = CompileError, ValueError, AssertionError  # what `ignore_error` ignores


def compile(
    func: PrimFunc,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: Any = None,
    target_host: Any = None,
    verbose: bool | None = None,
    pass_configs: Mapping[str, Any] | None = None,
    compile_flags: str | Sequence[str] | None = None,
    *,
    options: Given = None,
    **unknown: Any,
) -> JITKernel:
    """Compiles a `@T.prim_func` for `target`, or loads it from the disk cache.

    `out_idx` names the parameters that each call allocates and returns. `options` holds the target's own
    settings, as a dict or a string of flags. `target_host`, `pass_configs` and `compile_flags` are hints
    to a GPU compiler, and change no result.
    """
    refuse_keywords("compile", unknown)
    arguments = func, out_idx, execution_backend, target, target_host, verbose, pass_configs, compile_flags
    return Variants(*arguments, options).kernel()


def par_compile(
    funcs: Iterable[PrimFunc],
    *arguments: Any,
    num_workers: int | None = None,
    ignore_error: bool = False,
    executor: str = "thread",
    **keywords: Any,
) -> list[JITKernel | None]:
    """`compile` of each function with the same arguments, in threads. With `ignore_error`, a refused one gives None."""
    builds = [partial(compile, func, *arguments, **keywords) for func in funcs]
    return build_all(builds, num_workers, ignore_error, executor)


def build_all(
    builds: Sequence[Callable[[], JITKernel] | None], num_workers: int | None, ignore_error: bool, executor: str
) -> list[JITKernel | None]:
    """An error, or Ctrl-C, stops the builds that are under way. A kernel cannot travel, so threads do them all."""
    if executor not in ("thread", "process"):
        raise ValueError(f"executor must be 'thread' or 'process', not {executor!r}")
    is_given_up = threading.Event()

    def built(build: Callable[[], JITKernel] | None) -> JITKernel | None:
        with suppress(*REFUSALS if ignore_error else ()):
            return None if build is None else within(None, build, is_given_up.is_set)
        return None

    with ThreadPoolExecutor(num_workers) as pool:
        try:
            return list(pool.map(built, builds))
        finally:
            is_given_up.set()


@dataclass(frozen=True, eq=False)
class Lowered:
    """What `tilelang.lower` returns."""

    kernel_source: str
    params: list[Param]
    device_mod: Module


def lower(func: PrimFunc, target: Any = None, target_host: Any = None, *, options: Given = None) -> Lowered:
    """The generated code of a `@T.prim_func`, and the module that it was printed from."""
    kernel = compile(func, target=target, target_host=target_host, options=options)
    return Lowered(kernel.get_kernel_source(), kernel.params, kernel._lowered)


class Variants:
    """One program on one target, with whatever options a call adds to its own. It takes `compile`'s arguments."""

    def __init__(
        self,
        func: PrimFunc,
        out_idx: int | Sequence[int] | None,
        execution_backend: str | None,
        target: Any,
        target_host: Any,
        verbose: bool | None,
        pass_configs: Mapping[str, Any] | None,
        compile_flags: str | Sequence[str] | None,
        options: Given,
    ) -> None:
        if not isinstance(func, tvm.tirx.PrimFunc):
            hint = "decorate the kernel with @T.prim_func, or call .compile(...) on a @tilelang.jit function"
            raise CompileError(f"cannot compile an object of type {type(func).__name__}", hint=hint)
        check_hints(pass_configs, compile_flags)
        if outputs := int((func.attrs or {}).get(OUTPUTS, 0)):
            if out_idx is not None:
                raise CompileError("`out_idx` cannot be combined with `T.empty`", func.span, "remove `out_idx`")
            out_idx = list(range(-outputs, 0))
        self.out_idx = copy.copy(out_idx)
        self._func, self._target, self._verbose = func, resolve_target(target), verbose
        backend = self._target.backend
        self._execution_backend = resolve_execution_backend(backend, execution_backend)
        self._options = given_options(backend, hinted_options(backend, pass_configs), options)
        self._dump_folder = dump_folder(pass_configs)
        self._kernels: dict[tuple[Any, ...], JITKernel] = {}

    def job(self, added: Given = None) -> Job:
        options = effective_options(self._target.backend, self._options, added)
        return Job(self._func, self._target, options, self._execution_backend)

    def kernel(self, added: Given = None) -> JITKernel:
        job = self.job(added)
        key = tuple(job.options.values())
        return self._kernels.get(key) or self._kernels.setdefault(key, self._build(job))

    def _build(self, job: Job) -> JITKernel:
        started = time.perf_counter()
        if self._dump_folder is None and (compiled := job.from_cache()):
            binder, verb = Binder(job.func, self.out_idx), "loaded"
        else:
            # The binder trusts its program, and finds a wrong `out_idx` without waiting for the passes.
            binder, verb = Binder(job.verified["main"], self.out_idx), "compiled"
            with dumping_passes(self._dump_folder, job):
                compiled = job.compile()
            job.to_cache(compiled)
        seconds = time.perf_counter() - started
        message = f"{verb} {kernel_name(job.func)} for {job.target.backend.kind} in {seconds:.2f} s"
        if self._verbose:
            print(f"tilelang: {message}", file=sys.stderr)
        LOG.info(message)
        kernel = JITKernel(job, binder, compiled, self.kernel)
        for hook in hooks.COMPILED:
            hook(kernel)
        return kernel
