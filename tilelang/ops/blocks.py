"""Block sizes, from the shape and the target's cost model: enough blocks for the cores, each of which fits a core."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from ..math import cdiv
from ..targets.cost_model import CostModel, GemmLoop

_TILES_A_STEP = 4  # each pass over a block has an overhead, so more passes want larger blocks
_STEPS_OF_A_SUM = 2  # it makes each term, and adds it
_FAR = 1.3  # how much longer a product takes whose blocks are no even shards of its result
_BESIDE_TENSORS = 2 / 3  # of a core's memory
_SUM = "float32"  # as wide as any dtype in which sums are kept


@dataclass(frozen=True)
class Sizer:
    """A public method sizes one kind of kernel. `buffers` has a dtype for each block-sized array that it keeps."""

    costs: CostModel
    memory: int  # the bytes that one block may use

    def pointwise(self, batch: int, rows: int, columns: int, buffers: Sequence[str]) -> tuple[int, int]:
        """Small blocks, so that a core's reading, computing and writing overlap."""
        down, across = self._tiles(rows), self._tiles(columns)
        for_a_core = self._waves(batch * down * across)
        most = min(4 if for_a_core < 64 else 8, for_a_core, self.memory // (2 * self._bytes(buffers)))
        width = _even(across, most)
        return self._extent(_even(down, most // width), rows), self._extent(width, columns)

    def along_rows(self, batch: int, rows: int, length: int, buffers: Sequence[str], steps: int) -> tuple[int, int]:
        """Whole rows, however long they are. The work has `steps` passes."""
        down, across = self._tiles(rows), self._tiles(length)
        room = self.memory // self._bytes(buffers)
        most = min(min(room, steps * _TILES_A_STEP) // across, self._waves(batch * down))
        return self._extent(_even(down, most), rows), max(length, 1)

    def matmul(
        self,
        batch: int,
        m: int,
        n: int,
        k: int,
        dtype: str,
        moved: Sequence[str],
        products: int = 1,
        sums_rows: bool = False,
    ) -> tuple[int, ...]:
        """Rows, columns and depth. `moved` has the dtypes of the result, and of what is loaded for its epilogue.

        A block may make several `products` with one left factor. If it `sums_rows`, it also goes through that factor.
        """
        down, across, deep = self._tiles(m), self._tiles(n), self._tiles(k)
        factor_bytes = self.costs.tile_bytes(dtype)
        if self.costs.columns and batch > 1:
            size = self._matmul_by_columns(batch, down, across, deep, dtype, moved, products)
            return tuple(map(self._extent, size, (m, n, k)))

        def memory(bm: int, bn: int, bk: int) -> int:
            return 2 * ((bm + products * bn) * bk * factor_bytes + bm * bn * self._bytes([*[_SUM] * products, *moved]))

        def time(bm: int, bn: int, bk: int) -> float:
            blocks = self._waves(count := batch * cdiv(down, bm) * cdiv(across, bn))
            cores = min(count, self.costs.cores)
            # A factor that all blocks share is read by the first alone.
            wide = products * bn
            unshared = (bm if bm < down else 0) + (wide if bn < across else 0)
            read, fresh = (bm + wide) * bk * factor_bytes, unshared * bk * factor_bytes
            own = ((bm if bn == across else 0) + (wide if bm == down else 0)) * bk * factor_bytes
            loop = GemmLoop(blocks, cdiv(deep, bk), bm * wide, bk, read, fresh, dtype, own * cores)
            summing = blocks * bm * deep * _STEPS_OF_A_SUM * self.costs.arithmetic() if sums_rows else 0
            # The last block's result is written while nothing else happens.
            return summing + self.costs.gemm_loop(loop) + self.costs.read(bm * bn * self._bytes(moved[:1]))

        sizes = [sorted({_even(tiles, most) for most in (1, 2, 4, 8, 16)}) for tiles in (down, across, deep)]
        fitting = [size for size in product(*sizes) if memory(*size) <= self.memory] or [(1, 1, 1)]
        return tuple(map(self._extent, min(fitting, key=lambda size: time(*size)), (m, n, k)))

    def _matmul_by_columns(
        self, batch: int, down: int, across: int, deep: int, dtype: str, moved: Sequence[str], products: int
    ) -> tuple[int, int, int]:
        """In tiles. A column of cores takes whole matrices, which lie in those cores' own memories."""
        costs, factor_bytes, bk = self.costs, self.costs.tile_bytes(dtype), _even(deep, _TILES_A_STEP)
        passing = costs.read(2 * factor_bytes) - costs.read(factor_bytes)  # a tile over a link

        def memory(bm: int, bn: int) -> int:
            results = bm * bn * (products * costs.sum_bytes() + self._bytes(moved))
            return 2 * (bm + products * bn) * bk * factor_bytes + results

        def time(bm: int, bn: int) -> float:
            waves = cdiv(cdiv(batch, costs.columns) * cdiv(down, bm) * cdiv(across, bn), costs.cores // costs.columns)
            computing = bm * bn * (products * deep * costs.product(dtype) + len(moved) * costs.arithmetic())
            # What cores share is read and then sent. Weights that every block needs may stay from wave to wave.
            rows = bm * deep * passing * (2 if bn < across else 1)
            stay = bn == across and memory(bm, bn) + products * bn * deep * factor_bytes <= self.memory
            weights = products * bn * deep * passing * (2 / waves if stay else 2)
            ends = ((bm + bn) * bk + bm * bn) * passing
            is_scattered = down % bm or (waves > 1 and bn < across)
            return (waves * (max(computing, rows, weights) + costs.op_latency()) + ends) * (_FAR if is_scattered else 1)

        sizes = [sorted({_even(tiles, most) for most in range(1, tiles + 1)}) for tiles in (down, across)]
        fitting = [size for size in product(*sizes) if memory(*size) <= self.memory * _BESIDE_TENSORS] or [(1, 1)]
        bm, bn = min(fitting, key=lambda size: time(*size))
        return bm, bn, bk

    def attention(self, heads: int, queries: int, keys: int, depth: int, dtype: str) -> tuple[int, int]:
        """The queries of a block, and the keys of one trip."""
        down, across, deep = self._tiles(queries), self._tiles(keys), self._tiles(depth)
        costs, input_bytes = self.costs, self.costs.tile_bytes(dtype)

        def memory(bm: int, bn: int) -> int:
            # The inputs and the result are double-buffered. A row has four copies of its scores and of its output,
            # and ten tiles for its maxima, sums and scales.
            return 4 * (bm + bn) * deep * input_bytes + bm * (4 * (deep + bn) + 10) * costs.tile_bytes(_SUM)

        def time(bm: int, bn: int) -> float:
            # A tile of scores is in two products, and is scaled, shifted, reduced twice and stored.
            score = 2 * deep * costs.product(dtype) + costs.exponential() + 5 * costs.arithmetic()
            # The running maximum, sum and output are updated once a trip, however many keys it takes.
            row = costs.exponential() + (4 * deep + 8) * costs.arithmetic()
            trip = bm * (bn * score + row) + 8 * costs.op_latency() + costs.read(2 * bn * deep * input_bytes)
            return self._waves(heads * cdiv(down, bm)) * cdiv(across, bn) * trip

        sizes = [sorted({_even(tiles, most) for most in (1, 2, 4, 8)}) for tiles in (down, across)]
        fitting = [size for size in product(*sizes) if memory(*size) <= self.memory] or [(1, 1)]
        bm, bn = min(fitting, key=lambda size: time(*size))
        # One mask of the scores serves keys in whole tiles. With a ragged tile, each step would have its own.
        return self._extent(bm, queries), bn * costs.tile if keys > costs.tile else max(keys, 1)

    def _waves(self, blocks: int) -> int:
        return cdiv(blocks, self.costs.cores)

    def _bytes(self, dtypes: Iterable[str]) -> int:
        """Of one tile of each."""
        return sum(map(self.costs.tile_bytes, dtypes))

    def _tiles(self, size: int) -> int:
        return max(cdiv(size, self.costs.tile), 1)

    def _extent(self, tiles: int, size: int) -> int:
        """A block that covers an axis is cut to it, so that nothing is masked."""
        return max(min(tiles * self.costs.tile, size), 1)


def _even(tiles: int, most: int) -> int:
    """The size, up to `most`, that cuts `tiles` into the fewest and most equal parts."""
    return cdiv(tiles, cdiv(tiles, max(most, 1)))
