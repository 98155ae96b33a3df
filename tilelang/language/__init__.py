"""The TileLang language: `import tilelang.language as T`."""

from typing import Any as _Any

from .allocate import alloc_fragment, alloc_local, alloc_shared, alloc_var
from .copy_op import copy
from .fill_op import clear, fill
from .gemm_op import GemmWarpPolicy, gemm
from .hints import Fragment, Layout, annotate_layout, annotate_safe_value
from .hints import ignored as _ignored
from .loops import Kernel, Parallel, Pipelined, grid, serial, unroll, vectorized
from .math_op import (
    And,
    Cast,
    Not,
    Or,
    Select,
    abs,
    acos,
    acosh,
    align_up,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cast,
    ceil,
    ceildiv,
    clamp,
    clz,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    floor,
    floordiv,
    floormod,
    fmod,
    hypot,
    if_then_else,
    infinity,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    max,
    max_value,
    min,
    min_value,
    nearbyint,
    popcount,
    pow,
    reinterpret,
    round,
    rsqrt,
    shift_left,
    shift_right,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)
from .reduce_op import (
    _with_nan_keyword,
    finalize_reducer,
    reduce,
    reduce_abssum,
    reduce_argmax,
    reduce_argmin,
    reduce_bitand,
    reduce_bitor,
    reduce_bitxor,
    reduce_sum,
    reducer_init,
    reducer_update,
    warp_reduce_bitand,
    warp_reduce_bitor,
    warp_reduce_max,
    warp_reduce_min,
    warp_reduce_sum,
)
from .reducer import alloc_reducer
from .scalar import DType as dtype
from .scan_op import cummax, cumsum
from .tensors import FragmentBuffer, Ref, SharedBuffer, Tensor, const, dynamic, empty
from .thread_op import (
    get_block_binding,
    get_block_bindings,
    get_block_extent,
    get_block_extents,
    get_thread_binding,
    get_thread_bindings,
    get_thread_extent,
    get_thread_extents,
    shfl_down,
    shfl_sync,
    shfl_up,
    shfl_xor,
    sync_threads,
    sync_warp,
)
from .tracer.function import macro, prim_func
from .unsupported import missing_name as _missing_name
from .view_op import reshape, view

reduce_max = _with_nan_keyword("max")
reduce_absmax = _with_nan_keyword("absmax")
reduce_min = _with_nan_keyword("min")

bool = dtype("bool")
int8, int16, int32, int64 = dtype("int8"), dtype("int16"), dtype("int32"), dtype("int64")
uint8, uint16, uint32, uint64 = dtype("uint8"), dtype("uint16"), dtype("uint32"), dtype("uint64")
float16, float32, float64 = dtype("float16"), dtype("float32"), dtype("float64")
bfloat16, float8_e4m3fn, float8_e5m2 = dtype("bfloat16"), dtype("float8_e4m3fn"), dtype("float8_e5m2")

# Other spellings.
half, float, double = float16, float32, float64
short, int, long, uint = int16, int32, int64, uint32
Serial, Unroll, Vectorized = serial, unroll, vectorized
Buffer = Tensor
async_copy = copy
cdiv = ceildiv
symbolic = dynamic

# Hints for GPUs.
assume = use_swizzle = fence_proxy_async = pdl_sync = pdl_trigger = _ignored
ptx_commit_group = ptx_wait_group = _ignored
annotate_compile_flags = annotate_pass_configs = annotate_l2_hit_ratio = _ignored
annotate_min_blocks_per_sm = annotate_restrict_buffers = _ignored
annotate_consumer_reg_alloc = annotate_producer_reg_dealloc = disable_warp_group_reg_alloc = _ignored
set_max_nreg = no_set_max_nreg = inc_max_nreg = dec_max_nreg = _ignored

__all__ = [
    "And", "Buffer", "Cast", "Fragment", "FragmentBuffer", "GemmWarpPolicy", "Kernel", "Layout", "Not", "Or",
    "Parallel", "Pipelined", "Ref", "Select", "Serial", "SharedBuffer", "Tensor", "Unroll", "Vectorized",
    "abs", "acos", "acosh", "align_up", "alloc_fragment", "alloc_local", "alloc_reducer", "alloc_shared",
    "alloc_var", "annotate_compile_flags", "annotate_consumer_reg_alloc", "annotate_l2_hit_ratio",
    "annotate_layout", "annotate_min_blocks_per_sm", "annotate_pass_configs",
    "annotate_producer_reg_dealloc", "annotate_restrict_buffers", "annotate_safe_value", "asin", "asinh",
    "assume", "async_copy", "atan", "atan2", "atanh", "bfloat16", "bitwise_and", "bitwise_not", "bitwise_or",
    "bitwise_xor", "bool", "cast", "cdiv", "ceil", "ceildiv", "clamp", "clear", "clz", "const", "copy",
    "copysign", "cos", "cosh", "cummax", "cumsum", "dec_max_nreg", "disable_warp_group_reg_alloc", "double",
    "dtype", "dynamic", "empty", "erf", "exp", "exp2", "exp10", "fence_proxy_async", "fill",
    "finalize_reducer", "float", "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64", "floor",
    "floordiv", "floormod", "fmod", "gemm", "get_block_binding", "get_block_bindings", "get_block_extent",
    "get_block_extents", "get_thread_binding", "get_thread_bindings", "get_thread_extent",
    "get_thread_extents", "grid", "half", "hypot", "if_then_else", "inc_max_nreg", "infinity", "int", "int8",
    "int16", "int32", "int64", "isfinite", "isinf", "isnan", "log", "log1p", "log2", "log10", "long",
    "macro", "max", "max_value", "min", "min_value", "nearbyint", "no_set_max_nreg", "pdl_sync",
    "pdl_trigger", "popcount", "pow", "prim_func", "ptx_commit_group", "ptx_wait_group", "reduce",
    "reduce_absmax", "reduce_abssum", "reduce_argmax", "reduce_argmin", "reduce_bitand", "reduce_bitor",
    "reduce_bitxor", "reduce_max", "reduce_min", "reduce_sum", "reducer_init", "reducer_update",
    "reinterpret", "reshape", "round", "rsqrt", "serial", "set_max_nreg", "shfl_down", "shfl_sync",
    "shfl_up", "shfl_xor", "shift_left", "shift_right", "short", "sigmoid", "sin", "sinh", "sqrt",
    "symbolic", "sync_threads", "sync_warp", "tan", "tanh", "trunc", "truncdiv", "truncmod", "uint", "uint8",
    "uint16", "uint32", "uint64", "unroll", "use_swizzle", "vectorized", "view", "warp_reduce_bitand",
    "warp_reduce_bitor", "warp_reduce_max", "warp_reduce_min", "warp_reduce_sum",
]  # fmt: skip


def __getattr__(name: str) -> _Any:
    raise _missing_name(name, __all__)
