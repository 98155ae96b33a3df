"""Turns `A.T @ B` into `(B.T @ A).T`, where that transposes fewer tiles.

The FPU cannot transpose a gemm's first factor, so that takes a pass over its tiles. In backward attention A is a whole
block of scores, the result is small, and B is the same on every trip.

Needs tile IR whose blocks have their size.
"""

import math

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.tensix import Tensix
from ..common.kinds import launch_pass


@launch_pass
def turn_gemms(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix = Tensix.of(mod)

    def tiles(value: Buffer) -> int:
        return math.prod(map(tensix.tiles, nodes.static_shape(value)))

    turned: dict[Buffer, Buffer] = {}  # for the result of each gemm that turns, its second factor
    for loop in nodes.find(func.body, tirx.For):
        own = list(filter(None, map(tile.parse, nodes.statements(loop.body))))
        # A loaded factor can be laid out either way.
        computed = {op.result for op in own if isinstance(op, tile.Map | tile.Gemm)}
        changing = {op.result for op in tile.ops_in(loop.body)}
        for op in own if loop.kind == tirx.ForKind.SERIAL and nodes.as_int(loop.extent) != 1 else []:
            if not (isinstance(op, tile.Gemm) and op.transpose_a and not op.transpose_b and op.addend is None):
                continue
            is_plain = all(len(value.shape) == 2 for value in (op.a, op.b, op.result)) and not tile.is_state(op.b)
            if is_plain and op.a in computed and op.b not in changing and tiles(op.a) >= 2 * tiles(op.result):
                turned[op.result] = op.b
    if not turned:
        return func
    transposes = {value: _transposed(value, f"{value.name}_t") for value in turned.values()}

    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        ops = [op]
        if isinstance(op, tile.Gemm) and op.result in turned:
            product = _transposed(op.result, f"{op.result.name}_t")
            gemm = tile.Gemm(product, transposes[op.b], op.a, None, False, False, op.span)
            ops = [gemm, tile.Map.of(op.result, lambda i, j: nodes.load(product, [j, i]), op.span)]
        if op.result in transposes:
            ops.append(tile.Map.of(transposes[op.result], lambda i, j: nodes.load(op.result, [j, i]), op.span))
        return ops

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


def _transposed(value: Buffer, name: str) -> Buffer:
    return tile.new_value(name, nodes.static_shape(value)[::-1], nodes.dtype_of(value))
