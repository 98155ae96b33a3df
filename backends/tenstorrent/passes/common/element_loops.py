"""Any op of tile IR as loops over its elements."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from tvm import tirx

from tilelang.ir import nodes, ops, tile
from tilelang.ir.launch import Launch, launches
from tilelang.ir.nodes import Buffer, Expr, PrimFunc, Region, Span, Stmt
from tilelang.ir.numbers import arithmetic_dtype
from tilelang.ir.ops.reduce import partial_dtype
from tilelang.transform.scalar_code import allocate_scratch, from_scratch, scratch_like, to_scratch


def with_ops_rewritten(func: PrimFunc, expand: Callable[[tile.TileOp], Iterable[tile.TileOp]]) -> PrimFunc:
    """`tile.rewrite_ops`, for a pass that may add scratch."""

    def rewritten(launch: Launch) -> Stmt:
        body = tile.rewrite_ops(launch.body, expand)
        body = nodes.rewrite(body, tirx.AllocBuffer, lambda s: nodes.seq([]) if tile.is_scratch(s.buffer) else s)
        return launch.with_body(allocate_scratch(body)).to_stmt()

    return nodes.with_body(func, nodes.seq(map(rewritten, launches(func))))


def as_scalar_code(
    op: tile.TileOp, reason: str, in_scratch: Mapping[Buffer, Buffer] | None = None
) -> list[tile.TileOp]:
    """Ops that do the work of `op` in scalar code. `in_scratch` has the scratch of values never in tiles."""
    in_scratch = in_scratch or {}
    values = dict.fromkeys([*op.operands, *([] if op.result is None else [op.result])])
    scratch = {value: in_scratch[value] if value in in_scratch else scratch_like(value) for value in values}
    before = [
        to_scratch(value, scratch[value], op.span) for value in dict.fromkeys(op.operands) if value not in in_scratch
    ]
    after = (
        [] if op.result is None or op.result in in_scratch else [from_scratch(scratch[op.result], op.result, op.span)]
    )
    return [*before, tile.ScalarCode(nodes.substitute(element_loops(op), scratch), reason, "", op.span), *after]


def element_loops(op: tile.TileOp) -> Stmt:
    if isinstance(op, tile.Load):
        return _copy(op.window, nodes.whole(op.result), op.span)
    if isinstance(op, tile.Store):
        return _copy(nodes.whole(op.source), op.window, op.span, op.combine)
    if isinstance(op, tile.Carry):
        return _copy(nodes.whole(op.source), nodes.whole(op.result), op.span)
    if isinstance(op, tile.Reduce | tile.Scan):
        return _fold(op)
    return _product(op) if isinstance(op, tile.Gemm) else op.to_stmt()


def _each(shape: Sequence[int], body: Callable[[list[Expr]], Stmt], span: Span | None) -> Stmt:
    names = "ij"[2 - len(shape) :] if len(shape) <= 2 else [f"i{axis}" for axis in range(len(shape))]
    index = [nodes.var(name) if extent > 1 else nodes.const(0) for name, extent in zip(names, shape, strict=True)]
    return nodes.parallel([axis for axis in zip(index, shape, strict=True) if axis[1] > 1], body(index), span)


def _copy(source: Region, target: Region, span: Span | None, combine: str | None = None) -> Stmt:
    def element(part: Region, index: list[Expr]) -> nodes.Load:
        steps = iter(index)
        return nodes.load(part.source, [a.min + next(steps) if int(a.extent) > 1 else a.min for a in part.region])

    def move(index: list[Expr]) -> Stmt:
        value, place = element(source, index), element(target, index)
        if combine:
            return ops.AtomicUpdate(place, value, combine, span).to_stmt()
        return nodes.store(place.source, place.indices, value, span)

    return _each([int(extent) for extent in nodes.extents_of(source) if int(extent) > 1], move, span)


def _with_total(start: Expr, steps: Callable[[nodes.Load], list[Stmt]], span: Span | None) -> Stmt:
    total = nodes.buffer("total", [1], nodes.dtype_of(start), nodes.VARIABLE)
    declared = [tirx.AllocBuffer(total, span=span), nodes.store(total, [0], start, span)]
    return nodes.seq([*declared, *steps(nodes.load(total, [0]))])


def _fold(op: tile.Reduce | tile.Scan) -> Stmt:
    shape, reduction = list(nodes.static_shape(op.source)), ops.REDUCTIONS[op.kind]
    dtype, length, step = partial_dtype(op.kind, nodes.dtype_of(op.result)), shape[op.dim], nodes.var("k")
    shape[op.dim] = 1

    def line(index: list[Expr]) -> Stmt:
        at = list(index)
        at[op.dim] = length - 1 - step if isinstance(op, tile.Scan) and op.reverse else step

        def steps(total: nodes.Load) -> list[Stmt]:
            term = nodes.cast(nodes.load(op.source, at), dtype)
            update = nodes.store(total.source, [0], reduction.combine_exprs(total, term), op.span)
            result = nodes.cast(total, nodes.dtype_of(op.result))
            if isinstance(op, tile.Reduce):
                return [nodes.loop(step, length, update, span=op.span), nodes.store(op.result, index, result, op.span)]
            body = nodes.seq([update, nodes.store(op.result, at, result, op.span)])
            return [nodes.loop(step, length, body, span=op.span)]

        return _with_total(reduction.identity_expr(dtype), steps, op.span)

    return _each(shape, line, op.span)


def _product(op: tile.Gemm) -> Stmt:
    dtype, step = arithmetic_dtype(nodes.dtype_of(op.result)), nodes.var("k")

    def factor(value: Buffer, row: Expr, column: Expr, is_transposed: bool) -> Expr:
        place = [column, row] if is_transposed else [row, column]
        return nodes.cast(nodes.load(value, [*[0] * (len(value.shape) - 2), *place]), dtype)

    def element(index: list[Expr]) -> Stmt:
        term = factor(op.a, index[-2], step, op.transpose_a) * factor(op.b, step, index[-1], op.transpose_b)

        def steps(total: nodes.Load) -> list[Stmt]:
            update = nodes.store(total.source, [0], total + term, op.span)
            result = nodes.store(op.result, index, nodes.cast(total, nodes.dtype_of(op.result)), op.span)
            return [nodes.loop(step, op.depth, update, span=op.span), result]

        start = nodes.const(0, dtype) if op.addend is None else factor(op.addend, index[-2], index[-1], False)
        return _with_total(start, steps, op.span)

    return _each(nodes.static_shape(op.result), element, op.span)
