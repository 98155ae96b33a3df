"""Each load and store of a block, with all that decides which tiles it moves and how often."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tvm import ir, tirx

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Expr, PrimFunc, Stmt, Var
from tilelang.ir.signature import scalar_vars

from ...ir.calls import table
from .scalar_steps import settled_variables
from .sections import fetched_word, kernel_of

_UNKNOWN_TRIPS = 16


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop of the author's. `trips` is None unless it is a constant."""

    var: Var
    start: Expr
    extent: Expr
    trips: int | None
    likely_trips: int


@dataclass(frozen=True, eq=False)
class Site:
    """`starts`, and the `steering` of the loops and branches round the transfer, have their variables written out.

    They are `traceable` if they then depend on nothing but block indices, loop indices and the kernel's scalars.
    `deciders` is what they depend on, if that is only such things: a fetch from a tensor that the launch does not write
    is decided by its arguments, and a settled variable by all that sets it.
    The last `unconditional` of the `loops` have no branch between them and the transfer.
    """

    stmt: Stmt
    starts: tuple[Expr, ...] = ()
    loops: tuple[Loop, ...] = ()
    steering: tuple[Expr, ...] = ()
    unconditional: int = 0
    has_branch: bool = False
    traceable: bool = True
    deciders: tuple[Expr, ...] | None = None

    @cached_property
    def op(self) -> Any:
        """The load or the store."""
        return tile.parse(self.stmt)

    @property
    def visits(self) -> int:
        """About how often one block gets here."""
        return math.prod(loop.likely_trips for loop in self.loops)


def likely_trips(stmt: Stmt, analyzer: Analyzer) -> int:
    """How often the body of a loop or a branch is taken to run, where choices are weighed."""
    if isinstance(stmt, tirx.IfThenElse):
        return 1
    bound = indices.upper_bound(analyzer, stmt.extent) if isinstance(stmt, tirx.For) else None
    return _UNKNOWN_TRIPS if bound is None else max(bound, 1)


def find_sites(func: PrimFunc, block_vars: tuple[Var, ...], body: Stmt, analyzer: Analyzer) -> list[Site]:
    known = {*block_vars, *scalar_vars(func)}
    # What decides each fetch that gives the same word for the same arguments, and each settled variable.
    sources: dict[Var, list[Expr]] = {variable: [] for variable in settled_variables(body)}

    def is_traceable(exprs: list[Expr], words: Collection[Var] = ()) -> bool:
        calls = nodes.find(exprs, nodes.Call)
        return known.union(words).issuperset(nodes.find(exprs, Var)) and not any(map(table.device_call, calls))

    def deciders(exprs: list[Expr]) -> tuple[Expr, ...] | None:
        words: set[Var] = set()
        while new := [word for word in dict.fromkeys(nodes.find(exprs, Var)) if word in sources and word not in words]:
            exprs = [*exprs, *(source for word in new for source in sources[word])]
            words.update(new)
        return tuple(exprs) if is_traceable(exprs, words) else None

    def walk(body: Stmt, values: Mapping[Var, Expr], around: Site) -> Iterator[Site]:
        values = dict(values)
        for stmt in nodes.statements(body):
            if kernel_of(stmt):
                if kernel_of(stmt) == "reader" and (word := fetched_word(stmt)) is not None:
                    given = nodes.statements(stmt.body)[0].value.args[-1].args
                    sources[word] = [nodes.substitute(each, values) for each in given if not _is_address(each)]
                continue
            if isinstance(op := tile.parse(stmt), tile.Load | tile.Store):
                starts = [nodes.substitute(start, values) for start in nodes.starts_of(op.window)]
                exprs = [*starts, *around.steering]
                around_it = replace(around, traceable=is_traceable(exprs), deciders=deciders(exprs))
                yield replace(around_it, stmt=stmt, starts=tuple(starts))
            elif isinstance(stmt, tirx.BufferStore) and stmt.buffer in sources:
                sources[stmt.buffer] += [nodes.substitute(stmt.value, values), *around.steering]
            elif isinstance(stmt, tirx.Bind):
                values[stmt.var] = nodes.substitute(stmt.value, values)
            elif op is None and isinstance(stmt, tirx.For):
                start, extent = (nodes.substitute(bound, values) for bound in (stmt.min, stmt.extent))
                trips = nodes.as_int(extent) if stmt.step is None else None
                if trips == 1:
                    yield from walk(stmt.body, {**values, stmt.loop_var: start}, around)
                    continue
                known.add(stmt.loop_var)
                loop = Loop(stmt.loop_var, start, extent, trips, likely_trips(stmt, analyzer))
                inside = replace(around, loops=(*around.loops, loop), unconditional=around.unconditional + 1)
                yield from walk(stmt.body, values, replace(inside, steering=(*around.steering, start, extent)))
            elif op is None and nodes.bodies(stmt):
                steering = (*around.steering, nodes.substitute(stmt.condition, values))
                for inner in nodes.bodies(stmt):
                    yield from walk(inner, values, replace(around, steering=steering, unconditional=0, has_branch=True))

    return list(walk(body, {}, Site(body)))


def _is_address(argument: Expr) -> bool:
    return isinstance(argument.ty, ir.PointerType)
