"""The options of the Tenstorrent backend, under the names that TT-Lang and TT-Metal give them."""

from tilelang.targets.options import Option

from .ir.formats import FIDELITIES

FLAG_PREFIX = "ttl"

OPTIONS = (
    Option("maximize_dst", bool, True, "Work on as many tiles at once as DST holds. Off, on one."),
    Option(
        "accumulation_strategy",
        str,
        "auto",
        "Where a loop's sum is added up. 'dst' holds it in DST, or reloads it on each trip if it does not fit; "
        "'l1-pack' has the packer add to it in L1; 'auto' takes the cheaper.",
        choices=("auto", "dst", "l1-pack"),
    ),
    Option(
        "resize_blocks",
        bool,
        True,
        "Merge and split the kernel's blocks, to fill tiles and cores. Off, each block runs at its author's size.",
    ),
    Option(
        "merge_trips",
        bool,
        True,
        "Make several trips of a loop that adds to its sums, or rescales them, into one, where that is faster.",
    ),
    Option("fpu_binary_ops", bool, True, "Add and multiply on the FPU where the result can bear it. Off, on the SFPU."),
    Option(
        "assume_finite",
        bool,
        False,
        "Drop the guards that keep NaN and infinity right. The FPU then takes both for huge numbers, as in TTNN.",
        is_lossy=True,
    ),
    Option("block_matmul", bool, True, "Multiply a subblock at a time, with matmul_block. Off, a tile at a time."),
    Option(
        "overlap_units",
        bool,
        True,
        "Let the pack thread run SFPU work while the FPU works on other tiles, where that is faster.",
    ),
    Option("subblock_sync", bool, False, "Reserve and push each subblock by itself, where its tiles are adjacent."),
    Option("combine_pack_tiles", bool, True, "Pack adjacent tiles with one pack_block."),
    Option(
        "reduce_full_fp32", bool, True, "A sum asks for a 32-bit DST, unless fp32_dest_acc_en decides.", is_lossy=True
    ),
    Option(
        "matmul_full_fp32", bool, True, "A gemm asks for a 32-bit DST, unless fp32_dest_acc_en decides.", is_lossy=True
    ),
    Option("strict_f32_acc", bool, False, "Refuse a loop's sum that does not fit one section of a 32-bit DST."),
    Option(
        "compiler_dfbs",
        bool,
        True,
        "Let the compiler add buffers between computations. Off, it does without those that only save time, and "
        "refuses a kernel that needs one.",
    ),
    Option("l1_budget", int, 0, "The bytes of a core's L1 that a launch may take; 0 is all that is free.", least=0),
    Option(
        "reuse_user_dfbs",
        bool,
        True,
        "Let the author's buffers share circular buffers, where their lives do not overlap. Off, only the compiler's "
        "own do.",
    ),
    Option(
        "dfb_exact_coloring_search_limit",
        int,
        1_000_000,
        "The most states that the exact search for a way to share buffers examines, where first-fit does not fit.",
        least=0,
    ),
    Option("dst_capacity", int, 0, "Use at most this many tiles of a DST section; 0 is all of them.", least=0),
    Option(
        "separate_output_region", bool, False, "Keep temporaries out of the DST slots that results are packed from."
    ),
    Option(
        "fp32_dest_acc_en",
        bool,
        None,
        "Compute in a 32-bit DST. Off, DST holds twice the tiles, and everything in it is bfloat16: accumulators, and "
        "float16 and float32 tensors too. Integers need it on. The default is on, unless off loses nothing.",
        is_lossy=True,
    ),
    Option("dst_full_sync_en", bool, False, "Use DST whole, for twice the tiles. Packing then overlaps with no math."),
    Option(
        "math_approx_mode",
        bool,
        False,
        "Use rough fits on whole tiles: exp and exp2 to within 3.1%, and tanh, sigmoid and erf to within "
        "0.02. A NaN or an overflow among their results may be lost.",
        is_lossy=True,
    ),
    Option(
        "math_fidelity",
        str,
        None,
        "The passes of the multiplier, from one to four. The default is HiFi4, but HiFi3 on Wormhole with a 32-bit "
        "DST, where HiFi4 meets a hardware bug and so warns.",
        choices=FIDELITIES,
        is_lossy=True,
    ),
    Option(
        "bfloat8_weights",
        str,
        "",
        "The tensors to hold as bfloat8_b, with commas between their names. That is about half of bfloat16's bytes: 16 "
        "neighbours share an exponent, and each keeps 7 bits. The kernel may only read them. For a model, these are "
        "patterns of its parameters' names.",
        storage="bfloat8_b",
        is_lossy=True,
    ),
    Option(
        "bfloat4_weights",
        str,
        "",
        "The same for bfloat4_b, which is 28% of bfloat16's bytes. Each number keeps 3 bits.",
        storage="bfloat4_b",
        is_lossy=True,
    ),
    Option(
        "multicast",
        bool,
        True,
        "Of a row or a column of cores that need the same block, one reads it and multicasts it. Off, each reads it.",
    ),
    Option(
        "deal_by_columns",
        bool,
        False,
        "Deal the grid's last axis to the columns of cores in turn, so that kernels which pass a tensor on in L1 agree "
        "on its place. An axis that sets trip counts, or whose blocks cores share, is dealt as usual.",
    ),
    Option("pipe_batch_tiles", int, 0, "The most tiles in one multicast. With 0, a whole block goes in one.", least=0),
    Option(
        "pipe_computed_addresses",
        bool,
        True,
        "A pipe's sender knows where the tiles go, as its own buffer is in step with the receivers'. Off, a receiver "
        "sends it the address for each block.",
    ),
    Option(
        "pipe_capacity_sync",
        bool,
        True,
        "A pipe's sender counts on the room that the receivers' buffers start with, and asks only once that is used. "
        "Off, or without computed addresses, it asks before every block.",
    ),
    Option(
        "pipe_global_semaphores_only",
        bool,
        False,
        "Keep semaphores in L1 as ttnn's global semaphores, and leave a core's own 16 free.",
    ),
    Option(
        "dynamic_noc",
        bool,
        None,
        "Launch the data movers in dynamic-NoC mode, and move tiles to and from DRAM over both NoCs. The default is on "
        "where one NoC would hold a launch back.",
    ),
    Option(
        "specialize_cores",
        bool,
        False,
        "Give each kind of core, such as a pipe's sender, a kernel without the others' branches. Cores whose code "
        "comes out the same share one.",
    ),
)
