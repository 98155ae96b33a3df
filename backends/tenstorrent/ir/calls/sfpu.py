"""The calls that work within DST, on the SFPU. A call with one slot works in place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilelang.ir.numbers import convert
from tilelang.ir.ops import REDUCTIONS
from tilelang.ir.scalar_ops import SCALAR_OPS

from .. import numerics
from .row import DeviceCall
from .table import CALLS, add_init, add_row


def _sfpu(
    name: str,
    params: str,
    header: str,
    meaning: Callable[..., Any],
    init: str = "",
    template: str = "",
    **columns: Any,
) -> DeviceCall:
    header, init = f"compute/{header}", init or f"{name}_init"
    init_row = add_init(init, "", header, init + template, units=("sfpu",))
    columns.setdefault("cpp", name + template)
    return add_row(name, params, header, {"math": "compute_in_dst"}, meaning=meaning, init=init_row, **columns)


def _as(kind: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    """`operation` on tiles that are read, and written back, as the given kind of number."""
    dtype = "float32" if kind == "float" else kind
    return lambda *tiles: np.asarray(operation(*(x.view(dtype) for x in tiles)), dtype).view(np.float32)


def _custom(name: str, params: str, meaning: Callable[..., Any], cpp: str, *helpers: str) -> DeviceCall:
    columns = {"meaning": meaning, "init": CUSTOM_INIT, "helpers": ("custom_sfpu", *helpers, cpp.split("<")[0])}
    return add_row(name, params, f"compute/{_API}", {"math": "compute_in_dst"}, cpp, **columns)


def _typecast(source: str, target: str, meaning: Callable[..., Any], **columns: Any) -> DeviceCall:
    name, header = f"typecast_{source}_{target}".lower(), f"compute/{_UNARY}typecast"
    template = f"<(uint32_t)DataFormat::{source}, (uint32_t)DataFormat::{target}>"
    init = add_init(f"{name}_init", "", header, f"typecast_tile_init{template}", units=("sfpu",))
    return add_row(
        name,
        "dst",
        header,
        {"math": "compute_in_dst"},
        f"typecast_tile{template}",
        meaning=meaning,
        init=init,
        **columns,
    )


_API, _UNARY, _BINARY = "compute_kernel_api", "eltwise_unary/", "eltwise_binary_sfpu"
_PAIR = "dst_a dst_b dst_out"
CUSTOM_INIT = add_init("custom_sfpu_init", "", f"compute/{_API}", helpers=("custom_sfpu",), units=("sfpu",))
_FUNCTION_HEADERS = {
    _API: "abs exp2 log sigmoid tanh",
    _UNARY + "exp": "exp",
    _UNARY + "sqrt": "sqrt",
    _UNARY + "rsqrt": "rsqrt",
    _UNARY + "log1p": "log1p",
    _UNARY + "isinf_isnan": "isnan",
    _UNARY + "trigonometry": "sin cos tan asin acos atan sinh cosh asinh acosh atanh",
}
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_rounding = partial(_sfpu, params="dst", header=_UNARY + "rounding", init="rounding_op_tile_init")
_with_scalar = partial(
    _sfpu, params="dst scalar", header=_UNARY + "binop_with_scalar", init="binop_with_scalar_tile_init"
)

# By the name of the scalar function that each computes.
FUNCTIONS = {
    **{
        name: _sfpu(f"{name}_tile", "dst", header, SCALAR_OPS[name].meaning)
        for header, names in _FUNCTION_HEADERS.items()
        for name in names.split()
    },
    **{name: _rounding(f"{name}_tile", meaning=SCALAR_OPS[name].meaning) for name in ("floor", "ceil", "trunc")},
    "nearbyint": _rounding("round_tile", meaning=np.rint, cpp="round_tile({dst}, 0)"),
    "erf": _sfpu("erf_tile", "dst", _UNARY + "erf_erfc", SCALAR_OPS["erf"].meaning, template="<false>"),
    "pow": _sfpu("power_binary_tile", _PAIR, _BINARY, np.power),
    "atan2": _sfpu("atan2_binary_tile", _PAIR, "atan2", np.arctan2),
    "fmod": _sfpu("fmod_binary_tile", _PAIR, "binary_fmod", np.fmod),
}


def _fit(function: str, grade: str, meaning: Callable[..., Any], init_template: str, template: str) -> DeviceCall:
    name, exact = f"{function}_tile", FUNCTIONS[function]
    header = str(exact.header).removeprefix("api/").removesuffix(".h")
    init = add_init(f"{name}_{grade}_init", "", header, f"{name}_init<{init_template}>", units=("sfpu",))
    actions = {"math": "compute_in_dst"}
    return add_row(f"{name}_{grade}", "dst", header, actions, f"{name}<{template}>", meaning=meaning, init=init)


def _to_bfloat16(function: str) -> Callable[..., Any]:
    return lambda x: numerics.round_to_bfloat16(np.asarray(SCALAR_OPS[function].meaning(x), np.float32))


# The fits that a 16-bit DST gets, for results that need no more than bfloat16 in a 32-bit one. They round to that.
_CLAMPED = "InputClamping::ClampToNegative"
TO_BFLOAT16 = {
    FUNCTIONS[function]: _fit(function, "bfloat16", _to_bfloat16(function), *templates)
    for function, templates in {
        "exp": (f"false, 0x3F800000, {_CLAMPED}, false", f"false, false, {_CLAMPED}, 8, false"),
        "exp2": ("false", "false"),
        "tanh": ("false, false", "false, false"),
    }.items()
}
# The piecewise linear fits of `math_approx_mode`.
APPROXIMATE = {
    FUNCTIONS["exp"]: _fit("exp", "approximate", numerics.approximate_exp, "true", "true"),
    FUNCTIONS["tanh"]: _fit("tanh", "approximate", numerics.approximate_tanh, "true", "true"),
}

# By operator: on two tiles, and on a tile and a scalar. "rsub" subtracts the tile from the scalar.
ON_TILES = {
    "add": _sfpu("add_binary_tile", _PAIR, _BINARY, np.add),
    "sub": _sfpu("sub_binary_tile", _PAIR, _BINARY, np.subtract),
    "mul": _sfpu("mul_binary_tile", _PAIR, _BINARY, np.multiply),
    "div": _sfpu("div_binary_tile", _PAIR, _BINARY, np.divide),
    "max": _sfpu("binary_max_tile", _PAIR, "binary_max_min", np.maximum),
    "min": _sfpu("binary_min_tile", _PAIR, "binary_max_min", np.fmin),
    **{name: _sfpu(f"{name}_binary_tile", _PAIR, _BINARY, test) for name, test in _COMPARISONS.items()},
}
ON_SCALAR = {
    "add": _with_scalar("add_unary_tile", meaning=np.add),
    "sub": _with_scalar("sub_unary_tile", meaning=np.subtract),
    "rsub": _with_scalar("rsub_unary_tile", meaning=lambda x, scalar: scalar - x),
    "mul": _with_scalar("mul_unary_tile", meaning=np.multiply),
    "max": _sfpu("unary_max_tile", "dst scalar", _API, np.maximum),
    "min": _sfpu("unary_min_tile", "dst scalar", _API, np.fmin),
    **{name: _sfpu(f"unary_{name}_tile", "dst scalar", _UNARY + "comp", test) for name, test in _COMPARISONS.items()},
}

FILL = _sfpu("fill_tile", "dst_out value", _UNARY + "fill", lambda value: value, yields="float32")
RELU = _sfpu("relu_tile", "dst", _UNARY + "relu", lambda x: np.maximum(x, 0))
SQUARE = _sfpu("square_tile", "dst", _API, np.square)
RECIPROCAL = _sfpu("recip_tile", "dst", _UNARY + "recip", np.reciprocal)
_CHOICE = "dst_condition dst_a dst_b dst_out"
WHERE = _sfpu("where_tile", _CHOICE, _UNARY + "where", np.where, cpp="where_tile<DataFormat::Float32>")
SELECT = _custom("select_tile", _CHOICE, np.where, "select_tile")
ROUND_TO = {
    "bfloat16": _typecast("Float32", "Float16_b", partial(convert, dtype="bfloat16")),
    "float16": _custom(
        "round_to_float16_tile", "dst", partial(convert, dtype="float16"), "round_to_float16_tile", "lane_float16"
    ),
}
MASK_BITS = _sfpu(
    "bitwise_and_tile",
    "dst bits",
    _UNARY + "bitwise",
    lambda x, bits: (x.view(np.uint32) & np.uint32(bits & 0xFFFFFFFF)).view(np.float32),
    cpp="bitwise_and_tile<DataFormat::Int32>",
)
# It goes through the FPU's registers, so its init cancels the FPU's.
TRANSPOSE_IN_DST = add_row(
    "transpose_dest",
    "dst",
    "compute/transpose_dest",
    {"math": "compute_in_dst"},
    "transpose_dest<DST_ACCUM_MODE>",
    meaning=np.transpose,
    init=add_init("transpose_dest_init", "", "compute/transpose_dest", "transpose_dest_init<DST_ACCUM_MODE>"),
)

# Reductions and scans at DST's full precision, by the kind of reduction and of number.

_FOLDS = {
    ("sum", "float"): "Sum", ("max", "float"): "Max", ("min", "float"): "Min",
    ("sum", "int32"): "IntSum", ("max", "int32"): "IntMax", ("min", "int32"): "IntMin",
    ("sum", "uint32"): "IntSum", ("max", "uint32"): "UintMax", ("min", "uint32"): "UintMin",
    **{(f"bit{name.lower()}", kind): name for name in ("And", "Or", "Xor") for kind in ("int32", "uint32")},
}  # fmt: skip


def _folding(
    function: str, params: str, meaning: Callable[..., Any], key: tuple[str, str], flag: str = ""
) -> DeviceCall:
    """`meaning` takes the NumPy function that combines two numbers, and then the tiles."""
    name = "_".join(filter(None, (function, _FOLDS[key].lower(), flag)))
    cpp = f"{function}<{', '.join(filter(None, (f'Fold::{_FOLDS[key]}', flag)))}>"
    return CALLS.get(name) or _custom(
        name, params, _as(key[1], partial(meaning, REDUCTIONS[key[0]].combine)), cpp, "combine"
    )


def _scan(reverse: bool, combine: np.ufunc, x: np.ndarray) -> np.ndarray:
    step = -1 if reverse else 1
    return combine.accumulate(x[:, ::step], axis=1, dtype=x.dtype)[:, ::step]


COMBINE = {key: _folding("combine_tiles", _PAIR, lambda combine, a, b: combine(a, b), key) for key in _FOLDS}
FOLD_ROWS = {
    key: _folding("fold_rows_tile", "dst", lambda combine, x: combine.reduce(x, 1, x.dtype, keepdims=True), key)
    for key in _FOLDS
}
SCAN_ROWS = {
    (*key, reverse): _folding("scan_rows_tile", "dst", partial(_scan, reverse), key, str(reverse).lower())
    for key in _FOLDS
    if key[0] in ("sum", "max")
    for reverse in (False, True)
}

# Integers


def _on_integers(name: str, header: str, operation: np.ufunc, kind: str = "int32", **columns: Any) -> DeviceCall:
    return _sfpu(name, _PAIR, header, _as(kind, operation), cpp=f"{name}<DataFormat::Int32>", **columns)


_shift = partial(_on_integers, header="binary_shift", init="binary_shift_tile_init")
_EITHER_SIGN = {
    "sub": _on_integers("sub_int_tile", "sub_int_sfpu", np.subtract),
    "mul": _custom("multiply_integer_tiles", _PAIR, _as("int32", np.multiply), "multiply_integer_tiles"),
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
FILL_INTEGER = _sfpu(
    "fill_tile_int",
    "dst_out bits",
    _UNARY + "fill",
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
    kind: _typecast("Float32", name, lambda x, kind=kind: convert(x, kind).view(np.float32), yields="int32")
    for kind, name in _INTEGER_FORMATS.items()
}
