"""Swaps the two innermost loops of a nest where it is the outer one that runs along rows.

Needs loops over elements, with their indices written out.
"""

from tvm import tirx

from ....ir import nodes
from ....ir.nodes import Module, PrimFunc, Stmt, Var
from ..analysis.dependence import Footprint, can_run_in_lanes, can_swap
from ..analysis.ranges import Atom, Ranges

_SHORTEST_ROW = 8


@nodes.function_pass
def order_loops(func: PrimFunc, _mod: Module) -> PrimFunc:
    ranges = Ranges(func)

    def order(outer: Stmt) -> Stmt:
        inner = outer.body
        if not (isinstance(inner, tirx.For) and outer.kind == inner.kind == tirx.ForKind.SERIAL):
            return outer
        if ranges.of(outer.extent)[1] < _SHORTEST_ROW or nodes.find(inner.body, tirx.For):
            return outer
        body = Footprint(inner.body)
        if _strided(outer.loop_var, body, ranges) >= _strided(inner.loop_var, body, ranges):
            return outer
        # Round a loop that must keep its order, the outer one is vectorised where it stands.
        if not (can_run_in_lanes(inner, ranges) and can_swap(outer, inner, body, ranges)):
            return outer
        return nodes.with_bodies(inner, [nodes.with_bodies(outer, [inner.body])])

    return nodes.with_body(func, nodes.rewrite(func.body, tirx.For, order))


def _strided(var: Var, body: Footprint, ranges: Ranges) -> int:
    """How many accesses jump as `var` grows, rather than stay or go to the next element. A store counts twice."""
    return sum(
        1 if touch.store is None else 2
        for touches in body.accesses.values()
        for touch in touches
        if touch.indices and nodes.mentions(touch.indices, [var])
        if nodes.mentions(touch.indices[:-1], [var]) or ranges.linear(touch.indices[-1]).terms.get(Atom(var), 1) != 1
    )
