"""Takes a slice of rows before the work that treats each row by itself, so that no other row is computed.

A classifier reads one token of its last layer, and a language model reads only the last.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...ops.access import Access
from ...ops.norm_op import plan_norm
from ...ops.reduce_op import plan_reduction
from ...ops.strided_op import Nest, Stretch, Term, plan_strided
from ..graph.formulas import Formula, device_dtype
from ..graph.nodes import Library, Node, Pointwise, Product, Slice, in_order, users_of
from .rewriting import Fusing, rewritten

_ROWS = -2  # the axis


def slice_early(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    users = users_of(outputs)
    wanted: dict[Node, range] = {}  # the only rows that are read of each node

    def rows_read(user: Node | None, node: Node) -> range | None:
        if user and isinstance(op := user.op, Slice) and op.axis == len(node.shape) + _ROWS:
            rows = range(op.start, op.stop, op.step)
            return rows if 2 * max(len(rows), fusing.tile) <= node.shape[_ROWS] else None
        is_by_rows = user in wanted and all(at in _with_rows(user) for at, x in enumerate(user.inputs) if x is node)
        return wanted[user] if user and is_by_rows else None

    for node in reversed(in_order(outputs)):
        if _is_by_rows(node):
            rows, *others = {rows_read(user, node) for user in users[node]}
            if rows and not others:
                wanted[node] = rows
    return rewritten(outputs, partial(_sliced, fusing, wanted, {}))


def _is_by_rows(node: Node) -> bool:
    if len(node.shape) < 2 or 0 in node.shape:
        return False
    match node.op:
        case Library(plan, (_, (_,), *_)) if plan is plan_norm:
            return True
        case Library(plan, (_, _, axes, True)) if plan is plan_reduction:
            return bool(axes == (len(node.shape) - 1,))
    return isinstance(node.op, Pointwise | Product)


def _with_rows(node: Node) -> list[int]:
    """The positions of the inputs that have a row for each of the node's."""
    own = (at for at, each in enumerate(node.inputs) if each.shape[_ROWS:-1] == node.shape[_ROWS:-1])
    return [at for at in own if not (isinstance(node.op, Product) and at == 1)]


def _sliced(
    fusing: Fusing,
    wanted: Mapping[Node, range],
    cuts: dict[tuple[Node, range], Node],
    node: Node,
    new: Mapping[Node, Node],
) -> Node | None:
    if isinstance(node.op, Slice) and node.inputs[0] in wanted:
        return new[node.inputs[0]]
    if (rows := wanted.get(node)) is None:
        return None
    inputs = [new[each] for each in node.inputs]
    for at in (at for at in _with_rows(node) if node.inputs[at] not in wanted):
        inputs[at] = cuts.setdefault((inputs[at], rows), _cut(fusing, inputs[at], rows))
    return replace(node, inputs=tuple(inputs), shape=(*node.shape[:_ROWS], len(rows), node.shape[-1]))


def _cut(fusing: Fusing, x: Node, rows: range) -> Node:
    """One row of each matrix is gathered into a single matrix, which is what `flatten_rows` then wants."""
    b = fusing.builder(x)
    is_batch = len(x.shape) == 3 and x.shape[0] > 1 and x.shape[-1] % fusing.tile == 0
    if fusing.tile == 1 or x.is_on_host or len(rows) > 1 or not is_batch:
        return b.slice(x, _ROWS, slice(rows.start, rows.stop, rows.step))
    batch, _, width = x.shape
    row = Term(Formula(), ((0, Access(x.shape, (0, rows.start, 0), ((1, 0), (0, 0), (0, 1)))),))
    nest = Nest((batch,), 0, (Stretch(0, width, (row,)),), Access.along((batch, width), (0, 1)))
    plan = partial(plan_strided, nest=nest, dtype=device_dtype(x.dtype))
    return b.reshape(b.library(plan, [(x,)], (batch, width), x.dtype), (batch, 1, width))
