"""Gives the gemms of a kernel's exact form IEEE's NaN and infinities, although the FPU has neither.

A sum is +inf if its positive terms overflow or have an infinity among them, -inf if its negative terms do, and NaN if
both. Zero and NaN count as having both signs. So four more gemms, of the factors' positive and negative parts, say what
to add to the product of the finite numbers. Needs vectorised maps.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.ir.scalar_ops import SCALAR_OPS, if_then_else

from ....ir.tensix import Tensix
from ....ir.types import ProgramType
from ...common.kinds import launch_pass
from ...vectors.expr import LANE_NUMBERS, constant
from ...vectors.translate import Translator
from ..ranges import Ranges
from .premises import has_small_products

# A part is scaled down, so that no product is far past 2**128, where the FPU may give zero for it.
_SCALE = 2.0**-94
_OVERFLOWS = 2.0**128 * _SCALE**2
_NOT_FINITE = 2.0**64
_LEAST = 4 * _OVERFLOWS / _NOT_FINITE  # its product with that is still past the mark


def _number(value: float) -> Expr:
    return nodes.const(value, "float32")


def _is_finite(x: Expr) -> Expr:
    return tirx.LT(SCALAR_OPS["abs"](x), _number(math.inf))


def _finite(x: Expr) -> Expr:
    return if_then_else(_is_finite(x), x, _number(0))


def _positive_part(x: Expr) -> Expr:
    size = if_then_else(_is_finite(x), SCALAR_OPS["abs"](x) * _number(_SCALE) + _number(_LEAST), _number(_NOT_FINITE))
    return if_then_else(tirx.LT(x, _number(0)), _number(0), size)


@launch_pass
def expand_exact_gemms(func: PrimFunc, mod: Module) -> PrimFunc:
    if not ProgramType.of(mod["main"]).is_exact:
        return func
    ranges, expander = Ranges(func), _Expander(func, Tensix.of(mod))

    def expanded(body: Stmt) -> Stmt:
        parts = []
        for stmt in (stmt for stmt in nodes.statements(body) if not tile.is_value_allocation(stmt)):
            if (op := tile.parse(stmt)) is None:
                parts.append(tile.map_bodies(stmt, expanded))
            elif isinstance(op, tile.Gemm) and not has_small_products(op, *ranges.factors(op)):
                parts += expander.statements(op)
            else:
                parts += tile.emit(op)
        return nodes.seq(parts)

    return nodes.with_body(func, expanded(func.body))


class _Expander:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.tensix, self.analyzer = tensix, indices.analyzer_for(func)

    def map(self, result: Buffer, op: tile.Gemm, element: Callable[..., Expr], *sources: Buffer) -> tile.Map:
        """`element` takes a float32 of each source. The packer's rounding will do for all of these maps."""
        made = tile.Map.of(
            result, lambda *i: element(*(nodes.cast(nodes.load(x, i), "float32") for x in sources)), op.span
        )
        translator = Translator(made, self.analyzer, self.tensix, constant(LANE_NUMBERS, self.tensix.tile))
        return replace(made, expr=nodes.cast(translator.translate(is_rounded_later=True), nodes.dtype_of(result)))

    def factor(self, op: tile.Gemm, place: int, name: str, dtype: str, element: Callable[[Expr], Expr]) -> tile.Map:
        """The padding along K holds zeros, and is computed too."""
        source = op.operands[place]
        shape, axis = list(nodes.static_shape(source)), -2 if place == 1 and not op.transpose_b else -1
        shape[axis] += -shape[axis] % self.tensix.tile
        return self.map(tile.new_value(f"{source.name}_{name}", shape, dtype), op, element, source)

    def statements(self, op: tile.Gemm) -> list[Stmt]:
        def multiplied(a: tile.Map, b: tile.Map) -> tile.Gemm:
            result = tile.like(op.result, "float32", f"{op.result.name}_terms")
            return replace(op, result=result, a=a.result, b=b.result, addend=None)

        # What the terms so far add: 0, an infinity or NaN.
        beyond = tile.new_value(f"{op.result.name}_beyond", nodes.static_shape(op.result), "bfloat16", tile.STATE)
        pair = nodes.var("signs")
        sign_a, sign_b = (nodes.cast(1 - 2 * bit, "float32") for bit in (pair // 2, pair % 2))
        a = self.factor(op, 0, "part", "bfloat16", lambda x: _positive_part(x * sign_a))
        b = self.factor(op, 1, "part", "bfloat16", lambda x: _positive_part(x * sign_b))
        terms = multiplied(a, b)

        def added(total: Expr, earlier: Expr) -> Expr:
            infinity = if_then_else(tirx.LT(total, _number(_OVERFLOWS)), _number(0), _number(math.inf))
            return earlier + infinity * sign_a * sign_b

        trip = tile.emit_all(a, b, terms, self.map(beyond, op, added, terms.result, beyond))
        a, b = (self.factor(op, n, "finite", nodes.dtype_of(op.operands[n]), _finite) for n in (0, 1))
        terms = multiplied(a, b)

        def total(finite: Expr, rest: Expr, *addend: Expr) -> Expr:
            return sum(addend, if_then_else(tirx.EQ(rest, _number(0)), finite, rest))

        return [
            tirx.AllocBuffer(beyond, span=op.span),
            self.map(beyond, op, lambda: _number(0)).to_stmt(),
            nodes.loop(pair, 4, nodes.seq(trip), span=op.span),
            *tile.emit_all(a, b, terms, self.map(op.result, op, total, terms.result, beyond, *op.operands[2:])),
        ]
