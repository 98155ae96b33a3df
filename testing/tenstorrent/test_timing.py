"""The timing model."""

import dataclasses
import re
from random import Random

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.errors import SimulationError
from tilelang.ir import nodes
from tilelang_backends.tenstorrent.emit.description import describe
from tilelang_backends.tenstorrent.ir.calls import fpu, sfpu
from tilelang_backends.tenstorrent.ir.calls.table import CALLS
from tilelang_backends.tenstorrent.ir.costs import DIRECT, THREADS, Setting
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.machine import machine_of
from tilelang_backends.tenstorrent.ir.program import Program
from tilelang_backends.tenstorrent.ir.queues import CircularBuffer, Queue, QueueState
from tilelang_backends.tenstorrent.timing import explain, model, play
from tilelang_backends.tenstorrent.timing import instructions as op
from tilelang_backends.tenstorrent.timing.assembler import Assembler
from tilelang_backends.tenstorrent.timing.code import Code
from tilelang_backends.tenstorrent.timing.effects import Call
from tilelang_backends.tenstorrent.timing.engine import Engine
from tilelang_backends.tenstorrent.timing.translate import run_compiled

from .. import kernels
from ..compare import random_inputs
from .simulated import assert_model_is_near, timed_target

ARCHS = ("wormhole", "blackhole")


def compiled(func, grid=(1, 1), arch="wormhole", **options):
    return tilelang.compile(func, [-1], target={"kind": "tenstorrent", "arch": arch, "grid": grid}, options=options)


def timed(kernel, **figures):
    program = Program(kernel._lowered)
    machine = dataclasses.replace(program.machine, **figures)
    return model.Timing(model.assemble(program), describe(program, {}), machine)


def filling(shape):
    return kernels.elementwise(shape, lambda *_: 1.0, "bfloat16", (64, 128))


def addition(shape, block=(64, 128)):
    return kernels.elementwise(shape, lambda a, b, _row, _column: a + b, "bfloat16", block)


@pytest.mark.parametrize("arch", ARCHS)
def test_every_call_has_a_cost(arch):
    for row in CALLS.values():
        for is_32_bit in (False, True):
            found = machine_of({"arch": arch}).cost(row, Setting(is_32_bit, "HiFi2"))
            assert found.math > 0 or not row.meaning, row.name


@pytest.mark.parametrize("arch", ARCHS)
def test_costs_follow_formats_fidelity_and_shape(arch):
    cycles = machine_of({"arch": arch, "cost_model": "wolfpine"}).cycles

    def math(row, fidelity="HiFi4", **keywords):
        return cycles(row, Setting(False, fidelity), **keywords)["math"]

    direct = cycles(fpu.COPY, Setting(True, "HiFi2"), (DIRECT,))["math"]
    assert math(fpu.COPY, formats=("bfloat16",)) < direct < math(sfpu.FUNCTIONS["exp"])
    # The multiplier takes 16 cycles for each of its passes over a tile.
    for shape in [(2, 4), (4, 2), (3, 3), (4, 4), (1, 7)]:
        products = shape[0] * shape[1]
        assert 64 * products <= math(fpu.MATMUL, shape=shape) < 72 * products
        assert 32 * products <= math(fpu.MATMUL, "HiFi2", shape=shape) < 48 * products


def test_a_target_selects_its_cost_model():
    def cycles(**entries):
        target = {"kind": "wormhole", "grid": [1, 1], **entries}
        return tilelang.compile(kernels.gemm(128, 128, 256), [-1], target=target).report().cycles

    assert cycles() == cycles(cost_model="card") > cycles(cost_model="wolfpine")
    with pytest.raises(tilelang.CompileError, match="cost_model: must be 'card' or 'wolfpine', not 'silicon'"):
        cycles(cost_model="silicon")


def test_a_call_without_a_cost_is_an_error():
    with pytest.raises(LookupError, match="new_tile has no cost"):
        machine_of({"arch": "wormhole"}).cost(dataclasses.replace(sfpu.RELU, name="new_tile"), Setting(True, "HiFi2"))


def test_every_call_that_waits_or_moves_data_has_an_effect():
    actions = {action for row in CALLS.values() for action in row.actions.values()}
    assert [name for name in actions if name.startswith(("noc_", "cb_", "tile_regs")) and not hasattr(Call, name)] == []


def test_the_compiled_engine_does_what_its_python_does():
    program = Program(compiled(kernels.gemm(128, 96, 64), (2, 2))._lowered)
    (code,), machine = model.assemble(program), program.machine
    python, native = (Engine(code.image(machine, 4, {}), machine, watched=1, events=100) for _ in range(2))
    python.steps_left[0] = native.steps_left[0] = 10**6
    python.run()
    run_compiled(native, "run")
    assert python.done.max() > 0
    for name, value in vars(python).items():
        np.testing.assert_array_equal(getattr(native, name), value, name)


@pytest.mark.parametrize("arch", ARCHS)
def test_nothing_is_faster_than_its_multiplier_or_its_dram(arch):
    product = compiled(kernels.gemm(256, 256, 512, (128, 128, 64)), (2, 2), arch, fp32_dest_acc_en=False).report()
    assert product.origin == "model" and product.cycles > 8 * 8 * 16 * 64 / 4
    assert "math thread" in product.bottleneck
    total = compiled(addition((2048, 2048)), (8, 8), arch).report()
    roofline = total.profile.roofline
    assert roofline.bytes == 3 * 2048 * 2048 * 2 and total.cycles > roofline.bytes / roofline.peak_bytes
    assert "NoC" in total.bottleneck or "DRAM" in total.bottleneck


def test_cores_contend_for_links_and_banks():
    alone, together = compiled(addition((256, 256))), compiled(addition((2048, 2048)), (8, 8))
    crowded = timed(together).cycles
    assert crowded > 2 * timed(alone).cycles  # although each core has the same work
    assert timed(together, link_bandwidth=512, bank_bandwidth=512).cycles < crowded / 2
    assert timed(together, bank_bandwidth=12).cycles > 3 * 2048 * 2048 * 2 / (12 * 12) > crowded  # in twelve banks


def test_a_write_that_waits_for_its_bank_holds_the_links_behind_it():
    alone, together = compiled(filling((256, 256))), compiled(filling((2048, 2048)), (8, 8))
    assert timed(together).cycles > 1.15 * timed(together, router_bytes=None).cycles
    assert timed(alone).cycles == pytest.approx(timed(alone, router_bytes=None).cycles, rel=0.1)


def gathering():
    @T.prim_func
    def gather(X: T.Tensor((1024,), "float32"), At: T.Tensor((1024,), "int32"), Y: T.Tensor((1024,), "float32")):
        with T.Kernel(1):
            for i in T.Parallel(1024):
                Y[i] = X[At[i]]

    return gather


@pytest.mark.parametrize(
    ("func", "figures", "expected"),
    [
        (
            kernels.elementwise((256, 256), lambda a, *_: T.exp(T.sin(a))),
            {},
            r"the math thread: (9\d|100)%.* at kernels.py",
        ),
        (addition((512, 512)), {"packer_pace": {"bfloat16": 2000}}, r"the pack thread: 9\d%.*pack_"),
        (addition((512, 512)), {"bank_bandwidth": 0.2}, r"DRAM: [5-9]\d%"),
        (addition((512, 512)), {"read_latency": 50_000}, r"latency: (9\d|100)%"),
        (filling((512, 512)), {"link_bandwidth": 2}, r"NoC 1: 9\d%"),
        (addition((32, 32), (32, 32)), {"firmware": 50_000}, r"the launch's start and end: 9\d%"),
        (gathering(), {}, r"the (reader|writer) thread: 9\d%.*a gather"),
    ],
    ids=["math", "packer", "banks", "latency", "links", "launch", "scalar code"],
)
def test_the_bottleneck_is_the_part_that_was_made_slow(func, figures, expected):
    assert re.match(f"Bound by {expected}", explain.bottleneck(timed(compiled(func), **figures)))


def test_the_critical_path_passes_through_phases_that_do_not_overlap():
    """Each core has one block, which it reads, works on and then writes."""
    options = {"resize_blocks": False, "dynamic_noc": False, "overlap_units": False}
    report = compiled(kernels.softmax(2048, 1024), (8, 8), **options).report()
    (path,), (busy,) = report.tables["Critical path, in percent"], report.tables["Busy, in percent"]
    assert sum(path.values()) == pytest.approx(100, abs=4)
    assert path["math"] == pytest.approx(busy["math"], abs=5)
    assert path["NoC 0"] + path["NoC 1"] + path["DRAM"] > 50
    assert re.match("Bound by several parts in turn.*NoC 1.*math thread", report.bottleneck)


def random_calls(random, capacity):
    """For one end of a queue: pages to wait for, pages to hand on, and cycles of work in between."""
    calls, position = [], 0
    for _ in range(random.randint(1, 12)):
        passed = random.randint(0, capacity - position)
        calls.append((random.randint(passed, capacity), passed, random.randint(0, 40)))
        position = (position + passed) % capacity
    return calls


def played_cycle_by_cycle(ends, capacity, starts):
    """By end: how many of its calls it makes on a `QueueState`, and when the last is over."""
    state = QueueState(Queue(0, None, CircularBuffer("queue", 0, Format.BFLOAT16, capacity, 2048)))
    methods = [(state.reserve, state.push), (state.wait, state.pop)]
    made, clocks, is_working = [0, 0], list(starts), [False, False]
    for now in range(max(starts) + sum(work for calls in ends for *_, work in calls) + 1):
        before = None
        while before != (before := (*made, *is_working)):
            for end, calls in enumerate(ends):
                if made[end] < len(calls) and clocks[end] <= now:
                    wanted, passed, work = calls[made[end]]
                    if is_working[end]:
                        methods[end][1](passed)
                        made[end], is_working[end] = made[end] + 1, False
                    elif methods[end][0](wanted) is None:
                        clocks[end], is_working[end] = now + work, True
    return made, clocks


def played_by_the_engine(ends, capacity, machine):
    threads = [Assembler([nodes.var("core")], None) for _ in THREADS]
    for end, (thread, calls) in enumerate(zip((threads[0], threads[-1]), ends, strict=True)):
        for wanted, passed, work in calls:
            thread.emit(op.WAIT, 0, end, wanted)
            thread.emit(op.PASS, work * op.TICKS, end, passed, 0)
    for thread in threads:
        thread.emit(op.STOP)
    code = Code("calls", threads, [], [capacity], 0, 1)
    engine = Engine(code.on_cores(machine, [0]), machine)
    engine.steps_left[0] = 10_000
    engine.run()
    passes = np.bincount(code.lanes, engine.visits * (code.words[:, 0] == op.PASS))
    return passes[[0, -1]].tolist(), (engine.done[[0, -1]] / op.TICKS).tolist()


def test_the_engine_gives_a_queue_the_meaning_that_the_verifiers_do():
    machine, finished = machine_of({"arch": "blackhole"}), set()
    starts = machine.thread_starts(0)
    for seed in range(300):
        random = Random(seed)
        capacity = random.randint(1, 7)
        ends = random_calls(random, capacity), random_calls(random, capacity)
        made, clocks = played_cycle_by_cycle(ends, capacity, [starts[0], starts[-1]])
        assert played_by_the_engine(ends, capacity, machine) == (made, clocks), seed
        finished.add(made == [len(calls) for calls in ends])
    assert finished == {True, False}


def test_a_multicast_takes_the_place_of_reads():
    func = kernels.gemm(512, 512, 1024, (64, 64, 64))
    shared, separate = (
        compiled(func, (8, 8), multicast=is_on, resize_blocks=False, dynamic_noc=False).report()
        for is_on in (True, False)
    )
    assert shared.counts["dram_read_bytes"] == shared.counts["core_to_core_bytes"] == 2 * 512 * 1024 * 2
    assert separate.counts["dram_read_bytes"] == 8 * shared.counts["dram_read_bytes"]
    assert "NoC" in separate.bottleneck and separate.cycles > 2 * shared.cycles


def test_a_thread_that_is_never_released_is_an_error(monkeypatch):
    monkeypatch.setattr(Call, "cb_pop_front", lambda call: None)
    with pytest.raises(SimulationError, match="reader thread: waits for ever for room in A"):
        compiled(addition((2048, 128))).report()


def test_a_long_launch_is_extrapolated_and_still_counted_exactly(monkeypatch):
    kernel = compiled(kernels.gemm(2048, 2048, 256), (2, 2))
    whole = timed(kernel)
    monkeypatch.setattr(play, "STEP_LIMIT", 150_000)
    part = timed(kernel)
    assert part.launches[0].played < 0.5 and whole.launches[0].played == 1
    assert part.cycles == pytest.approx(whole.cycles, rel=0.03)
    shares = [timing.launches[0].critical_path / timing.cycles for timing in (part, whole)]
    assert shares[0] == pytest.approx(shares[1], abs=0.05)
    assert (part.calls(), part.traffic()) == (whole.calls(), whole.traffic())


def test_the_timeline_and_the_lines_account_for_the_same_time():
    report = compiled(kernels.softmax(64, 64)).report()
    profile = report.profile
    for lane in ("reader", "unpack", "math", "pack", "writer"):
        events = [event for event in profile.events if event.lane == lane]
        ends = [event.start + event.cycles for event in events]
        assert [event.start for event in events[1:]] == pytest.approx(ends[:-1]) and ends[-1] < report.cycles
        by_line = sum(line.busy + line.waiting for line in profile.lines if line.lane == lane)
        assert by_line == pytest.approx(ends[-1] - events[0].start)
    assert {line.line.file for line in profile.lines} == {kernels.__file__}


def test_cycles_follow_a_dynamic_shape():
    rows = T.dynamic("rows")
    kernel = compiled(addition((rows, 128)))
    short, long = (kernel.report(*np.zeros((2, n, 128), "bfloat16")).cycles for n in (512, 4096))
    assert 6 * short < long < 8 * short


@pytest.mark.real_stack
@pytest.mark.parametrize("func", [kernels.softmax(32, 64), kernels.gemm(64, 64, 128)], ids=["softmax", "gemm"])
def test_the_model_is_near_the_simulator(func, arch):
    kernel = tilelang.compile(func, [-1], target=timed_target(arch, (1, 1)), execution_backend="ttnn")
    kernel(*random_inputs(kernel))
    assert_model_is_near(kernel, 0.25)
