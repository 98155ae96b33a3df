"""Where `tilelang run` and torch's tracing step in. A hook may make the step that it stands round, or do without it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

# Each is told of a kernel that the program has compiled. Those that a tuner merely tries are left out.
COMPILED: list[Callable[[Any], None]] = []
# Each takes a kernel, the caller's inputs and the step, which gives the list of outputs. The first is the outermost.
CALLS: list[Callable[[Any, Sequence[Any], Callable[[], list[Any]]], list[Any]]] = []
# Each takes a simulated kernel, its checked `Arguments` and the step that runs the simulator on them.
SIMULATIONS: list[Callable[[Any, Any, Callable[[], None]], None]] = []
# It is offered each call of a kernel, a jit function or an operation: the callee, and its arguments and keywords.
# It gives the call's result, or NotImplemented unless a model is being traced.
TRACER: Callable[[Any, Sequence[Any], dict[str, Any]], Any] = lambda *_: NotImplemented  # noqa: E731


def through(hooks: Sequence[Callable[..., Any]], kernel: Any, given: Any, step: Callable[[], Any]) -> Any:
    for hook in reversed(hooks):
        step = partial(hook, kernel, given, step)
    return step()
