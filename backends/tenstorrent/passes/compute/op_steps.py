"""What a map, a gemm or a reduction does to one tile of DST, whatever loops the schedule puts round that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilelang.ir import nodes, ops, tile
from tilelang.ir.nodes import Buffer, Expr, Region, Span, Stmt
from tilelang.ir.scheduled import ACCUMULATOR
from tilelang.transform.tiled_op import Axis

from ...ir.calls import fpu, sfpu
from ...ir.formats import kind_of
from ...ir.tensix import Tensix
from ...ir.values import Home, type_of
from ..vectors.arithmetic import as_vector, integer, number
from ..vectors.chains import as_last_step
from ..vectors.expr import across_lanes, so_far, vector
from ..vectors.graph import Node, graph, graph_of
from .choose_units import added_term, ends_in_relu
from .keep_bits import rounding_for
from .steps import EVALUATE
from .tiling import Tiling

ROW, COLUMN, DEPTH = "i", "j", "k"


@dataclass(frozen=True)
class Work:
    """What a map does in DST, and whether the packer then does a ReLU, or adds to a packed state, for it."""

    op: tile.Map
    root: Node
    has_relu: bool = False
    adds: bool = False

    @staticmethod
    def of(op: tile.Map) -> "Work":
        root, home = graph_of(op), type_of(op.result).home
        assert root is not None
        if home is Home.PACKER and (term := added_term(op, root)):
            return Work(op, term, adds=True)
        if home is Home.QUEUE and ends_in_relu(op, root):
            return Work(op, root.operands[0], has_relu=True)
        return Work(op, root)


class OpSteps:
    """The statements of each kind of step, for the tile of `result` at `position`.

    They are written with the variables of `axes` and with `slot`, for which the schedule puts in its own.
    They may be for only a `part` of the rows of tiles.
    """

    def __init__(self, result: Buffer, tiling: Tiling, span: Span | None, part: range | None = None) -> None:
        self.result, self.tiling, self.span = result, tiling, span
        *counts, rows, columns = tiling.shape(result)
        names = [*(f"b{axis}" for axis in range(len(counts) - 2)), ROW, COLUMN]
        self.axes: list[Axis] = []
        counts[-2] = len(part or range(counts[-2]))
        self.position = [self._add_axis(name, count) for name, count in zip(names, counts, strict=True)]
        if part and part.start:
            self.position[-2] += part.start
        self.slot = nodes.whole(nodes.buffer("slot", (rows, columns), nodes.dtype_of(result), ACCUMULATOR))
        self.start: list[Stmt] = []
        self.update: list[Stmt] = []
        self.finish: list[Stmt] = []  # after the last update
        self.term: Region | None = None  # the tile of a reduction's source that an update stands for

    def _add_axis(self, name: str, tiles: int, is_reduction: bool = False) -> Expr:
        self.axes.append(Axis(nodes.var(name), tiles, is_reduction))
        return self.axes[-1].var if tiles > 1 else nodes.const(0)

    def evaluate(self, work: Work, position: Sequence[Expr] | None = None) -> Stmt:
        # What DST holds is no tile to read.
        root = work.root.rewritten(lambda node, _: node if node.row else replace(node, arguments=()))
        expr = self.tiling.at_tile(replace(work.op, expr=root.expr()), position or self.position)
        return nodes.call_stmt(EVALUATE, [self.slot, expr], work.op.span)

    def _set_to(self, expr: Expr) -> Stmt:
        return nodes.call_stmt(EVALUATE, [self.slot, expr], self.span)

    def _fill(self, kind: str) -> Stmt:
        dtype = nodes.dtype_of(self.slot)
        return ops.FILL.make(self.span, dst=self.slot, value=nodes.const(ops.REDUCTIONS[kind].identity(dtype), dtype))

    def add_gemm(self, op: tile.Gemm, first: Work | None) -> None:
        """`first` is the map that leaves the addend in DST."""
        if first:
            self.start.append(self.evaluate(first))
        elif op.addend is None or (op.addend.same_as(op.result) and type_of(op.result).home is Home.PACKER):
            self.start.append(self._fill("sum"))
        elif type_of(op.addend).home is not Home.DST:
            self.start.append(self._set_to(vector(fpu.COPY, self.tiling.tile_of(op.addend, self.position))))
        (row, column), depth = self.position, self._add_axis(DEPTH, self.tiling.tensix.tiles(op.depth), True)
        a = self.tiling.tile_of(op.a, [row, depth])
        b = self.tiling.tile_of(op.b, [column, depth] if op.transpose_b else [depth, column])
        flags = {"clear_accum": nodes.const(False, "bool"), "transpose_a": False, "transpose_b": op.transpose_b}
        self.update.append(ops.GEMM.make(self.span, a=a, b=b, c=self.slot, **flags))

    def add_fpu_reduction(self, op: tile.Reduce) -> None:
        how = {"kind": op.kind, "dim": len(self.position) + lane_axis(op), "clear": False, "nan_propagate": False}
        self.start.append(self._fill(op.kind))
        self.update.append(ops.REDUCE.make(self.span, src=self._term(op), dst=self.slot, **how))

    def add_sfpu_reduction(self, op: tile.Reduce, terms: Work | None) -> None:
        """Whole tiles are combined first, and the lanes of one last. `terms` is the map that makes each in DST."""
        dtype, step = nodes.dtype_of(op.source), combining(op, terms, self.tiling.tensix)
        key, identity = (op.kind, kind_of(dtype)), ops.REDUCTIONS[op.kind].identity(dtype)
        start = as_vector(number(identity)) if kind_of(dtype) == "float" else integer(int(identity))
        total, position = so_far(nodes.dtype_of(start)), list(self.position)
        if any(node.row is None for node in step.root.walk()):
            self.start.append(self._set_to(start))
            self.term = self._term(op)
            position = nodes.starts_of(self.term)[:-2]
        self.update.append(self.evaluate(step, position))
        if lane_axis(op) >= 0:
            self.finish.append(self._set_to(across_lanes(sfpu.FOLD_ROWS[key], total, lane_axis(op))))
        result = type_of(op.result)
        is_cut = result.keeps_bits and result.format.is_narrow and result.home is not Home.DST
        if op.kind == "sum" and is_cut and self.tiling.tensix.dst_is_32_bit:
            self.finish.append(self._set_to(vector(rounding_for(op.result), total)))

    def _term(self, op: tile.Reduce) -> Region:
        position = list(self.position)
        position[op.dim] = self._add_axis(DEPTH, self.tiling.shape(op.source)[op.dim], True)
        return self.tiling.tile_of(op.source, position)


def combining(op: tile.Reduce, terms: Work | None, tensix: Tensix) -> Work:
    """What the SFPU does for each tile of a reduction's source. A lone tile has nothing to be combined with."""
    if terms is None:
        copy = tile.Map.copy(op.source, op.span)
        terms = Work(copy, graph(vector(fpu.COPY, copy.expr)))
    key, term = (op.kind, kind_of(nodes.dtype_of(op.source))), terms.root
    skips_nan = key in (("max", "float"), ("min", "float")) and type_of(op.source).may_be_nan
    if tensix.tile_counts(op.source)[op.dim] == 1 and not skips_nan:
        return terms
    total = Node(None, (), (), term.dtype)
    # A sum of plain reads has no chain to join, and all such sums share one function's code.
    if key[1] != "float" or skips_nan or (op.kind == "sum" and term.is_read):
        return Work(terms.op, term.call(sfpu.COMBINE[key], [total, term]))
    return Work(terms.op, as_last_step(sfpu.ON_TILES["add" if op.kind == "sum" else op.kind], total, term))


def lane_axis(op: tile.Reduce) -> int:
    """The axis of a tile that a reduction collapses. It is negative for a batch axis."""
    return op.dim - (len(op.source.shape) - 2)
