"""Proves that some maxima are only *shifts*: any number in their place would give the same results.

Each maximum is taken to be off by an unknown amount for each row. A value that depends on one has a *drift*. It is off
by a multiple of that amount, or, after an exponential, by a factor. The proof holds if every drift has cancelled
before a store, as in a softmax, an online one, or the logarithm of a sum of exponentials. Needs vectorised maps.
"""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from tvm import tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, PrimFunc, Stmt

from ...ir.calls import sfpu
from ...ir.calls.row import DeviceCall
from ...ir.tensors import Placement
from ...ir.types import LaunchType
from ...ir.values import type_of
from ..vectors.fitting import SELECTS, rounded_to
from ..vectors.graph import PRODUCTS, Node

_ROUNDING = 2.0**-20  # multiples that differ by less than this share cancel, as constants have been rounded


def _rows(*operators: str) -> set[DeviceCall | None]:
    return {rows[name] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for name in operators if name in rows}


_SIGNS = {row: signs for name, signs in {"add": (1, 1), "sub": (1, -1), "rsub": (-1, 1)}.items() for row in _rows(name)}
_EXTREMES, _TESTS = _rows("max", "min"), _rows("eq", "ne", "lt", "le", "gt", "ge")
_SLOPES: dict[DeviceCall | None, float] = {sfpu.FUNCTIONS["exp"]: 1, sfpu.FUNCTIONS["exp2"]: math.log(2)}


class Kind(Enum):
    EXACT = auto()
    ZERO = auto()  # exact, and the same with any factor
    INFINITE = auto()  # exact, and the same with any term
    ADDED = auto()
    SCALED = auto()  # by the exponential of its terms
    UNKNOWN = auto()


@dataclass(frozen=True, eq=False)
class Drift:
    """`terms` has the multiples, each by an unknown amount and the scalar parameters that it is multiplied by."""

    kind: Kind
    terms: Mapping[tuple[Hashable, ...], float] = field(default_factory=dict)

    @property
    def is_exact(self) -> bool:
        return self.kind in (Kind.EXACT, Kind.ZERO, Kind.INFINITE)

    def equals(self, other: "Drift") -> bool:
        return self.kind is other.kind and (not self.terms or _total(self.kind, [(self, 1), (other, -1)]).is_exact)


_EXACT, _UNKNOWN = Drift(Kind.EXACT), Drift(Kind.UNKNOWN)
_Drifts = dict[Buffer, Drift]


def _fresh() -> Drift:
    return Drift(Kind.ADDED, {(object(),): 1})


def _total(kind: Kind, parts: Sequence[tuple[Drift, float]]) -> Drift:
    """The drift of a sum, or of a product, of values with these drifts, each to its multiple or power."""
    if not all(drift.is_exact or drift.kind is kind for drift, _ in parts):
        return _UNKNOWN
    terms = {}
    for key in {key for drift, _ in parts for key in drift.terms}:
        own = [drift.terms.get(key, 0) * multiple for drift, multiple in parts]
        if abs(sum(own)) > _ROUNDING * max(map(abs, own)):
            terms[key] = sum(own)
    return Drift(kind, terms) if terms else _EXACT


def _common(drifts: Sequence[Drift]) -> Drift:
    """The drift that all these have, if there is one."""
    first = next((drift for drift in drifts if not drift.is_exact), None)
    if first is None:
        return drifts[0] if len({drift.kind for drift in drifts}) == 1 else _EXACT
    absorbing = Kind.ZERO if first.kind is Kind.SCALED else Kind.INFINITE
    return first if all(drift.kind is absorbing or drift.equals(first) for drift in drifts) else _UNKNOWN


def _of_scalar(scalar: Expr) -> Drift:
    if not isinstance(scalar, tirx.FloatImm):
        return _EXACT
    return Drift(Kind.ZERO if scalar.value == 0 else Kind.INFINITE if math.isinf(scalar.value) else Kind.EXACT)


class Shifts:
    """`maxima` all have one axis. `powers` are the maps in which a drift may make many numbers overflow."""

    def __init__(self, func: PrimFunc, graphs: Mapping[tile.TileOp, Node | None], maxima: Collection[tile.Reduce]):
        self.graphs, self.maxima, self.views = graphs, maxima, LaunchType.of(func).tensors
        (self.axis,) = {op.dim - len(op.source.shape) for op in maxima}
        self.params, self.scalars = set(func.params), list[Expr]()
        self.cancel, self.powers = True, set[Buffer]()
        self.body(func.body, {})

    def body(self, body: Stmt, drifts: _Drifts) -> _Drifts:
        drifts = dict(drifts)
        for stmt in nodes.statements(body):
            if (op := tile.parse(stmt)) is None:
                drifts |= self.after(stmt, drifts) if nodes.bodies(stmt) else {}
            elif op.result is not None:
                drifts[op.result] = self.of_op(op, drifts)
            elif isinstance(op, tile.Store) and not drifts.get(op.source, _EXACT).is_exact:
                view = self.views.get(op.window.source.name)
                self.cancel &= view is not None and view.placement in (Placement.GUARD, Placement.PRINTER)
        return drifts

    def after(self, stmt: Stmt, before: _Drifts) -> _Drifts:
        """The drifts of the states that a loop or a branch writes. Each gets an unknown amount of its own there."""
        own = {each.buffer for each in nodes.find(stmt, tirx.AllocBuffer)}
        written = (op.result for op in tile.ops_in(stmt) if op.result is not None and op.result not in own)
        amounts = {state: object() for state in written}
        if isinstance(stmt, tirx.IfThenElse):
            ends = [self.body(side, before) for side in nodes.bodies(stmt)]
            return _joined([*ends, before][:2], amounts)
        (body,) = nodes.bodies(stmt)
        found = _joined([before], amounts)
        for _ in range(2 * len(amounts) + 2):
            later = _joined([found, self.body(body, before | found)], amounts)
            if all(later[state].equals(found[state]) for state in amounts):
                return found
            found = later
        self.cancel = False
        return found

    def of_op(self, op: tile.TileOp, drifts: _Drifts) -> Drift:
        given = [drifts.get(value, _EXACT) for value in op.operands]
        if isinstance(op, tile.Map) and (root := self.graphs[op]):
            return self.of_map(op, root, drifts)
        if all(drift.is_exact for drift in given):
            return _fresh() if op in self.maxima else _EXACT
        if isinstance(op, tile.Reduce) and op.kind == "sum" and op.dim - len(op.source.shape) == self.axis:
            return given[0] if given[0].kind is Kind.SCALED else _UNKNOWN
        if isinstance(op, tile.Gemm) and not op.transpose_a and (self.axis == -1 or not op.transpose_b):
            factor, other = given[:2] if self.axis == -1 else given[1::-1]
            if other.is_exact and factor.kind is Kind.SCALED:
                return _common([factor, *given[2:]])
        return _UNKNOWN

    def of_map(self, op: tile.Map, root: Node, drifts: _Drifts) -> Drift:
        found: dict[Node, Drift] = {}
        rows = []  # the index of each read that drifts, but for the axis along which its drift is the same
        for node in root.walk():
            given = [drifts.get(source, _EXACT) for source in node.sources]
            if node.is_read:
                found[node] = given[0]
                rows += [] if given[0].is_exact else [self.row_of(node.tiles[0])]
            elif node.tiles:
                found[node] = _EXACT if all(drift.is_exact for drift in given) else _UNKNOWN
            else:
                given = [*(found[operand] for operand in node.operands), *map(_of_scalar, node.arguments)]
                found[node] = self.of_call(op, node, given)
        if not found[root].is_exact:
            rows.append(self.row_of(tile.Map.copy(op.result, None).at(op.axes)))
        is_rounded = found[root].kind is Kind.ADDED and nodes.dtype_of(op.result) != "float32"
        return _UNKNOWN if is_rounded or not all(nodes.equal(row, rows[0]) for row in rows) else found[root]

    def row_of(self, element: Expr) -> list[Expr]:
        index = list(element.indices)
        del index[self.axis]
        return index

    def of_call(self, op: tile.Map, node: Node, given: list[Drift]) -> Drift:
        row, is_statistic = node.row, nodes.static_shape(op.result)[self.axis] == 1
        if row is sfpu.FILL:
            return given[0]
        if all(drift.is_exact for drift in given):
            return _EXACT
        if row in _TESTS:
            absorbing = Kind.ZERO if any(drift.kind is Kind.SCALED for drift in given) else Kind.INFINITE
            is_fixed = any(drift.kind is absorbing for drift in given)
            return _EXACT if is_fixed and _common(given).kind is not Kind.UNKNOWN else _UNKNOWN
        if row in _EXTREMES or (row in SELECTS and given[0].is_exact):
            sides = given[-2:]
            if is_statistic and all(side.is_exact or side.kind is Kind.ADDED for side in sides):
                return _fresh()
            return given[0] if given[0].kind is Kind.SCALED and _is_floor(node) else _common(sides)
        if row in _SIGNS and any(drift.kind is Kind.SCALED for drift in given):
            return given[0] if _is_floor(node) else _common(given)
        if row in _SIGNS:
            return _total(Kind.ADDED, list(zip(given, _SIGNS[row], strict=True)))
        if given[0].kind is Kind.ADDED and row in _SLOPES:
            self.powers |= set() if is_statistic else {op.result}
            return replace(_total(Kind.ADDED, [(given[0], _SLOPES[row])]), kind=Kind.SCALED)
        if given[0].kind is Kind.ADDED and row is sfpu.ON_SCALAR["mul"]:
            return self.multiple(given[0], node.arguments[0])
        return self.of_scaled(op, node, given)

    def multiple(self, drift: Drift, scalar: Expr) -> Drift:
        if isinstance(scalar, tirx.FloatImm):
            return _total(Kind.ADDED, [(drift, scalar.value)]) if math.isfinite(scalar.value) else _UNKNOWN
        if not self.params.issuperset(nodes.find(scalar, nodes.Var)):
            return _UNKNOWN
        self.scalars.append(scalar)
        number = next(place for place, other in enumerate(self.scalars) if nodes.equal(other, scalar))
        return Drift(Kind.ADDED, {(*key, number): multiple for key, multiple in drift.terms.items()})

    def of_scaled(self, op: tile.Map, node: Node, given: list[Drift]) -> Drift:
        row, dtype = node.row, rounded_to(node.row)
        if (dtype not in (None, "bfloat16") or node.is_implied) and not is_known_finite(op.result):
            return _UNKNOWN  # the drift could take it past a narrow dtype's range
        if row in PRODUCTS or dtype:
            return _total(Kind.SCALED, [(drift, 2 if row is sfpu.SQUARE else 1) for drift in given])
        if row in (sfpu.RECIPROCAL, sfpu.ON_TILES["div"]):
            return _total(Kind.SCALED, [*((drift, 1) for drift in given[:-1]), (given[-1], -1)])
        is_logarithm = row is sfpu.FUNCTIONS["log"] and given[0].kind is Kind.SCALED
        return replace(given[0], kind=Kind.ADDED) if is_logarithm else _UNKNOWN


def is_known_finite(value: Buffer) -> bool:
    return not (type_of(value).may_be_nan or type_of(value).may_be_infinite)


def _is_floor(node: Node) -> bool:
    """Whether it keeps a sum of weights from zero. A sum with its greatest weight, which is one, does not notice."""
    most = {sfpu.ON_SCALAR["max"]: 1, sfpu.ON_SCALAR["add"]: 2**-16}.get(node.row, 0)  # type: ignore[arg-type]
    return any(isinstance(scalar, tirx.FloatImm) and 0 < scalar.value <= most for scalar in node.arguments)


def _joined(ends: Sequence[_Drifts], amounts: Mapping[Buffer, Hashable]) -> _Drifts:
    """What holds for the states after any of these. Where all are exact, the amounts are zero and any drift fits."""
    renamed = [_renamed(end, amounts) for end in ends]
    drifting = [end for end in renamed if not all(drift.is_exact for drift in end.values())]
    joined = {state: _common([end[state] for end in drifting or renamed]) for state in amounts}
    if 0 < len(drifting) < len(renamed):
        for state, drift in joined.items():
            if drift.is_exact:
                joined[state] = _common([end[state] for end in renamed])
            elif any(key[0] not in amounts.values() for key in drift.terms):
                joined[state] = _UNKNOWN
    return joined


def _renamed(drifts: _Drifts, amounts: Mapping[Buffer, Hashable]) -> _Drifts:
    """The states' drifts in terms of how far the states are off. An earlier trip's amounts are forgotten."""
    names: dict[Hashable, Hashable] = {}
    own = {state: drifts.get(state, _EXACT) for state in amounts}
    for state, drift in own.items():
        if drift.kind is Kind.ADDED and len(drift.terms) == 1:
            names.setdefault(next(iter(drift.terms))[0], amounts[state])

    def renamed(drift: Drift) -> Drift:
        if any(key[0] not in names and key[0] in amounts.values() for key in drift.terms):
            return _UNKNOWN
        return replace(drift, terms={(names.get(key[0], key[0]), *key[1:]): n for key, n in drift.terms.items()})

    return {state: renamed(drift) for state, drift in own.items()}
