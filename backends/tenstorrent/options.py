"""The options of the Tenstorrent backend, under the names that TT-Lang and TT-Metal give them."""

from tilelang.target.options import Option

from .formats import FIDELITIES

FLAG_PREFIX = "ttl"

OPTIONS = (
    Option("maximize_dst", bool, True, "Work on as many tiles at once as DST holds. Off, on one."),
    Option(
        "fp32_dest_acc_en",
        bool,
        True,
        "Compute in a 32-bit DST. Off, DST holds twice the tiles, and everything in it is bfloat16: accumulators, and "
        "float16 and float32 tensors too. Integers need it on.",
    ),
    Option(
        "math_fidelity",
        str,
        None,
        "The passes of the multiplier, from one to four. The default is HiFi4, but HiFi3 on Wormhole with a 32-bit "
        "DST, where HiFi4 meets a hardware bug and so warns.",
        choices=FIDELITIES,
    ),
)
