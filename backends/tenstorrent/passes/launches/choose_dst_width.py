"""Chooses the width of DST, where `fp32_dest_acc_en` leaves that to the compiler.

A 16-bit DST holds twice the tiles. It is chosen for bfloat16 tensors if it loses nothing: each result is a copy, a
choice, or one sum of such numbers that no loop carries. It is also chosen where `matmul_full_fp32` and
`reduce_full_fp32` give up the 32 bits that the kernel's gemms and sums would ask for. Needs tile IR.
"""

import tvm
from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc
from tilelang.ir.numbers import convert
from tilelang.ir.scalar_ops import scalar_op

from ...ir.tensix import has_only_bfloat16, option
from ...ir.types import ProgramType
from ..vectors.arithmetic import NEED_32_BITS


@nodes.function_pass
def choose_dst_width(main: PrimFunc, mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(main.body))
    wishes = [option(mod, "matmul_full_fp32") for op in ops if isinstance(op, tile.Gemm)]
    wishes += [option(mod, "reduce_full_fp32") for op in ops if isinstance(op, tile.Reduce) and op.kind == "sum"]
    if any(wishes) or option(mod, "strict_f32_acc") or not has_only_bfloat16(mod):
        return main
    # The FPU's rounding into a 16-bit DST leans one way, which would pile up in a loop.
    may_add = bool(option(mod, "fpu_binary_ops")) and not any(isinstance(op, tile.Carry) for op in ops)
    suits = all(_works_in_floats(op) and (wishes or _loses_nothing(op, may_add)) for op in ops)
    return ProgramType.update(main, dst_is_32_bit=not suits)


def _works_in_floats(op: tile.TileOp) -> bool:
    if not isinstance(op, tile.Map):
        return not isinstance(op, tile.ScalarCode | tile.Scan) and not (isinstance(op, tile.Store) and op.combine)
    numbers = nodes.rewrite(op.expr, nodes.Load, lambda load: nodes.const(0, nodes.dtype_of(load)))
    parts = nodes.find(numbers, Expr)
    if any((function := scalar_op(part)) and function.name in NEED_32_BITS for part in parts):
        return False
    return all(nodes.dtype_of(part) in ("bfloat16", "float32", "bool") for part in parts if not _is_operator(part))


def _is_operator(part: Expr) -> bool:
    return isinstance(part, tvm.ir.Op)


def _loses_nothing(op: tile.TileOp, may_add: bool) -> bool:
    if not isinstance(op, tile.Map):
        return True
    expr = op.expr
    while isinstance(expr, tirx.Cast | tirx.Max) and not _is_short(expr):
        if isinstance(expr, tirx.Max) and not _is_short(expr.b):
            return False
        expr = expr.value if isinstance(expr, tirx.Cast) else expr.a
    if may_add and isinstance(expr, tirx.Add | tirx.Sub) and nodes.dtype_of(op.result) == "bfloat16":
        terms = [term.value if isinstance(term, tirx.Cast) else term for term in (expr.a, expr.b)]
        return all(map(op.copies, terms))
    return _is_short(expr)


def _is_short(expr: Expr) -> bool:
    """Whether `expr` only chooses among bfloat16 numbers, given that every value holds such numbers."""
    if isinstance(expr, tirx.Cast):
        return _is_short(expr.value)
    if isinstance(expr, tirx.Max | tirx.Min):
        return _is_short(expr.a) and _is_short(expr.b)
    if isinstance(expr, tirx.FloatImm):
        return bool(convert(expr.value, "bfloat16").item() == expr.value)
    return isinstance(expr, nodes.Load)
