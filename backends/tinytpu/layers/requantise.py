"""What the host may do to data: pick it out of tensors, and requantise, as nothing on chip divides."""

from typing import NamedTuple

import tvm
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.evaluate import COMPARISONS
from tilelang.ir.nodes import Analyzer, Expr, Span, Var
from tilelang.ir.numbers import widens
from tilelang.ir.scalar_ops import as_choice

from ..formulas.formula import folds_in, is_index
from .values import Bounds, variables

_DIVISIONS = tirx.RShift | tirx.FloorDiv | tirx.Div


def is_view(expr: Expr) -> bool:
    """Whether an expression only picks, pads and converts elements of tensors, or reads none at all."""
    if isinstance(expr, tirx.Cast) and not is_index(expr):
        return nodes.dtype_of(expr) != "bool" and is_view(expr.value)
    if choice := as_choice(expr):
        return is_index(choice[0]) and is_view(choice[1]) and is_view(choice[2])
    return isinstance(expr, nodes.Load) or is_index(expr)


class Requantisation(NamedTuple):
    """`clamp(((source * scale + rounding) >> shift) + zero_point)` or any part of it that has the shift.

    `result` is that expression with the variable `hole` where `source` was. It does not depend on the
    lowest `spare_bits` of the source.
    """

    source: Expr
    hole: Var
    result: Expr
    spare_bits: int
    span: Span | None

    @staticmethod
    def match(expr: Expr) -> "Requantisation | None":
        found: list[Expr] = []
        if not _only_finishes(expr, found) or not found or not all(nodes.equal(found[0], each) for each in found):
            return None
        division = found[0]
        source, spare_bits = division.a, _bits_shifted_out(division)
        while (inner := _scaled_part(source)) is not None:
            if isinstance(source, tirx.Mul):
                spare_bits = 0
            elif isinstance(source, tirx.Add):
                # Adding a multiple of 2**n carries nothing out of the bits below n.
                rounding = nodes.as_int(source.b if inner.same_as(source.a) else source.a)
                spare_bits = min(spare_bits, _trailing_zeros(rounding)) if rounding else spare_bits
            source = inner
        hole = nodes.var("result", nodes.dtype_of(source))

        def with_hole(part: Expr) -> Expr:
            if isinstance(part, tirx.Cast):
                return hole if part.same_as(source) else tirx.Cast(nodes.dtype_of(part), with_hole(part.value))
            if part.same_as(source) or is_view(part):
                return hole if part.same_as(source) else part
            return type(part)(with_hole(part.a), with_hole(part.b))

        shifted = type(division)(with_hole(division.a), division.b)
        result = nodes.rewrite(expr, type(division), lambda each: shifted if nodes.equal(each, division) else each)
        return Requantisation(source, hole, result, spare_bits, division.span)

    @property
    def scales_each_element(self) -> bool:
        """Whether a scale or a shift is a second tensor. One for each number of a vector of sums is not."""
        folds = folds_in(self.source)
        axes = variables(self.source) - {fold.axis for fold in folds}
        for scale in nodes.find(self.result, nodes.Load):
            is_vector = sum(bool(variables(index)) for index in scale.indices) == 1
            if axes and axes <= variables(scale) and not (is_vector and folds):
                return True
        return False

    def bounds(self, source: Bounds) -> Bounds:
        """What the result can be. TVM's analysis ignores overflow, so each step is held to its dtype."""

        def of(expr: Expr) -> Bounds:
            limits = Bounds.of(nodes.dtype_of(expr))
            if expr.same_as(self.hole):
                return source
            if (number := nodes.as_int(expr)) is not None:
                return Bounds(number, number)
            if isinstance(expr, tirx.Cast):
                return of(expr.value).wrapped(limits)
            if choice := as_choice(expr):
                return Bounds.around(*of(choice[1]), *of(choice[2]))
            if not isinstance(expr, tirx.Add | tirx.Sub | tirx.Mul | tirx.Max | tirx.Min | _DIVISIONS):
                return limits
            analyzer, operands = Analyzer(), [nodes.var(name, "int64") for name in "ab"]
            for variable, operand in zip(operands, (expr.a, expr.b), strict=True):
                if not (known := of(operand)).within(Bounds(-(2**62), 2**62)):
                    return limits
                analyzer.update(variable, tvm.sym.ConstIntBound(*known))
            if isinstance(expr, _DIVISIONS) and not of(expr.b).within(
                Bounds(1, 31 if isinstance(expr, tirx.RShift) else 2**62)
            ):
                return limits
            found = analyzer.const_int_bound(type(expr)(*operands))
            return Bounds(found.min_value, found.max_value).wrapped(limits)

        return of(self.result)


def _only_finishes(expr: Expr, divisions: list[Expr]) -> bool:
    """Whether `expr` only clamps, casts and offsets divisions of data, which it adds to `divisions`."""
    if isinstance(expr, tirx.IntImm):
        return True
    if isinstance(expr, _DIVISIONS) and not is_index(expr) and is_view(expr.b):
        divisions.append(expr)
        return True
    if isinstance(expr, tirx.Cast):
        return _only_finishes(expr.value, divisions)
    if choice := as_choice(expr):
        return all(_only_finishes(part, divisions) for part in choice)
    if isinstance(expr, tirx.Add | tirx.Sub | tirx.Max | tirx.Min) or type(expr) in COMPARISONS:
        has_constant = nodes.as_int(expr.a) is not None or nodes.as_int(expr.b) is not None
        return has_constant and _only_finishes(expr.a, divisions) and _only_finishes(expr.b, divisions)
    return False


def _scaled_part(expr: Expr) -> Expr | None:
    """What `expr` widens, multiplies by a scale, or adds a rounding constant to."""
    if isinstance(expr, tirx.Cast) and widens(nodes.dtype_of(expr.value), nodes.dtype_of(expr)):
        return expr.value
    if isinstance(expr, tirx.Add | tirx.Mul):
        for part, other in (expr.a, expr.b), (expr.b, expr.a):
            if isinstance(other, tirx.IntImm) or (isinstance(expr, tirx.Mul) and is_view(other) and not is_view(part)):
                return part
    return None


def _bits_shifted_out(division: Expr) -> int:
    amount = nodes.as_int(division.b) or 0
    if amount <= 0 or isinstance(division, tirx.Div):
        return 0
    return amount if isinstance(division, tirx.RShift) else _trailing_zeros(amount)


def _trailing_zeros(number: int) -> int:
    return (number & -number).bit_length() - 1
