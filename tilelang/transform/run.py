"""Runs passes in order."""

from collections.abc import Callable, Sequence

from ..ir import nodes
from ..ir.nodes import Module, Pass


def run_in_order(
    passes: Sequence[Pass], mod: Module, run: Callable[[Pass, Module], Module] = lambda step, mod: step(mod)
) -> Module:
    """Unlike TVM's `Sequential`, it starts again when a pass asks for that with `nodes.RETRY`."""
    result = mod
    for step in passes:
        result = run(step, result)
        if result.attrs and nodes.RETRY in result.attrs:
            for key, value in result.attrs[nodes.RETRY].items():
                mod = mod.with_attr(key, value)
            return run_in_order(passes, mod, run)
    return result
