"""Makes the terms of a reduction cheaper, where a map makes them for that reduction alone.

- A term that is combined with the identity first, as a reducer's is, needs no such step.
- Small integers, such as the indices of an argmax, are compared as floats. The lanes' own numbers are floats, and the
  SFPU orders floats in half the time. The FPU can take the greatest of bfloat16s.

Needs tile IR whose maps are fused.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import as_choice, if_then_else
from tilelang.transform.fuse_maps import with_maps_fused
from tilelang.transform.remove_dead_ops import without_dead_ops

from ...ir.tensix import option
from ..common.kinds import launch_pass
from ..common.totals import is_identity, terms_of
from ..common.whole_numbers import as_integer

_WHOLE_NUMBERS = {"bfloat16": 2**8, "float32": 2**24}  # each holds every integer up to this


@launch_pass
def simplify_reductions(func: PrimFunc, mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(func.body))
    reads = Counter(operand for op in ops for operand in op.operands)
    makers = {op.result: op for op in ops if isinstance(op, tile.Map) and reads[op.result] == 1}
    changes: dict[Buffer, list[tile.TileOp]] = {}
    for op in (op for op in ops if isinstance(op, tile.Reduce) and op.source in makers):
        terms = makers[op.source]
        pairs = terms_of(terms.expr, op.kind)
        if (term := next((b for a, b in pairs if is_identity(a, op.kind)), None)) is not None:
            changes[op.source] = [terms := replace(terms, expr=term)]
        is_choice = op.kind in ("max", "min") and nodes.dtype_of(op.source) == "int32"
        if is_choice and option(mod, "compiler_dfbs") and (new := list(_as_floats(terms, op, func))):
            changes[op.source], changes[op.result] = new[:1], new[1:]
    if not changes:
        return func
    body = tile.rewrite_ops(func.body, lambda op: changes.get(op.result, [op]))
    return without_dead_ops(with_maps_fused(nodes.with_body(func, body)))


def _as_floats(terms: tile.Map, op: tile.Reduce, func: PrimFunc) -> Iterator[tile.TileOp]:
    analyzer = indices.analyzer_for(func)
    if (most := _magnitude(terms.expr, analyzer)) is None:
        return
    if dtype := next((dtype for dtype, limit in _WHOLE_NUMBERS.items() if most <= limit), None):
        floats, total = tile.like(terms.result, dtype), tile.like(op.result, dtype)
        yield replace(terms, result=floats, expr=nodes.cast(_in_float32(terms.expr), dtype))
        yield replace(op, result=total, source=floats)
        yield tile.Map.of(op.result, lambda *index: as_integer(nodes.load(total, index), most), op.span)


def _magnitude(expr: Expr, analyzer: Analyzer) -> int | None:
    """The greatest, if data does no more than choose among indices and constants."""
    if choice := as_choice(expr):
        a, b = (_magnitude(side, analyzer) for side in choice[1:])
        return None if a is None or b is None else max(a, b)
    if nodes.find(expr, nodes.Load):
        return None
    bound = analyzer.const_int_bound(expr)
    return int(max(-bound.min_value, bound.max_value))


def _in_float32(expr: Expr) -> Expr:
    choice = as_choice(expr)
    return if_then_else(choice[0], *map(_in_float32, choice[1:])) if choice else nodes.cast(expr, "float32")
