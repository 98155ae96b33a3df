"""`T.gemm`."""

from enum import IntEnum
from typing import Any

from ..ir import ops
from . import arithmetic
from .buffers import as_slice
from .tracer import tile_op
from .tracer.builder import refusal


class GemmWarpPolicy(IntEnum):
    """How a GPU shares a product among its warps. It has no effect here."""

    Square = 0
    FullRow = 1
    FullCol = 2


def gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: GemmWarpPolicy = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    mbar: Any = None,
    annotations: Any = None,
    *,
    k_pack: int = 1,
) -> None:
    """`C += A @ B`, or `C = A @ B` where `clear_accum` holds, which may be decided at run time."""
    if mbar is not None:
        raise refusal("`mbar=` is for GPUs only, and is not supported", "leave it out: `T.gemm` is synchronous")
    tile_op.emit(
        "`T.gemm`",
        ops.GEMM,
        a=as_slice(A, "`A` of `T.gemm`"),
        b=as_slice(B, "`B` of `T.gemm`"),
        c=as_slice(C, "`C` of `T.gemm`"),
        clear_accum=arithmetic.condition(clear_accum),
        transpose_a=bool(transpose_A),
        transpose_b=bool(transpose_B),
    )
