"""Which blocks cannot meet in a tensor."""

from collections.abc import Iterator, Sequence

from tilelang.ir import indices, nodes

from .block_axes import BlockAxes, BlockAxis
from .sites import Site


def separating_block_axes(sites: Sequence[Site], block_axes: BlockAxes) -> frozenset[BlockAxis]:
    """The axes in which two blocks must agree, for the parts of one tensor that they move at `sites` to overlap."""
    if not all(site.traceable for site in sites):
        return frozenset()
    return frozenset(
        block_axis for axis in range(len(sites[0].starts)) for block_axis in _along(axis, sites, block_axes)
    )


def _along(axis: int, sites: Sequence[Site], block_axes: BlockAxes) -> Iterator[BlockAxis]:
    """An index gives away its axes from the top, for as long as each one's step is more than all that is below it."""
    variables = [block_axis.var for block_axis in block_axes.all]
    forms = [indices.linear_form(block_axes.spell(site.starts[axis]), variables) for site in sites]
    known = [form for form in forms if form is not None]
    if len(known) < len(sites) or any(steps != known[0][0] for steps, _ in known):
        return
    # What all the sites add alike, and no loop changes, moves no block against another.
    loop_vars = [loop.var for site in sites for loop in site.loops]
    common = nodes.substitute(known[0][1], dict.fromkeys(loop_vars, 0))
    bounds = [block_axes.analyzer.const_int_bound(block_axes.analyzer.simplify(rest - common)) for _, rest in known]
    extents = [nodes.as_int(site.op.window.region[axis].extent) or float("inf") for site in sites]
    reach = max(b.max_value + extent for b, extent in zip(bounds, extents, strict=True))
    reach -= min(bound.min_value for bound in bounds)
    terms = [(abs(step), block_axis) for step, block_axis in zip(known[0][0], block_axes.all, strict=True) if step]
    clear: list[BlockAxis] = []
    for step, block_axis in sorted(terms, key=lambda term: term[0]):
        clear = [*clear, block_axis] if step >= reach else []
        reach += step * ((nodes.as_int(block_axis.extent) or float("inf")) - 1)
    yield from clear
