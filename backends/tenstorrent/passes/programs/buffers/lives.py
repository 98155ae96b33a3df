"""What each value needs of a circular buffer, and for how long.

A buffer that a data mover fills or drains is `num_stages` blocks deep in a pipelined loop, and at least two if it is
used again and there is room. A value is live from its first call to its last, in the one order that all three
kernels keep.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.launch import stages_in
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Span, Stmt

from ....ir.calls import printing, queues, table
from ....ir.calls.queues import POP, PUSH, RESERVE, WAIT
from ....ir.calls.row import DeviceCall
from ....ir.calls.scalar import WORKSPACE
from ....ir.formats import ENCODED, Format
from ....ir.l1 import DOUBLE_BUFFERED
from ....ir.tensix import Tensix, option
from ....ir.types import LaunchType, ProgramType
from ....ir.values import ValueType, tile_count, type_of
from ...common.sections import kernel_of
from ...vectors.expr import CONSTANT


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
    format: Format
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
    tensix, printed = Tensix.of(mod), _printed(func) if ProgramType.of(mod["main"]).has_prints else set()
    apart = () if option(mod, "reuse_user_dfbs") else LaunchType.of(func).authors_values
    lives: list[Life] = []
    for value, uses in _find_uses(func.body, has_many_blocks).items():
        own, tiles = type_of(value), tile_count(value)
        can_bypass = tensix.dst_is_32_bit and not own.format.is_narrow and own.format.stored not in ENCODED
        depth, spare_depth = _depths(own, uses)
        is_temporary = uses.producer == uses.consumer == "compute" and uses.moves_whole and value not in printed
        # Blocks of one size keep every push and pop to the wrap rule. A temporary's can be padded to that size.
        kind: Hashable = own.format, uses.producer, uses.consumer, 0 if is_temporary else tiles
        if own.is_pinned or nodes.scope_of(value) == WORKSPACE:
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
            is_kept=own.kept_blocks > 0,
            format=own.format,
            page_bytes=own.format.page_bytes(tensix.tile),
            tiles=tiles,
            depth=depth,
            spare_depth=spare_depth,
            modes=frozenset({can_bypass and bypasses for bypasses in uses.reads} or {False}),
        )
        lives.append(life)
    return lives


def _depths(own: ValueType, uses: _Uses) -> tuple[int, int]:
    """The blocks that a value must have, and how many more would help."""
    if own.kept_blocks:
        return own.kept_blocks, 0
    wished = max(own.wished_blocks, uses.depth) if own.wished_blocks else uses.depth + uses.spare_depth
    needed = 1 if own.is_for_scalar_code else uses.depth
    return needed, wished - needed


def _printed(func: PrimFunc) -> set[Buffer]:
    calls = ((table.device_call(call), call) for call in nodes.find(func.body, nodes.Call))
    return {call.args[0] for row, call in calls if row and row.name in printing.ROW_NAMES}


def _calls(body: Stmt, stages: int | None) -> Iterator[tuple[str, Stmt, DeviceCall, int | None]]:
    """Each call with its kernel, and the `num_stages` around it: 0 in a plain loop, and None in no loop."""
    for stmt in nodes.statements(body):
        if kernel := kernel_of(stmt):
            calls = ((call, table.device_call(call)) for call in nodes.find(stmt.body, tirx.Evaluate))
            yield from ((kernel, call, row, stages) for call, row in calls if row)
        is_loop = isinstance(stmt, tirx.While) or (isinstance(stmt, tirx.For) and stmt.step is None)
        for inner in nodes.bodies(stmt):
            yield from _calls(inner, (stages_in(stmt) or stages or 0) if is_loop else stages)


def _find_uses(body: Stmt, has_many_blocks: bool) -> dict[Buffer, _Uses]:
    found: dict[Buffer, _Uses] = {}
    for place, (kernel, stmt, row, stages) in enumerate(_calls(body, None)):
        arguments = row.arguments(stmt.value)
        for name, value in arguments.items():
            if not nodes.is_buffer(value):
                continue
            uses = found.setdefault(value, _Uses(stmt.span, place))
            uses.last = place
            if row in queues.QUEUE_CALLS:
                uses.moves_whole &= nodes.as_int(arguments["count"]) == tile_count(value)
            if row is RESERVE:
                uses.producer, uses.is_reserved = kernel, True
                if uses.is_being_read:
                    uses.depth = DOUBLE_BUFFERED  # under subblock_sync, a state's reserve comes after its first reads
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
                    uses.depth = DOUBLE_BUFFERED  # a state that is read while its next contents are written
            if kernel != "compute" and nodes.scope_of(value) not in (CONSTANT, WORKSPACE):
                uses.depth = stages or 1
                uses.spare_depth = int(stages in (0, 1) or (stages is None and has_many_blocks))
    return found
