"""Compiles the kernels of a planned graph."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...errors import CompileError
from ...ops.integer.compiled import CompiledLayer
from ...ops.user_op import UserPlan
from ...targets.resolve import Target
from ..graph.nodes import Compiled, Kernel, Node, in_order
from .store_weights import WeightFormats, storage_of_inputs


def compile_kernels(
    outputs: Sequence[Node], target: Target, options: Any, execution_backend: str | None
) -> tuple[dict[Node, Compiled], dict[Node, str]]:
    """The kernels, and the reason for each that the target refuses."""
    kernels: dict[Node, Compiled] = {}
    refusals = {}
    for node in (each for each in in_order(outputs) if isinstance(each.op, Kernel)):
        try:
            kernels[node] = compile_kernel(node, target, options, execution_backend)
        except CompileError as error:
            refusals[node] = str(error) if isinstance(getattr(node.op, "plan", None), UserPlan) else reason_of(error)
    return kernels, refusals


def compile_kernel(node: Node, target: Target, options: Any, execution_backend: str | None) -> Compiled:
    if node.op.spec:
        return CompiledLayer(node.op.spec, target, options, execution_backend)
    names_weights = WeightFormats(target, options).patterns
    plan = replace(node.op.plan, storage=storage_of_inputs(node)) if names_weights else node.op.plan
    if node.op.options:
        with suppress(CompileError):  # they only save time
            return plan.compile(target, {**(options or {}), **node.op.options}, execution_backend)
    return plan.compile(target, options, execution_backend)


def reason_of(error: CompileError) -> str:
    """The rest of its text points into a kernel of the library, which the user did not write."""
    return str(error).partition("\n")[0]
