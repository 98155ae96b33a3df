"""Merges chains of maps into single maps, so that what lies between them is never stored.

Needs tile IR without dead ops. A map is merged into its reader if that costs no extra work: the reader is its
only one and takes each element once, or the map is a constant or a mere view of another value. A gemm onto
zeros loses its addend. The merged maps are left for `remove_dead_ops`.
"""

import math
from collections import Counter
from dataclasses import replace

from tvm import tirx

from ..ir import indices, nodes, tile
from ..ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from ..ir.numbers import widens
from .remove_dead_ops import without_dead_ops

# Bounds the depth of a fused expression, which passes walk recursively.
_MOST_NODES = 200


@nodes.function_pass
def fuse_maps(func: PrimFunc, _mod: Module) -> PrimFunc:
    return with_maps_fused(func)


@nodes.function_pass
def fuse_shared_maps(func: PrimFunc, _mod: Module) -> PrimFunc:
    """For a backend that computes equal parts of an expression once, so that a reader may take an element twice."""
    ops = list(tile.ops_in(func.body))
    sizes = {op.result: len(nodes.find(op.expr, Expr)) for op in ops if isinstance(op, tile.Map)}
    reads, is_changed = Counter(operand for op in ops for operand in op.operands), False
    for op in (op for op in ops if isinstance(op, tile.Map)):
        for value, count in Counter(op.operands).items():
            is_only_reader = 1 < count == reads[value] and value in sizes
            loads = (load for load in tile.tile_loads(op.expr) if load.source.same_as(value))
            if is_only_reader and all(map(op.copies, loads)) and count * sizes[value] <= _MOST_NODES:
                reads[value], is_changed = 1, True
                sizes[op.result] += count * sizes[value]
    return without_dead_ops(nodes.with_body(func, _fuse(func.body, {}, reads))) if is_changed else func


def with_maps_fused(func: PrimFunc) -> PrimFunc:
    reads = Counter(operand for op in tile.ops_in(func.body) for operand in op.operands)
    return nodes.with_body(func, _fuse(func.body, {}, reads))


def _fuse(body: Stmt, outer: dict[Buffer, tile.Map], reads: Counter[Buffer]) -> Stmt:
    # Work that is done before a loop must not move into it.
    maps = {value: op for value, op in outer.items() if _is_free(op)}
    parts = []
    for stmt in nodes.statements(body):
        # A map that reads a state cannot move past a change to that state.
        inside = list(tile.ops_in(stmt))
        changed = {op.result for op in inside if isinstance(op, tile.Carry)}
        if any(isinstance(op, tile.Print) and op.form == "dst" for op in inside):
            maps = {}  # a dump of the accumulator shows the work before it
        if changed:
            maps = {value: op for value, op in maps.items() if changed.isdisjoint(op.operands)}
        if op := tile.parse(stmt):
            op = _fused(op, maps, reads)
            if isinstance(op, tile.Map) and len(nodes.find(op.expr, Expr)) <= _MOST_NODES:
                maps[op.result] = op
            parts.append(op.to_stmt())
        else:
            parts.append(nodes.with_bodies(stmt, [_fuse(inner, maps, reads) for inner in nodes.bodies(stmt)]))
    return nodes.seq(parts)


def _fused(op: tile.TileOp, maps: dict[Buffer, tile.Map], reads: Counter[Buffer]) -> tile.TileOp:
    if isinstance(op, tile.Map):
        moving = [axis for axis, extent in zip(op.axes, nodes.static_shape(op.result), strict=True) if extent > 1]

        def inline(load: nodes.Load) -> Expr:
            producer = maps.get(load.source)
            if producer is None:
                return load
            only_read = reads[load.source] == 1 and all(nodes.mentions(load.indices, [axis]) for axis in moving)
            only_read &= not (nodes.find(load.indices, tirx.FloorDiv) and _size(op) > _size(producer))
            if not (only_read or _is_free(producer)):
                return load
            if not only_read:
                reads.update(producer.operands)
            return producer.at(load.indices)

        return _with_reshapes_cancelled(replace(op, expr=nodes.rewrite(op.expr, nodes.Load, inline)))
    if isinstance(op, tile.Gemm) and op.addend in maps and _is_zero(maps[op.addend].expr):
        return replace(op, addend=None)
    if isinstance(op, tile.Reduce) and op.source in maps:
        producer = maps[op.source]
        narrow = _without_widening(producer.expr)
        if producer.copies(narrow):
            reads[narrow.source] += 1
            return replace(op, source=narrow.source)
    return op


def _size(op: tile.Map) -> int:
    return math.prod(nodes.static_shape(op.result))


def _with_reshapes_cancelled(op: tile.Map) -> tile.Map:
    if not nodes.find(nodes.indices_in(op.expr), (tirx.FloorDiv, tirx.FloorMod)):
        return op
    analyzer = nodes.Analyzer()
    for axis, extent in zip(op.axes, op.result.shape, strict=True):
        indices.bind(analyzer, axis, extent)
    return replace(op, expr=indices.with_simple_indices(analyzer, op.expr))


def _without_widening(expr: Expr) -> Expr:
    while isinstance(expr, tirx.Cast) and widens(nodes.dtype_of(expr.value), nodes.dtype_of(expr)):
        expr = expr.value
    return expr


def _is_free(op: tile.Map) -> bool:
    return isinstance(_without_widening(op.expr), nodes.Load | tirx.FloatImm | tirx.IntImm | nodes.Var)


def _is_zero(expr: Expr) -> bool:
    return isinstance(expr, tirx.FloatImm | tirx.IntImm) and expr.value == 0
