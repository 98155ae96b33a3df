"""Turns each map's expression into a tree of device calls that fits DST.

Needs values with their tile axes last. A subtree that leaves too few slots for the rest becomes a map of its own.
"""

from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import indices, nodes, tile
from tilelang.ir.nodes import Expr, Module, PrimFunc

from ..calls import fpu
from ..formats import STORAGE
from .choose_tensor_layouts import VIEWS
from .gather import gathered
from .tensix import Tensix
from .vectors.expr import LANE_NUMBERS, call_of, constant, is_vector, slots_needed, vector
from .vectors.translate import Translator


@nodes.function_pass
def vectorize_maps(func: PrimFunc, mod: Module) -> PrimFunc:
    tensix, analyzer = Tensix.of(mod), indices.analyzer_for(func)
    lane_numbers = constant(LANE_NUMBERS, tensix.tile)
    views = [view for launch in mod.functions.values() for view in launch.attrs[VIEWS].values()]
    loaded = {str(view["tensor"]) for view in views if view["reads"]}
    stores = (op for op in tile.ops_in(func.body) if isinstance(op, tile.Store))
    downloaded = {op.source for op in stores if op.window.source.name not in loaded}

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Map) and gathered(op) is None:
            dtype, fitter = nodes.dtype_of(op.result), _Fitter(op, tensix)
            # The packer rounds to bfloat16, and the host rounds to float16 what only it will read.
            is_rounded_later = dtype == "bfloat16" or op.result in downloaded
            expr = fitter.fit(Translator(op, analyzer, tensix, lane_numbers).translate(is_rounded_later))
            op = replace(op, expr=nodes.cast(expr, dtype))
            yield from fitter.setup
        yield op

    return nodes.with_body(func, tile.rewrite_ops(func.body, expand))


class _Fitter:
    """`setup` gathers the maps that must run first."""

    def __init__(self, op: tile.Map, tensix: Tensix) -> None:
        self.op, self.tensix = op, tensix
        self.setup: list[tile.Map] = []

    def fit(self, expr: Expr) -> Expr:
        call = call_of(expr)
        if call is fpu.SPREAD_ROW and self.tensix.dst_is_32_bit:
            return vector(call, self.widened(expr.args[0]))
        if call is None or not any(map(is_vector, expr.args)):
            return expr
        operands = [self.fit(operand) for operand in expr.args]
        while slots_needed(vector(call, *operands)) > self.tensix.dst_tiles:
            needs = [slots_needed(operand) if is_vector(operand) else 0 for operand in operands]
            hungriest = needs.index(max(needs))
            operands[hungriest] = self.spilled(operands[hungriest])
        return vector(call, *operands)

    def spilled(self, expr: Expr) -> Expr:
        result = tile.like(self.op.result, nodes.dtype_of(expr), f"{self.op.result.name}_part")
        self.setup.append(tile.Map.of(result, lambda *index: replace(self.op, expr=expr).at(index), self.op.span))
        return vector(fpu.COPY, nodes.load(result, self.op.axes))

    def widened(self, load: Expr) -> Expr:
        """Spreading a 16-bit row puts it in the wrong place of a 32-bit DST, so it is copied to float32 first."""
        if STORAGE[nodes.dtype_of(load)] != "bfloat16":
            return load
        wide = tile.like(load.source, "float32")
        self.setup.append(tile.Map.of(wide, lambda *i: vector(fpu.COPY, nodes.load(load.source, i)), self.op.span))
        return nodes.load(wide, load.indices)
