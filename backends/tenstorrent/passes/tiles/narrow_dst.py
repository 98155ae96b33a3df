"""Makes DST 16 bits wide, for twice the tiles, if that changes no result.

Every number in DST must then be a bfloat16 number, or one sum of two such numbers. That sum is rounded at once, where
a 32-bit DST would round it for the store, so it may only go through steps that commute with rounding.

Needs each launch's final ops, with their tile axes last and their maps not yet vectorised. Leaves the width in the
program's type, and every op as it was.
"""

import tvm
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc
from tilelang.ir.scalar_ops import as_choice

from ...ir.tensix import Tensix, option
from ...ir.types import LaunchType, ProgramType
from ..common.fills import has_moderate_fill
from ..vectors.expr import LANE_NUMBERS, constant
from ..vectors.short_values import HOLD_BFLOAT16, is_short, passed_through, picks_elements, short_values
from ..vectors.translate import Translator


@nodes.module_pass
def narrow_dst(mod: Module) -> Module:
    if option(mod, "strict_f32_acc") or ProgramType.of(mod["main"]).is_exact:  # which has no sums on the FPU
        return mod
    functions = nodes.functions_of(mod)
    narrow = tvm.IRModule(functions | {"main": ProgramType.update(mod["main"], dst_is_32_bit=False)}, attrs=mod.attrs)
    launches = [(func, nodes.as_seen_by(func, narrow)) for func in functions.values() if LaunchType.find(func)]
    suits = all(_Roundings(*launch).change_nothing() and _can_translate(*launch) for launch in launches)
    return narrow if suits else mod


def _can_translate(func: PrimFunc, mod: Module) -> bool:
    """Some masks need integers, which a 16-bit DST cannot hold."""
    tensix, analyzer = Tensix.of(mod), indices.analyzer_for(func)
    try:
        for op in tile.ops_in(func.body):
            if isinstance(op, tile.Map):
                Translator(op, analyzer, tensix, constant(LANE_NUMBERS, tensix.tile)).translate(False)
    except CompileError:
        return False
    return True


class _Roundings:
    """What a 16-bit DST would do to one launch."""

    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.ops, self.has_fpu_sums = list(tile.ops_in(func.body)), bool(option(mod, "fpu_binary_ops"))
        loads = {op.result: op for op in self.ops if isinstance(op, tile.Load) and _is_bfloat16(op.result)}
        self.short = short_values(self.ops, lambda op: op.result in loads)
        # Only these may be terms on the FPU.
        self.loaded = {value for value, op in loads.items() if has_moderate_fill(op, func)}

    def change_nothing(self) -> bool:
        return all(op.result in self.short or self.rounds_once(op) for op in self.ops)

    def rounds_once(self, op: tile.TileOp) -> bool:
        if isinstance(op, tile.Map):
            # A 32-bit DST rounds the inner of two casts to even, and the FPU rounds ties away from zero.
            is_cast_twice = isinstance(op.expr, tirx.Cast) and isinstance(op.expr.value, tirx.Cast)
            return not is_cast_twice and self.commutes(op, op.expr)
        if isinstance(op, tile.Store):
            return _is_bfloat16(op.source)
        if isinstance(op, tile.Print):
            return self.short.issuperset(op.operands)
        # A 32-bit DST keeps every bit of a sum that a loop carries.
        return picks_elements(op) and not isinstance(op, tile.Carry)

    def commutes(self, op: tile.Map, expr: Expr) -> bool:
        """Whether a 16-bit DST gives `expr` rounded to bfloat16, if it does so for the values that `expr` reads."""
        if isinstance(expr, nodes.Load) or is_short(expr, self.short):
            return True
        if isinstance(expr, tirx.Add | tirx.Sub):
            return self.has_fpu_sums and self.is_fpu_sum(op, expr)
        if (choice := as_choice(expr)) and not is_short(choice[0], self.short):
            return False
        operands = passed_through(expr)
        return bool(operands) and all(self.commutes(op, operand) for operand in operands)

    def is_fpu_sum(self, op: tile.Map, total: Expr) -> bool:
        """Whether the FPU makes this sum at either width. The SFPU would cut its last bits off, and not round it."""
        if nodes.dtype_of(total) not in HOLD_BFLOAT16:
            return False
        a, b = (term.value if isinstance(term, tirx.Cast) else term for term in (total.a, total.b))
        if not all(isinstance(term, nodes.Load) and term.source in self.loaded for term in (a, b)):
            return False
        # Only its second term may be spread or transposed.
        return op.copies(a) or (isinstance(total, tirx.Add) and op.copies(b))


def _is_bfloat16(value: nodes.Buffer) -> bool:
    return nodes.dtype_of(value) == "bfloat16"
