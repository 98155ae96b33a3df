"""Compares two values once, where several maps would, as a top-k does to find an element and then to strike it out.

The SFPU takes ten times as long to compare two tiles as to read the result again. Needs tile IR whose maps are fused.
"""

from dataclasses import replace

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt

from ..common.kinds import launch_pass
from ..common.room import Room

_COMPARISONS = (tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE)


@launch_pass
def share_comparisons(func: PrimFunc, mod: Module) -> PrimFunc:
    if sum(bool(_comparisons(op)) for op in tile.ops_in(func.body)) < 2:
        return func
    room = Room(func, mod)
    return nodes.with_body(func, _shared(func.body, room)) if room.allowance.share else func


def _comparisons(op: tile.TileOp | None) -> list[Expr]:
    """Those of two floats that are read as they are, one of them at the map's own index."""
    if not isinstance(op, tile.Map):
        return []
    found = (each for each in nodes.find(op.expr, _COMPARISONS) if nodes.is_float(nodes.dtype_of(each.a)))
    plain = (each for each in found if _is_inside(each.a, op) and _is_inside(each.b, op))
    return [each for each in plain if op.copies(each.a) or op.copies(each.b)]


def _is_inside(expr: Expr, op: tile.Map) -> bool:
    """Whether it is a read that cannot leave its value, and so needs none of the conditions round it."""
    if not (isinstance(expr, nodes.Load) and tile.is_tile(expr.source)):
        return False
    extents = dict(zip(op.axes, nodes.static_shape(op.result), strict=True))
    sizes = zip(expr.indices, nodes.static_shape(expr.source), strict=True)
    return all(nodes.as_int(index) == 0 or extents.get(index) == size for index, size in sizes)


def _shared(body: Stmt, room: Room) -> Stmt:
    parts = [tile.map_bodies(stmt, lambda inner: _shared(inner, room)) for stmt in nodes.statements(body)]
    before: dict[int, list[Stmt]] = {}
    for place, stmt in enumerate(parts):
        if not isinstance(op := tile.parse(stmt), tile.Map):
            continue
        for test in _comparisons(op):
            mask = replace(op, result=tile.like(op.result, "bool", f"{op.result.name}_mask"), expr=test)
            changes = _readers(mask, parts[place:])
            if len(changes) > 1 and room.take(mask.result):
                before[place] = [*before.get(place, []), *tile.emit(mask)]
                for distance, changed in changes.items():
                    parts[place + distance] = changed.to_stmt()
    return nodes.seq(part for place, stmt in enumerate(parts) for part in (*before.get(place, ()), stmt))


def _readers(mask: tile.Map, statements: list[Stmt]) -> dict[int, tile.Map]:
    """By its place, each map that has the mask's comparison, as it is when it reads the mask instead."""
    found = {}
    for place, stmt in enumerate(statements):
        op = tile.parse(stmt)
        if isinstance(op, tile.Map) and nodes.static_shape(op.result) == nodes.static_shape(mask.result):
            expr = _reading(mask, op)
            if nodes.mentions(expr, [mask.result]):
                found[place] = replace(op, expr=expr)
        if any(other.result in set(mask.operands) for other in tile.ops_in(stmt)):
            break  # a state has new contents
    return found


def _reading(mask: tile.Map, op: tile.Map) -> Expr:
    test, read = mask.at(op.axes), tile.Map.copy(mask.result, None).at(op.axes)
    return nodes.rewrite(op.expr, _COMPARISONS, lambda each: read if nodes.equal(each, test) else each)
