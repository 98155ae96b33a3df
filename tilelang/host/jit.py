"""`tilelang.jit`."""

import copy
import hashlib
import inspect
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any

from tvm import ir, tirx

from ..errors import CompileError
from ..ir.nodes import PrimFunc
from ..ir.signature import kernel_name
from ..language.tracer.function import Trace
from ..target.options import Given
from .compile import compile
from .fingerprint import fingerprint
from .kernel import JITKernel
from .kernel_function import EagerFunction, Request, kernel_function
from .options import effective_options, given_options, outside_state, refuse_keywords
from .targets import Target, resolve_target

_MOST_REMEMBERED_CALLS = 1024  # each new dynamic shape is a new call, though not a new kernel


def jit(
    func: Callable[..., Any] | PrimFunc | None = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    target: Any = None,
    target_host: Any = None,
    execution_backend: str | None = None,
    verbose: bool | None = None,
    pass_configs: Mapping[str, Any] | None = None,
    debug_root_path: str | os.PathLike[str] | None = None,
    compile_flags: str | Sequence[str] | None = None,
    options: Given = None,
    **unknown: Any,
) -> Any:
    """Decorates a function so that its kernels are compiled on first use.

    A lazy function returns a `@T.prim_func`, and calling it gives the compiled kernel. An eager function is
    the kernel itself, and calling it runs it. The program and source of each kernel are written to the folder
    `debug_root_path`, if there is one. The other keywords are those of `tilelang.compile`.
    """
    refuse_keywords("jit", unknown)
    settings = {
        "target_host": target_host,
        "execution_backend": execution_backend,
        "verbose": verbose,
        "pass_configs": copy.copy(pass_configs),
        "compile_flags": copy.copy(compile_flags),
        "options": copy.copy(options),
    }
    decorate = partial(JITFunction, out_idx=out_idx, target=target, debug_path=debug_root_path, settings=settings)
    return decorate if func is None else decorate(func)


@dataclass(frozen=True, eq=False)
class _Compiled:
    kernel: JITKernel
    trace: Trace


class JITFunction:
    """What `tilelang.jit` makes of a function.

    A call is traced again unless its arguments, and all that the function can read, are as they were before.
    It is compiled again only if that gives a new program.
    """

    def __init__(
        self,
        func: Callable[..., Any] | PrimFunc,
        out_idx: int | Sequence[int] | None,
        target: Any,
        debug_path: str | os.PathLike[str] | None,
        settings: Mapping[str, Any],
    ) -> None:
        if not (isinstance(func, tirx.PrimFunc) or callable(func)):
            raise TypeError(f"tilelang.jit takes a function, not {type(func).__name__}; give options by keyword")
        self._func = (lambda: func) if isinstance(func, tirx.PrimFunc) else func
        self._function = kernel_function(self._func)
        self._out_idx, self._target, self._debug_path, self._settings = out_idx, target, debug_path, settings
        parameters = inspect.signature(self._func, follow_wrapped=False).parameters.values()
        self._keeps_options = any(each.name == "options" or each.kind is each.VAR_KEYWORD for each in parameters)
        self._by_call: dict[Hashable, _Compiled] = {}
        self._by_program: dict[Hashable, JITKernel] = {}
        update_wrapper(self, self._func, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        request, options = self._request(args, kwargs, will_run=True)
        compiled = self._compiled(request, options)
        if not isinstance(self._function, EagerFunction):
            return compiled.kernel
        kernel, trace = compiled.kernel, compiled.trace
        inputs = [name for position, name in enumerate(trace.inputs) if position not in kernel.out_idx]
        if missing := [name for name in inputs if name not in request.values]:
            raise TypeError(f"missing a required argument: {missing[0]!r}")
        result = kernel(*(request.values[name] for name in inputs))
        if trace.returns:
            return trace.returns([result] if len(kernel.out_idx) == 1 else result)
        return result if kernel.out_idx else None

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel, not run. An eager function takes `T.const` sizes by keyword in place of tensors."""
        return self._compiled(*self._request(args, kwargs, will_run=False)).kernel

    def par_compile(
        self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False
    ) -> list[JITKernel | None]:
        """A kernel for each dict or tuple of arguments. With `ignore_error`, a refused one gives None."""

        def compile_one(config: Any) -> JITKernel | None:
            try:
                return self.compile(**config) if isinstance(config, Mapping) else self.compile(*config)
            except (CompileError, ValueError, AssertionError):
                if ignore_error:
                    return None
                raise

        with ThreadPoolExecutor(num_workers) as pool:
            return list(pool.map(compile_one, configs))

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The traced program, not compiled."""
        return self._request(args, kwargs, will_run=False)[0].trace().func

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def _request(self, args: Sequence[Any], kwargs: Mapping[str, Any], will_run: bool) -> tuple[Request, Given]:
        """A use of the function, and the options that were given for it alone."""
        kwargs = dict(kwargs)
        options = None if self._keeps_options else kwargs.pop("options", None)
        return self._function.request(args, kwargs, will_run), options

    def _compiled(self, request: Request, options: Given) -> _Compiled:
        target = resolve_target(self._target)
        setting = target, repr(options), outside_state()
        state = fingerprint(self._func, request.depends_on)
        if compiled := self._by_call.get((state, setting)):
            return compiled
        trace = request.trace()
        compiled = _Compiled(self._kernel(trace, target, options), trace)
        # Tracing may itself change what the function reads, by filling a table or counting its calls.
        if (state := fingerprint(self._func, request.depends_on)) is not None:
            if len(self._by_call) >= _MOST_REMEMBERED_CALLS:
                self._by_call.clear()
            self._by_call[state, setting] = compiled
        return compiled

    def _kernel(self, trace: Trace, target: Target, options: Given) -> JITKernel:
        func, out_idx = trace.func, self._out_idx
        if isinstance(self._function, EagerFunction) and len(func.params) > len(trace.inputs):
            if out_idx is not None:
                raise CompileError("`out_idx` cannot be combined with `T.empty`", func.span, "remove `out_idx`")
            out_idx = list(range(len(trace.inputs), len(func.params)))
        digest = hashlib.sha256(ir.save_json(func).encode()).hexdigest()
        given = given_options(target.backend, self._settings["options"], options)
        key = digest, repr(out_idx), target, *effective_options(target.backend, given).items()
        if key not in self._by_program:
            kernel = compile(func, out_idx, target=target, **{**self._settings, "options": given})
            if self._debug_path is not None:
                _write_debug_files(Path(self._debug_path), f"{kernel_name(func)}_{digest[:8]}", kernel)
            self._by_program.setdefault(key, kernel)
        return self._by_program[key]


def _write_debug_files(folder: Path, stem: str, kernel: JITKernel) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{stem}.py").write_text(kernel.prim_func.script())
    (folder / f"{stem}.txt").write_text(kernel.get_kernel_source())
