"""The calls that take tiles from circular buffers, through the FPU, into DST."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .row import DeviceCall
from .table import add_init, add_row


def _move(name: str, header: str, meaning: Callable[..., Any], **columns: Any) -> DeviceCall:
    actions = {"unpack": "unpack_tile", "math": "move_to_dst"}
    return add_row(name, "cb tile dst", header, actions, meaning=meaning, formats=("cb", "cb"), **columns)


def _broadcast(kind: str, meaning: Callable[..., Any]) -> DeviceCall:
    name, header, template = f"unary_bcast_{kind.lower()}", "compute/bcast", f"<BroadcastType::{kind}>"
    init = add_init(f"{name}_init", "cb", header, f"unary_bcast_init{template}")
    uninit = add_init(f"{name}_uninit", "cb", header, f"unary_bcast_uninit{template}", "uninit")
    return _move(name, header, meaning, cpp=f"unary_bcast{template}", init=init, uninit=uninit)


COPY = _move(
    "copy_tile",
    "compute/tile_move_copy",
    lambda x: x,
    init=add_init("copy_init", "cb", "compute/tile_move_copy"),
)
TRANSPOSE = _move(
    "transpose_tile",
    "compute/transpose",
    np.transpose,
    init=add_init("transpose_init", "cb", "compute/transpose"),
)
SPREAD_COLUMN = _broadcast("COL", lambda x: x[:, :1])
SPREAD_ROW = _broadcast("ROW", lambda x: x[:1, :])
SPREAD_SCALAR = _broadcast("SCALAR", lambda x: x[:1, :1])

# One call is one step along K: `rows` tiles of a, `depth` apart, times `columns` adjacent tiles of b.
MATMUL = add_row(
    "matmul_block",
    "cb_a cb_b tile_a tile_b dst transpose columns rows depth",
    "compute/matmul",
    {"unpack": "unpack_factors", "math": "multiply"},
    meaning=lambda a, b, transpose: a[:, None] @ (b.swapaxes(1, 2) if transpose else b)[None],
    init=add_init("matmul_block_init", "cb_a cb_b transpose columns rows depth", "compute/matmul"),
    formats=("cb_b", "cb_a"),
)


def _reduce(kind: str, combine: np.ufunc, axis: int) -> DeviceCall:
    direction = "ROW" if axis == 1 else "COL"
    name, header = f"reduce_{kind}_{direction.lower()}", "compute/reduce"
    template = f"<PoolType::{kind.upper()}, ReduceDim::REDUCE_{direction}>"
    return add_row(
        name,
        "cb cb_scaler cb_out tile dst",
        header,
        {"unpack": "unpack_with_scaler", "math": "reduce"},
        f"reduce_tile{template}({{cb}}, {{cb_scaler}}, {{tile}}, 0, {{dst}})",
        meaning=lambda tiles: combine.reduce(tiles, axis=axis, keepdims=True),
        init=add_init(f"{name}_init", "cb cb_scaler cb_out", header, f"reduce_init{template}"),
        uninit=add_init("reduce_uninit", "cb", header, action="uninit"),
        # A row sum is a matrix product with the scaler, which swaps the operands.
        formats=("cb_scaler", "cb") if (kind, axis) == ("sum", 1) else ("cb", "cb_scaler"),
    )


# By the kind of reduction and the axis that it collapses.
REDUCE = {
    (kind, axis): _reduce(kind, combine, axis)
    for kind, combine in (("sum", np.add), ("max", np.maximum))
    for axis in (0, 1)
}
