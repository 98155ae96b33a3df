"""The FPU takes a maximum that is only a shift, and no result shows it."""

import functools

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.ir import tile
from tilelang_backends.tenstorrent.ir.types import LaunchType
from tilelang_backends.tenstorrent.ir.values import fits, type_of

from ..compare import TF32, assert_agrees, assert_close
from .resident import has_run_exact_form
from .softmax_kernels import F32, SCALE, attended, attention, sink_inputs, whole_inputs
from .stages import module_after

ONE_CORE = {"kind": "tenstorrent", "grid": [1, 1]}
UNMERGED = {"merge_trips": False}


def hiding(number):
    return lambda score, query, key: T.if_then_else((key <= query + 40) & (query != 3), score, number)


def ops_of(func, **options):
    mod = module_after("RelaxMaxima", func, target=ONE_CORE, options=options)
    (launch,) = filter(LaunchType.find, mod.functions.values())
    return list(tile.ops_in(launch.body))


def is_relaxed(func, **options):
    maxima = [op for op in ops_of(func, **UNMERGED, **options) if isinstance(op, tile.Reduce) and op.kind == "max"]
    (found,) = {fits(op.result, "float16") for op in maxima}
    return found


@pytest.mark.parametrize(
    ("expected", "parts"),
    [
        (True, {"result": lambda out, total, peak: out / total + T.log(total) + peak * SCALE}),
        (True, {"result": lambda out, total, _: out / T.max(total, 0.5), "mask": hiding(-T.infinity(F32))}),
        (False, {"result": lambda out, total, peak: out / total + T.log(total) + peak}),
        (False, {"result": lambda out, total, _: out / (total + 1)}),
        (False, {"result": lambda out, *_: out}),
        (False, {"rescales_total": False}),
        (False, {"mask": hiding(-1e9)}),
    ],
)
def test_only_a_maximum_that_cancels_is_cut(expected, parts):
    assert is_relaxed(attention(**parts)) is expected


def test_a_maximum_with_no_guard_is_not_cut():
    assert not is_relaxed(attention(), assume_finite=True)


@functools.cache
def plain():
    return tilelang.compile(attention(), [-1], target=ONE_CORE, options=UNMERGED)


@pytest.mark.parametrize("offset", [0, 256, -256])
def test_an_offset_that_tf32_would_lose_the_scores_in_changes_nothing(offset):
    inputs = whole_inputs("float16", offset)
    assert_close(plain()(*inputs), attended(*inputs), TF32)
    assert not has_run_exact_form(plain())
    assert not plain().report().counts.keys() & {"combine_tiles", "fold_rows_tile"}


def test_weights_that_are_packed_as_float16_keep_what_would_be_subnormal():
    assert "own_pack_dst_format" in plain().get_kernel_source()
    assert_close(plain()(*sink_inputs()), attended(*sink_inputs()), TF32)


def test_weights_are_not_packed_as_float16_if_the_maximum_starts_among_the_scores():
    ops = ops_of(attention(start=0))
    assert not any(type_of(op.result).suits_float16 for op in ops if op.result is not None)


def test_a_row_that_sees_no_key_sounds_no_alarm_if_the_maximum_starts_finite():
    parts = {"result": lambda out, total, _: out / T.max(total, 0.5), "mask": hiding(-T.infinity(F32))}
    kernel = assert_agrees(attention(start=-3e38, **parts), TF32, whole_inputs("float16", 0), target=ONE_CORE)
    assert "own_pack_dst_format" in kernel.get_kernel_source() and not has_run_exact_form(kernel)


@pytest.mark.parametrize("offset", [2**15, -(2**15)])
def test_huge_scores_neither_overflow_nor_vanish(offset):
    inputs = q, k, _ = whole_inputs("float16", offset)
    q[:, 8] = k[:, 8] = 20  # so that the maximum is far from any tf32
    kernel = tilelang.compile(attention(), [-1], target=ONE_CORE, options=UNMERGED)
    assert_close(kernel(*inputs), attended(*inputs), TF32)
    assert has_run_exact_form(kernel)


def test_a_finite_mask_of_the_last_keys_is_cut_and_a_row_that_it_fills_is_still_right():
    causal = attention(mask=lambda score, query, key: T.if_then_else(key < query, score, -1e9))
    assert is_relaxed(causal)
    assert has_run_exact_form(assert_agrees(causal, TF32, whole_inputs("float16", 0), target=ONE_CORE))


def test_a_row_that_is_wholly_masked_is_nan_as_in_the_reference():
    inputs = whole_inputs("float16", 0)
    kernel = assert_agrees(attention(mask=hiding(-T.infinity(F32))), TF32, inputs, target=ONE_CORE)
    assert np.isnan(kernel(*inputs)).any(axis=1).nonzero()[0].tolist() == [3]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_go_to_their_gemm_with_no_copy(dtype):
    ops = ops_of(attention(dtype))
    summed = next(op.source for op in ops if isinstance(op, tile.Reduce) and op.kind == "sum")
    assert [op for op in ops if isinstance(op, tile.Gemm)][-1].a.same_as(summed)
