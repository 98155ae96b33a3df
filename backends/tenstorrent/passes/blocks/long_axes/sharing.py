"""Whether several cores may share a block. Each runs all of it, but for its share of some transfers."""

from collections import Counter
from collections.abc import Collection

from tilelang.ir import accesses, nodes, tile
from tilelang.ir.launch import Launch, launches
from tilelang.ir.nodes import Buffer, PrimFunc, Stmt

from ....ir.types import LaunchType
from ...common.block_axes import BlockAxis, launched_over
from .all_reduce import AllReduce


def shared_among(func: PrimFunc, body: Stmt, all_reduce: AllReduce) -> PrimFunc:
    """The launch with this body, and with a first axis that counts the parts if there are several."""
    (launch,) = launches(func)
    if all_reduce.parts == 1:
        new = launch.with_body(body)
    else:
        own = [BlockAxis(*pair) for pair in zip(launch.block_vars, launch.grid, strict=True)]
        new = launched_over(launch, [BlockAxis(all_reduce.part, nodes.const(all_reduce.parts)), *own], body)
        func = LaunchType.update(func, parts=all_reduce.parts, shares_blocks=True)
    return nodes.with_body(
        func, nodes.seq(new.to_stmt() if Launch.match(s) else s for s in nodes.statements(func.body))
    )


def may_share(body: Stmt, in_place: Collection[Buffer] = ()) -> bool:
    """Nothing orders one core's stores with another's transfers. So a tensor that is stored to is otherwise untouched.

    Of the tensors `in_place`, each core loads only what it stores itself.
    """
    ops = list(tile.ops_in(body))
    scalar_code = [op.to_stmt() for op in ops if isinstance(op, tile.ScalarCode)]
    if any(isinstance(op, tile.Print) for op in ops) or any(map(_has_effects, scalar_code)):
        return False
    stores = Counter(op.window.source for op in ops if isinstance(op, tile.Store))
    loaded = {op.window.source for op in ops if isinstance(op, tile.Load)} - set(in_place)
    loaded |= {load.source for load in nodes.find(body, nodes.Load)}
    return all(tile.is_scratch(tensor) or (n == 1 and tensor not in loaded) for tensor, n in stores.items())


def _has_effects(code: Stmt) -> bool:
    is_printing = any(tile.Print.match(stmt) for stmt in nodes.find(code, Stmt))
    return is_printing or any(nodes.scope_of(target) == nodes.GLOBAL for target in accesses.written(code))
