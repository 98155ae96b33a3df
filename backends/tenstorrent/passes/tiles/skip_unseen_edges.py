"""Notes where what a load finds past a tensor's end reaches no result, so that the reader need not set it.

Setting a tile's elements takes far longer than reading it. Rows past the end of a gemm's left factor, say, make only
rows that the store drops. They may then hold anything, as padding does.

Needs tile IR whose ops are final but for their layouts, and sets the `unseen_axes` of loads and the `edges` of other
values.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

from tvm import tirx

from tilelang.ir import evaluate, indices, nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Region, Var
from tilelang.ir.scalar_ops import as_choice, scalar_op

from ...ir.types import Edge, LaunchType
from ...ir.values import with_types
from ..common.gathers import gathered
from ..common.kinds import launch_pass

_Edges: TypeAlias = list[Edge]


@launch_pass
def skip_unseen_edges(func: PrimFunc, _mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(func.body))
    if not any(isinstance(op, tile.Load | tile.Store) and op.ragged_axes for op in ops):
        return func
    analyzer = indices.analyzer_for(func)
    unseen = _Sight(func, analyzer).unseen(ops)

    def mark(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Load):
            axes = (
                axis
                for axis, end in ends_of(op, op.result, analyzer).items()
                if analyzer.can_prove(op.window.region[axis].min >= 0)
                and any(e.axis == end.axis and analyzer.can_prove(e.limit <= end.limit) for e in unseen[op.result])
            )
            op = replace(op, unseen_axes=tuple(axes))
        yield op

    computed = {op.result: None for op in ops if op.result is not None and not isinstance(op, tile.Load)}
    cut = [value for value in computed if unseen[value]]
    func = LaunchType.update(nodes.with_body(func, tile.rewrite_ops(func.body, mark)), edges=[unseen[v] for v in cut])
    return with_types(func, {value: {"edges": number} for number, value in enumerate(cut, 1)})


def ends_of(op: tile.Load | tile.Store, value: Buffer, analyzer: Analyzer) -> dict[int, Edge]:
    """For each ragged axis of the tensor, where it ends in the value."""
    window: Region = op.window
    theirs = [axis for axis, extent in enumerate(nodes.extents_of(window)) if int(extent) > 1]
    own = [axis for axis, extent in enumerate(nodes.static_shape(value)) if extent > 1]
    ends = {}
    for axis, place in zip(theirs, own, strict=True):
        limit = nodes.cast(window.source.shape[axis], "int32") - nodes.cast(window.region[axis].min, "int32")
        if axis in op.ragged_axes and not nodes.find(limit, nodes.Load):
            ends[axis] = Edge(place, analyzer.simplify(limit))
    return ends


class _Sight:
    """Works back from the stores, until every reader of a value agrees on what is unseen in it."""

    def __init__(self, func: PrimFunc, analyzer: Analyzer) -> None:
        self.analyzer = analyzer
        inside = nodes.find([launch.body for launch in launches(func)], (tirx.For, tirx.Bind))
        self.changing = {stmt.var if isinstance(stmt, tirx.Bind) else stmt.loop_var for stmt in inside}
        self.known: dict[Buffer, _Edges] = {}
        self.gathered = gathered(tile.ops_in(func.body), func)
        self.sent = set(self.gathered.values())

    def unseen(self, ops: Sequence[tile.TileOp]) -> dict[Buffer, _Edges]:
        # A state's reader may come before its writer. An op waits until some reader of its result has been met.
        while sum(self.narrow(op) for op in reversed(ops) if op.result is None or op.result in self.known):
            pass
        self.known = {op.result: [] for op in ops if op.result is not None} | self.known
        while sum(map(self.narrow, reversed(ops))):
            pass
        return self.known

    def narrow(self, op: tile.TileOp) -> bool:
        """Whether it has changed what is known."""
        is_changed = False
        for value, edges in list(self.operands(op)):
            if tile.is_state(value):  # a limit that moves would mean another place on the next trip
                edges = [edge for edge in edges if not nodes.mentions(edge.limit, self.changing)]
            before = self.known.get(value)
            kept = [a for a in before or [] if any(a.axis == b.axis and nodes.equal(a.limit, b.limit) for b in edges)]
            self.known[value] = edges if before is None else kept
            is_changed |= before is None or len(kept) < len(before)
        return is_changed

    def operands(self, op: tile.TileOp) -> Iterator[tuple[Buffer, _Edges]]:
        """What `op` leaves unseen in each."""
        edges = [] if op.result is None else self.known[op.result]
        if op.result in self.gathered:
            yield self.gathered[op.result], [edge for edge in edges if edge.axis == 1]
        elif isinstance(op, tile.Store):
            if op.source not in self.sent:
                yield op.source, list(ends_of(op, op.source, self.analyzer).values())
        elif isinstance(op, tile.Map):
            yield from self.reads(op.expr, op.axes, edges)
        elif isinstance(op, tile.Carry):
            yield op.source, edges
        elif isinstance(op, tile.Reduce):
            yield op.source, [edge for edge in edges if edge.axis != op.dim]
        elif isinstance(op, tile.Gemm):
            for factor, kept, is_turned in ((op.a, -2, op.transpose_a), (op.b, -1, op.transpose_b)):
                axis = len(factor.shape) + (-3 - kept if is_turned else kept)
                yield factor, [Edge(axis, edge.limit) for edge in edges if edge.axis == len(op.result.shape) + kept]
            if op.addend is not None:
                yield op.addend, edges if len(op.addend.shape) == len(op.result.shape) else []
        else:
            yield from ((operand, []) for operand in op.operands)

    def reads(self, expr: Expr, axes: Sequence[Var], edges: _Edges) -> Iterator[tuple[Buffer, _Edges]]:
        if isinstance(expr, nodes.Load):
            places = list(enumerate(expr.indices))
            yield expr.source, [Edge(n, e.limit) for e in edges for n, index in places if index.same_as(axes[e.axis])]
            yield from ((load.source, []) for load in nodes.find(expr.indices, nodes.Load))
        elif choice := as_choice(expr):
            for part, masked in zip(choice, ([], list(self.masked(choice[0], axes)), []), strict=True):
                yield from self.reads(part, axes, edges + masked)
        else:
            mixes_lanes = isinstance(expr, nodes.Call) and scalar_op(expr) is None  # as a step of a scan does
            for operand in evaluate.operands(expr):
                yield from self.reads(operand, axes, [] if mixes_lanes else edges)

    def masked(self, condition: Expr, axes: Sequence[Var]) -> Iterator[Edge]:
        """The edges past which a condition is false."""
        for test in indices.conjuncts(condition):
            if isinstance(test, tirx.LT) and nodes.dtype_of(test.a) == "int32" and not nodes.find(test, nodes.Load):
                step = indices.stepped_by(test.a - test.b, axes)
                if step is not None and step[0] is not None:
                    axis = next(n for n, each in enumerate(axes) if each.same_as(step[0]))
                    yield Edge(axis, self.analyzer.simplify(0 - step[1]))
