"""Recognises an `if_then_else` on data that is a max, a min, a clamp or an abs by another name."""

from tvm import tirx

from tilelang.ir.nodes import Expr

from .values import Bounds, Clamp, Value, Wrap, are_opposite, as_constant, clamp, extreme, wrap


def as_order(condition: Expr) -> tuple[Expr, Expr, int] | None:
    """`condition` as `greater >= lesser + gap`."""
    if isinstance(condition, tirx.Not):
        order = as_order(condition.a)
        return order and (order[1], order[0], 1 - order[2])
    if isinstance(condition, tirx.GE | tirx.GT):
        return condition.a, condition.b, int(isinstance(condition, tirx.GT))
    if isinstance(condition, tirx.LE | tirx.LT):
        return condition.b, condition.a, int(isinstance(condition, tirx.LT))
    return None


def resolve(greater: Value, lesser: Value, gap: int, taken: Value, skipped: Value) -> Value | None:
    """The value of `taken if greater >= lesser + gap else skipped`, without a choice."""
    for arm in taken, skipped:
        # A narrowing cast in the arms might as well follow the choice.
        if isinstance(arm, Wrap) and arm is not greater and arm is not lesser:
            bare = [_before_cast(each, arm.bounds) for each in (taken, skipped)]
            if bare[0] and bare[1] and (result := resolve(greater, lesser, gap, bare[0], bare[1])):
                return wrap(result, arm.bounds)
    if (limit := as_constant(lesser)) is not None:
        result = _by_threshold(greater, limit + gap, taken, skipped)
    elif (limit := as_constant(greater)) is not None:
        result = _by_threshold(lesser, limit - gap + 1, skipped, taken)
    else:
        result = None
    if result is None and {taken, skipped} == {greater, lesser}:
        return extreme(1 if taken is greater else -1, taken, skipped)
    return result


def _before_cast(value: Value, limits: Bounds) -> Value | None:
    if isinstance(value, Wrap) and value.bounds == limits:
        return value.source
    return value if value.bounds.within(limits) else None


def _by_threshold(tested: Value, threshold: int, above: Value, below: Value) -> Value | None:
    """The value of `above if tested >= threshold else below`."""
    if not tested.bounds.low < threshold <= tested.bounds.high:
        return above if threshold <= tested.bounds.low else below
    if threshold in (0, 1) and tested in (above, below) and are_opposite(above, below):
        return extreme(1 if tested is above else -1, above, below)
    base = tested.source if isinstance(tested, Clamp) else tested
    arms = above, below
    if not all(as_constant(arm) is not None or base in (arm, getattr(arm, "source", None)) for arm in arms):
        return None
    if any(isinstance(arm, Wrap) and arm is not base for arm in arms):
        return None

    def limited(number: int, bounds: Bounds) -> int:
        return min(max(number, bounds.low), bounds.high)

    def chosen(number: int) -> int:
        return limited(number, (above if number >= threshold else below).bounds)

    # Both the choice and a clamp are linear between these points, so agreeing at them is agreeing everywhere.
    ends = Bounds(*map(chosen, base.bounds))
    corners = (threshold, *base.bounds, *above.bounds, *below.bounds)
    points = {limited(corner + step, base.bounds) for corner in corners for step in (-1, 0, 1)}
    return clamp(base, *ends) if all(chosen(point) == limited(point, ends) for point in points) else None
