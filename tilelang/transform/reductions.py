"""The language's reductions, scans and atomic updates, in terms of tile IR's maps, plain reductions and scans."""

from collections.abc import Callable

from tvm import tirx

from ..ir import indices, nodes, ops, tile
from ..ir.nodes import Buffer, Expr, Region, Var
from ..ir.numbers import integer_range
from ..ir.ops.reduce import magnitude, partial_dtype
from ..ir.scalar_ops import SCALAR_OPS, if_then_else
from .values import Values, is_tensor, paired_element
from .windows import Window

_EXACT_IN_FLOAT32 = 2**24
_is_nan = SCALAR_OPS["isnan"]


def reduce(
    values: Values,
    src: Region,
    dst: Region,
    kind: str,
    dim: int,
    clear: bool,
    nan_propagate: bool,
    batch: int,
) -> None:
    name, dtype, window = dst.source.name, nodes.dtype_of(dst), Window.of(dst, values.span)
    source, plain_kind = values.value_of(src), ops.OF_MAGNITUDES.get(kind, kind)
    # Kernels take a maximum into a buffer that they never started, and the reference's junk is NaN, which is skipped.
    clear |= dst.source not in values.current and plain_kind != "sum" and nodes.is_float(dtype) and not nan_propagate
    reduction, zero = ops.REDUCTIONS[plain_kind], nodes.const(0, dtype)

    def reduced(kind: str, term: Callable[[Expr], Expr]) -> Expr:
        terms = _each(values, source, dtype, lambda *index: term(nodes.cast(nodes.load(source, index), dtype)))
        return paired_element(_reduced(values, name, terms, kind, dim, batch), window)

    value = reduced(plain_kind, magnitude if kind in ops.OF_MAGNITUDES else lambda term: term)
    if kind == "absmax" and not _magnitudes_fit(nodes.dtype_of(src), dtype):
        value = tirx.Max(value, zero)
    old = None if clear else values.elements(nodes.load(dst.source, window.index), {})
    if old is not None:
        value = reduction.combine_exprs(old, value)
    if nan_propagate:
        marks = reduced("max", lambda term: if_then_else(_is_nan(term), nodes.const(1, dtype), zero))
        has_nan = tirx.GT(marks, zero) if old is None else tirx.Or(tirx.GT(marks, zero), _is_nan(old))
        value = if_then_else(has_nan, nodes.const(float("nan"), dtype), value)
    values.write(window, value, [])


def arg_reduce(values: Values, src: Region, dst: Region, kind: str, dim: int) -> None:
    source, window = values.value_of(src), Window.of(dst, values.span)
    best, count = _reduced(values, source.name, source, kind, dim), nodes.static_shape(source)[dim]
    # Among floats the index is one too, where that is exact, so that the search needs no integer unit.
    is_float = nodes.is_float(nodes.dtype_of(src))
    dtype = "float32" if is_float and count <= _EXACT_IN_FLOAT32 else "int32"
    nowhere = nodes.const(count, dtype)

    def position_if_best(*index: Expr) -> Expr:
        is_best = tirx.EQ(nodes.load(source, index), nodes.load(best, [*index[:dim], 0, *index[dim + 1 :]]))
        return if_then_else(is_best, nodes.cast(index[dim], dtype), nowhere)

    positions = _each(values, source, dtype, position_if_best)
    first = paired_element(_reduced(values, dst.source.name, positions, "min", dim), window)
    if is_float:
        first = if_then_else(tirx.LT(first, nowhere), first, nodes.const(0, dtype))
    values.write(window, first, [])


def scan(values: Values, src: Region, dst: Region, kind: str, dim: int, reverse: bool) -> None:
    source = values.converted(values.value_of(src), nodes.dtype_of(dst))
    source = _without_nan(values, source, kind)
    result = tile.like(source, name=dst.source.name)
    values.assign(dst, values.add(tile.Scan(result, source, kind, dim, reverse, values.span)))


def combine_into(
    values: Values, window: Window, kind: str, value: Expr, conditions: list[Expr], idle: dict[Var, int]
) -> None:
    """Combines `value` into the window where `conditions` hold, once for each value of the `idle` variables."""
    buffer, dtype, reduction = window.buffer, nodes.dtype_of(window.buffer), ops.REDUCTIONS[kind]
    if (mask := indices.all_of(conditions)) is not None:
        value = if_then_else(mask, value, reduction.identity_expr(dtype))
    if idle:
        steps = {step: n for step, n in zip(window.steps, window.shape, strict=True) if step is not None}
        used = [axis for axis in dict.fromkeys(nodes.find(value, Var)) if axis in steps or axis in idle]
        extents = {axis: (steps | idle)[axis] for axis in dict.fromkeys([*in_load_order(value, used), *idle])}

        def term(*at: Expr) -> Expr:
            return nodes.substitute(value, dict(zip(extents, at, strict=True)))

        terms = values.map(buffer.name, tuple(extents.values()), partial_dtype(kind, dtype), term)
        for dim, axis in enumerate(extents):
            terms = _reduced(values, buffer.name, terms, kind, dim) if axis in idle else terms
        value = nodes.cast(nodes.load(terms, [0 if axis in idle else axis for axis in extents]), dtype)
    if is_tensor(buffer):
        terms = values.map(buffer.name, window.shape, dtype, lambda *at: nodes.substitute(value, window.at(at)))
        values.store(window, terms, kind)
    else:
        values.write(window, reduction.combine_exprs(values.elements(nodes.load(buffer, window.index), {}), value), [])


def in_load_order(value: Expr, axes: list[Var]) -> list[Var]:
    """The axes as the widest load has them, so that its value need not be transposed."""
    widest = max(nodes.indices_in(value), key=lambda index: len(set(nodes.find(index, Var))), default=[])
    return [*(axis for axis in nodes.find(widest, Var) if axis in set(axes)), *axes]


def _each(values: Values, model: Buffer, dtype: str, element: Callable[..., Expr]) -> Buffer:
    return values.map(model.name, nodes.static_shape(model), dtype, element)


def _reduced(values: Values, name: str, terms: Buffer, kind: str, dim: int, batch: int = 0) -> Buffer:
    shape = nodes.static_shape(terms)
    if shape[dim] == 1:
        return _without_nan(values, terms, kind)
    result = tile.new_value(name, (*shape[:dim], 1, *shape[dim + 1 :]), nodes.dtype_of(terms))
    return values.add(tile.Reduce(result, terms, kind, dim, values.span, batch))


def _without_nan(values: Values, terms: Buffer, kind: str) -> Buffer:
    """The terms with the identity for each NaN that `kind` skips, so that one alone is its own reduction."""
    dtype = nodes.dtype_of(terms)
    if kind == "sum" or not nodes.is_float(dtype):
        return terms

    def element(*index: Expr) -> Expr:
        term = nodes.load(terms, index)
        return if_then_else(_is_nan(term), ops.REDUCTIONS[kind].identity_expr(dtype), term)

    return _each(values, terms, dtype, element)


def _magnitudes_fit(source: str, dtype: str) -> bool:
    """Whether every absolute value is a number of at least 0: neither NaN, nor an integer that wrapped."""
    if nodes.is_float(dtype):
        return not nodes.is_float(source)
    least, greatest = integer_range(dtype)
    return least == 0 or (not nodes.is_float(source) and max(map(abs, integer_range(source))) <= greatest)
