"""Gives each launch a function of its own, as each becomes one TT-Metal program.

Needs tile IR. Refuses the dtypes that the backend has no format for, and records in `EXACT` whether float32
must stay float32 throughout. "main" keeps the kernel's signature, and no body.
"""

import warnings

import tvm

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.launch import launches
from tilelang.ir.nodes import Module, PrimFunc
from tilelang.ir.signature import tensor_params
from tilelang.target.description import query

from ..formats import FIDELITIES, STORAGE
from .tensix import Tensix

LAUNCH = "tt.launch"  # function attribute: the launch's number
EXACT = "tt.exact_float32"  # function attribute: no float32 but a gemm's operands may pass through tf32


@nodes.module_pass
def separate_launches(mod: Module) -> Module:
    main, tensix = mod["main"], Tensix.of(mod)
    if FIDELITIES.index(tensix.fidelity) > FIDELITIES.index(tensix.safe_fidelity):
        warnings.warn(
            f"{tensix.fidelity} with a 32-bit DST meets a hardware bug on {query(mod, 'arch')}, and may give "
            f"wrong results on silicon; use {tensix.safe_fidelity}, or fp32_dest_acc_en=False",
            stacklevel=1,
        )
    for op in tile.ops_in(main.body):
        _check_dtype(op)
    exact = tensix.dst_is_32_bit and "float32" in map(nodes.dtype_of, tensor_params(main))
    functions = {"main": nodes.with_body(main, nodes.seq([]))}
    for number, launch in enumerate(launches(main)):
        attributes = {"global_symbol": f"launch_{number}", LAUNCH: number, EXACT: exact}
        functions[f"launch_{number}"] = nodes.with_body(main, launch.to_stmt()).with_attr(attributes)
    return tvm.IRModule(functions, attrs=mod.attrs)


def is_exact(func: PrimFunc) -> bool:
    return bool(func.attrs.get(EXACT))


def _check_dtype(op: tile.TileOp) -> None:
    is_transfer = isinstance(op, tile.Load | tile.Store)
    buffer = op.window.source if isinstance(op, tile.Load | tile.Store) else op.result
    dtype = nodes.dtype_of(buffer)
    if dtype not in STORAGE or (
        dtype == "bool" and (is_transfer or not isinstance(op, tile.Map | tile.Carry))
    ):
        raise CompileError(
            f"Tenstorrent cannot hold {buffer.name} as {dtype}", op.span, "use bfloat16, float16 or float32"
        )
