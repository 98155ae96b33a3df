"""Lets ops read a value itself, in place of a copy of it that holds the same numbers.

Such copies remain where a tensor's axes of extent 1 differ from a buffer's, and where a rounding has been dropped. A
value that is cast to bfloat16 is made in that dtype, if all its readers can bear it. Needs vectorised maps.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ...ir.calls import fpu
from ...ir.formats import Format
from ...ir.tensix import Tensix
from ...ir.values import Tolerance, format_of, retyped, type_of
from ..common.kinds import launch_pass
from ..vectors.graph import graph_of, with_graph


@launch_pass
def forward_copies(func: PrimFunc, mod: Module) -> PrimFunc:
    return _forwarded(_narrowed(func, Tensix.of(mod)))


@launch_pass
def forward_guarded_casts(func: PrimFunc, _mod: Module) -> PrimFunc:
    """A cast to float16 is only a copy, once a guard has ruled out that it overflows."""
    return _forwarded(func)


def _readers(func: PrimFunc) -> dict[Buffer, list[tile.TileOp]]:
    readers: dict[Buffer, list[tile.TileOp]] = defaultdict(list)
    for op in tile.ops_in(func.body):
        for operand in op.operands:
            readers[operand].append(op)
    return readers


def _reading(op: tile.TileOp, others: dict[Buffer, Buffer]) -> tile.TileOp:
    """`op`, with some of its operands replaced."""

    def other(value: Buffer) -> Buffer:
        return others.get(value, value)

    if others.keys().isdisjoint(op.operands):
        return op
    if isinstance(op, tile.Map):
        return replace(op, expr=nodes.rewrite(op.expr, nodes.Load, lambda x: nodes.load(other(x.source), x.indices)))
    if isinstance(op, tile.Reduce):
        return replace(op, source=other(op.source))
    assert isinstance(op, tile.Gemm)
    return replace(op, a=other(op.a), b=other(op.b), addend=others.get(op.addend, op.addend))


def _narrowed(func: PrimFunc, tensix: Tensix) -> PrimFunc:
    readers, narrow = _readers(func), dict[Buffer, Buffer]()

    def is_cast(op: tile.TileOp) -> bool:
        is_read = all(_computes(reader) or isinstance(reader, tile.Gemm) for reader in readers[op.result])
        return _source_of(op) is not None and nodes.dtype_of(op.result) == "bfloat16" and is_read

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        op, value = _reading(op, narrow), op.result
        if isinstance(op, tile.Map) and nodes.dtype_of(value) == "float32" and not tile.is_state(value):
            bears = type_of(value).tolerance == Tolerance.BFLOAT16 or not tensix.dst_is_32_bit
            own = readers[value]
            if bears and all(map(_computes, own)) and any(map(is_cast, own)) and (root := graph_of(op)):
                kept = vars(type_of(value)) | {"format": Format.BFLOAT16}
                narrow[value] = retyped(tile.like(value, "bfloat16"), **kept)
                op = with_graph(replace(op, result=narrow[value]), root)
        yield op

    body = tile.rewrite_ops(func.body, expand)
    return nodes.with_body(func, body) if narrow else func


def _forwarded(func: PrimFunc) -> PrimFunc:
    readers, originals = _readers(func), dict[Buffer, Buffer]()

    def expand(op: tile.TileOp) -> Iterator[tile.TileOp]:
        op = _reading(op, originals)
        source = _source_of(op)
        if source is not None and _can_stand_for(source, op.result, readers[op.result]):
            originals[op.result] = source
        else:
            yield op

    body = tile.rewrite_ops(func.body, expand)
    return nodes.with_body(func, body) if originals else func


def _source_of(op: tile.TileOp) -> Buffer | None:
    """The value that a map only copies."""
    root = graph_of(op)
    if root is None or not isinstance(op, tile.Map) or root.row is not fpu.COPY or not op.copies(root.tiles[0]):
        return None
    (source,) = root.sources
    return source if root.dtype == "float32" and not tile.is_state(source) and not tile.is_state(op.result) else None


def _computes(reader: tile.TileOp) -> bool:
    """Whether it can read a value of any float format."""
    return isinstance(reader, tile.Reduce) or graph_of(reader) is not None


def _can_stand_for(source: Buffer, copy: Buffer, readers: list[tile.TileOp]) -> bool:
    old, new = type_of(copy), type_of(source)
    if new.may_be_nan > old.may_be_nan or new.may_be_infinite > old.may_be_infinite:
        return False  # only the copy has a guard
    if format_of(source) is format_of(copy) or (new.format.is_narrow and old.format.is_narrow):
        # Both factors of a gemm are read in one format.
        return all(_computes(reader) or isinstance(reader, tile.Gemm) for reader in readers)
    return old.format is Format.FLOAT32 and all(map(_computes, readers))
