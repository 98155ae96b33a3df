"""The FPU, as the meanings of its calls use it."""

from collections.abc import Callable

import numpy as np

from ..ir.formats import FIDELITIES
from ..ir.tensix import Tensix
from ..runtime.tensors import TILE
from .instructions import MATMUL, MULTIPLY
from .recording import SCRATCH, Patch, Recorder, tile_at


class Multiplier:
    """Each result goes to the tile `slot`. `dst` is that slot, or None if it is clean.

    An operand may be a row, a column or one number, which is spread over a tile.
    """

    slot = 0

    def __init__(self, tensix: Tensix, recorder: Recorder) -> None:
        self._recorder, self._fidelity = recorder, tensix.fidelity
        self._bits = (24, 24) if tensix.dst_is_32_bit else (11, 8)  # that are aligned, and that are kept

    def matmul(self, src_a: Patch, src_b: Patch, dst: Patch | None) -> Patch:
        """`dst + src_b @ src_a`."""
        return self._product(MATMUL, self._fidelity, src_a, src_b, dst)

    def elementwise(self, src_a: Patch, src_b: Patch, dst: Patch | None, fidelity: str = "") -> Patch:
        """`dst + src_a * src_b`, by default at the kernel's fidelity."""
        return self._product(MULTIPLY, fidelity or self._fidelity, src_a, src_b, dst)

    def apply(self, function: Callable[..., np.ndarray], src_a: Patch, src_b: Patch, dst: Patch | None = None) -> Patch:
        """A function of the operands' numbers, and of those of any `dst`."""
        held = [] if dst is None else [self.slot]
        self._recorder.apply(
            function, self.slot, self._whole(src_a, 0) // TILE**2, self._whole(src_b, 1) // TILE**2, *held
        )
        return tile_at(self.slot)

    def _product(self, kind: int, fidelity: str, src_a: Patch, src_b: Patch, dst: Patch | None) -> Patch:
        result, passes = tile_at(self.slot), FIDELITIES.index(fidelity) + 1
        factors = self._whole(src_a, 0), self._whole(src_b, 1)
        self._recorder.emit(kind, result.start, *factors, 0 if dst is None else -1, passes, *self._bits)
        return result

    def _whole(self, operand: Patch, register: int) -> int:
        if operand.is_tile:
            return operand.start
        self._recorder.move(whole := tile_at(SCRATCH[register]), operand)
        return whole.start
