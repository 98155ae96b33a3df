"""Turns each tile op into loops over elements."""

from collections.abc import Callable, Sequence
from typing import Any

from tvm import ir, tirx

from ...errors import CompileError
from ...ir import nodes, ops
from ...ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt
from ...ir.numbers import arithmetic_dtype
from ...ir.ops.reduce import accumulator_dtype, magnitude
from .exprs import INDEX, as_index, choose, is_nan


@nodes.function_pass
def expand_tile_ops(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, _expand))


def _expand(stmt: Stmt) -> Stmt:
    op = ops.OPS.get(nodes.op_name(stmt) or "")
    if op is None:
        return stmt
    if op not in _EXPANSIONS:
        raise CompileError(f"the cpu target cannot compile {op.name}", stmt.span)
    out = _Output(stmt.span)
    arguments = op.match(stmt) or {}
    # Bounds and scalars are read before the op writes anything.
    for name, use in op.operands.items():
        operand = arguments[name]
        arguments[name] = out.snapshot(operand) if use is ops.Use.SCALAR else _Tile(operand, out)
    _EXPANSIONS[op](out, **arguments)
    return nodes.seq(out.statements)


class _Output:
    """The statements that replace one op."""

    def __init__(self, span: Span | None) -> None:
        self.span = span
        self.statements: list[Stmt] = []

    def snapshot(self, value: Expr) -> Expr:
        if isinstance(value, ir.Var | tirx.IntImm | tirx.FloatImm):
            return value
        self.statements.append(tirx.Bind(nodes.var("operand", nodes.dtype_of(value)), value, self.span))
        return self.statements[-1].var

    def temporary(self, name: str, shape: Sequence[Any], dtype: str, scope: str = nodes.FRAGMENT) -> Buffer:
        self.statements.append(tirx.AllocBuffer(nodes.buffer(name, shape, dtype, scope)))
        return self.statements[-1].buffer

    def assign(self, extents: Sequence[Any], element: Callable[..., tuple[Expr, Expr]]) -> None:
        """A loop nest. `element` takes its indices, and gives the element to assign and the value."""
        indices = [nodes.var(f"i{axis}", INDEX) for axis in range(len(extents))]
        target, value = element(*indices)
        body = nodes.store(target.source, target.indices, nodes.cast(value, nodes.dtype_of(target)), self.span)
        for index, extent in zip(indices[::-1], extents[::-1], strict=True):
            body = nodes.loop(index, as_index(extent), body, span=self.span)
        self.statements.append(body)


class _Tile:
    def __init__(self, part: Region, out: _Output) -> None:
        extents = [(e, nodes.as_int(nodes.Analyzer().simplify(e))) for e in nodes.extents_of(part)]
        self.buffer, self.dtype = part.source, nodes.dtype_of(part)
        self.starts = [as_index(out.snapshot(start)) for start in nodes.starts_of(part)]
        self.shape = [out.snapshot(extent) if size is None else size for extent, size in extents]
        self.long_axes = [axis for axis, extent in enumerate(self.shape) if nodes.as_int(extent) != 1]
        self.long_shape = [self.shape[axis] for axis in self.long_axes]

    def at(self, *offsets: Expr) -> Expr:
        """The element at offsets along the last axes."""
        return self._element(range(len(self.shape) - len(offsets), len(self.shape)), offsets)

    def along_long_axes(self, offsets: Sequence[Expr]) -> Expr:
        """The element at offsets along the axes whose extent is not 1."""
        return self._element(self.long_axes, offsets)

    def across(self, dim: int, offsets: Sequence[Expr]) -> list[Expr]:
        """Of an offset for each axis, those along the long axes other than `dim`."""
        return [offsets[axis] for axis in self.long_axes if axis != dim]

    def backwards(self, dim: int, offsets: Sequence[Expr]) -> list[Expr]:
        """The offsets, with that along `dim` counted from the end."""
        return [*offsets[:dim], as_index(self.shape[dim] - 1) - offsets[dim], *offsets[dim + 1 :]]

    def _element(self, axes: Sequence[int], offsets: Sequence[Expr]) -> Expr:
        indices = list(self.starts)
        for axis, offset in zip(axes, offsets, strict=True):
            indices[axis] += offset
        return nodes.load(self.buffer, indices)


def _copy(out: _Output, src: _Tile, dst: _Tile) -> None:
    if not src.buffer.same_as(dst.buffer):
        out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), src.along_long_axes(at)))
        return
    # The regions may overlap, so all is read before anything is written.
    twin = out.temporary(f"{dst.buffer.name}.staged", dst.buffer.shape, dst.dtype, nodes.scope_of(dst.buffer))

    def staged(at: Sequence[Expr]) -> Expr:
        return nodes.load(twin, dst.along_long_axes(at).indices)

    out.assign(dst.long_shape, lambda *at: (staged(at), src.along_long_axes(at)))
    out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), staged(at)))


def _fill(out: _Output, dst: _Tile, value: Expr) -> None:
    out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), value))


def _multiply_add(a: Expr, b: Expr, c: Expr) -> Expr:
    dtype = nodes.dtype_of(c)
    return tirx.call_llvm_pure_intrin(dtype, "llvm.fmuladd", a, b, c) if nodes.is_float(dtype) else a * b + c


def _gemm(out: _Output, a: _Tile, b: _Tile, c: _Tile, clear_accum: Expr, transpose_a: bool, transpose_b: bool) -> None:
    (m, n), k = c.shape[-2:], a.shape[-2 if transpose_a else -1]
    dtype = "float64" if a.dtype == "float64" else arithmetic_dtype(c.dtype)
    # With the factors converted and untransposed once, the innermost loop runs along contiguous rows.
    left, right = out.temporary("gemm.a", (m, k), dtype), out.temporary("gemm.b", (k, n), dtype)
    total = out.temporary("gemm.c", (m, n), dtype)
    zero = nodes.const(0, dtype)
    out.assign((m, k), lambda i, p: (left[i, p], a.at(p, i) if transpose_a else a.at(i, p)))
    out.assign((k, n), lambda p, j: (right[p, j], b.at(j, p) if transpose_b else b.at(p, j)))
    out.assign((m, n), lambda i, j: (total[i, j], zero))
    out.assign((m, k, n), lambda i, p, j: (total[i, j], _multiply_add(left[i, p], right[p, j], total[i, j])))

    def result(i: Expr, j: Expr) -> tuple[Expr, Expr]:
        return c.at(i, j), tirx.Add(total[i, j], choose(clear_accum, zero, nodes.cast(c.at(i, j), dtype)))

    out.assign((m, n), result)


def _reduce(
    out: _Output, src: _Tile, dst: _Tile, kind: str, dim: int, clear: bool, nan_propagate: bool, batch: int
) -> None:
    reduction, dtype = ops.REDUCTIONS[ops.OF_MAGNITUDES.get(kind, kind)], accumulator_dtype(dst.dtype)
    total = out.temporary("reduce.total", dst.long_shape, dtype)

    def combine(at: Sequence[Expr], element: Expr) -> tuple[Expr, Expr]:
        old, term = nodes.load(total, at), nodes.cast(element, dtype)
        new = reduction.combine_exprs(old, term)
        if nan_propagate:
            new = choose(is_nan(old), old, choose(is_nan(term), term, new))
        return old, new

    def add_term(*at: Expr) -> tuple[Expr, Expr]:
        term = nodes.cast(src.at(*at), dst.dtype)
        return combine(src.across(dim, at), magnitude(term) if kind in ops.OF_MAGNITUDES else term)

    identity = nodes.const(0 if kind in ops.OF_MAGNITUDES else reduction.identity(dst.dtype), dtype)
    out.assign(dst.long_shape, lambda *at: (nodes.load(total, at), identity))
    out.assign(src.shape, add_term)
    if not clear:
        out.assign(dst.long_shape, lambda *at: combine(at, dst.along_long_axes(at)))
    out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), nodes.load(total, at)))


def _arg_reduce(out: _Output, src: _Tile, dst: _Tile, kind: str, dim: int) -> None:
    best = _Tile(nodes.whole(out.temporary("reduce.best", dst.shape, src.dtype)), out)
    first = out.temporary("reduce.first", dst.long_shape, INDEX)
    _reduce(out, src, best, kind, dim, clear=True, nan_propagate=False, batch=1)

    def note_if_best(*counters: Expr) -> tuple[Expr, Expr]:
        at, across = src.backwards(dim, counters), src.across(dim, counters)
        found = nodes.load(first, across)
        return found, choose(tirx.EQ(src.at(*at), best.along_long_axes(across)), at[dim], found)

    out.assign(dst.long_shape, lambda *at: (nodes.load(first, at), as_index(0)))
    out.assign(src.shape, note_if_best)
    out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), nodes.load(first, at)))


def _scan(out: _Output, src: _Tile, dst: _Tile, kind: str, dim: int, reverse: bool) -> None:
    reduction, dtype = ops.REDUCTIONS[kind], accumulator_dtype(dst.dtype)
    running = out.temporary("scan.running", src.long_shape, dtype)
    identity = nodes.const(reduction.identity(dst.dtype), dtype)

    def total(at: Sequence[Expr]) -> Expr:
        return nodes.load(running, [at[axis] for axis in src.long_axes])

    def advance(*counters: Expr) -> tuple[Expr, Expr]:
        at = src.backwards(dim, counters) if reverse else counters
        before = [*at[:dim], at[dim] + (1 if reverse else -1), *at[dim + 1 :]]
        term = nodes.cast(nodes.cast(src.at(*at), dst.dtype), dtype)
        return total(at), reduction.combine_exprs(choose(counters[dim] > 0, total(before), identity), term)

    out.assign(src.shape, advance)
    out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), nodes.load(running, at)))


_EXPANSIONS: dict[ops.Op, Callable[..., None]] = {
    ops.COPY: _copy,
    ops.FILL: _fill,
    ops.GEMM: _gemm,
    ops.REDUCE: _reduce,
    ops.ARG_REDUCE: _arg_reduce,
    ops.SCAN: _scan,
}
