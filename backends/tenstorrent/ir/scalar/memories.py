"""What scalar code reads and writes. Each memory is a stack of matrices, indexed by (matrix, row, column)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tvm import tirx

from tilelang.ir import evaluate, indices, nodes
from tilelang.ir.nodes import Analyzer, Buffer, Expr, Region
from tilelang.ir.scalar_ops import as_choice, if_then_else

from ..formats import WIDE, Format
from ..tensors import Layout
from ..values import row_major

# Storage scopes.
TENSOR = "tt.tensor"  # a view of a tensor, tiled in DRAM
BLOCK = "tt.block"  # a value, tiled in its circular buffer
SCRATCH = "tt.scratch"  # row-major, in the workspace
WORD = "tt.word"  # the one integer that a fetch gives its kernel


def is_memory(variable: nodes.Var) -> bool:
    return nodes.is_buffer(variable) and nodes.scope_of(variable) in (TENSOR, BLOCK, SCRATCH, WORD)


def storage_of(buffer: Buffer) -> str:
    """The dtype in which scalar code finds a buffer's elements. Nothing that it touches is compressed."""
    dtype = nodes.dtype_of(buffer)
    return dtype if dtype in WIDE else Format.holding(dtype).value


@dataclass(frozen=True, eq=False)
class Memory:
    """Where the elements of `buffer`, a tensor or scratch, lie in `stack`. The rest is as in a `Layout`."""

    buffer: Buffer
    stack: Buffer
    axes: Sequence[int | None]
    chunks: Sequence[int] = (0, 0)
    safe_value: Expr | None = None  # of a tensor

    @staticmethod
    def on_chip(buffer: Buffer, value: Buffer | None = None) -> "Memory":
        """Scratch in the workspace, or else in the circular buffer of the scheduled `value`."""
        *batch, rows, columns = 1, 1, *nodes.static_shape(buffer)
        if value is not None:
            *_, down, across, side, _ = nodes.static_shape(value)
            rows, columns = down * side, across * side
        shape, scope = (math.prod(batch), rows, columns), SCRATCH if value is None else BLOCK
        axes = [axis if axis >= 0 else None for axis in range(len(buffer.shape) - 2, len(buffer.shape))]
        return Memory(buffer, nodes.buffer(buffer.name, shape, storage_of(buffer), scope), axes)

    @staticmethod
    def in_dram(buffer: Buffer, layout: Layout, safe_value: Expr) -> "Memory":
        sizes = [nodes.cast(size, "int32") for size in buffer.shape]
        stacked = [size for axis, size in enumerate(sizes) if axis not in layout.axes]
        lanes = list(zip(layout.axes, layout.chunks, strict=True))
        stacked += [tirx.ceildiv(sizes[axis], chunk) for axis, chunk in lanes if axis is not None and chunk]
        shape = [math.prod(stacked), *(1 if axis is None else chunk or sizes[axis] for axis, chunk in lanes)]
        stack = nodes.buffer(buffer.name, shape, storage_of(buffer), TENSOR)
        return Memory(buffer, stack, layout.axes, layout.chunks, safe_value)

    def place(self, index: Sequence[Expr]) -> list[Expr]:
        index = [nodes.cast(position, "int32") for position in index]
        sizes = [nodes.cast(size, "int32") for size in self.buffer.shape]
        stacked = [pair for axis, pair in enumerate(zip(index, sizes, strict=True)) if axis not in self.axes]
        lanes = []
        for axis, chunk in zip(self.axes, self.chunks, strict=True):
            lanes.append(nodes.const(0) if axis is None else index[axis] % chunk if chunk else index[axis])
            if axis is not None and chunk:
                stacked.append((index[axis] // chunk, tirx.ceildiv(sizes[axis], chunk)))
        return [row_major(stacked), *lanes]

    def bounds(self, index: Sequence[Expr], analyzer: Analyzer) -> list[Expr]:
        """What must hold for an index to be inside a tensor, and may not. On-chip memory is not guarded."""
        if self.safe_value is None:
            return []
        tests = []
        for position, size in zip(index, self.buffer.shape, strict=True):
            position = nodes.cast(position, "int32" if nodes.dtype_of(position) in _NARROW else "int64")
            tests += [position >= 0, position < size]
        return [test for test in tests if not analyzer.can_prove(test)]

    def rectangle(self, corner: Sequence[Expr], rows: Expr, columns: Expr) -> Region:
        return nodes.region(self.stack, corner, [1, rows, columns])

    def load(self, index: Sequence[Expr], analyzer: Analyzer) -> Expr:
        element = nodes.cast(nodes.load(self.stack, self.place(index)), nodes.dtype_of(self.buffer))
        inside = indices.all_of(self.bounds(index, analyzer))
        return element if inside is None or self.safe_value is None else if_then_else(inside, element, self.safe_value)

    def stored(self, value: Expr) -> Expr:
        """`value` in this memory's format."""
        storage = nodes.dtype_of(self.stack)
        if nodes.dtype_of(value) == storage:
            return value
        if not nodes.find(value, nodes.Var):
            return nodes.const(evaluate.evaluate(value, {}), storage)
        if choice := as_choice(value):
            return if_then_else(choice[0], self.stored(choice[1]), self.stored(choice[2]))
        return tirx.Cast(storage, value)


_NARROW = ("bool", "int8", "uint8", "int16", "uint16", "int32")
