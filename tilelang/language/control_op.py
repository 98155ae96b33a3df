"""Control flow that is spelled as a call: older branches, loops and jumps, and a thread's return."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tvm import tirx

from ..ir import nodes
from . import arithmetic
from .statements import returns
from .statements.builder import Kind, current, refusal


@contextmanager
def If(condition: Any) -> Iterator[None]:
    """`with T.If(condition):` holds `with T.Then():`, and perhaps `with T.Else():`."""
    builder = current("`T.If`")
    test, span = builder.check(arithmetic.condition(condition)), builder.span
    with builder.block(Kind.BRANCH, span) as block:
        block.arms = []
        yield
    if block.parts or not block.arms:
        raise refusal("`T.If` must hold `with T.Then():` and nothing else but `with T.Else():`", "use `if`")
    arms = [*block.arms, nodes.seq([])][:2]
    builder.append(nodes.with_bodies(tirx.IfThenElse(test, arms[0], None, span), arms))


@contextmanager
def _arm(what: str, position: int) -> Iterator[None]:
    builder = current(what)
    arms = builder.blocks[-1].arms
    if arms is None or len(arms) != position:
        raise refusal(f"{what} is out of place: `T.If` holds `T.Then` and then `T.Else`", "use `if`")
    with builder.block(Kind.BRANCH, builder.span, is_guarded=True) as block:
        yield
    arms.append(block.body())


def Then() -> Any:
    return _arm("`T.Then`", 0)


def Else() -> Any:
    return _arm("`T.Else`", 1)


@contextmanager
def While(condition: Any) -> Iterator[None]:
    """`with T.While(condition):` is `while condition:`."""
    builder = current("`T.While`")
    test, span = builder.check(arithmetic.condition(condition)), builder.span
    if nodes.as_int(test):
        raise refusal("the condition of this `while` is always true", "test a `T.alloc_var` that the body changes")
    with builder.block(Kind.LOOP, span, is_guarded=True) as block:
        block.can_break = True
        yield
    builder.append(tirx.While(test, block.body(), span))


def loop_break() -> None:
    """`break`, for the innermost run-time loop."""
    builder = current("`T.loop_break`")
    loop = next(block for block in reversed(builder.blocks) if block.kind is not Kind.BRANCH)
    if not loop.can_break:
        raise refusal("`T.loop_break` needs an ordered loop over one variable", "loop with `T.serial`")
    builder.append(tirx.Break(builder.span))
    loop.is_guarded = True


def continue_loop() -> None:
    """`continue`, for the innermost run-time loop."""
    builder = current("`T.continue_loop`")
    loop = next(block for block in reversed(builder.blocks) if block.kind is not Kind.BRANCH)
    if loop.kind not in (Kind.LOOP, Kind.PARALLEL):
        raise refusal("`T.continue_loop` is outside any loop")
    builder.append(tirx.Continue(builder.span))
    loop.is_guarded = True


def thread_return() -> None:
    """Ends the launch for the threads that get here."""
    builder = current("`T.thread_return`")
    builder.require_launch("`T.thread_return`")
    builder.require_whole_block("`T.thread_return`")
    builder.append(returns.marker(builder.span))
    for block in builder.blocks[1:]:
        block.is_guarded = True
