"""`T.gemm`."""

from enum import IntEnum
from typing import Any

from ..ir import nodes, ops
from . import arithmetic, tile_op
from .buffers import Buffer, Element, as_slice
from .dtypes import FLOAT4
from .scalar import Scalar
from .statements.builder import refusal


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
    wg_wait: int = 0,
) -> None:
    """`C += A @ B`, or `C = A @ B` where `clear_accum` holds, which may be decided at run time."""
    if mbar is not None:
        raise refusal("`mbar=` is for GPUs only, and is not supported", "leave it out: `T.gemm` is synchronous")
    a, b = as_slice(A, "`A` of `T.gemm`"), as_slice(B, "`B` of `T.gemm`")
    if a.dtype != b.dtype and all(nodes.is_float(part.dtype) and part.dtype.bits <= 8 for part in (a, b)):
        # The narrowest floats may mix, and this one holds every float4 exactly.
        a, b = (tile_op.copied(part, "float8_e4m3fn") if part.dtype == FLOAT4 else part for part in (a, b))
    tile_op.emit(
        "`T.gemm`",
        ops.GEMM,
        a=a,
        b=b,
        c=as_slice(C, "`C` of `T.gemm`"),
        clear_accum=arithmetic.condition(clear_accum),
        transpose_a=bool(transpose_A),
        transpose_b=bool(transpose_B),
    )


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds to the element `C` the dot product of the four integers that start at `A` and at `B`."""
    places = [Element(p, (nodes.const(0),) * len(p.extents)) if isinstance(p, Buffer) else p for p in (A, B, C)]
    if not all(isinstance(place, Element) and not nodes.is_float(place.dtype) for place in places):
        raise refusal("`T.dp4a` needs three elements of integer buffers")

    def term(start: Element, offset: int) -> Scalar:
        at = (*start.indices[:-1], arithmetic.binary("+", start.indices[-1], offset))
        return Element(start.buffer, at).astype("int32")

    a, b, total = places
    total.store(sum((term(a, k) * term(b, k) for k in range(4)), term(total, 0)))
