"""Block indices, cut where the kernel itself divides them.

A kernel that takes `head = bz % 8` and `sequence = bz // 8` has two axes of blocks in one. Each is a block axis.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.launch import Launch
from tilelang.ir.nodes import Analyzer, Expr, Stmt, Var

UNKNOWN_EXTENT = 64  # what a run-time extent is taken to be, where choices are weighed


@dataclass(frozen=True, eq=False)
class BlockAxis:
    var: Var
    extent: Expr


def count(block_axes: Iterable[BlockAxis]) -> Expr:
    return nodes.index(math.prod(block_axis.extent for block_axis in block_axes))


def estimate(extent: Expr, unknown: int = UNKNOWN_EXTENT) -> int:
    return unknown if (known := nodes.as_int(extent)) is None else known


def unravel(number: Expr, block_axes: Sequence[BlockAxis]) -> list[tuple[Var, Expr]]:
    """Each block axis of a number that counts through them all, the first fastest."""
    values = []
    for block_axis in block_axes:
        is_last = block_axis is block_axes[-1] or nodes.as_int(block_axis.extent) == 0
        values.append((block_axis.var, number if is_last else tirx.truncmod(number, block_axis.extent)))
        number = number if is_last else tirx.truncdiv(number, block_axis.extent)
    return values


def indices_of(number: Expr, block_axes: Sequence[BlockAxis]) -> dict[Var, Expr]:
    """As `unravel`, but even the last is a remainder, which shows later passes its range."""
    values = {}
    for block_axis in block_axes:
        extent = tirx.max(block_axis.extent, 1)
        values[block_axis.var], number = number % extent, number // extent
    return values


def launched_over(launch: Launch, block_axes: Sequence[BlockAxis], body: Stmt) -> Launch:
    """`launch` with another body and any number of block axes. It has one to three, so its last may be several."""
    if not 1 <= len(block_axes) <= 3:
        rest = BlockAxis(nodes.var("rest"), count(block_axes[2:]))
        block_axes, body = [*block_axes[:2], rest], nodes.substitute(body, indices_of(rest.var, block_axes[2:]))
    block_vars, grid = zip(*((block_axis.var, block_axis.extent) for block_axis in block_axes), strict=True)
    return replace(launch, block_vars=block_vars, grid=grid, body=body)


class BlockAxes:
    """The block axes of a launch, the fastest first. An axis of one block has none."""

    def __init__(self, launch: Launch, analyzer: Analyzer) -> None:
        self.analyzer = analyzer
        self.all: list[BlockAxis] = []
        self.values: dict[Var, Expr] = {}  # the block indices that are not block axes themselves
        for block_var, extent in zip(launch.block_vars, launch.grid, strict=True):
            extent, dtype = analyzer.simplify(tirx.max(nodes.cast(extent, "int32"), 0)), nodes.dtype_of(block_var)
            if nodes.as_int(extent) == 1:
                self.values[block_var] = nodes.const(0, dtype)
            elif dtype == "int32":
                self.all.append(BlockAxis(block_var, extent))
            else:
                self.all.append(self._new(block_var.name, extent))
                self.values[block_var] = nodes.cast(self.all[-1].var, dtype)
        self._block_vars = set(launch.block_vars)

    def _new(self, name: str, extent: Expr) -> BlockAxis:
        block_axis = BlockAxis(nodes.var(name), self.analyzer.simplify(extent))
        indices.bind(self.analyzer, block_axis.var, block_axis.extent)
        return block_axis

    def spell(self, expr: Expr) -> Expr:
        """An index or a condition in terms of the block axes."""
        return indices.simplified(self.analyzer, nodes.substitute(expr, self.values))

    def cut_for(self, exprs: Sequence[Expr], spared: int = 0) -> None:
        """Cuts each axis that one of `exprs` divides by a factor of its extent, but for the first `spared` axes."""
        kinds = (tirx.FloorDiv, tirx.FloorMod)
        while any(self._cut(division, spared) for division in nodes.find([self.spell(e) for e in exprs], kinds)):
            pass

    def _cut(self, division: Expr, spared: int) -> bool:
        place = next((n for n, block_axis in enumerate(self.all) if block_axis.var.same_as(division.a)), None)
        divisor = nodes.as_int(division.b)
        if place is None or place < spared or divisor is None or divisor < 2:
            return False
        whole = self.all[place]
        if nodes.as_int(whole.extent) in (0, divisor) or not indices.is_multiple(self.analyzer, whole.extent, divisor):
            return False
        low = self._new(f"{whole.var.name}_low", nodes.const(divisor))
        high = self._new(f"{whole.var.name}_high", whole.extent // divisor)
        self.all[place : place + 1] = [low, high]
        value = {whole.var: high.var * divisor + low.var}
        self.values = {variable: nodes.substitute(old, value) for variable, old in self.values.items()}
        self.values |= value if whole.var in self._block_vars else {}
        return True

    def of(self, exprs: Iterable[Expr]) -> frozenset[BlockAxis]:
        """The block axes on which any of `exprs` depends."""
        used = set(nodes.find([self.spell(expr) for expr in exprs], Var))
        return frozenset(block_axis for block_axis in self.all if block_axis.var in used)
