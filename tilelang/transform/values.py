"""The value that each of the author's buffers holds, and the tile ops that read and write parts of one."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from tvm import tirx

from ..errors import CompileError
from ..ir import indices, nodes, tile
from ..ir.nodes import Analyzer, Buffer, Expr, Region, Span, Stmt, Var
from ..ir.scalar_ops import if_then_else
from .variables import steers
from .windows import Reshape, Window


class Values:
    """Appends ops to `out`, each with the span `span`."""

    def __init__(self, analyzer: Analyzer, controls: set[Buffer]) -> None:
        self.analyzer = analyzer
        self.controls = controls
        self.current: dict[Buffer, Buffer] = {}  # the value or state that each of the author's buffers holds
        self.merged: dict[Buffer, Span | None] = {}  # tensors that get a masked store, and where
        self.out: list[Stmt] = []
        self.span: Span | None = None

    def add(self, op: tile.TileOp) -> Buffer:
        self.out += tile.emit(op)
        return op.result

    def map(self, name: str, shape: tuple[int, ...], dtype: str, element: Callable[..., Expr]) -> Buffer:
        op = tile.Map.of(tile.new_value(name, shape, dtype), element, self.span)
        source = op.expr.source if isinstance(op.expr, nodes.Load) else None
        # A state changes, so a copy of one must be a real copy.
        return source if source is not None and not tile.is_state(source) and op.copies(op.expr) else self.add(op)

    def converted(self, value: Buffer, dtype: str) -> Buffer:
        return self.map(value.name, nodes.static_shape(value), dtype, lambda *index: nodes.load(value, index))

    def is_scalar(self, condition: Expr) -> bool:
        return steers(condition, self.controls)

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
        if is_tensor(part.source):
            assert like is not None
            return self.load(window, like.source.name, Window.of(like, self.span).shape)
        source = self.read(part.source)
        if window.is_whole():
            return source
        element = self.elements(nodes.load(part.source, window.index), {})
        dtype = nodes.dtype_of(part)
        return self.map(source.name, window.shape, dtype, lambda *at: nodes.substitute(element, window.at(at)))

    def elements(self, expr: Expr, extents: dict[Var, int]) -> Expr:
        """`expr` reading values instead of buffers and tensors."""
        loaded: list[tuple[Expr, Expr]] = []

        def read(load: nodes.Load) -> Expr:
            if not is_tensor(load.source):
                return nodes.load(self.read(load.source), load.indices)
            for earlier, element in loaded:
                if nodes.equal(earlier, load):
                    return element
            reshape = Reshape.match(load.source, load.indices, extents)
            window = reshape.window if reshape else Window.swept(load.source, load.indices, extents, self.span)
            value = self.load(window, load.source.name, window.shape)
            element = nodes.load(value, (reshape or window).position)
            loaded.append((load, element))
            return element

        return nodes.rewrite(expr, nodes.Load, read)

    # Writing

    def assign(self, part: Region, value: Buffer) -> None:
        window = Window.of(part, self.span)
        if is_tensor(part.source) and nodes.dtype_of(value) == nodes.dtype_of(part):
            self.store(window, value)
        else:
            self.write(window, paired_element(value, window), [])

    def store(self, window: Window, value: Buffer, combine: str | None = None) -> None:
        region = self.tensor_region(window)
        self.add(tile.Store(value, region, indices.ragged_axes(self.analyzer, region), self.span, combine=combine))

    def write(self, window: Window, value: Expr, conditions: list[Expr]) -> None:
        """Sets the window's elements to `value` where `conditions` hold. Both use the window's steps."""
        buffer, dtype = window.buffer, nodes.dtype_of(window.buffer)
        value = nodes.cast(value, dtype)
        if not is_tensor(buffer):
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
            value = if_then_else(mask, value, nodes.load(self.load(window, buffer.name, window.shape), window.position))
        self.store(
            window,
            self.map(buffer.name, window.shape, dtype, lambda *at: nodes.substitute(value, window.at(at))),
        )

    def updated_element(self, window: Window, value: Expr, conditions: list[Expr], *index: Expr) -> Expr:
        """An on-chip buffer's element at `index`, after a write that may cover only part of it."""
        for axis, extent in zip(index, window.buffer.shape, strict=True):
            if isinstance(axis, nodes.Var):
                indices.bind(self.analyzer, axis, extent)
        starts = self.elements(list(window.starts), {})
        position = [axis - start for axis, start in zip(index, starts, strict=True)]
        inside = [test for p, extent in zip(position, window.shape, strict=True) for test in (p >= 0, p < extent)]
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


def is_tensor(buffer: Buffer) -> bool:
    return nodes.scope_of(buffer) == nodes.GLOBAL


def paired_element(value: Buffer, window: Window) -> Expr:
    """The element of `value` that goes to the window's position: axes pair up once those of 1 are dropped."""
    steps = iter(window.moving)
    return nodes.load(value, [0 if extent == 1 else next(steps) for extent in nodes.static_shape(value)])
