"""The type of a tensor, as one launch sees it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import ir, tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, Var

from .attributes import Keyword
from .formats import Format

# What the host can work out of an index, by the names of NumPy's functions.
HOST_ARITHMETIC = {
    tirx.Add: "add",
    tirx.Sub: "subtract",
    tirx.Mul: "multiply",
    tirx.FloorDiv: "floor_divide",
    tirx.FloorMod: "mod",
}


class Placement(Keyword):
    """Where a tensor's pages are. Only passes see the last four, which are ways out of a queue and hold nothing."""

    DRAM = "dram"  # interleaved over the banks
    L1 = "l1"  # interleaved over the cores
    DRAM_SHARDED = "dram_sharded"
    L1_SHARDED = "l1_sharded"
    MAILBOX = "mailbox"  # in another core's queue
    GATHER = "gather"  # in the queues of all the cores that share a block
    PRINTER = "printer"
    GUARD = "guard"  # the writer tests what is stored there

    @property
    def is_in_l1(self) -> bool:
        return self in (Placement.L1, Placement.L1_SHARDED)


@dataclass(frozen=True)
class Distribution:
    """Which cores hold a tensor's pages, each as its x and y. In DRAM, x is a bank.

    The holders take turns: with pages, or, if the tensor is sharded, with shards, which are counted row by row.
    `tiles` and `shard` are then the shapes of the tensor and of one shard, in tiles.
    """

    holders: tuple[tuple[int, ...], ...]
    tiles: tuple[int, ...] = ()
    shard: tuple[int, ...] = ()

    @property
    def rank(self) -> int:
        """How many axes a kernel goes through to find a page's shard. ttnn merges those that it can."""
        axes = [(1, 1)]
        for extent, size in reversed(list(zip(self.tiles, self.shard, strict=True))):
            inner, inner_size = axes[-1]
            if inner == inner_size or (size == 1 and inner % inner_size == 0):
                axes[-1] = extent * inner, size * inner_size
            else:
                axes.append((extent, size))
        return len(axes)

    def turns(self) -> np.ndarray:
        """For each page, the index of its holder. Pages past the last of these repeat them."""
        if not self.shard:
            return np.arange(len(self.holders))
        shards = [-(-extent // size) for extent, size in zip(self.tiles, self.shard, strict=True)]
        positions = [index // size for index, size in zip(np.indices(self.tiles), self.shard, strict=True)]
        return np.ravel(np.ravel_multi_index(positions, shards)) % len(self.holders)


@dataclass(frozen=True)
class Layout:
    """For a tile's rows and then its columns: the tensor's axis, if any, and the chunks that it is cut into.

    Each chunk is padded to whole tiles. An axis that is not cut has the chunk 0. A ttnn tensor that
    `is_row_major` has no tiles, and a page for each row.
    """

    axes: tuple[int | None, ...]
    chunks: tuple[int, ...] = (0, 0)
    is_row_major: bool = False

    @staticmethod
    def native(rank: int) -> "Layout":
        """That of a ttnn tensor, whose last two axes are tiled."""
        return Layout((rank - 2 if rank > 1 else None, rank - 1 if rank else None))

    @staticmethod
    def row_major(rank: int) -> "Layout":
        return Layout((None, rank - 1 if rank else None), is_row_major=True)


@dataclass(frozen=True, eq=False)
class IndexMap:
    """Defines a tensor of the compiler's own, whose element at `axes` is that of the parameter `tensor` at `index`.

    It has that element only where each of `excesses` is negative. So a gather is a plain window of such a tensor.
    """

    tensor: str
    axes: tuple[Var, ...]
    index: tuple[Expr, ...]
    excesses: tuple[Expr, ...] = ()
    shape: tuple[int, ...] = ()  # only if the host gathers it, so that it is in memory after all

    def at(self, position: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
        values = dict(zip(self.axes, position, strict=True))
        index, excesses = nodes.substitute([list(self.index), list(self.excesses)], values)
        return list(index), list(excesses)


@dataclass(frozen=True)
class Fold:
    """A tensor's `axis` is cut into rows of `width`. Any later axes have the extent 1, and are dropped."""

    axis: int
    width: int


@dataclass(frozen=True)
class TensorType:
    """One *view* of the kernel's parameter `tensor`, whose shape it has. One that is only read may have several."""

    tensor: str
    dtype: str
    format: Format
    layout: Layout
    placement: Placement = Placement.DRAM
    is_read: bool = False
    is_written: bool = False
    safe_value: float = 0.0  # what a read outside it gives
    distribution: Distribution | None = None  # unless it is interleaved in DRAM
    is_flushed: bool = False  # the FPU reads its subnormals as zero, so the host must find them negligible
    gather: IndexMap | None = None  # by which the host makes this view, which then has the map's shape
    moves_pieces: bool = False  # some load or store is not whole tiles of it


def new_tensor(name: str, shape: tuple[nodes.Expr | int, ...], dtype: str, placement: Placement) -> Buffer:
    """A tensor of the compiler's own."""
    return placed(nodes.buffer(name, shape, dtype), placement)


def placed(tensor: Buffer, placement: Placement) -> Buffer:
    return nodes.qualified(tensor, "" if placement is Placement.DRAM else placement.value)


def placement_of(tensor: Buffer) -> Placement:
    return Placement(nodes.qualifiers_of(tensor) or Placement.DRAM)


def is_handle(variable: nodes.Var) -> bool:
    """Whether it stands for a tensor in a device call."""
    return isinstance(variable.ty, ir.PointerType)
