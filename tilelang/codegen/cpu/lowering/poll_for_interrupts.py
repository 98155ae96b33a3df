"""Makes each loop that may run for long poll the flag by which a call is interrupted.

Needs the loops in their final form, and launches that are still whole.
"""

import math

from tvm import tirx

from ....ir import nodes
from ....ir.launch import Launch
from ....ir.nodes import Expr, Module, PrimFunc, Stmt, Var
from ..analysis.dependence import has_own_jump
from ..analysis.ranges import Ranges
from ..calls import INTERRUPTED

# Function attribute. The time of a call is always "brief", or follows from its "integers", or from its "data" too.
DURATION = "tl.cpu.duration"

_MOST_UNPOLLED = 1 << 20  # statements that run between two polls
_SHORT_TRIP = 64  # statements


@nodes.function_pass
def poll_for_interrupts(func: PrimFunc, _mod: Module) -> PrimFunc:
    poller = _Poller(func)
    body, _ = poller.visit(func.body)
    duration = "data" if poller.is_steered_by_data else "integers" if poller.has_polls else "brief"
    return nodes.with_body(func, body).with_attr(DURATION, duration)


class _Poller:
    def __init__(self, func: PrimFunc) -> None:
        self.has_polls = self.is_steered_by_data = False
        self._ranges = Ranges(func)
        self._from_data: set[Var] = set()

    def visit(self, stmt: Stmt) -> tuple[Stmt, float]:
        """The statement with its polls, and the most statements that it can run."""
        if isinstance(stmt, tirx.SeqStmt):
            parts = [self.visit(part) for part in stmt.seq]
            return nodes.seq(part for part, _ in parts), sum(work for _, work in parts)
        if isinstance(stmt, tirx.For | tirx.While):
            return self._loop(stmt)
        if isinstance(stmt, tirx.Bind) and self._is_data(stmt.value):
            self._from_data.add(stmt.var)
        parts = [self.visit(body) for body in nodes.bodies(stmt)]
        work = 1 + sum(work for _, work in parts)
        if work > _MOST_UNPOLLED and isinstance(stmt, tirx.IfThenElse):
            self.is_steered_by_data |= self._is_data(stmt.condition)
        return nodes.with_bodies(stmt, [part for part, _ in parts]), work

    def _loop(self, loop: Stmt) -> tuple[Stmt, float]:
        launch = Launch.match(loop)
        body, trip = self.visit(launch.body if launch else loop.body)
        extents = list(launch.grid) if launch else [loop.extent] if isinstance(loop, tirx.For) else []
        trips = math.prod(float(max(self._ranges.of(each)[1], 1)) for each in extents) if extents else math.inf
        if trip * trips <= _MOST_UNPOLLED:
            return loop, trip * trips
        has_fixed_trips = bool(extents) and not has_own_jump(body)
        self.has_polls = True
        self.is_steered_by_data |= not has_fixed_trips or any(map(self._is_data, extents))
        if has_fixed_trips and not launch and trip <= _SHORT_TRIP:
            return _in_strips(loop), trip * trips
        return _with_innermost(loop, len(extents) or 1, nodes.seq([_poll(), body])), trip * trips

    def _is_data(self, expr: Expr) -> bool:
        names = nodes.find(expr, Var)
        return bool(nodes.find(expr, nodes.Load)) or any(
            name in self._from_data or nodes.is_float(nodes.dtype_of(name)) for name in names
        )


def _with_innermost(loop: Stmt, depth: int, body: Stmt) -> Stmt:
    return nodes.with_bodies(loop, [_with_innermost(loop.body, depth - 1, body)]) if depth else body


def _poll() -> Stmt:
    goes_on = tirx.EQ(nodes.call(INTERRUPTED, [], "int32"), nodes.const(0, "int32"))
    return nodes.assertion(goes_on, "the call was interrupted")


def _in_strips(loop: Stmt) -> Stmt:
    """A poll on each short trip would cost as much as the trip, and keep LLVM from vectorising."""
    dtype = nodes.dtype_of(loop.loop_var)
    count, strip, step = (nodes.var(name, dtype) for name in ("count", "strip", "step"))
    length, zero, one = (nodes.const(number, dtype) for number in (_MOST_UNPOLLED // _SHORT_TRIP, 0, 1))
    trip = nodes.seq([tirx.Bind(loop.loop_var, strip * length + step), loop.body])
    trips = nodes.loop(step, tirx.Min(count - strip * length, length), trip, span=loop.span)
    strips = nodes.loop(strip, tirx.FloorDiv(tirx.Max(count, one) - one, length) + one, nodes.seq([_poll(), trips]))
    return nodes.seq([tirx.Bind(count, tirx.Max(nodes.cast(loop.extent, dtype), zero)), strips])
