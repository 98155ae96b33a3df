"""Runs a program image, to find what it leaves in DRAM."""

from collections.abc import Callable, Iterable

import numpy as np

from .build import Build
from .instructions import Executed
from .isa import Operand, Store
from .program import load_image

Watcher = Callable[[Executed, np.ndarray], None]  # sees the accumulator before each instruction

_ON_CHIP: dict[Store, type[np.signedinteger]] = {"spad": np.int8, "vr": np.int8, "ar": np.int32}


def run_image(
    words: Iterable[int], build: Build, a: np.ndarray, b: np.ndarray, c: np.ndarray, watcher: Watcher | None = None
) -> np.ndarray:
    """Region C after one launch. Each region is MAXDIM x MAXDIM int8, and none is modified.

    This gives the values of a launch that finishes. Whether it does is for the timing model to say.
    """
    program = load_image(words, build)
    stores: dict[Store, np.ndarray] = {
        "A": _check_region("A", a, build),
        "B": _check_region("B", b, build),
        "C": _check_region("C", c, build).copy(),
    }
    # The hardware never clears its stores, so zeros here would hide a dependence on them.
    junk = np.random.default_rng(0)
    for store, dtype in _ON_CHIP.items():
        stores[store] = junk.integers(1 << 32, size=(build.rows(store), build.T)).astype(dtype)
    for executed in program.stream:
        if watcher:
            watcher(executed, stores["ar"])
        _execute(executed, stores, build.T)
    return stores["C"]


def _check_region(name: str, region: np.ndarray, build: Build) -> np.ndarray:
    shape = (build.MAXDIM, build.MAXDIM)
    if not isinstance(region, np.ndarray):
        raise TypeError(f"region {name} must be a NumPy array, not {type(region).__name__}")
    if region.dtype != np.int8 or region.shape != shape:
        raise ValueError(f"region {name} must be int8 of shape {shape}, not {region.dtype} of {region.shape}")
    return region


def _execute(executed: Executed, stores: dict[Store, np.ndarray], lanes: int) -> None:
    effect, fields = executed.effect, executed.fields

    def view(operand: Operand, start: int, stop: int) -> np.ndarray:
        first = fields[operand.row]
        rows = slice(first, first + lanes) if operand.is_tile else slice(first + start, first + stop)
        column = fields[operand.block] * lanes if operand.block else 0
        return stores[operand.store][rows, column : column + lanes]

    # A source that trails the target sees this instruction's own results, so a batch stops short of them.
    target = effect.target
    lags = (fields[target.row] - fields[each.row] for each in effect.sources if each.store == target.store)
    batch = min((lag for lag in lags if lag > 0), default=executed.nr)
    for start in range(0, executed.nr, batch):
        stop = min(start + batch, executed.nr)
        view(target, start, stop)[:] = effect.compute(*(view(each, start, stop) for each in effect.sources))
