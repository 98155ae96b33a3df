"""Gives whatever is printed a queue of its own, in terms that the other passes know.

Needs tile IR. A printed value is copied, and stored to a *sink*: a tensor that does not exist. The print is left to
name the sink, and `select_prints` puts the calls in the place of the store. A page of a tensor is loaded, and goes
the same way.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Stmt

from ...ir.calls.printing import MOVER
from ...ir.tensix import Tensix
from ...ir.tensors import Placement, new_tensor
from ...ir.types import ProgramType


@nodes.function_pass
def stage_prints(func: PrimFunc, mod: Module) -> PrimFunc:
    if not any(map(tile.Print.match, nodes.find(func.body, tirx.Evaluate))):
        return func
    return ProgramType.update(nodes.with_body(func, _Stager(func, Tensix.of(mod)).body(func.body)), has_prints=True)


def _is_data(item: str | Expr) -> bool:
    """Whether the compute units must work it out, as a kernel's own arithmetic is that of int32."""
    if isinstance(item, str | nodes.Var):
        return False
    parts = [part for part in nodes.find(item, Expr) if not nodes.is_buffer(part)]
    return bool(tile.tile_loads(item)) or any(nodes.dtype_of(part) not in ("int32", "int64", "bool") for part in parts)


class _Stager:
    def __init__(self, func: PrimFunc, tensix: Tensix) -> None:
        self.tensix, self.numbers = tensix, count()
        ops = list(tile.ops_in(func.body))
        scalars = {x.source for op in ops if isinstance(op, tile.Print) for x in tile.tile_loads(op.scalars)}
        # A float argument needs no arithmetic, so any thread can print it.
        maps = (op for op in ops if isinstance(op, tile.Map) and op.result in scalars)
        self.arguments = {op.result: op.expr for op in maps if op.expr in set(func.params)}

    def body(self, body: Stmt) -> Stmt:
        parts: list[Stmt] = []
        for stmt in nodes.statements(body):
            op = tile.parse(stmt)
            if isinstance(op, tile.Print):
                plain = (
                    x if isinstance(x, str) else self.arguments.get(getattr(x, "source", None), x) for x in op.items
                )
                parts += self.staged(replace(op, items=tuple(plain)))
            elif (stmt.buffer if tile.is_value_allocation(stmt) else op and op.result) not in self.arguments:
                parts.append(tile.map_bodies(stmt, self.body))
        return nodes.seq(parts)

    def staged(self, op: tile.Print) -> Iterator[Stmt]:
        if op.form == "dst":
            if op.thread not in (None, "math"):
                raise CompileError("only the math thread can read DST", op.span, "leave `thread` out")
            yield op.to_stmt()
            return
        reads_data = op.form != "text" or any(map(_is_data, op.items))
        if reads_data and op.thread == "math":
            message = "the math thread cannot read a buffer, so it cannot print data"
            raise CompileError(message, op.span, 'use "pack" or "unpack"')
        op = replace(op, thread=MOVER if op.form == "pages" else op.thread or ("pack" if reads_data else "math"))
        items: list[str | Expr] = []
        for item in op.items:
            if isinstance(item, str) or not _is_data(item):
                items.append(item)
                continue
            # The line so far goes out, with this number at its end.
            dtype = self.printed_dtype(nodes.dtype_of(item))
            if isinstance(item, nodes.Load) and tile.is_tile(item.source) and nodes.dtype_of(item) == dtype:
                value = item.source
            else:
                value = tile.new_value("printed", (1,), dtype)
                yield from tile.emit(tile.Map(value, (nodes.var("i"),), nodes.cast(item, dtype), op.span))
            yield from self.sunk(value, tile.Print(tuple(items), op.span, thread=op.thread))
            items = []
        op = replace(op, items=tuple(items))
        if op.region is None:
            yield op.to_stmt()
        elif op.form == "pages":
            yield from self.pages(op, op.region.source)
        else:
            source = op.region.source
            copy = tile.like(source, self.printed_dtype(nodes.dtype_of(source)), f"{op.name}_printed")
            yield from tile.emit(tile.Map.of(copy, lambda *index: nodes.load(source, index), op.span))
            yield from self.sunk(copy, replace(op, label=nodes.dtype_of(source)))

    def printed_dtype(self, dtype: str) -> str:
        return "bfloat16" if nodes.is_float(dtype) and not self.tensix.dst_is_32_bit else dtype

    def sunk(self, value: Buffer, op: tile.Print) -> Iterator[Stmt]:
        sink = nodes.whole(
            new_tensor(f"sink {next(self.numbers)}", value.shape, nodes.dtype_of(value), Placement.PRINTER)
        )
        yield tile.Store(value, sink, (), op.span).to_stmt()
        yield replace(op, region=sink).to_stmt()

    def pages(self, op: tile.Print, tensor: Buffer) -> Iterator[Stmt]:
        """A page is a tile of the last two axes. What lies outside the tensor shows as its safe value."""
        side, rank = self.tensix.tile, len(tensor.shape)
        extents = [side if axis >= rank - 2 else 1 for axis in range(rank)]
        counts = [tirx.ceildiv(nodes.cast(size, "int32"), n) for size, n in zip(tensor.shape, extents, strict=True)]
        page, starts = nodes.var("page"), []
        for axis, extent in enumerate(extents):
            position = page // tirx.max(math.prod(counts[axis + 1 :], start=nodes.const(1)), 1)
            starts.append(
                nodes.Analyzer().simplify(position % tirx.max(counts[axis], 1) if axis else position) * extent
            )
        shown = [min(extent, nodes.as_int(size) or extent) for size, extent in zip(tensor.shape, extents, strict=True)]
        value = tile.new_value(f"{op.name}_page", shown[-2:] or [1], nodes.dtype_of(tensor))
        load = tile.Load(value, nodes.region(tensor, starts, shown), tuple(range(max(rank - 2, 0), rank)), op.span)
        body = [*tile.emit(load), *self.sunk(value, replace(op, items=(page, ":")))]
        shape = [part for size in tensor.shape for part in (", ", size)][1:]
        heading = (*op.items, f"{op.name}: {nodes.dtype_of(tensor)}[", *shape, "]\n")
        yield tile.Print(heading, op.span, thread=op.thread).to_stmt()
        yield nodes.loop(
            page, tirx.min(math.prod(counts, start=nodes.const(1)), op.num_pages), nodes.seq(body), span=op.span
        )
