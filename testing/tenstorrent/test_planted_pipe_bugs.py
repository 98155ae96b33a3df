"""Breaks the code between cores on purpose, to show that the verifier and the simulator object."""

from dataclasses import replace

import pytest
import tvm
from tvm import tirx

import tilelang
from tilelang.ir import nodes
from tilelang_backends.tenstorrent.executable import TenstorrentExecutable
from tilelang_backends.tenstorrent.ir.calls import dataflow, noc, queues, table
from tilelang_backends.tenstorrent.ir.types import LaunchType
from tilelang_backends.tenstorrent.passes.programs.verify import verify_pipes
from tilelang_backends.tenstorrent.simulator.launch import SEED

from .. import kernels
from .call_kernels import split_k
from .test_pipes import ONE_TILE, cores
from .test_planted_bugs import failure, removed


def compiled(func, grid=(2, 2), **options):
    return tilelang.compile(func, target=cores(*grid), options={"merge_trips": False, **options})


def gemm(**options):
    return compiled(kernels.gemm(64, 64, 192, ONE_TILE), **options)


def changed(kernel, change):
    """`kernel`, with `change` applied to each of its functions."""
    mod = kernel._lowered
    kernel._lowered = tvm.IRModule({name: change(func) for name, func in mod.functions.items()}, attrs=mod.attrs)
    assert not nodes.equal(kernel._lowered, mod)
    kernel._executable = TenstorrentExecutable(kernel._lowered, "sim")
    return kernel


def planted(kernel, row, change, semaphore=""):
    def each(stmt):
        is_chosen = table.device_call(stmt) is row and (not semaphore or stmt.value.args[0].name.endswith(semaphore))
        return change(stmt) if is_chosen else stmt

    return changed(kernel, lambda func: nodes.with_body(func, nodes.rewrite(func.body, tirx.Evaluate, each)))


def with_pages(kernel, name, pages):
    def resize(func):
        if (launch := LaunchType.find(func)) is None:
            return func
        queues = [
            replace(q, buffer=replace(q.buffer, pages=pages)) if q.buffer.name == name else q for q in launch.queues
        ]
        return LaunchType.update(func, queues=queues)

    return changed(kernel, resize)


def refusal(kernel):
    with pytest.raises(tilelang.CompileError, match="malformed device program") as error:
        verify_pipes(kernel._lowered)
    return str(error.value)


def test_a_receiver_that_never_offers_room_is_a_deadlock():
    kernel = planted(gemm(), noc.SEMAPHORE_INCREMENT, removed)
    for message in (refusal(kernel), failure(kernel)):
        assert "deadlock" in message and "waits for the semaphore A_shared_ready to reach 1, from 0" in message
        assert "T.copy(A" in message


def test_a_sender_that_does_not_wait_for_room():
    kernel = planted(gemm(), noc.SEMAPHORE_WAIT, removed, "ready")
    assert "writes to B_shared on core (0, 1), which has not said that it has room" in refusal(kernel)


def test_a_receiver_that_does_not_wait_for_the_tiles():
    kernel = planted(gemm(), noc.SEMAPHORE_WAIT, removed, "valid")
    assert "which is at another place in that buffer" in refusal(kernel)


def test_a_buffer_smaller_than_the_senders_credit():
    assert "writes to A_shared on core (1, 0), which has not said" in refusal(with_pages(gemm(), "A_shared", 1))
    verify_pipes(with_pages(gemm(pipe_capacity_sync=False), "A_shared", 1)._lowered)


def test_a_deadlock_that_only_the_capacity_shows():
    """Every push has its pop and every signal its wait, but two blocks are wanted where one fits."""

    def greedy(stmt):
        queue, count = stmt.value.args
        return queues.RESERVE.stmt(queue, 2 * count, span=stmt.span)

    def with_depth(pages):
        return with_pages(
            planted(gemm(pipe_capacity_sync=False), queues.RESERVE, greedy, "A_shared"), "A_shared", pages
        )

    verify_pipes(with_depth(3)._lowered)
    assert "waits for room for 2 tiles in A_shared (circular buffer 0), which holds 0 of 1" in refusal(with_depth(1))


def test_reading_further_ahead_than_a_buffer_holds():
    kernel = compiled(kernels.elementwise((512, 64), lambda a, b, *_: a + b, "bfloat16"), (1, 1))
    assert "the reader of core (0, 0) waits for room for 8 tiles in A" in refusal(with_pages(kernel, "A", 4))


def test_a_part_that_is_never_handed_over():
    kernel = planted(compiled(split_k(32, 32, 128, 4)), noc.SEMAPHORE_INCREMENT, removed, "valid")
    assert "waits for the semaphore parts_valid to reach 1" in refusal(kernel)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (dataflow.WRITES_FLUSHED, "may signal before the tiles of A_shared"),
        (noc.ATOMIC_BARRIER, "noc_async_atomic_barrier is missing"),
        (dataflow.READ_BARRIER, "multicasts A_shared (circular buffer 0) while a transfer is in flight"),
    ],
)
def test_a_missing_barrier(row, words):
    assert words in failure(planted(gemm(), row, removed))


def test_a_shuffled_schedule_finds_a_race(monkeypatch):
    monkeypatch.setenv(SEED, "0")
    assert "multicasts over tiles that core" in failure(planted(gemm(), noc.SEMAPHORE_WAIT, removed, "ready"))
