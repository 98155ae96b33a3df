"""Gives every value the shape (batch axes..., rows, columns), where the last two are the tiled ones.

Where an op needs a value to lie the other way, a transposing map is put before it. Afterwards a gemm's A is
never transposed, and a map transposes only operands that it does not also broadcast.
"""

from collections.abc import Iterator
from dataclasses import replace

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span

from .axis_roles import Roles, assign_roles, long_axes, paired_axes, same_axes, transfer_roles


@nodes.function_pass
def choose_tile_axes(func: PrimFunc, _mod: Module) -> PrimFunc:
    rewriter = _Rewriter(list(tile.ops_in(func.body)))
    body = tile.rewrite_ops(func.body, rewriter.expand)

    def allocate(stmt: tirx.AllocBuffer) -> tirx.AllocBuffer:
        return tirx.AllocBuffer(rewriter.shaped.get(stmt.buffer, stmt.buffer), span=stmt.span)

    return nodes.with_body(func, nodes.rewrite(body, tirx.AllocBuffer, allocate))


def _shaped(value: Buffer, roles: Roles, scope: str = tile.VALUE) -> Buffer:
    shape = nodes.static_shape(value)
    extents = [1 if axis is None else shape[axis] for axis in roles.axes]
    return tile.new_value(value.name, extents, nodes.dtype_of(value), scope)


def _index(roles: Roles, index: list[Expr]) -> list[Expr]:
    return [nodes.const(0) if axis is None else index[axis] for axis in roles.axes]


class _Rewriter:
    def __init__(self, ops: list[tile.TileOp]) -> None:
        self.roles = assign_roles(ops)
        self.shaped = {
            value: _shaped(value, roles, nodes.scope_of(value)) for value, roles in self.roles.items()
        }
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
            return replace(
                op, result=_shaped(op.result, roles), a=a, b=b, addend=addend, transpose_a=False
            ), roles
        return self.along_axis(op)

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
        roles = self.roles[op.result]

        def read(load: nodes.Load) -> Expr:
            pairs, lies = paired_axes(op, load), self.roles[load.source]
            wanted = roles.through(pairs)
            if not {wanted.row, wanted.column}.isdisjoint(lies.batch) or {lies.row, lies.column} & set(
                wanted.batch
            ):
                raise self.mismatch(load.source)
            source = self.shaped[load.source]
            is_crosswise = (wanted.row, wanted.column) in ((lies.column, None), (None, lies.row))
            is_broadcast = roles.row is not None and roles.column is not None
            if is_crosswise and is_broadcast and (wanted.row, wanted.column) != (None, None):
                lies = Roles(lies.column, lies.row, lies.batch)
                source = self.lying(load.source, lies)
            return nodes.load(source, _index(lies, list(load.indices)))

        element = replace(op, expr=nodes.rewrite(op.expr, nodes.Load, read))

        def at(*index: Expr) -> Expr:
            by_axis = dict(zip(roles.axes, index, strict=True))
            return element.at(by_axis.get(axis, nodes.const(0)) for axis in range(len(op.axes)))

        return tile.Map.of(self.shaped[op.result], at, op.span)

    def lying(self, value: Buffer, wanted: Roles) -> Buffer:
        return self.turned(self.shaped[value], self.roles[value], wanted)

    def turned(self, shaped: Buffer, roles: Roles, wanted: Roles) -> Buffer:
        if roles == wanted:
            return shaped
        if wanted != Roles(roles.column, roles.row, roles.batch):
            raise self.mismatch(shaped)
        *batch, rows, columns = nodes.static_shape(shaped)
        result = tile.new_value(f"{shaped.name}_t", (*batch, columns, rows), nodes.dtype_of(shaped))
        self.setup.append(
            tile.Map.of(result, lambda *i: nodes.load(shaped, [*i[:-2], i[-1], i[-2]]), self.span)
        )
        return result

    def mismatch(self, value: Buffer) -> CompileError:
        return CompileError(
            f"Tenstorrent would have to lay {value.name} out in tiles along two different pairs of axes",
            self.span,
            "keep to buffers of two axes, and loop over the others",
        )
