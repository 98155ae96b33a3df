"""The scheduling driver, for a machine that copies each operand on chip inside a chosen loop."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from tvm import s_tir, tirx

from ..ir import nodes
from ..ir.nodes import Expr, Stmt, Var
from ..ir.scheduled import ACCUMULATOR
from .schedule import accumulate_in, split_into_subblocks
from .tiled_op import BLOCK, TiledOp, block_function

_AXIS = "tl.axis"
_STAGED = "shared"


class Stage(NamedTuple):
    """Copies an input on each trip of the loop over the axis `inside`, or once at the start for None."""

    operand: str
    inside: str | None


class StagedSchedule:
    """An op whose axes each have one loop, and which reads each input at plain axes.

    That loop is within the subblock for the `tile_axes`, which the accumulator holds whole, and outside it
    for the rest. Inputs are copied in the order of `stages`, and each along its axes in their order.
    """

    def __init__(self, op: TiledOp, stages: Sequence[Stage], tile_axes: Collection[str]) -> None:
        self._schedule = s_tir.Schedule(block_function(op))
        self._block = self._schedule.get_sblock(BLOCK)
        self._steps: dict[str, tuple[str, str]] = {}  # by block: the kind of step, and the operand that it names
        self._operands = {read.source.name: [index.name for index in nodes.starts_of(read)] for read in op.reads}
        self._operands[ACCUMULATOR] = [axis.name for axis in op.spatial]
        self._place_copies(op, stages, tile_axes)

    def _place_copies(self, op: TiledOp, stages: Sequence[Stage], tile_axes: Collection[str]) -> None:
        schedule, spatial = self._schedule, self._operands[ACCUMULATOR]
        subblock = {axis.name: axis.tiles for axis in op.axes if axis.name in tile_axes}
        subblocks, reductions = split_into_subblocks(schedule, op, subblock)
        tiles = schedule.get_loops(self._block)[len(op.axes) :]
        loops = {
            **{name: loop for name, loop in zip(spatial, subblocks, strict=True) if name not in tile_axes},
            **dict(zip((axis.name for axis in op.axes if axis.is_reduction), reductions, strict=True)),
            **{axis.name: loop for axis, loop in zip(op.axes, tiles, strict=True) if axis.name in tile_axes},
        }
        drain = accumulate_in(schedule, subblocks[-1])
        named = [*loops.items(), *self._step(drain, "drain", ACCUMULATOR, tile_axes)]
        # `cache_read` puts a copy before all others, and `compute_at` puts it after those in its loop.
        at_start = [stage for stage in reversed(stages) if not stage.inside]
        for operand, inside in at_start + [stage for stage in stages if stage.inside]:
            reads = [region.source.name for region in schedule.get(self._block).reads]
            copy = schedule.cache_read(self._block, reads.index(operand), _STAGED)
            if inside:
                schedule.compute_at(copy, loops[inside], preserve_unit_loops=True)
            within = list(loops)[list(loops).index(inside) + 1 :] if inside else loops
            named += self._step(copy, "stage", operand, within)
        self._step(self._block, "update", ACCUMULATOR, ())
        for name, loop in named:
            schedule.annotate(loop, _AXIS, name)

    def _step(self, block: Any, kind: str, operand: str, axes: Collection[str]) -> list[tuple[str, Any]]:
        """Makes a step of a block that runs over `operand`, and gives its own loops along `axes`."""
        self._steps[self._schedule.get(block).name_hint] = kind, operand
        names = self._operands[operand]
        own = zip(names, self._schedule.get_loops(block)[-len(names) :], strict=True)
        return [(name, loop) for name, loop in own if name in axes]

    def loops(self, emit: Callable[[str, str, list[Expr]], Stmt]) -> Stmt:
        """The scheduled loops, even those of one trip, each named after its axis, with `emit` for each step.

        That takes the step's kind, which is "stage", "update" or "drain", the operand, and its tile's position.
        There is no "start": the first "update" of a sum stands for it.
        """

        def read(stmt: Stmt, values: dict[Var, Expr]) -> Stmt:
            if isinstance(stmt, tirx.SeqStmt):
                return nodes.seq(read(part, values) for part in stmt.seq)
            if isinstance(stmt, s_tir.SBlockRealize):
                if stmt.block.name_hint not in self._steps:
                    return read(stmt.block.body, values)
                kind, operand = self._steps[stmt.block.name_hint]
                bound = nodes.substitute(list(stmt.iter_values), values)
                at = {axis.var: value for axis, value in zip(stmt.block.iter_vars, bound, strict=True)}
                position = map(nodes.Analyzer().simplify, nodes.substitute(list(stmt.block.body.indices), at))
                return emit(kind, operand, list(position))
            if _AXIS not in stmt.annotations:
                assert int(stmt.extent) == 1, "each axis has one loop"
                return read(stmt.body, {**values, stmt.loop_var: nodes.const(0)})
            axis = nodes.var(str(stmt.annotations[_AXIS]))
            return nodes.loop(axis, stmt.extent, read(stmt.body, {**values, stmt.loop_var: axis}))

        return read(self._schedule.mod["main"].body, {})
