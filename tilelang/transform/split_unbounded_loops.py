"""Splits each `T.Parallel` loop whose extent has no bound at compile time into a serial loop over pieces that have.

Needs the result of `expand_run_time_slices`.
"""

from tvm import tirx

from ..ir import accesses, indices, nodes
from ..ir.definitions import Definitions
from ..ir.nodes import Module, PrimFunc, Stmt

_PIECE = 32  # elements along the axis
_PIECE_OF_A_VECTOR = 256  # where the nest has no other axis


@nodes.function_pass
def split_unbounded_loops(func: PrimFunc, _mod: Module) -> PrimFunc:
    analyzer, definitions = indices.analyzer_for(func), Definitions(func.body)

    def can_split(loop: Stmt, nest: list[Stmt]) -> bool:
        extent = definitions.expand(loop.extent)
        if nodes.as_int(extent) is not None or indices.upper_bound(analyzer, extent) is not None:
            return False
        # The last piece runs past the extent, where only tensors are guarded.
        touched = nodes.find(loop.body, (nodes.Load, tirx.BufferStore))
        on_chip = [a.indices for a in touched if nodes.scope_of(nodes.buffer_of(a)) != nodes.GLOBAL]
        is_own = not nodes.mentions(loop.extent, [*(each.loop_var for each in nest), *accesses.written(loop)])
        return is_own and not nodes.mentions(definitions.expand(on_chip), [loop.loop_var])

    def split(stmt: Stmt) -> Stmt:
        nest, body = nodes.parallel_nest(stmt)
        if not nest:
            return nodes.with_bodies(stmt, [nodes.seq(map(split, nodes.statements(b))) for b in nodes.bodies(stmt)])
        if not any(can_split(loop, nest) for loop in nest):
            return stmt
        axes, pieces, size = [], [], _PIECE if len(nest) > 1 else _PIECE_OF_A_VECTOR
        for loop in nest:
            if not can_split(loop, nest):
                axes.append((loop.loop_var, loop.extent))
                continue
            name, dtype = loop.loop_var.name, nodes.dtype_of(loop.loop_var)
            piece, offset = nodes.var(f"{name}_piece", dtype), nodes.var(name, dtype)
            index = piece * size + offset
            body = tirx.IfThenElse(index < loop.extent, nodes.substitute(body, {loop.loop_var: index}), None, stmt.span)
            axes.append((offset, nodes.const(size, dtype)))
            pieces.append((piece, (loop.extent + (size - 1)) // size))
        body = nodes.parallel(axes, body, stmt.span)
        for piece, count in reversed(pieces):
            body = nodes.loop(piece, count, body, span=stmt.span)
        return body

    return nodes.with_body(func, nodes.seq(map(split, nodes.statements(func.body))))
