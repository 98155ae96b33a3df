"""Kernels in many spellings, on the built-in simulator, against the reference."""

import ml_dtypes
import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, TF32, assert_agrees, assert_close, random_inputs

F32 = "float32"
TOLERANCES = {"bfloat16": SIXTEEN_BIT, "float16": TF32, F32: TF32}


def on_cores(x, y):
    return {"kind": "tenstorrent", "grid": [x, y]}


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize(("trans_a", "trans_b"), [(False, False), (True, False), (False, True), (True, True)])
def test_ragged_gemm_with_transposes(dtype, trans_a, trans_b):
    assert_agrees(kernels.gemm(70, 100, 90, (64, 64, 64), dtype, trans_a, trans_b), TOLERANCES[dtype])


@pytest.mark.parametrize("block", [(128, 128, 32), (96, 160, 64), (16, 16, 16), (48, 40, 24), (1, 64, 32), (32, 1, 1)])
def test_gemm_with_any_block(block):
    assert_agrees(
        kernels.gemm(min(130, 5 * block[0]), min(170, 5 * block[1]), min(70, 5 * block[2]), block),
        SIXTEEN_BIT,
    )


@pytest.mark.parametrize("grid", [(1, 1), (3, 1), (2, 2), (8, 8)])
@pytest.mark.parametrize("stages", [0, 1, 3])
def test_blocks_are_dealt_over_any_grid(grid, stages):
    assert_agrees(kernels.gemm(96, 96, 96, (32, 32, 32), stages=stages), SIXTEEN_BIT, target=on_cores(*grid))


def test_a_long_sum_stays_float32():
    kernel = tilelang.compile(kernels.gemm(32, 32, 8192, (32, 32, 32), "float16"), [-1], target="tenstorrent")
    ones = np.ones((32, 8192), np.float16)
    np.testing.assert_array_equal(kernel(ones, np.ones((8192, 32), np.float16)), 8192)


def test_fidelity_trades_accuracy_for_passes():
    func, errors = kernels.gemm(64, 64, 64, dtype=F32), []
    a, b = random_inputs(tilelang.compile(func, [-1], target="reference"))
    for fidelity in ("LoFi", "HiFi2", "HiFi3", "HiFi4"):
        kernel = tilelang.compile(func, [-1], target="blackhole", options=f"--ttl-math-fidelity {fidelity}")
        errors.append(np.abs(kernel(a, b) - a @ b).mean())
    assert errors == sorted(set(errors), reverse=True)


def test_hifi4_warns_only_of_wormholes_32_bit_dst(recwarn):
    func, options = kernels.gemm(32, 32, 32), {"math_fidelity": "HiFi4"}
    tilelang.compile(func, target="blackhole", options=options)
    tilelang.compile(func, target="wormhole", options={**options, "fp32_dest_acc_en": False})
    assert not recwarn.list
    with pytest.warns(UserWarning, match="hardware bug on wormhole"):
        tilelang.compile(func, target="wormhole", options=options)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("length", "block"), [(128, (64, 64)), (100, (64, 32)), (70, (32, 64))])
def test_flash_attention(causal, length, block):
    assert_agrees(kernels.flash_attention(2, 2, length, 64, block, causal), SIXTEEN_BIT, target=on_cores(2, 2))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", F32])
@pytest.mark.parametrize(("shape", "rows"), [((64, 256), 32), ((70, 100), 64), ((5, 33), 1), ((20, 44), 8)])
def test_row_kernels(dtype, shape, rows):
    tolerance = FLOAT32 if dtype == F32 else SIXTEEN_BIT
    assert_agrees(kernels.softmax(*shape, rows, dtype), tolerance)
    assert_agrees(kernels.rms_norm(*shape, rows, dtype), tolerance)


ELEMENTS = {
    "small_difference": lambda a, b, r, c: 1 - (a * 0 + 0.0003),
    "value_used_twice": lambda a, b, r, c: a * T.rsqrt(T.abs(a)),
    "gelu": lambda a, b, r, c: 0.5 * a * (1 + T.tanh(0.7978846 * (a + 0.044715 * a * a * a))),
    "causal": lambda a, b, r, c: T.if_then_else(c <= r, a, -T.infinity(F32)),
    "band": lambda a, b, r, c: T.if_then_else((T.abs(r - c) < 5) & (c != 7), a, b),
    "checks": lambda a, b, r, c: T.if_then_else((r // 3 + c % 5) % 2 == 0, a, b),
    "bits": lambda a, b, r, c: T.if_then_else(((r >> 1) ^ c) & 2 == 0, a, b),
    "slope": lambda a, b, r, c: a + (c - r).astype(F32) * 0.25 + (r * c).astype(F32),
    "logic": lambda a, b, r, c: ((a > 0) & ~(b > 0.5) | (r == 3)).astype(F32),
    "counted": lambda a, b, r, c: T.if_then_else(a > b, 3, r).astype(F32) + (a * 9).astype("int32").astype(F32),
    "split": lambda a, b, r, c: a - a.astype("bfloat16").astype(F32),
    "clamped": lambda a, b, r, c: T.clamp(a / 3, -0.1, 0.2) % 0.25,
    "wide": lambda a, b, r, c: balanced(a, b, 5),
}


def balanced(a, b, depth):
    """Needs one more DST slot for each level."""
    return a if depth == 0 else balanced(a + depth, b, depth - 1) * 0.1 + T.sin(balanced(b, a, depth - 1))


@pytest.mark.parametrize("name", ELEMENTS)
def test_elementwise_float32_is_float32(name):
    assert_agrees(kernels.elementwise((70, 100), ELEMENTS[name]), FLOAT32)


def block_kernel(body, shape=(64, 64), dtype=F32):
    """One block that copies X in as x, runs `body(x, y)`, and copies y out."""

    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1):
            x, y = T.alloc_fragment(shape, dtype), T.alloc_fragment(shape, dtype)
            T.copy(X, x)
            body(x, y)
            T.copy(y, Y)

    return main


BODIES = []


def body(macro):
    BODIES.append(pytest.param(T.macro(macro), id=macro.__name__))
    return macro


@body
def transposed(x, y):
    for i, j in T.Parallel(64, 64):
        y[i, j] = x[j, i] + x[i, j]


@body
def halves_swapped(x, y):
    T.copy(x[:, 32:], y[:, :32])
    T.copy(x[:, :32], y[:, 32:])


@body
def part_filled(x, y):
    T.copy(x, y)
    T.fill(y[5:40, 3:9], 7)


@body
def one_row_and_one_column(x, y):
    for i, j in T.Parallel(64, 64):
        y[i, j] = x[i, 37] * x[5, j] + x[40, 2]


@body
def serial_sum_within_parallel(x, y):
    for i in T.Parallel(64):
        total = T.alloc_var(F32, 0)
        for k in T.serial(5):
            total += x[i, k]
        for j in T.serial(64):
            y[i, j] = total


@body
def row_by_row(x, y):
    T.copy(x, y)
    for k in T.serial(1, 4):
        for j in T.Parallel(64):
            y[k, j] += y[k - 1, j]


@body
def branches_on_data(x, y):
    for i, j in T.Parallel(64, 64):
        value = x[i, j]
        if value > 0.5:
            x[i, j] = 0
            y[i, j] = value * 2
        elif i < j:
            y[i, j] = -value
        else:
            y[i, j] = x[i, j] + 1


@body
def swapped_round_a_loop(x, y):
    spare = T.alloc_fragment((64, 64), F32)
    T.fill(y, 1)
    for _ in T.serial(3):
        T.copy(x, spare)
        T.copy(y, x)
        for i, j in T.Parallel(64, 64):
            y[i, j] = spare[i, j] + y[i, j] * 0.5


@body
def value_from_before_a_loop(x, y):
    scale = T.alloc_fragment(64, F32)
    T.reduce_max(x, scale, dim=0)
    T.clear(y)
    for k in T.serial(3):
        for _ in T.serial(k):
            for i, j in T.Parallel(64, 64):
                y[i, j] += x[i, j] * scale[j]


@body
def branches_on_the_trip(x, y):
    for k in T.serial(4):
        if k == 0:
            T.copy(x, y)
        elif k % 2 == 1:
            for i, j in T.Parallel(64, 64):
                y[i, j] = y[i, j] * x[i, j] + k


@body
def counted_while(x, y):
    count = T.alloc_var("int32", 1)
    T.copy(x, y)
    while count < 9:
        for i, j in T.Parallel(64, 64):
            y[i, j] += count
        count = count * 2


@body
def reduced_to_a_scalar_both_ways(x, y):
    rows, columns = T.alloc_fragment(64, F32), T.alloc_fragment(64, F32)
    top, total = T.alloc_fragment(1, F32), T.alloc_fragment(1, F32)
    T.reduce_max(x, rows, dim=1)
    T.reduce_max(rows, top, dim=0)
    T.reduce_sum(x, columns, dim=0)
    T.reduce_sum(columns, total, dim=0)
    for i, j in T.Parallel(64, 64):
        y[i, j] = top[0] + total[0] + rows[j] * columns[i]


@body
def staged_buffer(x, y):
    stages = T.alloc_shared((2, 32, 64), F32)
    for k in T.serial(2):
        T.copy(x[k * 32 : (k + 1) * 32, :], stages[k % 2, :, :])
    for k in T.serial(2):
        T.copy(stages[1 - k, :, :], y[k * 32 : (k + 1) * 32, :])


@body
def triangular_trip_count(x, y):
    T.clear(y)
    for i in T.Parallel(64):
        for j in T.serial(i // 16):
            y[i, 0] += x[i, j]


@body
def moved_within_tiles(x, y):
    T.copy(x, y)
    T.copy(x[3:40, 0:50], y[10:47, 7:57])
    for i, j in T.Parallel(64, 63):
        y[i, j] += x[i, j + 1] * x[63 - i, j // 2] + x[i, i]


@body
def reduced_in_groups(x, y):
    peaks = T.alloc_fragment((64, 4), F32)
    T.reduce_absmax(T.reshape(x, (64, 4, 16)), peaks, dim=2)
    for i, j in T.Parallel(64, 64):
        y[i, j] = x[i, j] / peaks[i, j // 16]


@body
def three_axes_permuted(x, y):
    cube, turned = T.alloc_fragment((4, 16, 64), F32), T.alloc_fragment((16, 4, 64), F32)
    T.copy(T.reshape(x, (4, 16, 64)), cube)
    for a, b, j in T.Parallel(4, 16, 64):
        turned[b, a, j] = cube[a, b, j] + x[b, a]
    T.copy(T.reshape(turned, (64, 64)), y)


def test_the_report_names_the_lines_that_move_single_elements():
    report = tilelang.compile(block_kernel(T.macro(reduced_in_groups)), target="tenstorrent").report()
    (only,) = report.tables["Moved element by element"]
    assert "j // 16" in only["line"]


@pytest.mark.parametrize("macro", BODIES)
def test_block_body(macro):
    assert_agrees(block_kernel(macro), FLOAT32)


@pytest.mark.parametrize("dtype", ["bfloat16", F32])
def test_padding_takes_no_part(dtype):
    @T.prim_func
    def main(X: T.Tensor((10,), dtype), Y: T.Tensor((1,), dtype)):
        with T.Kernel(1):
            x, total = T.alloc_fragment(10, F32), T.alloc_fragment(1, F32)
            for i in T.Parallel(10):
                x[i] = T.exp(X[i])
            T.reduce_sum(x, total, dim=0)
            Y[0] = total[0]

    zeros = np.zeros(10, ml_dtypes.bfloat16 if dtype == "bfloat16" else np.float32)
    assert tilelang.compile(main, [-1], target="tenstorrent")(zeros)[0] == 10


@pytest.mark.parametrize("dtype", [F32, "int32"])
def test_safe_value_fills_the_border_on_every_side(dtype):
    @T.prim_func
    def main(X: T.Tensor((60, 60), dtype), Y: T.Tensor((2, 96, 128), dtype)):
        with T.Kernel(1):
            T.annotate_safe_value({X: -99})
            tile = T.alloc_shared((96, 128), dtype)
            for k in T.serial(2):
                T.copy(X[k * 64 - 32, k * 32 - 32], tile)
                T.copy(tile, Y[k, :, :])

    x = np.arange(3600).reshape(60, 60).astype(dtype)
    assert_agrees(main, 0, [x])


def test_gemm_with_slices_and_a_run_time_clear():
    @T.prim_func
    def main(A: T.Tensor((2, 64, 96), "float16"), B: T.Tensor((96, 64), "float16"), C: T.Tensor((2, 64, 64), F32)):
        with T.Kernel(2) as b:
            a, w = T.alloc_shared((64, 96), "float16"), T.alloc_shared((96, 64), "float16")
            c = T.alloc_fragment((64, 64), F32)
            T.copy(A[b, :, :], a)
            T.copy(B, w)
            for k in T.serial(3):
                T.gemm(a[:, k * 32 : k * 32 + 32], w[k * 32 : k * 32 + 32, :], c, clear_accum=k == 0)
            T.copy(c, C[b, :, :])

    assert_agrees(main, TF32)


def test_launches_hand_a_tensor_on_in_another_layout():
    @T.prim_func
    def main(
        X: T.Tensor((40, 64), F32),
        Unused: T.Tensor((3,), "float64"),
        Mid: T.Tensor((40, 64), F32),
        Y: T.Tensor((40,), F32),
    ):
        with T.Kernel(2) as bx:
            T.alloc_shared((32, 32), F32)
            T.copy(X[bx * 32 : bx * 32 + 32, :], Mid[bx * 32 : bx * 32 + 32, :])
        with T.Kernel(40) as row:
            line, best = T.alloc_fragment(64, F32), T.alloc_fragment(1, F32)
            T.copy(Mid[row, :], line)
            T.reduce_max(line, best)
            T.copy(best, Y[row])

    assert assert_agrees(main, FLOAT32, out_idx=(2, 3)).report().counts["launches"] == 2


def test_a_block_reads_back_what_it_wrote_and_leaves_the_rest():
    @T.prim_func
    def main(X: T.Tensor((64, 64), F32), Y: T.Tensor((64, 96), F32)):
        with T.Kernel(2) as bx:
            tile = T.alloc_shared((32, 32), F32)
            T.copy(X[bx * 32, 0], tile)
            T.fill(X[bx * 32 : bx * 32 + 32, 0:32], 2)
            T.copy(tile, Y[bx * 32, 0])
            for i, j in T.Parallel(32, 32):
                if bx * 32 + i < 50:
                    Y[bx * 32 + i, 32 + j] = Y[bx * 32 + i, j] + X[bx * 32 + i, j]

    assert_agrees(main, FLOAT32, out_idx=())


def test_one_compilation_takes_any_dynamic_shape():
    func = kernels.gemm(T.dynamic("m"), 64, T.dynamic("k"))
    kernel, reference = (tilelang.compile(func, [-1], target=target) for target in ("tenstorrent", "reference"))
    for m, k in [(64, 32), (70, 90), (1, 1), (0, 8), (8, 0)]:
        a, b = (np.random.default_rng(m).normal(size=shape).astype(ml_dtypes.bfloat16) for shape in ((m, k), (k, 64)))
        assert_close(kernel(a, b), reference(a, b), SIXTEEN_BIT)


def test_an_eager_kernel_over_a_vector():
    @tilelang.jit(target="tenstorrent")
    def halve(x, step=100):
        n = T.const("n")
        x: T.Tensor((n,), T.float32)
        y = T.empty((n,), T.float32)
        with T.Kernel(T.ceildiv(n, step)) as part:
            for i in T.Parallel(step):
                y[part * step + i] = x[part * step + i] / 2
        return y

    x = np.arange(1234, dtype=np.float32)
    np.testing.assert_array_equal(halve(x), x / 2)
    np.testing.assert_array_equal(halve(x, step=256), x / 2)


def test_buffers_are_shared_when_indices_run_short():
    @T.macro
    def many_steps(x, y):
        peak = T.alloc_fragment(64, F32)
        T.copy(x, y)
        for _ in [*range(20)]:
            T.reduce_max(y, peak, dim=1)
            for i, j in T.Parallel(64, 64):
                y[i, j] = x[i, j] + y[i, j] * peak[i] * 0.1

    assert assert_agrees(block_kernel(many_steps), FLOAT32).report().counts["circular_buffers"] < 10


def test_torch_tensors_come_back_as_torch_tensors():
    torch = pytest.importorskip("torch")
    a, b = torch.randn(70, 90).bfloat16(), torch.randn(90, 100).bfloat16()
    found = tilelang.compile(kernels.gemm(70, 100, 90), [-1], target="tenstorrent")(a, b)
    torch.testing.assert_close(found, (a.float() @ b.float()).bfloat16(), atol=0.05, rtol=0.02)
