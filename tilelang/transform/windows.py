"""The rectangular part of a buffer that an op or a parallel nest touches."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvm import tirx

from ..errors import CompileError
from ..ir import indices, nodes
from ..ir.index_patterns import IndexPattern, remainders
from ..ir.launch import Launch
from ..ir.nodes import Analyzer, Buffer, Expr, Region, Span, Var

_SPARSEST = 4  # of a row's elements, a hull's reader takes at least one in so many


@dataclass(frozen=True, eq=False)
class Window:
    """Axis `n` of `buffer` is indexed by `starts[n]`, plus the variable `steps[n]` unless that is None."""

    buffer: Buffer
    starts: tuple[Expr, ...]
    steps: tuple[Var | None, ...]
    shape: tuple[int, ...]

    @staticmethod
    def swept(buffer: Buffer, index: Sequence[Expr], extents: Mapping[Var, int]) -> "Window | None":
        """What `buffer[index]` covers as the variables of `extents` run, if that is a rectangle."""
        starts: list[Expr] = []
        steps: list[Var | None] = []
        for position in index:
            stepped = None if nodes.find(position, nodes.Load) else indices.stepped_by(position, list(extents))
            if stepped is None or (stepped[0] is not None and stepped[0] in set(steps)):
                return None
            steps.append(stepped[0])
            starts.append(stepped[1])
        return Window(buffer, tuple(starts), tuple(steps), tuple(1 if s is None else extents[s] for s in steps))

    @staticmethod
    def of(part: Region, span: Span | None) -> "Window":
        shape = tuple(nodes.as_int(Analyzer().simplify(extent)) or 0 for extent in nodes.extents_of(part))
        if not all(extent > 0 for extent in shape):
            raise CompileError(
                f"on this target, a slice of {part.source.name} needs a length that is known at compile time",
                span,
                "copy a whole block: what lies outside a tensor reads as 0 and is not written",
            )
        steps = tuple(None if extent == 1 else nodes.var("step") for extent in shape)
        return Window(part.source, tuple(nodes.starts_of(part)), steps, shape)

    @property
    def region(self) -> Region:
        return nodes.region(self.buffer, self.starts, self.shape)

    @property
    def moving(self) -> list[Var]:
        return [step for step in self.steps if step is not None]

    @property
    def position(self) -> list[Expr]:
        """The index within the window."""
        return [nodes.const(0) if step is None else step for step in self.steps]

    @property
    def index(self) -> list[Expr]:
        """The index within the buffer."""
        return [start + offset for start, offset in zip(self.starts, self.position, strict=True)]

    def is_same(self, other: "Window") -> bool:
        return (
            self.buffer.same_as(other.buffer) and self.shape == other.shape and nodes.equal(self.starts, other.starts)
        )

    def is_whole(self) -> bool:
        at_origin = all(nodes.as_int(start) == 0 for start in self.starts)
        return at_origin and self.shape == tuple(map(nodes.as_int, self.buffer.shape))

    def at(self, position: Sequence[Expr]) -> dict[Var, Expr]:
        """The values of the step variables at a position within the window."""
        return {step: p for step, p in zip(self.steps, position, strict=True) if step is not None}


@dataclass(frozen=True, eq=False)
class Reshape:
    """An index such as `x[i, g * 32 + j]`, which visits each element of a window once, in another shape."""

    window: Window
    position: list[Expr]  # within the window, in terms of the index's own variables
    inverse: dict[Var, Expr]  # those variables, in terms of the window's steps

    @staticmethod
    def match(buffer: Buffer, index: Sequence[Expr], extents: Mapping[Var, int]) -> "Reshape | None":
        axes = [axis for axis in extents if nodes.mentions(list(index), [axis])]
        if nodes.find(list(index), nodes.Load) or indices.sweeps_rectangle(index, axes):
            return None
        analyzer, sizes = Analyzer(), [extents[axis] for axis in axes]
        for axis in axes:
            indices.bind(analyzer, axis, extents[axis])
        starts = tuple(analyzer.simplify(nodes.substitute(at, dict.fromkeys(axes, 0))) for at in index)
        position = [analyzer.simplify(at - start) for at, start in zip(index, starts, strict=True)]
        if not set(nodes.find(position, Var)) <= set(axes):
            return None
        bounds = [analyzer.const_int_bound(at) for at in position]
        shape = tuple(int(bound.max_value) + 1 for bound in bounds)
        if any(bound.min_value for bound in bounds) or math.prod(shape) != math.prod(sizes):
            return None
        try:
            inverse = tirx.IndexMap(axes, position, None).inverse(sizes)
        except (RuntimeError, ValueError):  # TVM's answer for a map that is not one to one
            return None
        window = Window(buffer, starts, tuple(None if n == 1 else nodes.var("step") for n in shape), shape)
        return Reshape(window, position, dict(zip(axes, inverse.map_indices(window.position), strict=True)))

    def regroups_rows(self, extents: Mapping[Var, int], side: int) -> bool:
        """Whether it keeps each row whole, and puts it at another height in a tile of this side.

        So it does if it cuts one row of a matrix into a few, as heads that lie side by side are.
        """
        axes, lengths = [axis for axis in extents if axis in self.inverse], [n for n in self.window.shape if n > 1]
        if len(axes) == 2 and len(self.window.shape) > 1 and lengths == [self.window.shape[-1]]:
            rows, columns = (extents[axis] for axis in axes)
            is_by_rows = Analyzer().can_prove(self.position[-1] == axes[0] * columns + axes[1])
            return bool(is_by_rows) and 1 < rows < side and columns % (side // 2) == 0
        if min(len(axes), len(lengths)) < 2 or not self.position[-1].same_as(axes[-1]):
            return False
        return bool(extents[axes[-2]] % side or lengths[-2] % side)


@dataclass(frozen=True, eq=False)
class Hull:
    """The window round what an index such as `[i, first + j // 2]` or `[i, 2 * j + 1]` visits, if that is dense."""

    window: Window
    position: list[Expr]  # within the window, in terms of the index's own variables

    @staticmethod
    def match(analyzer: Analyzer, buffer: Buffer, index: Sequence[Expr], extents: Mapping[Var, int]) -> "Hull | None":
        if not indices.keeps_apart(index, list(extents)):
            return None
        starts, shape, position = [], [], []
        for place, at in enumerate(index):
            axis, extent = next((own for own in extents.items() if nodes.mentions(at, own[:1])), (None, 1))
            if (pattern := IndexPattern.match(analyzer, at, axis, extent)) is None:
                return None
            # Whole rows are cheap to fetch one by one.
            if pattern.length > extent * (_SPARSEST if place == len(index) - 1 else 1):
                return None
            # Reads of the even and of the odd elements get one window.
            stride = max(math.gcd(*pattern.steps.tolist()), 1)
            early = rest[0] if len(rest := remainders(analyzer, pattern.start, stride)) == 1 else 0
            starts.append(analyzer.simplify(pattern.start - early))
            shape.append(pattern.length - 1 + stride)
            position.append(analyzer.simplify(nodes.cast(pattern.own + early, "int32")))
        steps = tuple(None if extent == 1 else nodes.var("step") for extent in shape)
        return Hull(Window(buffer, tuple(starts), steps, tuple(shape)), position)


@dataclass(frozen=True, eq=False)
class Stride:
    """A store to `x[i, 2 * j + 1]`, as one to every element along `step` for which `condition` holds."""

    axis: Var
    step: Var
    length: int
    index: list[Expr]
    inverse: Expr  # the axis, in terms of the step
    condition: Expr

    @staticmethod
    def match(analyzer: Analyzer, target: nodes.Load, extents: Mapping[Var, int]) -> "Stride | None":
        index, axes = list(target.indices), list(extents)
        places = [len(index) - 1] if nodes.scope_of(target.source) == nodes.GLOBAL else range(len(index))
        for place in places if not nodes.find(index, nodes.Load) else ():
            coefficients, start = indices.linear_form(index[place], axes) or ([], index[place])
            strides = {axis: stride for axis, stride in zip(axes, coefficients, strict=False) if stride}
            if len(strides) != 1 or not 1 < (stride := max(strides.values())) <= _SPARSEST:
                continue
            (axis,), step, others = strides, nodes.var("step"), [*index[:place], *index[place + 1 :]]
            if nodes.mentions(others, [axis]) or not indices.sweeps_rectangle(others, axes):
                continue
            early = rest[0] if len(rest := remainders(analyzer, start, stride)) == 1 else 0
            index[place] = analyzer.simplify(start - early) + step
            inverse, condition = nodes.cast(step // stride, nodes.dtype_of(axis)), tirx.EQ(step % stride, early)
            return Stride(axis, step, extents[axis] * stride, index, inverse, condition)
        return None


def narrowed(extents: Mapping[Var, int], conditions: Sequence[Expr]) -> tuple[dict[Var, int], dict[Var, Expr]]:
    """The axes of a nest, cut to what conditions such as `i < 20` and `j == 0` let run; and those left one value."""
    moving, fixed = dict(extents), {}
    for condition in conditions:
        axis, limit = getattr(condition, "a", None), nodes.as_int(getattr(condition, "b", None))
        if axis not in moving or limit is None:
            continue
        if isinstance(condition, tirx.EQ) and 0 <= limit < moving[axis]:
            fixed[axis], moving[axis] = limit, 1
        elif isinstance(condition, tirx.LT | tirx.LE):
            end = limit + 1 if isinstance(condition, tirx.LE) else limit
            moving[axis] = min(moving[axis], max(end, 1))
    units = {a: nodes.const(fixed.get(a, 0), nodes.dtype_of(a)) for a, extent in moving.items() if extent == 1}
    return {axis: extent for axis, extent in moving.items() if extent > 1}, units


def blocks_stay_apart(launch: Launch, windows: Sequence[Region], inner: Sequence[Var]) -> bool:
    """Whether no two blocks of a launch can touch one element through these windows of one tensor.

    `inner` has the variables that change within a block.
    """
    block_vars = [v for v, extent in zip(launch.block_vars, launch.grid, strict=True) if nodes.as_int(extent) != 1]
    separated: set[Var] = set()
    for parts in zip(*(window.region for window in windows), strict=True):
        form = indices.linear_form(parts[0].min, block_vars)
        if form is None or nodes.mentions(form[1], inner) or not all(nodes.equal(p, parts[0]) for p in parts):
            continue
        strides = {block_var: c for block_var, c in zip(block_vars, form[0], strict=True) if c}
        if len(strides) == 1 and abs(*strides.values()) >= int(parts[0].extent):
            separated.update(strides)
    return len(separated) == len(block_vars)
