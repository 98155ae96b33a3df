"""Marks each value and each call with how inexact it may be, and drops the roundings that nothing depends on.

Tolerance flows back from each store, and starts as the last bit of that tensor's dtype. A product passes it on, and so
does a sum of terms of one sign. Any other sum may cancel, and most functions magnify, so they ask more of their
operands; a comparison leaves none. What a loop carries round keeps float32, as its errors would pile up. A term that
is only added to it errs once, and is like any other term of a sum.

Needs vectorised maps. Every later choice of a cheaper, rougher call reads these marks.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.calls import sfpu, wrapped_folds
from ...ir.calls.lane_moves import only_moves
from ...ir.calls.row import DeviceCall
from ...ir.formats import SIGNIFICANDS, Format
from ...ir.tensix import Tensix, option
from ...ir.tensors import Placement
from ...ir.types import LaunchType
from ...ir.values import Tolerance, format_of, with_types
from ..common.kinds import launch_pass
from ..common.mailboxes import arrival_of
from ..vectors import intervals
from ..vectors.arithmetic import number
from ..vectors.fitting import Fitting
from ..vectors.graph import ADDITIONS, PRODUCTS, Node, with_graph
from .cycles import cycles_in, nodes_reading
from .exactness import Origin, origins
from .logarithms import undone_logarithms
from .ranges import Ranges


def _rows(operators: str = "", functions: str = "") -> set[DeviceCall | None]:
    binary = {rows[name] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for name in operators.split() if name in rows}
    return {*binary, *(sfpu.FUNCTIONS[name] for name in functions.split())}


_SUBTRACTIONS = _rows("sub rsub")
# Where the result's error is the same share of it as the operand's.
_PROPORTIONAL = {
    *PRODUCTS,
    *_rows("div max min", "abs sqrt rsqrt"),
    *(sfpu.RECIPROCAL, sfpu.RELU),
}
_FLATTENING = _rows(functions="tanh sigmoid erf atan asinh")
_EXPONENTIAL = _rows(functions="exp exp2 exp10 log log1p")
_CONTINUOUS = {
    *sfpu.OF_FLOAT16.values(),
    *(set(sfpu.FUNCTIONS.values()) - _rows(functions="floor ceil trunc nearbyint fmod isnan")),
    *(row for rows in (sfpu.FOLD_ROWS, sfpu.SCAN_ROWS) for key, row in rows.items() if key[1] == "float"),
}
_ROUNDINGS: dict[DeviceCall | None, str] = {row: dtype for dtype, row in sfpu.ROUND_TO.items()}
_FLOAT16_HEADROOM = 2.0**112  # a number that float16 cannot hold overflows when it is scaled by this


def _before_rounding(dtype: str, tolerance: Tolerance) -> Tolerance:
    """An error that is smaller than the kernel's own rounding does no more harm than that."""
    return max(tolerance, Tolerance.last_bit_of(dtype)) if tolerance >= Tolerance.ROUNDINGS else tolerance


def _of_terms(may_cancel: bool, tolerance: Tolerance) -> Tolerance:
    return min(tolerance, Tolerance.ROUNDINGS if may_cancel else Tolerance.TF32)


@launch_pass
def infer_tolerance(func: PrimFunc, mod: Module) -> PrimFunc:
    flow = _Flow(func, Tensix.of(mod))
    stored = {op.source for op in flow.ops if isinstance(op, tile.Store)}
    graphs, keeps_overflows = iter(flow.ranges.graphs), not option(mod, "assume_finite")

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        root = next(graphs)

        def mark(node: Node, original: Node) -> Node:
            tolerance, dtype = flow.of_nodes[original], _ROUNDINGS.get(node.row)
            if flow.fitting.is_idle_rounding(original):
                return node.operands[0]
            if original is root and dtype == nodes.dtype_of(op.result) == "bfloat16" and flow.suits_packer(original):
                return node.operands[0]
            if dtype and not (original is root and op.result in stored) and flow.is_needless(original):
                is_bounded = not flow.ranges.of_nodes[original].may_be_infinite
                if dtype == "float16" and keeps_overflows and not is_bounded:
                    return _overflowing(replace(node, tolerance=tolerance))
                return node.operands[0]
            return replace(
                node, tolerance=tolerance, has_one_sign=node.row in ADDITIONS and not flow.may_cancel(original)
            )

        yield with_graph(op, root.rewritten(mark)) if root and isinstance(op, tile.Map) else op

    marked = nodes.with_body(func, tile.rewrite_ops(func.body, expand))
    types: dict[Buffer, dict[str, int]] = {
        op.result: {"tolerance": flow.of_values[op.result]} for op in flow.ops if op.result is not None
    }
    fitting = Fitting(list(tile.ops_in(marked.body))).values
    for dtype, bits in SIGNIFICANDS.items():
        for value in (value for value in fitting[dtype] if format_of(value) is Format.FLOAT32):
            types[value]["bits"] = min(bits, types[value].get("bits", bits))
    return with_types(marked, types)


def _overflowing(rounding: Node) -> Node:
    """All that is left of a rounding to float16: what is too large for it becomes infinite."""
    scaled = rounding.call(sfpu.ON_SCALAR["mul"], rounding.operands, [number(_FLOAT16_HEADROOM)])
    return replace(rounding.call(sfpu.ON_SCALAR["mul"], [scaled], [number(1 / _FLOAT16_HEADROOM)]), is_implied=True)


class _Flow:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.ranges, self.views, self.tensix = Ranges(func), LaunchType.of(func).tensors, tensix
        self.ops, self.origins, self.cycles = self.ranges.ops, origins(self.ranges), cycles_in(self.ranges.ops)
        self.fitting = Fitting(self.ops, self.ranges.graphs)
        self.makers = {op.result: root for op, root in zip(self.ops, self.ranges.graphs, strict=True) if root}
        self.sums = {op.result for op in self.ops if isinstance(op, tile.Reduce) and op.kind == "sum"}
        self.of_values: dict[Buffer, Tolerance] = defaultdict(lambda: Tolerance.BFLOAT16)
        self.of_nodes: dict[Node, Tolerance] = {}
        self.stored, self.after_gemms = self._reaching_tensors(), self._after_gemms()
        self.undone = undone_logarithms(self.ops, self.ranges.graphs)
        self.of_powers = {power: Tolerance.FLOAT16 for powers in self.undone.values() for power in powers}
        while True:
            before = dict(self.of_values), dict(self.of_powers)
            for op, root in zip(reversed(self.ops), reversed(self.ranges.graphs), strict=True):
                self.through(op, root)
            if (self.of_values, self.of_powers) == before:
                break

    def _reaching_tensors(self) -> set[Buffer]:
        """The values that are more than printed."""
        stores = (op for op in self.ops if isinstance(op, tile.Store))
        printers = {name for name, view in self.views.items() if view.placement is Placement.PRINTER}
        found = {op.source for op in stores if op.window.source.name not in printers}
        while new := {value for op in self.ops if op.result in found for value in op.operands} - found:
            found |= new
        return found

    def _after_gemms(self) -> set[Buffer]:
        """The values that have a gemm's error already."""
        found = {op.result for op in self.ops if isinstance(op, tile.Gemm)}
        while new := {op.result for op in self.ops if not found.isdisjoint(op.operands)} - found:
            found |= new
        return found

    def ask(self, op: tile.TileOp, values: list[Buffer], tolerance: Tolerance) -> None:
        """What is only printed is computed in float32, and does not change the values that it shows."""
        is_printed = op.result is not None and op.result not in self.stored
        for value in (value for value in values if not (is_printed and value in self.stored)):
            most = Tolerance.BFLOAT16 if value in self.stored else Tolerance.FLOAT32
            self.of_values[value] = min(self.of_values[value], tolerance, most)

    def of_store(self, op: tile.Store) -> Tolerance:
        if tile.is_scratch(op.window.source):
            return Tolerance.NONE
        if (arrival := arrival_of(op, self.ops, self.views)) is not None:
            return self.of_values[arrival]
        for rows, vector in self.ranges.gathered.items():
            if vector.same_as(op.source):
                return self.of_values[rows]
        return Tolerance.last_bit_of(nodes.dtype_of(op.source) if self.tensix.dst_is_32_bit else "bfloat16")

    def through(self, op: tile.TileOp, root: Node | None) -> None:
        """Passes the tolerance of an op's result on to its operands."""
        if op.result is None:
            self.ask(op, op.operands, self.of_store(op) if isinstance(op, tile.Store) else Tolerance.BFLOAT16)
            return
        dtype = nodes.dtype_of(op.result)
        tolerance = self.of_values[op.result] if nodes.is_float(dtype) else Tolerance.NONE
        if root is not None:
            self.through_map(op, root, tolerance)
            return
        tolerance = _before_rounding(dtype, tolerance) if dtype == "bfloat16" else tolerance
        if isinstance(op, tile.Gemm):
            for factor in (op.a, op.b):
                # The FPU cuts it to tf32 anyway. Exact data keeps its roundings on the way to float32.
                least = Tolerance.FLOAT32 if factor in self.after_gemms else Tolerance.SUMS
                self.ask(op, [factor], max(tolerance, Tolerance.FLOAT16) if tolerance >= least else tolerance)
            self.ask(op, op.operands[2:], _of_terms(True, tolerance))
        elif isinstance(op, tile.Reduce) and op.kind == "sum":
            has_one_sign = self.ranges.of_value(op.source).has_one_sign
            self.ask(
                op, op.operands, tolerance if has_one_sign or self.is_dot_product(op) else _of_terms(True, tolerance)
            )
        else:
            self.ask(op, op.operands, tolerance)

    def is_dot_product(self, op: tile.Reduce) -> bool:
        """Whether it sums products of bfloat16 numbers. It may then have a gemm's precision."""
        root = self.makers.get(op.source)
        if root is None or root.row is not sfpu.ON_TILES["mul"]:
            return False
        return all(self.fitting.fits(factor, "bfloat16") for factor in root.operands)

    def through_map(self, op: tile.TileOp, root: Node, tolerance: Tolerance) -> None:
        order, carried = root.walk(), nodes_reading(root, self.cycles.get(op.result, set()))
        asked = dict.fromkeys(order, Tolerance.BFLOAT16) | {root: tolerance}
        for node in reversed(order):
            self.ask(op, [source for source in node.sources if tile.is_tile(source)], asked[node])
            for place, operand in enumerate(node.operands):
                passed = self.passed_on(node, place, asked[node])
                # An error in a term is made once, but one in a factor spoils all that was carried.
                if node in carried and operand not in carried and node.row not in ADDITIONS:
                    passed = min(passed, Tolerance.FLOAT32)
                elif node in carried and node.row in ADDITIONS and not self.may_cancel(node):
                    passed = asked[node]
                asked[operand] = min(asked[operand], passed)
        self.of_powers |= {node: min(asked[node], own) for node, own in self.of_powers.items() if node in asked}
        self.of_nodes |= asked | {node: min(asked[node], Tolerance.FLOAT32) for node in carried}

    def passed_on(self, node: Node, place: int, tolerance: Tolerance) -> Tolerance:
        """The tolerance of a call's operand, given its own."""
        row = node.row
        if row in _PROPORTIONAL or only_moves(row) or (row in (sfpu.WHERE, sfpu.SELECT) and place > 0):
            return tolerance
        if row in _ROUNDINGS and self.fitting.is_idle_rounding(node):
            return tolerance
        if row in _ROUNDINGS:
            if self.is_exact_cast(node):
                return min(tolerance, Tolerance.FLOAT32)
            return _before_rounding(_ROUNDINGS[row], tolerance)
        if row in ADDITIONS and not self.may_cancel(node) and self.is_partial_sum(node.operands[place]):
            return tolerance
        if row in ADDITIONS:
            return _of_terms(self.may_cancel(node), tolerance)
        if kind := wrapped_folds.OF_FLOATS.get(row):
            may_cancel = kind == "sum" and not self.ranges.of_nodes[node.operands[0]].has_one_sign
            return _of_terms(True, tolerance) if may_cancel else tolerance
        if node in self.undone and all(self.of_powers[power] == Tolerance.FLOAT16 for power in self.undone[node]):
            return Tolerance.FLOAT16
        if row in _FLATTENING or row in _EXPONENTIAL:
            return min(tolerance, Tolerance.TF32 if row in _FLATTENING else Tolerance.SUMS)
        return min(tolerance, Tolerance.FLOAT32 if row in _CONTINUOUS else Tolerance.NONE)

    def is_partial_sum(self, node: Node) -> bool:
        """To add to one of these is to go on with one reduction, whose terms keep its tolerance."""
        return node.is_read and (tile.is_state(node.sources[0]) or node.sources[0] in self.sums)

    def may_cancel(self, node: Node) -> bool:
        a, b = self.ranges.operands_of(node)
        return not intervals.either(a, intervals.negated(b) if node.row in _SUBTRACTIONS else b).has_one_sign

    def is_exact_cast(self, rounding: Node) -> bool:
        """A cast of exact data to bfloat16 gives the reference's very bits."""
        is_cast = rounding.row is sfpu.ROUND_TO["bfloat16"] and not rounding.is_implied
        return is_cast and self.origins[rounding.operands[0]] is Origin.WIDE

    def is_needless(self, rounding: Node) -> bool:
        """A cast is, only where the result is rounded to that dtype again. bfloat16 keeps what float16 makes zero."""
        if rounding.is_implied:
            return self.of_nodes[rounding] >= Tolerance.ROUNDINGS
        is_repeated = self.of_nodes[rounding] == Tolerance.last_bit_of(_ROUNDINGS[rounding.row])
        return is_repeated and not self.is_exact_cast(rounding)

    def suits_packer(self, rounding: Node) -> bool:
        """Whether the packer may do a last rounding to bfloat16, although it takes ties away from zero."""
        is_spare = self.of_nodes[rounding] >= Tolerance.ROUNDINGS and not self.is_exact_cast(rounding)
        return is_spare or self.origins[rounding.operands[0]] is Origin.INEXACT
