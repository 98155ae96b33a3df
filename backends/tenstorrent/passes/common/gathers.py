"""A *gather* gives each of the cores that share a block the partial results of all of them.

In tile IR it is a tensor of the compiler's own. Each core stores its vector to the last row, and then loads the first
rows, of which there is one for each core. Junk makes those up to whole tiles.
"""

from collections.abc import Iterable

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, PrimFunc, Span

from ...ir.tensors import Placement, new_tensor, placement_of
from ...ir.types import LaunchType

# So few are sent their rows one by one, and may lie anywhere. More take multicasts, and so must be neighbours. wolfpine
# runs those, which are on NoC 1, only if it is set to translate coordinates as chips do.
FEW_PARTS = 4


def gather(name: str, vector: Buffer, parts: int, side: int, span: Span | None) -> tuple[tile.Store, tile.Load]:
    """The last row starts a tile, so that both move whole tiles."""
    length, dtype, last = max(nodes.static_shape(vector)), nodes.dtype_of(vector), parts + -parts % side
    tensor = new_tensor(name, (last + 1, length), dtype, Placement.GATHER)
    rows = tile.new_value(f"{vector.name}_parts", (last, length), dtype)
    return (
        tile.Store(vector, nodes.region(tensor, [last, 0], [1, length]), (), span),
        tile.Load(rows, nodes.region(tensor, [0, 0], [last, length]), (), span),
    )


def gathered(ops: Iterable[tile.TileOp], func: PrimFunc) -> dict[Buffer, Buffer]:
    """For each value that is loaded from a gather, the vector that its rows are."""
    if not (launch := LaunchType.of(func)).shares_blocks:
        return {}

    def is_gather(tensor: Buffer) -> bool:
        view = launch.tensors.get(tensor.name)
        return (view.placement if view else placement_of(tensor)) is Placement.GATHER

    moves = [op for op in ops if isinstance(op, tile.Load | tile.Store) and is_gather(op.window.source)]
    sent = {op.window.source.name: op.source for op in moves if isinstance(op, tile.Store)}
    return {op.result: sent[op.window.source.name] for op in moves if isinstance(op, tile.Load)}
