"""test_bits.py on the real stack, and the built-in simulator's FPU beside that stack's."""

import itertools
import operator

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from . import test_bits
from .move_kernels import upper_triangle_cleared

pytestmark = pytest.mark.real_stack


@pytest.fixture
def where(arch):
    return {"target": {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}, "execution_backend": "ttnn"}


test_bfloat16_moves = test_bits.test_bfloat16_moves
test_other_moves = test_bits.test_other_moves
test_an_element_that_is_not_stored_keeps_its_bits = test_bits.test_an_element_that_is_not_stored_keeps_its_bits
test_what_is_computed_beside_a_move_is_rounded = test_bits.test_what_is_computed_beside_a_move_is_rounded
test_a_wider_state_carries_bits_round_a_loop = test_bits.test_a_wider_state_carries_bits_round_a_loop
test_selects_that_do_not_fit_dst = test_bits.test_selects_that_do_not_fit_dst
test_a_store_within_a_tile_leaves_the_rest = test_bits.test_a_store_within_a_tile_leaves_the_rest
test_scalar_code_gathers_bits = test_bits.test_scalar_code_gathers_bits


def test_a_ttnn_tensor_keeps_the_bits_that_are_not_stored(ttnn, device, where):
    x = test_bits.any_bits((40, 40), "bfloat16")
    host = ttnn.Tensor(x.astype("float32"), ttnn.bfloat16).to(ttnn.TILE_LAYOUT)
    tensor = ttnn.to_device(host, device)
    tilelang.compile(upper_triangle_cleared("bfloat16", 40), **where)(tensor)
    found = ttnn.to_dtype(tensor.cpu().to(ttnn.ROW_MAJOR_LAYOUT), ttnn.float32).to_numpy()
    test_bits.assert_same_bits(found, np.where(np.tri(40, dtype=bool), x.astype("float32"), np.float32(0)))


@T.prim_func
def fpu_work(
    A: T.Tensor((32, 32), "bfloat16"),
    B: T.Tensor((32, 32), "bfloat16"),
    Y: T.Tensor((6, 32, 32), "bfloat16"),
    Z: T.Tensor((4, 32), "bfloat16"),
):
    with T.Kernel(1):
        a, b = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 32), "bfloat16")
        column, c = T.alloc_fragment((32,), "bfloat16"), T.alloc_fragment((32, 32), "float32")
        T.copy(A, a)
        T.copy(B, b)
        T.copy(B[:, 0], column)
        for n, function in enumerate([operator.add, operator.sub, operator.mul]):
            for i, j in T.Parallel(32, 32):
                Y[n, i, j] = function(a[i, j], b[i, j])
        for i, j in T.Parallel(32, 32):
            Y[3, i, j] = a[i, j] * column[i]
        for i, j in T.Parallel(32, 32):
            Y[4, i, j] = T.max(a[i, j], 0)
        T.gemm(a, b, c, clear_accum=True)
        T.copy(c, Y[5, :, :])
        for n, (reduce, dim) in enumerate(itertools.product([T.reduce_sum, T.reduce_max], [0, 1])):
            lanes = T.alloc_fragment((32,), "bfloat16")
            reduce(a, lanes, dim=dim)
            T.copy(lanes, Z[n, :])


@pytest.mark.parametrize("options", test_bits.WIDTHS)
def test_both_simulators_have_one_fpu(where, options):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 32, 32)) * 2.0 ** rng.integers(-8, 2, (2, 1, 32))
    special = [np.nan, 2.0**30, np.inf, -np.inf, 0, 1e-39, 3e38]
    a[range(21), range(21)], b[range(7, 21), range(7, 21)] = special * 3, [*special, *special[::-1]]
    inputs = [x.astype("bfloat16") for x in (a, b)]
    kernels = [
        tilelang.compile(fpu_work, [2, 3], backend, where["target"], options=options) for backend in ("sim", "ttnn")
    ]
    counts = kernels[0].report().counts
    assert all(counts[name] for name in ("add_tiles", "mul_tiles", "matmul_block", "reduce_tile", "pack_relu_config"))
    for ours, theirs in zip(*(kernel(*inputs) for kernel in kernels), strict=True):
        # wolfpine's packer lets NaN out of a 16-bit DST, where the documents say that a chip's does not.
        theirs = theirs.astype("float32")
        theirs = np.where(np.isnan(theirs), np.inf, theirs)
        # A column's sum goes face by face there, which a 16-bit DST rounds differently.
        slack = 0 if options["fp32_dest_acc_en"] else 0.02
        np.testing.assert_allclose(ours.astype("float32"), theirs, rtol=slack, atol=slack)
