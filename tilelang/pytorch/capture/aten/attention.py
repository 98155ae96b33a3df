"""Rules for attention."""

from ....ops.attention_op import Heads, plan_attention
from ....ops.operands import Operand
from ...graph.builder import unexpanded
from ...graph.nodes import Node, Refused
from .rules import Context, OtherForm, rule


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
        raise OtherForm
    if len(result.shape) > 4:
        raise Refused("it has more than four axes")
    batch, count, length, depth = (1,) * (4 - len(result.shape)) + result.shape
    query, key, value = (b.with_rank(each, 4) for each in (query, key, value))
    shared = max(key.shape[1], value.shape[1])
    counts = (query, count), (key, shared), (value, shared)
    tensors = tuple(b.expand(x, (batch, own, *x.shape[2:])) for x, own in counts)
    heads = tuple(Heads.laid_out("BHSD", *each.shape) for each in tensors)
    made = Heads.laid_out("BHSD", batch, count, length, depth)
    arguments = [tensors, heads, made, _mask(attn_mask), is_causal, scale]
    return b.reshape(b.library(plan_attention, arguments, made.shape, result.dtype), result.shape)


def _mask(given: Node | None) -> Node | None:
    """Hugging Face's encoders pass one that hides nothing."""
    mask = given and unexpanded(given)
    return None if mask and mask.dtype == "bool" and mask.array is not None and mask.array.all() else mask
