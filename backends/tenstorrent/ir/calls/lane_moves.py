"""The calls that move elements within a tile of a 32-bit DST, and keep every bit.

A call's C++ is generated from its text. "rows 0 0 1 1" says which row each row takes, and leaves junk in the others.
"shifted_rows" adds a run-time number to each, round the tile's end. "columns" is only for the patterns that
`keeps_lanes` accepts. "rows_at 16 0 2 4 6" sets only the rows from 16 on, to those rows of a second tile.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np

from tilelang.errors import CompileError

from .row import SPARE, DeviceCall
from .sfpu import TRANSPOSE_IN_DST
from .sfpu_rows import API, CUSTOM_INIT, IN_DST
from .table import add_row

_SIDE, _GROUP, _FACE = 32, 4, 16
_PARAMS = {
    "rows": ("dst", SPARE),
    "shifted_rows": ("dst", SPARE, "shift"),
    "rows_at": ("dst", "dst_source", SPARE),
    "columns": ("dst",),
}
_TEXT = re.compile(rf"({'|'.join(_PARAMS)})( ([12]?\d|3[01])){{1,{_SIDE}}}")
# What the RISC-V takes to make the word of a load or a store, and to work out a row that is shifted.
_ACCESS, _SHIFT = 2, 3


def move_of(kind: str, sources: Sequence[int]) -> DeviceCall:
    return _variant(" ".join([kind, *map(str, sources)]))


def only_moves(row: DeviceCall | None) -> bool:
    """Whether each element of a call's result is one of its operands'."""
    return row is TRANSPOSE_IN_DST or (row is not None and row.name == MOVE_LANES.name)


def runs_of_groups(tiles: Sequence[int]) -> list[range] | None:
    """The rows that each source tile gives, if "rows_at" can set each such run."""
    starts = [row for row, source in enumerate(tiles) if row == 0 or source != tiles[row - 1]]
    if any(start % _GROUP for start in starts) or len(starts) > len(set(tiles)):
        return None
    return [range(start, end) for start, end in zip(starts, [*starts[1:], len(tiles)], strict=True)]


def keeps_lanes(columns: Sequence[int]) -> bool:
    """Whether these columns are whole vectors in another order, as for `j ^ 1`."""
    is_in_lane = all(old % _FACE // 2 == new % _FACE // 2 for new, old in enumerate(columns))
    parts = {(_part(new), _part(old)) for new, old in enumerate(columns)}
    return is_in_lane and len(parts) == len(dict(parts))


def _part(column: int) -> int:
    """Which of a group's four vectors holds it."""
    return column // _FACE * 2 + column % 2


def _of_columns(columns: Sequence[int]) -> tuple[list[str], int]:
    parts = {_part(new): _part(old) for new, old in enumerate(columns)}
    chosen = ", ".join(str(parts.get(part, part)) for part in range(_GROUP))
    return [f"move_parts<{chosen}>(slot);"], _SIDE * 2 * _ACCESS


def _of_rows(rows: Sequence[int], is_shifted: bool, source: str, first: int) -> tuple[list[str], int]:
    """The statements that set the groups from `first` on, and how many instructions they take."""
    groups = {row // _GROUP for row in rows}
    if is_shifted:
        groups |= {(row + _GROUP - 1) % _SIDE // _GROUP for row in rows}
    spelled = (f"(shift / 4 + {group}) % 8" if is_shifted else group for group in sorted(groups))
    lines = [f"split_rows({source} * tile_vectors, {group}, dst_spare * tile_vectors);" for group in spelled]
    count = len(groups) * (2 * _GROUP * _ACCESS + 1 + 3 * _SHIFT * is_shifted)
    padded = [*rows, *[rows[-1]] * (-len(rows) % _GROUP)]
    for four, run in groupby(padded[n : n + _GROUP] for n in range(0, len(padded), _GROUP)):
        end, given = first + len(list(run)), ", ".join(f"shift + {row}" if is_shifted else str(row) for row in four)
        lines.append(f"join_rows<{first}, {end}>(slot, dst_spare * tile_vectors, {given});")
        count += (1 + end - first) * _GROUP * _ACCESS + 1 + len(set(four)) * _SHIFT * is_shifted
        first = end
    return lines, count


@cache
def _variant(text: str) -> DeviceCall:
    kind, *numbers = text.split()
    sources = [int(number) for number in numbers] if _TEXT.fullmatch(text) else []
    first = sources.pop(0) if sources and kind == "rows_at" else 0
    is_sound = sources and first % _GROUP == 0 and first + len(sources) <= _SIDE
    if not is_sound or (kind == "columns" and not keeps_lanes(sources)):
        raise CompileError(f"malformed device program: {text!r} is no move of lanes")
    params = _PARAMS[kind]
    if kind == "columns":
        statements, instructions = _of_columns(sources)
    else:
        source = "dst_source" if kind == "rows_at" else "dst"
        statements, instructions = _of_rows(sources, "shift" in params, source, first // _GROUP)

    def inserted(given: np.ndarray, other: np.ndarray) -> np.ndarray:
        moved, end = given.copy(), first + len(sources)
        moved[first:end], moved[end : end + -end % _GROUP] = other[sources], np.nan
        return moved

    def meaning(given: np.ndarray, shift: Any = 0) -> np.ndarray:
        moved = np.full_like(given, np.nan)
        old, new = (given.T, moved.T) if kind == "columns" else (given, moved)
        new[: len(sources)] = old[(np.array(sources) + int(shift)) % _SIDE]
        return moved

    name = f"move_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    lines = [
        f"struct {name} {{",
        "#ifdef TRISC_MATH",
        f"    static inline void run({', '.join(f'uint32_t {param}' for param in params)}) {{",
        "        const uint32_t slot = dst * tile_vectors;",
        *(f"        {line}" for line in statements),
        "    }",
        "#endif",
        "};",
    ]
    return replace(
        MOVE_LANES,
        params=params,
        cpp=f"{MOVE_LANES.function}<{name}>({', '.join(f'{{{param}}}' for param in params)})",
        meaning=inserted if kind == "rows_at" else meaning,
        variant=text,
        definition="".join(f"{line}\n" for line in lines),
        instructions=instructions,
        code_bytes=4 * (2 * instructions + 48),
    )


MOVE_LANES: DeviceCall = add_row(
    "move_lanes",
    "",
    f"compute/{API}",
    IN_DST,
    init=CUSTOM_INIT,
    helpers=("custom_sfpu", "move_lanes"),
    variants=_variant,
)
