"""The table of device calls, for the API of TT-Metal 0.81.1.

The printer, the init pass, the verifier and the simulator all read it. A row is one C++ function with one
choice of template arguments, and every row is run on the real stack by the tests.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tilelang.ir import nodes
from tilelang.ir.numbers import convert
from tilelang.ir.ops import REDUCTIONS
from tilelang.ir.scalar_ops import SCALAR_OPS

from ..formats import STORAGE
from .row import COMPUTE_THREADS, DATA_MOVERS, PREFIX, DeviceCall

CALLS: dict[str, DeviceCall] = {}


def device_call(node: Any) -> DeviceCall | None:
    """The row of a call, or of a statement that is just a call."""
    name = nodes.op_name(node) or ""
    return CALLS.get(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else None


def _row(
    name: str, params: str, header: str | None, actions: Mapping[str, str], cpp: str = "", **columns: Any
) -> DeviceCall:
    """`cpp` may be left out, or be just the function, where the arguments are the parameters in order."""
    names = tuple(params.split())
    cpp = cpp or name
    if not cpp.endswith(")"):
        spelled = ("float_bits({scalar})" if param == "scalar" else f"{{{param}}}" for param in names)
        cpp += f"({', '.join(spelled)})"
    if "scalar" in names:
        columns["helpers"] = ("float_bits", *columns.get("helpers", ()))
    nodes.register_op(PREFIX + name, has_effects="returns" not in columns)
    CALLS[name] = DeviceCall(name, names, cpp, header and f"api/{header}.h", actions, **columns)
    return CALLS[name]


def _control(name: str, params: str, header: str | None, threads: tuple[str, ...], **columns: Any) -> DeviceCall:
    """A call that the simulator plays with the method of the same name."""
    return _row(name, params, header, dict.fromkeys(threads, name), **columns)


# Circular buffers. Both kinds of kernel get these from the header that they always include.

_PRODUCERS, _CONSUMERS = (*DATA_MOVERS, "pack"), (*DATA_MOVERS, "unpack")
RESERVE = _control("cb_reserve_back", "cb count", None, _PRODUCERS)
PUSH = _control("cb_push_back", "cb count", None, _PRODUCERS)
WAIT = _control("cb_wait_front", "cb count", None, _CONSUMERS)
POP = _control("cb_pop_front", "cb count", None, _CONSUMERS)

# Data movement

_mover = partial(_control, header="dataflow/dataflow_api", threads=DATA_MOVERS)
WRITE_POINTER = _mover("get_write_ptr", "cb", returns="int32")
READ_POINTER = _mover("get_read_ptr", "cb", returns="int32")
READ_PAGE = _mover("noc_async_read_page", "page tensor address")
WRITE_PAGE = _mover("noc_async_write_page", "page tensor address")
READ_BARRIER = _mover("noc_async_read_barrier", "")
WRITE_BARRIER = _mover("noc_async_write_barrier", "")
WRITE_SCALER = _mover("write_scaler", "address", helpers=("tile_element", "write_scaler"))
WRITE_LANE_NUMBERS = _mover("write_lane_numbers", "address", helpers=("tile_element", "write_lane_numbers"))


def _by_storage(name: str, params: str) -> dict[str, DeviceCall]:
    """A helper that works on elements in L1 has a row for each width."""
    actions, helpers = dict.fromkeys(DATA_MOVERS, name), ("tile_element", name)
    narrow, wide = (_row(f"{name}_{n}", params, None, actions, f"{name}<uint{n}_t>", helpers=helpers) for n in (16, 32))
    return {storage: narrow if storage == "bfloat16" else wide for storage in STORAGE.values()}


FILL_OUTSIDE = _by_storage("fill_outside", "address kept_rows kept_columns rows columns value")
COPY_ELEMENT = _by_storage("copy_element", "source source_row source_column target row column")

# DST, the packer and formats

ACQUIRE = _control("tile_regs_acquire", "", "compute/reg_api", ("math",))
COMMIT = _control("tile_regs_commit", "", "compute/reg_api", ("math",))
AWAIT_DST = _control("tile_regs_wait", "", "compute/reg_api", ("pack",))
RELEASE = _control("tile_regs_release", "", "compute/reg_api", ("pack",))
# Without its template argument, pack_tile ignores the tile's position.
PACK = _control("pack_tile", "dst cb tile", "compute/pack", ("pack",), cpp="pack_tile<true>")
SET_SOURCE_FORMATS = _control("reconfig_data_format", "cb_a cb_b", "compute/reconfig_data_format", ("unpack",))
SET_PACK_FORMAT = _control("pack_reconfig_data_format", "cb", "compute/reconfig_data_format", ("pack",))
_startup = partial(_control, params="cb_a cb_b cb_out", header="compute/compute_kernel_hw_startup")
STARTUP = _startup("compute_kernel_hw_startup", threads=COMPUTE_THREADS)
MATMUL_STARTUP = _startup(
    "startup_reversed", threads=COMPUTE_THREADS, cpp="compute_kernel_hw_startup<SrcOrder::Reverse>"
)


def _init(name: str, params: str, header: str, cpp: str = "", action: str = "init", **columns: Any) -> DeviceCall:
    return CALLS.get(name) or _row(name, params, header, {"math": action}, cpp, **columns)


# From circular buffers into DST


def _move(name: str, header: str, meaning: Callable[..., Any], **columns: Any) -> DeviceCall:
    actions = {"unpack": "unpack_tile", "math": "move_to_dst"}
    return _row(name, "cb tile dst", header, actions, meaning=meaning, formats=("cb", "cb"), **columns)


def _broadcast(kind: str, meaning: Callable[..., Any]) -> DeviceCall:
    name, header, template = f"unary_bcast_{kind.lower()}", "compute/bcast", f"<BroadcastType::{kind}>"
    init = _init(f"{name}_init", "cb", header, f"unary_bcast_init{template}")
    uninit = _init(f"{name}_uninit", "cb", header, f"unary_bcast_uninit{template}", "uninit")
    return _move(name, header, meaning, cpp=f"unary_bcast{template}", init=init, uninit=uninit)


COPY = _move(
    "copy_tile",
    "compute/tile_move_copy",
    lambda x: x,
    init=_init("copy_init", "cb", "compute/tile_move_copy"),
)
TRANSPOSE = _move(
    "transpose_tile",
    "compute/transpose",
    np.transpose,
    init=_init("transpose_init", "cb", "compute/transpose"),
)
SPREAD_COLUMN = _broadcast("COL", lambda x: x[:, :1])
SPREAD_ROW = _broadcast("ROW", lambda x: x[:1, :])
SPREAD_SCALAR = _broadcast("SCALAR", lambda x: x[:1, :1])

# One call is one step along K: `rows` tiles of a, `depth` apart, times `columns` adjacent tiles of b.
MATMUL = _row(
    "matmul_block",
    "cb_a cb_b tile_a tile_b dst transpose columns rows depth",
    "compute/matmul",
    {"unpack": "unpack_factors", "math": "multiply"},
    meaning=lambda a, b, transpose: a[:, None] @ (b.swapaxes(1, 2) if transpose else b)[None],
    init=_init("matmul_block_init", "cb_a cb_b transpose columns rows depth", "compute/matmul"),
    formats=("cb_b", "cb_a"),
)


def _reduce(kind: str, combine: np.ufunc, axis: int) -> DeviceCall:
    direction = "ROW" if axis == 1 else "COL"
    name, header = f"reduce_{kind}_{direction.lower()}", "compute/reduce"
    template = f"<PoolType::{kind.upper()}, ReduceDim::REDUCE_{direction}>"
    return _row(
        name,
        "cb cb_scaler cb_out tile dst",
        header,
        {"unpack": "unpack_with_scaler", "math": "reduce"},
        f"reduce_tile{template}({{cb}}, {{cb_scaler}}, {{tile}}, 0, {{dst}})",
        meaning=lambda tiles: combine.reduce(tiles, axis=axis, keepdims=True),
        init=_init(f"{name}_init", "cb cb_scaler cb_out", header, f"reduce_init{template}"),
        uninit=_init("reduce_uninit", "cb", header, action="uninit"),
        # A row sum is a matrix product with the scaler, which swaps the operands.
        formats=("cb_scaler", "cb") if (kind, axis) == ("sum", 1) else ("cb", "cb_scaler"),
    )


# By the kind of reduction and the axis that it collapses.
REDUCE = {
    (kind, axis): _reduce(kind, combine, axis)
    for kind, combine in (("sum", np.add), ("max", np.maximum))
    for axis in (0, 1)
}

# Within DST. A call with one slot works in place.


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
    init_row = _init(init, "", header, init + template, helpers=columns.get("helpers", ()))
    columns.setdefault("cpp", name + template)
    return _row(name, params, header, {"math": "compute_in_dst"}, meaning=meaning, init=init_row, **columns)


def _as(kind: str, operation: Callable[..., Any]) -> Callable[..., Any]:
    """`operation` on tiles that are read, and written back, as the given kind of number."""
    dtype = "float32" if kind == "float" else kind
    return lambda *tiles: np.asarray(operation(*(x.view(dtype) for x in tiles)), dtype).view(np.float32)


def _custom(name: str, params: str, meaning: Callable[..., Any], cpp: str, *helpers: str) -> DeviceCall:
    init = _init("custom_sfpu_init", "", f"compute/{_API}", helpers=("custom_sfpu",))
    columns = {"meaning": meaning, "init": init, "helpers": ("custom_sfpu", *helpers, cpp.split("<")[0])}
    return _row(name, params, f"compute/{_API}", {"math": "compute_in_dst"}, cpp, **columns)


def _typecast(source: str, target: str, meaning: Callable[..., Any], **columns: Any) -> DeviceCall:
    name, header = f"typecast_{source}_{target}".lower(), f"compute/{_UNARY}typecast"
    template = f"<(uint32_t)DataFormat::{source}, (uint32_t)DataFormat::{target}>"
    init = _init(f"{name}_init", "", header, f"typecast_tile_init{template}")
    return _row(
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
    "float16": _custom("round_to_float16_tile", "dst", partial(convert, dtype="float16"), "round_to_float16_tile"),
}
MASK_BITS = _sfpu(
    "bitwise_and_tile",
    "dst bits",
    _UNARY + "bitwise",
    lambda x, bits: (x.view(np.uint32) & np.uint32(bits & 0xFFFFFFFF)).view(np.float32),
    cpp="bitwise_and_tile<DataFormat::Int32>",
)
TRANSPOSE_IN_DST = _sfpu("transpose_dest", "dst", "transpose_dest", np.transpose, template="<DST_ACCUM_MODE>")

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
