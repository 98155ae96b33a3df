"""On-chip buffers and mutable scalars."""

from typing import Any

from tvm import tirx

from ..ir import nodes
from . import arithmetic, encodings
from .buffers import Buffer, Reference, VectorBuffer, extents_from
from .dtypes import dtype_name
from .statements.builder import current, refusal
from .vectors import VectorVariable, vector_type
from .view_op import in_lanes, seen_as, stored_as

_SCOPES = {
    "shared": nodes.SHARED,
    "shared.dyn": nodes.SHARED,
    "local.fragment": nodes.FRAGMENT,
    "local": nodes.LOCAL,
    "local.var": nodes.VARIABLE,
}


def alloc_shared(shape: Any, dtype: Any, scope: str = "shared.dyn") -> Buffer:
    """An uninitialised buffer for each block."""
    return _allocate("`T.alloc_shared`", shape, dtype, scope, (nodes.SHARED, nodes.FRAGMENT))


def alloc_fragment(shape: Any, dtype: Any, scope: str = "local.fragment") -> Buffer:
    """An uninitialised tile for each block, to compute in."""
    if scope == "local":
        return alloc_local(shape, dtype)
    return _allocate("`T.alloc_fragment`", shape, dtype, scope, (nodes.SHARED, nodes.FRAGMENT))


def alloc_local(shape: Any, dtype: Any, scope: str = "local") -> Buffer:
    """An uninitialised buffer for each thread."""
    is_scalar = (
        scope == "local" and not vector_type(dtype) and [nodes.as_int(extent) for extent in extents_from(shape)] == [1]
    )
    return _allocate("`T.alloc_local`", shape, dtype, "local.var" if is_scalar else scope, nodes.PER_THREAD)


def alloc_global(shape: Any, dtype: Any, scope: str = "global") -> Buffer:
    """A tensor of zeros that the function's launches share, and that the caller never sees."""
    builder = current("`T.alloc_global`")
    if scope != nodes.GLOBAL:
        raise refusal(f"`T.alloc_global` does not support the scope {scope!r}", "leave `scope` out")
    if len(builder.blocks) > 1:
        raise refusal("`T.alloc_global` must stand outside every launch, loop and branch", "move it to the top")
    return builder.interface.workspace(extents_from(shape), dtype_name(dtype))


def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global", *, align: Any = 0) -> Buffer:
    """TVM's spelling of every allocation, which `scope` chooses between. The alignment is a hint."""
    if scope == nodes.GLOBAL:
        if len(current("`T.alloc_buffer`").blocks) > 1:
            hint = 'move it to the top, or give it a `scope` of "shared", "local.fragment" or "local"'
            raise refusal("a global `T.alloc_buffer` must stand outside every launch, loop and branch", hint)
        return alloc_global(shape, dtype)
    if scope == "local":
        return alloc_local(shape, dtype)
    return _allocate("`T.alloc_buffer`", shape, dtype, scope, tuple(_SCOPES.values()))


def alloc_var(dtype: Any, *args: Any, scope: str = "local.var", init: Any = None) -> Any:
    """A mutable scalar. `init` and then `scope` may be given by position.

    With `init` it is set where it is declared. Without, it starts at zero once for each block.
    """
    if args and isinstance(args[-1], str):
        args, scope = args[:-1], args[-1]
    if len(args) > 1 or (args and init is not None):
        raise refusal("`T.alloc_var` takes one initial value", "write `T.alloc_var(dtype, init=value)`")
    init = args[0] if args else init
    if vector := vector_type(dtype):
        starts = [None] * vector.lanes if init is None else vector(init).lanes
        return VectorVariable(alloc_var(vector.element, scope=scope, init=start) for start in starts)
    builder = current("`T.alloc_var`")
    buffer = _allocate("`T.alloc_var`", 1, dtype, scope, (nodes.VARIABLE,))
    if init is not None:
        value, span = builder.check(arithmetic.convert(init, str(buffer.dtype))), builder.span
        stored = value if buffer is buffer.storage else encodings.to_bits(value, str(buffer.dtype)).asobject()
        builder.append(lambda: nodes.store(buffer.storage.declaration, [0], stored, span))
    return Reference(buffer, (nodes.const(0),))


def _allocate(what: str, shape: Any, dtype: Any, scope: str, allowed: tuple[str, ...]) -> Any:
    if vector := vector_type(dtype):
        return VectorBuffer(_allocate(what, in_lanes(shape, vector), vector.element, scope, allowed), vector)
    extents = on_chip_extents(what, shape)
    if _SCOPES.get(scope) not in allowed:
        raise refusal(f"{what} does not support the scope {scope!r}", "leave `scope` out")
    dtype, scope = dtype_name(dtype), _SCOPES[scope]
    return seen_as(allocate(Buffer(*stored_as(extents, dtype, scope), scope)), extents, dtype)


def allocate(buffer: Buffer) -> Buffer:
    builder = current("an allocation")
    span = builder.span
    builder.append(lambda: tirx.AllocBuffer(buffer.declaration, span=span))
    return buffer


def on_chip_extents(what: str, shape: Any) -> list[nodes.Expr]:
    builder = current(what)
    sizes = [nodes.as_int(builder.bounds.simplify(extent)) or 0 for extent in extents_from(shape)]
    if any(size < 1 for size in sizes):
        raise refusal(
            f"{what} needs sizes that are positive and known at compile time, but got {shape}",
            "allocate a tile of fixed size, and loop over the tensor",
        )
    return [nodes.const(size) for size in sizes]
