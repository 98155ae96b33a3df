"""The op table: the operands, checks and meaning of each `tl.*` statement of kernel IR."""

from .atomic import AtomicUpdate
from .gemm import GEMM
from .memory import COPY, FILL
from .printing import Print
from .reduce import ARG_REDUCE, OF_MAGNITUDES, REDUCE, REDUCTIONS, SCAN
from .reducer import FINALIZE_REDUCER, REDUCER_INIT, ReducerUpdate
from .table import OPS, Op, Use

__all__ = [
    "ARG_REDUCE", "COPY", "FILL", "FINALIZE_REDUCER", "GEMM", "OF_MAGNITUDES", "OPS", "REDUCE",
    "REDUCER_INIT", "REDUCTIONS", "SCAN", "AtomicUpdate", "Op", "Print", "ReducerUpdate", "Use",
]  # fmt: skip
