"""Turns the author's mutable buffers into values and states.

Needs the result of `distribute_parallel`. Leaves tile IR, in which casts, the edges of tensors, writes to
part of a buffer and what a loop carries are all explicit. It gives a state to every buffer that a loop or
branch writes, and leaves it to `remove_dead_ops` to drop those that nothing reads.
"""

from dataclasses import replace

from tvm import tirx

from ..errors import CompileError
from ..ir import accesses, indices, nodes, ops, tile
from ..ir.launch import Launch, launches
from ..ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Region, Stmt, Var
from ..ir.scalar_ops import if_then_else
from . import reductions
from .values import Values, is_tensor
from .variables import control_variables
from .windows import Reshape, Window, blocks_stay_apart, narrowed


@nodes.function_pass
def build_tile_ir(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer = indices.analyzer_for(func)
    return nodes.with_body(func, nodes.seq(_Builder(analyzer, launch).build() for launch in launches(func)))


class _Builder(Values):
    def __init__(self, analyzer: Analyzer, launch: Launch) -> None:
        super().__init__(analyzer, control_variables(launch.body))
        self.launch = launch
        self.states: dict[Buffer, Buffer] = {}
        self.unset: set[Buffer] = set()  # states that hold only the zeros that stand for "uninitialised"

    def build(self) -> Stmt:
        self.statements(self.launch.body)
        body = nodes.seq([*map(tirx.AllocBuffer, self.states.values()), *self.out])
        self.check_masked_stores(body)
        return self.launch.with_body(body).to_stmt()

    def statements(self, body: Stmt) -> None:
        for stmt in nodes.statements(body):
            self.span = stmt.span
            loops, inner = nodes.parallel_nest(stmt)
            guard = None
            if isinstance(inner, tirx.IfThenElse) and (loops or not self.is_scalar(inner.condition)):
                guard, inner = inner.condition, inner.then_case
            extents = {loop.loop_var: int(loop.extent) for loop in loops}
            if isinstance(inner, tirx.BufferStore) and inner.buffer not in self.controls:
                self.element_store(nodes.load(inner.buffer, inner.indices), inner.value, extents, guard)
            elif update := ops.AtomicUpdate.match(inner):
                self.element_store(update.target, update.value, extents, guard, update.kind)
            elif nodes.bodies(stmt):
                self.control_flow(stmt)
            elif isinstance(stmt, tirx.AllocBuffer) and stmt.buffer not in self.controls:
                self.current.pop(stmt.buffer, None)
            elif isinstance(stmt, tirx.Evaluate):
                self.tile_op(self.read_controls(stmt))
            else:
                self.out.append(stmt)

    def read_controls(self, root: Expr) -> Expr:
        """`root` with control variables read beforehand, so that ops can move without changing meaning."""

        def read(load: nodes.Load) -> Expr:
            if load.source not in self.controls:
                return load
            self.out.append(tirx.Bind(value := nodes.var(load.source.name, nodes.dtype_of(load)), load, self.span))
            return value

        return nodes.rewrite(root, nodes.Load, read) if self.controls else root

    def control_flow(self, stmt: Stmt) -> None:
        uncarried = {*accesses.allocated(stmt), *self.controls}
        carried = [b for b in accesses.written(stmt) if b not in uncarried and not is_tensor(b)]
        self.carry(carried)
        outer, entry, unset = self.out, dict(self.current), set(self.unset)
        bodies = []
        for body in nodes.bodies(stmt):
            self.out, self.current = [], dict(entry)
            # A guarded statement may well wait for a later trip, when the buffer has been written.
            self.unset = set() if isinstance(stmt, tirx.IfThenElse) else set(unset)
            self.statements(body)
            self.span = stmt.span
            self.carry(carried)
            bodies.append(nodes.seq(self.out))
        self.out, self.current = outer, entry
        self.unset = unset - {self.states[buffer] for buffer in carried}
        self.out.append(nodes.with_bodies(stmt, bodies))

    def carry(self, buffers: list[Buffer]) -> None:
        for buffer in buffers:
            shape, dtype = nodes.static_shape(buffer), nodes.dtype_of(buffer)
            state = self.states.setdefault(buffer, tile.new_value(buffer.name, shape, dtype, tile.STATE))
            value = self.current.get(buffer)
            if value is None:
                value = self.map(buffer.name, shape, dtype, lambda *_: nodes.const(0))
                self.unset.add(state)
            elif not value.same_as(state):
                self.unset.discard(state)
            if not value.same_as(state):
                self.current[buffer] = self.add(tile.Carry(state, value, self.span))

    def element_store(
        self, target: nodes.Load, value: Expr, extents: dict[Var, int], guard: Expr | None, combine: str | None = None
    ) -> None:
        extents, units = narrowed(extents, [] if guard is None else indices.conjuncts(guard))
        parts = nodes.substitute([value, list(target.indices), [] if guard is None else [guard]], units)
        value, index, guards = self.read_controls(parts)
        for axis, extent in extents.items():
            indices.bind(self.analyzer, axis, extent)
        guards = [] if (guard := self.unproven([c for g in guards for c in indices.conjuncts(g)])) is None else [guard]
        if reshape := Reshape.match(target.source, index, extents):
            swept = zip(reshape.window.steps, reshape.window.shape, strict=True)
            extents = {axis: extent for axis, extent in extents.items() if axis not in reshape.inverse}
            extents |= {step: extent for step, extent in swept if step is not None}
            for axis, extent in extents.items():
                indices.bind(self.analyzer, axis, extent)
            parts = nodes.substitute([value, guards], reshape.inverse)
            (value, guards), index = indices.with_simple_indices(self.analyzer, parts), reshape.window.index
        window = Window.swept(target.source, index, extents, self.span)
        idle = [axis for axis in extents if axis not in set(window.moving)]
        if idle and not combine and nodes.mentions([value, guards], [*idle, target.source]):
            message = f"several iterations of T.Parallel write one element of {target.source.name}"
            raise CompileError(message, self.span, "write the terms to a fragment and use T.reduce_sum")
        conditions = [part for guard in guards for part in indices.conjuncts(self.elements(guard, extents))]
        if combine:
            terms = self.elements(value, extents), conditions, {axis: extents[axis] for axis in idle}
            reductions.combine_into(self, window, combine, *terms)
        else:
            self.write(window, self.elements(value, extents), conditions)

    def tile_op(self, stmt: Stmt) -> None:
        if args := ops.COPY.match(stmt):
            self.assign(args["dst"], self.value_of(args["src"], args["dst"]))
        elif args := ops.FILL.match(stmt):
            self.write(Window.of(args["dst"], self.span), self.elements(args["value"], {}), [])
        elif args := ops.GEMM.match(stmt):
            self.gemm(**args)
        elif args := ops.REDUCE.match(stmt):
            reductions.reduce(self, **args)
        elif args := ops.ARG_REDUCE.match(stmt):
            reductions.arg_reduce(self, **args)
        elif args := ops.SCAN.match(stmt):
            reductions.scan(self, **args)
        elif printed := ops.Print.match(stmt):
            self.print(printed)
        else:
            raise CompileError(f"this target cannot lower {nodes.op_name(stmt)}", stmt.span)

    def print(self, printed: ops.Print) -> None:
        def scalar(expr: Expr) -> Expr:
            if self.is_scalar(expr):
                return expr
            element = self.elements(expr, {})
            return nodes.load(self.map("printed", (1,), nodes.dtype_of(expr), lambda _: element), [0])

        items = tuple(item if isinstance(item, str) else scalar(item) for item in printed.items)
        region = printed.region
        if region is not None and not is_tensor(region.source):
            region = nodes.whole(self.value_of(region))
        self.add(replace(printed, items=items, region=region))

    def gemm(self, a: Region, b: Region, c: Region, clear_accum: Expr, **transposes: bool) -> None:
        a, b = self.value_of(a), self.value_of(b)
        shape, dtype, addend = Window.of(c, self.span).shape, nodes.dtype_of(c), None
        if not nodes.as_int(clear_accum):
            if nodes.as_int(clear_accum) == 0 and self.current.get(c.source) in self.unset:
                raise self.uninitialised(c.source)
            addend = old = self.value_of(c)
        if nodes.as_int(clear_accum) is None:
            clear, zero = self.elements(clear_accum, {}), nodes.const(0, dtype)
            addend = self.map(old.name, shape, dtype, lambda *i: if_then_else(clear, zero, nodes.load(old, i)))
        result = tile.new_value(c.source.name, shape, dtype)
        self.assign(c, self.add(tile.Gemm(result, a, b, addend, span=self.span, **transposes)))

    def check_masked_stores(self, body: Stmt) -> None:
        """A masked store writes back what it does not change, so no other block may write there."""
        inner = [s.loop_var if isinstance(s, tirx.For) else s.var for s in nodes.find(body, (tirx.For, tirx.Bind))]
        stores = [op.window for op in tile.ops_in(body) if isinstance(op, tile.Store)]
        for tensor, span in self.merged.items():
            if not blocks_stay_apart(self.launch, [w for w in stores if w.source.same_as(tensor)], inner):
                raise CompileError(
                    f"a conditional store needs each block to have a part of {tensor.name} to itself",
                    span,
                    "give each block its own rows, or narrow the T.Parallel to the elements that it stores",
                )
