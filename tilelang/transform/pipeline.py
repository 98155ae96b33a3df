"""From kernel IR to tile IR. A backend's pipeline starts with these passes."""

from ..ir.verify_tile import verify_tile_ir
from .build_tile_ir import build_tile_ir
from .distribute_parallel import distribute_parallel
from .fuse_maps import fuse_maps
from .remove_dead_ops import remove_dead_ops

TO_TILE_IR = (
    distribute_parallel,
    build_tile_ir,
    remove_dead_ops,
    fuse_maps,
    remove_dead_ops,
    verify_tile_ir,
)
