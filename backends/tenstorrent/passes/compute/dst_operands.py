"""Values that do not go through a queue in the usual way, and what a map must be like to work on one in DST.

A *held* value stays in DST from the op that makes it to the op that reads it. A held state does so from its
allocation, through a loop, to the one op that reads it after that. A *packed* state is a sum that the packer
adds to in L1, and that joins its queue when the loop has ended.
"""

from collections.abc import Iterable

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, PrimFunc

from ...ir.calls import fpu
from ...ir.tensix import Tensix
from ..vectors.fpu_forms import plus_tile
from ..vectors.graph import Node, Tolerance, graph_of
from ..vectors.slots import needs_clean_slot

_HELD, _PACKED = "tt.held", "tt.packed"  # function attributes
_PLAIN_PAIRS = {row: operator for (operator, read), row in fpu.ON_TILES.items() if read is fpu.COPY}


def held_values(func: PrimFunc) -> set[Buffer]:
    return set(func.attrs.get(_HELD, []))


def packed_states(func: PrimFunc) -> set[Buffer]:
    return set(func.attrs.get(_PACKED, []))


def with_held(func: PrimFunc, held: Iterable[Buffer], packed: Iterable[Buffer] = ()) -> PrimFunc:
    added = {_HELD: held, _PACKED: packed}
    return func.with_attr({key: [*func.attrs.get(key, []), *values] for key, values in added.items()})


def is_unrounded(value: Buffer, reads: Iterable[Node]) -> bool:
    """Whether its readers may have it without the rounding that packing it would do."""
    return nodes.dtype_of(value) != "bfloat16" or all(read.tolerance >= Tolerance.TF32 for read in reads)


def reading_from_dst(op: tile.TileOp, value: Buffer, tensix: Tensix) -> Node | None:
    """The graph of a map that takes `value` from DST; None if the op cannot."""
    root = graph_of(op)
    if root is None or not isinstance(op, tile.Map):
        return None
    if not all(op.copies(read) for read in tile.tile_loads(op.expr) if read.source.same_as(value)):
        return None
    reads = [node for node in root.walk() if value in set(node.sources)]
    held = Node(None, (), (tile.Map.copy(value, None).at(op.axes),), reads[0].call(fpu.COPY, (), reads[0].tiles).dtype)

    def take(node: Node, _original: Node) -> Node:
        places = [source.same_as(value) for source in node.sources]
        if node.row is fpu.COPY and places[0]:
            return held
        if node.row in _PLAIN_PAIRS and not node.operands and sum(places) == 1:
            operator, other = _PLAIN_PAIRS[node.row], node.tiles[places.index(False)]
            if nodes.dtype_of(other) != "bfloat16" or not tensix.dst_is_32_bit:
                return node.call(fpu.ON_DST["rsub" if operator == "sub" and places[1] else operator], [held], [other])
            if operator == "add":  # reusing DST would cut it to bfloat16
                return plus_tile(node, held, other, tensix) or node
        return node

    taken = root.rewritten(take)
    if any(node.row and (value in set(node.sources) or needs_clean_slot(node)) for node in taken.walk()):
        return None
    is_rounded_anyway = taken is held and nodes.dtype_of(op.result) == nodes.dtype_of(value)
    return taken if is_rounded_anyway or is_unrounded(value, reads) else None
