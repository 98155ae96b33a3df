"""A kernel as the verifiers see it: calls, loops and branches, with the arguments that are known before it runs."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from tvm import ir, tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, PrimFunc, Span, Stmt, Var

from ...passes.programs.assign_buffers import CIRCULAR_BUFFERS
from ...passes.programs.split_kernels import IN_EVERY_KERNEL, KERNEL
from ..calls import dataflow, table
from ..calls.row import DeviceCall

PRODUCER, CONSUMER = "producer", "consumer"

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


@dataclass(frozen=True, eq=False)
class Queue:
    """One index of a circular buffer. Two indices of one buffer have the same `buffer`."""

    label: str
    buffer: int
    pages: int
    page_bytes: int
    storage: str
    unpacks_to_dst: bool

    def __str__(self) -> str:
        return self.label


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
    """One that `is_shared` was the author's or deals out blocks. The others run over the tiles of one block."""

    body: list["Step"]
    trips: int | None
    is_shared: bool


@dataclass(eq=False)
class Branch:
    condition: Expr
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


def queues_of(func: PrimFunc) -> dict[int, Queue]:
    return {
        view["index"]: Queue(
            f"{buffer['name']} (circular buffer {view['index']})",
            number,
            buffer["pages"],
            buffer["page_bytes"],
            buffer["storage"],
            bool(view["unpack_to_dst"]),
        )
        for number, buffer in enumerate(nodes.plain(func.attrs[CIRCULAR_BUFFERS]))
        for view in buffer["indices"]
    }


def read_kernel(func: PrimFunc, queues: Mapping[int, Queue]) -> list[Step]:
    """Refuses a call that this kernel cannot make, or that does not match its row."""
    return _Reader(str(func.attrs[KERNEL]), queues).body(func.body, {}, 1)


class _Reader:
    def __init__(self, kernel: str, queues: Mapping[int, Queue]) -> None:
        self.kernel, self.queues = kernel, queues
        self.last_trips: dict[Var, int] = {}

    def body(self, body: Stmt | None, known: dict[Var, Any], size: int) -> list[Step]:
        """`size` is the number of values that the loop variables in `known` take together."""
        steps: list[Step] = []
        for stmt in nodes.statements(body):
            if isinstance(stmt, tirx.Evaluate):
                steps.append(self.call(stmt, known))
            elif isinstance(stmt, tirx.Bind):
                known[stmt.var] = self.value(stmt.value, known)
            elif isinstance(stmt, tirx.For):
                steps.append(self.loop(stmt, known, size))
            elif isinstance(stmt, tirx.While):
                steps.append(Loop(self.body(stmt.body, known, size), None, True))
            elif isinstance(stmt, tirx.IfThenElse):
                steps += self.branch(stmt, known, size)
        return steps

    def loop(self, stmt: Stmt, known: dict[Var, Any], size: int) -> Loop:
        start, extent = nodes.as_int(stmt.min), nodes.as_int(stmt.extent)
        step, is_shared = 1 if stmt.step is None else nodes.as_int(stmt.step), IN_EVERY_KERNEL in stmt.annotations
        if start is None or extent is None or not step:
            return Loop(self.body(stmt.body, known, size), None, is_shared)
        trips = range(start, start + extent, step)
        if trips:
            self.last_trips[stmt.loop_var] = trips[-1]
        if not is_shared and 0 < size * len(trips) <= _MOST_VALUES:
            # Each variable has an axis of its own, in front of those of the loops outside.
            axes = max((value.ndim for value in known.values() if isinstance(value, np.ndarray)), default=0)
            known, size = {**known, stmt.loop_var: np.reshape(trips, (-1, *[1] * axes))}, size * len(trips)
        return Loop(self.body(stmt.body, known, size) if trips else [], len(trips), is_shared)

    def branch(self, stmt: Stmt, known: dict[Var, Any], size: int) -> list[Step]:
        # The condition may keep a loop variable from some of its values.
        inside = {variable: _without_arrays(value) for variable, value in known.items()}
        taken, other = (self.body(arm, inside, size) for arm in (stmt.then_case, stmt.else_case))
        if size > 1 and not other and all(isinstance(step, Call) and "tensor" in step.args for step in taken):
            return taken  # it skips the tiles of a block that lie outside their tensor, and some lie inside
        return [Branch(stmt.condition, (taken, other))]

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
