"""A *scattered* load joins several windows, such as the pages of a cache, along its value's first long axis.

Each window fills one *slice* of the value, and is whole tiles long. A start that is not the same for all slices is a
call that lists them. So passes see all that it depends on, and know no more of its value than its alignment.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Expr, Region

from .windows import starting_at, window_axes

_BY_SLICE = "tt.by_slice"
nodes.register_op(_BY_SLICE, has_effects=False)


def _first_long(extents: Iterable[Expr | int]) -> int:
    return next(axis for axis, extent in enumerate(extents) if int(extent) > 1)


def may_be_slice(op: tile.Load, analyzer: Analyzer, side: int) -> bool:
    places, starts = window_axes(op), nodes.starts_of(op.window)
    if not 1 <= len(places) <= 2 or any(nodes.dtype_of(start) != "int32" for start in starts):
        return False
    is_aligned = all(indices.is_multiple(analyzer, starts[place], side) for place in places.values())
    return is_aligned and nodes.static_shape(op.result)[min(places)] % side == 0


def joined(slices: Sequence[tile.Load], side: int) -> Region:
    """The window of the load that makes all these."""
    first = slices[0].window
    starts, extents = nodes.starts_of(first), nodes.extents_of(first)
    joint = _first_long(extents)
    for place, start in enumerate(starts):
        own = [each.window.region[place].min for each in slices]
        if place == joint or not all(nodes.equal(start, other) for other in own):
            unit = side if int(extents[place]) > 1 else 1
            starts[place] = nodes.call(_BY_SLICE, [each // unit for each in own], "int32") * unit
    extents[joint] *= len(slices)
    return nodes.region(first.source, starts, extents)


def slices_of(op: tile.Load, analyzer: Analyzer) -> list[tile.Load]:
    """Each has a value of its own. A load that is not scattered has none."""
    calls = [call for call in nodes.find(nodes.starts_of(op.window), nodes.Call) if nodes.op_name(call) == _BY_SLICE]
    if not calls:
        return []
    shape, extents = list(nodes.static_shape(op.result)), nodes.extents_of(op.window)
    count = len(calls[0].args)
    shape[_first_long(shape)] //= count
    extents[_first_long(extents)] //= count
    window = nodes.region(op.window.source, nodes.starts_of(op.window), extents)
    short = replace(op, result=nodes.qualified(op.result, nodes.qualifiers_of(op.result), shape), window=window)

    def numbered(number: int) -> tile.Load:
        def chosen(call: nodes.Call) -> Expr:
            return call.args[number] if nodes.op_name(call) == _BY_SLICE else call

        starts = nodes.rewrite(nodes.starts_of(window), nodes.Call, chosen)
        own = starting_at(short, (indices.simplified(analyzer, start) for start in starts))
        return replace(own, ragged_axes=indices.ragged_axes(analyzer, own.window))

    return [numbered(number) for number in range(count)]
