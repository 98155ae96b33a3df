"""The timed cycles of each device call on each thread. Only machine.py reads them, and everything else asks that.

The tables in measured/ are written by benchmarks/tenstorrent_calls.py, from runs on the wolfpine simulator.
"""

import csv
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import NamedTuple

from .calls import printing
from .calls.row import COMPUTE_THREADS, DATA_MOVERS, DeviceCall
from .formats import Format
from .tensix import Tensix

THREADS = (DATA_MOVERS[0], *COMPUTE_THREADS, DATA_MOVERS[1])

# A call that the benchmark does not time names one that costs about the same.
PRICED_LIKE: dict[str, str] = {
    # A report is of the kernel without its prints, and a kernel that stops has no time.
    **dict.fromkeys(printing.ROW_NAMES, "cb_push_back"),
    "write_scaler_float16": "write_scaler_16",
    **{f"{name}_through_fpu": name for name in ("copy_tile", "transpose_tile", "unary_bcast_col")},
    **dict.fromkeys(("move_lanes", "mask_tile", "fold_wrapped_rows"), "sfpu_chain"),
    **dict.fromkeys(("pack_thread_chain", "pack_thread_mask"), "sfpu_chain"),  # on the other thread: see machine.py
    "reclaim_sfpu": "tile_regs_commit",
    **dict.fromkeys(("fill_outside_8", "fill_outside_bytes", "fill_outside_4"), "fill_outside_16"),
    **{f"{name}_pairs": f"{name}_bits" for name in ("pack_tile", "pack_block")},
    # timing/pieces.py plays the loops of these.
    **dict.fromkeys(("read_pieces", "read_staged_pieces"), "noc_async_read_page"),
    "read_pieces_on": "noc_async_read_page_on",
    "write_pieces": "noc_async_write_page",
    **dict.fromkeys(("fill_pieces", "fill_edge"), "fill_outside_32"),
    # The scalar path adds what its subroutines and its lock take.
    **dict.fromkeys(("run_subroutine", "current_word", "send_word", "receive_word"), "cb_push_back"),
    **dict.fromkeys(("acquire_lock", "release_lock"), "noc_async_write_page"),
}

DIRECT = "direct"  # in place of a format: float32 that is unpacked straight to DST


class Setting(NamedTuple):
    """What the costs depend on throughout a kernel."""

    dst_is_32_bit: bool
    fidelity: str

    @staticmethod
    def of(tensix: Tensix) -> "Setting":
        return Setting(tensix.dst_is_32_bit, tensix.fidelity)


class Case(NamedTuple):
    """What a call was timed with. A field is empty where it makes no difference."""

    dst_bits: str = ""
    format: str = ""
    fidelity: str = ""
    shape: str = ""


class Cost(NamedTuple):
    """Cycles from one call to the next in a run of them, on each thread.

    Where the unpacker feeds the FPU, `math` is the pace of the two together, and `unpack` is the time of the
    RISC-V alone. `lead` is how much longer the first call of a run takes. `lag` is how far the math thread's
    RISC-V can be ahead of its unit. `each` is added for every tile or element of a call that takes a count,
    and for every instruction of a chain.
    """

    mover: float = 0
    unpack: float = 0
    math: float = 0
    pack: float = 0
    lead: float = 0
    lag: float = 0
    each: float = 0

    def on(self, thread: str) -> float:
        return self.mover if thread in DATA_MOVERS else float(getattr(self, thread))


@cache
def measured(arch: str) -> Mapping[str, Mapping[Case, Cost]]:
    text = (resources.files(__package__) / "measured" / f"{arch}.csv").read_text(encoding="utf-8")
    table: dict[str, dict[Case, Cost]] = {}
    for line in csv.DictReader(text.splitlines()):
        case = Case(*(line[name] for name in Case._fields))
        table.setdefault(line["call"], {})[case] = Cost(*(float(line[name] or 0) for name in Cost._fields))
    return table


@cache
def timed_cost(arch: str, row: DeviceCall, setting: Setting, formats: tuple[str, ...], shape: tuple[int, int]) -> Cost:
    """That of the nearest case that was timed. With operands of two formats, each thread takes the dearer."""
    if len(set(formats)) > 1:
        by_format = [timed_cost(arch, row, setting, (name,), shape) for name in formats]
        return Cost(*(max(values) for values in zip(*by_format, strict=True)))
    table = measured(arch)
    cases = table.get(row.name) or table.get(PRICED_LIKE.get(row.name, ""))
    if not cases:
        raise LookupError(f"{row.name} has no cost: time it with benchmarks/tenstorrent_calls.py, or see PRICED_LIKE")
    mover = max(found.mover for found in cases.values())
    (name,) = set(map(Format.priced_as, formats)) or {"bfloat16"}
    wishes = {
        "dst_bits": ["32" if setting.dst_is_32_bit else "16"],
        "format": [name, "float32"],  # the integers are as wide as float32
        "fidelity": [setting.fidelity],
    }
    for field, values in wishes.items():
        for value in values:
            if matching := {case: found for case, found in cases.items() if getattr(case, field) == value}:
                cases = matching
                break
    found = _scaled(cases, shape)._replace(mover=mover)
    if row.variant:
        return found._replace(math=found.math + found.each * row.instructions, each=0)
    return found


def _scaled(cases: Mapping[Case, Cost], shape: tuple[int, int]) -> Cost:
    """A shape that was not timed takes as long for each product as the largest one that fits in it."""
    short, long = sorted(shape)
    timed = {tuple(map(int, (case.shape or "1x1").split("x"))): found for case, found in cases.items()}
    rows, columns = max((s for s in timed if s[0] <= short and s[1] <= long), key=lambda s: (s[0] * s[1], s[0]))
    found = timed[rows, columns]
    return found._replace(math=found.math * short * long / (rows * columns))
