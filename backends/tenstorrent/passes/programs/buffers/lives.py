"""What each value needs of a circular buffer, and for how long.

A buffer that a data mover fills or drains is `num_stages` blocks deep in a pipelined loop, and elsewhere two if it is
used again. A value is live from its first call to its last, in the one order that all three kernels keep.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.launch import NUM_STAGES
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Span, Stmt

from ....ir.calls import printing, table
from ....ir.calls.queues import POP, PUSH, RESERVE, WAIT
from ....ir.calls.row import DeviceCall
from ....ir.calls.scalar import WORKSPACE
from ....ir.formats import BFLOAT8, STORAGE, page_bytes
from ....ir.tensix import Tensix, option
from ....ir.values import tile_count
from ...common.buffer_needs import Need, needs_of
from ...common.sections import kernel_of
from ...compute.intermediates import authors_names
from ...launches.stage_prints import PRINTS
from ...vectors.expr import CONSTANT

QUEUE_CALLS = (RESERVE, PUSH, WAIT, POP)


@dataclass(frozen=True, eq=False)
class Life:
    """Values of one `kind` may take turns in a buffer. An `is_temporary` one goes from one computation to another."""

    value: Buffer
    span: Span | None
    first: int  # places in program order
    last: int
    kind: Hashable
    is_temporary: bool
    is_kept: bool
    storage: str
    page_bytes: int
    tiles: int  # of a block
    depth: int  # in blocks
    spare_depth: int  # more blocks that help, but that nobody asked for
    modes: frozenset[bool]  # for each index that it needs, whether that unpacks straight to DST


@dataclass
class _Uses:
    span: Span | None
    first: int
    last: int = 0
    depth: int = 1
    spare_depth: int = 0
    producer: str = ""
    consumer: str = ""
    is_reserved: bool = False
    is_being_read: bool = False
    moves_whole: bool = True
    reads: set[bool] = field(default_factory=set)  # for each read by the compute kernel, whether it bypasses the FPU


def find_lives(func: PrimFunc, mod: Module, has_many_blocks: bool) -> list[Life]:
    """In the order in which they start."""
    tensix, needs, printed = Tensix.of(mod), needs_of(func), _printed(func)
    apart = set() if option(mod, "reuse_user_dfbs") else authors_names(func)
    lives: list[Life] = []
    for value, uses in _find_uses(func.body, has_many_blocks).items():
        need, tiles = needs.get(value, Need()), tile_count(value)
        stays_in_compute = uses.producer == uses.consumer == "compute"
        storage = "bfloat16" if stays_in_compute and not tensix.dst_is_32_bit else STORAGE[nodes.dtype_of(value)]
        storage = need.storage or storage
        can_bypass = tensix.dst_is_32_bit and storage not in ("bfloat16", BFLOAT8)
        depth, spare_depth = need.blocks or uses.depth, 0 if need.blocks else uses.spare_depth
        if need.wished_blocks and not need.blocks:
            spare_depth = max(need.wished_blocks - depth, 0)
        if need.through_scratch and not need.blocks:
            depth, spare_depth = 1, depth + spare_depth - 1
        is_temporary = stays_in_compute and uses.moves_whole and value not in printed
        # Blocks of one size keep every push and pop to the wrap rule. A temporary's can be padded to that size.
        kind: Hashable = storage, uses.producer, uses.consumer, 0 if is_temporary else tiles
        if need.pinned or nodes.scope_of(value) == WORKSPACE:
            kind = len(lives)  # its own
        elif value.name in apart:
            kind = kind, value.name
        life = Life(
            value,
            uses.span,
            uses.first,
            uses.last,
            kind,
            is_temporary,
            is_kept=bool(need.blocks),
            storage=storage,
            page_bytes=page_bytes(storage, tensix.tile),
            tiles=tiles,
            depth=depth,
            spare_depth=spare_depth,
            modes=frozenset({can_bypass and bypasses for bypasses in uses.reads} or {False}),
        )
        lives.append(life)
    return lives


def _printed(func: PrimFunc) -> set[Buffer]:
    if PRINTS not in func.attrs:
        return set()
    calls = ((table.device_call(call), call) for call in nodes.find(func.body, nodes.Call))
    return {call.args[0] for row, call in calls if row and row.name in printing.ROW_NAMES}


def _calls(body: Stmt, stages: int | None) -> Iterator[tuple[str, Stmt, DeviceCall, int | None]]:
    """Each call with its kernel, and the `num_stages` around it: 0 in a plain loop, and None in no loop."""
    for stmt in nodes.statements(body):
        if kernel := kernel_of(stmt):
            calls = ((call, table.device_call(call)) for call in nodes.find(stmt.body, tirx.Evaluate))
            yield from ((kernel, call, row, stages) for call, row in calls if row)
        is_loop = isinstance(stmt, tirx.While) or (isinstance(stmt, tirx.For) and stmt.step is None)
        asked = int(getattr(stmt, "annotations", {}).get(NUM_STAGES, 0)) if is_loop else 0
        for inner in nodes.bodies(stmt):
            yield from _calls(inner, (asked or stages or 0) if is_loop else stages)


def _find_uses(body: Stmt, has_many_blocks: bool) -> dict[Buffer, _Uses]:
    found: dict[Buffer, _Uses] = {}
    for place, (kernel, stmt, row, stages) in enumerate(_calls(body, None)):
        arguments = row.arguments(stmt.value)
        for name, value in arguments.items():
            if not nodes.is_buffer(value):
                continue
            uses = found.setdefault(value, _Uses(stmt.span, place))
            uses.last = place
            if row in QUEUE_CALLS:
                uses.moves_whole &= nodes.as_int(arguments["count"]) == tile_count(value)
            if row is RESERVE:
                uses.producer, uses.is_reserved = kernel, True
                if uses.is_being_read:
                    uses.depth = 2  # under subblock_sync, a state's reserve comes after its first reads
            elif row is POP:
                uses.is_being_read = False
            elif row is WAIT:
                uses.consumer = kernel
            elif row is PUSH:
                uses.is_reserved = False
            elif name in (row.formats or ()):
                uses.reads.add(row.unpacks_to_dst)
                uses.is_being_read = True
                if uses.is_reserved:
                    uses.depth = 2  # a state that is read while its next contents are written
            if kernel != "compute" and nodes.scope_of(value) not in (CONSTANT, WORKSPACE):
                uses.depth = stages or 1
                uses.spare_depth = int(not stages and (stages == 0 or has_many_blocks))
    return found
