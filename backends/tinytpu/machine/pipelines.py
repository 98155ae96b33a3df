"""TinyTPU as a network: its 2T² + 6 processes, their queues, and what each does at each tick.

Stage numbers and queue names are those of the Verilog exported by github.com/sunwookim028/allo. The few
constants that were fitted to its RTL measurements say so.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .build import Build
from .instructions import fetch_counts
from .isa import Unit
from .network import Network, Port, Process, Queue
from .program import Program

_READ, _WRITE = False, True

_TICKS_PER_FETCH = 5
_DISPATCH_STAGE = 7
_CONTROL_STAGE = 2
_SEQUENCER_START = 69
_ARRAY_START = 71

_WEIGHT_QUEUE_DEPTH = 4
_FAST_QUEUE_BITS = 1024  # A larger queue takes a second cycle.
_QUEUE_BITS = {"a_fwd": 8, "p_fwd": 32, "wq": 32}
_CONTROL_BITS = 64

# Fitted: DRAM acknowledges a row at stage 11, at least this many cycles after each of two earlier stages.
_ACKNOWLEDGE_STAGE = 11
_DRAM_DELAYS = {"dram_address": (5, 17), "dram_data": (6, 11)}  # name: (stage, cycles)


class _Access(NamedTuple):
    queue: str
    writes: bool
    stage: int
    """Iteration x makes this access at tick x + stage."""


class _Pipeline(NamedTuple):
    start: int
    """The earliest cycle of its first tick. Everything before is start-up and the header's hand-out."""
    control: str
    """The queue from the sequencer, which the first iteration of each instruction reads."""
    data: tuple[_Access, ...]
    """Made by the iterations of those instructions that name the queue."""
    always: tuple[_Access, ...] = ()

    @property
    def accesses(self) -> tuple[_Access, ...]:
        return (_Access(self.control, _READ, _CONTROL_STAGE), *self.data, *self.always)


# A delay between two ticks of one process is a queue from the process to itself.
_DRAM_ACCESSES = (
    *(_Access(name, _WRITE, stage) for name, (stage, _) in _DRAM_DELAYS.items()),
    *(_Access(name, _READ, _ACKNOWLEDGE_STAGE) for name in _DRAM_DELAYS),
)
_UNITS: dict[Unit, _Pipeline] = {
    "dma_ld": _Pipeline(82, "c_dld", (_Access("dma2sp", _WRITE, 5), _Access("dma2vr", _WRITE, 5))),
    "spm": _Pipeline(
        69, "c_spm", (_Access("dma2sp", _READ, 4), _Access("sp2vr", _WRITE, 5), _Access("wcol[0]", _WRITE, 6))
    ),
    "vru": _Pipeline(
        68, "c_vru", (_Access("dma2vr", _READ, 4), _Access("sp2vr", _READ, 4), _Access("acol[0]", _WRITE, 6))
    ),
    "accu": _Pipeline(68, "c_acc", (_Access("cw[T-1]", _READ, 5), _Access("ac2sp", _WRITE, 6))),
    "dma_st": _Pipeline(68, "c_dst", (_Access("ac2sp", _READ, 5),), _DRAM_ACCESSES),
}
_CONTROL_QUEUES = [pipeline.control for pipeline in _UNITS.values()]
STAGING_START = _UNITS["dma_ld"].start

# The ports of a weight loader.
_TAKE, _PASS_DOWN, _PASS_RIGHT, _KEEP = 1, 2, 4, 8
_LOADER_STAGES = (1, 1, 1, 1)
# The ports of a cell are its weight, three inputs and three outputs.
_CELL_STAGES = {"top cell": (2, 2, 2, 2, 4, 4, 4), "cell": (2, 3, 3, 3, 6, 6, 6)}


@lru_cache(maxsize=16)
def network(build: Build) -> Network:
    lanes = build.T
    processes = [Process("sequencer", "sequencer", tuple(Port(name, _WRITE) for name in _CONTROL_QUEUES))]
    for unit, pipeline in _UNITS.items():
        ports = (Port(each.queue.replace("T-1", str(lanes - 1)), each.writes) for each in pipeline.accesses)
        processes.append(Process(unit, unit, tuple(ports)))
    for i, j in np.ndindex(lanes, lanes):
        processes += _weight_loader(i, j, lanes - 1), _cell(i, j, lanes - 1)
    queues = {port.queue: _queue(port.queue, build) for each in processes for port in each.ports if port}
    return Network(processes, queues)


def _weight_loader(i: int, j: int, last: int) -> Process:
    heads_row = j == 0 and i < last
    ports = (
        Port(f"wrow[{i},{j - 1}]" if j else f"wcol[{i}]", _READ),
        Port(f"wcol[{i + 1}]", _WRITE) if heads_row else None,
        Port(f"wrow[{i},{j}]", _WRITE) if j < last else None,
        Port(f"wq[{i},{j}]", _WRITE),
    )
    return Process(f"wld({i},{j})", f"loader {i}" if heads_row else "loader", ports)


def _cell(i: int, j: int, last: int) -> Process:
    ports = (
        Port(f"wq[{i},{j}]", _READ),
        Port(f"a_fwd[{i},{j - 1}]" if j else f"acol[{i}]", _READ),
        Port(f"p_fwd[{i - 1},{j}]", _READ) if i else None,
        Port(f"cw[{j - 1}]", _READ) if i == last and j else None,
        Port(f"acol[{i + 1}]", _WRITE) if j == 0 and i < last else None,
        Port(f"a_fwd[{i},{j}]", _WRITE) if j < last else None,
        Port(f"p_fwd[{i},{j}]" if i < last else f"cw[{j}]", _WRITE),
    )
    return Process(f"pe({i},{j})", "cell" if i else "top cell", ports)


def _queue(name: str, build: Build) -> Queue:
    if name in _DRAM_DELAYS:
        return Queue(depth=_ACKNOWLEDGE_STAGE, latency=_DRAM_DELAYS[name][1])  # Too deep ever to fill.
    family = name.partition("[")[0]
    widths = {**_QUEUE_BITS, **dict.fromkeys(_CONTROL_QUEUES, _CONTROL_BITS), "cw": 32 * build.T}
    depth = _WEIGHT_QUEUE_DEPTH if family == "wq" else build.QD
    return Queue(depth, 2 if widths.get(family, 8 * build.T) * depth > _FAST_QUEUE_BITS else 1)


def cycles_saved(build: Build) -> int:
    """Fitted: a build with MAXDIM=16 starts loading one cycle sooner, and signals the end one sooner."""
    return 1 if build.MAXDIM == 16 else 0


def first_cycles(program: Program, scripts: Sequence[str]) -> dict[str, int]:
    """The earliest cycle of each script's first tick."""
    build, header = program.build, program.header
    cycles = dict.fromkeys(scripts, _ARRAY_START)
    cycles["sequencer"] = _SEQUENCER_START
    cycles.update({unit: pipeline.start for unit, pipeline in _UNITS.items()})
    # dma_ld first copies whole rows of A and B on chip, both at once.
    staged_words = max(header["a_span"], header["b_span"]) * build.WPR
    cycles["dma_ld"] += -(-staged_words // build.DMA_WORDS) - cycles_saved(build)
    return cycles


def fetch_at(sequencer_tick: int) -> int:
    """The number of the fetch that the sequencer is dispatching at one of its ticks."""
    return (sequencer_tick - _DISPATCH_STAGE) // _TICKS_PER_FETCH


def fetch_ticks(fetch: int) -> tuple[int, int]:
    """The first of the sequencer's ticks that end with the dispatch of a fetch, and how many they are."""
    return _TICKS_PER_FETCH * (fetch - 1) + _DISPATCH_STAGE + 1, _TICKS_PER_FETCH


def working_stage(unit: Unit) -> tuple[str, int]:
    """A unit's script, and the stage at which an iteration has its data."""
    return ("cell", _CELL_STAGES["cell"][1]) if unit == "array" else (unit, _UNITS[unit].data[0].stage)


def scripts(program: Program) -> dict[str, np.ndarray]:
    """For each kind of process, the ports that it uses at each of its ticks."""
    lanes = program.build.T
    fetches = sum(fetch_counts(program.instructions))
    sequencer = bytearray(_TICKS_PER_FETCH * (fetches - 1) + _DISPATCH_STAGE + 2)
    iterations = {unit: bytearray() for unit in (*_UNITS, "array")}
    for executed in program.stream:
        dispatch = _TICKS_PER_FETCH * executed.fetch + _DISPATCH_STAGE
        for work in executed.effect.work:
            control, ports = _ports(work.unit, work.queues)
            sequencer[dispatch + work.dispatch_delay] |= control
            # Port 0 is a unit's control queue or a cell's weight, read once an instruction.
            iterations[work.unit].append(ports | 1)
            iterations[work.unit] += bytes([ports]) * (work.iterations(executed.nr, lanes) - 1)

    result = {"sequencer": np.frombuffer(sequencer, np.uint8)}
    for unit, pipeline in _UNITS.items():
        result[unit] = _stagger(iterations[unit], [access.stage for access in pipeline.accesses])
    for name, stages in _CELL_STAGES.items():
        result[name] = _stagger(iterations["array"], stages)
    for name, tile in _loader_iterations(lanes).items():
        result[name] = _stagger(tile * program.header["mm"], _LOADER_STAGES)
    return result


@lru_cache
def _ports(unit: Unit, queues: tuple[str, ...]) -> tuple[int, int]:
    """The sequencer's port to a unit, and the unit's ports that every iteration of an instruction uses."""
    if unit == "array":
        return 0, (1 << len(_CELL_STAGES["cell"])) - 2
    pipeline = _UNITS[unit]
    used = [access.queue in queues or access in pipeline.always for access in pipeline.accesses]
    return 1 << _CONTROL_QUEUES.index(pipeline.control), sum(flag << bit for bit, flag in enumerate(used))


def _loader_iterations(lanes: int) -> dict[str, bytes]:
    """What the weight loaders do for one `mm`: a leading word, then a word for each row at or below them."""
    tiles = {"loader": bytes([_TAKE | _PASS_RIGHT, _TAKE | _PASS_RIGHT | _KEEP])}
    relay = _TAKE | _PASS_DOWN
    for i in range(lanes - 1):
        own_row = [_TAKE, relay | _PASS_RIGHT | _KEEP, relay | _PASS_RIGHT]
        tiles[f"loader {i}"] = bytes(own_row + [relay] * (lanes - 2 - i))
    return tiles


def _stagger(iterations: bytes | bytearray, stages: Sequence[int]) -> np.ndarray:
    """Turns the ports that each iteration uses into the ports that each tick uses."""
    count = len(iterations)
    used = np.frombuffer(iterations, np.uint8)
    ticks = np.zeros(count + max(stages) if count else 0, np.uint8)
    for stage in set(stages):
        ticks[stage : stage + count] |= used & sum(1 << bit for bit, at in enumerate(stages) if at == stage)
    return ticks
