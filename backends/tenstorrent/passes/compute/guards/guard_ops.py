"""The ops of a guard.

The FPU adds up the squares of a value's numbers. It takes NaN and infinity for numbers so large that the sum overflows,
and with no negative term it then stays infinite. The writer looks at each row's sum, as late as it can.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt, Var
from tilelang.ir.scalar_ops import if_then_else
from tilelang.ir.signature import scalar_vars

from ....ir.calls import fpu
from ....ir.formats import Format
from ....ir.moderate import MODERATE
from ....ir.tensix import Tensix
from ....ir.tensors import Layout, Placement, TensorType, new_tensor
from ....ir.types import Edge, LaunchType
from ....ir.values import Tolerance, retyped, type_of
from ...tiles.skip_unseen_edges import ends_of
from ...vectors.arithmetic import as_vector, binary, number
from ...vectors.expr import LANE_NUMBERS, constant, vector, vector_of
from ...vectors.graph import graph_of
from ...vectors.translate import Translator
from ..fold_products import folded_along
from .premises import Kind, Premise

_DTYPE = "bfloat16"  # only a sum's size matters
_SQUARABLE = 2.0**60
_FEW_TILES = 2  # in each row of a guard's state; more would take too much L1
_FEW = 256  # numbers, which the writer looks at in less time than the FPU takes to add them up


@dataclass
class _Scope:
    """A loop or a branch that a guard is in. `known` has the variables that are bound outside it."""

    stmt: Stmt
    known: frozenset[Var]
    before: list[Stmt] = field(default_factory=list)
    after: list[Stmt] = field(default_factory=list)


def _value(source: Buffer, suffix: str, shape: Sequence[int], scope: str = tile.VALUE) -> Buffer:
    made = tile.new_value(f"{source.name}_{suffix}", shape, _DTYPE, scope)
    return retyped(made, tolerance=Tolerance.BFLOAT16, is_for_guard=True)


def _read(value: Buffer, index: Sequence[Expr]) -> Expr:
    return vector(fpu.COPY, nodes.load(value, index))


def _square(value: Buffer, index: Sequence[Expr]) -> Expr:
    return vector(fpu.MULTIPLY_IN_ONE_PASS, nodes.load(value, index), nodes.load(value, index))


def _scaled(source: Buffer, scale: float, span: Span | None) -> tile.Map:
    def element(*index: Expr) -> Expr:
        return _read(source, index) if scale == 1 else binary("mul", _read(source, index), number(scale))

    return tile.Map.of(_value(source, "scaled", nodes.static_shape(source)), element, span)


class GuardWriter:
    def __init__(self, func: PrimFunc, mod: Module, premises: Sequence[Premise]) -> None:
        self.func, self.launch, self.tensix = func, LaunchType.of(func), Tensix.of(mod)
        self.analyzer, self.numbers = indices.analyzer_for(func), count()
        self.views: dict[str, TensorType] = {}
        self.bound = {stmt.var: stmt.value for stmt in nodes.find(func.body, tirx.Bind)}
        self.premises: dict[tile.TileOp | Stmt | None, dict[tuple[Var, float], Premise]] = defaultdict(dict)
        for premise in premises:  # several gemms may have one factor
            self.premises[premise.loop or premise.op].setdefault((premise.subject, premise.bound), premise)

    def function(self, ops: Mapping[tile.TileOp, tile.TileOp]) -> PrimFunc:
        """The launch with its guards, and with each op replaced by its entry in `ops`."""
        (self.blocks,), self.ops = launches(self.func), iter(ops.items())
        known = frozenset([*self.blocks.block_vars, *scalar_vars(self.func)])
        body = self.blocks.with_body(self.body(self.blocks.body, [], known)).to_stmt()
        tensors = {**self.launch.tensors, **self.views}
        return LaunchType.update(nodes.with_body(self.func, body), tensors=tensors, has_guards=bool(self.views))

    def body(self, body: Stmt, scopes: list[_Scope], known: frozenset[Var]) -> Stmt:
        parts: list[Stmt] = []
        for stmt in (stmt for stmt in nodes.statements(body) if not tile.is_value_allocation(stmt)):
            if tile.parse(stmt) is None:
                scope, inside = _Scope(stmt, known), known | {stmt.loop_var} if isinstance(stmt, tirx.For) else known
                bodies = [self.body(inner, [*scopes, scope], inside) for inner in nodes.bodies(stmt)]
                parts += [*scope.before, nodes.with_bodies(stmt, bodies), *scope.after]
                parts += [
                    part for premise in self.premises[stmt].values() for part in self.guard(premise, scopes, known)
                ]
                known |= {stmt.var} if isinstance(stmt, tirx.Bind) else set()
                continue
            op, marked = next(self.ops)
            early = [
                each for each in self.premises[op].values() if each.kind is Kind.FACTOR and tile.is_state(each.subject)
            ]
            parts += [part for premise in early for part in self.guard(premise, scopes, known)]
            parts += tile.emit(marked)
            for premise in (each for each in self.premises[op].values() if each not in early):
                parts += self.guard(premise, scopes, known)
        return nodes.seq(parts)

    def guard(self, premise: Premise, scopes: list[_Scope], known: frozenset[Var]) -> list[Stmt]:
        assert premise.op is not None
        value, span = premise.op.result if premise.kind is Kind.SUMMED else premise.subject, premise.op.span
        limits = self.limits(premise, nodes.static_shape(value), known)
        bound, shrunk = premise.bound, []
        if bound > _SQUARABLE:
            shrunk = [_scaled(value, MODERATE / bound, span)]
            value, bound = shrunk[0].result, MODERATE
        ops = list(self.squares(value, limits, span))
        total = ops[-1].result
        limits = {axis: limit for axis, limit in limits.items() if nodes.static_shape(total)[axis] > 1}
        loops = (scope for scope in scopes if isinstance(scope.stmt, tirx.For | tirx.While))
        needs = set(nodes.find(list(limits.values()), Var))
        if outermost := next((loop for loop in loops if needs <= loop.known), None):
            # A writer that waited for each trip could not load ahead.
            earlier, term, later = self.around_loop(ops)
            state = _value(value, "guard", nodes.static_shape(term.result), tile.STATE)
            zeros = tile.Map.of(state, lambda *_: as_vector(number(0)), span)
            outermost.before += [tirx.AllocBuffer(state, span=span), zeros.to_stmt()]
            outermost.after += tile.emit_all(*(replace(op, source=state) for op in later))
            outermost.after += self.test(total if later else state, bound, limits, span)
            summand = replace(term, expr=vector_of(term))
            added = tile.Map.of(state, lambda *i: binary("add", _read(state, i), summand.at(i)), span)
            parts = tile.emit_all(*earlier, added)
        else:
            parts = [*tile.emit_all(*ops), *self.test(total, bound, limits, span)]
        parts = [*tile.emit_all(*shrunk), *parts]
        turn = self.turn(premise.op, scopes) if premise.kind is Kind.LOADED else None
        return parts if turn is None else [tirx.IfThenElse(turn, nodes.seq(parts), None, span)]

    def around_loop(self, ops: list[tile.TileOp]) -> tuple[list[tile.TileOp], tile.Map, list[tile.Reduce]]:
        """What each trip does, the map that the packer then adds to a state, and what waits for the loop to end."""
        squares, total, root = ops[0], ops[-1], graph_of(ops[0])
        assert isinstance(squares, tile.Map) and root is not None
        if not isinstance(total, tile.Reduce):
            return [], squares, []
        if root.row is fpu.MULTIPLY_IN_ONE_PASS:
            folded = folded_along(squares, root, total.dim, self.tensix.tile)
            if nodes.static_shape(folded.result)[total.dim] <= _FEW_TILES * self.tensix.tile:
                return [], folded, [total]
        return ops, tile.Map.of(total.result, lambda *index: _read(total.result, index), total.span), []

    def limits(self, premise: Premise, shape: Sequence[int], known: frozenset[Var]) -> dict[int, Expr]:
        """By axis, where the junk starts that must sound no alarm."""
        edges: Sequence[Edge] = ()
        if isinstance(premise.op, tile.Load):
            ends = ends_of(premise.op, premise.subject, self.analyzer)
            edges = [edge for axis, edge in ends.items() if axis in premise.op.unseen_axes]
        elif entry := type_of(premise.subject).edges:
            edges = self.launch.edges[entry - 1]
        limits: dict[int, Expr] = {}
        for edge in edges:
            if shape[edge.axis] > 1 and set(nodes.find(edge.limit, Var)) <= known:
                limits[edge.axis] = tirx.min(limits[edge.axis], edge.limit) if edge.axis in limits else edge.limit
        return limits

    def squares(self, value: Buffer, limits: Mapping[int, Expr], span: Span | None) -> Iterator[tile.TileOp]:
        """The last of these leaves the squares, or their sums along an axis, in a row or a column."""
        shape, side = list(nodes.static_shape(value)), self.tensix.tile
        lanes = sorted((len(shape) - 1, len(shape) - 2), key=lambda axis: -shape[axis])
        is_few = shape[lanes[1]] == 1 and shape[lanes[0]] <= _FEW
        whole = [axis for axis in lanes if shape[axis] % side == 0 and axis not in limits]
        if is_few or whole:
            terms = tile.Map.of(_value(value, "squares", shape), lambda *index: _square(value, index), span)
        else:
            terms = self.masked_squares(value, lanes[0], limits.get(lanes[0]), span)
        yield terms
        if not is_few:
            axis = (whole or lanes)[0]
            shape[axis] = 1
            yield tile.Reduce(_value(value, "sum", shape), terms.result, "sum", axis, span)

    def masked_squares(self, value: Buffer, axis: int, limit: Expr | None, span: Span | None) -> tile.Map:
        shape = list(nodes.static_shape(value))
        end = shape[axis] if limit is None else tirx.min(limit, shape[axis])
        shape[axis] += -shape[axis] % self.tensix.tile

        def element(*index: Expr) -> Expr:
            x = nodes.cast(nodes.load(value, index), "float32")
            return if_then_else(index[axis] < end, x * x, nodes.const(0, "float32"))

        op = tile.Map.of(_value(value, "squares", shape), element, span)
        translator = Translator(op, self.analyzer, self.tensix, constant(LANE_NUMBERS, self.tensix.tile))
        return replace(op, expr=nodes.cast(translator.translate(is_rounded_later=True), _DTYPE))

    def test(self, squares: Buffer, bound: float, limits: Mapping[int, Expr], span: Span | None) -> list[Stmt]:
        """Hands them to the writer, which compares each with the square of `MODERATE`."""
        shape, ops = nodes.static_shape(squares), list[tile.TileOp]()
        if bound != MODERATE or tile.is_state(squares):
            ops.append(_scaled(squares, (MODERATE / bound) ** 2, span))
            squares = ops[0].result
        name = f"guard {next(self.numbers)}"
        layout = Layout((len(shape) - 2, len(shape) - 1))
        self.views[name] = TensorType(name, _DTYPE, Format.BFLOAT16, layout, Placement.GUARD, is_written=True)
        # The window hangs over the end of this tensor by as much as is unseen.
        starts = [tirx.max(extent - limits[axis], 0) if axis in limits else 0 for axis, extent in enumerate(shape)]
        window = nodes.region(new_tensor(name, shape, _DTYPE, Placement.GUARD), starts, shape)
        return tile.emit_all(*ops, tile.Store(squares, window, tuple(sorted(limits)), span))

    def turn(self, op: tile.TileOp, scopes: list[_Scope]) -> Expr | None:
        """Blocks that make the same loads take turns to test them, so that each tile is tested once."""
        assert isinstance(op, tile.Load)
        view = self.launch.tensors.get(op.window.source.name)
        if view is None or view.is_written or any(isinstance(scope.stmt, tirx.While) for scope in scopes):
            return None
        loops = [scope.stmt for scope in scopes if isinstance(scope.stmt, tirx.For)]
        steering = [*nodes.starts_of(op.window), *(end for loop in loops for end in (loop.min, loop.extent))]
        steering += [scope.stmt.condition for scope in scopes if isinstance(scope.stmt, tirx.IfThenElse)]
        while named := {name: self.bound[name] for name in nodes.find(steering, Var) if name in self.bound}:
            steering = nodes.substitute(steering, named)
        if nodes.find(steering, nodes.Load):
            return None
        trip = nodes.cast(loops[-1].loop_var - loops[-1].min, "int32") if loops else nodes.const(0)
        axes = zip(self.blocks.block_vars, self.blocks.grid, strict=True)
        return indices.all_of(
            tirx.EQ(trip % nodes.cast(extent, "int32"), nodes.cast(block, "int32"))
            for block, extent in axes
            if nodes.as_int(extent) != 1 and not nodes.mentions(steering, [block])
        )
