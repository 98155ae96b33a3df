"""Has attention read its heads where they lie, and write them where they are wanted.

So the reshapes, permutations and slices round it move nothing, and nor does a repeat of the key and value heads.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...ops.access import Access
from ...ops.attention_op import Heads, plan_attention
from ..graph.builder import Builder
from ..graph.nodes import Library, Node, resolved, users_of
from .rewriting import Fusing, Users, fused, rewritten
from .views import Walk, destinations, is_aligned, sources

_ROWS = 2  # of the loops over the batch, the heads, the rows and the columns
_OTHERS = 4  # the arguments of `plan_attention` from `scale` to `term`


def view_heads(outputs: Sequence[Node], fusing: Fusing) -> list[Node]:
    users = users_of(outputs)
    written: dict[Node, Node] = {}

    def viewed(node: Node, new: Mapping[Node, Node]) -> Node | None:
        is_attention = isinstance(node.op, Library) and node.op.plan is plan_attention
        if is_attention and fusing.allows(node) and not any(0 in each.shape for each in node.inputs):
            end, kernel = _viewed(node, [new[each] for each in node.inputs], users, fusing)
            written[end] = kernel
        return written.get(node)

    return rewritten(outputs, viewed)


def _viewed(node: Node, inputs: list[Node], users: Users, fusing: Fusing) -> tuple[Node, Node]:
    """The last move after it that the kernel can do, and that kernel."""
    (query, key, value), _, _, mask, is_causal, *rest = resolved(node.op.arguments, inputs)
    rest += [None] * (_OTHERS - len(rest))
    b, tile, (batch, count, length, _) = fusing.builder(node), fusing.tile, node.shape
    shared = next(n for n in range(1, key.shape[1] + 1) if all(_repeats(each, n, tile) for each in (key, value)))
    # With one query a head, a group's heads are the rows of one block, which reads their keys once.
    if length == 1 and not is_causal and shared < count:
        count, length = shared, count // shared
        mask, *rest = (_grouped(b, each, count) if isinstance(each, Node) else each for each in (mask, *rest))
    found = [
        _best(sources(query, Walk.whole(extents := (batch, count, length, query.shape[-1]))), extents, tile),
        *(_repeats(each, shared, tile) for each in (key, value)),
        _best(destinations(node, Walk.whole(extents := (batch, count, length, value.shape[-1])), users), extents, tile),
    ]
    tensors, heads = zip(*filter(None, found), strict=True)  # at worst, each is used as it is
    arguments = [tensors[:3], heads[:3], heads[3], mask, is_causal, *rest, fusing.is_finite]
    return tensors[3], fused([node], plan_attention, arguments, tensors[3].shape, node.dtype)


def _repeats(node: Node, count: int, tile: int) -> tuple[Node, Heads] | None:
    """The tensor of `count` heads that it repeats, each several times in a row."""
    batch, own, length, depth = node.shape
    if own % count:
        return None
    once = [
        (source, replace(access, steps=tuple((*steps[:2], *steps[3:]) for steps in access.steps)))
        for source, access in sources(node, Walk.whole((batch, count, own // count, length, depth)))
        if access.axis_of(2) is None
    ]
    return _best(once, (batch, count, length, depth), tile)


def _best(
    views: Iterable[tuple[Node, Access]], extents: tuple[int, int, int, int], tile: int
) -> tuple[Node, Heads] | None:
    """The furthest of them that the kernel can use without a copy."""
    best = None
    for node, access in views:
        has_columns = extents[-1] == 1 or (access.axis_of(-1), access.step_of(-1)) == (-1, 1)
        # Heads that lie side by side may have any depth.
        is_by_heads = all(each % extents[-1] == 0 for each in (access.starts[-1], *access.steps[-1][:-1]))
        if access.axis_of(_ROWS) == -1:
            is_quick = tile == 1 or (is_aligned(access, tile) and extents[_ROWS] <= tile)
        else:
            is_quick = is_aligned(access, tile) or is_by_heads
        if node.shape and has_columns and is_quick:
            best = node, Heads(*extents, access)
    return best


def _grouped(b: Builder, mask: Node, count: int) -> Node:

    if mask.shape[-3:-2] in ((), (1,)):
        return mask
    return b.reshape(mask, (mask.shape[0], count, mask.shape[1] // count, mask.shape[-1]))
