"""The timing model: how many cycles a program takes, or why it never finishes.

Cycles are modelled. They run from `ap_start` to `ap_done`, with memory that adds no latency and no host time.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from . import pipelines
from .build import Build
from .network import Network, Outcome, Port
from .program import Program, load_image

# What the RTL measurements of github.com/sunwookim028/allo cover.
_MEASURED_IMEM_SIZE = 56
_MEASURED_LANES = (4, 8)
_MEASURED_OPS = {"dma_ld", "mm", "vrelu", "mvout"}


@dataclass(frozen=True)
class Wait:
    """`process` stands still because `queue` is empty or full, which only `peer` can change."""

    process: str
    queue: str
    state: Literal["empty", "full"]
    peer: str

    def __str__(self) -> str:
        return f"{self.process} waits for {self.peer}: {self.queue} is {self.state}"


@dataclass(frozen=True)
class Hang:
    """The state in which no process can ever tick again."""

    waits: tuple[Wait, ...]
    """Every blocked process, once for each queue that it waits on."""
    instruction: int | None
    """The index of the instruction that the sequencer cannot dispatch, or None if it dispatched all."""

    @property
    def deadlock(self) -> tuple[Wait, ...]:
        """A ring of processes that each wait for the next: a cause, where other waits are effects."""
        first_waits = {wait.process: wait for wait in reversed(self.waits)}
        path: dict[str, Wait] = {}
        wait = self.waits[0]
        while wait.process not in path:
            path[wait.process] = wait
            wait = first_waits[wait.peer]
        return tuple(path.values())[list(path).index(wait.process) :]

    def __str__(self) -> str:
        where = "after its last instruction" if self.instruction is None else f"at instruction {self.instruction}"
        return "\n  ".join([f"the program hangs {where}:", *map(str, self.deadlock)])


@dataclass(frozen=True)
class Timing:
    """What the model says of one launch."""

    cycles: int | None
    """None if the program hangs."""
    last_ticks: Mapping[str, int]
    """The cycle of each process's last tick. A process that never ticks is left out."""
    hang: Hang | None
    caveats: tuple[str, ...]
    """Each reason why RTL measurements do not back `cycles`. None of them bears on hangs."""


def time_image(words: Iterable[int], build: Build) -> Timing:
    """Times a program image, after the checks of `load_image`."""
    return time_program(load_image(words, build))


def time_program(program: Program) -> Timing:
    """Times a program that is already assembled, which spares a search from checking it twice."""
    network = pipelines.network(program.build)
    scripts = pipelines.scripts(program)
    outcome = network.run(scripts, pipelines.first_cycles(program, list(scripts)))
    progress = zip(network.processes, outcome.ticks, outcome.last_cycles, strict=True)
    last_ticks = {process.name: cycle for process, ticks, cycle in progress if ticks}
    if outcome.blocked:
        return Timing(None, last_ticks, _describe_hang(program, network, outcome), ())
    end = max(last_ticks.values())
    caveats = _caveats(program, ends_in_store=last_ticks.get("dma_st") == end)
    return Timing(end - pipelines.cycles_saved(program.build), last_ticks, None, caveats)


def _describe_hang(program: Program, network: Network, outcome: Outcome) -> Hang:
    owners = {port: process.name for process in network.processes for port in process.ports}
    waits = tuple(
        Wait(process.name, queue, "full" if writes else "empty", owners[Port(queue, not writes)])
        for process, (queue, writes) in outcome.blocked
    )
    if waits[0].process != "sequencer":
        return Hang(waits, None)
    fetch = pipelines.fetch_at(outcome.ticks[0])
    return Hang(waits, next(executed.source for executed in program.stream if executed.fetch == fetch))


def _caveats(program: Program, ends_in_store: bool) -> tuple[str, ...]:
    build, header = program.build, program.header
    caveats = []
    if build.IMEM_SIZE != _MEASURED_IMEM_SIZE:
        caveats.append(f"start-up is timed as for IMEM_SIZE={_MEASURED_IMEM_SIZE}, not {build.IMEM_SIZE}")
    if build.T not in _MEASURED_LANES:
        caveats.append(f"no build with T={build.T} has been measured")
    if not ends_in_store or program.stream[-1].effect.target.store != "C":
        caveats.append("the launch does not end with a store, so the count stops at the last tick of any process")
    if unmeasured := sorted({executed.op.name for executed in program.stream} - _MEASURED_OPS):
        caveats.append(f"no measurement covers {', '.join(unmeasured)}, timed from pipeline stages alone")
    if not (header["a_span"] and header["b_span"]):
        caveats.append("every measured program loads from both A and B, and this one does not")
    return tuple(caveats)
