"""Production kernels against their floor, in modelled cycles on a whole Wormhole. It needs no device.

Every kernel is compiled with default options, unless its title names one.
"""

import math

import against_floor
import numpy as np
import production_kernels as kernels
from against_floor import Case, authored
from tenstorrent_guards import operation, stored

import tilelang
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.machine import machine_of
from tilelang_backends.tenstorrent.report.floor import LAUNCH_CYCLES

MOST_MEAN = 2.5
LIMITS = {"compile seconds": 2, "report seconds": 10, "MiB": 2048, "MiB moved": 16}
APPEND = "kv_append"


def routing(sizes, block=128):
    """The four tables of `routed_experts`. Spare blocks go to the last expert, and have no rows."""
    blocks = -(-np.array(sizes) // block)
    expert_of_block = np.full(-(-sum(sizes) // block) + len(sizes), len(sizes) - 1)
    expert_of_block[: blocks.sum()] = np.repeat(np.arange(len(sizes)), blocks)
    tables = sizes, np.cumsum(sizes) - sizes, np.cumsum(blocks) - blocks, expert_of_block
    return [np.array(table, np.int32) for table in tables]


def routed_inputs(kernel):
    """Each token goes to an expert at random. The tensors that do not steer are left uninitialised."""
    sizes = np.random.default_rng(0).multinomial(kernel.params[0].shape[0], [1 / 8] * 8)
    return [*(np.empty(param.shape, np.float16) for param in kernel.params[:5]), *routing(sizes)]


def with_block_floats(build, option):
    return lambda **how: build(options={option: "other"}, **how)


def floor_of_stored_bytes(kernel, report):
    """The report's floor counts a tensor in its declared dtype. This counts the format that it is stored in."""
    formats = {row["tensor"]: Format(row["format"]) for row in report.tables["Tensors"]}
    size = sum(math.prod(param.shape) / 32**2 * formats[param.name].page_bytes(32) for param in kernel.params)
    return LAUNCH_CYCLES + round(size / machine_of(kernel.target_description()).peak_dram_bandwidth)


GEMV = operation("matmul", (32, 4096), (4096, 14336))
SQUARE, CUBE = (4096, 4096), (1024, 1024, 1024)
AUTHORED = {
    "gemm": Case("GEMM, 1024 cubed", authored(kernels.gemm, *CUBE)),
    "persistent": Case("Persistent GEMM, 8192 cubed", authored(kernels.persistent_gemm, 8192, 8192, 8192)),
    "split_k": Case("Split-K GEMM, 1024 cubed", authored(kernels.split_k_gemm, *CUBE, outputs=())),
    "stream_k": Case("Stream-K GEMM, 256 x 512 x 1024", authored(kernels.stream_k_gemm, 256, 1024, 512, outputs=())),
    "fp8_gemm": Case("float8 GEMM, 1024 cubed", authored(kernels.float8_gemm, *CUBE)),
    "int8_int4": Case("int8 by int4 GEMM, 512 cubed", authored(kernels.int4_gemm, 512, 512, 512)),
    "mxfp4": Case("bfloat16 by 4-bit float GEMM, 4096 cubed", authored(kernels.float4_gemm, 4096, 4096, 4096)),
    "experts": Case(
        "Routed experts, 32,768 tokens, 8 of 7168 x 2048",
        authored(kernels.routed_experts, 32768, 8, 7168, 2048, outputs=(-2, -1)),
        steering=routed_inputs,
    ),
    "gemv_reducer": Case("GEMV by a reducer, 1024 x 1024", authored(kernels.gemv_by_reducer, 1024, 1024)),
    "gemv_threads": Case("GEMV by threads, 1024 x 1024", authored(kernels.gemv_by_threads, 1024, 1024)),
    "rms_norm": Case("RMS norm, float32, 8192 x 8192", authored(kernels.rms_norm, 8192, 8192)),
    "layer_norm": Case("Layer norm, 4096 x 8192", authored(kernels.layer_norm, 4096, 8192, outputs=(3, 4, 5))),
    "softmax": Case("Softmax, 8192 x 8192", authored(kernels.softmax, 8192, 8192)),
    "topk": Case("Top 6 of 128, 320 rows", authored(kernels.top_k, 320, 128, 6, outputs=(1, 2))),
    "conv": Case("3x3 convolution, 128 x 64 x 64 x 128", authored(kernels.convolution, 128, 64, 64, 128, 128)),
    "fp8_cast": Case("float32 to float8, 8192 x 8192", authored(kernels.cast_to_float8, 8192, 8192, outputs=(1, 2))),
}
LIBRARY = {
    "ops_gemm": Case("`matmul`, 4096 cubed", operation("matmul", SQUARE, SQUARE), 1.4),
    "ops_gemv": Case("`matmul`, 32 x 4096 x 14336", GEMV, 1.2),
    "ops_gemv_bfloat8": Case(
        "The same, with `bfloat8_weights`", with_block_floats(GEMV, "bfloat8_weights"), 1.2, floor=floor_of_stored_bytes
    ),
    "ops_long_softmax": Case("`softmax`, 32 x 128256", operation("softmax", (32, 128256)), 3),
    "ops_softmax": Case("`softmax`, 4096 x 4096", operation("softmax", SQUARE), 3),
    "ops_layer_norm": Case("`layer_norm`, 32 x 5120", operation("layer_norm", (32, 5120), 5120, (5120,), (5120,)), 3),
    "ops_add": Case("`add`, three million elements", operation("add", (3_000_000,), (3_000_000,)), 3),
}
OTHERS = {"rotary": Case("Rotary embedding, 131,072 x 128", authored(kernels.rotary, 131072, 128))}
CASES = AUTHORED | LIBRARY | OTHERS
NAMES = [*CASES, APPEND]


def measure(name):
    return measure_append() if name == APPEND else CASES[name].measure()


def measure_append():
    """One row is added to each head of a ttnn cache of 256 MiB."""
    kernel = tilelang.compile(kernels.append_to_cache(32, 8, 4096, 128), target="wormhole")
    tensors = {param.name: stored(param) for param in kernel.params[:2]}
    timing = kernel._executable.timing_on_device(tensors, {"position": 1000})
    moved = sum(size for name, size in timing.traffic().items() if name.endswith("bytes"))
    return {"cycles": timing.cycles, "MiB moved": round(moved / 2**20, 1)}


def shown(saved):
    return against_floor.table(saved, AUTHORED, OTHERS | LIBRARY)


def shortfalls(rows):
    yield from against_floor.missed_ratios(rows, CASES, AUTHORED, MOST_MEAN)
    for row in rows:
        yield from (f"{row['case']}: {row[key]} {key}" for key, limit in LIMITS.items() if row.get(key, 0) >= limit)


if __name__ == "__main__":
    raise SystemExit(against_floor.main(__doc__, "production", NAMES, measure, shortfalls))
