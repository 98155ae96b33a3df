"""The rules that a program must keep, because the hardware checks nothing.

1. It has at least one instruction, fits the instruction memory, and uses only the ISA's opcodes.
2. Every field fits its encoding, also once its address terms are added.
3. Loops balance, nest at most four deep, and make at least one trip.
4. An address term belongs to a data instruction and names a loop that is open there.
5. A data instruction has at least one row.
6. `mode` and `acc` are in range at every execution.
7. Every operand lies inside its store.
8. Nothing computes with a row that this program has not written.
9. An accumulator row is read no sooner than `AR_RAW_DIST` steps after it is written.
10. Every count fits the header.
11. At most `MAX_FETCHES` instructions are fetched.

A legal program can still hang, which only the timing model can tell.
"""

from collections.abc import Sequence

from .build import Build
from .errors import IllegalProgram
from .header import add_to_header, start_header
from .instructions import Executed, Instruction, expand, fetch_counts
from .isa import (
    AR_RAW_DIST,
    FIELD_COUNT,
    MAX_COUNT,
    MAX_FETCHES,
    MAX_FIELD,
    MAX_LOOP_DEPTH,
    MAX_NR,
    MAX_TERMS,
    OPS,
    Effect,
)


def check(instructions: Sequence[Instruction], build: Build) -> tuple[list[Executed], dict[str, int]]:
    """Applies every rule. Returns the executed stream and the header, which checking has to work out."""
    _check_length(instructions, build)
    for index, current in enumerate(instructions):
        check_encodable(current, index)
        if (op := OPS[current.op]).is_extension and not getattr(build, op.name):
            raise IllegalProgram(1, index, f"there is no opcode {op.code} unless the build has {op.name}")
    _check_structure(instructions)
    _check_fetches(instructions)

    stream = []
    header = start_header(len(instructions))
    operand_rows, accumulator = _OperandRows(build), _Accumulator(build)
    for executed in expand(instructions):
        _check_fields(executed)
        effect = executed.effect
        _check_bounds(executed, effect, build)
        operand_rows.track(executed, effect)
        accumulator.track(executed, effect)
        add_to_header(header, executed, build.T)
        if max(header.values()) > MAX_COUNT:
            name = max(header, key=header.__getitem__)
            raise IllegalProgram(10, executed.source, f"the header's {name} count passes {MAX_COUNT}")
        stream.append(executed)
    return stream, header


def check_encodable(current: Instruction, index: int) -> None:
    """The parts of rules 1 and 2 that concern one instruction alone."""
    if current.op not in OPS:
        raise IllegalProgram(1, index, f"there is no op {current.op!r}")
    op = OPS[current.op]
    if len(current.fields) != FIELD_COUNT:
        raise IllegalProgram(2, index, f"it has {len(current.fields)} fields instead of {FIELD_COUNT}")
    if len(current.terms) > MAX_TERMS:
        raise IllegalProgram(2, index, f"it has {len(current.terms)} address terms, and {MAX_TERMS} fit")
    limits = [("nr", current.nr, MAX_NR if op.effects or op.name == "loop" else 0)]
    for name, value in zip(op.padded_fields, current.fields, strict=True):
        limits.append((name, value, MAX_FIELD if name in op.fields else 0))
    for field, level, stride in current.terms:
        limits.append(("a term's field", field, FIELD_COUNT - 1))
        limits.append(("a term's level", level, MAX_LOOP_DEPTH - 1))
        limits.append(("a term's stride", stride, MAX_FIELD))
    for name, value, most in limits:
        if not isinstance(value, int) or not 0 <= value <= most:
            allowed = f"a Python int from 0 to {most}" if most else f"0, as {op.name} does not use it"
            raise IllegalProgram(2, index, f"{name} is {value!r}, and must be {allowed}")


def _check_length(instructions: Sequence[Instruction], build: Build) -> None:
    if not instructions:
        raise IllegalProgram(1, None, "it has no instructions")
    room = build.max_instructions
    if len(instructions) > room:
        reason = f"IMEM_SIZE={build.IMEM_SIZE} holds {room} instructions, and there are {len(instructions)}"
        raise IllegalProgram(1, room, reason)
    if len(instructions) > MAX_COUNT:
        raise IllegalProgram(10, MAX_COUNT, f"the header counts at most {MAX_COUNT} instructions")


def _check_structure(instructions: Sequence[Instruction]) -> None:
    openers: list[int] = []
    for index, current in enumerate(instructions):
        if OPS[current.op].effects:
            if current.nr == 0:
                raise IllegalProgram(5, index, f"{current.op} has no rows")
        elif current.terms:
            raise IllegalProgram(4, index, f"{current.op} cannot have address terms")
        for term in current.terms:
            if term.level >= len(openers):
                raise IllegalProgram(4, index, f"a term names loop level {term.level}, which is not open")
        if current.op == "loop":
            if current.nr == 0:
                raise IllegalProgram(3, index, "a loop must make at least one trip")
            if len(openers) == MAX_LOOP_DEPTH:
                raise IllegalProgram(3, index, f"loops nest more than {MAX_LOOP_DEPTH} deep")
            openers.append(index)
        elif current.op == "endloop":
            if not openers:
                raise IllegalProgram(3, index, "endloop has no loop to close")
            openers.pop()
    if openers:
        raise IllegalProgram(3, openers[-1], "this loop is never closed")


def _check_fetches(instructions: Sequence[Instruction]) -> None:
    counts = fetch_counts(instructions)
    if sum(counts) > MAX_FETCHES:
        reason = f"it takes {max(counts)} of the program's {sum(counts)} fetches; the limit is {MAX_FETCHES}"
        raise IllegalProgram(11, counts.index(max(counts)), reason)


def _check_fields(executed: Executed) -> None:
    op, fields = executed.op, executed.fields
    for name, value in fields.items():
        if value > MAX_FIELD:
            raise IllegalProgram(2, executed.source, f"its terms take {name} to {value}, past {MAX_FIELD}")
    if op.selector and fields[op.selector] >= len(op.effects):
        reason = f"{op.selector} reaches {fields[op.selector]}, and must be below {len(op.effects)}"
        raise IllegalProgram(6, executed.source, reason)


def _check_bounds(executed: Executed, effect: Effect, build: Build) -> None:
    for operand in (*effect.sources, effect.target):
        first = executed.fields[operand.row]
        end = first + (build.T if operand.is_tile else executed.nr)
        if end > (size := build.rows(operand.store)):
            reason = f"it reaches rows {first}..{end - 1} of {operand.store}, which has {size}"
            raise IllegalProgram(7, executed.source, reason)
        if operand.block and (block := executed.fields[operand.block]) >= build.WPR:
            reason = f"it reaches block {block} of {operand.store}, whose rows have {build.WPR}"
            raise IllegalProgram(7, executed.source, reason)


class _OperandRows:
    """Which rows of spad and vr hold loaded data, a bit for each."""

    def __init__(self, build: Build) -> None:
        self._lanes = build.T
        self._loaded = {"spad": 0, "vr": 0}

    def track(self, executed: Executed, effect: Effect) -> None:
        loaded, target = self._loaded, effect.target
        written = carried = (1 << executed.nr) - 1
        for operand in effect.sources:
            if operand.store not in loaded:
                continue
            first = executed.fields[operand.row]
            present = loaded[operand.store] >> first
            wanted = (1 << self._lanes) - 1 if operand.is_tile else written
            if target.store in loaded:  # Copying junk is harmless until something computes with it.
                carried &= present
            elif missing := wanted & ~present:
                row = first + missing.bit_length() - 1
                reason = f"it reads row {row} of {operand.store}, which holds no loaded data"
                raise IllegalProgram(8, executed.source, reason)
        if target.store in loaded:
            first = executed.fields[target.row]
            loaded[target.store] = loaded[target.store] & ~(written << first) | carried << first


class _Accumulator:
    """The step at which each row of ar was last written. A row's write shares a step with its last read."""

    def __init__(self, build: Build) -> None:
        self._written_at: list[int | None] = [None] * build.NAR
        self._step = 0

    def track(self, executed: Executed, effect: Effect) -> None:
        stride = sum(work.iterations_per_row for work in effect.work if work.unit == "accu")
        if not stride:
            return
        fields, written_at, step = executed.fields, self._written_at, self._step
        reads = list(enumerate(fields[operand.row] for operand in effect.sources if operand.store == "ar"))
        target = fields[effect.target.row] if effect.target.store == "ar" else None
        for row in range(executed.nr):
            for delay, first in reads:
                last = written_at[first + row]
                if last is None:
                    reason = f"it reads row {first + row} of ar, which nothing has written"
                    raise IllegalProgram(8, executed.source, reason)
                if step + delay - last < AR_RAW_DIST:
                    reason = (
                        f"it reads row {first + row} of ar {step + delay - last} accumulator step(s) "
                        f"after its write, which takes {AR_RAW_DIST} to land"
                    )
                    raise IllegalProgram(9, executed.source, reason)
            step += stride
            if target is not None:
                written_at[target + row] = step - 1
        self._step = step
