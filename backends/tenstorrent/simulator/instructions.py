"""The work on tiles that is most frequent, as instructions for one hot loop. NumPy would be too slow.

An instruction is eight integers: its kind, its target's address, and up to six operands. An address counts 32-bit words
within an array, and has that array's number in its top bits. Whoever makes an instruction has checked its addresses.
"""

import struct
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from tvm import tirx

from tilelang.codegen.cpu.hot_loop import compile_hot_loop
from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Stmt
from tilelang.targets.backend import Arguments

from ..runtime.tensors import TILE
from .fpu_loops import each_column, packers_sum, product

# The operands of each kind:
MOVE = 0  # the source; rows and columns; the target's step to the next row; the source's to the next row and column
FILL = 1  # a word; rows and columns; the step to the next row
CONVERT = 2  # the source, which is a tile; a `Conversion`
ADD = 3  # the tile that the packer adds
MATMUL, MULTIPLY = 4, 5  # as `product` takes them

ARRAY_SHIFT = 48
INSTRUCTION = struct.Struct("8q")

_FIELDS = INSTRUCTION.size // 8
_SIZE_BITS, _INFINITY_BITS = 0x7FFFFFFF, 0x7F800000


class Conversion(NamedTuple):
    """What happens to each float32 of a tile, in this order."""

    drops_nan: bool = False  # it becomes an infinity
    flushes: bool = False  # -0 and subnormals become 0
    addend: int = 0  # to its bits
    mask: int = -1
    clamps: bool = False  # what is negative becomes 0


def keeping(mantissa_bits: int) -> Conversion:
    return Conversion(mask=-1 << 23 - mantissa_bits)


AS_IT_IS, AS_BFLOAT16, AS_TF32 = Conversion(), keeping(7), keeping(10)
ROUNDED_TO_BFLOAT16 = Conversion(True, True, 0x8000, AS_BFLOAT16.mask)  # as the packer rounds: ties go away from zero


@cache
def interpreter() -> Callable[[list[int]], None]:
    """It takes four addresses: of the lowest array, of each array's offset from that in words, of some instructions,
    and of the first and the count of those to run."""
    endless = [nodes.const(1 << 56, "int64")]
    memory, starts = nodes.buffer("memory", endless, "int32"), nodes.buffer("starts", endless, "int64")
    program, span = nodes.buffer("program", endless, "int64"), nodes.buffer("span", [2], "int64")
    line, number = nodes.buffer("line", [TILE], "int32", "shared"), nodes.var("number", "int64")

    def field(place: int) -> Expr:
        return program[(span[0] + number) * _FIELDS + place]

    def bound(body: Callable[..., Stmt], *kinds: str) -> Stmt:
        """Gives `body` the fields from the target on, each as an "address" or in the dtype named."""
        names, bindings = [], []
        for place, kind in enumerate(kinds, 1):
            value = field(place)
            if kind == "address":
                shift, offsets = nodes.const(ARRAY_SHIFT, "int64"), nodes.const((1 << ARRAY_SHIFT) - 1, "int64")
                value = starts[tirx.RShift(value, shift)] + (value & offsets)
            names.append(nodes.var(f"operand_{place}", "int64" if kind == "address" else kind))
            bindings.append(tirx.Bind(names[-1], nodes.cast(value, nodes.dtype_of(names[-1]))))
        return nodes.seq([*bindings, body(*names)])

    def at(start: Expr, column: Expr) -> Expr:
        return start + nodes.cast(column, "int64")

    def in_rows(
        rows: Expr, columns: Expr, is_whole: Expr, store: Callable[[Expr, Expr], Stmt], whole: Callable[[Expr], Stmt]
    ) -> Stmt:
        first, second, column = (nodes.var(name, "int64") for name in ("row", "row", "column"))
        by_elements = nodes.loop(second, rows, nodes.loop(column, columns, store(second, column)))
        return tirx.IfThenElse(is_whole, nodes.loop(first, rows, whole(first)), by_elements)

    def through_line(target: Expr, source: Expr, change: Callable[[Expr], Expr] = lambda word: word) -> Stmt:
        load = each_column(lambda j: nodes.store(line, [j], change(memory[at(source, j)])))
        return nodes.seq([load, each_column(lambda j: nodes.store(memory, [at(target, j)], line[j]))])

    def move(target: Expr, source: Expr, rows: Expr, columns: Expr, step: Expr, down: Expr, across: Expr) -> Stmt:
        return in_rows(
            rows,
            columns,
            tirx.And(_equals(columns, TILE), _equals(across, 1)),
            lambda i, j: nodes.store(memory, [target + i * step + j], memory[source + i * down + j * across]),
            lambda i: through_line(target + i * step, source + i * down),
        )

    def fill(target: Expr, word: Expr, rows: Expr, columns: Expr, step: Expr) -> Stmt:
        return in_rows(
            rows,
            columns,
            _equals(columns, TILE),
            lambda i, j: nodes.store(memory, [target + i * step + j], word),
            lambda i: each_column(lambda j: nodes.store(memory, [at(target + i * step, j)], word)),
        )

    def convert(target: Expr, source: Expr, *conversion: Expr) -> Stmt:
        row = nodes.var("row", "int64")
        each_row = through_line(target + row * TILE, source + row * TILE, lambda word: _converted(word, *conversion))
        return nodes.loop(row, nodes.const(TILE, "int64"), each_row)

    factors = ("address",) * 3 + ("int32",) * 4
    kinds = {
        MOVE: bound(move, "address", "address", *["int64"] * 5),
        FILL: bound(fill, "address", "int32", *["int64"] * 3),
        CONVERT: bound(convert, "address", "address", *["int32"] * 5),
        ADD: bound(lambda *operands: packers_sum(memory, *operands), "address", "address"),
        MATMUL: bound(lambda *operands: product(memory, True, *operands), *factors),
        MULTIPLY: bound(lambda *operands: product(memory, False, *operands), *factors),
    }
    branches = None
    for kind, body in reversed(kinds.items()):
        branches = tirx.IfThenElse(_equals(field(0), kind), body, branches)
    body = nodes.seq([tirx.AllocBuffer(line), nodes.loop(number, span[1], branches)])
    params = [memory, starts, program, span]
    stand_ins = Arguments({param.name: np.empty(0) for param in params}, {}, frozenset())
    run = compile_hot_loop("interpreter", params, body, is_trusted=True).on_addresses(stand_ins)
    assert run is not None
    return run


def _equals(value: Expr, number: int) -> Expr:
    return tirx.EQ(value, nodes.const(number, nodes.dtype_of(value)))


def _converted(word: Expr, drops_nan: Expr, flushes: Expr, addend: Expr, mask: Expr, clamps: Expr) -> Expr:
    """Each test is a comparison with a bound, which no word passes where the test is off."""
    size, zero = word & _SIZE_BITS, nodes.const(0)
    word = tirx.Select(size > _SIZE_BITS - drops_nan * (_SIZE_BITS - _INFINITY_BITS), word & keeping(0).mask, word)
    word = tirx.Select(size < flushes * (1 << 23), zero, word) + addend & mask
    return tirx.Max(word, (1 - clamps) * -_SIZE_BITS - (1 - clamps))
