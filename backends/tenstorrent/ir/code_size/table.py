"""The bytes of each device call on each thread. benchmarks/tenstorrent_code_size.py writes the tables in measured/."""

import csv
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import NamedTuple

from ..calls import printing, scalar
from ..calls.row import DATA_MOVERS, DeviceCall

REST = "(rest)"  # in place of a call: a kernel's start, and all the tables and functions that calls may refer to


class Size(NamedTuple):
    """Of one use, of one that unpacks 32 bits straight to DST, and of the function that all uses can share."""

    inline: int
    direct: int = 0
    shared: int = 0


@cache
def _measured(arch: str) -> Mapping[tuple[str, str], Mapping[str, str]]:
    text = (resources.files(__package__) / "measured" / f"{arch}.csv").read_text(encoding="utf-8")
    return {(line["call"], line["case"]): line for line in csv.DictReader(text.splitlines())}


@cache
def size_by_name(name: str, thread: str, arch: str, dst_is_32_bit: bool) -> Size:
    table, column = _measured(arch), "mover" if thread in DATA_MOVERS else thread
    cases = ["mover"] if thread in DATA_MOVERS else ["dst32"] if dst_is_32_bit else ["dst16", "dst32"]
    line = next((table[name, case] for case in cases if (name, case) in table), None)
    if line is None:
        raise LookupError(f"{name} has no size: measure it with benchmarks/tenstorrent_code_size.py")
    return Size(*(int(line[f"{form}_{column}"] or 0) for form in Size._fields))


def size_of(row: DeviceCall, thread: str, arch: str, dst_is_32_bit: bool) -> Size:
    if row.variant:
        size = row.code_bytes if thread in row.actions else 0
        return Size(size, shared=size)
    if row is scalar.RUN_SUBROUTINE or row.name in printing.ROW_NAMES:
        return Size(0)  # a subroutine is counted by itself, and a print is compiled away
    return size_by_name(row.name, thread, arch, dst_is_32_bit)
