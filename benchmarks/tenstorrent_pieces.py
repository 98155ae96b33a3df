"""Sets the modelled cycles of transfers in pieces beside a simulator's, for small kernels on one core.

usage: python benchmarks/tenstorrent_pieces.py [NAME...]

It needs ttnn and wolfpine, with TT_METAL_SIMULATOR and TT_LAUNCH_LOG set. timing/pieces.py is fitted to these.
"""

import sys

import numpy as np
import production_kernels as kernels
from stopwatch import logged_cycles

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import numpy_dtype
from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device


def copies(rows, columns, trips, source, target, safe=0, width=None, step=1):
    """`source` and `target` give the first row of a trip's block from its number and a run-time 5."""

    @T.prim_func
    def main(X: T.Tensor((256, width or columns), "bfloat16"), Y: T.Tensor((256, columns), "bfloat16"), five: T.int32):
        with T.Kernel(1):
            T.annotate_safe_value({X: safe})
            x = T.alloc_shared((rows, columns), "bfloat16")
            for k in T.serial(trips):
                for i, j in T.Parallel(rows, columns):
                    x[i, j] = X[source(k, five) + i * step, j]
                T.copy(x, Y[target(k, five), 0])

    return main


def aligned(k, _five):
    return k * 32


def shifted(k, five):
    return k * 32 + five


CASES = {
    "read wide": lambda: copies(32, 128, 6, shifted, aligned),
    "read narrow": lambda: copies(64, 32, 6, shifted, aligned),
    "write wide": lambda: copies(32, 128, 6, aligned, shifted),
    "write narrow": lambda: copies(64, 32, 6, aligned, shifted),
    "single rows": lambda: copies(1, 128, 16, lambda k, five: k + five, lambda k, five: 2 * k + five),
    "zeros": lambda: copies(32, 128, 6, lambda k, five: five - 28 - k, aligned),
    "ones": lambda: copies(32, 64, 4, lambda k, five: five - 28 - k, aligned, safe=1),
    "edge": lambda: copies(32, 32, 6, shifted, aligned, width=3),
    "strided": lambda: copies(32, 64, 3, shifted, aligned, step=2),
    "strided narrow": lambda: copies(64, 16, 3, shifted, aligned, step=2),
    "narrow images": lambda: kernels.convolution(1, 4, 14, 32, 32, block_M=64, block_N=32, dtype=T.bfloat16),
    "append": lambda: kernels.append_to_cache(2, 8, 64, 128),
    "convolution": lambda: kernels.convolution(1, 2, 32, 64, 32, block_M=32, block_N=32, dtype=T.bfloat16),
}


def compile_case(name, arch, execution_backend=None):
    target = {"kind": "tenstorrent", "arch": arch, "grid": [1, 1], "cost_model": "wolfpine"}
    kernel = tilelang.compile(CASES[name](), None, execution_backend, target)
    return kernel, [np.ones(p.shape, numpy_dtype(str(p.dtype))) if p.shape else 5 for p in kernel.params]


def main(names):
    for name in names or CASES:
        kernel, inputs = compile_case(name, chip_of(default_device()), "ttnn")
        simulated = logged_cycles(lambda kernel=kernel, inputs=inputs: kernel(*inputs))
        print(f"{name}: {kernel.report(*inputs).cycles:,} modelled cycles, and {simulated:,} simulated", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
