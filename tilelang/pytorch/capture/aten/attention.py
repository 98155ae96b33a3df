"""Rules for attention and embeddings."""

from functools import partial

from ....ops.attention_op import PACKED, Heads, plan_attention
from ....ops.gather_op import plan_embedding
from ....ops.operands import Operand
from ...graph.builder import unexpanded
from ...graph.nodes import Node, OnHost, Permute, Refused, Reshape
from ...graph.on_host import checked_indices
from .rules import NOT_IN_TRAINING, Context, rule

_HEADS_FIRST = (0, 2, 1, 3)


@rule("scaled_dot_product_attention", no_effect="enable_gqa")
def _attention(
    b: Context,
    result: Operand,
    query: Node,
    key: Node,
    value: Node,
    attn_mask: Node | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Node:
    if dropout_p:
        raise Refused(NOT_IN_TRAINING)
    if len(result.shape) > 4:
        raise Refused("it has more than four axes")
    batch, count, length, depth = (1,) * (4 - len(result.shape)) + result.shape
    query, key, value = (b.with_rank(each, 4) for each in (query, key, value))
    shared = max(key.shape[1], value.shape[1])
    tensors, heads = zip(
        *(
            _heads(b, b.expand(x, (batch, own, *x.shape[2:])))
            for x, own in ((query, count), (key, shared), (value, shared))
        ),
        strict=True,
    )
    # The result is left as the next layer most likely wants it: laid out like the queries.
    made = Heads(heads[0].layout, batch, count, length, depth)
    arguments = [tensors, heads, made.layout, attn_mask and unexpanded(attn_mask), is_causal, scale]
    node = b.library(plan_attention, arguments, made.shape, result.dtype)
    if made.layout != "BHSD":
        node = b.permute(b.reshape(node, (batch, length, count, depth)), _HEADS_FIRST)
    return b.reshape(node, result.shape)


def _heads(b: Context, x: Node) -> tuple[Node, Heads]:
    """The kernel reads heads that lie side by side, so the usual view and transpose before it move nothing."""
    if x.op != Permute(_HEADS_FIRST):
        return x, Heads("BHSD", *x.shape)
    heads = Heads(PACKED if isinstance(x.inputs[0].op, Reshape) else "BSHD", *x.shape)
    return b.reshape(x.inputs[0], heads.shape), heads


@rule("embedding", no_effect="padding_idx scale_grad_by_freq sparse")
def _embedding(b: Context, result: Operand, weight: Node, indices: Node) -> Node:
    check = OnHost(partial(checked_indices, weight.shape[0], b.origins[0].name), "check the indices of an embedding")
    checked = b.add(check, [indices], indices.shape, indices.dtype)
    return b.library(plan_embedding, [weight, checked], result.shape, result.dtype)
