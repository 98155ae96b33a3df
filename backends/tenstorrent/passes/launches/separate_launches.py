"""Gives each launch a function of its own, as each becomes one TT-Metal program.

Needs tile IR. Refuses the dtypes that the backend has no format for, and records in `EXACT` whether float32
must stay float32 throughout. "main" keeps the kernel's signature, and no body.
"""

import tvm

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.ir.signature import tensor_params
from tilelang.pass_warnings import warn
from tilelang.targets.description import query

from ...ir.formats import FIDELITIES, STORAGE, WIDE, kind_of
from ...ir.tensix import Tensix

LAUNCH = "tt.launch"  # function attribute: the launch's number
EXACT = "tt.exact_float32"  # function attribute: no float32 but a gemm's operands may pass through tf32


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
    exact = tensix.dst_is_32_bit and not set(map(nodes.dtype_of, tensor_params(main))) <= {"bfloat16", "float16"}
    functions = {"main": nodes.with_body(main, nodes.seq([]))}
    for number, launch in enumerate(launches(main)):
        attributes = {"global_symbol": f"launch_{number}", LAUNCH: number, EXACT: exact}
        functions[f"launch_{number}"] = nodes.with_body(main, launch.to_stmt()).with_attr(attributes)
    return tvm.IRModule(functions, attrs=mod.attrs)


def is_exact(func: PrimFunc) -> bool:
    return bool(func.attrs.get(EXACT))


def _check_dtype(op: tile.TileOp, tensix: Tensix) -> None:
    buffer = op.window.source if isinstance(op, tile.Load | tile.Store) else op.result
    if buffer is None or (dtype := nodes.dtype_of(buffer)) in WIDE:
        return
    if dtype not in STORAGE:
        hint = f"use one of {', '.join([*STORAGE, *WIDE])}"
        raise CompileError(f"Tenstorrent cannot hold {buffer.name} as {dtype}", op.span, hint)
    if kind_of(dtype) != "float" and not tensix.dst_is_32_bit:
        raise CompileError(f"{buffer.name} is {dtype}, which needs a 32-bit DST", op.span, "leave fp32_dest_acc_en on")
