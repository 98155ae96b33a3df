"""Finds the weights of a softmax that can be packed as float16, for a gemm whose other factor is stored so.

The packer and the FPU have no subnormals. So the shift is lowered until the greatest weight is 2**10, and the least
that survives is as far below it as float16's least is below one. A sum of such weights no longer shows that one has
overflowed. Its guard looks at the shift instead, as only the cut of a huge one can make them grow.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer

from ...ir.calls import fpu, sfpu
from ...ir.values import Tolerance, type_of
from ..vectors.arithmetic import number
from ..vectors.exponentials import EXPONENTIALS
from ..vectors.graph import Node, with_graph

HUGE = 2.0**100  # a maximum that starts below minus this is far from any score
_HEADROOM = 10  # bits
# In bits too. Two cuts to tf32 take less than 6 from this, which is what float16 has left above the headroom.
_GREATEST_SHIFT = 3000
_LOUD = 2.0**60
Graphs = Mapping[tile.TileOp, Node | None]


@dataclass(frozen=True)
class Weights:
    """`value` is two to the power of `slope` times each score's distance from `shift`. `guard` tests their sums."""

    value: Buffer
    shift: Buffer
    slope: float
    guard: tile.Map

    @property
    def lowering(self) -> float:
        return _HEADROOM / self.slope

    def guard_of_shift(self, root: Node) -> tile.Map:
        """A huge start that is finite stands for no score at all, so it is silent."""

        def on(operator: str, operand: Node, scalar: float) -> Node:
            return operand.call(sfpu.ON_SCALAR[operator], [operand], [number(scalar)])

        def excess(node: Node, _original: Node) -> Node:
            if node.row is not fpu.MULTIPLY_IN_ONE_PASS:
                return node
            shift = node.call(fpu.COPY, (), [nodes.load(self.shift, node.tiles[0].indices)])
            size = node.call(sfpu.FUNCTIONS["abs"], [shift])
            over = on("sub", size, _GREATEST_SHIFT / self.slope)
            if not type_of(self.shift).may_be_infinite:
                over = node.call(sfpu.ON_TILES["min"], [over, on("rsub", size, HUGE)])
            return on("mul", on("max", over, 0), _LOUD)

        return with_graph(self.guard, root.rewritten(excess))


def half_weights(
    powers: Collection[Buffer], maxima: Collection[tile.Reduce], shifts: Collection[Buffer], graphs: Graphs
) -> list[Weights]:
    """Those of all the `powers`, or none. `shifts` are picked from `maxima`, and must all be lowered alike."""
    roots = [root for op, root in graphs.items() if root and op.result in shifts]
    constants = [x for root in roots for node in root.walk() if not node.is_read for x in node.arguments]
    if not all(map(_is_maximum, roots)) or not all(constant.value < -HUGE for constant in constants):
        return []
    makers = {op.result: op for op in graphs if op.result is not None and not tile.is_state(op.result)}
    found = [_weights(makers[value], maxima, shifts, graphs) for value in powers if value in makers]
    weights = [each for each in found if each]
    return weights if len(weights) == len(powers) and len({each.slope for each in weights}) == 1 else []


def _is_maximum(root: Node) -> bool:
    rows = (fpu.COPY, sfpu.FILL, sfpu.ON_TILES["max"], sfpu.ON_SCALAR["max"])
    return all(node.row in rows for node in root.walk())


def _weights(
    op: tile.TileOp, maxima: Collection[tile.Reduce], shifts: Collection[Buffer], graphs: Graphs
) -> Weights | None:
    root = graphs[op]
    if not isinstance(op, tile.Map) or root is None or root.row not in EXPONENTIALS:
        return None
    slope, (power,) = EXPONENTIALS[root.row], root.operands
    if power.row is sfpu.ON_SCALAR["mul"] and isinstance(power.arguments[0], tirx.FloatImm):
        slope, (power,) = slope * power.arguments[0].value, power.operands
    if power.row is not sfpu.ON_TILES["sub"] or not 2**-20 < slope < math.inf or root.tolerance < Tolerance.FLOAT16:
        return None
    scores, spread = power.operands
    if scores.row is not fpu.COPY or not op.copies(scores.tiles[0]) or not spread.is_read:
        return None
    shift = spread.sources[0]
    terms = {shift, *(operand for other in graphs if shift.same_as(other.result) for operand in other.operands)}
    bounds = any(each.result in terms and each.source.same_as(scores.sources[0]) for each in maxima)
    if not bounds or shift not in shifts or tile.is_state(shift):
        return None
    guard = _guard_of(op.result, graphs)
    return None if guard is None else Weights(op.result, shift, slope, guard)


def _guard_of(weights: Buffer, graphs: Graphs) -> tile.Map | None:
    """The guard of their sum, if they are otherwise only multiplied by float16 numbers that were loaded."""
    loaded = {op.result for op in graphs if isinstance(op, tile.Load) and nodes.dtype_of(op.result) == "float16"}
    readers = [op for op in graphs if weights in set(op.operands)]
    gemms = [op for op in readers if isinstance(op, tile.Gemm) and not loaded.isdisjoint([op.a, op.b])]
    sums = [op.result for op in readers if isinstance(op, tile.Reduce) and op.kind == "sum"]
    if not gemms or len(sums) != 1 or len(readers) != len(gemms) + 1 or any(weights.same_as(x.addend) for x in gemms):
        return None
    guards = [op for op in graphs if sums[0] in set(op.operands) and type_of(op.result).is_for_guard]
    if len(guards) != 1 or not isinstance(guard := guards[0], tile.Map) or (root := graphs[guard]) is None:
        return None
    reads = [node for node in root.walk() if sums[0] in set(node.sources)]
    return guard if [(node.row, node.operands) for node in reads] == [(fpu.MULTIPLY_IN_ONE_PASS, ())] else None
