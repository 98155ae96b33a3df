"""This machine's processor, as the target's description gives it and as the passes see it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import tvm

from ...errors import CompileError
from ...ir.nodes import Module
from ...ir.numbers import numpy_dtype
from ...targets import data_layout
from ...targets.description import query

KIND = "cpu"
CACHE_LINE = 64  # bytes
# LLVM 22's loop vectoriser assumes that an index such as `i % 4` does not wrap, and then fails to test that.
_NO_WRAP_PREDICATES = "-vectorize-scev-check-threshold:uint=0"


@cache
def _host() -> dict[str, Any]:
    # A virtual machine may lack features that its processor's name implies, so they are stated one by one.
    features = {
        str(name): bool(has) for name, has in tvm.get_global_func("tvm.codegen.llvm.GetHostCPUFeatures")().items()
    }
    names = {
        "mcpu": str(tvm.target.codegen.llvm_get_system_cpu()),
        "mtriple": str(tvm.target.Target("llvm").attrs["mtriple"]),
        "mattr": ",".join("-+"[has] + name for name, has in sorted(features.items())),
    }
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    registers = 16 if features.get("sse2") and bits < 512 else 32
    return {**names, "vectors": {"bits": bits, "registers": registers}}


def describe(parameters: Mapping[str, Any]) -> Mapping[str, Any]:
    host = _host()
    for name, value in parameters.items():
        if value != host.get(name) and (name, value) != ("mcpu", "native"):
            message = f"the cpu target compiles for this machine ({host['mcpu']}), and cannot take {name}={value!r}"
            raise CompileError(message, hint='use target="cpu"')
    layout = data_layout.of_llvm_target(tvm.target.Target({"kind": "llvm", "mtriple": host["mtriple"]}))
    return {"kind": KIND, **host, data_layout.KEY: layout}


def llvm_target(mod: Module) -> tvm.target.Target:
    names = {name: str(query(mod, name)) for name in ("mcpu", "mtriple")}
    features = [feature for feature in str(query(mod, "mattr")).split(",") if feature]
    target = tvm.target.Target({"kind": "llvm", **names, "mattr": features, "cl-opt": [_NO_WRAP_PREDICATES]})
    return target.with_host(target)


@dataclass(frozen=True)
class Vectors:
    bits: int
    registers: int

    @staticmethod
    def of(mod: Module) -> "Vectors":
        return Vectors(int(query(mod, "vectors", "bits")), int(query(mod, "vectors", "registers")))

    def lanes(self, dtype: str) -> int:
        return self.bits // (8 * numpy_dtype(dtype).itemsize)
