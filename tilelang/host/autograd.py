"""Tells torch's autograd what a call did, which it cannot see: a kernel reads and writes plain memory."""

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any


def record_call(name: str, inputs: Sequence[Any], written: Sequence[int], outputs: list[Any]) -> list[Any]:
    """The outputs. A backward pass that needs the kernel's gradient, or a value that it overwrote, then raises."""
    if (torch := sys.modules.get("torch")) is None:
        return outputs
    changed = [inputs[at] for at in written if isinstance(inputs[at], torch.Tensor)]
    for tensor in changed:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
    sources = [value for value in inputs if isinstance(value, torch.Tensor) and value.requires_grad]
    if not sources or not torch.is_grad_enabled():
        return outputs
    opaque = _opaque_step()
    for tensor in changed:
        if _can_take_a_step(tensor):
            opaque.apply(tensor, name, *(source for source in sources if source is not tensor))
    return [opaque.apply(each, name, *sources) if _can_take_a_step(each) else each for each in outputs]


def no_gradient(name: str) -> RuntimeError:
    return RuntimeError(
        f"the kernel {name} has no gradient. Give it one in a torch.autograd.Function, "
        "or call it under torch.no_grad() if none should pass through it"
    )


def _can_take_a_step(tensor: Any) -> bool:
    """Not a parameter, which a kernel may update as an optimiser does, nor a buffer that has such a step already."""
    if not isinstance(tensor, sys.modules["torch"].Tensor) or not tensor.is_floating_point() or tensor.is_inference():
        return False
    base = tensor if tensor._base is None else tensor._base
    return not (base.is_leaf and base.requires_grad) and not hasattr(tensor.grad_fn, "kernel_name")


@cache
def _opaque_step() -> Any:
    class TileLangKernel(sys.modules["torch"].autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, result: Any, name: str, *_sources: Any) -> Any:
            context.kernel_name = name
            context.mark_dirty(result)
            return result

        @staticmethod
        def backward(context: Any, *_gradients: Any) -> Any:
            raise no_gradient(context.kernel_name)

    return TileLangKernel
