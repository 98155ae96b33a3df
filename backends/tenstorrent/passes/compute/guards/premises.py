"""Intervals under *premises*: things that are nearly always true of a call's numbers, and that are cheap to test."""

from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, PrimFunc, Stmt, Var

from ....ir.calls import fpu, sfpu
from ....ir.moderate import MODERATE
from ....ir.values import Tolerance, type_of
from ...common.fills import has_moderate_fill
from ...vectors import intervals
from ...vectors.chains import lanes_of
from ...vectors.graph import ADDITIONS, PRODUCTS, SPREADS, Node, graph_of
from ...vectors.intervals import ANYTHING, Interval
from ...vectors.scalings import is_overflow
from ..cycles import cycles_in, nodes_reading
from ..ranges import Ranges

# The FPU reads an infinity as 2**128. Adding no more than this to it changes none of its bits.
SMALL = 2.0**100
# Where an alarm would be dear, these leave room for a sum's reciprocal of 1e30. The FPU can still multiply the two.
_CARRIED_BOUND, _ROOMY_BOUND = 2.0**50, 2.0**101
_FLOAT16_BOUND = 65504.0
# What is not finite stays so through these.
_STICKY = {*ADDITIONS, *PRODUCTS, *sfpu.ROUND_TO.values(), fpu.COPY}


class Kind(Enum):
    ARGUMENT = auto()  # a scalar parameter
    LOADED = auto()
    STATISTIC = auto()  # a row or a column that a map spreads
    SUMMED = auto()  # it is never negative, so it is no greater than its sum, which the kernel has anyway
    FACTOR = auto()  # of a gemm, where nothing cheaper will do
    CARRIED = auto()  # a gemm's sum, which would still not be finite when its loop has ended


@dataclass(frozen=True, eq=False)
class Premise:
    """Each number of `subject` is within `bound`. That is tested next to `op`, or after `loop` if there is one."""

    kind: Kind
    subject: Var
    op: tile.TileOp | None
    bound: float = MODERATE
    loop: Stmt | None = None


class Premises:
    """All that could be tested in one launch, by what each is about."""

    def __init__(self, func: PrimFunc, ranges: Ranges, has_gemm: bool) -> None:
        self.ranges = ranges
        self.makers = {op.result: op for op in ranges.ops if op.result is not None and not tile.is_state(op.result)}
        self.graphs = dict(zip(ranges.ops, ranges.graphs, strict=True))
        self.arguments = {param: Premise(Kind.ARGUMENT, param, None) for param in func.params}
        loads = (op for op in ranges.ops if has_moderate_fill(op, func) and op.result not in ranges.gathered)
        self.written = {op: Premise(Kind.LOADED, op.result, op) for op in loads}
        roomy, factors = _ROOMY_BOUND if has_gemm else MODERATE, _factor_bounds(ranges.ops)
        for terms, op in self._sums(func.body):
            self.written.setdefault(self.makers[terms], Premise(Kind.SUMMED, terms, op, factors.get(terms, roomy)))
        self.after_loops: dict[tuple[tile.TileOp, Buffer], Premise] = {}  # by an op that reads a tested state
        self.written |= dict(self._carried(func.body))
        self.statistics = {
            value: Premise(Kind.STATISTIC, value, op, roomy)
            for value, op in self.makers.items()
            if lanes_of(value) != "All" and nodes.is_float(nodes.dtype_of(value)) and not isinstance(op, tile.Load)
        }
        self.factors: dict[tuple[tile.TileOp, Buffer], Premise] = {}
        self.computed: dict[tile.TileOp, Premise] = {}  # those of the factors, by the op that computes the subject
        for gemm in (op for op in ranges.ops if isinstance(op, tile.Gemm)):
            self.factors |= {(gemm, value): self._of_factor(gemm, value) for value in (gemm.a, gemm.b)}

    def all(self) -> list[Premise]:
        tables = (self.arguments, self.written, self.statistics, self.factors)
        return list(dict.fromkeys(each for own in tables for each in own.values()))

    def _of_factor(self, gemm: tile.Gemm, value: Buffer) -> Premise:
        """One test serves a value and its transpose. An exponential is tested before its cast, which is then free."""
        subject, bound = value, MODERATE
        while (root := self.graphs.get(self.makers.get(subject))) is not None:  # type: ignore[arg-type]
            read = root.operands[0].operands[0] if (is_cast := is_overflow(root)) else root
            maker = self.makers.get(read.sources[0]) if read.row in (fpu.COPY, fpu.TRANSPOSE) else None
            if maker is None or (made := self.graphs[maker]) is None or (is_cast and not _has_clear_sign(made)):
                break
            if sorted(nodes.static_shape(maker.result)) != sorted(nodes.static_shape(subject)):
                break
            subject, bound = maker.result, _FLOAT16_BOUND if is_cast else bound
        op = self.makers.get(subject, gemm)
        if isinstance(op, tile.Load) or op is gemm:
            return Premise(Kind.FACTOR, subject, op)
        if op not in self.computed:
            self.computed[op] = Premise(Kind.FACTOR, subject, op, bound)
        return (
            self.computed[op] if self.computed[op].bound <= bound else Premise(Kind.FACTOR, value, self.makers[value])
        )

    def _sums(self, body: Stmt) -> Iterator[tuple[Buffer, tile.Reduce]]:
        """Each value with a sum that runs whenever the value is made, and that no NaN in it can leave finite."""
        terms: dict[Buffer, Buffer] = {}  # such values, by what a sum of them would read
        for stmt in nodes.statements(body):
            if (op := tile.parse(stmt)) is None:
                for inner in nodes.bodies(stmt):
                    yield from self._sums(inner)
            elif isinstance(op, tile.Reduce) and op.kind == "sum" and op.source in terms:
                yield terms[op.source], op
            elif op.result in self.makers and (root := self.graphs[op]):
                if _has_clear_sign(root):
                    terms[op.result] = op.result
                elif type_of(op.result).is_padded_copy and op.operands[0] in terms:
                    terms[op.result] = terms[op.operands[0]]

    def _carried(self, body: Stmt) -> Iterator[tuple[tile.TileOp, Premise]]:
        statements = nodes.statements(body)
        for place, stmt in enumerate(statements):
            if tile.parse(stmt) is not None:
                continue
            for op, premise in self._carried_by(stmt) if isinstance(stmt, tirx.For | tirx.While) else ():
                yield op, premise
                later = list(tile.ops_in(nodes.seq(statements[place + 1 :])))
                if not any(premise.subject.same_as(other.result) for other in later):
                    self.after_loops |= {(other, premise.subject): premise for other in later}
            for inner in nodes.bodies(stmt):
                yield from self._carried(inner)

    def _carried_by(self, loop: Stmt) -> Iterator[tuple[tile.TileOp, Premise]]:
        """The gemms that add to a state of this loop, if each trip hands on whatever is not finite in that."""
        ops = list(tile.ops_in(loop))
        if not any(isinstance(op, tile.Gemm) and op.addend is not None for op in ops):
            return
        cycles, own = cycles_in(ops), {stmt.buffer for stmt in nodes.find(loop, tirx.AllocBuffer)}
        for op in ops:
            if not isinstance(op, tile.Gemm) or op.addend not in (cycle := cycles.get(op.result, set())):
                continue
            states = [value for value in cycle if tile.is_state(value)]
            is_the_state = len(states) == 1 and tile.is_state(op.result) and op.result not in own
            if is_the_state and all(_hands_on(other, cycle) for other in ops if other.result in cycle):
                yield op, Premise(Kind.CARRIED, op.result, op, _CARRIED_BOUND, loop)


def _factor_bounds(ops: list[tile.TileOp]) -> dict[Buffer, float]:
    """For each value that maps make a gemm's factor of. A rounding to float16 on the way must not overflow."""
    bounds: dict[Buffer, float] = {}
    for op in reversed(ops):
        if isinstance(op, tile.Gemm):
            bounds |= dict.fromkeys([op.a, op.b], _FLOAT16_BOUND if nodes.dtype_of(op.a) == "float16" else MODERATE)
        elif isinstance(op, tile.Map) and op.result in bounds:
            bounds |= dict.fromkeys(op.operands, bounds[op.result])
    return bounds


def _has_clear_sign(root: Node) -> bool:
    """The FPU takes a NaN's sign for a number's, so two of opposite signs would cancel."""
    while root.row in sfpu.ROUND_TO.values():
        root = root.operands[0]
    return root.row in sfpu.CLEAR_SIGN


def _hands_on(op: tile.TileOp, cycle: set[Buffer]) -> bool:
    if isinstance(op, tile.Gemm):
        return op.addend in cycle and cycle.isdisjoint([op.a, op.b])
    if not isinstance(op, tile.Map) or (root := graph_of(op)) is None:
        return False
    carried = nodes_reading(root, cycle)
    is_in_place = all(op.copies(node.tiles[0]) for node in carried if node.tiles)
    return bool(carried) and is_in_place and all(node.row in _STICKY for node in carried)


class Speculation(Ranges):
    """The intervals if the premises hold that `is_taken` picks. Each says which of those it rests on."""

    def __init__(
        self, func: PrimFunc, premises: Premises, is_taken: Callable[[Premise], bool], sure: Collection[Hashable] = ()
    ) -> None:
        """A factor's premise that is `sure` to be tested holds for all its readers, and not only for the gemm."""
        self.premises, self.is_taken, self.sure = premises, is_taken, sure
        super().__init__(func, premises.ranges)

    def _under(self, premise: Premise | None, found: Interval) -> Interval:
        """A premise stands for all those that `found` rests on."""
        if premise is None or not self.is_taken(premise):
            return found
        # On the way, what a loop carries may be large.
        bound = intervals.LARGEST if premise.kind is Kind.CARRIED else premise.bound
        if found.is_within(bound):
            return found
        known = self.premises.ranges.of_values.get(premise.subject, ANYTHING)
        return known.limited(bound, nodes.dtype_of(premise.subject), premise)

    def argument(self, scalar: Var) -> Interval:
        return self._under(self.premises.arguments.get(scalar), ANYTHING)

    def read(self, op: tile.TileOp, node: Node) -> Interval:
        found = super().read(op, node)
        if (tested := self.premises.after_loops.get((op, node.sources[0]))) and tested in found.premises:
            return Interval(-tested.bound, tested.bound, premises=frozenset([tested]))
        is_spread = node.row in SPREADS and lanes_of(op.result) == "All"
        if not is_spread or node.tolerance <= Tolerance.FLOAT32 or is_finite(found):  # the FPU would gain nothing
            return found
        return self._under(self.premises.statistics.get(node.sources[0]), found)

    def factors(self, op: tile.Gemm) -> tuple[Interval, Interval]:
        a, b = super().factors(op)
        if has_small_products(op, a, b):
            return a, b
        return self._under(self.premises.factors[op, op.a], a), self._under(self.premises.factors[op, op.b], b)

    def written(self, op: tile.TileOp, found: Interval) -> Interval:
        found = found if is_finite(found) else self._under(self.premises.written.get(op), found)
        factor = self.premises.computed.get(op)
        return self._under(factor, found) if factor in self.sure else found


def is_finite(interval: Interval) -> bool:
    return interval.is_within(intervals.LARGEST)


def has_small_products(op: tile.Gemm, a: Interval, b: Interval) -> bool:
    return is_finite(a) and is_finite(b) and a.magnitude * b.magnitude * op.depth <= SMALL
