"""Undoes the author's blocking.

Needs formulas. Two axes that only ever appear as `32 * block + i` become one, an axis that is taken apart by
`//` and `%` becomes two, and an axis stops where its tensor does. Each step renames positions one to one or
drops those that have no effect, so the formula keeps its meaning and its axes end up as the problem's own.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations
from typing import Any

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.launch import safe_value
from tilelang.ir.nodes import Analyzer, Expr, Load, Module, PrimFunc, Var
from tilelang.ir.scalar_ops import as_choice

from .formula import Fold, Formula, folds_in, formulas_of, is_index, with_formulas


@nodes.function_pass
def merge_axes(func: PrimFunc, _mod: Module) -> PrimFunc:
    merged = (_merge(formula, func) for formula in formulas_of(func))
    return with_formulas(func, [formula for formula in merged if formula])


def _merge(formula: Formula, func: PrimFunc) -> Formula | None:
    """The formula over its own axes, or None if it writes nothing."""
    changed: Formula | None = _rename(formula, formula.axes, {})
    while changed:
        formula = changed
        if min(formula.axes.values(), default=1) <= 0 or nodes.as_int(formula.guard) == 0:
            return None
        changed = _trim(formula) or _split(formula) or _fuse(formula)
    value = nodes.rewrite(formula.value, nodes.Call, lambda call: _merge_folds(call, func))
    used = nodes.find([formula.target, value, *_conditions(formula)], Var)
    # An axis that nothing mentions repeats one store, which matters only if that reads what it writes.
    if nodes.mentions(value, [formula.target.source]):
        used += [axis for axis, extent in formula.axes.items() if extent > 1]
    axes = {axis: formula.axes[axis] for axis in used if axis in formula.axes} or {nodes.var("i"): 1}
    return _rename(replace(formula, value=value), axes, {})


def _conditions(formula: Formula) -> list[Expr]:
    return [] if formula.guard is None else indices.conjuncts(formula.guard)


def _simplify(root: Any, extents: Mapping[Var, int]) -> Any:
    """`root` with its indices and index conditions simplified. Arithmetic on data is left as written."""
    analyzer = Analyzer()
    # Unrolled trips share an axis, which each may have trimmed differently.
    for fold in sorted(folds_in(root), key=lambda fold: fold.extent):
        extents = {**extents, fold.axis: fold.extent}
    for axis, extent in extents.items():
        indices.bind(analyzer, axis, nodes.const(max(extent, 1), dtype := nodes.dtype_of(axis)), nodes.const(0, dtype))

    def simplified(expr: Expr) -> Expr:
        if isinstance(expr, nodes.Load):
            return nodes.load(expr.source, map(analyzer.simplify, expr.indices))
        if (choice := as_choice(expr)) and (outcome := nodes.as_int(choice[0])) is not None:
            return choice[1 if outcome else 2]
        is_condition = nodes.dtype_of(expr) == "bool" and is_index(expr)
        return analyzer.simplify(expr) if is_condition else expr

    conditions = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.NE, tirx.And, tirx.Or, tirx.Not)
    return nodes.rewrite(root, (Load, nodes.Call, tirx.Select, *conditions), simplified)


def _rename(formula: Formula, axes: Mapping[Var, int], values: Mapping[Var, Expr]) -> Formula:
    parts = nodes.substitute([formula.target, formula.value, *_conditions(formula)], values)
    target, value, *conditions = _simplify(parts, axes)
    guard = indices.all_of(condition for condition in conditions if nodes.as_int(condition) != 1)
    return Formula(axes, target, value, guard, formula.span)


def _trim(formula: Formula) -> Formula | None:
    """Shortens an axis whose last positions are outside the target, or fail the guard."""
    limits = list(zip(formula.target.indices, formula.target.source.shape, strict=True))
    limits += [(test.a, test.b) for test in _conditions(formula) if isinstance(test, tirx.LT)]
    for axis, extent in formula.axes.items():
        if (end := min((_end(axis, *limit, extent) for limit in limits), default=extent)) < extent:
            return _rename(formula, {**formula.axes, axis: end}, {})
    return None


def _end(axis: Var, index: Expr, limit: Expr, extent: int) -> int:
    """The first position of `axis` from which `index` is known to be at least `limit`."""
    form = indices.linear_form(index - limit, [axis])
    if form and form[0][0] > 0 and (rest := nodes.as_int(Analyzer().simplify(form[1]))) is not None:
        return min(extent, -(rest // form[0][0]))
    return extent


def _split(formula: Formula) -> Formula | None:
    for division in nodes.find(formula.target, (tirx.FloorDiv, tirx.FloorMod)):
        axis, size = division.a, nodes.as_int(division.b)
        if isinstance(axis, nodes.Var) and size and size > 1 and formula.axes[axis] % size == 0:
            outer, inner = (nodes.var(axis.name, nodes.dtype_of(axis)) for _ in range(2))
            axes = _without(formula.axes, axis) | {outer: formula.axes[axis] // size, inner: size}
            return _rename(formula, axes, {axis: outer * size + inner})
    return None


def _fuse(formula: Formula) -> Formula | None:
    parts = [formula.target, formula.value, *_conditions(formula)]
    for outer, inner in permutations(formula.axes, 2):
        if any(nodes.mentions(i, [outer]) and nodes.mentions(i, [inner]) for i in formula.target.indices):
            size = formula.axes[inner]
            if fused := _as_one_axis(parts, outer, inner, size):
                axis, (target, value, *conditions) = fused
                axes = _without(formula.axes, outer, inner) | {axis: formula.axes[outer] * size}
                return _rename(Formula(axes, target, value, indices.all_of(conditions), formula.span), axes, {})
    return None


def _without(axes: Mapping[Var, int], *dropped: Var) -> dict[Var, int]:
    return {axis: extent for axis, extent in axes.items() if axis not in set(dropped)}


def _as_one_axis(root: Any, outer: Var, inner: Var, size: int) -> tuple[Var, Any] | None:
    """`root` in terms of `size * outer + inner`, if it depends on the two in no other way."""
    if nodes.dtype_of(outer) != nodes.dtype_of(inner):
        return None
    axis = nodes.var(inner.name, nodes.dtype_of(inner))
    fused = _simplify(nodes.substitute(root, {inner: axis - outer * size}), {})
    return None if nodes.mentions(fused, [outer]) else (axis, fused)


def _merge_folds(expr: Expr, func: PrimFunc) -> Expr:
    fold = Fold.match(expr)
    if fold is None:
        return expr
    inner = Fold.match(fold.term)
    is_nested = inner and inner.kind == fold.kind and nodes.mentions(inner.term, [fold.axis])
    if inner and is_nested and (fused := _as_one_axis(inner.term, fold.axis, inner.axis, inner.extent)):
        fold = Fold(fold.kind, fused[0], fold.extent * inner.extent, fused[1], inner.span)
    if fold.kind == "sum":
        fold = fold._replace(extent=max(_zero_from(fold.term, fold, func), 1))
    return fold.to_expr()


def _zero_from(term: Expr, fold: Fold, func: PrimFunc) -> int:
    """The position of the fold's axis from which `term` is 0, because it reads past the end of a tensor."""
    if nodes.as_int(term) == 0:
        return 0
    if isinstance(term, nodes.Load) and nodes.as_int(safe_value(func, term.source)) == 0:
        limits = zip(term.indices, term.source.shape, strict=True)
        return min((_end(fold.axis, *limit, fold.extent) for limit in limits), default=fold.extent)
    if isinstance(term, tirx.Cast):
        return _zero_from(term.value, fold, func)
    if isinstance(term, tirx.Mul):
        return min(_zero_from(factor, fold, func) for factor in (term.a, term.b))
    if choice := as_choice(term):
        return max(_zero_from(arm, fold, func) for arm in choice[1:])
    return fold.extent
