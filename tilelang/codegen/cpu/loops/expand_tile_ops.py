"""Turns each tile op into loops over elements, and each print into a call.

A gemm stays one, on operands that certainly lie inside their buffers and factors of the dtype that it computes in.

Needs the result of `normalize_loops`.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import ir, tirx

from ....errors import CompileError
from ....ir import nodes, ops
from ....ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt
from ....ir.numbers import arithmetic_dtype, integer_range
from ....ir.ops.reduce import accumulator_dtype, magnitude, partial_dtype
from ..analysis.ranges import Ranges
from ..calls import address, combine
from ..exprs import INDEX, as_index, assign, choose
from ..printing import print_call


@nodes.function_pass
def expand_tile_ops(func: PrimFunc, _mod: Module) -> PrimFunc:
    ranges = Ranges(func)
    return nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, lambda stmt: _expand(stmt, ranges)))


def _expand(stmt: Stmt, ranges: Ranges) -> Stmt:
    out = _Output(stmt.span, ranges)
    if printed := ops.Print.match(stmt):
        _print(out, printed)
        return nodes.seq(out.statements)
    op = ops.OPS.get(nodes.op_name(stmt) or "")
    if op is None:
        return stmt
    if op not in _EXPANSIONS:
        raise CompileError(f"the cpu target cannot compile {op.name}", stmt.span)
    arguments = op.match(stmt) or {}
    # Bounds and scalars are read before the op writes anything.
    for name, use in op.operands.items():
        operand = arguments[name]
        arguments[name] = out.snapshot(operand) if use is ops.Use.SCALAR else _Tile(operand, out)
    _EXPANSIONS[op](out, **arguments)
    return nodes.seq(out.statements)


class _Output:
    """The statements that replace one op."""

    def __init__(self, span: Span | None, ranges: Ranges) -> None:
        self.span, self.ranges = span, ranges
        self.statements: list[Stmt] = []

    def snapshot(self, value: Expr) -> Expr:
        if isinstance(value, ir.Var | tirx.IntImm | tirx.FloatImm):
            return value
        self.statements.append(tirx.Bind(nodes.var("operand", nodes.dtype_of(value)), value, self.span))
        return self.statements[-1].var

    def temporary(self, name: str, shape: Sequence[Any], dtype: str, scope: str = nodes.FRAGMENT) -> Buffer:
        self.statements.append(tirx.AllocBuffer(nodes.buffer(name, shape, dtype, scope)))
        return self.statements[-1].buffer

    def tile(self, name: str, shape: Sequence[Any], dtype: str, scope: str = nodes.FRAGMENT) -> "_Tile":
        return _Tile(nodes.whole(self.temporary(name, shape, dtype, scope)), self)

    @contextmanager
    def loops(self, extents: Sequence[Any]) -> Iterator[list[Expr]]:
        """Puts the statements that are added meanwhile into a loop nest, and gives its indices."""
        sizes = [nodes.index(extent) for extent in extents]
        # A loop of one step would stand in the way of fusion.
        loops = {axis: nodes.var(f"i{axis}", nodes.dtype_of(n)) for axis, n in enumerate(sizes) if nodes.as_int(n) != 1}
        outer, self.statements = self.statements, []
        yield [as_index(loops.get(axis, 0)) for axis in range(len(sizes))]
        body, self.statements = nodes.seq(self.statements), outer
        for axis, index in reversed(loops.items()):
            body = nodes.loop(index, sizes[axis], body, span=self.span)
        self.statements.append(body)

    def store(self, target: Expr, value: Expr) -> None:
        self.statements.append(assign(target, nodes.cast(value, nodes.dtype_of(target)), self.span))

    def assign(self, extents: Sequence[Any], element: Callable[..., tuple[Expr, Expr]]) -> None:
        """A loop nest. `element` takes its indices, and gives the element to assign and the value."""
        with self.loops(extents) as at:
            self.store(*element(*at))


class _Tile:
    def __init__(self, part: Region, out: _Output) -> None:
        extents = [(e, nodes.as_int(nodes.Analyzer().simplify(e))) for e in nodes.extents_of(part)]
        self.buffer, self.dtype = part.source, nodes.dtype_of(part)
        self.starts = [as_index(out.snapshot(start)) for start in nodes.starts_of(part)]
        self.shape = [out.snapshot(extent) if size is None else size for extent, size in extents]
        axes = zip(nodes.starts_of(part), part.source.shape, extents, strict=True)
        self.is_inside = all(n is not None and out.ranges.is_below(start, size, n) for start, size, (_, n) in axes)
        self.long_axes = [axis for axis, extent in enumerate(self.shape) if nodes.as_int(extent) != 1]
        self.long_shape = [self.shape[axis] for axis in self.long_axes]

    @property
    def region(self) -> Region:
        return nodes.region(self.buffer, self.starts, [as_index(extent) for extent in self.shape])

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
            indices[axis] = offset if nodes.as_int(indices[axis]) == 0 else tirx.Add(indices[axis], offset)
        return nodes.load(self.buffer, indices)


def _copy(out: _Output, src: _Tile, dst: _Tile) -> None:
    if not src.buffer.same_as(dst.buffer):
        out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), src.along_long_axes(at)))
        return
    # The regions may overlap, so all is read before anything is written.
    if all(isinstance(extent, int) for extent in dst.shape):
        _copy(out, _staged(out, src, dst.dtype), dst)
        return
    twin = out.temporary(f"{dst.buffer.name}.staged", dst.buffer.shape, dst.dtype, nodes.scope_of(dst.buffer))

    def staged(at: Sequence[Expr]) -> Expr:
        return nodes.load(twin, dst.along_long_axes(at).indices)

    out.assign(dst.long_shape, lambda *at: (staged(at), src.along_long_axes(at)))
    out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), staged(at)))


def _staged(out: _Output, src: _Tile, dtype: str) -> _Tile:
    copy = out.tile(f"{src.buffer.name}.staged", [max(extent, 0) for extent in src.shape], dtype)
    _copy(out, src, copy)
    return copy


def _fill(out: _Output, dst: _Tile, value: Expr) -> None:
    out.assign(dst.long_shape, lambda *at: (dst.along_long_axes(at), value))


def _gemm(out: _Output, a: _Tile, b: _Tile, c: _Tile, clear_accum: Expr, transpose_a: bool, transpose_b: bool) -> None:
    dtype = _product_dtype(a.dtype, c.dtype, depth=a.shape[-2 if transpose_a else -1])

    def factor(tile: _Tile) -> Region:
        is_usable = tile.dtype == dtype and tile.is_inside and not tile.buffer.same_as(c.buffer)
        return (tile if is_usable else _staged(out, tile, dtype)).region

    factors = {"a": factor(a), "b": factor(b), "transpose_a": transpose_a, "transpose_b": transpose_b}
    result = c if c.is_inside else _staged(out, c, c.dtype)
    out.statements.append(ops.GEMM.make(out.span, **factors, c=result.region, clear_accum=clear_accum))
    if result is not c:
        _copy(out, result, c)


def _product_dtype(factor: str, result: str, depth: int) -> str:
    if factor == "float64":
        return factor
    if not nodes.is_float(result) and depth * max(map(abs, integer_range(factor))) ** 2 <= 1 << 24:
        return "float32"  # every partial sum is exact in it, and vector units multiply it faster than int32
    return arithmetic_dtype(result)


def _reduce(
    out: _Output, src: _Tile, dst: _Tile, kind: str, dim: int, clear: bool, nan_propagate: bool, batch: int
) -> None:
    of_magnitudes, kind = kind in ops.OF_MAGNITUDES, ops.OF_MAGNITUDES.get(kind, kind)
    dtype = accumulator_dtype(dst.dtype) if kind == "sum" else partial_dtype("sum", dst.dtype)
    identity = nodes.const(0 if of_magnitudes else ops.REDUCTIONS[kind].identity(dst.dtype), dtype)
    totals = out.temporary("reduce.total", dst.long_shape, dtype)

    def include(total: Expr, element: Expr) -> None:
        out.store(total, combine(total, nodes.cast(element, dtype), kind, nan_propagate))

    out.assign(dst.long_shape, lambda *at: (nodes.load(totals, at), identity))
    with out.loops(src.shape) as at:
        term = nodes.cast(src.at(*at), dst.dtype)
        include(nodes.load(totals, src.across(dim, at)), magnitude(term) if of_magnitudes else term)
    with out.loops(dst.long_shape) as at:
        if not clear:
            include(nodes.load(totals, at), dst.along_long_axes(at))
        out.store(dst.along_long_axes(at), nodes.load(totals, at))


def _arg_reduce(out: _Output, src: _Tile, dst: _Tile, kind: str, dim: int) -> None:
    best = out.tile("reduce.best", dst.shape, src.dtype)
    _reduce(out, src, best, kind, dim, clear=True, nan_propagate=False, batch=1)
    firsts, nowhere = out.temporary("reduce.first", dst.long_shape, INDEX), as_index(src.shape[dim])
    out.assign(dst.long_shape, lambda *at: (nodes.load(firsts, at), nowhere))
    with out.loops(src.shape) as at:
        first, wanted = nodes.load(firsts, src.across(dim, at)), best.along_long_axes(src.across(dim, at))
        out.store(first, combine(first, choose(tirx.EQ(src.at(*at), wanted), at[dim], nowhere), "min", False))
    with out.loops(dst.long_shape) as at:
        first = nodes.load(firsts, at)
        out.store(dst.along_long_axes(at), choose(tirx.EQ(first, nowhere), as_index(0), first))


def _scan(out: _Output, src: _Tile, dst: _Tile, kind: str, dim: int, reverse: bool) -> None:
    reduction, dtype = ops.REDUCTIONS[kind], accumulator_dtype(dst.dtype)
    if src.buffer.same_as(dst.buffer) and not nodes.equal(src.region, dst.region):
        src = _staged(out, src, src.dtype)
    across = [src.shape[axis] for axis in src.long_axes if axis != dim]
    totals = out.temporary("scan.total", across, dtype)
    out.assign(across, lambda *at: (nodes.load(totals, at), nodes.const(reduction.identity(dst.dtype), dtype)))
    with out.loops(src.shape) as counters:
        at = src.backwards(dim, counters) if reverse else counters
        total = nodes.load(totals, src.across(dim, at))
        out.store(total, reduction.combine_exprs(total, nodes.cast(nodes.cast(src.at(*at), dst.dtype), dtype)))
        out.store(dst.along_long_axes([at[axis] for axis in src.long_axes]), total)


def _print(out: _Output, printed: ops.Print) -> None:
    """The host reads each value from memory."""
    buffers = [out.temporary("printed", (1,), nodes.dtype_of(scalar)) for scalar in printed.scalars]
    for place, scalar in zip(buffers, printed.scalars, strict=True):
        out.store(place[0], scalar)
    shape: list[Any] = []
    if printed.region is not None:
        tile = _Tile(printed.region, out)
        shape = tile.shape
        buffers.append(tile.buffer if printed.form == "pages" else _staged(out, tile, tile.dtype).buffer)
    out.statements.append(print_call(printed, [address(buffer) for buffer in buffers], [as_index(n) for n in shape]))


_EXPANSIONS: dict[ops.Op, Callable[..., None]] = {
    ops.COPY: _copy,
    ops.FILL: _fill,
    ops.GEMM: _gemm,
    ops.REDUCE: _reduce,
    ops.ARG_REDUCE: _arg_reduce,
    ops.SCAN: _scan,
}
