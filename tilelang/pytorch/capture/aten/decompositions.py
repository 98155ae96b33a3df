"""Operators in terms of simpler ones, where torch has no decomposition, or none that suits a device."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn import functional as F

from .rules import Ints

aten = torch.ops.aten
# Of torch's own, export leaves these out. So it does those of the backward operators.
_NORMS = (
    "native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
)  # fmt: skip


def decomposition_of(op: torch._ops.OpOverload) -> Callable[..., Any]:
    """For an operator that has none, the operator. One that torch writes with others comes apart when it is traced."""
    if op in _OWN or op in _exports():
        return _OWN.get(op) or _exports()[op]
    name = op.overloadpacket.__name__
    return decomposition_table.get(op, op) if "_backward" in name or name in _NORMS else op


def has_own_decomposition(op: torch._ops.OpOverload) -> bool:
    """Such a one may use another form of the same operator."""
    return op in _OWN


@cache
def _exports() -> Any:
    return torch.export.default_decompositions()


def _for_each_axis(values: Ints, spatial: int) -> list[int]:
    return list(values) * (spatial if len(values) == 1 else 1)


def _flat(pairs: Sequence[tuple[int, int]]) -> list[int]:
    """As `pad` takes them, the last axis first."""
    return [each for pair in reversed(pairs) for each in pair]


def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    sizes: Ints,
) -> Tensor:
    """A transposed convolution, whose result has the spatial `sizes`.

    The pixels at each place within a stride come from a few of the taps. So it is a plain convolution with channels
    for each such *phase*, which are then spread out.
    """
    spatial = len(sizes)
    if math.prod(stride) > 1:
        for axis, gap in enumerate(dilation, 2):
            spread = weight.new_zeros(
                *weight.shape[:axis], (weight.shape[axis] - 1) * gap + 1, *weight.shape[axis + 1 :]
            )
            weight = spread.slice_scatter(weight, axis, step=gap)
        dilation = [1] * spatial
    taps = [-(-size // step) for size, step in zip(weight.shape[2:], stride, strict=True)]
    weight = F.pad(weight, _flat([(0, -size % step) for size, step in zip(weight.shape[2:], stride, strict=True)]))
    weight = weight.reshape(groups, -1, weight.shape[1], *itertools.chain(*zip(taps, stride, strict=True)))
    phases, own = range(4, 4 + 2 * spatial, 2), range(3, 3 + 2 * spatial, 2)
    filters = weight.permute(0, *phases, 2, 1, *own).flatten(0, spatial + 1).flip(list(range(2, 2 + spatial)))
    # It pads as little as it can while it still makes every pixel that is kept.
    spans = [(count - 1) * gap for count, gap in zip(taps, dilation, strict=True)]
    lacks = [
        -(-(cut + size) // step) - given
        for cut, size, step, given in zip(padding, sizes, stride, x.shape[2:], strict=True)
    ]
    pads = [
        max(span - cut // step, lack, 0) for span, cut, step, lack in zip(spans, padding, stride, lacks, strict=True)
    ]
    biases = None if bias is None else bias.reshape(groups, 1, -1).expand(-1, math.prod(stride), -1).flatten()
    y = aten.convolution(x, filters, biases, [1] * spatial, pads, dilation, False, [0] * spatial, groups).movedim(1, -1)
    lengths = [size * step for size, step in zip(y.shape[1:-1], stride, strict=True)]
    if groups > 1 and math.prod(stride) > 1:
        y = y.unflatten(-1, (groups, math.prod(stride), -1)).transpose(-3, -2).flatten(-3)
    if spatial == 2:  # a permutation would need short last axes, which fill little of a tile
        y = torch.cat([each.unsqueeze(2) for each in y.chunk(stride[0], -1)], 2)
    y = y.reshape(y.shape[0], *lengths, -1)
    for axis in range(spatial):
        y = y.narrow(1 + axis, padding[axis] + (pads[axis] - spans[axis]) * stride[axis], sizes[axis])
    return y.movedim(-1, 1)


def _transposed_convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *args: Any) -> Any:
    *settings, _, output_padding, groups = args
    stride, padding, dilation, more = (_for_each_axis(each, x.dim() - 2) for each in (*settings, output_padding))
    sizes = [
        (x.shape[2 + at] - 1) * stride[at] - 2 * padding[at] + dilation[at] * (weight.shape[2 + at] - 1) + more[at] + 1
        for at in range(x.dim() - 2)
    ]
    return _transposed(x, weight, bias, stride, padding, dilation, groups, sizes)


def _convolution_backward(gradient: Tensor, x: Tensor, weight: Tensor, _: Any, *args: Any) -> Any:
    *settings, is_transposed, _, groups, wanted = args
    stride, padding, dilation = (_for_each_axis(each, x.dim() - 2) for each in settings)
    plain = False, [0] * len(stride), groups
    if is_transposed:
        of_x = aten.convolution(gradient, weight, None, stride, padding, dilation, *plain)
    else:
        of_x = _transposed(gradient, weight, None, stride, padding, dilation, groups, x.shape[2:])
    # The filters' gradient is a convolution too, whose sums run over the batch and whose taps are the result's pixels.
    images, filters = (gradient, x) if is_transposed else (x, gradient)
    by_channel = images.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
    of_weight = aten.convolution(by_channel, filters.transpose(0, 1), None, dilation, padding, stride, *plain)
    of_weight = of_weight.transpose(0, 1)[tuple(map(slice, weight.shape))]
    gradients = of_x[tuple(map(slice, x.shape))], of_weight, gradient.movedim(1, -1).flatten(0, -2).sum(0)
    return tuple(each if is_wanted else None for each, is_wanted in zip(gradients, wanted, strict=True))


def _max_pool_backward(
    gradient: Tensor, x: Tensor, size: Ints, stride: Ints, padding: Ints, dilation: Ints, _: bool, places: Tensor
) -> Tensor:
    """Each pixel asks the few windows that cover it whether it is their maximum. That needs no scatter."""
    settings = zip(*(_for_each_axis(each, 2) for each in (size, stride or size, padding, dilation)), strict=True)
    covering = []
    for length, (taps, step, pad, gap) in zip(x.shape[-2:], settings, strict=True):
        last = (torch.arange(length) + pad) // step
        covering.append([last - back for back in range((taps - 1) * gap // step + 1)])
    gradient, places = gradient.movedim(-3, -1), places.movedim(-3, -1)
    own, terms = torch.arange(x.shape[-2] * x.shape[-1]).reshape(*x.shape[-2:], 1), []
    for wanted in itertools.product(*covering):
        rows, columns = (each.clamp(0, length - 1) for each, length in zip(wanted, places.shape[-3:], strict=False))
        exists = ((rows == wanted[0])[:, None] & (columns == wanted[1]))[..., None]
        chosen, value = (each.index_select(-2, columns).index_select(-3, rows) for each in (places, gradient))
        terms.append(torch.where(chosen == torch.where(exists, own, -1), value, 0))
    return sum(terms[1:], terms[0]).movedim(-1, -3)


def _embedding_backward(gradient: Tensor, indices: Tensor, rows: int, padding_row: int, by_frequency: bool) -> Tensor:
    indices, gradient = indices.flatten(), gradient.reshape(-1, gradient.shape[-1])
    total = gradient.new_zeros(rows, gradient.shape[1]).index_add(0, indices, gradient)
    if by_frequency:
        total = total / total.new_zeros(rows, 1).index_add(0, indices, total.new_ones(len(indices), 1)).clamp(min=1)
    return total if padding_row < 0 else total.masked_fill((torch.arange(rows) == padding_row)[:, None], 0)


def _self_attention(
    x: Tensor, heads: int, weights: Sequence[Tensor], mask: Tensor | None, mask_type: int | None
) -> Tensor:
    """A mask hides the places where it is not zero. One of type 1 has a row for each sequence."""
    q, k, v = (each.unflatten(-1, (heads, -1)).transpose(1, 2) for each in F.linear(x, *weights[:2]).chunk(3, -1))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask) != 0, -math.inf)
    return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *weights[2:])


def _encoder_layer(x: Tensor, width: int, heads: int, *args: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls within `torch.compile`, where it needs no gradients."""
    attention, (uses_gelu, is_norm_first, eps), norms, mlp = args[:4], args[4:7], args[7:11], args[11:15]
    mask, mask_type = (*args[15:], None, None)[:2]
    parts = (
        lambda y: _self_attention(y, heads, attention, mask, mask_type),
        lambda y: F.linear((F.gelu if uses_gelu else F.relu)(F.linear(y, *mlp[:2])), *mlp[2:]),
    )
    for part, weight, bias in zip(parts, norms[::2], norms[1::2], strict=True):
        norm = partial(F.layer_norm, normalized_shape=(width,), weight=weight, bias=bias, eps=eps)
        x = x + part(norm(x)) if is_norm_first else norm(x + part(x))
    return x


_OWN: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: _transposed_convolution,  # a rule takes the others
    aten.convolution_backward.default: _convolution_backward,
    aten.embedding_dense_backward.default: _embedding_backward,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten.max_pool2d_with_indices_backward.default: _max_pool_backward,
}
