"""The cpu target's pipeline, and the executable that calls its result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import tirx

from ...backend import Arguments, Backend, Executable
from ...errors import CompileError, SimulationError
from ...ir import nodes
from ...ir.evaluate import evaluate
from ...ir.nodes import Module
from ...ir.signature import kernel_name
from ...report import Report
from ...target.description import query
from ...transform.pipeline import TO_BLOCK_CODE
from .check_dtypes import check_dtypes
from .expand_tile_ops import expand_tile_ops
from .flatten_memory import TILE_SHAPES, flatten_memory
from .guard_global_accesses import guard_global_accesses
from .hold_bfloat16_as_bits import hold_bfloat16_as_bits
from .insert_checks import insert_checks
from .legalize_arithmetic import legalize_arithmetic
from .serialize_loops import serialize_loops
from .spill_bindings import spill_bindings

PIPELINE = (
    check_dtypes,
    *TO_BLOCK_CODE,
    expand_tile_ops,
    serialize_loops,
    insert_checks,
    guard_global_accesses,
    flatten_memory,
    legalize_arithmetic,
    hold_bfloat16_as_bits,
    spill_bindings,
)


class _Native(Executable):
    shares_memory = True

    def __init__(self, mod: Module) -> None:
        func = mod["main"]
        self._name = kernel_name(func)
        self._library = _build(mod)
        self._function = self._library["main"]
        params = [(str(param.name), nodes.dtype_of(param)) for param in func.params]
        shapes = func.attrs[TILE_SHAPES]
        given = len(params) - len(shapes)
        self._inputs = params[:given]
        self._tiles = [(shape, dtype) for shape, (_, dtype) in zip(shapes, params[given:], strict=True)]

    def run(self, arguments: Arguments) -> None:
        arrays = [_input_array(arguments, name, dtype) for name, dtype in self._inputs]
        arrays += [_tile_array(arguments, shape, dtype) for shape, dtype in self._tiles]
        try:
            # TVM finds fault with the strides of an empty array. The kernel never touches its stand-in.
            self._function(*(array if array.size else np.zeros(1, array.dtype) for array in arrays))
        except RuntimeError as error:
            raise SimulationError(str(error)) from None

    def source(self) -> str:
        return str(self._library.inspect_source("ll"))

    def report(self, arguments: Arguments | None) -> Report:
        return Report(self._name, BACKEND.kind)

    def export(self, arguments: Arguments | None) -> Mapping[Path, bytes]:
        return {Path("kernel.ll"): self.source().encode()}


def _input_array(arguments: Arguments, name: str, dtype: str) -> np.ndarray:
    if name in arguments.scalars:
        return np.array([arguments.scalars[name]], dtype)
    # NumPy 1 cannot hand a read-only array over, so that is copied.
    return np.require(arguments.tensors[name].reshape(-1).view(dtype), requirements="W")


def _tile_array(arguments: Arguments, shape: Any, dtype: str) -> np.ndarray:
    sizes = {var: arguments.scalars[var.name] for var in nodes.find(shape, nodes.Var)}
    return np.zeros([evaluate(extent, sizes) for extent in shape], dtype).reshape(-1)


def _build(mod: Module) -> tvm.runtime.Module:
    """Runs only those of TVM's passes that LLVM needs. The others do float algebra that changes results."""
    target = tvm.target.Target({"kind": "llvm", "mcpu": str(query(mod, "mcpu"))})
    target = target.with_host(target)
    func = mod["main"]
    entry = tirx.PrimFunc(func.params, func.body).with_attr("global_symbol", "main")
    passes = tirx.transform
    lower = tvm.transform.Sequential([passes.BindTarget(target), passes.MakePackedAPI(), passes.LowerTVMBuiltin()])
    return tvm.get_global_func("target.build.llvm")(lower(tvm.IRModule({"main": entry})), target)


def _describe(parameters: Mapping[str, Any]) -> Mapping[str, Any]:
    mcpu = str(tvm.target.codegen.llvm_get_system_cpu())
    this_machine = {"mcpu": (mcpu, "native"), "mtriple": (str(tvm.target.Target("llvm").attrs["mtriple"]),)}
    for name, value in parameters.items():
        if value not in this_machine.get(name, ()):
            message = f"the cpu target compiles for this machine ({mcpu}), and cannot take {name}={value!r}"
            raise CompileError(message, hint='use target="cpu"')
    return {"kind": BACKEND.kind, "mcpu": mcpu}


BACKEND: Backend = Backend(
    kind="cpu",
    names={"cpu": {}, "llvm": {}, "c": {}},
    describe=_describe,
    pipeline=PIPELINE,
    load=lambda mod, _execution_backend: _Native(mod),
)
