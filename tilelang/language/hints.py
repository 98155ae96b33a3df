"""Annotations. All but the safe value tune code for GPUs, so they are accepted and change nothing."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..ir import nodes
from . import arithmetic
from .buffers import Buffer
from .tracer.builder import current, refusal, warn


def annotate_safe_value(safe_value_map: Mapping[Any, Any]) -> None:
    """Sets what a read outside each tensor gives, in place of zero, for the whole function."""
    builder = current("`T.annotate_safe_value`")
    for tensor, value in safe_value_map.items():
        if not _is_tensor(tensor):
            raise refusal(f"only a global tensor has a safe value, not {arithmetic.describe(tensor)}")
        constant = arithmetic.convert(value, str(tensor.dtype))
        if arithmetic.number_in(constant) is None:
            raise refusal("a safe value must be a constant", "choose the value with `T.if_then_else`")
        if not nodes.equal(builder.safe_values.setdefault(tensor.use().name, constant), constant):
            raise refusal(f"`{tensor.name}` already has another safe value", "give each tensor one")


def annotate_layout(layout_map: Mapping[Any, Any]) -> None:
    """Has no effect. On a GPU it would permute a global tensor's elements, so that case warns."""
    for tensor in filter(_is_tensor, layout_map):
        warn(
            f"the layout of the global tensor `{tensor.name}` is ignored: it stays row-major",
            "kernels that share the tensor agree with each other, but host code must not undo the layout",
        )


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Buffer) and value.scope() == nodes.GLOBAL


class Layout:
    """How a GPU arranges a buffer. The compiler chooses its own arrangement, so this holds nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _derived(self, *args: Any, **kwargs: Any) -> "Layout":
        return self

    repeat = replicate = expand = reshape = inverse = condense_rep_var = _derived


class Fragment(Layout):
    """How a GPU spreads a fragment over its threads."""


def ignored(*args: Any, **kwargs: Any) -> None:
    """A hint for GPUs, which has no effect here."""


def ignored_scope(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    """A `with` statement that only annotates its body, and has no effect here."""
    return nullcontext()
