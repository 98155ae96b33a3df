"""Each optimisation changes the calls that are made, and not the answer."""

import functools

import ml_dtypes
import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang_backends.tenstorrent.ir.calls import sfpu
from tilelang_backends.tenstorrent.ir.values import Tolerance
from tilelang_backends.tenstorrent.passes.vectors.arithmetic import number
from tilelang_backends.tenstorrent.passes.vectors.graph import Node, graph

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, TF32, assert_agrees, random_inputs
from . import optimiser_kernels as specimens

BF16, F32 = "bfloat16", "float32"
ONE_CORE = {"kind": "tenstorrent", "grid": [1, 1]}
UNMERGED = {"merge_trips": False}


def run(func, tolerance=SIXTEEN_BIT, inputs=None, **options):
    return assert_agrees(func, tolerance, inputs, target=ONE_CORE, options=options)


def counts(func, tolerance=SIXTEEN_BIT, inputs=None, **options):
    return run(func, tolerance, inputs, **options).report().counts


def gemm():
    return kernels.gemm(64, 128, 128, (64, 128, 32))


def branching(a, b, _row, _column):
    return T.exp(a) * T.tanh(b) + T.sin(a) * T.cos(b)


def pointwise(element=branching, dtype=F32):
    return kernels.elementwise((64, 128), element, dtype, (64, 128))


def softmax():
    return kernels.softmax(64, 128, 64)


@pytest.mark.parametrize(
    ("build", "option", "value"),
    [
        (softmax, "maximize_dst", False),
        (gemm, "merge_trips", False),
        (gemm, "accumulation_strategy", "l1-pack"),
        (softmax, "fpu_binary_ops", False),
        (gemm, "block_matmul", False),
        (gemm, "subblock_sync", True),
        (gemm, "combine_pack_tiles", False),
        (softmax, "reduce_full_fp32", False),
        (gemm, "matmul_full_fp32", False),
        (lambda: kernels.gemm(64, 64, 64), "strict_f32_acc", True),
        (softmax, "compiler_dfbs", False),
        (gemm, "dst_capacity", 3),
        (lambda: pointwise(lambda a, b, *_: T.exp(a) / T.exp(b)), "separate_output_region", True),
        (gemm, "fp32_dest_acc_en", False),
        (gemm, "dst_full_sync_en", True),
        (softmax, "math_approx_mode", True),
    ],
)
def test_an_option_changes_the_code_and_not_the_answer(build, option, value):
    tolerance = 0.04 if option == "math_approx_mode" else SIXTEEN_BIT  # its exp is within 3.1%
    usual = tilelang.compile(build(), [-1], target=ONE_CORE)
    is_same = run(build(), tolerance, **{option: value}).get_kernel_source() == usual.get_kernel_source()
    assert not is_same


def test_a_sum_that_fits_dst_is_packed_once():
    made = counts(specimens.linear(64, 64, 128), **UNMERGED)
    assert made["tile_regs_acquire"] == made["pack_block"] == 1 and "copy_tile" not in made
    assert made["pack_relu_config"] == 2 and "relu_tile" not in made


@pytest.mark.parametrize(("strategy", "reloads"), [("auto", 8), ("l1-pack", 8), ("dst", 8 * 5)])
def test_a_larger_sum_is_added_to_by_the_packer_or_reloaded(strategy, reloads):
    assert counts(gemm(), accumulation_strategy=strategy, **UNMERGED)["copy_tile"] == reloads


@pytest.mark.parametrize("strategy", ["auto", "dst", "l1-pack"])
@pytest.mark.parametrize("trips", [0, 1, 3])
@pytest.mark.parametrize("start", [0.0, 1.5])
def test_sums_with_any_start_and_any_trips(strategy, trips, start):
    @T.prim_func
    def main(A: T.Tensor((32, 96), BF16), B: T.Tensor((96, 32), BF16), n: T.int32, Y: T.Tensor((32, 32), F32)):
        with T.Kernel(1):
            a, b, y = T.alloc_shared((32, 32), BF16), T.alloc_shared((32, 32), BF16), T.alloc_fragment((32, 32), F32)
            T.fill(y, start)
            for k in T.serial(n):
                if k != 1:
                    T.copy(A[0, k * 32], a)
                    T.copy(B[k * 32, 0], b)
                    T.gemm(a, b, y)
            T.copy(y, Y)

    factors = [np.random.default_rng(0).uniform(-1, 1, s).astype(ml_dtypes.bfloat16) for s in ((32, 96), (96, 32))]
    run(main, 0.002, [*factors, trips], accumulation_strategy=strategy)


@pytest.mark.parametrize("strategy", ["auto", "dst", "l1-pack"])
@pytest.mark.parametrize("part", [32, 256])
def test_a_carried_sum_keeps_float32(strategy, part):
    """After the first, each term is below tf32's last bit of the sum."""
    x = np.full((32, part * 64), 2**-6, ml_dtypes.bfloat16)
    x[:, :part] = 1
    kernel = run(specimens.sums_of_squares(32, part * 64, part), 0, [x], accumulation_strategy=strategy)
    assert float(kernel(x)[0, 0]) > part


@pytest.mark.parametrize(("dtype", "options"), [(F32, {}), (BF16, {"fp32_dest_acc_en": False})])
def test_the_packer_adds_straight_into_an_output_of_the_sums_format(dtype, options):
    made = counts(kernels.gemm(128, 256, 96, (64, 256, 32), dtype), **UNMERGED, **options)
    assert made["pack_reconfig_l1_acc"] > 0 and "copy_tile" not in made


def test_a_shared_value_is_computed_once_and_stays_in_dst():
    @T.prim_func
    def main(X: T.Tensor((32, 64), F32), Y: T.Tensor((32, 64), F32)):
        with T.Kernel(1):
            power = T.alloc_fragment((32, 64), F32)
            for i, j in T.Parallel(32, 64):
                power[i, j] = T.exp(X[i, j])
            for i, j in T.Parallel(32, 64):
                Y[i, j] = T.sin(power[i, j]) + T.log(power[i, j]) * power[i, j]

    made = counts(main, FLOAT32)
    assert made["sfpu_chain"] == 4 and made["circular_buffers"] == 2  # for each tile, the exponential and the sum


def test_a_statistic_is_computed_once_a_row():
    few, many = (counts(specimens.layer_norm(32, width)) for width in (64, 512))
    assert max(few["sfpu_chain"], many["sfpu_chain"]) <= 3 and not many.keys() & {
        "div_binary_tile",
        "sqrt_tile",
        "rsqrt_tile",
    }


def test_a_mean_far_from_zero_keeps_tf32s_bits():
    func = specimens.layer_norm(32, 128)
    x, w = random_inputs(run(func))
    run(func, 0.01, [(x.astype("f") + 10).astype(x.dtype), w])


def test_float32_work_stays_off_the_fpu():
    made = counts(pointwise(lambda a, b, *_: (a + b) * a), FLOAT32)
    assert made["sfpu_chain"] == 8 and not made.keys() & {"add_tiles", "mul_tiles"}


@pytest.mark.parametrize(
    "element",
    [
        lambda a, b, *_: T.floor(a.astype(F32) * 7.3 + b.astype(F32) * 100),
        lambda a, b, *_: T.if_then_else(a + b > 0.3, 1.0, -1.0),
        lambda a, b, *_: T.sin((a.astype(F32) * 999.7) * b.astype(F32)),
        lambda a, b, *_: (a.astype(F32) * 1.1 - (a.astype(F32) * 1.1).astype(BF16).astype(F32)) * 256,
    ],
)
def test_what_turns_on_the_last_bits_gets_them(element):
    run(pointwise(element, BF16), 0.005)


def test_dst_is_16_bit_only_where_that_loses_nothing():
    assert counts(pointwise(lambda a, b, *_: T.max(a + b, 0), BF16), 2**-7)["tile_regs_acquire"] == 1
    assert counts(pointwise(lambda a, b, *_: a * b, BF16), 2**-7)["tile_regs_acquire"] == 2


def test_inits_leave_the_loop_over_blocks():
    made = counts(kernels.elementwise((128, 128), lambda a, b, *_: T.tanh(a - b).astype(F32), BF16))
    assert made["tile_regs_acquire"] == 8 and made["sub_init"] == 1


def refusal(func, **options):
    with pytest.raises(tilelang.CompileError) as error:
        tilelang.compile(func, [-1], target=ONE_CORE, options=options)
    return str(error.value)


def test_refusals_name_the_line():
    message = refusal(gemm(), strict_f32_acc=True)
    assert "C_local has 8 tiles, and DST holds 4" in message and "T.Pipelined" in message
    message = refusal(pointwise(), dst_capacity=1)
    assert "needs 2 tiles of DST at once" in message and "Y[r, c] =" in message
    message = refusal(kernels.softmax(32, 44), compiler_dfbs=False)
    assert "needs an intermediate buffer" in message and "T.reduce_max" in message
    assert "a section of DST has 4 tiles" in refusal(gemm(), dst_capacity=5)


def test_an_optimisation_never_costs_a_kernel_its_fit():
    func = specimens.layer_norm(32, 256)
    plain = run(func, fpu_binary_ops=False).report().counts["l1_bytes"]
    assert_agrees(func, SIXTEEN_BIT, target=ONE_CORE | {"l1_bytes": plain})


@pytest.mark.parametrize(
    ("func", "budget"),
    [
        (lambda: kernels.gemm(256 * 64, 32, 768, (256, 32, 32), trans_a=True), 1_177_600),
        (lambda: specimens.integer_gemm(32 * 64, 384), 253_440),
    ],
)
def test_merged_trips_leave_room_for_transposes_and_digits(func, budget):
    assert tilelang.compile(func(), [-1], target=ONE_CORE, options={"l1_budget": budget}).get_kernel_source()


def test_statistics_never_cost_a_kernel_its_circular_buffers():
    @T.prim_func
    def main(X: T.Tensor((32, 32), F32), S: T.Tensor((16, 32, 1), F32), Y: T.Tensor((32, 32), F32)):
        with T.Kernel(1):
            scales = [T.alloc_fragment((32, 1), F32) for _ in list(range(16))]
            for n, scale in enumerate(scales):
                T.copy(S[n, :, :], scale)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = functools.reduce(lambda y, scale: y * T.exp(scale[i, 0]), scales, X[i, j])

    run(main, FLOAT32)


@pytest.mark.parametrize("place", ["start", "end"])
def test_a_sum_in_dst_shares_its_section_with_no_other_gemm(place):
    @T.prim_func
    def main(A: T.Tensor((32, 96), F32), B: T.Tensor((96, 32), F32), Y: T.Tensor((32, 32), F32)):
        with T.Kernel(1):
            a, b, other, total = (T.alloc_fragment((32, 32), F32) for _ in "abcd")
            T.copy(A[0, 0], a)
            T.copy(B[32, 0], b)
            T.gemm(a, b, other, clear_accum=True)
            for i, j in T.Parallel(32, 32):
                total[i, j] = other[i, j] * 3 if place == "start" else 0
            for k in T.serial(3):
                T.copy(A[0, k * 32], a)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, total)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = total[i, j] - other[i, j] if place == "end" else total[i, j]

    run(main, TF32, **UNMERGED)


@pytest.mark.parametrize(("dtype", "reduction"), [(BF16, T.reduce_sum), (F32, T.reduce_max)])
def test_a_sum_in_dst_may_start_from_a_reduction(dtype, reduction):
    @T.prim_func
    def main(X: T.Tensor((32, 32), dtype), V: T.Tensor((3, 32, 1), dtype), Y: T.Tensor((32, 1), dtype)):
        with T.Kernel(1):
            x, total = T.alloc_fragment((32, 32), dtype), T.alloc_fragment((32, 1), F32)
            T.copy(X, x)
            reduction(x, total, dim=1)
            for i in T.Parallel(32):
                total[i, 0] *= 3
            for k in T.serial(3):
                for i in T.Parallel(32):
                    total[i, 0] += V[k, i, 0]
            T.copy(total, Y)

    run(main)


def test_a_running_bfloat16_sum_does_not_drift():
    @T.prim_func
    def main(X: T.Tensor((32, 32), BF16), Y: T.Tensor((32, 32), BF16)):
        with T.Kernel(1):
            x, total = T.alloc_fragment((32, 32), BF16), T.alloc_fragment((32, 32), BF16)
            T.copy(X, x)
            T.clear(total)
            for _ in T.serial(100):
                for i, j in T.Parallel(32, 32):
                    total[i, j] += x[i, j]
            T.copy(total, Y)

    kernel, reference = (tilelang.compile(main, [-1], target=target) for target in (ONE_CORE, "reference"))
    (x,) = random_inputs(reference)
    ours, its = (np.abs(each(x).astype("f") - 100 * x.astype("f")).max() for each in (kernel, reference))
    assert ours <= its


def test_equal_calls_are_merged_with_the_least_tolerance():
    rough, exact = (
        Node(sfpu.FILL, (), (number(2),), F32, tolerance) for tolerance in (Tolerance.BFLOAT16, Tolerance.NONE)
    )
    a, b = graph(rough.call(sfpu.ON_TILES["add"], [rough, exact]).expr()).operands
    assert a is b and a.tolerance == Tolerance.NONE
