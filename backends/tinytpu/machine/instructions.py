"""Instructions as they are written, and the stream that they become when their loops run."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .isa import FIELD_COUNT, OPS, Effect, Op


class Term(NamedTuple):
    """Adds `stride` times the variable of the loop at `level` (0 is outermost) to field f0, f1, f2 or f3."""

    field: int
    level: int
    stride: int


@dataclass(frozen=True)
class Instruction:
    """An instruction as it is encoded. `nr` is its number of rows, or the trips of a loop."""

    op: str
    nr: int = 0
    fields: tuple[int, ...] = (0,) * FIELD_COUNT
    terms: tuple[Term, ...] = ()


@dataclass(frozen=True)
class Address:
    """`base` plus each open loop's variable times its stride, outermost first. A stride of 0 is free."""

    base: int
    strides: tuple[int, ...] = ()


def instruction(op: str, nr: int = 0, **fields: int | Address) -> Instruction:
    """Makes an instruction from named fields: `instruction("vld", 4, dst=0, src=Address(8, (4,)))`."""
    if op not in OPS:
        raise ValueError(f"there is no op {op!r}; the ops are {', '.join(OPS)}")
    names = OPS[op].fields
    if fields.keys() != set(names):
        raise ValueError(f"{op} takes the fields ({', '.join(names)}), not ({', '.join(fields)})")
    bases = [0] * FIELD_COUNT
    terms: list[Term] = []
    for position, name in enumerate(names):
        value = fields[name]
        address = value if isinstance(value, Address) else Address(value)
        bases[position] = operator.index(address.base)
        strides = map(operator.index, address.strides)
        terms += (Term(position, level, stride) for level, stride in enumerate(strides) if stride)
    return Instruction(op, operator.index(nr), tuple(bases), tuple(terms))


class Executed(NamedTuple):
    """One execution of a data instruction, with its address terms added."""

    source: int
    """The instruction's index in the program."""
    fetch: int
    """How many instructions were fetched before it, `loop`, `endloop` and `nop` included."""
    op: Op
    nr: int
    fields: dict[str, int]

    @property
    def effect(self) -> Effect:
        op = self.op
        return op.effects[self.fields[op.selector] if op.selector else 0]


def fetch_counts(instructions: Sequence[Instruction]) -> list[int]:
    """How often each instruction is fetched. The loops must balance."""
    repeats = [1]
    counts = []
    for current in instructions:
        counts.append(repeats[-1])
        if current.op == "loop":
            repeats.append(repeats[-1] * current.nr)
        elif current.op == "endloop":
            repeats.pop()
    return counts


def expand(instructions: Sequence[Instruction]) -> Iterator[Executed]:
    """The data instructions in the order that they run. The loops and terms must be legal."""
    openers: list[int] = []
    variables: list[int] = []
    index = fetch = 0
    while index < len(instructions):
        current = instructions[index]
        if current.op == "loop":
            openers.append(index)
            variables.append(0)
        elif current.op == "endloop":
            variables[-1] += 1
            if variables[-1] < instructions[openers[-1]].nr:
                index = openers[-1]
            else:
                del openers[-1], variables[-1]
        elif (op := OPS[current.op]).effects:
            values = list(current.fields)
            for field, level, stride in current.terms:
                values[field] += variables[level] * stride
            yield Executed(index, fetch, op, current.nr, dict(zip(op.padded_fields, values, strict=True)))
        index += 1
        fetch += 1
