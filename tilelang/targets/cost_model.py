"""What the library asks of a target when it picks block sizes."""

from dataclasses import dataclass

from ..ir.nodes import Module
from ..ir.numbers import numpy_dtype


@dataclass(frozen=True)
class GemmLoop:
    """A core's `blocks`, each a sum of `tiles` over `trips` that are `depth` tiles deep and read `bytes_a_trip`.

    After the first block only `fresh_bytes` of those are read, as a factor that every block shares stays in the core.
    `dtype` is that of the factors. In each trip, all the cores together read `unshared_bytes` that only one needs.
    """

    blocks: int
    trips: int
    tiles: int
    depth: int
    bytes_a_trip: int
    fresh_bytes: int
    dtype: str
    unshared_bytes: int = 0


class CostModel:
    """Quick estimates, made before there is a program to time. They may be in any one unit of time.

    This one knows no machine: it counts arithmetic operations, on a few cores with a cache each. A backend that knows
    its own overrides all of it. `mod` has the target's description and the options, and may have no function yet.
    """

    def __init__(self, mod: Module) -> None:
        self.cores = 4
        self.memory = 1 << 20  # the bytes that one block may use
        self.tile = 32  # a block's sides are multiples of this, which suits vectors of any width
        self.columns = 0  # of cores, if the options deal a grid's last axis to those

    def tile_bytes(self, dtype: str) -> int:
        return self.tile**2 * numpy_dtype(dtype).itemsize

    def sum_bytes(self) -> int:
        """Of a tile of a product's running sums."""
        return self.tile_bytes("float32")

    def gemm_loop(self, loop: GemmLoop) -> float:
        # Each trip reads and writes the sum.
        trip = loop.tiles * (loop.depth * self.product(loop.dtype) + 2 * self.arithmetic())
        return loop.blocks * loop.trips * (trip + self.read(loop.bytes_a_trip))

    def product(self, dtype: str) -> float:
        """Of two tiles."""
        return self.tile**3

    def arithmetic(self) -> float:
        """One pass over a tile, such as a sum of two."""
        return self.tile**2

    def exponential(self) -> float:
        """Of a tile."""
        return 16 * self.arithmetic()

    def op_latency(self) -> float:
        """What one more op costs beyond its tiles."""
        return self.arithmetic()

    def read(self, size: int) -> float:
        """Bringing this many bytes into a core."""
        return 16 * size
