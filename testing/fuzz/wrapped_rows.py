"""Writes kernels with a few short rows, for a chip with cores to spare. The compiler wraps them to fill tiles."""

from dataclasses import replace

from .long_rows import RowWriter


class _Writer(RowWriter):
    STEPS = ["map", "reduce"] * 3 + ["load", "reducer", "statistic", "nested", "index", "strike_out", "strike_out"]

    def sizes(self):
        return 1, self.choose([1, 4, 32, 32, 20, 64]), self.choose([64, 80, 128, 128, 160, 256, 384]), 16


def wrapped_row_program(random):
    return replace(_Writer(random).program(), machine={"grid": random.choice([[8, 8], [4, 2], [2, 2]])})
