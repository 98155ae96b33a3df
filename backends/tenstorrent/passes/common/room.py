"""How much of L1 the passes may spend on speed alone.

A pass counts only the values that exist when it runs, so the launch may turn out not to fit. `assign_buffers` then has
all the passes run again, and that launch gets the next smaller allowance. So speed never costs a kernel its fit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilelang.ir import nodes, tile
from tilelang.ir.launch import stages_in
from tilelang.ir.nodes import Buffer, Module, PrimFunc, Stmt

from ...ir import l1
from ...ir.tensix import Tensix, option
from ...ir.types import LaunchType
from ...ir.values import format_of

SHORT_OF_CODE = "tt.short_of_code"  # module attribute: a launch's code has failed to fit
STILL_SHORT_OF_CODE = "tt.still_short_of_code"  # and the overlap of units was not to blame
_ATTEMPTS = "tt.attempts"  # module attribute: how often each launch has failed to fit, by its number
_FEW_BYTES = 24 * 1024


@dataclass(frozen=True)
class Allowance:
    """The `share` of the free L1 that one pass may spend, and whether loads may stay in L1 or go through pipes.

    If it `is_last`, long axes are cut as finely as they can be, whatever time that costs.
    """

    share: float
    keeps_loads: bool = False
    has_pipes: bool = True
    is_last: bool = False


_ALLOWANCES = (
    Allowance(1, keeps_loads=True),
    Allowance(1),
    Allowance(1 / 2),
    Allowance(1 / 4),
    Allowance(0),
    Allowance(0, has_pipes=False),
    Allowance(0, has_pipes=False, is_last=True),
)


def next_attempt(func: PrimFunc, mod: Module) -> dict[str, Any] | None:
    """The module attributes under which a launch gets a smaller allowance, if there is one."""
    attempts, launch = nodes.plain(mod.attrs.get(_ATTEMPTS, {})), str(LaunchType.of(func).number)
    attempts[launch] = attempts.get(launch, 0) + 1
    return {_ATTEMPTS: attempts} if attempts[launch] < len(_ALLOWANCES) else None


def allowance_of(func: PrimFunc, mod: Module) -> Allowance:
    return _ALLOWANCES[int(mod.attrs.get(_ATTEMPTS, {}).get(str(LaunchType.of(func).number), 0))]


class Room:
    """`spare` is the bytes that a pass may still spend, if no value of the launch shared a buffer."""

    def __init__(self, func: PrimFunc, mod: Module) -> None:
        self.tensix, self.allows_intermediates = Tensix.of(mod), bool(option(mod, "compiler_dfbs"))
        self.allowance = allowance_of(func, mod)
        self.depths = depths_in(func.body)
        taken = sum(depth * self.size(value) for value, depth in self.depths.items())
        self.spare = int(l1.spare_bytes(l1.capacity(mod).bytes, taken) * self.allowance.share)
        self.trusted = _FEW_BYTES if self.allowance.share == 1 else 0  # beyond that, as values do share buffers

    def size(self, value: Buffer) -> int:
        """Of one block."""
        return l1.block_bytes(nodes.static_shape(value), format_of(value), self.tensix.tile)

    def tiles(self, value: Buffer) -> int:
        return self.size(value) // format_of(value).page_bytes(self.tensix.tile)

    def take(self, value: Buffer) -> bool:
        """Whether a temporary that only saves time may be added. If so, it is counted."""
        if not self.allows_intermediates or self.size(value) > max(self.spare, self.trusted):
            return False
        self.trusted -= self.size(value) if self.size(value) > self.spare else 0
        self.spare -= self.size(value)
        return True


def depths_in(body: Stmt) -> dict[Buffer, int]:
    """How many blocks of each value there are, if none shares a buffer."""
    values = (each for each in nodes.find(body, nodes.Var) if nodes.is_buffer(each) and tile.is_tile(each))
    depths = {value: l1.DOUBLE_BUFFERED if tile.is_state(value) else 1 for value in values}
    # What a loop carries is made in its state's buffer.
    depths |= {op.source: 0 for op in tile.ops_in(body) if isinstance(op, tile.Carry) and not tile.is_state(op.source)}
    return depths | {value: max(stages, l1.DOUBLE_BUFFERED) for value, stages in moved_values(body)}


def moved_values(body: Stmt, stages: int = 0) -> Iterator[tuple[Buffer, int]]:
    """Each value that is loaded or stored, with the `num_stages` round it, or 0."""
    for stmt in nodes.statements(body):
        op = tile.parse(stmt)
        if isinstance(op, tile.Load | tile.Store):
            yield (op.result if isinstance(op, tile.Load) else op.source), stages
        elif op is None:
            for inner in nodes.bodies(stmt):
                yield from moved_values(inner, stages_in(stmt) or stages)
