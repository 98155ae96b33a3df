"""Gives each launch a function of its own, as each becomes one TT-Metal program.

Needs tile IR. Refuses the dtypes that the backend has no format for. "main" keeps the kernel's signature, and no body.
"""

import tvm
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Module
from tilelang.pass_warnings import warn
from tilelang.targets.description import query

from ...ir.formats import FIDELITIES, TILE_DTYPES, WIDE, kind_of
from ...ir.tensix import Tensix
from ...ir.types import LaunchType, ProgramType


@nodes.module_pass
def separate_launches(mod: Module) -> Module:
    main, tensix = mod["main"], Tensix.of(mod)
    if FIDELITIES.index(tensix.fidelity) > FIDELITIES.index(tensix.safe_fidelity):
        warn(
            f"{tensix.fidelity} with a 32-bit DST meets a hardware bug on {query(mod, 'arch')}, and may give "
            f"wrong results on silicon; use {tensix.safe_fidelity}, or fp32_dest_acc_en=False"
        )
    for op in (op for op in tile.ops_in(main.body) if not isinstance(op, tile.Print)):
        _check_dtype(op, tensix)
    has_gemm = any(isinstance(op, tile.Gemm) and nodes.is_float(nodes.dtype_of(op.a)) for op in tile.ops_in(main.body))
    functions = {"main": ProgramType.update(nodes.with_body(main, nodes.seq([])), has_gemm=has_gemm)}
    attributes = {key: value for key, value in main.attrs.items() if key != ProgramType.KEY}
    for number, launch in enumerate(launches(main)):
        func = tirx.PrimFunc(main.params, launch.to_stmt(), span=main.span)
        func = func.with_attr(attributes | {"global_symbol": f"launch_{number}"})
        functions[f"launch_{number}"] = LaunchType(number).attached_to(func)
    return tvm.IRModule(functions, attrs=mod.attrs)


def _check_dtype(op: tile.TileOp, tensix: Tensix) -> None:
    buffer = op.window.source if isinstance(op, tile.Load | tile.Store) else op.result
    if buffer is None or (dtype := nodes.dtype_of(buffer)) in WIDE:
        return
    if dtype not in TILE_DTYPES:
        hint = f"use one of {', '.join([*TILE_DTYPES, *WIDE])}"
        raise CompileError(f"Tenstorrent cannot hold {buffer.name} as {dtype}", op.span, hint)
    if kind_of(dtype) != "float" and not tensix.dst_is_32_bit:
        raise CompileError(f"{buffer.name} is {dtype}, which needs a 32-bit DST", op.span, "leave fp32_dest_acc_en on")
