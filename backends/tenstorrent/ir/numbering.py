"""How a launch's cores are numbered. This file is also part of an export's run.py, so it imports nothing of ours."""

from collections.abc import Sequence
from typing import Any


def core_position(core: Any, grid: Sequence[int], subgrid: Sequence[int]) -> tuple[Any, Any]:
    """The logical x and y of a core. Cores are numbered subgrid by subgrid, and both run along x first."""
    (width, height), across = subgrid, grid[0] // subgrid[0]
    number, member = core // (width * height), core % (width * height)
    return number % across * width + member % width, number // across * height + member // width
