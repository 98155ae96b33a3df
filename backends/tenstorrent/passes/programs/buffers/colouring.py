"""Chooses the values that take turns in a circular buffer, and so share both its indices and its L1."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from ....ir import l1
from ....ir.l1 import Usage
from .lives import Life


@dataclass(frozen=True)
class Colour:
    """The values of one circular buffer. Each of its `lives` has ended before the next starts."""

    lives: tuple[Life, ...]
    tiles: int  # of the largest block
    depth: int  # the greatest
    modes: frozenset[bool]

    @staticmethod
    def of(life: Life) -> "Colour":
        return Colour((life,), life.tiles, life.depth, life.modes)

    def can_take(self, life: Life) -> bool:
        return self.lives[-1].last < life.first and self.lives[0].kind == life.kind

    def taking(self, life: Life) -> "Colour":
        tiles, depth = max(self.tiles, life.tiles), max(self.depth, life.depth)
        return Colour((*self.lives, life), tiles, depth, self.modes | life.modes)

    @property
    def pages(self) -> int:
        return self.tiles * self.depth

    @property
    def cost(self) -> Usage:
        return Usage(self.pages * self.lives[0].page_bytes, len(self.modes))


def total(buffers: Iterable[Colour]) -> Usage:
    return l1.total(buffer.cost for buffer in buffers)


def first_fit(lives: Sequence[Life], may_slow: bool) -> list[Colour]:
    """In turn, each value takes the smallest free buffer of those that grow least, unless its own would cost less.

    Only temporaries that are read in the same way share at no cost: the packer is behind the unpacker anyway. A data
    mover that shares can run less far ahead, and a second index doubles the queue calls.
    """
    buffers: list[Colour] = []
    for life in lives:
        own, choices = Colour.of(life), []
        for place, buffer in enumerate(buffers):
            if buffer.can_take(life) and (may_slow or (life.is_temporary and buffer.modes == life.modes)):
                choices.append((buffer.taking(life).cost.minus(buffer.cost), buffer.pages, place))
        growth, _, place = min(choices, default=(own.cost, 0, 0))
        if choices and growth.bytes <= own.cost.bytes:
            buffers[place] = buffers[place].taking(life)
        else:
            buffers.append(own)
    return buffers


class Inconclusive(Exception):
    """The search reached its limit, with no assignment and no proof that there is none."""


def exact_fit(lives: Sequence[Life], room: Usage, limit: int) -> list[Colour] | None:
    """An assignment that fits, or None if none does. It searches depth first, a kind at a time, in `limit` states."""
    kinds: dict[Hashable, list[Life]] = defaultdict(list)
    for life in lives:
        kinds[life.kind].append(life)
    floors = {kind: _floor(own) for kind, own in kinds.items()}
    owed, still_owed = Usage(), {}  # the least that the kinds after each one take
    for kind in reversed(kinds):
        still_owed[kind], owed = owed, owed.plus(floors[kind])
    if not owed.fits(room):
        return None
    order = [life for own in kinds.values() for life in own]
    stack: list[tuple[int, tuple[Colour, ...], Usage]] = [(0, (), Usage())]
    seen: dict[Hashable, list[Usage]] = defaultdict(list)  # the costs at which each state has been reached
    examined = 0
    while stack:
        done, buffers, cost = stack.pop()
        if done == len(order):
            return sorted(buffers, key=lambda buffer: buffer.lives[0].first)
        life = order[done]
        # Which values a buffer has had no longer matters, and nor does how long it has been free.
        shapes = {
            place: (buffer.tiles, buffer.depth, max(buffer.lives[-1].last - life.first, -1), *sorted(buffer.modes))
            for place, buffer in enumerate(buffers)
            if buffer.lives[0].kind == life.kind
        }
        earlier = seen[done, tuple(sorted(shapes.values()))]
        if any(other.fits(cost) for other in earlier):
            continue
        if (examined := examined + 1) > limit:
            raise Inconclusive
        earlier.append(cost)
        own = Colour.of(life)
        choices = [(cost.plus(own.cost), (*buffers, own))]
        for place in (place for place in shapes if buffers[place].can_take(life)):
            shared = buffers[place].taking(life)
            grown = cost.plus(shared.cost).minus(buffers[place].cost)
            choices.append((grown, (*buffers[:place], shared, *buffers[place + 1 :])))
        for grown, chosen in sorted(choices, key=lambda choice: choice[0], reverse=True):
            if grown.plus(still_owed[life.kind]).fits(room):
                stack.append((done + 1, chosen, grown))
    return None


def _floor(lives: Sequence[Life]) -> Usage:
    """No assignment of one kind takes less than the values that are live at once."""
    costs = {life: Colour.of(life).cost for life in lives}
    moments = [[costs[other] for other in lives if other.first <= life.first <= other.last] for life in lives]
    return Usage(*(max(sum(cost[part] for cost in moment) for moment in moments) for part in (0, 1)))
