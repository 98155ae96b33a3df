"""Annotations. Most tune code for GPUs, so they are accepted and change nothing."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from ..ir import assumptions, indices, nodes
from . import arithmetic
from .buffers import Buffer
from .statements.builder import Kind, current, reads_memory, refusal


def annotate_safe_value(safe_value_map: Mapping[Any, Any]) -> None:
    """Sets what a read outside each tensor gives, in place of zero, for the whole function."""
    builder = current("`T.annotate_safe_value`")
    for tensor, value in safe_value_map.items():
        if not (isinstance(tensor, Buffer) and tensor.scope() == nodes.GLOBAL):
            raise refusal(f"only a global tensor has a safe value, not {arithmetic.describe(tensor)}")
        constant = arithmetic.convert(value, str(tensor.dtype))
        if arithmetic.number_in(constant) is None:
            raise refusal("a safe value must be a constant", "choose the value with `T.if_then_else`")
        if not nodes.equal(builder.safe_values.setdefault(tensor.use().name, constant), constant):
            raise refusal(f"`{tensor.name}` already has another safe value", "give each tensor one")


def assume(condition: Any, message: Any = None) -> None:
    """A promise. No code relies on it, but a call is refused if its sizes and scalars break it."""
    builder = current("`T.assume`")
    if not builder.takes_statements:
        return
    is_reached = all(block.kind in (Kind.FUNCTION, Kind.LAUNCH) and not block.is_guarded for block in builder.blocks)
    for part in indices.conjuncts(arithmetic.condition(condition)):
        if nodes.as_int(part) == 0 and is_reached:
            raise refusal(assumptions.MESSAGE, "give the kernel sizes that meet it, or remove it")
        if not nodes.as_int(part) and not reads_memory(part):
            builder.emit(assumptions.assumption(part, builder.span))


def ignored(*args: Any, **kwargs: Any) -> None:
    """A hint for GPUs, which has no effect here."""


def ignored_scope(*args: Any, **kwargs: Any) -> AbstractContextManager[None]:
    """A `with` statement that only annotates its body, and has no effect here."""
    return nullcontext()
