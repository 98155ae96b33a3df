"""Our kernels beside TTNN's own operations, in cycles of the same simulator.

    python benchmarks/tenstorrent_ttnn.py               # on the real stack; once for each machine
    python benchmarks/tenstorrent_ttnn.py --summary     # anywhere: the saved results

It needs a simulator that appends each launch's cycles to the file that TT_LAUNCH_LOG names, as a line of JSON.
TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE names the last core: 0,0 for one and 1,1 for four. Both sides get the same
bfloat16 tensors in DRAM. Our kernels have default options, and TTNN is set to the same fidelity and to exact functions.
Two more cases give both sides a cheaper setting, and one has an author's kernel in place of the library's.
The exit status is 1 if ours is slower or less accurate in any case.

Results are saved as measured/ttnn-*.json. Our side is simulated again only if its code has changed, and TTNN's only if
the file is deleted.
"""

import argparse
import json
import math
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import results
from rich.console import Console

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang.report.report import rich_table

ROWS, PRODUCT = (256, 128), [(256, 256), (256, 128)]
ONE_ROUNDING = 2**-9  # of bfloat16: two errors that differ by less count as equal


@dataclass(frozen=True)
class Case:
    """`ours` takes the tensors and an operation's keywords, and `theirs` takes ttnn and the tensors."""

    shapes: list[tuple[int, int]]
    exact: Callable[..., np.ndarray]
    theirs: Callable[..., Any]
    ours: Callable[..., Any]
    options: dict[str, Any] = field(default_factory=dict)


def softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def rms_norm(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def gelu(x: np.ndarray) -> np.ndarray:
    return x / 2 * (1 + np.vectorize(math.erf)(x * math.sqrt(0.5)))


def like_ours(ttnn: Any, fidelity: str | None = None) -> dict[str, Any]:
    """TTNN's keywords for exact functions, a 32-bit DST and, unless one is given, our default fidelity."""
    fidelity = fidelity or ("HiFi3" if "wormhole" in ttnn.get_arch_name() else "HiFi4")
    config = ttnn.WormholeComputeKernelConfig(
        math_fidelity=getattr(ttnn.MathFidelity, fidelity),
        math_approx_mode=False,
        fp32_dest_acc_en=True,
        packer_l1_acc=False,
    )
    return {"compute_kernel_config": config}


def exp_fma(a: Any, b: Any, c: Any) -> Any:
    return T.exp(a).astype("bfloat16") + b * c  # TTNN's exp gives a bfloat16 tensor too


@T.prim_func
def rms_norm_by_reducer(X: T.Tensor(ROWS, T.bfloat16), Y: T.Tensor(ROWS, T.bfloat16)):
    with T.Kernel(ROWS[0] // 32, threads=128) as bx:
        x, scale = T.alloc_shared((32, ROWS[1]), T.bfloat16), T.alloc_fragment(32, T.float32)
        squares = T.alloc_reducer(32, T.float32)
        T.copy(X[bx * 32, 0], x)
        T.reducer_init(squares)
        for i, j in T.Parallel(32, ROWS[1]):
            T.reducer_update(squares[i], T.float32(x[i, j]) * T.float32(x[i, j]))
        T.finalize_reducer(squares, scale)
        for i, j in T.Parallel(32, ROWS[1]):
            Y[bx * 32 + i, j] = T.float32(x[i, j]) * T.rsqrt(scale[i] / ROWS[1] + 1e-5)


CASES = {
    "add": Case([ROWS] * 2, np.add, lambda ttnn, a, b: ttnn.add(a, b), ops.add.compile),
    "exp_fma": Case(
        [ROWS] * 3,
        lambda a, b, c: np.exp(a) + b * c,
        lambda ttnn, a, b, c: ttnn.addcmul(ttnn.exp(a), b, c),
        lambda *tensors, **how: ops.elementwise.compile(exp_fma, *tensors, **how),
    ),
    "row_sum": Case(
        [ROWS],
        lambda a: a.sum(-1, keepdims=True),
        lambda ttnn, a: ttnn.sum(a, dim=-1, keepdim=True),
        lambda a, **how: ops.sum.compile(a, -1, True, **how),
    ),
    "softmax": Case(
        [ROWS],
        softmax,
        lambda ttnn, a: ttnn.softmax(a, dim=-1, numeric_stable=True, **like_ours(ttnn)),
        ops.softmax.compile,
    ),
    "rms_norm": Case(
        [ROWS],
        rms_norm,
        lambda ttnn, a: ttnn.rms_norm(a, epsilon=1e-5),
        lambda a, **how: ops.rms_norm.compile(a, eps=1e-5, **how),
    ),
    "layer_norm": Case(
        [ROWS],
        lambda a: rms_norm(a - a.mean(-1, keepdims=True)),
        lambda ttnn, a: ttnn.layer_norm(a, epsilon=1e-5),
        ops.layer_norm.compile,
    ),
    "matmul": Case(PRODUCT, np.matmul, lambda ttnn, a, b: ttnn.matmul(a, b, **like_ours(ttnn)), ops.matmul.compile),
    "linear_gelu": Case(
        [*PRODUCT, (1, 128)],
        lambda a, b, bias: gelu(a @ b + bias),
        lambda ttnn, a, b, bias: ttnn.linear(a, b, bias=bias, activation="gelu", **like_ours(ttnn)),
        lambda *tensors, **how: ops.linear.compile(*tensors, "gelu", transposed=True, **how),
    ),
}
# Both sides give up some accuracy. These are in no mean.
CHEAPER = {
    "softmax, approximate": replace(
        CASES["softmax"],
        theirs=lambda ttnn, a: ttnn.softmax(a, dim=-1, numeric_stable=True),
        options={"math_approx_mode": True},
    ),
    "matmul, HiFi2": replace(
        CASES["matmul"],
        theirs=lambda ttnn, a, b: ttnn.matmul(a, b, **like_ours(ttnn, "HiFi2")),
        options={"math_fidelity": "HiFi2"},
    ),
}
# These are in no mean either, and must be as fast as TTNN with their guards.
AUTHORED = {
    "rms_norm, by a reducer": replace(
        CASES["rms_norm"], ours=lambda _a, **how: tilelang.compile(rms_norm_by_reducer, [-1], **how)
    ),
}
EVERY_CASE = CASES | CHEAPER | AUTHORED


def uniform(shape: tuple[int, ...], seed: int) -> np.ndarray:
    """float32 numbers that bfloat16 holds exactly."""
    numbers = np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)
    return (numbers.view(np.uint32) & 0xFFFF0000).view(np.float32)


class Stack:
    """The device, with the simulator's log of launches."""

    def __init__(self) -> None:
        import ttnn

        self.ttnn, self.log = ttnn, Path(os.environ["TT_LAUNCH_LOG"])
        self.device = ttnn.open_device(device_id=0)
        grid, arch = self.device.compute_with_storage_grid_size(), self.device.arch().name.lower().removesuffix("_b0")
        self.machine = f"{arch} {grid.x}x{grid.y}"
        self.target = results.target_of(self.machine)

    def upload(self, array: np.ndarray) -> Any:
        ttnn = self.ttnn
        tensor = ttnn.Tensor(array.ravel().tolist(), list(array.shape), ttnn.bfloat16, ttnn.TILE_LAYOUT)
        return ttnn.to_device(tensor, self.device, memory_config=ttnn.DRAM_MEMORY_CONFIG)

    def run(self, operation: Callable[..., Any], arguments: list[Any], exact: np.ndarray) -> tuple[int, float]:
        """The cycles of all its launches, and its largest error as a share of the largest value."""
        self.log.write_text("")
        result = operation(*arguments)
        self.ttnn.synchronize_device(self.device)
        cycles = sum(json.loads(line)["cycles"] for line in self.log.read_text().splitlines())
        found = np.array(result.cpu().to_list(), np.float32).reshape(exact.shape)
        return cycles, float(np.abs(found - exact).max() / np.abs(exact).max())

    def close(self) -> None:
        self.ttnn.close_device(self.device)


def compile_case(name: str, machine: str) -> Any:
    case = EVERY_CASE[name]
    arrays = [np.zeros(shape, ml_dtypes.bfloat16) for shape in case.shapes]
    return case.ours(*arrays, target=results.target_of(machine), options=case.options)


def recomputed(row: dict[str, Any]) -> dict[str, Any]:
    """A saved row with today's code."""
    return row | {"code": results.fingerprint(compile_case(row["case"], row["machine"]))}


def measure(stack: Stack, name: str) -> dict[str, Any]:
    case, file = EVERY_CASE[name], results.file_of("ttnn", stack.machine)
    arrays = [uniform(shape, seed) for seed, shape in enumerate(case.shapes)]
    tensors, exact = [stack.upload(array) for array in arrays], case.exact(*arrays)
    compiled = case.ours(*tensors, target=stack.target, options=case.options)
    if (saved := results.unchanged(file, name, results.fingerprint(compiled))) and "assume_finite" in saved:
        return saved
    row = {"machine": stack.machine, "case": name, "code": results.fingerprint(compiled)}
    row["ours"], row["our error"] = stack.run(compiled, tensors, exact)
    unguarded = case.ours(*tensors, target=stack.target, options=case.options | {"assume_finite": True})
    row["assume_finite"], _ = stack.run(unguarded, tensors, exact)
    if saved := next((each for each in results.load(file) if each["case"] == name), None):
        row["TTNN"], row["TTNN's error"] = saved["TTNN"], saved["TTNN's error"]
    else:
        row["TTNN"], row["TTNN's error"] = stack.run(case.theirs, [stack.ttnn, *tensors], exact)
    results.save_case(file, row)
    return row


def mean_speed_up(rows: list[dict[str, Any]], machine: str, ours: str = "ours") -> float:
    """The geometric mean, at default options or with "assume_finite"."""
    defaults = [row for row in rows if row["case"] in CASES and row["machine"] == machine]
    return statistics.geometric_mean(row["TTNN"] / row[ours] for row in defaults)


def summarise(rows: list[dict[str, Any]]) -> bool:
    """Prints the figures, and says whether every case is as accurate as TTNN's, and without guards as fast."""
    shown = [
        {
            key: f"{value:.2%}" if "error" in key else value
            for key, value in row.items()
            if key not in ("code", "outdated")
        }
        | {"speed-up": f"{row['TTNN'] / row['ours']:.2f}"}
        for row in rows
    ]
    console = Console(width=120)
    console.print(rich_table("Simulated cycles", shown))
    for machine in dict.fromkeys(row["machine"] for row in rows if row["case"] in CASES):
        console.print(f"{machine}, default options: the mean speed-up is {mean_speed_up(rows, machine):.2f}.")
    is_fast = all(row["ours" if row["case"] in AUTHORED else "assume_finite"] <= row["TTNN"] for row in rows)
    return is_fast and all(row["our error"] <= row["TTNN's error"] + ONE_ROUNDING for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", action="append", choices=EVERY_CASE)
    parser.add_argument("--summary", action="store_true", help="run nothing")
    args = parser.parse_args()
    if args.summary:
        return int(not summarise(results.load("ttnn-*")))
    stack = Stack()
    try:
        rows = [measure(stack, name) for name in args.case or EVERY_CASE]
    finally:
        stack.close()
    return int(not summarise(rows))


if __name__ == "__main__":
    raise SystemExit(main())
