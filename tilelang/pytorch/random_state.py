"""Lets torch draw the same random numbers twice."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch


class RandomState:
    def __init__(self, generators: Iterable[torch.Generator]) -> None:
        self._states = {each: each.get_state() for each in generators}

    def rewind(self) -> None:
        for generator, state in self._states.items():
            generator.set_state(state)

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """Rewinds for a while, and leaves the generators as it found them."""
        now = RandomState(self._states)
        self.rewind()
        try:
            yield
        finally:
            now.rewind()
