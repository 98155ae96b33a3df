"""Makes a gemm of a matrix's products with a vector that are then summed along each row, as in a GEMV.

The factors must be 16-bit numbers, and the sum must bear the FPU's error. Needs maps that are marked with their
tolerance.
"""

from collections import Counter

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.calls import fpu, sfpu
from ...ir.formats import FIDELITIES
from ...ir.tensix import Tensix, option
from ...ir.types import ProgramType
from ...ir.values import Tolerance, fits, format_of, type_of
from ..common.kinds import launch_pass
from ..vectors.graph import graph_of


@launch_pass
def multiply_vectors(func: PrimFunc, mod: Module) -> PrimFunc:
    # Fewer passes lose a factor's own bits, and a gemm's exact form is far slower than a sum's.
    is_precise = FIDELITIES.index(Tensix.of(mod).fidelity) >= FIDELITIES.index("HiFi3")
    if not (is_precise and option(mod, "fpu_binary_ops")) or ProgramType.of(mod["main"]).is_exact:
        return func
    ops = list(tile.ops_in(func.body))
    readers = Counter(operand for op in ops for operand in op.operands)
    makers = {op.result: op for op in ops if isinstance(op, tile.Map) and readers[op.result] == 1}
    gemms: dict[Buffer, tile.Gemm] = {}
    for op in ops:
        if not isinstance(op, tile.Reduce) or op.kind != "sum" or op.dim != 1 or op.source not in makers:
            continue
        if type_of(op.result).tolerance >= Tolerance.SUMS and (factors := _factors(makers[op.source])):
            gemms[op.source] = tile.Gemm(op.result, *factors, None, False, True, op.span)
    if not gemms:
        return func

    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        return [] if op.result in gemms else [gemms.get(op.source, op) if isinstance(op, tile.Reduce) else op]

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _factors(op: tile.Map) -> tuple[Buffer, Buffer] | None:
    """The matrix and the row, if that is all that a map multiplies."""
    root, shape = graph_of(op), nodes.static_shape(op.result)
    if root is None or root.row is not sfpu.ON_TILES["mul"] or len(shape) != 2:
        return None
    for matrix, row in (root.operands, root.operands[::-1]):
        if matrix.row is not fpu.COPY or row.row is not fpu.SPREAD_ROW or not op.copies(matrix.tiles[0]):
            continue
        a, b = matrix.sources[0], row.sources[0]
        is_whole = nodes.static_shape(b) == (1, shape[1]) and row.tiles[0].indices[1].same_as(op.axes[1])
        is_short = format_of(a) is format_of(b) and fits(a, "float16") and fits(b, "float16")
        if is_whole and is_short and not any(map(tile.is_state, (op.result, a, b))):
            return a, b
    return None
