"""From kernel IR to tile IR. A backend's pipeline starts with these passes."""

from ..ir.verify_tile import verify_tile_ir
from .build_tile_ir import build_tile_ir
from .check_overflow import check_overflow
from .distribute_parallel import distribute_parallel
from .expand_run_time_slices import expand_run_time_slices
from .fetch_steering_data import fetch_steering_data
from .fuse_maps import fuse_maps
from .isolate_scalar_code import isolate_scalar_code
from .lower_jumps import lower_jumps
from .lower_reducers import lower_reducers
from .lower_threads import lower_threads
from .remove_dead_ops import remove_dead_ops
from .split_unbounded_loops import split_unbounded_loops
from .wrap_integers import wrap_integers

# These leave kernel IR in which blocks work on plain buffers: no reducers, and no threads.
TO_BLOCK_CODE = (lower_reducers, lower_threads)

_TO_NESTS = (
    *TO_BLOCK_CODE,
    expand_run_time_slices,
    split_unbounded_loops,
    isolate_scalar_code,
    lower_jumps,
    fetch_steering_data,
    distribute_parallel,
)
_NESTS_TO_TILES = (check_overflow, build_tile_ir, remove_dead_ops, fuse_maps, remove_dead_ops, verify_tile_ir)

TO_TILE_IR = (*_TO_NESTS, *_NESTS_TO_TILES)
# For a device whose cores can compute in int64.
TO_WRAPPING_TILE_IR = (*_TO_NESTS, wrap_integers, *_NESTS_TO_TILES)
