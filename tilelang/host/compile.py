"""`tilelang.compile`."""

import copy
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import tvm

from ..errors import CompileError
from ..ir.nodes import PrimFunc
from ..ir.signature import kernel_name
from ..ir.verify_kernel import verify_kernel_ir
from ..target.description import attach
from ..target.options import Given
from .binding import Binder
from .hints import check_hints, resolve_execution_backend
from .kernel import JITKernel
from .options import effective_options, given_options, refuse_keywords
from .passes import lower, run_passes
from .targets import Target, resolve_target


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
    """Compiles a `@T.prim_func` for `target`.

    `out_idx` names the parameters that each call allocates and returns. `options` holds the target's own
    settings, as a dict or a string of flags. `target_host`, `pass_configs` and `compile_flags` are hints
    to a GPU compiler, and have no effect.
    """
    refuse_keywords("compile", unknown)
    if not isinstance(func, tvm.tirx.PrimFunc):
        hint = "decorate the kernel with @T.prim_func, or call .compile(...) on a @tilelang.jit function"
        raise CompileError(f"cannot compile an object of type {type(func).__name__}", hint=hint)
    check_hints(pass_configs, compile_flags)
    resolved = resolve_target(target)
    execution_backend = resolve_execution_backend(resolved.backend, execution_backend)
    return _Variants(func, out_idx, resolved, execution_backend, options, bool(verbose)).with_options(None)


class _Variants:
    """Compiles one program for one target, with whatever options a call adds to its own."""

    def __init__(
        self, func: PrimFunc, out_idx: Any, target: Target, execution_backend: str | None, options: Given, verbose: bool
    ) -> None:
        self._func, self._out_idx, self._target = func, copy.copy(out_idx), target
        self._execution_backend, self._verbose = execution_backend, verbose
        self._options = given_options(target.backend, options)
        self._kernels: dict[tuple[Any, ...], JITKernel] = {}

    def with_options(self, added: Given) -> JITKernel:
        options = effective_options(self._target.backend, self._options, added)
        key = tuple(options.values())
        return self._kernels.get(key) or self._kernels.setdefault(key, self._compile(options))

    def _compile(self, options: Mapping[str, Any]) -> JITKernel:
        started = time.perf_counter()
        func, backend = self._func, self._target.backend
        mod = run_passes([verify_kernel_ir], attach(tvm.IRModule({"main": func}), self._target.description, options))
        binder = Binder(func, self._out_idx)
        lowered = lower(backend, mod)
        executable = backend.load(lowered, self._execution_backend)
        executable.kernel = mod
        if self._verbose:
            seconds = time.perf_counter() - started
            print(f"tilelang: compiled {kernel_name(func)} for {backend.kind} in {seconds:.2f} s", file=sys.stderr)
        return JITKernel(func, binder, lowered, executable, self._execution_backend, options, self.with_options)
