"""The most that the compiler and the simulators take on. Each is far above real use, and stops a mistake early."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .errors import CompileError, SimulationError, located

VARIABLE = "TILELANG_LIMITS"


@dataclass(frozen=True)
class Limit:
    name: str
    default: int
    counts: str
    advice: str
    is_for_a_run: bool = False

    @property
    def most(self) -> int:
        return _overrides(os.environ.get(VARIABLE, "")).get(self.name, self.default)

    def check(self, amount: int, span: Any) -> None:
        if amount <= self.most:
            return
        message = f"this reaches {amount:,} {self.counts}, and the limit is {self.most:,}"
        hint = f"{self.advice}; or raise the limit with {VARIABLE}={self.name}=N"
        raise SimulationError(located(message, span, hint)) if self.is_for_a_run else CompileError(message, span, hint)


UNROLLING = Limit(
    "unrolling", 1_000_000, "unrolled trips and macro calls in a kernel", "loop with `T.serial`, which is not unrolled"
)
NESTING = Limit("nesting", 90, "loops and branches inside each other", "flatten them, or look values up in a tensor")
STATEMENTS = Limit("statements", 50_000, "statements in a kernel", "loop with `T.serial`, which is not unrolled")
EXPRESSION = Limit(
    "expression", 50_000, "nodes in an expression", "compute it in a statement of its own, inside the kernel"
)
LAUNCHES = Limit("launches", 2_000, "launches of `T.Kernel` in a kernel", "call a smaller kernel several times")
BUFFER_BYTES = Limit("buffer_bytes", 1 << 32, "bytes in an on-chip buffer", "work on one tile of the tensor at a time")
SIMULATED_BYTES = Limit(
    "simulated_bytes", 1 << 34, "bytes of simulated memory", "simulate smaller tensors and buffers", is_for_a_run=True
)
SIMULATED_TENSORS = Limit(
    "simulated_tensors",
    1 << 34,
    "bytes of this computer's memory for the tensors on a simulated device",
    "the simulator takes four bytes for each element, whatever its format, so run a smaller model or ask for a report",
    is_for_a_run=True,
)
SIMULATED_BLOCKS = Limit(
    "simulated_blocks", 1 << 24, "blocks in a simulated launch", "simulate a smaller grid", is_for_a_run=True
)
SIMULATED_LAUNCHES = Limit(
    "simulated_launches", 1_000_000, "TinyTPU launches in a call", "simulate smaller tensors", is_for_a_run=True
)

ALL = {limit.name: limit for limit in list(globals().values()) if isinstance(limit, Limit)}


def too_deep(span: Any) -> CompileError:
    """For a RecursionError, as Python's stack may run out before any limit of ours is reached."""
    message = "this kernel's loops, branches, macros or expressions are nested too deeply"
    return CompileError(message, span, "flatten them, end the recursion, or name the expression's steps")


@lru_cache(maxsize=1)
def _overrides(setting: str) -> dict[str, int]:
    values = {}
    for entry in setting.replace(",", " ").split():
        name, _, number = entry.partition("=")
        if name not in ALL or not number.isdecimal() or len(number) > 18:
            hint = f"write NAME=NUMBER, where the names are {', '.join(ALL)}"
            raise CompileError(f"{VARIABLE}: cannot read {entry!r}", hint=hint)
        values[name] = int(number)
    return values
