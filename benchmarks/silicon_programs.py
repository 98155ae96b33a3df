"""Device programs like those that were timed on silicon, for the timing model to play.

The GEMM has the schedule of TTNN's two-dimensional multicast matmul.
The first column of cores reads A and multicasts it along the rows on NoC 1, and the first row does the same with B on
NoC 0. Sums are packed into L1, in bfloat16, and brought back into DST for the last step along K. They share their
buffer with the result, and the thread that brings B writes that out, but for the right half of the grid.
The published rows do not give their block sizes, so `blocking` is our assumption. No tile's index is filled in, since
the model reads none.
"""

import math
from contextlib import contextmanager
from types import SimpleNamespace

from tvm import tirx

from tilelang.ir import nodes
from tilelang_backends.tenstorrent.ir.calls import dataflow, fpu, noc, queues, registers
from tilelang_backends.tenstorrent.ir.calls.row import DATA_MOVERS, KERNELS
from tilelang_backends.tenstorrent.ir.formats import Format
from tilelang_backends.tenstorrent.ir.machine import machine_of
from tilelang_backends.tenstorrent.ir.program import Kernel
from tilelang_backends.tenstorrent.ir.queues import CircularBuffer, Queue
from tilelang_backends.tenstorrent.ir.tensors import Layout, TensorType

GRID, TILE, PAGE = 8, 32, 2048
SUBBLOCK = (4, 2)
A, B, SUMS = range(3)


def blocking(m, k, n):
    """A block's rows, depth and columns, in tiles: a core's whole share if L1 has room, or else 8 by 8."""
    rows, columns = m // GRID, n // GRID
    return (rows, k // GRID // 2, columns) if rows * columns <= 192 else (8, 16, 8)


class Builder:
    def __init__(self, kind):
        self.kind, self.body = kind, []
        self.core, self.tensor = nodes.var("core"), nodes.var("tensor", "handle")

    def __call__(self, row, **arguments):
        self.body.append(row.stmt(*(arguments.get(name, 0) for name in row.params)))

    @contextmanager
    def _nested(self, wrap):
        outer, self.body = self.body, []
        yield
        self.body = [*outer, wrap(nodes.seq(self.body))]

    @contextmanager
    def loop(self, extent):
        counter = nodes.var("i")
        with self._nested(lambda body: nodes.loop(counter, extent, body)):
            yield counter

    def when(self, condition):
        return self._nested(lambda body: tirx.IfThenElse(condition, body, None))

    def kernel(self):
        return Kernel("launch", self.kind, func=tirx.PrimFunc([self.core, self.tensor], nodes.seq(self.body)))


def data_mover(kind, m, k, n):
    rows, depth, columns = blocking(m, k, n)
    do, brings_a = Builder(kind), kind == "writer"
    x, y = do.core % GRID, do.core // GRID
    if brings_a:
        buffer, shape, width, place = A, (rows, depth), k, x
        sender, receivers = {"x": 0, "y": y}, {"x": 1, "y": y, "last_x": GRID - 1, "last_y": y}
    else:
        buffer, shape, width, place = B, (depth, columns), n, y
        sender, receivers = {"x": x, "y": 0}, {"x": x, "y": 1, "last_x": x, "last_y": GRID - 1}
    count, ready, valid = shape[0] * shape[1], 2 * buffer, 2 * buffer + 1
    across, steps = n // GRID // columns, k // depth
    with do.loop(m // GRID // rows * across) as block:
        top, left = y * (m // GRID) + block // across * rows, x * (n // GRID) + block % across * columns
        with do.loop(steps) as step:
            sent = block * steps + step + 1
            first = top * k + step * depth if brings_a else step * depth * n + left
            do(queues.RESERVE, cb=buffer, count=count)
            with do.when(tirx.EQ(place, 0)):
                with do.loop(shape[0]) as row, do.loop(shape[1]) as column:
                    do(dataflow.READ_PAGE, page=first + row * width + column, tensor=do.tensor)
                do(dataflow.READ_BARRIER)
                do(noc.SEMAPHORE_WAIT, semaphore=ready, value=sent * (GRID - 1))
                do(noc.MULTICAST, bytes=count * PAGE, **receivers)
                do(noc.SEMAPHORE_SET, semaphore=valid, value=sent)
                do(noc.SEMAPHORE_MULTICAST, semaphore=valid, **receivers)
            with do.when(place > 0):
                do(noc.SEMAPHORE_INCREMENT, semaphore=ready, **sender)
                do(noc.SEMAPHORE_WAIT, semaphore=valid, value=sent)
            do(queues.PUSH, cb=buffer, count=count)
        is_right = tirx.And(x > GRID // 2, y > 0)
        with do.when(is_right if brings_a else tirx.Not(is_right)):
            per_row, tiles = columns // SUBBLOCK[1], SUBBLOCK[0] * SUBBLOCK[1]
            with do.loop(rows * columns // tiles) as part:
                corner = (top + part // per_row * SUBBLOCK[0]) * n + left + part % per_row * SUBBLOCK[1]
                do(queues.WAIT, cb=SUMS, count=tiles)
                with do.loop(SUBBLOCK[0]) as row, do.loop(SUBBLOCK[1]) as column:
                    do(dataflow.WRITE_PAGE, page=corner + row * n + column, tensor=do.tensor)
                do(dataflow.WRITE_BARRIER)
                do(queues.POP, cb=SUMS, count=tiles)
    return do.kernel()


def compute(m, k, n):
    rows, depth, columns = blocking(m, k, n)
    do, tiles, last = Builder("compute"), SUBBLOCK[0] * SUBBLOCK[1], k // depth - 1
    product = {"cb_a": A, "cb_b": B, "rows": SUBBLOCK[0], "columns": SUBBLOCK[1]}
    do(registers.MATMUL_STARTUP)
    do(fpu.MATMUL.init, **product)
    with do.loop(m // GRID // rows * (n // GRID // columns)), do.loop(k // depth) as step:
        do(queues.WAIT, cb=A, count=rows * depth)
        do(queues.WAIT, cb=B, count=depth * columns)
        with do.loop(rows * columns // tiles) as part:
            do(registers.ACQUIRE)
            with do.when(tirx.EQ(step, last)):
                do(fpu.COPY.init)
                with do.loop(tiles):
                    do(fpu.COPY, cb=SUMS)
                do(fpu.MATMUL.init, **product)
            with do.loop(depth):
                do(fpu.MATMUL, **product)
            do(registers.COMMIT)
            with do.when(tirx.EQ(step, 0)):
                do(queues.RESERVE, cb=SUMS, count=(part + 1) * tiles)
            do(registers.AWAIT_DST)
            do(registers.PACK_BLOCK, cb=SUMS, count=tiles)
            do(registers.RELEASE)
            with do.when(tirx.EQ(step, last)):
                do(queues.PUSH, cb=SUMS, count=tiles)
        do(queues.POP, cb=A, count=rows * depth)
        do(queues.POP, cb=B, count=depth * columns)
    return do.kernel()


def stand_in(kernels, pages, places, fidelity="HiFi4", tile=TILE):
    """All that the model reads of a compiled program, and the description of its call."""
    buffers = [CircularBuffer(name, 0, Format.BFLOAT16, count, PAGE) for name, count in pages.items()]
    launch = SimpleNamespace(
        number=0,
        kernels=kernels,
        tensors={"tensor": TensorType("tensor", "bfloat16", Format.BFLOAT16, Layout.native(2))},
        queues=[Queue(index, nodes.var(buffer.name), buffer) for index, buffer in enumerate(buffers)],
        cores=SimpleNamespace(position=lambda core: (places[core] % GRID, places[core] // GRID)),
    )
    tensix = SimpleNamespace(tile=tile, dst_is_32_bit=False, dst_sections=2, fidelity=fidelity)
    program = SimpleNamespace(
        machine=machine_of({"arch": "wormhole"}), grid=[GRID, GRID], tensix=tensix, launches=[launch]
    )
    return program, {"launches": [{"cores": len(places)}], "scalars": {}}


def ttnn_like_gemm(M, K, N, fidelity):
    tiles = M // TILE, K // TILE, N // TILE
    rows, depth, columns = blocking(*tiles)
    kernels = [data_mover("reader", *tiles), compute(*tiles), data_mover("writer", *tiles)]
    pages = {"A": 2 * rows * depth, "B": 2 * depth * columns, "sums": rows * columns}
    return stand_in(kernels, pages, range(GRID**2), fidelity)


def streaming(direction, noc_number, places, size, packet):
    """Each of the cores reads or writes `size` bytes of one bank, `packet` bytes at a time."""
    builders = {kind: Builder(kind) for kind in KERNELS}
    do, is_read = builders[DATA_MOVERS[noc_number]], direction == "read"
    with do.loop(size // packet):
        do(dataflow.READ_PAGE if is_read else dataflow.WRITE_PAGE, page=do.core, tensor=do.tensor)
    do(dataflow.READ_BARRIER if is_read else dataflow.WRITE_BARRIER)
    return stand_in([builder.kernel() for builder in builders.values()], {}, places, tile=math.isqrt(packet // 2))
