"""Runs a launch's tile scheduler, for all its blocks at once, and lists the tasks that it deals out.

The *scheduler* is the loops, branches and variables that depend on nothing but block indices. A loop is part of it if
each trip stores something, and needs no value from before. A *task* is what a block does between two turns of those.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from tvm import tirx

from tilelang.ir import accesses, nodes, tile
from tilelang.ir.evaluate import Evaluator, Lanes
from tilelang.ir.launch import Launch
from tilelang.ir.liveness import Liveness, tile_effects
from tilelang.ir.nodes import Load, PrimFunc, Stmt, Var
from tilelang.ir.signature import scalar_vars

from .templates import Parameter, Template, is_same_but_for_hints

_MOST_LANES = 1 << 20
_MOST_TURNS = 512  # of loops that must be run a trip at a time


class Irregular(Exception):
    """The launch's work is not one task on a grid, so it stays as it was written."""


def require(condition: object) -> None:
    if not condition:
        raise Irregular


@dataclass(frozen=True, eq=False)
class Tasks:
    """`table` has a row for each task, and a column for each parameter of their one `body`.

    Where a task has one store, and that is atomic in some tasks only, the body's is. `is_plain` then marks the others.
    """

    body: Stmt
    parameters: Sequence[Parameter]
    table: np.ndarray
    is_plain: np.ndarray


def stores_in(body: Stmt) -> list[tile.Store]:
    return [op for op in tile.ops_in(body) if isinstance(op, tile.Store)]


def may_schedule(stmt: Stmt) -> bool:
    is_loop = isinstance(stmt, tirx.While) or (isinstance(stmt, tirx.For) and stmt.step is None)
    return is_loop and bool(stores_in(stmt)) and not _needs_values(stmt.body)


def _needs_values(body: Stmt) -> bool:
    return bool(Liveness(tile_effects).before(body, frozenset()))


def list_tasks(func: PrimFunc, launch: Launch) -> tuple[Tasks, int]:
    """And the most tasks that one block has."""
    grid = [nodes.as_int(extent) or 0 for extent in launch.grid]
    require(0 < math.prod(grid) <= _MOST_LANES)
    scheduler = _Scheduler(launch, grid)
    with np.errstate(all="ignore"):
        scheduler.run(launch.body, np.ones(math.prod(grid), bool))
        scheduler.end_tasks()
    require(scheduler.found)
    outside = list(dict.fromkeys([*func.params, *scalar_vars(func)]))
    kinds = [_tasks_of(templates, np.concatenate(rows), outside) for templates, rows in scheduler.found.items()]
    return _pooled(kinds, outside), int(scheduler.counts.max())


def _tasks_of(templates: Sequence[Template], table: np.ndarray, outside: Sequence[Var]) -> Tasks:
    body = nodes.seq(template.stmt for template in templates)
    require(not _needs_values(body))
    states = dict.fromkeys(op.result for op in tile.ops_in(body) if isinstance(op, tile.Carry))
    body = nodes.seq([*(tirx.AllocBuffer(state, span=state.span) for state in states), body])
    parameters = [parameter for template in templates for parameter in template.parameters]
    own = [
        stmt.var if isinstance(stmt, tirx.Bind) else stmt.loop_var for stmt in nodes.find(body, (tirx.Bind, tirx.For))
    ]
    require({*outside, *own, *accesses.allocated(body), *(p.var for p in parameters)} >= set(nodes.find(body, Var)))
    return Tasks(body, parameters, table, np.zeros(len(table), bool))


def _pooled(kinds: Sequence[Tasks], outside: Sequence[Var]) -> Tasks:
    def free(kind: Tasks) -> list[Var]:
        return [*outside, *(parameter.var for parameter in kind.parameters)]

    combines = {kind: tuple(store.combine for store in stores_in(kind.body)) for kind in kinds}
    main = max(kinds, key=lambda kind: (any(combines[kind]), len(kind.table)))
    require(len(set(combines.values())) == 1 or set(combines.values()) == {(None,), ("sum",)})
    require(all(kind is main or is_same_but_for_hints(main.body, free(main), kind.body, free(kind)) for kind in kinds))
    is_plain = [np.full(len(kind.table), combines[kind] != combines[main]) for kind in kinds]
    return Tasks(main.body, main.parameters, np.concatenate([kind.table for kind in kinds]), np.concatenate(is_plain))


class _Scheduler(Evaluator):
    """Each lane is a block, or a trip of a loop in one. `found` has the parameters of the tasks of each kind."""

    def __init__(self, launch: Launch, grid: Sequence[int]) -> None:
        self.block = np.arange(math.prod(grid))  # of each lane
        super().__init__(dict(zip(launch.block_vars, np.unravel_index(self.block, grid, order="F"), strict=True)))
        self.found: dict[tuple[Template, ...], list[np.ndarray]] = {}
        self.counts = np.zeros(len(self.block), int)
        self._templates: dict[Stmt, Template] = {}
        self._begun: list[tuple[Template, np.ndarray, np.ndarray]] = []  # with the lanes that ran it, and their rows
        self._turns = 0

    def fail(self, message: str) -> NoReturn:
        raise Irregular

    def load(self, load: Load, active: Lanes) -> Lanes:
        return self.values[load.source]

    def knows(self, stmt: Stmt) -> bool:
        """Whether it knows all that a statement reads, outside its bodies."""
        own = stmt.var if isinstance(stmt, tirx.Bind) else getattr(stmt, "loop_var", None)
        return all(name in self.values or name.same_as(own) for name in nodes.find(nodes.header(stmt), Var))

    def run(self, body: Stmt | None, active: np.ndarray) -> None:
        for stmt in nodes.statements(body) if active.any() else ():
            if isinstance(stmt, tirx.AllocBuffer) and accesses.is_variable(stmt.buffer):
                self.values[stmt.buffer] = np.zeros((), nodes.dtype_of(stmt.buffer))
            elif isinstance(stmt, tirx.AllocBuffer) and tile.is_state(stmt.buffer):
                continue
            elif tile.parse(stmt) or isinstance(stmt, tirx.AllocBuffer) or not self.knows(stmt):
                self._note(stmt, active)
            elif isinstance(stmt, tirx.Bind):
                self.values[stmt.var] = self.value(stmt.value, active)
            elif isinstance(stmt, tirx.BufferStore):
                self.values[stmt.buffer] = np.where(active, self.value(stmt.value, active), self.values[stmt.buffer])
            elif isinstance(stmt, tirx.IfThenElse):
                taken = self.value(stmt.condition, active)
                self.run(stmt.then_case, active & taken)
                self.run(stmt.else_case, active & ~taken)
            elif may_schedule(stmt):
                self.end_tasks()
                self._loop(stmt, active)
            else:
                self._note(stmt, active)

    def _loop(self, loop: Stmt, active: np.ndarray) -> None:
        if isinstance(loop, tirx.While):
            while (active := active & self.value(loop.condition, active)).any():
                self._turn(loop.body, active)
            return
        start, trips = self.value(loop.min, active), np.where(active, self.value(loop.extent, active), 0).clip(0)
        if any(variable in self.values for variable in accesses.written(loop.body)):
            for trip in range(int(trips.max())):
                self.values[loop.loop_var] = (start + trip).astype(start.dtype)
                self._turn(loop.body, trips > trip)
            return
        require(trips.sum() <= _MOST_LANES)
        values, block, lanes = self.values, self.block, np.repeat(np.arange(len(trips)), trips)
        first = np.cumsum(trips) - trips
        spread = {name: np.broadcast_to(value, block.shape)[lanes] for name, value in values.items()}
        counted = np.broadcast_to(start, block.shape)[lanes] + np.arange(len(lanes)) - first[lanes]
        self.values, self.block = spread | {loop.loop_var: counted.astype(start.dtype)}, block[lanes]
        self._turn(loop.body, np.ones(len(lanes), bool))
        self.values, self.block = values, block

    def _turn(self, body: Stmt, active: np.ndarray) -> None:
        self._turns += 1
        require(self._turns <= _MOST_TURNS)
        self.run(body, active)
        self.end_tasks()

    def _note(self, stmt: Stmt, active: np.ndarray) -> None:
        if stmt not in self._templates:
            require(self.values.keys().isdisjoint(accesses.written(stmt)))
            self._templates[stmt] = Template(stmt, self.values)
        template = self._templates[stmt]
        rows = np.empty((len(active), len(template.parameters)), np.int64)
        for column, parameter in enumerate(template.parameters):
            rows[:, column] = self.value(parameter.value, active)
        self._begun.append((template, active, rows))

    def end_tasks(self) -> None:
        begun, self._begun = self._begun, []
        left = np.ones(len(self.block), bool)
        while begun and left.any():
            lane = int(left.argmax())
            alike = np.logical_and.reduce([active == active[lane] for _, active, _ in begun])
            steps = [(template, rows[alike]) for template, active, rows in begun if active[lane]]
            if any(stores_in(template.stmt) for template, _ in steps):
                templates, rows = zip(*steps, strict=True)
                self.found.setdefault(templates, []).append(np.hstack(rows))
                self.counts += np.bincount(self.block[alike], minlength=len(self.counts))
            left &= ~alike
