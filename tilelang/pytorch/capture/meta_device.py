"""Tensors on torch's meta device have shapes and no values. That is enough to compile a model, and to report on it."""

from collections.abc import Callable
from typing import Any

import torch
import torch._functorch.config
from torch.utils import _pytree as pytree

# Neither 0 nor 1, by which a kernel would not multiply. As an integer it is 0, which is an index of any axis.
_STAND_IN = 0.5


def is_meta(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_meta


def device_of(model: Any) -> str:
    """Where its example inputs should be while it is exported."""
    tensors = (*model.parameters(), *model.buffers()) if isinstance(model, torch.nn.Module) else ()
    return "meta" if any(map(is_meta, tensors)) else "cpu"


def mixing_devices() -> Any:
    """While a model is exported, weights on the meta device may meet inputs and buffers on the CPU."""
    return torch._functorch.config.patch(fake_tensor_prefer_device_type="meta")


def stand_in(value: Any) -> Any:
    """For a meta tensor, one on the CPU that has the memory of one element. For the meta device, the CPU."""
    if is_meta(value):
        return torch.tensor(_STAND_IN, device="cpu").to(value.dtype).expand(value.shape)
    return torch.device("cpu") if isinstance(value, torch.device) and value.type == "meta" else value


def folded(op: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`op` of constants. The result has values unless an operand has none, so a mask made of sizes is real."""
    if any(map(is_meta, pytree.tree_leaves((args, kwargs)))):
        args, kwargs = pytree.tree_map(_on_meta, (args, kwargs))
    else:
        args, kwargs = pytree.tree_map(stand_in, (args, kwargs))
    return op(*args, **kwargs)


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.device):
        return torch.device("meta")
    return value.to("meta") if isinstance(value, torch.Tensor) else value
