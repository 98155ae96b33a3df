"""The calls that move part of a tile. cpp/pieces.h says what their parameters mean.

A *piece* is some rows of one face, which lie side by side in a tensor and in L1, so that the NoC can copy them.
"""

from functools import partial
from typing import Any, NamedTuple

from .row import DATA_MOVERS, DeviceCall
from .table import add_control, add_row

FACE = 16  # the side of the four squares that a tile is stored as
STAGING_BYTES, STAGED_MOVES_BYTES = 16384, 2048  # as in cpp/staged_pieces.h


class Rectangle(NamedTuple):
    """The arguments that follow the tensor. `size` is an element's, in bytes."""

    page: Any
    across: Any
    row: Any
    column: Any
    row_step: Any
    page_step: Any
    is_row_major: Any
    address: Any
    block_across: Any
    block_row: Any
    block_column: Any
    rows: Any
    columns: Any
    widest: Any
    size: Any


def _moving(name: str, *helpers: str, cb: str = "") -> DeviceCall:
    rectangle = ", ".join(f"{{{field}}}" for field in Rectangle._fields)
    staging = ", get_write_ptr({cb})" if cb else ""
    return add_control(
        name,
        f"tensor {' '.join(Rectangle._fields)} {cb}",
        "dataflow/dataflow_api",
        DATA_MOVERS,
        cpp=f"{name}({{tensor}}, rectangle({rectangle}){staging})",
        helpers=("pieces", *helpers),
    )


READ = _moving("read_pieces")
READ_ON = add_row(
    "read_pieces_on",
    f"{' '.join(READ.params)} noc",
    None,
    READ.actions,
    f"{READ.cpp.removesuffix(')')}, {{noc}})",
    helpers=READ.helpers,
)
READ_STAGED = _moving("read_staged_pieces", "staged_pieces", cb="cb")  # for pieces that are not aligned as DRAM needs
WRITE = _moving("write_pieces")
_filling = partial(add_control, header="dataflow/dataflow_api", threads=DATA_MOVERS, helpers=("pieces", "fill_pieces"))
FILL = _filling("fill_pieces", "address block_across block_row block_column rows columns size value")
FILL_EDGE = _filling("fill_edge", "address block_across block_column rows size value")
ZEROS_BYTES = 512  # that the firmware keeps
MOVES = (READ, READ_ON, READ_STAGED, WRITE)
READS = (READ, READ_ON, READ_STAGED, FILL)  # these land at the read barrier
