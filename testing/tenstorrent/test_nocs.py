"""Launches that DRAM bounds use both NoCs."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang.ops.operands import Operand
from tilelang_backends.tenstorrent.ir.calls import dataflow
from tilelang_backends.tenstorrent.passes.movement import select_transfers

from .. import kernels
from . import block_kernels

BOTH = {"dynamic_noc": True}


def uses_both(kernel):
    return [launch.uses_both_nocs for launch in kernel._executable._fast.program.launches]


def bfloat16(*shapes):
    return [Operand(shape, "bfloat16") for shape in shapes]


def running_sum(shape, block):
    """The writer loads Y, and stores each of its tiles twice."""

    @T.prim_func
    def main(X: T.Tensor(shape), Y: T.Tensor(shape), Z: T.Tensor(shape)):
        with T.Kernel(T.ceildiv(shape[1], block[1]), T.ceildiv(shape[0], block[0])) as (bx, by):
            for k in T.serial(2):
                for i, j in T.Parallel(*block):
                    at = by * block[0] + i, bx * block[1] + j
                    Y[at] += X[at]
                    Z[at] = X[at] + k

    return main


def check_running_sum(shape, block, **how):
    x, y = np.random.default_rng(0).integers(-99, 99, (2, *shape)).astype(np.float32)
    kernel, expected = tilelang.compile(running_sum(shape, block), [-1], **how), y + 2 * x
    np.testing.assert_array_equal(kernel(x, y), x + 1)
    np.testing.assert_array_equal(y, expected)
    return kernel


def test_a_stream_of_weights_is_quicker_on_both():
    one, both = (
        ops.matmul.compile(*bfloat16((32, 2048), (2048, 4096)), target="wormhole", options=options).kernel
        for options in ({"dynamic_noc": False}, {})
    )
    assert uses_both(one) + uses_both(both) == [False, True]
    assert both.report().counts["dram_read_bytes"] == one.report().counts["dram_read_bytes"]
    assert both.report().cycles < 0.9 * one.report().cycles


def test_a_writer_reads_back_on_both():
    func = block_kernels.split_k(1024, 1024, 256, 2)
    one, both = (tilelang.compile(func, target="wormhole", options=options) for options in ({"dynamic_noc": False}, {}))
    assert both.report().cycles < 0.8 * one.report().cycles


def test_other_launches_keep_to_one():
    assert uses_both(tilelang.compile(kernels.gemm(4096, 4096, 4096, (256, 256, 64)), target="wormhole")) == [False]
    assert uses_both(ops.add.compile(*bfloat16((256, 256), (256, 256)), target="wormhole").kernel) == [False]
    few_cores = {"kind": "wormhole", "grid": [2, 2]}
    assert uses_both(ops.add.compile(*bfloat16((2048, 2048), (2048, 2048)), target=few_cores).kernel) == [False]


def test_results_are_the_same_where_the_compiler_chooses_both():
    assert uses_both(check_running_sum((250, 1000), (64, 128), target={"kind": "wormhole", "grid": [8, 2]})) == [True]


@pytest.mark.parametrize("row", [dataflow.READ_BARRIER_ON, dataflow.WRITES_FLUSHED_ON, dataflow.WRITE_BARRIER_ON])
def test_a_barrier_on_one_noc_is_not_enough(monkeypatch, row):
    barriers = select_transfers._barriers
    monkeypatch.setattr(select_transfers, "_barriers", lambda each, span: barriers(each, span)[each is row :])
    target = {"kind": "wormhole", "grid": [1, 1]}
    with pytest.raises(tilelang.CompileError, match="is missing"):
        tilelang.compile(running_sum((64, 160), (64, 160)), [-1], target=target, options=BOTH)
