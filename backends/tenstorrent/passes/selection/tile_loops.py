"""What the loops round a step prove about its tiles. Where a proof fails, each tile gets a call of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from tilelang.ir import indices, nests, nodes, scheduled
from tilelang.ir.nests import Nest
from tilelang.ir.nodes import Expr, Region, Stmt

from ...ir.values import row_major, tile_count, tile_counts, tile_number


def has_a_slot_for_each_trip(nest: Nest, steps: Sequence[Stmt]) -> bool:
    """Then the trips are independent, and may be made in any order, or once for each call."""
    if any(map(nests.is_level, steps)):
        return False
    first, *others = (nodes.starts_of(slot) for step in steps for slot in scheduled.slots_in(step))
    return all(nodes.equal(first, other) for other in others) and nest.never_repeats(first[:-2])


def for_each_tile(nest: Nest, slot: Region, call: Stmt) -> Stmt:
    """`call` in a copy of `nest`, whose loops are named after the way in which they move through DST."""
    *_, row, column = nodes.starts_of(slot)[:-2]

    def name(variable: nodes.Var) -> str:
        if nodes.mentions(row, [variable]):
            return "row"
        return "column" if nodes.mentions(column, [variable]) else "batch"

    own = {loop.loop_var: nodes.var(name(loop.loop_var)) for loop in nest.loops}
    return nodes.substitute(nest.around(call), own)


def drains_in_order(subblocks: Nest, tiles: Nest, slot: Region, target: Region) -> bool:
    """Whether each trip of `subblocks` packs all its slots, in their order, to the pages after the last trip's."""
    count = tile_count(slot.source)
    if subblocks.trips is None or tiles.trips != count or not tiles.never_repeats(nodes.starts_of(slot)[:-2]):
        return False
    trip = row_major((loop.loop_var, loop.extent) for loop in subblocks.loops)
    page = trip * count + tile_number(slot)
    return Nest((*subblocks.levels, *tiles.levels)).is_always_zero(tile_number(target) - page)


class MatmulBlock(NamedTuple):
    """One matmul_block for `rows` by `columns` slots, in the loops `rest`. `first` zeroes those it stands for."""

    rows: int
    columns: int
    depth: int
    first: dict[nodes.Var, int]
    rest: Nest


def matmul_block(nest: Nest, a: Region, b: Region, slot: Region) -> MatmulBlock:
    """The most of a nest of independent trips that one matmul_block does.

    That call adds tile `r * depth` of a times tile `c` of b to slot `r * columns + c`, each counted from its first.
    """
    depth, numbers = tile_counts(a.source)[-1], [tile_number(part) for part in (a, b, slot)]
    by_strides = {
        _strides(numbers, loop): loop
        for loop in nest.loops
        if nodes.as_int(loop.extent) is not None and not nest.is_steered_by(loop)
    }
    rows, columns, covered = 1, 1, []
    while loop := by_strides.pop((0, columns, columns), None):
        covered.append(loop)
        columns *= int(loop.extent)
    while loop := by_strides.pop((rows * depth, 0, rows * columns), None):
        covered.append(loop)
        rows *= int(loop.extent)
    for loop in covered:
        nest = nest.without(loop)
    return MatmulBlock(rows, columns, depth, {loop.loop_var: 0 for loop in covered}, nest)


def _strides(numbers: Sequence[Expr], loop: Stmt) -> tuple[int | None, ...]:
    """How far each number moves from one trip to the next; None if that is no constant."""
    forms = (indices.linear_form(number, [loop.loop_var]) for number in numbers)
    return tuple(None if form is None else form[0][0] for form in forms)
