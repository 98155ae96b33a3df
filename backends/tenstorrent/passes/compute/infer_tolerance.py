"""Marks each value and each call with how inexact it may be, and drops the roundings that nothing depends on.

Tolerance flows back from the stores. A product passes it on; a sum may cancel, and an exponential magnifies, so they
ask more of their operands; a comparison leaves none. What a loop carries round keeps float32, as its errors would
pile up. Needs vectorised maps. Every later choice of a cheaper, rougher call reads these marks.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc
from tilelang.ir.signature import tensor_params

from ...ir.calls import sfpu
from ...ir.calls.row import DeviceCall
from ...ir.types import LaunchType
from ...ir.values import Tolerance, with_types
from ..common.kinds import launch_pass
from ..vectors.graph import Node, graph_of, with_graph


def _rows(operators: str = "", functions: str = "") -> set[DeviceCall | None]:
    binary = {rows[name] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for name in operators.split() if name in rows}
    return {*binary, *(sfpu.FUNCTIONS[name] for name in functions.split())}


_ADDITIONS = _rows("add sub rsub")
_PROPORTIONAL = {
    *_rows("mul div max min", "abs sqrt rsqrt"),
    *(sfpu.SQUARE, sfpu.RECIPROCAL, sfpu.RELU, sfpu.TRANSPOSE_IN_DST, sfpu.ROUND_TO["float16"]),
}
_FLATTENING = _rows(functions="tanh sigmoid erf atan log log1p")
_EXPONENTIALS = _rows(functions="exp exp2")
_CONTINUOUS = {
    *(_rows(functions=" ".join(sfpu.FUNCTIONS)) - _rows(functions="floor ceil trunc nearbyint fmod isnan")),
    *sfpu.OF_FLOAT16.values(),
    *(row for rows in (sfpu.FOLD_ROWS, sfpu.SCAN_ROWS) for key, row in rows.items() if key[1] == "float"),
}
_ROUNDINGS = {row: dtype for dtype, row in sfpu.ROUND_TO.items()}


def _before_bfloat16(tolerance: Tolerance) -> Tolerance:
    return Tolerance.LAST_BIT if tolerance >= Tolerance.TF32 else tolerance


def _passed_on(row: DeviceCall | None, place: int, tolerance: Tolerance) -> Tolerance:
    """The tolerance of a call's operand, given its own."""
    if row in _PROPORTIONAL or (row in (sfpu.WHERE, sfpu.SELECT) and place > 0):
        return tolerance
    if row is sfpu.ROUND_TO["bfloat16"]:
        return _before_bfloat16(tolerance)
    if row in _ADDITIONS:
        return Tolerance.TF32 if tolerance >= Tolerance.TF32 else min(tolerance, Tolerance.FLOAT32)
    if row in _FLATTENING or row in _EXPONENTIALS:
        return min(tolerance, Tolerance.TF32 if row in _FLATTENING else Tolerance.RELATIVE)
    return min(tolerance, Tolerance.FLOAT32 if row in _CONTINUOUS else Tolerance.NONE)


@launch_pass
def infer_tolerance(func: PrimFunc, _mod: Module) -> PrimFunc:
    ops = list(tile.ops_in(func.body))
    graphs = [graph_of(op) for op in ops]
    flow = _Flow(ops, LaunchType.of(func).tolerance)
    while True:
        before = dict(flow.of_values)
        marks = [flow.through(op, root) for op, root in zip(reversed(ops), reversed(graphs), strict=True)]
        if flow.of_values == before:
            break
    dtypes = set(map(nodes.dtype_of, tensor_params(func)))
    stored = {op.source for op in ops if isinstance(op, tile.Store)}
    analysed = zip(graphs, reversed(marks), strict=True)

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        root, tolerances = next(analysed)

        def mark(node: Node, original: Node) -> Node:
            tolerance = tolerances[original]
            if node.row in _ROUNDINGS and not (original is root and op.result in stored):
                is_repeated = tolerance == Tolerance.LAST_BIT and dtypes == {_ROUNDINGS[node.row]}
                if is_repeated or (node.is_implied and tolerance >= Tolerance.TF32):
                    return node.operands[0]
            return replace(node, tolerance=tolerance)

        yield with_graph(op, root.rewritten(mark)) if root and isinstance(op, tile.Map) else op

    marked = nodes.with_body(func, tile.rewrite_ops(func.body, expand))
    return with_types(
        marked, {op.result: {"tolerance": flow.of_values[op.result]} for op in ops if op.result is not None}
    )


class _Flow:
    def __init__(self, ops: list[tile.TileOp], most: Tolerance) -> None:
        self.most = most
        self.of_values: dict[Buffer, Tolerance] = defaultdict(lambda: most)
        self.cycles = _cycles(ops)

    def ask(self, values: list[Buffer], tolerance: Tolerance) -> None:
        for value in values:
            self.of_values[value] = min(self.of_values[value], tolerance)

    def through(self, op: tile.TileOp, root: Node | None) -> dict[Node, Tolerance]:
        """Passes the tolerance of an op's result on to its operands. Gives that of each node of a map."""
        if op.result is None:
            is_for_scalar_code = isinstance(op, tile.Store) and tile.is_scratch(op.window.source)
            self.ask(op.operands, Tolerance.NONE if is_for_scalar_code else self.most)
            return {}
        tolerance, dtype = self.of_values[op.result], nodes.dtype_of(op.result)
        tolerance = (
            _before_bfloat16(tolerance)
            if dtype == "bfloat16"
            else tolerance
            if nodes.is_float(dtype)
            else Tolerance.NONE
        )
        if root is not None:
            return self.through_map(root, tolerance, self.cycles.get(op.result, set()))
        if isinstance(op, tile.Gemm):
            self.ask([op.a, op.b], self.most if tolerance >= Tolerance.RELATIVE else tolerance)
            self.ask(op.operands[2:], _passed_on(sfpu.ON_TILES["add"], 0, tolerance))
        else:
            self.ask(op.operands, tolerance)
        return {}

    def through_map(self, root: Node, tolerance: Tolerance, cycle: set[Buffer]) -> dict[Node, Tolerance]:
        order, carried = root.walk(), set[Node]()
        for node in order:
            if not (cycle.isdisjoint(node.sources) and carried.isdisjoint(node.operands)):
                carried.add(node)
        asked = dict.fromkeys(order, self.most) | {root: tolerance}
        for node in reversed(order):
            self.ask([source for source in node.sources if tile.is_tile(source)], asked[node])
            for place, operand in enumerate(node.operands):
                passed = _passed_on(node.row, place, asked[node])
                # An error in a term is made once, but one in a factor spoils all that was carried.
                if node in carried and operand not in carried and node.row not in _ADDITIONS:
                    passed = min(passed, Tolerance.FLOAT32)
                asked[operand] = min(asked[operand], passed)
        return asked | {node: min(asked[node], Tolerance.FLOAT32) for node in carried}


def _cycles(ops: list[tile.TileOp]) -> dict[Buffer, set[Buffer]]:
    """For each value that depends on itself, through a state, all those on such a path."""
    readers: dict[Buffer, set[Buffer]] = defaultdict(set)
    operands: dict[Buffer, set[Buffer]] = defaultdict(set)
    for op in (op for op in ops if op.result is not None):
        for operand in op.operands:
            readers[operand].add(op.result)
            operands[op.result].add(operand)

    def reached(start: Buffer, edges: dict[Buffer, set[Buffer]]) -> set[Buffer]:
        found, pending = set[Buffer](), [start]
        while pending:
            new = edges[pending.pop()] - found
            found |= new
            pending += new
        return found

    cycles: dict[Buffer, set[Buffer]] = {}
    for state in [value for value in operands if tile.is_state(value)]:
        cycle = reached(state, readers) & reached(state, operands)
        cycles |= dict.fromkeys(cycle, cycle)
    return cycles
