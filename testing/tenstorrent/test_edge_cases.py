"""Inputs on which a shortcut in the compiler would give a wrong number, or a needless refusal."""

import ml_dtypes
import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .. import kernels
from ..compare import assert_agrees

F32, BF16, F16, I32 = "float32", "bfloat16", "float16", "int32"
TILE = (32, 32)


def agrees(func, tolerance, *inputs, **keywords):
    return assert_agrees(func, tolerance, list(inputs), **keywords)


def uniform(shape, dtype="f"):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(dtype)


def elementwise(element, dtype=F32, out=None, shape=TILE, block=TILE):
    out = out or dtype

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, out)):
        with T.Kernel(T.ceildiv(shape[0], block[0]), T.ceildiv(shape[1], block[1])) as (p, q):
            for i, j in T.Parallel(*block):
                r, c = p * block[0] + i, q * block[1] + j
                Y[r, c] = element(X[r, c], r, c)

    return main


def with_scalar(element, dtype=I32, out=I32):
    @T.prim_func
    def main(s: T.dtype(dtype), Y: T.Tensor(TILE, out)):
        with T.Kernel(1):
            for i, j in T.Parallel(*TILE):
                Y[i, j] = element(s)

    return main


def test_softmax_row_masked_with_a_finite_sentinel():
    @T.prim_func
    def main(X: T.Tensor(TILE, BF16), Y: T.Tensor(TILE, BF16)):
        with T.Kernel(1):
            x, m, s = T.alloc_fragment(TILE, F32), T.alloc_fragment(32, F32), T.alloc_fragment(32, F32)
            for i, j in T.Parallel(*TILE):
                x[i, j] = T.if_then_else(j < i, X[i, j], -1e9)
            T.reduce_max(x, m)
            for i, j in T.Parallel(*TILE):
                x[i, j] = T.exp(x[i, j] - m[i])
            T.reduce_sum(x, s)
            for i, j in T.Parallel(*TILE):
                Y[i, j] = x[i, j] / s[i]

    agrees(main, 2e-2, uniform(TILE, ml_dtypes.bfloat16))


def test_a_maximum_equals_one_of_its_terms():
    @T.prim_func
    def main(X: T.Tensor(TILE, BF16), Y: T.Tensor(TILE, BF16)):
        with T.Kernel(1):
            x, m = T.alloc_fragment(TILE, F32), T.alloc_fragment(32, F32)
            for i, j in T.Parallel(*TILE):
                x[i, j] = X[i, j] * 0.3
            T.reduce_max(x, m)
            for i, j in T.Parallel(*TILE):
                Y[i, j] = T.if_then_else(x[i, j] - m[i] == 0, 1, 0)

    agrees(main, 0, uniform(TILE, ml_dtypes.bfloat16))


def test_a_kernel_of_integer_tensors_reduces_in_float32():
    @T.prim_func
    def main(X: T.Tensor(TILE, I32), Y: T.Tensor((32,), I32)):
        with T.Kernel(1):
            x, m = T.alloc_fragment(TILE, F32), T.alloc_fragment(32, F32)
            T.copy(X, x)
            T.reduce_max(x, m)
            T.copy(m, Y)

    agrees(main, 0, np.random.default_rng(0).integers(0, 100000, TILE).astype(I32))


def test_floor_of_an_exact_quotient():
    x = (np.arange(1024) % 5 * 41).reshape(TILE).astype(I32)
    agrees(elementwise(lambda x, i, j: T.floor(T.cast(x, F32) / 41), I32), 0, x)


def test_integer_from_a_bfloat16_product():
    agrees(
        elementwise(lambda x, i, j: T.cast(x * T.bfloat16(127), I32), BF16, I32), 0, uniform(TILE, ml_dtypes.bfloat16)
    )


def test_scalar_int32_arithmetic_wraps():
    agrees(with_scalar(lambda s: (s * 1103515245 + 12345) >> 16), 0, 50000)


def test_float16_tensor_overflows_between_launches():
    @T.prim_func
    def main(W: T.Tensor(TILE, F16), Y: T.Tensor(TILE, F16)):
        with T.Kernel(1):
            for i, j in T.Parallel(*TILE):
                W[i, j] = W[i, j] * 1e6
        with T.Kernel(1):
            for i, j in T.Parallel(*TILE):
                Y[i, j] = T.if_then_else(T.isinf(W[i, j]), 1, 0)

    w = np.ones(TILE, F16)
    y = tilelang.compile(main, out_idx=[1], target="tenstorrent")(w)
    assert np.isinf(w).all() and (y == 1).all()


def test_hypot_of_large_numbers():
    agrees(elementwise(lambda x, i, j: T.hypot(x, x)), 1e-5, np.full(TILE, 1e20, "f"))


def test_copysign_of_negative_zero():
    agrees(elementwise(lambda x, i, j: T.copysign(1.0, x)), 0, np.full(TILE, -0.0, "f"))


def test_guarded_division_by_zero():
    @T.prim_func
    def main(X: T.Tensor(TILE, F32), s: T.int32, Y: T.Tensor(TILE, F32)):
        with T.Kernel(1):
            for i, j in T.Parallel(*TILE):
                Y[i, j] = T.if_then_else(s != 0, X[i, j] + 64 // s, X[i, j])

    agrees(main, 1e-5, uniform(TILE), 0)


def test_int64_sizes():
    n = T.dynamic("n", "int64")
    agrees(elementwise(lambda x, i, j: x + 1, shape=(n, 32)), 1e-5, uniform((40, 32)))


@pytest.mark.parametrize("name", ["block_causal", "alibi"])
def test_index_masks_with_dynamic_shapes(name):
    element = {
        "block_causal": lambda x, i, j: T.if_then_else(j // 16 <= i // 16, x, 0),
        "alibi": lambda x, i, j: x - T.abs(i - j),
    }[name]
    agrees(elementwise(element, shape=T.dynamic("n m")), 1e-5, uniform((40, 70)))


def test_parity_mask_in_a_16_bit_dst():
    main = elementwise(lambda x, i, j: T.if_then_else(j % 2 == 0, x, 0), BF16, shape=(32, 64), block=(32, 64))
    agrees(main, 2e-2, uniform((32, 64), ml_dtypes.bfloat16), options={"fp32_dest_acc_en": False})


def test_block_padded_to_a_power_of_two():
    @T.prim_func
    def main(X: T.Tensor((100,), F32), Y: T.Tensor((100,), F32)):
        with T.Kernel(5) as p:
            for i in T.Parallel(32):
                if i < 20:
                    Y[p * 20 + i] = X[p * 20 + i]

    agrees(main, 0, uniform(100))


def test_one_lane_stores():
    @T.prim_func
    def main(X: T.Tensor(TILE, F32), Y: T.Tensor((32,), F32)):
        with T.Kernel(1):
            for i, j in T.Parallel(*TILE):
                if j == 0:
                    Y[i] = X[i, j]

    agrees(main, 0, uniform(TILE))


def test_named_index_from_a_counter():
    @T.prim_func
    def main(X: T.Tensor((64, 32), F32), Y: T.Tensor((64, 32), F32)):
        with T.Kernel(1):
            count = T.alloc_var(I32, init=0)
            for _ in T.serial(2):
                for i, j in T.Parallel(*TILE):
                    row = count * 32 + i
                    Y[row, j] = X[row, j]
                count += 1

    agrees(main, 0, uniform((64, 32)))


@pytest.mark.parametrize("dtype", ["uint32", "int8"])
def test_scalar_parameter_of_another_integer_type(dtype):
    agrees(with_scalar(lambda s: T.cast(s, F32), dtype, F32), 0, 5)


def test_a_sum_carried_in_one_row_stays_float32():
    @T.prim_func
    def main(X: T.Tensor((200, 32), BF16), Y: T.Tensor((32,), BF16)):
        with T.Kernel(1):
            total = T.alloc_fragment((2, 32), F32)
            T.fill(total, 64)
            for t in T.serial(200):
                for j in T.Parallel(32):
                    total[1, j] = total[1, j] + X[t, j]
            for j in T.Parallel(32):
                Y[j] = total[1, j]

    agrees(main, 2e-2, np.full((200, 32), 0.05, ml_dtypes.bfloat16))


def test_a_tensor_of_no_axes():
    @T.prim_func
    def main(X: T.Tensor(TILE, F32), scale: T.Tensor((), F32), Y: T.Tensor(TILE, F32)):
        with T.Kernel(1):
            for i, j in T.Parallel(*TILE):
                Y[i, j] = X[i, j] * scale[()]

    agrees(main, 0, uniform(TILE), np.array(2, "f"))


def test_named_integer_steps_do_not_double_the_code():
    def hashed(rounds):
        @T.prim_func
        def main(Y: T.Tensor(TILE, I32)):
            with T.Kernel(1):
                for i, j in T.Parallel(*TILE):
                    h = i * 32 + j
                    for _ in list(range(rounds)):
                        h = (h ^ (h >> 3)) * 5
                    Y[i, j] = h

        return len(agrees(main, 0).get_kernel_source())

    assert hashed(16) < 3 * hashed(8)


def test_a_written_tensor_may_not_overlap_another():
    kernel = tilelang.compile(elementwise(lambda x, i, j: x + 1), target="tenstorrent")
    both = np.zeros(TILE, "f")
    with pytest.raises(ValueError, match="parameter Y is written, and shares memory with X"):
        kernel(both.T, both)
    assert not both.any()


def test_a_very_deep_expression():
    def deep(x, i, j):
        for _ in range(150):
            x = x * 0.99 + 0.01
        return x

    assert_agrees(elementwise(deep), 1e-5)


def test_maximize_dst_changes_the_sections_and_not_the_answer():
    func, target = kernels.gemm(64, 64, 32), {"kind": "wormhole", "grid": [1, 1]}
    runs = (assert_agrees(func, 2e-2, target=target, options=flag) for flag in ("", "--no-ttl-maximize-dst"))
    packed, single = (kernel.report().counts["tile_regs_acquire"] for kernel in runs)
    assert single == 4 * packed
