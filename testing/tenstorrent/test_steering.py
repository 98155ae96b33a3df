"""A report reads only the tensors that steer the kernel."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from ..test_production import kernels as production
from .cases import CASES
from .steering import assert_steered_alike

TARGET = {"kind": "wormhole", "grid": [2, 2]}
TABLES = [np.array(table, np.int32) for table in ([45, 25], [0, 45], [0, 2], [0, 0, 1, 1, 1])]


def experts():
    kernel = tilelang.compile(production.routed_experts(70, 2, 64, 32, block=32), [-2, -1], target=TARGET)
    return kernel, [np.ones(param.shape, np.float16) for param in kernel.params[:5]]


def halving(rows):
    """The first launch counts, and the second halves each block until it is small."""

    @T.prim_func
    def main(X: T.Tensor((rows, 32)), Z: T.Tensor((64, 64)), N: T.Tensor((2,), "int32"), Y: T.Tensor((64, 64))):
        with T.Kernel(2) as b:
            x, largest = T.alloc_fragment((1, 32), "float32"), T.alloc_fragment(1, "float32")
            T.copy(X[b, 0], x)
            T.reduce_max(x, largest)
            N[b] = T.cast(largest[0], "int32")
        with T.Kernel(2) as b:
            z = T.alloc_fragment((32, 64), "float32")
            T.copy(Z[b * 32, 0], z)
            for _ in T.serial(N[b]):
                for i, j in T.Parallel(32, 64):
                    z[i, j] *= 0.5
            T.copy(z, Y[b * 32, 0])

    return main


def test_only_the_tables_steer_routed_experts():
    kernel, data = experts()
    names = assert_steered_alike(kernel, [*data, *TABLES])
    assert names == {"sizes", "offsets", "first_blocks", "expert_of_block"}


def test_other_tensors_may_be_on_the_meta_device():
    torch = pytest.importorskip("torch")
    kernel, data = experts()
    blanks = [torch.empty(array.shape, dtype=torch.float16, device="meta") for array in data]
    tables = list(map(torch.from_numpy, TABLES))
    assert kernel.report(*blanks, *tables).cycles == kernel.report(*data, *TABLES).cycles
    with pytest.raises(ValueError, match="parameter sizes steers the kernel, so a report needs its contents"):
        kernel.report(*blanks, tables[0].to("meta"), *tables[1:])
    with pytest.raises(ValueError, match="parameter X must have shape"):
        kernel.report(blanks[0][1:], *blanks[1:], *tables)


def test_what_an_earlier_launch_computes_may_steer():
    kernel = tilelang.compile(halving(2), [-2, -1], target=TARGET)
    x, z = np.ones((2, 32), np.float32), np.ones((64, 64), np.float32)
    assert assert_steered_alike(kernel, [x * 3, z]) - {"N"} == {"X"}
    few, many = (kernel.report(x * n, z).counts["tile_regs_commit"] for n in (3, 5))
    assert few < many


def test_a_tensor_that_does_not_steer_is_neither_copied_nor_read():
    @T.prim_func
    def main(X: T.Tensor((2**19, 2**19)), N: T.Tensor((1,), "int32"), Y: T.Tensor((2**19, 2**19))):
        with T.Kernel(4) as b:
            for k in T.serial(N[0]):
                T.copy(X[b * 32 : b * 32 + 32, k * 32 : k * 32 + 32], Y[b * 32 : b * 32 + 32, k * 32 : k * 32 + 32])

    terabyte = np.lib.stride_tricks.as_strided(np.zeros(1, np.float32), (2**19, 2**19), (2**21, 4))
    report = tilelang.compile(main, [-1], target=TARGET).report(terabyte, np.array([5], np.int32))
    assert report.counts["noc_async_write_page"] == 20


def test_branches_and_open_ended_scalar_code():
    case = CASES["steered_by_data"]
    kernel = tilelang.compile(case.build(), list(case.out_idx), target=case.target("wormhole"), options=case.options)
    assert assert_steered_alike(kernel, case.arguments())
