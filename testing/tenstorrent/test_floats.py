"""NaN, infinity and precision on the built-in simulator, and what the guards for them cost."""

import json

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang import ops
from tilelang.codegen.cpp import float_literal

from .. import kernels
from ..compare import SIXTEEN_BIT, TF32, assert_agrees, assert_close
from .float_cases import (
    BF16,
    CHECKS,
    INF,
    NAN,
    SQUARE,
    adding_a_product,
    masked_attention,
    reference,
    subtraction,
    uniform,
)
from .resident import guard_every_tensor, has_run_exact_form

FINITE = {"assume_finite": True}


def compiled(func, is_guarded=False, **options):
    kernel = tilelang.compile(func, [-1], "sim", "wormhole", options=options)
    return guard_every_tensor(kernel) if is_guarded else kernel


@pytest.mark.parametrize("is_guarded", [False, True], ids=["scanned", "guarded"])
@pytest.mark.parametrize("name", CHECKS)
def test_the_right_value(name, is_guarded):
    CHECKS[name](lambda func: compiled(func, is_guarded))


def test_an_unused_parameter_costs_nothing():
    plain, other = (compiled(subtraction(each)).report() for each in (False, True))
    assert plain.cycles == other.cycles and plain.counts["sub_tiles"] == 1


def test_moderate_host_arrays_run_the_code_of_assume_finite():
    for func in (kernels.gemm(128, 128, 128), kernels.rms_norm(64, 128), subtraction(False)):
        assert compiled(func).get_kernel_source() == compiled(func, **FINITE).get_kernel_source()


def test_assume_finite_leaves_nan_to_the_fpu_as_the_chip_does():
    a, b = uniform(SQUARE), uniform(SQUARE, low=2**-8, high=2**-7)
    a[0, 0] = NAN
    kernel = compiled(kernels.gemm(32, 32, 32, (32, 32, 32)), **FINITE)
    assert np.isfinite(kernel(a, b).astype("f")).all()
    assert not any("scan" in step for step in kernel.report().host_work)


@pytest.mark.parametrize("is_guarded", [False, True], ids=["scanned", "guarded"])
@pytest.mark.parametrize("is_causal", [False, True])
def test_padding_junk_and_masks_sound_no_alarm(is_causal, is_guarded):
    q, k, v = (uniform((1, 1, 75, 40), seed=seed) for seed in range(3))
    mask = np.where(np.arange(75) % 3 == 1, -INF, 0).astype(BF16)
    for operation, tensors, keywords in (
        (ops.flash_attention, [q, k, v, mask], {"is_causal": is_causal}),
        (ops.softmax, [q[..., :32]], {}),
    ):
        ours, exact = (operation.compile(*tensors, **keywords, target=each) for each in ("wormhole", "reference"))
        kernel = guard_every_tensor(ours.kernel) if is_guarded else ours.kernel
        assert_close(ours(*tensors), exact(*tensors), SIXTEEN_BIT)
        assert kernel._executable._forms.fast.program.has_guards and not has_run_exact_form(kernel)


def test_a_row_that_sees_no_key_sounds_no_alarm_if_the_kernel_allows_for_it():
    func, q, kv = masked_attention(start=-1e30, least_total=1e-30), uniform(SQUARE), uniform((64, 32), seed=1)
    kernel = assert_agrees(func, SIXTEEN_BIT, [q, kv])
    assert not kernel(q, kv)[0].astype("f").any() and not has_run_exact_form(kernel)


def test_a_large_sum_of_squares_after_a_float16_gemm_sounds_no_alarm():
    @T.prim_func
    def normed(A: T.Tensor(SQUARE, "float16"), Y: T.Tensor(SQUARE, "bfloat16")):
        with T.Kernel(1):
            a, total = T.alloc_shared(SQUARE, "float16"), T.alloc_fragment(32, "float32")
            c, squares = T.alloc_fragment(SQUARE, "float32"), T.alloc_fragment(SQUARE, "float32")
            T.copy(A, a)
            T.gemm(a, a, c, clear_accum=True)
            for i, j in T.Parallel(32, 32):
                squares[i, j] = (c[i, j] * c[i, j]) ** 2
            T.reduce_sum(squares, total)
            for i, j in T.Parallel(32, 32):
                Y[i, j] = c[i, j] * T.rsqrt(total[i] + 1)

    assert not has_run_exact_form(assert_agrees(normed, SIXTEEN_BIT, [uniform(SQUARE, "float16", -50, 50)]))


def test_block_float_weights_with_nan_beside_them():
    a, b = uniform((64, 64)), uniform((64, 64), seed=1)
    a[1, 2] = NAN
    assert_agrees(kernels.gemm(64, 64, 64), SIXTEEN_BIT, [a, b], options={"bfloat8_weights": "B"})


def test_each_tile_of_a_gemm_is_tested_once_and_none_is_missed():
    func = kernels.gemm(96, 128, 192, (32, 32, 32))
    kernel = compiled(func, True, merge_trips=False)
    a, b = uniform((96, 192)), uniform((192, 128))
    assert kernel.report(a, b).counts["multiply_in_one_pass"] == (a.size + b.size) // 1024
    for tensor, corner in ((a, (64, 160)), (a, (0, 96)), (b, (191, 127)), (b, (32, 0))):
        kept, tensor[corner] = tensor[corner], NAN
        assert_close(kernel(a, b), reference(func)(a, b), SIXTEEN_BIT)
        tensor[corner] = kept


def test_a_tensor_that_is_updated_gets_its_product_once():
    a, b, c = uniform(SQUARE), uniform(SQUARE, seed=1), uniform(SQUARE, "f")
    c[2, 2], c[3, 3] = NAN, -INF
    assert_agrees(adding_a_product(), TF32, [a, b, c], out_idx=())


def test_finite_numbers_that_overflow():
    a = uniform((32, 64), low=1, high=2) * BF16(2**70)
    a[1, ::2] *= -1
    assert_agrees(kernels.elementwise(a.shape, lambda a, b, *_: a * b * b - b, "bfloat16"), 0, [a, a])
    b = np.abs(a.T.copy())
    b[:, 5] *= BF16(2**-40)
    expected = np.full(SQUARE, INF)
    expected[1], expected[:, 5] = NAN, a.astype("d") @ b[:, 5].astype("d")
    assert_close(compiled(kernels.gemm(32, 32, 64))(a, b).astype("d"), expected, SIXTEEN_BIT)


def test_float16_overflows_where_the_reference_does():
    a, b = uniform((32, 64), "float16", 200, 300), uniform((32, 64), "float16", 200, 300, seed=1)
    func = kernels.elementwise(a.shape, lambda a, b, *_: a * b / b, "float16")
    assert 0 < np.isinf(reference(func)(a, b)).sum() < a.size
    assert_agrees(func, SIXTEEN_BIT, [a, b])


def test_a_scalar_argument_is_scanned_too():
    @T.prim_func
    def scaled(X: T.Tensor(SQUARE, "bfloat16"), factor: T.float32, Y: T.Tensor(SQUARE, "bfloat16")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = X[i, j] * factor * X[i, j]

    x = uniform(SQUARE)
    x[0] = 0
    for factor in (0.5, INF, NAN):
        assert_agrees(scaled, SIXTEEN_BIT, [x, factor])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    "element",
    [
        lambda a, b: a * b - 10_000,
        lambda a, b: a * 1.001 - b,
        lambda a, b: a * a - b * b,
        lambda a, b: T.log(a * b / 10_000),
        lambda a, b: T.exp((a + b * 0.001) / 16),
    ],
)
def test_a_float32_temporary_keeps_its_bits_where_its_error_would_grow(element, dtype):
    a, b = (uniform((32, 128), dtype, 99, 101, seed) for seed in (0, 1))
    func = kernels.elementwise(
        a.shape, lambda a, b, *_: element(a.astype("float32"), b.astype("float32")), dtype, a.shape
    )
    assert_agrees(func, 2**-7, [a, b])


def test_each_result_gets_the_precision_of_its_own_dtype():
    @T.prim_func
    def two(X: T.Tensor(SQUARE, "bfloat16"), Wide: T.Tensor(SQUARE, "float32"), Narrow: T.Tensor(SQUARE, "bfloat16")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Wide[i, j] = T.exp(X[i, j].astype("float32"))
            for i, j in T.Parallel(32, 32):
                Narrow[i, j] = X[i, j] * X[i, j]

    kernel, x = tilelang.compile(two, [1, 2], target="wormhole"), uniform(SQUARE)
    np.testing.assert_allclose(kernel(x)[0], np.exp(x.astype("d")), 1e-6)
    assert kernel.report().counts["mul_tiles"] == 1


def test_wide_float16_sums_go_to_the_fpu_and_keep_the_last_bit():
    a, b = (uniform((32, 128), "float16", seed=seed) for seed in (0, 1))
    kernel = compiled(kernels.elementwise(a.shape, lambda a, b, *_: a - b, "float16", a.shape), resize_blocks=False)
    np.testing.assert_array_equal(kernel(a, b), a - b)
    forms = kernel._executable._forms
    forms.fast = forms.widest
    assert "sub_binary_tile" not in forms.fast.sources["wide/compute.cpp"]
    np.testing.assert_array_equal(kernel(a, b), a - b)
    assert "reduce_tile" in ops.sum.compile(a, -1, target={"kind": "wormhole", "grid": [1, 1]}).report().counts


def test_a_report_lists_the_scan_and_does_not_make_it():
    kernel, a = compiled(kernels.gemm(64, 64, 64)), uniform((64, 64))
    assert "scan A, B for NaN, infinities and huge numbers" in kernel.report(a, a).host_work
    assert kernel.report(a, a).cycles == kernel.report().cycles == kernel.report(a * BF16(NAN), a).cycles


def test_an_export_has_both_forms(tmp_path):
    a = uniform((64, 64))
    a[1, 1] = NAN
    compiled(kernels.gemm(64, 64, 64)).export(tmp_path, a, a)
    program = json.loads((tmp_path / "program.json").read_text())
    assert program["scanned"] == ["A", "B"]
    assert (tmp_path / program["exact"]["launches"][0]["kernels"]["compute"]["file"]).parent.name == "exact"
    assert np.isnan(np.load(tmp_path / "expected" / "C.npy")).sum() == 2 * 64 - 1


def test_an_exact_form_that_does_not_fit_is_an_error_only_for_the_numbers_that_need_it():
    func, a = kernels.gemm(128, 128, 128, (128, 128, 128)), uniform((128, 128))
    kernel = compiled(func, l1_budget=compiled(func).report().counts["l1_bytes"] // 2)
    assert_close(kernel(a, a), reference(func)(a, a), SIXTEEN_BIT)
    with pytest.raises(ValueError, match=r"(?s)has met NaN.*assume_finite does without it.*bytes of L1"):
        kernel(a * BF16(NAN), a)


def test_a_store_that_an_earlier_launch_steers_is_repeated_on_a_spare():
    @T.prim_func
    def route(X: T.Tensor(SQUARE, "bfloat16"), Place: T.Tensor(SQUARE, "int32"), Y: T.Tensor((64, 32), "bfloat16")):
        with T.Kernel(1):
            x, scores = T.alloc_shared(SQUARE, "bfloat16"), T.alloc_fragment(SQUARE, "float32")
            T.copy(X, x)
            T.gemm(x, x, scores, clear_accum=True)
            for i, j in T.Parallel(*SQUARE):
                Place[i, j] = T.if_then_else(scores[i, j] > 0, 1, 0)
        with T.Kernel(1):
            x = T.alloc_shared(SQUARE, "bfloat16")
            T.copy(X, x)
            T.copy(x, Y[Place[0, 0] * 32, 0])

    _, call = compiled(route)._executable._forms.call_on_device({}, {"X", "Place"})
    assert set(call["spares"].values()) == {"Place", "Y"}


@pytest.mark.parametrize("is_steered_by_floats", [False, True])
def test_only_a_loop_that_floats_keep_going_calls_for_the_exact_form(is_steered_by_floats):
    @T.prim_func
    def squares(A: T.Tensor(SQUARE, "bfloat16"), Trips: T.Tensor((2,), "int32"), C: T.Tensor(SQUARE, "bfloat16")):
        with T.Kernel(1):
            a, c = T.alloc_shared(SQUARE, "bfloat16"), T.alloc_fragment(SQUARE, "float32")
            trips, top = T.alloc_shared((2,), "int32"), T.alloc_fragment((32,), "float32")
            done = T.alloc_var("int32", 0)
            T.copy(A, a)
            for i in T.Parallel(2):
                trips[i] = Trips[i] + 1
            while done < trips[0]:
                T.gemm(a, a, c, clear_accum=True)
                T.copy(c, a)
                T.reduce_max(c, top, dim=1)
                done += T.if_then_else(top[0] > 100, 2, 1) if is_steered_by_floats else 1
            T.copy(a, C)

    kernel, given = compiled(squares), (uniform(SQUARE), np.ones(2, "int32"))
    assert_close(kernel(*given), reference(squares)(*given), SIXTEEN_BIT)
    assert has_run_exact_form(kernel) == is_steered_by_floats


def test_a_mask_that_is_a_scalar_argument_does_not_call_for_the_exact_form():
    @T.prim_func
    def weights(Q: T.Tensor(SQUARE, "bfloat16"), masked: T.float32, P: T.Tensor(SQUARE, "bfloat16")):
        with T.Kernel(1):
            q, scores = T.alloc_shared(SQUARE, "bfloat16"), T.alloc_fragment(SQUARE, "float32")
            top = T.alloc_fragment((32,), "float32")
            T.copy(Q, q)
            for i, j in T.Parallel(*SQUARE):
                scores[i, j] = T.if_then_else(i >= j, 0.0, masked)
            T.gemm(q, q, scores)
            T.reduce_max(scores, top, dim=1)
            for i, j in T.Parallel(*SQUARE):
                P[i, j] = T.exp(scores[i, j] - top[i])

    kernel, q = compiled(weights), uniform(SQUARE)
    assert_close(kernel(q, -1e9), reference(weights)(q, -1e9), SIXTEEN_BIT)
    assert not has_run_exact_form(kernel)


def test_an_angle_from_a_gemm_whose_factors_have_a_leading_axis():
    @T.prim_func
    def features(A: T.Tensor((1, 32, 32), "bfloat16"), C: T.Tensor(SQUARE, "float32")):
        with T.Kernel(1):
            a, angle = T.alloc_shared((1, 32, 32), "bfloat16"), T.alloc_fragment(SQUARE, "float32")
            T.copy(A, a)
            T.gemm(a, a, angle, clear_accum=True)
            for i, j in T.Parallel(*SQUARE):
                C[i, j] = T.cos(angle[i, j])

    a = uniform((1, 32, 32), low=-8, high=8)
    np.testing.assert_allclose(compiled(features)(a), np.cos(a[0].astype("d") @ a[0].astype("d")), atol=1e-4)


def test_the_exact_form_of_attention_backward_has_room_for_its_code():
    length, side, half = 1024, 64, "float16"
    rows, statistic = T.Tensor((length, side), half), T.Tensor((length,), "float32")
    block, summed = (side, side), T.Tensor((length, side), "float32")

    @T.prim_func
    def backward(Q: rows, K: rows, V: rows, dO: rows, L: statistic, D: statistic, dQ: summed, dK: rows, dV: rows):
        with T.Kernel(length // side) as own:
            k, v, q, do, short_p, short_ds = (T.alloc_shared(block, half) for _ in range(6))
            p, ds, dv, dk, dq = (T.alloc_fragment(block, "float32") for _ in range(5))
            T.copy(K[own * side, 0], k)
            T.copy(V[own * side, 0], v)
            T.clear(dv)
            T.clear(dk)
            for n in T.Pipelined(own, length // side, num_stages=2):
                T.copy(Q[n * side, 0], q)
                T.gemm(k, q, p, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(*block):
                    is_seen = own * side + i <= n * side + j
                    p[i, j] = T.if_then_else(is_seen, T.exp2(p[i, j] * 0.18 - L[n * side + j]), 0)
                T.copy(dO[n * side, 0], do)
                T.gemm(v, do, ds, transpose_B=True, clear_accum=True)
                T.copy(p, short_p)
                T.gemm(short_p, do, dv)
                for i, j in T.Parallel(*block):
                    short_ds[i, j] = p[i, j] * (ds[i, j] - D[n * side + j]) * 0.125
                T.gemm(short_ds, q, dk)
                T.gemm(short_ds, k, dq, transpose_A=True, clear_accum=True)
                T.atomic_add(dQ[n * side : (n + 1) * side, :], dq)
            T.copy(dv, dV[own * side, 0])
            T.copy(dk, dK[own * side, 0])

    assert tilelang.compile(backward, target="wormhole")._executable._forms.has_exact


def test_a_float_is_printed_alike_under_any_numpy():
    assert [float_literal(x) for x in (2.0**47, 0.1, 1e30)] == ["140737490000000.0f", "0.1f", "1e+30f"]
