"""Attention and recurrences against their floor, and the library's attention against TTNN's. It needs no device.

Cycles are modelled. Options have their defaults, but for the row that is set to TTNN's accuracy.
"""

import math

import against_floor
import attention_kernels as kernels
import numpy as np
from against_floor import Case, authored
from tenstorrent_guards import operation

MOST, MOST_MEAN = 4.5, 3
LEAST_DECODING_RATE = 200  # GB/s
# Measured on a Blackhole p100a, with chunks of 256 tokens: tt-metal's issue 55756.
TTNN_MICROSECONDS = 1284
LIKE_TTNN = {
    "bfloat8_weights": "query, key, value",
    "math_fidelity": "HiFi2",
    "math_approx_mode": True,
    "fp32_dest_acc_en": False,
    "assume_finite": True,
}


def uninitialised(params):
    return [np.empty(param.shape, np.float16) for param in params]


LENGTHS = [2048, 2031, 2044, 2036, 2048, 2029, 2041, 2039]


def packed_inputs(kernel):
    return [*uninitialised(kernel.params[:3]), np.cumsum([0, *LENGTHS], dtype=np.int32), max(LENGTHS)]


def paged_inputs(kernel):
    """The pages are shuffled, and the sequences are a little over 8,192 keys long."""
    batch, pages = kernel.params[4].shape
    table = np.random.default_rng(0).permutation(batch * pages).astype(np.int32).reshape(batch, pages)
    return [*uninitialised(kernel.params[:4]), table, 8192 + 2 * np.arange(batch, dtype=np.int32)]


AUTHORED = {
    "forward": Case("Forward, 8 x 32 heads of 4096 x 128", authored(kernels.forward, 8, 32, 4096, 128), MOST),
    "grouped": Case(
        "Forward, 64 heads in groups of 16",
        authored(kernels.forward, 1, 64, 4096, 128, group=16, block_M=64, block_N=64),
        MOST,
    ),
    "backward": Case(
        "Backward, 8 x 32 heads of 1024 x 64", authored(kernels.backward, 8, 32, 1024, 64, outputs=(-2, -1)), MOST
    ),
    "packed": Case(
        "8 packed sequences of about 2040", authored(kernels.packed, 8, sum(LENGTHS), 64, 128), MOST, packed_inputs
    ),
    "split_decode": Case("Split decoding, 8192 keys", authored(kernels.split_decode, 1, 32, 8, 8192, 128), MOST),
    "latent": Case("Latent decoding, 128 x 8192 x 576", authored(kernels.latent_decode, 128, 128, 8192), MOST),
    "paged": Case("The same, paged", authored(kernels.paged_decode, 128, 128, 132), MOST, paged_inputs),
    "linear": Case(
        "Linear attention, 8 x 32 heads of 1024 x 128", authored(kernels.linear_attention, 8, 32, 1024, 128), MOST
    ),
    "scan": Case(
        "State-space scan, 8 x 80 heads of 4096 x 64", authored(kernels.chunk_scan, 8, 80, 4096, 64, 128), MOST
    ),
}
OTHERS = {
    "causal": Case("The first, causal", authored(kernels.forward, 8, 32, 4096, 128, causal=True), MOST),
}
CACHE = (32, 8, 2048, 128)
PREFILL = operation("flash_attention", (1, 32, 4096, 128), (1, 8, 4096, 128), (1, 8, 4096, 128), is_causal=True)
LIBRARY = {
    "decode": Case("Decoding, batch 32 over 2,048 keys", operation("flash_attention", (32, 32, 1, 128), CACHE, CACHE)),
    "ttnn": Case(
        "Causal, 4,096 tokens, at TTNN's accuracy", lambda **how: PREFILL(options=LIKE_TTNN, **how), target="blackhole"
    ),
    "ttnn_default": Case("The same, with default options", PREFILL, target="blackhole"),
}
CASES = AUTHORED | OTHERS | LIBRARY
CLOCK_MHZ = {"wormhole": 1000, "blackhole": 1350}


def measure(name):
    row = CASES[name].measure()
    if name in LIBRARY and "cycles" in row:
        row["µs"] = round(row["cycles"] / CLOCK_MHZ[CASES[name].target])
    if name == "decode" and "cycles" in row:
        row["GB/s"] = round(2 * 2 * math.prod(CACHE) / row["µs"] / 1000)
    return row


def shown(saved):
    return against_floor.table(saved, AUTHORED, OTHERS)


def library_shown(saved):
    by_case = {row["case"]: row for row in saved}
    return [
        {
            "Call": case.title,
            "Chip": case.target.title(),
            "Modelled µs": by_case[name]["µs"],
            "GB/s of keys and values": by_case[name].get("GB/s", ""),
        }
        for name, case in LIBRARY.items()
    ]


def shortfalls(rows):
    yield from against_floor.missed_ratios(rows, AUTHORED | OTHERS, AUTHORED, MOST_MEAN)
    for row in rows:
        if row["case"] == "decode" and row.get("GB/s", 0) < LEAST_DECODING_RATE:
            yield f"decode: the aim is {LEAST_DECODING_RATE} GB/s"
        if row["case"] == "ttnn" and row.get("µs", math.inf) > TTNN_MICROSECONDS:
            yield f"ttnn: the aim is {TTNN_MICROSECONDS} µs"


if __name__ == "__main__":
    raise SystemExit(against_floor.main(__doc__, "attention", list(CASES), measure, shortfalls))
