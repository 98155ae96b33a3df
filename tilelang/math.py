"""Integer helpers for choosing grids and block sizes on the host."""

import operator


def cdiv(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    """The least power of two that is not below `x`."""
    return 1 << max(operator.index(x) - 1, 0).bit_length()
