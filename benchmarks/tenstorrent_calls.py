"""Times each device call on one core, and writes the timing model's table for that chip.

usage: python benchmarks/tenstorrent_calls.py [--missing | --machine | --moves | CALL...]

It needs ttnn, with TT_METAL_SIMULATOR set, and two cores in a row. All the calls take a quarter of an hour; --missing
times those that the table lacks. --machine prints the figures of ir/machine.py, and --moves those behind
timing/moves.py. Both need TT_LAUNCH_LOG, and --moves takes a minute on one core.
A call is timed alone, and one that works on tiles also in a shorter and a longer run, which give its pace.
"""

import argparse
import csv
import itertools
import re
import statistics
from functools import partial
from importlib import resources

from stopwatch import BUFFERS, Script, empty_launch, logged_cycles, run

from tilelang_backends.tenstorrent.ir.calls import (
    chain,
    codecs,
    exponentials,
    fpu,
    pack_sfpu,
    queues,
    registers,
    sfpu,
    sfpu_steps,
)
from tilelang_backends.tenstorrent.ir.calls.row import COMPUTE_THREADS, helper_source
from tilelang_backends.tenstorrent.ir.calls.table import CALLS
from tilelang_backends.tenstorrent.ir.costs import DIRECT, PRICED_LIKE, Case, Cost, measured
from tilelang_backends.tenstorrent.ir.formats import FIDELITIES
from tilelang_backends.tenstorrent.ir.machine import machine_of
from tilelang_backends.tenstorrent.runtime.copying import own_axes
from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device
from tilelang_backends.tenstorrent.runtime.rehearsal import Rehearsal
from tilelang_backends.tenstorrent.runtime.tensors import stored_as
from tilelang_backends.tenstorrent.runtime.ttnn_rearranger import TtnnRearranger
from tilelang_backends.tenstorrent.timing.moves import MoveCode
from tilelang_backends.tenstorrent.timing.play import play

RUN = 2
ROWS_PER_KERNEL = 16  # a kernel's code must fit the core
MULTIPLIES = re.compile("matmul|^mul_(tiles|reuse)|reduce_sum")
NEEDS_32_BITS = re.compile(
    "divide|int|bitwise|shift|typecast|combine|fold|scan|where|select|float16|chain|pair|exp.*nan"
)
SHAPES = [(1, 1), (1, 2), (1, 3), (1, 4), (2, 2), (2, 3), (1, 8), (2, 4)]
SECTION = (registers.ACQUIRE, registers.COMMIT, registers.AWAIT_DST, registers.RELEASE)
QUEUE = (queues.RESERVE, queues.PUSH, queues.WAIT, queues.POP)
STARTUPS = (registers.STARTUP, registers.MATMUL_STARTUP)
# For a call that takes a count: the arguments of two sizes, by the number of tiles or elements.
WHOLE_TILE = {"rows": 32, "columns": 32, "kept_columns": 32}
SIZES = {
    **{name: {1: {"count": 1}, 4: {"count": 4}} for name in ("pack_block", "pack_block_bits")},
    # No size is as great as the bits of a negative limit, so the alarm does not sound.
    "test_squares": {rows: {"rows": f"zero + {rows}", "columns": 1, "value": "-0.5f"} for rows in (8, 32)},
    "fill_outside": {32: {**WHOLE_TILE, "kept_rows": "zero + 31"}, 256: {**WHOLE_TILE, "kept_rows": "zero + 24"}},
}

# A chain's cost is a line, by the count of its instructions. It goes through those of these that never stall.
ADD, MULTIPLY, SCALE = sfpu.ON_TILES["add"], sfpu.ON_TILES["mul"], sfpu.ON_SCALAR["mul"]
STATISTICS = [row for row, step in chain.STEPS.items() if not step.suits_whole_tiles and row not in sfpu.WITH_NAN]
CODING = dict.fromkeys([sfpu.ROUND_TO["float16"], *(row for c in codecs.CODECS.values() for row in vars(c).values())])
CHAINS = [
    chain.chain_of(lanes, steps)
    for lanes, steps in [
        ("All", [(SCALE, ["x0", "0.3"]), (ADD, ["t0", "x1"])]),
        ("All", [(sfpu.SQUARE, ["x0"]), (SCALE, ["t0", "0.3"]), (ADD, ["t1", "0.7"]), (MULTIPLY, ["t2", "x0"])]),
        ("All", [(sfpu.RELU, ["x0"]), (sfpu.ROUND_TO["bfloat16"], ["t0"]), (MULTIPLY, ["t1", "x1"])]),
        ("All", [(exponentials.CUBIC, ["x0", "0.3"])]),
        ("All", [(sfpu.ON_TILES["sub"], ["x0", "x1"]), (exponentials.CUBIC, ["t0", "0.3"]), (sfpu.RELU, ["t1"])]),
        ("All", [(exponentials.CUBIC, ["x0", "0.3"]), (exponentials.RELU_OR_NAN, ["t0"])]),
        ("All", [(exponentials.CUBIC, ["x0", "0.3"]), (sfpu.RELU, ["t0"]), (exponentials.INVERSE_OF_ONE_PLUS, ["t1"])]),
        ("All", [(sfpu_steps.DIVIDE_BY_NUMBER, ["x0", "-7.0", "0.14285715"])]),
        ("All", [(exponentials.LINEAR, ["x0", "0.3"])]),
        ("Rolled", [(exponentials.CUBIC, ["x0", "0.3"])]),
        *((lanes, [(row, ["x0"])]) for row in exponentials.QUINTICS.values() for lanes in ("All", "FirstColumn")),
        *(("All", [(row, ["x0"])]) for row in CODING),
        ("FirstColumn", [(SCALE, ["x0", "0.3"])]),
        ("FirstRow", [(sfpu.ON_TILES["max"], ["x0", "x1"])]),
        *(("FirstColumn", [(row, ["x0"])]) for row in STATISTICS),
    ]
]


class Trial:
    """One kernel of measurements. `zero` hides a value from the C++ compiler, as a loop's counter would."""

    def __init__(self, kind, is_32_bit=True, fidelity="HiFi2", dynamic_noc=False):
        self.kind, self.is_32_bit, self.fidelity, self.dynamic_noc = kind, is_32_bit, fidelity, dynamic_noc
        self.script = Script(lines=["[[maybe_unused]] const int32_t zero = get_arg_val<int32_t>(0);"])
        self.dst_bits = "" if kind != "compute" else "32" if is_32_bit else "16"
        self.script.time("nothing", "")

    def spell(self, row, format="bfloat16", i="0", **given):
        place = "zero" if i == "0" else f"n * {RUN} + i"
        a, b, out = BUFFERS[format]
        self.script.headers.update(filter(None, [row.header]))
        self.script.definitions.update(dict.fromkeys([*map(helper_source, row.helpers), row.definition]))
        address = f"get_write_ptr({a}) + {i} * 2048"
        values = {
            "cb": out if set(row.actions) == {"pack"} else a, "cb_a": a, "cb_b": b, "cb_out": out,
            "cb_scaler": BUFFERS["bfloat16"][1], "dst": i, "dst_b": 1, "dst_condition": 2,
            **dict.fromkeys(("tile", "tile_a", "tile_b", "page"), place),
            "scalar": "0.5f", "value": 0 if "semaphore" in row.params else "0.5f", "bits": 1, "count": 1, "depth": RUN,
            "tensor": "tensor_bfloat16", "address": address, "target": address,
            "x": "zero + 1", "y": "zero", "last_x": "zero + 1", "last_y": "zero", "bytes": 2048,
            "noc": "zero" if "page" in row.params else 0,
        }  # fmt: skip
        return row.cpp.format(**{name: given.get(name, values.get(name, 0)) for name in row.params})

    def untimed(self, *rows, **given):
        self.script.lines += [f"{self.spell(row, **given)};" for row in rows]

    def once(self, row, case=None, size=None, **given):
        case = (case or Case())._replace(dst_bits=self.dst_bits)
        self.script.time((row, case, size, len(self.script.labels)), self.spell(row, **given))

    def repeatedly(self, row, case=None, **given):
        self.once(row, case, **given)
        labels = [(*self.script.labels[-1][:2], "run", len(self.script.labels) + n) for n in range(2)]
        calls = f"for (int32_t i = 0; i < {RUN}; ++i) {self.spell(row, i='i', **given)}"
        # Both are timed in the same code, so that they differ by exactly one run.
        self.script.labels += labels
        self.script.lines.append(
            f"for (int32_t runs = 1; runs <= zero + 2; ++runs) TIMED(for (int32_t n = 0; n < runs; ++n) {calls})"
        )

    def sized(self, row, case=None, **given):
        for size, arguments in SIZES[row.function].items():
            self.once(row, case, size, **given, **arguments)

    def costs(self):
        """Yields each call, its case and its cost."""
        readings = run({self.kind: self.script}, self.is_32_bit, self.fidelity, dynamic_noc=self.dynamic_noc)
        del readings["entry"]
        idle = min(reading.done - reading.issued for reading in readings.pop("nothing").values())
        for (row, case), group in itertools.groupby(readings.items(), lambda item: item[0][:2]):
            sizes, timings = zip(*((label[2], threads) for label, threads in group), strict=True)
            if sizes[-1] == "run":
                yield row, case, pace(*timings, idle)
            elif sizes[-1]:
                small, large = (max(alone(threads)) for threads in timings)
                each = (large - small) / (sizes[1] - sizes[0])
                column = "pack" if self.kind == "compute" else "mover"
                yield row, case, Cost(**{column: small - each * (sizes[0] - 1)}, each=each)
            else:
                yield row, case, alone(timings[0], idle if row.meaning else None)


def chain_cost(timed):
    """`timed` has each chain's cost. On Blackhole a stall needs no instruction, and wolfpine leaves it out."""
    plain = [row for row in timed if "Lanes::All, 2" in row.definition and row.helpers == chain.CHAIN.helpers]
    points = [(row.instructions, timed[row].math) for row in plain]
    each, fixed = statistics.linear_regression(*zip(*points, strict=True))
    for row, cost in timed.items():
        print(f"{row.variant}: {cost.math} cycles, and {fixed + each * row.instructions:.0f} by the line")
    return Cost(math=fixed, each=each, lag=statistics.mean(cost.lag for cost in timed.values()))


def alone(threads, idle=None):
    """A call that configures takes its RISC-V's time. For one that computes, the unit's time counts too."""
    spent = {name if name in COMPUTE_THREADS else "mover": r.issued - r.start - 1 for name, r in threads.items()}
    spent = {name: cycles for name, cycles in spent.items() if cycles > 2 or name == "mover"}
    lag = 0 if idle is None else max(0, threads["math"].done - threads["math"].issued - idle)
    return Cost(**spent)._replace(math=spent.get("math", 0) + lag, lag=lag)


def pace(single, shorter, longer, idle):
    def elapsed(threads, name, first):
        return threads[name].done - threads[first].start - idle

    if not alone(single).unpack:
        name = "pack" if "pack" in single else "reader"
        cycles = (elapsed(longer, name, name) - elapsed(shorter, name, name)) / RUN
        return Cost(**{"pack" if name == "pack" else "mover": cycles})
    period = (elapsed(longer, "math", "unpack") - elapsed(shorter, "math", "unpack")) / RUN
    latency = single["math"].done - single["unpack"].issued - idle
    issue = min(alone(single).unpack, period)
    # Where the unpack thread's RISC-V sets the pace, the FPU's own is no longer than a single call.
    period = min(period, latency) if period < issue * 1.1 and latency > 0 else period
    lag = longer["math"].done - longer["math"].issued - idle
    return Cost(unpack=issue, math=period, lead=max(latency - period, 0), lag=max(lag, 0))


def compute_trial(is_32_bit, fidelity, rows):
    trial = Trial("compute", is_32_bit, fidelity)
    trial.untimed(registers.STARTUP, registers.ACQUIRE)
    for row in (variant for each in rows for variant in (CHAINS if each is chain.CHAIN else [each])):
        if "unpack" not in row.actions:
            trial.once(row.init)
            trial.once(row)
            continue
        formats = ["bfloat16", "float32", *[DIRECT] * (row.unpacks_to_dst and is_32_bit)]
        if is_32_bit and row in fpu.KEEPING_BITS.values():
            formats = ["bfloat16"]
        shapes = SHAPES if row is fpu.MATMUL else [None]
        for format, shape in itertools.product(formats, shapes):
            if format == "float32" and shape not in (None, (1, 1), (1, 4), (2, 2), (2, 4)):
                continue
            given = {"format": format} | ({"rows": shape[0], "columns": shape[1], "dst": 0} if shape else {})
            name = f"{shape[0]}x{shape[1]}" if shape else ""
            trial.untimed(registers.SET_SOURCE_FORMATS, format=format)
            trial.once(row.init, **given)
            trial.repeatedly(row, Case("", format, fidelity if MULTIPLIES.search(row.name) else "", name), **given)
            if row.uninit:
                trial.once(row.uninit, **given)
    trial.untimed(*SECTION[1:])
    return trial


def control_trial(is_32_bit, startup, rows):
    """The calls that are part of a protocol go in its order, and the rest where the packer holds DST."""
    trial = Trial("compute", is_32_bit)
    trial.once(startup)
    for row in SECTION[:3]:
        trial.once(row)
    for row, format in itertools.product(rows, ("float32", "bfloat16")):
        if row in registers.PACKS:
            if is_32_bit and format == "float32" and row in registers.KEEPING_BITS.values():
                continue
            trial.untimed(registers.SET_PACK_FORMAT, format=format)
            (trial.sized if row.function in SIZES else trial.repeatedly)(row, Case(format=format), format=format)
        elif format == "float32":
            trial.once(row, format=format)
    for row in (registers.RELEASE, *QUEUE):
        trial.once(row, cb=BUFFERS["bfloat16"][0])
    return trial


def print_borrowing():
    """How much longer a chain takes on the pack thread than on the math thread, in a run of them."""
    rows = [chain.chain_of("All", [(row, ["x0", "0.3"])]) for row in (exponentials.LINEAR, exponentials.CUBIC)]
    trial, twins = Trial("compute"), list(map(pack_sfpu.on_pack_thread, rows))
    trial.untimed(registers.STARTUP, registers.ACQUIRE, chain.CHAIN.init)
    for own, then in ((rows, SECTION[1:3]), (twins, SECTION[3:])):
        for row, length in itertools.product(own, (2, 6)):
            call = trial.spell(row, dst_0="i % 4", dst_out="i % 4")
            trial.script.time((row, length), f"for (int32_t i = 0; i < zero + {length}; ++i) {call}")
        trial.untimed(*then)
    definitions = trial.script.definitions
    trial.script.definitions = dict.fromkeys(text.replace(pack_sfpu.ON_MATH, pack_sfpu.ON_BOTH) for text in definitions)
    readings = run({"compute": trial.script}, True, "HiFi2")
    for row in (*rows, *twins):
        (thread,) = row.actions
        short, long = (readings[row, length][thread] for length in (2, 6))
        print(f"{row.variant}: {(long.done - long.start - short.done + short.start) / 4} cycles on the {thread} thread")


def mover_trial(rows, dynamic_noc=False):
    trial = Trial("reader", dynamic_noc=dynamic_noc)
    for row in () if dynamic_noc else QUEUE:
        trial.once(row, cb=BUFFERS["float32"][0])
    for row in rows:
        if row.function in SIZES:
            trial.sized(row)
        else:
            (trial.repeatedly if "page" in row.params else trial.once)(row)
        barriers = (
            "noc_async_read_barrier(); noc_async_write_barrier();" if dynamic_noc else "noc_async_full_barrier();"
        )
        trial.script.lines.append(barriers)
    return trial


def widths(row):
    """For which widths of DST a call is timed, by whether it has 32 bits. The FPU's pace is the same for both."""
    if row in fpu.MATMULS:
        return [False]
    is_on_fpu = "unpack" in row.actions and not row.unpacks_to_dst
    return [True] if is_on_fpu or NEEDS_32_BITS.search(row.name) else [True, False]


def trials(wanted):
    computing = [row for row in CALLS.values() if row.init]
    inits = {other for row in computing for other in (row.init, row.uninit)}
    rows = [row for row in computing if {row, row.init, row.uninit} & wanted]
    controls = [row for row in CALLS.values() if row in wanted and not row.init and row not in inits]
    others = [row for row in controls if row not in (*SECTION, *QUEUE, *STARTUPS)]
    if any(row.runs_in("reader") for row in controls):
        yield mover_trial([row for row in others if row.runs_in("reader") and "noc" not in row.params])
    if naming_a_noc := [row for row in others if "noc" in row.params]:
        yield mover_trial(naming_a_noc, dynamic_noc=True)
    for is_32_bit in (True, False):
        if any(row.runs_in("compute") for row in controls):
            yield control_trial(is_32_bit, STARTUPS[0], [row for row in others if row.runs_in("compute")])
        if STARTUPS[1] in wanted:
            yield control_trial(is_32_bit, STARTUPS[1], [])
        for fidelity in FIDELITIES:
            chosen = [
                row for row in rows if is_32_bit in widths(row) and (fidelity == "HiFi2" or MULTIPLIES.search(row.name))
            ]
            for first in range(0, len(chosen), ROWS_PER_KERNEL):
                yield compute_trial(is_32_bit, fidelity, chosen[first : first + ROWS_PER_KERNEL])


def write_table(arch, table):
    path = resources.files("tilelang_backends.tenstorrent.ir") / "measured" / f"{arch}.csv"
    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["call", *Case._fields, *Cost._fields])
        for name in sorted(table.keys() & CALLS.keys()):
            for case, cost in sorted(table[name].items()):
                figures = [round(value) for value in cost[:-1]] + [round(cost.each, 2)]
                writer.writerow([name, *case, *(figure or "" for figure in figures)])


def print_packer_pace():
    """The pack thread queues its packs while math is still at work, and the packer then runs them at its own pace."""
    trial, counts = Trial("compute"), (1, 4)
    trial.untimed(registers.STARTUP, sfpu.RECIPROCAL.init)
    for count in counts:
        rows = [SECTION[0], sfpu.RECIPROCAL, *SECTION[1:3], *[registers.PACK] * count, SECTION[3]]
        trial.script.time(count, "; ".join(map(trial.spell, rows)))
    readings = run({"compute": trial.script})
    few, many = (readings[count]["pack"].done - readings[count]["math"].done for count in counts)
    print(f"The packer is done {few} cycles after math with one tile, and {(many - few) / 3:.1f} later for each more")


def print_launch_costs():
    for count in (2, 6, 10):
        entries = {thread: reading.start for thread, reading in run({}, buffer_count=count)["entry"].items()}
        starts = {thread: cycle - min(entries.values()) for thread, cycle in entries.items()}
        print(f"{count} circular buffers: {empty_launch(count)} cycles for empty kernels, which start at {starts}")


def print_moves():
    """Each operation that rearranges a tensor, at two sizes, beside its price in timing/moves.py."""

    def copy(do, tensor, storage, turn):
        target = do.allocate(list(tensor.shape)[::turn], storage)
        do.copy(tensor, target, tensor.shape, (own_axes(tensor), own_axes(target)[::turn]))

    device = TtnnRearranger(default_device(), {}, {})
    size = device.device.compute_with_storage_grid_size()
    machine = machine_of({"arch": chip_of(device.device), "cost_model": "wolfpine"})
    for n in (2, 6):
        trials = {
            "copy": ([32, 32 * n], "bfloat16", partial(copy, storage="bfloat16", turn=1)),
            "copy that widens": ([32, 32 * n], "uint16", partial(copy, storage="int32", turn=1)),
            "copy that transposes": ([32, 32 * n], "bfloat16", partial(copy, storage="bfloat16", turn=-1)),
            "copy that transposes two rows": ([2, 32 * n], "bfloat16", partial(copy, storage="bfloat16", turn=-1)),
            "reshape to half tiles": ([32 * n, 32], "bfloat16", lambda do, t, n=n: do.reshape(t, [2 * n, 16, 32])),
            "reshape of columns to rows": ([8, 32 * n], "bfloat16", lambda do, t, n=n: do.reshape(t, [8, n, 32])),
            "permute of tiles": ([n, 2, 32, 32], "bfloat16", lambda do, t: do.permute(t, [1, 0, 2, 3])),
            "permute to few rows": ([n, 32, 32], "bfloat16", lambda do, t: do.permute(t, [1, 0, 2])),
            "permute from few rows": ([32, n, 32], "bfloat16", lambda do, t: do.permute(t, [1, 0, 2])),
            "permute of three axes": ([3, n, 4, 32], "bfloat16", lambda do, t: do.permute(t, [1, 2, 0, 3])),
            "concat": ([32, 32 * n], "bfloat16", lambda do, t: do.concat(t, t, 0)),
            "slice": ([64, 32 * n], "bfloat16", lambda do, t, n=n: do.slice(t, [20, 32 * n])),
        }
        for name, (shape, storage, operation) in trials.items():
            tensor = device.allocate(shape, storage)
            simulated, stored = logged_cycles(partial(operation, device, tensor)), stored_as(tensor)
            operation(rehearsal := Rehearsal({"tensor": stored}, (size.x, size.y)), stored)
            (code,) = map(MoveCode, rehearsal.moves)
            modelled = play(code, code.image(machine), machine).cycles
            print(f"{name}, {shape}: {simulated} simulated, {modelled:.0f} modelled, as {code.loop}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("calls", nargs="*", metavar="CALL")
    parser.add_argument("--missing", action="store_true")
    parser.add_argument("--machine", action="store_true")
    parser.add_argument("--moves", action="store_true")
    options = parser.parse_args()
    if options.moves:
        print_moves()
        return
    if options.machine:
        print_packer_pace()
        print_borrowing()
        print_launch_costs()
        return
    arch = chip_of(default_device())
    table = dict(measured(arch))
    skipped = PRICED_LIKE.keys() | (table.keys() if options.missing else set())
    names = options.calls or [name for name in CALLS if name not in skipped]
    samples = {}
    for trial in trials({CALLS[name] for name in names}):
        costs = list(trial.costs())
        if chains := {row: cost for row, _, cost in costs if row.variant}:
            costs = [(chain.CHAIN, Case(trial.dst_bits), chain_cost(chains)), *(c for c in costs if not c[0].variant)]
        for row, case, cost in costs:
            samples.setdefault(row.name, {}).setdefault(case, []).append(cost)
        # An init is timed before each of its calls, and skips some work if the last one left that done.
        for name in samples.keys() & set(names):
            means = {case: map(statistics.mean, zip(*found, strict=True)) for case, found in samples[name].items()}
            table[name] = {case: Cost(*figures) for case, figures in means.items()}
        write_table(arch, table)
        print(f"{len(samples.keys() & set(names))} of {len(names)} calls timed", flush=True)


if __name__ == "__main__":
    main()
