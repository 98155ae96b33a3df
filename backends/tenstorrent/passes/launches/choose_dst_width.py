"""Gives a kernel a 16-bit DST if `matmul_full_fp32` and `reduce_full_fp32` give up the 32 bits of all its sums.

That holds twice the tiles. It is for kernels that move only bfloat16 tensors, and `fp32_dest_acc_en` overrules it. A
kernel with no gemm and no reduction by sum is left to `narrow_dst`.

Needs tile IR. Leaves the width in the program's type, and every op as it was.
"""

import tvm

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import scalar_op

from ...ir.tensix import option
from ...ir.types import ProgramType
from ..vectors.arithmetic import NEED_32_BITS


@nodes.function_pass
def choose_dst_width(main: PrimFunc, mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(main.body))
    wishes = [option(mod, "matmul_full_fp32") for op in ops if isinstance(op, tile.Gemm)]
    wishes += [option(mod, "reduce_full_fp32") for op in ops if isinstance(op, tile.Reduce) and op.kind == "sum"]
    if not wishes or any(wishes) or option(mod, "strict_f32_acc"):
        return main
    return ProgramType.update(main, dst_is_32_bit=not all(map(_works_in_floats, ops)))


def _works_in_floats(op: tile.TileOp) -> bool:
    if isinstance(op, tile.Load | tile.Store):
        return nodes.dtype_of(op.window.source) == "bfloat16" and not (isinstance(op, tile.Store) and op.combine)
    if not isinstance(op, tile.Map):
        return not isinstance(op, tile.ScalarCode | tile.Scan)
    numbers = nodes.rewrite(op.expr, nodes.Load, lambda load: nodes.const(0, nodes.dtype_of(load)))
    parts = nodes.find(numbers, Expr)
    if any((function := scalar_op(part)) and function.name in NEED_32_BITS for part in parts):
        return False
    return all(nodes.dtype_of(part) in ("bfloat16", "float32", "bool") for part in parts if not _is_operator(part))


def _is_operator(part: Expr) -> bool:
    return isinstance(part, tvm.ir.Op)
