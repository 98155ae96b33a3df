"""The floor of a report: what the kernel's mathematics and parameters would take at the chip's peak."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.report.multiply_adds import count_multiply_adds

from .. import kernels


def report(func, target="wormhole", **options):
    return tilelang.compile(func, [-1], target=target, options=options).report()


@pytest.mark.parametrize(
    ("options", "product_cycles"), [({}, 48), ({"fp32_dest_acc_en": False}, 48), ({"math_fidelity": "HiFi2"}, 32)]
)
def test_a_gemm_has_the_floor_of_its_products(options, product_cycles):
    found = report(kernels.gemm(2048, 2048, 2048, (256, 256, 64)), **options)
    assert found.counts["floor_cycles"] == 2000 + 64**3 * product_cycles // 64
    assert f"{found.cycles / found.counts['floor_cycles']:.2f} times the floor" in str(found)
    roofline = found.profile.roofline
    assert (roofline.peak_operations, roofline.peak_bytes) == pytest.approx((64 * 2 * 32**3 / product_cycles, 288))


def test_parameters_count_once_and_in_their_declared_dtype():
    found = report(kernels.softmax(288, 64, dtype="float16"))  # which travels as float32
    assert found.counts["floor_cycles"] == 2000 + 2 * 64 * 2


def test_fewer_cores_raise_the_floor():
    found = report(kernels.gemm(256, 256, 256), {"kind": "wormhole", "grid": [2, 1]})
    assert found.counts["floor_cycles"] == 2000 + 8**3 * 48 // 2


@pytest.mark.parametrize("block", [(64, 64, 32), (16, 128, 48), (256, 32, 256)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_blocks_of_a_gemm_make_no_difference(block, is_transposed):
    func = kernels.gemm(100, 70, 130, block, trans_a=is_transposed, trans_b=is_transposed)
    assert count_multiply_adds(func, {}, {}) == 100 * 70 * 130


def test_causal_attention_needs_the_blocks_up_to_the_diagonal():
    func = kernels.flash_attention(2, 3, 128, 64, (32, 32), causal=True)
    assert count_multiply_adds(func, {}, {}) == 2 * 3 * (1 + 2 + 3 + 4) * 2 * 32 * 32 * 64


def steered():
    """Block b multiplies `Counts[b]` times, and then until `b * 2 + 1` reaches `limit`, but for a break at 7."""

    @T.prim_func
    def main(X: T.Tensor((20, 32), "bfloat16"), Counts: T.Tensor((3,), "int32"), limit: T.int32):
        with T.Kernel(3) as b:
            x, y = T.alloc_shared((32, 32), "bfloat16"), T.alloc_shared((32, 32), "bfloat16")
            total, position = T.alloc_fragment((32, 32), "float32"), T.alloc_var("int32")
            T.fill(y, 1)
            for i, j in T.Parallel(32, 32):
                x[i, j] = X[i, j]
            for _ in T.serial(Counts[b]):
                T.gemm(x, y, total)
            position = b * 2 + 1
            while position < limit:
                if position == 7:
                    break
                T.gemm(x, y, total)
                position += 1

    return main


@pytest.mark.parametrize(
    ("limit", "counts", "gemms"),
    [(4, [5, 0, 2], 7 + 3 + 1), (100, [0, 0, 0], 6 + 4 + 2), (4, None, 3 + 1), (None, [1, 1, 1], 3)],
)
def test_scalars_and_tensors_steer_the_count_as_far_as_they_are_known(limit, counts, gemms):
    arrays = {} if counts is None else {"Counts": np.array(counts, "int32")}
    assert count_multiply_adds(steered(), {"limit": limit}, arrays) == gemms * 20 * 32 * 32
