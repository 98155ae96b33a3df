"""Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).

It only adds, rotates and takes exclusive ors, so it suits a vector unit that has no integer multiplier.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import nodes

THREEFRY = "tl.threefry"  # (two words of key, two of counter) -> the first word of the result. All are uint32
nodes.register_op(THREEFRY, has_effects=False)

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_GROUPS = 5  # of four rounds


def is_random(root: Any) -> bool:
    """Whether an expression runs the generator."""
    return any(nodes.op_name(call) == THREEFRY for call in nodes.find(root, nodes.Call))


def rounds(words: Sequence[Any], constant: Callable[[int], Any], named: Callable[[Any], Any]) -> Any:
    """The op, on anything with Python's operators. `named` is given each value that is used twice."""
    keys = [words[0], words[1], named(words[0] ^ words[1] ^ constant(_PARITY))]
    left, right = words[2] + keys[0], words[3] + keys[1]
    for group in range(1, _GROUPS + 1):
        for count in _ROTATIONS[(group - 1) % 2]:
            right = named(right)
            left = named(left + right)
            right = (right << constant(count) | right >> constant(32 - count)) ^ left
        left, right = left + keys[group % 3], right + keys[(group + 1) % 3] + constant(group)
    return left


def threefry(*words: Any) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(rounds(words, np.uint32, np.asarray), np.uint32)
