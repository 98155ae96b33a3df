"""Finds the grid that a table of tasks lies on."""

import math
from dataclasses import dataclass

import numpy as np

from .tasks import require


@dataclass(frozen=True, eq=False)
class Grid:
    """The task at a position has the parameters `origin + position @ steps`."""

    extents: list[int]
    origin: np.ndarray
    steps: np.ndarray


def grid_of(table: np.ndarray) -> Grid:
    """Each column in turn, the coarsest first, tells apart the tasks that the axes so far do not."""
    extents: list[int] = []
    cell = np.zeros(len(table), np.int64)  # each task's number on the axes so far, the first slowest
    for column in sorted(table.T, key=lambda column: len(np.unique(column))):
        least = np.full(math.prod(extents), column.max())
        np.minimum.at(least, cell, column)
        rest = column - least[cell]
        if rest.any():
            position = rest // np.gcd.reduce(rest)
            extents.append(int(position.max()) + 1)
            require(math.prod(extents) <= len(table))
            cell = cell * extents[-1] + position
    require(len(np.unique(cell)) == len(table))
    table = table[np.argsort(cell)]
    steps = table[[math.prod(extents[axis + 1 :]) for axis in range(len(extents))]] - table[0]
    positions = np.indices(extents, np.int64).reshape(len(extents), len(table)).T
    require((table == table[0] + positions @ steps).all())
    return Grid(extents, table[0], steps)
