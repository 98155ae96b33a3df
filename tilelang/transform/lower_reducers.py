"""Turns reducer epochs into ordinary fragments.

Needs kernel IR, and leaves it without reducers. Each update goes to a *partial* that has an element for every
iteration of the `T.Parallel` nest around it, so that it is elementwise work. Only the finalize crosses lanes,
with one reduction for each axis of a partial that is not an axis of the reducer.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import reduce

from tvm import tirx

from ..ir import accesses, indices, nodes, ops
from ..ir.definitions import Definitions
from ..ir.nodes import Buffer, Expr, Module, PrimFunc, Region, Span, Stmt, Var
from ..ir.ops.reduce import partial_dtype
from ..ir.scalar_ops import if_then_else


@nodes.function_pass
def lower_reducers(func: PrimFunc, _mod: Module) -> PrimFunc:
    if not any(nodes.scope_of(buffer) == nodes.REDUCER for buffer in accesses.allocated(func.body)):
        return func
    lowering = _Lowering(func)
    body = lowering.updates(func.body, _Nest())
    return nodes.with_body(func, nodes.rewrite(body, (tirx.Evaluate, tirx.AllocBuffer), lowering.epoch))


@dataclass(frozen=True)
class _Axis:
    """An axis of a partial. It runs along the reducer's axis `dim`, or is reduced away if that is None."""

    extent: int
    dim: int | None


@dataclass(frozen=True)
class _Nest:
    """The parallel axes around a statement, and the variables of the serial loops within those."""

    extents: dict[Var, int] = field(default_factory=dict)
    inner: tuple[Var, ...] = ()


class _Lowering:
    def __init__(self, func: PrimFunc) -> None:
        self.analyzer = indices.analyzer_for(func)
        self.definitions = Definitions(func.body)
        self.partials: dict[Buffer, dict[tuple[_Axis, ...], Buffer]] = defaultdict(dict)
        self.starts: dict[Buffer, tuple[str, list[Expr]]] = {}  # the kind, and `init` unless it has no effect

    def updates(self, body: Stmt, nest: _Nest) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            if update := ops.ReducerUpdate.match(stmt):
                parts.append(self.update(update, nest))
                continue
            inside = self.entered(stmt, nest) if isinstance(stmt, tirx.For) else nest
            parts.append(nodes.with_bodies(stmt, [self.updates(inner, inside) for inner in nodes.bodies(stmt)]))
        return nodes.seq(parts)

    def entered(self, loop: Stmt, nest: _Nest) -> _Nest:
        # Only a target that runs iterations in turn takes a T.Parallel with no bound, so they can share.
        trips = indices.upper_bound(self.analyzer, self.definitions.expand(loop.extent))
        if accesses.is_parallel(loop) and trips:
            return replace(nest, extents={**nest.extents, loop.loop_var: trips})
        return replace(nest, inner=(*nest.inner, loop.loop_var)) if nest.extents else nest

    def update(self, update: ops.ReducerUpdate, nest: _Nest) -> Stmt:
        reducer, span, reduction = update.target.source, update.span, ops.REDUCTIONS[update.kind]
        lanes = {axis: (_Axis(extent, None), axis) for axis, extent in nest.extents.items()}
        leading: list[tuple[_Axis, Expr]] = []
        masked: dict[Var, tuple[int, Expr]] = {}  # each output looks whether a computed index is its own
        for dim, (size, index) in enumerate(zip(nodes.static_shape(reducer), update.target.indices, strict=True)):
            expanded = self.definitions.expand(index)
            stepped = None if nodes.find(expanded, nodes.Load) else indices.stepped_by(expanded, list(lanes))
            lane = stepped and stepped[0]
            if stepped and lane is None:
                leading.append((_Axis(size, dim), index))
            elif stepped and lanes[lane][0].dim is None and not nodes.mentions(stepped[1], nest.inner):
                lanes[lane] = _Axis(size, dim), index
            else:
                masked[output := nodes.var("output", nodes.dtype_of(index))] = size, index
                leading.append((_Axis(size, dim), output))

        kept = [(axis, index) for axis, index in (*leading, *lanes.values()) if axis.extent > 1]
        axes, dtype = tuple(axis for axis, _ in kept), partial_dtype(update.kind, nodes.dtype_of(reducer))
        fresh = nodes.buffer(reducer.name, [axis.extent for axis in axes] or [1], dtype, nodes.FRAGMENT)
        partial, at = self.partials[reducer].setdefault(axes, fresh), [index for _, index in kept] or [0]

        value, setup = nodes.cast(update.value, dtype), []
        if masked:
            setup = [tirx.Bind(term := nodes.var("contribution", dtype), value, span)]
            is_own = indices.all_of(tirx.EQ(index, output) for output, (_, index) in masked.items())
            value = if_then_else(is_own, term, reduction.identity_expr(dtype))
        stmt = nodes.store(partial, at, reduction.combine_exprs(nodes.load(partial, at), value), span)
        for output, (size, _) in masked.items():
            stmt = nodes.loop(output, nodes.const(size, nodes.dtype_of(output)), stmt, span=span)
        return nodes.seq([*setup, stmt])

    def epoch(self, stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.AllocBuffer):
            return nodes.seq([]) if nodes.scope_of(stmt.buffer) == nodes.REDUCER else stmt
        if args := ops.REDUCER_INIT.match(stmt):
            return self.init(span=stmt.span, **args)
        if args := ops.FINALIZE_REDUCER.match(stmt):
            return self.finalize(span=stmt.span, **args)
        return stmt

    def init(self, reducer: Region, value: Expr, kind: str, span: Span | None) -> Stmt:
        reduction, parts = ops.REDUCTIONS[kind], []
        if nodes.find(value, nodes.Load):
            parts.append(tirx.Bind(nodes.var("init", nodes.dtype_of(value)), value, span))
            value = parts[-1].var
        is_identity = nodes.equal(value, reduction.identity_expr(nodes.dtype_of(value)))
        self.starts[reducer.source] = kind, [] if is_identity else [value]
        for partial in self.partials[reducer.source].values():
            identity = reduction.identity_expr(nodes.dtype_of(partial))
            parts += [
                tirx.AllocBuffer(partial, span=span),
                ops.FILL.make(span, dst=nodes.whole(partial), value=identity),
            ]
        return nodes.seq(parts)

    def finalize(self, reducer: Region, dst: Region, batch: int, span: Span | None) -> Stmt:
        (kind, start), shape = self.starts[reducer.source], nodes.static_shape(reducer.source)
        reduction, dtype = ops.REDUCTIONS[kind], partial_dtype(kind, nodes.dtype_of(reducer))
        outputs, parts, terms = [nodes.var(f"i{dim}") for dim in range(len(shape))], [], []
        for axes, partial in self.partials[reducer.source].items():
            for dim in reversed([n for n, axis in enumerate(axes) if axis.dim is None]):
                extents = nodes.static_shape(partial)
                total = nodes.buffer(partial.name, (*extents[:dim], 1, *extents[dim + 1 :]), dtype, nodes.FRAGMENT)
                regions = {"src": nodes.whole(partial), "dst": nodes.whole(total)}
                step = ops.REDUCE.make(
                    span, **regions, kind=kind, dim=dim, clear=True, nan_propagate=False, batch=batch
                )
                parts += [tirx.AllocBuffer(total, span=span), step]
                partial = total
            terms.append(nodes.load(partial, [0 if a.dim is None else outputs[a.dim] for a in axes] or [0]))
        terms = [*(terms or [reduction.identity_expr(dtype)]), *(nodes.cast(value, dtype) for value in start)]
        result = nodes.cast(reduce(reduction.combine_exprs, terms), nodes.dtype_of(dst))
        at = [first + output for first, output in zip(nodes.starts_of(dst), outputs, strict=True)]
        store = nodes.store(dst.source, at, result, span)
        return nodes.seq([*parts, nodes.parallel(zip(outputs, shape, strict=True), store, span)])
