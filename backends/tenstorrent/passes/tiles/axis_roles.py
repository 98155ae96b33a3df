"""Decides which axis of each value runs down a tile's rows, and which across its columns.

The other axes, called batch axes, count whole tiles. A vector can lie either way, and gets the way of its
neighbours, so that a row's sum stays a column from its reduction to its broadcast.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Region


@dataclass(frozen=True)
class Roles:
    """Axes of extent 1 have no role."""

    row: int | None = None
    column: int | None = None
    batch: tuple[int, ...] = ()

    @staticmethod
    def default(value: Buffer) -> "Roles":
        axes = long_axes(value)
        return Roles(axes[-2] if len(axes) > 1 else None, axes[-1] if axes else None, axes[:-2])

    @staticmethod
    def densest(value: Buffer, side: int) -> "Roles":
        """For three axes or more: the default, unless another axis down the rows leaves less padding."""
        axes, shape = long_axes(value), nodes.static_shape(value)
        row = max(reversed(axes[:-1]), key=lambda axis: shape[axis] / -(-shape[axis] // side))
        return Roles(row, axes[-1], tuple(axis for axis in axes[:-1] if axis != row))

    @staticmethod
    def of_matrix(value: Buffer, transposed: bool = False) -> "Roles":
        rank, long = len(value.shape), long_axes(value)
        row, column = (axis if axis in long else None for axis in (rank - 2, rank - 1))
        return Roles(column, row) if transposed else Roles(row, column)

    def through(self, pairs: dict[int, int]) -> "Roles":
        """The roles that paired axes of another value get from these."""
        row, column = (None if axis is None else pairs.get(axis) for axis in (self.row, self.column))
        return Roles(row, column, tuple(sorted(pairs[axis] for axis in self.batch if axis in pairs)))

    def upright(self) -> "Roles":
        """These roles, with the row axis before the column axis."""
        if self.row is None or self.column is None or self.row < self.column:
            return self
        return Roles(self.column, self.row, self.batch)

    @property
    def axes(self) -> tuple[int | None, ...]:
        return (*self.batch, self.row, self.column)

    @property
    def long_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in self.axes if axis is not None)


def long_axes(value: Buffer) -> tuple[int, ...]:
    return tuple(axis for axis, extent in enumerate(nodes.static_shape(value)) if extent > 1)


def paired_axes(op: tile.Map, load: nodes.Load) -> dict[int, int] | None:
    """For each axis of the map's result that moves `load`, the axis of the loaded value that it moves.

    None if the axes do not pair up, as in `x[i, j // 2]`, `x[i, i]` or `x[index[i]]`.
    """
    if tile.tile_loads(list(load.indices)):
        return None
    pairs: dict[int, int] = {}
    for axis in long_axes(load.source):
        stepped = indices.stepped_by(load.indices[axis], op.axes)
        moved = [n for n, variable in enumerate(op.axes) if stepped and variable.same_as(stepped[0])]
        if stepped is None or (moved and moved[0] in pairs):
            return None
        pairs.update(dict.fromkeys(moved, axis))
    return pairs


def same_axes(a: Buffer, b: Buffer) -> dict[int, int]:
    return dict(zip(long_axes(a), long_axes(b), strict=True))


def transfer_roles(value: Buffer, window: Region, wanted: Roles) -> Roles:
    """The roles nearest to `wanted` that a value can have as it enters or leaves a tensor."""
    axes = long_axes(value)
    if len(axes) == 1 and not wanted.batch:
        # A vector lies as it does in a ttnn tensor, and is turned on the chip.
        shape, extents = window.source.shape, nodes.extents_of(window)
        runs_down = len(shape) >= 2 and int(extents[-2]) > 1
        # No layout of ttnn's serves one column of several, so that may lie either way.
        is_column = runs_down and (nodes.as_int(shape[-1]) == 1 or wanted.row is not None)
        return Roles(axes[0]) if is_column else Roles(None, axes[0])
    return wanted if wanted.long_axes == axes else Roles.default(value)


def _comes_from_scalar_code(op: tile.TileOp) -> bool:
    if isinstance(op, tile.Map):
        return any(paired_axes(op, load) is None for load in tile.tile_loads(op.expr))
    return isinstance(op, tile.Load) and tile.is_scratch(op.window.source)


def assign_roles(ops: Sequence[tile.TileOp], side: int) -> dict[Buffer, Roles]:
    """Roles spread from the values of highest rank to their neighbours; the first to arrive stays."""
    neighbours: dict[Buffer, list[tuple[Buffer, dict[int, int]]]] = defaultdict(list)

    def link(a: Buffer, b: Buffer, pairs: dict[int, int]) -> None:
        neighbours[a].append((b, pairs))
        neighbours[b].append((a, {theirs: ours for ours, theirs in pairs.items()}))

    seeds: list[tuple[Buffer, Roles]] = []
    for op in sorted(ops, key=lambda op: not isinstance(op, tile.Reduce)):
        if isinstance(op, tile.Reduce):
            link(op.source, op.result, {axis: axis for axis in long_axes(op.result)})
        elif isinstance(op, tile.Carry | tile.Scan):
            link(op.source, op.result, same_axes(op.source, op.result))
        elif isinstance(op, tile.Gemm):
            seeds += [(value, Roles.of_matrix(value)) for value in (op.result, *op.operands)]
        elif isinstance(op, tile.Map):
            for load in tile.tile_loads(op.expr):
                link(op.result, load.source, paired_axes(op, load) or {})
    # Scalar code writes a value's axes in any order at the same cost.
    free = [op.result for op in ops if _comes_from_scalar_code(op) and len(long_axes(op.result)) > 2]
    loads = [op for op in ops if isinstance(op, tile.Load) and op.result not in set(free)]
    seeds += [(op.result, transfer_roles(op.result, op.window, Roles.default(op.result))) for op in loads]
    seeds += [(value, Roles.densest(value, side)) for value in free]
    seeds += [(op.result, Roles.default(op.result)) for op in ops if op.result is not None]

    roles: dict[Buffer, Roles] = {}
    for seed in sorted(seeds, key=lambda seed: -len(long_axes(seed[0]))):
        pending = deque([seed])
        while pending:
            value, found = pending.popleft()
            if value not in roles and sorted(found.long_axes) == list(long_axes(value)):
                roles[value] = found.upright()
                pending.extend((other, roles[value].through(pairs)) for other, pairs in neighbours[value])
    return roles
