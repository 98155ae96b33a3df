"""The type of a tensor, as one launch sees it."""

from dataclasses import dataclass

from tvm import ir

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer

from .attributes import Keyword
from .formats import Format


class Placement(Keyword):
    """Where a tensor's pages are. Only passes see the last two, which are ways out of a queue and hold nothing."""

    DRAM = "dram"  # interleaved over the banks
    MAILBOX = "mailbox"  # in another core's queue
    PRINTER = "printer"


@dataclass(frozen=True)
class Layout:
    """For a tile's rows and then its columns: the tensor's axis, if any, and the chunks that it is cut into.

    Each chunk is padded to whole tiles. An axis that is not cut has the chunk 0.
    """

    axes: tuple[int | None, ...]
    chunks: tuple[int, ...] = (0, 0)

    @staticmethod
    def native(rank: int) -> "Layout":
        """That of a ttnn tensor, whose last two axes are tiled."""
        return Layout((rank - 2 if rank > 1 else None, rank - 1 if rank else None))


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
