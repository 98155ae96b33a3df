"""Every tensor is in the CPU's memory, but the program sees each on the host or on the GPU, as it would have been.

That matters, since a move between the two is a copy. Storage on the host is marked so. All else is on the GPU, such as
a kernel's outputs and gradients, which are made out of sight.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from .disguise import is_gpu, is_program, module_of, off_gpu

GPU = torch.device("cuda", 0)
_PLAIN = Tensor, torch.nn.Parameter
_MAY_NOT_COPY = Tensor.to, torch.as_tensor, torch.asarray
_TAKE_DEVICES = torch.device, torch._C._nn._parse_to
# What a tensor on the GPU answers.
_QUESTIONS = {Tensor.device.__get__: GPU, Tensor.is_cuda.__get__: True, Tensor.is_cpu.__get__: False}
_QUESTIONS[Tensor.get_device] = 0
# A GPU sums these in float32. So can the CPU, and many times faster than in float16.
_PRODUCTS = frozenset((
    Tensor.__matmul__, Tensor.matmul, Tensor.mm, Tensor.bmm, torch.matmul, torch.mm, torch.bmm, torch.addmm,
    torch.baddbmm, torch.einsum, functional.linear, functional.conv1d, functional.conv2d, functional.conv3d,
))  # fmt: skip
# A GPU multiplies by the reciprocal of a number. Scripts that quantise compare with that to the last bit.
_DIVISIONS = frozenset((Tensor.__truediv__, Tensor.div, torch.div))


class OnCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _while_compiling(func, args, kwargs or {})
        if func in _QUESTIONS:
            is_disguised = is_program(_caller()) and seen_device(args[0]) is GPU
            return _QUESTIONS[func] if is_disguised else func(*args)
        if func in _METHODS:
            return _METHODS[func](*args, **kwargs or {})
        if func in _TAKE_DEVICES:
            return _with_named_device(func, args, kwargs or {})
        kwargs = dict(kwargs or {})
        device, args = _requested_device(func, args, kwargs)
        if device is None:
            result = _call(func, args, kwargs)
            if isinstance(result, Tensor | tuple | list) and all(map(_mark_of, _tensors([*args, *kwargs.values()]))):
                _mark(result, "host")
        elif is_gpu(device) or _is_meant(_caller()):
            result = _placed(func, args, kwargs, None if is_gpu(device) else "host")
        else:
            result = func(*args, **kwargs)
        return result


def _caller() -> FrameType:
    """Of the torch function. `with torch.device(...)` puts a mode of its own in between."""
    frame = sys._getframe(2)
    while module_of(frame) == _device.__name__ and frame.f_back:
        frame = frame.f_back
    return frame


def _is_meant(frame: FrameType) -> bool:
    """Whether "cpu" means the host. torch's own code mostly read it off a tensor, which may be on the GPU."""
    return is_program(frame) or module_of(frame) == torch.nn.Module.__module__


def _requested_device(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Sequence[Any]]:
    """The device that a call names, if any. The CPU takes the GPU's place in the arguments."""
    if func is Tensor.to and len(args) > 1 and not isinstance(args[1], torch.dtype):
        if isinstance(args[1], Tensor):
            return seen_device(args[1]), args
        return args[1], (args[0], off_gpu(args[1]), *args[2:])
    device = kwargs.get("device")
    if device is None and is_gpu(_device.CURRENT_DEVICE) and func in _device._device_constructors():
        device = GPU
    if device is not None:
        kwargs["device"] = off_gpu(device)
    return device, args


def _call(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if kwargs.get("pin_memory"):
        return _mark(func(*args, **{**kwargs, "pin_memory": False}), "pinned")
    if func in _PRODUCTS and not torch.is_autocast_enabled("cpu") and not _tensors(kwargs.values()):
        operands = _tensors(args)
        is_flat = len(operands) == sum(isinstance(arg, Tensor) for arg in args)
        if is_flat and operands and all(type(each) in _PLAIN and each.dtype is torch.half for each in operands):
            return func(*(arg.float() if isinstance(arg, Tensor) else arg for arg in args), **kwargs).half()
    if func in _DIVISIONS and len(args) == 2 and type(args[1]) in (int, float) and not kwargs:
        tensor, divisor = args
        if type(tensor) in _PLAIN and tensor.dtype is torch.float32 and seen_device(tensor) is GPU:
            return tensor * torch.tensor(float(divisor), dtype=torch.float32, device="cpu").reciprocal()
    return func(*args, **kwargs)


def _placed(func: Any, args: Sequence[Any], kwargs: dict[str, Any], mark: str | None) -> Any:
    result = _call(func, args, kwargs)
    if func in _MAY_NOT_COPY and args and _storage(result) is not None:
        source = args[0]
        was_on_host = not isinstance(source, Tensor) or bool(_mark_of(source))
        is_shared = not isinstance(source, Tensor) or _storage(source) is _storage(result)
        if is_shared and was_on_host != bool(mark):
            result = result.clone(memory_format=torch.preserve_format)
    return _mark(result, mark)


def _with_named_device(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """torch reads a bare number as a device of the machine's accelerator, and this machine may have none."""

    def named(device: Any) -> Any:
        return f"cuda:{device}" if type(device) is int else device

    return func(*map(named, args[:1]), *args[1:], **{k: named(v) if k == "device" else v for k, v in kwargs.items()})


def _while_compiling(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """torch.compile traces this, so it is kept to what a graph can hold."""
    if func is Tensor.cuda:
        return args[0]
    if func is Tensor.to and len(args) > 1 and is_gpu(args[1]):
        return func(args[0], "cpu", *args[2:], **kwargs)
    if "device" in kwargs and is_gpu(kwargs["device"]):
        return func(*args, **{**kwargs, "device": "cpu"})
    return func(*args, **kwargs)


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    parts = (part for value in values for part in (value if isinstance(value, tuple | list) else (value,)))
    return [part for part in parts if isinstance(part, Tensor)]


def _storage(tensor: Any) -> Any:
    """None for a tensor that has no plain memory of the CPU's: one that is sparse, traced or on the meta device."""
    try:
        return tensor.untyped_storage() if type(tensor) in _PLAIN and tensor.is_cpu else None
    except RuntimeError:
        return None


def _mark_of(tensor: Tensor) -> str | None:
    return getattr(_storage(tensor), "tilelang_mark", None)


def _mark(result: Any, mark: str | None) -> Any:
    """`mark` is "host", "pinned", which is on the host too, or None for the GPU."""
    for tensor in _tensors([result]):
        if (storage := _storage(tensor)) is not None and not (mark == "host" and _mark_of(tensor)):
            storage.tilelang_mark = mark
    return result


def seen_device(tensor: Tensor) -> torch.device:
    return GPU if tensor.is_cpu and not _mark_of(tensor) else tensor.device


def from_numpy(array: Any) -> Tensor:
    return _mark(torch.from_numpy(array), "host")


def _cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **layout: Any) -> Tensor:
    return _placed(Tensor.to, (tensor, "cpu"), layout, None)


def _cpu(tensor: Tensor, **layout: Any) -> Tensor:
    return _placed(Tensor.to, (tensor, "cpu"), layout, "host")


def _pin_memory(tensor: Tensor, device: Any = None) -> Tensor:
    return tensor if _mark_of(tensor) == "pinned" else _mark(tensor.clone(), "pinned")


_METHODS: dict[Any, Callable[..., Any]] = {
    Tensor.cuda: _cuda,
    Tensor.cpu: _cpu,
    Tensor.type_as: lambda tensor, other: _placed(Tensor.to, (tensor, other), {}, _mark_of(other) and "host"),
    Tensor.pin_memory: _pin_memory,
    Tensor.is_pinned: lambda tensor, device=None: _mark_of(tensor) == "pinned",
    Tensor.record_stream: lambda tensor, stream: None,
}
