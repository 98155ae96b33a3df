"""The cpu target's passes, in order."""

from ...transform.note_filled_tensors import note_filled_tensors
from ...transform.pipeline import TO_BLOCK_CODE
from .loops.check_dtypes import check_dtypes
from .loops.contract_buffers import contract_buffers
from .loops.expand_tile_ops import expand_tile_ops
from .loops.fuse_loops import fuse_loops
from .loops.inline_indices import inline_indices
from .loops.normalize_loops import normalize_loops
from .loops.order_loops import order_loops
from .loops.plan_threads import expand_atomics, plan_threads
from .loops.prefetch_tiles import prefetch_tiles
from .loops.schedule_gemms import schedule_gemms
from .loops.vectorize_loops import vectorize_loops
from .lowering.deal_blocks import deal_blocks
from .lowering.flatten_memory import flatten_memory
from .lowering.guard_global_accesses import guard_global_accesses
from .lowering.insert_checks import insert_checks
from .lowering.legalize_arithmetic import legalize_arithmetic
from .lowering.number_failures import number_failures
from .lowering.outline_loops import outline_loops
from .lowering.poll_for_interrupts import poll_for_interrupts
from .lowering.spill_bindings import spill_bindings

PIPELINE = (
    check_dtypes,
    *TO_BLOCK_CODE,
    normalize_loops,
    expand_tile_ops,
    inline_indices,
    plan_threads,
    expand_atomics,
    note_filled_tensors,
    order_loops,
    fuse_loops,
    contract_buffers,
    schedule_gemms,
    prefetch_tiles,
    vectorize_loops,
    insert_checks,
    guard_global_accesses,
    poll_for_interrupts,
    outline_loops,
    number_failures,
    deal_blocks,
    flatten_memory,
    legalize_arithmetic,
    spill_bindings,
)

# The passes that change the order of loads and stores, or let LLVM do so, take tensors not to overlap.
_REORDERING = (plan_threads, order_loops, fuse_loops, vectorize_loops, outline_loops)
IN_ORDER = tuple(step for step in PIPELINE if not any(step is other for other in _REORDERING))
