"""The two kinds of function that `tilelang.jit` takes, each as a way from a call to a PrimFunc."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import numpy as np
from tvm import tirx

from .. import language
from ..errors import CompileError
from ..ir import nodes
from ..language.scalar import Scalar
from ..language.tensors import TensorType
from ..language.tracer.function import TENSOR_SPELLINGS, Trace, Traceable
from ..language.tracer.interface import Argument
from ..language.tracer.source import Surroundings, find_definition
from ..tensors import is_torch, row_major


@dataclass(frozen=True, eq=False)
class Request:
    """One use of a jit function."""

    trace: Callable[[], Trace]
    depends_on: Any  # with the function itself, all that decides the result of `trace`
    values: Mapping[str, Any] = field(default_factory=dict)  # the caller's arguments, by name

    def inputs(self, trace: Trace, out_idx: Sequence[int]) -> list[Any]:
        """What an eager function passes on to its kernel."""
        names = [name for position, name in enumerate(trace.inputs) if position not in out_idx]
        if missing := [name for name in names if name not in self.values]:
            raise TypeError(f"missing a required argument: {missing[0]!r}")
        return [self.values[name] for name in names]


class LazyFunction:
    """Returns a `@T.prim_func`. All its arguments are compile-time."""

    def __init__(self, func: Callable[..., Any]) -> None:
        self._func = func
        self.signature = inspect.signature(func, follow_wrapped=False)
        self.run_time: set[str] = set()
        self._surroundings: Surroundings | None = None
        if isinstance(func, FunctionType):
            with suppress(CompileError):  # only the prim_func needs source, and it may be elsewhere
                self._surroundings = Surroundings(func)

    def request(self, args: Sequence[Any], kwargs: Mapping[str, Any], will_run: bool) -> Request:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return Request(lambda: self._trace(bound), (bound.arguments, self.surrounding()))

    def surrounding(self) -> dict[str, Any]:
        return self._surroundings.values() if self._surroundings else {}

    def _trace(self, bound: inspect.BoundArguments) -> Trace:
        with self._surroundings.remembered() if self._surroundings else nullcontext():
            result = self._func(*bound.args, **bound.kwargs)
        if not isinstance(result, tirx.PrimFunc):
            raise CompileError(
                f"a `@tilelang.jit` function must launch a kernel or return a `@T.prim_func`, "
                f"but this one returned {type(result).__name__}",
                _header_span(self._func),
                "end it with `return` and the name of the prim_func",
            )
        return Trace(result, (), None)


class EagerFunction:
    """Is the kernel itself. The arguments that it annotates as tensors or dtypes are run-time."""

    def __init__(self, func: FunctionType) -> None:
        self._traceable = Traceable(func)
        self.signature = inspect.signature(func, follow_wrapped=False)
        self.run_time = _run_time_parameters(self._traceable)

    def request(self, args: Sequence[Any], kwargs: Mapping[str, Any], will_run: bool) -> Request:
        parameters = self.signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        sizes = {} if takes_any else {name: size for name, size in kwargs.items() if name not in parameters}
        bound = self.signature.bind_partial(*args, **{k: v for k, v in kwargs.items() if k not in sizes})
        bound.apply_defaults()
        arguments = {name: self._traced_as(name, bound.arguments, will_run) for name in parameters}
        depends_on = arguments, sizes, self.surrounding()
        return Request(lambda: self._traceable.trace(arguments, sizes), depends_on, bound.arguments)

    def surrounding(self) -> dict[str, Any]:
        return self._traceable.surroundings.values()

    def _traced_as(self, name: str, given: Mapping[str, Any], will_run: bool) -> Any:
        """What the body sees in place of an argument."""
        if name not in given and name not in self.run_time:
            raise TypeError(f"missing a required argument: {name!r}")
        value: Any = given.get(name)
        if isinstance(value, TensorType):
            strides = None if value.strides is None else _static(value.strides)
            return Argument(name, _static(value.extents or ()), value.dtype, strides)
        if is_tensor(value):
            shape, strides = tuple(int(size) for size in value.shape), strides_of(value)
            if strides and min(strides) < 0:  # the kernel sees those of its copy
                strides = row_major(shape)
            return Argument(name, shape, str(value.dtype), strides)
        is_left_out = value is None and name in given
        if is_left_out and (will_run or self.signature.parameters[name].default is None):
            return None
        return Argument(name) if name in self.run_time else value


def kernel_function(func: Callable[..., Any]) -> LazyFunction | EagerFunction:
    if not isinstance(func, FunctionType) or "prim_func" in func.__code__.co_names:
        return LazyFunction(func)
    if "Kernel" in func.__code__.co_names:
        return EagerFunction(func)
    # The launch may be in a macro, and then only the parameters or outputs tell.
    with suppress(CompileError):
        traceable = Traceable(func)
        has_tensors = any(traceable.is_annotated_as(name, *TENSOR_SPELLINGS) for name in traceable.parameters)
        if has_tensors or traceable.declared_in_body() or _makes_outputs(func):
            return EagerFunction(func)
    return LazyFunction(func)


def _run_time_parameters(traceable: Traceable) -> set[str]:
    return traceable.declared_in_body() | set(filter(traceable.is_run_time_in_signature, traceable.parameters))


def _makes_outputs(func: FunctionType) -> bool:
    names = func.__code__.co_names
    return "empty" in names and any(func.__globals__.get(name) is language for name in names)


def is_tensor(value: Any) -> bool:
    is_shaped = hasattr(value, "shape") and hasattr(value, "dtype")
    return is_shaped and not isinstance(value, np.generic | Scalar | type)


def _static(sizes: Sequence[Any]) -> tuple[int, ...] | None:
    known = tuple(size for size in map(nodes.as_int, sizes) if size is not None)
    return known if len(known) == len(sizes) else None


def strides_of(tensor: Any) -> tuple[int, ...] | None:
    if isinstance(tensor, np.ndarray):
        return tuple(stride // tensor.itemsize for stride in tensor.strides)
    return tuple(tensor.stride()) if is_torch(tensor) and str(tensor.layout) == "torch.strided" else None


def _header_span(func: Callable[..., Any]) -> nodes.Span | None:
    if isinstance(func, FunctionType):
        with suppress(CompileError):
            definition = find_definition(func)
            return definition.span(definition.node)
    return None
