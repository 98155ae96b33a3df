"""Cuts a result that is too large for one launch into equal tiles, and the smaller ones at its edges."""

import heapq
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from ..machine import AR_RAW_DIST
from ..target import Settings
from . import space
from .search import FULL_EFFORT, search, sketch
from .task import Mapping, Refusal, Task

_MOST_REHEARSALS = 48


class Unmappable(Exception):
    """No launch can follow a recipe, however small its tile. Its arguments are the reasons."""


class Piece(NamedTuple):
    """The launches of one size, which all run one program."""

    task: Task
    mapping: Mapping
    fates: dict[str, int]


def cut(whole: Task, rows: int, tiles: int) -> Counter[Task]:
    """The launches that cover `whole` with tiles of one size, the full-sized first."""

    def parts(extent: int, size: int) -> list[tuple[int, int]]:
        return [(size, extent // size), *([(extent % size, 1)] if extent % size else [])]

    pairs = product(parts(whole.rows, rows), parts(whole.tiles, tiles))
    return Counter({Task(whole.recipe, m, n): down * across for (m, down), (n, across) in pairs})


@lru_cache(maxsize=256)
def map_layer(whole: Task, settings: Settings) -> tuple[Piece, ...]:
    """The searched launches of a layer. Raises `Unmappable`."""
    if _estimate(whole, settings) is not None:
        mapping, _, fates = search(whole, settings, FULL_EFFORT)
        if mapping:
            return (Piece(whole, mapping, fates),)
        if settings.is_baseline:
            raise Unmappable(*fates)
    launches = cut(whole, *_best_size(whole, settings))
    cycles = {task: count * search(task, settings, 0).cycles for task, count in launches.items()}
    pieces = []
    for task in launches:
        # Each program gets the share of the effort that it has of the time.
        mapping, _, fates = search(task, settings, FULL_EFFORT * cycles[task] // sum(cycles.values()))
        assert mapping is not None, "every search starts with the safe mappings, and one of those finishes"
        pieces.append(Piece(task, mapping, fates))
    return tuple(pieces)


def _sizes(extent: int, most: int, unit: int) -> list[int]:
    """For each limit up to `most`, the size that cuts `extent` most evenly."""
    sizes = set()
    for limit in {1, 2, 3, *range(unit, most + 1, unit)}:
        even = -(-extent // -(-extent // limit))
        sizes.add(min(even + -even % unit, limit, extent, most))
    return sorted(sizes)


@lru_cache(maxsize=4096)
def _estimate(task: Task, settings: Settings) -> float | None:
    if task.rows > settings.build.MAXDIM or task.tiles > settings.build.WPR:
        return None
    estimates = []
    for mapping in space.safe(task, settings):
        with suppress(Refusal):
            estimates.append(sketch(task, mapping, settings).estimate)
    return min(estimates, default=None)


def _best_size(whole: Task, settings: Settings) -> tuple[int, int]:
    """Times sizes in the order of their estimates, until one beats every estimate that is left."""
    build = settings.build
    smallest = [Task(whole.recipe, rows, 1) for rows in (1, min(whole.rows, AR_RAW_DIST))]
    outcomes = [search(task, settings, 0) for task in smallest]
    queue = []
    if any(outcome.mapping for outcome in outcomes):
        for size in product(_sizes(whole.rows, build.MAXDIM, AR_RAW_DIST), _sizes(whole.tiles, build.WPR, 1)):
            costs = [count * (_estimate(task, settings) or 0) for task, count in cut(whole, *size).items()]
            if all(costs):
                queue.append((sum(costs), False, size))
    heapq.heapify(queue)
    rehearsals = 0
    while queue:
        _, is_timed, size = heapq.heappop(queue)
        if is_timed:
            return size
        timed = [(count, search(task, settings, 0)) for task, count in cut(whole, *size).items()]
        if all(outcome.mapping for _, outcome in timed):
            rehearsals += 1 + sum(outcome.cycles for _, outcome in timed) // 2000
            if rehearsals > _MOST_REHEARSALS:
                queue = [entry for entry in queue if entry[1]]
                heapq.heapify(queue)
            heapq.heappush(queue, (sum(count * outcome.cycles for count, outcome in timed), True, size))
    raise Unmappable(*(reason for outcome in outcomes for reason in outcome.fates))
