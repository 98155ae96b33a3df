"""A chain that the pack thread runs before it packs a section, while the math thread fills the next one.

The SFPU has one set of registers, so the two threads must take turns with it. The pack thread's turn starts with a
section that the math thread has committed. The math thread's starts with `RECLAIM`.
"""

from dataclasses import replace
from functools import cache

from .chain import CHAIN
from .row import DeviceCall
from .table import add_control, add_row

RECLAIM = add_control("reclaim_sfpu", "", "compute/common", ("math",), helpers=("reclaim_sfpu",))


def on_math_thread(text: str) -> DeviceCall:
    """The chain with this text."""
    assert CHAIN.variants is not None
    return CHAIN.variants(text)


def on_pack_thread(chain: DeviceCall) -> DeviceCall:
    return _variant(chain.variant)


@cache
def _variant(text: str) -> DeviceCall:
    chain = on_math_thread(text)
    return replace(
        chain,
        name=PACK_CHAIN.name,
        cpp=chain.cpp.replace(CHAIN.function, PACK_CHAIN.function, 1),
        actions=PACK_CHAIN.actions,
        init=None,
        helpers=(*chain.helpers, "pack_chain"),
        variants=_variant,
    )


PACK_CHAIN: DeviceCall = add_row(
    "pack_thread_chain", "", "compute/compute_kernel_api", {"pack": "compute_in_dst"}, variants=_variant
)
