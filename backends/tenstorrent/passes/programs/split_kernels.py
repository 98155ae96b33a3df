"""Splits each launch into its reader, compute and writer functions.

Needs each call to be marked with its kernel. The launch's own function keeps its type, and no body.
"""

import tvm
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Var
from tilelang.ir.signature import scalar_vars

from ...ir.calls.row import KERNELS
from ...ir.tensors import is_handle
from ...ir.types import KernelType, LaunchType
from ..common.sections import kernel_body


@nodes.module_pass
def split_kernels(mod: Module) -> Module:
    functions = nodes.functions_of(mod)
    for name, func in list(functions.items()):
        if LaunchType.find(func):
            functions |= {f"{name}_{kind}": _kernel(func, name, kind) for kind in KERNELS}
            functions[name] = nodes.with_body(func, nodes.seq([])).with_attr(nodes.FINISHED, True)
    return tvm.IRModule(functions, attrs=mod.attrs)


def _kernel(launch: PrimFunc, name: str, kind: str) -> PrimFunc:
    body, cores = kernel_body(launch.body, kind), LaunchType.of(launch).dealt_to
    used = dict.fromkeys(nodes.find(body, Var))
    params = [cores.number, *filter(is_handle, used), *(scalar for scalar in scalar_vars(launch) if scalar in used)]
    func = tirx.PrimFunc(params, body, span=launch.span).with_attr("global_symbol", f"{name}_{kind}")
    if nodes.TARGET in launch.attrs:
        func = func.with_attr(nodes.TARGET, launch.attrs[nodes.TARGET])
    return KernelType(name, kind).attached_to(func)
