"""Turns each copy or fill whose length is known only at run time into a `T.Parallel` nest of that extent.

Needs kernel IR without threads.
"""

from tvm import tirx

from ..ir import nodes, ops
from ..ir.nodes import Expr, Module, PrimFunc, Region, Stmt, Var
from ..ir.ops.operands import shape_of, without_units


@nodes.function_pass
def expand_run_time_slices(func: PrimFunc, _mod: Module) -> PrimFunc:
    return nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, _expanded))


def _expanded(stmt: Stmt) -> Stmt:
    args = ops.COPY.match(stmt) or ops.FILL.match(stmt)
    if args is None or all(isinstance(extent, int) for extent in shape_of(args["dst"])):
        return stmt
    dst, src = args["dst"], args.get("src")
    if src is not None and src.source.same_as(dst.source):
        return stmt  # the two may overlap, which takes a tile of known size
    setup: list[Stmt] = []

    def before_any_store(load: nodes.Load) -> Expr:
        setup.append(tirx.Bind(nodes.var(load.source.name, nodes.dtype_of(load)), load, stmt.span))
        return setup[-1].var

    extents = [nodes.index(extent) for extent in without_units(shape_of(dst))]
    axes = [nodes.var("i", nodes.dtype_of(extent)) for extent in extents]
    for part in [dst] if src is None else [dst, src]:
        if nodes.scope_of(part.source) != nodes.GLOBAL:
            sizes = [size for size, extent in zip(part.source.shape, shape_of(part), strict=True) if _is_long(extent)]
            extents = [_at_most(extent, size) for extent, size in zip(extents, sizes, strict=True)]
    parts = [extents, _position(dst, axes), [args["value"]] if src is None else _position(src, axes)]
    extents, at, read = nodes.rewrite(parts, nodes.Load, before_any_store)
    value = read[0] if src is None else nodes.cast(nodes.load(src.source, read), nodes.dtype_of(dst))
    nest = nodes.parallel(zip(axes, extents, strict=True), nodes.store(dst.source, at, value, stmt.span), stmt.span)
    return nodes.seq([*setup, nest])


def _is_long(extent: Expr | int) -> bool:
    return nodes.as_int(extent) != 1


def _at_most(extent: Expr, size: Expr) -> Expr:
    return extent if nodes.as_int(extent) is not None else tirx.Min(extent, nodes.cast(size, nodes.dtype_of(extent)))


def _position(part: Region, axes: list[Var]) -> list[Expr]:
    remaining = iter(axes)
    pairs = zip(nodes.starts_of(part), shape_of(part), strict=True)
    return [start + next(remaining) if _is_long(extent) else start for start, extent in pairs]
