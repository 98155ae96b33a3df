"""The SFPU calls that the pack thread makes before it packs a section, while the math thread fills the next one.

The SFPU has one set of registers, so the two threads must take turns with it. The pack thread's turn starts with a
section that the math thread has committed. The math thread's starts with `RECLAIM`.
"""

from dataclasses import replace
from functools import cache, partial

from .chain import CHAIN
from .masks import MASK_TILE
from .row import DeviceCall
from .table import CALLS, add_control, add_row

RECLAIM = add_control("reclaim_sfpu", "", "compute/common", ("math",), helpers=("reclaim_sfpu",))

# SFPU code is written for the math thread. What a call of the pack thread's needs is compiled for both.
ON_MATH, ON_BOTH = "#ifdef TRISC_MATH", "#if defined(TRISC_MATH) || defined(TRISC_PACK)"

_TWINS = {CHAIN.name: "pack_thread_chain", MASK_TILE.name: "pack_thread_mask"}  # by the math thread's call
_ORIGINALS = {twin: name for name, twin in _TWINS.items()}


def can_move(row: DeviceCall | None) -> bool:
    return row is not None and row.name in _TWINS


def on_pack_thread(row: DeviceCall) -> DeviceCall:
    return _twin(_TWINS[row.name], row.variant)


def on_math_thread(row: DeviceCall) -> DeviceCall:
    return _original(row.name, row.variant) if row.variant else CALLS[_ORIGINALS[row.name]]


def _original(twin: str, text: str) -> DeviceCall:
    variants = CALLS[_ORIGINALS[twin]].variants
    assert variants is not None
    return variants(text)


@cache
def _twin(name: str, text: str) -> DeviceCall:
    row, own = _original(name, text), CALLS[name]
    cpp, helpers = row.cpp.replace(row.function, name, 1), (*row.helpers, "pack_sfpu", name)
    return replace(row, name=name, cpp=cpp, actions=own.actions, init=None, helpers=helpers, variants=own.variants)


for _name in _ORIGINALS:
    add_row(_name, "", "compute/compute_kernel_api", {"pack": "compute_in_dst"}, variants=partial(_twin, _name))
