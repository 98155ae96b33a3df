"""What a map must be like to work on a value whose home is DST."""

from collections.abc import Iterable

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer

from ...ir.calls import fpu, sfpu
from ...ir.tensix import Tensix
from ...ir.values import Tolerance
from ..vectors.chains import lanes_of
from ..vectors.fpu_forms import plus_tile
from ..vectors.graph import Node, graph_of
from ..vectors.slots import needs_clean_slot

_PLAIN_PAIRS = {row: operator for (operator, read), row in fpu.ON_TILES.items() if read is fpu.COPY}


def is_unrounded(value: Buffer, reads: Iterable[Node]) -> bool:
    """Whether its readers may have it without the rounding that packing it would do."""
    return nodes.dtype_of(value) != "bfloat16" or all(read.tolerance >= Tolerance.ROUNDINGS for read in reads)


def reading_from_dst(op: tile.TileOp, value: Buffer, tensix: Tensix) -> Node | None:
    """The graph of a map that takes `value` from DST; None if the op cannot."""
    root = graph_of(op)
    if root is None or not isinstance(op, tile.Map):
        return None
    reads = [node for node in root.walk() if value in set(node.sources)]
    # A statistic of one tile, as it is turned for a store.
    is_turned = root.row is fpu.TRANSPOSE and set(tensix.tile_counts(value)) == {1} and not tile.is_state(value)
    is_turned = is_turned and tensix.dst_is_32_bit and lanes_of(value) != "All" and len(op.axes) == len(value.shape)
    if not is_turned and not all(op.copies(x) for x in tile.tile_loads(op.expr) if x.source.same_as(value)):
        return None
    element = root.tiles[0] if is_turned else tile.Map.copy(value, None).at(op.axes)
    in_dst = Node(None, (), (element,), reads[0].call(fpu.COPY, (), reads[0].tiles).dtype)
    if is_turned:
        return root.call(sfpu.TRANSPOSE_IN_DST, [in_dst]) if is_unrounded(value, reads) else None

    def take(node: Node, _original: Node) -> Node:
        places = [source.same_as(value) for source in node.sources]
        if node.row is fpu.COPY and places[0]:
            return in_dst
        if node.row in _PLAIN_PAIRS and not node.operands and sum(places) == 1:
            operator, other = _PLAIN_PAIRS[node.row], node.tiles[places.index(False)]
            if nodes.dtype_of(other) != "bfloat16" or not tensix.dst_is_32_bit:
                return node.call(fpu.ON_DST["rsub" if operator == "sub" and places[1] else operator], [in_dst], [other])
            if operator == "add":  # reusing DST would cut it to bfloat16
                return plus_tile(node, in_dst, other, tensix) or node
        return node

    taken = root.rewritten(take)
    if any(node.row and (value in set(node.sources) or needs_clean_slot(node)) for node in taken.walk()):
        return None
    is_rounded_anyway = taken is in_dst and nodes.dtype_of(op.result) == nodes.dtype_of(value)
    return taken if is_rounded_anyway or is_unrounded(value, reads) else None
