"""The calls that take tiles from circular buffers, through the FPU, into DST."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import numerics
from .row import DeviceCall
from .table import add_init, add_row

# The inits of copies and elementwise calls leave the SFPU as it was. No other is known to.
_fpu_init = partial(add_init, units=("fpu",))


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
    init=_fpu_init("copy_init", "cb", "compute/tile_move_copy"),
)
TRANSPOSE = _move(
    "transpose_tile",
    "compute/transpose",
    lambda x: x.transpose(),
    init=add_init("transpose_init", "cb", "compute/transpose"),
)
SPREAD_COLUMN = _broadcast("COL", lambda x: x[:, :1])
SPREAD_ROW = _broadcast("ROW", lambda x: x[:1, :])
SPREAD_SCALAR = _broadcast("SCALAR", lambda x: x[:1, :1])


def _through_fpu(read: DeviceCall, header: str) -> DeviceCall:
    assert read.meaning is not None
    actions = {"unpack": "unpack_tile", "math": "move_through_fpu"}
    columns = {"meaning": read.meaning, "init": read.init, "uninit": read.uninit, "formats": read.formats}
    return add_row(f"{read.name}_through_fpu", "cb tile dst", f"compute/{header}", actions, read.cpp, **columns)


# The same calls, on a circular buffer that feeds the FPU. For float32 they are twice as fast, and keep only tf32.
THROUGH_FPU = {
    read: _through_fpu(read, header)
    for read, header in {COPY: "tile_move_copy", TRANSPOSE: "transpose", SPREAD_COLUMN: "bcast"}.items()
}
COPY_THROUGH_FPU = THROUGH_FPU[COPY]


def _keeping_bits(read: DeviceCall, spread: str) -> DeviceCall:
    name, header, template = f"{read.name}_bits", "compute/bcast", f"BroadcastType::{spread}"
    assert read.meaning is not None and read.init is not None
    init_cpp = f"read_bits_init<{template}, {str(read is TRANSPOSE).lower()}>"
    init = add_init(f"{name}_init", "cb", header, init_cpp, helpers=("read_bits",), units=read.init.units)
    return _move(name, header, read.meaning, cpp=f"read_bits<{template}>", init=init, helpers=("read_bits",))


# By the call that each stands for. Between them, those lose a bfloat16 tile's NaN, -0 and subnormals.
KEEPING_BITS = {
    read: _keeping_bits(read, spread)
    for read, spread in {
        COPY: "NONE", TRANSPOSE: "NONE", SPREAD_COLUMN: "COL", SPREAD_ROW: "ROW", SPREAD_SCALAR: "SCALAR",
    }.items()
}  # fmt: skip

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, multiplier, _dst: multiplier.apply(numerics.fpu_sum, a, b),
    "sub": lambda a, b, multiplier, _dst: multiplier.apply(lambda x, y: numerics.fpu_sum(x, -y), a, b),
    "mul": lambda a, b, multiplier, dst: multiplier.elementwise(a, b, dst),
}


def _elementwise(operator: str, read: DeviceCall, suffix: str) -> DeviceCall:
    header, arithmetic, spread = (
        "compute/bcast" if suffix else "compute/eltwise_binary",
        _ARITHMETIC[operator],
        read.meaning,
    )
    assert spread is not None
    return add_row(
        f"{operator}_tiles{suffix}",
        "cb_a cb_b tile_a tile_b dst",
        header,
        {"unpack": "unpack_pair", "math": "combine_pair"},
        meaning=lambda a, b, *rest: arithmetic(a, spread(b), *rest),
        init=_fpu_init(f"{operator}{suffix}_init", "cb_a cb_b", header),
        formats=("cb_a", "cb_b"),
        accumulates=operator == "mul",
    )


def _reusing_dst(operator: str, is_first: bool) -> DeviceCall:
    register, arithmetic = "SRCA" if is_first else "SRCB", _ARITHMETIC[operator]
    name, template = f"{operator}_reuse_dest", f"<EltwiseBinaryReuseDestType::DEST_TO_{register}>"
    return add_row(
        f"{name}_{register.lower()}",
        "cb tile dst",
        "compute/eltwise_binary",
        {"unpack": "unpack_tile", "math": "combine_with_dst"},
        f"{name}_tiles{template}",
        meaning=arithmetic if is_first else lambda held, tile, *rest: arithmetic(tile, held, *rest),
        init=_fpu_init(f"{name}_{register.lower()}_init", "cb", "compute/eltwise_binary", f"{name}_init{template}"),
        formats=("cb", "cb"),
    )


_READS = {COPY: "", SPREAD_COLUMN: "_bcast_cols", SPREAD_ROW: "_bcast_rows", SPREAD_SCALAR: "_bcast_scalar"}
# By operator, and by the call that would read the second tile as this one does.
ON_TILES = {(op, read): _elementwise(op, read, suffix) for op in _ARITHMETIC for read, suffix in _READS.items()}
# A product's later passes can wipe out the infinity that its first has left. This has none, so an overflow stays.
MULTIPLY_IN_ONE_PASS = add_row(
    "multiply_in_one_pass",
    "cb_a cb_b tile_a tile_b dst",
    "compute/eltwise_binary",
    ON_TILES["mul", COPY].actions,
    meaning=lambda a, b, multiplier, dst: multiplier.elementwise(a, b, dst, "LoFi"),
    init=_fpu_init(
        "multiply_in_one_pass_init", "cb_a cb_b", "compute/eltwise_binary", helpers=("multiply_in_one_pass",)
    ),
    formats=("cb_a", "cb_b"),
    helpers=("multiply_in_one_pass",),
    accumulates=True,
)
# A slot and a tile, into that slot. "rsub" subtracts the slot from the tile.
ON_DST = {**{op: _reusing_dst(op, True) for op in _ARITHMETIC}, "rsub": _reusing_dst("sub", False)}


def _matmul(name: str, init: str, shape: str) -> DeviceCall:
    return add_row(
        name,
        f"cb_a cb_b tile_a tile_b dst transpose {shape}",
        "compute/matmul",
        {"unpack": "unpack_factors", "math": "multiply"},
        "" if shape else name + "({cb_a}, {cb_b}, {tile_a}, {tile_b}, {dst})",
        meaning=lambda multiplier, a, b, transpose, dst: multiplier.matmul(b.transpose() if transpose else b, a, dst),
        init=add_init(init, f"cb_a cb_b transpose {shape}", "compute/matmul"),
        formats=("cb_b", "cb_a"),
        accumulates=True,
    )


# One call is one step along K: `rows` tiles of a, `depth` apart, times `columns` adjacent tiles of b.
MATMUL = _matmul("matmul_block", "matmul_block_init", "columns rows depth")
MATMUL_TILES = _matmul("matmul_tiles", "matmul_init", "")
MATMULS = (MATMUL, MATMUL_TILES)


def _sum(axis: int, multiplier: Any, tile: Any, scaler: Any, dst: Any) -> Any:
    return multiplier.matmul(scaler, tile, dst)[:, :1] if axis == 1 else multiplier.matmul(tile, scaler, dst)[:1]


def _max(axis: int, multiplier: Any, tile: Any, scaler: Any, dst: Any) -> Any:
    spread = multiplier.apply(partial(_maxima, axis), tile, scaler, dst)
    return spread[:, :1] if axis == 1 else spread[:1]


def _maxima(axis: int, tile: np.ndarray, scaler: np.ndarray, dst: np.ndarray | None = None) -> Any:
    """A NaN is the greatest number or the least, by its sign."""
    lanes = (numerics.plus_zero(tile) * scaler).max(axis, keepdims=True)
    return lanes if dst is None else np.maximum(lanes, numerics.plus_zero(dst.take([0], axis)))


def _reduce(kind: str, meaning: Callable[..., Any], axis: int) -> DeviceCall:
    direction = "ROW" if axis == 1 else "COL"
    name, header = f"reduce_{kind}_{direction.lower()}", "compute/reduce"
    template = f"<PoolType::{kind.upper()}, ReduceDim::REDUCE_{direction}>"
    return add_row(
        name,
        "cb cb_scaler cb_out tile dst",
        header,
        {"unpack": "unpack_with_scaler", "math": "reduce"},
        f"reduce_tile{template}({{cb}}, {{cb_scaler}}, {{tile}}, 0, {{dst}})",
        meaning=partial(meaning, axis),
        init=add_init(f"{name}_init", "cb cb_scaler cb_out", header, f"reduce_init{template}"),
        uninit=add_init("reduce_uninit", "cb", header, action="uninit"),
        # A row sum is a matrix product with the scaler, which swaps the operands.
        formats=("cb_scaler", "cb") if (kind, axis) == ("sum", 1) else ("cb", "cb_scaler"),
        accumulates=True,
    )


# By the kind of reduction and the axis that it collapses.
REDUCE = {
    (kind, axis): _reduce(kind, meaning, axis) for kind, meaning in (("sum", _sum), ("max", _max)) for axis in (0, 1)
}
_ROW_MAXIMUM = REDUCE["max", 1]
# A row maximum that leaves its slot unreadable, until the call above has taken one more tile into it.
POOL_ROWS = add_row(
    "pool_rows",
    " ".join(_ROW_MAXIMUM.params),
    "compute/reduce",
    {"unpack": "unpack_with_scaler", "math": "pool"},
    "pool_rows({cb}, {cb_scaler}, {tile}, {dst})",
    meaning=_ROW_MAXIMUM.meaning,
    init=_ROW_MAXIMUM.init,
    uninit=_ROW_MAXIMUM.uninit,
    formats=_ROW_MAXIMUM.formats,
    helpers=("pool_rows",),
    accumulates=True,
)
