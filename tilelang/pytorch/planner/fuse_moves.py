"""Makes one kernel of elementwise nodes and the moves round them, where those cut and join the last axis.

A rotary embedding is such a *region*, and so is the gate of an MLP whose two halves come from one product. Each column
of the result is followed back to the tensors that the region reads. Columns that take the same way share a term.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...ops.access import Access
from ...ops.attention_op import plan_attention
from ...ops.strided_op import MOST_TENSORS, Nest, Stretch, Term, plan_strided
from ..graph.formulas import Call, Formula, device_dtype
from ..graph.nodes import Concatenate, Expand, Node, Pointwise, Ref, Reshape, Slice, in_order, resolved, users_of
from .precision import rounds_each_step
from .rewriting import Fusing, Users, fused, grown, is_cached, rewritten
from .views import Crossing, Walk, is_view

_MOST_STRETCHES = 4
_MOST_TURNS = 4  # terms that alternate, and the widest step between the columns that are read


def fuse_moves(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    def is_root(node: Node) -> bool:
        is_stacked = isinstance(node.op, Reshape) and _is_join(node.inputs[0]) and node.shape[-1:] != (1,)
        return isinstance(node.op, Pointwise) or _is_join(node) or is_stacked

    def joins(node: Node, members: list[Node]) -> bool:
        """An operand that is broadcast would be computed again for each use."""
        readers = [each for each in members if node in each.inputs and isinstance(each.op, Pointwise | Expand)]
        is_repeated = any(math.prod(each.shape) > math.prod(node.shape) for each in readers)
        return (isinstance(node.op, Pointwise) or _is_join(node) or is_view(node)) and not is_repeated

    return _fused(outputs, fusing, is_root, joins)


def join_moves(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    """A slice of the last axis that is still moved takes the moves after it along, so that they are one copy."""
    return _fused(outputs, fusing, is_view, lambda node, _: is_view(node)) if fusing.tile > 1 else list(outputs)


def _fused(
    outputs: Sequence[Node], fusing: Fusing, is_root: Callable[[Node], bool], joins: Callable[[Node, list[Node]], bool]
) -> list[Node]:
    users, places = users_of(outputs), {node: place for place, node in enumerate(in_order(outputs))}
    near: set[Node] = set()  # the nodes that a cut or a join may lead to within a region
    for node in places:
        if _cuts_or_joins(node) or ((isinstance(node.op, Pointwise) or is_view(node)) and near & set(node.inputs)):
            near.add(node)
    regions: dict[Node, _Region] = {}
    taken: set[Node] = set()
    for root in reversed(places):
        if root in near and root not in taken and is_root(root) and fusing.allows(root) and root.shape:
            members = grown(root, users, places, lambda x, own: not x.is_on_host and fusing.allows(x) and joins(x, own))
            if 0 not in root.shape and (region := _Region.of(members, users)):
                regions[root] = region
                taken.update(members)
    return rewritten(outputs, lambda node, new: regions[node].kernel(new, fusing) if node in regions else None)


def _is_join(node: Node) -> bool:
    return isinstance(node.op, Concatenate) and node.op.axis == len(node.shape) - 1 and not node.is_on_host


def _cuts_or_joins(node: Node) -> bool:
    return _is_join(node) or (isinstance(node.op, Slice) and node.op.axis == len(node.shape) - 1 and is_view(node))


def _is_read_by_heads(node: Node, users: Users) -> bool:
    """Whether only attention and caches read it or its views. Both take heads that lie side by side."""
    return is_cached(node, users) or all(
        user and (_is_read_by_heads(user, users) if is_view(user) else getattr(user.op, "plan", None) is plan_attention)
        for user in users[node]
    )


class _Unfit(Exception):
    """No kernel would do the region well."""


@dataclass(frozen=True, eq=False)
class _Value:
    """An element that is read at `access`, or else one that `node` computes from `operands`."""

    node: Node
    access: Access | None = None
    operands: tuple["_Value", ...] = ()


class _Region:
    """`members` are in order, so the last is the root. The kernel's loops are the root's axes."""

    def __init__(self, members: list[Node], users: Users) -> None:
        self._members, self._root = members, members[-1]
        self._leading = self._root.shape[:-1] or (1,)
        self._tensors: list[tuple[Node, tuple[int, ...]]] = []  # each with the shape in which it is read
        self._seen: set[Node] = set()  # the members, and the views that are read through
        self._stretches = tuple(self._cut(range(self._root.shape[-1]), _MOST_STRETCHES))
        self._may_pack = _is_read_by_heads(self._root, users)

    @staticmethod
    def of(members: list[Node], users: Users) -> "_Region | None":
        try:
            region = _Region(members, users)
        except _Unfit:
            return None
        is_worthwhile = len(region._seen) > 1 and any(map(_cuts_or_joins, region._seen))
        return region if is_worthwhile and len(region._tensors) <= MOST_TENSORS else None

    def kernel(self, new: Mapping[Node, Node], fusing: Fusing) -> Node:
        b, root, count = fusing.builder(self._root), self._root, len(self._leading)
        rows, packed = self._layout()
        order = [*(loop for loop in range(count) if loop not in packed), *packed, count]
        extents = (*self._leading, root.shape[-1])
        ordered = tuple(extents[loop] for loop in order)
        shape = (*ordered[: count - len(packed)], math.prod(ordered[count - len(packed) :]))
        if packed:  # its rows are then its second last axis
            shape = tuple(size for size in shape[:-1] if size > 1) + shape[-1:]
        strides = Walk.whole(ordered).strides
        result = Walk(extents, 0, tuple(strides[order.index(loop)] for loop in range(count + 1))).access(shape)
        nest = Nest(self._leading, rows, self._stretches, result)
        tensors = tuple(b.reshape(new[each], own) for each, own in self._tensors)
        plan = partial(plan_strided, nest=nest, dtype=device_dtype(root.dtype))
        node = fused(
            [each for each in self._members if not is_view(each)] or [root], plan, [tensors], shape, root.dtype
        )
        return b.reshape(b.permute(b.reshape(node, ordered), [order.index(x) for x in range(count + 1)]), root.shape)

    def _layout(self) -> tuple[int, list[int]]:
        """The loop along a block's rows, and those that share the result's last axis, as in the largest operand.

        That keeps whole tiles whole, but leaves moves for a reader that cannot look through them.
        """
        long = [loop for loop, extent in enumerate(self._leading) if extent > 1]
        reads = (access for stretch in self._stretches for term in stretch.terms for _, access in term.reads)
        lead = max(reads, key=lambda access: math.prod(access.shape))
        packed = sorted((loop for loop in long if lead.axis_of(loop) == -1), key=lambda loop: -lead.step_of(loop))
        free = [loop for loop in range(len(self._leading)) if loop not in packed]
        down = sorted((loop for loop in long if lead.axis_of(loop) == -2), key=lead.step_of)
        rows = (down or [loop for loop in free if loop in long][-1:] or free[-1:] or [len(self._leading) - 1])[0]
        return rows, packed if self._may_pack and rows not in packed else []

    def _cut(self, columns: range, most: int) -> list[Stretch]:
        try:
            return [Stretch(columns.start, len(columns), (self._term(columns),))]
        except Crossing as crossing:
            steps, period = crossing.steps, crossing.period
        if 1 < period <= _MOST_TURNS and len(columns) % period == 0:
            return self._alternating(columns, period, most)
        return self._halves(columns, steps, most)

    def _alternating(self, columns: range, period: int, most: int) -> list[Stretch]:
        try:
            return [Stretch(columns.start, len(columns), tuple(self._term(columns[n::period]) for n in range(period)))]
        except Crossing as crossing:
            return self._halves(columns, crossing.steps * period, most)

    def _halves(self, columns: range, seam: int, most: int) -> list[Stretch]:
        if most < 2 or not 0 < seam < len(columns):
            raise _Unfit
        first = self._cut(columns[:seam], most - 1)
        return [*first, *self._cut(columns[seam:], most - len(first))]

    def _term(self, columns: range) -> Term:
        strides = Walk.whole((*self._leading, self._root.shape[-1])).strides
        values: dict[tuple[Node, Walk], _Value] = {}
        last = self._value(
            self._root, Walk((*self._leading, len(columns)), columns.start, (*strides[:-1], columns.step)), values
        )
        reads = [each for each in dict.fromkeys(values.values()) if each.access]
        steps = [each for each in dict.fromkeys(values.values()) if not each.access]
        refs = {value: Ref(place) for place, value in enumerate([*reads, *steps])}
        assert last is (steps or reads)[-1]
        rounds = rounds_each_step(self._members)
        calls = (
            Call(x.node.op.function, resolved(x.node.op.arguments, [refs[y] for y in x.operands]), x.node.dtype, rounds)
            for x in steps
        )
        return Term(
            Formula(tuple(calls)), tuple((self._position(x.node, x.access), x.access) for x in reads if x.access)
        )

    def _position(self, node: Node, access: Access) -> int:
        if (node, access.shape) not in self._tensors:
            self._tensors.append((node, access.shape))
        return self._tensors.index((node, access.shape))

    def _value(self, node: Node, walk: Walk, values: dict[tuple[Node, Walk], _Value]) -> _Value:
        if (node, walk) in values:
            return values[node, walk]
        if node not in self._members and not (is_view(node) and not node.is_on_host):
            value = self._read(node, walk)
        elif isinstance(node.op, Pointwise):
            operands = (self._value(each, walk.broadcast(node.shape, each.shape), values) for each in node.inputs)
            value = _Value(node, None, tuple(operands))
        elif isinstance(node.op, Concatenate):
            value = self._value(*_part(node, walk), values)
        else:
            value = self._value(node.inputs[0], walk.back(node), values)
        if value.node is not node or not value.access:
            self._seen.add(node)
        values[node, walk] = value
        return value

    def _read(self, node: Node, walk: Walk) -> _Value:
        """The host drops the axes of one element, so that the rows that are read lie in the same tiles."""
        shape = tuple(size for size in node.shape[:-1] if size > 1) + node.shape[-1:] if node.is_on_host else node.shape
        access = walk.access(shape or (1,))
        if 0 in shape or access.axis_of(-1) not in (None, -1) or access.step_of(-1) > _MOST_TURNS:
            raise _Unfit
        return _Value(node, access)


def _part(node: Node, walk: Walk) -> tuple[Node, Walk]:
    """The part of a concatenation that a walk stays within."""
    access, start = walk.access(node.shape), 0
    for part in node.inputs:
        if access.starts[-1] < start + part.shape[-1]:
            break
        start += part.shape[-1]
    if (over := walk.last(access, -1) - start - part.shape[-1]) >= 0:
        step = access.steps[-1][-1]
        raise Crossing(walk.extents[-1] - 1 - over // step if step else 0)
    return part, walk.by(replace(access, shape=part.shape, starts=(*access.starts[:-1], access.starts[-1] - start)))
