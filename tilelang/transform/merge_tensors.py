"""The form of a kernel for a call that passes one array for two of its tensors. Needs kernel IR."""

from collections.abc import Iterable

from ..ir import nodes
from ..ir.launch import safe_value
from ..ir.nodes import PrimFunc
from ..ir.signature import tensor_params


def with_merged_tensors(func: PrimFunc, pairs: Iterable[tuple[str, str]]) -> PrimFunc | None:
    """The kernel with one name for both tensors of each pair, or None if they have different safe values.

    The two must have the same shape and dtype in the call. The second stays a parameter, and is not used.
    """
    tensors = {str(tensor.name): tensor for tensor in tensor_params(func)}
    merged = dict(tensors)
    for first, second in pairs:
        kept, dropped = merged[first], merged[second]
        if not nodes.equal(safe_value(func, kept), safe_value(func, dropped)):
            return None
        merged = {name: kept if tensor.same_as(dropped) else tensor for name, tensor in merged.items()}
    return nodes.with_body(func, nodes.substitute(func.body, {tensors[name]: merged[name] for name in tensors}))
