"""The TileLang language: `import tilelang.language as T`."""

from contextlib import suppress as _suppress
from typing import Any as _Any

from ..errors import CompileError as _CompileError
from ..ir.nodes import PrimFunc
from .allocate import alloc_buffer, alloc_fragment, alloc_global, alloc_local, alloc_shared, alloc_var
from .allreduce_op import attr, comm_reducer, tvm_thread_allreduce
from .atomic_op import (
    atomic_add,
    atomic_addx2,
    atomic_addx4,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
)
from .control_op import Else, If, Then, While, continue_loop, loop_break, thread_return
from .copy_op import copy
from .debug_op import device_assert, print
from .fill_op import clear, fill
from .gather_op import im2col, transpose
from .gemm_op import GemmWarpPolicy, dp4a, gemm
from .hints import annotate_safe_value, assume
from .hints import ignored as _ignored
from .hints import ignored_scope as _ignored_scope
from .layouts import Fragment, Layout, annotate_layout
from .logical_op import all_of, any_of
from .loops import (
    Kernel,
    Parallel,
    Persistent,
    Pipelined,
    grid,
    index_to_coordinates,
    parallel,
    serial,
    unroll,
    vectorized,
)
from .math_op import (
    And,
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
    ceil,
    ceildiv,
    clamp,
    clamp_symmetric,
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
    ieee_add,
    ieee_fdiv,
    ieee_fmaf,
    ieee_frcp,
    ieee_frsqrt,
    ieee_fsqrt,
    ieee_mul,
    ieee_sub,
    if_then_else,
    infinity,
    isfinite,
    isinf,
    isnan,
    ldexp,
    likely,
    log,
    log1p,
    log2,
    log10,
    max,
    max_value,
    min,
    min_value,
    nearbyint,
    nextafter,
    popcount,
    pow,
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
from .math_op import first_set_bit as _first_set_bit
from .pointers import ptr
from .random_op import rng_init, rng_rand, rng_rand_float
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
from .schedulers import BaseTileScheduler, PersistentTileScheduler, meta_class
from .symbols import PrimExpr, Var, bind, let
from .symbols import constant as _constant
from .tensors import (
    FragmentBuffer,
    LocalBuffer,
    Ref,
    SharedBuffer,
    StridedTensor,
    Tensor,
    const,
    dynamic,
    empty,
    make_tensor,
    match_buffer,
)
from .thread_op import (
    get_block_binding,
    get_block_bindings,
    get_block_extent,
    get_block_extents,
    get_lane_idx,
    get_thread_binding,
    get_thread_bindings,
    get_thread_extent,
    get_thread_extents,
    get_warp_group_idx,
    get_warp_idx,
    launch_thread,
    shfl_down,
    shfl_sync,
    shfl_up,
    shfl_xor,
    shuffle_elect,
    sync_threads,
    sync_warp,
    thread_binding,
)
from .tracer.function import macro, prim_func
from .unsupported import missing_name as _missing_name
from .vector_op import (
    Broadcast,
    Cast,
    Ramp,
    Shuffle,
    add2,
    cast,
    extract_lane,
    ldg32,
    ldg64,
    ldg128,
    ldg256,
    lds32,
    lds64,
    lds128,
    mul2,
    reinterpret,
    stg32,
    stg64,
    stg128,
    stg256,
    sts32,
    sts64,
    sts128,
    sub2,
    vectorcombine,
    vectorhigh,
    vectorlow,
)
from .vector_op import cached_load as _cached_load
from .vectors import vector_type as _vector_type
from .view_op import reshape, view
from .vote_op import (
    activemask,
    all_sync,
    any_sync,
    ballot,
    ballot_sync,
    match_all_sync,
    match_any_sync,
    syncthreads_and,
    syncthreads_count,
    syncthreads_or,
)

reduce_max = _with_nan_keyword("max")
reduce_absmax = _with_nan_keyword("absmax")
reduce_min = _with_nan_keyword("min")

bool = dtype("bool")
int8, int16, int32, int64 = dtype("int8"), dtype("int16"), dtype("int32"), dtype("int64")
uint8, uint16, uint32, uint64 = dtype("uint8"), dtype("uint16"), dtype("uint32"), dtype("uint64")
float16, float32, float64 = dtype("float16"), dtype("float32"), dtype("float64")
bfloat16, float8_e4m3fn, float8_e5m2 = dtype("bfloat16"), dtype("float8_e4m3fn"), dtype("float8_e5m2")
float8_e4m3fnuz, float8_e5m2fnuz = dtype("float8_e4m3fnuz"), dtype("float8_e5m2fnuz")
float8_e8m0fnu, float4_e2m1fn = dtype("float8_e8m0fnu"), dtype("float4_e2m1fn")
int4, uint4 = dtype("int4"), dtype("uint4")

# Other spellings.
half, float, double = float16, float32, float64
short, int, long, uint = int16, int32, int64, uint32
float8_e4m3, tfloat32 = float8_e4m3fn, float32
Max, Min = max, min
__exp, __exp10, __log, __log2, __log10, __sin, __cos, __tan = exp, exp10, log, log2, log10, sin, cos, tan
__ffs, __ldg = _first_set_bit, _cached_load
c2d_im2col = im2col
gemm_v1 = gemm_v2 = gemm
get_warp_idx_sync = get_warp_idx
Serial, Unroll, Vectorized = serial, unroll, vectorized
Buffer = Tensor
async_copy = copy
cdiv = ceildiv
symbolic = dynamic
handle, SizeVar, boolean = ptr, Var, bool
allocate = sblock_alloc_buffer = alloc_buffer  # the first hides the submodule, which can still be imported
IntImm = FloatImm = _constant
ramp, broadcast = Ramp, Broadcast
max2, min2, abs2, fabs = max, min, abs, abs
fma = fma2 = ieee_fmaf
fmul, fast_rcp = ieee_mul, ieee_frcp
inline, meta_var = macro, likely
break_loop, Assert, tvm_storage_sync = loop_break, device_assert, sync_threads

# Hints for GPUs.
use_swizzle = fence_proxy_async = pdl_sync = pdl_trigger = _ignored
ptx_commit_group = ptx_wait_group = evaluate = func_attr = _ignored
sblock = _ignored_scope
reads = writes = sblock_attr = prefetch_l1 = prefetchu_l1 = prefetch_l2 = annotate_host_mapped_buffers = _ignored
PartialFragment = Fragment
annotate_compile_flags = annotate_pass_configs = annotate_l2_hit_ratio = _ignored
annotate_min_blocks_per_sm = annotate_restrict_buffers = _ignored
annotate_consumer_reg_alloc = annotate_producer_reg_dealloc = disable_warp_group_reg_alloc = _ignored
set_max_nreg = no_set_max_nreg = inc_max_nreg = dec_max_nreg = _ignored

__all__ = [
    "And", "Assert", "BaseTileScheduler", "Broadcast", "Buffer", "Cast", "Else", "FloatImm", "Fragment",
    "FragmentBuffer", "GemmWarpPolicy", "If", "IntImm", "Kernel", "Layout", "LocalBuffer", "Max", "Min", "Not", "Or",
    "Parallel", "PartialFragment", "Persistent", "PersistentTileScheduler", "Pipelined", "PrimExpr", "PrimFunc", "Ramp",
    "Ref", "Select", "Serial", "SharedBuffer", "Shuffle", "SizeVar", "StridedTensor", "Tensor", "Then", "Unroll", "Var",
    "Vectorized", "While", "abs", "abs2", "acos", "acosh", "activemask", "add2", "align_up", "all_of", "all_sync",
    "alloc_buffer", "alloc_fragment", "alloc_global", "alloc_local", "alloc_reducer", "alloc_shared", "alloc_var",
    "allocate", "annotate_compile_flags", "annotate_consumer_reg_alloc", "annotate_host_mapped_buffers",
    "annotate_l2_hit_ratio", "annotate_layout", "annotate_min_blocks_per_sm", "annotate_pass_configs",
    "annotate_producer_reg_dealloc", "annotate_restrict_buffers", "annotate_safe_value", "any_of", "any_sync", "asin",
    "asinh", "assume", "async_copy", "atan", "atan2", "atanh", "atomic_add", "atomic_addx2", "atomic_addx4",
    "atomic_load", "atomic_max", "atomic_min", "atomic_or", "atomic_store", "attr", "ballot", "ballot_sync", "bfloat16",
    "bind", "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "bool", "boolean", "break_loop", "broadcast",
    "c2d_im2col", "cast", "cdiv", "ceil", "ceildiv", "clamp", "clamp_symmetric", "clear", "clz", "comm_reducer",
    "const", "continue_loop", "copy", "copysign", "cos", "cosh", "cummax", "cumsum", "dec_max_nreg", "device_assert",
    "disable_warp_group_reg_alloc", "double", "dp4a", "dtype", "dynamic", "empty", "erf", "evaluate", "exp", "exp2",
    "exp10", "extract_lane", "fabs", "fast_rcp", "fence_proxy_async", "fill", "finalize_reducer", "float",
    "float4_e2m1fn", "float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz",
    "float8_e8m0fnu", "float16", "float32", "float64", "floor", "floordiv", "floormod", "fma", "fma2", "fmod", "fmul",
    "func_attr", "gemm", "gemm_v1", "gemm_v2", "get_block_binding", "get_block_bindings", "get_block_extent",
    "get_block_extents", "get_lane_idx", "get_thread_binding", "get_thread_bindings", "get_thread_extent",
    "get_thread_extents", "get_warp_group_idx", "get_warp_idx", "get_warp_idx_sync", "grid", "half", "handle", "hypot",
    "ieee_add", "ieee_fdiv", "ieee_fmaf", "ieee_frcp", "ieee_frsqrt", "ieee_fsqrt", "ieee_mul", "ieee_sub",
    "if_then_else", "im2col", "inc_max_nreg", "index_to_coordinates", "infinity", "inline", "int", "int4", "int8",
    "int16", "int32", "int64", "isfinite", "isinf", "isnan", "launch_thread", "ldexp", "ldg32", "ldg64", "ldg128",
    "ldg256", "lds32", "lds64", "lds128", "let", "likely", "log", "log1p", "log2", "log10", "long", "loop_break",
    "macro", "make_tensor", "match_all_sync", "match_any_sync", "match_buffer", "max", "max2", "max_value",
    "meta_class", "meta_var", "min", "min2", "min_value", "mul2", "nearbyint", "nextafter", "no_set_max_nreg",
    "parallel", "pdl_sync", "pdl_trigger", "popcount", "pow", "prefetch_l1", "prefetch_l2", "prefetchu_l1", "prim_func",
    "print", "ptr", "ptx_commit_group", "ptx_wait_group", "ramp", "reads", "reduce", "reduce_absmax", "reduce_abssum",
    "reduce_argmax", "reduce_argmin", "reduce_bitand", "reduce_bitor", "reduce_bitxor", "reduce_max", "reduce_min",
    "reduce_sum", "reducer_init", "reducer_update", "reinterpret", "reshape", "rng_init", "rng_rand", "rng_rand_float",
    "round", "rsqrt", "sblock", "sblock_alloc_buffer", "sblock_attr", "serial", "set_max_nreg", "shfl_down",
    "shfl_sync", "shfl_up", "shfl_xor", "shift_left", "shift_right", "short", "shuffle_elect", "sigmoid", "sin", "sinh",
    "sqrt", "stg32", "stg64", "stg128", "stg256", "sts32", "sts64", "sts128", "sub2", "symbolic", "sync_threads",
    "sync_warp", "syncthreads_and", "syncthreads_count", "syncthreads_or", "tan", "tanh", "tfloat32", "thread_binding",
    "thread_return", "transpose", "trunc", "truncdiv", "truncmod", "tvm_storage_sync", "tvm_thread_allreduce", "uint",
    "uint4", "uint8", "uint16", "uint32", "uint64", "unroll", "use_swizzle", "vectorcombine", "vectorhigh",
    "vectorized", "vectorlow", "view", "warp_reduce_bitand", "warp_reduce_bitor", "warp_reduce_max", "warp_reduce_min",
    "warp_reduce_sum", "writes",
]  # fmt: skip


def __getattr__(name: str) -> _Any:
    with _suppress(_CompileError):  # its lanes' dtype is not one of ours
        if vector := _vector_type(name):
            return vector
    raise _missing_name(name, __all__)
