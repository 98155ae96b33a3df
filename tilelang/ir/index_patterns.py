"""An index such as `first + j // 2` or `j ^ 1`, which one axis moves in a way that is known at compile time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from . import indices, nodes
from .evaluate import Evaluator
from .nodes import Analyzer, Expr, Var


@dataclass(frozen=True, eq=False)
class IndexPattern:
    """Where the axis is `n`, the index is `start + steps[n]`. The least step is 0, and `own` spells them."""

    start: Expr
    own: Expr
    steps: np.ndarray

    @staticmethod
    def match(analyzer: Analyzer, index: Expr, axis: Var | None, extent: int) -> "IndexPattern | None":
        if nodes.find(index, nodes.Load) or nodes.dtype_of(index) not in ("int32", "int64"):
            return None
        if axis is None:
            return IndexPattern(index, nodes.const(0), np.zeros(1, int))
        if (
            parts := _parts(analyzer, index, axis) or _parts(analyzer, indices.simplified(analyzer, index), axis)
        ) is None:
            return None
        if any((nodes.as_int(step.b) or 0) == 0 for step in nodes.find(parts[1], (tirx.FloorDiv, tirx.FloorMod))):
            return None
        with np.errstate(all="ignore"):
            lanes = Evaluator({axis: np.arange(extent, dtype=nodes.dtype_of(axis))})
            steps = np.broadcast_to(lanes.value(parts[1], np.ones(extent, bool)), extent).astype(int)
        least = int(steps.min())
        return IndexPattern(analyzer.simplify(parts[0] + least), parts[1] - least, steps - least)

    @property
    def length(self) -> int:
        return int(self.steps.max()) + 1


def remainders(analyzer: Analyzer, index: Expr, divisor: int) -> Sequence[int]:
    """What `index % divisor` may be."""
    found = analyzer.modular_set(index)
    step = math.gcd(int(found.coeff), divisor)
    return range(int(found.base) % step, divisor, step)


def _parts(analyzer: Analyzer, index: Expr, axis: Var) -> tuple[Expr, Expr] | None:
    """`index` as a sum of what does not depend on `axis`, and what depends on nothing else."""
    zero, used = nodes.const(0, nodes.dtype_of(index)), set(nodes.find(index, Var))
    if axis not in used or len(used) == 1:
        return (zero, index) if axis in used else (index, zero)
    if isinstance(index, tirx.Cast):
        is_widened = nodes.dtype_of(index.value) == "int32" and nodes.dtype_of(index) == "int64"
        inner = _parts(analyzer, index.value, axis) if is_widened else None
        return inner and (nodes.cast(inner[0], "int64"), nodes.cast(inner[1], "int64"))
    if not hasattr(index, "b") or (a := _parts(analyzer, index.a, axis)) is None:
        return None
    if isinstance(index, tirx.Add | tirx.Sub):
        b = _parts(analyzer, index.b, axis)
        return b and (type(index)(a[0], b[0]), type(index)(a[1], b[1]))
    if isinstance(index, tirx.Mul) and nodes.as_int(index.a) is not None:
        return _parts(analyzer, tirx.Mul(index.b, index.a), axis)
    if (constant := nodes.as_int(index.b)) is None:
        return None
    if isinstance(index, tirx.Mul):
        return a[0] * index.b, a[1] * index.b
    period = 2 ** constant.bit_length() if isinstance(index, tirx.BitwiseXor | tirx.BitwiseOr) else constant
    if constant <= 0 or len(rest := remainders(analyzer, a[0], period)) > 1:
        return None
    fixed, own = a[0] - rest[0], type(index)(a[1] + rest[0], index.b)
    kept = {tirx.FloorDiv: fixed // period, tirx.FloorMod: zero, tirx.BitwiseXor: fixed, tirx.BitwiseOr: fixed}
    return (kept[type(index)], own) if type(index) in kept else None
