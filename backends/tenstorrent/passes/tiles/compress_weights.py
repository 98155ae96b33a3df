"""Keeps the tensors that `bfloat8_weights` and `bfloat4_weights` name in block floating point, in DRAM and in L1.

The unpacker gives them to the FPU as it does bfloat16. Whatever else needs their elements gets a copy. Needs the
tensors' views.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc
from tilelang.ir.signature import tensor_params
from tilelang.targets.options import nearest

from ...ir.formats import Format, option_for
from ...ir.types import LaunchType
from ...ir.values import retyped, with_types
from ..common.weights import arguments_of, compressed_tensors


@nodes.function_pass
def compress_weights(func: PrimFunc, mod: Module) -> PrimFunc:
    _check_names(func, formats := compressed_tensors(mod), arguments_of(mod))
    if not formats or (launch := LaunchType.find(func)) is None:
        return func
    views, ops = launch.tensors, list(tile.ops_in(func.body))
    compressed = {
        name: replace(view, format=formats[view.tensor]) for name, view in views.items() if view.tensor in formats
    }
    tensors = {name: name for name in formats} | {name: view.tensor for name, view in compressed.items()}
    weights: dict[Buffer, Format] = {}
    for op in ops:
        if isinstance(op, tile.Load | tile.Store) and (view := compressed.get(op.window.source.name)):
            if isinstance(op, tile.Store):
                raise _refusal(view.tensor, view.format, "it is written here", op)
            if view.safe_value and op.ragged_axes:
                raise _refusal(view.tensor, view.format, "its safe value is not 0", op)
            weights[op.result] = view.format
        elif moved := [tensors[v.name] for v in nodes.find(op.to_stmt(), nodes.Var) if _is_one_of(v, tensors)]:
            raise _refusal(moved[0], formats[moved[0]], "this reads it element by element", op)
    copied = {value for op in ops for value in _needed_as_they_are(op)}

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Load) and op.result in weights and op.result in copied:
            blocks = retyped(tile.like(op.result), format=weights[op.result])
            yield replace(op, result=blocks)
            yield tile.Map.of(op.result, lambda *index: nodes.load(blocks, index), op.span)
        else:
            yield op

    func = nodes.with_body(func, tile.rewrite_ops(func.body, expand))
    func = with_types(func, {value: {"format": format} for value, format in weights.items() if value not in copied})
    return LaunchType.update(func, tensors={**views, **compressed})


def _check_names(func: PrimFunc, formats: dict[str, Format], arguments: dict[str, str]) -> None:
    dtypes = {tensor.name: nodes.dtype_of(tensor) for tensor in tensor_params(func)}
    for name, format in formats.items():
        naming = f"{option_for(format)} names"
        if name not in dtypes:
            hint = nearest(name, arguments or dtypes, "tensors")
            raise CompileError(f"{naming} {name!r}, which is no tensor", hint=hint)
        if not nodes.is_float(dtypes[name]):
            raise CompileError(f"{naming} {name}, which is {dtypes[name]}", hint="name tensors of floats")


def _needed_as_they_are(op: tile.TileOp) -> list[Buffer | None]:
    """The operands that the unpacker does not bring to an op."""
    if isinstance(op, tile.Gemm):
        return [op.addend]
    return [] if isinstance(op, tile.Map | tile.Reduce) else list(op.operands)


def _is_one_of(variable: nodes.Var, tensors: dict[str, str]) -> bool:
    return nodes.is_buffer(variable) and nodes.scope_of(variable) == nodes.GLOBAL and variable.name in tensors


def _refusal(name: str, format: Format, reason: str, op: tile.TileOp) -> CompileError:
    hint = f"only load {name} in whole tiles, or leave it out of {option_for(format)}"
    return CompileError(f"{name} cannot be held as {format}: {reason}", op.span, hint)
