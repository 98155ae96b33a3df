"""Adds up the products of a dot product, or a sum of squares, in DST before they are reduced.

The FPU adds a product to its DST slot at no extra cost, so the tiles along the reduced axis share slots, and fewer are
packed and read again. Needs maps whose units are chosen.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.values import ValueType, retyped, type_of
from ..common.kinds import launch_pass
from ..vectors.graph import Node, graph_of, with_graph
from ..vectors.slots import needs_clean_slot

_MOST_TERMS = 8  # in one slot; each is a call in the code


@launch_pass
def fold_products(func: PrimFunc, mod: Module) -> PrimFunc:
    ops, side = list(tile.ops_in(func.body)), Tensix.of(mod).tile
    readers = Counter(operand for op in ops for operand in op.operands)
    sums = {op.source: op for op in ops if isinstance(op, tile.Reduce) and op.kind == "sum" and readers[op.source] == 1}
    sums = {terms: op for terms, op in sums.items() if not type_of(op.result).may_be_nan}
    folded: dict[Buffer, Buffer] = {}

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Reduce) and op.source in folded:
            op = replace(op, source=folded[op.source])
        elif isinstance(op, tile.Map) and op.result in sums and not tile.is_state(op.result):
            root, axis = graph_of(op), sums[op.result].dim
            if root and needs_clean_slot(root) and axis >= len(op.axes) - 2:
                terms_of, op = op.result, folded_along(op, root, axis, side)
                folded[terms_of] = op.result
        yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def folded_along(op: tile.Map, product: Node, axis: int, side: int) -> tile.Map:
    """A map of products that has the same sums along an axis, in as few tiles as can be."""
    shape, total = list(nodes.static_shape(op.result)), product
    terms = max(count for count in range(1, _MOST_TERMS + 1) if count == 1 or shape[axis] % (count * side) == 0)
    if terms == 1:
        return op
    shape[axis] //= terms
    for term in range(1, terms):
        further = nodes.substitute(list(product.arguments), {op.axes[axis]: op.axes[axis] + term * shape[axis]})
        total = replace(product, operands=(total,), arguments=tuple(further))
    own = type_of(op.result)
    result = retyped(
        tile.new_value(op.result.name, shape, "float32"),
        **(vars(own) | {"format": Format.FLOAT32, "bits": ValueType.bits}),
    )
    return with_graph(replace(op, result=result), total)
