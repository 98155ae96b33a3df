"""The pack thread runs SFPU chains while the FPU works on other tiles."""

import re

import numpy as np
import pytest
import tvm
from tvm import tirx

import tilelang
import tilelang.language as T
from tilelang.ir import nodes
from tilelang_backends.tenstorrent.executable import TenstorrentExecutable
from tilelang_backends.tenstorrent.ir.calls import pack_sfpu, table
from tilelang_backends.tenstorrent.passes.programs.verify import verify_kernels

from ..compare import SIXTEEN_BIT, assert_close
from .overlap_kernels import (
    activated_product,
    check_causal_attention,
    check_hidden_tiles,
    inputs_of,
    polynomial,
    weighted_mean,
    weighted_mean_of,
)


def compiled(func, arch="wormhole", **options):
    return tilelang.compile(func, [-1], target={"kind": arch, "grid": [1, 1]}, options=options)


def assert_same_and_faster(func, arch, expected, most):
    kernel, plain = compiled(func, arch), compiled(func, arch, overlap_units=False)
    arrays = inputs_of(kernel)
    found = kernel(*arrays)
    assert_close(found, expected(*arrays).astype(found.dtype), SIXTEEN_BIT)
    np.testing.assert_array_equal(found, plain(*arrays))
    assert "pack_thread_chain" not in plain.get_kernel_source()
    assert kernel.report().cycles < most * plain.report().cycles
    return kernel.get_kernel_source()


def test_a_gemms_epilogue_runs_beside_its_next_subblock():
    func = weighted_mean(128, 256, 128, (128, 128), is_shifted=False)
    source = assert_same_and_faster(func, "blackhole", lambda *x: weighted_mean_of(*x, (128, 128), False), 0.95)
    assert "pack_thread_chain" in source


@pytest.mark.parametrize(("arch", "rows"), [("wormhole", 128), ("blackhole", 90)])
def test_a_map_takes_turns_with_the_gemm_that_reads_its_rows(arch, rows):
    def expected(x, w):
        return polynomial(x.astype(np.float64)) @ w.astype(np.float64)

    assert "row_block" in assert_same_and_faster(activated_product(rows, 128, 128), arch, expected, 0.99)


def test_attention_masks_and_takes_exponentials_on_the_pack_thread():
    kernel = check_causal_attention(256, 64, "like TTNN", target={"kind": "blackhole", "grid": [1, 1]})
    counts = kernel.report().counts
    assert counts["pack_thread_mask"] and "mask_tile" not in counts
    assert counts["pack_thread_chain"] >= counts["sub_tiles_bcast_cols"]
    assert counts["pool_rows"] and "row_block" in kernel.get_kernel_source()


def test_overlap_never_costs_a_kernel_its_fit():
    def with_room(size, **options):
        target = {"kind": "wormhole", "grid": [1, 1], "code": {"bytes": size}}
        return tilelang.compile(activated_product(128, 128, 128), [-1], target=target, options=options)

    with pytest.raises(tilelang.CompileError, match="bytes of code") as refusal:
        with_room(5000, overlap_units=False, assume_finite=True)
    needed, room = map(int, re.search(r"about (\d+).*for (\d+)", str(refusal.value).replace(",", "")).groups())
    assert "pack_thread" not in with_room(5000 + needed - room, assume_finite=True).get_kernel_source()


def test_a_whole_dst_leaves_nothing_to_overlap():
    kernel = compiled(activated_product(64, 128, 128), dst_full_sync_en=True)
    assert "pack_thread_chain" not in kernel.get_kernel_source()


def test_two_threads_on_the_sfpu_at_once_are_caught():
    @T.prim_func
    def main(A: T.Tensor((128, 128), "bfloat16"), Y: T.Tensor((2, 128, 128), "bfloat16")):
        with T.Kernel(1):
            a, product = T.alloc_shared((128, 128), "bfloat16"), T.alloc_fragment((128, 128), "float32")
            T.copy(A, a)
            T.gemm(a, a, product, clear_accum=True)
            for i, j in T.Parallel(128, 128):
                Y[0, i, j] = polynomial(product[i, j])
            for i, j in T.Parallel(128, 128):
                Y[1, i, j] = T.sin(a[i, j])

    kernel = compiled(main)

    def without_reclaim(stmt):
        return nodes.seq([]) if table.device_call(stmt) is pack_sfpu.RECLAIM else stmt

    functions = {
        name: nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, without_reclaim))
        for name, func in kernel._lowered.functions.items()
    }
    broken = tvm.IRModule(functions, attrs=kernel._lowered.attrs)
    with pytest.raises(tilelang.CompileError, match="reclaim_sfpu is missing"):
        verify_kernels(broken)
    kernel._executable = TenstorrentExecutable(broken, "sim")
    with pytest.raises(tilelang.SimulationError, match="reclaim_sfpu is missing"):
        kernel(*inputs_of(kernel))


def test_a_tile_that_a_mask_hides_whole_is_set_though_nothing_computed_it():
    check_hidden_tiles(target={"kind": "blackhole", "grid": [1, 1]})
