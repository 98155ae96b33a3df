"""Gives every value the shape (batch axes..., rows, columns), where the last two are the tiled ones.

Where an op needs a value to lie the other way, a transposing map is put before it, and where it moves elements
within tiles, lane moves or else a gather in scalar code. Afterwards a gemm's A is never transposed, and every map
reads whole tiles, which it may transpose or broadcast but not both. Scratch that values pass through gets
their shape.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span, Stmt

from ...ir.tensix import Tensix
from ..common.cutting import map_in_scalar_code
from ..common.element_loops import with_ops_rewritten
from ..common.kinds import launch_pass
from .axis_roles import Roles, assign_roles, long_axes, paired_axes, same_axes, transfer_roles
from .lane_moves import as_lane_moves


@launch_pass
def choose_tile_axes(func: PrimFunc, mod: Module) -> PrimFunc:
    rewriter = _Rewriter(func, Tensix.of(mod))
    body = with_ops_rewritten(func, rewriter.expand).body
    if rewriter.scratch:
        body = nodes.rewrite(body, (nodes.Load, tirx.BufferStore), rewriter.in_shaped_scratch)
        body = with_ops_rewritten(nodes.with_body(func, body), lambda op: [op]).body

    def allocate(stmt: tirx.AllocBuffer) -> tirx.AllocBuffer:
        return tirx.AllocBuffer(rewriter.shaped.get(stmt.buffer, stmt.buffer), span=stmt.span)

    return nodes.with_body(func, nodes.rewrite(body, tirx.AllocBuffer, allocate))


def _extents(value: Buffer, roles: Roles) -> list[int]:
    shape = nodes.static_shape(value)
    return [1 if axis is None else shape[axis] for axis in roles.axes]


def _shaped(value: Buffer, roles: Roles, scope: str = tile.VALUE) -> Buffer:
    return tile.new_value(value.name, _extents(value, roles), nodes.dtype_of(value), scope)


def _at(op: tile.Map, roles: Roles, expr: Expr) -> Callable[..., Expr]:
    """An expression of the map's own axes, as a function of an index that is in the order of `roles`."""

    def element(*index: Expr) -> Expr:
        by_axis = dict(zip(roles.axes, index, strict=True))
        return replace(op, expr=expr).at(by_axis.get(axis, nodes.const(0)) for axis in range(len(op.axes)))

    return element


def _index(roles: Roles, index: list[Expr]) -> list[Expr]:
    return [nodes.const(0) if axis is None else index[axis] for axis in roles.axes]


class _Rewriter:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.analyzer, self.tensix, self.side = indices.analyzer_for(func), tensix, tensix.tile
        self.roles = assign_roles(list(tile.ops_in(func.body)), self.side)
        self.shaped = {value: _shaped(value, roles, nodes.scope_of(value)) for value, roles in self.roles.items()}
        self.scratch: dict[Buffer, tuple[Buffer, Roles]] = {}
        self.setup: list[tile.TileOp] = []
        self.span: Span | None = None

    def expand(self, op: tile.TileOp) -> Iterator[tile.TileOp]:
        self.setup, self.span = [], op.span
        new, roles = self.rewritten(op)
        yield from (*self.setup, new)
        if roles is not None and roles != self.roles[op.result]:
            # The op has made its result lie one way, and the result's readers expect the other.
            self.setup = []
            self.shaped[op.result] = self.turned(new.result, roles, self.roles[op.result])
            yield from self.setup
        elif roles is not None:
            self.shaped[op.result] = new.result

    def rewritten(self, op: tile.TileOp) -> tuple[tile.TileOp, Roles | None]:
        """The op on shaped values, and the roles that it gives its result if it has the say in that."""
        if isinstance(op, tile.Map):
            return self.map(op), None
        if isinstance(op, tile.Print | tile.ScalarCode):
            return op, None
        if isinstance(op, tile.Load | tile.Store) and tile.is_scratch(op.window.source):
            return self.through_scratch(op)
        if isinstance(op, tile.Store):
            roles = transfer_roles(op.source, op.window, self.roles[op.source])
            return replace(op, source=self.lying(op.source, roles)), None
        if isinstance(op, tile.Carry):
            roles = self.roles[op.result].through(same_axes(op.result, op.source))
            return replace(op, result=self.shaped[op.result], source=self.lying(op.source, roles)), None
        if isinstance(op, tile.Load):
            roles = transfer_roles(op.result, op.window, self.roles[op.result])
            return replace(op, result=_shaped(op.result, roles)), roles
        if isinstance(op, tile.Gemm):
            a = self.lying(op.a, Roles.of_matrix(op.a, op.transpose_a))
            b = self.lying(op.b, Roles.of_matrix(op.b))
            addend = None if op.addend is None else self.lying(op.addend, Roles.of_matrix(op.addend))
            roles = Roles.of_matrix(op.result)
            return replace(op, result=_shaped(op.result, roles), a=a, b=b, addend=addend, transpose_a=False), roles
        return self.along_axis(op)

    def through_scratch(self, op: tile.Load | tile.Store) -> tuple[tile.TileOp, Roles | None]:
        """Scratch lies as the first value that passes through it does."""
        scratch, value = op.window.source, op.result if isinstance(op, tile.Load) else op.source
        if scratch not in self.scratch:
            roles = self.roles[value].through(same_axes(value, scratch))
            self.scratch[scratch] = _shaped(scratch, roles, tile.SCRATCH), roles
        shaped, roles = self.scratch[scratch]
        roles, op = roles.through(same_axes(scratch, value)), replace(op, window=nodes.whole(shaped))
        if isinstance(op, tile.Load):
            return replace(op, result=_shaped(value, roles)), roles
        return replace(op, source=self.lying(value, roles)), None

    def in_shaped_scratch(self, access: nodes.Load | Stmt) -> Expr | Stmt:
        is_load = isinstance(access, nodes.Load)
        if (found := self.scratch.get(access.source if is_load else access.buffer)) is None:
            return access
        shaped, index = found[0], _index(found[1], list(access.indices))
        return nodes.load(shaped, index) if is_load else nodes.store(shaped, index, access.value, access.span)

    def gather(self, op: tile.Map, source: Buffer) -> None:
        moves = as_lane_moves(op, self.analyzer, self.tensix)
        self.setup += moves or map_in_scalar_code(op, self.analyzer, f"a gather from {source.name}")

    def along_axis(self, op: tile.Reduce | tile.Scan) -> tuple[tile.TileOp, Roles]:
        source, lanes = self.shaped[op.source], self.roles[op.source]
        roles = lanes.through({axis: axis for axis in long_axes(op.result)})
        result = _shaped(op.result, roles)
        if op.dim not in lanes.long_axes:
            return tile.Map.of(result, lambda *index: nodes.load(source, index), op.span), roles
        dim = lanes.axes.index(op.dim)
        if len(result.shape) == len(source.shape):
            return replace(op, result=result, source=source, dim=dim), roles
        # A batch axis that has been reduced to 1 is then dropped.
        shape = nodes.static_shape(result)
        kept = tile.new_value(result.name, (*shape[:dim], 1, *shape[dim:]), nodes.dtype_of(result))
        self.setup.append(replace(op, result=kept, source=source, dim=dim))
        return tile.Map.of(result, lambda *i: nodes.load(kept, (*i[:dim], 0, *i[dim:])), op.span), roles

    def map(self, op: tile.Map) -> tile.Map:
        operands: list[tuple[Expr, Expr]] = []

        def operand(load: nodes.Load) -> Expr:
            """An element that is read twice is gathered or turned once."""
            if (known := next((new for old, new in operands if nodes.equal(old, load)), None)) is None:
                operands.append((load, known := self.operand(op, load)))
            return known

        expr = nodes.rewrite(op.expr, nodes.Load, operand)
        return tile.Map.of(self.shaped[op.result], _at(op, self.roles[op.result], expr), op.span)

    def operand(self, op: tile.Map, load: nodes.Load) -> Expr:
        roles, lies, pairs = self.roles[op.result], self.roles[load.source], paired_axes(op, load)
        element = nodes.load(self.shaped[load.source], _index(lies, list(load.indices)))
        wanted = roles.through(pairs or {})
        lanes = {wanted.row, wanted.column} - {None}
        keeps_tiles = lanes.isdisjoint(lies.batch) and {lies.row, lies.column}.isdisjoint(wanted.batch)
        offsets = nodes.substitute(list(element.indices)[-2:], dict.fromkeys(op.axes, 0))
        if pairs is None or not keeps_tiles or not all(map(self.is_at_tile_edge, offsets)):
            moving = {axis: axis for axis, variable in enumerate(op.axes) if nodes.mentions(element, [variable])}
            roles = roles.through(moving)
            result = tile.new_value(load.source.name, _extents(op.result, roles), nodes.dtype_of(load))
            self.gather(tile.Map.of(result, _at(op, roles, element), op.span), load.source)
            return nodes.load(result, _index(roles, list(op.axes)))
        is_crosswise = (wanted.row, wanted.column) in ((lies.column, None), (None, lies.row))
        if lanes and is_crosswise and roles.row is not None and roles.column is not None:
            # One call cannot both transpose and broadcast.
            lies = Roles(lies.column, lies.row, lies.batch)
            return nodes.load(self.lying(load.source, lies), _index(lies, list(load.indices)))
        return element

    def is_at_tile_edge(self, offset: Expr) -> bool:
        return indices.is_multiple(self.analyzer, offset, self.side)

    def lying(self, value: Buffer, wanted: Roles) -> Buffer:
        return self.turned(self.shaped[value], self.roles[value], wanted)

    def turned(self, shaped: Buffer, roles: Roles, wanted: Roles) -> Buffer:
        if roles == wanted:
            return shaped
        extents = dict(zip(roles.axes, nodes.static_shape(shaped), strict=True)) | {None: 1}
        result = tile.new_value(f"{shaped.name}_t", [extents[axis] for axis in wanted.axes], nodes.dtype_of(shaped))

        def element(*index: Expr) -> Expr:
            by_axis = dict(zip(wanted.axes, index, strict=True))
            return nodes.load(shaped, [0 if axis is None else by_axis[axis] for axis in roles.axes])

        if wanted == Roles(roles.column, roles.row, roles.batch):
            self.setup.append(tile.Map.of(result, element, self.span))
        else:
            self.gather(tile.Map.of(result, element, self.span), shaped)
        return result
