"""Gives sums and products to the FPU, which is five times as fast as the SFPU but keeps only tf32's bits.

It takes two tiles from circular buffers, of which the second may be spread; or one of them and a slot; and it can
add a product to a slot. Both operands are read in the format of the first, so a bfloat16 may come first only if
the second has no more bits. Where a sum must keep all its bits, a 16-bit term is added as its product with one.
"""

import math
from collections.abc import Callable

from tilelang.ir import nodes, scheduled, tile
from tilelang.ir.nodes import Buffer, Expr

from ...ir.calls import fpu, sfpu
from ...ir.formats import FIDELITIES
from ...ir.tensix import Tensix
from ...ir.values import Tolerance, fits
from ..common.room import Room
from .arithmetic import number
from .chains import can_chain, lanes_of
from .expr import SCALER, constant
from .graph import SPREADS, Node, graph_of, set_apart
from .slots import needs_clean_slot

_OPERATORS = {sfpu.SQUARE: "mul", **{sfpu.ON_TILES[operator]: operator for operator in ("add", "sub", "mul")}}
_LEAST_TILES = 3  # for fewer, making a tile of ones takes longer than it saves
_MANY_TILES = 8  # in a row; for fewer, so does a tile of a spread column
_Apart = Callable[..., Node | None]


def plus_tile(node: Node, in_dst: Node, term: Expr, tensix: Tensix) -> Node | None:
    """Adds a bfloat16 tile to a slot as its product with one, which leaves the slot all its bits."""
    one = scheduled.tile_at(constant(SCALER, tensix.tile), [0, 0])
    return (
        None if tensix.fidelity == "LoFi" else node.call(fpu.ON_TILES["mul", fpu.SPREAD_SCALAR], [in_dst], [term, one])
    )


def _filled(op: tile.Map, fill: Node, result: Buffer) -> tuple[tile.Map, Node]:
    """As `set_apart`, for one tile that stands for all of `op`'s."""
    made = tile.Map.of(result, lambda *_: fill.expr(), op.span)
    return made, fill.call(fpu.COPY, (), [nodes.load(result, [0, 0])])


class FpuForms:
    def __init__(self, tensix: Tensix, room: Room) -> None:
        self.tensix, self.room = tensix, room
        # Fewer passes lose a bfloat16's own bits, and are asked for with a gemm in mind. HiFi2 loses only the last,
        # as the SFPU does when it stores to a 16-bit DST.
        least = "HiFi3" if tensix.dst_is_32_bit else "HiFi2"
        self.multiplies = FIDELITIES.index(tensix.fidelity) >= FIDELITIES.index(least)

    def rewritten(self, op: tile.Map, root: Node, finish: Callable[[tile.Map, Node], None]) -> Node:
        """`finish` takes each map that must run first, with its graph."""
        users, lanes = root.users(), lanes_of(op.result)

        def apart(node: Node, shape: tuple[int, ...], suffix: str, dtype: str = "float32") -> Node | None:
            result = tile.new_value(f"{op.result.name}_{suffix}", shape, dtype)
            if lanes != "All" or not self.room.take(result):
                return None
            made, read = set_apart(op, node, result) if node.row is not sfpu.FILL else _filled(op, node, result)
            finish(made, graph_of(made) or node)
            return read

        def change(node: Node, original: Node) -> Node:
            if node.row not in _OPERATORS or node.tolerance == Tolerance.NONE or node.dtype != "float32":
                return node
            if node.needs_ieee:
                return node
            operator, (a, b) = _OPERATORS[node.row], (node.operands * 2)[:2]
            is_own = {new: len(users[old]) == 1 for new, old in zip(node.operands, original.operands, strict=True)}
            form = self.on_two_tiles(node, operator, a, b) or self.onto_slot(node, operator, a, b, is_own)
            if form:
                return form
            if not self.is_allowed(node, operator, a, b):
                # A chain would take in one more step, or a read that it has anyway, for less.
                is_cheaper = operator != "mul" and all(is_own[x] or not x.is_read for x in (a, b))
                is_cheaper &= not any(can_chain(operand, lanes) for operand in (a, b))
                return (is_cheaper and self.exact_sum(op, node, operator, apart)) or node
            # Beside a chain, one more step of it costs less than another trip through L1.
            if any(can_chain(x, lanes) and x.row not in _OPERATORS for x in (*node.operands, *users[original])):
                return node
            for first, spread in ((a, b),) if operator == "sub" else ((a, b), (b, a)):
                if spread.row in SPREADS and first.row is fpu.COPY:
                    return self.on_spread_copy(op, node, operator, first, spread, apart) or node
                is_private = all(len(users.get(x, ())) <= 1 for x in first.walk() if x.operands)
                if spread.row in SPREADS and not first.is_read and is_own[first] and is_private:
                    read = apart(first, nodes.static_shape(op.result), "part")
                    return (read and self.on_two_tiles(node, operator, read, spread)) or node
            return node

        def spread_early(node: Node, _original: Node) -> Node:
            """To spread a float32 column takes longer than to copy a tile, and an init of its own."""
            is_dear = node.row is fpu.SPREAD_COLUMN and not self.is_short(node) and not self.has_few_bits(node)
            if not is_dear or node.tolerance >= Tolerance.TF32 or self.tensix.tile_counts(op.result)[-1] < _MANY_TILES:
                return node
            return self.spread_once(op, node, False, apart) or node

        return root.rewritten(change).rewritten(spread_early) if root.operands else root

    def is_short(self, node: Node) -> bool:
        return not self.tensix.dst_is_32_bit or (node.is_read and fits(node.sources[0], "bfloat16"))

    def is_allowed(self, node: Node, operator: str, a: Node, b: Node) -> bool:
        if operator == "mul":
            return self.multiplies and (node.tolerance >= Tolerance.TF32 or not self.tensix.dst_is_32_bit)
        if self.is_short(a) and self.is_short(b):  # the FPU has three bits to spare for these
            return node.tolerance >= Tolerance.FLOAT16 or not self.tensix.dst_is_32_bit
        return node.tolerance >= Tolerance.TF32 and node.has_one_sign

    def on_two_tiles(self, node: Node, operator: str, a: Node, b: Node) -> Node | None:
        for first, second in ((a, b),) if operator == "sub" else ((a, b), (b, a)):
            row = fpu.ON_TILES.get((operator, second.row)) if first.row is fpu.COPY and second.row else None
            if row and self.is_allowed(node, operator, a, b) and (not first.format.is_narrow or self.is_short(second)):
                return node.call(row, (), [*first.tiles, *second.tiles])
        return None

    def onto_slot(self, node: Node, operator: str, a: Node, b: Node, is_own: dict[Node, bool]) -> Node | None:
        """One operand is computed into DST, and the FPU brings the other to it."""
        for in_dst, other, spelled in ((a, b, operator), (b, a, "rsub" if operator == "sub" else operator)):
            if operator == "add" and other.row and needs_clean_slot(other) and is_own[other]:
                return node.call(other.row, [in_dst], other.arguments)
            if other.row is not fpu.COPY or in_dst.row in SPREADS or in_dst is other:
                continue
            if self.is_allowed(node, operator, a, b) and (not other.format.is_narrow or self.is_short(in_dst)):
                return node.call(fpu.ON_DST[spelled], [in_dst], other.tiles)
            if operator == "add" and other.format.is_narrow:
                return plus_tile(node, in_dst, other.tiles[0], self.tensix)
        return None

    def on_spread_copy(
        self, op: tile.Map, node: Node, operator: str, first: Node, spread: Node, apart: _Apart
    ) -> Node | None:
        """A float32 row or column is spread over one tile beforehand, so that it can come first and keep its bits."""
        read = self.spread_once(op, spread, operator == "sub", apart)
        row = fpu.ON_TILES["add" if operator == "sub" else operator, fpu.COPY]
        return read and node.call(row, (), [*read.tiles, *first.tiles])

    def spread_once(self, op: tile.Map, spread: Node, negates: bool, apart: _Apart) -> Node | None:
        *batch, rows, columns = nodes.static_shape(op.result)
        side = self.tensix.tile
        shape = (rows if spread.row is fpu.SPREAD_COLUMN else side, columns if spread.row is fpu.SPREAD_ROW else side)
        # Even a tile that is used once saves the SFPU's sum or product, unless it has to be negated there.
        pays = shape != (rows, columns) or (not negates and rows * columns >= _LEAST_TILES * side**2)
        if shape[0] > rows or shape[1] > columns or not pays:
            return None
        made = spread.call(sfpu.ON_SCALAR["mul"], [spread], [number(-1)]) if negates else spread
        return apart(made, (*batch, *shape), "spread")

    def has_few_bits(self, node: Node) -> bool:
        """Whether the FPU's product of this read and one is exact."""
        if node.row is not fpu.COPY and node.row not in SPREADS:
            return False
        return fits(node.sources[0], "float16")

    def exact_sum(self, op: tile.Map, node: Node, operator: str, apart: _Apart) -> Node | None:
        """A sum with a 16-bit term, in float32. The other term goes to DST, and the FPU adds this one to it."""
        a, b = node.operands
        if not self.multiplies or a is b or math.prod(self.tensix.tile_counts(op.result)) < _LEAST_TILES:
            return None
        if self.has_few_bits(b):
            return self.plus_product(node, a, b, -1 if operator == "sub" else 1, apart)
        if not self.has_few_bits(a):
            return None
        if operator == "add":
            return self.plus_product(node, b, a, 1, apart)
        start = self.spread_once(op, b, True, apart) if b.row in SPREADS else None
        return start and self.plus_product(node, start, a, 1, apart)

    def plus_product(self, node: Node, start: Node, term: Node, sign: int, apart: _Apart) -> Node | None:
        if start.row is fpu.COPY and not start.format.is_narrow and self.has_few_bits(start):
            start = start.call(fpu.COPY_THROUGH_FPU, (), start.tiles)
        if sign > 0 and term.row is fpu.COPY and term.format.is_narrow:
            return plus_tile(node, start, term.tiles[0], self.tensix)
        assert term.row is not None
        side, dtype = self.tensix.tile, "bfloat16" if fits(term.sources[0], "bfloat16") else "float32"
        ones = apart(node.call(sfpu.FILL, (), [number(sign)]), (side, side), "ones", dtype)
        return ones and node.call(fpu.ON_TILES["mul", term.row], [start], [*ones.tiles, *term.tiles])
