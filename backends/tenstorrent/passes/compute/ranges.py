"""Finds the interval of each value of a launch, and of each call of its maps. Needs vectorised maps."""

import math
from collections.abc import Mapping
from dataclasses import replace

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, PrimFunc

from ..common.gathers import gathered
from ..vectors import intervals
from ..vectors.graph import Node, graph_of
from ..vectors.intervals import ANYTHING, Interval

# A float32 sum stops growing once it is this many times its terms, however many trips add to it.
_ABSORBS = 2.0**26
_LANE_NUMBERS = Interval(0, 32)


class Ranges:
    """With little known of what the launch loads. A subclass may know more, and say so in the last four methods."""

    def __init__(
        self, func: PrimFunc, like: "Ranges | None" = None, loaded: Mapping[Buffer, Interval] | None = None
    ) -> None:
        """`like` is another analysis of `func`. The two then have the same nodes, and know the same `loaded` values."""
        self.loaded: Mapping[Buffer, Interval] = like.loaded if like else loaded or {}
        self.ops: list[tile.TileOp] = like.ops if like else list(tile.ops_in(func.body))
        self.graphs: list[Node | None] = like.graphs if like else [graph_of(op) for op in self.ops]
        self.gathered: dict[Buffer, Buffer] = like.gathered if like else gathered(self.ops, func)
        self.of_values: dict[Buffer, Interval] = {}
        self.of_nodes: dict[Node, Interval] = {}
        self._growths: dict[Buffer, int] = {}
        self._are_read: set[Buffer] = set()  # the states that this sweep has used
        while self._sweep():
            pass

    def _sweep(self) -> bool:
        """Whether a state has grown after it was read."""
        is_stale = False
        self._are_read.clear()
        for op, root in zip(self.ops, self.graphs, strict=True):
            if op.result is None:
                continue
            found = self.result_of(op, root)
            if nodes.dtype_of(op.result) == "bfloat16":  # the packer rounds it
                found = intervals.rounded("bfloat16", found)
            found = self.written(op, found)
            if tile.is_state(op.result) and (old := self.of_values.get(op.result)):
                found = (
                    self._widened(op.result, old, found)
                    if op.result in self._are_read
                    else intervals.either(old, found)
                )
                is_stale |= found != old and op.result in self._are_read
            self.of_values[op.result] = found
        return is_stale

    def _widened(self, state: Buffer, old: Interval, new: Interval) -> Interval:
        """An end that moves goes at once to where a sum would stop, and after two such moves as far as float32 goes."""
        both, growths = intervals.either(old, new), self._growths.get(state, 0)

        def end(before: float, now: float) -> float:
            if now == before or now <= before + abs(before) * 2 / _ABSORBS:
                return before
            self._growths[state] = growths + 1
            if now <= 0:
                return 0.0
            return max(now, min(now * _ABSORBS if growths < 2 else math.inf, intervals.LARGEST))

        return intervals.either(replace(both, low=-end(-old.low, -both.low), high=end(old.high, both.high)))

    def of_value(self, value: Buffer) -> Interval:
        if not tile.is_tile(value):
            return _LANE_NUMBERS
        self._are_read.add(value)
        return self.of_values.setdefault(value, ANYTHING)

    def result_of(self, op: tile.TileOp, root: Node | None) -> Interval:
        dtype = nodes.dtype_of(op.result)
        if root is not None:
            for node in root.walk():
                self.of_nodes[node] = self._of_node(op, node)
        if op.result in self.loaded:
            return self.loaded[op.result]
        if op.result in self.gathered:
            return self.of_value(self.gathered[op.result])
        if not nodes.is_float(dtype) or not isinstance(op, tile.Map | tile.Gemm | tile.Reduce):
            return Interval.of_dtype(dtype)
        if isinstance(op, tile.Gemm):
            products = self.products(op)
            return products if op.addend is None else intervals.plus(products, self.of_value(op.addend))
        if isinstance(op, tile.Map):
            return self.of_nodes[root] if root else ANYTHING
        return intervals.reduced(op.kind, nodes.static_shape(op.source)[op.dim], self.of_value(op.source))

    def products(self, op: tile.Gemm) -> Interval:
        return intervals.summed(intervals.times(*self.factors(op)), op.depth)

    def operands_of(self, node: Node) -> list[Interval]:
        """Those of its slots, and then of its scalars."""
        return [*(self.of_nodes[operand] for operand in node.operands), *map(self._of_scalar, node.arguments)]

    def _of_node(self, op: tile.TileOp, node: Node) -> Interval:
        if node.is_read:
            return self.read(op, node)
        return intervals.of_call(node.row, node.dtype, self.operands_of(node)) if not node.tiles else ANYTHING

    def _of_scalar(self, scalar: Expr) -> Interval:
        while isinstance(scalar, tirx.Cast) and nodes.is_float(nodes.dtype_of(scalar.value)):
            scalar = scalar.value
        if isinstance(scalar, tirx.FloatImm | tirx.IntImm):
            return Interval.of_number(scalar.value)
        if isinstance(scalar, nodes.Var) and nodes.is_float(nodes.dtype_of(scalar)):
            return self.argument(scalar)
        is_index = not nodes.is_float(nodes.dtype_of(scalar.value if isinstance(scalar, tirx.Cast) else scalar))
        return Interval.of_dtype("int64") if is_index else ANYTHING

    def argument(self, _scalar: nodes.Var) -> Interval:
        return ANYTHING

    def read(self, _op: tile.TileOp, node: Node) -> Interval:
        return self.of_value(node.sources[0])

    def factors(self, op: tile.Gemm) -> tuple[Interval, Interval]:
        return self.of_value(op.a), self.of_value(op.b)

    def written(self, _op: tile.TileOp, found: Interval) -> Interval:
        return found
