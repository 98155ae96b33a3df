"""Runs tile IR on symbols, to find the expression that each store writes.

Needs tile IR with static sizes. Leaves one formula for each store, over the block indices, the loops around
it and the position in its window. A loop that reduces into a state becomes a fold, so the work does not
grow with the problem. Any other loop that carries a value is unrolled. An expression that grows long is set
aside in a scratch tensor, because each use repeats it, and a chain of uses would double it at every step.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import indices, nodes, tile
from tilelang.ir.evaluate import BINARY_OPS
from tilelang.ir.launch import Launch, launches
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Load, Module, PrimFunc, Span, Stmt, Var
from tilelang.ir.scalar_ops import if_then_else

from .formula import FOLD_KINDS, Fold, Formula, identity, with_formulas
from .recurrences import solve
from .wraps import MAY_WRAP, spell_out_wrap

_MOST_UNROLLED_TRIPS = 64
_MOST_DATA_OPERATIONS = 200
_MOST_INDEX_OPERATIONS = 2000


@nodes.function_pass
def recover_formulas(func: PrimFunc, _mod: Module) -> PrimFunc:
    taken = {param.name for param in func.params}
    names = (name for number in count() if (name := f"scratch_{number}") not in taken)
    return with_formulas(func, [each for launch in launches(func) for each in _Tracer(names).trace(launch)])


class _Contents(NamedTuple):
    """What a value or state holds: `element`, as an expression of the variables in `position`."""

    position: Sequence[Expr]
    element: Expr

    def at(self, index: Iterable[Expr]) -> Expr:
        pairs = zip(self.position, index, strict=True)
        return nodes.substitute(self.element, {axis: at for axis, at in pairs if isinstance(axis, nodes.Var)})


class _Tracer:
    def __init__(self, scratch_names: Iterator[str]) -> None:
        self.scratch_names, self.scratch = scratch_names, set[Buffer]()
        self.contents: dict[Buffer, _Contents] = {}
        self.scalars: dict[Var, Expr] = {}
        self.axes: dict[Var, int] = {}
        self.ranges = Analyzer()
        self.guards: list[Expr] = []
        self.formulas: list[Formula] = []

    def trace(self, launch: Launch) -> list[Formula]:
        for block_var, extent in zip(launch.block_vars, launch.grid, strict=True):
            self.axes[block_var] = self.constant(extent, "a grid's extent", launch.span)
        if min(self.axes.values()) > 0:
            for block_var, extent in self.axes.items():
                self.bind(block_var, extent)
            self.run(launch.body)
        # Formulas run one after the other, so none may depend on when another one of its launch runs.
        for reader in self.formulas:
            read = {load.source for load in nodes.find(reader.value, Load)} - self.scratch
            for writer in self.formulas:
                if writer is not reader and writer.target.source in read:
                    message = f"{writer.target.source.name} is both read and stored by this launch"
                    raise CompileError(message, writer.span, "read it in a later `with T.Kernel(...)`")
        return self.formulas

    def bind(self, axis: Var, extent: int) -> Var:
        dtype = nodes.dtype_of(axis)
        indices.bind(self.ranges, axis, nodes.const(extent, dtype), nodes.const(0, dtype))
        return axis

    def position(self, buffer: Buffer) -> list[Expr]:
        sizes = nodes.static_shape(buffer)
        return [nodes.const(0) if size == 1 else self.bind(nodes.var("i"), size) for size in sizes]

    def resolve(self, expr: Expr, span: Span | None) -> Expr:
        """`expr` in terms of axes and tensors."""

        def resolved(part: Expr) -> Expr:
            if isinstance(part, nodes.Load):
                return self.contents[part.source].at(part.indices)
            return spell_out_wrap(part, self.ranges, span)

        return nodes.rewrite(nodes.substitute(expr, self.scalars), (Load, *MAY_WRAP), resolved)

    def constant(self, expr: Expr, role: str, span: Span | None) -> int:
        value = nodes.as_int(Analyzer().simplify(self.resolve(expr, span)))
        if value is None:
            message = f"on TinyTPU, {role} must be the same in every block and on every trip"
            raise CompileError(message, span, "loop to a fixed bound, and guard the body with an `if`")
        return value

    def run(self, body: Stmt) -> None:
        for stmt in nodes.statements(body):
            if op := tile.parse(stmt):
                self.op(op)
            elif isinstance(stmt, tirx.For):
                self.loop(stmt)
            elif isinstance(stmt, tirx.IfThenElse):
                self.branch(stmt)
            elif isinstance(stmt, tirx.Bind):
                self.scalars[stmt.var] = self.resolve(stmt.value, stmt.span)
            elif not isinstance(stmt, tirx.AllocBuffer):
                message = "TinyTPU has only counted loops: no `while`, and no variable that steers a kernel"
                raise CompileError(message, stmt.span, "compute offsets and bounds from loop indices")

    # Ops

    def op(self, op: tile.TileOp) -> None:
        if isinstance(op, tile.Store):
            index, value = self.contents[op.source]
            axes, guard = self.axes_at(index, op.source), indices.all_of(self.guards)
            self.formulas.append(Formula(axes, self.in_tensor(op, index), value, guard, op.span))
        else:
            for operand in [] if isinstance(op, tile.Carry) else op.operands:
                if _is_long(self.contents[operand].element):
                    self.set_aside(operand, op.span)
            index = self.position(op.result)
            self.contents[op.result] = _Contents(index, self.element(op, index))

    def axes_at(self, index: Sequence[Expr], buffer: Buffer) -> dict[Var, int]:
        sizes = zip(index, nodes.static_shape(buffer), strict=True)
        return self.axes | {axis: size for axis, size in sizes if size > 1}

    def set_aside(self, value: Buffer, span: Span | None) -> None:
        index, element = self.contents[value]
        used = set(nodes.find(element, Var))
        axes = {axis: extent for axis, extent in self.axes_at(index, value).items() if axis in used}
        scratch = nodes.buffer(next(self.scratch_names), list(axes.values()), nodes.dtype_of(element))
        self.scratch.add(scratch)
        self.formulas.append(Formula(axes, nodes.load(scratch, axes), element, None, span))
        self.contents[value] = _Contents(index, self.formulas[-1].target)

    def element(self, op: tile.TileOp, index: Sequence[Expr]) -> Expr:
        if isinstance(op, tile.Load):
            return self.in_tensor(op, index)
        if isinstance(op, tile.Map):
            return self.resolve(op.at(index), op.span)
        if isinstance(op, tile.Gemm):
            return self.product(op, index)
        if isinstance(op, tile.Reduce | tile.Scan):
            return self.reduction(op, index)
        if isinstance(op, tile.Carry):
            return self.contents[op.source].at(index)
        raise CompileError(f"TinyTPU has no mapping for {nodes.op_name(op.to_stmt())}", op.span)

    def reduction(self, op: tile.Reduce | tile.Scan, index: Sequence[Expr]) -> Expr:
        if op.kind not in FOLD_KINDS:
            message = f"TinyTPU has no bitwise unit, so it cannot reduce by {op.kind}"
            raise CompileError(message, op.span, "it reduces by sum, abssum, max, absmax and min")
        extent, dtype = nodes.static_shape(op.source)[op.dim], nodes.dtype_of(op.result)
        axis = self.bind(nodes.var("k"), extent)
        element = nodes.load(op.source, [*index[: op.dim], axis, *index[op.dim + 1 :]])
        term = self.resolve(nodes.cast(element, dtype), op.span)
        if isinstance(op, tile.Scan):
            is_reached = axis >= index[op.dim] if op.reverse else axis <= index[op.dim]
            term = if_then_else(is_reached, term, identity(op.kind, dtype))
        return Fold(op.kind, axis, extent, term, op.span).to_expr()

    def in_tensor(self, op: tile.Load | tile.Store, index: Sequence[Expr]) -> Load:
        """The element of a tensor that a value's `index` pairs with, once axes of extent 1 are dropped."""
        window, steps = op.window, (axis for axis in index if isinstance(axis, nodes.Var))
        position = [part.min if int(part.extent) == 1 else part.min + next(steps) for part in window.region]
        return nodes.load(window.source, (self.resolve(each, op.span) for each in position))

    def product(self, op: tile.Gemm, index: Sequence[Expr]) -> Expr:
        k = nodes.var("k")

        def factor(matrix: Buffer, position: list[Expr], is_transposed: bool) -> Expr:
            leading = [nodes.const(0)] * (len(matrix.shape) - 2)
            element = self.contents[matrix].at([*leading, *position[:: -1 if is_transposed else 1]])
            return nodes.cast(element, nodes.dtype_of(op.result))

        a, b = factor(op.a, [index[-2], k], op.transpose_a), factor(op.b, [k, index[-1]], op.transpose_b)
        total = Fold("sum", k, op.depth, tirx.Mul(a, b, op.span), op.span).to_expr()
        return total if op.addend is None else tirx.Add(self.contents[op.addend].at(index), total, op.span)

    # Control flow

    def branch(self, stmt: Stmt) -> None:
        condition = Analyzer().simplify(self.resolve(stmt.condition, stmt.span))
        taken, skipped = nodes.bodies(stmt)
        if (outcome := nodes.as_int(condition)) is not None:
            self.run(taken if outcome else skipped)
            return
        before, arms = self.contents, []
        for guard, body in (condition, taken), (tirx.Not(condition), skipped):
            self.contents = dict(before)
            self.guards.append(guard)
            self.run(body)
            self.guards.pop()
            arms.append(self.contents)
        for state in _carried(stmt):
            first, second = (arm.get(state) for arm in arms)
            if first and second:
                merged = if_then_else(condition, first.element, second.at(first.position))
                self.contents[state] = _Contents(first.position, merged)
            elif first:
                self.contents[state] = first

    def loop(self, loop: Stmt) -> None:
        trips = self.constant(loop.extent, "a trip count", loop.span)
        if trips > 1 and self.summarise(loop, trips):
            return
        if trips > _MOST_UNROLLED_TRIPS:
            raise CompileError(
                f"on TinyTPU, a loop of over {_MOST_UNROLLED_TRIPS} trips may only carry a sum, max or min",
                loop.span,
                "accumulate in the loop, and do everything else after it",
            )
        for trip in range(trips):
            self.scalars[loop.loop_var] = nodes.const(trip, nodes.dtype_of(loop.loop_var))
            self.run(loop.body)

    def summarise(self, loop: Stmt, trips: int) -> bool:
        """Runs one trip, with each state standing for itself. Undoes that unless it describes all trips."""
        before, known, states = dict(self.contents), len(self.formulas), _carried(loop)
        axis = self.bind(nodes.var(loop.loop_var.name, nodes.dtype_of(loop.loop_var)), trips)
        self.scalars[loop.loop_var] = axis
        for state in states:
            index = self.position(state)
            self.contents[state] = _Contents(index, nodes.load(state, index))
        self.axes[axis] = trips
        self.run(loop.body)
        del self.axes[axis]
        stored = self.formulas[known:]
        after = {}
        for state in states:
            position, update = self.contents[state]
            start = before[state].at(position) if state in before else None
            last = solve(nodes.load(state, position), start, update, states, axis, trips)
            if last is not None:
                after[state] = _Contents(position, last)
        # Two stores to one tensor take turns, which two formulas cannot.
        takes_turns = len({each.target.source for each in stored}) < len(stored)
        reads_state = any(nodes.mentions(each.value, states) for each in stored)
        if takes_turns or reads_state or len(after) < len(states):
            self.contents, self.formulas = before, self.formulas[:known]
            return False
        self.contents.update(after)
        return True


def _is_long(element: Expr) -> bool:
    """Whether to set it aside. One that reads a state stands for any trip, and so cannot be computed yet."""
    kinds = tuple(BINARY_OPS)
    on_indices = len(nodes.find(nodes.indices_in(element), kinds))
    on_data = len(nodes.find(element, kinds)) - on_indices
    return (on_data > _MOST_DATA_OPERATIONS or on_indices > _MOST_INDEX_OPERATIONS) and not tile.tile_loads(element)


def _carried(stmt: Stmt) -> list[Buffer]:
    return list(dict.fromkeys(op.result for op in tile.ops_in(stmt) if isinstance(op, tile.Carry)))
