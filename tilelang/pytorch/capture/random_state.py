"""Lets a model draw the same random numbers twice."""

import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

PYTHON_GENERATORS = random.Random, np.random.RandomState, np.random.Generator


class RandomState:
    """The state of some generators now. Each is torch's, one of `PYTHON_GENERATORS`, or a module that acts as one."""

    def __init__(self, generators: Iterable[Any]) -> None:
        self._rewinders = {each: _rewinder(each) for each in generators}

    def add(self, generator: Any) -> None:
        self._rewinders[generator] = _rewinder(generator)

    def rewind(self) -> None:
        for rewind in self._rewinders.values():
            rewind()

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Rewinds for a while, and leaves the generators as it found them."""
        now = RandomState(self._rewinders)
        self.rewind()
        try:
            yield
        finally:
            now.rewind()


def _rewinder(generator: Any) -> Callable[[], Any]:
    if isinstance(generator, torch.Generator):
        return partial(generator.set_state, generator.get_state())
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return partial(generator.set_state, generator.get_state(legacy=False))
    return partial(generator.setstate, generator.getstate())
