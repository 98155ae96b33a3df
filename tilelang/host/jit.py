"""`tilelang.jit`."""

import copy
import hashlib
import os
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, NamedTuple

from tvm import ir, tirx

from ..errors import CompileError
from ..files import write_source
from ..ir.nodes import PrimFunc
from ..ir.signature import callers_params, kernel_name
from ..language.tracer.function import Trace
from ..targets.options import Given
from ..targets.resolve import Target, resolve_target
from . import hooks
from .compile import REFUSALS, Variants, build_all
from .kernel import JITKernel
from .kernel_function import EagerFunction, Request, kernel_function
from .options import outside_state, refuse_keywords
from .purity.fingerprint import fingerprint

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
    keywords = {
        "out_idx": out_idx,
        "target": target,
        "target_host": target_host,
        "execution_backend": execution_backend,
        "verbose": verbose,
        "pass_configs": copy.copy(pass_configs),
        "debug_root_path": debug_root_path,
        "compile_flags": copy.copy(compile_flags),
        "options": copy.copy(options),
    }
    decorate = partial(JITFunction, keywords=keywords)
    return decorate if func is None else decorate(func)


class Prepared(NamedTuple):
    """One use of a jit function, compiled."""

    kernel: JITKernel
    trace: Trace
    request: Request


class JITFunction:
    """What `tilelang.jit` makes of a function.

    A call is traced again unless its arguments, and all that the function can read, are as they were before.
    It is compiled again only if that gives a new program.
    """

    def __init__(self, func: Callable[..., Any] | PrimFunc, keywords: Mapping[str, Any]) -> None:
        if not (isinstance(func, tirx.PrimFunc) or callable(func)):
            raise TypeError(f"tilelang.jit takes a function, not {type(func).__name__}; give options by keyword")
        self._func = (lambda: func) if isinstance(func, tirx.PrimFunc) else func
        self._function = kernel_function(self._func)
        self._keywords = keywords
        parameters = self._function.signature.parameters.values()
        self._keeps_options = any(each.name == "options" or each.kind is each.VAR_KEYWORD for each in parameters)
        self._keeps_memory_config = any(p.name == "memory_config" or p.kind is p.VAR_KEYWORD for p in parameters)
        self._by_call: dict[Hashable, tuple[JITKernel, Trace]] = {}
        self._by_program: dict[Hashable, Variants] = {}
        update_wrapper(self, self._func, updated=())

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (traced := hooks.TRACER(self, args, kwargs)) is not NotImplemented:
            return traced
        takes_config = isinstance(self._function, EagerFunction) and not self._keeps_memory_config
        memory_config = kwargs.pop("memory_config", None) if takes_config else None
        return self._finish(self._prepare(args, *self._split_options(kwargs), will_run=True), memory_config)

    def compile(self, *args: Any, **kwargs: Any) -> JITKernel:
        """The kernel, not run. An eager function takes `T.const` sizes by keyword in place of tensors."""
        return self._prepare(args, *self._split_options(kwargs), will_run=False).kernel

    def par_compile(
        self,
        configs: Iterable[Any],
        num_workers: int | None = None,
        ignore_error: bool = False,
        executor: str = "thread",
    ) -> list[JITKernel | None]:
        """A kernel for each dict or tuple of arguments. With `ignore_error`, a refused one gives None."""

        def traced(config: Any) -> Callable[[], JITKernel] | None:
            args, kwargs = ((), config) if isinstance(config, Mapping) else (config, {})
            keywords, options = self._split_options(kwargs)
            with suppress(*REFUSALS if ignore_error else ()):
                trace = self._function.request(args, keywords, will_run=False).trace()
                return partial(self._build, trace, self._target(), options)
            return None

        # Tracing stays in this thread, as the function may read its state, such as torch's grad mode.
        return build_all([traced(config) for config in configs], num_workers, ignore_error, executor)

    def get_tir(self, *args: Any, **kwargs: Any) -> PrimFunc:
        """The traced program, not compiled."""
        return self._function.request(args, self._split_options(kwargs)[0], will_run=False).trace().func

    def get_kernel_source(self, *args: Any, **kwargs: Any) -> str:
        return self.compile(*args, **kwargs).get_kernel_source()

    def _with_keywords(self, **keywords: Any) -> "JITFunction":
        """The same function, as if `jit` had been given these keywords too."""
        refuse_keywords("jit", {name: value for name, value in keywords.items() if name not in self._keywords})
        other = copy.copy(self)
        other._keywords, other._by_call, other._by_program = {**self._keywords, **keywords}, {}, {}
        return other

    def _reads(self) -> tuple[Any, ...]:
        """All that decides what a call does, but for its arguments and the options from outside."""
        return self._func, self._function.surrounding(), self._target().key, repr(self._keywords)

    def _target(self) -> Target:
        return resolve_target(self._keywords["target"])

    def _split_options(self, kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], Given]:
        """The function's own keywords, and the options that were given for this use alone."""
        own = dict(kwargs)
        return own, None if self._keeps_options else own.pop("options", None)

    def _finish(self, prepared: Prepared, memory_config: Any = None) -> Any:
        """What a call gives: a lazy function's kernel, or the results of an eager one."""
        kernel, trace, request = prepared
        if not isinstance(self._function, EagerFunction):
            return kernel
        result = kernel(*request.inputs(trace, kernel.out_idx), memory_config=memory_config)
        if trace.returns:
            return trace.returns([result] if len(kernel.out_idx) == 1 else result)
        return result if kernel.out_idx else None

    def _prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any], options: Given, will_run: bool) -> Prepared:
        request, target = self._function.request(args, kwargs, will_run), self._target()
        state = fingerprint(self._func, request.depends_on)
        key = state, target, repr(options), outside_state()
        if known := self._by_call.get(key):
            return Prepared(*known, request)
        trace = request.trace()
        # A function that changes what it reads, as by counting its calls, would not give this trace again.
        is_repeatable = state is not None and state == fingerprint(self._func, request.depends_on)
        kernel = self._build(trace, target, options)
        if is_repeatable:
            if len(self._by_call) >= _MOST_REMEMBERED_CALLS:
                self._by_call.clear()
            self._by_call[key] = kernel, trace
        return Prepared(kernel, trace, request)

    def _build(self, trace: Trace, target: Target, options: Given) -> JITKernel:
        kernel = self._variants(trace, target).kernel(options)
        if (folder := self._keywords["debug_root_path"]) is not None:
            _write_debug_files(Path(folder), kernel)
        return kernel

    def _out_idx(self, trace: Trace) -> Any:
        func, out_idx = trace.func, self._keywords["out_idx"]
        if isinstance(self._function, EagerFunction) and len(callers_params(func)) > len(trace.inputs):
            if out_idx is not None:
                raise CompileError("`out_idx` cannot be combined with `T.empty`", func.span, "remove `out_idx`")
            return list(range(len(trace.inputs), len(callers_params(func))))
        return out_idx

    def _variants(self, trace: Trace, target: Target) -> Variants:
        func, out_idx = trace.func, self._out_idx(trace)
        key = _digest(func), repr(out_idx), target
        if variants := self._by_program.get(key):
            return variants
        keywords = {**self._keywords, "out_idx": out_idx, "target": target}
        del keywords["debug_root_path"]
        return self._by_program.setdefault(key, Variants(func, **keywords))


def _digest(func: PrimFunc) -> str:
    return hashlib.sha256(ir.save_json(func).encode()).hexdigest()


def _write_debug_files(folder: Path, kernel: JITKernel) -> None:
    stem = f"{kernel_name(kernel.prim_func)}_{_digest(kernel.prim_func)[:8]}"
    write_source(folder / f"{stem}.py", kernel.prim_func.script())
    write_source(folder / f"{stem}.txt", kernel.get_kernel_source())
