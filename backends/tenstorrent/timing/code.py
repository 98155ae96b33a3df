"""What the engine plays: the five threads of a core, assembled."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..ir.costs import THREADS
from ..ir.machine import Machine
from ..ir.tensors import Distribution, Placement
from . import instructions as op
from .assembler import Assembler, Site
from .engine import LANES, Image
from .network import home_in_l1

Home = tuple[Placement, Distribution | None]  # where a tensor's pages are


class Code:
    """`threads` are in the order of `THREADS`. Their instructions name `tensors` and queues by their positions.

    `capacities` are those of the queues, and `buffers` is how many circular buffers the firmware sets up.
    """

    def __init__(
        self,
        name: str,
        threads: Sequence[Assembler],
        tensors: Sequence[Home],
        capacities: Sequence[int],
        buffers: int,
        grid_width: int,
    ) -> None:
        self.name, self.threads, self.tensors = name, threads, tensors
        self.capacities, self.buffers, self.grid_width = capacities, buffers, grid_width
        instructions = [instruction for thread in threads for instruction in thread.code]
        self.words = np.array([words + (0,) * (op.WIDTH - len(words)) for words, _ in instructions], np.int64)
        self.sites: list[Site | None] = [site for _, site in instructions]
        self.lanes = np.repeat(range(LANES), [len(thread.code) for thread in threads])  # each instruction's thread

    @property
    def under_lock(self) -> np.ndarray:
        """Which instructions only one core at a time can be at."""
        return np.zeros(len(self.words), bool)

    def is_in_l1(self, instruction: int) -> bool:
        """Whether the page that an instruction reads or writes is."""
        register = self.words[instruction, op.TENSOR_WORD]
        constants = self.threads[self.lanes[instruction]].constants
        tensor = next(value for value, held_in in constants.items() if held_in.number == register)
        return self.tensors[tensor][0].is_in_l1

    def on_cores(
        self,
        machine: Machine,
        places: Sequence[int],
        arguments: Sequence[Mapping[int, int]] = ({},) * LANES,
        tapes: Mapping[tuple[int, str], Sequence[int]] | None = None,
    ) -> Image:
        """`places` say where each core is, counting along the rows of the grid. `arguments` set threads' registers.

        A thread's first register gets the number of its core.
        """
        registers = np.zeros((max(places) + 1, LANES, max(t.register_count for t in self.threads)), np.int64)
        for lane, thread in enumerate(self.threads):
            initial = {**thread.initial_registers(machine), **arguments[lane]}
            registers[:, lane, list(initial)] = list(initial.values())
            registers[places, lane, 0] = range(len(places))
        by_thread = {places[core] * LANES + THREADS.index(name): tape for (core, name), tape in (tapes or {}).items()}
        return Image(
            code=self.words,
            entries=np.searchsorted(self.lanes, range(LANES)).tolist(),
            registers=registers,
            places=places,
            capacities=self.capacities,
            starts=machine.thread_starts(self.buffers),
            grid_width=self.grid_width,
            tapes=by_thread,
            homes=[_homes(machine, *tensor) for tensor in self.tensors],
        )


def _homes(machine: Machine, placement: Placement, distribution: Distribution | None) -> np.ndarray:
    if distribution is None:
        return np.arange(len(machine.banks))
    if placement.is_in_l1:
        homes = [home_in_l1(machine, x, y) for x, y in distribution.holders]
    else:
        homes = [bank for bank, _ in distribution.holders]
    return np.array(homes).take(distribution.turns())
