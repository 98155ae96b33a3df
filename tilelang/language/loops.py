"""The launch and the run-time loops."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeAlias

from tvm import tirx

from ..errors import CompileError
from ..ir import launch, nodes
from ..ir.nodes import Expr, Stmt
from . import arithmetic
from .arithmetic import binary
from .buffers import element_count, extents_from
from .draws import with_draws
from .scalar import Scalar
from .statements.builder import Builder, Kind, OpenLaunch, current, refusal
from .statements.returns import without_returns
from .statements.tile_atomics import with_turns

# What the user's `for` or `as` binds: one name, a tuple of them, or something else.
Names: TypeAlias = str | tuple[str, ...] | None

_DEFAULT_THREADS = 128


class Kernel:
    """Runs its body once for each block of a grid of up to three axes, and gives the block's indices."""

    def __init__(
        self,
        *blocks: Any,
        threads: int | Sequence[int] | None = None,
        prelude: str | None = None,
        cluster_dims: Any = None,
        name: str | None = None,
        is_cpu: bool = False,
    ) -> None:
        if prelude is not None or cluster_dims is not None:
            keyword = "prelude" if prelude is not None else "cluster_dims"
            raise refusal(f"`{keyword}=` is for GPUs only, and is not supported", "launch without it")
        if len(blocks) > 3:
            raise refusal(f"`T.Kernel` takes up to three grid extents, not {len(blocks)}")
        threads = _DEFAULT_THREADS if threads is None else threads
        counts = threads if isinstance(threads, Sequence) else [threads]
        self._threads = tuple(arithmetic.number_in(arithmetic.operand(count)) for count in counts)
        if not 1 <= len(counts) <= 3 or not all(isinstance(n, int) and n > 0 for n in self._threads):
            raise refusal(f"`threads` must be a positive integer or up to three of them, not {threads}")
        self._grid = [arithmetic.integer(extent, "a grid extent") for extent in blocks or [1]]

    @contextmanager
    def trace(self, builder: Builder, names: Names) -> Iterator[Any]:
        if builder.inside(Kind.LAUNCH):
            raise refusal("one `T.Kernel` cannot be inside another", "write the launches one after the other")
        builder.interface.require_sizes()
        span, grid = builder.span, tuple(_trip_count(builder, extent) for extent in self._grid)
        with builder.block(Kind.LAUNCH, span) as block:
            block_vars = tuple(map(builder.loop_var, _each_name(names, len(grid), "block"), grid))
            builder.launch = opened = OpenLaunch(block, block_vars, grid, self._threads)
            builder.negative_indices.launch_indices.update(block_vars)
            yield _as_bound(names, block_vars)
        builder.append(finished(opened))

    def __enter__(self) -> NoReturn:
        raise _untraced("`T.Kernel`")

    def __exit__(self, *_: object) -> None:
        return None


def finished(opened: OpenLaunch) -> Stmt:
    """The statement of a launch whose body has been traced."""
    span, threads = opened.block.span, (opened.thread_var, math.prod(opened.threads))
    body = with_turns(without_returns(with_draws(opened.block.body(), *threads), span), *threads)
    return launch.Launch(opened.block_vars, opened.grid, opened.threads, body, span).to_stmt()


@dataclass(frozen=True, eq=False)
class Loop:
    """A nest of run-time loops: the start, stop and step of each."""

    kind: tirx.ForKind
    axes: Sequence[tuple[Any, Any, Any]]
    annotations: Mapping[str, Any] = field(default_factory=dict)

    @contextmanager
    def trace(self, builder: Builder, names: Names) -> Iterator[Any]:
        span, is_parallel = builder.span, self.kind == tirx.ForKind.PARALLEL
        if is_parallel and builder.inside(Kind.PARALLEL):
            builder.blocks[-1].inner_parallel = span
            if builder.blocks[-1].kind is not Kind.PARALLEL:
                raise _nested_parallel(span)
        if launch.NUM_STAGES in self.annotations:
            builder.require_whole_block("`T.Pipelined`")

        each_name = _each_name(names, len(self.axes), "i")
        starts, extents, steps = zip(*(self._normalised(builder, *axis) for axis in self.axes), strict=True)
        with builder.block(Kind.PARALLEL if is_parallel else Kind.LOOP, span) as block:
            block.can_break = len(self.axes) == 1 and self.kind in (tirx.ForKind.SERIAL, tirx.ForKind.UNROLLED)
            counters = list(map(builder.loop_var, each_name, extents))
            axes = zip(starts, counters, steps, strict=True)
            indices = [binary("+", start, binary("*", v, step)) for start, v, step in axes]
            builder.negative_indices.loop_indices.update(indices)
            yield _as_bound(names, indices)
        if block.inner_parallel is not None and len(block.parts) > 1:
            raise _nested_parallel(block.inner_parallel)
        body = block.body()
        for counter, extent in reversed(list(zip(counters, extents, strict=True))):
            body = nodes.loop(counter, extent, body, self.kind, span, self.annotations)
        builder.append(body)

    def _normalised(self, builder: Builder, start: Any, stop: Any, step: Any) -> tuple[Expr, Expr, Expr]:
        """The start, trip count and step. The body may store to what they were read from."""
        if stop is None:
            start, stop = 0, start
        given = {"start": start, "stop": stop, "step": 1 if step is None else step}
        values = [arithmetic.integer(value, f"a loop's {name}") for name, value in given.items()]
        if self.kind != tirx.ForKind.PARALLEL:
            values = list(map(builder.stable, given, values))
        start, stop, step = values
        stride = nodes.as_int(step)
        if stride == 0:
            raise refusal("a loop's step cannot be zero")
        upward = arithmetic.ceildiv(binary("-", stop, start), arithmetic.absolute(step))
        downward = arithmetic.ceildiv(binary("-", start, stop), arithmetic.absolute(step))
        if stride is None:
            count = tirx.Select(binary(">", step, 0), upward, downward)
        else:
            count = upward if stride > 0 else downward
        return start, _trip_count(builder, count), step

    def __iter__(self) -> NoReturn:
        raise _untraced("a run-time loop")


def Parallel(
    *extents: Any,
    coalesced_width: int | None = None,
    loop_layout: Any = None,
    prefer_async: bool | None = None,
    annotations: Any = None,
) -> Loop:
    """Visits each tuple of indices once, in any order. The keywords are hints for GPUs."""
    return _nest(tirx.ForKind.PARALLEL, extents)


def parallel(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    """`T.Parallel` over one `range`."""
    return Loop(tirx.ForKind.PARALLEL, [(start, stop, step)])


def grid(*extents: Any) -> Loop:
    """Nested serial loops."""
    return _nest(tirx.ForKind.SERIAL, extents)


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    """An ordered loop, as over `range`."""
    return Loop(tirx.ForKind.SERIAL, [(start, stop, step)])


def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Any = None,
) -> Loop:
    """A serial loop that a target may unroll. Its variable is still a run-time value."""
    return Loop(tirx.ForKind.UNROLLED, [(start, stop, step)])


def vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    """A serial loop whose iterations are independent."""
    return Loop(tirx.ForKind.VECTORIZED, [(start, stop, None)])


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    annotations: Any = None,
) -> Loop:
    """A serial loop whose copies may run up to `num_stages` iterations ahead. The rest are hints for GPUs."""
    depth = arithmetic.number_in(arithmetic.operand(num_stages))
    if not isinstance(depth, int) or depth < 0:
        raise refusal(f"`num_stages` must be a compile-time integer of at least 0, not {num_stages}")
    return Loop(tirx.ForKind.SERIAL, [(start, stop, None)], {launch.NUM_STAGES: int(depth)})


class Persistent:
    """Gives worker `index` of `wave_size` its share of the tuples in `domain`. Together they visit each once.

    `group_size` orders the tuples for a GPU's cache, and has no effect.
    """

    def __init__(
        self,
        domain: Sequence[Any],
        wave_size: Any,
        index: Any,
        group_size: Any = 8,
        num_stages: int = 0,
        *,
        annotations: Any = None,
    ) -> None:
        self._domain = [Scalar(extent) for extent in extents_from(domain)]
        self._wave_size = Scalar(arithmetic.integer(wave_size, "`wave_size`"))
        self._index = Scalar(arithmetic.integer(index, "`index`"))
        size = arithmetic.number_in(self._wave_size.asobject())
        if not self._domain or (size is not None and size < 1):
            raise refusal("`T.Persistent` needs a domain with at least one axis, and a `wave_size` of at least 1")
        self._count = Scalar(element_count(self._domain))
        waves = arithmetic.ceildiv(self._count, self._wave_size)
        self._waves = Pipelined(waves, num_stages=num_stages) if num_stages else serial(waves)

    @contextmanager
    def trace(self, builder: Builder, names: Names) -> Iterator[Any]:
        span = builder.span
        each_name = _each_name(names, len(self._domain), "i")
        with self._waves.trace(builder, "wave") as wave:
            number = wave * self._wave_size + self._index
            exists = (number < self._count).asobject()
            with guarded(builder, exists, span):
                coordinates = index_to_coordinates(number, self._domain)
                yield _as_bound(names, list(map(partial(_coordinate, builder), each_name, coordinates)))

    def __iter__(self) -> NoReturn:
        raise _untraced("a run-time loop")


def _coordinate(builder: Builder, name: str, value: Scalar) -> Expr:
    simple = builder.bounds.simplify(value.asobject())
    return builder.sole_index(name, simple) if isinstance(simple, tirx.IntImm) else simple


@contextmanager
def guarded(builder: Builder, condition: Expr, span: nodes.Span) -> Iterator[None]:
    """Traces a body that runs where `condition` holds."""
    is_certain = nodes.as_int(builder.bounds.simplify(builder.check(condition))) == 1
    with builder.block(Kind.BRANCH, span, is_guarded=not is_certain) as block:
        yield
    builder.append(block.body() if is_certain else tirx.IfThenElse(condition, block.body(), None, span))


def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """The position in `shape` of the element that is number `index` in row-major order."""
    coordinates = []
    for extent in reversed(shape[1:]):
        coordinates.append(index % extent)
        index = index // extent
    return [index, *reversed(coordinates)]


@contextmanager
def each_index(kind: tirx.ForKind, extents: Sequence[Any], at_least_one_loop: bool = False) -> Iterator[list[Any]]:
    """Traces loops of the language's own over a shape. An axis of extent 1 gets no loop, and the index 0."""
    is_long = [nodes.as_int(extent) != 1 for extent in extents]
    if not (any(is_long) or at_least_one_loop):
        yield [0] * len(extents)
        return
    long = list(itertools.compress(extents, is_long)) or [1]
    with _nest(kind, long).trace(current("a loop"), tuple(f"i{axis}" for axis in range(len(long)))) as counters:
        remaining = iter(counters)
        yield [next(remaining) if has_loop else 0 for has_loop in is_long]


def _nest(kind: tirx.ForKind, extents: Sequence[Any]) -> Loop:
    if not extents:
        raise refusal("a loop needs at least one extent")
    return Loop(kind, [(extent, None, None) for extent in extents])


def _trip_count(builder: Builder, extent: Expr) -> Expr:
    count = nodes.as_int(builder.bounds.simplify(builder.check(extent)))
    return extent if count is None else arithmetic.expression(max(count, 0))


def _each_name(names: Names, count: int, default: str) -> Sequence[str]:
    if not isinstance(names, tuple):
        stem = names or default
        return [stem] if count == 1 else [f"{stem}_{axis}" for axis in range(count)]
    if len(names) != count:
        raise refusal(f"{len(names)} names are given for {count} indices", "give one name for each extent")
    return names


def _as_bound(names: Names, indices: Sequence[Expr]) -> Any:
    scalars = tuple(map(Scalar, indices))
    return scalars[0] if len(scalars) == 1 and not isinstance(names, tuple) else scalars


def _nested_parallel(span: nodes.Span) -> CompileError:
    return CompileError(
        "a `T.Parallel` inside another must be that loop's only statement",
        span,
        "merge them into `T.Parallel(m, n)`, or make the inner one `T.serial`",
    )


def _untraced(what: str) -> CompileError:
    current(what)
    return refusal(
        f"{what} must stand directly in a `for` or `with` statement of a kernel or macro",
        "decorate a helper that has one with `@T.macro`; in a comprehension, use `range`",
    )
