"""Has a product read an embedding's table as it lies, where the two are tied, so that the device holds it once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..graph.nodes import Library, Node, Product, in_order
from .rewriting import Fusing, rewritten


def tie_weights(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    read = (each for node in in_order(outputs) if isinstance(node.op, Library) for each in node.inputs)
    tables = {_memory(each.array): each for each in read if each.array is not None and len(each.shape) == 2}

    def tied(node: Node, new: Mapping[Node, Node]) -> Node | None:
        if node.op != Product(transpose_b=False) or (weights := node.inputs[1].array) is None:
            return None
        if (table := tables.get(_memory(weights.T))) is None or fusing.storage_of(node.inputs[1]):
            return None
        first, _, *bias = (new[each] for each in node.inputs)
        return replace(node, op=Product(transpose_b=True), inputs=(first, table, *bias))

    return rewritten(outputs, tied)


def _memory(array: np.ndarray) -> Hashable:
    return array.ctypes.data, array.shape, array.strides, array.dtype
