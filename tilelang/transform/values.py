"""The value that each of the author's buffers holds, and the tile ops that read and write parts of one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from tvm import tirx

from ..errors import CompileError
from ..ir import accesses, indices, nodes, tile
from ..ir.nodes import Analyzer, Buffer, Expr, Region, Span, Stmt, Var
from ..ir.scalar_ops import if_then_else
from .scalar_code import from_scratch, scratch_like, to_scratch
from .variables import steers
from .windows import Hull, Reshape, Window

RECTANGLE_HINT = "index each axis by its own loop variable plus an offset, so that the access sweeps a rectangle"


class Values:
    """Appends ops to `out`, each with the span `span`."""

    def __init__(self, analyzer: Analyzer, controls: set[Buffer], side: int) -> None:
        self.side = side  # of the target's tiles, or 1 if it has no quick way to gather rows
        self.analyzer = analyzer
        self.controls = controls
        self.current: dict[Buffer, Buffer] = {}  # the value or state that each of the author's buffers holds
        self.merged: set[Buffer] = set()  # tensors that get a masked store
        self.scratch: dict[Buffer, Buffer] = {}  # where scalar code finds each of the author's buffers
        self.in_scratch: dict[Buffer, Buffer] = {}  # the value that is there now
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

    # Scalar code

    def spilled(self, buffer: Buffer) -> Buffer:
        """The buffer's scratch, brought up to date if anything has been written to the buffer."""
        scratch = self.scratch.setdefault(buffer, scratch_like(buffer))
        if buffer in self.current and not self.current[buffer].same_as(self.in_scratch.get(buffer)):
            self.add(to_scratch(self.current[buffer], scratch, self.span))
            self.in_scratch[buffer] = self.current[buffer]
        return scratch

    def scalar_code(self, body: Stmt, reason: str, hint: str) -> None:
        """Runs `body`, which works on the author's buffers, as scalar code."""
        buffers, written = on_chip_buffers(body), accesses.written(body)
        for buffer in buffers:
            if buffer not in written:
                self.read(buffer)
        body = nodes.substitute(body, {buffer: self.spilled(buffer) for buffer in buffers})
        self.add(tile.ScalarCode(body, reason, hint, self.span))
        for buffer in filter(set(written).__contains__, buffers):
            value = self.add(from_scratch(self.scratch[buffer], tile.like(buffer), self.span))
            self.current[buffer] = self.in_scratch[buffer] = value

    def gathered(self, load: nodes.Load, extents: dict[Var, int], guards: Sequence[Expr]) -> nodes.Load:
        """An element of a new buffer, to which scalar code has moved what `load` reads at each index."""
        # A tensor may be read anywhere, but what its index is made of may count on the guards.
        is_fragile = any(not is_tensor(inner.source) for inner in nodes.find(load.indices, nodes.Load))
        guard = indices.all_of(guards) if is_fragile else None
        element = temporary(load.source.name, nodes.dtype_of(load), extents, [load, *guards] if is_fragile else load)
        store = nodes.store(element.source, element.indices, load, self.span)
        self.scalar_code(nest(store, extents, guard), f"a gather from {load.source.name}", RECTANGLE_HINT)
        return element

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
            message = f"on this target, an offset into {window.buffer.name} cannot use a variable of T.Parallel's"
            raise CompileError(message, self.span, "give the offset a variable of its own")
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

    def reshape(self, buffer: Buffer, index: Sequence[Expr], extents: dict[Var, int]) -> Reshape | None:
        """None also for rows of a tensor that are better gathered as they are loaded than moved on the chip."""
        found = Reshape.match(buffer, index, extents)
        return None if found and is_tensor(buffer) and found.regroups_rows(extents, self.side) else found

    def elements(self, expr: Expr, extents: dict[Var, int], guards: Sequence[Expr] = ()) -> Expr:
        """`expr` reading values instead of buffers and tensors. It is used only where `guards` hold."""
        loaded: list[tuple[Window, Buffer]] = []

        @_once_for_each_element
        def part(load: nodes.Load) -> Reshape | Window | Hull | None:
            access = load.source, load.indices, extents
            return self.reshape(*access) or Window.swept(*access) or Hull.match(self.analyzer, *access)

        @_once_for_each_element
        def regular(load: nodes.Load) -> Expr:
            return self.gathered(load, extents, guards) if is_tensor(load.source) and part(load) is None else load

        @_once_for_each_element
        def read(load: nodes.Load) -> Expr:
            if not is_tensor(load.source):
                return nodes.load(self.read(load.source), load.indices)
            window = found if isinstance(found := part(load), Window) else found.window
            value = next((value for other, value in loaded if window.is_same(other)), None)
            if value is None:
                loaded.append((window, value := self.load(window, load.source.name, window.shape)))
            return nodes.load(value, found.position)

        return nodes.rewrite(nodes.rewrite(expr, nodes.Load, regular), nodes.Load, read)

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
        if (mask := self.mask_within_tensor(window, conditions)) is not None:
            self.merged.add(buffer)
            value = if_then_else(mask, value, nodes.load(self.load(window, buffer.name, window.shape), window.position))
        self.store(
            window,
            self.map(buffer.name, window.shape, dtype, lambda *at: nodes.substitute(value, window.at(at))),
        )

    def mask_within_tensor(self, window: Window, conditions: list[Expr]) -> Expr | None:
        """What the conditions ask beyond staying inside the tensor, which a store does by itself."""
        with ExitStack() as inside:
            for position, size in zip(window.index, window.buffer.shape, strict=True):
                inside.enter_context(self.analyzer.constraint_scope(tirx.And(position >= 0, position < size)))
            return self.unproven(conditions)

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


def on_chip_buffers(code: Stmt) -> list[Buffer]:
    """Those that scalar code uses, and does not allocate itself."""
    own = set(accesses.allocated(code))
    used = dict.fromkeys(filter(nodes.is_buffer, nodes.find(code, Var)))
    return [buffer for buffer in used if not is_tensor(buffer) and buffer not in own]


def temporary(name: str, dtype: str, extents: dict[Var, int], varying_as: Any) -> nodes.Load:
    """An element of a new fragment, which has one for each value of the axes that `varying_as` mentions."""
    axes = [axis for axis in extents if nodes.mentions(varying_as, [axis])]
    return nodes.load(nodes.buffer(name, [extents[axis] for axis in axes] or [1], dtype, nodes.FRAGMENT), axes or [0])


def nest(stmt: Stmt, extents: dict[Var, int], guard: Expr | None, has_every_axis: bool = False) -> Stmt:
    """`stmt` under `guard`, in parallel loops of its own over the axes that the two mention."""
    body = stmt if guard is None else tirx.IfThenElse(guard, stmt, None, stmt.span)
    axes = [axis for axis in extents if has_every_axis or nodes.mentions(body, [axis])]
    fresh = {axis: nodes.var(axis.name, nodes.dtype_of(axis)) for axis in axes}
    loops = [(new, nodes.const(extents[axis], nodes.dtype_of(axis))) for axis, new in fresh.items()]
    return nodes.parallel(loops, nodes.substitute(body, fresh), stmt.span)


def _once_for_each_element(compute: Callable[[nodes.Load], Any]) -> Callable[[nodes.Load], Any]:
    known: list[tuple[nodes.Load, Any]] = []

    def remembered(load: nodes.Load) -> Any:
        if not is_tensor(load.source):
            return compute(load)
        for earlier, result in known:
            if nodes.equal(earlier, load):
                return result
        known.append((load, result := compute(load)))
        return result

    return remembered


def paired_element(value: Buffer, window: Window) -> Expr:
    """The element of `value` that goes to the window's position: axes pair up once those of 1 are dropped."""
    steps = iter(window.moving)
    return nodes.load(value, [0 if extent == 1 else next(steps) for extent in nodes.static_shape(value)])
