"""Small kernels that run both on the built-in simulator and on the real stack. Together they make every device call."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import tilelang
import tilelang.language as T

from .. import kernels
from ..compare import FLOAT32, SIXTEEN_BIT, TF32, assert_agrees, random_inputs
from . import (
    loop_kernels,
    move_kernels,
    optimiser_kernels,
    overlap_kernels,
    scalar_kernels,
    window_kernels,
    wrapped_kernels,
)
from .softmax_kernels import gradient


@dataclass
class Case:
    build: Callable
    tolerance: float
    out_idx: tuple = (-1,)
    values: tuple = (-1.0, 1.0)
    inputs: Callable | None = None
    grid: tuple = (1, 1)
    options: dict = field(default_factory=dict)

    def arguments(self):
        if self.inputs:
            return self.inputs()
        reference = tilelang.compile(self.build(), out_idx=list(self.out_idx), target="reference")
        return random_inputs(reference, 0, *self.values)

    def target(self, arch):
        return {"kind": "tenstorrent", "arch": arch, "grid": self.grid}

    def check(self, arch, execution_backend):
        keywords = {
            "target": self.target(arch),
            "options": self.options,
            "execution_backend": execution_backend,
        }
        return assert_agrees(self.build(), self.tolerance, self.arguments(), self.out_idx, **keywords)


def each_of(*functions, dtype="float32"):
    """One tile of output for each function of (a, b)."""

    @T.prim_func
    def table(
        A: T.Tensor((32, 32), dtype),
        B: T.Tensor((32, 32), dtype),
        Y: T.Tensor((len(functions), 32, 32), dtype),
    ):
        with T.Kernel(1):
            a, b = T.alloc_fragment((32, 32), dtype), T.alloc_fragment((32, 32), dtype)
            T.copy(A, a)
            T.copy(B, b)
            for n, function in enumerate(functions):
                for i, j in T.Parallel(32, 32):
                    Y[n, i, j] = function(a[i, j], b[i, j])

    return table


def unary(*names, dtype="float32"):
    return each_of(*(lambda a, _b, name=name: getattr(T, name)(a) for name in names), dtype=dtype)


def of_roots(*functions, dtype="float32"):
    """Each function of a square root, which is NaN for a negative number, and of b."""
    return each_of(*(lambda a, b, function=function: function(T.sqrt(a), b) for function in functions), dtype=dtype)


def running_maxima_of_roots():
    @T.prim_func
    def maxima(X: T.Tensor((32, 40), "float32"), Y: T.Tensor((2, 32, 40), "float32")):
        with T.Kernel(1):
            roots, running = T.alloc_fragment((32, 40), "float32"), T.alloc_fragment((32, 40), "float32")
            for i, j in T.Parallel(32, 40):
                roots[i, j] = T.sqrt(X[i, j])
            for n, reverse in enumerate((False, True)):
                T.cummax(roots, running, dim=1, reverse=reverse)
                T.copy(running, Y[n, :, :])

    return maxima


def coarse_inputs():
    """Quarters, so that comparisons and roundings meet their ties."""
    return list(np.random.default_rng(0).integers(-12, 13, (2, 32, 32)).astype(np.float32) / 4)


def reductions(shape, dtype):
    """The sum, maximum and minimum along each axis."""
    rows, columns = shape

    @T.prim_func
    def statistics(X: T.Tensor(shape, dtype), Rows: T.Tensor((3, rows), dtype), Columns: T.Tensor((3, columns), dtype)):
        with T.Kernel(1):
            x = T.alloc_fragment(shape, "float32")
            by_row, by_column = T.alloc_fragment(rows, "float32"), T.alloc_fragment(columns, "float32")
            T.copy(X, x)
            for n, reduce in enumerate((T.reduce_sum, T.reduce_max, T.reduce_min)):
                reduce(x, by_row, dim=1)
                T.copy(by_row, Rows[n, :])
                reduce(x, by_column, dim=0)
                T.copy(by_column, Columns[n, :])

    return statistics


def broadcasts(dtype):
    @T.prim_func
    def spread(
        X: T.Tensor((40, 50), dtype),
        Row: T.Tensor((50,), dtype),
        Column: T.Tensor((40,), dtype),
        Gain: T.Tensor((1,), dtype),
        Y: T.Tensor((40, 50), dtype),
    ):
        with T.Kernel(2) as bx:
            for i, j in T.Parallel(32, 64):
                Y[bx * 32 + i, j] = (X[bx * 32 + i, j] + Row[j]) * Gain[0] - Column[bx * 32 + i]

    return spread


def swapped_pairs():
    @T.prim_func
    def swapped(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = X[i ^ 1, j ^ 1] / T.exp(X[i, 5]) > 0.25

    return swapped


def scaled_rows():
    n = T.dynamic("n")

    @T.prim_func
    def scale(X: T.Tensor((n, 32), "float32"), gain: T.float32, skip: T.int32, Y: T.Tensor((n, 32), "float32")):
        with T.Kernel(T.ceildiv(n, 32)) as bx:
            for i, j in T.Parallel(32, 32):
                Y[bx * 32 + i, j] = T.if_then_else(bx * 32 + i < skip, 0, X[bx * 32 + i, j] * gain + (bx - 1) // 2)

    return scale


def accumulate_in_place():
    @T.prim_func
    def add_thrice(X: T.Tensor((32, 40), "float32"), Y: T.Tensor((32, 40), "float32")):
        with T.Kernel(1):
            for k in T.serial(3):
                for i, j in T.Parallel(32, 40):
                    if j % 3 != k:
                        Y[i, j] += X[i, j]

    return add_thrice


def single_product():
    @T.prim_func
    def product(A: T.Tensor((32, 64), "bfloat16"), B: T.Tensor((64, 32), "bfloat16"), C: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            a, b = T.alloc_shared((32, 64), "bfloat16"), T.alloc_shared((64, 32), "bfloat16")
            c = T.alloc_fragment((32, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, clear_accum=True)
            T.copy(c, C)

    return product


def along_rows(dtype, reductions=(), scans=(), shape=(32, 40)):
    """The named reductions of each row; and the named scans of each row, forwards and backwards."""
    rows = shape[0]

    @T.prim_func
    def folds(
        X: T.Tensor(shape, dtype),
        Totals: T.Tensor((max(len(reductions), 1), rows, 1), dtype),
        Running: T.Tensor((max(2 * len(scans), 1), *shape), dtype),
    ):
        with T.Kernel(1):
            x, running = T.alloc_fragment(shape, dtype), T.alloc_fragment(shape, dtype)
            totals = T.alloc_fragment((rows, 1), dtype)
            T.copy(X, x)
            for n, kind in enumerate(reductions):
                T.reduce(x, totals, kind, 1, True)
                T.copy(totals, Totals[n, :, :])
            for n, (scan, reverse) in enumerate(itertools.product(scans, (False, True))):
                getattr(T, scan)(x, running, dim=1, reverse=reverse)
                T.copy(running, Running[n, :, :])

    return folds


def integers(dtype, *shapes):
    """Random bits, with the extremes among them."""
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    arrays = [rng.integers(limits.min, limits.max, shape, dtype, endpoint=True) for shape in shapes]
    for place, array in enumerate(arrays):
        array[place : place + 4, :2] = [[limits.min, limits.max], [limits.max, 0], [0, limits.min], [1, 1]]
    return arrays


def integer_work(dtype):
    functions = (
        lambda a, b: a * b - (a << 3),
        lambda a, b: (a >> 5) ^ ~b,
        lambda a, b: T.if_then_else(a < b, a // 4, b % 8),
        lambda a, b: T.if_then_else(a >= b, (a >> 12).astype("float32") * 0.3, 7.5).astype(dtype),
    )
    return Case(lambda: each_of(*functions, dtype=dtype), 0, inputs=lambda: integers(dtype, (32, 32), (32, 32)))


def crowded_integer_work():
    """With so many maps, the steps on integers stay calls of their own."""
    functions = (lambda a, b: (a >> (b & 31)) - (b << 3), lambda a, b: (a.astype("uint32") >> 7).astype("int32"))
    functions += (lambda a, b: a + b,) * 32
    return Case(lambda: each_of(*functions, dtype="int32"), 0, inputs=lambda: integers("int32", (32, 32), (32, 32)))


def integer_folds(dtype, reductions, scans):
    return Case(lambda: along_rows(dtype, reductions, scans), 0, (1, 2), inputs=lambda: integers(dtype, (32, 40)))


def regrouped(dtype):
    @T.prim_func
    def group_sums(X: T.Tensor((2, 48), dtype), Y: T.Tensor((8,), dtype)):
        with T.Kernel(1):
            x, sums = T.alloc_shared((2, 48), dtype), T.alloc_fragment(8, dtype)
            T.copy(X, x)
            T.reduce_sum(T.reshape(x, (8, 12)), sums)
            T.copy(sums, Y)

    return group_sums


def reducer_epoch():
    @T.prim_func
    def positive_sum(X: T.Tensor((20, 96), "bfloat16"), Y: T.Tensor((20,), "float32")):
        with T.Kernel(1):
            tile, out = T.alloc_shared((20, 32), "bfloat16"), T.alloc_fragment(20, "float32")
            total = T.alloc_reducer((20,), "float32", op="sum")
            T.reducer_init(total, 2.0)
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[0, k * 32], tile)
                for i, j in T.Parallel(20, 32):
                    if tile[i, j] > 0:
                        T.reducer_update(total[i], tile[i, j])
            T.finalize_reducer(total, out)
            T.copy(out, Y)

    return positive_sum


def warp_totals():
    @T.prim_func
    def by_warp(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            thread = T.get_thread_binding()
            Y[thread] = T.warp_reduce_sum(X[thread]) - T.warp_reduce_max(X[thread] + thread)

    return by_warp


def first_extremes():
    @T.prim_func
    def where_from(X: T.Tensor((32, 40), "float16"), Most: T.Tensor((32,), "int32"), Least: T.Tensor((40,), "int32")):
        with T.Kernel(1):
            x = T.alloc_fragment((32, 40), "float32")
            most, least = T.alloc_fragment(32, "int32"), T.alloc_fragment(40, "int32")
            for i, j in T.Parallel(32, 40):
                x[i, j] = X[i, j] * 1.1
            T.reduce_argmax(x, most, dim=1)
            T.reduce_argmin(x, least, dim=0)
            T.copy(most, Most)
            T.copy(least, Least)

    return where_from


def through_float16():
    return each_of(lambda a, b: a.astype("float16").astype("float32") * b)


def every_magnitude():
    """Numbers from below float16's subnormals to above its range, and the powers of two that bring them near 1."""
    rng = np.random.default_rng(0)
    scales = np.exp2(rng.integers(-27, 18, (32, 32)), dtype=np.float32)
    return [(rng.integers(-(2**12), 2**12, (32, 32)) / 2**11).astype(np.float32) * scales, 1 / scales]


def wide_scalars():
    @T.prim_func
    def scalars(s: T.int32, Y: T.Tensor((32, 32), "int32")):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = T.min(T.cast(s, "int64") * s, 5).astype("int32") + ((s * 1103515245 + j) >> 16)

    return scalars


def not_finite():
    x = np.ones((6, 32), np.float32)
    x[0, 3], x[1, :20], x[2, 4], x[3, 5], x[4, 8:], x[5, 2] = np.nan, np.nan, np.inf, -np.inf, -np.inf, -np.nan
    return [x]


def chain(a, b, _row, _column):
    return T.max(T.exp(a * b) - 1.0, 0) + T.sigmoid(b) * a


def split_k(M, N, K, splits, block=32, dtype="bfloat16"):
    @T.prim_func
    def matmul_in_parts(A: T.Tensor((M, K), dtype), B: T.Tensor((K, N), dtype), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, block), T.ceildiv(M, block), splits) as (bx, by, bz):
            a, b = T.alloc_shared((block, 32), dtype), T.alloc_shared((32, block), dtype)
            c = T.alloc_fragment((block, block), "float32")
            T.clear(c)
            for k in T.Pipelined(K // splits // 32, num_stages=2):
                T.copy(A[by * block, bz * (K // splits) + k * 32], a)
                T.copy(B[bz * (K // splits) + k * 32, bx * block], b)
                T.gemm(a, b, c)
            T.atomic_add(C[by * block, bx * block], c)

    return matmul_in_parts


def sixteen_bit_dst(build):
    return Case(build, SIXTEEN_BIT, options={"fp32_dest_acc_en": False})


_COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


def scalar_case(make, *arguments, tolerance=0, grid=(1, 1), returns=True):
    def part(number):
        return lambda: make(*arguments)[number]

    return Case(part(0), tolerance, (-1,) if returns else (), inputs=part(1), grid=grid)


CASES = {
    "masked_rows": Case(
        optimiser_kernels.scaled_exponentials,
        SIXTEEN_BIT,
        inputs=lambda: [np.repeat(-np.logspace(0, 38, 32)[:, None], 32, axis=1).astype("bfloat16")],
    ),
    "lone_relu": Case(lambda: each_of(lambda a, _b: T.atan(T.max(a, 0))), 1e-5),
    "wrapped_rows": Case(lambda: wrapped_kernels.greatest_few(8, 128, 2), 0, (1, 2)),
    "lane_moves": Case(swapped_pairs, 0),
    "gemm": Case(lambda: kernels.gemm(64, 64, 64), SIXTEEN_BIT),
    "gemm_2x2": Case(lambda: kernels.gemm(96, 64, 64, (32, 32, 32)), SIXTEEN_BIT, grid=(2, 2)),
    "gemm_multicast": Case(lambda: kernels.gemm(128, 60, 96, (32, 32, 32)), SIXTEEN_BIT, grid=(2, 2)),
    "gemm_multicast_other_options": Case(
        lambda: kernels.gemm(128, 64, 64, (64, 32, 32), stages=1),
        SIXTEEN_BIT,
        grid=(2, 2),
        options={
            "pipe_batch_tiles": 1,
            "pipe_computed_addresses": False,
            "pipe_global_semaphores_only": True,
            "dynamic_noc": True,
            "specialize_cores": True,
        },
    ),
    "gemm_bfloat8_weights": Case(
        lambda: kernels.gemm(64, 40, 40, (32, 64, 32)), SIXTEEN_BIT, grid=(1, 2), options={"bfloat8_weights": "B"}
    ),
    "gemm_bfloat4_weights": Case(
        lambda: kernels.gemm(32, 20, 43, (32, 32, 32)),
        SIXTEEN_BIT,
        inputs=lambda: [np.resize(np.arange(-7, 8) / 8, shape).astype("bfloat16") for shape in ((32, 43), (43, 20))],
        options={"bfloat4_weights": "B"},
    ),
    "gemm_of_ragged_bytes": Case(
        lambda: kernels.gemm(32, 20, 43, (32, 32, 32), "int8", accum="int32"), 0, values=(-128, 127)
    ),
    "bytes_in_pairs": Case(lambda: kernels.elementwise((32, 64), lambda a, *_: a + a, "int8"), 0, values=(-128, 127)),
    "attention_causal_2x2": Case(
        lambda: kernels.flash_attention(1, 2, 64, 32, causal=True, dtype="bfloat16"), SIXTEEN_BIT, grid=(2, 2)
    ),
    "gemm_split_k": Case(lambda: split_k(32, 32, 128, 4), TF32, out_idx=(), grid=(2, 2)),
    "read_ahead": Case(lambda: kernels.elementwise((160, 64), lambda a, b, *_: a + b, "bfloat16"), SIXTEEN_BIT),
    "read_ahead_two_batches": Case(lambda: loop_kernels.residual_norm(150, 40)[0], SIXTEEN_BIT),
    "read_ahead_ragged": Case(
        lambda: loop_kernels.two_gemms(32, 64, 100, stages=0)[0], SIXTEEN_BIT, options={"merge_trips": False}
    ),
    "store_behind": Case(lambda: loop_kernels.gemm_with_two_results(64, 32, 2048)[0], SIXTEEN_BIT),
    "merged_trips": Case(lambda: loop_kernels.normed_gemm(32, 32, 120)[0], SIXTEEN_BIT),
    "narrow_dst": Case(lambda: kernels.elementwise((32, 64), loop_kernels.masked_distance, "bfloat16"), 2**-7),
    "gemm_ragged": Case(lambda: kernels.gemm(70, 100, 90), SIXTEEN_BIT),
    "gemm_float16_transposed": Case(lambda: kernels.gemm(64, 64, 64, (64, 64, 64), "float16", True, True), TF32),
    "gemm_float32": Case(lambda: kernels.gemm(32, 64, 40, (32, 64, 20), "float32"), TF32),
    "gemm_one_step": Case(single_product, SIXTEEN_BIT),
    "gemm_16_bit_dst": sixteen_bit_dst(lambda: kernels.gemm(64, 128, 64, (64, 128, 32))),
    "gemm_held_in_dst": Case(lambda: optimiser_kernels.linear(64, 64, 96), SIXTEEN_BIT, options={"merge_trips": False}),
    "gemm_packed_in_l1": Case(
        lambda: optimiser_kernels.linear(64, 64, 96), SIXTEEN_BIT, options={"accumulation_strategy": "l1-pack"}
    ),
    "gemm_by_tile_in_whole_dst": Case(
        lambda: kernels.gemm(64, 128, 64, (64, 128, 32)),
        SIXTEEN_BIT,
        options={"block_matmul": False, "dst_full_sync_en": True, "subblock_sync": True},
    ),
    "fpu_forms": Case(optimiser_kernels.fpu_forms, 0.006),
    "fpu_forms_16_bit_dst": sixteen_bit_dst(optimiser_kernels.fpu_forms),
    "layer_norm": Case(lambda: optimiser_kernels.layer_norm(32, 64), 0.01, values=(9, 11)),
    "sums_of_parts": Case(lambda: optimiser_kernels.sums_of_squares(32, 192, 64), 2**-7),  # its last bit
    "statistics": Case(optimiser_kernels.statistics, FLOAT32, (1, 2), inputs=optimiser_kernels.special_numbers),
    "bfloat16_fits": Case(lambda: unary("exp", "exp2", "tanh", dtype="bfloat16"), 0.008, values=(-2, 1)),
    "approximations": Case(
        lambda: unary("exp", "exp2", "tanh", "sigmoid", "erf"), 0.04, values=(-4, 0), options={"math_approx_mode": True}
    ),
    "choice_16_bit_dst": sixteen_bit_dst(
        lambda: each_of(lambda a, b: T.if_then_else(a > 0, a + b, a - b), dtype="bfloat16")
    ),
    "single_operations": Case(optimiser_kernels.single_operations, FLOAT32),
    "chain_bfloat16": Case(lambda: kernels.elementwise((32, 64), chain, "bfloat16"), SIXTEEN_BIT),
    "chain_float32": Case(lambda: kernels.elementwise((40, 50), chain), FLOAT32),
    "softmax": Case(lambda: kernels.softmax(32, 64), SIXTEEN_BIT),
    "softmax_2x2": Case(lambda: kernels.softmax(120, 44), SIXTEEN_BIT, grid=(2, 2)),
    "softmax_float32": Case(lambda: kernels.softmax(32, 44, dtype="float32"), FLOAT32),
    "softmax_16_bit_dst": sixteen_bit_dst(lambda: kernels.softmax(32, 44)),
    "rms_norm": Case(lambda: kernels.rms_norm(32, 64), SIXTEEN_BIT),
    "rms_norm_by_row": Case(lambda: kernels.rms_norm(2, 40, rows=1, dtype="float16"), TF32),
    "epilogue_on_the_pack_thread": Case(
        lambda: overlap_kernels.weighted_mean(64, 128, 128, (64, 128), is_shifted=False),
        SIXTEEN_BIT,
        values=(-0.4, 0.4),
    ),
    "mask_on_the_pack_thread": Case(lambda: overlap_kernels.lower_triangle(64, 128), SIXTEEN_BIT),
    "attention": Case(lambda: kernels.flash_attention(1, 1, 64, 32), SIXTEEN_BIT),
    "attention_causal": Case(lambda: kernels.flash_attention(1, 2, 40, 32, causal=True, dtype="bfloat16"), SIXTEEN_BIT),
    "computed_factors": Case(gradient, 2 * TF32),
    "reductions_bfloat16": Case(lambda: reductions((20, 44), "bfloat16"), SIXTEEN_BIT, (1, 2), (-1.0, -0.5)),
    "reductions_float32": Case(lambda: reductions((33, 20), "float32"), FLOAT32, (1, 2)),
    "broadcasts_bfloat16": Case(lambda: broadcasts("bfloat16"), SIXTEEN_BIT),
    "moves": Case(lambda: move_kernels.moves("bfloat16"), 0),
    "move_32_bit_dst": Case(
        lambda: move_kernels.upper_triangle_cleared("bfloat16"), 0, out_idx=(), options={"fp32_dest_acc_en": True}
    ),
    "broadcasts_float32": Case(lambda: broadcasts("float32"), FLOAT32),
    "dynamic": Case(
        scaled_rows, FLOAT32, inputs=lambda: [np.linspace(-1, 1, 70 * 32, dtype="f").reshape(70, 32), 1.5, 3]
    ),
    "in_place": Case(accumulate_in_place, FLOAT32, out_idx=()),
    "float32_folds": Case(lambda: along_rows("float32", ["abssum", "absmax"], ["cumsum", "cummax"]), FLOAT32, (1, 2)),
    "int32_folds": integer_folds("int32", ["sum", "max", "min", "abssum", "absmax"], ["cumsum", "cummax"]),
    "uint32_folds": integer_folds("uint32", ["max", "min", "bitand", "bitor", "bitxor"], ["cummax"]),
    "reshape_bfloat16": Case(lambda: regrouped("bfloat16"), SIXTEEN_BIT),
    "reshape_float32": Case(lambda: regrouped("float32"), FLOAT32),
    "reducer_epoch": Case(reducer_epoch, TF32),
    "warp_reductions": Case(warp_totals, 0, values=(-1000, 1000)),
    "arg_reductions": Case(first_extremes, 0, (1, 2)),
    "float16_range": Case(through_float16, 0, inputs=every_magnitude),
    "wide_scalars": Case(wide_scalars, 0, inputs=lambda: [50_000]),
    "nan_and_infinity": Case(lambda: reductions((6, 32), "float32"), FLOAT32, (1, 2), inputs=not_finite),
    "int32_work": integer_work("int32"),
    "crowded_int32_work": crowded_integer_work(),
    "uint32_work": integer_work("uint32"),
    "int8_work": integer_work("int8"),
    "compared_exponentials": Case(
        lambda: each_of(
            *(lambda a, b, f=f: T.if_then_else(f(a) > b + 1, a, b) for f in (T.exp, T.exp2)),
            *(lambda a, b, f=f: T.if_then_else(f(T.sqrt(a)) > b + 2, a, b) for f in (T.exp, T.exp2)),
        ),
        FLOAT32,
    ),
    "exponentials": Case(
        lambda: unary("exp", "exp2", "exp10", "sigmoid", "tanh", "sinh", "cosh", "erf", "abs"), FLOAT32
    ),
    "logarithms": Case(
        lambda: unary("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "acosh", "asinh"), FLOAT32, values=(1.1, 4)
    ),
    "angles": Case(lambda: unary("sin", "cos", "tan", "asin", "acos", "atan", "atanh"), FLOAT32, values=(-0.9, 0.9)),
    "float16_codes": Case(lambda: each_of(lambda a, b: T.sqrt(a) - b, dtype="float16"), TF32),
    "angles_float16": Case(lambda: unary("sin", "cos", "tan", dtype="float16"), TF32),
    "pairs": Case(
        lambda: each_of(
            T.pow,
            T.atan2,
            T.fmod,
            T.hypot,
            T.max,
            T.min,
            lambda a, b: a / b,
            lambda a, b: a // b,
            lambda a, b: 1 / a - (b - 2),
            lambda a, b: (3 - a) + T.min(b, 1.5) * T.max(a, 1.25),
        ),
        FLOAT32,
        values=(1, 2),
    ),
    "roundings": Case(
        lambda: each_of(
            *(lambda a, _b, f=f: f(a) for f in (T.floor, T.ceil, T.trunc, T.round)),
            lambda a, _b: T.round(a, "ties-away-from-zero"),
            T.copysign,
            lambda a, _b: (a * 1.1).astype("bfloat16").astype("float32"),
            lambda a, _b: (a * 1.1).astype("float16").astype("float32"),
            lambda a, b: T.isnan(a + T.if_then_else(b > 0, float("nan"), 0.0)).astype("float32"),
            lambda a, _b: T.isnan(T.sqrt(a)).astype("float32"),
        ),
        FLOAT32,
        inputs=coarse_inputs,
    ),
    "functions_of_nan": Case(
        lambda: of_roots(
            *(lambda x, _b, f=f: f(x) for f in (T.exp, T.exp2, T.tanh, T.sigmoid, T.erf)),
            *(lambda x, _b, dtype=dtype: x.astype(dtype) for dtype in ("bfloat16", "float16", "int32", "uint32")),
            *(T.max, T.min, lambda x, _b: T.max(x, 0), lambda x, _b: T.max(x, 1), lambda x, _b: T.min(x, 1)),
            lambda x, _b: 1 / (x + 1),
        ),
        FLOAT32,
        inputs=coarse_inputs,
    ),
    "fits_of_nan": Case(
        lambda: of_roots(*(lambda x, _b, f=f: f(x) for f in (T.exp, T.exp2, T.tanh)), dtype="bfloat16"), SIXTEEN_BIT
    ),
    "scans_of_nan": Case(running_maxima_of_roots, FLOAT32),
    "comparisons": Case(
        lambda: each_of(*_COMPARISONS, *(lambda a, _b, test=test: test(a, -0.5) for test in _COMPARISONS)),
        0,
        inputs=coarse_inputs,
    ),
    "pieces_2x1": Case(window_kernels.every_piece, 0, grid=(2, 1)),
    "pieces_on_both_nocs": Case(window_kernels.every_piece, 0, grid=(2, 1), options={"dynamic_noc": True}),
    "hashed_offsets": scalar_case(scalar_kernels.hashed_offsets),
    "steered_by_data": scalar_case(scalar_kernels.steered, tolerance=FLOAT32),
    "shifted_parts_2x2": scalar_case(scalar_kernels.shifted_parts, "bfloat16", grid=(2, 2), returns=False),
    "embedding": scalar_case(scalar_kernels.embedding),
    "scatter_and_strides_2x1": scalar_case(scalar_kernels.scatter_and_strides, grid=(2, 1), returns=False),
    "histogram_2x2": scalar_case(scalar_kernels.histogram, grid=(2, 2), returns=False),
    "int64_steps": scalar_case(scalar_kernels.integer_steps, "int64"),
    "unpacked_nibbles": scalar_case(scalar_kernels.unpacked_nibbles),
    "scalar_floats": scalar_case(scalar_kernels.float_steps, tolerance=1e-7, returns=False),
    "int8_gemm": scalar_case(scalar_kernels.integer_gemm),
}
