"""The Tenstorrent backend, and its pipeline."""

from functools import partial

from tilelang.ir.scheduled import verify_scheduled_ir
from tilelang.ir.verify_tile import verify_tile_ir
from tilelang.targets.backend import Backend
from tilelang.targets.scopes import adopt_launch_scopes
from tilelang.transform.fuse_maps import fuse_shared_maps
from tilelang.transform.insert_checks import insert_checks
from tilelang.transform.note_filled_tensors import note_filled_tensors
from tilelang.transform.pipeline import TO_WRAPPING_TILE_IR

from . import chips, observed, options
from .doctor import diagnose
from .executable import TenstorrentExecutable
from .ir.verify.pipes import verify_pipes
from .passes.compute.choose_accumulation import choose_accumulation
from .passes.compute.choose_units import choose_units
from .passes.compute.fold_products import fold_products
from .passes.compute.forward_copies import forward_copies
from .passes.compute.hoist_invariants import hoist_invariants
from .passes.compute.infer_tolerance import infer_tolerance
from .passes.compute.intermediates import check_intermediates, note_authors_values
from .passes.compute.keep_in_dst import keep_in_dst
from .passes.compute.schedule_tiles import schedule_tiles
from .passes.compute.vectorize_maps import vectorize_maps
from .passes.launches.choose_dst_width import choose_dst_width
from .passes.launches.contain_faults import contain_faults
from .passes.launches.flag_assertions import flag_assertions
from .passes.launches.merge_trips import merge_trips
from .passes.launches.scalarize_ops import scalarize_ops
from .passes.launches.separate_launches import separate_launches
from .passes.launches.split_atomics import split_atomics
from .passes.launches.split_integer_gemms import split_integer_gemms
from .passes.launches.stage_prints import stage_prints
from .passes.launches.widen_reductions import widen_reductions
from .passes.movement.deal_blocks import deal_blocks
from .passes.movement.lock_subroutines import lock_subroutines
from .passes.movement.select_transfers import select_transfers
from .passes.movement.share_fetches import share_fetches
from .passes.movement.tidy_indices import tidy_indices
from .passes.movement.write_constants import write_constants
from .passes.programs.assign_buffers import assign_buffers
from .passes.programs.check_resources import check_resources
from .passes.programs.fit_code import fit_code
from .passes.programs.place_inits import place_inits
from .passes.programs.read_ahead import read_ahead
from .passes.programs.specialize_cores import specialize_cores
from .passes.programs.split_kernels import split_kernels
from .passes.programs.store_behind import store_behind
from .passes.programs.verify_kernels import verify_kernels
from .passes.programs.widen_indices import widen_indices
from .passes.programs.widen_scalars import widen_scalars
from .passes.selection.place_dumps import place_dumps
from .passes.selection.select_compute import select_compute
from .passes.selection.select_prints import select_prints
from .passes.selection.select_scalar_code import select_scalar_code
from .passes.selection.wait_and_pop import wait_and_pop
from .passes.tiles.choose_tensor_layouts import choose_tensor_layouts, scalarize_transfers
from .passes.tiles.choose_tile_axes import choose_tile_axes
from .passes.tiles.compress_weights import compress_weights
from .passes.tiles.expand_scans import expand_scans
from .passes.tiles.isolate_queues import isolate_queues
from .passes.tiles.mask_padding import mask_padding
from .passes.tiles.scalarize_maps import scalarize_maps
from .passes.tiles.skip_unseen_edges import skip_unseen_edges
from .refused_options import REFUSED
from .runtime.copying import copy_tensor
from .runtime.devices import has_card
from .runtime.memory import memory_for

PIPELINE = (
    insert_checks,
    flag_assertions,
    *TO_WRAPPING_TILE_IR,
    note_filled_tensors,
    contain_faults,
    stage_prints,
    # Tile IR that suits 32x32 tiles and queues.
    choose_dst_width,
    separate_launches,
    adopt_launch_scopes,
    scalarize_ops,
    split_atomics,
    note_authors_values,
    merge_trips,
    fuse_shared_maps,
    split_integer_gemms,
    widen_reductions,
    choose_tile_axes,
    scalarize_transfers,
    mask_padding,
    expand_scans,
    scalarize_maps,
    verify_tile_ir,
    skip_unseen_edges,
    choose_tensor_layouts,
    compress_weights,
    isolate_queues,
    # The compute kernel's work, as calls on whole tiles.
    vectorize_maps,
    infer_tolerance,
    forward_copies,
    hoist_invariants,
    choose_units,
    fold_products,
    choose_accumulation,
    keep_in_dst,
    check_intermediates,
    # Scheduled IR.
    schedule_tiles,
    verify_scheduled_ir,
    # Device programs.
    wait_and_pop,
    select_prints,
    select_scalar_code,
    select_compute,
    place_dumps,
    deal_blocks,
    select_transfers,
    share_fetches,
    lock_subroutines,
    write_constants,
    tidy_indices,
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

BACKEND = Backend(
    kind="tenstorrent",
    names=chips.NAMES,
    describe=chips.describe,
    pipeline=PIPELINE,
    load=partial(observed.load, PIPELINE),
    restore=TenstorrentExecutable.restore,
    options=options.OPTIONS,
    refused_options=REFUSED,
    flag_prefix=options.FLAG_PREFIX,
    execution_backends=("sim", "ttnn"),
    has_device=has_card,
    copy_tensor=copy_tensor,
    memory=memory_for,
    diagnose=diagnose,
    latitude=chips.LATITUDE,
)
