"""What multicast saves on a whole Wormhole, and how long flash attention takes to compile. It needs no device.

It fails unless the GEMM reads at most a sixth of the bytes that it does without multicast, and attention compiles in
under 2 s at every length.
"""

import time

import ml_dtypes
import numpy as np
from rich.console import Console
from tenstorrent_multicast import OPTIONS, gemm

import tilelang
from tilelang import ops
from tilelang.report.report import rich_table

SIZE, BLOCKS = 4096, [(128, 128, 32), (256, 256, 64)]
LENGTHS, HEADS, KEY_HEADS, DEPTH = (128, 1000, 4096, 131072), 32, 8, 128
REPEATS = 3


def megabytes_read(block: tuple[int, int, int], multicast: bool) -> float:
    kernel = tilelang.compile(
        gemm(SIZE, SIZE, SIZE, *block),
        target="wormhole",
        options=OPTIONS | {"multicast": multicast, "resize_blocks": False},
    )
    return float(kernel.report().counts["dram_read_bytes"]) / 1e6


def seconds_to_compile(length: int) -> float:
    """The least CPU time of several runs, with grouped queries and a causal mask."""
    times = []
    for run in range(REPEATS):
        q, k = (np.broadcast_to(ml_dtypes.bfloat16(0), (1, heads, length, DEPTH)) for heads in (HEADS, KEY_HEADS))
        started = time.process_time()
        # A scale of its own keeps the operation from remembering the kernel.
        ops.flash_attention.compile(q, k, k, is_causal=True, scale=1 / (9 + run), target="wormhole")
        times.append(time.process_time() - started)
    return min(times)


def main() -> int:
    tilelang.disable_cache()
    reads = [(block, megabytes_read(block, True), megabytes_read(block, False)) for block in BLOCKS]
    times = {length: seconds_to_compile(length) for length in LENGTHS}
    rows = [
        {"block": str(block), "MB read": round(on), "without multicast": round(off), "ratio": f"{off / on:.1f}"}
        for block, on, off in reads
    ]
    Console().print(rich_table(f"A GEMM at {SIZE} cubed", rows))
    Console().print(rich_table("Flash attention", [{"length": n, "seconds": f"{t:.2f}"} for n, t in times.items()]))
    return int(any(6 * on > off for _, on, off in reads) or max(times.values()) >= 2)


if __name__ == "__main__":
    raise SystemExit(main())
