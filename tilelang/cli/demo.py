"""`tilelang demo`: compiles kernels for both accelerators, simulates them, and checks them against NumPy."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

from ..host.compile import compile
from ..ir.numbers import numpy_dtype
from ..report.report import Report, rich_table
from . import demo_kernels

_BFLOAT16_TOLERANCE = 0.02  # of the largest value


@dataclass(frozen=True)
class _Job:
    name: str
    target: str
    func: Any
    inputs: list[np.ndarray]
    expected: np.ndarray
    tolerance: float


def add_command(commands: Any) -> None:
    parser = commands.add_parser("demo", help="run a GEMM and a softmax on the simulated accelerators")
    parser.add_argument("--out", type=Path, default=Path("tilelang-demo"), help="where the generated code goes")
    parser.set_defaults(run=_run)


def _jobs() -> Iterator[_Job]:
    rng = np.random.default_rng(0)
    a, b, x = rng.normal(size=(3, 256, 256)).astype(numpy_dtype("bfloat16"))
    product = np.maximum(a.astype(np.float64) @ b.astype(np.float64), 0)
    gemm = demo_kernels.gemm_relu(256, 256, 256, "bfloat16", "float32")
    yield _Job("gemm_relu", "tenstorrent", gemm, [a, b], product, _BFLOAT16_TOLERANCE)

    a, b = rng.integers(-6, 7, (2, 32, 32), np.int8)
    product = np.clip(a.astype(np.int64) @ b.astype(np.int64), 0, 127)
    yield _Job("gemm_relu", "tinytpu", demo_kernels.gemm_relu(32, 32, 32, "int8", "int32"), [a, b], product, 0)

    powers = np.exp(x.astype(np.float64))
    shares = powers / powers.sum(axis=1, keepdims=True)
    yield _Job("softmax", "tenstorrent", demo_kernels.softmax(256, 256, "bfloat16"), [x], shares, _BFLOAT16_TOLERANCE)


def _cost(report: Report) -> str:
    if report.cycles is not None:
        return f"{report.cycles:,} cycles ({report.origin})"
    return f"{report.counts['cores']} cores, {report.counts['l1_bytes'] // 1024} KiB L1"


def _run(args: argparse.Namespace) -> int:
    rows, folders = [], []
    for job in _jobs():
        kernel = compile(job.func, out_idx=[-1], target=job.target, execution_backend="sim")
        result = kernel(*job.inputs)
        error = np.abs(result.astype(np.float64) - job.expected).max() / np.abs(job.expected).max()
        folders.append(args.out / f"{job.name}_{job.target}")
        kernel.export(folders[-1], *job.inputs)
        verdict = "WRONG" if not error <= job.tolerance else "exact" if error == 0 else f"{error:.2%}"
        shape = "x".join(map(str, result.shape))
        rows.append(
            {
                "kernel": job.name,
                "target": job.target,
                "result": f"{shape} {result.dtype.name}",
                "error": verdict,
                "cost": _cost(kernel.report()),
            }
        )
    console = Console()
    console.print(rich_table("Simulated, and checked against NumPy", rows))
    console.print(Text("\n  ".join(["The generated code is in", *map(str, folders)])), soft_wrap=True)
    return int(any(row["error"] == "WRONG" for row in rows))
