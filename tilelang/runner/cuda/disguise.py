"""Shows one thing to the program, and another to torch, which would take its CUDA paths if it saw a GPU."""

import sys
from collections.abc import Mapping
from types import FrameType, ModuleType
from typing import Any

import torch

_INSIDERS = frozenset(("functorch", "tilelang", "tilelang_backends", "torch", "torchao", "tvm", "tvm_ffi"))
_ABSENT = object()


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_program(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] not in _INSIDERS


def is_gpu(device: Any) -> bool:
    """Whether this is a way to name a CUDA device."""
    if isinstance(device, torch.device):
        return bool(device.type == "cuda")
    return type(device) is int or (isinstance(device, str) and device.partition(":")[0] == "cuda")


def off_gpu(device: Any) -> Any:
    return "cpu" if is_gpu(device) else device


def show_program(module: ModuleType, stand_ins: Mapping[str, Any]) -> None:
    """The program finds these in place of the module's own names, until it assigns to one."""
    attributes = {name: _attribute(module, name, stand_in) for name, stand_in in stand_ins.items()}
    module.__class__ = type(type(module).__name__, (type(module),), attributes)


def _attribute(module: ModuleType, name: str, stand_in: Any) -> property:
    own = vars(module)
    original = own.get(name, _ABSENT)

    def read(_module: ModuleType) -> Any:
        value = own.get(name, _ABSENT)
        if value is original and is_program(sys._getframe(1)):
            return stand_in
        if value is _ABSENT:
            raise AttributeError(name)
        return value

    return property(read, lambda _module, value: own.update({name: value}), lambda _module: own.pop(name))
