"""The facts of a Tensix core, as a module's target and options have set it up."""

from dataclasses import dataclass
from typing import Any

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Module
from tilelang.targets.description import query

from .types import ProgramType

# A read from DRAM must land at the same place in a line of this many bytes, by TT-Metal's noc_parameters.h.
_DRAM_LINES = {"wormhole": 32, "blackhole": 64}


def option(mod: Module, name: str) -> Any:
    return query(mod, "options", name)


@dataclass(frozen=True)
class Tensix:
    tile: int  # the side of a tile
    dst_is_32_bit: bool
    dst_sections: int  # two halves, or one whole
    dst_tiles: int  # in a section
    safe_fidelity: str
    fidelity: str
    dram_line: int

    @staticmethod
    def of(mod: Module) -> "Tensix":
        asked = option(mod, "fp32_dest_acc_en")
        # Before there is a kernel, plans are made for the wider DST, in which sums are kept.
        chosen = ProgramType.of(mod["main"]).dst_is_32_bit if "main" in mod else True
        is_32_bit = chosen if asked is None else bool(asked)
        width = "dst_32_bit" if is_32_bit else "dst_16_bit"
        safe = str(query(mod, "safe_fidelity", width))
        fidelity = str(option(mod, "math_fidelity") or safe)
        sections = 1 if option(mod, "dst_full_sync_en") else 2
        tiles = 2 * int(query(mod, "dst_tiles", width)) // sections
        if (capacity := int(option(mod, "dst_capacity"))) > tiles:
            hint = "dst_full_sync_en=True and fp32_dest_acc_en=False each double that"
            raise CompileError(f"dst_capacity is {capacity}, and a section of DST has {tiles} tiles", hint=hint)
        line = _DRAM_LINES[str(query(mod, "arch"))]
        return Tensix(query(mod, "tile"), is_32_bit, sections, capacity or tiles, safe, fidelity, line)

    def tiles(self, extent: int) -> int:
        return -(-extent // self.tile)

    def tile_counts(self, value: Buffer) -> list[int]:
        """Along each axis of a value that has its tile axes last."""
        *batch, rows, columns = nodes.static_shape(value)
        return [*batch, self.tiles(rows), self.tiles(columns)]
