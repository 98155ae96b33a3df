"""How inexact each value of a kernel may be."""

import pytest

import tilelang.language as T
from tilelang.ir import tile
from tilelang_backends.tenstorrent.ir.types import LaunchType
from tilelang_backends.tenstorrent.ir.values import Tolerance, type_of

from .. import kernels
from ..compare import TF32, assert_agrees
from .stages import module_after

BF16, F16, F32 = "bfloat16", "float16", "float32"


def tolerances(func):
    (launch,) = filter(LaunchType.find, module_after("InferTolerance", func).functions.values())
    return {op.result.name: type_of(op.result).tolerance for op in tile.ops_in(launch.body) if op.result is not None}


@pytest.mark.parametrize("dtype", [BF16, F16, F32])
def test_a_running_sums_terms_are_as_inexact_as_it_and_its_factors_are_not(dtype):
    found = tolerances(kernels.flash_attention(1, 1, 4096, 32, dtype=dtype))
    assert found["partial"] == Tolerance.last_bit_of(dtype) and found["rescale"] == Tolerance.FLOAT32


def two_gemms():
    @T.prim_func
    def main(A: T.Tensor((32, 32), F16), Y: T.Tensor((32, 32), F32)):
        with T.Kernel(1):
            a = T.alloc_fragment((32, 32), F16)
            scaled = T.alloc_fragment((32, 32), F16)
            weights = T.alloc_fragment((32, 32), F16)
            scores, y = T.alloc_fragment((32, 32), F32), T.alloc_fragment((32, 32), F32)
            T.copy(A, a)
            T.gemm(a, a, scores, clear_accum=True)
            for i, j in T.Parallel(32, 32):
                weights[i, j] = T.tanh(scores[i, j])
            for i, j in T.Parallel(32, 32):
                scaled[i, j] = a[i, j] * 0.3
            T.gemm(weights, scaled, y, clear_accum=True)
            T.copy(y, Y)

    return main


def test_a_factor_with_a_gemms_error_needs_no_more_bits_than_the_fpu_takes():
    found = tolerances(two_gemms())
    assert found["weights"] == Tolerance.FLOAT16 and found["scaled"] == Tolerance.FLOAT32
    assert_agrees(two_gemms(), TF32)
