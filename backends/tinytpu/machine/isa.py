"""The instruction set of TinyTPU, the int8 accelerator of github.com/sunwookim028/allo.

`OPS` is the only description of the instructions: everything else in this package reads it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Literal

import numpy as np

HEADER_WORDS = 8
INSTRUCTION_WORDS = 2
FIELD_COUNT = 4
MAX_FIELD = 2047
"""The largest field or stride, and the largest address once its terms are added."""
MAX_NR = 127
"""The most rows of one instruction, and the most trips of one loop."""
MAX_TERMS = 3
MAX_LOOP_DEPTH = 4
MAX_COUNT = 32767
"""The largest count in the header."""
MAX_FETCHES = 1 << 22
AR_RAW_DIST = 4
"""The fewest accumulator steps from the write of a row to its next read."""

Store = Literal["A", "B", "C", "spad", "vr", "ar"]
Unit = Literal["dma_ld", "spm", "vru", "array", "accu", "dma_st"]


@dataclass(frozen=True)
class Operand:
    """Consecutive rows of a store: one for each row of the instruction, or the T of a weight tile."""

    store: Store
    row: str
    """The field that holds the first row."""
    block: str | None = None
    """In DRAM, the field that chooses one word of each row."""
    is_tile: bool = False


@dataclass(frozen=True)
class Work:
    """One unit's share of an instruction. The header tells each unit its total of iterations."""

    unit: Unit
    queues: tuple[str, ...] = ()
    """The data queues that every iteration reads or writes."""
    iterations_per_row: int = 1
    streams_tile: bool = False
    """Takes T + 1 iterations, whatever the number of rows."""
    dispatch_delay: int = 0
    """Ticks by which the sequencer tells this unit later than the others."""

    def iterations(self, nr: int, lanes: int) -> int:
        return lanes + 1 if self.streams_tile else nr * self.iterations_per_row


@dataclass(frozen=True)
class Effect:
    """What a data instruction does: `target = compute(*sources)`, a row at a time."""

    target: Operand
    sources: tuple[Operand, ...]
    compute: Callable[..., np.ndarray]
    work: tuple[Work, ...]


@dataclass(frozen=True)
class Op:
    """One opcode. An op without effects is handled by the sequencer alone."""

    code: int
    name: str
    fields: tuple[str, ...] = ()
    """The names of the fields that it uses, from f0 on."""
    effects: tuple[Effect, ...] = ()
    selector: str | None = None
    """The field that chooses among several effects."""
    is_extension: bool = False
    """Only a build with the flag of this op's name has it."""

    @cached_property
    def padded_fields(self) -> tuple[str, ...]:
        """A name for all four fields, since an address term may target an unused one."""
        return (*self.fields, *(f"f{position}" for position in range(len(self.fields), FIELD_COUNT)))


def _copy(rows: np.ndarray) -> np.ndarray:
    return rows


def _multiply(activations: np.ndarray, weights: np.ndarray, partial: np.ndarray | int = 0) -> np.ndarray:
    return activations.astype(np.int32) @ weights.astype(np.int32) + partial


def _relu(rows: np.ndarray) -> np.ndarray:
    return np.maximum(rows, 0)


def _add_relu(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _relu(first + second)


def _clamp(rows: np.ndarray) -> np.ndarray:
    return np.clip(rows, -128, 127)


def _clamp_relu(rows: np.ndarray) -> np.ndarray:
    return _clamp(_relu(rows))


def _load(region: Store, store: Store, owner: Unit, queue: str) -> Effect:
    work = Work("dma_ld", (queue,)), Work(owner, (queue,), dispatch_delay=1)
    return Effect(Operand(store, "dst"), (Operand(region, "row", "block"),), _copy, work)


def _matmul(*partial: Operand) -> Effect:
    sources = Operand("vr", "a"), Operand("spad", "w", is_tile=True), *partial
    work = (
        Work("spm", ("wcol[0]",), streams_tile=True),
        Work("vru", ("acol[0]",)),
        Work("array"),
        Work("accu", ("cw[T-1]",)),
    )
    return Effect(Operand("ar", "d"), sources, _multiply, work)


def _vector_op(code: int, name: str, sources: tuple[str, ...], compute: Callable[..., np.ndarray]) -> Op:
    # The accumulator reads one row a step, so each source costs a step.
    work = Work("accu", iterations_per_row=len(sources))
    effect = Effect(Operand("ar", "d"), tuple(Operand("ar", source) for source in sources), compute, (work,))
    return Op(code, name, ("d", *sources), (effect,))


_LOADS = (
    _load("A", "spad", "spm", "dma2sp"),
    _load("B", "spad", "spm", "dma2sp"),
    _load("A", "vr", "vru", "dma2vr"),
    _load("B", "vr", "vru", "dma2vr"),
)
_SPAD_TO_VR = Effect(
    Operand("vr", "dst"), (Operand("spad", "src"),), _copy, (Work("spm", ("sp2vr",)), Work("vru", ("sp2vr",)))
)
_AR_TO_DRAM = Effect(
    Operand("C", "row", "block"),
    (Operand("ar", "s"),),
    _clamp,
    (Work("accu", ("ac2sp",)), Work("dma_st", ("ac2sp",))),
)

OPS: Mapping[str, Op] = MappingProxyType(
    {
        op.name: op
        for op in (
            Op(0, "nop"),
            Op(1, "dma_ld", ("mode", "row", "block", "dst"), _LOADS, selector="mode"),
            Op(3, "vld", ("dst", "src"), (_SPAD_TO_VR,)),
            Op(4, "mm", ("a", "d", "acc", "w"), (_matmul(), _matmul(Operand("ar", "d"))), selector="acc"),
            _vector_op(5, "vadd", ("s1", "s2"), np.add),
            _vector_op(6, "vrelu", ("s",), _relu),
            Op(7, "mvout", ("s", "row", "block"), (_AR_TO_DRAM,)),
            Op(8, "loop"),
            Op(9, "endloop"),
            _vector_op(10, "vaddrelu", ("s1", "s2"), _add_relu),
            Op(
                11,
                "mvoutrelu",
                ("s", "row", "block"),
                (replace(_AR_TO_DRAM, compute=_clamp_relu),),
                is_extension=True,
            ),
        )
    }
)


def load_mode(region: Store, store: Store) -> int:
    """The `mode` of the `dma_ld` that copies from region A or B to spad or vr."""
    for mode, effect in enumerate(_LOADS):
        if (effect.sources[0].store, effect.target.store) == (region, store):
            return mode
    raise ValueError(f"dma_ld copies from A or B to spad or vr, not from {region} to {store}")
