"""Every scalar function and float operator over its whole range, against the reference.

test_functions.py runs this thinly, on the built-in simulator and on the real stack, and
benchmarks/tenstorrent_functions.py runs it in full.
"""

import itertools
import operator
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tilelang
import tilelang.language as T
from tilelang.ir.numbers import convert, numpy_dtype
from tilelang.ir.scalar_ops import SCALAR_OPS
from tilelang_backends.tenstorrent.ir.moderate import MODERATE

TILE = 32 * 32
LEAST_NORMAL = 2.0**-126
_PER_KERNEL = 12  # functions, whose code must fit a core
_COMPARISONS = {
    "==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip


def _named(arity):
    return {name: getattr(T, name) for name, op in SCALAR_OPS.items() if op.arity == arity and hasattr(T, name)}


def _through(dtype):
    return lambda x: x.astype(dtype).astype("float32")


UNARY = {
    **_named(1),
    "nearbyint": T.round,
    "round_away": lambda x: T.round(x, "ties-away-from-zero"),
    "isinf": T.isinf,
    "isfinite": T.isfinite,
    "1 / x": lambda x: 1 / x,
    "x / 3": lambda x: x / 3,
    "x * x": lambda x: x * x,
    "2 - x": lambda x: 2 - x,
    "max(x, 0)": lambda x: T.max(x, 0),
    "ceil(max(x, 0))": lambda x: T.ceil(T.max(x, 0)),  # the packer does only a last ReLU
    "max(x, -2)": lambda x: T.max(x, -2),
    "min(x, 2)": lambda x: T.min(x, 2),
    "select": lambda x: T.if_then_else(x.astype("bool"), x, 3),
    **{f"x {sign} {n}": lambda x, test=test, n=n: test(x, n) for sign, test in _COMPARISONS.items() for n in (0, -1)},
    **{f"to {dtype}": _through(dtype) for dtype in ("bfloat16", "float16", "int32", "uint32", "int8")},
}
BINARY = {
    **_named(2),
    "x + y": operator.add,
    "x - y": operator.sub,
    "x * y": operator.mul,
    "x / y": operator.truediv,
    "x // y": operator.floordiv,
    "x % y": operator.mod,
    "max": T.max,
    "min": T.min,
    **{f"x {sign} y": test for sign, test in _COMPARISONS.items()},
}
FUNCTIONS = UNARY | BINARY
# Those that have code of their own for a row's statistic.
OF_STATISTICS = ["exp", "exp2", "sqrt", "rsqrt", "1 / x", "abs", "x * x", "max(x, 0)", "to bfloat16", "to float16"]
# Those with a cheaper call that is wrong for NaN, and those that may go to the FPU.
CHEAPER = ["exp", "exp2", "tanh", "sigmoid", "erf", "1 / x", "ceil(max(x, 0))", "max(x, -2)", "min(x, 2)", "max", "min"]
CHEAPER += ["to bfloat16", "to float16", "to int32", "to uint32"]
ON_FPU = ["x + y", "x - y", "x * y", "x * x", "2 - x"]

_EXACT_FUNCTIONS = {"abs", "floor", "ceil", "trunc", "nearbyint", "round_away", "isnan", "fmod", "copysign"}
_ROUNDED = {*(SCALAR_OPS.keys() - _EXACT_FUNCTIONS), "1 / x", "x / 3", "x / y"}


def bound(name, dtype):
    """The greatest error allowed, in units of the last place."""
    if numpy_dtype(dtype).itemsize >= 4:
        return 4 if name in _ROUNDED else 0
    return 1 if name in _ROUNDED or name in ON_FPU else 0  # the packer takes ties away from zero


# NaNs that are quiet or not, and whose payload a rounding would cut off or carry out of.
_NANS = np.array([0x7FC00000, 0x7F800001, 0x7FFFFFFF, 0x7F810000], np.uint32).view(np.float32)
_GREATEST = float(np.finfo(np.float32).max)
_EXTREMES = [0, np.inf, 1, _GREATEST, LEAST_NORMAL, 1e-40, 0.5, 2, 3, 1e30, 1e-30, 1 + 2**-23, 2**24 - 1, 0.1]
# Where a function overflows, vanishes, has a pole or a tie, or where one of its routines changes its method.
_EDGES = [
    *(1 - 2**-24, 0.5 - 2**-25, 1.5, 2.5, 128.5, 2**23 - 0.5, 2**23 + 1, 2**31 - 128, 2**31, 2**32, 2**126, 2**127),
    *(65504, 65519, 65520, 2**-25, 3.3895314e38, 3.3961775e38, 88.72283, 88.72284, 87.3365, 89.41598, 89.416, 104),
    *(126, 127, 127.99999, 128, 150, 38.531837, 38.53184, 37.9297, 6.7e8, 1e15, 1.8e19, 1.9e19, 10, 1000),
    *(np.pi / 4, np.pi / 2, np.pi, 1.5 * np.pi, 252.89821, 52516.434, 2.1999385e10, 7.729179e28),
]


def _both_signs(*groups):
    values = np.concatenate([np.asarray(group, np.float32) for group in groups])
    return np.concatenate([values, -values])


def _between(rng, count, least, greatest):
    """Random numbers of either sign, with exponents that are spread evenly."""
    return np.exp2(rng.uniform(least, greatest, count)) * rng.choice([-1, 1], count)


@np.errstate(all="ignore")
def arguments(arity, count, dtype):
    """Special values first. From one tile on, a function of one argument meets each exponent with both signs."""
    rng, limits = np.random.default_rng(0), ml_dtypes.finfo(numpy_dtype(dtype))
    whole_range = limits.minexp, limits.maxexp
    if arity == 1:
        exponents = np.tile(np.arange(*whole_range), max(count // TILE, 1))
        spread = np.ldexp(rng.uniform(1, 2, exponents.size), exponents)
        special = [_both_signs(_NANS, _EXTREMES), _both_signs(_EDGES)]
        parts = [[*special, rng.permutation([*spread, *-spread]), _between(rng, count, -4, 7)]]
    else:
        special = _both_signs(_NANS[:2], _EXTREMES[: 9 if count <= TILE else None])
        grid = rng.permutation(list(itertools.product(special, special))).T
        wide, plain = (_between(rng, (2, count), *span) for span in (whole_range, (-3, 5)))
        # Powers that span the whole range, from bases near 1 too.
        bases = np.abs(1 + _between(rng, count, -20, 6))
        powers = [bases, rng.uniform(*whole_range, count) / np.log2(bases)]
        mixed = np.stack([wide, plain, powers, [plain[0], np.rint(plain[1])]], axis=2).reshape(2, -1)
        parts = zip(grid, mixed, strict=True)
    return [np.concatenate([convert(group, dtype) for group in part])[:count] for part in parts]


def on_tiles(functions, count, dtype):
    @T.prim_func
    def whole_tiles(
        X: T.Tensor((count // 32, 32), dtype),
        Y: T.Tensor((count // 32, 32), dtype),
        Z: T.Tensor((len(functions), count // 32, 32), dtype),
    ):
        with T.Kernel(count // TILE) as bx:
            x, y = T.alloc_fragment((32, 32), dtype), T.alloc_fragment((32, 32), dtype)
            T.copy(X[bx * 32, 0], x)
            T.copy(Y[bx * 32, 0], y)
            for n, function in enumerate(functions):
                for i, j in T.Parallel(32, 32):
                    Z[n, bx * 32 + i, j] = function(x[i, j], y[i, j])

    return whole_tiles


def on_statistics(functions, count, dtype):
    """A value of one row gets the steps of chains, as a row's statistic does."""

    @T.prim_func
    def single_rows(
        X: T.Tensor((count,), dtype), Y: T.Tensor((count,), dtype), Z: T.Tensor((len(functions), 1, count), dtype)
    ):
        with T.Kernel(count // 32) as bx:
            x, y = T.alloc_fragment(32, dtype), T.alloc_fragment(32, dtype)
            T.copy(X[bx * 32], x)
            T.copy(Y[bx * 32], y)
            for n, function in enumerate(functions):
                for j in T.Parallel(32):
                    Z[n, 0, bx * 32 + j] = function(x[j], y[j])

    return single_rows


class Worst(NamedTuple):
    """`error` is in units of the last place, and is infinite for a result of the wrong class."""

    error: float
    arguments: tuple
    found: float
    expected: float


@np.errstate(all="ignore")
def errors(found, expected):
    limits = ml_dtypes.finfo(expected.dtype)
    vanishing = min(float(limits.smallest_normal), LEAST_NORMAL)  # DST holds a subnormal float16 as a float32
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    unit = np.exp2(np.floor(np.log2(np.maximum(np.abs(expected), float(limits.smallest_normal)))) - limits.nmant)
    distance = np.where(found == 0, np.maximum(np.abs(expected) - vanishing, 0), np.abs(found - expected))
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return np.where(is_same, 0, np.where(np.isfinite(found) & np.isfinite(expected), distance / unit, np.inf))


def least_errors(found, wanted):
    return np.min([errors(found, expected) for expected in wanted], axis=0)


@np.errstate(all="ignore")
def _readings(x):
    """A subnormal argument may count as a zero. No NaN signals, which would change NumPy's hypot."""
    x = np.where(np.isnan(x), np.copysign(np.full_like(x, np.nan), x), x)
    return x, np.where(np.abs(x.astype(np.float32)) < LEAST_NORMAL, np.copysign(np.zeros_like(x), x), x)


def _of_two(name):
    return BINARY.get(name) or (lambda x, _y: UNARY[name](x))


def beyond_bounds(worst, dtype):
    return {name: found for name, found in worst.items() if found.error > bound(name, dtype)}


def results(names, form, dtype, count, is_moderate=False, **keywords):
    """Yields each name, its arguments, its results, and the reference's for each reading of the arguments.

    Moderate arguments get a kernel's fast form, and any other its exact one.
    """
    for arity, table in enumerate((UNARY, BINARY), 1):
        chosen, given = [name for name in names if name in table], arguments(arity, count, dtype)
        if dtype == "bfloat16":  # ttnn makes each such NaN positive as it uploads it
            given = [np.where(np.isnan(x), np.abs(x), x) for x in given]
        if is_moderate:
            given = [np.where(np.abs(x.astype(np.float32)) < MODERATE, x, np.ones_like(x)) for x in given]
        for first in range(0, len(chosen), _PER_KERNEL):
            group = chosen[first : first + _PER_KERNEL]
            func = form([_of_two(name) for name in group], count, dtype)
            kernel, reference = tilelang.compile(func, [2], **keywords), tilelang.compile(func, [2], target="reference")

            def run(kernel, inputs):
                shaped = [x.reshape(kernel.params[0].shape) for x in (inputs[0], inputs[-1])]
                return kernel(*shaped).reshape(-1, count)

            expected = [run(reference, inputs) for inputs in itertools.product(*map(_readings, given))]
            for name, found, *wanted in zip(group, run(kernel, given), *expected, strict=True):
                yield name, given, found, wanted


def _has_subnormal_part(name, given):
    """Such a part may be zero: the quotient whose floor is taken, or one of the terms in which the FPU multiplies."""
    x, y = np.abs(given[0].astype(np.float64)), np.abs(given[-1].astype(np.float64))
    if name in ("x // y", "x % y"):
        return (x / y > 0) & (x / y < LEAST_NORMAL)
    if name in ("x * y", "x * x"):
        return (x * y >= LEAST_NORMAL) & (x * y < 2**8 * LEAST_NORMAL)
    return np.zeros(x.shape, bool)


def sweep(names, form, dtype, count, **keywords):
    """The worst result of each function, for `count` arguments. `keywords` go to `results`."""
    worst = {}
    with np.errstate(all="ignore"):
        for name, given, found, wanted in results(names, form, dtype, count, **keywords):
            least = least_errors(found, wanted)
            if dtype == "bfloat16":
                least[_has_subnormal_part(name, given)] = 0
            n = least.argmax()
            worst[name] = Worst(
                float(least[n]), tuple(float(x[n]) for x in given), float(found[n]), float(wanted[0][n])
            )
    return worst
