"""What tiles cannot express reaches tile IR as fetches and scalar code, and means the same after each pass."""

import numpy as np
import pytest
from tvm import tirx

import tilelang
import tilelang.language as T
from tilelang.ir import nodes, tile

from ..language.helpers import lowerings, on_each_level

X = np.random.default_rng(0).permutation(64).reshape(8, 8).astype("float32") - 20
INDEX = np.array([3, 0, 7, 3, 5, 1, 6, 2], "int32")
BODIES = {}


def takes(*reasons):
    """Registers a body, with words from the reason for each piece of scalar code that it needs."""
    return lambda body: BODIES.setdefault(body.__name__, (body, reasons))


def kernel(body):
    @T.prim_func
    def main(x: T.Tensor((8, 8)), index: T.Tensor((8,), "int32"), out: T.Tensor((8, 8))):
        with T.Kernel(2, threads=8) as b:
            T.macro(body)(x, index, out, b)

    return main


@takes()
def offsets_and_trip_counts(x, index, out, b):
    start, row, total = index[b], T.alloc_fragment(8, "float32"), T.alloc_fragment(8, "float32")
    T.clear(total)
    for k in T.Pipelined(index[b + 2] - 1, num_stages=2):
        T.copy(x[start + k, 0], row)
        for j in T.Parallel(8):
            total[j] += T.if_then_else(j < index[k], row[j], 0)
    T.copy(total, out[index[b], 0])


@takes()
def branches_on_integers_and_floats(x, index, out, b):
    chosen = T.alloc_shared(8, "int32")
    T.copy(index, chosen)
    for k in T.serial(4):
        if chosen[k] > 2 and x[k, b] > 0:
            T.copy(x[k, :], out[b * 4 + k, :])
        else:
            T.fill(out[b * 4 + k, :], chosen[chosen[k]])


@takes()
def a_search_with_jumps(x, index, out, b):
    found = T.alloc_var("int32", init=-1)
    for k in T.serial(8):
        if k > 0:
            if index[k] < 3 + b * 2:
                continue
            found = k
        if found > 2:
            break
    while index[found] != 2:
        found += 1
        if found == 5:
            continue
        T.copy(x[found, b * 4 : b * 4 + 4], out[found, b * 4 : b * 4 + 4])


@takes()
def a_loop_until_floats_settle(x, index, out, b):
    row, peak, k = T.alloc_fragment(8, "float32"), T.alloc_fragment(1, "float32"), T.alloc_var("int32")
    T.copy(x[b, :], row)
    T.reduce_max(row, peak)
    while peak[0] > 1:
        for j in T.Parallel(8):
            row[j] /= 2
        T.reduce_max(row, peak)
    while k < 8 and row[k] < 2:
        k += 1
    T.copy(row, out[k - 1 - b, :])


@takes()
def a_trip_count_that_is_chosen(x, index, out, b):
    for k in T.serial(2 + T.if_then_else(b < 1, 1, 0) + (b ^ 1)):
        T.copy(x[k, :], out[b * 4 + k, :])


@takes()
def an_extent_without_a_bound(x, index, out, b):
    for j in T.Parallel(index[b + 2]):
        out[b, j] = T.exp(x[b, j] / 64)


@takes("gather from x", "gather from x")
def gathers(x, index, out, b):
    for i, j in T.Parallel(4, 8):
        out[b * 4 + i, j] = T.exp(x[index[i], j] / 64) + x[i * 2, (i + j) // 2]


@takes("scatter to out", "scatter to tile")
def scatters(x, index, out, b):
    tile = T.alloc_shared((4, 4), "float32")
    for i in T.Parallel(4):
        row = index[i + 4]
        if x[i, b] > 0:
            out[row, b] = x[i, 0] * 2
    T.clear(tile)
    for i in T.Parallel(4):
        tile[i, i] = x[b, i]
    T.copy(tile, out[b * 4, 4])


@takes("conditional store", "conditional store")
def run_time_lengths(x, index, out, b):
    tile, count = T.alloc_shared((4, 8), "float32"), index[b * 5]
    T.fill(tile, 7)
    T.copy(x[1 : 1 + count, :], tile[0:count, :])
    T.copy(tile[0 : count + 1, :], out[b * 4 : b * 4 + count + 1, :])
    T.fill(out[7, 0 : T.min(count, 2) * b], 5)


@takes("scatter to counts", "returns the old value")
def histogram(x, index, out, b):
    counts = T.alloc_shared(8, "int32")
    T.clear(counts)
    for i in T.Parallel(8):
        T.atomic_add(counts[index[i]], 1)
    thread = T.get_thread_binding()
    out[b, thread] = T.atomic_add(counts[index[thread]], 10, return_prev=True)
    T.copy(counts, out[b + 2, :])


@takes("returns the old value")
def a_ticket(x, index, out, b):
    if T.get_thread_binding() == 0:
        ticket = T.atomic_add(index[1], 2, return_prev=True)
        out[ticket, 0] = x[b, 0]


@takes("single elements")
def insertion_sort(x, index, out, b):
    row = T.alloc_shared(8, "float32")
    T.copy(x[b, :], row)
    for i in T.serial(1, 8):
        key, j = row[i], T.alloc_var("int32", init=i)
        while j > 0 and row[j - 1] > key:
            row[j] = row[j - 1]
            j -= 1
        row[j] = key
    T.copy(row, out[b, :])


@takes("leave at different times", "data sets for each index")
def iterations_that_go_their_own_ways(x, index, out, b):
    steps = T.alloc_var("int32", init=b)
    for i in T.Parallel(8):
        left = T.alloc_var("int32", init=index[i])
        while left > 1:
            left //= 2
            steps += 1
        out[b, i] = steps
    for i in T.Parallel(8):
        for k in T.serial(index[i]):
            out[b + 2, i] += x[k, i]


@takes("a buffer for each index")
def a_local_buffer_in_each_iteration(x, index, out, b):
    pair = T.alloc_local(2, "float32")
    for i in T.Parallel(8):
        T.copy(x[i, b * 2], pair)
        out[b, i] = pair[0] * pair[1]


@takes()
def a_tile_op_that_some_threads_reach(x, index, out, b):
    if index[T.get_thread_binding()] > 6 + b:
        T.copy(x[b, :], out[b, :])


@takes("conditional store", "conditional store")
def threads_leave_loops_that_they_share(x, index, out, b):
    thread, left = T.get_thread_binding(), T.alloc_var("int32")
    for k in T.serial(index[thread] - b):
        if k == 1:
            continue
        if x[k, thread] > 30:
            break
        out[b, thread] += T.warp_reduce_sum(x[k, thread])
    left = index[thread]
    while left > b:
        out[b + 2, thread] += T.warp_reduce_max(left)
        left -= 2
        if left == 3:
            break


@takes("write one element")
def a_match_stores_its_index(x, index, out, b):
    for i in T.Parallel(8):
        if i == 0:
            continue
        if index[i] == 5 + b:
            out[b, 0] = i


@pytest.mark.parametrize("name", BODIES)
def test_the_passes_keep_the_meaning(name):
    body, reasons = BODIES[name]
    func, arguments = kernel(body), [X, INDEX, np.full((8, 8), 99, "float32")]
    expected = [argument.copy() for argument in arguments]
    tilelang.compile(func, target="reference")(*expected)
    assert (expected[-1] != 99).any()
    on_each_level(func, arguments, expected[-1])

    *_, lowered = lowerings(func)
    found = [op.reason for op in tile.ops_in(lowered.body) if isinstance(op, tile.ScalarCode)]
    assert len(found) == len(reasons) and all(words in reason for words, reason in zip(reasons, found, strict=True))
    outside = nodes.rewrite(lowered.body, tirx.AttrStmt, lambda _: nodes.seq([]))
    assert not nodes.find(outside, (tirx.Break, tirx.Continue))


def test_tinytpu_refuses_at_the_line():
    def compile_with(body):
        @T.prim_func
        def main(x: T.Tensor((8,), "int32"), out: T.Tensor((8,), "int32")):
            with T.Kernel(1):
                for i in T.Parallel(8):
                    T.macro(body)(x, out, i)

        tilelang.compile(main, target="tinytpu")

    def gather(x, out, i):
        out[i] = x[x[i]]  # here

    def offset(x, out, i):
        out[i] = x[x[0] + i]  # here

    def atomic(x, out, i):
        T.atomic_add(out[i], x[i])  # here

    for body, words in ((gather, "a gather from x"), (offset, "depends on data"), (atomic, "an atomic update")):
        with pytest.raises(tilelang.CompileError, match=f"(?s)TinyTPU does not support.*{words}.*# here"):
            compile_with(body)
