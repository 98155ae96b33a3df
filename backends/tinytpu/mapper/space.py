"""The mappings that a search considers."""

import math
from collections.abc import Iterator
from itertools import product

from ..machine import AR_RAW_DIST, MAX_NR
from ..target import Settings
from .task import CHUNK, GROUP, LOOPS, STEP, TILE, Mapping, Task

_AT_START, _EACH_BLOCK, _EACH_GROUP, _EACH_CHUNK, _EACH_STEP, _EACH_TILE = range(len(LOOPS) + 1)

_STANDARD = (CHUNK, STEP)
_PACKED = (
    (),
    (STEP,),
    (TILE,),
    (STEP, TILE),
    (CHUNK,),
    (GROUP,),
    (CHUNK, TILE),
    (GROUP, STEP),
    (GROUP, TILE),
    (GROUP, CHUNK),
)


def baseline(task: Task) -> Mapping:
    """The design's published program: load everything, then make one column tile after another."""
    return Mapping(max(task.rows, AR_RAW_DIST), 1, task.recipe.steps, _AT_START, _AT_START)


def safe(task: Task, settings: Settings) -> Iterator[Mapping]:
    """A few mappings, of which one is likely to finish, as their loads come all at once or all along."""
    if settings.is_baseline:
        yield baseline(task)
        return
    heights = _heights(task, settings)
    whole = max(task.rows, AR_RAW_DIST)
    near_queue = min(heights, key=lambda rows: (rows < min(whole, settings.build.QD), rows))
    chunk = _chunks(task, settings)[-1]
    for rows in dict.fromkeys([near_queue, *(rows for rows in heights if rows >= whole)]):
        for group, levels in (
            (1, (_EACH_STEP if _is_elementwise(task) else _EACH_BLOCK, _EACH_STEP)),
            (1, (_AT_START, _AT_START)),
            (task.tiles, (_AT_START, _AT_START)),
            (task.tiles, (_EACH_TILE if _is_elementwise(task) else _EACH_STEP, _EACH_TILE)),
        ):
            mapping = Mapping(rows, group, chunk, *levels)
            mapping = mapping._replace(weight_rows=_weight_layouts(task, mapping, settings)[0])
            yield from _read_outs(task, mapping, settings)


def structures(task: Task, settings: Settings) -> Iterator[Mapping]:
    """Every blocking, layout and place for the loads. `variations` has the finer decisions."""
    groups = [size for size in _divisors(task.tiles) if size <= 4 or size == task.tiles]
    for rows, group, chunk in product(_heights(task, settings), groups, _chunks(task, settings)):
        if rows * group * task.recipe.registers > settings.build.NAR or rows * group < AR_RAW_DIST:
            continue
        blocking = Mapping(rows, group, chunk, _AT_START, _AT_START)
        trips = blocking.trips(task)
        # Loads inside a loop of one trip might as well stand outside it.
        levels = [_AT_START, *(level for level, axis in enumerate(LOOPS, start=1) if trips[axis] > 1)]
        activations = [(level, False) for level in levels if level != _EACH_TILE or _is_elementwise(task)]
        if not _is_elementwise(task):
            activations = [(level, False) for level, _ in activations if level != _EACH_GROUP]
            activations += [(level, True) for level, _ in activations if level > _EACH_GROUP and trips[GROUP] > 1]
        weights = [level for level in levels if level != _EACH_BLOCK]
        for layout, (level, keeps), weight_level in product(
            _weight_layouts(task, blocking, settings), activations, weights
        ):
            yield from _read_outs(task, Mapping(rows, group, chunk, level, weight_level, layout, keeps), settings)


def variations(task: Task, mapping: Mapping) -> Iterator[Mapping]:
    delays = (False, True) if mapping.group < task.tiles else (False,)
    for delays_stores, weights_first in product(delays, (False, True)):
        yield mapping._replace(delays_stores=delays_stores, weights_first=weights_first, unroll=())


def _read_outs(task: Task, mapping: Mapping, settings: Settings) -> Iterator[Mapping]:
    yield mapping
    if task.recipe.passes % -(-task.recipe.passes // settings.build.WPR):
        yield mapping._replace(rounds_passes=True)


def _is_elementwise(task: Task) -> bool:
    return task.recipe.operands[task.recipe.products[0].activations].by_column


def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


def _heights(task: Task, settings: Settings) -> list[int]:
    """Rows of a block: all, about what the store queue holds, or padded to keep the array moving."""
    build = settings.build
    heights = {task.rows, max(task.rows, AR_RAW_DIST)}
    # The last block may run past the end only where the compiler chooses the layout.
    splits = {-(-task.rows // blocks) for blocks in range(1, task.rows + 1)}
    splits = {rows for rows in splits if rows >= AR_RAW_DIST and (settings.packs or task.rows % rows == 0)}
    for wanted in (build.QD // 2, build.QD, 2 * build.QD):
        heights.add(max((rows for rows in splits if rows <= wanted), default=task.rows))
    heights.add(min((rows for rows in splits if rows >= build.QD), default=task.rows))
    # The array holds about this many rows back, and the accumulator's queue must span them.
    enough = -(-8 * build.T // build.QD)
    padded = (min(rows, build.MAXDIM) for rows in (enough, 2 * enough, 4 * enough))
    heights.update(rows for rows in padded if rows > task.rows)
    return sorted(rows for rows in heights if rows <= MAX_NR)


def _chunks(task: Task, settings: Settings) -> list[int]:
    steps, words = task.recipe.steps, settings.build.WPR
    if steps <= words or not settings.packs:
        return [size for size in _divisors(steps) if size > 1 or steps == 1]
    # Each chunk of a folded K takes a band of rows, and the last is filled up with zero weights.
    bands = -(-steps // words)
    return sorted({-(-steps // count) for count in (bands, bands + 1, 2 * bands)})


def _weight_layouts(task: Task, mapping: Mapping, settings: Settings) -> list[tuple[str, ...]]:
    """The distinct layouts that take the fewest DRAM rows, or no more than the activations take anyway."""
    build, trips = settings.build, mapping.trips(task)
    if not settings.packs or not task.recipe.operands[task.recipe.products[0].weights].by_column:
        return [_STANDARD]
    tiles = math.prod(trips[axis] for axis in LOOPS[1:])
    spans: dict[tuple[str, ...], int] = {}
    for layout in (_STANDARD, *_PACKED):
        down = math.prod(trips[axis] for axis in layout)
        if tiles // down <= build.WPR:
            spans[tuple(axis for axis in layout if trips[axis] > 1)] = max(down * build.T, task.rows)
    least = min(spans.values(), default=0)
    # A few more rows can pay for longer loads.
    spare_rows = 64 * build.DMA_WORDS // build.WPR
    return sorted((layout for layout in spans if spans[layout] <= least + spare_rows), key=spans.__getitem__) or [
        _STANDARD
    ]
