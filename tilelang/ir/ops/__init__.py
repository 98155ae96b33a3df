"""The op table: the operands, checks and meaning of each `tl.*` statement of kernel IR."""

from .gemm import GEMM
from .memory import COPY, FILL
from .reduce import ARG_REDUCE, OF_MAGNITUDES, REDUCE, REDUCTIONS, SCAN
from .table import OPS, Op, Use

__all__ = [
    "ARG_REDUCE", "COPY", "FILL", "GEMM", "OF_MAGNITUDES", "OPS", "REDUCE", "REDUCTIONS", "SCAN", "Op", "Use",
]  # fmt: skip
