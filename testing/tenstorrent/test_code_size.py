"""Code that would not fit a core is shrunk or refused. test_real_code_size.py builds and runs such kernels."""

import itertools

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.ir.calls.row import COMPUTE_THREADS
from tilelang_backends.tenstorrent.ir.calls.shared import can_share
from tilelang_backends.tenstorrent.ir.calls.table import CALLS
from tilelang_backends.tenstorrent.ir.code_size.table import size_of

from .. import kernels
from ..compare import SIXTEEN_BIT, assert_agrees
from .long_kernels import gathers, ragged_loads, recurrence


def room(**code):
    return {"kind": "wormhole", "grid": [1, 1], "code": code}


@pytest.mark.parametrize("arch", ["wormhole", "blackhole"])
def test_every_call_has_a_size(arch):
    rows = [row for row in CALLS.values() if row.actions and not row.variants]
    for row, is_32_bit in itertools.product(rows, (False, True)):
        for thread in [*COMPUTE_THREADS * row.runs_in("compute"), *["reader"] * row.runs_in("reader")]:
            size = size_of(row, thread, arch, is_32_bit)
            # In a function of its own, the eight steps of an SFPU call may be one that is replayed.
            least = 1 / 8 if row.actions.get(thread) == "compute_in_dst" else 0.8
            assert size.shared >= size.inline * least or not can_share(row), (row.name, thread)
    assert size_of(CALLS["exp_tile"], "math", arch, True).inline > 100


def test_ordinary_kernels_are_left_as_they_are():
    attention = kernels.flash_attention(2, 16, 4096, 64, causal=True, dtype="bfloat16")
    # With its guards, or with merged trips, attention has to be shrunk a little.
    for func, options in (
        (kernels.softmax(4096, 1024), {}),
        (attention, {"assume_finite": True, "merge_trips": False}),
    ):
        (launch,) = tilelang.compile(func, target="wormhole", options=options)._executable._fast.program.launches
        assert all(kernel.shared_calls is None for kernel in launch.kernels)


def test_what_repeats_is_shared_until_it_fits():
    whole = tilelang.compile(recurrence(12), target=room()).report().counts["code_bytes"]
    inputs = [np.ones((32, 32), "bfloat16"), np.eye(32, dtype="bfloat16")]
    kernel = assert_agrees(recurrence(12), SIXTEEN_BIT, inputs, target=room(bytes=whole * 3 // 4))
    assert whole // 2 < kernel.report().counts["code_bytes"] < whole * 3 // 4
    source = kernel.get_kernel_source()
    assert source.count("shared::call_matmul_block(") == 12 and "shared::call_tile_regs_wait" not in source


@pytest.mark.parametrize(
    ("func", "code", "words"),
    [
        (lambda: recurrence(20), {"bytes": 12_000}, r"needs about [\d,]+ bytes of code \(reader .*, math [\d,]+"),
        (lambda: ragged_loads(20), {"ncrisc_bytes": 1000}, "the reader and the writer need about .* must fit 1,000"),
        (lambda: gathers(11), {"bytes": 20_000}, r"Most of it is from:\n    long_kernels.py:\d+: .*\[Rows"),
    ],
)
def test_the_rest_is_refused_at_the_loop(func, code, words):
    with pytest.raises(tilelang.CompileError, match=words) as error:
        tilelang.compile(func(), target=room(**code))
    assert " in list(range(" in str(error.value) and "loop with `T.serial`" in str(error.value)


def test_a_loop_around_a_macro_is_blamed_and_a_serial_one_fits():
    @T.macro
    def step(x):
        for i, j in T.Parallel(32, 32):
            x[i, j] = T.sin(x[i, j]) + T.cos(x[j, i])

    def repeated(steps):
        @T.prim_func
        def main(X: T.Tensor((32, 32))):
            with T.Kernel(1):
                x = T.alloc_fragment((32, 32), "float32")
                T.copy(X, x)
                for _ in steps():
                    step(x)
                T.copy(x, X)

        return main

    rolled = tilelang.compile(repeated(lambda: T.serial(64)), target=room(bytes=18_000))
    assert rolled.report().counts["code_bytes"] < 18_000
    with pytest.raises(tilelang.CompileError, match=r"\n    for _ in steps\(\):"):
        tilelang.compile(repeated(lambda: [0] * 64), target=room(bytes=18_000))
