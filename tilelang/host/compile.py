"""`tilelang.compile`."""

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
from ..target.options import resolve_options
from .binding import Binder
from .hints import check_hints, resolve_execution_backend
from .kernel import JITKernel
from .passes import lower, run_passes
from .targets import resolve_target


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
    options: Mapping[str, Any] | str | None = None,
) -> JITKernel:
    """Compiles a `@T.prim_func` for `target`.

    `out_idx` names the parameters that each call allocates and returns. `options` holds the target's own
    settings, as a dict or a string of flags. `target_host`, `pass_configs` and `compile_flags` are hints
    to a GPU compiler, and have no effect.
    """
    if not isinstance(func, tvm.tirx.PrimFunc):
        hint = "decorate the kernel with @T.prim_func, or call .compile(...) on a @tilelang.jit function"
        raise CompileError(f"cannot compile an object of type {type(func).__name__}", hint=hint)
    started = time.perf_counter()
    check_hints(pass_configs, compile_flags)
    resolved = resolve_target(target)
    backend = resolved.backend
    execution_backend = resolve_execution_backend(backend, execution_backend)
    settings = resolve_options(backend.options, backend.flag_prefix, options)

    mod = run_passes([verify_kernel_ir], attach(tvm.IRModule({"main": func}), resolved.description, settings))
    binder = Binder(func, out_idx)
    lowered = lower(backend, mod)
    kernel = JITKernel(func, binder, lowered, backend.load(lowered, execution_backend))
    if verbose:
        seconds = time.perf_counter() - started
        print(f"tilelang: compiled {kernel_name(func)} for {backend.kind} in {seconds:.2f} s", file=sys.stderr)
    return kernel
