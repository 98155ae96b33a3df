"""Computes once a row, or once a column, what a map would compute for each of its elements.

Such a part of a map becomes a map of its own, one element wide, whose result is then spread. A division by an invariant
or a constant becomes a product first. Needs maps that are marked with their tolerance.
"""

import math
from collections.abc import Iterator

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Module, PrimFunc

from ...ir.calls import chain, fpu, sfpu, wrapped_folds
from ...ir.calls.chain_code import LANES
from ...ir.calls.lane_moves import only_moves
from ...ir.calls.row import DeviceCall
from ...ir.values import Tolerance, retyped, type_of
from ..common.estimates import Estimator
from ..common.kinds import launch_pass
from ..common.room import Room
from ..vectors.arithmetic import number
from ..vectors.exponentials import with_common_factor
from ..vectors.graph import SPREADS, Node, graph_of, set_apart, with_graph

_ROW, _COLUMN = _BOTH = (0, 1)
_VARIES: dict[DeviceCall | None, set[int]] = {
    fpu.SPREAD_COLUMN: {_ROW},
    fpu.SPREAD_ROW: {_COLUMN},
    fpu.SPREAD_SCALAR: set(),
}
_MIXES_LANES = {*sfpu.FOLD_ROWS.values(), *sfpu.SCAN_ROWS.values(), *wrapped_folds.FOLD_WRAPPED.values()}


@launch_pass
def hoist_invariants(func: PrimFunc, mod: Module) -> PrimFunc:
    room, latency = Room(func, mod), Estimator(mod).op_latency()

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Map) and (root := graph_of(op)):
            yield from _Hoister(op, room, latency).maps(root)
        else:
            yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _is_in_step(read: nodes.Expr, op: tile.Map) -> bool:
    """Whether it reads a value at the map's own index, along each axis that the value has."""
    if not isinstance(read, nodes.Load) or len(read.indices) != len(op.axes):
        return False
    return all(
        index.same_as(axis) or nodes.as_int(index) == 0 for index, axis in zip(read.indices, op.axes, strict=True)
    )


class _Hoister:
    def __init__(self, op: tile.Map, room: Room, op_latency: float) -> None:
        self.op_latency = op_latency
        self.op, self.room, self.shape = op, room, nodes.static_shape(op.result)
        self.long_axes = {axis for axis in _BOTH if self.shape[axis - 2] > 1}
        self.known: dict[Node, set[int]] = {}

    def varies(self, node: Node) -> set[int]:
        """The axes along which a node's elements differ."""
        if node not in self.known:
            mixes = node.row in _MIXES_LANES or only_moves(node.row)
            axes = set(_VARIES.get(node.row, _BOTH)) if node.is_read or mixes else set()
            axes.update(axis for axis in _BOTH if nodes.mentions(list(node.arguments), [self.op.axes[axis - 2]]))
            self.known[node] = axes.union(*map(self.varies, node.operands)) & self.long_axes
        return self.known[node]

    def is_invariant(self, node: Node) -> bool:
        is_narrower = self.varies(node) != self.long_axes and node.dtype == "float32"
        return is_narrower and any(part.row in SPREADS for part in node.walk())

    def without_division(self, node: Node, _original: Node) -> Node:
        if node.tolerance == Tolerance.NONE or node.row not in (sfpu.ON_TILES["div"], sfpu.RECIPROCAL):
            return node
        *dividend, divisor = node.operands
        if divisor.row is sfpu.FILL and isinstance(constant := divisor.arguments[0], tirx.FloatImm) and dividend:
            is_safe = 2**-100 < abs(constant.value) < 2**100
            return node.call(sfpu.ON_SCALAR["mul"], dividend, [number(1 / constant.value)]) if is_safe else node
        if divisor.row is sfpu.FUNCTIONS["sqrt"]:
            inverse = node.call(sfpu.FUNCTIONS["rsqrt"], divisor.operands)
        elif self.is_invariant(divisor) or len(self.long_axes) < 2:
            inverse = node.call(sfpu.RECIPROCAL, [divisor])
        else:
            return node
        return node.call(sfpu.ON_TILES["mul"], [*dividend, inverse]) if dividend else inverse

    def maps(self, root: Node) -> list[tile.Map]:
        root = root.rewritten(self.without_division).rewritten(with_common_factor)
        users, setup = root.users(), []

        def hoist(node: Node, original: Node) -> Node:
            if not original.operands or not self.is_invariant(original):
                return node
            if users[original] and all(map(self.is_invariant, users[original])):
                return node
            kept = [extent if axis in self.varies(original) else 1 for axis, extent in enumerate(self.shape[-2:])]
            result = tile.new_value(f"{self.op.result.name}_invariant", (*self.shape[:-2], *kept), "float32")
            result = retyped(result, edges=self.edges(original))
            if not (self.pays(original) and self.room.take(result)):
                return node
            read = next(read for read, axes in _VARIES.items() if read and axes == self.varies(original))
            narrow = original.rewritten(
                lambda part, _: part.call(fpu.COPY, (), part.tiles) if part.row is read else part
            )
            made, spread = set_apart(self.op, narrow, result, read)
            setup.append(made)
            return spread

        rest = with_graph(self.op, root.rewritten(hoist))
        # An invariant that only a larger one reads is computed within that one.
        return [*(made for made in setup if made.result in set(rest.operands)), rest]

    def edges(self, invariant: Node) -> int:
        """What is unseen in a value that it always depends on is unseen in it too."""
        parts = invariant.walk()
        has_choice = any(node.row in (sfpu.WHERE, sfpu.SELECT) for node in parts)
        whole = (n.sources[0] for n in parts if n.is_read and _is_in_step(n.tiles[0], self.op))
        values = [*([] if has_choice else whole), self.op.result]
        return next(filter(None, (type_of(value).edges for value in values)), 0)

    def pays(self, invariant: Node) -> bool:
        steps = [chain.STEPS.get(node.row) for node in invariant.walk() if node.row and node.operands]
        if not all(step and step.suits_whole_tiles for step in steps):
            return True  # a function, which costs more for one tile than an op's overhead does
        tiles = math.prod(self.room.tensix.tile_counts(self.op.result))
        return tiles * LANES["All"][1] * sum(step.instructions for step in steps if step) > self.op_latency
