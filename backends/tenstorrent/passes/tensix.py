"""The facts and options that these passes ask the module for."""

from dataclasses import dataclass

from tilelang.ir.nodes import Module
from tilelang.target.description import query


@dataclass(frozen=True)
class Tensix:
    tile: int  # the side of a tile
    dst_is_32_bit: bool
    dst_tiles: int
    safe_fidelity: str
    fidelity: str
    maximizes_dst: bool

    @staticmethod
    def of(mod: Module) -> "Tensix":
        is_32_bit = bool(query(mod, "options", "fp32_dest_acc_en"))
        width = "dst_32_bit" if is_32_bit else "dst_16_bit"
        safe = str(query(mod, "safe_fidelity", width))
        fidelity = str(query(mod, "options", "math_fidelity") or safe)
        return Tensix(
            query(mod, "tile"),
            is_32_bit,
            query(mod, "dst_tiles", width),
            safe,
            fidelity,
            bool(query(mod, "options", "maximize_dst")),
        )

    def tiles(self, extent: int) -> int:
        return -(-extent // self.tile)
