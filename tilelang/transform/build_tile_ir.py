"""Turns the author's mutable buffers into values and states.

Needs the result of `distribute_parallel`. Leaves tile IR, in which casts, the edges of tensors, writes to
part of a buffer and what a loop carries are all explicit. It gives a state to every buffer that a loop or
branch writes, and leaves it to `remove_dead_ops` to drop those that nothing reads.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from tvm import tirx

from ..errors import CompileError
from ..ir import indices, nodes, ops, tile
from ..ir.launch import Launch, launches
from ..ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Region, Span, Stmt, Var
from ..ir.scalar_ops import if_then_else
from .variables import control_variables, steers
from .windows import Window, blocks_stay_apart


@nodes.function_pass
def build_tile_ir(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer = indices.analyzer_for(func)
    return nodes.with_body(func, nodes.seq(_Builder(analyzer, launch).build() for launch in launches(func)))


class _Builder:
    def __init__(self, analyzer: Analyzer, launch: Launch) -> None:
        self.analyzer = analyzer
        self.launch = launch
        self.controls = control_variables(launch.body)
        self.current: dict[Buffer, Buffer] = {}  # the value or state that each of the author's buffers holds
        self.states: dict[Buffer, Buffer] = {}
        self.unset: set[Buffer] = set()  # states that hold only the zeros that stand for "uninitialised"
        self.merged: dict[Buffer, Span | None] = {}  # tensors that get a masked store, and where
        self.out: list[Stmt] = []
        self.span: Span | None = None

    def build(self) -> Stmt:
        self.statements(self.launch.body)
        body = nodes.seq([*map(tirx.AllocBuffer, self.states.values()), *self.out])
        self.check_masked_stores(body)
        return self.launch.with_body(body).to_stmt()

    def add(self, op: tile.TileOp) -> Buffer:
        self.out += tile.emit(op)
        return op.result

    def map(self, name: str, shape: tuple[int, ...], dtype: str, element: Callable[..., Expr]) -> Buffer:
        op = tile.Map.of(tile.new_value(name, shape, dtype), element, self.span)
        source = op.expr.source if isinstance(op.expr, nodes.Load) else None
        # A state changes, so a copy of one must be a real copy.
        if source is not None and not tile.is_state(source) and nodes.static_shape(source) == shape:
            if nodes.equal(tile.Map.copy(source, None).at(op.axes), op.expr):
                return source
        return self.add(op)

    # Statements

    def statements(self, body: Stmt) -> None:
        for stmt in nodes.statements(body):
            self.span = stmt.span
            loops, inner = nodes.parallel_nest(stmt)
            guard = None
            if isinstance(inner, tirx.IfThenElse) and (loops or not self.is_scalar(inner.condition)):
                guard, inner = inner.condition, inner.then_case
            if isinstance(inner, tirx.BufferStore) and inner.buffer not in self.controls:
                self.element_store(inner, {loop.loop_var: int(loop.extent) for loop in loops}, guard)
            elif nodes.bodies(stmt):
                self.control_flow(stmt)
            elif isinstance(stmt, tirx.AllocBuffer) and stmt.buffer not in self.controls:
                self.current.pop(stmt.buffer, None)
            elif isinstance(stmt, tirx.Evaluate):
                self.tile_op(self.read_controls(stmt))
            else:
                self.out.append(stmt)

    def is_scalar(self, condition: Expr) -> bool:
        return steers(condition, self.controls)

    def read_controls(self, root: Expr) -> Expr:
        """`root` with control variables read beforehand, so that ops can move without changing meaning."""

        def read(load: nodes.Load) -> Expr:
            if load.source not in self.controls:
                return load
            self.out.append(
                tirx.Bind(value := nodes.var(load.source.name, nodes.dtype_of(load)), load, self.span)
            )
            return value

        return nodes.rewrite(root, nodes.Load, read) if self.controls else root

    def control_flow(self, stmt: Stmt) -> None:
        local = {allocation.buffer for allocation in nodes.find(stmt, tirx.AllocBuffer)}
        carried = [buffer for buffer in _written(stmt) if buffer not in local and buffer not in self.controls]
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

    def element_store(self, store: Stmt, extents: dict[Var, int], guard: Expr | None) -> None:
        units = {
            axis: nodes.const(0, nodes.dtype_of(axis)) for axis, extent in extents.items() if extent == 1
        }
        extents = {axis: extent for axis, extent in extents.items() if extent > 1}
        parts = nodes.substitute([store.value, list(store.indices), [] if guard is None else [guard]], units)
        value, index, guards = self.read_controls(parts)
        window = Window.swept(store.buffer, index, extents, self.span)
        idle = [axis for axis in extents if axis not in set(window.moving)]
        if idle and nodes.mentions([value, guards], [*idle, store.buffer]):
            message = f"several iterations of T.Parallel write one element of {store.buffer.name}"
            raise CompileError(message, self.span, "write the terms to a fragment and use T.reduce_sum")
        conditions = [part for guard in guards for part in indices.conjuncts(self.elements(guard, extents))]
        self.write(window, self.elements(value, extents), conditions)

    def tile_op(self, stmt: Stmt) -> None:
        if args := ops.COPY.match(stmt):
            self.assign(args["dst"], self.value_of(args["src"], args["dst"]))
        elif args := ops.FILL.match(stmt):
            self.write(Window.of(args["dst"], self.span), self.elements(args["value"], {}), [])
        elif args := ops.GEMM.match(stmt):
            self.gemm(**args)
        elif args := ops.REDUCE.match(stmt):
            self.reduce(**args)
        else:
            raise CompileError(f"this target cannot lower {nodes.op_name(stmt)}", stmt.span)

    def gemm(self, a: Region, b: Region, c: Region, clear_accum: Expr, **transposes: bool) -> None:
        a, b = self.value_of(a), self.value_of(b)
        shape, dtype, addend = Window.of(c, self.span).shape, nodes.dtype_of(c), None
        if not nodes.as_int(clear_accum):
            if nodes.as_int(clear_accum) == 0 and self.current.get(c.source) in self.unset:
                raise self.uninitialised(c.source)
            addend = old = self.value_of(c)
        if nodes.as_int(clear_accum) is None:
            clear, zero = self.elements(clear_accum, {}), nodes.const(0, dtype)
            addend = self.map(
                old.name, shape, dtype, lambda *i: if_then_else(clear, zero, nodes.load(old, i))
            )
        result = tile.new_value(c.source.name, shape, dtype)
        self.assign(c, self.add(tile.Gemm(result, a, b, addend, span=self.span, **transposes)))

    def reduce(self, src: Region, dst: Region, kind: str, dim: int, clear: bool, nan_propagate: bool) -> None:
        if nan_propagate:
            message = "this target cannot promise nan_propagate=True"
            raise CompileError(message, self.span, "reduce T.isnan(x) with T.reduce_max to find the NaNs")
        name, dtype, terms = dst.source.name, nodes.dtype_of(dst), self.value_of(src)
        shape = nodes.static_shape(terms)
        source = self.map(terms.name, shape, dtype, lambda *index: nodes.load(terms, index))
        result = tile.new_value(name, (*shape[:dim], 1, *shape[dim + 1 :]), dtype)
        self.add(tile.Reduce(result, source, kind, dim, self.span))
        window = Window.of(dst, self.span)
        value = _element(result, window)
        if not clear:
            value = ops.REDUCTIONS[kind].combine_exprs(nodes.load(self.read(dst.source), window.index), value)
        self.write(window, value, [])

    # Reading

    def uninitialised(self, buffer: Buffer) -> CompileError:
        message = f"{buffer.name} is read before anything is written to it"
        return CompileError(message, self.span, f"start it with T.clear({buffer.name}), T.fill or T.copy")

    def read(self, buffer: Buffer) -> Buffer:
        if buffer not in self.current:
            raise self.uninitialised(buffer)
        return self.current[buffer]

    def load(self, window: Window, name: str, shape: tuple[int, ...]) -> Buffer:
        region = self.tensor_region(window)
        result = tile.new_value(name, shape, nodes.dtype_of(region))
        return self.add(tile.Load(result, region, indices.ragged_axes(self.analyzer, region), self.span))

    def tensor_region(self, window: Window) -> Region:
        if nodes.find(window.starts, nodes.Load):
            message = f"on this target, an offset into {window.buffer.name} cannot depend on data"
            raise CompileError(message, self.span, "compute it from block indices and integer arguments")
        return replace(window, starts=tuple(map(self.analyzer.simplify, window.starts))).region

    def value_of(self, part: Region, like: Region | None = None) -> Buffer:
        """A value with the contents of `part`. A tensor is loaded under the name and shape of `like`."""
        window = Window.of(part, self.span)
        if _is_tensor(part.source):
            assert like is not None
            return self.load(window, like.source.name, Window.of(like, self.span).shape)
        source = self.read(part.source)
        if window.is_whole():
            return source
        element = self.elements(nodes.load(part.source, window.index), {})
        dtype = nodes.dtype_of(part)
        return self.map(
            source.name, window.shape, dtype, lambda *at: nodes.substitute(element, window.at(at))
        )

    def elements(self, expr: Expr, extents: dict[Var, int]) -> Expr:
        """`expr` reading values instead of buffers and tensors."""
        loaded: list[tuple[Expr, Expr]] = []

        def read(load: nodes.Load) -> Expr:
            if not _is_tensor(load.source):
                return nodes.load(self.read(load.source), load.indices)
            for earlier, element in loaded:
                if nodes.equal(earlier, load):
                    return element
            window = Window.swept(load.source, load.indices, extents, self.span)
            element = nodes.load(self.load(window, load.source.name, window.shape), window.position)
            loaded.append((load, element))
            return element

        return nodes.rewrite(expr, nodes.Load, read)

    # Writing

    def assign(self, part: Region, value: Buffer) -> None:
        window = Window.of(part, self.span)
        if _is_tensor(part.source) and nodes.dtype_of(value) == nodes.dtype_of(part):
            self.store(window, value)
        else:
            self.write(window, _element(value, window), [])

    def store(self, window: Window, value: Buffer) -> None:
        region = self.tensor_region(window)
        self.add(tile.Store(value, region, indices.ragged_axes(self.analyzer, region), self.span))

    def write(self, window: Window, value: Expr, conditions: list[Expr]) -> None:
        """Sets the window's elements to `value` where all of `conditions` hold. Both use the window's steps."""
        buffer, dtype = window.buffer, nodes.dtype_of(window.buffer)
        value = nodes.cast(value, dtype)
        if not _is_tensor(buffer):
            shape = nodes.static_shape(buffer)
            element = partial(self.updated_element, window, value, conditions)
            self.current[buffer] = self.map(buffer.name, shape, dtype, element)
            return
        with ExitStack() as inside:
            for position, size in zip(window.index, buffer.shape, strict=True):
                inside.enter_context(self.analyzer.constraint_scope(tirx.And(position >= 0, position < size)))
            mask = self.unproven(conditions)
        if mask is not None:
            self.merged[buffer] = self.span
            value = if_then_else(
                mask, value, nodes.load(self.load(window, buffer.name, window.shape), window.position)
            )
        self.store(
            window,
            self.map(buffer.name, window.shape, dtype, lambda *at: nodes.substitute(value, window.at(at))),
        )

    def updated_element(self, window: Window, value: Expr, conditions: list[Expr], *index: Expr) -> Expr:
        """An on-chip buffer's element at `index`, after a write that may cover only part of it."""
        for axis, extent in zip(index, window.buffer.shape, strict=True):
            if isinstance(axis, Var):
                indices.bind(self.analyzer, axis, extent)
        starts = self.elements(list(window.starts), {})
        position = [axis - start for axis, start in zip(index, starts, strict=True)]
        inside = [
            test for p, extent in zip(position, window.shape, strict=True) for test in (p >= 0, p < extent)
        ]
        value, conditions = nodes.substitute([value, conditions], window.at(position))
        mask = self.unproven([*inside, *conditions])
        if mask is None:
            return value
        old = self.current.get(window.buffer)
        return if_then_else(
            mask, value, nodes.const(0, nodes.dtype_of(value)) if old is None else nodes.load(old, index)
        )

    def unproven(self, conditions: list[Expr]) -> Expr | None:
        # TVM's float algebra is not IEEE, so only integer conditions are put to it.
        return indices.all_of(c for c in conditions if not (self.is_scalar(c) and self.analyzer.can_prove(c)))

    def check_masked_stores(self, body: Stmt) -> None:
        """A masked store writes back what it does not change, so no other block may write there."""
        inner = [
            s.loop_var if isinstance(s, tirx.For) else s.var for s in nodes.find(body, (tirx.For, tirx.Bind))
        ]
        stores = [op.window for op in tile.ops_in(body) if isinstance(op, tile.Store)]
        for tensor, span in self.merged.items():
            if not blocks_stay_apart(self.launch, [w for w in stores if w.source.same_as(tensor)], inner):
                raise CompileError(
                    f"a conditional store needs each block to have a part of {tensor.name} to itself",
                    span,
                    "store always, and pick the value with T.if_then_else",
                )


def _is_tensor(buffer: Buffer) -> bool:
    return nodes.scope_of(buffer) == nodes.GLOBAL


def _element(value: Buffer, window: Window) -> Expr:
    """The element of `value` that goes to the window's position: axes pair up once those of 1 are dropped."""
    steps = iter(window.moving)
    return nodes.load(value, [0 if extent == 1 else next(steps) for extent in nodes.static_shape(value)])


def _written(root: Stmt) -> list[Buffer]:
    """The on-chip buffers that statements under `root` write, in program order."""
    written = []
    for stmt in nodes.find(root, (tirx.BufferStore, tirx.Evaluate)):
        if isinstance(stmt, tirx.BufferStore):
            written.append(stmt.buffer)
        elif op := ops.OPS.get(nodes.op_name(stmt) or ""):
            uses = zip(op.operands.values(), stmt.value.args, strict=True)
            written += [part.source for use, part in uses if use in (ops.Use.WRITE, ops.Use.UPDATE)]
    return [buffer for buffer in dict.fromkeys(written) if not _is_tensor(buffer)]
