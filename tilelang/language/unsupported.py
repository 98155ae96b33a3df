"""What to say about a name of the TileLang language that this compiler does not have."""

import difflib
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ..errors import CompileError
from .statements.builder import here, refusal

# Each key is a list of names or patterns, and its value says what to write instead.
_PORTABLE = {
    "float6* float8_* float4_*": "use float8_e4m3fn, float8_e5m2 or float4_e2m1fn",
    "__fns q_multiply_shift*": "work on the bits, with `T.reinterpret` and shifts",
}
_OF_TVM = {
    "buffer buffer_decl buffer_var decl_buffer": "use `T.Tensor`, `T.view` or a `T.alloc_*`",
    "BufferLoad ProducerLoad buffer_store": "index the buffer",
    "Add Sub Mul Div Mod FloorDiv FloorMod EQ NE LT LE GT GE Let var": "use Python's operators and assignments",
    "env_thread iter_var IterVar": 'write `index = T.launch_thread("threadIdx.x", extent)`',
    "axis init where Range Reduce CommReducer index_map": "use `T.Parallel`, `if` and `T.reduce_sum`",
    "arg func_name func_ret ret target void Ptr JITFunc KernelLaunchFrame block_name_suffix_context": (
        "write a function under `@T.prim_func`, and launch with `T.Kernel`"
    ),
    "*call_*packed* call_kernel call_llvm_* llvm_* Call CallEffectKind StringImm TVMBackend* anylist_* tvm_stack_* "
    "tvm_struct_* tvm_tuple tvm_throw_last_error lookup_param type_annotation undef *_profile_intrinsic *_let_value "
    "vscale get_active_lane_mask ignore_loop_partition tvm_thread_invariant": (
        "write it with the language's own operations, in a `@T.macro`"
    ),
    "AnyDType get_tvm_dtype is_float4* is_f8f6f4_family validate_gemm_ab_dtypes": "use `T.dtype`, which is a string",
}
_GPU_ONLY = {
    "alloc_barrier alloc_cluster_barrier *mbarrier* barrier_* named_barrier* create_barriers ws ws_* WS* "
    "annotate_ws_* WarpSpecialize* *warpgroup_*": "overlap copies and arithmetic with `T.Pipelined`",
    "tma_* create_tma_* *descriptor* cp_async*": "use `T.copy`",
    "*_tmem alloc_*desc*": "use `T.alloc_fragment`",
    "*tcgen05* *wgmma* gemm_sp* *blockscale* *block_scale* mma_* *_mma_* tvm_*mma* tvm_mfma* tvm_*_matrix_sync "
    "tvm_fill_fragment *simdgroup* *IntrinEmitter* *DescriptorParams get_ldmatrix_offset get_swizzle_layout": (
        "use `T.gemm` on dense tiles"
    ),
    "ClusterKernel *cluster* clc_*": "use `T.Kernel`",
    "access_ptr address_of tvm_access_ptr make_tensor_from_addr handle_add_byte_offset isnullptr": (
        "index or slice a `T.Tensor`"
    ),
    "call_extern call_pure_extern call_intrin import_source CUDASourceCodeKernel ptx_*": (
        "write it with the language's own operations, in a `@T.macro`"
    ),
    "tvm_warp_*": "use `T.shfl_sync`, `T.shfl_up`, `T.shfl_down` or `T.warp_reduce_sum`",
    "sync_grid sync_global": "end the `T.Kernel` and start another",
}


class _UnknownName(CompileError, AttributeError):
    """Is an AttributeError too, for the sake of `hasattr` and of tools that probe modules."""


def missing_name(name: str, known: Iterable[str]) -> Exception:
    for table, verdict in (
        (_PORTABLE, "is not supported"),
        (_GPU_ONLY, "is for GPUs only, and is not supported"),
        (_OF_TVM, "works on TVM's own IR, and is not supported"),
    ):
        for patterns, hint in table.items():
            if not name.endswith("__") and any(fnmatchcase(name, pattern) for pattern in patterns.split()):
                return refusal(f"`T.{name}` {verdict}", hint)
    nearest = difflib.get_close_matches(name, list(known), n=1)
    hint_or_none = f"did you mean `T.{nearest[0]}`?" if nearest else None
    return _UnknownName(f"the language has no `T.{name}`", here(), hint_or_none)
