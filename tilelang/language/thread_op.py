"""Thread and block indices, barriers and shuffles. A warp is 32 consecutive threads, x varying fastest."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tvm import tirx

from ..ir import nodes, threads
from ..ir.nodes import Expr, Var
from ..ir.threads import WARP_SIZE
from . import arithmetic
from .loops import Names, finished, guarded
from .math_op import if_then_else
from .scalar import Scalar, size_of
from .statements.builder import Builder, Kind, OpenLaunch, current, refusal

_AXES = range(3)
ALL_LANES = 0xFFFFFFFF


def open_launch(what: str) -> OpenLaunch:
    """The launch that `what` stands in. From here on it gains no axis."""
    builder = current(what)
    builder.require_launch(what)
    assert builder.launch is not None
    if builder.launch.bindings is not None:
        builder.launch.bindings.settle()
    return builder.launch


def _on_axis(values: Any, dim: int, default: Any) -> Any:
    if dim not in _AXES:
        raise refusal(f"`dim` must be 0, 1 or 2, not {dim}")
    return values[dim] if dim < len(values) else default


def thread_index() -> Scalar:
    """The thread's number in its block."""
    builder, launch = current("a thread's index"), open_launch("a thread's index")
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
    extent, counts = get_thread_extent(dim), open_launch("`T.get_thread_binding`").threads
    if extent == 1:
        zero = nodes.const(0)
        return Scalar(current("a thread's index").sole_index("thread", zero) if dim < len(counts) else zero)
    index = thread_index() // math.prod(counts[:dim])
    return index if math.prod(counts[dim + 1 :]) == 1 else index % extent


def get_thread_bindings() -> list[Scalar]:
    return [get_thread_binding(dim) for dim in _AXES]


def get_thread_extent(dim: int = 0) -> int:
    return _on_axis(open_launch("`T.get_thread_extent`").threads, dim, 1)


def get_thread_extents() -> list[int]:
    return [get_thread_extent(dim) for dim in _AXES]


def get_block_binding(dim: int = 0) -> Scalar:
    """The block's index along one axis of the grid."""
    return Scalar(_on_axis(open_launch("`T.get_block_binding`").block_vars, dim, nodes.const(0)))


def get_block_bindings() -> list[Scalar]:
    return [get_block_binding(dim) for dim in _AXES]


def get_block_extent(dim: int = 0) -> int | Scalar:
    return size_of(_on_axis(open_launch("`T.get_block_extent`").grid, dim, nodes.const(1)))


def get_block_extents() -> list[int | Scalar]:
    return [get_block_extent(dim) for dim in _AXES]


class BoundLaunch:
    """A launch that no `T.Kernel` states. Each binding adds an axis, until something depends on all of them."""

    def __init__(self, builder: Builder) -> None:
        if len(builder.blocks) > 1:
            raise refusal("a binding that starts a launch cannot be in a loop or branch", "launch with `T.Kernel`")
        builder.interface.require_sizes()
        self._builder, self._scope, self._is_settled = builder, ExitStack(), False
        self._axes: dict[tuple[bool, int], tuple[Var, Expr]] = {}  # by whether it is of threads, and by `dim`
        block = self._scope.enter_context(builder.block(Kind.LAUNCH, builder.span))
        builder.launch = self._launch = OpenLaunch(block, (), (), (), bindings=self)

    def add(self, of_threads: bool, dim: int, count: Any) -> Scalar | None:
        """The index along a new axis, or None if it is too late for that."""
        if self._is_settled or (of_threads, dim) in self._axes:
            return None
        builder = self._builder
        extent = builder.bounds.simplest(arithmetic.integer(count, "an extent"))
        if of_threads and (nodes.as_int(extent) or 0) < 1:
            raise refusal(f"a count of threads must be positive and known at compile time, not {count}")
        index = nodes.var(f"{'thread' if of_threads else 'block'}_{threads.AXES[dim]}", nodes.dtype_of(extent))
        self._axes[of_threads, dim] = index, extent
        self._launch.block.variables.append(index)
        builder.bounds.count(index, extent, is_parallel=False)
        builder.negative_indices.launch_indices.add(index)
        return Scalar(index)

    def _each_axis(self, of_threads: bool) -> list[tuple[Var, Expr]]:
        last = max((dim for kind, dim in self._axes if kind == of_threads), default=0)
        return [self._axes.get((of_threads, dim), (nodes.var("only"), nodes.const(1))) for dim in range(last + 1)]

    def settle(self) -> None:
        if self._is_settled:
            return
        self._is_settled, launch = True, self._launch
        launch.block_vars, launch.grid = zip(*self._each_axis(False), strict=True)
        launch.threads = tuple(int(extent) for _, extent in self._each_axis(True))
        earlier, binds = list(launch.block.parts), []
        for dim, (index, _) in enumerate(self._each_axis(True)):
            value = arithmetic.convert(get_thread_binding(dim), nodes.dtype_of(index))
            binds.append(tirx.Bind(index, value, launch.block.span))
            self._builder.bounds.define(index, value)
        position = len(launch.block.parts) - len(earlier)
        launch.block.parts[position:position] = binds

    def close(self) -> None:
        self.settle()
        self._scope.close()
        self._builder.append(finished(self._launch))


class ThreadBinding(Scalar):
    """A thread's or block's index: a value, and also a loop or a `with` whose body each thread runs once."""

    def __init__(self, start: Any, index: Scalar, extent: Any, started: BoundLaunch | None) -> None:
        super().__init__((index + start).asobject())
        self._is_bound, self._started = (index < extent).asobject(), started

    @contextmanager
    def trace(self, builder: Builder, names: Names) -> Iterator[Any]:
        with guarded(builder, self._is_bound, builder.span):
            yield Scalar(self.asobject())
        if self._started is not None:
            self._started.close()


def thread_binding(start: Any, stop: Any = None, thread: str | None = None, *, annotations: Any = None) -> Scalar:
    """Counts from `start` to `stop` across the launch's axis `thread`, such as "threadIdx.x".

    Outside a launch it starts one, which lasts as long as its body or, if it has none, as the function.
    """
    if isinstance(stop, str):
        stop, thread = None, stop
    start, stop = (0, start) if stop is None else (start, stop)
    return _binding(thread, start, stop - start, is_whole=False)


def launch_thread(thread: str, extent: Any) -> Scalar:
    """As `thread_binding`, across the whole of an axis."""
    return _binding(thread, 0, extent, is_whole=True)


def _binding(thread: Any, start: Any, count: Any, is_whole: bool) -> Scalar:
    builder, (kind, _, axis) = current("a binding"), str(thread).partition(".")
    if kind not in ("threadIdx", "blockIdx") or axis not in tuple(threads.AXES):
        raise refusal(f"there is no thread axis {thread!r}", 'use one such as "threadIdx.x" or "blockIdx.y"')
    dim, of_threads = threads.AXES.index(axis), kind == "threadIdx"
    started = None if builder.inside(Kind.LAUNCH) else BoundLaunch(builder)
    assert builder.launch is not None
    bindings = builder.launch.bindings
    if bindings is not None and (index := bindings.add(of_threads, dim, count)) is not None:
        return ThreadBinding(start, index, builder.bounds.simplest(arithmetic.integer(count, "an extent")), started)
    available = get_thread_extent(dim) if of_threads else get_block_extent(dim)
    excess = builder.bounds.simplify(arithmetic.binary("-", count, available))
    if builder.bounds.range_of(excess)[0] > 0 or (is_whole and nodes.as_int(excess) != 0):
        hint = "state that extent in `T.Kernel`" if bindings is None else "bind each axis once, at the launch's start"
        raise refusal(f"{thread} has an extent of {available}, not {count}", hint)
    return ThreadBinding(start, get_thread_binding(dim) if of_threads else get_block_binding(dim), count, None)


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


def collective(what: str, op: str, value: Expr, *others: Expr, **attributes: Any) -> Scalar:
    builder = current(what)
    open_launch(what)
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
    return collective(what, threads.SHUFFLE, arithmetic.expression(value), source)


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
