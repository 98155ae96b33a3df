"""The steps of a chain that compare two floats and choose by the result, which then need not be a number."""

from functools import partial
from typing import Any

import numpy as np

from .row import DeviceCall
from .sfpu import ON_TILES
from .sfpu_meanings import Meaning
from .sfpu_steps import add_step

# The C++ of each, and its instructions.
_CODE = {
    "eq": ("lane_if_eq({0}, {1}, {2}, {3})", 9),
    "ne": ("lane_if_eq({0}, {1}, {3}, {2})", 9),
    "lt": ("lane_if_less<false>({0}, {1}, {2}, {3})", 15),
    "le": ("lane_if_less<true>({0}, {1}, {2}, {3})", 15),
    "gt": ("lane_if_less<false>({1}, {0}, {2}, {3})", 15),
    "ge": ("lane_if_less<true>({1}, {0}, {2}, {3})", 15),
}


def _chosen(test: Meaning, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return np.where(test(a, b), then, otherwise)


def _step(name: str) -> DeviceCall:
    test = ON_TILES[name].meaning
    assert test is not None
    return add_step(f"if_{name}", "dst_a dst_b dst_then dst_else", partial(_chosen, test), "float32")


# By the comparison's own call.
CHOICES: dict[DeviceCall | None, DeviceCall] = {ON_TILES[name]: _step(name) for name in _CODE}
STEP_CODE = {CHOICES[ON_TILES[name]]: code for name, code in _CODE.items()}
