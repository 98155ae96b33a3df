"""Moves each call of each map to the cheapest unit that its tolerance allows, and fits the map to DST.

Sums and products go to the FPU, functions get rougher fits, and what stays on the SFPU is joined into chains.
A part that leaves too few slots for the rest becomes a map of its own. Needs maps that are marked with their tolerance.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.calls import fpu, sfpu, sfpu_steps, wrapped_folds
from ...ir.calls.lane_moves import only_moves
from ...ir.formats import Format
from ...ir.tensix import Tensix, option
from ...ir.types import ProgramType
from ...ir.values import Tolerance, format_of
from ..common.kinds import launch_pass
from ..common.room import Room
from ..vectors import exponentials
from ..vectors.arithmetic import number
from ..vectors.chains import join_chains, lanes_of
from ..vectors.choices import with_comparisons_joined
from ..vectors.fpu_forms import FpuForms
from ..vectors.graph import Node, graph_of, set_apart, with_graph
from ..vectors.masks import with_masks_in_place
from ..vectors.scalings import with_fewer_scalings
from ..vectors.slots import Allocator

_MANY_MAPS = 32
_SAME_ALONG_ROWS = (fpu.SPREAD_COLUMN, fpu.SPREAD_SCALAR, sfpu.FILL)


def added_term(op: tile.Map, root: Node) -> Node | None:
    """What a map adds to the state that it writes, if that is all it does with the state."""
    if root.row is not sfpu.ON_TILES["add"] or not tile.is_state(op.result):
        return None
    for own, term in (root.operands, root.operands[::-1]):
        is_own = own.row is fpu.COPY and own.sources[0].same_as(op.result) and op.copies(own.tiles[0])
        if is_own and not any(op.result in set(node.sources) for node in term.walk()):
            return term
    return None


def ends_in_relu(op: tile.Map, root: Node) -> bool:
    """Whether the packer can do a map's last step. Nothing has shown that it can as it makes a float16."""
    return root.row is sfpu.RELU and not root.takes_nan and format_of(op.result) is not Format.PACKED_FLOAT16


@launch_pass
def choose_units(func: PrimFunc, mod: Module) -> PrimFunc:
    return nodes.with_body(func, tile.rewrite_ops(func.body, _Chooser(func, mod).expand))


class _Chooser:
    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.allocator = Tensix.of(mod), Allocator(mod)
        self.approximates = bool(option(mod, "math_approx_mode"))
        self.saves_code = ProgramType.of(mod["main"]).is_exact
        self.is_crowded = sum(isinstance(op, tile.Map) for op in tile.ops_in(func.body)) > _MANY_MAPS
        self.fpu_forms = FpuForms(self.tensix, Room(func, mod)) if option(mod, "fpu_binary_ops") else None
        self.setup: list[tile.Map] = []
        ops = list(tile.ops_in(func.body))
        others = {x for op in ops for x in (op.operands[2:] if isinstance(op, tile.Gemm) else op.operands)}
        self.factors = {x for op in ops if isinstance(op, tile.Gemm) for x in (op.a, op.b)} - others

    def expand(self, op: tile.TileOp) -> Iterator[tile.TileOp]:
        if isinstance(op, tile.Map) and (root := graph_of(op)):
            self.setup = []
            self.finish(op, self.as_factor(root) if op.result in self.factors else root)
            yield from self.setup
        else:
            yield op

    def as_factor(self, root: Node) -> Node:
        """A gemm cuts its factors to tf32, so the transpose of one may."""
        is_plain = root.row is fpu.TRANSPOSE and root.format is Format.FLOAT32 and not root.may_be_nan
        return replace(root, row=fpu.THROUGH_FPU[fpu.TRANSPOSE]) if is_plain and self.fpu_forms else root

    def finish(self, op: tile.Map, root: Node) -> None:
        lanes = _lanes(op, root)
        if self.tensix.dst_is_32_bit and not self.approximates:
            root = root.rewritten(exponentials.without_sigmoid)
        root = root.rewritten(partial(self.with_short_exponential, lanes))
        # The packer may yet do these last steps, so they stay calls of their own.
        if term := added_term(op, root):
            cheapest = self.cheapest(op, term)
            root = root.call(sfpu.ON_TILES["add"], [cheapest if x is term else x for x in root.operands])
        elif ends_in_relu(op, root):
            root = root.call(sfpu.RELU, [self.cheapest(op, root.operands[0])])
        else:
            root = self.cheapest(op, root)
        fitted = self.fitted(op, root)
        self.setup.append(with_graph(op, fitted))

    def cheapest(self, op: tile.Map, root: Node) -> Node:
        root = root.rewritten(with_masks_in_place)
        lanes = _lanes(op, root)
        if lanes == "All":
            root = root.rewritten(self.with_rough_fit)
        if self.tensix.dst_is_32_bit:
            root = root.rewritten(partial(_with_division_by_rows, lanes))
        root = root.rewritten(_right_for_nan)
        if self.fpu_forms:
            root = self.fpu_forms.rewritten(op, root, self.finish)
        root = with_comparisons_joined(root, self.tensix.dst_tiles)
        root = root.rewritten(with_fewer_scalings)
        slots = self.tensix.dst_tiles - self.allocator.separates_output
        return join_chains(root, lanes, slots, self.saves_code, self.is_crowded)

    def with_short_exponential(self, lanes: str, node: Node, original: Node) -> Node:
        is_rounded = node.row in (sfpu.ROUND_TO["bfloat16"], sfpu.WITH_NAN[sfpu.ROUND_TO["bfloat16"]])
        if is_rounded and original.operands[0].row in exponentials.EXPONENTIALS:
            return exponentials.rounded(node)
        if node.row not in exponentials.EXPONENTIALS:
            return node
        if self.approximates and lanes == "All":
            return exponentials.approximate(node)
        if not self.tensix.dst_is_32_bit:  # it cuts what is stored in it
            power = exponentials.shortened(node, Tolerance.BFLOAT16)
            return exponentials.rounded(node.call(sfpu.ROUND_TO["bfloat16"], [power]))
        return exponentials.shortened(node, node.tolerance) if node.tolerance > Tolerance.NONE else node

    def with_rough_fit(self, node: Node, _original: Node) -> Node:
        if self.approximates and node.operands and (approximation := _approximation(node)):
            return approximation
        if node.row is sfpu.ROUND_TO["bfloat16"] and node.operands[0].row in sfpu.TO_BFLOAT16.values():
            return node.operands[0]
        is_spare = node.tolerance == Tolerance.BFLOAT16 and self.tensix.dst_is_32_bit
        return (
            node.call(sfpu.TO_BFLOAT16[node.row], node.operands) if is_spare and node.row in sfpu.TO_BFLOAT16 else node
        )

    def fitted(self, op: tile.Map, root: Node) -> Node:
        while self.allocator.slots(root) > self.tensix.dst_tiles:
            part = self.to_spill(op, root)
            made, read = set_apart(op, part, _part_of(op.result, part.dtype))
            self.setup.append(made)
            root = root.rewritten(lambda node, original, part=part, read=read: read if original is part else node)  # type: ignore[misc]
        return root

    def to_spill(self, op: tile.Map, root: Node) -> Node:
        """Of the first node that does not fit, the last part that others read too, or else the hungriest operand."""
        users, slots = root.users(), self.allocator.slots
        full = next(node for node in users if node.operands and slots(node) > self.tensix.dst_tiles)
        if shared := [node for node in full.walk()[:-1] if node.operands and len(users[node]) > 1]:
            return shared[-1]
        if computed := [operand for operand in full.operands if not operand.is_read]:
            return max(computed, key=slots)
        raise CompileError(
            f"computing {op.result.name} needs {slots(full)} tiles of DST at once, and a section has "
            f"{self.tensix.dst_tiles}",
            op.span,
            "raise dst_capacity, or turn separate_output_region off",
        )


def _lanes(op: tile.Map, root: Node) -> str:
    return "All" if any(only_moves(node.row) for node in root.walk()) else lanes_of(op.result)


def _with_division_by_rows(lanes: str, node: Node, _original: Node) -> Node:
    if node.row is sfpu.ON_TILES["div"] and node.operands[1].row is sfpu.FILL:
        (divisor,) = node.operands[1].arguments
        if isinstance(divisor, tirx.FloatImm) and 2**-100 < abs(divisor.value) < 2**100:
            scalars = [number(-divisor.value), number(1 / divisor.value)]
            return node.call(sfpu_steps.DIVIDE_BY_NUMBER, node.operands[:1], scalars)
    is_by_rows = node.row is sfpu.ON_TILES["div"] and (
        lanes == "FirstColumn" or node.operands[1].row in _SAME_ALONG_ROWS
    )
    return replace(node, row=sfpu.DIVIDE_ROWS) if is_by_rows else node


def _right_for_nan(node: Node, _original: Node) -> Node:
    if not node.takes_nan or node.row is None or node.row in sfpu.APPROXIMATE.values():
        return node
    return replace(node, row=sfpu.WITH_NAN.get(node.row) or wrapped_folds.WITH_NAN.get(node.row, node.row))


def _part_of(value: Buffer, dtype: str) -> Buffer:
    return tile.like(value, dtype, f"{value.name}_part")


def _approximation(node: Node) -> Node | None:
    x, functions = node.operands[0], sfpu.FUNCTIONS

    def scalar(operator: str, operand: Node, value: float) -> Node:
        return node.call(sfpu.ON_SCALAR[operator], [operand], [number(value)])

    def rough(function: str, operand: Node) -> Node:
        return node.call(sfpu.APPROXIMATE[functions[function]], [operand])

    if node.row in sfpu.APPROXIMATE:
        return node.call(sfpu.APPROXIMATE[node.row], [x])
    if node.row is functions["sigmoid"]:
        return scalar("add", scalar("mul", rough("tanh", scalar("mul", x, 0.5)), 0.5), 0.5)
    if node.row is functions["erf"]:
        return node.call(sfpu_steps.ROUGH_ERF, [x])
    if node.row is sfpu.ON_TILES["mul"]:
        for half, rest in (node.operands, node.operands[::-1]):
            own, erf = _operand_of(half, "mul", 0.5), _operand_of(rest, "add", 1)
            if own and erf and erf.row is sfpu_steps.ROUGH_ERF and _operand_of(erf.operands[0], "mul", 0.5**0.5) is own:
                return node.call(sfpu_steps.ROUGH_GELU, [own])
    return None


def _operand_of(node: Node, operator: str, constant: float) -> Node | None:
    """What a node adds to, or multiplies by, that constant."""
    if node.row is not sfpu.ON_SCALAR[operator] or not isinstance(given := node.arguments[0], tirx.FloatImm):
        return None
    return node.operands[0] if abs(given.value - constant) < 1e-6 else None
