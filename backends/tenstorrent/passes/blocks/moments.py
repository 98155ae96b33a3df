"""What a block holds in L1 at the moments when it holds most, before any buffer has been assigned.

Most blocks are counted as if no value shared a buffer. A loop that rescales has many large temporaries, which do share,
and its trips are as long as L1 allows. So its block is counted more closely, as is one that merges
along a sum, or that can grow on only one side because it fetches keys.
"""

from collections.abc import Collection, Mapping, Sequence

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module

from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.values import format_of
from ..common.estimates import only_drops_axes
from ..common.room import allowance_of
from ..common.windows import value_of
from .block import Block
from .rescaling import RescalingLoop, is_matrix

Moment = Mapping[Buffer, int]  # the bytes for each tile of each value


def widened_factors(block: Block, loops: Sequence[RescalingLoop], mod: Module) -> set[Buffer]:
    """The loaded float16 factors that are copied to float32, to meet one that is computed.

    A softmax's weights can mostly be packed as float16 instead. That is counted on until the launch has failed to fit.
    """
    is_hopeful = allowance_of(block.func, mod).keeps_loads and any(loop.axes.proof.rescales for loop in loops)
    if is_hopeful or not Tensix.of(mod).dst_is_32_bit:
        return set()
    loaded = {op.result: op.result for op in block.ops if isinstance(op, tile.Load)}
    loaded |= {op.result: op.operands[0] for op in block.ops if only_drops_axes(op) and op.operands[0] in loaded}
    gemms = (op for op in block.ops if isinstance(op, tile.Gemm) and nodes.dtype_of(op.a) == "float16")
    return {loaded.get(op.a, loaded.get(op.b)) for op in gemms if (op.a in loaded) != (op.b in loaded)}


def moments(
    block: Block,
    shares_buffers: bool,
    depths: Mapping[Buffer, int],
    page_bytes: Mapping[tile.TileOp, int],
    widened: Collection[Buffer],
    tensix: Tensix,
) -> list[Moment]:
    """`depths` has each value's blocks, and `page_bytes` the size of each transfer's tiles in DRAM."""
    if not shares_buffers:
        return [{value: depth * format_of(value).page_bytes(tensix.tile) for value, depth in depths.items()}]
    ops, narrow = block.ops, Format.BFLOAT16.page_bytes(tensix.tile)
    held = {
        value: depth * (format_of(value).page_bytes(tensix.tile) if tensix.dst_is_32_bit else narrow)
        for value, depth in depths.items()
    }
    moved = {value_of(op): depths[value_of(op)] * page_bytes[op] for op in block.transfers}
    views = {op.result for op in ops if only_drops_axes(op) and op.operands[0] in moved}
    temporaries = dict[Buffer, int]()
    for value in [value for value in held if value not in moved and is_matrix(value)]:
        if tile.is_state(value):
            held[value] //= 2 if tensix.dst_is_32_bit else 1
        elif (size := held.pop(value)) and value not in views:
            temporaries[value] = size
    held |= moved
    for value in widened:
        held[value] += Format.FLOAT32.page_bytes(tensix.tile)
    first = {op.result: place for place, op in enumerate(ops)}
    last = {value: place for place, op in enumerate(ops) for value in op.operands}
    live = {
        frozenset(value for value in temporaries if first[value] <= place <= last.get(value, place))
        for place in range(len(ops))
    }
    fullest = (values for values in live if not any(values < other for other in live))
    return [held | {value: temporaries[value] for value in values} for values in fullest]
