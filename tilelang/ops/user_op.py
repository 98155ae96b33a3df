"""A user's own kernel as a plan, so that a model can have it as a layer."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import tvm
from tvm import tirx

from ..host.binding import Binder, Param
from ..host.compile import compile
from ..host.kernel import JITKernel
from ..host.options import given_options, outside_state
from ..ir import nodes
from ..ir.nodes import PrimFunc, Var
from ..ir.signature import callers_params, kernel_name, scalar_vars, size_vars, tensor_params
from ..targets.options import Given
from ..targets.resolve import Target, resolve_target
from .operands import Operand
from .operation import CompiledOp, Plan


def with_fixed_scalars(func: PrimFunc, values: Mapping[str, Any]) -> PrimFunc:
    """The kernel with these `values` for its scalars and its dynamic sizes. Its parameters are then all tensors."""
    numbers = {var: nodes.const(values[var.name], nodes.dtype_of(var)) for var in scalar_vars(func)}
    if not numbers:
        return func
    analyzer = nodes.Analyzer()

    def fixed(sizes: Sequence[Any]) -> list[Any]:
        return [analyzer.simplify(nodes.substitute(each, numbers)) for each in sizes]

    # Views of a tensor have dynamic sizes too.
    buffers = {
        x: nodes.buffer(x.name, fixed(x.shape), nodes.dtype_of(x), nodes.scope_of(x), strides=fixed(x.strides))
        for x in dict.fromkeys([*func.params, *nodes.find(func.body, Var)])
        if nodes.is_buffer(x) and size_vars(x)
    }
    params = [buffers.get(each, each) for each in tensor_params(func)]
    return tirx.PrimFunc(params, nodes.substitute(func.body, numbers | buffers), attrs=func.attrs, span=func.span)


@dataclass(frozen=True, eq=False)
class UserKernel:
    """`func` takes only tensors, of fixed shapes, and allocates those in `out_idx`.

    `target` is the one that it names, if any, and `options` are for that one.
    """

    func: PrimFunc
    out_idx: tuple[int, ...]
    target: Target | None
    options: Sequence[Given]

    @cached_property
    def key(self) -> str:
        """Its name, then `#` and a digest of all that it is."""
        facts = tvm.ir.save_json(self.func), self.out_idx, self.target and self.target.key, self.options
        return f"{kernel_name(self.func)}#{hashlib.sha256(repr(facts).encode()).hexdigest()[:32]}"

    @cached_property
    def params(self) -> list[Param]:
        return Binder(self.func, None).params

    @cached_property
    def inputs(self) -> list[int]:
        """The positions of the parameters that a call gives."""
        return [at for at in range(len(self.params)) if at not in self.out_idx]

    @cached_property
    def results(self) -> list[int]:
        """The positions of the parameters that it allocates, and then of the others that it writes."""
        written = Binder(self.func, None).written_inputs
        return [*self.out_idx, *(at for at in written if at not in self.out_idx)]

    @cached_property
    def alone(self) -> JITKernel:
        """As it runs outside a model."""
        target = resolve_target(self.target)
        return compile(self.func, self.out_idx, target=target, options=given_options(target.backend, *self.options))


@dataclass(frozen=True, eq=False)
class UserPlan(Plan):
    """Its settings are a `func` whose one result is its first parameter, and the `origin` that this was made from."""

    def compile(self, target: Any = None, options: Any = None, execution_backend: str | None = None) -> CompiledOp:
        target, origin = resolve_target(target), self.settings["origin"]
        given = given_options(target.backend, options)
        if self.storage is not None:  # those options name a model's weights, and no tensors of this kernel
            given = {x.name: given[x.name] for x in target.backend.options if x.name in given and not x.storage}
        if origin.target is None or origin.target.backend.kind == target.backend.kind:
            given = given_options(target.backend, given, *origin.options)
        out_idx = [] if self.is_in_place else [0]
        kernel = _compiled(self.settings["func"], origin.key, out_idx, execution_backend, target, given)
        return CompiledOp(kernel, [each for each in self.operands if each], self.shape, self.is_in_place)


_kernels: dict[Any, JITKernel] = {}


def _compiled(func: PrimFunc, key: str, out_idx: list[int], backend: str | None, target: Target, options: Any) -> Any:
    """Layers with equal kernels share one."""
    call = key, str(func.params[0].name), *out_idx, backend, target, repr(options), outside_state()
    if call not in _kernels:
        _kernels[call] = compile(func, out_idx, backend, target, options=options)
    return _kernels[call]


def plan_user_kernel(kernel: UserKernel, result: int, tensors: Sequence[Operand | None]) -> Plan:
    """Gives the parameter at `result`. `tensors` has that first, or None if it is allocated, and then the others."""
    func, order = kernel.func, [result, *(at for at in range(len(tensors)) if at != result)]
    params = [*(func.params[at] for at in order), *list(func.params)[len(callers_params(func)) :]]
    func = tirx.PrimFunc(params, func.body, attrs=func.attrs, span=func.span)
    shape, settings = tuple(map(int, kernel.params[result].shape or ())), {"func": func, "origin": kernel}
    operands = [each and replace(each, costliest=1) for each in tensors]  # any of them may steer it
    return UserPlan(plan_user_kernel, operands, shape, _no_blocks, settings, is_in_place=tensors[0] is not None)


def _no_blocks(_: Any) -> tuple[int, ...]:
    return ()
