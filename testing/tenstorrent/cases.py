"""Small kernels that run both on the built-in simulator and on the real stack. Together they make every device call."""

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
from .call_kernels import (
    accumulate_in_place,
    along_rows,
    broadcasts,
    chain,
    coarse_inputs,
    each_of,
    every_magnitude,
    first_extremes,
    integers,
    not_finite,
    of_roots,
    reducer_epoch,
    reductions,
    regrouped,
    running_maxima_of_roots,
    scaled_rows,
    single_product,
    split_k,
    swapped_pairs,
    through_float16,
    unary,
    warp_totals,
    wide_scalars,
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
