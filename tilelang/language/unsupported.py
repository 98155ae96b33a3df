"""What to say about a name of the TileLang language that this compiler does not have."""

import difflib
from collections.abc import Iterable
from fnmatch import fnmatchcase

from ..errors import CompileError
from .statements.builder import here, refusal

# Each key is a list of names or patterns, and its value says what to write instead.
_PORTABLE = {
    "float6* float8_*": "use float8_e4m3fn, float8_e5m2 or float4_e2m1fn",
    "alloc_buffer": "use `T.alloc_global` between launches, and `T.alloc_shared` or `T.alloc_fragment` in one",
    "*int[0-9]*x[0-9]* *float[0-9]*x[0-9]* Ramp Broadcast Shuffle add2 sub2 mul2 fma2 max2 min2 abs2": (
        "work on scalars, in a `T.vectorized` loop"
    ),
}
_GPU_ONLY = {
    "alloc_barrier alloc_cluster_barrier *mbarrier* barrier_* named_barrier* ws WS* *warpgroup_*": (
        "overlap copies and arithmetic with `T.Pipelined`"
    ),
    "tma_* create_tma_* *descriptor* ldg* stg* lds* sts* __ldg cp_async*": "use `T.copy`",
    "*_tmem alloc_*desc*": "use `T.alloc_fragment`",
    "*tcgen05* *wgmma* gemm_sp* *blockscale* *block_scale* mma_* tvm_mfma*": "use `T.gemm` on dense tiles",
    "ClusterKernel *cluster* clc_*": "use `T.Kernel`",
    "access_ptr address_of tvm_access_ptr ptr handle make_tensor*": "index or slice a `T.Tensor`",
    "call_extern call_pure_extern call_intrin import_source CUDASourceCodeKernel ptx_*": (
        "write it with the language's own operations, in a `@T.macro`"
    ),
    "tvm_thread_allreduce comm_reducer": "use `T.reduce_sum`, `T.reduce_max` or `T.reduce_min`",
    "tvm_warp_*": "use `T.shfl_sync`, `T.shfl_up`, `T.shfl_down` or `T.warp_reduce_sum`",
    "sync_grid sync_global": "end the `T.Kernel` and start another",
    "rng_*": "pass the random numbers in a tensor",
}


class _UnknownName(CompileError, AttributeError):
    """Is an AttributeError too, for the sake of `hasattr` and of tools that probe modules."""


def missing_name(name: str, known: Iterable[str]) -> Exception:
    for table, verdict in (
        (_PORTABLE, "is not supported"),
        (_GPU_ONLY, "is for GPUs only, and is not supported"),
    ):
        for patterns, hint in table.items():
            if not name.endswith("__") and any(fnmatchcase(name, pattern) for pattern in patterns.split()):
                return refusal(f"`T.{name}` {verdict}", hint)
    nearest = difflib.get_close_matches(name, list(known), n=1)
    hint_or_none = f"did you mean `T.{nearest[0]}`?" if nearest else None
    return _UnknownName(f"the language has no `T.{name}`", here(), hint_or_none)
