"""Cuts out of a map the least that must be scalar code. The RISC-V cores have no floating-point unit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from tvm import tirx

from tilelang.ir import evaluate, indices, nodes, tile
from tilelang.ir.nodes import Analyzer, Buffer, Expr
from tilelang.ir.scalar_ops import scalar_op

from ...ir.formats import TILE_DTYPES
from .element_loops import as_scalar_code


def map_in_scalar_code(
    op: tile.Map, analyzer: Analyzer, reason: str, in_scratch: Mapping[Buffer, Buffer] | None = None
) -> list[tile.TileOp]:
    """The whole map. It may have lost a mask, so a read that strays outside its value takes any element."""
    for axis, extent in zip(op.axes, op.result.shape, strict=True):
        indices.bind(analyzer, axis, extent)
    expr = nodes.rewrite(op.expr, nodes.Load, lambda load: clamped(analyzer, load))
    return as_scalar_code(replace(op, expr=expr), reason, in_scratch)


def clamped(analyzer: Analyzer, element: nodes.Load) -> nodes.Load:
    """The nearest element that is inside the buffer."""

    def inside(index: Expr, size: int) -> Expr:
        index = index if analyzer.can_prove(index >= 0) else tirx.max(index, 0)
        return index if analyzer.can_prove(index < size) else tirx.min(index, size - 1)

    return nodes.load(element.source, map(inside, element.indices, nodes.static_shape(element.source)))


@dataclass
class Cutter:
    """`is_refused` says whether tiles cannot compute a map. `reason` names why, given the part that is cut out."""

    op: tile.Map
    analyzer: Analyzer
    is_refused: Callable[[tile.Map], bool]
    reason: Callable[[Expr], str]
    in_scratch: Mapping[Buffer, Buffer] = field(default_factory=dict)
    setup: list[tile.TileOp] = field(default_factory=list)

    def ops(self) -> list[tile.TileOp]:
        if self.op.result in self.in_scratch:
            self.in_scalar_code(self.op, self.op.expr)
            return self.setup
        if not self.is_refused(self.op):
            return [self.op]
        rest = self.with_operands_cut(self.op.expr)
        if rest is None:
            self.in_scalar_code(self.op, self.op.expr)
            return self.setup
        return [*self.setup, replace(self.op, expr=rest)]

    def refuses(self, expr: Expr) -> bool:
        return self.is_refused(replace(self.op, result=tile.like(self.op.result, nodes.dtype_of(expr)), expr=expr))

    def with_operands_cut(self, expr: Expr) -> Expr | None:
        """`expr` in a form that tiles can compute, or None if it is itself the trouble."""
        if not (operands := evaluate.operands(expr)):
            return None
        done = len(self.setup)
        cut = list(map(self.cut, operands))
        if len(self.setup) > done and not self.refuses(new := evaluate.with_operands(expr, cut)):
            return new
        del self.setup[done:]
        return None

    def cut(self, expr: Expr) -> Expr:
        if nodes.dtype_of(expr) not in TILE_DTYPES or not self.refuses(expr):
            return expr
        if (rest := self.with_operands_cut(expr)) is not None:
            return rest
        part, element = self.own_map(expr, self.op)
        self.in_scalar_code(part, expr)
        return element

    def own_map(self, expr: Expr, within: tile.Map) -> tuple[tile.Map, Expr]:
        """A map of `expr` along the axes that it varies with, and the element that then stands for it."""
        moves = [nodes.mentions(expr, [axis]) for axis in within.axes]
        shape = [size if moving else 1 for size, moving in zip(nodes.static_shape(within.result), moves, strict=True)]
        result = tile.new_value(f"{self.op.result.name}_part", shape, nodes.dtype_of(expr))
        part = tile.Map.of(result, lambda *index: replace(within, expr=expr).at(index), self.op.span)
        return part, nodes.load(result, [axis if n > 1 else 0 for axis, n in zip(within.axes, shape, strict=True)])

    def in_scalar_code(self, op: tile.Map, culprit: Expr) -> None:
        def with_floats_in_tiles(expr: Expr) -> Expr:
            if nodes.dtype_of(expr) in TILE_DTYPES and _has_float_work(expr):
                part, element = self.own_map(expr, op)
                if tile.tile_loads(expr) and not self.is_refused(part):
                    self.setup.append(part)
                    return element
            operands = evaluate.operands(expr)
            return evaluate.with_operands(expr, list(map(with_floats_in_tiles, operands))) if operands else expr

        lean = replace(op, expr=with_floats_in_tiles(op.expr))
        self.setup += map_in_scalar_code(lean, self.analyzer, self.reason(culprit), self.in_scratch)


def _has_float_work(expr: Expr) -> bool:
    steps = [step.a for step in nodes.find(expr, tuple(evaluate.BINARY_OPS))]
    return any(nodes.is_float(nodes.dtype_of(x)) for x in steps) or any(map(scalar_op, nodes.find(expr, nodes.Call)))
