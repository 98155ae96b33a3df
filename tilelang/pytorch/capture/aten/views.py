"""Rules for the operators that only move or convert elements."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ....ir.numbers import convert
from ....ops.operands import Operand
from ...graph.nodes import Node, constant
from .rules import Context, Ints, rule

CONVERSIONS = ("to", "_to_copy", "type_as")
REARRANGEMENTS = (
    "index", "index_select", "gather", "flip", "roll", "repeat", "tile", "pixel_shuffle", "pixel_unshuffle",
    "reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d", "upsample_nearest2d",
)  # fmt: skip


@rule("view _unsafe_view reshape view_as reshape_as", in_result="size shape other dtype")
@rule("flatten unflatten squeeze unsqueeze", in_result="start_dim end_dim dim sizes")
@rule("alias clone contiguous detach lift_fresh_copy", no_effect="memory_format")
def _reshape(b: Context, result: Operand, x: Node) -> Node:
    return b.reshape(x, result.shape)


@rule(
    " ".join(CONVERSIONS), in_result="dtype other device layout", no_effect="non_blocking copy memory_format pin_memory"
)
def _convert(b: Context, result: Operand, x: Node) -> Node:
    return b.convert(x, result.dtype)


rule("permute")(lambda b, result, x, dims: b.permute(x, dims))
rule("transpose")(lambda b, result, x, dim0, dim1: b.swap(x, dim0, dim1))
rule("t")(lambda b, result, x: b.swap(x, 0, -1))
rule("slice")(lambda b, result, x, dim=0, start=None, end=None, step=1: b.slice(x, dim, slice(start, end, step)))


@rule("expand expand_as broadcast_to", in_result="size other", no_effect="implicit")
def _expand(b: Context, result: Operand, x: Node) -> Node:
    return b.expand(x, result.shape)


@rule("select")
def _select(b: Context, result: Operand, x: Node, dim: int, index: int) -> Node:
    return b.reshape(b.slice(x, dim, slice(index, index + 1 or None)), result.shape)


@rule("split split_with_sizes chunk", in_result="split_size split_sizes chunks")
def _split(b: Context, result: Sequence[Operand], x: Node, dim: int = 0) -> list[Node]:
    ends = itertools.accumulate((each.shape[dim] for each in result), initial=0)
    return [b.slice(x, dim, slice(*part)) for part in itertools.pairwise(ends)]


@rule("cat concat")
def _concatenate(b: Context, result: Operand, tensors: Sequence[Node], dim: int = 0) -> Node:
    return b.concatenate([b.convert(each, result.dtype) for each in tensors if math.prod(each.shape)] or tensors, dim)


@rule("constant_pad_nd")
def _pad(b: Context, result: Operand, x: Node, pad: Ints, value: float = 0) -> Node:
    for axis, before, after in zip(range(len(x.shape) - 1, -1, -1), pad[::2], pad[1::2], strict=False):
        x = b.slice(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        shapes = [(*x.shape[:axis], max(size, 0), *x.shape[axis + 1 :]) for size in (before, after)]
        first, last = (constant(convert(np.full(shape, value), x.dtype)) for shape in shapes)
        x = b.concatenate([first, x, last], axis)
    return x
