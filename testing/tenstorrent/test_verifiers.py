"""The static verifiers on small programs that are written by hand, each both right and wrong."""

from functools import cache

import pytest
import tvm
from tvm import tirx

import tilelang
from tilelang.ir import nodes
from tilelang_backends.tenstorrent.ir.calls import dataflow, fpu, registers, sfpu
from tilelang_backends.tenstorrent.ir.calls.queues import POP, PUSH, RESERVE, WAIT
from tilelang_backends.tenstorrent.ir.calls.row import KERNELS
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.queues import CircularBuffer, Queue
from tilelang_backends.tenstorrent.ir.types import Cores, KernelType, LaunchType
from tilelang_backends.tenstorrent.passes.programs.verify import verify_kernels

from .. import kernels

A, B, WIDE, OUT = range(4)
CORE, N = nodes.var("core"), nodes.var("n")
FORMATS = {"a": Format.BFLOAT16, "b": Format.BFLOAT16, "wide": Format.FLOAT32, "out": Format.FLOAT32}
QUEUES = tuple(
    Queue(n, nodes.var(name), CircularBuffer(name, n * 12 * 2048, format, 12, 2048))
    for n, (name, format) in enumerate(FORMATS.items())
)


@cache
def target_facts():
    return tilelang.compile(kernels.gemm(32, 32, 32), target="tenstorrent")._lowered.attrs


def objection(**bodies):
    """What the verifiers say, or an empty text."""
    launch = LaunchType(0, cores=Cores(CORE, nodes.const(1), nodes.const(1), (1, 1)), queues=QUEUES)
    functions = {
        name: tirx.PrimFunc([N], nodes.seq([])).with_attr("global_symbol", name) for name in ("main", "launch")
    }
    functions["launch"] = launch.attached_to(functions["launch"])
    for kind in KERNELS:
        own = {CORE: nodes.var("core"), N: nodes.var("n")}  # kernels that are written apart share no variable
        body = nodes.substitute(nodes.seq(bodies.get(kind, [])), own)
        functions[kind] = KernelType("launch", kind).attached_to(tirx.PrimFunc(list(own.values()), body))
    try:
        verify_kernels(tvm.IRModule(functions, attrs=target_facts()))
    except tilelang.CompileError as error:
        return str(error)
    return ""


def loop(*body, trips=N):
    return nodes.loop(nodes.var("k"), trips, nodes.seq(body))


def when(condition, *body):
    return tirx.IfThenElse(condition, nodes.seq(body), None)


def fill(cb, count=1, *calls):
    return [RESERVE.stmt(cb, count), *calls, PUSH.stmt(cb, count)]


def drain(cb, count=1, *calls):
    return [WAIT.stmt(cb, count), *calls, POP.stmt(cb, count)]


def section(*calls):
    packing = [registers.AWAIT_DST.stmt(), registers.PACK.stmt(0, OUT, 0), registers.RELEASE.stmt()]
    return [registers.ACQUIRE.stmt(), *calls, registers.COMMIT.stmt(), *packing]


def computing(*calls, sources=(A, A)):
    """With a tile of each input waited for, and one of the output reserved."""
    body = fill(OUT, 1, *drain(A, 1, *drain(B, 1, *drain(WIDE, 1, *calls))))
    compute = [registers.STARTUP.stmt(*sources, OUT), *body]
    return objection(reader=[*fill(A), *fill(B), *fill(WIDE)], compute=compute, writer=drain(OUT))


def test_a_queue_has_one_producer():
    assert not objection(reader=[*fill(A), *fill(A)], compute=drain(A, 2))
    assert "more than one producer" in objection(reader=fill(A), writer=fill(A), compute=drain(A, 2))


def test_the_wrap_rule():
    def in_turn(*counts):
        reader, writer = ([loop(*(call for n in counts for call in end(A, n)))] for end in (fill, drain))
        return objection(reader=reader, writer=writer)

    assert not in_turn(5, 7)
    assert "of 7 tiles from page 7 wraps round the 12 of a" in in_turn(7)


def test_an_order_that_the_capacity_cannot_bear():
    def b_first(blocks):
        reader = [*fill(A, 6) * blocks, *fill(B)]
        return objection(reader=reader, writer=[*drain(B), *drain(A, 6) * blocks])

    assert not b_first(2)
    assert "the reader waits for room for 6 tiles in a" in b_first(3)
    assert "the writer waits for 1 tiles in b" in b_first(3)


def test_pushes_and_pops_balance_however_long_the_loop():
    assert not objection(reader=[loop(*fill(A), trips=10**9)], writer=[loop(*drain(A), trips=10**9)])
    assert "cb_pop_front is missing" in objection(reader=[loop(*fill(A), trips=10**9)], writer=drain(A))


def test_the_two_ends_need_not_have_the_same_loops():
    def with_trips(pushes, pops):
        return objection(reader=[loop(*fill(A), trips=pushes)], writer=[loop(*drain(A, 4), trips=pops)])

    assert not with_trips(24, 6) and not with_trips(4 * 10**8, 10**8)
    assert not with_trips(N * 4, N)
    assert "the writer waits for 4 tiles in a" in with_trips(23, 6)
    assert "25 tiles are pushed to a (circular buffer 0), and 24 popped" in with_trips(25, 6)
    assert "cb_push_back is missing" in with_trips(4 * 10**8 - 1, 10**8)


def test_loops_of_one_unknown_length_are_compared():
    assert not objection(reader=[loop(*fill(A), *fill(A))], writer=[loop(*drain(A, 2))])
    assert "deadlocks" in objection(reader=[loop(*fill(A))], writer=[loop(*drain(A, 2))])


def test_a_deadlock_that_only_the_later_trips_show():
    def b_first(trips):
        reader = [loop(*fill(A), trips=trips), *fill(B)]
        return objection(reader=reader, writer=[*drain(B), loop(*drain(A), trips=trips)])

    assert not b_first(12)
    assert "the reader waits for room for 1 tiles in a" in b_first(13)


def test_an_init_that_a_later_trip_has_lost():
    init, copy = fpu.COPY.init.stmt(A), section(fpu.COPY.stmt(A, 0, 0))
    add = fpu.ON_TILES["add", fpu.COPY]
    other = [add.init.stmt(A, B), *section(add.stmt(A, B, 0, 0, 0))]
    assert not computing(loop(init, *copy, *other))
    assert not computing(init, loop(*copy, *other, trips=1))
    assert "copy_tile needs copy_init" in computing(init, loop(*copy, *other))


def test_the_fpu_and_the_sfpu_keep_their_own_inits():
    copy, exp = fpu.COPY.stmt(A, 0, 0), sfpu.FUNCTIONS["exp"]
    assert not computing(exp.init.stmt(), fpu.COPY.init.stmt(A), *section(copy, exp.stmt(0)))
    both = [exp.init.stmt(), fpu.TRANSPOSE.init.stmt(A)]
    assert "exp_tile needs exp_tile_init" in computing(*both, *section(fpu.TRANSPOSE.stmt(A, 0, 0), exp.stmt(0)))


def test_a_section_may_stay_open_across_a_loop():
    init, copy = fpu.COPY.init.stmt(A), fpu.COPY.stmt(A, 0, 0)
    acquire, *rest = section()
    assert not computing(init, acquire, loop(copy), *rest)
    assert "tile_regs_commit is missing" in computing(init, loop(acquire, copy), *rest)
    assert "nothing has written" in computing(init, acquire, loop(fpu.COPY.stmt(A, 0, 1)), *rest)


def test_a_narrow_scaler_in_src_a_would_cut_the_terms():
    def summed(axis, sources):
        row = fpu.REDUCE["sum", axis]
        calls = [row.init.stmt(WIDE, A, OUT), *section(row.stmt(WIDE, A, OUT, 0, 0)), row.uninit.stmt(WIDE)]
        return computing(*calls, sources=sources)

    assert not summed(0, (WIDE, A))
    assert "the format of SrcA" in summed(1, (A, WIDE))


@pytest.mark.parametrize("switch", [registers.SET_PACK_RELU, registers.SET_PACK_ADDS])
def test_the_packers_modes_end_off(switch):
    init, copy = fpu.COPY.init.stmt(A), section(fpu.COPY.stmt(A, 0, 0))
    assert not computing(init, *copy, switch.stmt(1), *copy, switch.stmt(0))
    assert "left on" in computing(init, *copy, switch.stmt(1), *copy)


def test_branches_on_one_condition_are_no_false_alarm():
    read = dataflow.READ_PAGE.stmt(0, nodes.var("X", "handle"), dataflow.WRITE_POINTER.expr(A))
    barrier = dataflow.READ_BARRIER.stmt()
    assert not objection(reader=fill(A, 1, when(N > 0, read), when(N >= 1, barrier)), writer=drain(A))
    assert "noc_async_read_barrier is missing" in objection(reader=fill(A, 1, read), writer=drain(A))
    assert not objection(reader=[when(N > 0, *fill(A))], writer=[when(tirx.Not(N <= 0), *drain(A))])
