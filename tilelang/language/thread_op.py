"""Thread and block indices, barriers and shuffles. A warp is 32 consecutive threads, x varying fastest."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tvm import tirx

from ..ir import nodes, threads
from ..ir.nodes import Expr
from ..ir.threads import WARP_SIZE
from . import arithmetic
from .loops import Names, guarded
from .math_op import if_then_else
from .scalar import Scalar, size_of
from .statements.builder import Builder, Kind, OpenLaunch, current, refusal

_AXES = range(3)
ALL_LANES = 0xFFFFFFFF


def _launch(what: str) -> OpenLaunch:
    builder = current(what)
    builder.require_launch(what)
    assert builder.launch is not None
    return builder.launch


def _on_axis(values: Any, dim: int, default: Any) -> Any:
    if dim not in _AXES:
        raise refusal(f"`dim` must be 0, 1 or 2, not {dim}")
    return values[dim] if dim < len(values) else default


def thread_index() -> Scalar:
    """The thread's number in its block."""
    builder, launch = current("a thread's index"), _launch("a thread's index")
    if launch.thread_var is None:
        launch.thread_var = nodes.var("thread")
        launch.block.variables.append(launch.thread_var)
        launch.block.parts.insert(
            0, tirx.Bind(launch.thread_var, nodes.call(threads.THREAD_INDEX, [], "int32"), builder.span)
        )
        builder.bounds.count(launch.thread_var, nodes.const(math.prod(launch.threads)), is_parallel=False)
    return Scalar(launch.thread_var)


def get_thread_binding(dim: int = 0) -> Scalar:
    """The thread's index along one axis of `threads`."""
    extent, counts = get_thread_extent(dim), _launch("`T.get_thread_binding`").threads
    if extent == 1:
        zero = nodes.const(0)
        return Scalar(current("a thread's index").sole_index("thread", zero) if dim < len(counts) else zero)
    index = thread_index() // math.prod(counts[:dim])
    return index if math.prod(counts[dim + 1 :]) == 1 else index % extent


def get_thread_bindings() -> list[Scalar]:
    return [get_thread_binding(dim) for dim in _AXES]


def get_thread_extent(dim: int = 0) -> int:
    return _on_axis(_launch("`T.get_thread_extent`").threads, dim, 1)


def get_thread_extents() -> list[int]:
    return [get_thread_extent(dim) for dim in _AXES]


def get_block_binding(dim: int = 0) -> Scalar:
    """The block's index along one axis of the grid."""
    return Scalar(_on_axis(_launch("`T.get_block_binding`").block_vars, dim, nodes.const(0)))


def get_block_bindings() -> list[Scalar]:
    return [get_block_binding(dim) for dim in _AXES]


def get_block_extent(dim: int = 0) -> int | Scalar:
    return size_of(_on_axis(_launch("`T.get_block_extent`").grid, dim, nodes.const(1)))


def get_block_extents() -> list[int | Scalar]:
    return [get_block_extent(dim) for dim in _AXES]


class ThreadBinding(Scalar):
    """A thread's or block's index: a value, and also a loop whose body each thread runs once."""

    def __init__(self, start: Any, index: Scalar, extent: Any) -> None:
        super().__init__((index + start).asobject())
        self._is_bound = (index < extent).asobject()

    @contextmanager
    def trace(self, builder: Builder, names: Names) -> Iterator[Any]:
        with guarded(builder, self._is_bound, builder.span):
            yield Scalar(self.asobject())


def thread_binding(start: Any, stop: Any = None, thread: str | None = None, *, annotations: Any = None) -> Scalar:
    """Counts from `start` to `stop` across the launch's axis `thread`, such as "threadIdx.x"."""
    if isinstance(stop, str):
        stop, thread = None, stop
    start, stop = (0, start) if stop is None else (start, stop)
    kind, _, axis = str(thread).partition(".")
    if kind not in ("threadIdx", "blockIdx") or axis not in ("x", "y", "z"):
        raise refusal(f"there is no thread axis {thread!r}", 'use one such as "threadIdx.x" or "blockIdx.y"')
    dim, of_threads = "xyz".index(axis), kind == "threadIdx"
    available = get_thread_extent(dim) if of_threads else get_block_extent(dim)
    if current("a binding").bounds.range_of(arithmetic.binary("-", stop - start, available))[0] > 0:
        raise refusal(f"{thread} has an extent of {available}, not {stop - start}", "launch with more, in `T.Kernel`")
    return ThreadBinding(start, get_thread_binding(dim) if of_threads else get_block_binding(dim), stop - start)


def get_lane_idx(warp_size: int | None = None) -> Scalar:
    """The thread's number within its warp."""
    return thread_index() % (warp_size or WARP_SIZE)


def get_warp_idx(warp_size: int | None = None) -> Scalar:
    """The number of the thread's warp within its block."""
    return thread_index() // (warp_size or WARP_SIZE)


def get_warp_group_idx(warp_size: int | None = None, warps_per_group: int | None = None) -> Scalar:
    """The number of the thread's group of warps, of which there are four to a group by default."""
    return get_warp_idx(warp_size) // (warps_per_group or 4)


def shuffle_elect(thread_extent: int) -> Scalar:
    """True in one thread of each `thread_extent`, or of the whole block if that is 0."""
    return (thread_index() % thread_extent if thread_extent else thread_index()) == 0


def sync_threads(barrier_id: Any = None, arrive_count: Any = None) -> None:
    """No thread of the block goes on before all have come. Any barrier is one for the whole block."""
    builder = current("a barrier")
    builder.require_launch("a barrier")
    if not builder.inside(Kind.PARALLEL):  # whose iterations cannot wait for one another
        builder.emit(nodes.call_stmt(threads.SYNC, [], builder.span))


def sync_warp(mask: Any = None) -> None:
    """No thread of the warp goes on before all have come."""
    sync_threads()


def warp_call(what: str, op: str, value: Expr, *others: Expr, **attributes: Any) -> Scalar:
    builder = current(what)
    builder.require_whole_block(what)
    builder.require_statement(what)
    result = nodes.var(what.strip("`").removeprefix("T."), nodes.dtype_of(value))
    builder.emit(tirx.Bind(result, nodes.call(op, [value, *others], nodes.dtype_of(value), **attributes), builder.span))
    builder.blocks[-1].variables.append(result)
    return Scalar(result)


def _lane(width: int) -> Scalar:
    if width not in (1, 2, 4, 8, 16, 32):
        raise refusal(f"a shuffle's `width` must be a power of two up to {WARP_SIZE}, not {width}")
    return thread_index() % WARP_SIZE


def _shuffle(what: str, value: Any, lane: Scalar) -> Scalar:
    source = arithmetic.convert(lane & (WARP_SIZE - 1), "int32")
    return warp_call(what, threads.SHUFFLE, arithmetic.expression(value), source)


def shfl_sync(value: Any, srcLane: Any, width: int = 32, mask: Any = ALL_LANES) -> Scalar:
    """The `value` of lane `srcLane` in this thread's group of `width` lanes."""
    source = Scalar(arithmetic.integer(srcLane, "`srcLane`"))
    return _shuffle("`T.shfl_sync`", value, _lane(width) // width * width + source % width)


def shfl_xor(value: Any, delta: Any, width: int = 32, mask: Any = ALL_LANES) -> Scalar:
    """The `value` of the lane whose number differs by the bits of `delta`, unless a later group has it."""
    lane = _lane(width)
    source = lane ^ delta
    within = source if width == WARP_SIZE else if_then_else(source // width <= lane // width, source, lane)
    return _shuffle("`T.shfl_xor`", value, within)


def shfl_down(value: Any, delta: Any, width: int = 32, mask: Any = ALL_LANES) -> Scalar:
    """The `value` of the lane `delta` higher, or the thread's own where that leaves its group."""
    lane = _lane(width)
    return _shuffle("`T.shfl_down`", value, if_then_else(lane % width + delta < width, lane + delta, lane))


def shfl_up(value: Any, delta: Any, width: int = 32, mask: Any = ALL_LANES) -> Scalar:
    """The `value` of the lane `delta` lower, or the thread's own where that leaves its group."""
    lane = _lane(width)
    return _shuffle("`T.shfl_up`", value, if_then_else(lane % width >= delta, lane - delta, lane))
