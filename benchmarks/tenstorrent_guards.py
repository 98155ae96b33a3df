"""What it costs to keep NaN and infinity right, in modelled cycles on a whole Wormhole. It needs no device.

Each kernel is compiled with `assume_finite`, and by default for host arrays and for ttnn tensors. It fails if the
guards cost over 10% in a GEMM, or over 15% as a geometric mean of the library's kernels.
"""

import math
import statistics
from functools import partial

import results
from rich.console import Console
from tenstorrent_multicast import gemm

import tilelang
from tilelang import ops
from tilelang.ops.operands import Operand
from tilelang.report.report import rich_table
from tilelang_backends.tenstorrent.runtime.tensors import StoredTensor

SQUARE, ROW, HEADS = (4096, 4096), (4096,), (1, 32, 2048, 128)
FORMS = ("host arrays", "ttnn tensors")


def operation(name, *arguments, **keywords):
    """A tuple stands for a bfloat16 tensor of that shape."""
    given = [Operand(each, "bfloat16") if isinstance(each, tuple) else each for each in arguments]
    return lambda **how: getattr(ops, name).compile(*given, **keywords, **how).kernel


GEMMS = {
    "GEMM, 4096 cubed, blocks of 128x128x32": lambda **how: tilelang.compile(gemm(*ROW * 3, 128, 128, 32), [-1], **how),
    "matmul, 4096 cubed": operation("matmul", SQUARE, SQUARE),
}
LIBRARY = {
    "matmul, 4096 cubed": GEMMS["matmul, 4096 cubed"],
    "matmul, 32x4096x14336": operation("matmul", (32, 4096), (4096, 14336)),
    "linear with bias and gelu, 4096x1024x4096": operation("linear", (4096, 1024), (4096, 1024), ROW, "gelu"),
    "flash_attention": operation("flash_attention", HEADS, HEADS, HEADS),
    "flash_attention, causal": operation("flash_attention", HEADS, HEADS, HEADS, is_causal=True),
    "layer_norm": operation("layer_norm", SQUARE, 4096, ROW, ROW),
    "rms_norm": operation("rms_norm", SQUARE, 4096, ROW),
    **{name: operation(name, SQUARE) for name in ("softmax", "log_softmax")},
    **{name: operation(name, SQUARE, -1) for name in ("sum", "mean", "amax", "amin")},
    **{name: operation(name, SQUARE, SQUARE) for name in ("add", "sub", "mul", "div", "maximum", "minimum")},
    **{
        name: operation(name, SQUARE)
        for name in ["relu", "gelu", "silu", "sigmoid", "tanh", "exp", "log", "sqrt", "rsqrt"]
    },
}


def stored(param):
    """A ttnn tensor for a kernel's parameter: tiled, and interleaved in DRAM."""
    *leading, rows, columns = (1,) * (2 - len(param.shape)) + tuple(param.shape)
    padded = (*leading, *(32 * math.ceil(side / 32) for side in (rows, columns)))
    return StoredTensor(tuple(param.shape), padded, str(param.dtype))


def on_device(kernel):
    """The cycles of a call on ttnn tensors."""
    inputs = (param for place, param in enumerate(kernel.params) if place not in kernel.out_idx)
    return kernel._executable.timing_on_device({param.name: stored(param) for param in inputs}).cycles


def row(case, build):
    unguarded, kernel = (build(target="wormhole", options={"assume_finite": is_on}) for is_on in (True, False))
    cycles = dict(zip(FORMS, (kernel.report().cycles, on_device(kernel)), strict=True))
    return {"case": case, "assume_finite": unguarded.report().cycles, **cycles}


def mean_cost(rows, form):
    return statistics.geometric_mean(each[form] / each["assume_finite"] for each in rows if each["case"] in LIBRARY)


def shown(rows):
    def share(ratio):
        return f"{round(ratio - 1, 3) + 0:+.1%}"  # adding 0 removes the sign of -0.0

    for each in rows:
        costs = {f"Default, {form}": share(each[form] / each["assume_finite"]) for form in FORMS}
        yield {"Kernel": each["case"], "`assume_finite`": each["assume_finite"], **costs}
    means = {f"Default, {form}": share(mean_cost(rows, form)) for form in FORMS}
    yield {"Kernel": "Geometric mean of the library's", "`assume_finite`": "", **means}


def main():
    rows = [row(*pair) for pair in (GEMMS | LIBRARY).items()]
    results.save("guards", rows)
    Console().print(rich_table("What the guards cost", list(shown(rows))))
    gemms = [each[form] / each["assume_finite"] for each in rows if each["case"] in GEMMS for form in FORMS]
    return int(max(gemms) > 1.1 or max(map(partial(mean_cost, rows), FORMS)) > 1.15)


if __name__ == "__main__":
    raise SystemExit(main())
