"""The device calls that generated kernels make."""

from . import (
    chain,
    codecs,
    dataflow,
    fpu,
    lane_moves,
    masks,
    noc,
    pack_sfpu,
    pieces,
    printing,
    queues,
    registers,
    scalar,
    sfpu,
    table,
    wrapped_folds,
)

__all__ = [
    "chain",
    "codecs",
    "dataflow",
    "fpu",
    "lane_moves",
    "masks",
    "noc",
    "pack_sfpu",
    "pieces",
    "printing",
    "queues",
    "registers",
    "scalar",
    "sfpu",
    "table",
    "wrapped_folds",
]
