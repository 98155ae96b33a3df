"""The FPU's own error on the real stack, beside the built-in simulator's.

usage: python benchmarks/tenstorrent_precision.py

It needs ttnn and a device, and takes about a minute. The operands are normal numbers in each dtype, DST and the result
are float32, and the fidelity is the default. An error is the largest one, as a share of the largest exact result.
"""

import numpy as np
import tvm
from rich.console import Console
from tvm import tirx

import tilelang
import tilelang.language as T
from tilelang.ir import nodes
from tilelang.report.report import rich_table
from tilelang_backends.tenstorrent.executable import TenstorrentExecutable
from tilelang_backends.tenstorrent.ir.calls import fpu, registers, table
from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device

DEPTH = 256
OPTIONS = {"assume_finite": True, "block_matmul": False}


def product(dtype, depth):
    @T.prim_func
    def main(A: T.Tensor((32, depth), dtype), B: T.Tensor((depth, 32), dtype), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, depth), dtype), T.alloc_shared((depth, 32), dtype)
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    return main


def with_elementwise_call(mod, operator):
    """The compiler keeps a float32 result away from these calls, so one is put in place of a matmul."""
    row = fpu.ON_TILES[operator, fpu.COPY]
    others = {fpu.MATMUL_TILES: row, fpu.MATMUL_TILES.init: row.init, registers.MATMUL_STARTUP: registers.STARTUP}

    def replaced(stmt):
        other = others.get(table.device_call(stmt))
        return other.stmt(*list(stmt.value.args)[: len(other.params)], span=stmt.span) if other else stmt

    functions = {
        n: nodes.with_body(f, nodes.rewrite(f.body, tirx.Evaluate, replaced)) for n, f in mod.functions.items()
    }
    return tvm.IRModule(functions, attrs=mod.attrs)


def measure(work, dtype, arch):
    depth = DEPTH if work in ("gemm", "sum") else 32
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(32, depth)).astype(dtype), rng.normal(size=(depth, 32)).astype(dtype)
    b = np.ones_like(b) if work == "sum" else b  # the FPU sums a row as its product with ones
    exact = {"add": np.add, "mul": np.multiply}.get(work, np.matmul)(a.astype("float64"), b.astype("float64"))
    row = {"work": work, "dtype": dtype}
    for backend in ("ttnn", "sim"):
        kernel = tilelang.compile(product(dtype, depth), [2], backend, {"kind": arch, "grid": [1, 1]}, options=OPTIONS)
        if depth != DEPTH:
            kernel._executable = TenstorrentExecutable(with_elementwise_call(kernel._lowered, work), backend)
        row[backend] = f"{np.abs(kernel(a, b) - exact).max() / np.abs(exact).max():.1e}"
    return row


def main():
    arch = chip_of(default_device())
    dtypes = ("bfloat16", "float16", "float32")
    rows = [measure(work, dtype, arch) for work in ("gemm", "sum", "add", "mul") for dtype in dtypes]
    Console().print(rich_table(f"The FPU's error on {arch}, with {DEPTH} terms in a gemm or a sum", rows))


if __name__ == "__main__":
    main()
