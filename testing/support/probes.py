"""A small use of each name of the language. Each reads the tensor `x` of shape `SHAPE`, and writes one like it."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass

import tilelang.language as T
from tilelang.ir.scalar_ops import SCALAR_OPS

SHAPE = (2, 8)
THREADS = 32


@dataclass(frozen=True)
class Probe:
    body: Callable  # a macro of (x, out) or, if `is_scalar`, a function of one element
    is_scalar: bool = False
    dtype: str = "int8"  # of `x`; `out` is int32 for integers, and else float32


PROBES = {}


def scalar(names, function, dtype="int8"):
    for name in names.split():
        thing = getattr(T, name)
        alias = next((other for other in PROBES if getattr(T, other) is thing), name)
        PROBES[name] = Probe(lambda v, thing=thing: function(thing, v), True, dtype) if alias == name else PROBES[alias]


def statements(body):
    """Is the probe of each name that it is the first to use."""
    probe = Probe(T.macro(body))
    for name in re.findall(r"\bT\.(\w+)", inspect.getsource(body)):
        PROBES.setdefault(name, probe)


def by_thread(names, function):
    for name in names.split():

        @T.macro
        def body(x, out, name=name):
            thread = T.get_thread_binding()
            out[0, thread] = function(getattr(T, name), T.int32(x[0, thread]))

        PROBES[name] = Probe(body)


def on_tiles(names, function, shape):
    for name in names.split():

        @T.macro
        def body(x, out, name=name):
            tile, result = T.alloc_shared(SHAPE, "int8"), T.alloc_fragment(shape, "int32")
            T.copy(x, tile)
            function(getattr(T, name), tile, result)
            T.copy(result, out[0, 0])

        PROBES[name] = Probe(body)


@statements
def _launch(x, out):
    """Run by the harness, with T.Kernel, T.prim_func, T.Tensor, T.Buffer, T.macro and T.dtype."""
    shared, fragment = T.alloc_shared(SHAPE, "int8"), T.alloc_fragment(SHAPE, "int32")
    T.clear(fragment)
    T.fill(fragment[1, :], 3)
    T.async_copy(x, shared)
    for i, j in T.Parallel(*SHAPE):
        fragment[i, j] += shared[i, j] + T.get_block_binding() + T.get_block_bindings()[1]
    T.copy(fragment, out)
    assert T.get_block_extent() == T.get_block_extents()[0] == 1
    assert T.get_thread_extent() == T.get_thread_extents()[0] == THREADS


@statements
def _loops(x, out):
    for i in T.serial(1):
        for j in T.Serial(1):
            for _ in T.unroll(1):
                for _ in T.Unroll(1):
                    for _, _ in T.grid(1, 1):
                        for k in T.Pipelined(2, num_stages=2):
                            for v in T.Vectorized(8):
                                for w in T.vectorized(1):
                                    out[i + j + k, v + w] = x[k, v]


@statements
def _persistent(x, out):
    for i, j in T.Persistent([2, 1], 1, 0):
        T.copy(x[T.index_to_coordinates(i, (2, 1))[0], :], out[i + j, :])


@statements
def _branches(x, out):
    for i in T.serial(2):
        with T.If(i == 0):
            with T.Then():
                T.copy(x[1, :], out[i, :])
            with T.Else():
                T.copy(x[0, :], out[i, :])


@T.macro
def _add(total: T.Ref, shared: T.SharedBuffer, fragment: T.FragmentBuffer, local: T.LocalBuffer):
    total += shared[0, 1] + fragment[0, 2] + local[1]


@statements
def _variables(x, out):
    """Passes a T.Ref, a T.SharedBuffer, a T.FragmentBuffer and a T.LocalBuffer."""
    total, local, tile = T.alloc_var("int32", init=1), T.alloc_local(2, "int32"), T.alloc_shared(SHAPE, "int8")
    T.copy(x, tile)
    T.fill(local, 2)
    _add(total, tile, tile, local)
    out[0, 0] = total


@statements
def _views(x, out):
    T.copy(T.reshape(x, (1, 16))[0, 8:], T.view(out, (2, 1, 8))[0, 0, :])


@statements
def _products(x, out):
    tile, total = T.alloc_shared(SHAPE, "int8"), T.alloc_fragment((2, 2), "int32")
    T.copy(x, tile)
    T.gemm(tile, tile, total, transpose_B=True, clear_accum=True)
    T.gemm_v1(tile, tile, total, transpose_B=True)
    T.gemm_v2(tile, tile, total, transpose_B=True)
    T.copy(total, out[0, 0])


@statements
def _dot(x, out):
    total = T.alloc_var("int32")
    T.dp4a(x[0, 0], x[1, 4], total)
    out[0, 0] = total


@statements
def _transposed(x, out):
    tile = T.alloc_shared((2, 2), "int32")
    T.transpose(x[:, :2], tile)
    T.copy(tile, out[0, 0])


@statements
def _patches(x, out):
    """The older name is T.c2d_im2col."""
    tile = T.alloc_shared(SHAPE, "int32")
    T.im2col(T.reshape(x, (1, 2, 4, 2)), tile, 1, 0, 2, 1, 1, 1)
    T.copy(tile, out)


@statements
def _reducer(x, out):
    sums, result = T.alloc_reducer(2, "int32"), T.alloc_fragment(2, "int32")
    T.reducer_init(sums)
    for i, j in T.Parallel(*SHAPE):
        T.reducer_update(sums[i], x[i, j])
    T.finalize_reducer(sums, result)
    T.copy(result, out[0, 0])


@statements
def _threads(x, out):
    thread = T.get_thread_binding() + T.get_thread_bindings()[1] + T.get_warp_idx() + T.get_warp_idx_sync()
    if thread >= 5:
        T.thread_return()
    T.sync_threads()
    T.sync_warp()
    out[T.get_warp_group_idx(), T.thread_binding(THREADS, "threadIdx.x")] = x[0, T.get_lane_idx()]


@statements
def _election(x, out):
    if T.shuffle_elect(0):
        out[0, 0] = x[0, 0]


@statements
def _break(x, out):
    for i in T.serial(2):
        T.copy(x[i, :], out[i, :])
        T.loop_break()


@statements
def _any(x, out):
    out[0, 0] = T.any_of(x[0, :4])


@statements
def _all(x, out):
    out[0, 0] = T.all_of(x[0, :4])


@statements
def _atomic_access(x, out):
    for i, j in T.Parallel(*SHAPE):
        T.atomic_store(out[i, j], T.atomic_load(x[i, j]))


@statements
def _debugging(x, out):
    T.device_assert(T.get_block_binding() < 1)
    T.print(msg="here")
    T.copy(x, out)


@statements
def _older_loops(x, out):
    row = T.alloc_var("int32", init=0)
    with T.While(row < 3):
        row += 1
        if row == 1:
            T.continue_loop()
        T.copy(x[0, :], out[row - 1, :])
        T.break_loop()


@T.meta_class
class _Doubler:
    def store(self, out, at, value):
        out[0, at] = value * 2

    @T.inline
    def run(self, x, out):
        for j in T.parallel(8):
            self.store(out, j, x[0, j])


@statements
def _of_tvm(x, out):
    """With T.meta_class, T.inline and T.parallel. T.allocate is T.alloc_buffer, and the harness makes a T.PrimFunc."""
    tile, other = T.alloc_buffer(SHAPE, "int8", "shared"), T.sblock_alloc_buffer(SHAPE, "int8", "shared")
    row = T.int32()
    T.let(row, T.bind(T.launch_thread("blockIdx.x", 1) + 1))
    T.Assert(row == 1)
    assert isinstance(row, T.Var) and isinstance(row, T.SizeVar) and isinstance(row + 1, T.PrimExpr)
    T.copy(x, tile)
    T.tvm_storage_sync("shared")
    T.copy(tile, other)
    _Doubler().run(other, out)
    T.copy(x[row, :], out[row, :])


@statements
def _scheduler(x, out):
    """Its base is T.BaseTileScheduler."""
    tiles = T.PersistentTileScheduler(2, 1)
    tiles.init(0)
    while tiles.valid():
        T.copy(x[tiles.m_idx, :], out[1 - tiles.m_idx, :])
        tiles.next_tile()


@statements
def _all_reduce(x, out):
    thread, total = T.get_thread_binding(), T.alloc_var("int32")
    with T.attr(T.comm_reducer(lambda a, b: a + b, [0]), "reduce_scope", 0):
        T.tvm_thread_allreduce(1, T.int32(x[0, thread]), True, total, thread)
    out[0, thread] = total


@statements
def _random(x, out):
    T.rng_init(x[0, 0])
    for i, j in T.Parallel(*SHAPE):
        out[i, j] = T.int32(T.rng_rand()) if T.rng_rand_float() < 0.5 else 0


@statements
def _vectors(x, out):
    low, high = T.int32x2(x[0, T.Ramp(0, 1, 2)]), T.int32x2(x[1, T.ramp(1, 2, 2)])
    both = T.vectorcombine(T.add2(low, T.Broadcast(1, 2)), T.sub2(high, T.mul2(low, T.broadcast(2, 2))))
    out[0, 0:2] = T.max2(T.vectorlow(both), T.min2(T.vectorhigh(both), T.abs2(T.Shuffle([both], [3, 0]))))
    out[1, 0] = T.extract_lane(both, 2) + T.__ldg(x[0, 5])


for _name in T.__all__:
    if _found := re.fullmatch(r"(ld|st)([gs])(\d+)", _name):

        @T.macro
        def _bits(x, out, space=_found[2], width=_found[3]):
            tile = T.alloc_shared(SHAPE, "int32")
            T.copy(x, tile)
            getattr(T, f"st{space}{width}")(out[1, 0], getattr(T, f"ld{space}{width}")(tile[0, 0]))

        PROBES[_name] = PROBES.get(f"ld{_name[2:]}") or Probe(_bits)

for _name in ("atomic_add", "atomic_max", "atomic_min", "atomic_or", "atomic_addx2", "atomic_addx4"):

    @T.macro
    def _atomic(x, out, name=_name):
        for i in T.Parallel(2):
            getattr(T, name)(out[i, 0], x[i, 0])

    PROBES[_name] = Probe(_atomic)

_FLOAT_FUNCTIONS = [name for name in SCALAR_OPS if name in T.__all__ and name != "abs"]
scalar(" ".join(n for n in _FLOAT_FUNCTIONS if SCALAR_OPS[n].arity == 1), lambda f, v: f(v), "float32")
scalar(" ".join(n for n in _FLOAT_FUNCTIONS if SCALAR_OPS[n].arity == 2), lambda f, v: f(v, v + 1), "float32")
scalar("acosh", lambda f, v: f(v + 1), "float32")
scalar("round isinf isfinite ieee_frcp ieee_fsqrt ieee_frsqrt", lambda f, v: f(v), "float32")
scalar("__exp __exp10 __log __log2 __log10 __sin __cos __tan", lambda f, v: f(v), "float32")
scalar("ieee_add ieee_sub ieee_mul ieee_fdiv ldexp", lambda f, v: f(v, 3), "float32")
scalar("fmul nextafter", lambda f, v: f(v, 3), "float32")
scalar("fast_rcp", lambda f, v: f(v), "float32")
scalar("ieee_fmaf fma fma2", lambda f, v: f(v, v, v), "float32")
scalar("infinity", lambda f, v: T.min(v, f("float32")), "float32")
scalar("IntImm FloatImm", lambda f, v: v + f("int32", 3))
scalar("clamp_symmetric", lambda f, v: f(T.int32(v), 9))
scalar("abs fabs likely meta_var bitwise_not popcount clz __ffs Not", lambda f, v: f(v))
scalar("max min Max Min floordiv shift_right shift_left ceildiv cdiv align_up", lambda f, v: f(T.int32(v), 4))
scalar("floormod truncdiv truncmod bitwise_and bitwise_or bitwise_xor", lambda f, v: f(T.int32(v), 3))
scalar("And Or", lambda f, v: f(v > 0, v < 9))
scalar("clamp", lambda f, v: f(v, -9, 9))
scalar("if_then_else Select", lambda f, v: f(v > 0, 1, 2))
scalar("max_value min_value", lambda f, v: T.int32(v) + f("int8"))
scalar("cast", lambda f, v: f(v, "int32"))
scalar("Cast", lambda f, v: f("int32", v))
scalar("reinterpret", lambda f, v: f(v, "uint8"))
for _name in T.__all__:
    if isinstance(_dtype := getattr(T, _name), T.dtype):
        scalar(_name, lambda f, v: f(v), "float32" if "float" in _dtype else "int8")

on_tiles("reduce_sum reduce_max reduce_min reduce_abssum reduce_absmax", lambda f, a, b: f(a, b), 2)
on_tiles("reduce_bitand reduce_bitor reduce_bitxor reduce_argmax reduce_argmin", lambda f, a, b: f(a, b), 2)
on_tiles("reduce", lambda f, a, b: f(a, b, "sum", 1, True), 2)
on_tiles("cumsum cummax", lambda f, a, b: f(a[:, :2], b), (2, 2))
by_thread("warp_reduce_sum warp_reduce_max warp_reduce_min warp_reduce_bitand warp_reduce_bitor", lambda f, v: f(v))
by_thread("shfl_sync shfl_xor shfl_down shfl_up", lambda f, v: f(v, 1))
by_thread(
    "ballot ballot_sync any_sync all_sync syncthreads_count syncthreads_and syncthreads_or", lambda f, v: f(v > 0)
)
by_thread("match_any_sync match_all_sync", lambda f, v: f(v))
by_thread("activemask", lambda f, v: f() & 0xFFFF)
