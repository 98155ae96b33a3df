"""What the statements of a rewritten function do: Python's meaning on Python values, IR on run-time ones."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from tvm import tirx

from ... import limits
from ...errors import located
from ...ir import nodes
from ...ir.nodes import Expr, Span
from .. import arithmetic, debug_op, math_op
from ..control_op import While
from ..loops import Kernel, Loop, Names, Persistent, serial
from ..scalar import Scalar, is_run_time
from ..statements.builder import Block, Builder, Kind, refusal
from ..thread_op import ThreadBinding
from .names import Namespace, hold

_RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": operator.is_,
    "IsNot": operator.is_not,
}


@dataclass(frozen=True, eq=False)
class _Branch:
    condition: Expr
    span: Span
    arm: ExitStack = field(default_factory=ExitStack)


@dataclass(frozen=True, eq=False)
class _OpenLoop:
    block: Block  # its body or, if it is unrolled while tracing, the block that it stands in
    is_run_time: bool


class Hooks(Namespace):
    """One call of a kernel function or macro."""

    def __init__(self, builder: Builder, spans: Sequence[Span], is_macro: bool) -> None:
        super().__init__(builder, is_macro)
        self._spans = spans
        self._depth = len(builder.blocks)
        self._loops: list[_OpenLoop] = []

    def at(self, statement: int) -> None:
        self.builder.span = self._spans[statement]

    # Branches

    def branch(self, test: Any) -> _Branch | bool:
        if not is_run_time(test):
            return _truth(test)
        return _Branch(self.builder.check(arithmetic.condition(test)), self.builder.span)

    # An arm is no `with` statement, because Python allows too few of those to nest for a long `elif` chain.
    def enter_arm(self, branch: _Branch | bool, side: bool) -> bool:
        if not isinstance(branch, _Branch):
            return branch == side
        branch.arm.enter_context(self.builder.block(Kind.BRANCH, branch.span, is_guarded=True))
        return True

    def leave_arm(self, branch: _Branch | bool, side: bool) -> None:
        if not isinstance(branch, _Branch):
            return
        body = self.builder.blocks[-1].body()
        branch.arm.close()
        if side:
            self.builder.append(tirx.IfThenElse(branch.condition, body, None, branch.span))
        else:
            first_half: Any = self.builder.blocks[-1].parts.pop()
            self.builder.append(nodes.with_bodies(first_half, [first_half.then_case, body]))

    def check(self, test: Any, message: Callable[[], Any]) -> None:
        builder = self.builder
        if is_run_time(test):
            builder.emit(nodes.assertion(arithmetic.condition(test), str(message()), builder.span))
        elif not _truth(test):
            raise AssertionError(located(str(message()), builder.span))

    def raising(self) -> None:
        if any(block.kind is Kind.BRANCH for block in self.builder.blocks[self._depth :]):
            raise refusal("`raise` cannot depend on a run-time condition", "use `assert`")
        self.builder.is_raising = True

    def returned(self, value: Any) -> Any:
        if any(block.kind is not Kind.LAUNCH for block in self.builder.blocks[self._depth :]):
            raise refusal(
                "`return` cannot be inside a run-time loop or branch",
                "put the rest under `else`, or set a `T.alloc_var` and return it at the end",
            )
        return hold(self.builder, "result", value, only_loads=True) if self.is_macro else value

    # Loops and launches

    def loop_maker(self, function: Any) -> Any:
        return serial if function is range else function

    @contextmanager
    def loop(self, iterable: Any, names: Names, has_else: bool) -> Iterator[Iterable[Any]]:
        if not isinstance(iterable, Loop | Persistent | ThreadBinding):
            with self._open(_OpenLoop(self.builder.blocks[-1], is_run_time=False)):
                yield self._unrolled(iter(iterable), self.builder.span)
            return
        _refuse_else(has_else)
        depth = len(self.builder.blocks)
        with iterable.trace(self.builder, names) as indices, self._open(_OpenLoop(self.builder.blocks[depth], True)):
            yield [indices]

    def _unrolled(self, items: Iterator[Any], span: Span) -> Iterator[Any]:
        before = self.builder.statements
        for trip, item in enumerate(items):
            self.builder.count(limits.UNROLLING, span)
            yield item
            if trip:
                self.builder.note_unrolled(self.builder.statements - before, span)

    @contextmanager
    def while_loop(self, test: Callable[[], Any], has_else: bool) -> Iterator[Iterable[Any]]:
        builder = self.builder
        _refuse_else(has_else)
        with builder.expression_only("the condition of a `while`", is_repeated=True):
            value = test()
        if not (is_run_time(value) or _truth(value)):
            yield []
            return
        with While(value if is_run_time(value) else True), self._open(_OpenLoop(builder.blocks[-1], True)):
            yield [None]

    @contextmanager
    def _open(self, loop: _OpenLoop) -> Iterator[None]:
        self._loops.append(loop)
        try:
            yield
        finally:
            self._loops.pop()

    def jump(self, word: str) -> bool:
        """Traces a `break` or `continue`. Says whether Python should make the jump too."""
        builder, loop = self.builder, self._loops[-1]
        crossed = builder.blocks[builder.blocks.index(loop.block) + 1 :]
        if not loop.is_run_time:
            if crossed:
                raise refusal(
                    f"a loop over Python values is unrolled, so it cannot `{word}` at run time",
                    "loop with `T.serial`, or put the rest of the body under `if`",
                )
            return True
        if any(block.kind is Kind.LAUNCH for block in crossed):
            raise refusal(f"`{word}` cannot leave a `T.Kernel`")
        if any(block.kind is Kind.LOOP for block in crossed):
            raise refusal(f"`{word}` cannot leave a `T.While`", "loop with `while`")
        if loop.block.kind is Kind.BRANCH:
            raise refusal(f"`{word}` cannot leave a `T.thread_binding`", "put the rest of the body under `if`")
        if word == "break" and not loop.block.can_break:
            raise refusal("`break` needs an ordered loop over one variable", "loop with `T.serial`")
        builder.append(tirx.Break(builder.span) if word == "break" else tirx.Continue(builder.span))
        loop.block.is_guarded = True
        return not crossed

    def enter(self, manager: Any, names: Names) -> AbstractContextManager[Any]:
        return manager.trace(self.builder, names) if isinstance(manager, Kernel | ThreadBinding) else manager

    # Expressions

    def negate(self, value: Any) -> Any:
        return ~Scalar(arithmetic.condition(value)) if is_run_time(value) else not _truth(value)

    def connect(self, word: str, left: Any, right: Callable[[], Any]) -> Any:
        if not is_run_time(left):
            return right() if _truth(left) == (word == "and") else left
        with self.builder.expression_only(f"a run-time `{word}`"):
            return Scalar(arithmetic.logical(word, left, right()))

    def choose(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        if not is_run_time(test):
            return if_true() if _truth(test) else if_false()
        with self.builder.expression_only("a run-time conditional expression"):
            return math_op.if_then_else(test, if_true(), if_false())

    def compare(self, left: Any, relations: Sequence[str], *others: Callable[[], Any]) -> Any:
        right = others[0]()
        if relations[0] in _RELATIONS:
            first = _RELATIONS[relations[0]](left, right)
        else:
            found = _any_equal(left, right) if is_run_time(left) else left in right
            first = found if relations[0] == "In" else self.negate(found)
        if len(relations) == 1:
            return first
        return self.connect("and", first, lambda: self.compare(right, relations[1:], *others[1:]))

    def extremum(self, function: Any) -> Any:
        """Python's `min` or `max`, made to take run-time values too."""

        def apply(*values: Any, **keywords: Any) -> Any:
            if keywords or len(values) < 2 or not any(map(is_run_time, values)):
                return function(*values, **keywords)
            return reduce(math_op.min if function is min else math_op.max, values)

        return apply if function is min or function is max else function

    def printer(self, function: Any) -> Any:
        return debug_op.builtin_print if function is print else function

    def text(self, printer: Any, *parts: Any) -> Any:
        """An f-string that is an argument of `print`."""
        if printer is print and any(map(is_run_time, parts)):
            return debug_op.Text(parts)
        return "".join(map(format, parts))


def _truth(value: Any) -> bool:
    found = arithmetic.as_operand(value)
    return bool(value if found is None else arithmetic.number_in(found))


def _any_equal(value: Any, choices: Iterable[Any]) -> Scalar:
    found = nodes.const(False, "bool")
    for choice in choices:
        found = arithmetic.logical("or", found, arithmetic.binary("==", value, choice))
    return Scalar(found)


def _refuse_else(has_else: bool) -> None:
    if has_else:
        raise refusal("a run-time loop cannot have an `else`", "set a `T.alloc_var` before the `break`, and test it")
