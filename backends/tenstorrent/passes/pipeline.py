"""The passes, in order. Each stage but the first is a folder of the same name."""

from tilelang.ir.scheduled import verify_scheduled_ir
from tilelang.ir.verify_tile import verify_tile_ir
from tilelang.targets.scopes import adopt_launch_scopes
from tilelang.transform.drop_edge_tests import drop_edge_tests
from tilelang.transform.fuse_maps import fuse_shared_maps
from tilelang.transform.insert_checks import insert_checks
from tilelang.transform.note_filled_tensors import note_filled_tensors
from tilelang.transform.pipeline import TO_WRAPPING_TILE_IR

from .blocks.cut_long_axes import cut_long_axes
from .blocks.fold_tensors import fold_tensors
from .blocks.merge_rescalings import merge_rescalings
from .blocks.precompute_factors import precompute_factors
from .blocks.resize_blocks import resize_blocks
from .blocks.share_trips import share_trips
from .blocks.stack_rows import stack_rows
from .blocks.trim_blocks import trim_blocks
from .blocks.unmask_rows import unmask_rows
from .blocks.wrap_rows import wrap_rows
from .compute.choose_accumulation import choose_accumulation
from .compute.choose_formats import choose_formats
from .compute.choose_units import choose_units
from .compute.encode_tensors import encode_tensors
from .compute.fold_products import fold_products
from .compute.forward_copies import forward_copies, forward_guarded_casts
from .compute.guards.exact_gemms import expand_exact_gemms
from .compute.guards.place_guards import place_guards
from .compute.hoist_invariants import hoist_invariants
from .compute.infer_tolerance import infer_tolerance
from .compute.intermediates import check_intermediates, note_authors_values
from .compute.keep_bits import keep_bits, keep_bits_of_temporaries
from .compute.keep_in_dst import keep_in_dst
from .compute.multiply_vectors import multiply_vectors
from .compute.relax_maxima import relax_maxima
from .compute.row_pipelines import adjoin_row_readers
from .compute.schedule_tiles import schedule_tiles
from .compute.vectorize_maps import vectorize_maps
from .launches.choose_dst_width import choose_dst_width
from .launches.contain_faults import contain_faults
from .launches.expand_magnified_gemms import expand_magnified_gemms
from .launches.flag_assertions import flag_assertions
from .launches.map_indices import map_indices
from .launches.mask_after_gemms import mask_after_gemms
from .launches.merge_trips import merge_trips
from .launches.regrid_launches import regrid_launches
from .launches.reuse_fetches import reuse_fetches
from .launches.scalarize_ops import scalarize_ops
from .launches.separate_launches import separate_launches
from .launches.simplify_masks import simplify_masks
from .launches.simplify_reductions import simplify_reductions
from .launches.sink_reductions import sink_reductions
from .launches.split_atomics import split_atomics
from .launches.split_integer_gemms import split_integer_gemms, sum_digits_in_loops
from .launches.split_packed_factors import split_packed_factors
from .launches.stage_prints import stage_prints
from .launches.turn_gemms import turn_gemms
from .launches.widen_reductions import widen_reductions
from .movement.deal_blocks import deal_blocks
from .movement.lock_subroutines import lock_subroutines
from .movement.select_transfers import select_transfers
from .movement.share_fetches import share_fetches
from .movement.stream_stores import stream_stores
from .movement.tidy_indices import tidy_indices
from .movement.write_constants import write_constants
from .programs.assign_buffers import assign_buffers
from .programs.check_resources import check_resources
from .programs.fit_code import fit_code
from .programs.place_inits import place_inits
from .programs.read_ahead import read_ahead
from .programs.specialize_cores import specialize_cores
from .programs.split_kernels import split_kernels
from .programs.store_behind import store_behind
from .programs.verify import verify_kernels, verify_pipes
from .programs.widen_indices import widen_indices
from .programs.widen_scalars import widen_scalars
from .selection.overlap_units import overlap_units
from .selection.place_dumps import place_dumps
from .selection.select_compute import select_compute
from .selection.select_prints import select_prints
from .selection.select_scalar_code import select_scalar_code
from .selection.wait_and_pop import wait_and_pop
from .tiles.choose_tensor_layouts import choose_tensor_layouts, scalarize_transfers
from .tiles.choose_tile_axes import choose_tile_axes
from .tiles.compress_weights import compress_weights
from .tiles.expand_scans import expand_scans
from .tiles.isolate_queues import isolate_queues
from .tiles.mask_padding import mask_padding
from .tiles.narrow_dst import narrow_dst
from .tiles.scalarize_maps import scalarize_maps
from .tiles.skip_unseen_edges import skip_unseen_edges

PIPELINE = (
    # Shared passes. They need verified kernel IR, and leave tile IR whose assertions mark a tensor.
    insert_checks,
    flag_assertions,
    drop_edge_tests,
    *TO_WRAPPING_TILE_IR,
    # Launches. This leaves a function for each launch, with only the ops and dtypes that the device has.
    regrid_launches,
    note_filled_tensors,
    contain_faults,
    stage_prints,
    choose_dst_width,
    separate_launches,
    adopt_launch_scopes,
    map_indices,
    scalarize_ops,
    sum_digits_in_loops,
    reuse_fetches,
    simplify_masks,
    # Blocks. This leaves blocks that fill tiles and cores, with no atomics.
    unmask_rows,
    trim_blocks,
    precompute_factors,
    fold_tensors,
    stack_rows,
    share_trips,
    resize_blocks,
    split_atomics,
    note_authors_values,
    expand_magnified_gemms,
    split_packed_factors,
    sink_reductions,
    merge_rescalings,
    merge_trips,
    turn_gemms,
    simplify_reductions,
    cut_long_axes,
    mask_after_gemms,
    fuse_shared_maps,
    split_integer_gemms,
    widen_reductions,
    wrap_rows,
    # Tiles. This leaves each value with its tiled axes last and one producer and consumer, and each tensor typed.
    choose_tile_axes,
    scalarize_transfers,
    mask_padding,
    expand_scans,
    scalarize_maps,
    verify_tile_ir,
    skip_unseen_edges,
    choose_tensor_layouts,
    compress_weights,
    narrow_dst,
    isolate_queues,
    # Compute. This leaves scheduled IR: maps are calls that fit DST, and each value has its format and its home.
    vectorize_maps,
    infer_tolerance,
    forward_copies,
    multiply_vectors,
    hoist_invariants,
    expand_exact_gemms,
    place_guards,
    forward_guarded_casts,
    relax_maxima,
    keep_bits,
    encode_tensors,
    choose_units,
    fold_products,
    choose_accumulation,
    keep_in_dst,
    check_intermediates,
    choose_formats,
    keep_bits_of_temporaries,
    adjoin_row_readers,
    schedule_tiles,
    verify_scheduled_ir,
    # Selection. This leaves device calls, each marked with its kernel, for everything but loads and stores.
    wait_and_pop,
    select_prints,
    select_scalar_code,
    select_compute,
    place_dumps,
    overlap_units,
    # Movement. This leaves only device calls, in the loops of one core, and declares the cores, pipes and semaphores.
    deal_blocks,
    select_transfers,
    stream_stores,
    share_fetches,
    lock_subroutines,
    write_constants,
    tidy_indices,
    # Programs. This declares the queues, and leaves three verified kernels that fit a core.
    assign_buffers,
    split_kernels,
    widen_scalars,
    place_inits,
    read_ahead,
    store_behind,
    verify_kernels,
    verify_pipes,
    widen_indices,
    check_resources,
    fit_code,
    specialize_cores,
)
