"""From a function that plans a kernel to one that compiles and runs it."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import update_wrapper
from typing import Any

import numpy as np
import tvm

from ..errors import CompileError
from ..host import hooks
from ..host.compile import Variants
from ..host.jit import JITFunction, jit
from ..host.kernel import JITKernel
from ..host.options import effective_options, outside_state
from ..host.repeats import Shortcut
from ..ir.signature import ARGUMENTS, STORAGE
from ..language.tracer.function import Trace
from ..report import Report
from ..targets.description import attach
from ..targets.device import OnChip
from ..targets.resolve import Target, resolve_target
from ..tensors import is_torch
from .blocks import Sizer
from .operands import Operand, Shape, is_tensor

# The planned use of a core's memory is an estimate. If the compiler finds no room, the next share is tried.
_MEMORY_SHARES = (1, 1 / 2, 1 / 4, 1 / 16)

_jitted: dict[Hashable, Any] = {}
_chosen_blocks: dict[Hashable, tuple[int, ...]] = {}


@dataclass(frozen=True, eq=False)
class Plan:
    """One call of an eager kernel. `operands` have the shapes that it takes, and its result is reshaped to `shape`.

    One that `is_in_place` writes to its first operand, which is then its result.
    """

    kernel: Callable[..., Any]
    operands: Sequence[Operand | None]
    shape: Shape
    block: Callable[[Sizer], tuple[int, ...]]  # not a lambda, since a sweep sends plans to other processes
    settings: Mapping[str, Any] = field(default_factory=dict)
    storage: Mapping[int, str] | None = None  # by an operand's position, in place of the options that name tensors
    is_in_place: bool = False

    def reshaped(self, shape: Shape) -> "Plan":
        return replace(self, shape=shape)

    def compile(self, target: Any = None, options: Any = None, execution_backend: str | None = None) -> "CompiledOp":
        target = resolve_target(target)
        pairs = [x for x in zip(inspect.signature(self.kernel).parameters, self.operands, strict=False) if x[1]]
        attributes = {ARGUMENTS: {operand.name: name for name, operand in pairs if operand and operand.name}}
        if (stored := self.storage) is not None:
            attributes[STORAGE] = {name: stored[x.position] for name, x in pairs if x and x.position in stored}
        function = self.kernel, target, repr(options), execution_backend, repr(attributes)
        if function not in _jitted:
            jitted = jit(self.kernel, target=target, options=options, execution_backend=execution_backend)
            _jitted[function] = _WithAttributes(jitted, attributes)
        call, refusals = (function, outside_state(), repr(self.settings), *self.operands), []
        for block in [_chosen_blocks[call]] if call in _chosen_blocks else self._blocks(target, options):
            try:
                kernel = _jitted[function].compile(*self.operands, block=block, **self.settings)
            except CompileError as refusal:
                refusals.append(refusal)
            else:
                _chosen_blocks[call] = block
                return CompiledOp(kernel, [each for each in self.operands if each], self.shape, self.is_in_place)
        raise refusals[-1]

    def _blocks(self, target: Target, options: Any) -> list[tuple[int, ...]]:
        """The sizes to try, in order."""
        settings = effective_options(target.backend, options)
        costs = target.backend.cost_model(attach(tvm.IRModule(), target.description, settings))
        return list(dict.fromkeys(self.block(Sizer(costs, int(costs.memory * share))) for share in _MEMORY_SHARES))


class _WithAttributes(JITFunction):
    """Its kernels know what the operation calls their tensors, so that an option can name them so, or their formats."""

    def __init__(self, jitted: JITFunction, attributes: Mapping[str, Any]) -> None:
        super().__init__(jitted._func, jitted._keywords)
        self._attributes = attributes

    def _variants(self, trace: Trace, target: Target) -> Variants:
        return super()._variants(replace(trace, func=trace.func.with_attr(dict(self._attributes))), target)


class CompiledOp:
    """An operation, compiled for its arguments. Call it with the tensors alone, in the order of its parameters."""

    def __init__(self, kernel: JITKernel, operands: Sequence[Operand], shape: Shape, is_in_place: bool = False) -> None:
        self.kernel = kernel
        self._operands, self._shape, self._is_in_place = operands, shape, is_in_place
        self._expected: list[Shape] | None = None
        self._shortcut: Shortcut | None = None

    def __call__(self, *tensors: Any, memory_config: Any = None) -> Any:
        if self._shortcut and memory_config is None and (made := self._shortcut.run(tensors)) is not None:
            return (tensors[self._operands[0].position] if self._is_in_place else made[0]).reshape(self._shape)
        result = self._call(operands := self._arguments(tensors), tensors, memory_config)
        self._shortcut = self.kernel.repeats.shortcut(operands, tensors, [each.position for each in self._operands])
        return result

    def _call(self, operands: Sequence[Any], tensors: Sequence[Any], memory_config: Any) -> Any:
        if self._is_in_place:
            self.kernel(*operands)
            return self._reshaped(operands[0], self._shape)
        # The planner has seen to it that a result in such a place needs no copy.
        if memory_config is None or isinstance(memory_config, OnChip) or any(map(_is_on_host, tensors)):
            return self._reshaped(self.kernel(*operands, memory_config=memory_config), self._shape)
        # A config describes the caller's shape. It suits the kernel's too if they have the same rows.
        is_direct = (self.kernel.params[self.kernel.out_idx[0]].shape or ())[-1:] == self._shape[-1:]
        result = self.kernel(*operands, memory_config=memory_config if is_direct else None)
        return self.kernel.executable.moved(self._reshaped(result, self._shape), memory_config)

    def report(self, *tensors: Any) -> Report:
        """Of a call on these tensors. Without them, it is of the call that takes longest."""
        if tensors:
            return self.kernel.report(*self._arguments(tensors))
        is_steered = any(each.costliest is not None for each in self._operands)
        return self.kernel.report(*map(Operand.stand_in, self._operands if is_steered else ()))

    def storage_for(self, position: int) -> str | None:
        """The format that the tensor at this position must have on a device, if its dtype does not say."""
        inputs = zip(self.kernel.signature.inputs, self._operands, strict=False)
        names = (param.name for param, operand in inputs if operand.position == position)
        return next(filter(None, map(self.kernel.executable.storage_for, names)), None)

    def _arguments(self, tensors: Sequence[Any]) -> list[Any]:
        shapes = [tuple(each.shape) if is_tensor(each) else each for each in tensors]
        if self._expected is not None and shapes != self._expected:
            raise ValueError(f"this was compiled for tensors of the shapes {self._expected}, not {shapes}")
        return [self._operand(tensors[each.position], each.shape) for each in self._operands]

    def _operand(self, tensor: Any, shape: Shape) -> Any:
        """A kernel takes a device's tensor with any more leading axes of 1."""
        with_ones = (1,) * (len(tensor.shape) - len(shape)) + shape
        return tensor if tuple(tensor.shape) == with_ones and not _is_on_host(tensor) else self._reshaped(tensor, shape)

    def _reshaped(self, tensor: Any, shape: Shape) -> Any:
        if _is_on_host(tensor):
            return tensor.reshape(shape)
        return tensor if tuple(tensor.shape) == shape else self.kernel._executable.reshaped(tensor, shape)


def _is_on_host(tensor: Any) -> bool:
    return isinstance(tensor, np.ndarray) or is_torch(tensor)


class Operation:
    """Decorates a function that is given an `Operand` for each tensor, and returns a `Plan`."""

    def __init__(self, plan: Callable[..., Plan]) -> None:
        self._plan, self._signature = plan, inspect.signature(plan)
        update_wrapper(self, plan)
        settings = list(inspect.signature(Plan.compile).parameters.values())[1:]
        parameters = [*self._signature.parameters.values(), *(p.replace(kind=p.KEYWORD_ONLY) for p in settings)]
        self.__signature__ = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])

    def __call__(self, *args: Any, memory_config: Any = None, **kwargs: Any) -> Any:
        if memory_config is None and (traced := hooks.TRACER(self, args, kwargs)) is not NotImplemented:
            return traced
        compiled, tensors = self._compile(*args, **kwargs)
        return compiled(*tensors, memory_config=memory_config)

    def compile(self, *args: Any, **kwargs: Any) -> CompiledOp:
        """Takes what a call takes, and runs nothing."""
        return self._compile(*args, **kwargs)[0]

    def __repr__(self) -> str:
        return f"<tilelang.ops.{self._plan.__name__}{self.__signature__}>"

    def _compile(
        self, *args: Any, target: Any = None, options: Any = None, execution_backend: str | None = None, **kwargs: Any
    ) -> tuple[CompiledOp, list[Any]]:
        target, tensors = resolve_target(target), []

        def described(value: Any, name: str = "") -> Any:
            if not is_tensor(value):
                return value
            tensors.append(value)
            return replace(Operand.of(value, len(tensors) - 1, target.tile), name=name)

        try:
            bound = self._signature.bind(*args, **kwargs)
            for name, value in bound.arguments.items():
                is_several = self._signature.parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
                bound.arguments[name] = tuple(map(described, value)) if is_several else described(value, name)
            plan = self._plan(*bound.args, **bound.kwargs)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{self._plan.__name__}: {error}") from None
        compiled = plan.compile(target, options, execution_backend)
        compiled._expected = [tuple(each.shape) for each in tensors]
        return compiled, tensors
