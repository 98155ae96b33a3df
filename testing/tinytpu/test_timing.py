import numpy as np
import pytest

from tilelang_backends.tinytpu.machine import (
    Build,
    MalformedImage,
    Wait,
    assemble,
    instruction,
    time_image,
    time_program,
)
from tilelang_backends.tinytpu.machine.network import Network, Port, Process, Queue

from .programs import NOP, baseline, load, loop, mm, mvout, product, random_program, two_pass, vrelu


def timed(instructions, build=None):
    return time_program(assemble(instructions, build or Build()))


# Measured on RTL, and published by github.com/sunwookim028/allo.
@pytest.mark.parametrize(
    ("build", "shape", "relu", "measured"),
    [
        (Build(), (4, 4, 4), False, 222),
        (Build(), (4, 16, 16), True, 584),
        (Build(), (8, 32, 32), True, 1636),
        (Build(MAXDIM=16), (16, 16, 16), False, 674),
        (Build(DMA_WORDS=16), (8, 32, 16), False, 665),
        (Build(QD=8), (64, 64, 64), False, 22123),
        (Build(T=8, QD=8), (32, 32, 32), False, 1484),
        (Build(QD=8), (4, 16, 16), True, None),
    ],
)
def test_rtl_measurements(build, shape, relu, measured):
    timing = time_image(baseline(build, *shape, relu).words, build)
    assert (timing.cycles, timing.caveats) == (measured, ())
    assert (timing.hang is None) == (measured is not None)
    assert len(timing.last_ticks) == 2 * build.T**2 + 6


@pytest.mark.parametrize("depth", [16, 32])
def test_a_gap_between_loads_hangs(depth):
    hang = time_program(two_pass(Build(QD=depth), 64, 64, 64, relu=True)).hang
    assert Wait("dma_ld", "c_dld", "empty", "sequencer") in hang.deadlock
    assert Wait("vru", "dma2vr", "empty", "dma_ld") in hang.deadlock
    assert "\n  dma_ld waits for sequencer: c_dld is empty" in str(hang)


def test_a_gap_between_matmuls_hangs_but_not_after_the_last():
    gap = loop(16, vrelu(16))
    hang = timed([*product(16), *gap, mm(16), mvout(16)]).hang
    assert hang.instruction == 6
    assert Wait("sequencer", "c_acc", "full", "accu") in hang.deadlock
    assert timed([*product(16), mm(16), *gap, *gap, mvout(16)]).hang is None


@pytest.mark.parametrize(("n", "hangs"), [(24, False), (28, True)])
def test_short_matmuls_hang(n, hangs):
    assert (time_program(baseline(Build(), 4, 4, n, relu=True)).cycles is None) == hangs


def test_every_hang_has_a_ring_of_waits_and_deep_queues_cure_it():
    outcomes = set()
    for seed in range(40):
        build = Build(T=4 + seed % 3, MAXDIM=60, QD=2 + seed % 13)
        program = random_program(build, seed)
        timing = time_program(program)
        outcomes.add(timing.cycles is None)
        if timing.hang:
            ring = timing.hang.deadlock
            assert [wait.peer for wait in ring] == [wait.process for wait in (*ring[1:], ring[0])]
        deep = Build(T=build.T, MAXDIM=60, QD=10**12)
        assert timed(program.instructions, deep).cycles > program.header["accu"]
    assert outcomes == {False, True}


def test_every_fetch_takes_five_cycles():
    gemm = [*product(4), mvout(4)]
    assert timed(loop(101, NOP) + gemm).cycles - timed(loop(100, NOP) + gemm).cycles == 10


def test_an_addition_takes_two_steps_a_row():
    def cycles(middle):
        return timed([*product(64), middle, mvout(64)]).cycles

    assert cycles(instruction("vadd", 64, d=0, s1=0, s2=0)) - cycles(vrelu(64)) == 64


@pytest.mark.parametrize(
    ("instructions", "build", "caveat"),
    [
        ([*product(4), mvout(4)], Build(IMEM_SIZE=64), "IMEM_SIZE=56, not 64"),
        ([*product(4, lanes=16), mvout(4)], Build(T=16), "T=16"),
        (product(4), Build(), "does not end with a store"),
        ([*product(4), mvout(4), vrelu(1)], Build(), "does not end with a store"),
        ([*product(4), mvout(4), *loop(100, NOP)], Build(), "does not end with a store"),
        ([*product(4), instruction("vld", 4, dst=0, src=0), mvout(4)], Build(), "covers vld"),
        ([load("A", "vr", 4), load("A", "spad", 4), mm(4), mvout(4)], Build(), "both A and B"),
    ],
)
def test_says_what_no_measurement_backs(instructions, build, caveat):
    timing = timed(instructions, build)
    (stated,) = timing.caveats
    assert caveat in stated
    assert timing.cycles == max(timing.last_ticks.values())


def test_idle_processes_have_no_last_tick():
    assert list(timed([NOP]).last_ticks) == ["sequencer"]


def test_a_wrong_header_is_an_error_and_not_a_count():
    words = baseline(Build(), 4, 4, 4).words
    words[5] += 1
    with pytest.raises(MalformedImage, match="accu=8"):
        time_image(words, Build())


def step_cycle_by_cycle(processes, queues, scripts, first_cycles, horizon):
    """The ticks that each process makes, and the cycle of its last, with one clock for all."""
    entries = {name: [] for name in queues}
    ticks = [0] * len(processes)
    last = [first_cycles[process.script] - 1 for process in processes]
    for cycle in range(horizon):
        possible = {Port(name, True) for name, queue in queues.items() if len(entries[name]) < queue.depth}
        possible |= {Port(name, False) for name, held in entries.items() if held and held[0] <= cycle}
        for number, process in enumerate(processes):
            script = scripts[process.script]
            if cycle <= last[number] or ticks[number] == len(script):
                continue
            ports = [port for bit, port in enumerate(process.ports) if script[ticks[number]] >> bit & 1]
            if possible.issuperset(ports):
                for name, writes in ports:
                    if writes:
                        entries[name].append(cycle + queues[name].latency)
                    else:
                        entries[name].pop(0)
                ticks[number], last[number] = ticks[number] + 1, cycle
    return ticks, last


def test_the_compiled_loop_agrees_with_a_clock():
    wiring = {"x": ("ab", "ac"), "y": ("ab", "bc"), "z": ("bc", "ac")}
    writers = {("x", "ab"), ("x", "ac"), ("y", "bc")}
    processes = [
        Process(name, name, tuple(Port(queue, (name, queue) in writers) for queue in pair))
        for name, pair in wiring.items()
    ]
    outcomes = set()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        queues = {name: Queue(*rng.integers(1, 5, 2).tolist()) for name in ("ab", "bc", "ac")}
        uses = np.arange(30, dtype=np.uint8) < 20
        scripts = {name: (rng.permutation(uses) + 2 * rng.permutation(uses)).astype(np.uint8) for name in wiring}
        first_cycles = {name: int(rng.integers(1, 20)) for name in wiring}
        outcome = Network(processes, queues).run(scripts, first_cycles)
        assert outcome[:2] == step_cycle_by_cycle(processes, queues, scripts, first_cycles, horizon=400)
        assert bool(outcome.blocked) == (outcome.ticks != [30] * 3)
        outcomes.add(bool(outcome.blocked))
    assert outcomes == {False, True}
