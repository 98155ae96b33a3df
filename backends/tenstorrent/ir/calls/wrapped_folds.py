"""The calls that reduce rows which wrap round within a tile, as `passes/blocks/wrap_rows.py` lays them out.

A call's text, such as "max float 8", has the kind of reduction, the kind of number and how many rows the tile holds.
Every element gets the total of its row. A maximum or a minimum of floats skips NaN only in its form `WITH_NAN`.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilelang.errors import CompileError
from tilelang.ir.ops import REDUCTIONS

from .row import DeviceCall
from .sfpu import FOLDS
from .sfpu_meanings import as_computed, by_rank
from .sfpu_rows import API, CUSTOM_INIT, IN_DST
from .table import add_row

HEIGHTS = (16, 8, 4)  # one vector of the SFPU has four rows
_SIDE = _VECTORS = 32
_ROTATIONS, _HALVINGS = 14, 3  # the instructions that move a vector's lanes, and the steps that combine them
_NAN_TEST = 4
# The instructions that combine two vectors, with their stalls.
_COMBINING = {"Sum": 2, "Max": 2, "Min": 2, "IntMax": 20, "IntMin": 20, "UintMax": 24, "UintMin": 24}


def _folded(kind: str, rows: int, x: np.ndarray) -> np.ndarray:
    totals = REDUCTIONS[kind].combine.reduce(x.reshape(-1, rows, _SIDE), (0, 2), x.dtype, keepdims=True)
    return np.broadcast_to(totals, (_SIDE // rows, rows, _SIDE)).reshape(x.shape)


def _meaning(kind: str, number: str, rows: int, skips_nan: bool, x: np.ndarray) -> Any:
    folded = partial(_folded, kind, rows)
    if number != "float":
        return folded(x.view(number)).view(np.float32)
    if kind == "sum":
        return as_computed(folded)(x)
    return by_rank(folded)(np.where(np.isnan(x) & skips_nan, np.float32(REDUCTIONS[kind].identity("float32")), x))


def _row(kind: str, number: str, rows: int, skips_nan: bool = False) -> DeviceCall:
    fold, groups = FOLDS[kind, number], rows // 4
    combining = _COMBINING.get(fold, 1)
    each = 2 + combining + _NAN_TEST * skips_nan  # with a load and a store
    instructions = _VECTORS * each + groups * (_ROTATIONS + _HALVINGS * (combining + 1))
    return replace(
        FOLD_WRAPPED_ROWS,
        params=("dst",),
        cpp=f"{FOLD_WRAPPED_ROWS.function}<Fold::{fold}, {rows}, {str(skips_nan).lower()}>({{dst}})",
        meaning=partial(_meaning, kind, number, rows, skips_nan),
        variant=f"{kind} {number} {rows}" + " with_nan" * skips_nan,
        instructions=instructions,
        code_bytes=4 * (instructions // groups + 48),
    )


def _variant(text: str) -> DeviceCall:
    if (row := _BY_TEXT.get(text)) is None:
        raise CompileError(f"malformed device program: {text!r} is no reduction of wrapped rows")
    return row


FOLD_WRAPPED_ROWS: DeviceCall = add_row(
    "fold_wrapped_rows",
    "",
    f"compute/{API}",
    IN_DST,
    init=CUSTOM_INIT,
    helpers=("custom_sfpu", "combine", "fold_wrapped_rows"),
    variants=_variant,
)
FOLD_WRAPPED = {(*key, rows): _row(*key, rows) for key in FOLDS for rows in HEIGHTS}
WITH_NAN = {FOLD_WRAPPED[kind, "float", n]: _row(kind, "float", n, True) for kind in ("max", "min") for n in HEIGHTS}
# The kind of reduction, of each call on floats.
OF_FLOATS: dict[DeviceCall | None, str] = {row: key[0] for key, row in FOLD_WRAPPED.items() if key[1] == "float"}
_BY_TEXT = {row.variant: row for row in (*FOLD_WRAPPED.values(), *WITH_NAN.values())}
