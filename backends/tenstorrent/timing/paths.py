"""The critical path: what the longest chain of dependent events in a launch spends its time on.

A *path* says how the time from the start of the launch to some event divides among the parts of the chip. Each thread
has one, and so has everything that a thread can wait for. A thread that has to wait takes over the path of what it
waited for. So the thread that ends last ends with the critical path, and no log of events is needed.
The methods are compiled by translate.py, and keep to what that allows.
"""

import numpy as np

from ..ir.costs import THREADS
from .instructions import NOCS

# A path's fields. The first are the five threads, and `UNTIL` is the time that all of them add up to.
FIRST_NOC = len(THREADS)
DRAM, LATENCY, LAUNCH, UNTIL, PATH_FIELDS = range(FIRST_NOC + NOCS, FIRST_NOC + NOCS + 5)


def integers(size: int, value: int = 0) -> np.ndarray:
    """An array that compiled code can take. One of zeros uses no memory until it is written."""
    if value:
        return np.full(max(size, 1), value, np.int64)
    return np.zeros(max(size, 1), np.int64)


class Paths:
    """A path is known by its number."""

    def __init__(self, count: int) -> None:
        self.paths = integers(count * PATH_FIELDS)

    def extend(self, path: int, part: int, time: int) -> None:
        """Charges the time from the path's end until `time` to one part."""
        start = path * PATH_FIELDS
        self.paths[start + part] += time - self.paths[start + UNTIL]
        self.paths[start + UNTIL] = time

    def copy_path(self, source: int, target: int) -> None:
        for field in range(PATH_FIELDS):
            self.paths[target * PATH_FIELDS + field] = self.paths[source * PATH_FIELDS + field]

    def end_of(self, path: int) -> int:
        return self.paths[path * PATH_FIELDS + UNTIL]
