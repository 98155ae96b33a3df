"""Classes whose methods are traced, and those with which a persistent block steps through tiles."""

import ast
from contextlib import suppress
from types import FunctionType
from typing import Any

from ..errors import CompileError
from . import math_op
from .allocate import alloc_var
from .statements.builder import refusal
from .thread_op import get_block_extent
from .tracer.function import macro
from .tracer.source import find_definition


def meta_class(cls: type) -> type:
    """Makes a macro of each method that stores to an element. The others stay plain Python."""
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and not name.startswith("__"):
            with suppress(CompileError):  # a method without source stays as it is
                targets = (node for node in ast.walk(find_definition(method).node) if isinstance(node, ast.Subscript))
                if any(isinstance(target.ctx, ast.Store) for target in targets):
                    setattr(cls, name, macro(method))
    return cls


class BaseTileScheduler:
    """Holds a block's place among the tiles. A subclass sets `_total_tiles` and defines `update_current_idx`."""

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        self._total_tiles: Any = 0
        for field in ("m_idx", "n_idx", "linear_idx", "current_iter") if stateful else ():
            variable = alloc_var("int32")
            variable.buffer.name = f"{name}_{field}" if name else field
            vars(self).update({field: variable, f"_{field}": variable})

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"this scheduler has no `{name}`; one with `stateful=False` has only `coord`")

    def update_current_idx(self, linear_idx: Any) -> None:
        raise refusal(f"{type(self).__name__} must define `update_current_idx`")

    def _go_to(self, tile: Any, trip: Any) -> None:
        self._linear_idx.store(tile)
        self._current_iter.store(trip)
        self.update_current_idx(self._linear_idx)

    def init(self, linear_init: Any) -> None:
        self._go_to(linear_init, 0)

    def next_tile(self, step: Any) -> None:
        self._go_to(self._linear_idx + step, self._current_iter + 1)

    def valid(self) -> Any:
        return self._linear_idx < self._total_tiles


class PersistentTileScheduler(BaseTileScheduler):
    """Deals a matrix of tiles to `num_workers` blocks in turn, in panels that are `swizzle_size` tiles wide.

    By default, the workers are the blocks along the grid's first axis.
    """

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: int = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        super().__init__(stateful, name)
        self.num_workers = math_op.max(get_block_extent() // cluster_size, 1) if num_workers is None else num_workers
        self.swizzle_size, self.cluster_size = swizzle_size, cluster_size
        self._order = 1 if column_major else -1
        self._length, self._panels_width = (math_op.ceildiv(num_m_tiles, cluster_size), num_n_tiles)[:: self._order]
        self._total_tiles = self._length * self._panels_width

    def coord(self, tile_id: Any) -> tuple[Any, ...]:
        """The row and the column of a tile."""
        panel = self._length * self.swizzle_size
        start, within = tile_id // panel * self.swizzle_size, tile_id % panel
        width = 1 if self.swizzle_size == 1 else math_op.clamp(self._panels_width - start, 1, self.swizzle_size)
        return (within // width, start + within % width)[:: self._order]

    def update_current_idx(self, linear_idx: Any) -> None:
        for variable, value in zip((self._m_idx, self._n_idx), self.coord(linear_idx), strict=True):
            variable.store(value)

    def next_tile(self, step: Any = None) -> None:
        super().next_tile(self.num_workers if step is None else step)
