"""Questions about index expressions, answered by TVM's integer analysis."""

from collections.abc import Iterable, Sequence
from typing import Any

import tvm
from tvm import ir, tirx

from . import nodes
from .nodes import Analyzer, Expr, PrimFunc, Region, Var

_LARGEST_SIZE = 2**31 - 1


def analyzer_for(func: PrimFunc) -> Analyzer:
    """An analyzer that knows the range of every loop variable and dynamic size of `func`."""
    analyzer = Analyzer()
    sizes = {size for param in func.params if nodes.is_buffer(param) for size in nodes.find(param.shape, Var)}
    for size in sizes:
        analyzer.update(size, tvm.sym.ConstIntBound(0, _LARGEST_SIZE))
    # Outer loops first, as an inner extent may depend on them.
    for loop in reversed(nodes.find(func.body, tirx.For)):
        bind(analyzer, loop.loop_var, loop.extent, loop.min)
    return analyzer


def bind(analyzer: Analyzer, variable: Var, extent: Expr | int, start: Expr | int = 0) -> None:
    analyzer.bind(variable, ir.Range.from_min_extent(nodes.index(start), nodes.index(extent)), True)


def linear_form(index: Expr, variables: Sequence[Var]) -> tuple[list[int], Expr] | None:
    """Constant coefficients of `variables` and a rest that is free of them, if `index` has that form."""
    if not nodes.mentions(index, variables):
        return [0] * len(variables), index
    if nodes.dtype_of(index) == "int64":
        # TVM does not see through the cast that widens a loop variable.
        wide = {v: nodes.var(v.name, "int64") for v in variables}
        index = nodes.rewrite(index, tirx.Cast, lambda c: wide.get(c.value, c))
        if nodes.mentions(index, [v for v in variables if nodes.dtype_of(v) != "int64"]):
            return None
        variables = [v if nodes.dtype_of(v) == "int64" else wide[v] for v in variables]
    terms = list(tvm.sym.detect_linear_equation(index, list(variables)))
    if not terms or nodes.mentions(terms[-1], variables):
        return None
    coefficients = [nodes.as_int(Analyzer().simplify(term)) for term in terms[:-1]]
    if None in coefficients:
        return None
    return [c for c in coefficients if c is not None], terms[-1]


def stepped_by(index: Expr, variables: Sequence[Var]) -> tuple[Var | None, Expr] | None:
    """`index` as one of `variables` plus an offset, or as None and just the offset; else None."""
    form = linear_form(index, variables)
    if form is None or sorted(c for c in form[0] if c) not in ([], [1]):
        return None
    coefficients, offset = form
    return (variables[coefficients.index(1)] if 1 in coefficients else None), offset


def upper_bound(analyzer: Analyzer, value: Expr) -> int | None:
    """The most that `value` can be, unless that comes only from the range of its type."""
    bound = analyzer.const_int_bound(value).max_value
    return int(bound) if bound < 2**20 else None


def simplified(analyzer: Analyzer, index: Expr) -> Expr:
    """An index with its divisions resolved where ranges allow. One that reads data is left as it is."""

    def as_division(operation: Expr) -> Expr:
        operand = nodes.as_int(operation.b)
        if operand is None or not 0 <= operand < (31 if isinstance(operation, tirx.RShift) else 2**30):
            return operation
        if isinstance(operation, tirx.RShift):
            return operation.a // 2**operand
        return operation if operand & (operand + 1) else operation.a % (operand + 1)

    if nodes.find(index, (nodes.Load, tirx.Cast)):
        return index
    return analyzer.simplify(nodes.rewrite(index, (tirx.RShift, tirx.BitwiseAnd), as_division))


def with_simple_indices(analyzer: Analyzer, root: Any) -> Any:
    """`root` with the indices of its loads and stores simplified."""

    def simplify(access: Any) -> Any:
        position = [simplified(analyzer, index) for index in access.indices]
        if isinstance(access, nodes.Load):
            return nodes.load(access.source, position)
        return nodes.store(access.buffer, position, access.value, access.span)

    return nodes.rewrite(root, (nodes.Load, tirx.BufferStore), simplify)


def sweeps_rectangle(position: Sequence[Expr], variables: Sequence[Var]) -> bool:
    """Whether each index is fixed, or is a variable of its own plus an offset."""
    stepped = [stepped_by(index, variables) for index in position]
    steps = [step[0] for step in stepped if step and step[0] is not None]
    return all(stepped) and len(set(steps)) == len(steps)


def keeps_apart(position: Sequence[Expr], variables: Sequence[Var]) -> bool:
    """Whether each index has at most one of the variables, and a different one from the others'."""
    used = [[variable for variable in variables if nodes.mentions(index, [variable])] for index in position]
    every = [variable for own in used for variable in own]
    return all(len(own) < 2 for own in used) and len(set(every)) == len(every)


def is_multiple(analyzer: Analyzer, index: Expr, step: int) -> bool:
    known = analyzer.modular_set(nodes.index(index))  # the simplifier loses sight of this in nested remainders
    return known.coeff % step == known.base % step == 0 or bool(analyzer.can_prove(tirx.floormod(index, step) == 0))


def without_carries(root: Any, variable: Var, length: int | None, analyzer: Analyzer) -> Any:
    """Takes a variable that stays below `length` out of the divisions whose quotient it cannot change."""

    def divide(division: Expr) -> Expr:
        divisor, step = nodes.as_int(division.b) or 0, stepped_by(division.a, [variable])
        if not (length and divisor > 0 and divisor % length == 0 and step and step[0] is not None):
            return division
        if not is_multiple(analyzer, step[1], length):
            return division
        return step[1] // divisor if isinstance(division, tirx.FloorDiv) else step[1] % divisor + variable

    return nodes.rewrite(root, (tirx.FloorDiv, tirx.FloorMod), divide)


def ragged_axes(analyzer: Analyzer, window: Region) -> tuple[int, ...]:
    """The axes along which a window may reach outside its buffer."""
    return tuple(
        axis
        for axis, (part, size) in enumerate(zip(window.region, window.source.shape, strict=True))
        if not (analyzer.can_prove(part.min >= 0) and analyzer.can_prove(part.min + part.extent <= size))
    )


def conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, tirx.And):
        return conjuncts(condition.a) + conjuncts(condition.b)
    return [condition]


def excess_of(test: Expr) -> Expr | None:
    """For an inequality of int32, what is negative where it holds."""
    if not isinstance(test, tirx.LT | tirx.LE | tirx.GT | tirx.GE) or nodes.dtype_of(test.a) != "int32":
        return None
    less, more = (test.a, test.b) if isinstance(test, tirx.LT | tirx.LE) else (test.b, test.a)
    return less - more - int(isinstance(test, tirx.LE | tirx.GE))


def all_of(conditions: Iterable[Expr]) -> Expr | None:
    """The conjunction, or None of no conditions."""
    result = None
    for condition in conditions:
        result = condition if result is None else tirx.And(result, condition)
    return result
