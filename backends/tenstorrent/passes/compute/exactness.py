"""Finds the numbers for which it matters which way a tie is rounded.

The packer rounds ties away from zero. That does no harm to a number whose last bits are not the reference's anyway.
"""

from enum import IntEnum

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer

from ...ir.calls import sfpu, sfpu_steps, wrapped_folds
from ..vectors.graph import Node
from .ranges import Ranges

_EXACT_FUNCTIONS = ("abs", "floor", "ceil", "trunc", "nearbyint", "fmod", "isnan")
_INEXACT = {
    *(row for name, row in sfpu.FUNCTIONS.items() if name not in _EXACT_FUNCTIONS),
    *sfpu.OF_FLOAT16.values(),
    *(row for rows in (sfpu.FOLD_ROWS, sfpu.SCAN_ROWS) for key, row in rows.items() if key[:2] == ("sum", "float")),
    *(row for row, kind in wrapped_folds.OF_FLOATS.items() if kind == "sum"),
}
_TESTS = ("eq", "ne", "lt", "le", "gt", "ge")
_WHOLE = {
    *(*sfpu.TO_FLOAT.values(), sfpu_steps.NATURAL_TO_FLOAT),
    *(rows[test] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for test in _TESTS),
}
_SHORT_INTEGERS = 256  # bfloat16 holds every integer up to this


class Origin(IntEnum):
    """What a number is computed from. It has the greatest origin of its operands."""

    SHORT = 0  # exact operations on bfloat16 numbers and constants
    WIDE = 1  # exact operations on wider data, or on indices
    INEXACT = 2  # a gemm, a sum or a function


def origins(ranges: Ranges) -> dict[Node, Origin]:
    of_values: dict[Buffer, Origin] = {}
    of_nodes: dict[Node, Origin] = {}

    def of_node(node: Node) -> Origin:
        if node.row in _WHOLE:
            return Origin.SHORT if ranges.of_nodes[node].is_within(_SHORT_INTEGERS) else Origin.WIDE
        if node.is_read:
            (source,) = node.sources
            return of_values.get(source, Origin.SHORT) if tile.is_tile(source) else Origin.WIDE
        if node.row in _INEXACT:
            return Origin.INEXACT
        if node.row is sfpu.FILL and nodes.find(list(node.arguments), nodes.Var):
            return Origin.WIDE
        found = max((of_nodes[operand] for operand in node.operands), default=Origin.SHORT)
        return Origin.SHORT if node.row is sfpu.ROUND_TO["bfloat16"] and found is Origin.WIDE else found

    def of_op(op: tile.TileOp, root: Node | None) -> Origin:
        if root is not None:
            of_nodes.update((node, of_node(node)) for node in root.walk())
            return of_nodes[root]
        if isinstance(op, tile.Load):
            return Origin.SHORT if nodes.dtype_of(op.result) in ("bfloat16", "bool") else Origin.WIDE
        is_pick = isinstance(op, tile.Reduce) and op.kind != "sum"
        return of_values.get(op.operands[0], Origin.SHORT) if is_pick else Origin.INEXACT

    while True:
        before = dict(of_values)
        for op, root in zip(ranges.ops, ranges.graphs, strict=True):
            if op.result is not None:
                of_values[op.result] = max(of_op(op, root), of_values.get(op.result, Origin.SHORT))
        if of_values == before:
            return of_nodes
