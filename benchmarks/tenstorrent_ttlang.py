"""The calls that our compute kernels make, beside those of TT-Lang 1.1.6 for the same work.

Each kernel is bfloat16, runs on one Wormhole core, and makes two blocks of 4x4 tiles. Counts are for one block.
TT-Lang's were taken by running the loops that it emits, and are its fewest for any spelling that was tried.
"""

from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console

import tilelang
import tilelang.language as T
from tilelang.report.report import rich_table

BF16, SHAPE, SIDE, BLOCKS = "bfloat16", (256, 128), 128, 2
COLUMNS = ("configuration calls", "DST sections", "tiles packed")


def pointwise(function: Callable[..., Any]) -> Any:
    @T.prim_func
    def kernel(A: T.Tensor(SHAPE, BF16), B: T.Tensor(SHAPE, BF16), C: T.Tensor(SHAPE, BF16), Y: T.Tensor(SHAPE, BF16)):
        with T.Kernel(BLOCKS) as bx:
            for i, j in T.Parallel(SIDE, SIDE):
                row = bx * SIDE + i
                Y[row, j] = function(A[row, j], B[row, j], C[row, j])

    return kernel


@T.prim_func
def row_sum(A: T.Tensor(SHAPE, BF16), Y: T.Tensor((SHAPE[0], 1), BF16)):
    with T.Kernel(BLOCKS) as bx:
        a, total = T.alloc_shared((SIDE, SIDE), BF16), T.alloc_fragment((SIDE, 1), "float32")
        T.copy(A[bx * SIDE, 0], a)
        T.reduce_sum(a, total, dim=1)
        T.copy(total, Y[bx * SIDE, 0])


@T.prim_func
def softmax(A: T.Tensor(SHAPE, BF16), Y: T.Tensor(SHAPE, BF16)):
    with T.Kernel(BLOCKS) as bx:
        x = T.alloc_fragment((SIDE, SIDE), "float32")
        peak, total = T.alloc_fragment(SIDE, "float32"), T.alloc_fragment(SIDE, "float32")
        T.copy(A[bx * SIDE, 0], x)
        T.reduce_max(x, peak, dim=1)
        for i, j in T.Parallel(SIDE, SIDE):
            x[i, j] = T.exp(x[i, j] - peak[i])
        T.reduce_sum(x, total, dim=1)
        for i, j in T.Parallel(SIDE, SIDE):
            Y[bx * SIDE + i, j] = x[i, j] / total[i]


def matmul(depth: int, has_epilogue: bool) -> Any:
    @T.prim_func
    def kernel(
        A: T.Tensor((SHAPE[0], depth), BF16),
        B: T.Tensor((depth, SIDE), BF16),
        C: T.Tensor(SHAPE, BF16),
        Y: T.Tensor(SHAPE, BF16),
    ):
        with T.Kernel(BLOCKS) as bx:
            a, b = T.alloc_shared((SIDE, SIDE), BF16), T.alloc_shared((SIDE, SIDE), BF16)
            total = T.alloc_fragment((SIDE, SIDE), "float32")
            T.clear(total)
            for k in T.Pipelined(depth // SIDE, num_stages=2):
                T.copy(A[bx * SIDE, k * SIDE], a)
                T.copy(B[k * SIDE, 0], b)
                T.gemm(a, b, total)
            for i, j in T.Parallel(SIDE, SIDE):
                Y[bx * SIDE + i, j] = T.max(total[i, j] + C[bx * SIDE + i, j], 0) if has_epilogue else total[i, j]

    return kernel


# The kernel, our options, and TT-Lang's counts in the order of COLUMNS.
NARROW = {"fp32_dest_acc_en": False}
CASES = {
    "add": (pointwise(lambda a, b, _c: a + b), {}, (3, 2, 16)),
    "exp_fma": (pointwise(lambda a, b, c: T.exp(a) + b * c), {}, (17, 4, 16)),
    "row_sum": (row_sum, {}, (11, 5, 5)),
    "softmax": (softmax, {}, (55, 18, 42)),
    "matmul, K of 512": (matmul(512, False), {}, (21, 16, 64)),
    "matmul, K of 512, 16-bit DST": (matmul(512, False), NARROW, (13, 8, 64)),
    "matmul_bias_relu, K of 512": (matmul(512, True), {}, (30, 20, 80)),
    "matmul_bias_relu, K of 512, 16-bit DST": (matmul(512, True), NARROW, (18, 10, 80)),
    "matmul_bias_relu, K of 128": (matmul(128, True), {}, (14, 4, 16)),
    "matmul_bias_relu, K of 128, 16-bit DST": (matmul(128, True), NARROW, (8, 2, 16)),
}


def counted(func: Any, options: dict[str, Any]) -> tuple[float, ...]:
    """With a call for each tile packed, so that combining them hides nothing."""
    target = {"kind": "tenstorrent", "grid": [1, 1]}
    counts = tilelang.compile(func, target=target, options=options | {"combine_pack_tiles": False}).report().counts
    settings = sum(count for name, count in counts.items() if name.endswith(("init", "startup")) or "config" in name)
    return tuple(total / BLOCKS for total in (settings, counts["tile_regs_acquire"], counts["pack_tile"]))


def rows() -> Iterator[dict[str, Any]]:
    for name, (func, options, theirs) in CASES.items():
        ours, unguarded = (list(counted(func, options | more)) for more in ({}, {"assume_finite": True}))
        yield {"case": name, "ours": ours, "assume_finite": unguarded, "TT-Lang": list(theirs)}


def shown(row: dict[str, Any]) -> dict[str, str]:
    cells = {"kernel": row["case"]}
    for column, ours, unguarded, theirs in zip(COLUMNS, row["ours"], row["assume_finite"], row["TT-Lang"], strict=True):
        cells[column] = f"{ours:g} / {theirs}" if ours == unguarded else f"{ours:g} ({unguarded:g}) / {theirs}"
    return cells


def main() -> int:
    found = list(rows())
    Console(width=120).print(rich_table("For a block: ours / TT-Lang's", [shown(row) for row in found]))
    pairs = (pair for row in found for pair in zip(row["assume_finite"], row["TT-Lang"], strict=True))
    return int(any(ours > theirs for ours, theirs in pairs))


if __name__ == "__main__":
    raise SystemExit(main())
