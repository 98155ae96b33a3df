"""Which blocks cannot meet in a tensor."""

from collections.abc import Iterator, Sequence

from tilelang.ir import indices, nodes

from .digits import Digit, Digits
from .sites import Site


def separating_digits(sites: Sequence[Site], digits: Digits) -> frozenset[Digit]:
    """The digits in which two blocks must agree, for the parts of one tensor that they move at `sites` to overlap."""
    if not all(site.traceable for site in sites):
        return frozenset()
    return frozenset(digit for axis in range(len(sites[0].starts)) for digit in _along(axis, sites, digits))


def _along(axis: int, sites: Sequence[Site], digits: Digits) -> Iterator[Digit]:
    """An index gives away its digits from the top, for as long as each one's step is more than all that is below it."""
    variables = [digit.var for digit in digits.all]
    forms = [indices.linear_form(digits.spell(site.starts[axis]), variables) for site in sites]
    known = [form for form in forms if form is not None]
    if len(known) < len(sites) or any(steps != known[0][0] for steps, _ in known):
        return
    # What all the sites add alike, and no loop changes, moves no block against another.
    loop_vars = [loop.var for site in sites for loop in site.loops]
    common = nodes.substitute(known[0][1], dict.fromkeys(loop_vars, 0))
    bounds = [digits.analyzer.const_int_bound(digits.analyzer.simplify(rest - common)) for _, rest in known]
    extents = [nodes.as_int(site.op.window.region[axis].extent) or float("inf") for site in sites]
    reach = max(b.max_value + extent for b, extent in zip(bounds, extents, strict=True))
    reach -= min(bound.min_value for bound in bounds)
    terms = [(abs(step), digit) for step, digit in zip(known[0][0], digits.all, strict=True) if step]
    clear: list[Digit] = []
    for step, digit in sorted(terms, key=lambda term: term[0]):
        clear = [*clear, digit] if step >= reach else []
        reach += step * ((nodes.as_int(digit.extent) or float("inf")) - 1)
    yield from clear
