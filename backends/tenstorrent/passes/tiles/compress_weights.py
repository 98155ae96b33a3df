"""Keeps the tensors that `bfloat8_weights` names in block floating point, in DRAM and in L1.

Only the FPU's matrix product takes that format here, so they must be factors of gemms and nothing else. Needs the
tensors' views.
"""

from dataclasses import replace

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc
from tilelang.ir.signature import tensor_params
from tilelang.targets.options import nearest

from ...ir.formats import Format
from ...ir.types import LaunchType
from ...ir.values import with_types
from ..common.weights import compressed_tensors


@nodes.function_pass
def compress_weights(func: PrimFunc, mod: Module) -> PrimFunc:
    names = compressed_tensors(mod)
    tensors = {tensor.name: nodes.dtype_of(tensor) for tensor in tensor_params(func)}
    for name in names:
        if name not in tensors:
            raise CompileError(
                f"bfloat8_weights names {name!r}, which is no tensor", hint=nearest(name, tensors, "tensors")
            )
        if not nodes.is_float(tensors[name]):
            raise CompileError(f"bfloat8_weights names {name}, which is {tensors[name]}", hint="name tensors of floats")
    if not names or (launch := LaunchType.find(func)) is None:
        return func
    views = launch.tensors
    compressed = {name: replace(view, format=Format.BFLOAT8) for name, view in views.items() if view.tensor in names}
    weights: dict[Buffer, str] = {}
    spellings = {*names, *compressed}
    for op in tile.ops_in(func.body):
        if isinstance(op, tile.Load | tile.Store) and (view := compressed.get(op.window.source.name)):
            if isinstance(op, tile.Store):
                raise _refusal(view.tensor, "it is written here", op)
            if view.safe_value and op.ragged_axes:
                raise _refusal(view.tensor, "its safe value is not 0", op)
            weights[op.result] = view.tensor
        elif moved := [v.name for v in nodes.find(op.to_stmt(), nodes.Var) if _is_one_of(v, spellings)]:
            raise _refusal(moved[0], "this reads it element by element", op)
        for value in [op.addend] if isinstance(op, tile.Gemm) else op.operands:
            if value in weights:
                raise _refusal(
                    weights[value], "this needs its elements, or their transpose, and not just a product", op
                )
    return LaunchType.update(
        with_types(func, {value: {"format": Format.BFLOAT8} for value in weights}), tensors={**views, **compressed}
    )


def _is_one_of(variable: nodes.Var, tensors: set[str]) -> bool:
    return nodes.is_buffer(variable) and nodes.scope_of(variable) == nodes.GLOBAL and variable.name in tensors


def _refusal(name: str, reason: str, op: tile.TileOp) -> CompileError:
    hint = f"copy {name} straight to a factor of T.gemm, or leave it out of bfloat8_weights"
    return CompileError(f"{name} cannot be held as {Format.BFLOAT8}: {reason}", op.span, hint)
