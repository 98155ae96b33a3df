"""Scalar code in tile IR, and the scratch memory through which it meets values."""

from tvm import tirx

from ..ir import nodes, tile
from ..ir.nodes import Buffer, Span, Stmt


def scratch_like(buffer: Buffer) -> Buffer:
    return tile.new_value(buffer.name, nodes.static_shape(buffer), nodes.dtype_of(buffer), tile.SCRATCH)


def to_scratch(value: Buffer, scratch: Buffer, span: Span | None) -> tile.Store:
    return tile.Store(value, nodes.whole(scratch), (), span)


def from_scratch(scratch: Buffer, value: Buffer, span: Span | None) -> tile.Load:
    return tile.Load(value, nodes.whole(scratch), (), span)


def allocate_scratch(body: Stmt) -> Stmt:
    """The body of a launch, with an allocation at its top for just the scratch that it uses."""
    parts = [s for s in nodes.statements(body) if not (isinstance(s, tirx.AllocBuffer) and tile.is_scratch(s.buffer))]
    used = dict.fromkeys(v for v in nodes.find(parts, nodes.Var) if nodes.is_buffer(v) and tile.is_scratch(v))
    return nodes.seq([*map(tirx.AllocBuffer, used), *parts])
