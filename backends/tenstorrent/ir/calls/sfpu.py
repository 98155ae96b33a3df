"""The calls that work within DST, on the SFPU. A call with one slot works in place.

Each is right for every number and infinity, but for the approximate fits. Those in `WITH_NAN` are wrong for NaN.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilelang.ir.numbers import convert
from tilelang.ir.ops import REDUCTIONS
from tilelang.ir.scalar_ops import SCALAR_OPS

from . import sfpu_meanings as meanings
from .row import DeviceCall
from .sfpu_meanings import Meaning, arithmetic, as_computed, by_rank, for_nan, of_flushed, unsigned, with_sound_nan
from .sfpu_rows import API, IN_DST, PAIR, UNARY, by_faces, by_lanes, custom, header_of, library, sfpu_init
from .sfpu_steps import add_step
from .table import CALLS, add_init, add_row

_BINARY, _TRIGONOMETRY = "eltwise_binary_sfpu", UNARY + "trigonometry"
_ROUTINE = "ckernel::sfpu::"  # where TT-Metal keeps its routines for one vector


def _exactly(function: str) -> Meaning:
    return arithmetic(SCALAR_OPS[function].meaning)


def _as(kind: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    """`operation` on tiles that are read, and written back, as the given kind of integer."""
    return lambda *tiles: np.asarray(operation(*(x.view(kind) for x in tiles)), kind).view(np.float32)


def _typecast(source: str, target: str, meaning: Meaning, **columns: Any) -> DeviceCall:
    name, header = f"typecast_{source}_{target}".lower(), UNARY + "typecast"
    template = f"<(uint32_t)DataFormat::{source}, (uint32_t)DataFormat::{target}>"
    init = sfpu_init(f"{name}_init", header, f"typecast_tile_init{template}")
    cpp = f"typecast_tile{template}"
    return add_row(name, "dst", f"compute/{header}", IN_DST, cpp, meaning=meaning, init=init, **columns)


def _mended(name: str, params: str, header: str, meaning: Meaning, lane: str, helper: str, **more: Any) -> DeviceCall:
    """Our code in place of the library's call of this name, after that call's init."""
    return by_lanes(name, params, meaning, lane, helper, init=sfpu_init(f"{name}_init", header), **more)


_FUNCTION_HEADERS = {
    API: "exp2 log tanh",
    UNARY + "exp": "exp",
    UNARY + "sqrt": "sqrt",
    UNARY + "log1p": "log1p",
    _TRIGONOMETRY: "asin acos atan sinh cosh asinh acosh atanh",
}
_ANGLES = {"sin": "lane_sine<false>", "cos": "lane_sine<true>", "tan": "lane_tangent"}
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_rounding = partial(library, params="dst", header=UNARY + "rounding", init="rounding_op_tile_init")
_with_scalar = partial(
    library, params="dst scalar", header=UNARY + "binop_with_scalar", init="binop_with_scalar_tile_init"
)
_RSQRT = f"on_flushed<{_ROUTINE}_calculate_sqrt_body_<false, true, false>>"
_ATAN2 = f"on_scaled<{_ROUTINE}_sfpu_atan2_<false, DST_ACCUM_MODE>>"
_RECIPROCAL = f"{_ROUTINE}sfpu_reciprocal_iter<2>"

# By the name of the scalar function that each computes.
FUNCTIONS = {
    **{
        name: library(f"{name}_tile", "dst", header, _exactly(name))
        for header, names in _FUNCTION_HEADERS.items()
        for name in names.split()
    },
    **{
        name: _mended(f"{name}_tile", "dst", _TRIGONOMETRY, with_sound_nan(_exactly(name)), lane, "lane_angles")
        for name, lane in _ANGLES.items()
    },
    **{name: _rounding(f"{name}_tile", meaning=SCALAR_OPS[name].meaning) for name in ("floor", "ceil", "trunc")},
    "nearbyint": _rounding("round_tile", meaning=np.rint, cpp="round_tile({dst}, 0)"),
    "isnan": library("isnan_tile", "dst", UNARY + "isinf_isnan", np.isnan),
    "sigmoid": library("sigmoid_tile", "dst", API, for_nan(_exactly("sigmoid"), -np.inf, -np.inf)),
    "erf": library("erf_tile", "dst", UNARY + "erf_erfc", for_nan(_exactly("erf"), np.inf), template="<false>"),
    # The library's leaves the sign of a NaN.
    "abs": _mended("abs_tile", "dst", API, np.abs, "magnitude_of", "lanewise", is_short=True),
    # The library's are wrong for subnormal numbers, and atan2 for the greatest too.
    "rsqrt": _mended("rsqrt_tile", "dst", UNARY + "rsqrt", _exactly("rsqrt"), _RSQRT, "library_lanes"),
    "atan2": _mended("atan2_binary_tile", PAIR, "atan2", _exactly("atan2"), _ATAN2, "library_lanes"),
    "pow": _mended("power_binary_tile", PAIR, _BINARY, with_sound_nan(_exactly("pow")), "lane_pow", "lane_pow"),
    "fmod": _mended(
        "fmod_binary_tile", PAIR, "binary_fmod", with_sound_nan(_exactly("fmod")), "lane_fmod", "lane_division"
    ),
    "exp10": by_lanes("exp10_tile", "dst", with_sound_nan(_exactly("exp10")), "lane_exp<Base10>", "lane_exp"),
    "hypot": by_lanes("hypot_tiles", PAIR, arithmetic(partial(np.hypot, dtype=float)), "lane_hypot", "lane_hypot"),
}
# The library's own routines are five times as fast, and right for every float16.
OF_FLOAT16 = {
    name: library(
        f"{name}_tile_of_float16", "dst", _TRIGONOMETRY, _exactly(name), f"{name}_tile_init", cpp=f"{name}_tile"
    )
    for name in _ANGLES
}


def _fit(function: str, grade: str, meaning: Meaning, template: str) -> DeviceCall:
    name, header = f"{function}_tile", header_of(FUNCTIONS[function])
    init = sfpu_init(f"{name}_{grade}_init", header, f"{name}_init<{template}>")
    cpp = f"{name}<{template}>"
    return add_row(f"{name}_{grade}", "dst", f"compute/{header}", IN_DST, cpp, meaning=meaning, init=init)


def _to_bfloat16(function: str) -> Meaning:
    return lambda x: meanings.flushed(convert(convert(SCALAR_OPS[function].meaning(x), "bfloat16"), "float32"))


# The fit that a 16-bit DST gets, for results that need no more than bfloat16 in a 32-bit one. It rounds to that.
_TANH = FUNCTIONS["tanh"]
TO_BFLOAT16 = {_TANH: _fit("tanh", "bfloat16", for_nan(_to_bfloat16("tanh"), np.inf), "false, false")}
# The piecewise linear fit of `math_approx_mode`.
APPROXIMATE = {_TANH: _fit("tanh", "approximate", meanings.approximate_tanh, "true")}


def _comparison_with_scalar(name: str, test: Meaning) -> DeviceCall:
    init = sfpu_init(f"unary_{name}_tile_init", UNARY + "comp")
    return by_faces(
        f"unary_{name}_tile", "dst scalar", test, f"compare_face<Test::{name}>(scalar)", "compare_face", init
    )


# By operator: on two tiles, and on a tile and a scalar. "rsub" subtracts the tile from the scalar.
ON_TILES = {
    "add": library("add_binary_tile", PAIR, _BINARY, as_computed(np.add)),
    "sub": library("sub_binary_tile", PAIR, _BINARY, as_computed(np.subtract)),
    "mul": library("mul_binary_tile", PAIR, _BINARY, arithmetic(np.multiply)),
    "div": library("div_binary_tile", PAIR, _BINARY, arithmetic(np.divide)),
    "max": library("binary_max_tile", PAIR, "binary_max_min", by_rank(np.maximum)),
    "min": library("binary_min_tile", PAIR, "binary_max_min", by_rank(np.minimum)),
    **{name: library(f"{name}_binary_tile", PAIR, _BINARY, of_flushed(test)) for name, test in _COMPARISONS.items()},
}
ON_SCALAR = {
    "add": _with_scalar("add_unary_tile", meaning=as_computed(np.add)),
    "sub": _with_scalar("sub_unary_tile", meaning=as_computed(np.subtract)),
    "rsub": _with_scalar("rsub_unary_tile", meaning=as_computed(lambda x, scalar: scalar - x)),
    "mul": _with_scalar("mul_unary_tile", meaning=arithmetic(np.multiply)),
    "max": library("unary_max_tile", "dst scalar", API, by_rank(np.maximum)),
    "min": library("unary_min_tile", "dst scalar", API, by_rank(np.minimum)),
    **{name: _comparison_with_scalar(name, test) for name, test in _COMPARISONS.items()},
}

FILL = library("fill_tile", "dst_out value", UNARY + "fill", lambda value: value, yields="float32")
RELU = library("relu_tile", "dst", UNARY + "relu", lambda x: by_rank(np.maximum)(x, 0))
SQUARE = library("square_tile", "dst", API, unsigned(as_computed(np.square)))
# Blackhole's own call loses up to 16 bits from 1e35 on, where its correction underflows.
RECIPROCAL = _mended(
    "recip_tile", "dst", UNARY + "recip", for_nan(arithmetic(np.reciprocal), np.inf), _RECIPROCAL, "lanewise", copies=8
)
QUOTIENT_FOR_FLOOR = by_lanes(
    "quotient_tiles", PAIR, as_computed(meanings.quotient_for_floor), "lane_quotient", "lane_division"
)
# For a divisor that is the same all along each row, in a 32-bit DST.
DIVIDE_ROWS = custom(
    "divide_rows_tile",
    PAIR,
    arithmetic(lambda a, b: a / b[:, :1]),
    "divide_rows_tile",
    "combine",
    "lane_reciprocal",
)
_CHOICE = "dst_condition dst_a dst_b dst_out"
WHERE = library("where_tile", _CHOICE, UNARY + "where", np.where, cpp="where_tile<DataFormat::Float32>")
SELECT = custom("select_tile", _CHOICE, np.where, "select_tile")
SELECT_BITS = custom("select_bits", _CHOICE, np.where, "select_bits")
ROUND_TO = {
    "bfloat16": _typecast("Float32", "Float16_b", meanings.rounded_bits("bfloat16", 16)),
    "float16": add_step("round_to_float16_tile", "dst", for_nan(partial(convert, dtype="float16"), np.inf), "float32"),
}
MASK_BITS = library(
    "bitwise_and_tile",
    "dst bits",
    UNARY + "bitwise",
    lambda x, bits: (x.view(np.uint32) & np.uint32(bits & 0xFFFFFFFF)).view(np.float32),
    cpp="bitwise_and_tile<DataFormat::Int32>",
)
# It goes through the FPU's registers, so its init cancels the FPU's.
TRANSPOSE_IN_DST = add_row(
    "transpose_dest",
    "dst",
    "compute/transpose_dest",
    IN_DST,
    "transpose_dest<DST_ACCUM_MODE>",
    meaning=np.transpose,
    init=add_init("transpose_dest_init", "", "compute/transpose_dest", "transpose_dest_init<DST_ACCUM_MODE>"),
)

# Reductions and scans at DST's full precision, by the kind of reduction and of number.

FOLDS = {
    ("sum", "float"): "Sum", ("max", "float"): "Max", ("min", "float"): "Min",
    ("sum", "int32"): "IntSum", ("max", "int32"): "IntMax", ("min", "int32"): "IntMin",
    ("sum", "uint32"): "IntSum", ("max", "uint32"): "UintMax", ("min", "uint32"): "UintMin",
    **{(f"bit{name.lower()}", kind): name for name in ("And", "Or", "Xor") for kind in ("int32", "uint32")},
}  # fmt: skip


def _folding(
    function: str, params: str, meaning: Callable[..., Any], key: tuple[str, str], flag: str = ""
) -> DeviceCall:
    """`meaning` takes the NumPy function that combines two numbers, and then the tiles."""
    name = "_".join(filter(None, (function, FOLDS[key].lower(), flag)))
    cpp = f"{function}<{', '.join(filter(None, (f'Fold::{FOLDS[key]}', flag)))}>"
    folded = partial(meaning, REDUCTIONS[key[0]].combine)
    if key[1] != "float":
        on_tiles = _as(key[1], folded)
    elif key[0] == "sum":
        on_tiles = as_computed(folded)
    else:
        on_tiles = meanings.skipping_second_nan(by_rank(folded)) if params == PAIR else by_rank(folded)
    return CALLS.get(name) or custom(name, params, on_tiles, cpp, "combine")


def _scan(reverse: bool, combine: np.ufunc, x: np.ndarray) -> np.ndarray:
    step = -1 if reverse else 1
    return combine.accumulate(x[:, ::step], axis=1, dtype=x.dtype)[:, ::step]


COMBINE = {key: _folding("combine_tiles", PAIR, lambda combine, a, b: combine(a, b), key) for key in FOLDS}
FOLD_ROWS = {
    key: _folding("fold_rows_tile", "dst", lambda combine, x: combine.reduce(x, 1, x.dtype, keepdims=True), key)
    for key in FOLDS
}
SCAN_ROWS = {
    (*key, reverse): _folding("scan_rows_tile", "dst", partial(_scan, reverse), key, str(reverse).lower())
    for key in FOLDS
    if key[0] in ("sum", "max")
    for reverse in (False, True)
}

# Integers


def _on_integers(name: str, header: str, operation: np.ufunc, kind: str = "int32", **columns: Any) -> DeviceCall:
    return library(name, PAIR, header, _as(kind, operation), cpp=f"{name}<DataFormat::Int32>", **columns)


_shift = partial(_on_integers, header="binary_shift", init="binary_shift_tile_init")
_EITHER_SIGN = {
    "sub": _on_integers("sub_int_tile", "sub_int_sfpu", np.subtract),
    "mul": custom("multiply_integer_tiles", PAIR, _as("int32", np.multiply), "multiply_integer_tiles"),
    "shl": _shift("binary_left_shift_tile", operation=np.left_shift),
}
_OPERATORS = {"sum": "add", "max": "max", "min": "min", "bitand": "and", "bitor": "or", "bitxor": "xor"}

# By operator and kind of number.
ON_INTEGERS = {
    **{(_OPERATORS[reduction], kind): row for (reduction, kind), row in COMBINE.items() if kind != "float"},
    **{(operator, kind): row for operator, row in _EITHER_SIGN.items() for kind in ("int32", "uint32")},
    ("shr", "int32"): _shift("binary_right_shift_tile", operation=np.right_shift),
    ("shr", "uint32"): _shift("binary_logical_right_shift_tile", operation=np.right_shift, kind="uint32"),
}
FILL_INTEGER = library(
    "fill_tile_int",
    "dst_out bits",
    UNARY + "fill",
    lambda bits: np.uint32(bits & 0xFFFFFFFF).view(np.float32),
    init="fill_tile_init",
    cpp="fill_tile_int<DataFormat::Int32>",
    yields="int32",
)
_INTEGER_FORMATS = {"int32": "Int32", "uint32": "UInt32"}
TO_FLOAT = {
    kind: _typecast(name, "Float32", lambda x, kind=kind: x.view(kind).astype(np.float32), yields="float32")
    for kind, name in _INTEGER_FORMATS.items()
}
TO_INTEGER = {
    kind: _typecast(
        "Float32", name, for_nan(lambda x, kind=kind: convert(x, kind).view(np.float32), np.inf), yields="int32"
    )
    for kind, name in _INTEGER_FORMATS.items()
}

# NaN


def _with_nan(make: Callable[..., DeviceCall], row: DeviceCall, *how: Any, **more: Any) -> dict[DeviceCall, DeviceCall]:
    return {row: make(f"{row.name}_with_nan", " ".join(row.params), *how, **more)}


def _after_mending(row: DeviceCall, lane: str, helper: str, stand_in: float) -> dict[DeviceCall, DeviceCall]:
    """The same call, after `lane` has put a number in the place of each NaN."""
    assert row.meaning is not None
    meaning = for_nan(row.meaning, stand_in, stand_in)
    return _with_nan(by_lanes, row, meaning, lane, helper, is_short=True, init=row.init, then=row)


def _rows_with_nan() -> dict[DeviceCall, DeviceCall]:
    short = partial(by_lanes, is_short=True)
    rows = _with_nan(short, RELU, lambda x: np.where(x > 0, x, np.float32(0)), "lane_relu", "lane_extremes")
    for name, meaning in {"max": meanings.skipping_nan(np.maximum), "min": meanings.skipping_nan(np.minimum)}.items():
        for row in (ON_TILES[name], ON_SCALAR[name]):
            rows |= _with_nan(short, row, meaning, f"lane_{name}", "lane_extremes")
    rounded = {dtype: with_sound_nan(partial(convert, dtype=dtype)) for dtype in ROUND_TO}
    rows |= _with_nan(short, ROUND_TO["bfloat16"], rounded["bfloat16"], "lane_bfloat16_with_nan", "lane_bfloat16")
    rows |= _with_nan(add_step, ROUND_TO["float16"], rounded["float16"], "float32")
    for row in TO_INTEGER.values():
        rows |= _after_mending(row, "zero_for_nan", "lanewise", 0)
    for row in (FOLD_ROWS["max", "float"], *(SCAN_ROWS["max", "float", reverse] for reverse in (False, True))):
        rows |= _after_mending(row, "least_for_nan", "lane_extremes", -np.inf)

    sigmoid, erf, tanh = (FUNCTIONS[name] for name in ("sigmoid", "erf", "tanh"))
    for row, meaning, lane in (
        (RECIPROCAL, arithmetic(np.reciprocal), _RECIPROCAL),
        (sigmoid, _exactly("sigmoid"), f"{_ROUTINE}_sfpu_sigmoid_<DST_ACCUM_MODE>"),
    ):
        rows |= _with_nan(
            by_lanes, row, with_sound_nan(meaning), f"keeping_nan<{lane}>", "library_lanes", init=row.init
        )
    face = f"face_but_for_nan<{_ROUTINE}calculate_erf<false, 1>>()"
    rows |= _with_nan(by_faces, erf, _exactly("erf"), face, "library_lanes", erf.init)

    # In a 32-bit DST, these give NaN for NaN, but on Wormhole it may be negative.
    for name, lane in {"exp": "_sfpu_exp_accurate_<true>", "exp2": "_sfpu_exp2_fp32_accurate_"}.items():
        row, meaning = FUNCTIONS[name], with_sound_nan(_exactly(name))
        rows |= _with_nan(by_lanes, row, meaning, f"without_sign<{_ROUTINE}{lane}>", "library_lanes", init=row.init)
    # In a 16-bit DST this is its fit, which loses NaN.
    rows |= _with_nan(by_faces, tanh, with_sound_nan(_exactly("tanh")), "tanh_face()", "tanh_with_nan", tanh.init)
    fit, meaning = TO_BFLOAT16[tanh], with_sound_nan(_to_bfloat16("tanh"))
    rows |= _with_nan(by_faces, fit, meaning, "tanh_face_to_bfloat16()", "tanh_with_nan", fit.init)
    return rows | {rough: rows[exact] for exact, rough in APPROXIMATE.items()}


# Each call that is wrong for NaN, and a dearer one with the same parameters that is right.
WITH_NAN = _rows_with_nan()

_NEVER_NEGATIVE = [FUNCTIONS[name] for name in ("exp", "exp2", "exp10", "sigmoid", "abs")] + [SQUARE]
# The calls, and their steps in chains, that never give a NaN with its sign set. One that is in `WITH_NAN` must be given
# no NaN. The roundings of `WITH_NAN` keep this true, as all their NaNs are positive.
CLEAR_SIGN = frozenset({*_NEVER_NEGATIVE, *(WITH_NAN[row] for row in _NEVER_NEGATIVE if row in WITH_NAN)})
