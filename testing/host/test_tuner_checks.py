"""No wrong configuration wins a sweep, and no share of mismatches excuses a NaN or an element that was not written."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T
import tilelang.testing
from tilelang.autotuner import AutoTuner, set_autotune_inputs

from .kernels import matmul

QUICK = {"warmup": 0, "rep": 0}
ROWS = [{"rows": 32}, {"rows": 43}]  # only 43 divides 129
TARGETS = ["reference", "cpu", "wormhole"]
HEIGHT = 128


def doubling(rows, height=129, dtype="float32", last=None, adds=False):
    """`last` takes the place of the last element. With `adds`, the result is read as well as written."""

    @T.prim_func
    def main(x: T.Tensor((height, 32), dtype), y: T.Tensor((height, 32), dtype)):
        with T.Kernel(height // rows) as block:
            for i, j in T.Parallel(rows, 32):
                row = block * rows + i
                y[row, j] = x[row, j] if adds else x[row, j] + x[row, j]
                if adds:
                    y[row, j] += x[row, j]
                if last is not None and row == height - 1 and j == 31:
                    y[row, j] = last

    return main


def twice(x, y=None):
    return x + x


def sweep(configs, target="cpu", out_idx=-1, function=doubling, **settings):
    return AutoTuner(function, configs).set_compile_args(out_idx, target).run(**QUICK, **settings)


def errors(result):
    return [trial.error for trial in result.trials]


def ones(last_row, dtype="float32"):
    x = np.ones((129, 32), dtype)
    x[-1] = last_row
    return x


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("last_row", [1, 0])
@pytest.mark.parametrize("ref_prog", [twice, None])
def test_an_unwritten_row_fails(target, last_row, ref_prog):
    with set_autotune_inputs(x := ones(last_row)):
        result = sweep(ROWS, target, ref_prog=ref_prog, max_mismatched_ratio=1)
    assert result.config == {"rows": 43}
    assert "never wr" in errors(result)[0] and "[128, 0]" in errors(result)[0]
    np.testing.assert_array_equal(result.kernel(x + 1), 2 * x + 2)


@pytest.mark.parametrize("settings", [{"dtype": "int8"}, {"dtype": "int64"}, {"adds": True}])
def test_an_unwritten_zero_fails_whatever_the_kernel(settings):
    with set_autotune_inputs(ones(0, settings.get("dtype", "float32"))):
        result = sweep([config | settings for config in ROWS], ref_prog=twice)
    assert errors(result) == ["AssertionError: y[128, 0] is never written", None]


def test_an_unwritten_zero_fails_on_tinytpu():
    def product(rows):
        @T.prim_func
        def main(a: T.Tensor((12, 8), "int8"), b: T.Tensor((8, 8), "int8"), c: T.Tensor((12, 8), "int8")):
            with T.Kernel(12 // rows) as block:
                left, right = T.alloc_shared((rows, 8), "int8"), T.alloc_shared((8, 8), "int8")
                total = T.alloc_fragment((rows, 8), "int32")
                T.copy(a[block * rows, 0], left)
                T.copy(b, right)
                T.gemm(left, right, total, clear_accum=True)
                for i, j in T.Parallel(rows, 8):
                    c[block * rows + i, j] = T.clamp(total[i, j], -128, 127)

        return main

    with set_autotune_inputs(np.eye(12, 8, dtype="int8"), np.eye(8, dtype="int8")):
        result = sweep([{"rows": 8}, {"rows": 4}], "tinytpu", function=product, ref_prog=np.matmul)
    assert errors(result) == ["AssertionError: c[8, 0] is never written", None]


@pytest.mark.parametrize("last_row", [1, 0])
def test_an_unwritten_row_of_the_callers_tensor_fails(last_row):
    with set_autotune_inputs(ones(last_row), np.zeros((129, 32), "float32")):
        result = sweep(ROWS, out_idx=None, ref_prog=twice, max_mismatched_ratio=1)
    assert "never wr" in errors(result)[0] and errors(result)[1] is None


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_a_sum_into_fresh_zeros_may_leave_some(dtype):
    def histogram(step):
        @T.prim_func
        def main(x: T.Tensor((201,), "int32"), counts: T.Tensor((256,), dtype)):
            with T.Kernel(201 // step) as block:
                for i in T.serial(step):
                    T.atomic_add(counts[x[block * step + i]], 1)

        return main

    with set_autotune_inputs(np.arange(201, dtype="int32")):
        settings = {"ref_prog": lambda x: np.bincount(x, minlength=256), "max_mismatched_ratio": 1}
        result = sweep([{"step": 50}, {"step": 67}], function=histogram, **settings)
    assert "never wrote; the first, at [200]" in errors(result)[0] and errors(result)[1] is None


def test_with_no_reference_all_may_leave_the_same_rows():
    assert errors(sweep([{"rows": 32}, {"rows": 64}])) == [None, None]


@pytest.mark.parametrize("ref_prog", [twice, None])
@pytest.mark.parametrize("last", [float("nan"), float("inf")])
def test_one_nan_fails(ref_prog, last):
    result = sweep([{"rows": 43, "last": last}, {"rows": 43}], ref_prog=ref_prog, max_mismatched_ratio=1)
    assert "NaN or infinite" in errors(result)[0] and result.config == {"rows": 43}


def test_a_nan_that_is_right_passes():
    with set_autotune_inputs(ones(np.nan)):
        assert errors(sweep([{"rows": 43}, {"rows": 3}], ref_prog=twice)) == [None, None]
        assert errors(sweep([{"rows": 43}, {"rows": 32}]))[0] is None


def test_by_default_only_a_near_miss_is_excused():
    configs = [{"rows": 43, "last": 2.05}, {"rows": 43, "last": 3.0}]
    with set_autotune_inputs(ones(1)):
        near, far = errors(sweep(configs, ref_prog=twice))
        assert near is None and "by more than 0.1" in far
        assert errors(sweep(configs, ref_prog=twice, max_mismatched_ratio=0.01)) == [None, None]


def test_a_check_of_ones_own_may_say_no_in_numpys_way():
    settings = {"manual_check_prog": lambda ours, theirs: (ours[0] == theirs[0]).all()}
    result = sweep([{"rows": 43, "last": 9.0}, {"rows": 43}], ref_prog=twice, **settings)
    assert errors(result) == ["AssertionError: manual_check_prog returned False", None]
    with pytest.raises(ValueError, match="ref_prog"):
        sweep(ROWS, **settings)


def test_with_no_reference_accuracy_is_not_traded():
    configs = [{"math_fidelity": "LoFi"}, {"math_fidelity": "HiFi3"}]
    result = sweep(configs, "wormhole", function=lambda: matmul(64, 64))
    assert result.config == configs[1] and "with this math_fidelity, c is off by" in errors(result)[0]
    assert sweep(configs, "wormhole", function=lambda: matmul(64, 64), rtol=0.2).config == configs[0]


def test_with_no_reference_a_disagreement_is_told(caplog):
    sweep([{"fault": 0}, {"fault": 1}], function=matmul)
    assert "Give the tuner a ref_prog" in caplog.text


def test_a_winner_is_not_used_for_another_program(monkeypatch):
    @tilelang.autotune(configs=ROWS, ref_prog=twice, **QUICK)
    @tilelang.jit(out_idx=-1, target="cpu")
    def tuned(rows):
        return doubling(rows, HEIGHT)

    assert tuned() is tuned() and tuned().config == {"rows": 32}
    monkeypatch.setitem(globals(), "HEIGHT", 129)
    np.testing.assert_array_equal(tuned()(ones(1)), 2 * ones(1))
    assert len(tuned.results) == 2


def test_the_profiler_excuses_neither():
    for func, why in (doubling(32), "never wrote"), (doubling(43, last=float("nan")), "NaN"):
        with pytest.raises(AssertionError, match=why):
            tilelang.compile(func, -1, target="cpu").get_profiler().assert_allclose(twice, max_mismatched_ratio=1)
    profiler = tilelang.compile(doubling(43, last=0.0), -1, target="cpu").get_profiler()
    profiler.assert_allclose(twice, [ones(1)])  # this zero was stored


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_torch_assert_close_excuses_no_nan(odd):
    a, b = np.ones((2, 5000))
    a[7] = odd
    assert tilelang.testing.torch_assert_close(a, a)
    for pair in (a, b), (b, a):
        with pytest.raises(AssertionError, match=r"NaN or infinite; the first, at \[7\]"):
            tilelang.testing.torch_assert_close(*pair)


def test_imaginary_parts_are_compared():
    with pytest.raises(AssertionError):
        tilelang.testing.torch_assert_close(np.array([1j]), np.array([2j]))
