"""Rectangles of bytes in the DRAM regions. A launch reads regions A and B, and writes region C."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..mapper.layout import Placement


class Area(NamedTuple):
    region: str
    row: int
    column: int
    rows: int
    columns: int

    def of(self, regions: Mapping[str, np.ndarray]) -> np.ndarray:
        return regions[self.region][self.row : self.row + self.rows, self.column : self.column + self.columns]

    def overlaps(self, other: "Area") -> bool:
        down = self.row < other.row + other.rows and other.row < self.row + self.rows
        across = self.column < other.column + other.columns and other.column < self.column + self.columns
        return self.region == other.region and down and across


def area_of(placement: Placement, lanes: int) -> Area:
    return Area(placement.region, placement.row, placement.block * lanes, placement.rows, placement.blocks * lanes)
