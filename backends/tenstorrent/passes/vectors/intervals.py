"""Interval arithmetic on the calls of a vector expression: which numbers each can give, and whether NaN is one."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import ml_dtypes
import numpy as np

from tilelang.ir import nodes
from tilelang.ir.numbers import convert, integer_range, numpy_dtype
from tilelang.ir.scalar_ops import SCALAR_OPS

from ...ir.calls import masks, sfpu, sfpu_steps, wrapped_folds
from ...ir.calls.lane_moves import only_moves
from ...ir.calls.row import DeviceCall

LARGEST = float(np.finfo(np.float32).max)
_LEAST_NORMAL = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Interval:
    """The numbers from `low` to `high`, which may be infinities. It holds only if all of its `premises` do."""

    low: float
    high: float
    may_be_nan: bool = False
    premises: frozenset[Hashable] = frozenset()

    @staticmethod
    def of_number(number: float) -> "Interval":
        return ANYTHING if math.isnan(number) else Interval(number, number)

    @staticmethod
    def of_dtype(dtype: str) -> "Interval":
        if nodes.is_float(dtype):
            return ANYTHING
        return Interval(0, 1) if dtype == "bool" else Interval(*integer_range(dtype))

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def may_be_infinite(self) -> bool:
        return self.magnitude == math.inf

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    @property
    def has_one_sign(self) -> bool:
        return self.low >= 0 or self.high <= 0

    def is_within(self, bound: float) -> bool:
        return not self.may_be_nan and self.magnitude <= bound

    def limited(self, bound: float, dtype: str, premise: Hashable) -> "Interval":
        """What is left if `premise` says that each number is within `bound`."""
        bound = min(bound, float(ml_dtypes.finfo(numpy_dtype(dtype)).max)) if nodes.is_float(dtype) else bound
        low, high = (min(max(end, -bound), bound) for end in (self.low, self.high))
        return Interval(low, high, False, self.premises | {premise})


ANYTHING = Interval(-math.inf, math.inf, True)


def _as_float32(number: float) -> float:
    """Only float32's range matters here, and not its rounding."""
    return math.copysign(math.inf, number) if abs(number) > LARGEST else 0.0 if abs(number) < _LEAST_NORMAL else number


def _spanning(ends: Sequence[float], *operands: Interval, makes_nan: bool = False) -> Interval:
    may_be_nan = makes_nan or any(operand.may_be_nan for operand in operands)
    premises = frozenset[Hashable]().union(*(operand.premises for operand in operands))
    ends = [-math.inf, math.inf] if any(map(math.isnan, ends)) else ends
    return Interval(_as_float32(min(ends)), _as_float32(max(ends)), may_be_nan, premises)


def either(*sides: Interval) -> Interval:
    return _spanning([end for side in sides for end in (side.low, side.high)], *sides)


def negated(a: Interval) -> Interval:
    return replace(a, low=-a.high, high=-a.low)


def plus(a: Interval, b: Interval) -> Interval:
    meets_opposite = math.inf == a.high == -b.low or math.inf == b.high == -a.low
    return _spanning([a.low + b.low, a.high + b.high], a, b, makes_nan=meets_opposite)


def times(a: Interval, b: Interval) -> Interval:
    ends = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return _spanning(ends, a, b, makes_nan=(a.has_zero and b.may_be_infinite) or (b.has_zero and a.may_be_infinite))


def summed(term: Interval, count: int) -> Interval:
    """Any sum of up to `count` such terms."""
    total = _spanning([term.low, term.high, term.low * count, term.high * count], term)
    return replace(total, may_be_nan=total.may_be_nan or math.inf == total.high == -total.low)


def reduced(kind: str, count: int, terms: Interval) -> Interval:
    """A maximum or a minimum skips NaN, and is an infinity if it finds nothing else."""
    if kind == "sum":
        return summed(terms, count)
    identity = Interval.of_number(-math.inf if kind == "max" else math.inf)
    return either(replace(terms, may_be_nan=False), identity) if terms.may_be_nan else terms


def _magnitude(a: Interval) -> Interval:
    return _spanning([0 if a.has_zero else min(abs(a.low), abs(a.high)), a.magnitude], a)


def _square(a: Interval) -> Interval:
    size = _magnitude(a)
    return _spanning([size.low * size.low, size.high * size.high], a)


def _reciprocal(a: Interval) -> Interval:
    return _spanning([-math.inf, math.inf] if a.has_zero else [1 / a.low, 1 / a.high], a)


def _extreme(pick: Callable[[float, float], float], a: Interval, b: Interval) -> Interval:
    """A maximum or a minimum, which skips NaN."""
    ends = [pick(a.low, b.low), pick(a.high, b.high)]
    ends += [end for one, other in ((a, b), (b, a)) if other.may_be_nan for end in (one.low, one.high)]
    return replace(_spanning(ends, a, b), may_be_nan=a.may_be_nan and b.may_be_nan)


def _monotonic(name: str, least: float, greatest: float, a: Interval) -> Interval:
    """A function that is NaN outside its domain, from `least` to `greatest`."""
    with np.errstate(all="ignore"):
        ends = SCALAR_OPS[name].meaning(np.clip([a.low, a.high], least, greatest)).tolist()
    if name == "rsqrt" and a.low < 0:
        ends.append(-math.inf)  # of -0
    return _spanning(ends, a, makes_nan=a.low < least or a.high > greatest)


def _periodic(bound: float, a: Interval) -> Interval:
    return _spanning([-bound, bound], a, makes_nan=a.may_be_infinite)


def rounded(dtype: str, a: Interval) -> Interval:
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    ends = (math.copysign(math.inf, end) if abs(end) > float(limits.max) else end for end in (a.low, a.high))
    return _spanning([0.0 if abs(end) < float(limits.smallest_subnormal) else end for end in ends], a)


def _in_small_float(dtype: str, a: Interval) -> Interval:
    """Where the format has no infinity, what is too large becomes NaN."""
    limits = ml_dtypes.finfo(numpy_dtype(dtype))
    if np.isinf(convert(math.inf, dtype)):
        ends = convert(np.array([a.low, a.high]), dtype)
        return _spanning(convert(ends, "float64").tolist(), a)
    ends = convert(np.clip([a.low, a.high], float(limits.min), float(limits.max)), dtype)
    is_outside = a.low < float(limits.min) or a.high > float(limits.max)
    return _spanning(convert(ends, "float64").tolist(), a, makes_nan=is_outside)


def _masked_bits(_a: Interval, mask: Interval) -> Interval:
    return Interval(0, mask.high) if mask.low >= 0 else _ANY_INTEGER


_ANY_INTEGER = Interval(-(2.0**31), 2.0**32)
_OPERATORS: dict[str, Callable[..., Interval]] = {
    "add": plus,
    "sub": lambda a, b: plus(a, negated(b)),
    "rsub": lambda a, b: plus(b, negated(a)),
    "mul": times,
    "div": lambda a, b: times(a, _reciprocal(b)),
    "max": partial(_extreme, max),
    "min": partial(_extreme, min),
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), lambda *_: Interval(0, 1)),
}
_DOMAINS = {
    "exp exp2 exp10 sigmoid tanh erf atan sinh asinh floor ceil trunc nearbyint": (-math.inf, math.inf),
    "log sqrt rsqrt": (0, math.inf),
    "log1p": (-1, math.inf),
    "asin acos atanh": (-1, 1),
    "acosh": (1, math.inf),
}
_FUNCTIONS: dict[str, Callable[..., Interval]] = {
    **{name: partial(_monotonic, name, *ends) for names, ends in _DOMAINS.items() for name in names.split()},
    **dict.fromkeys(("sin", "cos"), partial(_periodic, 1)),
    "tan": partial(_periodic, 2**40),  # no float32 is nearer to a pole than that
    "cosh": lambda a: _monotonic("cosh", 0, math.inf, _magnitude(a)),
    "abs": _magnitude,
    "isnan": lambda _a: Interval(0, 1),
    "hypot": lambda a, b: _spanning([0, a.magnitude + b.magnitude], a, b),
    "atan2": lambda a, b: _spanning([-4, 4], a, b),
}
_RULES: dict[DeviceCall | None, Callable[..., Interval]] = {
    **{
        rows[name]: rule
        for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR)
        for name, rule in _OPERATORS.items()
        if name in rows
    },
    **{
        row: _FUNCTIONS[name]
        for rows in (sfpu.FUNCTIONS, sfpu.OF_FLOAT16)
        for name, row in rows.items()
        if name in _FUNCTIONS
    },
    **dict.fromkeys((sfpu.FILL, *sfpu.TO_FLOAT.values()), either),
    **dict.fromkeys((sfpu.WHERE, sfpu.SELECT), lambda _condition, a, b: either(a, b)),
    **{
        row: partial(summed, count=32) if key[0] == "sum" else either
        for rows in (sfpu.FOLD_ROWS, sfpu.SCAN_ROWS)
        for key, row in rows.items()
        if key[1] == "float"
    },
    **{row: partial(reduced, kind, 32**2) for row, kind in wrapped_folds.OF_FLOATS.items()},
    **{row: partial(rounded, dtype) for dtype, row in sfpu.ROUND_TO.items()},
    **{row: partial(_in_small_float, dtype) for dtype, row in sfpu_steps.ROUND_TO.items()},
    sfpu_steps.NATURAL_TO_FLOAT: lambda _a, greatest: Interval(0, greatest.high),
    sfpu.RELU: partial(_extreme, max, Interval(0, 0)),
    sfpu.SQUARE: _square,
    sfpu.RECIPROCAL: _reciprocal,
}


def of_call(row: DeviceCall | None, dtype: str, operands: Sequence[Interval]) -> Interval:
    """`operands` are those of the slots that a call takes, and then of its scalars."""
    if dtype != "float32":
        return _masked_bits(*operands) if row is sfpu.MASK_BITS else _ANY_INTEGER
    if masks.is_mask(row):
        return either(operands[0], operands[-1])  # none adds its value yet
    if only_moves(row):
        return either(*operands[: 1 + (row is not None and "dst_source" in row.params)])
    return _RULES[row](*operands) if row in _RULES else ANYTHING
