"""Refuses int32 arithmetic that counts elements, blocks or trips, and passes 2**31.

Needs kernel IR. It would wrap, and the kernel would skip its work or go to the wrong place. A hash may wrap, so only
these steps are taken for counts:

- those of a shape, a grid or a trip count;
- a product of dynamic sizes;
- where a tensor or a nest of loops nears 2**31 itself, a step on indices whose result is of that order;
- an index that data computes, into an axis that int32 cannot span.
"""

import math
from collections.abc import Iterator, Mapping

import tvm
from tvm import tirx

from ..errors import CompileError
from ..ir import evaluate, nodes, threads
from ..ir.launch import Launch
from ..ir.nodes import Expr, PrimFunc, Span, Stmt, Var
from ..ir.numbers import integer_range
from ..ir.signature import size_vars, tensor_params
from .check_overflow import STEPS, overflows

Intervals = Mapping[Var, tuple[int, int]]  # the least and the greatest value of some scalars and sizes

_GREATEST = int(integer_range("int32")[1])
_WIDEST_STRIDE = 64  # a count may be in bits, or of every so many elements. A hash multiplies by more
_PLAIN = (*STEPS, tirx.FloorDiv, tirx.Div, tirx.Min, tirx.Max, tirx.Cast)
_HINT = 'count in int64, as in `T.int64(b) * 1024 + i` or `T.dynamic("n", "int64")`; to wrap on purpose, use uint32'


def check_counts(func: PrimFunc, known: Intervals) -> None:
    """Steps that depend on a scalar or a size which is not `known` pass."""
    _Counts(func, known).body(func.body, 1)


class _Counts:
    def __init__(self, func: PrimFunc, known: Intervals) -> None:
        self.analyzer = nodes.Analyzer()
        self.bounded: set[Var] = set()  # the names whose range follows from the call alone
        self.values: dict[Var, Expr] = {}
        self.sizes = {size for tensor in tensor_params(func) for size in size_vars(tensor)}
        self.thread_count = 1
        for variable, (least, greatest) in known.items():
            if max(greatest, -least) < 2**62:  # what TVM's bounds can hold
                self.bound(variable, least, greatest)
        for tensor in tensor_params(func):
            self.extents(list(tensor.shape), func.span)
        self.elements = max((math.prod(map(self.most, tensor.shape)) for tensor in tensor_params(func)), default=0)

    def bound(self, variable: Var, least: int, greatest: int) -> None:
        self.bounded.add(variable)
        self.analyzer.update(variable, tvm.sym.ConstIntBound(least, greatest), True)

    def is_bounded(self, value: Expr) -> bool:
        if not self.bounded.issuperset(nodes.find(value, Var)) or nodes.find(value, nodes.Call):
            return False
        divisors = (self.analyzer.const_int_bound(step.b) for step in nodes.find(value, tuple(evaluate.DIVISIONS)))
        return all(divisor.min_value > 0 or divisor.max_value < 0 for divisor in divisors)

    def most(self, extent: Expr) -> int:
        return max(int(self.analyzer.const_int_bound(extent).max_value), 1) if self.is_bounded(extent) else 1

    def body(self, body: Stmt, trips: int) -> None:
        """`trips` says how often the loops round it run it."""
        for stmt in nodes.statements(body):
            header, inner_trips = nodes.header(stmt), trips
            if launch := Launch.match(stmt):
                self.thread_count = math.prod(launch.threads)
            if isinstance(stmt, tirx.For):
                self.extents([stmt.extent], stmt.span)
                inner_trips *= self.most(stmt.extent)
                if self.is_bounded(stmt.extent):
                    self.bound(stmt.loop_var, 0, self.most(stmt.extent) - 1)
            self.steps(header, max(self.elements, trips))
            if self.elements > _GREATEST:
                self.long_axes(header)
            if isinstance(stmt, tirx.Bind):
                self.define(stmt)
                trips *= self.thread_count if nodes.op_name(stmt.value) == threads.THREAD_INDEX else 1
            for inner in nodes.bodies(stmt):
                self.body(inner, inner_trips)

    def define(self, bind: Stmt) -> None:
        self.values[bind.var] = bind.value
        if nodes.op_name(bind.value) == threads.THREAD_INDEX:
            self.bound(bind.var, 0, self.thread_count - 1)
        elif "int" in nodes.dtype_of(bind.var) and self.is_bounded(bind.value):
            bounds, (least, greatest) = (
                self.analyzer.const_int_bound(bind.value),
                integer_range(nodes.dtype_of(bind.var)),
            )
            if least <= bounds.min_value and bounds.max_value <= greatest:
                self.bound(bind.var, bounds.min_value, bounds.max_value)
            if self.is_of_sizes(bind.value):
                self.sizes.add(bind.var)

    def is_of_sizes(self, value: Expr) -> bool:
        return bool(names := nodes.find(value, Var)) and self.sizes.issuperset(names)

    def reach(self, step: Expr) -> int:
        """How far from zero an int32 step gets if it overflows, or else 0."""
        if nodes.dtype_of(step) != "int32" or not self.is_bounded(step) or not overflows(self.analyzer, step):
            return 0
        bounds = self.analyzer.const_int_bound(step)
        return int(max(bounds.max_value, -bounds.min_value))

    def refusal(self, step: Expr, span: Span | None) -> CompileError:
        return CompileError(f"`{step}` reaches {self.reach(step):,}, and so overflows int32", span, _HINT)

    def plain_steps(self, value: Expr, seen: set[Expr]) -> Iterator[Expr]:
        """Those whose wrapping no remainder or mask has asked for, innermost first."""
        if value in seen:
            return
        seen.add(value)
        if value in self.values:
            yield from self.plain_steps(self.values[value], seen)
        for operand in evaluate.operands(value) if isinstance(value, _PLAIN) else ():
            yield from self.plain_steps(operand, seen)
        if isinstance(value, STEPS):
            yield value

    def extents(self, extents: list[Expr], span: Span | None) -> None:
        for extent in extents:
            for step in filter(self.reach, self.plain_steps(extent, set())):
                raise self.refusal(step, span)

    def steps(self, stmt: Stmt, scale: int) -> None:
        is_large = scale > _GREATEST // 2
        for step in nodes.find(stmt, STEPS) if is_large or self.sizes & self.bounded else ():
            is_product = isinstance(step, tirx.Mul) and self.is_of_sizes(step.a) and self.is_of_sizes(step.b)
            if (is_large or is_product) and 0 < self.reach(step) <= (
                math.inf if is_product else _WIDEST_STRIDE * scale
            ):
                raise self.refusal(step, stmt.span)

    def long_axes(self, stmt: Stmt) -> None:
        for access in nodes.find(stmt, (nodes.Load, nodes.Region, tirx.BufferStore)):
            tensor = nodes.buffer_of(access)
            position = nodes.starts_of(access) if isinstance(access, nodes.Region) else access.indices
            for index, size in zip(position, tensor.shape, strict=True):
                for step in self.plain_steps(index, set()) if self.most(size) > _GREATEST + 1 else ():
                    if nodes.dtype_of(step) == "int32" and not self.is_bounded(step):
                        message = f"`{step}` is int32, which cannot reach all of an axis of {tensor.name}"
                        raise CompileError(message, stmt.span, _HINT)
