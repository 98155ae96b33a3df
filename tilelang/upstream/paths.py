"""What each of upstream's paths is here. Paths leave out `tilelang.`, a key holds several, and `*` is a wildcard."""

_SWIZZLES = {
    "make_mma_swizzle_layout": "layout:make_swizzled_layout",
    "get_swizzle_layout": "upstream.hints:get_swizzle_layout",
}
_SIMPLIFY = dict.fromkeys(("simplify_prim_func", "apply_simplify"), "upstream.hints:unchanged")
_NO_SUCH_GPU = "upstream.hints:is_such_a_gpu"
_TARGETS = {
    "determine_target": "upstream.hints:determine_target",
    **{f"target_is_{kind}": _NO_SUCH_GPU for kind in ("cdna", "cuda", "gfx950", "hip", "hopper", "metal", "rdna")},
}

# Modules that are one of ours under another name.
SAME_AS = {
    "cpu.language cuda.language metal.language rocm.language webgpu.language dtypes language.annotations "
    "language.atomic language.builtin language.common language.customize language.kernel language.logical "
    "language.loop language.math_intrinsics language.proxy language.symbolics language.tir": "language",
    "layout.fragment layout.layout layout.swizzle": "layout",
    "autotuner.capture autotuner.param": "autotuner",
    "profiler.bench": "profiler",
    "carver.arch.cdna carver.arch.cuda": "carver.arch",
    "carver.arch.driver.cuda_driver": "carver.arch.driver",
}

# Names that a module has, or that one of ours has too, each as "our module:our name".
NAMES = {
    "": {
        "DataType": ":tvm.DataType",
        "Fragment": "layout:Fragment",
        "Layout": "layout:Layout",
    },
    "backend.target cuda.target rocm.target utils.target": _TARGETS,
    "cache": {name: f":{name}" for name in ("clear_cache", "disable_cache", "enable_cache", "is_cache_enabled")},
    "contrib.nvcc": {
        name: f"upstream.hints:{name}" for name in ("get_target_compute_version", "parse_compute_version")
    },
    "cuda.intrinsics cuda.intrinsics.layout.mma_layout intrinsics intrinsics.mma_layout": _SWIZZLES,
    "rocm.intrinsics": {"make_mfma_swizzle_layout": "layout:make_swizzled_layout"},
    "engine engine.lower": {"lower": ":lower"},
    "engine.param": {"KernelParam": "host.binding:Param"},
    "jit jit.kernel": {name: f":{name}" for name in ("JITKernel", "compile", "jit", "par_compile")},
    "language.dtypes": {"dtype": "language:dtype"},
    "tileop tileop.base": {"GemmWarpPolicy": "language:GemmWarpPolicy"},
    "transform transform.pass_config transform.simplify": {"PassConfigKey": ":PassConfigKey", **_SIMPLIFY},
}

_FOR_GPUS, _INTERNAL = "is for GPUs only", "belongs to upstream's own compiler"
_LANGUAGE = "write the kernel with `import tilelang.language as T`"

# What is refused, why, and what to write instead. The first match counts.
REFUSED = {
    "*intrinsics *intrinsics.* *.op.gemm* tileop.* primitives* layout.gemm_sp layout.make_cutlass* utils.sparse": (
        _FOR_GPUS,
        "use `T.gemm` on dense tiles, and `T.copy` to move them",
    ),
    "language.warp_specialize language.tile_schedule *.language.warpgroup": (
        _FOR_GPUS,
        "overlap copies and arithmetic with `T.Pipelined`",
    ),
    "ascend* layout.*ascend* contrib.bisheng contrib.pto* profiler.msprof": ("is for Ascend only", _LANGUAGE),
    "engine.callback* register_*_postproc engine.register_* contrib contrib.*": (
        _FOR_GPUS,
        "there is no CUDA or PTX to build or edit; write that code with the language's own operations, in a `@T.macro`",
    ),
    "carver.analysis carver.common_schedules carver.matmul_analysis carver.roller* carver.template* carver.utils "
    "carver.[A-Z]* carver.arch.arch_base carver.arch.ascend carver.arch.cpu carver.arch.metal carver.arch.rdna "
    "carver.arch.[A-Z]* carver.arch.is_* carver.arch.has_* carver.arch.driver.*": (
        "describes a GPU",
        "list the configurations yourself, for `tilelang.autotune`",
    ),
    "layout.cute layout._* layout.partial_fragment layout.swizzle_mode layout.[A-Z]* layout.make_*": (
        _FOR_GPUS,
        "leave the layout out, as the compiler chooses it",
    ),
    "cuda cuda.* rocm rocm.* metal metal.* webgpu webgpu.* quantize.*": (_FOR_GPUS, _LANGUAGE),
    "tools tools.* analysis analysis.* autodd instrumentation*": (
        _INTERNAL,
        "see what a kernel does with `kernel.report()`, `kernel.check()` or `tilelang opt`",
    ),
    "testing.perf_regression* testing.process_func testing.regression profiler.torch_bench profiler.wall": (
        _INTERNAL,
        "time a kernel with `tilelang.profiler.do_bench`",
    ),
    "env env.* cache.*": (_INTERNAL, "set TILELANG_CACHE_DIR, or call `tilelang.disable_cache()`"),
    "cpu cpu.* language.eager* language.experimental* language.frame language.meta language.overrides* "
    "language.tir.* language.utils language.v2* language.dtypes.* utils.*": (_INTERNAL, _LANGUAGE),
    "_ffi_api _typing libinfo build_date deprecated autotuner.grouped_compile autotuner.report backend.* engine.* "
    "jit.* testing.ir transform.* ir.[A-Z]* ir.*span*": (
        _INTERNAL,
        "use `tilelang.compile` or `tilelang.jit`; `tilelang opt` runs single passes",
    ),
}

# Scripts import these for a path that they take only when asked. So the import works, and a use is refused.
REFUSED_ON_USE = {
    "carver.template": "*Template",
    "carver.roller.rasterization": "*Rasterization*",
    "engine.callback": "register_*",
}
