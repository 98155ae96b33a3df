"""Turns the gathers and scatters that the NoC can make into loads and stores.

A convolution's patches are no window of its image. But they are a window of a matrix of all the patches, which an
*index map* defines, and which is nowhere in memory. So is a store that keeps to its first rows. Later passes then
merge, split and share such a transfer like any other, and `select_transfers` follows the map.

Patches of three channels are too narrow for the NoC. As such an image is mostly padding anyway, the host gathers that
matrix, if the image is its own. And the patches of a strided convolution would move a row at a time, so the host
sorts the image's pixels by their *phase*, which is their column modulo the stride.

Needs tile IR with a function for each launch. No later pass knows that two such tensors may be one, so a gather must be
from a tensor that the launch only reads, and a scatter must be the launch's only use of its tensor.
The one exception is the masked load of an *update*, whose only store is of what the block makes of that very window.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeGuard, TypeVar

from tvm import tirx

from tilelang.ir import accesses, indices, nodes, tile
from tilelang.ir.launch import launches, safe_value
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Module, PrimFunc, Stmt, Var
from tilelang.ir.signature import tensor_params
from tilelang.transform.scalar_code import allocate_scratch
from tilelang.transform.windows import Window

from ...ir.calls.pieces import FACE
from ...ir.formats import WIDE
from ...ir.tensix import Tensix
from ...ir.tensors import HOST_ARITHMETIC, IndexMap, Placement, placement_of
from ...ir.types import LaunchType, ProgramType
from ..common.kinds import launch_pass
from ..common.runs import Runs
from ..common.weights import compressed_tensors
from ..common.windows import window_axes

_Transfer = TypeVar("_Transfer", tile.Load, tile.Store)
_MOST_GROWTH = 8  # of the tiles that the host uploads
_ENDLESS = 2**30  # the size of an axis that is none of the parameter's own


@launch_pass
def map_indices(func: PrimFunc, mod: Module) -> PrimFunc:
    if not any(isinstance(op, tile.ScalarCode) or _is_mask(op) or _is_reshape(op) for op in tile.ops_in(func.body)):
        return func
    (launch,) = launches(func)
    mapper = _Mapper(func, mod)
    body = mapper.body(launch.body, list(launch.block_vars), is_repeated=False)
    if not mapper.maps:
        return func
    func = nodes.with_body(func, launch.with_body(allocate_scratch(body)).to_stmt())
    return LaunchType.update(func, index_maps=mapper.maps)


class _Mapper:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.analyzer, self.written = indices.analyzer_for(func), set(accesses.written(func.body))
        # A mapped tensor has the safe value 0, and single elements.
        unlike = (each.name for each in tensor_params(func) if str(safe_value(func, each).value) not in ("0", "0.0"))
        self.kept = {*compressed_tensors(mod), *unlike}
        accessed = nodes.find(func.body, (nodes.Load, tirx.BufferStore, nodes.Region))
        self.uses = Counter(map(nodes.buffer_of, accessed))
        self.parameters = {param.name for param in func.params}
        self.names = set(self.parameters)
        form, self.tensix = ProgramType.of(mod["main"]), Tensix.of(mod)
        written = (each for other in mod.functions.values() for each in accesses.written(other.body))
        stored = {each.name for each in written if nodes.scope_of(each) == nodes.GLOBAL}
        self.hosts_own = set() if form.is_on_device or form.is_exact else self.names - stored
        self.maps: dict[str, IndexMap] = {}
        self.ops = list(tile.ops_in(func.body))

    def body(self, body: Stmt, counters: list[Var], is_repeated: bool) -> Stmt:
        """`counters` are the block's indices, and those of the loops round `body`."""
        parts: list[Stmt] = []
        for stmt in nodes.statements(body):
            op = tile.parse(stmt)
            place = next((n for n in reversed(range(len(parts))) if not tile.is_value_allocation(parts[n])), None)
            before = None if place is None else tile.parse(parts[place])
            if isinstance(before, tile.ScalarCode) and isinstance(op, tile.Load):
                new: tile.TileOp | None = self.gather(before, op, counters)
            elif isinstance(before, tile.Store) and isinstance(op, tile.ScalarCode):
                new = self.scatter(before, op, counters, is_repeated)
            elif isinstance(before, tile.Load) and _is_mask(op) and not is_repeated:
                new = self.masked(before, op)
            elif isinstance(before, tile.Load) and _is_reshape(op):
                new = self.reshaped(before, op, counters)
            else:
                new = None
            if new is not None and place is not None:
                parts = [*parts[:place], *parts[place + 1 :], new.to_stmt()]
            elif op is None:
                own = [stmt.loop_var] if isinstance(stmt, tirx.For) else []
                repeats = is_repeated or isinstance(stmt, tirx.For | tirx.While)
                parts.append(
                    nodes.with_bodies(stmt, [self.body(b, counters + own, repeats) for b in nodes.bodies(stmt)])
                )
            else:
                parts.append(stmt)
        return nodes.seq(parts)

    def gather(self, code: tile.ScalarCode, load: tile.Load, counters: list[Var]) -> tile.Load | None:
        axes, conditions, store = _nest(code)
        if conditions or store is None or not self.is_handover(load.window.source, store, axes):
            return None
        if not self.may_map(element := store.value) or element.source in self.written:
            return None
        window, found = self.by_positions(element, [], axes, counters)
        op = tile.Load(load.result, window, (), code.span)
        tensor = element.source
        return self.by_phases(op, found, tensor) or self.checked(op, found, tensor) or self.on_host(op, found, tensor)

    def by_phases(self, op: tile.Load, found: IndexMap, tensor: Buffer) -> tile.Load | None:
        """The load from a copy in which the rows that it steps over lie elsewhere, if the host may make that."""
        sizes = [nodes.as_int(size) or 0 for size in tensor.shape]
        if tensor.name not in self.hosts_own or not all(sizes) or not (runs := self.runs(op, found, tensor)):
            return None
        if (axis := runs.axis) is None or not 1 < (stride := runs.stride) <= sizes[axis] // FACE * 2:
            return None
        shape = [*sizes[:axis], stride, -(-sizes[axis] // stride), *sizes[axis + 1 :]]
        axes, name = [nodes.var("position") for _ in shape], f"{tensor.name}_by_{stride}_along_{axis}"
        parts = (Analyzer().simplify(each) for each in (found.index[axis] % stride, found.index[axis] // stride))
        sorted_map = replace(found, tensor=name, index=(*found.index[:axis], *parts, *found.index[axis + 1 :]))
        copy = nodes.buffer(name, shape, nodes.dtype_of(tensor))
        if name in self.parameters or not (runs := self.runs(op, sorted_map, copy)) or runs.stride != 1:
            return None
        index = (*axes[:axis], axes[axis + 1] * stride + axes[axis], *axes[axis + 2 :])
        self.maps[name] = IndexMap(tensor.name, tuple(axes), index, shape=tuple(shape))
        return self.checked(op, sorted_map, copy)

    def reshaped(self, load: tile.Load, reshape: tile.Map, counters: list[Var]) -> tile.Load | None:
        """The load of a window whose matrices a map stacks into one, as patches of several rows of an image are."""
        tensor, read = load.window.source, reshape.expr
        is_own = load.result.same_as(read.source) and self.readers(load.result) == 1 and tensor not in self.written
        if not is_own or not nodes.equal(list(load.result.shape), nodes.extents_of(load.window)):
            return None
        position = [start + index for start, index in zip(nodes.starts_of(load.window), read.indices, strict=True)]
        if not self.may_map(element := nodes.load(tensor, position)):
            return None
        axes = dict(zip(reshape.axes, nodes.static_shape(reshape.result), strict=True))
        window, found = self.by_positions(element, [], axes, counters)
        runs = self.runs(op := tile.Load(reshape.result, window, (), load.span), found, tensor)
        return self.checked(op, found, tensor) if runs and runs.stride == 1 else None

    def readers(self, value: Buffer) -> int:
        return sum(value in set(op.operands) for op in self.ops)

    def masked(self, load: tile.Load, mask: tile.Map) -> tile.Load | None:
        """The load of an update, which reads only what its mask keeps."""
        tensor, kept, places = load.window.source, mask.expr.true_value, window_axes(load)
        if not (mask.copies(kept) and load.result.same_as(kept.source) and self.is_update(load, mask) and places):
            return None
        axes = {mask.axes[own]: int(load.window.region[axis].extent) for own, axis in places.items()}
        position = list(nodes.starts_of(load.window))
        for own, axis in places.items():
            position[axis] += mask.axes[own]
        excesses = [_excess(test, axes) for test in indices.conjuncts(mask.expr.condition)]
        swept = Window.swept(tensor, position, axes)
        if not (swept and self.may_map(nodes.load(tensor, position))) or any(each is None for each in excesses):
            return None
        window, found = self.by_window(swept, excesses)
        return self.checked(tile.Load(mask.result, window, (), load.span), found, tensor)

    def is_update(self, load: tile.Load, mask: tile.Map) -> bool:
        """Whether only the mask reads it, and the tensor's one other use is a store of a map of that, in its place."""
        if self.uses[load.window.source] != 2 or self.readers(load.result) != 1:
            return False
        made = {op.result for op in self.ops if isinstance(op, tile.Map) and mask.result in set(op.operands)}
        stores = (op for op in self.ops if isinstance(op, tile.Store) and op.source in made and not op.combine)
        is_fixed = not nodes.find(nodes.starts_of(load.window), nodes.Load)
        return is_fixed and any(nodes.equal(op.window, load.window) for op in stores)

    def on_host(self, op: tile.Load, found: IndexMap, tensor: Buffer) -> tile.Load | None:
        """The load from a tensor of the map's own size, if the host may gather that."""
        ends = [self.analyzer.const_int_bound(part.min + part.extent).max_value for part in op.window.region]
        sizes = [nodes.as_int(size) or 0 for size in tensor.shape]
        is_plain = all(
            type(each) in HOST_ARITHMETIC or isinstance(each, Var | tirx.IntImm)
            for each in nodes.find(list(found.index), Expr)
        )
        if tensor.name not in self.hosts_own or not is_plain or min(len(sizes), len(ends)) < 2 or sizes[-1] >= FACE:
            return None
        starts = nodes.starts_of(op.window)
        if not all(self.analyzer.can_prove(start >= 0) for start in starts) or not 0 < self.tiles(
            ends
        ) <= _MOST_GROWTH * self.tiles(sizes):
            return None
        defined = nodes.buffer(op.window.source.name, ends, nodes.dtype_of(tensor))
        self.names.add(defined.name)
        self.maps[defined.name] = replace(found, shape=tuple(ends))
        return replace(op, window=nodes.region(defined, starts, nodes.extents_of(op.window)))

    def tiles(self, shape: Sequence[int]) -> int:
        return math.prod(shape[:-2]) * math.prod(map(self.tensix.tiles, shape[-2:]))

    def scatter(
        self, spill: tile.Store, code: tile.ScalarCode, counters: list[Var], is_repeated: bool
    ) -> tile.Store | None:
        axes, conditions, store = _nest(code)
        if store is None or not self.is_handover(spill.window.source, store.value, axes):
            return None
        element, excesses = nodes.load(store.buffer, store.indices), [_excess(test, axes) for test in conditions]
        if not self.may_map(element) or self.uses[store.buffer] > 1 or any(each is None for each in excesses):
            return None
        swept = Window.swept(store.buffer, store.indices, axes)
        if swept and nodes.equal(swept.moving, list(axes)):
            window, found = self.by_window(swept, excesses)
        elif is_repeated:
            return None  # one trip might store over another, which only a window would show
        else:
            window, found = self.by_positions(element, excesses, axes, counters)
        return self.checked(tile.Store(spill.source, window, (), code.span), found, store.buffer)

    def is_handover(self, scratch: Buffer, access: Expr | Stmt, axes: Mapping[Var, int]) -> bool:
        """Whether a nest goes through the scratch in order, and that serves only to hand one value over."""
        if not (tile.is_scratch(scratch) and isinstance(access, nodes.Load | tirx.BufferStore)):
            return False
        if not scratch.same_as(nodes.buffer_of(access)) or self.uses[scratch] != 2:
            return False
        long = [pair for pair in zip(access.indices, nodes.static_shape(scratch), strict=True) if pair[1] > 1]
        is_in_order = nodes.equal([at for at, _ in long], list(axes))
        return bool(axes) and is_in_order and [extent for _, extent in long] == list(axes.values())

    def may_map(self, element: Expr) -> bool:
        if not isinstance(element, nodes.Load) or nodes.scope_of(tensor := element.source) != nodes.GLOBAL:
            return False
        is_plain = placement_of(tensor) is Placement.DRAM and nodes.dtype_of(tensor) not in WIDE
        is_narrow = all(nodes.dtype_of(at) == "int32" for at in element.indices)
        return is_plain and is_narrow and tensor.name not in self.kept and not nodes.find(element.indices, nodes.Load)

    def by_window(self, window: Window, excesses: list[Expr]) -> tuple[nodes.Region, IndexMap]:
        """The new tensor has the parameter's own axes."""
        positions = [nodes.var("position") for _ in window.starts]
        steps = window.at([position - start for position, start in zip(positions, window.starts, strict=True)])
        excesses = [Analyzer().simplify(nodes.substitute(excess, steps)) for excess in excesses]
        own = zip(positions, window.starts, window.shape, window.buffer.shape, strict=True)
        return self.defined(window.buffer, positions, excesses, list(own))

    def by_positions(
        self, element: nodes.Load, excesses: list[Expr], axes: Mapping[Var, int], counters: list[Var]
    ) -> tuple[nodes.Region, IndexMap]:
        """It has an axis for each of the nest's. Where the index has `counter * extent + axis`, that runs along it."""
        analyzer, parts = Analyzer(), [*element.indices, *excesses]
        own: list[tuple[Var, Expr, int, Expr | int]] = []
        values: dict[Var, Expr] = {}
        for axis, extent in axes.items():
            indices.bind(analyzer, position := nodes.var("position"), _ENDLESS)
            counter = next((c for c in counters if c not in values and _continues(c, axis, extent, parts)), None)
            values |= {axis: position} if counter is None else {axis: position % extent, counter: position // extent}
            own.append((position, nodes.const(0) if counter is None else counter * extent, extent, _ENDLESS))
        parts = [analyzer.simplify(part) for part in nodes.substitute(parts, values)]
        return self.defined(element.source, parts[: len(element.indices)], parts[len(element.indices) :], own)

    def defined(
        self, tensor: Buffer, index: Sequence[Expr], excesses: list[Expr], own: list[tuple[Var, Expr, int, Expr | int]]
    ) -> tuple[nodes.Region, IndexMap]:
        """`own` has each axis with the window's start and extent, and its size. Any other variable gets one too."""
        positions = {position for position, *_ in own}
        outer = [each for each in dict.fromkeys(nodes.find([list(index), excesses], Var)) if each not in positions]
        names = {each: nodes.var(each.name, nodes.dtype_of(each)) for each in outer}
        axes, starts, extents, sizes = zip(*((names[v], v, 1, _ENDLESS) for v in outer), *own, strict=True)
        name = f"{tensor.name}_mapped"
        while name in self.names:
            name += "_again"
        index, excesses = nodes.substitute([list(index), excesses], names)
        window = nodes.region(nodes.buffer(name, sizes, nodes.dtype_of(tensor)), starts, extents)
        return window, IndexMap(tensor.name, axes, tuple(index), tuple(excesses))

    def checked(self, op: _Transfer, found: IndexMap, tensor: Buffer) -> _Transfer | None:
        """The op, if the NoC can make it."""
        if not self.runs(op, found, tensor):
            return None
        self.names.add(op.window.source.name)
        self.maps[op.window.source.name] = found
        return replace(op, ragged_axes=indices.ragged_axes(self.analyzer, op.window))

    def runs(self, op: tile.Load | tile.Store, found: IndexMap, tensor: Buffer) -> Runs | None:
        *_, row, column = None, *(axis for axis, extent in enumerate(nodes.extents_of(op.window)) if int(extent) > 1)
        if any(nodes.dtype_of(axis) != "int32" for axis in found.axes):
            return None
        runs = Runs.of(op, (row, column), len(tensor.shape) - 1, (found, tensor))
        return runs if runs and runs.starts_at_face(len(tensor.shape) - 1, self.analyzer) else None


def _is_mask(op: tile.TileOp | None) -> TypeGuard[tile.Map]:
    """Whether it chooses between something and +0."""
    if not (isinstance(op, tile.Map) and isinstance(op.expr, tirx.Select)):
        return False
    other = op.expr.false_value
    return isinstance(other, tirx.IntImm | tirx.FloatImm) and str(other.value) in ("0", "0.0")


def _is_reshape(op: tile.TileOp | None) -> TypeGuard[tile.Map]:
    """Whether it makes a matrix of a value with as many elements and more long axes."""
    if not (isinstance(op, tile.Map) and isinstance(op.expr, nodes.Load) and tile.is_tile(op.expr.source)):
        return False
    own, read = nodes.static_shape(op.result), [n for n in nodes.static_shape(op.expr.source) if n > 1]
    return len(own) == 2 < len(read) and min(own) > 1 and math.prod(own) == math.prod(read)


def _nest(code: tile.ScalarCode) -> tuple[dict[Var, int], list[Expr], Stmt | None]:
    """Of code that is one store in parallel loops: their extents, the conditions round the store, and the store."""
    loops, inner = nodes.parallel_nest(code.body)
    conditions = []
    if isinstance(inner, tirx.IfThenElse) and inner.else_case is None:
        conditions, inner = indices.conjuncts(inner.condition), inner.then_case
    axes = {loop.loop_var: nodes.as_int(loop.extent) or 0 for loop in loops}
    return axes, conditions, inner if isinstance(inner, tirx.BufferStore) else None


def _excess(test: Expr, axes: Mapping[Var, int]) -> Expr | None:
    if nodes.find(test, (nodes.Load, tirx.FloatImm)):
        return None
    return indices.excess_of(test) if nodes.mentions(test, axes) else tirx.Select(test, nodes.const(-1), nodes.const(0))


def _continues(counter: Var, axis: Var, extent: int, parts: list[Expr]) -> bool:
    """Whether the next value of `counter` takes up where `axis` leaves off, in some sum."""
    unwrapped = nodes.rewrite(parts, tirx.FloorMod, lambda each: counter if each.a.same_as(counter) else each)
    forms = (indices.linear_form(each, [axis, counter]) for each in nodes.find(unwrapped, tirx.Add))
    return nodes.dtype_of(counter) == "int32" and any(f and 0 < f[0][0] * extent == f[0][1] for f in forms)
