"""Flash attention: the softmax runs along with the keys, so the scores are never stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import Any

from .. import language as T
from ..ir.nodes import is_float
from .access import Access
from .elements import elements_at
from .operands import Operand, Shape, float_tensor, require_broadcast, tensor, working_dtype
from .operation import Operation, Plan

LAYOUTS = ("BHSD", "BSHD")
MOST_SCORE_TENSORS = 2


@dataclass(frozen=True)
class Heads:
    """`count` heads, each a `length` by `depth` matrix, for each of `batch` sequences. `index` has those four loops."""

    batch: int
    count: int
    length: int
    depth: int
    index: Access

    @staticmethod
    def laid_out(layout: str, batch: int, count: int, length: int, depth: int) -> "Heads":
        sizes, loops = (batch, count, length, depth), tuple(map("BHSD".index, layout))
        return Heads(*sizes, Access.along(tuple(sizes[loop] for loop in loops), loops))

    @staticmethod
    def of(name: str, operand: Operand, layout: str) -> "Heads":
        if len(float_tensor(name, operand).shape) != 4:
            raise ValueError(f"{name} must have the four axes {layout}, but has shape {operand.shape}")
        return Heads.laid_out(layout, *(operand.shape[layout.index(axis)] for axis in "BHSD"))

    @property
    def shape(self) -> Shape:
        return self.index.shape

    def overruns(self, rows: int) -> bool:
        """Whether a last block of so many rows reaches elements of the tensor that are not the head's."""
        return bool(self.length % rows) and not self.index.ends_with(2, self.length)


@dataclass(frozen=True)
class Attention:
    """`scores` is a function of a product, and of the elements of `Mask` and `Term`. The softmax is then plain."""

    queries: Heads
    keys: Heads
    values: Heads
    result: Heads
    scale: float
    is_causal: bool
    scores: Callable[..., Any] | None = None
    is_finite: bool = False  # the values of hidden keys are, so they need not be cleared


def attention(
    Q: T.Tensor,
    K: T.Tensor,
    V: T.Tensor,
    Mask: T.Tensor = None,
    Lengths: T.Tensor = None,
    Term: T.Tensor = None,
    *,
    problem: Attention,
    block: tuple[int, int],
) -> Any:
    queries, keys, values = problem.queries, problem.keys, problem.values
    (bm, bn), wide = block, working_dtype(str(Q.dtype))
    group, trips = queries.count // keys.count, -(-keys.length // bn)
    # Without a mask to add, the scale waits for the exponent, where it costs no pass of its own.
    early, late = (1, problem.scale) if Mask is None and problem.scale > 0 else (problem.scale, 1)
    Out = T.empty(problem.result.shape, Q.dtype)
    with T.Kernel(T.ceildiv(queries.length, bm), queries.count, queries.batch) as (bx, head, sequence):
        q = T.alloc_shared((bm, queries.depth), Q.dtype)
        k = T.alloc_shared((bn, keys.depth), Q.dtype)
        v = T.alloc_shared((bn, values.depth), Q.dtype)
        scores = T.alloc_fragment((bm, bn), wide)
        weights = T.alloc_fragment((bm, bn), Q.dtype)
        out = T.alloc_fragment((bm, values.depth), wide)
        peak = T.alloc_fragment(bm, wide)
        old_peak = T.alloc_fragment(bm, wide)
        rescale = T.alloc_fragment(bm, wide)
        part = T.alloc_fragment(bm, wide)
        total = T.alloc_fragment(bm, wide)
        for i, d in T.Parallel(bm, queries.depth):
            q[i, d] = Q[queries.index(sequence, head, bx * bm + i, d)]
        T.clear(out)
        T.clear(total)
        # A finite start keeps a row that sees no key from computing infinity minus infinity.
        T.fill(peak, T.min_value(wide))
        needed = T.min(trips, T.ceildiv((bx + 1) * bm, bn)) if problem.is_causal and trips > 1 else trips
        length = None if Lengths is None else _clamped(Lengths[sequence, 0, 0], keys.length)
        if length is not None and trips > 1:
            needed = T.min(needed, T.ceildiv(length, bn))
        for step in T.Pipelined(needed, num_stages=2):
            for j, d in T.Parallel(bn, keys.depth):
                k[j, d] = K[keys.index(sequence, head // group, step * bn + j, d)]
            T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
            if problem.scores:
                for i, j in T.Parallel(bm, bn):
                    index = sequence, head, bx * bm + i, step * bn + j
                    score = problem.scores(scores[i, j], *elements_at((Mask, Term), *index))
                    scores[i, j] = _masked(score, problem, bn, None, length, *index)
            elif early != 1 or problem.is_causal or keys.length % bn or Mask is not None or Lengths is not None:
                for i, j in T.Parallel(bm, bn):
                    score = scores[i, j] if early == 1 else scores[i, j] * early
                    scores[i, j] = _masked(score, problem, bn, Mask, length, sequence, head, bx * bm + i, step * bn + j)
            T.copy(peak, old_peak)
            T.reduce_max(scores, peak, dim=1, clear=False)
            for i, j in T.Parallel(bm, bn):
                scores[i, j] = T.exp((scores[i, j] - peak[i]) * late)
            T.reduce_sum(scores, part, dim=1)
            T.copy(scores, weights)
            for j, d in T.Parallel(bn, values.depth):
                value = V[values.index(sequence, head // group, step * bn + j, d)]
                v[j, d] = _if_used(
                    value,
                    problem,
                    bn,
                    None if problem.scores or problem.is_finite else Mask,
                    length,
                    sequence,
                    head,
                    step * bn + j,
                )
            if trips == 1:
                T.copy(part, total)
            else:
                for i in T.Parallel(bm):
                    rescale[i] = T.exp((old_peak[i] - peak[i]) * late)
                    total[i] = total[i] * rescale[i] + part[i]
                for i, d in T.Parallel(bm, values.depth):
                    out[i, d] *= rescale[i]
            T.gemm(weights, v, out, clear_accum=trips == 1)
        for i in T.Parallel(bm):
            # The largest weight is 1, so only a row that saw no key has a smaller sum. It gives zeros, or as in
            # a plain softmax NaN.
            total[i] = 1 / (total[i] if problem.scores else T.max(total[i], 0.5))
        for i, d in T.Parallel(bm, values.depth):
            if not problem.result.overruns(bm) or bx * bm + i < queries.length:
                Out[problem.result.index(sequence, head, bx * bm + i, d)] = out[i, d] * total[i]
    return Out


def _clamped(length: Any, most: int) -> Any:
    """As an int32 from 0 to `most`, whatever integer it is."""
    wide = length if str(length.dtype) in ("uint32", "int64", "uint64") else length.astype("int32")
    return T.max(T.min(wide, most), 0).astype("int32")


def _masked(score: Any, problem: Attention, width: int, mask: Any, length: Any, *index: Any) -> Any:
    *_, query, key = index
    seen = [key <= query] if problem.is_causal else []
    if length is not None:
        seen.append(key < length)
    elif problem.keys.length % width and not (problem.is_causal and problem.queries.length <= problem.keys.length):
        seen.append(key < problem.keys.length)
    for element in elements_at([mask], *index):
        if str(element.dtype) == "bool":
            seen.append(element)
        else:
            score += element
    for condition in seen:
        score = T.if_then_else(condition, score, -T.infinity(score.dtype))
    return score


def _if_used(value: Any, problem: Attention, width: int, mask: Any, length: Any, *index: Any) -> Any:
    """Zero for a key that no query sees. Its value may be NaN, which a weight of zero would not remove."""
    sequence, head, key = index
    used = [] if length is None else [key < length]
    if problem.values.overruns(width):
        used.append(key < problem.values.length)
    if problem.is_causal and problem.queries.length < problem.keys.length:
        used.append(key < problem.queries.length)
    if mask is not None and str(mask.dtype) == "bool" and mask.shape[-2:-1] in ((), (1,)):
        used += elements_at([mask], sequence, head, 0, key)
    for condition in used:
        value = T.if_then_else(condition, value, T.cast(0, value.dtype))
    return value


def plan_attention(
    tensors: tuple[Operand, Operand, Operand],
    heads: tuple[Heads, Heads, Heads],
    result: Heads,
    mask: Operand | None,
    is_causal: bool,
    scale: float | None,
    lengths: Operand | None = None,
    scores: Callable[..., Any] | None = None,
    term: Operand | None = None,
    is_finite: bool = False,
) -> Plan:
    """`tensors` are the queries, keys and values, which `heads` describe. `scores` is as in `Attention`."""
    q, k, v = heads
    if len({each.dtype for each in tensors}) > 1:
        raise ValueError(f"query, key and value must have one dtype, not {', '.join(t.dtype for t in tensors)}")
    if not (q.batch == k.batch == v.batch and q.depth == k.depth and (k.count, k.length) == (v.count, v.length)):
        raise ValueError(f"query, key and value do not fit together: {', '.join(str(t.shape) for t in tensors)}")
    if k.count == 0 or q.count % k.count:
        raise ValueError(f"{q.count} query heads cannot share {k.count} key heads equally")
    if mask is not None and not scores:
        require_broadcast("attn_mask", tensor("attn_mask", mask), (q.batch, q.count, q.length, k.length))
        if mask.dtype != "bool" and not is_float(mask.dtype):
            raise ValueError(f"attn_mask must be of bools or floats, but has dtype {mask.dtype}")
    if lengths is not None:
        if tensor("key_lengths", lengths).shape != (q.batch,) or "int" not in lengths.dtype:
            raise ValueError(f"key_lengths must be {q.batch} integers, not {lengths.dtype} of shape {lengths.shape}")
        lengths = replace(lengths.reshape(q.batch, 1, 1), costliest=k.length)
    scale = max(q.depth, 1) ** -0.5 if scale is None else float(scale)
    problem = Attention(q, k, v, result, scale, bool(is_causal), scores, is_finite)
    sizes = q.batch * q.count, q.length, k.length, max(q.depth, v.depth), tensors[0].dtype
    operands = [*(each.reshape(*own.shape) for each, own in zip(tensors, heads, strict=True)), mask, lengths, term]
    return Plan(attention, operands, result.shape, methodcaller("attention", *sizes), {"problem": problem})


@Operation
def flash_attention(
    query: Operand,
    key: Operand,
    value: Operand,
    attn_mask: Operand | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    key_lengths: Operand | None = None,
    layout: str = "BHSD",
) -> Plan:
    """torch's `scaled_dot_product_attention`. Groups of query heads share a key head if there are fewer of those.

    Sequence b sees only its first `key_lengths[b]` keys. `attn_mask` is (batch, heads, queries, keys) in either layout.
    """
    if layout not in LAYOUTS:
        raise ValueError(f"layout is {' or '.join(map(repr, LAYOUTS))}, not {layout!r}")
    heads = Heads.of("query", query, layout), Heads.of("key", key, layout), Heads.of("value", value, layout)
    result = Heads.laid_out(layout, heads[0].batch, heads[0].count, heads[0].length, heads[2].depth)
    return plan_attention((query, key, value), heads, result, attn_mask, is_causal, scale, key_lengths)
