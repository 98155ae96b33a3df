"""Records the calls that a model makes to its user's own kernels, as one operator of torch's: `tilelang::launch`.

That operator changes no tensor. It gives the kernel's outputs, and then a new tensor for each argument that is written.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import torch
import tvm
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from ...autotuner.decorator import TunedFunction
from ...host import hooks
from ...host.autograd import no_gradient
from ...host.binding import Binder
from ...host.hints import hinted_options
from ...host.jit import JITFunction
from ...host.kernel import JITKernel
from ...host.kernel_function import LazyFunction
from ...host.purity.fingerprint import fingerprint
from ...ir.signature import callers_params
from ...ops.operation import Operation
from ...ops.user_op import UserKernel, with_fixed_scalars
from ...targets.resolve import resolve_target
from ...transform.merge_tensors import with_merged_tensors
from .reads import without_watching_lines

LAUNCH = "tilelang.launch"  # as a graph's node has it
KERNELS: dict[str, UserKernel] = {}  # by their keys
# While a model is captured, this gains a test for each jit function that it calls: whether that still traces alike.
STILL_TRACES: ContextVar[list[Callable[[], bool]] | None] = ContextVar("still_traces", default=None)

_callees: WeakValueDictionary[str, Any] = WeakValueDictionary()
_made: dict[str, tuple[JITKernel, Callable[[], JITKernel]]] = {}  # by lazy jit functions within `torch.compile`


@torch.library.custom_op("tilelang::launch", mutates_args=())
def launch(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Where torch itself runs the graph, the kernel has its own target."""
    kernel = KERNELS[key]
    own = {at: x.detach().clone() for at, x in zip(kernel.inputs, tensors, strict=True)}
    made = kernel.alone(*own.values())
    own |= zip(kernel.out_idx, [made] if len(kernel.out_idx) == 1 else made, strict=True)
    return [own[at] for at in kernel.results]


@launch.register_fake
def _(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    params = map(KERNELS[key].params.__getitem__, KERNELS[key].results)
    return [torch.empty([*map(int, each.shape or ())], dtype=getattr(torch, each.dtype)) for each in params]


def _refuse_gradients(context: Any, *_: Any) -> None:
    raise no_gradient(context.kernel_name)


def _note_name(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.kernel_name = inputs[0].partition("#")[0]


launch.register_autograd(_refuse_gradients, setup_context=_note_name)


def _take_over(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What a kernel, a jit function or an operation gives while torch traces. torch.compile reads this itself."""
    if not torch.compiler.is_dynamo_compiling():
        is_traced = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        return recorded(callee, args, kwargs) if is_traced else NotImplemented
    # Asking for its id has torch check that later calls have the same one.
    handle, is_lazy = _registered(callee, id(callee))
    if is_lazy:
        return _made[_make(handle, args, kwargs)][0]
    has_tensors = any(isinstance(each, torch.Tensor) for each in (*args, *kwargs.values()))
    return _call(handle, args, kwargs) if has_tensors else NotImplemented


hooks.TRACER = _take_over


def _is_lazy(callee: Any) -> bool:
    jitted = callee._jit if isinstance(callee, TunedFunction) else callee
    return isinstance(jitted, JITFunction) and isinstance(jitted._function, LazyFunction)


@torch.compiler.assume_constant_result
def _registered(callee: Any, _: int) -> tuple[str, bool]:
    _callees[handle := str(id(callee))] = callee
    return handle, _is_lazy(callee)


@torch.compiler.assume_constant_result
def _make(handle: str, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    """The kernel stands for this use of the function, which is made again whenever the graph is captured."""
    make = partial(recorded, _callees[handle], args, kwargs)
    kernel = copy.copy(make())
    _made[str(id(kernel))] = kernel, make
    return str(id(kernel))


@torch.compiler.allow_in_graph
def _call(handle: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    callee = _made[handle][1]() if handle in _made else _callees[handle]
    is_traced = any(map(is_fake, pytree.tree_leaves((args, kwargs))))
    return recorded(callee, args, kwargs) if is_traced else callee(*args, **kwargs)


@contextmanager
def unwatched() -> Iterator[None]:
    """The compiler's own work is no part of the model."""
    with without_watching_lines(), _disable_current_modes(), torch._C.DisableTorchFunction():
        yield


def blank(value: Any) -> Any:
    """A kernel is compiled for the sizes and numbers that it is given, so torch must not leave them open."""
    if isinstance(value, torch.Tensor):
        return torch.empty([*map(int, value.shape)], dtype=value.dtype, device="meta")
    return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}.get(type(value), lambda x: x)(value)


@without_watching_lines()
def recorded(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """What the call gives, with a `launch` in place of the kernel's run."""
    leaves, structure = pytree.tree_flatten((tuple(args), dict(kwargs)))
    with unwatched():
        blanks = {id(x): blank(x) for x in leaves}
        given = {id(blanks[id(x)]): x for x in leaves}
        own_args, own_kwargs = pytree.tree_unflatten([blanks[id(x)] for x in leaves], structure)
        if isinstance(callee, JITFunction | TunedFunction):
            _watch(callee, own_args, own_kwargs)
        if _is_lazy(callee):
            return callee(*own_args, **own_kwargs)
        if not any(isinstance(x, torch.Tensor) for x in leaves):  # its result is a constant
            return callee(*args, **kwargs)
        if isinstance(callee, Operation):
            compiled, tensors = callee._compile(*own_args, **own_kwargs)
        else:
            kernel, tensors, returns = _use(callee, own_args, own_kwargs)
    tensors = [given[id(x)] for x in tensors]
    if isinstance(callee, Operation):
        return compiled(*tensors)
    KERNELS.setdefault(kernel.key, kernel)
    made = dict(zip(kernel.results, launch(kernel.key, tensors), strict=True))
    for at, tensor in zip(kernel.inputs, tensors, strict=True):
        if at in made:
            tensor.copy_(made[at])
    return returns([made[at] for at in kernel.out_idx])


def _watch(callee: JITFunction | TunedFunction, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    jitted = callee._jit if isinstance(callee, TunedFunction) else callee

    def state() -> Any:
        known = fingerprint(jitted._func, jitted._reads())
        if known is not None or callee is not jitted:
            return known
        return tvm.ir.save_json(jitted.get_tir(*args, **kwargs))

    if (tests := STILL_TRACES.get()) is not None:
        before = state()
        tests.append(lambda: state() == before)


def _use(callee: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[UserKernel, list[Any], Callable[..., Any]]:
    """The kernel that a call runs, its tensors, and what makes the call's result of the kernel's outputs."""
    if kwargs.get("memory_config") is not None:
        raise TypeError("in a model the compiler places each result, so a kernel takes no memory_config")
    if isinstance(callee, JITKernel):
        kernel = callee
        if kwargs.get("options") is not None and callee._with_options:
            kernel = callee._with_options(kwargs["options"])
        defaults = {each.name: each.default for each in kernel.target.backend.options}
        options = {name: value for name, value in kernel.options.items() if value != defaults[name]}
        own_kernel = UserKernel(kernel.prim_func, tuple(kernel.out_idx), kernel.target, [options])
        return *_bound(own_kernel, args), _bare_if_one
    if isinstance(callee, TunedFunction):  # it is tuned for its own target, on zeros
        zeros = {id(x): torch.zeros_like(x, device="cpu") for x in (*args, *kwargs.values()) if torch.is_tensor(x)}
        blanks = {id(zeros[id(x)]): x for x in (*args, *kwargs.values()) if torch.is_tensor(x)}
        args, kwargs = pytree.tree_map(lambda x: zeros.get(id(x), x), (args, kwargs))
        tuned, trace, request = callee._tuned(args, kwargs, will_run=True)
        inputs = [blanks.get(id(x), x) for x in request.inputs(trace, tuned.out_idx)]
        return *_use(tuned, inputs, {})[:2], trace.returns or _bare_or_none
    keywords, options = callee._split_options(kwargs)
    request = callee._function.request(args, keywords, will_run=True)
    trace, own = request.trace(), callee._keywords
    out_idx = tuple(Binder(trace.func, callee._out_idx(trace)).out_idx)
    target = None if own["target"] is None else resolve_target(own["target"])
    sources = [hinted_options(callee._target().backend, own["pass_configs"]) if target else {}, own["options"], options]
    inputs = request.inputs(trace, out_idx)
    return *_bound(UserKernel(trace.func, out_idx, target, sources), inputs), trace.returns or _bare_or_none


def _bare_if_one(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else outputs


def _bare_or_none(outputs: list[Any]) -> Any:
    return _bare_if_one(outputs) if outputs else None


def _bound(kernel: UserKernel, inputs: Sequence[Any]) -> tuple[UserKernel, list[Any]]:
    """Checks the inputs as a call would, and compiles their numbers and sizes in."""
    binder, func = Binder(kernel.func, kernel.out_idx), kernel.func
    for param, value in zip(binder.inputs, inputs, strict=False):
        if param.shape is not None and not torch.is_tensor(value):
            kind = type(value).__name__
            raise ValueError(f"{binder.name}: in a model, parameter {param.name} must be a torch tensor, not {kind}")
    scalars = binder.bind_for_report(inputs, None).scalars  # type: ignore[arg-type]  # no tensor is on a device
    tensors = {x.name: value for x, value in zip(binder.inputs, inputs, strict=True) if x.shape is not None}
    firsts = {id(x): name for name, x in reversed(tensors.items())}
    twins = [(firsts[id(x)], name) for name, x in tensors.items() if firsts[id(x)] != name]
    func = with_fixed_scalars(func, scalars)
    if twins := [pair for pair in twins if binder.written.intersection(pair)]:
        func = with_merged_tensors(func, twins) or func
    names = [str(each.name) for each in callers_params(func)]
    out_idx = tuple(names.index(binder.params[at].name) for at in kernel.out_idx)
    return UserKernel(func, out_idx, kernel.target, kernel.options), list(tensors.values())
