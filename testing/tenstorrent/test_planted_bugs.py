"""Breaks generated programs on purpose, to show that the verifiers and the simulator object, and say where."""

import re

import pytest
import tvm
from tvm import tirx

import tilelang
import tilelang.language as T
from tilelang.ir import nodes
from tilelang_backends.tenstorrent.executable import TenstorrentExecutable
from tilelang_backends.tenstorrent.ir.calls import chain, dataflow, fpu, pieces, queues, registers, table
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.queues import CircularBuffer, Fault, Queue, QueueState
from tilelang_backends.tenstorrent.passes.programs.verify import verify_kernels

from .. import kernels
from ..compare import random_inputs
from .call_kernels import single_product

# These leave the most calls to break: a sum that is reloaded on each trip, and SFPU calls with their inits.
UNOPTIMISED = {"merge_trips": False, "accumulation_strategy": "dst", "maximize_dst": False, "fpu_binary_ops": False}
UNOPTIMISED |= {"overlap_units": False}


def planted(func, kernel_name, row, change, options=UNOPTIMISED):
    """The kernel, with `change` applied to each call of `row` in one of its three programs."""
    kernel = tilelang.compile(func, [-1], target={"kind": "tenstorrent", "grid": [1, 1]}, options=options)
    functions = dict(kernel._lowered.functions.items())
    (name,) = (name for name in functions if name.name_hint.endswith(kernel_name))
    body = nodes.rewrite(functions[name].body, tirx.Evaluate, lambda s: change(s) if table.device_call(s) is row else s)
    assert not nodes.equal(body, functions[name].body)
    functions[name] = nodes.with_body(functions[name], body)
    kernel._lowered = tvm.IRModule(functions, attrs=kernel._lowered.attrs)
    kernel._executable = TenstorrentExecutable(kernel._lowered, "sim")
    return kernel


def failure(kernel):
    with pytest.raises(tilelang.SimulationError) as error:
        kernel(*random_inputs(kernel))
    return str(error.value)


def objection(kernel):
    with pytest.raises(tilelang.CompileError, match="malformed device program") as error:
        verify_kernels(kernel._lowered)
    return str(error.value)


def removed(_stmt):
    return nodes.seq([])


def gemm():
    return kernels.gemm(64, 64, 128)


def softmax():
    return kernels.softmax(32, 64)


@pytest.mark.parametrize(
    ("build", "kernel", "row", "thread", "buffer", "words", "line"),
    [
        (gemm, "compute", queues.WAIT, "unpack", "C_local", "cb_wait_front is missing", "T.gemm"),
        (gemm, "writer", queues.WAIT, "writer", "C", "cb_wait_front is missing", "T.copy(C_local"),
        (gemm, "reader", queues.RESERVE, "reader", "A_shared", "cb_reserve_back is missing", "T.copy(A"),
        (gemm, "compute", fpu.MATMUL.init, "math", "A_shared", "needs matmul_block_init", "T.gemm"),
        (softmax, "compute", chain.CHAIN.init, "math", "peak", "needs custom_sfpu_init", "T.exp"),
        (softmax, "compute", fpu.REDUCE["sum", 1].uninit, "math", "x", "reduce_uninit is missing", "T.exp"),
        (gemm, "compute", registers.AWAIT_DST, "pack", "C_local", "tile_regs_wait is missing", "T.clear"),
        (
            gemm,
            "reader",
            dataflow.READ_BARRIER,
            "reader",
            "A_shared",
            "noc_async_read_barrier is missing",
            "T.copy(A",
        ),
        (
            gemm,
            "writer",
            dataflow.WRITE_BARRIER,
            "writer",
            "C",
            "noc_async_write_barrier is missing",
            "T.copy(C_local",
        ),
        (
            gemm,
            "compute",
            registers.SET_SOURCE_FORMATS,
            "unpack",
            "B_shared",
            "reconfig_data_format is missing",
            "T.gemm",
        ),
        (
            gemm,
            "compute",
            registers.SET_PACK_FORMAT,
            "pack",
            "C",
            "pack_reconfig_data_format is missing",
            "T.copy(C_local",
        ),
        (gemm, "writer", queues.POP, "writer", "C", "cb_pop_front is missing", "T.copy(C_local"),
    ],
)
def test_a_missing_call_is_named(build, kernel, row, thread, buffer, words, line):
    broken = planted(build(), kernel, row, removed)
    assert row.function in objection(broken)
    message = failure(broken)
    assert message.startswith(f"core (0, 0), {thread} thread: ")
    assert re.search(rf" {buffer}(, \w+)* \(circular buffer", message) and words in message
    assert re.search(r"at .*kernels\.py:\d+\n", message) and line in message


def test_a_deadlock_says_who_waits_for_what():
    message = failure(planted(gemm(), "compute", queues.POP, removed))
    assert message.startswith("core (0, 0) is deadlocked:")
    assert re.search(r"the reader thread waits for room for 2 tiles in A_shared .*\n.*\n.*T\.copy\(A", message)
    assert re.search(r"the pack thread waits for room for 4 tiles in C_local .*\n.*\n.*T\.gemm", message)
    assert "the writer thread waits for room for 2 tiles in B_shared " in message


def test_too_many_tiles_in_a_dst_section():
    def shifted(stmt):
        cb, tile, dst = stmt.value.args
        return fpu.COPY.stmt(cb, tile, dst + 8, span=stmt.span)

    kernel = planted(gemm(), "compute", fpu.COPY, shifted)
    assert "math thread: copy_tile on C_local (circular buffer 0) uses DST slot 8, and a section has 4" in failure(
        kernel
    )
    assert "a DST section has 4 slots" in objection(kernel)


def test_a_result_that_is_lost_in_dst():
    def in_the_first_slot(stmt):
        cb, tile, _dst = stmt.value.args
        return fpu.COPY.stmt(cb, tile, 0, span=stmt.span)

    def one_too_few(stmt):
        dst, cb, count = stmt.value.args
        return registers.PACK_BLOCK.stmt(dst, cb, count - 1, span=stmt.span)

    message = failure(planted(softmax(), "compute", fpu.COPY, in_the_first_slot, {"fpu_binary_ops": False}))
    assert re.search("overwrites DST slot 0 before anything reads the result of copy_tile", message)
    message = failure(planted(gemm(), "compute", registers.PACK_BLOCK, one_too_few, {}))
    assert "releases DST slot 3 before anything reads or packs the result of matmul_block" in message


def test_a_tile_that_was_never_packed():
    def on_the_first_page(stmt):
        dst, cb, _tile = stmt.value.args
        return registers.PACK.stmt(dst, cb, 0, span=stmt.span)

    message = failure(planted(gemm(), "compute", registers.PACK, on_the_first_page))
    assert re.search(r"reads tile 1 of C_local .*, into which nothing has been packed", message)


def test_a_matmul_needs_the_reversed_startup():
    def forwards(stmt):
        return registers.STARTUP.stmt(*stmt.value.args, span=stmt.span)

    kernel = planted(single_product(), "compute", registers.MATMUL_STARTUP, forwards)
    assert "SrcOrder::Reverse" in objection(kernel)
    message = failure(kernel)
    assert "unpack thread: a matmul of a (circular buffer 0)" in message
    assert "SrcOrder::Reverse" in message and "T.gemm" in message


def test_a_push_that_breaks_the_wrap_rule():
    queue = QueueState(Queue(0, nodes.var("x"), CircularBuffer("x", 0, Format.BFLOAT16, 12, 2048)))
    for count in (5, 7, 7):
        assert not queue.reserve(count)
        queue.push(count)
        assert not queue.wait(count)
        queue.pop(count)
    assert not queue.reserve(7)
    with pytest.raises(Fault, match="7 tiles from page 7 wraps round the 12 of x"):
        queue.push(7)


def test_a_page_outside_the_tensor():
    def further(stmt):
        page, tensor, address = stmt.value.args
        return dataflow.WRITE_PAGE.stmt(page + 1, tensor, address, span=stmt.span)

    assert "writer thread: page 4 is outside the tensor" in failure(
        planted(gemm(), "writer", dataflow.WRITE_PAGE, further)
    )


def test_the_verifier_refuses_a_call_in_the_wrong_kernel():
    kernel = planted(gemm(), "reader", dataflow.READ_BARRIER, lambda stmt: registers.ACQUIRE.stmt(span=stmt.span))
    assert "the reader kernel cannot call tt.tile_regs_acquire" in objection(kernel)


def test_l1_accumulation_that_is_left_on():
    def never_off(stmt):
        return nodes.seq([]) if nodes.as_int(stmt.value.args[0]) == 0 else stmt

    options = {"merge_trips": False, "accumulation_strategy": "l1-pack"}
    kernel = planted(gemm(), "compute", registers.SET_PACK_ADDS, never_off, options)
    assert "pack_reconfig_l1_acc left on" in objection(kernel)
    assert "pack_reconfig_l1_acc is left on" in failure(kernel)


def test_pieces_cannot_land_beyond_their_buffer():
    @T.prim_func
    def shifted(X: T.Tensor((40, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            block = T.alloc_shared((32, 32), "float32")
            T.copy(X[2, 0], block)
            T.copy(block, Y)

    def lower_down(stmt):
        row, args = table.device_call(stmt), list(stmt.value.args)
        args[row.params.index("block_row")] += 3200
        return row.stmt(*args, span=stmt.span)

    assert "are not within a block of" in failure(planted(shifted, "reader", pieces.READ, lower_down))
