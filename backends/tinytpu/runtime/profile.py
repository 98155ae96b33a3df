"""What the pictures of a report show: each unit's instructions in time, the three stores, and the traffic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from tilelang.report.profile import Allocation, Event, Flow, Line, LineCost, Memory, Profile, Roofline

from ..machine import Build, Program
from ..machine.instructions import Executed
from ..machine.isa import Operand, Store
from ..machine.timeline import Activity, timeline
from ..mapper.bounds import busy_cycles
from .kernel import Kernel
from .launches import Binary

_MOST_EVENTS = 50_000
_CORE = "TinyTPU"
_STORES: dict[Store, tuple[str, str, int]] = {  # its name, what it holds, and the bytes of a lane
    "spad": ("scratchpad", "weights", 1),
    "vr": ("vector registers", "activations", 1),
    "ar": ("accumulator", "sums", 4),
}


def bottleneck(kernel: Kernel) -> str:
    runs = kernel.launch_counts()
    total = sum(count * kernel.binaries[name].cycles for name, count in runs.items())
    if not total:
        return "Nothing runs on the device."
    busy: Counter[str] = Counter()
    for name, count in runs.items():
        busy.update({unit: count * cycles for unit, cycles in busy_cycles(kernel.binaries[name].program).items()})
    unit, cycles = busy.most_common(1)[0]
    doing = {
        "sequencer": "fetching instructions",
        "dma_ld": "copying operands on chip",
        "spm": "feeding weights to the array",
        "vru": "feeding activations to the array",
        "array": "multiplying",
        "accu": "summing and reading out results",
        "dma_st": "storing results",
    }[unit]
    return f"The bottleneck is {unit}, which is busy {doing} for {cycles / total:.0%} of the {total:,} cycles."


def profile(kernel: Kernel) -> Profile:
    runs, build = kernel.launch_counts(), kernel.settings.build
    lines = {name: Line.of(layer.span) for layer in reversed(kernel.layers) for name in layer.programs}
    activities = {name: timeline(binary.program) for name, binary in kernel.binaries.items()}
    events: list[Event] = []
    notes, now = (
        ["A product is scheduled together with its copies and its epilogue, so one line has all their cycles."],
        0,
    )
    for number, (layer, launch) in enumerate(kernel.launches()):
        if len(events) > _MOST_EVENTS:
            notes.append(f"The timeline has the first {number:,} of {runs.total():,} launches.")
            break
        events += _events(launch.binary, activities[launch.binary.name], now, Line.of(layer.span))
        now += launch.binary.cycles
    costs = [
        LineCost(lines[name], unit, count * cycles, count * max(kernel.binaries[name].cycles - cycles, 0))
        for name, count in runs.items()
        for unit, cycles in busy_cycles(kernel.binaries[name].program).items()
    ]
    traffic: Counter[tuple[str, str, str]] = Counter()
    operations = moved = 0
    for name, count in runs.items():
        program = kernel.binaries[name].program
        traffic.update({way: count * size for way, size in _traffic(program).items()})
        header = program.header
        operations += count * 2 * build.T**2 * header["mm_rows"]
        moved += count * ((header["a_span"] + header["b_span"]) * build.MAXDIM + header["dma_st"] * build.T)
    # Regions A and B are copied at the same time.
    roofline = Roofline(operations, moved, 2 * build.T**2, 2 * build.DMA_WORDS * build.T)
    memories = [memory for name in runs for memory in _memories(kernel.binaries[name], lines[name], len(runs) > 1)]
    return Profile(events, costs, memories, [Flow(*way, size) for way, size in traffic.items()], roofline, notes=notes)


def _events(binary: Binary, activities: Sequence[Activity], start: int, line: Line | None) -> Iterator[Event]:
    yield Event(_CORE, "launch", binary.name, start, binary.cycles)
    ends: dict[str, int] = {}
    for unit, name, first, end in activities:
        if first > (idle := ends.get(unit, first)):
            yield Event(_CORE, unit, "wait", start + idle, first - idle, line, is_wait=True)
        yield Event(_CORE, unit, name, start + first, end - first, line)
        ends[unit] = end


def _rows(executed: Executed, operand: Operand, build: Build) -> range:
    first = executed.fields[operand.row]
    return range(first, first + (build.T if operand.is_tile else executed.nr))


def _memories(binary: Binary, line: Line | None, is_one_of_many: bool) -> Iterator[Memory]:
    program, build = binary.program, binary.program.build
    for store, (name, contents, lane_bytes) in _STORES.items():
        targets = (each for each in program.stream if each.effect.target.store == store)
        rows = sorted({row for each in targets for row in _rows(each, each.effect.target, build)})
        runs = [[row for _, row in run] for _, run in groupby(enumerate(rows), lambda pair: pair[1] - pair[0])]
        size = lane_bytes * build.T
        parts = [
            Allocation(f"{contents}, rows {run[0]}-{run[-1]}", run[0] * size, len(run) * size, line) for run in runs
        ]
        yield Memory(f"{name} in {binary.name}" if is_one_of_many else name, build.rows(store) * size, parts)


def _traffic(program: Program) -> Counter[tuple[str, str, str]]:
    """The bytes that go from each unit or region, through each store, to each other."""
    build, traffic = program.build, Counter[tuple[str, str, str]]()
    writers: dict[tuple[Store, int], str] = {}
    for executed in program.stream:
        effect = executed.effect
        units = [work.unit for work in effect.work]
        unit = next(each for each in ("array", "dma_ld", "dma_st", units[-1]) if each in units)
        for source in effect.sources:
            for row in _rows(executed, source, build):
                if source.store not in _STORES:
                    traffic[f"region {source.store}", "", unit] += build.T
                elif writer := writers.get((source.store, row)):
                    name, _, lane_bytes = _STORES[source.store]
                    traffic[writer, name, unit] += lane_bytes * build.T
        if effect.target.store in _STORES:
            writers |= {(effect.target.store, row): unit for row in _rows(executed, effect.target, build)}
        else:
            traffic[unit, "", f"region {effect.target.store}"] += executed.nr * build.T
    return traffic
