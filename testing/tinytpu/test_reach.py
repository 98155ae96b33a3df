"""What compiles, each checked bit for bit against the reference target."""

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .kernels import batched_gemm, check, convolution, elementwise, gemm, relu, saturate

pytestmark = pytest.mark.usefixtures("brief_search")


def passes(kernel):
    return [row["passes"] for row in kernel.report().tables["Launches"]]


def host_work(kernel):
    return " | ".join(kernel.report().host_work)


def test_a_layer_agrees_with_numpy():
    rng = np.random.default_rng(0)
    a, b, r = (rng.integers(-9, 9, shape, np.int8) for shape in ((20, 30), (30, 10), (20, 10)))
    bias = rng.integers(-200, 200, 10, np.int32)
    func = gemm(20, 30, 10, lambda x, bias, r: relu(x + bias + r))
    found = tilelang.compile(func, out_idx=[-1], target="tinytpu")(a, b, bias, r)
    np.testing.assert_array_equal(found, np.clip(a.astype(int) @ b + bias + r, 0, 127))


SPELLINGS = {
    "clamp": saturate,
    "relu, then clamp": relu,
    "relu in the clamp": lambda x, *_: T.clamp(x, 0, 127),
    "max of min": lambda x, *_: T.max(T.min(127, x), -128),
    "nested choices": lambda x, *_: T.if_then_else(x > 127, 127, T.if_then_else(x < -128, -128, x)),
    "choices off by one": lambda x, *_: T.if_then_else(x <= -1, 0, T.if_then_else(x >= 128, 127, x)),
    "a choice in a min": lambda x, *_: T.min(T.if_then_else(x > 0, x, 0), 127),
    "a cast in a choice": lambda x, *_: T.if_then_else(
        x > 127, T.int8(127), T.if_then_else(x < -128, T.int8(-128), T.int8(x))
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_the_clamp_is_the_store_itself(spelling):
    kernel = check(gemm(6, 10, 7, SPELLINGS[spelling]))
    assert passes(kernel) == [1]
    assert "vadd" not in kernel.get_kernel_source()


@pytest.mark.parametrize("blocks", [(4, 4, 4), (128, 32, 128), (5, 7, 3)])
def test_block_sizes_do_not_reach_the_program(blocks):
    expected = tilelang.compile(gemm(12, 20, 9, relu), target="tinytpu").get_kernel_source()
    assert check(gemm(12, 20, 9, relu, blocks), seeds=1).get_kernel_source() == expected


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (4, 4, 32), (3, 5, 2), (1, 64, 64), (70, 9, 67), (5, 130, 6), (4, 1024, 4), (2, 1100, 3)],
)
def test_any_shape(shape):
    check(gemm(*shape, relu))


@pytest.mark.parametrize("transposed", [(True, False), (False, True), (True, True)])
def test_transposes(transposed):
    assert "rearrange" in host_work(check(gemm(6, 9, 5, transposed=transposed)))


EPILOGUES = {
    "bias": lambda x, bias, r: relu(x + bias),
    "negated bias": lambda x, bias, r: saturate(x - bias),
    "constant": lambda x, bias, r: saturate(x + 1234567),
    "residual": lambda x, bias, r: relu(x + r),
    "bias and residual": lambda x, bias, r: saturate(T.max(x + bias, 0) - 3 * r),
    "residual after the clamp": lambda x, bias, r: saturate(saturate(x) + r),
    "scale": lambda x, bias, r: saturate(x * 5),
    "negative scale": lambda x, bias, r: saturate(x * -6 + 1),
    "scale with many runs of bits": lambda x, bias, r: saturate(x * 0x5A5A5A5B),
    "abs": lambda x, bias, r: saturate(T.abs(x)),
    "abs of any int32": lambda x, bias, r: saturate(T.abs(x + bias)),
    "abs as a choice": lambda x, bias, r: saturate(T.if_then_else(x < 0, -x, x)),
    "max": lambda x, bias, r: saturate(T.max(x, r)),
    "min as a choice": lambda x, bias, r: saturate(T.if_then_else(x < r, x, T.int32(r))),
    "floor under any int32": lambda x, bias, r: T.max(x + bias, 255),
    "narrow clamp": lambda x, bias, r: T.clamp(x + bias, -5, 6),
    "symmetric clamp": lambda x, bias, r: T.clamp(x, -127, 127),
    "wrapping cast": lambda x, bias, r: x,
    "requantise": lambda x, bias, r: saturate((x + bias + 64) >> 7),
    "requantise by column": lambda x, bias, r: saturate((T.int64(x) * T.int64(bias) >> 30) + 3),
    "relu, then divide": lambda x, bias, r: T.min(T.max(x, 0) // 24, 127),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_int8_epilogues(name):
    check(gemm(5, 9, 6, EPILOGUES[name]))


def test_one_row_may_be_requantised_by_column():
    check(gemm(1, 9, 6, EPILOGUES["requantise by column"]))


WIDE_EPILOGUES = {
    "product": lambda x, bias, r: x,
    "bias": lambda x, bias, r: x + bias,
    "wide clamp": lambda x, bias, r: T.clamp(x + bias, -1000, 70000),
    "negated": lambda x, bias, r: r - x,
}


@pytest.mark.parametrize("name", WIDE_EPILOGUES)
def test_int32_results(name):
    check(gemm(5, 9, 6, WIDE_EPILOGUES[name], out="int32"))


@pytest.mark.parametrize(
    ("epilogue", "out", "expected"),
    [
        (lambda x, *_: x, "int32", 19),  # 8 products reach 2**17, and there is the sign
        (lambda x, *_: T.max(x, 0), "int32", 18),
        (lambda x, *_: x >> 10, "int32", 9),
        (lambda x, *_: x + 512 >> 10, "int32", 10),
        (lambda x, *_: x, "int8", 8),
        (saturate, "int32", 1),
        (lambda x, *_: T.clamp(x, 0, 255), "uint8", 1),
    ],
)
def test_read_out_takes_only_the_passes_that_the_range_needs(epilogue, out, expected):
    assert passes(check(gemm(4, 8, 4, epilogue, out=out))) == [expected]


def test_any_int32_clamped_to_uint8_takes_one_store():
    assert passes(check(gemm(4, 8, 4, lambda x, bias, r: T.clamp(x + bias, 0, 255), out="uint8"))) == [1]


def test_a_byte_wide_part_that_does_not_fit_one_launch_once_centred():
    check(gemm(3, 2, 4, lambda x, bias, r: T.min(-129 - bias, 128), out="int32"))


def test_a_long_read_out_may_round_its_passes_up():
    kernel = check(gemm(8, 192, 4, WIDE_EPILOGUES["product"], out="int32"))
    assert "rounded up" in kernel.get_kernel_source()


def test_a_layer_with_any_int32_bias_is_one_launch():
    assert check(gemm(8, 32, 32, EPILOGUES["bias"])).report().counts["launches"] == 1


@pytest.mark.parametrize("bias", ["int8", "uint8", "int16"])
def test_a_narrow_bias_needs_no_doubling(bias):
    assert "vadd" not in check(gemm(8, 8, 8, EPILOGUES["bias"], bias=bias)).get_kernel_source()


@pytest.mark.parametrize("layout", ["standard", "packed"])
def test_a_long_sum_is_folded_or_else_cut(layout):
    work = host_work(check(gemm(3, 150, 5, EPILOGUES["bias"]), options={"layout": layout}))
    assert ("fold" in work, "partial sums" in work) == (layout == "packed", layout == "standard")


@pytest.mark.parametrize(
    "function",
    [T.max, T.min, lambda x, y: saturate(T.abs(x)), lambda x, y: saturate(3 * x - y), lambda x, y: x + y],
    ids=["max", "min", "abs", "scaled", "wrapping"],
)
def test_elementwise(function):
    check(elementwise(9, 11, function))


@pytest.mark.parametrize("function", [lambda x, y: T.max(x - y, 0), T.max], ids=["relu", "max"])
def test_elementwise_on_int32(function):
    check(elementwise(2, 4, function, "int32", "int32"))


def test_abs_in_int8_wraps():
    check(elementwise(4, 8, lambda x, y: T.abs(T.int8(x))))


def test_batched_gemm():
    assert check(batched_gemm(3, 5, 20, 6)).report().counts["launches"] == 3


@pytest.mark.parametrize("taps", [T.grid, lambda *sizes: list(np.ndindex(*sizes))], ids=["loop", "unrolled"])
def test_convolution(taps):
    kernel = check(convolution(5, 6, 3, 5, taps=taps))
    assert passes(kernel) == [1]
    assert "rearrange X" in host_work(kernel)


def test_two_layers_in_one_block():
    @T.prim_func
    def main(X: T.Tensor((6, 8), "int8"), W: T.Tensor((8, 8), "int8"), Y: T.Tensor((6, 8), "int8")):
        with T.Kernel(1):
            x, w = T.alloc_shared((6, 8), "int8"), T.alloc_shared((8, 8), "int8")
            acc = T.alloc_fragment((6, 8), "int32")
            T.copy(X, x)
            T.copy(W, w)
            for _ in T.serial(2):
                T.gemm(x, w, acc, clear_accum=True)
                for i, j in T.Parallel(6, 8):
                    x[i, j] = relu(acc[i, j])
            T.copy(x, Y)

    assert check(main).report().counts["launches"] == 2


def test_a_flat_grid_a_guard_and_a_safe_value():
    @T.prim_func
    def main(A: T.Tensor((7, 6), "int8"), B: T.Tensor((6, 12), "int8"), C: T.Tensor((7, 12), "int8")):
        with T.Kernel(6) as block:
            T.annotate_safe_value({A: 3, B: -2})
            row, column = block // 3 * 4, block % 3 * 4
            a, b = T.alloc_shared((4, 8), "int8"), T.alloc_shared((8, 4), "int8")
            acc = T.alloc_fragment((4, 4), "int32")
            T.copy(A[row, 0], a)
            T.copy(B[0, column], b)
            T.gemm(a, b, acc, clear_accum=True)
            if block != 4:
                for i, j in T.Parallel(4, 4):
                    C[row + i, column + j] = saturate(acc[i, j] + C[row + i, column + j])

    assert check(main).report().counts["launches"] == 1


def test_a_grid_and_a_loop_that_stop_short_compute_just_their_part():
    @T.prim_func
    def main(A: T.Tensor((16, 16), "int8"), B: T.Tensor((16, 4), "int8"), C: T.Tensor((16, 4), "int8")):
        with T.Kernel(2) as block:
            a, b = T.alloc_shared((4, 4), "int8"), T.alloc_shared((4, 4), "int8")
            acc = T.alloc_fragment((4, 4), "int32")
            T.clear(acc)
            for k in T.serial(2):
                T.copy(A[block * 8, k * 6], a)
                T.copy(B[k * 2, 0], b)
                T.gemm(a, b, acc)
            for i, j in T.Parallel(4, 4):
                C[block * 8 + i, j] = saturate(acc[i, j])

    check(main)


def test_dynamic_sizes_are_compiled_at_each_call():
    kernel = tilelang.compile(gemm(T.dynamic("m"), 8, 4), out_idx=[-1], target="tinytpu")
    with pytest.raises(ValueError, match="depend on m"):
        kernel.get_kernel_source()
    for rows in (3, 40):
        a, b = np.arange(rows * 8).reshape(rows, 8).astype(np.int8), np.eye(8, 4, dtype=np.int8)
        np.testing.assert_array_equal(kernel(a, b, np.zeros(4, np.int32), np.zeros((rows, 4), np.int8)), a[:, :4])
        assert f"{rows} rows" in kernel.get_kernel_source()


@pytest.mark.parametrize(
    "build",
    [{"T": 8}, {"QD": 2}, {"MAXDIM": 16, "QD": 4}, {"T": 5, "MAXDIM": 30}, {"T": 16, "DMA_WORDS": 4}],
    ids=str,
)
def test_other_builds(build):
    check(gemm(9, 21, 19, EPILOGUES["bias"]), {"kind": "tinytpu", **build}, seeds=2)
