"""A plain tiled GEMM beside TTNN's multicast matmul, in cycles of the same simulator.

    python benchmarks/tenstorrent_multicast.py            # on the real stack, as for tenstorrent_ttnn.py
    python benchmarks/tenstorrent_multicast.py --search   # tries TTNN's other program configurations too

Both sides multiply the same bfloat16 tensors in DRAM at HiFi4 with a 16-bit DST, and give each core one block of the
result. On more than 2x2 cores, wolfpine needs TT_METAL_MOCK_CLUSTER_DESC_PATH to name its cluster_descriptor.yaml.
At the default shape, the results go to measured/multicast.json, which keeps TTNN's best so far.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import results
from tenstorrent_ttnn import Stack, uniform

import tilelang
import tilelang.language as T

OPTIONS = {"fp32_dest_acc_en": False, "math_fidelity": "HiFi4"}
DST_TILES = 8
SHAPE = [256, 256, 256]


def gemm(M: int, N: int, K: int, rows: int, columns: int, depth: int) -> Any:
    @T.prim_func
    def matmul(A: T.Tensor((M, K), "bfloat16"), B: T.Tensor((K, N), "bfloat16"), C: T.Tensor((M, N), "bfloat16")):
        with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=128) as (bx, by):
            A_shared = T.alloc_shared((rows, depth), "bfloat16")
            B_shared = T.alloc_shared((depth, columns), "bfloat16")
            C_local = T.alloc_fragment((rows, columns), "float32")
            T.clear(C_local)
            for k in T.Pipelined(T.ceildiv(K, depth), num_stages=2):
                T.copy(A[by * rows, k * depth], A_shared)
                T.copy(B[k * depth, bx * columns], B_shared)
                T.gemm(A_shared, B_shared, C_local)
            T.copy(C_local, C[by * rows, bx * columns])

    return matmul


class Schedule(NamedTuple):
    """TTNN's choices: the tiles of K in a step, the subblock, which operand goes along rows, and where it sums."""

    depth: int
    subblock: tuple[int, int]
    transposed: bool = False
    adds_in_l1: bool = True


def schedules(rows: int, columns: int, depth: int, best: Any) -> Iterator[Schedule]:
    """Varies one choice at a time, from the `best()` so far. All sizes are in tiles."""
    shapes = [(h, w) for h in _divisors(rows) for w in _divisors(columns) if h * w <= DST_TILES]
    largest = [shape for shape in shapes if 2 * shape[0] * shape[1] >= max(h * w for h, w in shapes)]
    yield from (best()._replace(depth=step) for step in _divisors(depth))
    yield best()._replace(adds_in_l1=False)
    yield from (best()._replace(subblock=shape) for shape in largest)
    yield from [best()._replace(transposed=True)] * (rows == columns)


def _divisors(number: int) -> list[int]:
    return [n for n in range(1, number + 1) if number % n == 0]


def theirs(stack: Stack, block: tuple[int, int], schedule: Schedule, a: Any, b: Any) -> Any:
    ttnn = stack.ttnn
    program = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=tuple(stack.target["grid"]),
        in0_block_w=schedule.depth,
        out_subblock_h=schedule.subblock[0],
        out_subblock_w=schedule.subblock[1],
        per_core_M=block[0],
        per_core_N=block[1],
        transpose_mcast=schedule.transposed,
        fused_activation=None,
    )
    compute = ttnn.WormholeComputeKernelConfig(
        math_fidelity=ttnn.MathFidelity.HiFi4,
        math_approx_mode=False,
        fp32_dest_acc_en=False,
        packer_l1_acc=schedule.adds_in_l1,
    )
    return ttnn.matmul(a, b, program_config=program, compute_kernel_config=compute)


def compile_ours(shape: list[int], machine: str, **options: Any) -> Any:
    (m, n, k), target = shape, results.target_of(machine)
    width, height = target["grid"]
    return tilelang.compile(gemm(m, n, k, m // height, n // width, 32), [-1], target=target, options=OPTIONS | options)


def recomputed(row: dict[str, Any]) -> dict[str, Any]:
    """A saved row with today's code. Its case is a machine."""
    return row | {"code": results.fingerprint(compile_ours(SHAPE, row["case"]))}


def compare(stack: Stack, shape: list[int], sides: list[str], searches: bool, depth: int) -> bool:
    (m, n, k), (width, height) = shape, stack.target["grid"]
    arrays = [uniform((m, k), 0), uniform((k, n), 1)]
    tensors, exact = [stack.upload(array) for array in arrays], arrays[0] @ arrays[1]
    rows, columns = m // height // 32, n // width // 32
    print(f"{m} x {n} x {k} on {stack.machine}, in simulated cycles")
    unguarded, found = 0, {}
    row = next((row for row in results.load("multicast") if row["case"] == stack.machine), {"case": stack.machine})
    if "ours" in sides:
        kernel = compile_ours(shape, stack.machine)
        ours, error = stack.run(kernel, tensors, exact)
        unguarded, _ = stack.run(compile_ours(shape, stack.machine, assume_finite=True), tensors, exact)
        print(f"ours {ours:7,}  error {error:.2%}; with assume_finite {unguarded:,}", flush=True)
        row |= {"code": results.fingerprint(kernel), "ours": ours, "assume_finite": unguarded}
    first = Schedule(depth, (min(rows, 2), min(columns, 4)))

    def best() -> Schedule:
        return min(found, key=found.__getitem__, default=first)

    for schedule in (schedules(rows, columns, k // 32, best) if searches else [first]) if "TTNN" in sides else []:
        if schedule not in found:
            found[schedule], error = stack.run(partial(theirs, stack, (rows, columns), schedule), tensors, exact)
            print(f"TTNN {found[schedule]:7,}  error {error:.2%}  {schedule}", flush=True)
    if found and found[best()] <= row.get("TTNN", found[best()]):
        row |= {"TTNN": found[best()], "schedule": best()._asdict()}
    if shape == SHAPE and {"ours", "TTNN"} <= set(row):
        results.save_case("multicast", row)
    return all(unguarded <= cycles for cycles in found.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", type=int, nargs=3, default=SHAPE, metavar=("M", "N", "K"))
    parser.add_argument("--depth", type=int, default=2, help="the tiles of K in a step of TTNN's first configuration")
    parser.add_argument("--search", action="store_true")
    parser.add_argument("--only", choices=("ours", "TTNN"))
    args = parser.parse_args()
    stack = Stack()
    try:
        sides = [args.only] if args.only else ["ours", "TTNN"]
        return int(not compare(stack, args.shape, sides, args.search, args.depth))
    finally:
        stack.close()


if __name__ == "__main__":
    raise SystemExit(main())
