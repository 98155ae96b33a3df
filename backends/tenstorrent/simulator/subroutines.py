"""Runs subroutines. The CPU target compiles each one, so that a million elements take milliseconds."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from tvm import tirx

from tilelang.codegen.cpu.hot_loop import compile_hot_loop
from tilelang.ir import accesses, evaluate, indices, nodes, ops
from tilelang.ir.nodes import Buffer, Expr, Region, Stmt
from tilelang.ir.numbers import numpy_dtype
from tilelang.targets.backend import Arguments

from ..ir.queues import Fault
from ..ir.scalar.costs import SPEND
from ..ir.scalar.memories import BLOCK, SCRATCH, TENSOR, WORD, is_memory
from ..ir.scalar.rectangles import SETTLE
from ..ir.scalar.subroutine import Subroutine
from ..runtime.tensors import TILE
from .memory import TileQueue
from .recording import Memories, Step

_COMPILED: "WeakKeyDictionary[Subroutine, _Compiled]" = WeakKeyDictionary()


def subroutine_step(subroutine: Subroutine, workspace: TileQueue, arguments: Sequence[Any]) -> tuple[Step, bool]:
    """Takes a block as its queue and first page. Gives the step that runs it, and whether that fetches a word.

    The step gives any such word, and the cycles of the open-ended loops.
    """
    if subroutine not in _COMPILED:
        _COMPILED[subroutine] = _Compiled(subroutine)
    compiled, places = _COMPILED[subroutine], []
    for (_, scope, shape, _, is_written), given in zip(compiled.params, arguments, strict=True):
        if scope == BLOCK:
            places.append(_tiles_of_block(given[0], given[1], shape, is_written))
        else:
            places.append(given.number if scope == TENSOR else given)
    first = workspace.storage.first
    return partial(compiled.run, slice(first, first + workspace.capacity), places), compiled.word is not None


def _array_dtype(memory: Buffer) -> str:
    """The simulator's tiles hold bfloat16 as float32."""
    is_widened = nodes.dtype_of(memory) == "bfloat16" and nodes.scope_of(memory) != SCRATCH
    return "float32" if is_widened else nodes.dtype_of(memory)


class _Compiled:
    def __init__(self, subroutine: Subroutine) -> None:
        names = {param: f"p{number}" for number, param in enumerate(subroutine.func.params)}
        written = accesses.written(subroutine.func.body)
        self.word = next((names[m] for m in subroutine.memories if nodes.scope_of(m) == WORD), None)
        self.params = []
        for param in subroutine.arguments:
            scope = nodes.scope_of(param) if is_memory(param) else None
            shape = nodes.static_shape(param) if scope in (BLOCK, SCRATCH) else ()
            dtype = numpy_dtype(_array_dtype(param) if scope else nodes.dtype_of(param))
            self.params.append((names[param], scope, shape, dtype, param in written))
        self.executable = compile_hot_loop("subroutine", *_for_the_cpu(subroutine, names), subroutine.span)

    def run(self, workspace: slice, arguments: Sequence[Any], memories: Memories) -> tuple[int | None, int]:
        arrays: dict[str, np.ndarray] = {name: np.zeros((1, 1, 1), np.int64) for name in ("spent", self.word) if name}
        scalars, results = {}, []
        for (name, scope, shape, dtype, is_written), given in zip(self.params, arguments, strict=True):
            if scope == TENSOR:
                arrays[name] = memories.tensors[given].view(dtype)
            elif scope == SCRATCH:
                memory = memories.tiles[workspace].reshape(-1).view(np.uint8)
                arrays[name] = memory[given : given + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
            elif scope == BLOCK:
                tiles = memories.tiles[given].reshape(shape[0], shape[1] // TILE, shape[2] // TILE, TILE, TILE)
                tiles = tiles.transpose(0, 1, 3, 2, 4)
                arrays[name] = np.ascontiguousarray(tiles).reshape(shape).view(dtype)
                results += [(tiles, arrays[name])] if is_written else []
            else:
                scalars[name] = given
        self.executable.run(Arguments(arrays, scalars, frozenset()))
        for tiles, matrices in results:
            tiles[...] = matrices.view(np.float32).reshape(tiles.shape)
        return (arrays[self.word].item() if self.word else None), arrays["spent"].item()


def _tiles_of_block(queue: TileQueue, page: int, shape: tuple[int, ...], is_written: bool) -> slice:
    count = math.prod(shape) // TILE**2
    if is_written or (page == queue.back and queue.reserved >= count):
        queue.writable(page - queue.back + count - 1)
    elif page != queue.front:
        raise Fault(f"scalar code reads {queue.label} away from its front")
    else:
        queue.readable(0, count)
    return slice(queue.storage.first + page, queue.storage.first + page + count)


def _for_the_cpu(subroutine: Subroutine, names: dict[nodes.Var, str]) -> tuple[list[nodes.Var], Stmt]:
    """Its parameters and body as kernel IR. An index outside a memory, which a chip would not notice, stops it."""
    scalars = {p: nodes.var(name, nodes.dtype_of(p)) for p, name in names.items() if not is_memory(p)}
    arrays = {
        memory: nodes.buffer(names[memory], nodes.substitute(list(memory.shape), scalars), _array_dtype(memory))
        for memory in subroutine.memories
    }
    spent = nodes.buffer("spent", [1, 1, 1], "int64")

    def plain(stmt: Stmt) -> Stmt:
        if nodes.op_name(stmt) == SPEND:
            return nodes.store(spent, [0] * 3, spent[0, 0, 0] + nodes.cast(stmt.value.args[0], "int64"), stmt.span)
        if args := ops.COPY.match(stmt) or ops.FILL.match(stmt):
            return _as_loops(args["dst"], args["src"] if "src" in args else args["value"], stmt)
        return nodes.seq([]) if nodes.op_name(stmt) == SETTLE else stmt

    def in_array(access: Any) -> Any:
        if isinstance(access, nodes.Load):
            array = arrays.get(access.source)
            return access if array is None else nodes.cast(nodes.load(array, access.indices), nodes.dtype_of(access))
        if (array := arrays.get(access.buffer)) is None:
            return access
        return nodes.store(array, access.indices, nodes.cast(access.value, nodes.dtype_of(array)), access.span)

    body = _with_bounds_checked(nodes.rewrite(subroutine.func.body, tirx.Evaluate, plain))
    body = nodes.substitute(nodes.rewrite(body, (nodes.Load, tirx.BufferStore), in_array), scalars)
    return [*arrays.values(), spent, *scalars.values()], body


def _as_loops(target: Region, source: Region | Expr, stmt: Stmt) -> Stmt:
    row, column = nodes.var("row"), nodes.var("column")

    def index(part: Region) -> list[Expr]:
        return [start + step for start, step in zip(nodes.starts_of(part), (0, row, column), strict=True)]

    value = nodes.load(source.source, index(source)) if isinstance(source, nodes.Region) else source
    _, rows, columns = nodes.extents_of(target)
    element = nodes.store(target.source, index(target), value, stmt.span)
    return nodes.loop(row, rows, nodes.loop(column, columns, element, span=stmt.span), span=stmt.span)


def _with_bounds_checked(body: Stmt) -> Stmt:
    def inside(memory: Buffer, index: Sequence[Expr]) -> Expr | None:
        pairs = zip(index, memory.shape, strict=True)
        return indices.all_of(test for at, size in pairs for test in (tirx.GE(at, 0), tirx.LT(at, size)))

    def checks(expr: Expr, is_skipped: list[Expr]) -> list[tuple[Buffer, Expr]]:
        if isinstance(expr, nodes.Load):
            found = [check for index in expr.indices for check in checks(index, is_skipped)]
            if is_memory(expr.source):
                found.append((expr.source, reduce(tirx.Or, [*is_skipped, inside(expr.source, expr.indices)])))
            return found
        if choice := evaluate.choice(expr):
            taken, other = [*is_skipped, tirx.Not(choice[0])], [*is_skipped, choice[0]]
            return [*checks(choice[0], is_skipped), *checks(choice[1], taken), *checks(choice[2], other)]
        return [check for operand in evaluate.operands(expr) for check in checks(operand, is_skipped)]

    def checked(stmt: Stmt) -> Stmt:
        if isinstance(stmt, tirx.BufferStore):
            exprs = [stmt.value, nodes.load(stmt.buffer, stmt.indices)]
        else:
            exprs = [stmt.value if isinstance(stmt, tirx.Bind) else stmt.condition]
        found = (check for expr in exprs for check in checks(expr, []))
        asserts = [nodes.assertion(holds, f"an index is outside {memory.name}", stmt.span) for memory, holds in found]
        return nodes.seq([*asserts, stmt])

    return nodes.rewrite(body, (tirx.BufferStore, tirx.Bind, tirx.IfThenElse), checked)
