"""The calls that hand DST from the math thread to the packer, pack it, and set formats."""

from functools import partial

from .row import COMPUTE_THREADS, DeviceCall
from .table import add_control, add_row

ACQUIRE = add_control("tile_regs_acquire", "", "compute/reg_api", ("math",))
COMMIT = add_control("tile_regs_commit", "", "compute/reg_api", ("math",))
AWAIT_DST = add_control("tile_regs_wait", "", "compute/reg_api", ("pack",))
RELEASE = add_control("tile_regs_release", "", "compute/reg_api", ("pack",))
# Without its template argument, pack_tile ignores the tile's position.
PACK = add_control("pack_tile", "dst cb tile", "compute/pack", ("pack",), cpp="pack_tile<true>")
# It takes adjacent slots, and goes on from where the last one ended, until a push.
PACK_BLOCK = add_control("pack_block", "dst cb count", "compute/pack", ("pack",))


def _raw_packs(suffix: str) -> dict[DeviceCall, DeviceCall]:
    return {
        row: add_row(f"{row.name}_{suffix}", " ".join(row.params), "compute/pack", row.actions, helpers=("pack_bits",))
        for row in (PACK, PACK_BLOCK)
    }


# The same two for numbers that are 16 bits already. They do not round, so they keep NaN, -0 and subnormals.
KEEPING_BITS = _raw_packs("bits")
OF_PAIRS = _raw_packs("pairs")  # and for pairs of bytes
PACKS = (*KEEPING_BITS, *KEEPING_BITS.values(), *OF_PAIRS.values())
# Both of these stay on until they are turned off.
SET_PACK_ADDS = add_control("pack_reconfig_l1_acc", "is_on", "compute/pack", ("pack",))
SET_PACK_RELU = add_control(
    "pack_relu_config",
    "is_on",
    "compute/pack",
    ("pack",),
    cpp="pack_relu_config({is_on} ? ReluConfig::zero() : ReluConfig::none())",
)
SET_SOURCE_FORMATS = add_control("reconfig_data_format", "cb_a cb_b", "compute/reconfig_data_format", ("unpack",))
SET_PACK_FORMAT = add_control("pack_reconfig_data_format", "cb", "compute/reconfig_data_format", ("pack",))
_startup = partial(add_control, params="cb_a cb_b cb_out", header="compute/compute_kernel_hw_startup")
STARTUP = _startup("compute_kernel_hw_startup", threads=COMPUTE_THREADS)
MATMUL_STARTUP = _startup(
    "startup_reversed", threads=COMPUTE_THREADS, cpp="compute_kernel_hw_startup<SrcOrder::Reverse>"
)
