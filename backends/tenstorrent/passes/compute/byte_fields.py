"""Decodes integers of one byte, and takes the shifts and masks that unpack them into that step."""

from typing import NamedTuple

from tilelang.ir import nodes

from ...ir.calls import sfpu
from ...ir.calls.codecs import FIELD_STEPS, Field
from ..vectors.graph import Node

_ADD, _XOR, _LEFT = (sfpu.ON_INTEGERS[name, "int32"] for name in ("add", "xor", "shl"))
_RIGHT = sfpu.ON_INTEGERS["shr", "uint32"]
_FIELDS = {row: field for field, row in FIELD_STEPS.items()}


class _Bits(NamedTuple):
    """A field of what `read` has brought, moved `left` by some places."""

    read: Node
    field: Field
    left: int = 0


def decoded_byte(read: Node, is_signed: bool) -> Node:
    natural = read.call(FIELD_STEPS[Field(0, 8, is_signed)], [read])
    if not is_signed:
        return natural
    return read.call(_ADD, [natural, read.call(sfpu.FILL_INTEGER, (), [nodes.const(-128)])])


def simplified(node: Node) -> Node:
    """For a node whose operands are simplified already."""
    if node.row is _ADD and (inner := node.operands[0]).row is _ADD:
        # An int8's conversion to a float starts by adding 128 again.
        is_undone = (amount := _constant(node)) is not None and _constant(inner) == -amount
        return inner.operands[0] if is_undone else node
    bits = _bits(node)
    return node if bits is None or bits.left else node.call(FIELD_STEPS[bits.field], [bits.read])


def _constant(node: Node) -> int | None:
    """A call's second operand, if that is a constant integer."""
    holder = node if node.row is sfpu.MASK_BITS else node.operands[1]
    is_integer = node.row is sfpu.MASK_BITS or holder.row is sfpu.FILL_INTEGER
    return nodes.as_int(holder.arguments[0]) if is_integer else None


def _bits(node: Node) -> _Bits | None:
    if node.row is not None and node.row in _FIELDS:
        return _Bits(node.operands[0], _FIELDS[node.row])
    if node.row not in (_XOR, _LEFT, _RIGHT, sfpu.MASK_BITS) or (constant := _constant(node)) is None:
        return None
    if constant < 0 or (bits := _bits(node.operands[0])) is None:
        return None
    (lowest, width, is_turned), top = bits.field, bits.left + bits.field.width
    if node.row is _LEFT:
        return bits._replace(left=bits.left + constant) if top + constant <= 32 else None
    if node.row is _XOR:
        return bits._replace(field=Field(lowest, width, not is_turned)) if constant == 1 << top - 1 else None
    if node.row is _RIGHT:
        lost = max(constant - bits.left, 0)
        field = Field(lowest + lost, width - lost, is_turned)
        return _Bits(bits.read, field, bits.left + lost - constant) if lost < width else None
    kept = min(constant.bit_length() - bits.left, width)
    is_low_mask = constant & (constant + 1) == 0 and kept > 0
    return bits._replace(field=Field(lowest, kept, is_turned and kept == width)) if is_low_mask else None
