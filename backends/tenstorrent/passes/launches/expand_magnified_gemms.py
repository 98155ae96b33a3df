"""Computes in float32 a gemm whose result becomes an angle.

The FPU's error is a share of an angle's size, and all of it goes into the angle's cosine. Such a gemm becomes a loop
over K, in which the SFPU adds the product of one column and one row. Needs tile IR.
"""

from collections.abc import Callable

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt
from tilelang.ir.scalar_ops import if_then_else, scalar_op

from ...ir.tensix import Tensix, option
from ..common.kinds import launch_pass

_PERIODIC = ("sin", "cos", "tan", "fmod")


@launch_pass
def expand_magnified_gemms(func: PrimFunc, mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(func.body))
    asks_for_fpu = option(mod, "math_fidelity") is not None or not Tensix.of(mod).dst_is_32_bit
    if asks_for_fpu or not any(isinstance(op, tile.Gemm) for op in ops) or not (angles := _angles(ops)):
        return func

    def expanded(body: Stmt) -> Stmt:
        parts = []
        for stmt in nodes.statements(body):
            op = tile.parse(stmt)
            is_magnified = isinstance(op, tile.Gemm) and op.result in angles and nodes.is_float(nodes.dtype_of(op.a))
            parts.append(_outer_products(op) if is_magnified else tile.map_bodies(stmt, expanded))  # type: ignore[arg-type]
        return nodes.seq(parts)

    return nodes.with_body(func, expanded(func.body))


def _is_periodic(part: Expr) -> bool:
    if isinstance(part, tirx.Mod | tirx.FloorMod):
        return nodes.is_float(nodes.dtype_of(part))
    return (function := scalar_op(part)) is not None and function.name in _PERIODIC


def _angles(ops: list[tile.TileOp]) -> set[Buffer]:
    """The values that a periodic function's argument is computed from."""
    maps = [op.expr for op in ops if isinstance(op, tile.Map)]
    functions = filter(_is_periodic, nodes.find(maps, (nodes.Call, tirx.Mod, tirx.FloorMod)))
    found = {load.source for function in functions for load in tile.tile_loads(function)}
    while new := {value for op in ops if op.result in found for value in op.operands} - found:
        found |= new
    return found


def _outer_products(op: tile.Gemm) -> Stmt:
    step, name, shape = nodes.var("step"), op.result.name, nodes.static_shape(op.result)
    total = tile.new_value(name, shape, "float32", tile.STATE)

    def wide(value: Buffer, index: tuple[Expr | int, ...]) -> Expr:
        leading = [0] * (len(value.shape) - 2)  # such axes of a gemm's operand have one element
        return nodes.cast(nodes.load(value, [*leading, *index[-2:]]), "float32")

    def filled(result: Buffer, element: Callable[..., Expr]) -> tile.Map:
        return tile.Map.of(result, element, op.span)

    def line(factor: Buffer, axis: int) -> list[tile.TileOp]:
        """The factor's elements at this step of K, as the sum of those and zeros."""
        zero, extents = nodes.const(0, "float32"), list(nodes.static_shape(factor))
        axis += len(extents) - 2
        picked = filled(
            tile.like(factor, "float32"), lambda *i: if_then_else(tirx.EQ(i[axis], step), wide(factor, i), zero)
        )
        if extents[axis] == 1:
            return [picked]
        extents[axis] = 1
        return [
            picked,
            tile.Reduce(tile.new_value(factor.name, extents, "float32"), picked.result, "sum", axis, op.span),
        ]

    a, b = line(op.a, 0 if op.transpose_a else 1), line(op.b, 1 if op.transpose_b else 0)

    def added(*index: Expr) -> Expr:
        i, j = index[-2:]
        column = wide(a[-1].result, (0, i) if op.transpose_a else (i, 0))
        return wide(total, (i, j)) + column * wide(b[-1].result, (j, 0) if op.transpose_b else (0, j))

    def carried(element: Callable[..., Expr]) -> list[tile.TileOp]:
        made = filled(tile.like(total), element)
        return [made, tile.Carry(total, made.result, op.span)]

    start = carried(lambda *i: nodes.const(0, "float32") if op.addend is None else wide(op.addend, i))
    loop = nodes.loop(step, op.depth, nodes.seq(tile.emit_all(*a, *b, *carried(added))), span=op.span)
    end = filled(op.result, lambda *i: wide(total, i))
    return nodes.seq([tirx.AllocBuffer(total, span=op.span), *tile.emit_all(*start), loop, end.to_stmt()])
