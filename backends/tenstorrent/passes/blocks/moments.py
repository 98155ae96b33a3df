"""What a block holds in L1 at the moments when it holds most, before any buffer has been assigned.

Most blocks are counted as if no value shared a buffer. A loop that rescales has many large temporaries, which do share,
and its trips are as long as L1 allows. So its block is counted more closely.
"""

from collections.abc import Mapping, Sequence

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer

from ...ir.formats import Format
from ...ir.values import format_of
from ..common.estimates import only_drops_axes
from ..common.windows import value_of
from .block import Block
from .rescaling import RescalingLoop

Moment = Mapping[Buffer, int]  # the bytes for each tile of each value


def moments(
    block: Block,
    loops: Sequence[RescalingLoop],
    depths: Mapping[Buffer, int],
    page_bytes: Mapping[tile.TileOp, int],
    side: int,
) -> list[Moment]:
    """`depths` has each value's blocks, and `page_bytes` the size of each transfer's tiles in DRAM."""
    apart = {value: depth * format_of(value).page_bytes(side) for value, depth in depths.items()}
    if not loops:
        return [apart]
    ops, wide = block.ops, Format.FLOAT32.page_bytes(side)
    moved = {value_of(op) for op in block.transfers}
    views = {op.result: op.operands[0] for op in ops if only_drops_axes(op) and op.operands[0] in moved}
    matrices = {value for value in apart if sum(extent > 1 for extent in nodes.static_shape(value)) > 1}
    held, temporaries = dict(apart), dict[Buffer, int]()
    held |= {value_of(op): depths[value_of(op)] * page_bytes[op] for op in block.transfers}
    for value in matrices - moved:
        if tile.is_state(value):
            held[value] //= 2
        elif (size := held.pop(value)) and value not in views:
            temporaries[value] = size
    for op in (op for op in ops if isinstance(op, tile.Gemm) and nodes.dtype_of(op.a) == "float16"):
        # A loaded float16 factor is widened to meet one that is computed.
        if len(loaded := moved & {views.get(each, each) for each in (op.a, op.b)}) == 1:
            held[loaded.pop()] += wide
    first = {op.result: place for place, op in enumerate(ops)}
    last = {value: place for place, op in enumerate(ops) for value in op.operands}
    live = {
        frozenset(value for value in temporaries if first[value] <= place <= last.get(value, place))
        for place in range(len(ops))
    }
    fullest = (values for values in live if not any(values < other for other in live))
    return [held | {value: temporaries[value] for value in values} for values in fullest]
