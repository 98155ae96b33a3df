"""Collects the statements of the function that is being traced, in a stack of nested blocks."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from tvm import ir, tirx

from ... import limits
from ...errors import CompileError, located
from ...ir import nodes
from ...ir.definitions import is_long
from ...ir.nodes import Expr, Span, Stmt, Var
from .bounds import Bounds
from .implicit_launches import with_implicit_launches
from .negative_indices import NegativeIndices

_MANY_STATEMENTS = 32
_MOST_NODES = 500  # in one expression
_MOST_REPEATS = 8  # how often a long expression may use each of its parts, on average


class Kind(Enum):
    FUNCTION = "function"
    LAUNCH = "`T.Kernel`"
    LOOP = "loop"
    PARALLEL = "`T.Parallel` loop"
    BRANCH = "branch"


@dataclass(eq=False)
class Block:
    """A body that is being filled. An allocation waits in it as a function until it has its name."""

    kind: Kind
    span: Span
    parts: list[Stmt | Callable[[], Stmt]] = field(default_factory=list)
    variables: list[Var] = field(default_factory=list)
    is_open: bool = True
    is_guarded: bool = False  # whether its next statement may be skipped at run time
    inner_parallel: Span | None = None
    can_break: bool = False
    arms: list[Stmt] | None = None  # of a `T.If`

    def body(self) -> Stmt:
        return nodes.seq(part if isinstance(part, tirx.Stmt) else part() for part in self.parts)


@dataclass(eq=False)
class OpenLaunch:
    block: Block
    block_vars: tuple[Var, ...]
    grid: tuple[Expr, ...]
    threads: tuple[int, ...]
    thread_var: Var | None = None  # made when it is first asked for
    stream: Block | None = None  # where the latest `T.rng_init` stands
    bindings: Any = None  # a `thread_op.BoundLaunch`, if the bindings of its axes make it, and no `T.Kernel`


class Builder:
    def __init__(self, span: Span, interface: Any) -> None:
        self.span = span  # of the statement that is being traced
        self.interface = interface  # the function's `interface.Interface`
        self.blocks = [Block(Kind.FUNCTION, span)]
        self.bounds = Bounds()
        self.negative_indices = NegativeIndices(self.bounds)
        self.safe_values: dict[str, Expr] = {}
        self.permutations: dict[Any, Any] = {}  # a `layouts.Permutation` for each tensor that has a layout
        self.corners: set[Var] = set()  # snapshots of elements that served as the corner of a copy
        self.is_raising = False
        self.launch: OpenLaunch | None = None  # the latest one
        self.reducers: dict[Var, str] = {}  # how to get each one's result
        self.comm_reducer: Any = None  # the `allreduce_op.CommReducer` in force
        self._expired: dict[Var, Block] = {}
        self._expression_only: str | None = None
        self._is_repeated = False
        self._counts: Counter[str] = Counter()
        self._longest_unrolled = (0, span)

    def count(self, limit: limits.Limit, span: Span) -> None:
        """One more of what `limit` bounds."""
        self._counts[limit.name] += 1
        limit.check(self._counts[limit.name], span)

    @property
    def statements(self) -> int:
        return self._counts[limits.STATEMENTS.name]

    def note_unrolled(self, statements: int, span: Span) -> None:
        self._longest_unrolled = max(self._longest_unrolled, (statements, span), key=lambda loop: loop[0])

    def main_unrolled_loop(self) -> Expr | None:
        """The one to blame if a target has no room for the code: it made many statements, and a third of them all."""
        statements, span = self._longest_unrolled
        return (
            tirx.IntImm("int32", statements, span) if statements >= max(_MANY_STATEMENTS, self.statements / 3) else None
        )

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _ACTIVE.set(self)
        try:
            yield
        finally:
            _ACTIVE.reset(token)
            self.blocks[0].is_open = False

    @contextmanager
    def block(self, kind: Kind, span: Span, is_guarded: bool = False) -> Iterator[Block]:
        """Statements go to a new block. It is for the caller to emit something that holds its body."""
        self.require_statement("a loop, branch or launch")
        limits.NESTING.check(len(self.blocks), span)
        if kind is Kind.LAUNCH:
            self.count(limits.LAUNCHES, span)
        block = Block(kind, span, is_guarded=is_guarded or self.blocks[-1].is_guarded)
        self.blocks.append(block)
        try:
            yield block
        finally:
            self.blocks.pop()
            block.is_open = False
            self._expired.update(dict.fromkeys(block.variables, block))

    @contextmanager
    def expression_only(self, where: str, is_repeated: bool = False) -> Iterator[None]:
        """Refuses statements, which would run once however often the expression is evaluated."""
        outer = self._expression_only, self._is_repeated
        self._expression_only, self._is_repeated = where, is_repeated or self._is_repeated
        try:
            yield
        finally:
            self._expression_only, self._is_repeated = outer

    @property
    def takes_statements(self) -> bool:
        return self._expression_only is None

    def inside(self, kind: Kind) -> bool:
        return any(block.kind is kind for block in self.blocks)

    def require_statement(self, what: str) -> None:
        if self._expression_only:
            raise refusal(f"{what} cannot be part of {self._expression_only}", "use an `if` statement")

    def require_launch(self, what: str) -> None:
        if not self.inside(Kind.LAUNCH):
            raise refusal(f"{what} must be inside a launch", "put it under `with T.Kernel(...):`")

    def require_whole_block(self, what: str) -> None:
        """For work that a block does as one, which no single iteration of `T.Parallel` can."""
        if self.inside(Kind.PARALLEL):
            raise refusal(f"{what} cannot be inside `T.Parallel`", "move it out, or loop with `T.serial`")

    def check(self, node: Any) -> Any:
        """`node`, once it is known to use only variables in scope and to stay inside on-chip buffers."""
        if self._expired:
            for variable in nodes.find(node, Var):
                if variable in self._expired:
                    raise out_of_scope(variable.name, self._expired[variable])
        for variable in nodes.find(node, Var) if self.reducers else ():
            if variable in self.reducers:
                message = f"the reducer `{variable.name}` holds partial results, and cannot be read or written here"
                raise refusal(message, self.reducers[variable])
        if problem := self.bounds.problem(node, self.blocks[-1].is_guarded):
            raise refusal(*problem)
        return node

    def emit(self, stmt: Stmt) -> None:
        """Adds a statement that has no body."""
        self.append(self.check(stmt))

    def append(self, part: Stmt | Callable[[], Stmt]) -> None:
        self.require_statement("a statement")
        self.count(limits.STATEMENTS, self.span)
        self.blocks[-1].parts.append(part)

    def append_ahead(self, what: str, stmt: Stmt) -> None:
        """Adds a statement that may run even if the expression which needs it is skipped."""
        if self._is_repeated:
            raise refusal(f"{what} cannot be part of {self._expression_only}", "keep its value in a `T.alloc_var`")
        self.count(limits.STATEMENTS, self.span)
        self.blocks[-1].parts.append(stmt)

    def loop_var(self, name: str, extent: Expr) -> Var:
        """The variable of the innermost block, which counts from 0 to `extent`."""
        variable = nodes.var(name, nodes.dtype_of(extent))
        self.blocks[-1].variables.append(variable)
        self.bounds.count(variable, extent, is_parallel=self.blocks[-1].kind is Kind.PARALLEL)
        self.blocks[-1].is_guarded |= nodes.as_int(extent) == 0
        return variable

    def sole_index(self, name: str, value: Expr) -> Var:
        """A name for the index of an only block or thread. As a constant, less 1, it would count from the end."""
        variable, block = nodes.var(name, nodes.dtype_of(value)), self.blocks[1]
        block.parts.insert(0, tirx.Bind(variable, value, self.span))
        block.variables.append(variable)
        self.bounds.define(variable, value)
        self.negative_indices.launch_indices.add(variable)
        return variable

    def snapshot(self, name: str, value: Expr) -> Expr:
        """An expression that keeps the value that `value` has now."""
        if isinstance(value, Var | tirx.IntImm | tirx.FloatImm):
            return value
        if not (self.inside(Kind.LAUNCH) or reads_memory(value) or _is_unwieldy(value)):
            return value  # it may go into the shape of a tensor, where no statement's variable is visible
        variable = nodes.var(name, nodes.dtype_of(value))
        self.emit(tirx.Bind(variable, value, self.span))
        self.blocks[-1].variables.append(variable)
        if not nodes.is_float(nodes.dtype_of(value)) and not reads_memory(value):
            self.bounds.define(variable, value)
        return variable

    def stable(self, name: str, value: Expr) -> Expr:
        """As `snapshot`, but only where a later store could change the value."""
        return self.snapshot(name, value) if reads_memory(value) else value

    def finish(self) -> Stmt:
        if self.launch is not None and self.launch.block.is_open:
            self.launch.bindings.close()
        body = self.blocks[0].body()
        self.negative_indices.check(body)
        return with_implicit_launches(_without_unused(body, self.corners) if self.corners else body)


def _without_unused(body: Stmt, variables: set[Var]) -> Stmt:
    def prune(stmt: Stmt) -> Stmt:
        kept: list[Stmt] = []
        used: set[Var] = set()
        for part in reversed(nodes.statements(stmt)):
            if not (isinstance(part, tirx.Bind) and part.var in variables) or part.var in used:
                kept.append(nodes.with_bodies(part, [prune(inner) for inner in nodes.bodies(part)]))
                used.update(nodes.find(kept[-1], Var))
        return nodes.seq(reversed(kept))

    return prune(body)


_ACTIVE: ContextVar[Builder | None] = ContextVar("builder", default=None)


def current(what: str) -> Builder:
    """The builder of the function that this thread is tracing, which `what` needs."""
    if builder := _ACTIVE.get():
        return builder
    raise refusal(f"{what} works only inside a kernel", "decorate the function with `@T.prim_func` or `@tilelang.jit`")


def manageable(value: Expr) -> Expr:
    """`value`, or a name for it if it has grown large.

    Plain Python can share an expression's parts, as `y = y * y + y` does, but every pass walks it as a tree.
    """
    if not _is_unwieldy(value):
        return value
    if (builder := _ACTIVE.get()) and builder.takes_statements:
        return builder.snapshot("part", value)
    limits.EXPRESSION.check(len(nodes.find(value, Expr)), here())
    return value


def _is_unwieldy(value: Expr) -> bool:
    parts = nodes.find(value, Expr)
    return len(parts) > _MOST_NODES or (len(parts) > _MOST_REPEATS * len(set(parts)) and is_long(value))


def reads_memory(value: Expr) -> bool:
    return bool(nodes.find(value, nodes.Load))


def here() -> Span | None:
    """The user's statement that is being traced or, outside a trace, the user's line that is running."""
    if builder := _ACTIVE.get():
        return builder.span
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("tilelang", "importlib"):
        frame = frame.f_back
    if frame is None:
        return None
    return ir.Span(ir.SourceName(frame.f_code.co_filename), frame.f_lineno, frame.f_lineno + 1, 1, 1)


def refusal(message: str, hint: str | None = None) -> CompileError:
    return CompileError(message, here(), hint)


def warn(message: str, hint: str) -> None:
    span: Any = here()
    warnings.warn_explicit(located(message, span, hint), UserWarning, str(span.source_name.name), span.line)


def out_of_scope(name: str, block: Block) -> CompileError:
    if block.kind is Kind.FUNCTION:
        return refusal(f"`{name}` belongs to another kernel", "pass it as a parameter")
    remedy = "a tensor" if block.kind is Kind.LAUNCH else "a `T.alloc_var` or a buffer declared before it"
    return refusal(
        f"`{name}` was bound in the {block.kind.value} at line {block.span.line}, and ends with it",
        f"to carry a value out, store it in {remedy}",
    )
