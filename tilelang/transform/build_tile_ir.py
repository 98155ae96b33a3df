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
from ..ir.scalar_ops import FETCH, if_then_else
from ..targets.description import own_entries
from . import reductions
from .scalar_code import allocate_scratch
from .values import RECTANGLE_HINT, Values, is_tensor, nest, on_chip_buffers, temporary
from .variables import control_variables, has_floats
from .windows import Reshape, Stride, Window, blocks_stay_apart, narrowed


@nodes.function_pass
def build_tile_ir(func: PrimFunc, mod: Module) -> PrimFunc:
    analyzer = indices.analyzer_for(func)
    entries = own_entries(mod) if mod.attrs and nodes.TARGET in mod.attrs else {}
    side = int(entries.get("tile", 1)) if entries.get("runs_scalar_code") else 1
    return nodes.with_body(func, nodes.seq(_Builder(analyzer, each, set(), side).build() for each in launches(func)))


def _read_by_scalar_code(stmt: Stmt) -> list[Buffer]:
    fetches = [call.args[0] for call in nodes.find(stmt, nodes.Call) if nodes.op_name(call) == FETCH]
    loads = [value for value in fetches if isinstance(value, nodes.Load)]
    return [buffer for code in (*loads, *nodes.find(stmt, tirx.AttrStmt)) for buffer in on_chip_buffers(code)]


class _Builder(Values):
    def __init__(self, analyzer: Analyzer, launch: Launch, shared: set[Buffer], side: int) -> None:
        super().__init__(analyzer, control_variables(launch.body), side)
        self.launch = launch
        self.shared = shared  # tensors whose conditional stores must leave the other elements untouched
        self.states: dict[Buffer, Buffer] = {}
        self.unset: set[Buffer] = set()  # states that hold only the zeros that stand for "uninitialised"

    def build(self) -> Stmt:
        self.statements(self.launch.body)
        body = nodes.seq([*map(tirx.AllocBuffer, self.states.values()), *self.out])
        if shared := self.shared_between_blocks(body) - self.shared:
            return _Builder(self.analyzer, self.launch, self.shared | shared, self.side).build()
        return self.launch.with_body(allocate_scratch(body)).to_stmt()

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
            elif code := tile.ScalarCode.match(stmt):
                self.scalar_code(self.read_controls(code.body), code.reason, code.hint)
            elif isinstance(stmt, tirx.Bind) and nodes.op_name(stmt.value) == FETCH:
                self.fetch(stmt.var, self.read_controls(stmt.value.args[0]))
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
        for buffer in _read_by_scalar_code(stmt):
            if buffer in self.current and buffer not in carried:
                self.spilled(buffer)  # once, and not on every trip
        outer, entry, unset = self.out, dict(self.current), set(self.unset)
        in_scratch = {buffer: value for buffer, value in self.in_scratch.items() if buffer not in carried}
        bodies = []
        for body in nodes.bodies(stmt):
            self.out, self.current, self.in_scratch = [], dict(entry), dict(in_scratch)
            # A guarded statement may well wait for a later trip, when the buffer has been written.
            self.unset = set() if isinstance(stmt, tirx.IfThenElse) else set(unset)
            self.statements(body)
            self.span = stmt.span
            self.carry(carried)
            bodies.append(nodes.seq(self.out))
        self.out, self.current, self.in_scratch = outer, entry, in_scratch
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
        if reshape := (Reshape.match if combine else self.reshape)(target.source, index, extents):
            swept = zip(reshape.window.steps, reshape.window.shape, strict=True)
            extents = {axis: extent for axis, extent in extents.items() if axis not in reshape.inverse}
            extents |= {step: extent for step, extent in swept if step is not None}
            for axis, extent in extents.items():
                indices.bind(self.analyzer, axis, extent)
            parts = nodes.substitute([value, guards], reshape.inverse)
            (value, guards), index = indices.with_simple_indices(self.analyzer, parts), reshape.window.index
        elif not nodes.find(nodes.indices_in([value, guards]), nodes.Load) and (
            stride := Stride.match(self.analyzer, nodes.load(target.source, index), extents)
        ):
            if not guards and nodes.find(value, nodes.Load):  # it is worked out once, and then spread
                element = temporary(target.source.name, nodes.dtype_of(value), extents, value)
                self.element_store(
                    element, value, {a: n for a, n in extents.items() if nodes.mentions(value, [a])}, None
                )
                value = element
            extents = {axis: n for axis, n in extents.items() if not axis.same_as(stride.axis)}
            extents[stride.step] = stride.length
            indices.bind(self.analyzer, stride.step, stride.length)
            value, guards = nodes.substitute([value, [*guards, stride.condition]], {stride.axis: stride.inverse})
            guards, index = [indices.all_of(guards)], stride.index
        target, window = nodes.load(target.source, index), Window.swept(target.source, index, extents)
        name, conditions = target.source.name, [part for guard in guards for part in indices.conjuncts(guard)]
        if window is None:
            self.scatter(target, value, extents, conditions, combine, (f"a scatter to {name}", RECTANGLE_HINT))
            return
        idle = {axis: extent for axis, extent in extents.items() if axis not in set(window.moving)}
        if combine:
            terms = self.elements(value, extents, guards), [self.elements(c, extents) for c in conditions]
            reductions.combine_into(self, window, combine, *terms, idle)
        elif idle and nodes.mentions([value, guards], [*idle, target.source]):
            reason = f"several iterations of T.Parallel that write one element of {name}"
            hint = "write the terms to a fragment and use T.reduce_sum"
            if nodes.mentions(value, [target.source]):
                raise CompileError(reason.replace(" that ", " "), self.span, hint)
            self.scatter(target, value, extents, conditions, None, (reason, hint))
        elif target.source in self.shared and self.mask_within_tensor(window, conditions) is not None:
            reason = f"a conditional store to a part of {name} that other blocks may write"
            hint = "give each block its own rows, or narrow the T.Parallel to the elements that it stores"
            self.scatter(target, value, extents, conditions, None, (reason, hint))
        else:
            masks = [part for guard in guards for part in indices.conjuncts(self.elements(guard, extents))]
            self.write(window, self.elements(value, extents, guards), masks)

    def scatter(
        self,
        target: nodes.Load,
        value: Expr,
        extents: dict[Var, int],
        conditions: list[Expr],
        combine: str | None,
        why: tuple[str, str],
    ) -> None:
        """Stores by scalar code. Tile ops do the work on floats first, unless it depends on those stores."""

        def computed(expr: Expr) -> Expr:
            is_move = isinstance(expr, nodes.Load | tirx.FloatImm)
            if is_move or not has_floats(expr) or nodes.mentions(expr, [target.source]):
                return expr
            element = temporary(target.source.name, nodes.dtype_of(expr), extents, expr)
            self.element_store(element, expr, {a: n for a, n in extents.items() if nodes.mentions(expr, [a])}, None)
            return element

        value, guard = computed(value), indices.all_of(map(computed, conditions))
        if combine:
            stmt = ops.AtomicUpdate(target, value, combine, self.span).to_stmt()
        else:
            stmt = nodes.store(target.source, target.indices, value, self.span)
        self.scalar_code(nest(stmt, extents, guard, has_every_axis=True), *why)

    def fetch(self, variable: Var, value: Expr) -> None:
        if not isinstance(value, nodes.Load) or nodes.find(value.indices, nodes.Load):
            element = temporary(variable.name, "int32", {}, [])
            self.element_store(element, nodes.cast(value, "int32"), {}, None)
            value = element
        if not is_tensor(value.source):
            self.read(value.source)
            value = nodes.load(self.spilled(value.source), value.indices)
        if nodes.dtype_of(value) != nodes.dtype_of(variable):
            self.out.append(tirx.Bind(wide := nodes.var(variable.name), value, self.span))
            value = nodes.cast(wide, nodes.dtype_of(variable))
        self.out.append(tirx.Bind(variable, value, self.span))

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
            if region.source not in self.current:  # looking at a buffer too early is no reason to refuse the kernel
                self.write(Window.of(nodes.whole(region.source), self.span), nodes.const(0), [])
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

    def shared_between_blocks(self, body: Stmt) -> set[Buffer]:
        """A masked store writes back what it does not change. These tensors get one where another block may write."""
        inner = [s.loop_var if isinstance(s, tirx.For) else s.var for s in nodes.find(body, (tirx.For, tirx.Bind))]
        stores = [op.window for op in tile.ops_in(body) if isinstance(op, tile.Store)]
        by_scalar_code = {tensor for code in nodes.find(body, tirx.AttrStmt) for tensor in accesses.written(code)}
        return {
            tensor
            for tensor in self.merged
            if tensor in by_scalar_code
            or not blocks_stay_apart(self.launch, [w for w in stores if w.source.same_as(tensor)], inner)
        }
