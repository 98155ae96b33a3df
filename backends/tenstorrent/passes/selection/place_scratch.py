"""Where scratch lies. Scratch that only carries a value to or from scalar code is that value's own block."""

from collections.abc import Iterator
from dataclasses import dataclass

from tvm import tirx

from tilelang.ir import accesses, nodes, tile
from tilelang.ir.nodes import Buffer, Stmt


@dataclass(frozen=True, eq=False)
class Alias:
    """`scratch` is the block of `value` from the statement `first` to `last`, which are in one list."""

    scratch: Buffer
    value: Buffer
    first: Stmt
    last: Stmt
    is_result: bool  # `last` loads the value; or else `first` stores it


def aliases(body: Stmt) -> Iterator[Alias]:
    for scratch in filter(tile.is_scratch, accesses.allocated(body)):
        if not (users := _users(body, scratch)):
            continue
        first, last = tile.parse(users[0]), tile.parse(users[-1])
        if isinstance(first, tile.Store) and scratch not in accesses.written(nodes.seq(users[1:])):
            yield Alias(scratch, first.source, users[0], users[-1], False)
        elif isinstance(last, tile.Load) and _overwrites(first, scratch):
            yield Alias(scratch, last.result, users[0], users[-1], True)


def _users(body: Stmt, scratch: Buffer) -> list[Stmt]:
    """The statements that use `scratch`, in the innermost list that has them all."""
    users = [s for s in nodes.statements(body) if not isinstance(s, tirx.AllocBuffer) and nodes.mentions(s, [scratch])]
    if len(users) == 1 and not tile.parse(users[0]):
        inner = [part for part in nodes.bodies(users[0]) if nodes.mentions(part, [scratch])]
        return _users(inner[0], scratch) if len(inner) == 1 else users
    return users


def _overwrites(op: tile.TileOp | None, scratch: Buffer) -> bool:
    """Whether nothing that `scratch` held before `op` matters."""
    if not isinstance(op, tile.ScalarCode):
        return isinstance(op, tile.Store)
    loops, inner = nodes.parallel_nest(next(s for s in nodes.statements(op.body) if nodes.mentions(s, [scratch])))
    *before, store = nodes.statements(inner)
    if not isinstance(store, tirx.BufferStore) or not store.buffer.same_as(scratch):
        return False
    if nodes.mentions([before, store.value], [scratch]) or nodes.find(before, (tirx.Break, tirx.Continue)):
        return False
    extents = {loop.loop_var: nodes.as_int(loop.extent) for loop in loops}
    swept = [index for index, size in zip(store.indices, scratch.shape, strict=True) if int(size) > 1]
    sizes = [size for size in nodes.static_shape(scratch) if size > 1]
    is_sure = all(extent and extent > 0 for extent in extents.values())
    return is_sure and len(set(swept)) == len(swept) and [extents.get(index) for index in swept] == sizes
