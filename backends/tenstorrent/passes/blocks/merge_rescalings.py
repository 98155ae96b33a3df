"""Makes several trips into one in loops that rescale their sums, so that the work for each row is done less often.

It also takes the sums that are masked beyond a diagonal. `resize_blocks` has sized the block with this in mind,
by the same costs. Needs tile IR whose maps are fused.
"""

from dataclasses import replace

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt
from tilelang.transform.fuse_maps import with_maps_fused
from tilelang.transform.remove_dead_ops import without_dead_ops

from ..common.kinds import launch_pass
from ..common.room import Room
from ..common.windows import with_edges_found
from .block import Block
from .block_costs import BlockCosts
from .rescaling import rescaling_loops


@launch_pass
def merge_rescalings(func: PrimFunc, mod: Module) -> PrimFunc:
    if (block := Block.of(func)) is None or not (loops := rescaling_loops(block, mod)):
        return func
    counts = BlockCosts(block, [], loops, Room(func, mod).allowance.share, mod).counts({})
    merged = {each.loop.loop_var: each.merged(count) for each, count in counts.items() if count > 1}
    if not merged:
        return func

    def chosen(loop: Stmt) -> Stmt:
        return merged.get(loop.loop_var, loop)

    block = replace(block, body=nodes.rewrite(block.body, tirx.For, chosen))
    block = replace(block, body=with_edges_found(block.analyzer, block.body))
    return without_dead_ops(with_maps_fused(block.to_func()))
