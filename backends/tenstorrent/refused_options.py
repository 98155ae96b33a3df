"""TT-Lang's flags and decorator parameters that have no meaning for a TileLang kernel, each with the reason."""

from tilelang.targets.options import Refused

_NO_QUEUE_OPERATIONS = "A TileLang kernel has no hand-written queue operations: the compiler places every one."
_NO_GROUPS = "A TileLang kernel declares no allocation groups: buffers share storage only where liveness allows."

REFUSED = (
    Refused("auto_sync_user_dfbs", _NO_QUEUE_OPERATIONS),
    Refused("fabric_mux", "It shares the links between several chips, and a kernel here runs on one."),
    Refused("unsafe_assume_dfb_allocation_groups", _NO_GROUPS),
    Refused(
        "unsafe_split_static_dfb_descriptors",
        "A circular buffer here has one address on every core, which transfers between cores rely on.",
    ),
    # Options of single passes.
    Refused("sync_user_dfbs", _NO_QUEUE_OPERATIONS, is_flag=False),
    Refused("unsafe_assume_allocation_groups", _NO_GROUPS, is_flag=False),
    Refused("lower_to_emitc", "There is no MLIR here: `get_kernel_source()` always gives C++.", is_flag=False),
    # Parameters of the decorator.
    Refused("grid", "`T.Kernel` gives the blocks, and the target's `grid` the cores that share them.", is_flag=False),
    Refused("indexing_maps", "A kernel indexes its tensors itself, in `T.copy` and in its loops.", is_flag=False),
    Refused("iterator_types", "A kernel's own loops and reductions say which axes are parallel.", is_flag=False),
    Refused("num_outs", "`out_idx`, or `T.empty`, says which tensors are outputs.", is_flag=False),
    Refused("memory_space", "Tensors are in DRAM, and the buffers that a kernel allocates are in L1.", is_flag=False),
    Refused("tiled", "The compiler chooses each tensor's layout, and the report shows it.", is_flag=False),
)
