"""A kernel as the verifiers see it: calls, loops and branches, with the arguments that are known before it runs."""

import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from tvm import ir, tirx

from tilelang.errors import CompileError
from tilelang.ir import evaluate, nodes
from tilelang.ir.nodes import Expr, Span, Stmt, Var

from ..calls import dataflow, queues, table
from ..calls.row import DeviceCall
from ..program import Kernel, Launch
from ..queues import CONSUMER, PRODUCER, Queue

_MOST_VALUES = 4096  # of the loop variables round one call, together
_POINTERS = {dataflow.WRITE_POINTER: PRODUCER, dataflow.READ_POINTER: CONSUMER}
_NEVER_CHECKED = {"page", "tensor", "message", "arguments", "x", "y", "last_x", "last_y"}
# Indices are never negative, so both kinds of division agree.
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    tirx.Add: operator.add,
    tirx.Sub: operator.sub,
    tirx.Mul: operator.mul,
    tirx.Min: np.minimum,
    tirx.Max: np.maximum,
    tirx.EQ: operator.eq,
    tirx.NE: operator.ne,
}
_DIVISIONS: dict[type, Callable[[Any, Any], Any]] = {
    **dict.fromkeys((tirx.Div, tirx.FloorDiv), operator.floordiv),
    **dict.fromkeys((tirx.Mod, tirx.FloorMod), operator.mod),
}


def refuse(fault: str, span: Span | None) -> NoReturn:
    hint = "this is a fault of the compiler, and not of the kernel"
    raise CompileError(f"malformed device program: {fault}", span, hint)


class Address(NamedTuple):
    """So many bytes from where one end of a queue is."""

    queue: Queue
    end: str
    offset: Any


@dataclass(eq=False)
class Call:
    """An argument is a queue, an address, an integer, an array of its values in the loops round it, or None."""

    row: DeviceCall
    args: dict[str, Any]
    span: Span | None
    on_last_trip: int | None = None  # the value of a switch that changes from trip to trip

    def refuse(self, fault: str) -> NoReturn:
        refuse(f"{self.row.function} {fault}", self.span)

    @cached_property
    def queue(self) -> Queue:
        queue: Queue = self.args["cb"]
        return queue

    @cached_property
    def count(self) -> int | None:
        return count if isinstance(count := self.args.get("count"), int) else None


@dataclass(eq=False)
class Loop:
    """`trips` is None unless it is a constant. Loops with equal `count`s make equal trips, in whatever kernel."""

    body: list["Step"]
    trips: int | None
    count: Hashable


@dataclass(eq=False)
class Branch:
    """Branches with equal `condition`s go the same way, in whatever kernel."""

    condition: Hashable
    arms: tuple[list["Step"], list["Step"]]


Step: TypeAlias = Call | Loop | Branch


def calls_in(steps: Sequence[Step]) -> Iterator[Call]:
    for step in steps:
        if isinstance(step, Call):
            yield step
        else:
            yield from calls_in(step.body if isinstance(step, Loop) else [*step.arms[0], *step.arms[1]])


def extremes(value: Any) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else (int(value.min()), int(value.max()))


def read_kernel(kernel: Kernel, launch: Launch) -> list[Step]:
    """Refuses a call that this kernel cannot make, or that does not match its row."""
    return _Reader(kernel, launch).body(kernel.func.body, {}, 1)


class _Reader:
    def __init__(self, kernel: Kernel, launch: Launch) -> None:
        self.kernel, self.queues = kernel.kind, {queue.index: queue for queue in launch.queues}
        self.last_trips: dict[Var, int] = {}
        core, *others = kernel.func.params
        # What each variable stands for, in terms that all three kernels share.
        self.meanings: dict[Var, Hashable] = {core: "core", **{param: ("argument", param.name) for param in others}}
        self.depth = 0  # of loops

    def meaning(self, expr: Expr | None) -> Hashable:
        """Equal for two expressions that are sure to be. Memory and calls are known only by who they are."""
        if isinstance(expr, ir.Var):
            return self.meanings.get(expr, _Identity(expr))
        if expr is None or isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return None if expr is None else expr.value
        if isinstance(expr, nodes.Load):
            return _Identity(expr.source)
        if table.device_call(expr):
            return _Identity(expr)
        return str(type(expr)), nodes.op_name(expr), nodes.dtype_of(expr), *map(self.meaning, evaluate.operands(expr))

    def body(self, body: Stmt | None, known: dict[Var, Any], size: int) -> list[Step]:
        """`size` is the number of values that the loop variables in `known` take together."""
        steps: list[Step] = []
        for stmt in nodes.statements(body):
            if isinstance(stmt, tirx.Evaluate):
                steps.append(self.call(stmt, known))
            elif isinstance(stmt, tirx.Bind):
                known[stmt.var] = self.value(stmt.value, known)
                if not nodes.find(stmt.value, (nodes.Load, nodes.Call)):
                    self.meanings[stmt.var] = self.meaning(stmt.value)
            elif isinstance(stmt, tirx.For):
                steps.append(self.loop(stmt, known, size))
            elif isinstance(stmt, tirx.While):
                steps.append(Loop(self.body(stmt.body, known, size), None, ("while", self.meaning(stmt.condition))))
            elif isinstance(stmt, tirx.IfThenElse):
                steps += self.branch(stmt, known, size)
        return steps

    def loop(self, stmt: Stmt, known: dict[Var, Any], size: int) -> Loop:
        count = tuple(map(self.meaning, (stmt.min, stmt.extent, stmt.step)))
        self.meanings[stmt.loop_var], self.depth = ("trip", self.depth, count), self.depth + 1
        start, extent = nodes.as_int(stmt.min), nodes.as_int(stmt.extent)
        step = 1 if stmt.step is None else nodes.as_int(stmt.step)
        trips = None if start is None or extent is None or not step else range(start, start + extent, step)
        if trips:
            self.last_trips[stmt.loop_var] = trips[-1]
        if trips and size * len(trips) <= _MOST_VALUES and _counts_tiles(stmt):
            # Each variable has an axis of its own, in front of those of the loops outside.
            axes = max((value.ndim for value in known.values() if isinstance(value, np.ndarray)), default=0)
            known, size = {**known, stmt.loop_var: np.reshape(trips, (-1, *[1] * axes))}, size * len(trips)
        body = self.body(stmt.body, known, size) if trips is None or trips else []
        self.depth -= 1
        return Loop(body, None, count) if trips is None else Loop(body, len(trips), len(trips))

    def branch(self, stmt: Stmt, known: dict[Var, Any], size: int) -> list[Step]:
        # The condition may keep a loop variable from some of its values.
        inside = {variable: _without_arrays(value) for variable, value in known.items()}
        taken, other = (self.body(arm, inside, size) for arm in (stmt.then_case, stmt.else_case))
        if size > 1 and not other and all(isinstance(step, Call) and "tensor" in step.args for step in taken):
            return taken  # it skips the tiles of a block that lie outside their tensor, and some lie inside
        return [Branch(self.meaning(stmt.condition), (taken, other))]

    def call(self, stmt: Stmt, known: dict[Var, Any]) -> Call:
        row, given = table.device_call(stmt), stmt.value.args
        if row is None or not row.runs_in(self.kernel):
            refuse(f"the {self.kernel} kernel cannot call {nodes.op_name(stmt)}", stmt.span)
        if len(given) != len(row.params):
            refuse(f"{row.function} takes {len(row.params)} arguments", stmt.span)
        call = Call(row, {}, stmt.span)
        for name, expr in zip(row.params, given, strict=True):
            call.args[name] = value = None if name in _NEVER_CHECKED else self.value(expr, known)
            if name.startswith("cb"):
                if not isinstance(value, int) or value not in self.queues:
                    call.refuse(f"is given {expr}, which is no circular buffer of this launch")
                call.args[name] = self.queues[value]
            elif name == "is_on":
                call.on_last_trip = self.value(expr, self.last_trips)
        return call

    def value(self, expr: Expr, known: Mapping[Var, Any]) -> Any:
        kind = type(expr)
        if kind is tirx.IntImm:
            return int(expr.value)
        if isinstance(expr, ir.Var):
            return known.get(expr)
        if kind is tirx.Cast:
            return self.value(expr.value, known)
        if kind in _OPERATORS or kind in _DIVISIONS:
            a, b = self.value(expr.a, known), self.value(expr.b, known)
            if kind is tirx.Add and isinstance(a, Address):
                return a._replace(offset=_combined(kind, a.offset, b))
            return _combined(kind, a, b)
        if (row := table.device_call(expr)) in _POINTERS:
            queue = self.queues.get(self.value(expr.args[0], known))
            return queue and Address(queue, _POINTERS[row], 0)
        return None


class _Identity:
    """Compares a node by who it is. TVM's `==` would build an expression."""

    def __init__(self, node: Any) -> None:
        self.node = node

    def __hash__(self) -> int:
        return hash(self.node)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and bool(self.node.same_as(other.node))


def _counts_tiles(loop: Stmt) -> bool:
    """Whether a loop goes through the tiles or slots of a block, and not through whole blocks."""
    calls = [(row, stmt.value) for stmt in nodes.find(loop.body, tirx.Evaluate) if (row := table.device_call(stmt))]
    if not any(row in queues.QUEUE_CALLS for row, _ in calls):
        return True
    arguments = (pair for row, call in calls for pair in zip(row.params, call.args, strict=False))
    return nodes.mentions([value for name, value in arguments if name.startswith(("tile", "dst"))], [loop.loop_var])


def _combined(kind: type, a: Any, b: Any) -> Any:
    if not (isinstance(a, int | np.ndarray) and isinstance(b, int | np.ndarray)):
        return None
    if kind in _DIVISIONS and (extremes(a)[0] < 0 or extremes(b)[0] <= 0):
        return None
    result = (_OPERATORS.get(kind) or _DIVISIONS[kind])(a, b)
    return result if isinstance(result, np.ndarray) else int(result)


def _without_arrays(value: Any) -> Any:
    if isinstance(value, Address):
        return value._replace(offset=_without_arrays(value.offset))
    return None if isinstance(value, np.ndarray) else value
