"""Makes one matrix of a batch of single rows.

A decoder's activations have the shape (batch, 1, width). As it stands, each row would take a row of tiles, and each
would be a product of its own that reads all the weights.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...ops.gather_op import plan_embedding
from ...ops.norm_op import plan_norm
from ...ops.operands import Shape
from ...ops.reduce_op import plan_reduction
from ...ops.softmax_op import plan_softmax
from ..graph.nodes import Concatenate, Library, Node, Pointwise, Product, Reshape
from .rewriting import Fusing, rewritten


def flatten_rows(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    return rewritten(outputs, partial(_flattened, fusing)) if fusing.tile > 1 else list(outputs)


def _flattened(fusing: Fusing, node: Node, new: Mapping[Node, Node]) -> Node | None:
    b, inputs = fusing.builder(node), [new[each] for each in node.inputs]
    if isinstance(node.op, Reshape):  # it may now undo the one before
        return b.reshape(inputs[0], node.shape)
    if node.shape[-2:-1] != (1,) or (rows := math.prod(node.shape[:-1])) < 2 or node.is_on_host:
        return None
    op, rank = node.op, len(node.shape)
    shapes: list[Shape | None] = [_as_rows(each.shape, rows) for each in inputs]
    match op:
        case Product() if len(inputs[1].shape) == 2:
            shapes[1] = inputs[1].shape
        case Library(plan) if plan is plan_embedding:
            shapes = [inputs[0].shape, (rows,)]
        case _ if not all(each.is_on_host or _is_matrix(each) for each in inputs if math.prod(each.shape[:-1]) > 1):
            return None
        case Library(plan, (kind, x, axes, True)) if plan is plan_reduction and axes == (rank - 1,):
            op = Library(plan, (kind, x, (1,), True))
        case Library(plan, (x, axis, is_log)) if plan is plan_softmax and axis % rank == rank - 1:
            op = Library(plan, (x, 1, is_log))
        case Library(plan, (_, (_,), *_)) if plan is plan_norm:
            pass
        case Concatenate(axis) if axis == rank - 1:
            op = Concatenate(1)
        case _ if not isinstance(op, Pointwise):
            return None
    if None in shapes:
        return None
    flat = tuple(b.reshape(each, shape or ()) for each, shape in zip(inputs, shapes, strict=True))
    return b.reshape(replace(node, op=op, inputs=flat, shape=(rows, node.shape[-1])), node.shape)


def _as_rows(shape: Shape, rows: int) -> Shape | None:
    """None for an operand that has some of the rows, and repeats them."""
    own = math.prod(shape[:-1])
    return (rows, shape[-1]) if own == rows else shape[-1:] if own == 1 else None


def _is_matrix(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.inputs[0].shape == (math.prod(node.shape[:-1]), node.shape[-1])
